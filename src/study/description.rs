//! The settings that a run would use, without running it.

use serde_json::Value;

use super::experiment::{Experiment, Setting};
use super::figures::{HardwareFigures, heading};
use crate::scenario::{Error, Scenario};

/// Every setting of a scenario on its fabric, with its basis. It prints as a scenario file.
#[derive(Clone, Debug)]
pub struct Description {
    pub(crate) heading: Vec<String>,
    /// The scenario as it would run, in the form that a result's JSON has.
    pub(crate) scenario: Value,
    pub(crate) settings: Vec<Setting>,
    pub(crate) hardware: HardwareFigures,
    pub(crate) assumptions: Vec<String>,
    warnings: Vec<String>,
}

impl Description {
    pub(super) fn new(experiment: Experiment) -> Self {
        Self {
            heading: heading(&experiment),
            settings: experiment.all_settings(),
            scenario: experiment.resolved_scenario(),
            hardware: HardwareFigures::of(&experiment),
            assumptions: [experiment.assumptions.clone(), experiment.per_link_notes()].concat(),
            warnings: experiment.warnings,
        }
    }

    /// Returns the warnings that a run would give before it starts.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

/// Works out every setting that [`run`](crate::run) would use, and checks them as it would.
///
/// ```
/// let settings = flitwise::describe(&Default::default())?.to_json();
/// assert_eq!(settings["scenario"]["switch"]["latency"], "250ns");
/// assert_eq!(settings["bases"]["switch.latency"]["basis"], "published");
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn describe(scenario: &Scenario) -> Result<Description, Error> {
    Experiment::new(scenario.for_fabric(None)?).map(Description::new)
}
