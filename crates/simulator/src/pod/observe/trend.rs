//! How the latency of operations changes over a run. It merges exactly, in any order.

use crate::pod::observe::log_scale::{bucket_of, middle_of};
use flitwise_base::units::{Picos, Time};

/// A bucket's width is at most one part in two to this power of its start, so the run's length need not be known.
const PRECISION: u32 = 5;

/// Operations by the time at which they fell due.
#[derive(Clone, Default)]
pub struct Trend {
    buckets: Vec<Bucket>,
}

#[derive(Clone, Copy, Default)]
struct Bucket {
    count: u64,
    latency: u128,
}

/// The means of some operations, in picoseconds.
#[derive(Clone, Copy, Debug)]
pub struct Window {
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

    /// Three consecutive windows. `bounds` are shares of all operations, in the order in which they fell due. It gives
    /// `None` if a window would be empty.
    pub fn windows(&self, bounds: [f64; 4]) -> Option<[Window; 3]> {
        let total: u64 = self.buckets.iter().map(|bucket| bucket.count).sum();
        let window = |start: f64, end: f64| {
            let mut before = 0;
            let mut count = 0.0;
            let mut sum = Window { due: 0.0, latency: 0.0 };
            for (index, bucket) in self.buckets.iter().enumerate() {
                let share = (before as f64 + bucket.count as f64 / 2.0) / total as f64;
                before += bucket.count;
                if (start..end).contains(&share) {
                    count += bucket.count as f64;
                    sum.due += bucket.count as f64 * middle_of::<PRECISION>(index) as f64;
                    sum.latency += bucket.latency as f64;
                }
            }
            (count > 0.0).then(|| Window { due: sum.due / count, latency: sum.latency / count })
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
