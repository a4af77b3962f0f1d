//! The page of a run, or of a comparison.

use std::collections::BTreeMap;

use super::chart::{Axis, Chart, Plot, Series};
use super::{Block, Page, assumptions};
use crate::report::comparison::{self, DIFFERENCES, EQUAL_HARDWARE};
use crate::report::format::{capitalised, significant, time, words};
use crate::report::table;
use crate::scenario::title;
use crate::study::{Comparison, Figures, LatencySplit, Measure, Operations, PortFigures, Unit};
use flitwise_protocol::End;
use flitwise_simulator::pod::PARTS;

pub fn of_run(run: &Figures) -> Page {
    let headline = match run {
        _ if run.stalled => format!("{} did not finish", run.title()),
        _ if run.aborted => format!("On {}, the job was aborted after {}", run.title(), time(run.completion_ns)),
        _ if run.whole.operations.failed > 0 => {
            format!(
                "On {}, {} of {} operations failed",
                run.title(),
                run.whole.operations.failed,
                run.whole.operations.issued
            )
        }
        Figures { whole: Operations { latency_ns: Some(latency), .. }, .. } if Measure::of(run) == Measure::Tail => {
            format!("{} has a P99 latency of {}", run.title(), time(latency.p99))
        }
        _ => format!("{} takes {}", run.title(), time(run.completion_ns)),
    };
    let mut page = Page::new("Run", run.heading.clone(), headline);
    let tail = run.whole.latency_ns.map_or(String::new(), |own| {
        format!(
            " Half of its {} operations take {} or less, and 99.9% take {} or less.",
            run.whole.operations.completed,
            time(own.p50),
            time(own.p999)
        )
    });
    page.finding.push(format!(
        "Each sender gets {} Gb/s, which is {}% of its ports' rate.{tail}",
        significant(run.goodput_gbps),
        significant(100.0 * run.goodput_gbps / run.port_gbps)
    ));
    explain(&mut page, &[run]);
    body(&mut page, &[run]);
    end(&mut page, &[run], Vec::new());
    page
}

pub fn of_comparison(all: &Comparison) -> Page {
    let runs = all.figures();
    let measure = all.measure;
    let ranked = &all.standings;
    let headline = match (&all.verdict, &ranked[..]) {
        (Some(verdict), _) => verdict.headline.clone(),
        (None, _) if all.partial => "The comparison was stopped before its end".into(),
        (None, []) => "No fabric did all its work".into(),
        (None, [only, ..]) if runs.len() > 1 => format!("Only {} did all its work", title(&only.fabric)),
        (None, [only, ..]) => format!("{} has no other fabric to be compared with", title(&only.fabric)),
    };
    let mut page = Page::new("Comparison", runs[0].heading.clone(), headline);
    page.finding.extend(all.verdict.as_ref().map(|verdict| verdict.detail.clone()));
    page.finding.extend(comparison::unranked(all));
    page.finding.extend(all.equal_hardware.then(|| EQUAL_HARDWARE.into()));
    explain(&mut page, &runs);
    page.problems.extend_from_slice(&all.further_problems);
    page.finding.extend(all.sensitivity.iter().filter_map(|study| comparison::sensitivity(study).pop()));
    page.finding.extend(comparison::refusals(all));

    let bars = |name: &str, caption: &str, unit, value: &dyn Fn(&Figures) -> Option<f64>| {
        let series = vec![Series::new(name, runs.iter().map(|run| value(run)))];
        Chart::new(name, caption, Plot::Bars { unit, labels: names(&runs), series })
    };
    let caption =
        if ranked.len() < runs.len() { "A fabric that did not do all its work has no bar." } else { "Less is better." };
    let mut charts = Vec::from_iter(
        (ranked.len() > 1).then(|| bars(&capitalised(measure.name()), caption, Unit::Ns, &|run| measure.read(run))),
    );
    charts.push(bars("Goodput of a sender", "Payload over the whole time of the run.", Unit::Gbps, &|run| {
        Some(run.goodput_gbps)
    }));
    if runs.iter().any(|run| run.whole.operations.failed > 0) {
        charts.insert(
            0,
            bars("Operations that failed", "No workload tries them again.", Unit::Count, &|run| {
                Some(run.whole.operations.failed as f64)
            }),
        );
    }
    page.section("Result", [Block::Table(comparison::standings(all)), Block::Charts(charts)]);
    body(&mut page, &runs);
    if let Some(study) = &all.sensitivity {
        let texts = |lines: Vec<String>| lines.into_iter().map(Block::Text);
        page.section(
            "Sensitivity",
            texts(comparison::sensitivity(study))
                .chain([Block::Table(comparison::moves(study))])
                .chain(texts(comparison::untried(study))),
        );
    }
    let differences = comparison::differences(&names(&runs), &all.differences());
    end(
        &mut page,
        &runs,
        if differences.rows.len() > 1 {
            vec![Block::Heading(DIFFERENCES.into()), Block::Table(differences)]
        } else {
            Vec::new()
        },
    );
    page
}

