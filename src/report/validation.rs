//! Renders a validation as a table.

use flitwise_base::support::text::printable;

use super::grid::Grid;
use crate::study::{BANDS, SeriesErrors, Validation};

pub fn percent(error: Option<f64>) -> String {
    error.map_or("-".into(), |error| format!("{:.1}%", 100.0 * error))
}

/// Names a series, as in `8 x H100, all-reduce, ring, NCCL_ALGO=Ring`.
pub fn title(series: &SeriesErrors) -> String {
    let gpu = if series.system.is_empty() { "GPU" } else { &series.system };
    let mut title = format!("{} x {gpu}", series.gpus);
    if let Some(hosts @ 2..) = series.hosts {
        title += &format!(" on {hosts} hosts");
    }
    if series.pods > 1 && Some(series.pods) != series.hosts {
        title += &format!(" in {} pods", series.pods);
    }
    title += &format!(", {}, {}", series.collective.name(), series.algorithm);
    for condition in &series.conditions {
        title += &format!(", {condition}");
    }
    title
}

/// Shortens an address to its first two parts, which on GitHub are the owner and the repository.
fn short_source(source: &str) -> String {
    let address = source.trim_start_matches("https://").trim_start_matches("github.com/");
    if address == source { source.into() } else { Vec::from_iter(address.split('/').take(2)).join("/") }
}

/// Builds a table of the median errors of each series, followed by the errors of all series together.
pub fn errors(Validation { bands, series, .. }: &Validation) -> Grid {
    let mut grid = Grid::default();
    let mut row =
        |label: String, cells: [String; 3], source: &str| grid.row(label, cells.into_iter().chain([source.into()]));
    row(String::new(), BANDS.map(|band| band.name.into()), "");
    for series in series {
        let medians = series.bands.map(|band| percent(band.median_error));
        let source = format!("{}, on {}", short_source(&series.source), series.pod);
        row(printable(&title(series)), medians, &printable(&source));
    }
    row(String::new(), Default::default(), "");
    row("All: median".into(), bands.map(|band| percent(band.median_error)), "");
    row("  90th percentile".into(), bands.map(|band| percent(band.p90_error)), "");
    row("  worst".into(), bands.map(|band| percent(band.max_error)), "");
    row("  points".into(), bands.map(|band| band.points.to_string()), "");
    grid
}

/// Renders the table. After a fit, it renders the fitted profile, with the table as a comment.
pub fn render(validation @ Validation { profile, .. }: &Validation) -> String {
    let text = format!("Median absolute error of simulated against measured time\n\n{}", errors(validation));
    match profile {
        None => text,
        Some(profile) => {
            let comments: String = text.lines().map(|line| format!("# {line}").trim_end().to_owned() + "\n").collect();
            format!("# A software profile, fitted to these measurements.\n#\n{comments}\n{profile}")
        }
    }
}
