//! What is measured of operations. Everything here merges exactly, in any order.

use hdrhistogram::Histogram;

use crate::units::{Picos, Time};

/// Exact in its least, mean and greatest values, and within 0.05% in its percentiles.
#[derive(Clone)]
pub struct Distribution {
    histogram: Histogram<u64>,
    sum: u128,
    range: (Picos, Picos),
    /// The latest value and its repeats, not yet counted: operations in one flit or frame end alike.
    run: (Picos, u64),
}

impl Default for Distribution {
    fn default() -> Self {
        let histogram = Histogram::new(3).expect("three significant digits are supported");
        Self { histogram, sum: 0, range: (Picos(u64::MAX), Picos(0)), run: (Picos(0), 0) }
    }
}

impl Distribution {
    #[inline]
    pub fn record(&mut self, value: Picos) {
        if value == self.run.0 {
            self.run.1 += 1;
        } else {
            let (value, count) = std::mem::replace(&mut self.run, (value, 1));
            self.add(value, count);
        }
    }

    fn add(&mut self, value: Picos, count: u64) {
        if count > 0 {
            self.histogram.record_n(value.0, count).expect("the histogram grows to fit");
            self.sum += u128::from(value.0) * u128::from(count);
            self.range = (self.range.0.min(value), self.range.1.max(value));
        }
    }

    /// Leaves nothing in `run`, so only a merged distribution can be read.
    fn merge(&mut self, other: &Self) {
        self.histogram.add(&other.histogram).expect("the histogram grows to fit");
        self.sum += other.sum;
        self.range = (self.range.0.min(other.range.0), self.range.1.max(other.range.1));
        self.add(other.run.0, other.run.1);
    }

    /// The least, mean and greatest value, unless there are none.
    pub fn summary(&self) -> Option<[Picos; 3]> {
        let count = u128::from(self.histogram.len());
        let mean = (self.sum + count / 2).checked_div(count)?;
        Some([self.range.0, Picos(mean as u64), self.range.1])
    }

    pub fn quantile(&self, quantile: f64) -> Picos {
        let value = self.histogram.median_equivalent(self.histogram.value_at_quantile(quantile));
        Picos(value).max(self.range.0).min(self.range.1)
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
    pub failed: u64,
    pub transactions: u64,
    pub payload: u64,
    /// When its first operation fell due, and its last ended.
    pub start: Time,
    pub end: Time,
    pub latency: Distribution,
    pub delivery: Distribution,
    /// The latency in two parts: until the operation has left its source, and from then on.
    pub source_wait: Distribution,
    pub in_fabric: Distribution,
}

impl Default for Phase {
    fn default() -> Self {
        let [latency, delivery, source_wait, in_fabric] = Default::default();
        let (issued, completed, failed, transactions, payload, end) = Default::default();
        Self {
            issued,
            completed,
            failed,
            transactions,
            payload,
            start: Time::NEVER,
            end,
            latency,
            delivery,
            source_wait,
            in_fabric,
        }
    }
}

impl Phase {
    #[inline]
    pub fn record(&mut self, Timeline { due, departed, delivered, completed }: Timeline) {
        // A broken stream can bring a response with another's stamp.
        let [departed, delivered] = [departed, delivered].map(|time| time.max(due).min(completed));
        self.completed += 1;
        self.latency.record(completed - due);
        self.delivery.record(delivered - due);
        self.source_wait.record(departed - due);
        self.in_fabric.record(completed - departed);
    }

    pub fn merge(&mut self, other: &Self) {
        self.issued += other.issued;
        self.completed += other.completed;
        self.failed += other.failed;
        self.transactions += other.transactions;
        self.payload += other.payload;
        (self.start, self.end) = (self.start.min(other.start), self.end.max(other.end));
        self.latency.merge(&other.latency);
        self.delivery.merge(&other.delivery);
        self.source_wait.merge(&other.source_wait);
        self.in_fabric.merge(&other.in_fabric);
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
        for (quantile, nanos) in [(0.5, 5000.0), (0.99, 9900.0), (0.999, 9990.0)] {
            assert!((whole.quantile(quantile).as_nanos() / nanos - 1.0).abs() < 0.0005);
        }
    }
}
