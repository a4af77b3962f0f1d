//! A text file that is being parsed, from which a diagnostic can quote a line.

use std::path::Path;

use flitwise_base::config::{Diagnostic, Location};
use flitwise_base::support::text::file_name;

#[derive(Clone, Copy)]
pub struct TextFile<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl TextFile<'_> {
    /// Returns the name of the file without its folder, for a message.
    pub fn name(self) -> String {
        file_name(self.path)
    }

    /// Places a diagnostic at the line with this number, counted from 1.
    pub fn locate(self, line: usize, diagnostic: Diagnostic) -> Diagnostic {
        let text = self.text.lines().nth(line - 1).unwrap_or_default().trim_end();
        diagnostic.at(Location::whole_line(self.path, line, text))
    }

    /// Returns a diagnostic about the line with this number, counted from 1.
    pub fn error(self, line: usize, cause: impl Into<String>, remedy: impl Into<String>) -> Diagnostic {
        self.locate(line, Diagnostic::new(cause, remedy))
    }
}
