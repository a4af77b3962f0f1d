//! What a run reports. These types are the JSON format, field for field.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::Value;

use super::aftermath::{self, ExpectedErrors, FaultFigures, GoodputOverTime};
use super::experiment::{Experiment, Member};
use super::load::Load;
use super::telemetry::PortFigures;
use super::why::{Bottleneck, LatencySplit};
use super::{Setting, problems};
use crate::scenario::{Fidelity, title};
use flitwise_base::coding::Fec;
use flitwise_base::transaction::Status;
use flitwise_base::units::{BitRate, Picos, Time};
use flitwise_protocol::{Coding, Usage};
use flitwise_simulator::pod::{Distribution, Gauged, Integrity, Inventory, Outcome, Phase, Topology};
use flitwise_workload::{Breakdown, CollectiveFigures, Reading, Report, WorkloadInfo};

#[derive(Clone, Debug, Serialize)]
pub struct Figures {
    pub format: u32,
    pub fabric: String,
    pub fidelity: Fidelity,
    pub completion_ns: f64,
    /// Operations failed, and the workload could not go on without them.
    pub aborted: bool,
    /// It was told to stop, so its figures are of what it had done by then.
    pub partial: bool,
    pub goodput_gbps: f64,
    pub bottleneck: Option<Bottleneck>,
    /// The load that is offered and carried, if one workload runs alone.
    pub load: Option<Load>,
    #[serde(flatten)]
    pub whole: Operations,
    /// Of a workload that runs alone.
    #[serde(flatten)]
    pub graph: Graph,
    pub phases: Vec<PhaseFigures>,
    /// Of those that run together.
    pub workloads: Vec<WorkloadFigures>,
    /// When the first sender and the last were done.
    pub sender_completion_ns: Option<Extremes>,
    pub expected_errors: Option<ExpectedErrors>,
    pub faults: Vec<FaultFigures>,
    /// If there are any.
    pub goodput_over_time: Option<GoodputOverTime>,
    pub wire_bytes: WireBytes,
    /// The share of payload by the fabric's own ways of counting, if it has any.
    pub efficiency: serde_json::Map<String, Value>,
    pub hardware: Parts,
    pub integrity: Integrity,
    pub counters: BTreeMap<&'static str, u64>,
    pub assumptions: Vec<String>,
    pub warnings: Vec<String>,
    pub problems: Vec<String>,
    pub scenario: Value,
    /// The workloads and the pod, a line each.
    #[serde(skip)]
    pub heading: Vec<String>,
    #[serde(skip)]
    pub stalled: bool,
    /// Of all the ports of a sender, on average.
    #[serde(skip)]
    pub port_gbps: f64,
    #[serde(skip)]
    pub settings: Vec<Setting>,
    #[serde(skip)]
    pub ports: Vec<PortFigures>,
    /// Latencies in nanoseconds, each with the share of operations that took as long.
    #[serde(skip)]
    pub tail: Vec<(f64, f64)>,
    #[serde(skip)]
    pub record: Option<Record>,
}

/// What a timeline shows.
#[derive(Clone, Debug)]
pub struct Record {
    pub gauged: Gauged,
    /// By workload, with its name.
    pub reports: Vec<(String, Report)>,
}

/// What the pod is built of.
#[derive(Clone, Debug, Serialize)]
pub struct Parts {
    #[serde(flatten)]
    pub inventory: Inventory,
    /// The lanes or links of one port.
    pub port: String,
    /// Its rate net of FEC, which is not `link.rate` if the fabric lacks that.
    pub port_gbps: f64,
    #[serde(skip)]
    pub topology: Topology,
    /// On each node, if all have as many.
    #[serde(skip)]
    pub ports: Option<usize>,
    #[serde(skip)]
    pub fec: Fec,
    #[serde(skip)]
    pub switch_latency: Option<Picos>,
    /// Of one link at both its ends, without the cable; and of a stack, sending and receiving together.
    #[serde(skip)]
    pub link_delay: Picos,
    #[serde(skip)]
    pub stack_delay: Picos,
}

