//! Helpers for the fuzz targets. `docs/internals/testing.md` says how to run the targets.

use std::fmt::Display;
use std::path::PathBuf;

use flitwise::verify::{Setup, Start, layers};
use flitwise::{Error, Scenario};

/// Writes `bytes` to a temporary file that belongs to this process, and returns its path.
pub fn file(ending: &str, bytes: &[u8]) -> PathBuf {
    let path = std::env::temp_dir().join(format!("flitwise-fuzz-{}.{ending}", std::process::id()));
    std::fs::write(&path, bytes).expect("the temporary folder can be written");
    path
}

/// Formats a result or its error, since formatting must not panic either.
pub fn show(result: Result<impl Display, Error>) {
    drop(result.map_or_else(|error| error.to_string(), |value| value.to_string()));
}

/// Reads and validates everything that a run would, without simulating.
pub fn describe(scenario: Result<Scenario, Error>) {
    show(scenario.and_then(|scenario| flitwise::describe(&scenario)));
}

/// Builds a scenario in which each of `keys` names a file.
pub fn with_files(keys: &[(&str, PathBuf)]) -> Result<Scenario, Error> {
    let mut scenario = Scenario::default();
    for (key, path) in keys {
        scenario.set(key, &path.to_string_lossy())?;
    }
    Ok(scenario)
}

/// Chooses a layer by a byte of the input.
pub fn layer(choice: u8) -> &'static str {
    layers().nth(usize::from(choice) % layers().count()).expect("it is one of them")
}

/// Chooses a monitor's setup by a byte of the input. Small buffers keep a link's start-up short.
pub fn setup(choice: u8) -> Setup {
    let scenario = Scenario::parse("endpoint.buffer = \"64KiB\"\nswitch.buffer = \"64KiB\"").expect("it is valid");
    let start = [Start::Auto, Start::Reset, Start::MidStream, Start::Auto][usize::from(choice >> 3 & 3)];
    Setup::default().scenario(scenario).start(start).lossy(choice & 32 != 0)
}
