//! Where an operation's latency went: the parts of the round trip of the transaction that ended it.

use crate::pod::Plan;
use crate::pod::observe::statistics::bucket;
use flitwise_base::transaction::Sideband;
use flitwise_base::units::{Bytes, Picos, Time};
use flitwise_protocol::anatomy::Stages;

pub const PARTS: [&str; 8] =
    ["source_wait", "stack", "serialisation", "link_and_fec", "switch_core", "switch_queue", "target", "replay"];

/// What one accelerator knows of the fixed delays on its transactions' way.
pub struct Splitter {
    sending: Picos,
    receiving: Picos,
    /// By stack: between it and the compute die.
    crossings: Vec<Picos>,
    link: Picos,
    core: Picos,
    to_reducer: Picos,
    /// The longest that a transaction can take to go on one line, if it can also be lost there.
    longest: Option<Picos>,
    /// If so, that time passes once each way, and not on each link.
    cuts_through: bool,
    /// The serialisation of the latest transaction that was not sent again.
    usual: Picos,
}

impl Splitter {
    pub fn new(
        plan @ Plan { hardware, capabilities, schedule, .. }: &Plan,
        stages: &Stages,
        crossings: Vec<Picos>,
    ) -> Self {
        let [sending, receiving, link] = stages.totals();
        let block = capabilities.segmentation.iter().map(|segmentation| segmentation.block).max().unwrap_or(0);
        let longest =
            capabilities.coding.rate.time_to_send(capabilities.longest_packet.max(Bytes(block))) * schedule.slowdown;
        Self {
            sending,
            receiving,
            crossings,
            link: link + hardware.propagation,
            core: capabilities.core_delay,
            to_reducer: plan.reducer_delay(),
            longest: (plan.timeout.is_some() || hardware.is_lossy(capabilities.coding.fec)).then_some(longest),
            cuts_through: capabilities.cuts_through && schedule.slowdown == 1,
            usual: Picos(0),
        }
    }

    /// In the order of `PARTS`. They add up to the time from `due` to `now`, whatever the stamp says.
    #[inline(always)]
    pub fn split(
        &mut self,
        (due, now): (Time, Time),
        stack: usize,
        in_network: bool,
        sideband: &Sideband,
    ) -> [u64; PARTS.len()] {
        let (crossing, delays) = (self.crossings[stack].0, sideband.delays);
        let (sending, switches) = (self.sending.0 + crossing, if in_network { 0 } else { delays.switches() });
        let mut left = (now - due).0;
        let mut take = |part: u64| {
            let taken = part.min(left);
            left -= taken;
            taken
        };
        let link = take(self.link.0 * (switches + 2));
        let core = take(if in_network { 2 * self.to_reducer.0 } else { self.core.0 * switches });
        let stacks = take(2 * (sending + self.receiving.0 + crossing));
        let source = take(sideband.departed.0.saturating_sub(due.0 + sending));
        let (queue, target) = (take(delays.queued().0), take(delays.at_target().0.saturating_sub(sending)));
        // No stamp can tell of a replay, since what is sent again is a copy. It shows as more than a line can take.
        let lines = if self.cuts_through { 2 } else { switches + 2 };
        if self.longest.is_none_or(|longest| left <= longest.0 * lines + self.link.0 / 4) {
            self.usual = Picos(left);
        }
        let serialisation = self.usual.0.min(left);
        [source, stacks, serialisation, link, core, queue, target, left - serialisation]
    }
}

/// Latencies that differ by less than 1.6% share their sums.
const COARSER: u32 = 4;

/// How many operations had each latency, and the sums of their parts.
#[derive(Clone, Default)]
pub struct Splits(Vec<(u64, [u128; PARTS.len()])>);

impl Splits {
    #[inline(always)]
    pub fn record(&mut self, latency: Picos, parts: [u64; PARTS.len()]) {
        let index = bucket(latency) >> COARSER;
        if index >= self.0.len() {
            self.0.resize(index + 1, Default::default());
        }
        let (count, sums) = &mut self.0[index];
        *count += 1;
        sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += u128::from(part));
    }

    pub fn merge(&mut self, other: &Self) {
        self.0.resize(self.0.len().max(other.0.len()), Default::default());
        for ((count, sums), (more, parts)) in self.0.iter_mut().zip(&other.0).filter(|(_, other)| other.0 > 0) {
            *count += more;
            sums.iter_mut().zip(parts).for_each(|(sum, part)| *sum += part);
        }
    }

    /// The mean parts of the slowest one in `among`, in nanoseconds.
    pub fn mean_of_slowest(&self, among: u64) -> Option<[f64; PARTS.len()]> {
        let wanted = self.0.iter().map(|(count, _)| count).sum::<u64>().div_ceil(among);
        let (mut missing, mut means) = (wanted, [0.0; PARTS.len()]);
        for (count, sums) in self.0.iter().rev().filter(|(count, _)| *count > 0) {
            let taken = missing.min(*count);
            let weight = taken as f64 / *count as f64 / wanted as f64 / 1e3;
            means.iter_mut().zip(sums).for_each(|(mean, &sum)| *mean += weight * sum as f64);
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
        let (mut halves, mut whole) = ([Splits::default(), Splits::default()], Splits::default());
        for index in 0..1000 {
            let queue = if index % 100 == 7 { 9_000_000 } else { 0 };
            halves[index % 2].record(Picos(1_000_000 + queue), [0, 0, 0, 1_000_000, 0, queue, 0, 0]);
        }
        halves.iter().for_each(|half| whole.merge(half));
        let rounded = |among| whole.mean_of_slowest(among).unwrap().map(f64::round);
        assert_eq!(rounded(1), [0.0, 0.0, 0.0, 1000.0, 0.0, 90.0, 0.0, 0.0]);
        assert_eq!(rounded(100), [0.0, 0.0, 0.0, 1000.0, 0.0, 9000.0, 0.0, 0.0]);
        assert_eq!(rounded(50), [0.0, 0.0, 0.0, 1000.0, 0.0, 4500.0, 0.0, 0.0]);
    }
}
