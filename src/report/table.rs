//! One table, with a column for each fabric.

use std::collections::BTreeMap;

use super::faults;
use super::format::{assumption, capitalised, long_time, quantity, share, significant, time, words};
use super::grid::{Grid, wrapped};
use crate::scenario::Fidelity;
use crate::study::{Figures, GraphFigures, Latency, LatencyParts, LatencySplit, Load, Operations, PhaseFigures, Unit};
use flitwise_base::support::text::{list, printable};
use flitwise_base::transaction::Status;
use flitwise_base::units::Bytes;
use flitwise_simulator::pod::PARTS;
use flitwise_workload::{Breakdown, CollectiveFigures};

/// The JSON has the rest.
const MAX_COLLECTIVES: usize = 12;

pub struct Rows<'a> {
    grid: Grid,
    runs: &'a [&'a Figures],
}

impl Rows<'_> {
    pub fn section(&mut self, title: &str) {
        self.grid.rows.push(vec![title.into()]);
    }

    pub fn row(&mut self, label: &str, cell: impl Fn(&Figures) -> String) {
        self.grid.row(label, self.runs.iter().map(|run| cell(run)));
    }

    fn percentiles(&mut self, label: &str, latency: impl Fn(&Figures) -> Option<Latency>) {
        for (index, (label, name)) in [label, "", ""].into_iter().zip(["P50", "P99", "P99.9"]).enumerate() {
            let cell = |latency: Latency| time([latency.p50, latency.p99, latency.p999][index]);
            self.row(&format!("{label:26}{name}"), |run| latency(run).map_or("-".into(), cell));
        }
    }

    /// Adds a row for the load that is carried, if some fabric does not carry all that is offered.
    fn load(&mut self, label: &str, load: impl Fn(&Figures) -> Option<Load>) {
        if self.runs.iter().any(|run| load(run).is_some_and(|load| load.settled == Some(false))) {
            self.row(label, |run| match load(run) {
                Some(Load { carried: Some(carried), offered, .. }) => format!("{carried:.3} of {offered}"),
                _ => "-".into(),
            });
        }
    }

    /// With its two parts, where they are known.
    fn latency(&mut self, label: &str, operations: impl Fn(&Figures) -> &Operations) {
        self.percentiles(label, |run| operations(run).latency_ns);
        if self.runs.iter().any(|run| operations(run).departure_ns.is_some()) {
            self.percentiles("    until it has left", |run| operations(run).departure_ns);
            self.percentiles("    inside the fabric", |run| operations(run).fabric_latency_ns);
        }
    }

    /// The parts that any run has.
    fn split(&mut self, title: &str, operations: impl Fn(&Figures) -> &Operations) {
        let mut parts = |title: &str, of: fn(LatencySplit) -> LatencyParts| {
            let part = |run: &Figures, index: usize| Some(of(operations(run).latency_split_ns?).0[index]);
            let used = Vec::from_iter(
                (0..PARTS.len()).filter(|&index| self.runs.iter().any(|run| part(run, index) > Some(0.0))),
            );
            if !used.is_empty() {
                self.section(title);
            }
            for index in used {
                self.row(&format!("  {}", words(PARTS[index])), |run| quantity(Unit::Ns, part(run, index)));
            }
        };
        parts(&format!("Where the mean latency{title} goes"), |split| split.mean);
        parts("And that of the slowest 1%", |split| split.slowest);
    }

    /// The numbers of the phases that any run has operations in.
    fn used(&self, phases: impl Fn(&Figures) -> &[PhaseFigures]) -> Vec<usize> {
        let is_used = |&index: &usize| self.runs.iter().any(|run| phases(run)[index].part.operations.issued > 0);
        (0..phases(self.runs[0]).len()).filter(is_used).collect()
    }

    /// The other bound of a workload's time, if its reader had to guess what waits for communication.
    fn fully_overlapped(&mut self, label: &str, graph: impl Fn(&Figures) -> &GraphFigures) {
        if self.runs.iter().any(|run| graph(run).fully_overlapped_ns.is_some()) {
            self.row(label, |run| graph(run).fully_overlapped_ns.map_or("-".into(), time));
        }
    }

    /// Where one workload's time went, and the collectives that took the most of it.
    fn graph(&mut self, graph: impl Fn(&Figures) -> &GraphFigures) {
        // A run in which operations failed has none.
        let whole = self.runs.iter().find(|run| !graph(run).collectives.is_empty()).unwrap_or(&self.runs[0]);
        let GraphFigures { collectives, breakdown_ns, .. } = graph(whole);
        if breakdown_ns.is_some() {
            self.section("Time of the mean rank");
            let mut part = |label, part: fn(Breakdown) -> f64| {
                self.row(label, |run| graph(run).breakdown_ns.map(part).map_or("-".into(), time))
            };
            part("  compute", |breakdown| breakdown.compute);
            part("    beside communication", |breakdown| breakdown.overlap);
            part("  exposed communication", |breakdown| breakdown.exposed_communication);
            part("  waiting for other ranks", |breakdown| breakdown.waiting);
        }
        let weight =
            |figures: &CollectiveFigures| figures.time_ns.mean * figures.count as f64 * f64::from(figures.ranks);
        let mut largest: Vec<&CollectiveFigures> = collectives.iter().collect();
        largest.sort_by(|a, b| weight(b).total_cmp(&weight(a)));
        match largest.len() {
            0 => {}
            1..=MAX_COLLECTIVES => self.section("Mean time of a collective"),
            all => self.section(&format!("Mean time of a collective ({MAX_COLLECTIVES} of {all})")),
        }
        for &CollectiveFigures { collective, ranks, size_bytes, count, .. } in largest.into_iter().take(MAX_COLLECTIVES)
        {
            let mut row = |label: &str, cell: fn(&CollectiveFigures) -> String| {
                let is_same = |other: &&CollectiveFigures| {
                    (other.collective, other.ranks, other.size_bytes) == (collective, ranks, size_bytes)
                };
                self.row(label, |run| graph(run).collectives.iter().find(is_same).map_or("-".into(), cell));
            };
            row(&format!("  {count} x {} of {} on {ranks}", collective.name(), Bytes(size_bytes)), |figures| {
                time(figures.time_ns.mean)
            });
            row("    algorithm", |figures| format!("{} {}", figures.algorithm, figures.framing).replace(" simple", ""));
            if collectives.len() == 1 && size_bytes > 0 {
                row("    bus bandwidth", |figures| format!("{} GB/s", significant(figures.busbw_gbytes_per_s)));
            }
        }
    }

    /// Those of one workload.
    fn latencies(&mut self, whole: impl Fn(&Figures) -> &Operations, phases: impl Fn(&Figures) -> &[PhaseFigures]) {
        let (first, used) = (phases(self.runs[0]), self.used(&phases));
        match first.iter().filter(|phase| !phase.synchronisation).count() {
            0 => self.latency("  of an operation", whole),
            _ => self.percentiles("  of an operation", |run| whole(run).latency_ns),
        }
        for index in used {
            let PhaseFigures { name, synchronisation, .. } = first[index];
            let article = if name.starts_with(['a', 'e', 'i', 'o', 'u']) { "an" } else { "a" };
            match synchronisation {
                true => self.percentiles(&format!("  of {article} {name}"), |run| phases(run)[index].part.latency_ns),
                false => self.latency(&format!("  of {article} {name} operation"), |run| &phases(run)[index].part),
            }
        }
    }
}

