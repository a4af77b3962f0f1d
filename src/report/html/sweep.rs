//! The page of a sweep.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::support::text::list;

use super::chart::{Axis, Chart, Plot, Series};
use super::{Block, Page, assumptions};
use crate::report::format::{capitalised, time};
use crate::report::sweep::{DIFFERENCES, FIGURE_COLUMNS, FigureColumn, differences, grid};
use crate::scenario::title;
use crate::study::{Measure, PointStatus, SweepResults, SweepRow, Unit};

/// A chart shows at most this many lines.
const MAX_LINES: usize = 12;
const MAX_TABLE_ROWS: usize = 2000;
const MAX_WARNINGS: usize = 100;

pub fn page(sweep: &SweepResults) -> Page {
    let complete = Vec::from_iter(sweep.rows.iter().filter(|row| row.status == PointStatus::Ok));
    let mut page = summary_page(sweep, &complete);
    page.problems.extend_from_slice(sweep.problems());
    if sweep.missing() > 0 {
        page.problems.push(format!("{} points have not been run", sweep.missing()));
    }
    page.section("Result", [Block::Charts(charts(sweep, &complete))]);
    page.section("Points", [Block::Table(grid(sweep, MAX_TABLE_ROWS))]);
    page.section(DIFFERENCES, [Block::Table(differences(sweep))]);
    page.section(
        "Assumptions",
        [
            Block::Text(assumptions::LIMITS.into()),
            Block::List(sweep.warnings().iter().take(MAX_WARNINGS).cloned().collect()),
            assumptions::assumed(&[("at the first point", &sweep.settings)]),
        ],
    );
    let shared = if sweep.scenario.is_empty() { "# Every other key has its default.\n" } else { &sweep.scenario };
    page.section("Scenario", [Block::FoldedCode("The keys that all points share".into(), shared.into())]);
    page
}

/// Starts the page with its headline and findings. `complete` has the points that did all their work.
fn summary_page(sweep: &SweepResults, complete: &[&SweepRow]) -> Page {
    let all_have = |column| complete.iter().all(|row| row.cell(column).number().is_some());
    let (measure, column) = match Measure::for_settings(&sweep.settings) {
        Measure::Tail if all_have("latency_p99_ns") => (Measure::Tail, "latency_p99_ns"),
        Measure::Collective if all_have("collective_time_ns") => (Measure::Collective, "collective_time_ns"),
        _ => (Measure::Time, "completion_ns"),
    };
    let mut ranked = Vec::from_iter(complete.iter().filter_map(|&row| Some((row.cell(column).number()?, row))));
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let subject = format!("{} points over {}", sweep.rows.len() + sweep.missing(), sweep.keys.join(", "));
    let mut page = Page::new("Sweep", vec![subject], "No point did all its work".into());
    if let Some(&(min, best)) = ranked.first()
        && let Some(&(max, worst)) = ranked.last()
    {
        page.headline = format!("{} ranges from {} to {}", capitalised(measure.name()), time(min), time(max));
        page.findings.push(if min < max {
            format!("It is lowest with {}, and highest with {}.", label(sweep, best, None), label(sweep, worst, None))
        } else {
            "It is the same at every point.".into()
        });
    }
    if let Some(software) = sweep.differences.iter().find(|setting| setting.name == "software.profile") {
        page.findings
            .push(format!("The points do not pay for the same software: they have {}.", list(&software.values)));
    }
    if let others @ 1.. = sweep.rows.len() - complete.len() {
        page.findings
            .push(format!("The charts leave out {others} points that were refused or did not do all their work."));
    }
    page
}

/// Returns the values of a row's varied keys, without the key at `omitted`.
fn label(sweep: &SweepResults, row: &SweepRow, omitted: Option<usize>) -> String {
    let mut parts = Vec::new();
    for (index, (key, value)) in sweep.keys.iter().zip(&row.values).enumerate() {
        if Some(index) != omitted {
            parts.push(if key == "pod.fabric" { title(value).into() } else { format!("{key} = {value}") });
        }
    }
    parts.join(", ")
}

/// Draws a chart for each figure. Its x axis is the key with the most values, but not the fabric, since fabrics are
/// best told apart by colour.
fn charts(sweep: &SweepResults, complete: &[&SweepRow]) -> Vec<Chart> {
    let values = |key: usize| distinct(sweep.rows.iter().map(|row| row.values[key].clone()));
    let x_key = (0..sweep.keys.len()).max_by_key(|&key| (sweep.keys[key] != "pod.fabric", values(key).len()));
    let x_key = x_key.expect("a sweep varies a key");
    let ticks = values(x_key);
    let numbers: Option<Vec<f64>> =
        ticks.iter().map(|tick| tick.parse().ok().filter(|number: &f64| number.is_finite())).collect();
    let position = |index: usize| numbers.as_ref().map_or(index as f64, |numbers| numbers[index]);
    let positions = BTreeMap::from_iter(ticks.iter().enumerate().map(|(index, tick)| (tick, position(index))));
    let labels = Vec::from_iter(complete.iter().map(|row| label(sweep, row, Some(x_key))));
    let lines = distinct(labels.iter().cloned());
    let caption = match lines.len() {
        0..=MAX_LINES => String::new(),
        count => format!("Only the first {MAX_LINES} of {count} lines are shown."),
    };

    let chart = |&FigureColumn { title, column, unit }: &FigureColumn| {
        let line = |name: &String| {
            let rows = complete.iter().zip(&labels).filter(|(_, label)| *label == name);
            let mut points =
                Vec::from_iter(rows.map(|(row, _)| (positions[&row.values[x_key]], row.cell(column).number())));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Series::new(if name.is_empty() { title } else { name }, points)
        };
        let figures = Vec::from_iter(complete.iter().filter_map(|row| row.cell(column).number()));
        let x = Axis::new(&sweep.keys[x_key], Unit::Count);
        let x = match &numbers {
            Some(numbers) => x.log(spans_decades(numbers)),
            None => Axis { labels: ticks.clone(), ..x },
        };
        let y = Axis::new("", unit).log(spans_decades(&figures));
        (!figures.is_empty())
            .then(|| Chart::new(title, &caption, Plot::curves(x, y, lines.iter().take(MAX_LINES).map(line))))
    };
    FIGURE_COLUMNS.iter().filter_map(chart).collect()
}

/// Returns whether the numbers are best shown on a logarithmic axis.
fn spans_decades(numbers: &[f64]) -> bool {
    let min = numbers.iter().copied().fold(f64::INFINITY, f64::min);
    let max = numbers.iter().copied().fold(0.0, f64::max);
    min > 0.0 && max > 30.0 * min
}

/// Returns each text once, in the order of its first mention.
fn distinct(texts: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    texts.filter(|text| seen.insert(text.clone())).collect()
}
