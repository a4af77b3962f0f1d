//! Splits an operation's latency into parts, by the round trip of the transaction that ended the operation.

use std::ops::Range;

use crate::pod::observe::distribution::bucket;
use flitwise_base::transaction::Sideband;
use flitwise_base::units::{BitRate, Bytes, Picos, Time};

/// The names of the parts of a latency in a result. Every array of parts has this order.
pub const PARTS: [&str; 8] =
    ["source_wait", "stack", "serialisation", "link_and_fec", "switch_core", "switch_queue", "target", "replay"];

/// The fixed delays on the way of one accelerator's transactions.
pub struct SplitterConfig {
    /// The delay of a stack from taking a transaction to sending it.
    pub sending: Picos,
    /// The delay of a stack from receiving a transaction to passing it up.
    pub receiving: Picos,
    /// The delays of each of the accelerator's stacks.
    pub stacks: Vec<StackTiming>,
    pub core_delay: Picos,
    /// The delay between a switch port and its reducer.
    pub reducer_delay: Picos,
    /// The longest packet whose serialisation a transaction can wait for.
    pub longest_packet: Bytes,
    /// The most by which a fault divides a link's rate.
    pub slowdown: u64,
    /// Whether anything can be sent again, by a link or by a transport.
    pub may_replay: bool,
    /// Whether switches send a packet on before all of it has arrived.
    pub cuts_through: bool,
}

/// The delays and the rate that belong to one stack and its links.
#[derive(Clone, Copy)]
pub struct StackTiming {
    /// The delay between the compute die and the stack, each way.
    pub die_delay: Picos,
    /// The delay of the stack's link, one way: its PHYs, its FEC and its cable.
    pub link_delay: Picos,
    pub link_rate: BitRate,
}

/// Splits the latencies of one accelerator's operations.
pub struct Splitter {
    sending: u64,
    receiving: u64,
    stacks: Vec<StackDelays>,
    core_delay: u64,
    reducer_delay: u64,
    may_replay: bool,
    /// Whether a packet is serialised once in each direction, and not once on each link.
    cuts_through: bool,
    /// The serialisation of the latest transaction that was not sent again.
    serialisation: u64,
}

/// The delays of one stack, in picoseconds.
struct StackDelays {
    die: u64,
    link: u64,
    /// The longest time that a transaction can take to go on one link.
    max_serialisation: u64,
}

impl StackDelays {
    /// The fixed time on the links of a round trip that crosses `switches` switches, both directions together. Every
    /// link of the path is taken to be like the stack's own.
    #[inline]
    fn time_on_links(&self, switches: u64) -> u64 {
        self.link * (switches + 2)
    }
}

impl Splitter {
    pub fn new(config: &SplitterConfig) -> Self {
        let delays = |stack: &StackTiming| StackDelays {
            die: stack.die_delay.0,
            link: stack.link_delay.0,
            max_serialisation: (stack.link_rate.time_to_send(config.longest_packet) * config.slowdown).0,
        };
        Self {
            sending: config.sending.0,
            receiving: config.receiving.0,
            stacks: config.stacks.iter().map(delays).collect(),
            core_delay: config.core_delay.0,
            reducer_delay: config.reducer_delay.0,
            may_replay: config.may_replay,
            // A switch cannot cut through from a slow link to a fast one.
            cuts_through: config.cuts_through && config.slowdown == 1,
            serialisation: 0,
        }
    }

    /// Splits the `lifetime` of an operation into picoseconds for each of `PARTS`, given the stack and the sideband of
    /// its last response. `in_network` says that a reducer answered. The parts add up whatever the sideband says.
    #[inline(always)]
    pub fn split(
        &mut self,
        lifetime: Range<Time>,
        stack: usize,
        in_network: bool,
        sideband: &Sideband,
    ) -> [u64; PARTS.len()] {
        let stack = &self.stacks[stack];
        let delays = sideband.delays;
        let sending = self.sending + stack.die;
        let receiving = self.receiving + stack.die;
        let switches = if in_network { 0 } else { delays.switches() };

        let mut remaining = (lifetime.end - lifetime.start).0;
        let mut take = |part: u64| {
            let taken = part.min(remaining);
            remaining -= taken;
            taken
        };
        let links = take(stack.time_on_links(switches));
        let core = take(if in_network { 2 * self.reducer_delay } else { self.core_delay * switches });
        let stacks = take(2 * (sending + receiving));
        let source_wait = take(sideband.departed.0.saturating_sub(lifetime.start.0 + sending));
        let queue = take(delays.queued().0);
        let target = take(delays.at_target().0.saturating_sub(sending));

        // A sideband cannot record a replay, because what is sent again is a copy. A replay shows as more remaining
        // time than serialisation can account for.
        let serialisations = if self.cuts_through { 2 } else { switches + 2 };
        if !self.may_replay || remaining <= stack.max_serialisation * serialisations + stack.link / 4 {
            self.serialisation = remaining;
        }
        let serialisation = self.serialisation.min(remaining);
        let replay = remaining - serialisation;
        [source_wait, stacks, serialisation, links, core, queue, target, replay]
    }
}

/// `Splits` drops this many bits of a latency's bucket number, so latencies within 1.6% of each other share their sums.
const DROPPED_BUCKET_BITS: u32 = 4;

/// The sums of the parts of operations' latencies, in buckets by latency.
#[derive(Clone, Default)]
pub struct Splits(Vec<SplitBucket>);

#[derive(Clone, Copy, Default)]
struct SplitBucket {
    count: u64,
    sums: [u128; PARTS.len()],
}

impl Splits {
    #[inline(always)]
    pub fn record(&mut self, latency: Picos, parts: [u64; PARTS.len()]) {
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
    pub fn mean_of_slowest(&self, among: u64) -> Option<[f64; PARTS.len()]> {
        let wanted = self.0.iter().map(|bucket| bucket.count).sum::<u64>().div_ceil(among);
        let mut missing = wanted;
        let mut means = [0.0; PARTS.len()];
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
        let mut halves = [Splits::default(), Splits::default()];
        for index in 0..1000 {
            let queue = if index % 100 == 7 { 9_000_000 } else { 0 };
            halves[index % 2].record(Picos(1_000_000 + queue), [0, 0, 0, 1_000_000, 0, queue, 0, 0]);
        }
        let mut whole = Splits::default();
        for half in &halves {
            whole.merge(half);
        }
        let rounded = |among| whole.mean_of_slowest(among).unwrap().map(f64::round);
        assert_eq!(rounded(1), [0.0, 0.0, 0.0, 1000.0, 0.0, 90.0, 0.0, 0.0]);
        assert_eq!(rounded(100), [0.0, 0.0, 0.0, 1000.0, 0.0, 9000.0, 0.0, 0.0]);
        assert_eq!(rounded(50), [0.0, 0.0, 0.0, 1000.0, 0.0, 4500.0, 0.0, 0.0]);
    }
}
