//! Follows the senders of steady traffic to their ends. Their rates change each time that some of them finish.

use std::sync::atomic::Ordering;

use super::rates::{Rates, traffic_of};
use crate::pod::Setup;

/// Senders that finish within this share of the time so far stop together, and share one solution for new rates.
const FINISH_TOLERANCE: f64 = 0.002;

/// Returns when the last operation of each sender completes, at the fair rates as they are.
pub fn fair_ends(rates: &mut Rates, setup: Setup) -> Vec<f64> {
    let keep = |rates: &Rates, _: &[bool], corrected: &mut [f64]| {
        for (index, rate) in corrected.iter_mut().enumerate() {
            *rate = rates.rate(index);
        }
    };
    let times = finish_times(rates, setup, keep, &mut |_| {});
    times.iter().zip(&rates.senders).map(|(time, sender)| time + sender.delay.0 as f64).collect()
}

/// Returns the time in picoseconds at which each sender has sent all its bytes.
///
/// Whenever the fair rates have changed, `correct` is told which workloads are still running, and gives the rate of
/// each sender.
pub fn finish_times(
    rates: &mut Rates,
    setup: Setup,
    mut correct: impl FnMut(&Rates, &[bool], &mut [f64]),
    observe: &mut dyn FnMut(u64),
) -> Vec<f64> {
    let placements = &setup.workloads.placements;
    let bytes_of = |workload: usize| {
        let traffic = traffic_of(&placements[workload]);
        (traffic.count() * traffic.operation().size) as f64
    };
    let mut left = Vec::from_iter(rates.senders.iter().map(|sender| bytes_of(sender.workload)));
    let total: f64 = left.iter().sum();
    let mut sending = Vec::from_iter(0..left.len());
    let mut times = vec![0.0; left.len()];
    let mut corrected = vec![0.0; left.len()];
    let mut now = 0.0;
    while !sending.is_empty() && !setup.options.halt.load(Ordering::Relaxed) {
        rates.solve();
        let mut is_running = vec![false; placements.len()];
        for &index in &sending {
            is_running[rates.senders[index].workload] = true;
        }
        correct(rates, &is_running, &mut corrected);
        for &index in &sending {
            times[index] = now + left[index] / corrected[index];
        }
        let next = sending.iter().map(|&index| times[index]).fold(f64::INFINITY, f64::min);
        sending.retain(|&index| {
            let goes_on = times[index] > next * (1.0 + FINISH_TOLERANCE);
            left[index] = if goes_on { left[index] - corrected[index] * (next - now) } else { 0.0 };
            rates.set_sending(index, goes_on);
            goes_on
        });
        now = next;
        observe((total - left.iter().sum::<f64>()) as u64);
    }
    times
}
