//! Runs one scenario at `flit` and at `flow`. The tests and the benchmark `accuracy` share this.

use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use flitwise::{Error, Options, Progress, Scenario, Stop};
use serde_json::Value;

pub enum Trial {
    /// The error is that of the completion time, as a share of the time at `flit`.
    Answered {
        error: f64,
        method: String,
    },
    Refused(String),
}

/// Returns `None` if the scenario is not valid, or if operations fail at `flit`, so that it has no time to compare. The same
/// holds if the run at `flit` takes longer than `patience`.
pub fn trial(settings: &str, patience: Duration) -> Option<Trial> {
    let start = Instant::now();
    let stop = Stop::default();
    let stop_if_late = |_: &Progress| {
        if start.elapsed() > patience {
            stop.request();
        }
    };
    let at_flit = run(settings, "flit", Options::default().stopped_by(&stop).on_progress(&stop_if_late)).ok()?;
    if stop.is_requested() {
        println!("too slow at `flit`: {settings}");
        return None;
    }
    if at_flit["problems"][0].is_string() || at_flit["operations"]["failed"] != 0 {
        return None;
    }
    let at_flow = match run(settings, "flow", Options::default()) {
        Ok(result) => result,
        Err(error) => return Some(Trial::Refused(error.to_string().lines().next()?.into())),
    };
    if let Some(problem) = at_flow["problems"][0].as_str() {
        return Some(Trial::Refused(problem.into()));
    }
    let error = at_flow["completion_ns"].as_f64()? / at_flit["completion_ns"].as_f64()? - 1.0;
    Some(Trial::Answered { error, method: at_flow["flow_method"].as_str()?.into() })
}

fn run(settings: &str, fidelity: &str, options: Options) -> Result<Value, Error> {
    let mut scenario = Scenario::default();
    for (key, value) in settings.split_whitespace().filter_map(|setting| setting.split_once('=')) {
        scenario.set(key, &value.replace('~', " "))?;
    }
    scenario.set("fidelity", fidelity)?;
    Ok(flitwise::run(&scenario, &options.threads(NonZeroUsize::MIN))?.to_json())
}
