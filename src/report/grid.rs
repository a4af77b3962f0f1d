//! A table of text, for a terminal, a page or a spreadsheet.

use std::fmt;

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};
use flitwise_base::support::text::printable;
use textwrap::{WordSeparator, WordSplitter};

/// A table of text whose first row is its header.
///
/// The first cell of a row is its label. An indented label belongs to the row above it, and a row of only one cell is
/// the title of a section.
#[derive(Clone, Debug, Default)]
pub struct Grid {
    pub rows: Vec<Vec<String>>,
    /// Whether the cells hold words, which are aligned left and wrapped. Otherwise they hold figures, aligned right.
    pub is_prose: bool,
}

/// The number of terminal columns that prose may fill.
const WIDTH: usize = 132;

impl Grid {
    pub fn new<T: Into<String>>(corner: &str, header: impl IntoIterator<Item = T>) -> Self {
        let mut grid = Self::default();
        grid.row(corner, header);
        grid
    }

    #[must_use]
    pub fn prose(self) -> Self {
        Self { is_prose: true, ..self }
    }

    pub fn row<T: Into<String>>(&mut self, label: impl Into<String>, cells: impl IntoIterator<Item = T>) {
        self.rows.push([label.into()].into_iter().chain(cells.into_iter().map(Into::into)).collect());
    }

    pub fn section(&mut self, title: impl Into<String>) {
        self.rows.push(vec![title.into()]);
    }

    /// Returns whether the table has any row below its header.
    pub fn has_body(&self) -> bool {
        self.rows.len() > 1
    }

    pub fn to_csv(&self) -> String {
        write_csv(self.rows.iter().cloned())
    }
}

/// Writes rows as CSV. A cell that a spreadsheet would run as a formula gets a leading apostrophe.
pub fn write_csv(rows: impl Iterator<Item = Vec<String>>) -> String {
    let escape = |cell: String| {
        let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
        let looks_like_formula =
            cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r', '\n']);
        if looks_like_formula && !is_number { format!("'{cell}") } else { cell }
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.into_iter().map(escape)).expect("the rows of a CSV file are equally long");
    }
    String::from_utf8(writer.into_inner().unwrap_or_default()).expect("every cell is text")
}

impl fmt::Display for Grid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let mut table = Table::new();
        table.load_style(presets::NOTHING);
        if self.is_prose {
            table.set_content_arrangement(ContentArrangement::Dynamic).set_width(WIDTH as u16);
        }
        for row in &self.rows {
            if row.len() == 1 {
                table.add_row([""]);
            }
            table.add_row(row.iter().map(|cell| printable(cell)));
        }
        for (index, column) in table.column_iter_mut().enumerate() {
            column.set_padding((if index == 0 { 0 } else { 2 }, 0));
            let is_text = index == 0 || self.is_prose;
            column.set_cell_alignment(if is_text { CellAlignment::Left } else { CellAlignment::Right });
        }
        f.write_str(&table.trim_fmt())
    }
}

/// Breaks a paragraph into lines for a terminal, with `indent` before every line but the first.
pub fn wrapped(text: &str, indent: &str) -> String {
    // `printable` limits the length of its text, so it is applied to each word and not to the paragraph.
    let text = Vec::from_iter(text.split(' ').map(printable)).join(" ");
    // Names such as `all-reduce` and long paths stay in one piece.
    let options = textwrap::Options::new(WIDTH)
        .subsequent_indent(indent)
        .word_separator(WordSeparator::AsciiSpace)
        .word_splitter(WordSplitter::NoHyphenation)
        .break_words(false);
    textwrap::fill(&text, options)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spreadsheet_finds_no_formula_and_keeps_its_numbers() {
        let grid = Grid::new("=1+1", ["-1.5", "-x", " @a", "+cmd|' /C x'!A0", "a,\"b\"", "\t1x", "-inf"]);
        assert_eq!(grid.to_csv(), "'=1+1,-1.5,'-x,' @a,'+cmd|' /C x'!A0,\"a,\"\"b\"\"\",'\t1x,'-inf\n");
    }
}
