//! The page of a validation.

use serde_json::Value;

use super::chart::{Axis, Chart, Plot, Series};
use super::{Block, Page, assumptions};
use crate::report::validation::{errors, percent, title};
use crate::study::{BANDS, SeriesErrors, Unit, Validation};

pub fn page(validation: &Validation) -> Page {
    let Validation { bands, series, profile, settings, .. } = validation;
    let mut medians = Vec::new();
    let mut findings = Vec::new();
    for (band, errors) in BANDS.iter().zip(bands).filter(|(_, errors)| errors.points > 0) {
        medians.push(format!("{} {}", percent(errors.median_error), band.phrase));
        findings.push(format!(
            "Sizes {}: nine in ten of {} points are within {}, and the worst is {} off.",
            band.phrase,
            errors.points,
            percent(errors.p90_error),
            percent(errors.max_error)
        ));
    }
    if profile.is_some() {
        findings.push("The software profile was fitted to these same points.".into());
    }
    let headline = if medians.is_empty() {
        "No point could be simulated".into()
    } else {
        format!("The median error is {}", medians.join(", "))
    };
    let points: usize = bands.iter().map(|band| band.points).sum();
    let subject = format!("{points} measured times of collectives, in {} series", series.len());
    let mut page = Page::new("Validation", vec![subject], headline);
    page.findings = findings;
    page.problems = validation.problems().into();

    page.section("Median absolute error", [Block::Table(errors(validation))]);
    page.section("Simulated against measured", [Block::Charts(series.iter().map(chart).collect())]);
    let columns = Vec::from_iter(settings.iter().map(|(pod, settings)| (&**pod, &settings[..])));
    page.section("Assumptions", [Block::List(validation.warnings().into()), assumptions::assumed(&columns)]);
    let mut scenarios = Vec::new();
    if let Some(profile) = profile {
        scenarios.push(Block::FoldedCode("The fitted profile".into(), profile.clone()));
    }
    scenarios.extend(columns.iter().map(|(pod, settings)| assumptions::scenario(pod, settings, &Value::Null)));
    page.section("Scenario", scenarios);
    page
}

/// Draws the measured and the simulated times of one series against size.
fn chart(series: &SeriesErrors) -> Chart {
    let plotted = |size_bytes: u64, micros: f64| (size_bytes.max(1) as f64, Some(1e3 * micros));
    let measured = series.points.iter().map(|point| plotted(point.size_bytes, point.measured_us));
    let simulated = series.points.iter().map(|point| plotted(point.size_bytes, point.simulated_us));
    let lines = [Series::new("measured", measured), Series::new("simulated", simulated)];
    let plot = Plot::curves(Axis::new("size", Unit::Bytes).log(true), Axis::new("time", Unit::Ns).log(true), lines);
    Chart::new(title(series), format!("{}, on {}", series.source, series.pod), plot)
}
