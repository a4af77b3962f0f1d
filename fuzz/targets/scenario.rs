//! Fuzzes scenario files, and results that are read as scenarios.
#![no_main]

use flitwise::Scenario;
use flitwise_fuzz::{describe, file};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let toml = str::from_utf8(bytes).ok().filter(|text| !text.starts_with('{'));
    if let Ok(scenario) = toml.map_or_else(|| Scenario::load(file("toml", bytes)), Scenario::parse) {
        describe(Ok(scenario));
    }
});
