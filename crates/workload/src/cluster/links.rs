//! Puts traffic between ranks on the links of their pods and of the network.

use std::collections::BTreeSet;
use std::ops::Range;

use flitwise_base::config::Diagnostic;
use flitwise_base::topology::keys::LINKS;
use flitwise_cluster::{Loads, Network, Nic, Participant, Pattern, PatternId, Patterns, Rank, connection_between};

use super::pod_routes::{PodLoad, PodRoutes};
use crate::platform::PodLinks;

/// Builds the patterns of one run. Add the traffic of a pattern, and then call
/// [`finish_pattern`](Self::finish_pattern).
pub struct ClusterLinks<'a> {
    pub network: &'a Network,
    loads: Loads<'a>,
    pod: PodRoutes<'a>,
    patterns: Patterns,
}

/// Divides some traffic evenly over the NICs at both its ends, and tells `add` the share of each pair that has any. As
/// far as can be, the k-th NIC sends to the k-th, so that the traffic keeps to its rails.
#[inline]
fn for_matched_nics(
    mut from: impl Iterator<Item = Nic> + Clone,
    mut to: impl Iterator<Item = Nic> + Clone,
    mut add: impl FnMut(Nic, Nic, f64),
) {
    // The traffic is cut into equal parts, of which each sender has one for each receiver and the reverse.
    let senders = from.clone().count();
    let receivers = to.clone().count();
    let mut ends = (from.next(), to.next());
    let mut part: usize = 0;
    while let (Some(sender), Some(receiver)) = ends {
        let end = usize::min((part + 1).next_multiple_of(receivers), (part + 1).next_multiple_of(senders));
        add(sender, receiver, (end - part) as f64 / (senders * receivers) as f64);
        if end.is_multiple_of(receivers) {
            ends.0 = from.next();
        }
        if end.is_multiple_of(senders) {
            ends.1 = to.next();
        }
        part = end;
    }
}

impl<'a> ClusterLinks<'a> {
    pub fn new(network: &'a Network, pod_links: &'a PodLinks) -> Self {
        let pod = PodRoutes::new(pod_links, network.pod_size);
        Self { network, loads: Loads::new(network, pod.link_count()), pod, patterns: Patterns::default() }
    }

    pub fn patterns(&self) -> &Patterns {
        &self.patterns
    }

    pub fn pattern(&self, id: PatternId) -> &Pattern {
        &self.patterns[id]
    }

    pub fn into_patterns(self) -> Patterns {
        self.patterns
    }

    /// Ends a pattern. It is refused if some of its traffic has no way to its target.
    pub fn finish_pattern(&mut self) -> Result<PatternId, Diagnostic> {
        if let Some([from, to]) = self.pod.unreachable {
            let cause = format!(
                "the workload sends from accelerator {from} to accelerator {to} of a pod, and there is no route \
                 between them, nor can others forward for them"
            );
            return Err(LINKS.error(cause, "link them, remove a fault that cuts them off, or choose another workload"));
        }
        Ok(self.patterns.add(self.loads.take_pattern()))
    }

    /// Adds bytes from one node of a pod to another. The nodes are numbered within the pod, and may be memory nodes.
    #[inline]
    pub fn add_within_pod(&mut self, pod: u32, from: u32, to: u32, bytes: f64) {
        if from != to {
            let hops = self.pod.walk(from, to, |link, picos| self.loads.add_to_pod_link(pod, link, bytes * picos));
            self.loads.count_pod_bytes(bytes * f64::from(hops), hops);
        }
    }

    /// Adds bytes from one rank to another, wherever they are.
    #[inline]
    pub fn add_transfer(&mut self, from: Rank, to: Rank, bytes: f64) {
        self.add_on_connection(from, to, connection_between(from, to), bytes);
    }

    /// Adds a transfer on the connection with this number. ECMP hashes different connections apart.
    #[inline]
    pub fn add_on_connection(&mut self, from: Rank, to: Rank, connection: u64, bytes: f64) {
        self.add_by(from, to, bytes, |loads, from, to, bytes| loads.add_connection(from, to, connection, bytes));
    }

    /// Adds a transfer that stands for `count` transfers of one byte, from one rank to the neighbours of another.
    pub fn add_many_transfers(&mut self, from: Rank, to: Rank, count: u32) {
        self.add_by(from, to, count.into(), |loads, from, to, bytes| {
            loads.add_many_connections(from, to, count, bytes)
        });
    }

