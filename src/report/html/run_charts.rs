//! The charts of one run, or of several runs side by side.

use std::collections::BTreeMap;

use flitwise_base::config::Choice;
use flitwise_protocol::DeviceKind;
use flitwise_simulator::pod::LatencyPart;

use super::chart::{Axis, Chart, Plot, Series};
use crate::report::format::words;
use crate::study::{CommunicationTimes, Figures, Operations, Unit};

/// A heat map has at most this many columns. In a larger pod, a column covers several accelerators.
const MAX_COLUMNS: u16 = 64;
/// A chart marks at most this many faults.
const MAX_FAULT_MARKS: usize = 16;

fn titles(runs: &[&Figures]) -> Vec<String> {
    runs.iter().map(|run| run.title().into()).collect()
}

/// Draws one figure as a bar for each run.
pub fn bars(
    runs: &[&Figures],
    title: &str,
    caption: &str,
    unit: Unit,
    value: impl Fn(&Figures) -> Option<f64>,
) -> Chart {
    let series = vec![Series::new(title, runs.iter().map(|run| value(run)))];
    Chart::new(title, caption, Plot::Bars { unit, labels: titles(runs), series })
}

/// Draws a stacked bar of `parts` for each run. Returns `None` if no run has them.
fn stacked_bars<const N: usize>(
    runs: &[&Figures],
    unit: Unit,
    names: [&str; N],
    parts: impl Fn(&Figures) -> Option<[f64; N]>,
) -> Option<Plot> {
    if runs.iter().all(|run| parts(run).is_none()) {
        return None;
    }
    let series = |index: usize| Series::new(words(names[index]), runs.iter().map(|run| Some(parts(run)?[index])));
    Some(Plot::Bars { unit, labels: titles(runs), series: (0..N).map(series).collect() })
}

pub fn wire_bytes(runs: &[&Figures]) -> Option<Chart> {
    let names = runs.iter().find_map(|run| run.wire_bytes)?.shares().map(|(name, _)| name);
    let plot = stacked_bars(runs, Unit::Share, names, |run| Some(run.wire_bytes?.shares().map(|(_, share)| share)))?;
    let caption = "Each part is a share of all that the accelerators' ports could have sent during the run.";
    Some(Chart::new("Bytes on the wire", caption, plot).wide())
}

/// Draws how the bytes of a cluster divide between its pods and its network.
pub fn cluster_bytes(runs: &[&Figures]) -> Option<Chart> {
    let plot = stacked_bars(runs, Unit::Share, ["within the pods", "over the network"], |run| {
        let bytes = run.cluster.as_ref().map(|cluster| [cluster.pod_bytes as f64, cluster.network_bytes as f64])?;
        Some(bytes.map(|part| part / (bytes[0] + bytes[1]).max(1.0)))
    })?;
    Some(Chart::new("Bytes sent", "A byte that is forwarded counts each time that it is sent.", plot).wide())
}

/// Draws what the communication of a cluster waits for.
pub fn cluster_time(runs: &[&Figures]) -> Option<Chart> {
    let parts = |run: &Figures| Some(run.cluster.as_ref()?.communication_ns.parts());
    let plot = stacked_bars(runs, Unit::Ns, CommunicationTimes::NAMES, parts)?;
    let caption = "These are the times of the mean rank, whether or not compute overlaps them.";
    Some(Chart::new("What communication waits for", caption, plot).wide())
}

/// Draws where the mean rank's time went, if the workload has ranks.
pub fn rank_time(runs: &[&Figures]) -> Option<Chart> {
    let plot = stacked_bars(runs, Unit::Ns, ["compute", "exposed communication", "waiting for other ranks"], |run| {
        run.graph.breakdown_ns.map(|times| [times.compute, times.exposed_communication, times.waiting])
    })?;
    Some(
        Chart::new("Time of the mean rank", "Communication that is overlapped with compute is not shown.", plot).wide(),
    )
}

/// Draws where the mean latency and the tail latency are spent. `of_workload` completes the titles.
pub fn latency_breakdown(
    runs: &[&Figures],
    of_workload: &str,
    operations: impl Fn(&Figures) -> &Operations,
) -> Vec<Chart> {
    let caption = "The parts are those of the round trip of the transaction that ended each operation.";
    let split = |run: &Figures| operations(run).latency_split_ns;
    let mut charts = Vec::new();
    let names = LatencyPart::ALL.map(LatencyPart::name);
    if let Some(plot) = stacked_bars(runs, Unit::Ns, names, |run| Some(split(run)?.mean.0)) {
        charts.push(Chart::new(format!("Mean latency{of_workload}"), caption, plot));
    }
    if let Some(plot) = stacked_bars(runs, Unit::Ns, names, |run| Some(split(run)?.slowest.0)) {
        charts.push(Chart::new(format!("The slowest 1%{of_workload}"), caption, plot));
    }
    charts
}

