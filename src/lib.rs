//! An executable model of the scale-up fabrics that join accelerators into one machine, and of clusters of such
//! machines.
//!
//! ```
//! let mut scenario = flitwise::Scenario::default();
//! scenario.set("workload.op", "read")?;
//! scenario.set("workload.size", "64B")?;
//! scenario.set("workload.count", "1")?;
//!
//! let run = flitwise::run(&scenario, &flitwise::Options::default())?;
//! assert!(run.problems().is_empty());
//! assert!(run.to_json()["latency_ns"]["max"].as_f64() < Some(1000.0));
//! println!("{run}");
//! # Ok::<(), flitwise::Error>(())
//! ```
//!
//! Each command is a function here, whose result prints as the command does and converts to the command's JSON. Every
//! later release will keep all that these pages show.

// Each module uses only those above it.
pub mod program;

mod cost;

mod scenario;

mod study;

mod report;

pub mod verify;

/// The manual's Rust is compiled and run with the tests.
#[cfg(doctest)]
#[doc = include_str!("../docs/guides/programs.md")]
struct Manual;

pub use self::report::{OutputFile, Telemetry};
pub use self::scenario::{Error, Import, Preset, SCHEMA, Scenario, presets};
pub use self::study::{
    Capture, Comparison, Description, Execution, Explanation, Least, Litmus, Options, Progress, Run, Scorecard, Search,
    SearchTerms, SizeSweep, Stop, Sweep, SweepResults, SystemComparison, Terms, Validation, capture, compare,
    compare_on, compare_systems, compares_at_flow, describe, explain, explain_replay, fabrics, fit, import, litmus,
    parse_size, run, run_program, scorecard, search, search_least, sweep_sizes, validate,
};
