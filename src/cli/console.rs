//! What a command gives back, and how messages reach standard error.

use std::io::{self, Write};

/// Any error that ends a command. An [`io::Error`] is a failure of the system, and every other error is bad input.
pub type CommandError = Box<dyn std::error::Error>;

/// The result of a command that ran.
pub struct Output {
    /// The text for standard output.
    pub text: String,
    /// Whether every run passed its checks.
    pub passed_checks: bool,
    /// The failures that did not prevent a result, such as a report that could not be written.
    pub errors: Vec<io::Error>,
}

impl Output {
    pub fn plain(text: String) -> Self {
        Self { text, passed_checks: true, errors: Vec::new() }
    }
}

/// Prints a line to standard error. Unlike `eprintln!`, it does not panic if that has been closed.
pub fn print_to_stderr(line: &str) {
    let _ = writeln!(io::stderr(), "{line}");
}

pub fn print_warnings(warnings: &[String]) {
    for warning in warnings {
        print_to_stderr(&format!("warning: {warning}"));
    }
}

/// Checks the result of writing to standard output. A reader that has closed the pipe, as `head` does, is no error.
pub fn check_printed(result: io::Result<()>) -> io::Result<()> {
    match result {
        Err(error) if error.kind() != io::ErrorKind::BrokenPipe => {
            Err(io::Error::other(format!("cannot write the result: {error}")))
        }
        _ => Ok(()),
    }
}
