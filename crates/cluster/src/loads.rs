//! Adds up the traffic of many senders on every link of a cluster.

use std::f64::consts::TAU;

use flitwise_base::support::mix;
use foldhash::HashMap;

use crate::cause::Cause;
use crate::keys::Routing;
use crate::network::{Network, Nic, Rank};
use crate::pattern::{Load, Pattern};

/// The queue pairs of a pattern's exchanges are hashed one by one up to this number. Beyond it every uplink carries so
/// many that its load has a normal distribution, from which it is drawn.
const MAX_HASHED_QUEUE_PAIRS: u64 = 1 << 24;

/// One NIC's part in an exchange. It sends `sends` × `receives` bytes to each participant in another pod, where `sends`
/// is its own and `receives` is the other's.
#[derive(Clone, Copy, Debug)]
pub struct Participant {
    pub nic: Nic,
    /// The rank whose traffic this is.
    pub rank: Rank,
    pub sends: f64,
    pub receives: f64,
}

/// Sums for some of a large range of numbers. Clearing them costs only as much as was added.
struct SparseSums {
    sums: Vec<f64>,
    used: Vec<u32>,
}

impl SparseSums {
    fn new(count: usize) -> Self {
        Self { sums: vec![0.0; count], used: Vec::new() }
    }

    #[inline]
    fn add(&mut self, number: u32, amount: f64) {
        let sum = &mut self.sums[number as usize];
        if *sum == 0.0 && amount > 0.0 {
            self.used.push(number);
        }
        *sum += amount.max(0.0);
    }

    fn take(&mut self) -> Vec<(u32, f64)> {
        self.used.drain(..).map(|number| (number, std::mem::take(&mut self.sums[number as usize]))).collect()
    }
}

/// The bytes on the uplinks of one tier. Direction 0 is up, and direction 1 is down.
struct TierLoads {
    /// The bytes that are split evenly over the uplinks of a domain, at `2 × domain + direction`.
    spread: SparseSums,
    /// The sum of the squares of the bytes of the connections that make up `spread`, if hashes split it only roughly.
    squares: SparseSums,
    /// The bytes that are hashed onto one uplink, at `(2 × domain + direction) × uplinks + uplink`.
    hashed: SparseSums,
    first_link: u32,
}

/// Builds patterns, one after another. Add the traffic, and then call [`take_pattern`](Self::take_pattern).
pub struct Loads<'a> {
    network: &'a Network,
    /// The bytes of each NIC, at `2 × nic + direction`.
    nics: SparseSums,
    tiers: Vec<TierLoads>,
    /// The picoseconds of each link of each pod.
    pod_links: SparseSums,
    links_per_pod: u32,
    first_pod_link: u32,
    exchanges: Vec<Vec<Participant>>,
    pattern: Pattern,
}

/// Returns the number of the connection from one rank to another.
#[inline]
pub fn connection_between(from: Rank, to: Rank) -> u64 {
    u64::from(from) << 32 | u64::from(to)
}

/// Returns a number from the standard normal distribution, which depends only on `seed`.
pub fn normal_deviate(seed: u64) -> f64 {
    let fraction = |word: u64| ((word >> 11) + 1) as f64 / (1u64 << 53) as f64;
    let word = mix(seed);
    (-2.0 * libm::log(fraction(word))).sqrt() * libm::cos(TAU * fraction(mix(word)))
}

impl<'a> Loads<'a> {
    /// The links within a pod are the caller's to number, from 0 up to `links_per_pod`.
    pub fn new(network: &'a Network, links_per_pod: u32) -> Self {
        let mut first_link = 2 * network.nics();
        let mut tiers = Vec::new();
        for tier in &network.tiers {
            let ends = 2 * tier.domains as usize;
            let links = if network.routing == Routing::Ecmp { ends * tier.uplinks as usize } else { ends };
            tiers.push(TierLoads {
                spread: SparseSums::new(ends),
                squares: SparseSums::new(ends),
                hashed: SparseSums::new(links),
                first_link,
            });
            first_link += links as u32;
        }
        Self {
            network,
            nics: SparseSums::new(2 * network.nics() as usize),
            tiers,
            pod_links: SparseSums::new(network.pods as usize * links_per_pod as usize),
            links_per_pod,
            first_pod_link: first_link,
            exchanges: Vec::new(),
            pattern: Pattern::default(),
        }
    }

    /// Adds the time for which traffic holds one link of a pod.
    #[inline]
    pub fn add_to_pod_link(&mut self, pod: u32, link: u32, picos: f64) {
        self.pod_links.add(pod * self.links_per_pod + link, picos);
    }

    /// Counts bytes that accelerators send within pods, as part of a transfer that takes so many `hops` there.
    #[inline]
    pub fn count_pod_bytes(&mut self, bytes: f64, hops: u32) {
        self.pattern.pod_bytes += bytes;
        self.pattern.pod_hops = self.pattern.pod_hops.max(hops);
    }

