//! The public error, the warning of an ignored key, and the check that keeps a run from harming its own files.

use std::fmt;

use flitwise_base::config::{Diagnostic, Location};
use flitwise_base::support::{Clash, Inputs};

/// Bad input. It prints as the cause, the place and the remedy, on several lines.
///
/// ```
/// let error = flitwise::Scenario::parse("link.rat = '800G'").unwrap_err();
/// assert!(error.to_string().ends_with("the nearest known key is `link.rate`"));
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Error(Box<Diagnostic>);

impl Error {
    /// Returns the cause and the remedy on one line.
    pub(crate) fn summary(&self) -> String {
        self.0.summary()
    }

    /// Points the error at another place.
    pub(crate) fn at(self, location: Location) -> Self {
        self.0.at(location).into()
    }

    /// Puts `context` in front of the cause. This names a place that is not a line of text.
    pub(crate) fn within(self, context: &str) -> Self {
        self.0.within(context).into()
    }

    /// Points the error at `flag` in place of the `--set` that it names, for a value that came from that flag.
    pub(crate) fn in_flag(mut self, flag: &str) -> Self {
        if let Location::Flag(text) = &mut self.0.location
            && let Some((_, argument)) = text.split_once(' ')
        {
            *text = format!("{flag} {argument}");
        }
        self
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self(Box::new(diagnostic))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl std::error::Error for Error {}

/// Returns the warning that the user has set a key which nothing reads.
pub fn ignored_key_warning(key: &str) -> String {
    format!("`{key}` is ignored: it does not apply with the other settings")
}

/// Refuses a run that would harm one of its own files. Call it after the run's files have been read.
pub fn check_outputs(inputs: &Inputs) -> Result<(), Error> {
    let Some(clash) = inputs.clash() else { return Ok(()) };
    let remedy = match clash {
        Clash::NamedTwice(_) => "give each output a name of its own",
        Clash::ReplacesInput(_) | Clash::BecomesInput(_) => "give the output another name, or put it in another folder",
    };
    Err(Diagnostic::new(clash.to_string(), remedy).into())
}
