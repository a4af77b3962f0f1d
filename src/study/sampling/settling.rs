//! Judges whether samples are long enough to stand for the whole run.

use flitwise_protocol::Counter;

use super::plan::{COMPARED_SAMPLES, MIN_OPERATIONS, SamplingPlan};
use super::sample::{Sample, WorkloadSample};
use crate::study::figures::Latency;

/// The time for each further operation has settled if it moves by no more than this share.
const PACE_TOLERANCE: f64 = 0.01;
/// Latencies have settled if they move by no more than this share. The minimum and P99.9 may move twice as far.
const LATENCY_TOLERANCE: f64 = 0.01;
/// Latencies that move by more than this share, from one sample to the next, are not reported.
const MAX_LATENCY_DRIFT: f64 = 0.1;

/// Every long workload lasts at least this many times as long as every short one.
const MIN_OUTLASTING: f64 = 1.25;

/// A sample on noisy links has at least this many lost codewords.
const MIN_LOSSES: f64 = 25.0;
/// Bit errors need no part in a sample if the whole run expects fewer lost codewords than this.
const NEGLIGIBLE_LOSSES: f64 = 0.01;

/// Whether the latencies of the last sample stand for those of the whole run.
#[derive(Clone, Copy, PartialEq)]
pub enum Latencies {
    Settled,
    /// They still moved by this share, but not by enough to be left out.
    Rough(f64),
    /// They grow with the length of the run, or are too few.
    Unknown,
    /// A short workload has changed them, by more than it would in the whole run.
    Disturbed,
}

/// Returns how many times as long a sample must be in order to have a part of everything that the whole run has. It is
/// 1 if this one is long enough.
pub fn lengthening_needed(plan: &SamplingPlan, sample: &Sample) -> f64 {
    let mut last_short_end: f64 = 0.0;
    let mut first_long_end = f64::INFINITY;
    for (index, workload) in plan.workloads.iter().enumerate() {
        let end = sample.workload(index).completion_ns;
        if workload.count.is_some() {
            first_long_end = first_long_end.min(end);
        } else {
            last_short_end = last_short_end.max(end);
        }
    }
    let mut lengthening = (MIN_OUTLASTING * last_short_end / first_long_end).max(1.0);

    if plan.is_noisy {
        let figures = &sample.figures;
        let expected =
            figures.expected_errors.map(|errors| figures.completion_ns / 1e9 / errors.seconds_between_losses);
        if expected.is_none_or(|losses| losses / sample.scale > NEGLIGIBLE_LOSSES) {
            let counted = figures.counters.get(Counter::UncorrectableCodewords).max(1) as f64;
            lengthening = lengthening.max(MIN_LOSSES / expected.unwrap_or(counted));
        }
    }
    lengthening
}

/// Returns what the samples say of the latencies of each long workload, or `None` if a longer sample is needed. With `is_last_try`,
/// only a time that has not settled calls for one.
pub fn judge(
    plan: &SamplingPlan,
    samples: &[Sample; COMPARED_SAMPLES],
    is_last_try: bool,
) -> Option<Vec<Option<Latencies>>> {
    let mut all = Vec::new();
    for (index, workload) in plan.workloads.iter().enumerate() {
        if workload.count.is_none() {
            all.push(None);
            continue;
        }
        let [first, second, last] = samples.each_ref().map(|sample| sample.workload(index));
        let is_carried = last.is_carried() == Some(true);
        if !is_carried && difference(second.pace_ns(&first), last.pace_ns(&second)) > PACE_TOLERANCE {
            return None;
        }

        // The earlier pair has half the operations, and so differs more by chance.
        let drift = latency_drift(&second, &last).max(latency_drift(&first, &second) / 2.0);
        let is_overloaded = second.is_carried() == Some(false) && last.is_carried() == Some(false);
        let latencies = if is_overloaded {
            Latencies::Unknown
        } else if drift <= LATENCY_TOLERANCE {
            Latencies::Settled
        } else if workload.needs_latencies && !is_last_try {
            return None;
        } else if workload.needs_latencies && drift <= MAX_LATENCY_DRIFT {
            Latencies::Rough(drift)
        } else {
            Latencies::Unknown
        };
        let has_enough = last.operations.operations.completed >= MIN_OPERATIONS;
        all.push(Some(if has_enough { latencies } else { Latencies::Unknown }));
    }
    Some(all)
}

/// Returns whether two runs have nearly the same latencies.
pub fn latencies_agree(one: &WorkloadSample, other: &WorkloadSample) -> bool {
    latency_drift(one, other) <= 2.0 * LATENCY_TOLERANCE
}

/// Returns the largest share by which a latency differs between two runs. The minimum and P99.9 count half.
fn latency_drift(one: &WorkloadSample, other: &WorkloadSample) -> f64 {
    let (Some(one), Some(other)) = (one.operations.latency_ns, other.operations.latency_ns) else {
        return f64::INFINITY;
    };
    let of = |read: fn(Latency) -> f64| difference(read(one), read(other));
    let central = of(|latency| latency.mean).max(of(|latency| latency.p50)).max(of(|latency| latency.p99));
    let extreme = of(|latency| latency.min).max(of(|latency| latency.p999));
    central.max(extreme / 2.0)
}

/// Returns the difference of two positive figures as a share of the larger. It is infinite if one is not positive.
fn difference(one: f64, other: f64) -> f64 {
    if one > 0.0 && other > 0.0 { (one - other).abs() / one.max(other) } else { f64::INFINITY }
}
