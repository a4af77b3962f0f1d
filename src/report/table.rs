//! The main table of a run or a comparison, which has a column for each fabric, and the sentences below it.

mod cluster;
mod cost;
mod faults;
mod rows;
mod workload;

use std::collections::BTreeMap;

use flitwise_base::support::text::{list, printable};
use flitwise_base::transaction::Status;
use flitwise_protocol::Counter;

use self::rows::Rows;
use super::format::{assumption, capitalised, gbps, long_time, share, time, time_or_dash};
use super::grid::{Grid, wrapped};
use crate::scenario::Fidelity;
use crate::study::{Figures, Operations};

/// Renders the heading, the table and its notes. All the `runs` must have the same workloads and accelerators.
pub fn render(runs: &[&Figures]) -> String {
    let heading = Vec::from_iter(runs[0].heading.iter().map(|line| printable(line))).join("\n");
    let mut text = format!("{heading}\n\n{}{}", grid(runs), faults::goodput_charts(runs));
    let notes = [Vec::from_iter(sample_note(runs)), bottlenecks(runs), assumptions(runs)].concat();
    if !notes.is_empty() {
        text.push('\n');
    }
    for note in notes {
        text.push('\n');
        text += &wrapped(&note, "  ");
    }
    text
}

/// Says how the figures came about, if only a sample of some run was simulated.
pub fn sample_note(runs: &[&Figures]) -> Option<String> {
    let note = "The traffic is long and steady, so only a sample of it was simulated, until its figures had settled. \
                The time and the totals are worked out for the whole run. Set `fidelity = \"flit\"` to simulate all of it.";
    runs.iter().any(|run| run.sample.is_some()).then(|| note.into())
}

/// Returns a sentence for each assumption of the runs.
pub fn assumptions(runs: &[&Figures]) -> Vec<String> {
    Figures::merge_lines(runs, |run| &run.assumptions).iter().map(|line| assumption(line)).collect()
}

/// Returns a paragraph for each kind of bottleneck, with the evidence and the advice of the first run that has it.
pub fn bottlenecks(runs: &[&Figures]) -> Vec<String> {
    let mut by_kind = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        if let Some(bottleneck) = &run.bottleneck {
            by_kind.entry(bottleneck.kind.name()).or_default().push((run.title(), bottleneck));
        }
    }
    let mut paragraphs = Vec::new();
    for (kind, found) in by_kind {
        let (first_fabric, first) = found[0];
        let fabrics = if found.len() == runs.len() {
            String::new()
        } else {
            format!(" of {}", list(found.iter().map(|(fabric, _)| fabric)))
        };
        let evidence = if found.iter().all(|(_, other)| other.detail == first.detail) {
            capitalised(&first.detail)
        } else {
            format!("On {first_fabric}, {}", first.detail)
        };
        let advice =
            first.advice.as_ref().map_or(String::new(), |advice| format!(" What would help most is {advice}."));
        paragraphs.push(format!("Bottleneck{fabrics}: {kind}. {evidence}.{advice}"));
    }
    paragraphs
}

/// Builds the table.
pub fn grid(runs: &[&Figures]) -> Grid {
    let mut rows = Rows::new(runs);
    add_completion(&mut rows);
    add_goodput(&mut rows);
    add_operation_counts(&mut rows);
    add_bit_errors(&mut rows);
    faults::add_faults(&mut rows);
    workload::add_job(&mut rows, |run| &run.graph);
    workload::add_graph(&mut rows, |run| &run.graph);
    let first = runs[0];
    if first.workloads.is_empty() && first.fidelity != Fidelity::Flow {
        rows.section("Latency");
        workload::add_latencies(&mut rows, |run| &run.totals, |run| &run.phases);
        workload::add_latency_breakdown(&mut rows, "", |run| &run.totals);
    }
    for index in 0..first.workloads.len() {
        add_workload_of_mix(&mut rows, index);
    }
    cluster::add_cluster(&mut rows);
    add_wire_bytes(&mut rows);
    add_hardware(&mut rows);
    cost::add_cost(&mut rows);
    rows.into_grid()
}

/// Returns the footnote mark for a figure of a job in which operations failed.
fn failure_mark(operations: &Operations) -> &'static str {
    if operations.operations.failed > 0 { "*" } else { "" }
}

fn add_completion(rows: &mut Rows) {
    if rows.any(|run| !run.problems.is_empty()) {
        rows.row("Checks", |run| {
            if run.partial {
                "PARTIAL"
            } else if run.problems.is_empty() {
                "passed"
            } else {
                "FAILED"
            }
        });
    }
    rows.row("Time", |run| {
        if run.partial {
            format!("stopped at {}", time(run.completion_ns))
        } else if run.stalled {
            "stalled".into()
        } else if run.aborted {
            "aborted".into()
        } else {
            time(run.completion_ns) + failure_mark(&run.totals)
        }
    });
    workload::add_fully_overlapped(rows, "  if fully overlapped", |run| &run.graph);
    if rows.any(|run| run.aborted) {
        rows.row("  last operation ended at", |run| time(run.completion_ns));
    }
    for index in workload::used_phases(rows, |run| &run.phases) {
        let phase = &rows.first().phases[index];
        if !phase.synchronisation {
            rows.row(&format!("  {}", phase.name), |run| time(run.phases[index].end_ns - run.phases[index].start_ns));
        }
    }
    if rows.any(|run| run.cluster.is_none()) {
        rows.row("  first sender done", |run| time_or_dash(run.sender_completion_ns.map(|senders| senders.min)));
    }
}

