//! A file that is being imported.

use std::path::Path;

use flitwise_base::config::{Diagnostic, Location};

/// The text of a file, from which a message can quote a line.
#[derive(Clone, Copy)]
pub struct SourceFile<'a> {
    pub path: &'a Path,
    pub text: &'a str,
}

impl<'a> SourceFile<'a> {
    /// Lists the number and the words of each line that has any. `#` starts a comment.
    pub fn lines_of_words(self) -> impl Iterator<Item = (usize, Vec<&'a str>)> {
        let words = |line: &'a str| line.split('#').next().unwrap_or_default().split_whitespace().collect::<Vec<_>>();
        (1..).zip(self.text.lines().map(words)).filter(|(_, words)| !words.is_empty())
    }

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
