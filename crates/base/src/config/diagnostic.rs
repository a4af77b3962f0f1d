//! The one type of error for bad input.

use std::fmt;
use std::ops::Range;
use std::path::Path;

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};

use crate::support::text::printable;

/// The most characters of a line that a message shows.
const MAX_EXCERPT: usize = 160;

/// A mistake in the user's input: what is wrong, where it is, and what to do about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic {
    /// What is wrong. If the location is a key, the message puts the key's name in front of this text.
    pub cause: String,
    /// What the user can do about it.
    pub remedy: String,
    pub location: Location,
}

/// Where in the user's input a mistake is.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Location {
    Nowhere,
    /// A key, by its declared name. The scenario replaces this with the place where the user wrote the key.
    Key(&'static str),
    /// Part of one line of a file.
    Line(Box<Excerpt>),
    /// A flag of the command line, with its argument.
    Flag(String),
    /// Any other place, in words, such as "the preset dgx-2".
    Other(String),
}

/// One line of a file, with the part that a message marks.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    pub file: String,
    /// The number of the line, from 1.
    pub line: usize,
    /// The text of the line, cut short if it is long.
    pub text: String,
    /// The characters to mark, counted from 0.
    pub columns: Range<usize>,
}

impl Diagnostic {
    /// Returns a diagnostic with no location. [`at`](Self::at) adds one.
    pub fn new(cause: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { cause: cause.into(), remedy: remedy.into(), location: Location::Nowhere }
    }

    pub fn at(self, location: Location) -> Self {
        Self { location, ..self }
    }

    /// Puts `context` in front of the cause. This names a place that is not a line of text.
    pub fn within(self, context: &str) -> Self {
        Self { cause: format!("{context}: {}", self.cause), ..self }
    }

    /// Returns the cause and the remedy on one line.
    pub fn summary(&self) -> String {
        format!("{}; {}", self.headline(), self.remedy)
    }

    fn headline(&self) -> String {
        match self.location {
            Location::Key(key) => format!("`{key}`: {}", self.cause),
            _ => self.cause.clone(),
        }
    }
}

impl Location {
    /// Marks the bytes `span` of a file's whole `text`, as far as they lie on one line.
    pub fn in_text(path: &Path, text: &str, span: Range<usize>) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let line_start = before.rfind('\n').map_or(0, |end| end + 1);
        let column = before[line_start..].chars().count();
        let width = after.char_indices().take_while(|&(at, c)| at < span.len() && c != '\n').count();
        let line = text[line_start..].lines().next().unwrap_or_default();
        Self::in_line(path, before.matches('\n').count() + 1, line, column..column + width)
    }

    /// Marks all of the line with the number `line`, which reads `text`.
    pub fn whole_line(path: &Path, line: usize, text: &str) -> Self {
        Self::in_line(path, line, text, 0..text.chars().count())
    }

    fn in_line(path: &Path, line: usize, text: &str, columns: Range<usize>) -> Self {
        let file = path.display().to_string();
        let text = text.chars().take(MAX_EXCERPT).collect();
        Self::Line(Box::new(Excerpt { file, line, text, columns }))
    }
}

impl fmt::Display for Diagnostic {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "{}", printable(&self.headline()))?;
        match &self.location {
            Location::Nowhere | Location::Key(_) => {}
            Location::Line(excerpt) => write!(f, "{excerpt}")?,
            Location::Flag(text) | Location::Other(text) => writeln!(f, "  --> {}", printable(text))?,
        }
        write!(f, "help: {}", printable(&self.remedy))
    }
}

impl fmt::Display for Excerpt {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        writeln!(f, "  --> {}:{}:{}", printable(&self.file), self.line, self.columns.start + 1)?;
        let text = printable(&self.text);
        if text.is_empty() || self.columns.start >= MAX_EXCERPT {
            return writeln!(f, "{} | {text}", self.line);
        }
        let offset = |column: usize| text.char_indices().nth(column).map_or(text.len(), |(offset, _)| offset);
        let mark = AnnotationKind::Primary.span(offset(self.columns.start)..offset(self.columns.end));
        let snippet = Snippet::source(&text).line_start(self.line).annotation(mark);
        // The text is already short, so the renderer is given room for all of it.
        let renderer = Renderer::plain().term_width(4 * MAX_EXCERPT);
        let drawing = renderer.render(&[Group::with_level(Level::ERROR).element(snippet)]);
        for line in drawing.lines().filter(|line| line.trim() != "|") {
            writeln!(f, "{line}")?;
        }
        Ok(())
    }
}

impl std::error::Error for Diagnostic {}
