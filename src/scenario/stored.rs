//! Turns a result that was saved as JSON into the scenario that runs it again.

use flitwise_base::config::{Diagnostic, Value};

/// Returns the scenario of a result as TOML. The result is that of `run` or `show`, or of one point of a sweep.
pub fn scenario_as_toml(json: &str) -> Result<String, Diagnostic> {
    let remedy = "a scenario is TOML, or what `run --json` prints; ASTRA-sim's JSON is for `flitwise import`";
    let result: Value =
        serde_json::from_str(json).map_err(|error| Diagnostic::new(format!("it is not JSON: {error}"), remedy))?;
    let scenario = match (result["format"].as_u64(), result.get("scenario").or(result.pointer("/result/scenario"))) {
        (Some(1), Some(scenario)) if scenario.is_object() && result["points"].is_null() => scenario,
        (Some(1), _) if result["vary"].is_array() => {
            let remedy = "give one of its points, or its folder to `sweep --out`";
            return Err(Diagnostic::new("it describes a sweep", remedy));
        }
        (Some(1), None) if result["runs"].is_array() => {
            return Err(Diagnostic::new("it holds several runs", "give one of them, as `jq '.runs[0]'` prints it"));
        }
        (Some(format @ 2..), _) => {
            return Err(Diagnostic::new(format!("it has format {format}"), "use the later flitwise that wrote it"));
        }
        _ => return Err(Diagnostic::new("it is JSON, and not the result of a run", remedy)),
    };
    let table = toml::Table::try_from(with_unlimited_memory(with_store_size(scenario.clone())))
        .map_err(|error| Diagnostic::new(format!("its scenario is damaged: {error}"), remedy))?;
    Ok(table.to_string())
}

/// Adds `endpoint.store_size` to a result of version 0.1, which has no such key. That version ran with 128 B on NVLink
/// from generation 2, and otherwise with 256 B. The names here are those of the saved file, and so never change.
fn with_store_size(mut scenario: Value) -> Value {
    let size = if scenario["nvlink"]["generation"].as_u64() >= Some(2) { "128B" } else { "256B" };
    if let Some(endpoint) = scenario.get_mut("endpoint").and_then(Value::as_object_mut) {
        endpoint.entry("store_size").or_insert(size.into());
    }
    scenario
}

/// Gives the accelerators the largest memory in a result of version 0.1 or 0.2, which has no `[accelerator]`. Those
/// versions ran a transformer of any size.
fn with_unlimited_memory(mut scenario: Value) -> Value {
    let in_mix = scenario["mix"].as_object().into_iter().flat_map(|workloads| workloads.values());
    let has_transformer = in_mix.chain([&scenario["workload"]]).any(|workload| workload["kind"] == "transformer");
    if has_transformer && scenario["accelerator"].is_null() {
        scenario["accelerator"]["memory"] = "4096TiB".into();
    }
    scenario
}
