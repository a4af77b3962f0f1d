//! Renders a run as a Perfetto trace, with a sample of its operations hop by hop, its collectives and its busiest
//! ports.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use flitwise_base::config::Choice;
use flitwise_base::support::text::size;
use flitwise_base::transaction::{Sideband, Status};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{DeviceKind, Identity};
use flitwise_simulator::pod::{PortTelemetry, QueueVisit, Recording, Series, TracedOperation};
use flitwise_workload::{Activity, WorkloadReport};

use super::perfetto::{Trace, Track};
use crate::study::{Figures, TimelineData};

/// A timeline has counters for at most this many ports.
const MAX_PORTS: usize = 64;
/// The shortest interval over which a port's rate is averaged. A packet counts in the interval in which it ends, so in
/// a shorter interval a port would seem to run well above its rate.
const MIN_RATE_STEP: Picos = Picos::from_nanos(1000);

/// A named interval on a track.
struct Slice {
    start: Time,
    end: Time,
    name: String,
    /// The id of the operation that the slice belongs to.
    operation: Option<u64>,
}

/// A group of tracks, such as those of `accelerator 3`.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Group {
    kind: String,
    number: u32,
}

impl Group {
    fn new(kind: &str, number: impl Into<u32>) -> Self {
        Self { kind: kind.into(), number: number.into() }
    }
}

/// The slices of a run, by group and then by the name of their track.
#[derive(Default)]
struct Slices(BTreeMap<Group, BTreeMap<String, Vec<Slice>>>);

impl Slices {
    fn add(&mut self, group: Group, track: &str, slice: Slice) {
        self.0.entry(group).or_default().entry(track.into()).or_default().push(slice);
    }

    fn write(self, trace: &mut Trace, root: Track) {
        for (Group { kind, number }, tracks) in self.0 {
            let group = trace.add_track(Some(root), format!("{kind} {number}"));
            for (name, slices) in tracks {
                write_track(trace, group, &name, slices);
            }
        }
    }
}

/// Writes the slices of one track. Slices that overlap go on further tracks of the same name, which Perfetto merges.
fn write_track(trace: &mut Trace, group: Track, name: &str, mut slices: Vec<Slice>) {
    // Each track that has been made, with the time at which its last slice ends.
    let mut tracks: Vec<(Track, Time)> = Vec::new();
    slices.sort_by_key(|slice| (slice.start, slice.end));
    for slice in slices {
        let end = slice.end.max(slice.start);
        let track = match tracks.iter_mut().find(|(_, free_from)| *free_from <= slice.start) {
            Some((track, free_from)) => {
                *free_from = end;
                *track
            }
            None => {
                let track = trace.add_track(Some(group), name);
                tracks.push((track, end));
                track
            }
        };
        trace.add_slice(track, slice.name, slice.start..end, slice.operation);
    }
}

/// Encodes one trace of all the `runs`. Returns `None` unless they all recorded a timeline.
pub fn render(runs: &[&Figures]) -> Option<Vec<u8>> {
    let mut trace = Trace::default();
    let mut operation_ids = 1..;
    for run in runs {
        let TimelineData { telemetry, reports } = run.record.as_ref()?;
        let root = trace.add_track(None, &run.fabric);
        if !run.faults.is_empty() {
            let track = trace.add_track(Some(root), "faults");
            for fault in &run.faults {
                let at = Time((fault.at_ns * 1e3) as u64);
                trace.add_slice(track, format!("{} on {}", fault.kind.name(), fault.place), at..at, None);
            }
        }
        let mut slices = Slices::default();
        for (workload, report) in reports {
            add_activities(workload, report, run.cluster.is_some(), &mut slices);
        }
        add_operations(&telemetry.recording, &mut operation_ids, &mut slices);
        slices.write(&mut trace, root);
        write_port_counters(&telemetry.ports, &mut trace, root);
    }
    Some(trace.into_bytes())
}

/// Adds each rank's computation and collectives.
fn add_activities(
    workload: &str,
    WorkloadReport { activities, all_activities, .. }: &WorkloadReport,
    is_cluster: bool,
    slices: &mut Slices,
) {
    let limit = match is_cluster {
        _ if activities.len() == *all_activities => "",
        true => " (one of each set of like ranks)",
        false => " (the lowest ranks only)",
    };
    let kind = format!("{workload}{limit}: rank");
    for &Activity { rank, call, start, end } in activities {
        let track = if call.is_some() { "collectives" } else { "compute" };
        let name =
            call.map_or("compute".into(), |call| format!("{} of {}", call.collective.name(), size(call.size_bytes)));
        slices.add(Group::new(&kind, rank), track, Slice { start, end, name, operation: None });
    }
}

