//! The rows of a CSV, as programs and spreadsheets save one.

use super::series::Refusal;
use flitwise_base::support::text::{bare_name, is_same_name};

const DELIMITERS: [u8; 3] = *b",;\t";

/// A heading and the rows under it. Titles, empty rows and rows that start with `#` are not in it.
pub struct Sheet {
    /// The names of the columns, as [`bare_name`] gives them.
    pub heading: Line,
    pub rows: Vec<Line>,
}

/// The cells of one row.
pub struct Line {
    /// Where the row is in the file, counted from 1.
    pub number: usize,
    pub cells: Vec<String>,
}

/// A space before a cell's quotes makes them part of the cell, and rccl-tests writes one.
fn unquoted(cell: &str) -> &str {
    cell.trim().trim_matches('"')
}

/// Whether the first cell of a row starts a comment or a Markdown fence. A spreadsheet's error, such as `#REF!`, does not.
fn starts_comment(cell: &str) -> bool {
    let is_error = cell == "#N/A" || cell.ends_with(['!', '?']) && !cell.contains(' ');
    cell.starts_with('#') && !is_error || cell.starts_with("```")
}

impl Sheet {
    /// Reads a text from the first line that names all of `columns`. There is no sheet if no line does.
    pub fn with_columns(text: &str, columns: &[&str]) -> Option<Result<Self, Refusal>> {
        let mut start = 0;
        for (lines_before, line) in text.split_inclusive('\n').enumerate() {
            for delimiter in DELIMITERS {
                let separator = char::from(delimiter);
                let is_named = |column: &&str| line.split(separator).any(|cell| is_same_name(unquoted(cell), column));
                if line.contains(separator) && columns.iter().all(is_named) {
                    return Some(Self::parse(&text[start..], lines_before, delimiter));
                }
            }
            start += line.len();
        }
        None
    }

    fn parse(text: &str, lines_before: usize, delimiter: u8) -> Result<Self, Refusal> {
        let number = |position: Option<&csv::Position>| lines_before + position.map_or(1, |own| own.line() as usize);
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
        let mut rows = Vec::new();
        for record in reader.into_records() {
            let record = record.map_err(|error| malformed(number(error.position())))?;
            let cells = Vec::from_iter(record.iter().map(|cell| unquoted(cell).to_owned()));
            let is_skipped = !rows.is_empty() && cells.first().is_some_and(|cell| starts_comment(cell));
            if !is_skipped && cells.iter().any(|cell| !cell.is_empty()) {
                rows.push(Line { number: number(record.position()), cells });
            }
        }
        if rows.is_empty() {
            return Err(malformed(number(None)));
        }
        let mut heading = rows.remove(0);
        // Files that were joined repeat their heading.
        rows.retain(|row| row.cells != heading.cells);
        for name in &mut heading.cells {
            *name = bare_name(name.trim_start_matches('#'));
        }
        Ok(Self { heading, rows })
    }

    /// The refusal of a sheet that has nothing to compare with.
    pub fn has_no_measurement(&self) -> Refusal {
        let cause = "the CSV has a heading, and no row of measurements under it";
        Refusal::new(Some(self.heading.number), cause, "add a row for each measured size above zero")
    }
}

/// The refusal of a row that does not have the heading's columns.
pub fn malformed(line: usize) -> Refusal {
    Refusal::new(Some(line), "the row is malformed", "give it a value for each column")
}
