//! Reads the rows of a CSV file, as programs and spreadsheets save one.

use flitwise_base::config::Diagnostic;
use flitwise_base::support::text::{bare_name, is_same_name};

use super::diagnostics::refusal;

const DELIMITERS: [u8; 3] = *b",;\t";

/// A heading and the rows under it. Titles, empty rows and rows that start with `#` are not in it.
pub struct CsvFile {
    /// The names of the columns, as [`bare_name`] gives them.
    pub heading: CsvRow,
    pub rows: Vec<CsvRow>,
}

/// The cells of one row.
pub struct CsvRow {
    /// Where the row is in the file, counted from 1.
    pub number: usize,
    pub cells: Vec<String>,
}

/// Removes the quotes around a cell. A space before the quotes, which rccl-tests writes, makes them part of the cell.
fn unquoted(cell: &str) -> &str {
    cell.trim().trim_matches('"')
}

/// Returns whether the first cell of a row starts a comment or a Markdown fence. A spreadsheet's error, such as
/// `#REF!`, does not.
fn starts_comment(cell: &str) -> bool {
    let is_error = cell == "#N/A" || cell.ends_with(['!', '?']) && !cell.contains(' ');
    cell.starts_with('#') && !is_error || cell.starts_with("```")
}

impl CsvFile {
    /// Reads a text from the first line that names all of `columns`. Returns `None` if no line does.
    pub fn with_columns(text: &str, columns: &[&str]) -> Option<Result<Self, Diagnostic>> {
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

    fn parse(text: &str, lines_before: usize, delimiter: u8) -> Result<Self, Diagnostic> {
        let number =
            |position: Option<&csv::Position>| lines_before + position.map_or(1, |position| position.line() as usize);
        let mut builder = csv::ReaderBuilder::new();
        let reader = builder.delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
        let mut rows = Vec::new();
        for record in reader.into_records() {
            let record = record.map_err(|error| malformed(number(error.position())))?;
            let cells = Vec::from_iter(record.iter().map(|cell| unquoted(cell).to_owned()));
            let is_skipped = !rows.is_empty() && cells.first().is_some_and(|cell| starts_comment(cell));
            if !is_skipped && cells.iter().any(|cell| !cell.is_empty()) {
                rows.push(CsvRow { number: number(record.position()), cells });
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

    /// Returns the refusal of a file that has nothing to compare with.
    pub fn has_no_measurement(&self) -> Diagnostic {
        let cause = "the CSV has a heading, and no row of measurements under it";
        refusal(Some(self.heading.number), cause, "add a row for each measured size above zero")
    }
}

/// Returns the refusal of a row that does not have the heading's columns.
pub fn malformed(line: usize) -> Diagnostic {
    refusal(Some(line), "the row is malformed", "give it a value for each column")
}