impl Parts {
    pub fn fec_name(&self) -> &'static str {
        ["RS-544", "RS-272", "none", "PCIe"][self.fec as usize]
    }

    pub fn of(Experiment { shape, fabric, settings, plan, .. }: &Experiment) -> Self {
        let [sending, receiving, link_delay] = fabric.stages(plan.hardware.propagation).totals();
        let port_gbps = fabric.capabilities.coding.rate.0 as f64 / 1e9 * fabric.capabilities.links_per_port as f64;
        Self {
            inventory: shape.inventory,
            port: fabric.port.clone(),
            port_gbps,
            link_delay,
            stack_delay: sending + receiving,
            topology: shape.topology,
            ports: settings.pod.ports,
            fec: fabric.capabilities.coding.fec,
            switch_latency: (shape.inventory.switch_chips > 0).then_some(settings.switch.latency),
        }
    }
}

pub fn heading(Experiment { scenario, shape, members, settings, plan, .. }: &Experiment) -> Vec<String> {
    let memory = match shape.nodes - shape.accelerators {
        0 => String::new(),
        1 => " and 1 memory node".into(),
        nodes => format!(" and {nodes} memory nodes"),
    };
    let preset = scenario.describe_preset().map_or(String::new(), |preset| format!(" of {preset}"));
    let software = settings.software.profile.as_ref().map_or(String::new(), |profile| format!("; software {profile}"));
    let line = |member: &Member| match members.len() {
        1 => member.info.description.clone(),
        _ => format!("{}: {}", member.name(), member.info.description),
    };
    let pod =
        format!("{} accelerators{memory}{preset}{software}; {} fidelity", shape.accelerators, settings.fidelity.name());
    let lines = |member: &Member| {
        let reading = member.info.reading.iter().flat_map(Reading::lines);
        let notes = member.info.notes.iter().map(|note| format!("  note: {note}"));
        [line(member)].into_iter().chain(reading).chain(notes).collect::<Vec<_>>()
    };
    let faults =
        (1..).zip(&plan.schedule.faults).take(8).map(|(number, fault)| format!("fault {number}: {}", fault.checked));
    members.iter().flat_map(lines).chain(faults).chain([pod]).collect()
}

#[derive(Clone, Debug, Serialize)]
pub struct Operations {
    pub operations: Counts,
    /// By status, those that any operation failed with.
    pub failures: BTreeMap<&'static str, u64>,
    pub payload_bytes: u64,
    pub latency_ns: Option<Latency>,
    pub delivery_ns: Option<Latency>,
    pub departure_ns: Option<Latency>,
    pub fabric_latency_ns: Option<Latency>,
    pub latency_split_ns: Option<LatencySplit>,
}

#[derive(Clone, Debug, Serialize)]
pub struct WorkloadFigures {
    pub name: String,
    pub completion_ns: f64,
    pub goodput_gbps: f64,
    pub load: Option<Load>,
    #[serde(flatten)]
    pub whole: Operations,
    #[serde(flatten)]
    pub graph: Graph,
    pub phases: Vec<PhaseFigures>,
}

/// What only traces and workloads of collectives have.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Graph {
    pub trace: Option<Reading>,
    pub collectives: Vec<CollectiveFigures>,
    pub breakdown_ns: Option<Breakdown>,
    /// If a reader had to guess what waits for communication, the time without those waits.
    pub fully_overlapped_ns: Option<f64>,
    pub trace_notes: Vec<String>,
}