/// The runs share their workload and accelerators.
pub fn render(runs: &[&Figures]) -> String {
    let heading = Vec::from_iter(runs[0].heading.iter().map(|line| printable(line))).join("\n");
    let sentences = bottlenecks(runs).into_iter().chain(assumptions(runs));
    let notes: String = sentences.map(|line| format!("\n{}", wrapped(&line, "  "))).collect();
    format!("{heading}\n\n{}{}{}{notes}", grid(runs), faults::charts(runs), if notes.is_empty() { "" } else { "\n" })
}

/// A sentence for each.
pub fn assumptions(runs: &[&Figures]) -> Vec<String> {
    Figures::merge_lines(runs, |run| &run.assumptions).iter().map(|line| assumption(line)).collect()
}

/// Sentences for each kind, with the evidence of the first run that has it.
pub fn bottlenecks(runs: &[&Figures]) -> Vec<String> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    for run in runs {
        if let Some(bottleneck) = &run.bottleneck {
            kinds.entry(bottleneck.kind.name()).or_default().push((run.title(), bottleneck));
        }
    }
    let mut sentences = Vec::new();
    for (kind, found) in kinds {
        let (fabric, first) = found[0];
        let whose = match found.len() == runs.len() {
            true => String::new(),
            false => format!(" of {}", list(found.iter().map(|(fabric, _)| fabric))),
        };
        let evidence = match found.iter().all(|(_, other)| other.detail == first.detail) {
            true => capitalised(&first.detail),
            false => format!("On {fabric}, {}", first.detail),
        };
        let advice =
            first.advice.as_ref().map_or(String::new(), |advice| format!(" What would help most is {advice}."));
        sentences.push(format!("Bottleneck{whose}: {kind}. {evidence}.{advice}"));
    }
    sentences
}

