//! A table of text, for a terminal, a page or a spreadsheet.

use std::fmt;

use comfy_table::{CellAlignment, ContentArrangement, Table, presets};

use flitwise_base::support::text::printable;

/// Its first row is its head. A label that starts with spaces belongs to the one above, and a row of one cell is a title.
#[derive(Clone, Debug, Default)]
pub struct Grid {
    pub rows: Vec<Vec<String>>,
    /// Its cells are words, which are set left and wrapped, and not figures.
    pub is_prose: bool,
}

/// The columns of a terminal that prose may fill.
pub const WIDTH: usize = 132;

impl Grid {
    pub fn new<T: Into<String>>(corner: &str, head: impl IntoIterator<Item = T>) -> Self {
        let mut grid = Self::default();
        grid.row(corner, head);
        grid
    }

    #[must_use]
    pub fn prose(self) -> Self {
        Self { is_prose: true, ..self }
    }

    pub fn row<T: Into<String>>(&mut self, label: impl Into<String>, cells: impl IntoIterator<Item = T>) {
        self.rows.push([label.into()].into_iter().chain(cells.into_iter().map(Into::into)).collect());
    }

    pub fn to_csv(&self) -> String {
        write_csv(self.rows.iter().cloned())
    }
}

/// No cell can pass for a formula.
pub fn write_csv(rows: impl Iterator<Item = Vec<String>>) -> String {
    let as_text = |cell: String| {
        let is_number = cell.parse::<f64>().is_ok_and(f64::is_finite);
        let is_active = cell.trim_start().starts_with(['=', '+', '-', '@']) || cell.starts_with(['\t', '\r', '\n']);
        if is_active && !is_number { format!("'{cell}") } else { cell }
    };
    let mut writer = csv::Writer::from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.into_iter().map(as_text)).expect("the rows of a CSV file are equally long");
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
            column.set_cell_alignment(if index == 0 || self.is_prose {
                CellAlignment::Left
            } else {
                CellAlignment::Right
            });
        }
        f.write_str(&table.trim_fmt())
    }
}

/// Breaks a paragraph into lines for a terminal.
pub fn wrapped(text: &str, indent: &str) -> String {
    let mut lines = vec![String::new()];
    for word in text.split(' ').map(printable) {
        match lines.last_mut().filter(|line| line.is_empty() || line.len() + word.len() < WIDTH) {
            Some(line) if line.is_empty() => *line = word,
            Some(line) => *line += &format!(" {word}"),
            None => lines.push(format!("{indent}{word}")),
        }
    }
    lines.join("\n")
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