#[derive(Clone, Debug, Serialize)]
pub struct PhaseFigures {
    pub name: &'static str,
    /// It is of fences or flags, which the figures of the whole leave out.
    pub synchronisation: bool,
    pub start_ns: f64,
    pub end_ns: f64,
    pub goodput_gbps: f64,
    #[serde(flatten)]
    pub part: Operations,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Counts {
    pub issued: u64,
    pub completed: u64,
    pub failed: u64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Latency {
    pub min: f64,
    pub mean: f64,
    pub p50: f64,
    pub p99: f64,
    pub p999: f64,
    pub max: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Extremes {
    pub min: f64,
    pub max: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct WireBytes {
    pub payload: u128,
    pub transaction: u128,
    pub link: u128,
    pub flow_control: u128,
    pub retransmitted: u128,
    #[serde(serialize_with = "as_number")]
    pub fec: u128,
    #[serde(serialize_with = "as_number")]
    pub idle: u128,
    #[serde(serialize_with = "as_number")]
    pub total: u128,
}

/// A large pod's ports can pass 64 bits in a quarter of an hour, and JSON's readers then need a float.
fn as_number<S: serde::Serializer>(bytes: &u128, serializer: S) -> Result<S::Ok, S::Error> {
    match u64::try_from(*bytes) {
        Ok(bytes) => serializer.serialize_u64(bytes),
        Err(_) => serializer.serialize_f64(*bytes as f64),
    }
}

pub fn nanos(time: Time) -> f64 {
    time.since_start().as_nanos()
}

impl Latency {
    fn of(distribution: &Distribution) -> Option<Self> {
        let [min, mean, max] = distribution.summary()?.map(Picos::as_nanos);
        let [p50, p99, p999] = [500, 990, 999].map(|per_mille| distribution.percentile(per_mille).as_nanos());
        Some(Self { min, mean, p50, p99, p999, max })
    }
}

impl Operations {
    fn of(phase: &Phase, outcome: &Outcome) -> Self {
        Self {
            operations: Counts { issued: phase.issued, completed: phase.completed, failed: phase.failed() },
            failures: Status::FAILURES
                .iter()
                .map(|&(_, name)| name)
                .zip(phase.failures)
                .filter(|&(_, count)| count > 0)
                .collect(),
            payload_bytes: phase.payload,
            latency_ns: Latency::of(&phase.latency),
            delivery_ns: Latency::of(&phase.delivery),
            departure_ns: Latency::of(&phase.source_wait),
            fabric_latency_ns: Latency::of(&phase.in_fabric),
            latency_split_ns: LatencySplit::of(&phase.splits, outcome.was_resent()),
        }
    }
}

impl WireBytes {
    /// Also says whether what was counted fits in what the ports could have sent.
    fn of(usage: Usage, coding: Coding, links: usize, end: Time) -> (Self, bool) {
        let bytes = |rate: BitRate| links as u128 * u128::from(rate.0) * u128::from(end.0) / 8_000_000_000_000;
        let (total, before_fec, used) = (bytes(coding.line_rate), bytes(coding.rate), usage.total().into());
        let [payload, transaction, link, flow_control, retransmitted] =
            [usage.payload, usage.transaction, usage.link, usage.flow_control, usage.retransmitted].map(u128::from);
        let (fec, idle) = (total - before_fec, before_fec.saturating_sub(used));
        (Self { payload, transaction, link, flow_control, retransmitted, fec, idle, total }, used <= before_fec)
    }
}

/// Of a sender, in Gb/s.
fn goodput(payload: u64, time: Picos, senders: usize) -> f64 {
    if payload == 0 { 0.0 } else { 8.0 * payload as f64 / time.as_nanos() / senders.max(1) as f64 }
}

fn merged<'a>(phases: impl IntoIterator<Item = &'a Phase>) -> Phase {
    let mut whole = Phase::default();
    phases.into_iter().for_each(|phase| whole.merge(phase));
    whole
}

/// The payload of a workload that has moved all of it is the user's part of that.
fn user_part(whole: Phase, info: &WorkloadInfo) -> Phase {
    let user = info.user_bytes.filter(|_| info.payload.is_some_and(|all| all.0 == whole.payload));
    Phase { payload: user.map_or(whole.payload, |user| user.delivered), ..whole }
}

impl WorkloadFigures {
    /// `phases` starts with its own.
    fn of(
        member: &Member,
        report: &Report,
        phases: &[Phase],
        (senders, end): (usize, Time),
        round_trip: Picos,
        outcome: &Outcome,
    ) -> Self {
        let (info, (counted, others)) = (&member.info, phases.split_at(member.info.counted_phases()));
        let figures = |synchronisation| {
            move |(name, phase): (&&'static str, &Phase)| {
                let start = phase.start.min(phase.end);
                let goodput_gbps = goodput(phase.payload, phase.end - start, senders);
                let (start_ns, end_ns, part) = (nanos(start), nanos(phase.end), Operations::of(phase, outcome));
                PhaseFigures { name, synchronisation, start_ns, end_ns, goodput_gbps, part }
            }
        };
        let (whole, phases) = (merged(counted), info.phases.iter().zip(counted).map(figures(false)));
        let (whole, collectives, breakdown) = (user_part(whole, info), report.collectives.clone(), report.breakdown);
        Self {
            graph: Graph {
                trace: info.reading.clone(),
                collectives,
                breakdown_ns: breakdown,
                fully_overlapped_ns: report.fully_overlapped.map(Picos::as_nanos),
                trace_notes: info.notes.clone(),
            },
            name: member.name().into(),
            completion_ns: nanos(end),
            goodput_gbps: goodput(whole.payload, end.since_start(), senders),
            load: info.offer.and_then(|offer| Load::of(offer, &whole, end, round_trip, outcome)),
            whole: Operations::of(&whole, outcome),
            phases: phases.chain(info.synchronisation.iter().zip(others).map(figures(true))).collect(),
        }
    }
}

impl Figures {
    /// The fabric's name as its owner writes it.
    pub fn title(&self) -> &str {
        title(&self.fabric)
    }

    /// Each line of the runs once. One that not every run has starts with the fabrics that have it.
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

    pub fn new(experiment: &Experiment, outcome: Outcome) -> Self {
        let Experiment { settings, members, plan, fabric, .. } = experiment;
        let mut warnings = [&experiment.warnings[..], &outcome.warnings].concat();
        let mut assumptions = experiment.assumptions.clone();
        let own_phases = |index: usize| &outcome.phases[plan.workloads[index].first_phase.into()..];
        let numbered = || members.iter().enumerate();
        let counted = |(index, member): (usize, &Member)| merged(&own_phases(index)[..member.info.counted_phases()]);
        let counted: Vec<Phase> = numbered().map(counted).collect();
        let whole = merged(&Vec::from_iter(
            counted.iter().zip(members).map(|(own, member)| user_part(own.clone(), &member.info)),
        ));
        // Times of collectives that lost part of their data would mislead.
        let is_whole =
            |(index, member): (usize, &Member)| merged(&own_phases(index)[..member.info.all_phases()]).failed() == 0;
        let reports: Vec<Report> =
            numbered().map(|own| Some(own.1.report()).filter(|_| is_whole(own)).unwrap_or_default()).collect();
        let faults = aftermath::faults(experiment, &outcome, &mut assumptions, &mut warnings);
        let expected_errors = aftermath::expected_errors(plan, &mut warnings);
        let goodput_over_time = (!faults.is_empty()).then(|| aftermath::goodput(&outcome));
        if outcome.aborted {
            let waits = problems::waits(&outcome).next().map_or(String::new(), |wait| format!("; {wait}"));
            warnings
                .push(format!("the job was aborted, since it cannot go on without the operations that failed{waits}"));
        }
        let mut workloads: Vec<_> = numbered()
            .map(|(index, member)| {
                WorkloadFigures::of(
                    member,
                    &reports[index],
                    own_phases(index),
                    outcome.workloads[index],
                    plan.hardware.round_trip,
                    &outcome,
                )
            })
            .collect();
        let senders = outcome.sender_ends.len();
        let sender_ends = outcome.sender_ends.iter().min().zip(outcome.sender_ends.iter().max());
        let sender_ends = sender_ends.filter(|_| !outcome.halted);

        // Flags are no part of the payload.
        let (all, mut usage) = (merged(&outcome.phases), outcome.usage);
        let user = counted
            .iter()
            .zip(members)
            .map(|(own, member)| member.info.user_bytes.map_or(own.payload, |user| user.issued));
        let is_flow = settings.fidelity == Fidelity::Flow;
        let sent = if is_flow { merged(&counted).payload } else { all.payload };
        let flags = sent.saturating_sub(user.sum()).min(usage.payload);
        (usage.payload, usage.transaction) = (usage.payload - flags, usage.transaction + flags);
        let (wire_bytes, bytes_fit) =
            WireBytes::of(usage, fabric.capabilities.coding, plan.wiring.ports(), outcome.end);
        let mut problems = problems::of(&outcome);
        // A failure can end a run in the middle of a flit that has been counted.
        if !bytes_fit && !is_flow && !outcome.halted && all.failed() == 0 {
            problems.push("more bytes were counted than the ports could have sent".into());
        }
        problems.extend(reports.iter().flat_map(|report| report.problems.clone()));
        let mut counters = outcome.counters.clone();
        reports
            .iter()
            .filter(|report| report.checked > 0)
            .for_each(|report| counters.add("checked_elements", report.checked));
        for ((index, member), own) in numbered().zip(&counted) {
            let (delivered, sound) = (own.payload, !outcome.stalled && is_whole((index, member)));
            if let Some(payload) = member.info.payload.filter(|payload| sound && payload.0 != delivered) {
                problems.push(format!("{delivered} B were delivered of the workload's {} B", payload.0));
            }
        }
        if let posted @ 1.. = whole.latency.count() - whole.delivery.count() {
            assumptions.push(format!(
                "{posted} posted writes count as done only when a flush confirms them, however much later that is"
            ));
        }
        if let failed @ 1.. = all.failed() {
            warnings.push(format!("{failed} operations failed with a status; the time is of a job with those undone, and the latencies leave them out"));
        }

        for (member, workload) in members.iter().zip(&workloads) {
            let overload = workload.load.and_then(|load| load.warning(workload.whole.latency_ns.is_some()));
            warnings.extend(overload.map(|warning| member.reword(&warning)));
        }

        let alone = workloads.pop_if(|_| members.len() == 1).map(|alone| (alone.graph, alone.phases, alone.load));
        let (graph, phases, load) = alone.unwrap_or_default();
        let mut figures = Self {
            format: 1,
            bottleneck: None,
            load,
            fabric: experiment.scenario.name.clone(),
            fidelity: settings.fidelity,
            completion_ns: nanos(outcome.end),
            aborted: outcome.aborted,
            partial: outcome.halted,
            goodput_gbps: goodput(whole.payload, outcome.end.since_start(), senders),
            whole: Operations::of(&whole, &outcome),
            graph,
            phases,
            workloads,
            sender_completion_ns: sender_ends.map(|(&min, &max)| Extremes { min: nanos(min), max: nanos(max) }),
            expected_errors,
            faults,
            goodput_over_time,
            wire_bytes,
            efficiency: outcome.efficiencies.iter().map(|&(name, share)| (name.into(), share.into())).collect(),
            hardware: Parts::of(experiment),
            integrity: outcome.integrity,
            counters: counters.0,
            assumptions,
            warnings,
            problems,
            scenario: experiment.used(),
            stalled: outcome.stalled,
            heading: heading(experiment),
            port_gbps: fabric.capabilities.coding.rate.0 as f64 / 1e9 * outcome.sender_links.max(1) as f64
                / senders.max(1) as f64,
            settings: Setting::all(experiment),
            ports: outcome
                .gauged
                .ports
                .iter()
                .map(|port| PortFigures::of(port, &plan.capabilities, outcome.end))
                .collect(),
            tail: whole.latency.tail().into_iter().map(|(latency, share)| (latency.as_nanos(), share)).collect(),
            record: None,
        };
        figures.bottleneck = Bottleneck::of(experiment, &outcome, &figures, &counted);
        let reports = members.iter().map(|member| member.name().into()).zip(reports).collect();
        figures.record = plan.followed.map(|_| Record { gauged: outcome.gauged, reports });
        figures
    }
}
