//! The pages of a search and of a comparison of systems.

use super::chart::{Axis, Chart, Dot, Plot, Series};
use super::job::{self, NamedJob};
use super::{Block, Page, assumptions};
use crate::report::answer::{Answer, flags, tables, words};
use crate::report::grid::Grid;
use crate::report::{search, systems};
use crate::study::{Criterion, Evaluation, LeastValue, Search, SystemComparison, SystemResult, Trial, Unit};

/// A chart shows the steps of at most this many layouts.
const MAX_CHARTED_LAYOUTS: usize = 8;

pub fn search_page(result: &Search) -> Page {
    let evaluation = &result.evaluation;
    let answer = search::answer(result);
    let mut page = opening("Search", &answer, evaluation, result.answer());
    let winner = result.answer().filter(|system| system.performance().is_some());
    if let Some((named, size)) = winner.and_then(|system| named_job(system).zip(system.size)) {
        page.key_figures = named.key_figures(size.accelerators);
    }
    if let Some(found) = &result.least {
        let charts = [Some(share_chart(found)), cost_chart(evaluation)].into_iter().flatten().collect();
        page.section("Result", [Block::Charts(charts), Block::Table(search::values(evaluation, found))]);
        add_decode(&mut page, evaluation);
        add_jobs(&mut page, evaluation);
    } else {
        let system = &evaluation.systems[0];
        let trials = system.layouts.as_ref().map_or(&[][..], |layouts| &layouts.trials);
        page.section("The best layouts", [Block::Charts(layout_charts(trials)), Block::Table(tables::trials(trials))]);
        add_decode(&mut page, evaluation);
        page.section("Cost and power", job::cost_blocks(&Vec::from_iter(named_job(system))));
    }
    add_attempts(&mut page, evaluation);
    page.section("All figures", [Block::Table(tables::systems(&evaluation.systems))]);
    add_assumptions(&mut page, answer.notes, result.warnings(), evaluation);
    page
}

pub fn systems_page(comparison: &SystemComparison) -> Page {
    let evaluation = &comparison.evaluation;
    let answer = systems::answer(comparison);
    let first = evaluation.systems.iter().find(|system| system.run.is_some());
    let winner = evaluation.ranked_by(SystemResult::performance).first().map(|&(system, _)| system);
    let mut page = opening("Comparison of systems", &answer, evaluation, winner.or(first));
    let mut charts = ranking_charts(evaluation);
    charts.extend(cost_chart(evaluation));
    page.section("Result", [Block::Charts(charts)]);
    add_decode(&mut page, evaluation);
    add_jobs(&mut page, evaluation);
    page.section("All figures", [Block::Table(tables::systems(&evaluation.systems))]);
    add_attempts(&mut page, evaluation);
    if let Some(sensitivity) = &comparison.sensitivity {
        let summary = Block::Text(systems::sensitivity_summary(sensitivity));
        page.section("Sensitivity", [summary, Block::Table(systems::decisive_changes(sensitivity))]);
    }
    add_assumptions(&mut page, answer.notes, comparison.warnings(), evaluation);
    page
}

/// Starts a page with its answer. The line below the headline describes the workload as `system` has run it.
fn opening(kind: &'static str, answer: &Answer, evaluation: &Evaluation, system: Option<&SystemResult>) -> Page {
    let workload = system.and_then(|system| Some(format!("{}: {}", system.name, system.figures()?.heading.first()?)));
    // The caveats of the headline become the first finding.
    let headline = answer.headline.strip_suffix(&answer.caveats).unwrap_or(&answer.headline).trim_end_matches('.');
    let mut page = Page::new(kind, Vec::from_iter(workload), headline.into());
    page.findings.extend(answer.caveats.strip_prefix(' ').map(String::from));
    page.findings.extend_from_slice(&answer.findings);
    if evaluation.systems.len() > 1 {
        // A table says what was tried on each system.
        let attempts = words::what_was_tried(&evaluation.systems);
        page.findings.retain(|finding| Some(finding) != attempts.as_ref());
    }
    page.problems = evaluation.problems();
    page
}

fn named_job(system: &SystemResult) -> Option<NamedJob<'_>> {
    NamedJob::of(&system.name, system.figures()?)
}

