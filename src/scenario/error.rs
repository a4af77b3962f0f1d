use std::fmt;
use std::ops::Range;
use std::path::Path;

use super::mix;
use flitwise_base::support::text::printable;
use flitwise_base::support::{Clash, Inputs};

/// Bad input. It prints as the cause, the place and the remedy, on several lines.
///
/// ```
/// let error = flitwise::Scenario::parse("link.rat = '800G'").unwrap_err();
/// assert!(error.to_string().ends_with("the nearest known key is `link.rate`"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Eq)]
struct Details {
    cause: String,
    place: Place,
    remedy: String,
}

/// Where a value came from.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Place {
    /// `columns` count characters of `text` from 0.
    File {
        name: String,
        line: usize,
        text: String,
        columns: Range<usize>,
    },
    /// A flag, with its argument.
    Assignment(String),
    Preset {
        name: &'static str,
        basis: &'static str,
    },
    Default(String),
    /// The name of a file with the JSON of a run.
    Result(String),
    /// Set by one of our own studies.
    Study(&'static str),
    Nowhere,
}

/// The most of a line that is shown.
const EXCERPT: usize = 160;

impl Place {
    /// The bytes `span` of `text`, as far as they lie on one line.
    pub fn in_text(path: &Path, text: &str, span: Range<usize>) -> Self {
        let (before, after) = text.split_at(text.floor_char_boundary(span.start));
        let line_start = before.rfind('\n').map_or(0, |end| end + 1);
        let column = before[line_start..].chars().count();
        let width = after.char_indices().take_while(|&(at, c)| at < span.len() && c != '\n').count();
        let line = text[line_start..].lines().next().unwrap_or_default();
        Self::new(path, before.matches('\n').count() + 1, line, column..column + width)
    }

    pub fn whole_line(path: &Path, line: usize, text: &str) -> Self {
        Self::new(path, line, text, 0..text.chars().count())
    }

    fn new(path: &Path, line: usize, text: &str, columns: Range<usize>) -> Self {
        Self::File { name: path.display().to_string(), line, text: text.chars().take(EXCERPT).collect(), columns }
    }
}

impl Error {
    pub(crate) fn new(cause: impl Into<String>, place: Place, remedy: impl Into<String>) -> Self {
        Self(Box::new(Details { cause: cause.into(), place, remedy: remedy.into() }))
    }

    pub(crate) fn at(mut self, place: Place) -> Self {
        self.0.place = place;
        self
    }

    /// An error in `[workload]`, as it reads for the workload `name` of a mix.
    pub(super) fn about(self, name: &str) -> Self {
        self.reworded(|text| mix::reword(text, name))
    }

    pub(super) fn reworded(mut self, reword: impl Fn(&str) -> String) -> Self {
        (self.0.cause, self.0.remedy) = (reword(&self.0.cause), reword(&self.0.remedy));
        self
    }

    /// An error in an assignment, as it reads for one value of a sweep.
    pub(crate) fn in_vary(mut self) -> Self {
        if let Place::Assignment(text) = &mut self.0.place {
            *text = text.replacen("--set", "--vary", 1);
        }
        self
    }

    /// With a place that is no line of text.
    pub(crate) fn within(mut self, place: &str) -> Self {
        self.0.cause = format!("{place}: {}", self.0.cause);
        self
    }

    /// The cause and the remedy, on one line.
    pub(crate) fn summary(&self) -> String {
        format!("{}; {}", self.0.cause, self.0.remedy)
    }
}

/// Refuses a run that would harm one of its own files. Call it after the run's files have been read.
pub fn check_outputs(inputs: &Inputs) -> Result<(), Error> {
    let Some(clash) = inputs.clash() else { return Ok(()) };
    let remedy = match clash {
        Clash::NamedTwice(_) => "give each output a name of its own",
        Clash::ReplacesInput(_) | Clash::BecomesInput(_) => "give the output another name, or put it in another folder",
    };
    Err(Error::new(clash.to_string(), Place::Nowhere, remedy))
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let Details { cause, place, remedy } = &*self.0;
        writeln!(f, "{}", printable(cause))?;
        match place {
            Place::File { name, line, text, columns } => {
                writeln!(f, "  --> {}:{line}:{}", printable(name), columns.start + 1)?;
                writeln!(f, "{line} | {}", printable(text))?;
                if columns.start < EXCERPT {
                    let (margin, indent) = (line.to_string().len(), columns.start);
                    let marks = "^".repeat(columns.len().clamp(1, EXCERPT - indent));
                    writeln!(f, "{:margin$} | {:indent$}{marks}", "", "")?;
                }
            }
            Place::Assignment(text) | Place::Result(text) => writeln!(f, "  --> {}", printable(text))?,
            Place::Preset { name, .. } => writeln!(f, "  --> the preset {name}")?,
            Place::Default(key) => writeln!(f, "  --> the default of `{key}`")?,
            Place::Study(study) => writeln!(f, "  --> set by {study}")?,
            Place::Nowhere => {}
        }
        write!(f, "help: {}", printable(remedy))
    }
}

impl std::error::Error for Error {}

impl From<flitwise_base::config::Diagnostic> for Error {
    fn from(diagnostic: flitwise_base::config::Diagnostic) -> Self {
        use flitwise_base::config::{Excerpt, Location};
        let place = match diagnostic.location {
            Location::Nowhere => Place::Nowhere,
            Location::Key(key) => return Self::new(diagnostic.cause, Place::Nowhere, diagnostic.remedy).within(key),
            Location::Line(excerpt) => {
                let Excerpt { file, line, text, columns } = *excerpt;
                Place::File { name: file, line, text, columns }
            }
            Location::Flag(text) | Location::Other(text) => Place::Assignment(text),
        };
        Self::new(diagnostic.cause, place, diagnostic.remedy)
    }
}
