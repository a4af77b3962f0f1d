//! The figures that a run reports. The serialised types here and in the submodules are the JSON format of a result.

mod bottleneck;
mod cluster;
mod faults;
mod hardware;
mod heading;
mod load;
mod operations;
mod ports;
mod sample;
mod wire_bytes;
mod workload;

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;
use flitwise_protocol::{Counter, Counters, Usage};
use flitwise_simulator::pod::{FlowMethod, Integrity, Outcome, PodConfig, PodTelemetry, PortConfig};
use flitwise_workload::WorkloadReport;
use flitwise_workload::cluster::ClusterOutcome;
use serde::Serialize;
use serde_json::Value;

use self::bottleneck::{Bottleneck, BottleneckKind, Evidence};
pub use self::cluster::{ClusterFigures, CommunicationTimes};
pub use self::faults::FaultFigures;
use self::faults::{ExpectedErrors, GoodputOverTime};
pub use self::hardware::HardwareFigures;
pub use self::heading::{describe_link_classes, heading, pod_heading};
pub use self::load::Load;
pub use self::operations::{Latency, Operations};
use self::operations::{goodput_gbps, merge_phases};
use self::ports::PortFigures;
pub use self::sample::SampleFigures;
pub use self::wire_bytes::WireBytes;
pub use self::workload::{GraphFigures, PhaseFigures};
use self::workload::{WorkloadFigures, WorkloadRun};
use super::experiment::{Experiment, FoldingFigures};
use super::{Setting, problems};
use crate::cost::{Costing, EconomicsFigures};
use crate::scenario::{Fidelity, title};

/// Everything that is reported about one run.
#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    /// The version of the JSON format.
    pub format: u32,
    pub fabric: String,
    pub fidelity: Fidelity,
    /// How a run at `flow` was worked out.
    pub flow_method: Option<FlowMethod>,
    /// How much of the run was simulated, if it was folded.
    pub folding: Option<FoldingFigures>,
    pub completion_ns: f64,
    /// Whether operations failed and the workload could not continue without them.
    pub aborted: bool,
    /// Whether the run was stopped early. The figures then cover only what it had done by that time.
    pub partial: bool,
    /// The part of the run that was simulated, if the other figures are worked out from that part.
    pub sample: Option<SampleFigures>,
    /// The mean goodput of one sender.
    pub goodput_gbps: f64,
    pub bottleneck: Option<Bottleneck>,
    /// How time and bytes divide between the pods and the network, if the run is on the model of a cluster.
    pub cluster: Option<ClusterFigures>,
    /// The offered and the carried load, if there is only one workload.
    pub load: Option<Load>,
    /// The operations of all workloads together, without fences and flags.
    #[serde(flatten)]
    pub totals: Operations,
    /// The figures of the trace or the collectives, if there is only one workload.
    #[serde(flatten)]
    pub graph: GraphFigures,
    /// The phases of the workload, if there is only one.
    pub phases: Vec<PhaseFigures>,
    /// The figures of each workload, if there are several.
    pub workloads: Vec<WorkloadFigures>,
    /// The times at which the first and the last sender finished.
    pub sender_completion_ns: Option<MinMax>,
    pub expected_errors: Option<ExpectedErrors>,
    pub faults: Vec<FaultFigures>,
    /// The pod's goodput over time, which only a run with faults records.
    pub goodput_over_time: Option<GoodputOverTime>,
    /// What the ports sent. The model of a cluster does not count that.
    pub wire_bytes: Option<WireBytes>,
    /// The payload's share of the bytes according to the fabric's own definitions of efficiency, if it has any.
    pub efficiency: serde_json::Map<String, Value>,
    pub hardware: HardwareFigures,
    /// What the tokens cost, if the run has a `job`.
    pub economics: Option<EconomicsFigures>,
    pub integrity: Integrity,
    pub counters: Counters,
    pub assumptions: Vec<String>,
    /// The keys whose defaults differ between the classes of link. The last of `assumptions` give their values, one
    /// each.
    #[serde(skip)]
    pub per_link_settings: Vec<Setting>,
    pub warnings: Vec<String>,
    pub problems: Vec<String>,
    /// The scenario as it ran, with every default filled in.
    pub scenario: Value,
    /// The lines above a table, which describe the workloads, the faults and the pod.
    #[serde(skip)]
    pub heading: Vec<String>,
    #[serde(skip)]
    pub stalled: bool,
    /// The total rate of a sender's ports, averaged over the senders.
    #[serde(skip)]
    pub port_gbps: f64,
    #[serde(skip)]
    pub settings: Vec<Setting>,
    /// The keys of cost and reliability. Of these, `settings` has only those that the user has set.
    #[serde(skip)]
    pub cost_settings: Vec<Setting>,
    #[serde(skip)]
    pub costing: Costing,
    #[serde(skip)]
    pub ports: Vec<PortFigures>,
    /// The tail of the latency distribution: pairs of nanoseconds and the share of operations that took that long.
    #[serde(skip)]
    pub tail: Vec<(f64, f64)>,
    /// The data for a timeline, if the run recorded it.
    #[serde(skip)]
    pub record: Option<TimelineData>,
}

