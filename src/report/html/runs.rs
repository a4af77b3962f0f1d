//! The page of a run or of a comparison.

use super::chart::Chart;
use super::job::{self, NamedJob};
use super::{Block, Page, assumptions, run_charts};
use crate::report::comparison::{self, DIFFERENCES, EQUAL_HARDWARE};
use crate::report::format::{capitalised, gbps, significant, time};
use crate::report::grid::Grid;
use crate::report::table;
use crate::scenario::title;
use crate::study::{Comparison, Figures, Measure, Unit};

pub fn run_page(run: &Figures) -> Page {
    let mut page = Page::new("Run", run.heading.clone(), run_headline(run));
    if let Some(named) = NamedJob::of(run.title(), run) {
        page.headline = named.headline();
        page.key_figures = named.key_figures(named.job.layout.accelerators);
        page.findings = named.findings();
    } else {
        page.findings.push(traffic_summary(run));
    }
    add_bottlenecks_and_problems(&mut page, &[run]);
    add_figures(&mut page, &[run]);
    add_assumptions(&mut page, &[run], Grid::default());
    page
}

fn traffic_summary(run: &Figures) -> String {
    let mut summary = format!(
        "Each sender gets {}, which is {}% of its ports' rate.",
        gbps(run.goodput_gbps),
        significant(100.0 * run.goodput_gbps / run.port_gbps)
    );
    if let Some(latency) = run.totals.latency_ns {
        summary += &format!(
            " Half of the run's {} operations take {} or less, and 99.9% take {} or less.",
            run.totals.operations.completed,
            time(latency.p50),
            time(latency.p999)
        );
    }
    summary
}

fn run_headline(run: &Figures) -> String {
    let fabric = run.title();
    let counts = run.totals.operations;
    if run.stalled {
        format!("{fabric} did not finish")
    } else if run.partial {
        format!("On {fabric}, the run was stopped after {}, before its end", time(run.completion_ns))
    } else if run.aborted {
        format!("On {fabric}, the job was aborted after {}", time(run.completion_ns))
    } else if counts.failed > 0 {
        format!("On {fabric}, {} of {} operations failed", counts.failed, counts.issued)
    } else if let Some(latency) = run.totals.latency_ns
        && Measure::of(run) == Measure::Tail
    {
        format!("{fabric} has a P99 latency of {}", time(latency.p99))
    } else {
        format!("{fabric} takes {}", time(run.completion_ns))
    }
}

pub fn comparison_page(comparison: &Comparison) -> Page {
    let runs = comparison.figures();
    let mut page = Page::new("Comparison", runs[0].heading.clone(), comparison_headline(comparison));
    if let Some(verdict) = &comparison.verdict {
        page.findings.push(verdict.detail.clone());
    }
    page.findings.extend(comparison::unranked(comparison));
    if comparison.equal_hardware {
        page.findings.push(EQUAL_HARDWARE.into());
    }
    add_bottlenecks_and_problems(&mut page, &runs);
    page.problems.extend_from_slice(&comparison.further_problems);
    if let Some(sensitivity) = &comparison.sensitivity
        && let Some(conclusion) = comparison::sensitivity_summary(sensitivity).pop()
    {
        page.findings.push(conclusion);
    }
    page.findings.extend(comparison::refusals(comparison));

    page.section("Result", [Block::Table(comparison::standings(comparison)), Block::Charts(result_charts(comparison))]);
    add_figures(&mut page, &runs);
    if let Some(sensitivity) = &comparison.sensitivity {
        let mut blocks = Vec::from_iter(comparison::sensitivity_summary(sensitivity).into_iter().map(Block::Text));
        blocks.push(Block::Table(comparison::decisive_changes(sensitivity)));
        blocks.extend(comparison::untried_changes(sensitivity).into_iter().map(Block::Text));
        page.section("Sensitivity", blocks);
    }
    let fabrics = Vec::from_iter(runs.iter().map(|run| run.fabric.clone()));
    add_assumptions(&mut page, &runs, comparison::differences(&fabrics, &comparison.differences()));
    page
}

fn comparison_headline(comparison: &Comparison) -> String {
    if let Some(verdict) = &comparison.verdict {
        return verdict.headline.clone();
    }
    if comparison.partial {
        return "The comparison was stopped before its end".into();
    }
    match comparison.standings.first() {
        None => "No fabric did all its work".into(),
        Some(only) if comparison.figures().len() > 1 => format!("Only {} did all its work", title(&only.fabric)),
        Some(only) => format!("{} has no other fabric to be compared with", title(&only.fabric)),
    }
}

