//! The counts and the latencies of a set of operations.

use std::collections::BTreeMap;

use flitwise_base::transaction::Status;
use flitwise_base::units::Picos;
use flitwise_simulator::pod::{Distribution, LatencyPart, LatencySplits, Outcome, Phase};
use serde::{Serialize, Serializer};

/// The figures of the operations of a run, a workload or a phase.
#[derive(Clone, Debug, Serialize)]
pub struct Operations {
    pub operations: OperationCounts,
    /// The number of operations that failed with each status. A status that never occurred is left out.
    pub failures: BTreeMap<&'static str, u64>,
    pub payload_bytes: u64,
    /// The time from when an operation is due until its issuer knows that it is complete.
    pub latency_ns: Option<Latency>,
    /// The time from when an operation is due until it reaches its target.
    pub delivery_ns: Option<Latency>,
    /// The part of the latency that passes before the operation has left its source.
    pub departure_ns: Option<Latency>,
    /// The part of the latency that passes after the operation has left its source.
    pub fabric_latency_ns: Option<Latency>,
    pub latency_split_ns: Option<LatencySplit>,
}

impl Operations {
    pub fn of(phase: &Phase, outcome: &Outcome) -> Self {
        let status_names = Status::FAILURES.iter().map(|&(_, name)| name);
        Self {
            operations: OperationCounts { issued: phase.issued, completed: phase.completed, failed: phase.failed() },
            failures: status_names.zip(phase.failures).filter(|&(_, count)| count > 0).collect(),
            payload_bytes: phase.payload,
            latency_ns: Latency::of(&phase.latency),
            delivery_ns: Latency::of(&phase.delivery),
            departure_ns: Latency::of(&phase.source_wait),
            fabric_latency_ns: Latency::of(&phase.in_fabric),
            latency_split_ns: LatencySplit::of(&phase.splits, outcome.was_resent()),
        }
    }
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct OperationCounts {
    pub issued: u64,
    pub completed: u64,
    pub failed: u64,
}

/// A summary of a latency distribution, in nanoseconds.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
    /// The maximum, which a sample of a run cannot give.
    pub max: Option<f64>,
}

impl Latency {
    /// Returns `None` if the distribution has no samples.
    fn of(distribution: &Distribution) -> Option<Self> {
        let summary = distribution.summary()?;
        let percentile = |per_mille| distribution.percentile(per_mille).as_nanos();
        Some(Self {
            min: summary.min.as_nanos(),
            mean: summary.mean.as_nanos(),
            p50: percentile(500),
            p99: percentile(990),
            p999: percentile(999),
            max: Some(summary.max.as_nanos()),
        })
    }
}

/// The breakdown of latency by where it is spent.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct LatencySplit {
    /// The mean over all operations.
    pub mean: LatencyParts,
    /// The mean over the slowest 1% of the operations.
    pub slowest: LatencyParts,
}

impl LatencySplit {
    /// Returns `None` if no operation has a breakdown. `was_resent` says whether the run retransmitted anything.
    fn of(splits: &LatencySplits, was_resent: bool) -> Option<Self> {
        let mean_of_slowest = |one_in| {
            let mut parts = splits.mean_of_slowest(one_in)?;
            // The simulator infers a replay from an unusually long time on the line. If nothing was retransmitted,
            // that time was serialisation after all.
            if !was_resent {
                let replay = std::mem::take(&mut parts[LatencyPart::Replay as usize]);
                parts[LatencyPart::Serialisation as usize] += replay;
            }
            Some(LatencyParts(parts.map(|nanos| (nanos * 1e3).round() / 1e3)))
        };
        Some(Self { mean: mean_of_slowest(1)?, slowest: mean_of_slowest(100)? })
    }
}

/// The nanoseconds that each part of a latency takes, in the order of [`LatencyPart::ALL`].
#[derive(Clone, Copy, Debug)]
pub struct LatencyParts(pub [f64; LatencyPart::COUNT]);

impl LatencyParts {
    pub fn total(&self) -> f64 {
        self.0.iter().sum()
    }

    /// Returns the share of the total that `part` takes.
    pub fn share(&self, part: LatencyPart) -> f64 {
        self.0[part as usize] / self.total().max(f64::MIN_POSITIVE)
    }
}

impl Serialize for LatencyParts {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(LatencyPart::ALL.map(LatencyPart::name).into_iter().zip(self.0))
    }
}

/// Returns the mean goodput of one sender, when `senders` together deliver `payload` bytes in `time`.
pub fn goodput_gbps(payload: u64, time: Picos, senders: usize) -> f64 {
    if payload == 0 { 0.0 } else { 8.0 * payload as f64 / time.as_nanos() / senders.max(1) as f64 }
}

/// Adds up the statistics of several phases.
pub fn merge_phases(phases: &[Phase]) -> Phase {
    let mut merged = Phase::default();
    for phase in phases {
        merged.merge(phase);
    }
    merged
}
