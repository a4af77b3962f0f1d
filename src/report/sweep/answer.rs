//! The sentences with which a sweep's report opens: what was swept, and what came of it.

use flitwise_base::support::text::{counted, list};

use super::columns::{FigureColumn, TOKENS};
use super::curves::{Curve, Curves, label};
use crate::report::format::{dollars, quantity};
use crate::study::{Measure, PointStatus, SweepResults, SweepRow};

/// The findings describe at most this many curves.
const MAX_DESCRIBED_CURVES: usize = 6;
/// A point is nearly as good as the best if it has this share of the best one's performance.
const NEARLY_BEST: f64 = 0.95;

/// Says how many points the sweep has, and then what its first point simulates.
pub fn subject(sweep: &SweepResults) -> Vec<String> {
    let mut opening = format!("{} over {}", counted(sweep.rows.len() + sweep.missing(), "point"), list(&sweep.keys));
    let first = sweep.rows.iter().find(|row| row.status != PointStatus::Refused);
    if let Some(first) = first.filter(|_| !sweep.heading.is_empty()) {
        opening += &format!(". The point with {} is:", label(sweep, first, None));
    }
    [opening].into_iter().chain(sweep.heading.iter().cloned()).collect()
}

/// Gives the answer in one sentence, without its full stop.
pub fn headline(curves: &Curves) -> String {
    let measure = curves.measure;
    let Some([(min, lowest), (max, highest)]) = extremes(measure, curves.rows()) else {
        return "No point did all its work".into();
    };
    let name = name(measure);
    let with = |row| label(curves.sweep, row, None);
    if curves.rows().count() == 1 {
        return format!("{name} is {} with {}, the only point with a result", amount(measure, min), with(lowest));
    }
    if Measure::order(min, max).is_eq() {
        let about = if min < max { "about " } else { "" };
        let is_complete = curves.rows().count() == curves.sweep.rows.len() + curves.sweep.missing();
        let scope = if is_complete { "" } else { " that has a result" };
        return format!("{name} is {about}{} at every point{scope}", amount(measure, min));
    }
    let range = format!("{name} ranges from {} to {}", quantity(measure.unit, Some(min)), amount(measure, max));
    if let Some(knee) = curves.only_knee() {
        return format!("{range}, with a knee at {}", with(knee));
    }
    if measure == TOKENS {
        format!("{range}, and is highest with {}", with(highest))
    } else {
        format!("{range}, and is lowest with {}", with(lowest))
    }
}

/// Lists the further findings, each in whole sentences.
pub fn findings(curves: &Curves) -> Vec<String> {
    let sweep = curves.sweep;
    let mut findings = Vec::new();
    let with = |row| label(sweep, row, None);
    if let Some([(min, lowest), (max, highest)]) = extremes(curves.measure, curves.rows())
        && Measure::order(min, max).is_ne()
    {
        let name = name(curves.measure);
        // A headline without a knee has already named the best point.
        findings.push(match (curves.only_knee(), curves.measure == TOKENS) {
            (Some(_), _) => format!("{name} is lowest with {}, and highest with {}.", with(lowest), with(highest)),
            (None, true) => format!("{name} is lowest with {}.", with(lowest)),
            (None, false) => format!("{name} is highest with {}.", with(highest)),
        });
        let long_curves = Vec::from_iter(curves.curves.iter().filter(|curve| curve.points.len() > 2));
        if curves.is_numeric {
            findings.extend(long_curves.iter().take(MAX_DESCRIBED_CURVES).map(|curve| describe(curves, curve)));
        }
        if curves.is_numeric && long_curves.len() > MAX_DESCRIBED_CURVES {
            let others = counted(long_curves.len() - MAX_DESCRIBED_CURVES, "more curve");
            findings.push(format!("The sweep has {others}. The JSON lists every knee."));
        }
    }
    let cost = FigureColumn { column: "usd_per_million_tokens", ..TOKENS };
    if let Some([(min, cheapest), (max, _)]) = extremes(cost, curves.rows())
        && Measure::order(min, max).is_ne()
    {
        let (min, max) = (dollars(min), dollars(max));
        findings.push(format!("A million tokens cost from {min} to {max}, and least with {}.", with(cheapest)));
    }
    if let Some(software) = sweep.differences.iter().find(|setting| setting.name == "software.profile") {
        findings.push(format!("The points do not pay for the same software: they have {}.", list(&software.values)));
    }
    if let others @ 1.. = sweep.rows.len() - curves.rows().count() {
        let verb =
            if others == 1 { "was refused or did not do all its" } else { "were refused or did not do all their" };
        findings.push(format!("This leaves out {} that {verb} work.", counted(others, "point")));
    }
    findings
}

/// Says where a curve has its knee, and from where on it is nearly at its best.
fn describe(curves: &Curves, curve: &Curve) -> String {
    let measure = curves.measure;
    let value = |index: usize| measure.read(curve.points[index].1).unwrap_or(f64::NAN);
    let x = |index: usize| &curve.points[index].1.values[curves.x_key];
    let last = curve.points.len() - 1;
    let key = curves.x_name();
    let mut text = if curve.name.is_empty() { "The curve".into() } else { format!("The curve of {}", curve.name) };
    text += &match curve.knee {
        Some(knee) => format!(
            " has its knee at {key} = {}. It {} from {} to {}, and then {} from there to {}.",
            x(knee),
            change(value(0), value(knee)),
            x(0),
            x(knee),
            change(value(knee), value(last)),
            x(last)
        ),
        None => format!(" has no knee between {key} = {} and {}.", x(0), x(last)),
    };

    let performance = |index: usize| if measure == TOKENS { value(index) } else { 1.0 / value(index) };
    let best = (0..=last).map(performance).fold(0.0, f64::max);
    let least = (0..=last).find(|&index| performance(index) >= NEARLY_BEST * best);
    if let Some(least) = least.filter(|&least| 0 < least && least < last) {
        text +=
            &format!(" The least value that keeps {}% of its best performance is {}.", 100.0 * NEARLY_BEST, x(least));
    }
    text
}

/// Describes the change from one figure to another with a verb.
fn change(from: f64, to: f64) -> String {
    match Measure::order(from, to) {
        std::cmp::Ordering::Equal => "stays level".into(),
        _ if to >= 3.0 * from && from > 0.0 => format!("grows {:.1} times", to / from),
        _ if to > from => format!("rises by {:.0}%", 100.0 * (to / from - 1.0)),
        _ => format!("falls by {:.0}%", 100.0 * (1.0 - to / from)),
    }
}

/// Returns the lowest and the highest figure, each with the first row that has it.
fn extremes<'a>(figure: FigureColumn, rows: impl Iterator<Item = &'a SweepRow>) -> Option<[(f64, &'a SweepRow); 2]> {
    let figures = Vec::from_iter(rows.filter_map(|row| Some((figure.read(row)?, row))));
    let lowest = figures.iter().min_by(|a, b| a.0.total_cmp(&b.0))?;
    let highest = figures.iter().min_by(|a, b| b.0.total_cmp(&a.0))?;
    Some([*lowest, *highest])
}

fn name(measure: FigureColumn) -> &'static str {
    if measure == TOKENS { "Throughput for each accelerator" } else { measure.title }
}

fn amount(measure: FigureColumn, value: f64) -> String {
    let suffix = if measure == TOKENS { " tokens a second" } else { "" };
    quantity(measure.unit, Some(value)) + suffix
}