/// Draws the main figures of a comparison, each with a bar for each fabric.
fn result_charts(comparison: &Comparison) -> Vec<Chart> {
    let runs = comparison.figures();
    let mut charts = Vec::new();
    if runs.iter().any(|run| run.totals.operations.failed > 0) {
        let failed = |run: &Figures| Some(run.totals.operations.failed as f64);
        charts.push(run_charts::bars(
            &runs,
            "Operations that failed",
            "No workload retries them.",
            Unit::Count,
            failed,
        ));
    }
    let tokens = |run: &Figures| Some(NamedJob::of("", run)?.job.tokens_per_s_per_accelerator);
    if has_job(&runs) {
        let title = "Tokens a second for each accelerator";
        charts.push(run_charts::bars(&runs, title, "More is better.", Unit::Number, tokens));
        let cost = |run: &Figures| tokens(run).and(run.economics).map(|economics| economics.usd_per_million_tokens);
        charts.push(run_charts::bars(&runs, "Cost of a million tokens", "Less is better.", Unit::Usd, cost));
    }
    let ranked = comparison.standings.len();
    if ranked > 1 {
        let measure = comparison.measure;
        let caption =
            if ranked < runs.len() { "A fabric that did not do all its work has no bar." } else { "Less is better." };
        charts.push(run_charts::bars(&runs, &capitalised(measure.name()), caption, Unit::Ns, |run| measure.read(run)));
    }
    let caption = "A sender's payload divided by the whole time of the run.";
    charts.push(run_charts::bars(&runs, "Goodput of a sender", caption, Unit::Gbps, |run| Some(run.goodput_gbps)));
    charts
}

fn has_job(runs: &[&Figures]) -> bool {
    runs.iter().any(|run| NamedJob::of("", run).is_some())
}

fn add_bottlenecks_and_problems(page: &mut Page, runs: &[&Figures]) {
    // The parts of a job's step say more than its bottleneck, which therefore comes further down.
    if !has_job(runs) {
        page.findings.extend(table::bottlenecks(runs));
    }
    page.findings.extend(table::sample_note(runs));
    for run in runs {
        page.problems.extend(run.problems.iter().map(|problem| format!("{}: {problem}", run.title())));
    }
}

/// Adds the sections of charts, and the table of all figures.
fn add_figures(page: &mut Page, runs: &[&Figures]) {
    page.section("Faults", [Block::Charts(Vec::from_iter(run_charts::goodput_over_time(runs)))]);
    let name = |run: &Figures| if runs.len() == 1 { "this system".into() } else { run.title().to_owned() };
    let jobs = Vec::from_iter(runs.iter().filter_map(|run| NamedJob::of(name(run), run)));
    job::add_sections(page, &jobs);
    let times = [run_charts::rank_time(runs), run_charts::cluster_time(runs)];
    let bottlenecks = table::bottlenecks(runs).into_iter().filter(|_| has_job(runs)).map(Block::Text);
    let title = if jobs.is_empty() { "Where the time went" } else { "The mean rank" };
    page.section(title, bottlenecks.chain([Block::Charts(times.into_iter().flatten().collect())]));
    let bytes = [run_charts::wire_bytes(runs), run_charts::cluster_bytes(runs)];
    page.section("Where the bytes went", [Block::Charts(bytes.into_iter().flatten().collect())]);

    let mut latency = Vec::from_iter(run_charts::latency_tails(runs));
    if runs[0].workloads.is_empty() {
        latency.extend(run_charts::latency_breakdown(runs, "", |run| &run.totals));
    }
    for (index, workload) in runs[0].workloads.iter().enumerate() {
        let of_workload = format!(" of {}", workload.name);
        latency.extend(run_charts::latency_breakdown(runs, &of_workload, |run| &run.workloads[index].whole));
    }
    page.section("Latency", [Block::Charts(latency)]);

    let heat_maps = runs.iter().filter_map(|run| run_charts::link_utilisation(run));
    let heat_maps = Vec::from_iter(heat_maps.map(|map| if runs.len() == 1 { map.wide() } else { map }));
    if !heat_maps.is_empty() {
        let legend = "Each cell shows the share of the run for which a link carried transactions, out of or into an \
                      accelerator. A cell that covers several accelerators shows the busiest.";
        page.section("Link use", [Block::Text(legend.into()), Block::Charts(heat_maps)]);
    }
    page.section("All figures", [Block::Table(table::grid(runs))]);
}

/// Adds the closing sections. `differences` has the settings that differ between the runs.
fn add_assumptions(page: &mut Page, runs: &[&Figures], differences: Grid) {
    let warnings = Figures::merge_lines(runs, |run| &run.warnings);
    let mut blocks =
        vec![Block::Text(assumptions::LIMITS.into()), Block::List([table::assumptions(runs), warnings].concat())];
    if differences.has_body() {
        blocks.push(Block::Heading(DIFFERENCES.into()));
        blocks.push(Block::Table(differences));
    }
    let named = Vec::from_iter(runs.iter().map(|&run| (run.title(), run)));
    blocks.extend(assumptions::of_runs(&named, runs.iter().any(|run| run.economics.is_some())));
    page.section("Assumptions", blocks);
    page.section("Scenario", runs.iter().map(|run| assumptions::scenario(run.title(), &run.settings, &run.scenario)));
}
