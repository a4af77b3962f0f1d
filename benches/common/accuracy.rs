//! Runs one scenario at `flit` and at `flow`. The tests and the benchmark `accuracy` share this.

use std::num::NonZeroUsize;

use flitwise::{Error, Options, Scenario};
use serde_json::Value;

pub enum Trial {
    /// The error is that of the completion time, as a share of the time at `flit`.
    Answered {
        error: f64,
        method: String,
    },
    Refused(String),
}

/// Returns `None` if the scenario is not valid, or if operations fail at `flit`, so that it has no time to compare.
pub fn trial(settings: &str) -> Option<Trial> {
    let at_flit = run(settings, "flit").ok()?;
    if at_flit["problems"][0].is_string() || at_flit["operations"]["failed"] != 0 {
        return None;
    }
    let at_flow = match run(settings, "flow") {
        Ok(result) => result,
        Err(error) => return Some(Trial::Refused(error.to_string().lines().next()?.into())),
    };
    if let Some(problem) = at_flow["problems"][0].as_str() {
        return Some(Trial::Refused(problem.into()));
    }
    let error = at_flow["completion_ns"].as_f64()? / at_flit["completion_ns"].as_f64()? - 1.0;
    Some(Trial::Answered { error, method: at_flow["flow_method"].as_str()?.into() })
}

fn run(settings: &str, fidelity: &str) -> Result<Value, Error> {
    let mut scenario = Scenario::default();
    for (key, value) in settings.split_whitespace().filter_map(|setting| setting.split_once('=')) {
        scenario.set(key, &value.replace('~', " "))?;
    }
    scenario.set("fidelity", fidelity)?;
    Ok(flitwise::run(&scenario, &Options::default().threads(NonZeroUsize::MIN))?.to_json())
}