/// Draws the share of operations that take at least each latency.
pub fn latency_tails(runs: &[&Figures]) -> Option<Chart> {
    let latencies = || runs.iter().flat_map(|run| &run.tail).map(|&(latency, _)| latency);
    let min = latencies().reduce(f64::min)?;
    let max = latencies().reduce(f64::max)?;
    let line =
        |run: &&Figures| Series::new(run.title(), run.tail.iter().map(|&(latency, share)| (latency, Some(share))));
    let plot = Plot::Lines {
        x: Axis::new("latency", Unit::Ns).log(min > 0.0 && max > 20.0 * min),
        y: Axis::new("operations that take at least as long", Unit::Share).log(true),
        series: runs.iter().map(line).collect(),
        has_dots: runs[0].tail.len() < 4,
    };
    let operations = runs[0].totals.operations.completed;
    let caption = format!("Read P99 at 1%, and P99.9 at 0.1%. {} has {operations} operations.", runs[0].title());
    Some(Chart::new("Distribution", caption, plot).wide())
}

/// Draws the pod's goodput over time, if the runs have faults.
pub fn goodput_over_time(runs: &[&Figures]) -> Option<Chart> {
    let faults = &runs[0].faults;
    if runs.iter().all(|run| run.goodput_over_time.is_none()) {
        return None;
    }
    let line = |run: &&Figures| {
        let goodput = run.goodput_over_time.as_ref()?;
        let middle_of_step = |index: usize| ((index as f64 + 0.5) * goodput.step_ns).min(run.completion_ns);
        let points = goodput.pod_gbps.iter().enumerate().map(|(index, &rate)| (middle_of_step(index), Some(rate)));
        Some(Series::new(run.title(), points))
    };
    let marks = faults.iter().take(MAX_FAULT_MARKS).map(|fault| (fault.at_ns, fault.kind.name().to_owned())).collect();
    let plot = Plot::Lines {
        x: Axis { marks, ..Axis::new("time", Unit::Ns) },
        y: Axis::new("goodput of the pod", Unit::Gbps),
        series: runs.iter().filter_map(line).collect(),
        has_dots: false,
    };
    let caption =
        "An operation counts when its issuer learns that it is done. A dashed line marks the start of a fault.";
    Some(Chart::new("Goodput over time", caption, plot).wide())
}

/// Draws a heat map with a column for each accelerator, and a row for each direction of each of its links.
pub fn link_utilisation(run: &Figures) -> Option<Chart> {
    let nodes = run.ports.iter().filter(|port| port.device == DeviceKind::Accelerator).map(|port| port.id + 1).max()?;
    let nodes_per_column = nodes.div_ceil(MAX_COLUMNS);
    let column_count = usize::from(nodes.div_ceil(nodes_per_column));
    let mut rows = BTreeMap::<_, Vec<Option<f64>>>::new();
    for port in &run.ports {
        let utilisation = (port.utilisation * 1e3).round() / 1e3;
        for (direction, identity) in [("out", port.sender), ("in", port.receiver)] {
            if identity.end == DeviceKind::Accelerator {
                let row = rows.entry((direction, identity.port)).or_insert_with(|| vec![None; column_count]);
                let cell = &mut row[usize::from(identity.id / nodes_per_column)];
                *cell = Some(cell.unwrap_or(0.0).max(utilisation));
            }
        }
    }
    let label = |first: u16| {
        let last = (first + nodes_per_column).min(nodes) - 1;
        if nodes_per_column == 1 { first.to_string() } else { format!("{first}-{last}") }
    };
    let columns = (0..nodes).step_by(nodes_per_column.into()).map(label).collect();
    let series =
        rows.into_iter().map(|((direction, link), cells)| Series::new(format!("link {link} {direction}"), cells));
    Some(Chart::new(
        run.title(),
        "",
        Plot::Heat { unit: Unit::Share, x: "accelerator", columns, series: series.collect() },
    ))
}
