//! Renders a sweep's rows as CSV, as JSON and as a table.

use std::fmt;

use serde_json::{Map, Value, json};

use super::format::{quantity, significant};
use super::grid::{Grid, write_csv};
use crate::study::{Cell, PointStatus, RowDifference, SweepResults, SweepRow, Unit};

pub const DIFFERENCES: &str = "Other settings that differ between the rows";

/// A terminal shows at most this many rows.
const MAX_PRINTED_ROWS: usize = 100;

/// A column of numbers that tables and charts show.
pub struct FigureColumn {
    pub title: &'static str,
    pub column: &'static str,
    pub unit: Unit,
}

pub const FIGURE_COLUMNS: [FigureColumn; 7] = [
    FigureColumn { title: "Time", column: "completion_ns", unit: Unit::Ns },
    FigureColumn { title: "Time of a collective", column: "collective_time_ns", unit: Unit::Ns },
    FigureColumn { title: "Goodput of a sender", column: "goodput_gbps", unit: Unit::Gbps },
    FigureColumn { title: "Load carried", column: "carried_load", unit: Unit::Share },
    FigureColumn { title: "P50 latency", column: "latency_p50_ns", unit: Unit::Ns },
    FigureColumn { title: "P99 latency", column: "latency_p99_ns", unit: Unit::Ns },
    FigureColumn { title: "P99.9 latency", column: "latency_p999_ns", unit: Unit::Ns },
];

/// The title and the name of each other column that a table shows, if any row has a value in it.
const OTHER_COLUMNS: [(&str, &str); 5] = [
    ("Bus bandwidth", "busbw_gbytes_per_s"),
    ("Algorithm", "algorithm"),
    ("Layout", "layout"),
    ("Software", "software"),
    ("Bottleneck", "bottleneck"),
];

/// Returns the names of the columns of results. `fidelity` is left out if it already has a column as a varied key.
fn result_columns(sweep: &SweepResults) -> Vec<&'static str> {
    SweepRow::columns().filter(|name| sweep.keys.iter().all(|key| key != name)).collect()
}

pub fn json_rows(sweep: &SweepResults) -> Vec<Map<String, Value>> {
    let columns = result_columns(sweep);
    let object = |row: &SweepRow| {
        let mut object = Map::from_iter(sweep.keys.iter().cloned().zip(row.values.iter().map(|value| json!(value))));
        object.insert("status".into(), row.status.name().into());
        object.extend(columns.iter().map(|&name| (name.into(), json!(row.cell(name)))));
        object
    };
    sweep.rows.iter().map(object).collect()
}

pub fn csv(sweep: &SweepResults) -> String {
    let columns = result_columns(sweep);
    let header = sweep.keys.iter().cloned().chain(["status"].iter().chain(&columns).map(|&name| name.into())).collect();
    let cells = |row: &SweepRow| {
        let results = columns.iter().map(|name| row.cell(name).to_string());
        row.values.iter().cloned().chain([row.status.name().into()]).chain(results).collect()
    };
    write_csv([header].into_iter().chain(sweep.rows.iter().map(cells)))
}

/// Builds a table of the first `max_rows` rows. The CSV has all of them.
pub fn grid(sweep: &SweepResults, max_rows: usize) -> Grid {
    let is_filled = |column: &str| sweep.rows.iter().any(|row| *row.cell(column) != Cell::Empty);
    let figures = Vec::from_iter(FIGURE_COLUMNS.iter().filter(|figure| is_filled(figure.column)));
    let mut others = Vec::from_iter(OTHER_COLUMNS.into_iter().filter(|(_, column)| is_filled(column)));
    let has_flow = sweep.rows.iter().any(|row| row.cell("fidelity").to_string() == "flow");
    if has_flow && sweep.keys.iter().all(|key| key != "fidelity") {
        others.push(("Fidelity", "fidelity"));
    }
    let mut header = sweep.keys.clone();
    header.extend(figures.iter().map(|figure| figure.title.into()));
    header.extend(others.iter().map(|&(title, _)| title.into()));
    header.push("Status".into());

    let mut grid = Grid { rows: vec![header], is_prose: false };
    for row in sweep.rows.iter().take(max_rows) {
        let mut cells = row.values.clone();
        cells.extend(figures.iter().map(|figure| quantity(figure.unit, row.cell(figure.column).number())));
        cells.extend(others.iter().map(|&(_, column)| match (column, row.cell(column)) {
            ("software", Cell::Empty) if row.status != PointStatus::Refused => "none".into(),
            (_, Cell::Empty) => "-".into(),
            (_, cell) => cell.number().map_or_else(|| cell.to_string(), |rate| format!("{} GB/s", significant(rate))),
        }));
        cells.push(row.status.name().into());
        grid.rows.push(cells);
    }
    if sweep.rows.len() > max_rows {
        grid.section(format!("and {} more", sweep.rows.len() - max_rows));
    }
    grid
}

pub fn differences(sweep: &SweepResults) -> Grid {
    let mut grid = Grid::new("Setting", ["Values"]).prose();
    for RowDifference { name, values, has_more, .. } in &sweep.differences {
        grid.row(name, [values.join(", ") + if *has_more { " and others" } else { "" }]);
    }
    grid
}

pub fn render(sweep: &SweepResults, f: &mut fmt::Formatter) -> fmt::Result {
    write!(f, "{}", grid(sweep, MAX_PRINTED_ROWS))?;
    if !sweep.differences.is_empty() {
        write!(f, "\n\n{DIFFERENCES}\n{}", differences(sweep))?;
    }
    Ok(())
}
