//! A run as a Perfetto trace: a sample of its operations hop by hop, its collectives, and its busiest ports.

use std::collections::BTreeMap;

use super::perfetto::{Trace, Track};
use crate::study::{Figures, TimelineData};
use flitwise_base::support::text::size;
use flitwise_base::transaction::{EndpointId, Sideband, Status};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{End, Identity};
use flitwise_simulator::pod::{Followed, Reading, Recording, Series, Visit};
use flitwise_workload::{Activity, Report};

const MAX_PORTS: usize = 64;
/// A packet counts where it ends, so in a shorter step a port would seem well above its rate.
const RATE_STEP: Picos = Picos::from_nanos(1000);

struct Slice {
    span: (Time, Time),
    name: String,
    operation: Option<u64>,
}

/// By group and its number, and then by the name of the track.
#[derive(Default)]
struct Slices(BTreeMap<(String, u32), BTreeMap<String, Vec<Slice>>>);

impl Slices {
    fn add(&mut self, (kind, number): (&str, EndpointId), track: &str, slice: Slice) {
        self.0.entry((kind.into(), number.into())).or_default().entry(track.into()).or_default().push(slice);
    }

    /// Slices that overlap go on tracks of the same name, which Perfetto shows as one.
    fn write(self, trace: &mut Trace, root: Track) {
        for ((kind, number), tracks) in self.0 {
            let group = trace.track(Some(root), format!("{kind} {number}"), false);
            for (track, mut slices) in tracks {
                let mut lanes: Vec<(Track, Time)> = Vec::new();
                slices.sort_by_key(|slice| slice.span);
                for Slice { span: (start, end), name, operation } in slices {
                    let lane = lanes.iter().position(|&(_, free)| free <= start).unwrap_or_else(|| {
                        lanes.push((trace.track(Some(group), &track, false), start));
                        lanes.len() - 1
                    });
                    lanes[lane].1 = end.max(start);
                    trace.slice(lanes[lane].0, name, (start, end.max(start)), operation);
                }
            }
        }
    }
}

/// `None` unless the runs were recorded.
pub fn render(runs: &[&Figures]) -> Option<Vec<u8>> {
    let (mut trace, mut ids) = (Trace::default(), 1..);
    for run in runs {
        let (TimelineData { gauged, reports }, mut slices) = (run.record.as_ref()?, Slices::default());
        let root = trace.track(None, &run.fabric, false);
        if !run.faults.is_empty() {
            let track = trace.track(Some(root), "faults", false);
            for fault in &run.faults {
                let at = Time((fault.at_ns * 1e3) as u64);
                trace.slice(track, format!("{} on {}", fault.kind.name(), fault.place), (at, at), None);
            }
        }
        reports.iter().for_each(|(name, report)| activities(name, report, &mut slices));
        operations(&gauged.recording, &mut ids, &mut slices);
        slices.write(&mut trace, root);
        counters(&gauged.ports, &mut trace, root);
    }
    Some(trace.into_bytes())
}

fn activities(workload: &str, Report { activities, all_activities, .. }: &Report, slices: &mut Slices) {
    let part = if activities.len() < *all_activities { " (the lowest ranks only)" } else { "" };
    let group = format!("{workload}{part}: rank");
    for &Activity { rank, call, span } in activities {
        let name =
            call.map_or("compute".into(), |(collective, bytes)| format!("{} of {}", collective.name(), size(bytes)));
        slices.add(
            (&group, rank),
            if call.is_some() { "collectives" } else { "compute" },
            Slice { span, name, operation: None },
        );
    }
}

fn operations(Recording { operations, visits }: &Recording, ids: &mut impl Iterator<Item = u64>, slices: &mut Slices) {
    let key = |sideband: &Sideband| (sideband.delays.source(), sideband.serial, sideband.departed);
    let mut ways = BTreeMap::<_, Vec<&Visit>>::new();
    visits.iter().for_each(|visit| ways.entry(key(&visit.sideband)).or_default().push(visit));
    for (&Followed { source, op, target, size: bytes, due, completed, status, answer, .. }, id) in
        operations.iter().zip(ids)
    {
        let mut add = |place, track: &str, name: &str, span| {
            slices.add(place, track, Slice { span, name: name.into(), operation: Some(id) })
        };
        let verb = format!("{op:?}").to_lowercase();
        let what = if op.is_fence() { verb } else { format!("{verb} of {} at accelerator {target}", size(bytes)) };
        let failure = Status::FAILURES
            .iter()
            .find(|(own, _)| *own == status)
            .map_or(String::new(), |(_, name)| format!(": {name}"));
        add(("accelerator", source), "operations", &(what + &failure), (due, completed));
        let Some((sideband, answered)) = answer.filter(|(sideband, answered)| sideband.delivered <= *answered) else {
            continue;
        };
        add(("accelerator", source), "port", "request leaves", (sideband.departed, sideband.departed));
        let hops = ways.remove(&key(&sideband)).unwrap_or_default();
        for &Visit { sideband, port, queued, left } in hops.iter().copied().filter(|visit| visit.left <= answered) {
            let name = if sideband.delivered == Time::NEVER { "request queues" } else { "response queues" };
            add(("switch", port.id), &format!("port {}", port.port), name, (queued, left));
        }
        // What an accelerator addresses to itself is for its switch.
        let (name, served) = (
            if target == source { "in-network compute" } else { "served" },
            sideband.delivered + sideband.delays.at_target(),
        );
        add(("accelerator", target), "memory", name, (sideband.delivered, served.min(answered)));
        add(("accelerator", source), "port", "response arrives", (answered, answered));
    }
}

fn counters(ports: &[Reading], trace: &mut Trace, root: Track) {
    let mut used = Vec::from_iter(ports.iter().filter_map(|port| Some((port.own, port.history.as_ref()?))));
    used.retain(|(_, history)| history.bytes.values.iter().any(|&bytes| bytes > 0));
    let all = used.len();
    // Those with the longest queues first, since a hot port need not carry more than the rest.
    used.sort_by_key(|(_, own)| {
        std::cmp::Reverse((own.depth.values.iter().max().copied(), own.bytes.values.iter().sum::<u64>()))
    });
    used.truncate(MAX_PORTS);
    used.sort_by_key(|(own, _)| (own.end as u8, own.id, own.port));
    let title = if all > MAX_PORTS { format!("the busiest {MAX_PORTS} of {all} ports") } else { "ports".into() };
    let group = (all > 0).then(|| trace.track(Some(root), title, false));
    let mut write = |Identity { end, id, port }, what: &str, series: &Series, scale: fn(Picos) -> f64| {
        let device = if end == End::Switch { "switch" } else { "accelerator" };
        let track = trace.track(group, format!("{device} {id}, port {port}: {what}"), true);
        for (index, &value) in (0..).zip(series.values.iter().chain([&0])) {
            trace.count(track, Time::ZERO + series.step() * index, value as f64 * scale(series.step()));
        }
    };
    for (own, history) in used {
        write(own, "Gb/s", &history.bytes.clone().in_steps_of_at_least(RATE_STEP), |step| 8.0 / step.as_nanos());
        if own.end == End::Switch {
            write(own, "queued bytes", &history.depth, |_| 1.0);
        }
    }
}
