//! Tests of simulated behaviour, through the public interface, and of the command line.
//!
//! Most tests write a scenario as *settings*: `key=value` pairs separated by spaces, with the keys of `--set`. They
//! pass the settings to `run`, and read figures from the JSON result with `at`.

mod algorithms;
mod auto;
mod bad_input;
mod campaign;
mod captures;
mod chakra;
mod clusters;
mod collectives;
mod command_line;
mod comparison;
mod cost;
mod decode;
mod eth_x;
mod ethlink;
mod every_fabric;
mod experts;
mod explain;
mod faults;
mod figures;
mod flow;
mod folding;
mod format_1;
mod jobs;
mod limits;
mod link_classes;
mod litmus;
mod load;
mod logs;
mod management;
mod memory;
mod models;
mod nccl;
mod nvlink;
mod outputs;
mod partner;
mod physical;
mod pods;
mod programs;
mod protection;
mod published;
mod random_programs;
mod reports;
mod resources;
mod rules;
mod sampling;
mod scorecard;
mod search;
mod second_packer;
mod settings;
mod sue;
mod sweep;
mod systems;
mod telemetry;
mod traces;
mod transformer;
mod ualink;
mod validation;
mod variants;
mod vectors;
mod why;
mod workloads;

use std::num::NonZeroUsize;
use std::path::PathBuf;

use flitwise::program::{Fault, Pe};
use flitwise::{Execution, Options, Scenario};
use serde_json::Value;

/// The tests make thousands of short runs. The system's allocator would give each run's memory back to the kernel, and
/// then fault it in again.
#[cfg(feature = "cli")]
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

const FABRICS: [&str; 6] = ["ualink", "ualink-128g", "nvlink", "sue", "eth-x", "ethlink"];

/// Builds a scenario from `key=value` pairs that are separated by spaces. In a value, `~` stands for a space.
fn scenario(settings: &str) -> Scenario {
    let mut scenario = Scenario::default();
    for (key, value) in settings.split_whitespace().map(|setting| setting.split_once('=').unwrap()) {
        scenario.set(key, &value.replace('~', " ")).unwrap_or_else(|error| panic!("{error}"));
    }
    scenario
}

/// Runs a scenario on `threads` threads and returns its result, even if the run reports problems.
fn run_unchecked(settings: &str, threads: usize) -> Value {
    let options = Options::default().threads(NonZeroUsize::new(threads).unwrap());
    flitwise::run(&scenario(settings), &options).unwrap_or_else(|error| panic!("{settings}\n{error}")).to_json()
}

/// Runs a scenario on one thread, asserts that the run reports no problem, and returns its result.
fn run(settings: &str) -> Value {
    let result = run_unchecked(settings, 1);
    assert_eq!(result["problems"], serde_json::json!([]), "{settings}");
    result
}

/// Returns the error message of a scenario that must be refused.
fn refusal(settings: &str) -> String {
    let mut scenario = Scenario::default();
    let mut pairs = settings.split_whitespace().map(|setting| setting.split_once('=').unwrap());
    let set = pairs.try_for_each(|(key, value)| scenario.set(key, &value.replace('~', " ")));
    set.and_then(|()| flitwise::describe(&scenario)).expect_err(settings).to_string()
}

/// Runs a scenario that is written in TOML, asserts that the run reports no problem, and returns its result.
fn run_text(text: &str) -> Value {
    let result = Scenario::parse(text).and_then(|scenario| flitwise::run(&scenario, &Options::default()));
    let result = result.unwrap_or_else(|error| panic!("{text}\n{error}")).to_json();
    assert_eq!(result["problems"], serde_json::json!([]), "{text}");
    result
}

/// Runs `program` on every accelerator, and leaves it to the caller to check the run's problems.
fn execute<R: Send + 'static, F: Future<Output = Result<R, Fault>> + Send + 'static>(
    settings: &str,
    program: impl FnMut(Pe) -> F,
) -> Execution<R> {
    let options = Options::default().threads(NonZeroUsize::MIN);
    flitwise::run_program(&scenario(settings), &options, program).unwrap_or_else(|error| panic!("{settings}\n{error}"))
}

/// Runs `program` and asserts that the run reports no problem. Returns each accelerator's value, and the run's result.
fn run_program<R: Clone + Send + 'static, F: Future<Output = Result<R, Fault>> + Send + 'static>(
    settings: &str,
    program: impl FnMut(Pe) -> F,
) -> (Vec<R>, Value) {
    let execution = execute(settings, program);
    assert_eq!(execution.run().problems(), [""; 0], "{settings}");
    (execution.results().unwrap().to_vec(), execution.run().to_json())
}

/// Repeats `settings` for every fabric, at the `flit` and the `wire` fidelity.
fn each_fabric_and_fidelity(settings: &str) -> impl Iterator<Item = String> {
    let both =
        move |fabric| ["flit", "wire"].map(|fidelity| format!("pod.fabric={fabric} fidelity={fidelity} {settings}"));
    FABRICS.into_iter().flat_map(both)
}

/// Returns the number at a dotted path, such as `latency_ns.p99`. A missing field fails the test.
fn at(result: &Value, path: &str) -> f64 {
    result
        .pointer(&format!("/{}", path.replace('.', "/")))
        .and_then(Value::as_f64)
        .unwrap_or_else(|| panic!("no {path}"))
}

/// Asserts that `value` is within a relative `tolerance` of `expected`, where 0.01 means 1%.
#[track_caller]
fn assert_near(value: f64, expected: f64, tolerance: f64) {
    assert!((value - expected).abs() <= tolerance * expected, "{value} is not within {tolerance} of {expected}");
}

/// Writes a file in Cargo's temporary folder and returns its path. Tests run in parallel, so each needs its own name.
fn scratch_file(name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
    let path = PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::create_dir_all(path.parent().unwrap()).unwrap();
    std::fs::write(&path, contents).unwrap();
    path
}

/// Runs the workload file at `path`. The path is passed apart from `settings`, because it may contain spaces.
fn run_file(path: &std::path::Path, settings: &str) -> Result<Value, String> {
    let mut scenario = scenario(settings);
    scenario.set("workload.path", path.to_str().unwrap()).unwrap();
    flitwise::run(&scenario, &Options::default()).map(|run| run.to_json()).map_err(|error| error.to_string())
}