/// The measurements from which a timeline is drawn.
#[derive(Clone, Debug)]
pub struct TimelineData {
    pub telemetry: PodTelemetry,
    /// The name and the report of each workload.
    pub reports: Vec<(String, WorkloadReport)>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct MinMax {
    pub min: f64,
    pub max: f64,
}

impl Figures {
    /// Returns the assumptions, without those that only give a key's value on each class of link.
    pub fn modelling_assumptions(&self) -> &[String] {
        &self.assumptions[..self.assumptions.len() - self.per_link_settings.len()]
    }

    /// Works out the figures of a finished run, and checks that its byte counts are consistent.
    pub fn new(experiment: &Experiment, outcome: Outcome) -> Self {
        let Experiment { workloads: instances, pod, .. } = experiment;
        let runs = Vec::from_iter((0..instances.len()).map(|index| WorkloadRun::new(experiment, &outcome, index)));
        let total = merge_phases(&Vec::from_iter(runs.iter().map(WorkloadRun::user_operations)));
        let with_synchronisation = merge_phases(&outcome.phases);
        let failed = with_synchronisation.failed();
        let mut workloads =
            Vec::from_iter(runs.iter().map(|run| run.figures(pod.main().hardware.round_trip, &outcome)));
        let senders = outcome.sender_ends.len();
        let ports = Vec::from_iter(
            outcome
                .telemetry
                .ports
                .iter()
                .map(|port| PortFigures::of(port, &pod.at_identity(port.port).capabilities, outcome.end)),
        );

        let mut warnings = [&experiment.warnings[..], &outcome.warnings].concat();
        let is_flow = experiment.fidelity == Fidelity::Flow;
        let mut assumptions = experiment.assumptions.clone();
        let faults = faults::fault_figures(experiment, &outcome, &mut assumptions, &mut warnings);
        let expected_errors = ExpectedErrors::of(pod, &mut warnings);
        let goodput_over_time = (!faults.is_empty() && !is_flow).then(|| GoodputOverTime::of(&outcome));
        warnings.extend(failure_warnings(&outcome, failed));
        for (instance, workload) in instances.iter().zip(&workloads) {
            let has_latencies = workload.whole.latency_ns.is_some();
            if let Some(warning) =
                workload.load.and_then(|load| load.overload_warning(has_latencies, instance.record.names()))
            {
                warnings.push(warning);
            }
        }
        let posted_writes = total.latency.count() - total.delivery.count();
        if posted_writes > 0 {
            assumptions.push(format!(
                "{posted_writes} posted writes count as done only when a flush confirms them, however much later \
                 that is"
            ));
        }

        let sent_payload =
            if is_flow { runs.iter().map(|run| run.operations.payload).sum() } else { with_synchronisation.payload };
        let usage = count_flags_as_overhead(outcome.usage, sent_payload, &runs);
        let wire_bytes = WireBytes::of(usage, pod, outcome.end);
        let mut problems = problems::of(&outcome);
        // A failure can end a run in the middle of a flit that has already been counted.
        if wire_bytes.exceeds_capacity() && !is_flow && !outcome.halted && failed == 0 {
            problems.push("more bytes were counted than the ports could have sent".into());
        }
        problems.extend(runs.iter().flat_map(|run| run.report.problems.clone()));
        if !outcome.stalled {
            problems.extend(runs.iter().filter_map(WorkloadRun::payload_mismatch));
        }

        let mut counters = outcome.counters.clone();
        for run in runs.iter().filter(|run| run.report.checked > 0) {
            counters.add(Counter::CheckedElements, run.report.checked);
        }

        let last_to_finish = runs.iter().zip(&workloads).max_by_key(|(run, _)| run.end);
        let bottleneck = last_to_finish.and_then(|(run, figures)| {
            Evidence { experiment, outcome: &outcome, ports: &ports, workload: run, workload_figures: figures }
                .bottleneck()
        });
        let reports = runs.into_iter().map(|run| (run.instance.name().into(), run.report)).collect();

        let mut figures = Self {
            format: 1,
            fabric: experiment.scenario.name.clone(),
            fidelity: experiment.fidelity,
            flow_method: outcome.flow_method,
            folding: experiment.folding,
            completion_ns: outcome.end.since_start().as_nanos(),
            aborted: outcome.aborted,
            partial: outcome.halted,
            sample: None,
            goodput_gbps: goodput_gbps(total.payload, outcome.end.since_start(), senders),
            bottleneck,
            cluster: None,
            load: None,
            totals: Operations::of(&total, &outcome),
            graph: GraphFigures::default(),
            phases: Vec::new(),
            workloads: Vec::new(),
            sender_completion_ns: sender_completion(&outcome),
            expected_errors,
            faults,
            goodput_over_time,
            wire_bytes: Some(wire_bytes),
            efficiency: outcome.efficiencies.iter().map(|&(name, share)| (name.into(), share.into())).collect(),
            hardware: HardwareFigures::of(experiment),
            economics: None,
            integrity: outcome.integrity,
            counters,
            assumptions: [assumptions, experiment.per_link_notes()].concat(),
            per_link_settings: experiment.per_link_settings(),
            warnings,
            problems,
            scenario: experiment.resolved_scenario(),
            heading: heading(experiment),
            stalled: outcome.stalled,
            port_gbps: mean_sender_gbps(pod, &outcome.senders),
            settings: experiment.settings(),
            cost_settings: experiment.cost_settings(),
            costing: experiment.costing.clone(),
            ports,
            tail: total.latency.tail().into_iter().map(|(latency, share)| (latency.as_nanos(), share)).collect(),
            record: experiment
                .run_options
                .traced_operations
                .map(|_| TimelineData { telemetry: outcome.telemetry, reports }),
        };
        // The figures of a single workload go at the top level of the result.
        if let Some(only) = workloads.pop_if(|_| instances.len() == 1) {
            figures.load = only.load;
            figures.graph = only.graph;
            figures.phases = only.phases;
        }
        figures.workloads = workloads;
        figures.economics = figures.economics_of(&experiment.costing);
        figures
    }

