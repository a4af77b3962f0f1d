//! A file that is being imported.

use std::path::Path;

use flitwise_base::config::{Diagnostic, Location};

/// One of ASTRA-sim's files, which a message can quote a line of.
#[derive(Clone, Copy)]
pub struct SourceFile<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl SourceFile<'_> {
    /// Marks the line with this number, counted from 1, or the nearest line that the file has.
    pub fn locate(self, line: usize) -> Location {
        let line = line.clamp(1, self.text.lines().count().max(1));
        Location::whole_line(self.path, line, self.text.lines().nth(line - 1).unwrap_or_default())
    }

    /// Returns a diagnostic that points at one line.
    pub fn error(self, line: usize, cause: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
        Diagnostic::new(cause, remedy).at(self.locate(line))
    }
}