fn names(runs: &[&Figures]) -> Vec<String> {
    runs.iter().map(|run| run.title().into()).collect()
}

/// Bottlenecks, failures and problems.
fn explain(page: &mut Page, runs: &[&Figures]) {
    page.finding.extend(table::bottlenecks(runs));
    page.problems
        .extend(runs.iter().flat_map(|run| run.problems.iter().map(|problem| format!("{}: {problem}", run.title()))));
}

fn body(page: &mut Page, runs: &[&Figures]) {
    page.section("Faults", [Block::Charts(Vec::from_iter(goodput_over_time(runs)))]);
    page.section("Where the time went", [Block::Charts(Vec::from_iter(ranks(runs)))]);
    page.section("Where the bytes went", [Block::Charts(vec![bytes(runs)])]);
    let mut latency = Vec::from_iter(tails(runs));
    match &runs[0].workloads[..] {
        [] => latency.extend(splits(runs, "", |run| &run.whole)),
        all => latency.extend(all.iter().enumerate().flat_map(|(index, own)| {
            splits(runs, &format!(" of {}", own.name), move |run| &run.workloads[index].whole)
        })),
    }
    page.section("Latency", [Block::Charts(latency)]);
    let maps = Vec::from_iter(
        runs.iter().filter_map(|run| link_use(run)).map(|map| if runs.len() == 1 { map.wide() } else { map }),
    );
    let how = "The share of the run for which each link carried transactions, out of and into each accelerator. A cell for several accelerators shows the busiest.";
    page.section(
        "Link use",
        (!maps.is_empty()).then(|| Block::Text(how.into())).into_iter().chain([Block::Charts(maps)]),
    );
    page.section("All figures", [Block::Table(table::grid(runs))]);
}

fn end(page: &mut Page, runs: &[&Figures], differences: Vec<Block>) {
    let columns = Vec::from_iter(runs.iter().map(|run| (run.title(), &run.settings[..])));
    let first = [
        Block::Text(assumptions::LIMITS.into()),
        Block::List([table::assumptions(runs), Figures::merge_lines(runs, |run| &run.warnings)].concat()),
    ];
    page.section("Assumptions", first.into_iter().chain(differences).chain([assumptions::assumed(&columns)]));
    page.section("Scenario", runs.iter().map(|run| assumptions::scenario(run.title(), &run.settings, &run.scenario)));
}

/// A bar for each run, of the parts that any has.
fn stacked<const N: usize>(
    runs: &[&Figures],
    unit: Unit,
    names: [&str; N],
    parts: impl Fn(&Figures) -> Option<[f64; N]>,
) -> Option<Plot> {
    let series = |index: usize| Series::new(words(names[index]), runs.iter().map(|run| Some(parts(run)?[index])));
    let series = Vec::from_iter((0..N).map(series));
    series.iter().any(|own| own.data.iter().any(Option::is_some)).then(|| Plot::Bars {
        unit,
        labels: self::names(runs),
        series,
    })
}

fn bytes(runs: &[&Figures]) -> Chart {
    let names = ["payload", "commands and responses", "link framing", "flow control", "retransmitted", "fec", "idle"];
    let plot = stacked(runs, Unit::Share, names, |Figures { wire_bytes: own, .. }| {
        let parts = [own.payload, own.transaction, own.link, own.flow_control, own.retransmitted, own.fec, own.idle];
        Some(parts.map(|bytes| bytes as f64 / own.total.max(1) as f64))
    });
    Chart::new(
        "Bytes on the wire",
        "Of all that the accelerators' ports could have sent during the run.",
        plot.expect("every run has bytes"),
    )
    .wide()
}

