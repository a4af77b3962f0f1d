//! The page of a sweep.

use super::chart::{Axis, Chart, Dot, Plot, Series};
use super::{Block, Page, assumptions, job};
use crate::report::sweep::answer;
use crate::report::sweep::columns::{FigureColumn, PRICE, STEP, TOKENS};
use crate::report::sweep::curves::{Curve, Curves};
use crate::report::sweep::{DIFFERENCES, differences, grid};
use crate::study::{SweepResults, SweepRow, Unit};

/// A chart shows at most this many curves.
const MAX_CURVES: usize = 12;
/// An axis is labelled with at most this many of its key's values.
const MAX_TICKS: usize = 16;
const MAX_TABLE_ROWS: usize = 2000;
const MAX_WARNINGS: usize = 100;

pub fn page(sweep: &SweepResults) -> Page {
    let curves = Curves::of(sweep);
    let mut page = Page::new("Sweep", answer::subject(sweep), answer::headline(&curves));
    page.findings = answer::findings(&curves);
    page.problems.extend_from_slice(sweep.problems());
    if sweep.missing() > 0 {
        page.problems.push(format!("{} points have not been run", sweep.missing()));
    }
    page.section("Result", [Block::Charts(charts(&curves))]);
    page.section("Points", [Block::Table(grid(&curves, MAX_TABLE_ROWS))]);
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

/// Draws the measure across the page, and then each other figure at half the width.
fn charts(curves: &Curves) -> Vec<Chart> {
    let mut charts = Vec::from_iter(against_key(curves, curves.measure).map(Chart::wide));
    if curves.is_batch_of_decode {
        let plot = job::decode_plot(series(curves, STEP, TOKENS), None);
        charts.insert(0, Chart::new(job::DECODE_TITLE, caption(curves, &value_labels(curves)), plot).wide());
    }
    let has_several_prices =
        |curve: &Curve| curve.points.windows(2).any(|pair| PRICE.read(pair[0].1) != PRICE.read(pair[1].1));
    if curves.measure == TOKENS && curves.curves.iter().any(has_several_prices) {
        let throughput = FigureColumn { column: "tokens_per_s", ..TOKENS };
        let plot = job::cost_plot(job::throughput_axis(), series(curves, PRICE, throughput));
        charts.push(Chart::new(job::COST_TITLE, caption(curves, &value_labels(curves)), plot).wide());
    }
    let others = FigureColumn::shown(curves.sweep).into_iter().filter(|&figure| figure != curves.measure);
    charts.extend(others.filter_map(|figure| against_key(curves, figure)));
    charts
}

/// Draws one figure against the key of the x axis, unless no point has it.
fn against_key(curves: &Curves, figure: FigureColumn) -> Option<Chart> {
    let figures = Vec::from_iter(curves.rows().filter_map(|row| figure.read(row)));
    if figures.is_empty() {
        return None;
    }
    let line = |curve: &Curve| {
        let dot = |&(position, row): &(f64, &SweepRow)| {
            let is_knee = figure == curves.measure && is_knee(curve, row);
            let label = if is_knee { "knee" } else { "" };
            let note = format!("{} = {}", curves.x_name(), row.values[curves.x_key]);
            Some(Dot { x: position, y: figure.read(row)?, label: label.into(), note, is_ringed: is_knee })
        };
        Series::new(if curve.name.is_empty() { figure.title } else { &curve.name }, curve.points.iter().filter_map(dot))
    };
    let series = curves.curves.iter().take(MAX_CURVES).map(line).collect();
    let y = Axis::new("", figure.unit).log(spans_decades(&figures));
    let plot = Plot::Dots { x: key_axis(curves), y, series, are_joined: true };
    Some(Chart::new(figure.title, caption(curves, ""), plot))
}

/// Returns an axis that is labelled with the key's values as the user wrote them.
fn key_axis(curves: &Curves) -> Axis {
    let positions = Vec::from_iter(curves.ticks.iter().map(|&(position, _)| position));
    let (min, max) = (positions[0], positions[positions.len() - 1]);
    let median = (positions[(positions.len() - 1) / 2] + positions[positions.len() / 2]) / 2.0;
    // The values are nearer to a geometric series than to an even one.
    let is_geometric = min > 0.0 && (median - (min * max).sqrt()).abs() < (median - (min + max) / 2.0).abs();
    let every = curves.ticks.len().div_ceil(MAX_TICKS);
    let ticks = curves.ticks.iter().step_by(every).map(|&(position, value)| (position, value.into())).collect();
    Axis { ticks, ..Axis::new(curves.x_name(), Unit::Count).log(curves.is_numeric && is_geometric) }
}

/// Places each point by two of its figures, and labels it with its value of the key.
fn series(curves: &Curves, x: FigureColumn, y: FigureColumn) -> Vec<Series<Dot>> {
    let line = |curve: &Curve| {
        let dot = |&(_, row): &(f64, &SweepRow)| {
            let label = row.values[curves.x_key].clone();
            let note = format!("{} = {label}", curves.x_name());
            Some(Dot { x: x.read(row)?, y: y.read(row)?, label, note, is_ringed: is_knee(curve, row) })
        };
        Series::new(&curve.name, curve.points.iter().filter_map(dot))
    };
    curves.curves.iter().take(MAX_CURVES).map(line).collect()
}

fn is_knee(curve: &Curve, row: &SweepRow) -> bool {
    curve.knee_row().is_some_and(|knee| knee.point == row.point)
}

fn value_labels(curves: &Curves) -> String {
    let has_knee = curves.curves.iter().any(|curve| curve.knee.is_some());
    let ring = if has_knee { " A ring marks a knee." } else { "" };
    format!("Each label is the point's {}.{ring}", curves.x_name())
}

fn caption(curves: &Curves, text: &str) -> String {
    match curves.curves.len() {
        0..=MAX_CURVES => text.into(),
        count => format!("{text} Only the first {MAX_CURVES} of {count} curves are shown."),
    }
}

/// Returns whether the numbers are best shown on a logarithmic axis.
fn spans_decades(numbers: &[f64]) -> bool {
    let min = numbers.iter().copied().fold(f64::INFINITY, f64::min);
    let max = numbers.iter().copied().fold(0.0, f64::max);
    min > 0.0 && max > 30.0 * min
}
