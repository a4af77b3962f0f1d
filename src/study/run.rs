//! One simulation of a scenario, and its result.

use std::process::ExitCode;

use super::experiment::Experiment;
use super::figures::Figures;
use super::options::Options;
use super::sampling::run_sampled;
use crate::scenario::{Error, Scenario};

/// The result of one simulation. It prints as a table.
#[derive(Clone, Debug)]
pub struct Run(pub(crate) Box<Figures>);

impl Run {
    /// Returns the time until the last workload or program ended. In a stalled run, it is the time until the simulator
    /// gave up.
    pub fn completion_ns(&self) -> f64 {
        self.0.completion_ns
    }

    /// Returns what the user should know about the run, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Returns the reasons why the run cannot be trusted, such as a stall or a failed check. A good run has none.
    pub fn problems(&self) -> &[String] {
        &self.0.problems
    }

    /// Returns the status that the `flitwise` command would exit with, which is 3 if there are problems.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.problems().is_empty() { 0 } else { 3 })
    }
}

impl Experiment {
    /// Runs the simulation, and works out its figures. It fails if the run cannot fit in memory, or if a cluster
    /// cannot carry out its workloads.
    pub fn run(mut self, options: &Options) -> Result<Run, Error> {
        let _memory = self.reserve_memory(options)?;
        if let Some(outcome) = self.simulate_cluster(options)? {
            return Ok(Run(Box::new(Figures::of_cluster(&self, &outcome))));
        }
        if let Some(figures) = run_sampled(&mut self, options) {
            return Ok(Run(Box::new(figures)));
        }
        let outcome = self.simulate(None, options);
        Ok(Run(Box::new(Figures::new(&self, outcome))))
    }
}

/// Simulates a scenario on the fabric that it names.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let run = flitwise::run(&scenario, &Default::default())?;
/// assert!(run.problems().is_empty() && run.warnings().is_empty());
/// println!("{} ns, with a P99 of {}", run.completion_ns(), run.to_json()["latency_ns"]["p99"]);
/// assert!(run.to_html().contains("<html"));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn run(scenario: &Scenario, options: &Options) -> Result<Run, Error> {
    Experiment::new(scenario.for_fabric(None)?)?.run(options)
}
