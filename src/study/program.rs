//! Runs a user's program on a scenario's pod.

use flitwise_protocol::Counter;

use super::experiment::Experiment;
use super::{Figures, Options, Run, problems};
use crate::program::{Fault, Pe, ProgramEnvironment, ProgramRun};
use crate::scenario::{Error, Scenario};

/// The values that a program returned, and the figures of its run.
#[derive(Clone, Debug)]
pub struct Execution<R> {
    results: Option<Vec<R>>,
    run: Run,
}

impl<R> Execution<R> {
    /// Returns the value that each accelerator's program returned. If any of them stalled or returned a fault, the
    /// result is `None`, and [`Run::problems`] says why.
    pub fn results(&self) -> Option<&[R]> {
        self.results.as_deref()
    }

    /// Returns the run, which has the program's completion time and its other figures.
    pub fn run(&self) -> &Run {
        &self.run
    }
}

/// Runs `program` on every accelerator of a scenario, together with any workloads that the scenario sets. See
/// [the `program` module](crate::program).
///
/// ```
/// let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| Ok(pe.id()))?;
/// assert_eq!(execution.results(), Some(&[0, 1, 2, 3, 4, 5, 6, 7][..]));
/// assert!(execution.run().problems().is_empty());
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn run_program<R, F>(
    scenario: &Scenario,
    options: &Options,
    program: impl FnMut(Pe) -> F,
) -> Result<Execution<R>, Error>
where
    R: Send + 'static,
    F: Future<Output = Result<R, Fault>> + Send + 'static,
{
    let experiment = Experiment::for_program(scenario.for_fabric(None)?)?;
    let _memory = experiment.reserve_memory(options)?;
    Ok(experiment.execute(options, program))
}

impl Experiment {
    /// Returns what a program needs to know of the pod, and whether each node can reach each other node.
    pub fn surroundings(&self) -> (ProgramEnvironment, Vec<Vec<bool>>) {
        let pod = &self.pod;
        let nodes = self.shape.nodes;
        let reachable_from = |from| (0..nodes).map(|to| pod.wiring.reaches(from, to)).collect();
        let settings = self.program.as_ref().expect("the experiment was made for a program");
        let pod = ProgramEnvironment {
            accelerators: self.shape.accelerators,
            local_latency: pod.main().hardware.endpoint_latency,
            byte_enable_block: pod.main().capabilities.byte_enable_block,
            cache: pod.main().capabilities.cache,
            posts: pod.main().capabilities.posting.is_some(),
            addressing: settings.addressing,
            spin_limit: settings.spin_limit,
        };
        (pod, (0..nodes).map(reachable_from).collect())
    }

    /// Runs `program` on every accelerator. The experiment must have been made for a program.
    pub fn execute<R, F>(mut self, options: &Options, program: impl FnMut(Pe) -> F) -> Execution<R>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, Fault>> + Send + 'static,
    {
        let (pod, reaches) = self.surroundings();
        let (launch, drivers) = ProgramRun::new(pod, reaches, program);
        let mut outcome = self.simulate(Some(drivers), options);
        if let Some([hits, misses]) = launch.cache_counts() {
            outcome.counters.add(Counter::CacheHits, hits);
            outcome.counters.add(Counter::CacheMisses, misses);
        }
        let mut figures = Figures::new(&self, outcome);

        let mut values = Vec::new();
        let mut faults = Vec::new();
        for (id, result) in launch.results() {
            match result {
                Ok(value) => values.push(value),
                Err(fault) => faults.push((id, fault.to_string())),
            }
        }
        // The program's own mistakes come first, since they are the likely cause of any stall.
        let mistakes = problems::by_accelerator(launch.asymmetries()).chain(problems::by_accelerator(faults));
        figures.problems.splice(..0, mistakes);
        let all_returned = values.len() == usize::from(pod.accelerators);
        Execution { results: all_returned.then_some(values), run: Run(Box::new(figures)) }
    }
}