/// Adds each sampled operation, and the way of its last transaction through the switches to its target and back.
fn add_operations(recording: &Recording, ids: &mut impl Iterator<Item = u64>, slices: &mut Slices) {
    let transaction = |sideband: &Sideband| (sideband.delays.source(), sideband.serial, sideband.departed);
    let mut visits_by_transaction = BTreeMap::<_, Vec<&QueueVisit>>::new();
    for visit in &recording.visits {
        visits_by_transaction.entry(transaction(&visit.sideband)).or_default().push(visit);
    }
    let accelerator = |id| Group::new("accelerator", id);
    for (operation, id) in recording.operations.iter().zip(ids) {
        let &TracedOperation { source, target, due, completed, response: answer, .. } = operation;
        let mut add = |group, track: &str, name: &str, start, end| {
            slices.add(group, track, Slice { start, end, name: name.into(), operation: Some(id) });
        };
        add(accelerator(source), "operations", &operation_name(operation), due, completed);
        let Some((sideband, answered)) = answer.filter(|(sideband, answered)| sideband.delivered <= *answered) else {
            continue;
        };
        add(accelerator(source), "port", "request leaves", sideband.departed, sideband.departed);
        let visits = visits_by_transaction.remove(&transaction(&sideband)).unwrap_or_default();
        for &QueueVisit { sideband, port, queued, left } in visits.into_iter().filter(|visit| visit.left <= answered) {
            let name = if sideband.delivered == Time::NEVER { "request queues" } else { "response queues" };
            add(Group::new("switch", port.id), &format!("port {}", port.port), name, queued, left);
        }
        // An accelerator addresses a request to itself when the request is for its switch.
        let name = if target == source { "in-network compute" } else { "served" };
        let served = sideband.delivered + sideband.delays.at_target();
        add(accelerator(target), "memory", name, sideband.delivered, served.min(answered));
        add(accelerator(source), "port", "response arrives", answered, answered);
    }
}

fn operation_name(&TracedOperation { op, target, size: bytes, status, .. }: &TracedOperation) -> String {
    let mut name = format!("{op:?}").to_lowercase();
    if !op.is_fence() {
        name += &format!(" of {} at accelerator {target}", size(bytes));
    }
    if let Some((_, failure)) = Status::FAILURES.iter().find(|(failure, _)| *failure == status) {
        name += &format!(": {failure}");
    }
    name
}

/// Writes the rate of each of the busiest ports over time, and for a switch's port the depth of its queue.
fn write_port_counters(ports: &[PortTelemetry], trace: &mut Trace, root: Track) {
    let mut used = Vec::from_iter(ports.iter().filter_map(|port| Some((port.port, port.history.as_ref()?))));
    used.retain(|(_, history)| history.bytes.values.iter().any(|&bytes| bytes > 0));
    if used.is_empty() {
        return;
    }
    let title = if used.len() > MAX_PORTS {
        format!("the busiest {MAX_PORTS} of {} ports", used.len())
    } else {
        "ports".into()
    };
    let group = trace.add_track(Some(root), title);
    // The ports with the longest queues are kept, since a hot port need not carry more bytes than the rest.
    used.sort_by_key(|(_, history)| {
        Reverse((history.depth.values.iter().max().copied(), history.bytes.values.iter().sum::<u64>()))
    });
    used.truncate(MAX_PORTS);
    used.sort_by_key(|(port, _)| (port.end == DeviceKind::Switch, port.id, port.port));

    let mut write = |Identity { end, id, port }, quantity: &str, series: &Series, scale: f64| {
        let device = if end == DeviceKind::Switch { "switch" } else { "accelerator" };
        let track = trace.add_counter_track(group, format!("{device} {id}, port {port}: {quantity}"));
        // A final zero ends the last step.
        for (index, &value) in (0..).zip(series.values.iter().chain([&0])) {
            trace.add_sample(track, Time::ZERO + series.step() * index, value as f64 * scale);
        }
    };
    for (port, history) in used {
        let bytes = history.bytes.clone().in_steps_of_at_least(MIN_RATE_STEP);
        write(port, "Gb/s", &bytes, 8.0 / bytes.step().as_nanos());
        if port.end == DeviceKind::Switch {
            write(port, "queued bytes", &history.depth, 1.0);
        }
    }
}
