//! Decides whether a run may be sampled, which of its workloads are shortened, and how long the first sample is.

use flitwise_base::units::Time;
use flitwise_simulator::pod::{FaultKind, PortConfig};

use crate::scenario::Fidelity;
use crate::study::experiment::{Experiment, WorkloadInstance, latency_question_of};

/// The number of consecutive samples that must agree.
pub const COMPARED_SAMPLES: usize = 3;

/// Percentiles are taken from at least this many operations, so that ten are beyond the 99.9th.
pub const MIN_OPERATIONS: u64 = 10_000;

/// A run with a load is sampled if it has more transactions than this, which take several seconds.
const MAX_WHOLE_WITH_LOAD: f64 = 4e6;
/// Any other run is sampled if it is large, or has more transactions than this.
const MAX_WHOLE_WITHOUT_LOAD: f64 = 20e6;

/// A workload of at most this many transactions is short: every sample has all of it.
const MAX_SHORT_TRANSACTIONS: f64 = 250e3;

/// The first sample has at least this many transactions.
const MIN_TRANSACTIONS: f64 = 125e3;
/// The first sample has at least this many transactions for each port of a sender, so that the ports' windows fill.
const MIN_TRANSACTIONS_PER_PORT: f64 = 256.0;
/// The first sample has at least this many operations of each sender, so that rounding hardly changes a mix.
const MIN_COUNT: f64 = 32.0;

/// How the workloads of an experiment are shortened.
pub struct SamplingPlan {
    pub workloads: Vec<PlannedWorkload>,
    /// The share of each long workload that the first sample has.
    pub first_scale: f64,
    /// Whether bit errors can make a link lose anything.
    pub is_noisy: bool,
}

pub struct PlannedWorkload {
    /// The operations of each sender in the whole run, if the workload is long. Otherwise it is never shortened.
    pub count: Option<u64>,
    /// Whether the workload is there for its latencies.
    pub needs_latencies: bool,
    transactions: f64,
}

impl SamplingPlan {
    /// Returns `None` unless `auto` has put a long run of steady traffic at `flit`, and nothing changes during it.
    pub fn of(experiment: &Experiment) -> Option<Self> {
        let is_large = experiment.auto.as_ref()?.is_large;
        (experiment.fidelity == Fidelity::Flit).then(|| Self::at_flit(experiment, is_large))?
    }

    /// Returns the plan that `auto` would have for an experiment at `flit`.
    pub fn at_flit(experiment: &Experiment, is_large: bool) -> Option<Self> {
        let Experiment { pod, workloads: instances, faults, .. } = experiment;
        let transactions: f64 = instances.iter().map(|workload| workload.transactions(pod)).sum();
        let has_load = instances.iter().any(|workload| workload.info.offer.is_some());
        let max_whole = if has_load { MAX_WHOLE_WITH_LOAD } else { MAX_WHOLE_WITHOUT_LOAD };
        let is_long = is_large || transactions > max_whole;
        let is_noisy = pod.all().any(|port: &PortConfig| port.hardware.is_noisy(port.capabilities.coding.fec));
        // A link that is down counts its codewords as lost, which would hide how rare the bit errors are.
        let hides_errors = is_noisy && !faults.plan.faults.is_empty();
        if !is_long
            || instances.iter().any(WorkloadInstance::is_program)
            || !has_steady_faults(experiment)
            || hides_errors
        {
            return None;
        }

        let mut workloads = Vec::new();
        let mut first_scale: f64 = 0.0;
        for workload in instances {
            let transactions = workload.transactions(pod);
            let needs_latencies = latency_question_of(workload, pod, instances).is_some();
            let count = workload.count().filter(|_| workload.info.is_steady && transactions > MAX_SHORT_TRANSACTIONS);
            if let Some(count) = count {
                first_scale = first_scale.max(min_count(experiment, workload, needs_latencies) / count as f64);
            }
            workloads.push(PlannedWorkload { count, needs_latencies, transactions });
        }
        let long_workloads = workloads.iter().filter(|workload| workload.count.is_some());
        let long_transactions = long_workloads.map(|workload| workload.transactions).reduce(|a, b| a + b)?;
        let senders = instances.iter().filter_map(WorkloadInstance::senders).max()? as f64;
        let ports = (pod.wiring.far_ends(0).len() / pod.main().capabilities.links_per_port) as f64;
        let min_transactions = MIN_TRANSACTIONS.max(MIN_TRANSACTIONS_PER_PORT * ports * senders);
        first_scale = first_scale.max(min_transactions / long_transactions);
        Some(Self { workloads, first_scale, is_noisy })
    }

    /// Returns the operations of each sender in a sample, for each workload that is shortened.
    pub fn counts(&self, scale: f64) -> Vec<Option<u64>> {
        self.workloads.iter().map(|workload| Some((workload.count? as f64 * scale).round() as u64)).collect()
    }

    /// Returns the counts of a sample that leaves out the short workloads.
    pub fn counts_without_short(&self, scale: f64) -> Vec<Option<u64>> {
        self.counts(scale).into_iter().map(|count| count.or(Some(0))).collect()
    }

    pub fn has_short_workloads(&self) -> bool {
        self.workloads.iter().any(|workload| workload.count.is_none())
    }

    /// Returns the transactions of a sample. At a `scale` of 1, they are those of the whole run.
    pub fn transactions(&self, scale: f64) -> f64 {
        let in_sample = |workload: &PlannedWorkload| workload.transactions * workload.count.map_or(1.0, |_| scale);
        self.workloads.iter().map(in_sample).sum()
    }

    /// Returns the transactions of a number of `samples`, each twice as long as the one before.
    pub fn transactions_of_series(&self, first_scale: f64, samples: usize) -> f64 {
        (0..samples).map(|doublings| self.transactions(first_scale * f64::from(1 << doublings))).sum()
    }
}

/// Returns whether every fault holds unchanged for the whole run, and loses nothing.
fn has_steady_faults(experiment: &Experiment) -> bool {
    use FaultKind::{DeadSwitch, LinkDown, ReducedWidth, SlowClock};
    experiment.faults.plan.faults.iter().map(|scheduled| &scheduled.fault).all(|fault| {
        matches!(fault.kind, LinkDown | DeadSwitch | ReducedWidth | SlowClock)
            && fault.times == (Time::ZERO..Time::NEVER)
    })
}

/// Returns the fewest operations that each sender of a long workload has in the first sample.
fn min_count(experiment: &Experiment, workload: &WorkloadInstance, needs_latencies: bool) -> f64 {
    let mut count = MIN_COUNT;
    // A sender that takes its peers in turn must come to the last of them, which may be the farthest.
    if workload.record.recorded_values().get("workload.pattern").is_some_and(|pattern| pattern == "all-to-all") {
        count = count.max(f64::from(experiment.shape.nodes - 1));
    }
    if needs_latencies && let Some(senders) = workload.senders() {
        let growth = f64::from(1 << (COMPARED_SAMPLES - 1));
        count = count.max((MIN_OPERATIONS as f64 / growth / senders as f64).ceil());
    }
    count
}
