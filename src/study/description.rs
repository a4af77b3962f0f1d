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
    pub(crate) settings: Vec<Setting>,
    pub(crate) hardware: Parts,
    pub(crate) assumptions: Vec<String>,
    warnings: Vec<String>,
}

#[derive(Clone, Debug)]
pub struct Setting {
    /// With dots.
    pub key: String,
    pub value: Value,
    /// What the value rests on, and where it came from.
    pub basis: &'static str,
    pub origin: String,
}

impl Setting {
    pub(super) fn all(experiment: &Experiment) -> Vec<Self> {
        let scenario = experiment.used();
        let with_basis = |key: String| {
            let (basis, origin) = experiment.scenario.basis(&key);
            Self { value: key.split('.').fold(&scenario, |table, name| &table[name]).clone(), key, basis, origin }
        };
        dotted_keys(&scenario).into_iter().map(with_basis).collect()
    }

    /// Whether its value is ours, and not the protocol's, a vendor's or the user's.
    pub fn is_guess(&self) -> bool {
        ["assumed", "fitted"].contains(&self.basis)
    }

    /// Its value, without quotes.
    pub fn text(&self) -> String {
        self.value.as_str().map_or_else(|| self.value.to_string(), Into::into)
    }
}

impl Description {
    pub(super) fn new(experiment: Experiment) -> Self {
        Self {
            heading: heading(&experiment),
            settings: Setting::all(&experiment),
            scenario: experiment.used(),
            hardware: Parts::of(&experiment),
            assumptions: experiment.assumptions,
            warnings: experiment.warnings,
        }
    }

    /// What a run would warn of before it starts.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}