    /// Notes that some bytes are sent both within a pod and over the network.
    #[inline]
    pub fn note_forwarding(&mut self) {
        self.pattern.is_forwarded = true;
    }

    /// Adds bytes that one NIC sends to another. Connections between the same NICs that have different numbers are
    /// hashed apart.
    #[inline]
    pub fn add_connection(&mut self, from: Nic, to: Nic, number: u64, bytes: f64) {
        let ends = self.add_to_nics(from, to, bytes);
        match self.network.routing {
            Routing::Spray => self.spread(ends, bytes, 0.0),
            Routing::Ecmp => self.hash(ends, mix(u64::from(from) << 32 | u64::from(to)) ^ number, bytes),
        }
    }

    /// Adds bytes that stand for a large number of equal `connections` between the leaves of two NICs. These are not
    /// hashed one by one.
    pub fn add_many_connections(&mut self, from: Nic, to: Nic, connections: u32, bytes: f64) {
        let ends = self.add_to_nics(from, to, bytes);
        self.spread(ends, bytes, bytes * bytes / f64::from(connections));
    }

    /// Splits bytes evenly over all the paths between two ends. `squares` is the sum of the squares of the bytes of
    /// their connections.
    #[inline]
    fn spread(&mut self, [from, to]: [[u32; 2]; 2], bytes: f64, squares: f64) {
        for (level, loads) in self.tiers.iter_mut().enumerate().filter(|&(level, _)| from[level] != to[level]) {
            let tier = &self.network.tiers[level];
            for (direction, own, other) in [(0, from[level], to[level]), (1, to[level], from[level])] {
                loads.spread.add(2 * own + direction, bytes * tier.crowding(own, other));
                if self.network.routing == Routing::Ecmp {
                    loads.squares.add(2 * own + direction, squares);
                }
            }
        }
    }

    /// Adds an exchange, in which every participant sends to all those in other pods.
    pub fn add_exchange(&mut self, participants: Vec<Participant>) {
        self.exchanges.push(participants);
    }

    /// Adds bytes to the NICs at both ends, and returns the domains of those NICs.
    #[inline]
    fn add_to_nics(&mut self, from: Nic, to: Nic, bytes: f64) -> [[u32; 2]; 2] {
        self.nics.add(2 * from, bytes);
        self.nics.add(2 * to + 1, bytes);
        self.pattern.network_bytes += bytes;
        let ends = [from, to].map(|nic| self.network.domains_of(nic));
        let tiers = u32::from(ends[0][0] != ends[1][0]) + u32::from(ends[0][1] != ends[1][1]);
        self.pattern.switches = self.pattern.switches.max(1 + 2 * tiers);
        ends
    }

    /// Puts each queue pair of a connection on the path that its hash picks.
    #[inline]
    fn hash(&mut self, [from, to]: [[u32; 2]; 2], connection: u64, bytes: f64) {
        if from[0] == to[0] {
            return;
        }
        let network = self.network;
        let of_connection = mix(connection ^ mix(network.seed));
        let bytes = bytes / f64::from(network.queue_pairs);
        for queue_pair in 0..network.queue_pairs {
            let hash = mix(of_connection.wrapping_add(queue_pair.into()));
            let uplinks = network.path([from, to], hash).expect("the faults leave a path between any two leaves");
            for (level, tier) in self.tiers.iter_mut().enumerate().filter(|&(level, _)| from[level] != to[level]) {
                let count = network.tiers[level].uplinks;
                tier.hashed.add(2 * from[level] * count + uplinks[level], bytes);
                tier.hashed.add((2 * to[level] + 1) * count + uplinks[level], bytes);
            }
        }
    }

    fn add_pair_by_pair(&mut self, participants: &[Participant]) {
        let pod_nics = self.network.pod_nics;
        for from in participants {
            for to in participants.iter().filter(|to| to.nic / pod_nics != from.nic / pod_nics) {
                self.add_connection(from.nic, to.nic, connection_between(from.rank, to.rank), from.sends * to.receives);
            }
        }
    }

    /// Adds an exchange from its totals in each pod and each domain, in a time that grows only with its size.
    fn add_by_totals(&mut self, participants: &[Participant]) {
        let network = self.network;
        let pods = Vec::from_iter(participants.iter().map(|each| each.nic / network.pod_nics));
        let sends = Vec::from_iter(participants.iter().map(|each| each.sends));
        let receives = Vec::from_iter(participants.iter().map(|each| each.receives));
        for (direction, own, others) in [(0, &sends, &receives), (1, &receives, &sends)] {
            for (participant, bytes) in participants.iter().zip(leaving(own, others, &pods, &pods)) {
                self.nics.add(2 * participant.nic + direction, bytes);
                if direction == 0 && bytes > 0.0 {
                    self.pattern.network_bytes += bytes;
                    self.pattern.switches = self.pattern.switches.max(1);
                }
            }
            for (level, tier) in self.tiers.iter_mut().enumerate() {
                let domains = Vec::from_iter(participants.iter().map(|each| network.domains_of(each.nic)[level]));
                for (domain, bytes) in domains.iter().zip(leaving(own, others, &pods, &domains)) {
                    tier.spread.add(2 * domain + direction, bytes);
                    if bytes > 0.0 {
                        self.pattern.switches = self.pattern.switches.max(3 + 2 * level as u32);
                    }
                }
                if network.routing == Routing::Ecmp {
                    let squared = |weights: &[f64]| Vec::from_iter(weights.iter().map(|weight| weight * weight));
                    for (domain, squares) in
                        domains.iter().zip(leaving(&squared(own), &squared(others), &pods, &domains))
                    {
                        tier.squares.add(2 * domain + direction, squares);
                    }
                }
            }
        }
    }