fn ranks(runs: &[&Figures]) -> Option<Chart> {
    let plot = stacked(runs, Unit::Ns, ["compute", "exposed communication", "waiting for other ranks"], |run| {
        run.graph.breakdown_ns.map(|own| [own.compute, own.exposed_communication, own.waiting])
    });
    Some(Chart::new("Time of the mean rank", "Communication that has compute beside it is not shown.", plot?).wide())
}

fn splits(runs: &[&Figures], of: &str, operations: impl Fn(&Figures) -> &Operations) -> Vec<Chart> {
    let chart = |title: String, parts: fn(LatencySplit) -> [f64; PARTS.len()]| {
        let plot = stacked(runs, Unit::Ns, PARTS, |run| operations(run).latency_split_ns.map(parts))?;
        Some(Chart::new(title, "Out and back, for the transaction that ended each operation.", plot))
    };
    let charts = [
        chart(format!("Mean latency{of}"), |split| split.mean.0),
        chart(format!("The slowest 1%{of}"), |split| split.slowest.0),
    ];
    charts.into_iter().flatten().collect()
}

fn tails(runs: &[&Figures]) -> Option<Chart> {
    let latencies = || runs.iter().flat_map(|run| &run.tail).map(|point| point.0);
    let (least, most) = (latencies().reduce(f64::min)?, latencies().reduce(f64::max)?);
    let series = runs
        .iter()
        .map(|run| Series::new(run.title(), run.tail.iter().map(|&(latency, share)| (latency, Some(share)))))
        .collect();
    let (x, y) = (
        Axis::new("latency", Unit::Ns).log(least > 0.0 && most > 20.0 * least),
        Axis::new("operations that take as long", Unit::Share).log(true),
    );
    let caption = format!(
        "Read P99 at 1%, and P99.9 at 0.1%. {} has {} operations.",
        runs[0].title(),
        runs[0].whole.operations.completed
    );
    Some(
        Chart::new(
            "Distribution",
            caption,
            Plot::Lines { x, y, series, marks: Vec::new(), has_dots: runs[0].tail.len() < 4 },
        )
        .wide(),
    )
}

fn goodput_over_time(runs: &[&Figures]) -> Option<Chart> {
    let line = |run: &&Figures| {
        let own = run.goodput_over_time.as_ref()?;
        let middle =
            |(index, &rate): (usize, &f64)| (((index as f64 + 0.5) * own.step_ns).min(run.completion_ns), Some(rate));
        Some(Series::new(run.title(), own.pod_gbps.iter().enumerate().map(middle)))
    };
    let marks = Vec::from_iter(runs[0].faults.iter().take(16).map(|fault| (fault.at_ns, fault.kind.name())));
    let (x, y, series) = (
        Axis::new("time", Unit::Ns),
        Axis::new("goodput of the pod", Unit::Gbps),
        runs.iter().filter_map(line).collect(),
    );
    let caption = "By when each issuer learns that its operations are done. A dashed line marks the start of a fault.";
    (!marks.is_empty())
        .then(|| Chart::new("Goodput over time", caption, Plot::Lines { x, y, series, marks, has_dots: false }).wide())
}

const MAX_COLUMNS: u16 = 64;

fn link_use(run: &Figures) -> Option<Chart> {
    let own = |port: &&PortFigures| port.device == End::Accelerator;
    let nodes = run.ports.iter().filter(own).map(|port| port.id + 1).max()?;
    let (group, mut rows) = (nodes.div_ceil(MAX_COLUMNS), BTreeMap::<_, Vec<Option<f64>>>::new());
    for port in &run.ports {
        let ends = [(port.device, port.id, port.port, "out"), (port.peer_device, port.peer_id, port.peer_port, "in")];
        for (_, id, number, way) in ends.into_iter().filter(|end| end.0 == End::Accelerator) {
            let cell = &mut rows.entry((way, number)).or_insert(vec![None; nodes.div_ceil(group).into()])
                [usize::from(id / group)];
            *cell = Some(cell.unwrap_or(0.0).max((port.utilisation * 1e3).round() / 1e3));
        }
    }
    let label =
        |first: u16| if group == 1 { first.to_string() } else { format!("{first}-{}", (first + group).min(nodes) - 1) };
    let series =
        rows.into_iter().map(|((way, number), cells)| Series::new(format!("link {number} {way}"), cells)).collect();
    let columns = (0..nodes).step_by(group.into()).map(label).collect();
    Some(Chart::new(run.title(), "", Plot::Heat { unit: Unit::Share, x: "accelerator", columns, series }))
}
