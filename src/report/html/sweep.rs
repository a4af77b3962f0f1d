//! The page of a sweep.

use std::collections::{BTreeMap, BTreeSet};

use super::chart::{Axis, Chart, Plot, Series};
use super::{Block, Page, assumptions};
use crate::report::format::{capitalised, time};
use crate::report::sweep::{DIFFERENCES, FIGURES, Figure, differences, grid};
use crate::scenario::title;
use crate::study::{Measure, SweepResults, SweepRow, Unit};
use flitwise_base::support::text::list;

const MAX_LINES: usize = 12;
const MAX_TABLE_ROWS: usize = 2000;

pub fn page(sweep: &SweepResults) -> Page {
    let whole = Vec::from_iter(sweep.rows.iter().filter(|row| row.status == "ok"));
    let mut page = opening(sweep, &whole);
    page.problems.extend_from_slice(sweep.problems());
    if sweep.missing() > 0 {
        page.problems.push(format!("{} points have not been run", sweep.missing()));
    }
    page.section("Result", [Block::Charts(charts(sweep, &whole))]);
    page.section("Points", [Block::Table(grid(sweep, MAX_TABLE_ROWS))]);
    page.section(DIFFERENCES, [Block::Table(differences(sweep))]);
    page.section(
        "Assumptions",
        [
            Block::Text(assumptions::LIMITS.into()),
            Block::List(sweep.warnings().iter().take(100).cloned().collect()),
            assumptions::assumed(&[("at the first point", &sweep.settings)]),
        ],
    );
    let shared = if sweep.scenario.is_empty() { "# Every other key has its default.\n" } else { &sweep.scenario };
    page.section("Scenario", [Block::FoldedCode("The keys that all points share".into(), shared.into())]);
    page
}

/// The headline and the finding. `whole` has the points that did all their work.
fn opening(sweep: &SweepResults, whole: &[&SweepRow]) -> Page {
    let all_have = |column| whole.iter().all(|row| row.cell(column).number().is_some());
    let (measure, column) = match Measure::for_settings(&sweep.settings) {
        Measure::Tail if all_have("latency_p99_ns") => (Measure::Tail, "latency_p99_ns"),
        Measure::Collective if all_have("collective_time_ns") => (Measure::Collective, "collective_time_ns"),
        _ => (Measure::Time, "completion_ns"),
    };
    let mut ranked = Vec::from_iter(whole.iter().filter_map(|&row| Some((row.cell(column).number()?, row))));
    ranked.sort_by(|a, b| a.0.total_cmp(&b.0));
    let subject = format!("{} points over {}", sweep.rows.len() + sweep.missing(), sweep.keys.join(", "));
    let mut page = Page::new("Sweep", vec![subject], "No point did all its work".into());
    if let Some((&(least, best), &(most, worst))) = ranked.first().zip(ranked.last()) {
        page.headline = format!("{} runs from {} to {}", capitalised(measure.name()), time(least), time(most));
        page.findings.push(match least < most {
            true => {
                format!("It is least with {}, and most with {}.", label(sweep, best, None), label(sweep, worst, None))
            }
            false => "It is the same at every point.".into(),
        });
    }
    if let Some(software) = sweep.differences.iter().find(|setting| setting.name == "software.profile") {
        page.findings
            .push(format!("The points do not pay for the same software: they have {}.", list(&software.values)));
    }
    if let others @ 1.. = sweep.rows.len() - whole.len() {
        page.findings
            .push(format!("The charts leave out {others} points that were refused or did not do all their work."));
    }
    page
}

/// The values of a row's varied keys, without the key at `omitted`.
fn label(sweep: &SweepResults, row: &SweepRow, omitted: Option<usize>) -> String {
    let mut parts = Vec::new();
    for (place, (key, value)) in sweep.keys.iter().zip(&row.values).enumerate() {
        if Some(place) != omitted {
            parts.push(if key == "pod.fabric" { title(value).into() } else { format!("{key} = {value}") });
        }
    }
    parts.join(", ")
}

/// A chart for each figure, along the key that has the most values. Fabrics are best told apart by colour.
fn charts(sweep: &SweepResults, whole: &[&SweepRow]) -> Vec<Chart> {
    let values = |key: usize| distinct(sweep.rows.iter().map(|row| row.values[key].clone()));
    let across = (0..sweep.keys.len()).max_by_key(|&key| (sweep.keys[key] != "pod.fabric", values(key).len()));
    let across = across.expect("a sweep varies a key");
    let ticks = values(across);
    let numbers: Option<Vec<f64>> =
        ticks.iter().map(|tick| tick.parse().ok().filter(|number: &f64| number.is_finite())).collect();
    let position = |place: usize| numbers.as_ref().map_or(place as f64, |numbers| numbers[place]);
    let positions = BTreeMap::from_iter(ticks.iter().enumerate().map(|(place, tick)| (tick, position(place))));
    let labels = Vec::from_iter(whole.iter().map(|row| label(sweep, row, Some(across))));
    let lines = distinct(labels.iter().cloned());
    let caption = match lines.len() {
        0..=MAX_LINES => String::new(),
        all => format!("The first {MAX_LINES} of {all} lines."),
    };

    let chart = |&Figure { title, column, unit }: &Figure| {
        let line = |name: &String| {
            let rows = whole.iter().zip(&labels).filter(|(_, label)| *label == name);
            let mut points =
                Vec::from_iter(rows.map(|(row, _)| (positions[&row.values[across]], row.cell(column).number())));
            points.sort_by(|a, b| a.0.total_cmp(&b.0));
            Series::new(if name.is_empty() { title } else { name }, points)
        };
        let figures = Vec::from_iter(whole.iter().filter_map(|row| row.cell(column).number()));
        let x = Axis::new(&sweep.keys[across], Unit::Count);
        let x = match &numbers {
            Some(numbers) => x.log(spans_decades(numbers)),
            None => Axis { labels: ticks.clone(), ..x },
        };
        let y = Axis::new("", unit).log(spans_decades(&figures));
        (!figures.is_empty())
            .then(|| Chart::new(title, &caption, Plot::curves(x, y, lines.iter().take(MAX_LINES).map(line))))
    };
    FIGURES.iter().filter_map(chart).collect()
}

/// Whether the numbers are best shown on a logarithmic axis.
fn spans_decades(numbers: &[f64]) -> bool {
    let least = numbers.iter().copied().fold(f64::INFINITY, f64::min);
    let most = numbers.iter().copied().fold(0.0, f64::max);
    least > 0.0 && most > 30.0 * least
}

/// Each text once, in the order of its first mention.
fn distinct(all: impl Iterator<Item = String>) -> Vec<String> {
    let mut seen = BTreeSet::new();
    all.filter(|text| seen.insert(text.clone())).collect()
}
