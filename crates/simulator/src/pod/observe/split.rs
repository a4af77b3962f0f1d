//! Splits an operation's latency into parts, by the round trip of the transaction that ended the operation.

use std::ops::Range;
use std::sync::Arc;

use flitwise_base::support::PeerMap;
use flitwise_base::topology::{Network, PortId};
use flitwise_base::transaction::{EndpointId, Sideband};
use flitwise_base::units::{Picos, Time};

use crate::pod::observe::distribution::bucket;

/// A part of a latency. Every array of parts has them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LatencyPart {
    SourceWait,
    Stack,
    Serialisation,
    LinkAndFec,
    SwitchCore,
    SwitchQueue,
    Target,
    Replay,
}

impl LatencyPart {
    pub const COUNT: usize = 8;
    pub const ALL: [Self; Self::COUNT] = [
        Self::SourceWait,
        Self::Stack,
        Self::Serialisation,
        Self::LinkAndFec,
        Self::SwitchCore,
        Self::SwitchQueue,
        Self::Target,
        Self::Replay,
    ];

    /// Returns the name that the part has in a result.
    pub fn name(self) -> &'static str {
        match self {
            Self::SourceWait => "source_wait",
            Self::Stack => "stack",
            Self::Serialisation => "serialisation",
            Self::LinkAndFec => "link_and_fec",
            Self::SwitchCore => "switch_core",
            Self::SwitchQueue => "switch_queue",
            Self::Target => "target",
            Self::Replay => "replay",
        }
    }
}

/// The fixed delays on the way of one accelerator's transactions.
pub struct SplitterConfig {
    /// The delay of a stack from taking a transaction to sending it.
    pub sending: Picos,
    /// The delay of a stack from receiving a transaction to passing it up.
    pub receiving: Picos,
    /// The delays of each of the accelerator's stacks.
    pub stacks: Vec<StackTiming>,
    pub network: Arc<Network>,
    /// The delays of each class of link in the network.
    pub link_classes: Vec<LinkTiming>,
    /// The delay between a switch port and its reducer.
    pub reducer_delay: Picos,
    /// The longest time that a transaction can take to go on one link, behind the longest packet.
    pub max_serialisation: Picos,
    /// Whether anything can be sent again, by a link or by a transport.
    pub may_replay: bool,
    /// Whether switches send a packet on before all of it has arrived.
    pub cuts_through: bool,
}

/// Where one of an accelerator's stacks is.
#[derive(Clone, Copy)]
pub struct StackTiming {
    /// The delay between the compute die and the stack, each way.
    pub die_delay: Picos,
    pub first_port: PortId,
}

/// The fixed delays that belong to one class of link.
#[derive(Clone, Copy)]
pub struct LinkTiming {
    /// The delay of the link, one way: its PHYs, its FEC and its cable.
    pub link_delay: Picos,
    /// The delay of a switch's core, for a packet that arrives by such a link.
    pub core_delay: Picos,
}

/// The fixed delays of a round trip, both directions together, in picoseconds.
#[derive(Clone, Copy, Default)]
struct PathDelays {
    links: u64,
    cores: u64,
}

/// Finds the delays of each path in a pod that has several classes of link.
///
/// A response does not say which of several equal-cost trunks it took. If those differ, the difference counts as
/// serialisation.
struct PathTable {
    network: Arc<Network>,
    link_classes: Vec<LinkTiming>,
    /// The first port of each stack, and the delays from there to each target that it has sent to.
    stacks: Vec<(PortId, PeerMap<Option<PathDelays>>)>,
}

impl PathTable {
    fn delays(&mut self, stack: usize, target: EndpointId) -> PathDelays {
        let (first_port, known) = &mut self.stacks[stack];
        *known.entry(target).get_or_insert_with(|| {
            let mut delays = PathDelays::default();
            for hop in self.network.walk(*first_port, target.into(), None) {
                let timing = self.link_classes[hop.class.index()];
                let switch_ends = [hop.from, hop.to].iter().filter(|end| end.vertex.switch().is_some()).count();
                delays.links += 2 * timing.link_delay.0;
                delays.cores += switch_ends as u64 * timing.core_delay.0;
            }
            delays
        })
    }
}

/// Splits the latencies of one accelerator's operations. Its times are in picoseconds.
pub struct LatencySplitter {
    sending: u64,
    receiving: u64,
    stacks: Vec<StackDelays>,
    /// This is `None` if all the links of the pod are alike.
    paths: Option<Box<PathTable>>,
    reducer_delay: u64,
    max_serialisation: u64,
    may_replay: bool,
    /// Whether a packet is serialised once in each direction, and not once on each link.
    cuts_through: bool,
    /// The serialisation of the latest transaction that was not sent again.
    serialisation: u64,
}

/// The delays of one stack and of its own link.
struct StackDelays {
    die: u64,
    link: u64,
    core: u64,
}

impl LatencySplitter {
    pub fn new(config: &SplitterConfig) -> Self {
        let delays = |stack: &StackTiming| {
            let timing = config.link_classes[config.network.class_at(stack.first_port).index()];
            StackDelays { die: stack.die_delay.0, link: timing.link_delay.0, core: timing.core_delay.0 }
        };
        let path_table = || PathTable {
            network: Arc::clone(&config.network),
            link_classes: config.link_classes.clone(),
            stacks: config.stacks.iter().map(|stack| (stack.first_port, PeerMap::default())).collect(),
        };
        Self {
            sending: config.sending.0,
            receiving: config.receiving.0,
            stacks: config.stacks.iter().map(delays).collect(),
            paths: (config.link_classes.len() > 1).then(|| Box::new(path_table())),
            reducer_delay: config.reducer_delay.0,
            max_serialisation: config.max_serialisation.0,
            may_replay: config.may_replay,
            cuts_through: config.cuts_through,
            serialisation: 0,
        }
    }

