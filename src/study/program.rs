//! A user's program on a scenario's pod.

use super::experiment::Experiment;
use super::{Figures, Options, Run, problems};
use crate::program::{Fault, Launch, Pe, Surroundings};
use crate::scenario::{Error, Scenario};

/// What a program gave, and what its run measured.
#[derive(Clone, Debug)]
pub struct Execution<R> {
    results: Option<Vec<R>>,
    run: Run,
}

impl<R> Execution<R> {
    /// What each accelerator returned. `None` if one stalled or returned a fault: [`Run::problems`] then says why.
    pub fn results(&self) -> Option<&[R]> {
        self.results.as_deref()
    }

    /// Its time and its other figures.
    pub fn run(&self) -> &Run {
        &self.run
    }
}

/// Runs `program` on every accelerator of a scenario, beside any workloads that the scenario sets. See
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
    Ok(Experiment::for_program(scenario.layered(None)?)?.execute(options, program))
}

impl Experiment {
    pub fn surroundings(&self) -> (Surroundings, Vec<Vec<bool>>) {
        let (plan, nodes) = (&self.plan, 0..self.shape.nodes);
        let reaches = |from, to| plan.wiring.reaches(from, to);
        let pod = Surroundings {
            accelerators: self.shape.accelerators,
            local_latency: plan.hardware.endpoint_latency,
            enables: plan.capabilities.enables,
            cache: plan.capabilities.cache,
            posts: plan.capabilities.posting.is_some(),
            addressing: self.settings.program.addressing.unwrap_or_default(),
            spin_limit: self.settings.program.spin_limit.unwrap_or(u64::MAX),
        };
        (pod, nodes.clone().map(|from| nodes.clone().map(|to| reaches(from, to)).collect()).collect())
    }

    pub fn execute<R, F>(mut self, options: &Options, program: impl FnMut(Pe) -> F) -> Execution<R>
    where
        R: Send + 'static,
        F: Future<Output = Result<R, Fault>> + Send + 'static,
    {
        let (pod, reaches) = self.surroundings();
        let (launch, drivers) = Launch::new(pod, reaches, program);
        let mut outcome = self.simulate(Some(drivers), options);
        for (name, count) in ["cache_hits", "cache_misses"].into_iter().zip(launch.cache_counts().into_iter().flatten())
        {
            outcome.counters.add(name, count);
        }
        let (mut figures, results) = (Figures::new(&self, outcome), launch.results());
        let faults = results.iter().filter_map(|(id, result)| Some((*id, result.as_ref().err()?.to_string())));
        // They come first, since they are the likely cause of any stall.
        figures
            .problems
            .splice(..0, problems::by_accelerator(launch.asymmetries()).chain(problems::by_accelerator(faults)));
        let results: Vec<R> = results.into_iter().filter_map(|(_, result)| result.ok()).collect();
        Execution {
            results: Some(results).filter(|all| all.len() == usize::from(pod.accelerators)),
            run: Run(Box::new(figures)),
        }
    }
}
