//! The sentences and the tables that searches and comparisons of systems share, in a terminal and on a page.

pub mod lead;
pub mod tables;
pub mod words;

use std::fmt;

use flitwise_base::support::text::printable;
use serde::Serialize;

use super::grid::{Grid, wrapped};
use crate::scenario::value_text;
use crate::study::SystemResult;

/// What a study has found, in sentences.
#[derive(Clone, Debug, Serialize)]
pub struct Answer {
    /// The answer to the question that the study asks.
    pub headline: String,
    /// The sentences at the end of the headline that say what the answer rests on, each after a space.
    #[serde(skip)]
    pub caveats: String,
    /// Paragraphs that say why the winner won, what was tried, and what did not fit.
    pub findings: Vec<String>,
    /// What the study has chosen or taken for granted.
    pub notes: Vec<String>,
}

/// Writes a paragraph for a terminal, after an empty line.
pub fn write_paragraph(f: &mut fmt::Formatter, text: &str) -> fmt::Result {
    write!(f, "\n\n{}", wrapped(text, ""))
}

/// Writes a table for a terminal after an empty line, unless it has no rows.
pub fn write_table(f: &mut fmt::Formatter, table: &Grid) -> fmt::Result {
    if table.has_body() { write!(f, "\n\n{table}") } else { Ok(()) }
}

/// Writes the notes of an answer, and then the flags that repeat the run of each of `systems`.
pub fn write_notes<'a>(
    f: &mut fmt::Formatter,
    answer: &Answer,
    systems: impl IntoIterator<Item = &'a SystemResult>,
) -> fmt::Result {
    for (index, note) in answer.notes.iter().enumerate() {
        write!(f, "{}{}", if index == 0 { "\n\n" } else { "\n" }, wrapped(note, "  "))?;
    }
    for system in systems.into_iter().filter(|system| system.run.is_some() && !system.settings.is_empty()) {
        let start = if system.stands_alone { "no scenario, and only" } else { "the same scenario and" };
        write_paragraph(f, &format!("To repeat the run of {}, give `flitwise run` {start}:", system.name))?;
        // The flags stay on one line, so that they can be copied.
        write!(f, "\n  {}", flags(system))?;
        if let Some(difference) = words::difference_from_run(system) {
            write!(f, "\n{}", wrapped(&difference, ""))?;
        }
    }
    Ok(())
}

/// Writes the settings of a system's run as flags of the command line.
pub fn flags(system: &SystemResult) -> String {
    let flag = |(key, value)| {
        let setting = printable(&format!("{key}={}", value_text(value)));
        let is_plain = setting.chars().all(|letter| letter.is_alphanumeric() || "=.,-_/".contains(letter));
        if is_plain { format!("--set {setting}") } else { format!("--set '{}'", setting.replace('\'', r"'\''")) }
    };
    Vec::from_iter(system.settings.iter().map(flag)).join(" ")
}
