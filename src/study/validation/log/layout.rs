//! The columns of a table of nccl-tests, and the reading of rows that other output has broken up.
//!
//! The test prints a row in pieces: first the size and the type, and then the figures of each placement once it has
//! timed them. Anything that NCCL or a launcher prints meanwhile lands directly after a piece, with no space between.

use flitwise_base::config::Diagnostic;

use crate::study::validation::diagnostics::refusal;
use crate::study::validation::identity::Columns;
use crate::study::validation::names;
use crate::study::validation::row::{Check, PrintedNumber, SizeRow};

const OPERATORS: [&str; 7] = ["sum", "prod", "max", "min", "avg", "mulsum", "none"];

/// What a table's heading says.
#[derive(Clone)]
pub struct Layout {
    pub columns: Columns,
    /// The names of the columns of each placement, from its time on. Out of place comes first.
    placements: Vec<Vec<String>>,
    /// Versions before 2019 print milliseconds.
    is_in_milliseconds: bool,
}

/// A row whose pieces are still being collected.
pub struct OpenRow {
    pub line: usize,
    pub size: u64,
    count: u64,
    data_type: String,
    operator: Option<String>,
    has_root: bool,
    /// The cells of each placement that has been printed.
    placements: Vec<Vec<String>>,
}

/// Removes a launcher's prefix or a `#` from the start of a word, as in `node-1:#Rank`.
pub fn without_prefix(word: &str) -> &str {
    word.rsplit([':', '#', ']', '>']).next().unwrap_or(word)
}

/// Returns whether a word is a number as the tests print a time or a bandwidth: with decimals, unless it is 10,000 or
/// more.
fn is_figure(word: &str) -> bool {
    word.parse::<f64>().is_ok() && !word.parse::<i64>().is_ok_and(|integer| integer < 10_000)
}

/// Returns whether the first three words can be a time, an algbw and a busbw.
fn starts_with_figures(words: &[&str]) -> bool {
    matches!(words, [time, algbw, busbw, ..] if time.parse::<f64>().is_ok() && is_figure(algbw) && is_figure(busbw))
}

/// Finds where a row starts among the words of a line, after whatever a launcher has put before it.
pub fn find_row(words: &[&str]) -> Option<usize> {
    (0..words.len()).find(|&start| {
        let [size, count, data_type, rest @ ..] = &words[start..] else { return false };
        let has_figures = (0..=2).any(|skipped| rest.get(skipped..).is_some_and(starts_with_figures));
        let is_data_type = match names::data_type_at_start(data_type) {
            // What follows a known type with no space is a message's prefix, and not the rest of a word.
            Some(known) if known == *data_type || data_type.contains([':', '[']) => true,
            _ => has_figures && data_type.starts_with(char::is_alphabetic),
        };
        without_prefix(size).parse::<u64>().is_ok() && count.parse::<u64>().is_ok() && is_data_type
    })
}

impl Layout {
    /// Reads the line that names the columns.
    pub fn from_heading(words: &[&str]) -> Option<Self> {
        let start = words.iter().position(|word| matches!(without_prefix(word), "size" | "bytes"))?;
        let names = Vec::from_iter(words[start + 1..].iter().map(|word| word.trim_start_matches('#')));
        let is_time = |name: &str| matches!(name, "time" | "cputime");
        let (before, figures) = names.split_at(names.iter().position(|name| is_time(name))?);
        let placements = Vec::from_iter(
            figures
                .chunk_by(|_, next| !is_time(next))
                .map(|names| Vec::from_iter(names.iter().map(|&name| name.to_owned()))),
        );
        if !matches!(&placements[0][..], [_, algbw, busbw, ..] if algbw == "algbw" && busbw == "busbw") {
            return None;
        }
        let columns = Columns {
            has_operator: before.contains(&"redop") || before.contains(&"op"),
            has_root: before.contains(&"root"),
            may_be_old: !figures.contains(&"wrong"),
        };
        Some(Self { columns, placements, is_in_milliseconds: without_prefix(words[start]) == "bytes" })
    }

    /// Works out the default columns from a whole row, for an excerpt that has no heading.
    pub fn from_row(words: &[&str]) -> Option<Self> {
        // A root, with the time and algbw after it, would also pass for three figures.
        let is_time = |&index: &usize| words.get(index..).is_some_and(starts_with_figures) && is_figure(words[index]);
        let first_time = (3..=5).find(is_time)?;
        let before = &words[3..first_time];
        let has_operator = before.iter().any(|word| OPERATORS.contains(word));
        let has_root = before.iter().any(|word| word.parse::<i32>().is_ok());
        let has_deviation = words.get(first_time + 3).is_some_and(|check| check.contains("e+") || check.contains("e-"));
        let may_be_old = has_deviation || !(has_operator && has_root);
        let names = ["time", "algbw", "busbw", if may_be_old { "error" } else { "wrong" }].map(String::from).to_vec();
        let columns = Columns { has_operator, has_root, may_be_old };
        Some(Self { columns, placements: vec![names; 2], is_in_milliseconds: false })
    }

