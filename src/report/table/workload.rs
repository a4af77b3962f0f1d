//! The rows about one workload: its load, its latencies and its collectives.
//!
//! The figures of a workload are at the top level of a run if it runs alone, and in a list otherwise. Each function
//! therefore takes closures that find them.

use flitwise_base::units::Bytes;
use flitwise_simulator::pod::LatencyPart;
use flitwise_workload::{CollectiveFigures, JobFigures, Mode};

use super::rows::Rows;
use crate::report::format::{quantity, significant, time, time_or_dash, words};
use crate::study::{Figures, GraphFigures, Latency, Load, Operations, PhaseFigures, Unit};

/// A table shows at most this many collectives. The JSON has all of them.
const MAX_COLLECTIVES: usize = 12;
/// A part of a job's step gets a row only if it takes this share of the step.
const MIN_SHARE_OF_STEP: f64 = 1e-4;

/// Adds a row for the load that is carried, if some fabric does not carry all that is offered.
pub fn add_carried_load(rows: &mut Rows, label: &str, load: impl Fn(&Figures) -> Option<Load>) {
    if rows.any(|run| load(run).is_some_and(|load| load.settled == Some(false))) {
        rows.row(label, |run| match load(run) {
            Some(Load { carried: Some(carried), offered, .. }) => format!("{carried:.3} of {offered}"),
            _ => "-".into(),
        });
    }
}

/// Adds the lower bound on a workload's time, if the reader of its trace had to guess what waits for communication.
pub fn add_fully_overlapped(rows: &mut Rows, label: &str, graph: impl Fn(&Figures) -> &GraphFigures) {
    if rows.any(|run| graph(run).fully_overlapped_ns.is_some()) {
        rows.row(label, |run| time_or_dash(graph(run).fully_overlapped_ns));
    }
}

/// Returns the indices of the phases in which any run issued operations.
pub fn used_phases(rows: &Rows, phases: impl Fn(&Figures) -> &[PhaseFigures]) -> Vec<usize> {
    let is_used = |&index: &usize| rows.any(|run| phases(run)[index].totals.operations.issued > 0);
    (0..phases(rows.first()).len()).filter(is_used).collect()
}

/// Adds the latency percentiles of all the workload's operations, and then those of each phase.
pub fn add_latencies(
    rows: &mut Rows,
    operations: impl Fn(&Figures) -> &Operations,
    phases: impl Fn(&Figures) -> &[PhaseFigures],
) {
    let first_phases = phases(rows.first());
    if first_phases.iter().all(|phase| phase.synchronisation) {
        add_latency_in_two_parts(rows, "  of an operation", operations);
    } else {
        add_percentiles(rows, "  of an operation", |run| operations(run).latency_ns);
    }
    for index in used_phases(rows, &phases) {
        let PhaseFigures { name, synchronisation, .. } = first_phases[index];
        let article = if name.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" };
        if synchronisation {
            add_percentiles(rows, &format!("  of {article} {name}"), |run| phases(run)[index].totals.latency_ns);
        } else {
            add_latency_in_two_parts(rows, &format!("  of {article} {name} operation"), |run| {
                &phases(run)[index].totals
            });
        }
    }
}

/// Adds the percentiles of a latency, and those of its parts before and after the operation has left its source.
fn add_latency_in_two_parts(rows: &mut Rows, label: &str, operations: impl Fn(&Figures) -> &Operations) {
    add_percentiles(rows, label, |run| operations(run).latency_ns);
    if rows.any(|run| operations(run).departure_ns.is_some()) {
        add_percentiles(rows, "    at its source", |run| operations(run).departure_ns);
        add_percentiles(rows, "    inside the fabric", |run| operations(run).fabric_latency_ns);
    }
}

fn add_percentiles(rows: &mut Rows, label: &str, latency: impl Fn(&Figures) -> Option<Latency>) {
    let mut add = |label: &str, name: &str, percentile: fn(Latency) -> f64| {
        rows.row(&format!("{label:26}{name}"), |run| time_or_dash(latency(run).map(percentile)));
    };
    add(label, "P50", |latency| latency.p50);
    add("", "P99", |latency| latency.p99);
    add("", "P99.9", |latency| latency.p999);
}

/// Adds where the mean latency and the tail latency are spent. `of_workload` completes the title of the section.
pub fn add_latency_breakdown(rows: &mut Rows, of_workload: &str, operations: impl Fn(&Figures) -> &Operations) {
    let split = |run: &Figures| operations(run).latency_split_ns;
    add_latency_parts(rows, &format!("Where the mean latency{of_workload} goes"), |run| Some(split(run)?.mean.0));
    add_latency_parts(rows, "Where the slowest 1% spend theirs", |run| Some(split(run)?.slowest.0));
}

/// Adds a section with a row for each part of a latency that takes time in any run.
fn add_latency_parts(rows: &mut Rows, title: &str, parts: impl Fn(&Figures) -> Option<[f64; LatencyPart::COUNT]>) {
    let takes_time = |&index: &usize| rows.any(|run| parts(run).is_some_and(|nanos| nanos[index] > 0.0));
    let used = Vec::from_iter((0..LatencyPart::COUNT).filter(takes_time));
    if !used.is_empty() {
        rows.section(title);
    }
    for index in used {
        rows.row(&format!("  {}", words(LatencyPart::ALL[index].name())), |run| {
            quantity(Unit::Ns, parts(run).map(|nanos| nanos[index]))
        });
    }
}