fn add_goodput(rows: &mut Rows) {
    let is_cluster = rows.any(|run| run.hardware.nics > 0);
    let whole = if is_cluster { "cluster" } else { "pod" };
    rows.row(&format!("Goodput of the {whole}"), |run| {
        gbps(8.0 * run.totals.payload_bytes as f64 / run.completion_ns.max(1.0)) + failure_mark(&run.totals)
    });
    rows.row("Goodput of a sender", |run| gbps(run.goodput_gbps) + failure_mark(&run.totals));
    // In a cluster, a sender has its NICs beside its ports.
    if !is_cluster {
        rows.row("  share of its port rate", |run| share(run.goodput_gbps / run.port_gbps));
    }
    workload::add_carried_load(rows, "Load carried", |run| run.load);
    rows.row("Bottleneck", |run| run.bottleneck.as_ref().map_or("-", |bottleneck| bottleneck.kind.name()));
}

fn add_operation_counts(rows: &mut Rows) {
    rows.row("Operations completed", |run| run.totals.operations.completed);
    if rows.any(|run| run.sample.is_some()) {
        rows.row("  simulated, as a sample", |run| {
            run.sample.as_ref().map_or("all".into(), |sample| sample.operations.to_string())
        });
    }
    if rows.any(|run| run.totals.operations.failed > 0) {
        rows.row("Operations failed (*)", |run| run.totals.operations.failed);
    }
    for (_, status) in Status::FAILURES {
        if rows.any(|run| run.totals.failures.contains_key(status)) {
            let label = format!("  {}", status.replace('_', " "));
            rows.row(&label, |run| run.totals.failures.get(status).copied().unwrap_or(0));
        }
    }
}

fn add_bit_errors(rows: &mut Rows) {
    // A share is the same in a sample as in the whole run, and a count is not.
    let measured =
        |run: &Figures, counter| run.sample.as_ref().map_or(&run.counters, |sample| &sample.counters).get(counter);
    let count =
        |run: &Figures, counter| if run.sample.is_some() { "-".into() } else { run.counters.get(counter).to_string() };
    let expects_errors = rows.any(|run| run.expected_errors.is_some());
    if expects_errors || rows.any(|run| measured(run, Counter::CorrectedCodewords) > 0) {
        rows.row("Codewords corrected", |run| {
            share(measured(run, Counter::CorrectedCodewords) as f64 / measured(run, Counter::Codewords).max(1) as f64)
        });
        rows.row("  uncorrectable", |run| count(run, Counter::UncorrectableCodewords));
    }
    if expects_errors {
        rows.row("    in theory, one every", |run| {
            run.expected_errors.map_or("-".into(), |errors| long_time(errors.seconds_between_losses))
        });
    }
    if rows.any(|run| run.counters.get(Counter::UncorrectableCodewords) > 0) {
        rows.row("Link replays", |run| count(run, Counter::Replays));
    }
}

/// Adds the section of one workload among several.
fn add_workload_of_mix(rows: &mut Rows, index: usize) {
    let name = &rows.first().workloads[index].name;
    rows.section(&format!("Workload `{name}`"));
    rows.row("  time", |run| {
        let workload = &run.workloads[index];
        if run.stalled { "-".into() } else { time(workload.completion_ns) + failure_mark(&workload.whole) }
    });
    workload::add_fully_overlapped(rows, "    if fully overlapped", |run| &run.workloads[index].graph);
    if rows.any(|run| run.totals.operations.failed > 0) {
        rows.row("  operations failed", |run| run.workloads[index].whole.operations.failed);
    }
    rows.row("  goodput of a sender", |run| gbps(run.workloads[index].goodput_gbps));
    workload::add_carried_load(rows, "  load carried", |run| run.workloads[index].load);
    if rows.first().fidelity != Fidelity::Flow {
        rows.row("  latency", |_| "");
        workload::add_latencies(rows, |run| &run.workloads[index].whole, |run| &run.workloads[index].phases);
    }
    workload::add_latency_breakdown(rows, &format!(" of `{name}`"), |run| &run.workloads[index].whole);
    workload::add_job(rows, |run| &run.workloads[index].graph);
    workload::add_graph(rows, |run| &run.workloads[index].graph);
}

fn add_wire_bytes(rows: &mut Rows) {
    let Some(wire_bytes) = rows.runs.iter().find_map(|run| run.wire_bytes) else { return };
    rows.section("Bytes on the wire");
    for (index, (label, _)) in wire_bytes.shares().into_iter().enumerate() {
        rows.row(&format!("  {label}"), |run| {
            run.wire_bytes.map_or("-".into(), |bytes| share(bytes.shares()[index].1))
        });
    }

    // Each fabric has its own definitions of efficiency, so in a comparison they would only crowd the table.
    let efficiency = &rows.first().efficiency;
    if rows.runs.len() == 1 && !efficiency.is_empty() {
        rows.section("Efficiency, by the protocol's definitions");
        for (name, value) in efficiency {
            let label = format!("  {}", name.replace('_', " ").replace("b header", " B header"));
            rows.row(&label, |_| share(value.as_f64().unwrap_or(0.0)));
        }
    }
}

fn add_hardware(rows: &mut Rows) {
    rows.section(if rows.any(|run| run.hardware.nics > 0) { "Hardware of one pod" } else { "Hardware" });
    rows.row("  topology", |run| run.hardware.topology_name());
    rows.row("  ports", |run| run.hardware.ports.map_or("uneven".into(), |ports| ports.to_string()));
    rows.row("    rate of each", |run| gbps(run.hardware.port_gbps));
    rows.row("    made of", |run| run.hardware.port.clone());
    rows.row("    FEC", |run| run.hardware.fec_name());
    rows.row("  switch latency", |run| time_or_dash(run.hardware.switch_latency.map(|latency| latency.as_nanos())));
    rows.row("  switch chips", |run| run.hardware.inventory.switch_chips);
    rows.row("  cables", |run| run.hardware.inventory.cables);
}