    /// Works out the figures of a run on the model of a cluster.
    pub fn of_cluster(experiment: &Experiment, outcome: &ClusterOutcome) -> Self {
        let mut figures = Self::new(experiment, cluster::as_outcome(outcome));
        let Some(model) = &experiment.cluster else { return figures };
        let senders = outcome.jobs.iter().map(|job| job.senders).max().unwrap_or(0);
        figures.goodput_gbps = goodput_gbps(figures.totals.payload_bytes, outcome.end.since_start(), senders as usize);
        figures.port_gbps = mean_sender_gbps(&experiment.pod, &Vec::from_iter(0..experiment.shape.accelerators));
        figures.wire_bytes = None;
        figures.faults.extend(cluster::fault_figures(model));
        figures.cluster = Some(ClusterFigures::of(model, outcome));
        let is_in_compute =
            |found: &Bottleneck| matches!(found.kind, BottleneckKind::Compute | BottleneckKind::MemoryBandwidth);
        if !figures.bottleneck.as_ref().is_none_or(is_in_compute) {
            figures.bottleneck = cluster::bottleneck(model, outcome);
        }
        figures
    }

    /// Prices the run again with one key of cost or reliability changed, such as one of `self.costing.moves()`.
    pub fn repriced(&self, key: &'static str, value: Value) -> Result<Option<EconomicsFigures>, Diagnostic> {
        Ok(self.economics_of(&self.costing.with(key, value)?))
    }

