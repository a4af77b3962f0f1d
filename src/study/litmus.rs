//! Litmus tests: what each fabric and ordering mode really lets a program see, beside what its rules allow.

mod catalogue;
mod modes;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};

pub use catalogue::Test;
use modes::Mode;
use serde::Serialize;

use super::experiment::Experiment;
use super::figures::heading;
use super::{Options, parallel};
use crate::scenario::title;
use crate::scenario::{Error, Scenario};
use flitwise_base::transaction::Engine;
use flitwise_protocol::Order;

/// The outcomes of the litmus tests. It prints as a table for each test.
#[derive(Clone, Debug)]
pub struct Litmus {
    /// The background and the pod of the first mode, a line each.
    pub(crate) heading: Vec<String>,
    /// By test, then by fabric and mode; without fences, and then with.
    pub(crate) results: Vec<Tally>,
    pub(crate) partial: bool,
    warnings: Vec<String>,
    problems: Vec<String>,
}

/// One test in one mode. This is the JSON format, field for field.
#[derive(Clone, Debug, Serialize)]
pub struct Tally {
    pub test: &'static str,
    pub fabric: String,
    pub mode: &'static str,
    pub fenced: bool,
    pub runs: u32,
    pub reordered: u32,
    pub allowed: bool,
    pub outcomes: BTreeMap<String, u32>,
    /// Of the first run that had one.
    #[serde(skip)]
    problem: Option<String>,
}

impl Litmus {
    /// What the user should know, such as a mode that the scenario rules out.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Outcomes that a fabric's rules forbid, and runs that failed their checks. Empty if all is well.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// Runs each litmus test `runs` times, with and without fences, in each ordering mode of each of `fabrics`. With none
/// named, it takes the built-in ones and then the scenario's variants.
///
/// The scenario's keys override those of a small pod, and its workloads replace the usual background traffic.
///
/// ```
/// let litmus = flitwise::litmus(&Default::default(), &["nvlink"], std::num::NonZeroU32::MIN, &Default::default())?;
/// assert!(litmus.problems().is_empty(), "a forbidden outcome was seen");
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn litmus(scenario: &Scenario, fabrics: &[&str], runs: NonZeroU32, options: &Options) -> Result<Litmus, Error> {
    let (mut modes, mut warnings, mut first_error) = (Vec::new(), Vec::new(), None);
    for fabric in scenario.on_each(fabrics)? {
        for (name, mode) in Mode::all(scenario, &fabric.name) {
            match mode {
                Ok(mode) => modes.push(mode),
                Err(error) => {
                    warnings.push(format!("{}, {name}, is left out: {}", title(&fabric.name), error.summary()));
                    first_error.get_or_insert(error);
                }
            }
        }
    }
    let first = match (modes.first(), first_error) {
        (None, Some(error)) => return Err(error),
        _ => Experiment::for_program(modes[0].layered()?)?,
    };
    // The modes set this key, whether or not the pod has ports to spread over.
    warnings.extend(first.warnings.iter().filter(|warning| !warning.starts_with("`endpoint.spreading`")).cloned());

    let cases = Test::ALL
        .iter()
        .flat_map(|&test| modes.iter().flat_map(move |mode| [false, true].map(|fenced| (test, mode, fenced))));
    let (cases, seed) = (cases.collect::<Vec<_>>(), first.settings.seed);
    let tallies = parallel::map(
        &cases,
        options,
        |(_, mode, _)| &mode.fabric,
        |&(test, mode, fenced), _| tally(test, mode, fenced, seed, runs.get()),
    );
    let mut results = tallies.into_iter().collect::<Result<Vec<_>, _>>()?;
    // A stop may come between a test without fences and the same with.
    results.truncate(results.len() & !1);
    let partial = results.len() < cases.len();
    let problem = |Tally { test, fabric, mode, fenced, problem, .. }: &Tally| {
        Some(format!(
            "{test} on {}, {mode}, {} fences: {}",
            title(fabric),
            if *fenced { "with" } else { "without" },
            problem.as_ref()?
        ))
    };
    let stopped = partial.then(|| "the tests were stopped, so they are partial".into());
    let problems = results.iter().filter_map(problem).chain(stopped).collect();
    let (mut heading, hardware) = (heading(&first).split_off(1), &first.plan.hardware);
    let dies: Vec<String> = hardware.die_delays.iter().map(ToString::to_string).collect();
    heading.push(format!("ports: {} x {}; IO dies at {}", hardware.pod.ports, hardware.rate, dies.join(", ")));
    Ok(Litmus { heading, results, partial, warnings, problems })
}

/// The weakest between any two of the three accelerators.
fn order(Experiment { plan, .. }: &Experiment) -> Order {
    let ports = [(0, 1), (0, 2), (1, 2)].map(|(from, to)| plan.wiring.paths(from, to).count()).into_iter().max();
    let segmentation = plan.capabilities.segmentation[Engine::Cores as usize];
    segmentation.order.over(ports.unwrap_or(0).div_ceil(plan.capabilities.ports_per_stack), segmentation.spreading)
}

fn tally(test: Test, mode: &Mode, fenced: bool, first_seed: u64, runs: u32) -> Result<Tally, Error> {
    let (text, options) = (test.text(), Options::default().threads(NonZeroUsize::MIN));
    let (reordered, allowed, outcomes, problem) = Default::default();
    let fabric = mode.fabric.clone();
    let mut tally =
        Tally { test: text.name, fabric, mode: mode.name, fenced, runs, reordered, allowed, outcomes, problem };
    // A scenario's seed has 63 bits.
    for seed in (0..runs).map(|run| first_seed.wrapping_add(run.into()) & u64::MAX >> 1) {
        let experiment = mode.seeded(seed)?;
        tally.allowed = !fenced && test.may_reorder(order(&experiment), experiment.plan.capabilities.cache.is_some());
        let execution = experiment.execute(&options, |pe| test.play(pe, fenced, seed));
        let mut problem = execution.run().problems().first().cloned();
        if let Some(values) = execution.results().map(<[_]>::concat) {
            let named: Vec<String> =
                text.values.iter().zip(&values).map(|(name, value)| format!("{name}={value}")).collect();
            *tally.outcomes.entry(named.join(" ")).or_default() += 1;
            tally.reordered += u32::from(test.is_reordered(&values));
            let forbidden = test.is_reordered(&values) && !tally.allowed;
            problem = problem.or(forbidden.then(|| format!("{} was seen, which is forbidden", named.join(" "))));
        }
        tally.problem = tally.problem.or(problem.map(|problem| format!("with seed {seed}, {problem}")));
    }
    Ok(tally)
}
