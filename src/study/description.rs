//! The settings that a run would use, without running it.

use serde_json::Value;

use super::experiment::Experiment;
use super::figures::{Parts, heading};
use crate::scenario::dotted_keys;

/// Every setting of a scenario on its fabric, with its basis. It prints as a scenario file.
#[derive(Clone, Debug)]
pub struct Description {
    pub(crate) heading: Vec<String>,
    pub(crate) scenario: Value,
    /// For each dotted key: what its value rests on, and where it came from.
    pub(crate) bases: Vec<(String, &'static str, String)>,
    pub(crate) hardware: Parts,
    warnings: Vec<String>,
}

impl Description {
    pub(super) fn new(experiment: Experiment) -> Self {
        let scenario = experiment.used();
        let with_basis = |key: String| {
            let (basis, origin) = experiment.scenario.basis(&key);
            (key, basis, origin)
        };
        Self {
            heading: heading(&experiment),
            bases: dotted_keys(&scenario).into_iter().map(with_basis).collect(),
            scenario,
            hardware: Parts::of(&experiment),
            warnings: experiment.warnings,
        }
    }

    /// What a run would warn of before it starts.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