    /// Takes the hardware and the prices from a `whole` system, of whose pods this run has used only a part.
    pub fn price_as_part_of(&mut self, whole: &Experiment) -> Result<(), Diagnostic> {
        self.costing = self.costing.on_system_of(&whole.costing)?;
        self.hardware = HardwareFigures::of(whole);
        self.economics = self.economics_of(&self.costing);
        Ok(())
    }

    fn economics_of(&self, costing: &Costing) -> Option<EconomicsFigures> {
        costing.economics(self.graph.job.as_ref()?.tokens_per_s)
    }

    /// Returns the fabric's name as its owner writes it.
    pub fn title(&self) -> &str {
        title(&self.fabric)
    }

    /// Merges lists of messages from several runs, so that each message appears once. A message that only some of the
    /// runs have is prefixed with their fabrics.
    pub fn merge_lines(runs: &[&Self], lines_of: fn(&Self) -> &Vec<String>) -> Vec<String> {
        let mut merged = Vec::new();
        for line in runs.iter().flat_map(|run| lines_of(run)) {
            let fabrics = Vec::from_iter(runs.iter().filter(|run| lines_of(run).contains(line)).map(|run| run.title()));
            let line =
                if fabrics.len() < runs.len() { format!("{}: {line}", fabrics.join(", ")) } else { line.clone() };
            if !merged.contains(&line) {
                merged.push(line);
            }
        }
        merged
    }
}

/// Warns that the job was aborted, and that `failed` operations are missing from the figures.
fn failure_warnings(outcome: &Outcome, failed: u64) -> Vec<String> {
    let mut warnings = Vec::new();
    if outcome.aborted {
        let wait = problems::waits(outcome).next().map_or(String::new(), |wait| format!("; {wait}"));
        warnings.push(format!("the job was aborted, since it cannot go on without the operations that failed{wait}"));
    }
    if failed > 0 {
        warnings.push(format!(
            "{failed} operations failed with an error status; they were not retried, and the latencies leave them out"
        ));
    }
    warnings
}

/// Moves the bytes of flags from the payload to the transaction overhead. The fabric carries flags as payload, but they
/// are not the user's data.
fn count_flags_as_overhead(mut usage: Usage, sent_payload: u64, runs: &[WorkloadRun]) -> Usage {
    let user_payload = runs.iter().map(WorkloadRun::issued_user_bytes).sum();
    let flag_bytes = sent_payload.saturating_sub(user_payload).min(usage.payload);
    usage.payload -= flag_bytes;
    usage.transaction += flag_bytes;
    usage
}

/// Returns when the first and the last sender finished, or `None` if the run was stopped early or had no senders.
fn sender_completion(outcome: &Outcome) -> Option<MinMax> {
    if outcome.halted {
        return None;
    }
    let nanos = |time: &Time| time.since_start().as_nanos();
    Some(MinMax { min: nanos(outcome.sender_ends.iter().min()?), max: nanos(outcome.sender_ends.iter().max()?) })
}

/// Returns the mean over the senders of the total rate of their ports. With no senders, it is the rate of one link.
fn mean_sender_gbps(pod: &PodConfig, senders: &[EndpointId]) -> f64 {
    let gbps = |port: &PortConfig| port.capabilities.coding.rate.0 as f64 / 1e9;
    if senders.is_empty() {
        return gbps(pod.main());
    }
    let total: f64 = pod.links_of(senders.iter().copied()).map(|(port, links)| gbps(port) * links as f64).sum();
    total / senders.len() as f64
}
