//! Chooses one fidelity for all the runs of a study, so that its figures do not jump from one run to the next.

use serde::{Deserialize, Serialize};

use super::experiment::{AutoChoice, Experiment, Objection};
use crate::scenario::Fidelity;

/// The fidelity that `auto` takes in every run of a study.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct CommonFidelity {
    pub fidelity: Fidelity,
    /// What `flow` cannot model, if that is why a study with a large run is at `flit`.
    pub obstacle: Option<String>,
}

/// What the choice needs to know of one run.
pub struct RunChoice {
    fidelity: Fidelity,
    auto: AutoChoice,
}

impl RunChoice {
    /// Returns `None` if the user has chosen the experiment's fidelity.
    pub fn of(experiment: &Experiment) -> Option<Self> {
        Some(Self { fidelity: experiment.fidelity, auto: experiment.auto.clone()? })
    }
}

impl CommonFidelity {
    /// Chooses `flow` if one of the `runs` is large and `flow` answers them all, and otherwise `flit`.
    ///
    /// `build` prepares the run with the given index and preferred fidelity. It returns `None` for a run that has no say,
    /// because it is refused or does not leave the choice to `auto`. A large run is built once, and a small one at most
    /// twice.
    pub fn choose(runs: usize, mut build: impl FnMut(usize, Option<Fidelity>) -> Option<RunChoice>) -> Self {
        let mut has_large_run = false;
        let mut small_runs = Vec::new();
        for index in 0..runs {
            let Some(RunChoice { fidelity, auto }) = build(index, None) else { continue };
            match auto.objection {
                Some(objection) => return Self::flit(Some(objection)),
                None if fidelity == Fidelity::Flow => has_large_run = true,
                None => small_runs.push(index),
            }
        }
        if !has_large_run {
            return Self::flit(None);
        }
        let objection = small_runs.into_iter().find_map(|index| build(index, Some(Fidelity::Flow))?.auto.objection);
        if objection.is_some() { Self::flit(objection) } else { Self { fidelity: Fidelity::Flow, obstacle: None } }
    }

    pub fn flit(objection: Option<Objection>) -> Self {
        let obstacle = match objection {
            Some(Objection::Obstacle(obstacle)) => Some(obstacle),
            Some(Objection::Latencies(_)) | None => None,
        };
        Self { fidelity: Fidelity::Flit, obstacle }
    }

    /// Returns a warning if an obstacle keeps the large runs at `flit`. `study` is the word for the study.
    pub fn warning(&self, study: &str) -> Option<String> {
        let obstacle = self.obstacle.as_ref()?;
        Some(format!("`flow` cannot model {obstacle}, so this whole {study} is at `flit`"))
    }
}
