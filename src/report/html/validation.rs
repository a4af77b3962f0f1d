//! The page of a validation.

use serde_json::Value;

use super::chart::{Axis, Chart, Plot, Series};
use super::{Block, Page, assumptions};
use crate::report::validation::{errors, percent, title};
use crate::study::{BANDS, Unit, Validation};

pub fn page(validation @ Validation { bands, series, profile, settings, .. }: &Validation) -> Page {
    let known = || BANDS.iter().zip(bands).filter(|(_, band)| band.points > 0).map(|((name, _), band)| (name, band));
    let medians = Vec::from_iter(
        known().map(|(name, band)| format!("{} {}", percent(band.median_error), name.replace("2 to", "from 2 to"))),
    );
    let headline = if medians.is_empty() {
        "No point could be simulated".into()
    } else {
        format!("The median error is {}", medians.join(", "))
    };
    let points: usize = bands.iter().map(|band| band.points).sum();
    let mut page = Page::new(
        "Validation",
        vec![format!("{points} measured times of collectives, in {} series", series.len())],
        headline,
    );
    page.finding.extend(known().map(|(name, band)| {
        format!(
            "Sizes {}: nine in ten of {} points are within {}, and the worst is {} off.",
            name.replace("2 to", "from 2 to"),
            band.points,
            percent(band.p90_error),
            percent(band.max_error)
        )
    }));
    page.finding.extend(profile.iter().map(|_| "The software profile was fitted to these same points.".into()));
    page.problems = validation.problems().into();

    let charts = series.iter().map(|own| {
        let line = |name, micros: &dyn Fn(usize) -> f64| {
            Series::new(
                name,
                own.points
                    .iter()
                    .enumerate()
                    .map(|(index, point)| (point.size_bytes.max(1) as f64, Some(1e3 * micros(index)))),
            )
        };
        let lines = [
            line("measured", &|index| own.points[index].measured_us),
            line("simulated", &|index| own.points[index].simulated_us),
        ];
        Chart::new(
            title(own),
            format!("{}, on {}", own.source, own.pod),
            Plot::curves(Axis::new("size", Unit::Bytes).log(true), Axis::new("time", Unit::Ns).log(true), lines),
        )
    });
    page.section("Median absolute error", [Block::Table(errors(validation))]);
    page.section("Simulated against measured", [Block::Charts(charts.collect())]);
    let columns = Vec::from_iter(settings.iter().map(|(name, own)| (&**name, &own[..])));
    page.section("Assumptions", [Block::List(validation.warnings().into()), assumptions::assumed(&columns)]);
    let fitted = profile.iter().map(|profile| Block::FoldedCode("The fitted profile".into(), profile.clone()));
    page.section(
        "Scenario",
        fitted.chain(columns.iter().map(|(name, own)| assumptions::scenario(name, own, &Value::Null))),
    );
    page
}
