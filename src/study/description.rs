//! The settings that a run would use, without running it.

use serde_json::Value;

use super::experiment::Experiment;
use super::figures::{Parts, heading};

/// Every setting of a scenario on its fabric, with its basis. It prints as a scenario file.
#[derive(Clone, Debug)]
pub struct Description {
    pub(crate) heading: [String; 2],
    pub(crate) scenario: Value,
    /// For each dotted key: what its value rests on, and where it came from.
    pub(crate) bases: Vec<(String, &'static str, String)>,
    pub(crate) hardware: Parts,
    warnings: Vec<String>,
}

impl Description {
    pub(super) fn new(experiment: Experiment) -> Self {
        let (scenario, mut keys) = (experiment.used(), Vec::new());
        for (name, value) in scenario.as_object().into_iter().flatten().filter(|(name, _)| *name != "variant") {
            match value.as_object() {
                Some(table) => keys.extend(table.keys().map(|key| format!("{name}.{key}"))),
                None => keys.push(name.clone()),
            }
        }
        let with_basis = |key: String| {
            let (basis, origin) = experiment.scenario.basis(&key);
            (key, basis, origin)
        };
        Self {
            heading: heading(&experiment),
            bases: keys.into_iter().map(with_basis).collect(),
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