    /// Starts a row from the words that [`find_row`] found.
    pub fn open(&self, line: usize, words: &[&str]) -> Option<OpenRow> {
        let [size, count, data_type, rest @ ..] = words else { return None };
        let mut rest = rest;
        let known_type = names::data_type_at_start(data_type).filter(|_| data_type.contains([':', '[']));
        let mut row = OpenRow {
            line,
            size: without_prefix(size).parse().ok()?,
            count: count.parse().ok()?,
            data_type: known_type.unwrap_or(data_type).into(),
            operator: None,
            has_root: false,
            placements: Vec::new(),
        };
        if self.columns.has_operator
            && let [word, after @ ..] = rest
            && word.starts_with(char::is_alphabetic)
        {
            let known = OPERATORS.into_iter().find(|operator| word.starts_with(operator));
            let word_of_letters = Some(*word).filter(|word| word.chars().all(char::is_alphabetic));
            row.operator = known.or(word_of_letters).map(String::from);
            rest = after;
        }
        if self.columns.has_root
            && let [word, after @ ..] = rest
        {
            row.has_root = word.starts_with(|c: char| c.is_ascii_digit());
            rest = after;
        }
        self.add_figures(&mut row, rest);
        Some(row)
    }

    /// Adds the figures that a later line has for a row that still lacks some.
    pub fn resume(&self, row: &mut OpenRow, words: &[&str]) {
        if let Some(start) = (0..words.len()).find(|&start| starts_with_figures(&words[start..])) {
            self.add_figures(row, &words[start..]);
        }
    }

    fn add_figures(&self, row: &mut OpenRow, mut words: &[&str]) {
        while let Some(names) = self.placements.get(row.placements.len())
            && starts_with_figures(words)
        {
            let (cells, rest) = words.split_at(names.len().min(words.len()));
            row.placements.push(cells.iter().map(|&cell| cell.to_owned()).collect());
            words = rest;
        }
    }

    /// Returns the cell of a row under a column of one placement.
    fn cell<'a>(&self, row: &'a OpenRow, placement: usize, names: &[&str]) -> Option<&'a str> {
        let column = self.placements.get(placement)?.iter().position(|name| names.contains(&name.as_str()))?;
        row.placements.get(placement)?.get(column).map(String::as_str)
    }

    fn check(&self, row: &OpenRow, placement: usize) -> Option<Check> {
        if let Some(wrong) = self.cell(row, placement, &["wrong"]) {
            // A count never starts with 0 unless it is 0, whatever follows it.
            return Some(match wrong.chars().next() {
                Some('0') => Check::Passed,
                Some('1'..='9') => Check::Failed,
                _ => Check::Skipped,
            });
        }
        let error = self.cell(row, placement, &["error", "res"])?;
        // A deviation has the form `2e-07`. rccl-tests puts an asterisk after one that is too large.
        let deviation = error.parse::<f64>().ok().or_else(|| error.get(..5)?.parse().ok());
        Some(match deviation {
            _ if error.ends_with('*') => Check::Failed,
            Some(deviation) if deviation.is_finite() => Check::Deviation(deviation),
            Some(_) => Check::Failed,
            None => Check::Skipped,
        })
    }

    /// Finishes a row. There is none if it ends before the figures of its first placement do.
    pub fn close(&self, row: OpenRow) -> Result<Option<SizeRow>, Diagnostic> {
        // A line that stops within busbw still has three numbers, so only the cell after them shows that it is whole.
        let needed = self.placements[0].len().min(4);
        let Some(cells) = row.placements.first().filter(|cells| cells.len() >= needed) else { return Ok(None) };
        let figure = |text: &str| {
            PrintedNumber::parse(text).ok_or_else(|| {
                let cause = format!("the row has {text:?} for a time or a bandwidth");
                refusal(Some(row.line), cause, "restore the row as the test printed it, or remove it")
            })
        };
        let time = if self.is_in_milliseconds { format!("{}e3", cells[0]) } else { cells[0].clone() };
        let is_host_time = self.placements[0][0] == "cputime";
        let named = |names: &[&str]| (0..self.placements.len()).find_map(|placement| self.cell(&row, placement, names));
        let reported = named(&["algo"]).zip(named(&["proto"]));
        Ok(Some(SizeRow {
            line: Some(row.line),
            size: row.size,
            count: Some(row.count),
            has_root: row.has_root,
            micros: if is_host_time { None } else { Some(figure(&time)?) },
            algbw: figure(&cells[1])?,
            busbw: figure(&cells[2])?,
            check: self.check(&row, 0).unwrap_or(Check::Skipped),
            in_place_check: self.check(&row, 1),
            algorithm_and_protocol: reported.map(|(algorithm, protocol)| (algorithm.into(), protocol.into())),
            data_type: row.data_type,
            operator: row.operator,
        }))
    }
}
