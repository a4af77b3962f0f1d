//! A histogram of times that merges exactly, in any order.

use flitwise_base::units::Picos;

use crate::pod::observe::log_scale::{bucket_of, middle_of};

/// The number of bits that a bucket keeps of a value below its leading one.
const PRECISION: u32 = 10;

/// A histogram whose minimum, mean and maximum are exact, and whose percentiles are within 0.05%.
///
/// Each operation records four values, so this type does less for a value than a general library would.
#[derive(Clone)]
pub struct Distribution {
    buckets: Vec<u64>,
    sum: u128,
    min: Picos,
    max: Picos,
}

/// The extremes and the mean of a [`Distribution`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct TimeSummary {
    pub min: Picos,
    pub mean: Picos,
    pub max: Picos,
}

impl Default for Distribution {
    fn default() -> Self {
        Self { buckets: Vec::new(), sum: 0, min: Picos(u64::MAX), max: Picos(0) }
    }
}

/// The number of the bucket that holds `value`.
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
        if value < self.min || value > self.max {
            self.min = self.min.min(value);
            self.max = self.max.max(value);
        }
    }

    pub(super) fn merge(&mut self, other: &Self) {
        self.buckets.resize(self.buckets.len().max(other.buckets.len()), 0);
        for (count, more) in self.buckets.iter_mut().zip(&other.buckets).skip(other.first_bucket()) {
            *count += more;
        }
        self.sum += other.sum;
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }

    pub fn count(&self) -> u64 {
        self.buckets[self.first_bucket()..].iter().sum()
    }

    /// Returns the minimum, the mean and the maximum, or `None` if there are no values.
    pub fn summary(&self) -> Option<TimeSummary> {
        let count = u128::from(self.count());
        let mean = (self.sum + count / 2).checked_div(count)?;
        Some(TimeSummary { min: self.min, mean: Picos(mean as u64), max: self.max })
    }

    /// The smallest value that is at least as large as `per_mille` thousandths of all values.
    pub fn percentile(&self, per_mille: u64) -> Picos {
        self.at_rank((u128::from(self.count()) * u128::from(per_mille)).div_ceil(1000))
    }

    /// Points of the complementary cumulative distribution, each a value and the share of values that are at least as
    /// large. Each point's share is five sixths of the one before, so the points crowd towards the maximum.
    pub fn tail(&self) -> Vec<(Picos, f64)> {
        let count = self.count();
        let mut points = Vec::new();
        let mut remaining = count;
        while remaining > 0 {
            points.push((self.at_rank((count - remaining + 1).into()), remaining as f64 / count as f64));
            remaining -= remaining.div_ceil(6);
        }
        points
    }

    /// The first bucket that is not empty. Skipping the ones before it saves most of the work of a short run.
    fn first_bucket(&self) -> usize {
        bucket(self.min).min(self.buckets.len())
    }

    /// The value at a position in ascending order, where the minimum has rank 1.
    fn at_rank(&self, rank: u128) -> Picos {
        let first = self.first_bucket();
        let mut seen = 0;
        let offset = self.buckets[first..].iter().position(|&count| {
            seen += u128::from(count);
            seen >= rank
        });
        let middle = middle_of::<PRECISION>(offset.map_or(0, |offset| first + offset));
        Picos(middle).max(self.min).min(self.max)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_of_a_known_sample_survive_splitting_and_merging() {
        let mut parts = [Distribution::default(), Distribution::default()];
        for nanos in (1..=10_000).flat_map(|nanos| [nanos, nanos]) {
            parts[usize::from(nanos % 3 == 0)].record(Picos::from_nanos(nanos));
        }
        let mut whole = Distribution::default();
        assert_eq!(whole.summary(), None);
        for part in &parts {
            whole.merge(part);
        }
        assert_eq!(
            whole.summary(),
            Some(TimeSummary { min: Picos(1000), mean: Picos(5_000_500), max: Picos(10_000_000) })
        );
        for (per_mille, nanos) in [(1, 10.0), (500, 5000.0), (990, 9900.0), (999, 9990.0)] {
            assert!((whole.percentile(per_mille).as_nanos() / nanos - 1.0).abs() < 0.0005);
        }
    }
}