/// Adds what a job achieves, where its step goes, and the memory that it needs.
pub fn add_job(rows: &mut Rows, graph: impl Fn(&Figures) -> &GraphFigures) {
    let Some(first) = rows.runs.iter().find_map(|run| graph(run).job.as_ref()) else { return };
    let add = |rows: &mut Rows, label: &str, cell: &dyn Fn(&JobFigures) -> String| {
        rows.row(label, |run| graph(run).job.as_ref().map_or("-".into(), cell));
    };
    rows.section("Job");
    let step = if first.mode == Mode::Decode { "  time for each output token" } else { "  step" };
    add(rows, step, &|job| time(job.step_ns));
    for (index, (name, _)) in first.step_split_ns.parts().into_iter().enumerate() {
        let part = |job: &JobFigures| job.step_split_ns.parts()[index].1;
        if rows.any(|run| graph(run).job.as_ref().is_some_and(|job| part(job) >= MIN_SHARE_OF_STEP * job.step_ns)) {
            add(rows, &format!("    {name}"), &|job| time(part(job)));
        }
    }
    add(rows, "  tokens/s", &|job| significant(job.tokens_per_s));
    add(rows, "    for each accelerator", &|job| significant(job.tokens_per_s_per_accelerator));
    add(rows, "  TFLOP/s for each accelerator", &|job| significant(job.tflops_per_accelerator));
    add(rows, "    share of the peak (MFU)", &|job| format!("{:.1}%", 100.0 * job.mfu));
    if first.expert_imbalance.is_some_and(|imbalance| imbalance > 1.0) {
        add(rows, "  busiest rank's tokens over the mean", &|job| {
            format!("{:.2}", job.expert_imbalance.unwrap_or(1.0))
        });
    }
    if let Some(transfer) = first.cache_transfer {
        add(rows, "  KV cache of a request", &|_| rounded_size(transfer.bytes_per_request));
        add(rows, "    transferred by each accelerator", &|job| {
            let rate = job.cache_transfer.map_or(0.0, |transfer| transfer.gbytes_per_s_per_accelerator);
            format!("{} GB/s", significant(rate))
        });
    }
    add(rows, &format!("  memory needed, of {}", rounded_size(first.memory.capacity)), &|job| {
        rounded_size(job.memory_bytes)
    });
    for (index, (name, _)) in first.memory.parts().into_iter().enumerate().filter(|(_, (_, bytes))| *bytes > 0) {
        add(rows, &format!("    {name}"), &|job| rounded_size(job.memory.parts()[index].1));
    }
}

/// Adds where the mean rank's time went, and the collectives that took the most of it.
pub fn add_graph(rows: &mut Rows, graph: impl Fn(&Figures) -> &GraphFigures) {
    // A run in which operations failed has no collectives, so the rows follow a run that has some.
    let with_collectives = rows.runs.iter().copied().find(|run| !graph(run).collectives.is_empty());
    let GraphFigures { collectives, breakdown_ns, job, .. } = graph(with_collectives.unwrap_or(rows.first()));
    // A job has a finer division of its own.
    if breakdown_ns.is_some() && job.is_none() {
        let breakdown = |run: &Figures| graph(run).breakdown_ns;
        rows.section("Time of the mean rank");
        rows.row("  compute", |run| time_or_dash(breakdown(run).map(|times| times.compute)));
        rows.row("    overlapped with communication", |run| time_or_dash(breakdown(run).map(|times| times.overlap)));
        rows.row("  exposed communication", |run| {
            time_or_dash(breakdown(run).map(|times| times.exposed_communication))
        });
        rows.row("  waiting for other ranks", |run| time_or_dash(breakdown(run).map(|times| times.waiting)));
    }

    match collectives.len() {
        0 => {}
        1..=MAX_COLLECTIVES => rows.section("Mean time of a collective"),
        count => rows.section(&format!("Mean time of a collective ({MAX_COLLECTIVES} of {count})")),
    }
    let total_time =
        |figures: &CollectiveFigures| figures.time_ns.mean * figures.count as f64 * f64::from(figures.ranks);
    let mut longest: Vec<&CollectiveFigures> = collectives.iter().collect();
    longest.sort_by(|a, b| total_time(b).total_cmp(&total_time(a)));
    for &CollectiveFigures { collective, ranks, size_bytes, count, .. } in longest.into_iter().take(MAX_COLLECTIVES) {
        let is_same = |other: &&CollectiveFigures| {
            other.collective == collective && other.ranks == ranks && other.size_bytes == size_bytes
        };
        let mut add = |label: &str, cell: fn(&CollectiveFigures) -> String| {
            rows.row(label, |run| graph(run).collectives.iter().find(is_same).map_or("-".into(), cell));
        };
        let label = format!("  {count} x {} of {} on {ranks} ranks", collective.name(), Bytes(size_bytes));
        add(&label, |figures| time(figures.time_ns.mean));
        add("    algorithm", |figures| format!("{} {}", figures.algorithm, figures.framing).replace(" simple", ""));
        if collectives.len() == 1 && size_bytes > 0 {
            add("    bus bandwidth", |figures| format!("{} GB/s", significant(figures.busbw_gbytes_per_s)));
        }
    }
}

/// Writes a size with three digits, in the largest unit that it fills.
fn rounded_size(bytes: u64) -> String {
    let power = bytes.max(1).ilog(1024).min(4);
    let unit = ["B", "KiB", "MiB", "GiB", "TiB"][power as usize];
    format!("{} {unit}", significant(bytes as f64 / 1024_f64.powi(power as i32)))
}