/// Draws a bar for each system, for each figure by which the systems rank.
fn ranking_charts(evaluation: &Evaluation) -> Vec<Chart> {
    let all = &evaluation.systems;
    let has_unranked = all.iter().any(|system| system.performance().is_none());
    let unranked = if has_unranked { " A system that is not ranked has no bar." } else { "" };
    let bars = |title: &str, caption: &str, unit: Unit, figure: &dyn Fn(&SystemResult) -> Option<f64>| {
        let labels = all.iter().map(|system| system.name.clone()).collect();
        let series = vec![Series::new(title, all.iter().map(figure))];
        Chart::new(title, format!("{caption}{unranked}"), Plot::Bars { unit, labels, series })
    };
    if all.iter().all(|system| system.performance().is_none()) {
        return Vec::new();
    }
    if evaluation.mode.is_none() {
        return vec![bars("Time", "Less is better.", Unit::Ns, &|system| Some(1e9 / system.performance()?)).wide()];
    }
    let per_dollar = |system: &SystemResult| Criterion::Cost.read(system);
    let per_watt = |system: &SystemResult| Criterion::Energy.read(system);
    vec![
        bars("Tokens a second for each accelerator", "More is better.", Unit::Number, &SystemResult::performance)
            .wide(),
        bars("Useful tokens for each dollar", "Prices are estimates.", Unit::Number, &per_dollar),
        bars("Useful tokens a second for each watt", "Powers are estimates.", Unit::Number, &per_watt),
    ]
}

/// Draws the performance of each system that is ranked against its price, if there are several.
fn cost_chart(evaluation: &Evaluation) -> Option<Chart> {
    let dot = |system: &SystemResult| {
        let run = system.figures().filter(|_| system.performance().is_some())?;
        let y = system.job().map_or(run.completion_ns, |job| job.tokens_per_s);
        let name = &system.name;
        Some(Dot { x: run.hardware.bill.cost_usd, y, label: name.clone(), note: name.clone(), is_ringed: false })
    };
    let series = Vec::from_iter(evaluation.systems.iter().map(|system| Series::new(&system.name, dot(system))));
    if series.iter().filter(|series| !series.data.is_empty()).count() < 2 {
        return None;
    }
    let (y, caption) = match evaluation.mode {
        Some(_) => (job::throughput_axis(), "Higher and further to the left is better."),
        None => (Axis::new("time", Unit::Ns), "Lower and further to the left is better."),
    };
    Some(Chart::new(job::COST_TITLE, caption, job::cost_plot(y, series)).wide())
}

/// Draws the performance with each value of the key, and rings the least that keeps enough of it.
fn share_chart(found: &LeastValue) -> Chart {
    let dot = |(index, share): (usize, &Option<f64>)| {
        let is_least = found.least == Some(index);
        let label = if is_least { "least" } else { "" };
        let note = format!("{} = {}", found.key, found.values[index]);
        Some(Dot { x: index as f64, y: (*share)?, label: label.into(), note, is_ringed: is_least })
    };
    let ticks = found.values.iter().enumerate().map(|(index, value)| (index as f64, value.clone())).collect();
    let plot = Plot::Dots {
        x: Axis { ticks, ..Axis::new(&found.key, Unit::Count) },
        y: Axis { marks: vec![(found.keep, "to keep".into())], ..Axis::new("share of the best", Unit::Share) },
        series: vec![Series::new(&found.key, found.shares.iter().enumerate().filter_map(dot))],
        are_joined: true,
    };
    Chart::new("Performance with each value", "A value that is not ranked has no dot.", plot).wide()
}

/// Draws the step and the memory of the best few layouts.
fn layout_charts(trials: &[Trial]) -> Vec<Chart> {
    let has_several_batches = trials.iter().any(|trial| trial.job.layout.batch != trials[0].job.layout.batch);
    let name = |trial: &Trial| match has_several_batches {
        true => format!("{}; batch {}", trial.description, trial.job.layout.batch),
        false => trial.description.clone(),
    };
    let layouts = Vec::from_iter(trials.iter().take(MAX_CHARTED_LAYOUTS).map(|trial| (name(trial), &trial.job)));
    if layouts.is_empty() { Vec::new() } else { vec![job::step_chart(&layouts), job::memory_chart(&layouts)] }
}