    /// Returns the pattern of all that has been added since the last call.
    pub fn take_pattern(&mut self) -> Pattern {
        let network = self.network;
        let exchanges = std::mem::take(&mut self.exchanges);
        let pairs: u64 = exchanges.iter().map(|participants| (participants.len() as u64).pow(2)).sum();
        let paths_differ = network.routing == Routing::Ecmp
            || network.tiers.iter().any(|tier| tier.domains_with_dead_uplinks().len() > 1);
        let is_by_pairs = paths_differ && pairs * u64::from(network.queue_pairs) <= MAX_HASHED_QUEUE_PAIRS;
        for participants in &exchanges {
            if is_by_pairs {
                self.add_pair_by_pair(participants);
            } else {
                self.add_by_totals(participants);
            }
        }

        let mut pattern = std::mem::take(&mut self.pattern);
        for (link, bytes) in self.nics.take() {
            let picos = bytes * network.byte_time() / network.nic_width(link / 2);
            pattern.loads.push(Load { link, cause: Cause::Nics, picos });
        }
        for level in 0..self.tiers.len() {
            self.take_uplinks(level, &mut pattern.loads);
        }
        for (link, picos) in self.pod_links.take() {
            pattern.loads.push(Load { link: self.first_pod_link + link, cause: Cause::PodLinks, picos });
        }
        for load in &pattern.loads {
            pattern.peaks.raise(load.cause, load.picos);
        }
        pattern
    }

    fn take_uplinks(&mut self, level: usize, loads: &mut Vec<Load>) {
        let network = self.network;
        let tier = &network.tiers[level];
        let TierLoads { spread, squares, hashed, first_link } = &mut self.tiers[level];
        let load = |link: u32, picos| Load { link: *first_link + link, cause: Cause::Uplinks, picos };
        if network.routing == Routing::Spray {
            loads.extend(spread.take().into_iter().map(|(end, bytes)| load(end, bytes / tier.sprayed_rate(end / 2))));
            return;
        }
        let squares = HashMap::from_iter(squares.take());
        for (end, bytes) in spread.take() {
            let working = f64::from(tier.working_uplinks(end / 2));
            // Each queue pair takes a given uplink with the probability 1 / working.
            let of_queue_pairs = squares.get(&end).unwrap_or(&0.0) / f64::from(network.queue_pairs);
            let deviation = (of_queue_pairs * (working - 1.0)).sqrt() / working;
            for uplink in (0..tier.uplinks).filter(|&uplink| tier.width(end / 2, uplink) > 0.0) {
                let link = end * tier.uplinks + uplink;
                let deviate = normal_deviate(mix(network.seed) ^ u64::from(*first_link + link));
                hashed.add(link, bytes / working + deviation * deviate);
            }
        }
        for (link, bytes) in hashed.take() {
            let width = tier.width(link / tier.uplinks / 2, link % tier.uplinks);
            loads.push(load(link, bytes / (tier.rate * width)));
        }
    }
}

/// Returns, for each participant, its `own` weight times the weights of the `others` that are neither in its pod nor in
/// its domain. A remainder that is only a rounding error is zero.
fn leaving(own: &[f64], others: &[f64], pods: &[u32], domains: &[u32]) -> Vec<f64> {
    let total: f64 = others.iter().sum();
    let mut in_pod = HashMap::<u32, f64>::default();
    let mut in_domain = HashMap::<u32, f64>::default();
    let mut in_both = HashMap::<(u32, u32), f64>::default();
    for ((&pod, &domain), weight) in pods.iter().zip(domains).zip(others) {
        *in_pod.entry(pod).or_default() += weight;
        *in_domain.entry(domain).or_default() += weight;
        *in_both.entry((pod, domain)).or_default() += weight;
    }
    let bytes = |((&pod, &domain), weight): ((&u32, &u32), &f64)| {
        let outside = total - in_pod[&pod] - in_domain[&domain] + in_both[&(pod, domain)];
        if outside > 1e-9 * total { weight * outside } else { 0.0 }
    };
    pods.iter().zip(domains).zip(own).map(bytes).collect()
}
