//! The experiments of a comparison's first runs, which are built before any of them runs in order to choose a fidelity.

use crate::scenario::{Error, FabricScenario, Fidelity};
use crate::study::common_fidelity::{CommonFidelity, RunChoice};
use crate::study::experiment::{Experiment, Sources};

/// Call [`choose_fidelity`](Self::choose_fidelity), and then [`take`](Self::take) for each fabric.
pub struct Prepared<'a> {
    pub scenarios: &'a [FabricScenario],
    pub sources: &'a Sources,
    /// The experiment that was last built for each fabric, so that it need not be built again.
    experiments: Vec<Option<Experiment>>,
}

impl<'a> Prepared<'a> {
    pub fn new(scenarios: &'a [FabricScenario], sources: &'a Sources) -> Self {
        Self { scenarios, sources, experiments: scenarios.iter().map(|_| None).collect() }
    }

    pub fn choose_fidelity(&mut self) -> CommonFidelity {
        CommonFidelity::choose(self.scenarios.len(), |index, preferred| {
            self.experiments[index] = self.build(index, preferred).ok();
            RunChoice::of(self.experiments[index].as_ref()?)
        })
    }

    /// Returns the experiment of the fabric with this index, with `auto` taking `fidelity`.
    pub fn take(&mut self, index: usize, fidelity: Fidelity) -> Result<Experiment, Error> {
        match self.experiments[index].take() {
            Some(experiment) if experiment.auto.is_none() || experiment.fidelity == fidelity => Ok(experiment),
            _ => self.build(index, Some(fidelity)),
        }
    }

    fn build(&self, index: usize, preferred: Option<Fidelity>) -> Result<Experiment, Error> {
        Experiment::with(self.scenarios[index].preferring(preferred), self.sources)
    }
}
