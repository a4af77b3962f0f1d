//! What `validate` reads from the output of nccl-tests and rccl-tests, and what `collective` prints in their form.

mod formats;
mod printing;
mod ranks;
mod settings;
mod writer;

use flitwise::Options;
use serde_json::Value;

use crate::{at, scenario, scratch_file};

const MIB: u64 = 1 << 20;

/// Validates some files, given by name and text. Files that share a call also share the probes of their pods.
fn validate_all(files: &[(&str, String)], settings: &str) -> Result<Value, String> {
    // Tests run in parallel and use the same file names, so each has a folder of its own.
    let folder = std::thread::current().name().unwrap_or_default().replace("::", "/");
    let paths = Vec::from_iter(files.iter().map(|(name, text)| scratch_file(&format!("{folder}/{name}"), text)));
    let found = flitwise::validate(&paths, &[], &scenario(settings), &Options::default());
    found.map(|validation| validation.to_json()).map_err(|error| error.to_string())
}

#[track_caller]
fn accepted(text: impl ToString, settings: &str) -> Value {
    validate_all(&[("run.log", text.to_string())], settings).unwrap_or_else(|error| panic!("{error}"))
}

/// Asserts that a file is refused with a message that has all of `parts`.
#[track_caller]
fn assert_refused(text: impl ToString, settings: &str, parts: &[&str]) {
    let text = text.to_string();
    let Err(error) = validate_all(&[("run.log", text.clone())], settings) else { panic!("accepted:\n{text}") };
    assert!(error.contains("run.log"), "{error}");
    assert!(error.contains("help: "), "{error}");
    for part in parts {
        assert!(error.contains(part), "no {part:?} in {error}");
    }
}

fn all_series(result: &Value) -> &[Value] {
    result["series"].as_array().unwrap()
}

/// Describes each series, as in `8 all-reduce ring`.
fn titles(result: &Value) -> Vec<String> {
    let title = |series: &Value| format!("{} {} {}", series["gpus"], series["collective"], series["algorithm"]);
    all_series(result).iter().map(|series| title(series).replace('"', "")).collect()
}

/// Returns the measured sizes and times of a series.
fn times(series: &Value) -> Vec<(u64, f64)> {
    let points = series["points"].as_array().unwrap();
    points.iter().map(|point| (point["size_bytes"].as_u64().unwrap(), at(point, "measured_us"))).collect()
}

/// Asserts that there is one warning for each of `parts`, in their order, and no other.
#[track_caller]
fn assert_warns(result: &Value, parts: &[&str]) {
    let warnings = result["warnings"].as_array().unwrap();
    assert_eq!(warnings.len(), parts.len(), "{warnings:#?}");
    for (warning, part) in warnings.iter().zip(parts) {
        assert!(warning.as_str().unwrap().contains(part), "no {part:?} in {warning}");
    }
}
