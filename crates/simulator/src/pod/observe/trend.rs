//! How the latency of operations changes over a run. Trends merge exactly, in any order.

use flitwise_base::units::{Picos, Time};

use crate::pod::observe::log_scale::{bucket_of, middle_of};

/// The number of bits that a bucket keeps of a time below its leading one. A bucket is then at most 1/32 as long as
/// the time before it, and the length of the run need not be known in advance.
const PRECISION: u32 = 5;

/// The latencies of operations, in buckets by the time at which they fell due.
#[derive(Clone, Default)]
pub struct Trend {
    buckets: Vec<Bucket>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    count: u64,
    /// The sum of the latencies, in picoseconds.
    latency: u128,
}

/// The mean due time and the mean latency of some consecutive operations, in picoseconds.
#[derive(Clone, Copy, Debug)]
pub struct TrendWindow {
    pub due: f64,
    pub latency: f64,
}

impl Trend {
    #[inline(always)]
    pub fn record(&mut self, due: Time, latency: Picos) {
        let index = bucket_of::<PRECISION>(due.0);
        if index >= self.buckets.len() {
            self.buckets.resize(index + 1, Bucket::default());
        }
        let bucket = &mut self.buckets[index];
        bucket.count += 1;
        bucket.latency += u128::from(latency.0);
    }

    pub fn merge(&mut self, other: &Self) {
        self.buckets.resize(self.buckets.len().max(other.buckets.len()), Bucket::default());
        for (bucket, more) in self.buckets.iter_mut().zip(&other.buckets) {
            bucket.count += more.count;
            bucket.latency += more.latency;
        }
    }

    /// The means of three consecutive windows, or `None` if one would be empty. The `bounds` of the windows are shares
    /// of all operations, in the order in which they fell due.
    pub fn windows(&self, bounds: [f64; 4]) -> Option<[TrendWindow; 3]> {
        let total: u64 = self.buckets.iter().map(|bucket| bucket.count).sum();
        let window = |start: f64, end: f64| {
            let mut before = 0;
            let mut count = 0.0;
            let mut sum = TrendWindow { due: 0.0, latency: 0.0 };
            for (index, bucket) in self.buckets.iter().enumerate() {
                let share = (before as f64 + bucket.count as f64 / 2.0) / total as f64;
                before += bucket.count;
                if (start..end).contains(&share) {
                    count += bucket.count as f64;
                    sum.due += bucket.count as f64 * middle_of::<PRECISION>(index) as f64;
                    sum.latency += bucket.latency as f64;
                }
            }
            (count > 0.0).then(|| TrendWindow { due: sum.due / count, latency: sum.latency / count })
        };
        Some([window(bounds[0], bounds[1])?, window(bounds[1], bounds[2])?, window(bounds[2], bounds[3])?])
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_windows_of_a_straight_line_lie_on_it() {
        let mut halves = [Trend::default(), Trend::default()];
        for step in 0..10_000u64 {
            halves[step as usize % 2].record(Time(1000 * step), Picos(700 + 250 * step));
        }
        let [mut trend, other] = halves;
        trend.merge(&other);
        for (window, share) in trend.windows([0.1, 0.4, 0.6, 0.9]).unwrap().into_iter().zip([0.25, 0.5, 0.75]) {
            assert!((window.due / (share * 1e7) - 1.0).abs() < 0.03, "{window:?}");
            assert!((window.latency / (700.0 + window.due / 4.0) - 1.0).abs() < 0.001, "{window:?}");
        }
        assert!(Trend::default().windows([0.1, 0.4, 0.6, 0.9]).is_none());
    }
}