    /// Adds a transfer. `add_between_nics` adds each part of it that crosses the network.
    #[inline]
    fn add_by(&mut self, from: Rank, to: Rank, bytes: f64, add_between_nics: impl Fn(&mut Loads<'a>, Nic, Nic, f64)) {
        let network = self.network;
        if network.pod_of(from) == network.pod_of(to) {
            return self.add_within_pod(network.pod_of(from), from % network.pod_size, to % network.pod_size, bytes);
        }
        let [sender, receiver] = [from, to].map(|rank| network.gateway(rank));
        self.add_forwarding(from, sender, bytes);
        self.add_forwarding(receiver, to, bytes);
        for_matched_nics(network.working_nics(sender), network.working_nics(receiver), |from, to, share| {
            add_between_nics(&mut self.loads, from, to, share * bytes);
        });
    }

    /// Adds the part within a pod of a transfer that also crosses the network.
    #[inline]
    pub fn add_forwarding(&mut self, from: Rank, to: Rank, bytes: f64) {
        if from != to {
            let size = self.network.pod_size;
            self.add_within_pod(from / size, from % size, to % size, bytes);
            self.loads.note_forwarding();
        }
    }

    fn add_pod_load(&mut self, pod: u32, load: &PodLoad, factor: f64) {
        for &(link, picos) in &load.links {
            self.loads.add_to_pod_link(pod, link, factor * picos);
        }
    }

    /// Adds `bytes` from each of some ranks of one pod to each other.
    pub fn add_pod_exchange(&mut self, members: &[Rank], bytes: f64) {
        let load = self.pod.exchange(&self.network.within_pod(members));
        self.add_pod_load(self.network.pod_of(members[0]), &load, bytes);
        self.loads.count_pod_bytes(bytes * load.bytes, load.hops);
    }

    /// Adds such an exchange, whose bytes also cross the network.
    pub fn add_relayed_pod_exchange(&mut self, members: &[Rank], bytes: f64) {
        self.add_pod_exchange(members, bytes);
        self.loads.note_forwarding();
    }

    /// Adds traffic that passes through some ranks of one pod, on as many rings as suit their links.
    ///
    /// `link_bytes` decides the time: the links are as busy as if each rank sent that much round the rings.
    /// `sent_bytes` is what all the ranks really send, which the result counts.
    pub fn add_pod_rings(&mut self, members: &[Rank], max_rings: u32, link_bytes: f64, sent_bytes: f64) {
        if members.len() < 2 {
            return;
        }
        let pod = self.network.pod_of(members[0]);
        let members = self.network.within_pod(members);
        let Some(byte_time) = self.pod.ring_byte_time(&members, max_rings) else {
            for (&from, &to) in members.iter().zip(members.iter().cycle().skip(1)) {
                self.add_within_pod(pod, from, to, sent_bytes / members.len() as f64);
            }
            return;
        };
        // Which links the rings take matters only where other traffic meets them, so the load has the shape of an
        // exchange among the members. It is scaled so that its fullest link takes the time of the rings.
        let load = self.pod.exchange(&members);
        self.add_pod_load(pod, &load, link_bytes * byte_time / load.peak());
        self.loads.count_pod_bytes(sent_bytes, 1);
    }

    /// Adds bytes from some NICs of one pod to some of another, evenly at both ends. Each pair of NICs has the
    /// connections with these `numbers`.
    pub fn add_between_pods(&mut self, from: &[Nic], to: &[Nic], numbers: Range<u64>, bytes: f64) {
        let on_each_connection = bytes / (numbers.end - numbers.start) as f64;
        for_matched_nics(from.iter().copied(), to.iter().copied(), |from, to, share| {
            for number in numbers.clone() {
                self.loads.add_connection(from, to, number, share * on_each_connection);
            }
        });
    }

    /// Adds an exchange over the network, in which each member sends `sends` × `receives` bytes to each member in
    /// another pod. `sends` is given the sender's place among the members, and `receives` the receiver's.
    pub fn add_network_exchange(
        &mut self,
        members: &[Rank],
        sends: impl Fn(usize) -> f64,
        receives: impl Fn(usize) -> f64,
    ) {
        let network = self.network;
        if self.network.by_pod(members).len() < 2 {
            return;
        }
        for (place, &rank) in members.iter().enumerate().filter(|&(_, &rank)| network.gateway(rank) != rank) {
            let others = (0..members.len()).filter(|&other| network.pod_of(members[other]) != network.pod_of(rank));
            self.add_forwarding(rank, network.gateway(rank), sends(place) * others.clone().map(&receives).sum::<f64>());
            self.add_forwarding(network.gateway(rank), rank, receives(place) * others.map(&sends).sum::<f64>());
        }

        // The traffic is cut into equal parts, so that every member has equally many of them on each of its NICs.
        let nic_count = |rank: Rank| network.working_nics(network.gateway(rank)).count();
        let nic_counts = BTreeSet::from_iter(members.iter().map(|&rank| nic_count(rank)));
        let is_common_multiple = |parts: &usize| nic_counts.iter().all(|&count| parts.is_multiple_of(count));
        let parts = (1..).find(is_common_multiple).expect("the product of the counts is a multiple of each");
        for part in 0..parts {
            let participant = |(place, &rank): (usize, &Rank)| {
                let nic = network.working_nics(network.gateway(rank)).nth(part * nic_count(rank) / parts);
                let nic = nic.expect("a gateway has a working NIC");
                Participant { nic, rank, sends: sends(place) / parts as f64, receives: receives(place) }
            };
            self.loads.add_exchange(members.iter().enumerate().map(participant).collect());
        }
    }

    /// Adds `bytes` from each member straight to each other.
    pub fn add_exchange(&mut self, members: &[Rank], bytes: f64) {
        for in_pod in self.network.by_pod(members) {
            self.add_pod_exchange(in_pod, bytes);
        }
        self.add_network_exchange(members, |_| bytes, |_| 1.0);
    }

    /// Adds one byte from each member to each other, where every pod has members in the same places. A byte first goes
    /// to the member that has its target's place in its own pod, and so crosses the network without changing its rail.
    pub fn add_exchange_on_rails(&mut self, members: &[Rank]) {
        let pods = self.network.by_pod(members);
        for in_pod in &pods {
            self.add_relayed_pod_exchange(in_pod, pods.len() as f64);
        }
        let in_each_pod = pods[0].len();
        for place in 0..in_each_pod {
            let on_rail = Vec::from_iter(pods.iter().map(|in_pod| in_pod[place]));
            self.add_network_exchange(&on_rail, |_| in_each_pod as f64, |_| 1.0);
        }
    }
}
