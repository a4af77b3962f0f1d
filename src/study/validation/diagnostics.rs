//! Diagnostics about files of measurements.
//!
//! The readers know the number of a line, but not the name or the text of its file. They make a diagnostic with
//! [`refusal`], and [`in_file`] completes it before the user sees it.

use std::path::Path;

use flitwise_base::config::{Diagnostic, Location};

/// Says why a file, or one run in it, cannot be compared with a simulation. `line` is the line that shows the cause,
/// counted from 1. A JSON file has none.
pub fn refusal(line: Option<usize>, cause: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
    let location = line.map_or(Location::Nowhere, |line| Location::whole_line(Path::new(""), line, ""));
    Diagnostic::new(cause, remedy).at(location)
}

/// Returns the number of the line that a diagnostic points to, if it points to one.
pub fn line_of(diagnostic: &Diagnostic) -> Option<usize> {
    match &diagnostic.location {
        Location::Line(excerpt) => Some(excerpt.line),
        _ => None,
    }
}

/// Adds the name of the file to a diagnostic, and the line of its `text` that the diagnostic points to.
pub fn in_file(diagnostic: Diagnostic, path: &Path, text: &str) -> Diagnostic {
    match line_of(&diagnostic) {
        Some(line) => diagnostic.at(Location::whole_line(path, line, text.lines().nth(line - 1).unwrap_or_default())),
        None => diagnostic.within(&path.display().to_string()),
    }
}