/// Adds the curve of each system's best layout as its batch grows, if the job is a decode.
fn add_decode(page: &mut Page, evaluation: &Evaluation) {
    let Some(limit) = evaluation.max_tpot_ns else { return };
    let mut series = Vec::new();
    let mut tables = Vec::new();
    for system in &evaluation.systems {
        let curve = system.layouts.iter().flat_map(|layouts| &layouts.curve);
        let chosen = system.best_trial().filter(|best| best.within_limit).map(|best| best.job.layout.batch);
        let dot = |point: &Trial| {
            let note = format!("batch {}", point.job.layout.batch);
            let is_ringed = Some(point.job.layout.batch) == chosen;
            Dot { x: point.job.step_ns, y: point.tokens_per_s_per_accelerator, label: String::new(), note, is_ringed }
        };
        series.push(Series::new(&system.name, curve.map(dot)));
        tables.push(Block::FoldedTable(format!("The points of {}", system.name), tables::curve(system)));
    }
    if series.iter().any(|series| !series.data.is_empty()) {
        let caption = "Each curve is a system's best layout with ever larger batches, as far as they fit in memory. A \
                       ring marks the batch that was chosen.";
        let chart = Chart::new(job::DECODE_TITLE, caption, job::decode_plot(series, Some(limit))).wide();
        page.section("As the batch grows", [Block::Charts(vec![chart])].into_iter().chain(tables));
    }
}

/// Adds the step, the memory and the cost of each system's best layout.
fn add_jobs(page: &mut Page, evaluation: &Evaluation) {
    let jobs = Vec::from_iter(evaluation.systems.iter().filter_map(named_job));
    let layouts = Vec::from_iter(jobs.iter().map(NamedJob::labelled));
    if !jobs.is_empty() {
        page.section("The step", [Block::Charts(vec![job::step_chart(&layouts)])]);
        page.section("Memory", [Block::Charts(vec![job::memory_chart(&layouts)])]);
        page.section("Cost and power", job::cost_blocks(&jobs));
    }
}

/// Adds how many layouts were tried on each system, and what did not fit.
fn add_attempts(page: &mut Page, evaluation: &Evaluation) {
    let mut counts = Grid::new("Layouts", ["Estimated", "Too large for memory", "Simulated"]);
    let mut remarks = words::unranked(evaluation);
    let mut trials = Vec::new();
    for system in &evaluation.systems {
        let Some(layouts) = &system.layouts else { continue };
        let name = &system.name;
        counts
            .row(name, [layouts.estimated, layouts.too_large, layouts.distinct().len()].map(|count| count.to_string()));
        if let Some(misfit) = &layouts.nearest_misfit {
            let (layout, reason) = (&misfit.description, &misfit.reason);
            remarks.push(format!("On {name}, {layout} might be quicker with more memory, but {reason}."));
        }
        if evaluation.systems.len() > 1 {
            let summary = format!("The layouts that were simulated on {name}");
            trials.push(Block::FoldedTable(summary, tables::trials(&layouts.trials)));
        }
    }
    page.section("What was tried", [Block::Table(counts), Block::List(remarks)].into_iter().chain(trials));
}

/// Adds the closing sections, with each system's flags and settings.
fn add_assumptions(page: &mut Page, notes: Vec<String>, warnings: Vec<String>, evaluation: &Evaluation) {
    let have_run = Vec::from_iter(evaluation.systems.iter().filter_map(|system| Some((system, system.figures()?))));
    let runs = Vec::from_iter(have_run.iter().map(|&(system, run)| (system.name.as_str(), run)));
    let mut blocks = vec![Block::Text(assumptions::LIMITS.into()), Block::List([notes, warnings].concat())];
    blocks.extend(assumptions::of_runs(&runs, true));
    page.section("Assumptions", blocks);

    let mut blocks = Vec::new();
    for (system, run) in have_run {
        let alone = if system.stands_alone { ", without a scenario" } else { "" };
        let summary = format!("The flags that repeat the run of {}{alone}", system.name);
        blocks.push(Block::FoldedCode(summary, flags(system)));
        blocks.extend(words::difference_from_run(system).map(Block::Text));
        blocks.push(assumptions::scenario(&system.name, &run.settings, &run.scenario));
    }
    page.section("Scenario", blocks);
}