    /// Splits the `lifetime` of an operation into picoseconds for each [`LatencyPart`], given the stack and the
    /// sideband of its last response. `target` is `None` if a reducer answered. The parts add up whatever the sideband
    /// says.
    #[inline(always)]
    pub fn split(
        &mut self,
        lifetime: Range<Time>,
        stack_index: usize,
        target: Option<EndpointId>,
        sideband: &Sideband,
    ) -> [u64; LatencyPart::COUNT] {
        let stack = &self.stacks[stack_index];
        let delays = sideband.delays;
        let sending = self.sending + stack.die;
        let receiving = self.receiving + stack.die;
        let switches = if target.is_some() { delays.switches() } else { 0 };
        let path = match (target, &mut self.paths) {
            (None, _) => PathDelays { links: 2 * stack.link, cores: 2 * self.reducer_delay },
            (Some(_), None) => PathDelays { links: stack.link * (switches + 2), cores: stack.core * switches },
            (Some(target), Some(paths)) => paths.delays(stack_index, target),
        };

        let mut remaining = (lifetime.end - lifetime.start).0;
        let mut take = |part: u64| {
            let taken = part.min(remaining);
            remaining -= taken;
            taken
        };
        let links = take(path.links);
        let core = take(path.cores);
        let stacks = take(2 * (sending + receiving));
        let source_wait = take(sideband.departed.0.saturating_sub(lifetime.start.0 + sending));
        let queue = take(delays.queued().0);
        let target = take(delays.at_target().0.saturating_sub(sending));

        // A sideband cannot record a replay, because what is sent again is a copy. A replay shows as more remaining
        // time than serialisation can account for.
        let serialisations = if self.cuts_through { 2 } else { switches + 2 };
        if !self.may_replay || remaining <= self.max_serialisation * serialisations + stack.link / 4 {
            self.serialisation = remaining;
        }
        let serialisation = self.serialisation.min(remaining);
        let replay = remaining - serialisation;
        [source_wait, stacks, serialisation, links, core, queue, target, replay]
    }
}

/// `LatencySplits` drops this many bits of a latency's bucket number, so latencies within 1.6% of each other share
/// their sums.
const DROPPED_BUCKET_BITS: u32 = 4;

/// The sums of the parts of operations' latencies, in buckets by latency.
#[derive(Clone, Default)]
pub struct LatencySplits(Vec<SplitBucket>);

#[derive(Clone, Copy, Default)]
struct SplitBucket {
    count: u64,
    sums: [u128; LatencyPart::COUNT],
}

impl LatencySplits {
    #[inline(always)]
    pub fn record(&mut self, latency: Picos, parts: [u64; LatencyPart::COUNT]) {
        debug_assert_eq!(parts.iter().sum::<u64>(), latency.0, "the parts must add up to the latency");
        let index = bucket(latency) >> DROPPED_BUCKET_BITS;
        if index >= self.0.len() {
            self.0.resize(index + 1, SplitBucket::default());
        }
        let bucket = &mut self.0[index];
        bucket.count += 1;
        for (sum, part) in bucket.sums.iter_mut().zip(parts) {
            *sum += u128::from(part);
        }
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), SplitBucket::default());
        for (bucket, more) in self.0.iter_mut().zip(&other.0).filter(|(_, more)| more.count > 0) {
            bucket.count += more.count;
            for (sum, part) in bucket.sums.iter_mut().zip(&more.sums) {
                *sum += part;
            }
        }
    }

    /// The mean of each part, in nanoseconds, over the slowest one in `among` of the operations. With 1 that is all of
    /// them, and with 100 the slowest hundredth.
    pub fn mean_of_slowest(&self, among: u64) -> Option<[f64; LatencyPart::COUNT]> {
        let wanted = self.0.iter().map(|bucket| bucket.count).sum::<u64>().div_ceil(among);
        let mut missing = wanted;
        let mut means = [0.0; LatencyPart::COUNT];
        for bucket in self.0.iter().rev().filter(|bucket| bucket.count > 0) {
            let taken = missing.min(bucket.count);
            let weight = taken as f64 / bucket.count as f64 / wanted as f64 / 1e3;
            for (mean, &sum) in means.iter_mut().zip(&bucket.sums) {
                *mean += weight * sum as f64;
            }
            missing -= taken;
        }
        (wanted > 0).then_some(means)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_slowest_hundredth_has_its_own_parts() {
        let mut halves = [LatencySplits::default(), LatencySplits::default()];
        for index in 0..1000 {
            let queue = if index % 100 == 7 { 9_000_000 } else { 0 };
            halves[index % 2].record(Picos(1_000_000 + queue), [0, 0, 0, 1_000_000, 0, queue, 0, 0]);
        }
        let mut whole = LatencySplits::default();
        for half in &halves {
            whole.merge(half);
        }
        let rounded = |among| whole.mean_of_slowest(among).unwrap().map(f64::round);
        assert_eq!(rounded(1), [0.0, 0.0, 0.0, 1000.0, 0.0, 90.0, 0.0, 0.0]);
        assert_eq!(rounded(100), [0.0, 0.0, 0.0, 1000.0, 0.0, 9000.0, 0.0, 0.0]);
        assert_eq!(rounded(50), [0.0, 0.0, 0.0, 1000.0, 0.0, 4500.0, 0.0, 0.0]);
    }
}
