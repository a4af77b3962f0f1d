//! From scenarios to results.

mod experiment;
mod figures;

use std::num::NonZeroUsize;

use experiment::Experiment;
pub use figures::{Figures, Latency, PhaseFigures};

use crate::scenario::{Error, FabricName, Scenario};

/// How to run. None of it changes a result.
#[derive(Default)]
pub struct Options<'a> {
    threads: Option<NonZeroUsize>,
    observer: Option<&'a dyn Fn(&Progress)>,
}

impl<'a> Options<'a> {
    /// Threads for one run. By default a large pod uses the machine's cores, and a small one uses one.
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Calls `observer` on the calling thread as a run gets on, at most a thousand times or so.
    #[must_use]
    pub fn on_progress(self, observer: &'a dyn Fn(&Progress)) -> Self {
        Self { observer: Some(observer), ..self }
    }
}

/// How far a run has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The fabric being simulated.
    pub fabric: &'a str,
    /// The share of the workload's bytes that has been delivered, from 0 to 1.
    pub fraction: f64,
}

/// The result of one simulation. It prints as a table.
#[derive(Clone, Debug)]
pub struct Run(pub(crate) Box<Figures>);

/// One scenario on several fabrics. It prints as a table.
#[derive(Clone, Debug)]
pub struct Comparison(pub(crate) Vec<(&'static str, Result<Run, Error>)>);

impl Run {
    /// What the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Why the run cannot be trusted: it stalled, or a check was broken. Empty for a good run.
    pub fn problems(&self) -> &[String] {
        &self.0.problems
    }
}

impl Comparison {
    /// Each fabric's name, with its run or with why it refused the scenario.
    pub fn runs(&self) -> impl Iterator<Item = (&str, Result<&Run, &Error>)> {
        self.0.iter().map(|(fabric, run)| (*fabric, run.as_ref()))
    }
}

/// The names of the fabrics, as `pod.fabric` takes them.
pub fn fabrics() -> impl Iterator<Item = &'static str> {
    FabricName::ALL.into_iter().map(FabricName::name)
}

/// Simulates a scenario on the fabric that it names.
pub fn run(scenario: &Scenario, options: &Options) -> Result<Run, Error> {
    Experiment::new(scenario)?.run(scenario.settings().pod.fabric, options)
}

/// Simulates a scenario on each of `fabrics`, with the same pod, workload and seed.
///
/// A fabric that cannot honour the scenario says so in its place. It is an error if none can.
pub fn compare(scenario: &Scenario, fabrics: &[&str], options: &Options) -> Result<Comparison, Error> {
    let mut names = Vec::new();
    for name in fabrics {
        names.extend(Some(FabricName::parse(name)?).filter(|name| !names.contains(name)));
    }
    let experiment = Experiment::new(scenario)?;
    let runs: Vec<_> = names.into_iter().map(|fabric| (fabric.name(), experiment.run(fabric, options))).collect();
    match runs.first() {
        Some((_, Err(error))) if runs.iter().all(|(_, run)| run.is_err()) => Err(error.clone()),
        _ => Ok(Comparison(runs)),
    }
}
