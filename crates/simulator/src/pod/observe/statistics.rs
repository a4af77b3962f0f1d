//! What is measured of operations. Everything here merges exactly, in any order.

use crate::pod::observe::log_scale::{bucket_of, middle_of};
use crate::pod::observe::split::Splits;
use crate::pod::observe::trend::Trend;
use flitwise_base::transaction::Status;
use flitwise_base::units::{Picos, Time};

/// A histogram keeps this many bits of a value below its leading one.
const PRECISION: u32 = 10;

/// Exact in its least, mean and greatest values, and within 0.05% in its percentiles. It is recorded to
/// four times for each operation, so it does less than a general library's would.
#[derive(Clone)]
pub struct Distribution {
    buckets: Vec<u64>,
    sum: u128,
    range: (Picos, Picos),
}

impl Default for Distribution {
    fn default() -> Self {
        Self { buckets: Vec::new(), sum: 0, range: (Picos(u64::MAX), Picos(0)) }
    }
}

#[inline(always)]
pub fn bucket(value: Picos) -> usize {
    bucket_of::<PRECISION>(value.0)
}

impl Distribution {
    #[inline(always)]
    pub fn record(&mut self, value: Picos) {
        let bucket = bucket(value);
        if bucket >= self.buckets.len() {
            self.buckets.resize(bucket + 1, 0);
        }
        self.buckets[bucket] += 1;
        self.sum += u128::from(value.0);
        if value < self.range.0 || value > self.range.1 {
            self.range = (self.range.0.min(value), self.range.1.max(value));
        }
    }

    /// The buckets before this are empty. In a short run they are most of the work.
    fn first(&self) -> usize {
        bucket(self.range.0).min(self.buckets.len())
    }

    fn merge(&mut self, other: &Self) {
        self.buckets.resize(self.buckets.len().max(other.buckets.len()), 0);
        self.buckets.iter_mut().zip(&other.buckets).skip(other.first()).for_each(|(count, more)| *count += more);
        self.sum += other.sum;
        self.range = (self.range.0.min(other.range.0), self.range.1.max(other.range.1));
    }

    pub fn count(&self) -> u64 {
        self.buckets[self.first()..].iter().sum()
    }

    /// The least, mean and greatest value, unless there are none.
    pub fn summary(&self) -> Option<[Picos; 3]> {
        let count = u128::from(self.count());
        let mean = (self.sum + count / 2).checked_div(count)?;
        Some([self.range.0, Picos(mean as u64), self.range.1])
    }

    /// The least value that `per_mille` thousandths of all are at or below.
    pub fn percentile(&self, per_mille: u64) -> Picos {
        self.at_rank((u128::from(self.count()) * u128::from(per_mille)).div_ceil(1000))
    }

    /// Points of its tail, ever closer to the end: a value, and the share of all that are as large.
    pub fn tail(&self) -> Vec<(Picos, f64)> {
        let count = self.count();
        let as_large =
            std::iter::successors(Some(count), |&left| Some(left - left.div_ceil(6))).take_while(|&left| left > 0);
        as_large.map(|left| (self.at_rank((count - left + 1).into()), left as f64 / count as f64)).collect()
    }

    /// The least is 1.
    fn at_rank(&self, rank: u128) -> Picos {
        let mut seen = 0;
        let reached = self.buckets[self.first()..].iter().position(|&count| {
            seen += u128::from(count);
            seen >= rank
        });
        let middle = middle_of::<PRECISION>(reached.map_or(0, |place| self.first() + place));
        Picos(middle).max(self.range.0).min(self.range.1)
    }
}

/// The instants in the life of an operation that succeeded.
pub struct Timeline {
    pub due: Time,
    /// When the last of its transactions left a port, and reached the target.
    pub departed: Time,
    pub delivered: Time,
    pub completed: Time,
}

/// The figures of one part of a workload.
#[derive(Clone)]
pub struct Phase {
    pub issued: u64,
    pub completed: u64,
    /// In the order of `Status::FAILURES`.
    pub failures: [u64; Status::FAILURES.len()],
    pub transactions: u64,
    pub payload: u64,
    /// When its first operation fell due, and its last ended.
    pub start: Time,
    pub end: Time,
    /// When the last of those that succeeded fell due.
    pub last_due: Time,
    pub latency: Distribution,
    pub delivery: Distribution,
    /// The latency in two parts: until the operation has left its source, and from then on.
    pub source_wait: Distribution,
    pub in_fabric: Distribution,
    pub splits: Splits,
    pub trend: Trend,
}

impl Default for Phase {
    fn default() -> Self {
        let [latency, delivery, source_wait, in_fabric] = Default::default();
        let (issued, completed, failures, transactions, payload, end) = Default::default();
        Self {
            issued,
            completed,
            failures,
            transactions,
            payload,
            start: Time::NEVER,
            end,
            last_due: Time::ZERO,
            latency,
            delivery,
            source_wait,
            in_fabric,
            splits: Splits::default(),
            trend: Trend::default(),
        }
    }
}

impl Phase {
    #[inline(always)]
    pub fn record(&mut self, Timeline { due, departed, delivered, completed }: Timeline) {
        // A broken stream can bring a response with another's stamp.
        let [departed, delivered] = [departed, delivered].map(|time| time.max(due).min(completed));
        (self.completed, self.last_due) = (self.completed + 1, self.last_due.max(due));
        self.latency.record(completed - due);
        self.trend.record(due, completed - due);
        self.delivery.record(delivered - due);
        self.source_wait.record(departed - due);
        self.in_fabric.record(completed - departed);
    }

    /// An operation of which nothing more is known: a fence, or a posted write.
    pub fn record_latency(&mut self, latency: Picos) {
        self.completed += 1;
        self.latency.record(latency);
    }

    #[cold]
    pub fn record_failure(&mut self, status: Status) {
        self.failures.iter_mut().zip(Status::FAILURES).for_each(|(count, (own, _))| *count += u64::from(own == status));
    }

    pub fn failed(&self) -> u64 {
        self.failures.iter().sum()
    }

    pub fn merge(&mut self, other: &Self) {
        self.issued += other.issued;
        self.completed += other.completed;
        self.failures.iter_mut().zip(other.failures).for_each(|(count, more)| *count += more);
        self.transactions += other.transactions;
        self.payload += other.payload;
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.last_due = self.last_due.max(other.last_due);
        self.latency.merge(&other.latency);
        self.delivery.merge(&other.delivery);
        self.source_wait.merge(&other.source_wait);
        self.in_fabric.merge(&other.in_fabric);
        self.splits.merge(&other.splits);
        self.trend.merge(&other.trend);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_a_known_sample_survive_splitting_and_merging() {
        let (mut parts, mut whole) = ([Distribution::default(), Distribution::default()], Distribution::default());
        assert_eq!(whole.summary(), None);
        for nanos in (1..=10_000).flat_map(|nanos| [nanos, nanos]) {
            parts[usize::from(nanos % 3 == 0)].record(Picos::from_nanos(nanos));
        }
        parts.iter().for_each(|part| whole.merge(part));
        assert_eq!(whole.summary(), Some([Picos(1000), Picos(5_000_500), Picos(10_000_000)]));
        for (per_mille, nanos) in [(1, 10.0), (500, 5000.0), (990, 9900.0), (999, 9990.0)] {
            assert!((whole.percentile(per_mille).as_nanos() / nanos - 1.0).abs() < 0.0005);
        }
    }
}