pub fn grid(runs: &[&Figures]) -> Grid {
    let (first, mut rows) = (runs[0], Rows { grid: Grid::default(), runs });
    rows.row("", |run| run.title().into());
    if runs.iter().any(|run| !run.problems.is_empty()) {
        rows.row("Checks", |run| match run {
            _ if run.partial => "PARTIAL".into(),
            _ if run.problems.is_empty() => "passed".into(),
            _ => "FAILED".into(),
        });
    }
    rows.row("Time", |run| match (run.stalled, run.aborted) {
        _ if run.partial => format!("stopped at {}", time(run.completion_ns)),
        (true, _) => "stalled".into(),
        (_, true) => "aborted".into(),
        _ => time(run.completion_ns) + mark(&run.whole),
    });
    rows.fully_overlapped("  if fully overlapped", |run| &run.graph);
    if runs.iter().any(|run| run.aborted) {
        rows.row("  its last operation ended", |run| time(run.completion_ns));
    }
    for index in rows.used(|run| &run.phases).into_iter().filter(|&index| !first.phases[index].synchronisation) {
        rows.row(&format!("  {}", first.phases[index].name), |run| {
            time(run.phases[index].end_ns - run.phases[index].start_ns)
        });
    }
    rows.row("  first sender done", |run| run.sender_completion_ns.map_or("-".into(), |senders| time(senders.min)));
    rows.row("Goodput of the pod", |run| {
        format!("{} Gb/s", significant(8.0 * run.whole.payload_bytes as f64 / run.completion_ns.max(1.0)))
            + mark(&run.whole)
    });
    rows.row("Goodput of a sender", |run| format!("{} Gb/s", significant(run.goodput_gbps)) + mark(&run.whole));
    rows.row("  of its port rates", |run| share(run.goodput_gbps / run.port_gbps));
    rows.load("Load carried", |run| run.load);
    rows.row("Bottleneck", |run| run.bottleneck.as_ref().map_or("-", |own| own.kind.name()).into());
    rows.row("Operations completed", |run| run.whole.operations.completed.to_string());
    if runs.iter().any(|run| run.whole.operations.failed > 0) {
        rows.row("Operations failed (*)", |run| run.whole.operations.failed.to_string());
    }
    for (_, name) in
        Status::FAILURES.iter().filter(|(_, name)| runs.iter().any(|run| run.whole.failures.contains_key(name)))
    {
        rows.row(&format!("  {}", name.replace('_', " ")), |run| {
            run.whole.failures.get(name).unwrap_or(&0).to_string()
        });
    }
    let counter = |run: &Figures, name| run.counters.get(name).copied().unwrap_or(0);
    if runs.iter().any(|run| counter(run, "corrected_codewords") > 0 || run.expected_errors.is_some()) {
        rows.row("Codewords corrected", |run| {
            share(counter(run, "corrected_codewords") as f64 / counter(run, "codewords").max(1) as f64)
        });
        rows.row("  uncorrectable", |run| counter(run, "uncorrectable_codewords").to_string());
    }
    if runs.iter().any(|run| run.expected_errors.is_some()) {
        rows.row("  expected, one every", |run| {
            run.expected_errors.map_or("-".into(), |errors| long_time(errors.seconds_between_losses))
        });
    }
    if runs.iter().any(|run| counter(run, "uncorrectable_codewords") > 0) {
        rows.row("Link replays", |run| counter(run, "replays").to_string());
    }
    faults::rows(&mut rows, runs);

    rows.graph(|run| &run.graph);
    let has_latencies = first.fidelity != Fidelity::Flow;
    if first.workloads.is_empty() && has_latencies {
        rows.section("Latency");
        rows.latencies(|run| &run.whole, |run| &run.phases);
        rows.split("", |run| &run.whole);
    }
    for (index, workload) in first.workloads.iter().enumerate() {
        rows.section(&format!("Workload `{}`", workload.name));
        rows.row("  time", |run| match &run.workloads[index] {
            _ if run.stalled => "-".into(),
            own => time(own.completion_ns) + mark(&own.whole),
        });
        rows.fully_overlapped("    if fully overlapped", |run| &run.workloads[index].graph);
        if runs.iter().any(|run| run.whole.operations.failed > 0) {
            rows.row("  operations failed", |run| run.workloads[index].whole.operations.failed.to_string());
        }
        rows.row("  goodput of a sender", |run| format!("{} Gb/s", significant(run.workloads[index].goodput_gbps)));
        rows.load("  load carried", |run| run.workloads[index].load);
        if has_latencies {
            rows.row("  latency", |_| String::new());
            rows.latencies(|run| &run.workloads[index].whole, |run| &run.workloads[index].phases);
        }
        rows.split(&format!(" of `{}`", workload.name), |run| &run.workloads[index].whole);
        rows.graph(|run| &run.workloads[index].graph);
    }

    rows.section("Bytes on the wire");
    let mut bytes = |label, part: fn(&Figures) -> u128| {
        rows.row(label, |run| share(part(run) as f64 / run.wire_bytes.total.max(1) as f64));
    };
    bytes("  payload", |run| run.wire_bytes.payload);
    bytes("  commands and responses", |run| run.wire_bytes.transaction);
    bytes("  link framing", |run| run.wire_bytes.link);
    bytes("  flow control", |run| run.wire_bytes.flow_control);
    bytes("  retransmitted", |run| run.wire_bytes.retransmitted);
    bytes("  FEC", |run| run.wire_bytes.fec);
    bytes("  idle", |run| run.wire_bytes.idle);

    // Only one fabric has them, so in a comparison they would crowd the table.
    if let ([_], false) = (runs, first.efficiency.is_empty()) {
        rows.section("Payload, by other counts");
        for (name, value) in &first.efficiency {
            rows.row(&format!("  {}", name.replace('_', " ").replace("b header", " B header")), |_| {
                share(value.as_f64().unwrap_or(0.0))
            });
        }
    }

    rows.section("Hardware");
    rows.row("  topology", |run| run.hardware.topology_name().into());
    rows.row("  ports", |run| run.hardware.ports.map_or("uneven".into(), |ports| ports.to_string()));
    rows.row("    each", |run| format!("{} Gb/s", significant(run.hardware.port_gbps)));
    rows.row("    made of", |run| run.hardware.port.clone());
    rows.row("    FEC", |run| run.hardware.fec_name().into());
    rows.row("  switch latency", |run| {
        run.hardware.switch_latency.map_or("-".into(), |latency| time(latency.as_nanos()))
    });
    rows.row("  switch chips", |run| run.hardware.inventory.switch_chips.to_string());
    rows.row("  cables", |run| run.hardware.inventory.cables.to_string());
    rows.grid
}

/// For a figure of a job that is not whole.
fn mark(whole: &Operations) -> &'static str {
    if whole.operations.failed > 0 { "*" } else { "" }
}
