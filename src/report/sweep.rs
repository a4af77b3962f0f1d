//! Renders a sweep's rows as CSV, as JSON and as a table.

pub mod answer;
pub mod columns;
pub mod curves;
mod knee;

use std::collections::BTreeSet;
use std::fmt;

use serde_json::{Map, Value, json};

use self::columns::FigureColumn;
use self::curves::Curves;
use super::format::{quantity, significant};
use super::grid::{Grid, wrapped, write_csv};
use crate::study::{Cell, PointStatus, RowDifference, SweepResults, SweepRow};

pub const DIFFERENCES: &str = "Other settings that differ between the rows";

/// A terminal shows at most this many rows.
const MAX_PRINTED_ROWS: usize = 100;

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

/// Lists each knee as the key along which it lies, the figure that bends there, and the values of its point.
pub fn json_knees(curves: &Curves) -> Vec<Value> {
    let knee = |row: &SweepRow| {
        let values = Map::from_iter(curves.sweep.keys.iter().cloned().zip(row.values.iter().map(|value| json!(value))));
        json!({ "key": curves.x_name(), "measure": curves.measure.column, "values": values })
    };
    curves.curves.iter().filter_map(|curve| curve.knee_row()).map(knee).collect()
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
pub fn grid(curves: &Curves, max_rows: usize) -> Grid {
    let sweep = curves.sweep;
    let knees = BTreeSet::from_iter(curves.curves.iter().filter_map(|curve| Some(curve.knee_row()?.point)));
    let is_filled = |column: &str| sweep.rows.iter().any(|row| *row.cell(column) != Cell::Empty);
    let figures = FigureColumn::shown(sweep);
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
        if knees.contains(&row.point) {
            cells[curves.x_key] += " (knee)";
        }
        cells.extend(figures.iter().map(|figure| quantity(figure.unit, figure.read(row))));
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
    let curves = Curves::of(sweep);
    writeln!(f, "{}.\n", wrapped(&answer::headline(&curves), ""))?;
    for line in answer::subject(sweep) {
        writeln!(f, "{}", wrapped(&line, "  "))?;
    }
    write!(f, "\n{}", grid(&curves, MAX_PRINTED_ROWS))?;
    for (index, finding) in answer::findings(&curves).iter().enumerate() {
        write!(f, "{}\n{}", if index == 0 { "\n" } else { "" }, wrapped(finding, "  "))?;
    }
    if !sweep.differences.is_empty() {
        write!(f, "\n\n{DIFFERENCES}\n{}", differences(sweep))?;
    }
    Ok(())
}
