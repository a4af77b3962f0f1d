//! Runs litmus tests, and compares the reorderings that each fabric and ordering mode shows with those that its rules
//! allow.

mod catalogue;
mod modes;

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroUsize};

use flitwise_base::transaction::Engine;
use flitwise_protocol::Order;
use flitwise_simulator::ordering::order_over_ports;
use serde::Serialize;

pub use self::catalogue::Test;
use self::modes::Mode;
use super::experiment::Experiment;
use super::figures::heading;
use super::{Options, parallel};
use crate::scenario::{Error, Scenario, title};

/// A scenario's seed has 63 bits.
const SEED_MASK: u64 = u64::MAX >> 1;

/// The outcomes of the litmus tests. It prints as a table for each test.
#[derive(Clone, Debug)]
pub struct Litmus {
    /// The lines that describe the background traffic and the pod of the first mode.
    pub(crate) heading: Vec<String>,
    /// The results by test, and then by fabric and mode. Each mode has two: one without fences, and then one with them.
    pub(crate) results: Vec<Tally>,
    pub(crate) partial: bool,
    warnings: Vec<String>,
    problems: Vec<String>,
}

/// The outcomes of one test in one mode, over all seeds. This type is the JSON format.
#[derive(Clone, Debug, Serialize)]
pub struct Tally {
    pub test: &'static str,
    pub fabric: String,
    pub mode: &'static str,
    pub fenced: bool,
    pub runs: u32,
    /// The number of runs whose outcome shows a reordering.
    pub reordered: u32,
    /// Whether the fabric's rules allow that reordering.
    pub allowed: bool,
    /// The number of runs that had each outcome.
    pub outcomes: BTreeMap<String, u32>,
    /// The problem of the first run that had one.
    #[serde(skip)]
    problem: Option<String>,
}

/// One test in one mode, with or without fences.
struct Case<'a> {
    test: Test,
    mode: &'a Mode,
    fenced: bool,
}

impl Litmus {
    /// Returns what the user should know, such as a mode that the scenario rules out.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the outcomes that a fabric's rules forbid, and the runs that failed their checks. If all is well, there
    /// are none.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// Runs each litmus test `runs` times, with and without fences, in each ordering mode of each of `fabrics`. If
/// `fabrics` is empty, it tests the built-in fabrics and then the scenario's variants.
///
/// The scenario's keys override those of a small pod, and its workloads replace the default background traffic.
///
/// ```
/// let litmus = flitwise::litmus(&Default::default(), &["nvlink"], std::num::NonZeroU32::MIN, &Default::default())?;
/// assert!(litmus.problems().is_empty(), "a forbidden outcome was seen");
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn litmus(scenario: &Scenario, fabrics: &[&str], runs: NonZeroU32, options: &Options) -> Result<Litmus, Error> {
    let mut modes = Vec::new();
    let mut warnings = Vec::new();
    let mut first_error = None;
    for fabric in scenario.for_fabrics(fabrics)? {
        for (name, mode) in Mode::all(scenario, &fabric) {
            match mode {
                Ok(mode) => modes.push(mode),
                Err(error) => {
                    warnings.push(format!("{}, {name}, is left out: {}", title(&fabric.name), error.summary()));
                    first_error.get_or_insert(error);
                }
            }
        }
    }
    if modes.is_empty()
        && let Some(error) = first_error
    {
        return Err(error);
    }
    let first = Experiment::for_program(modes[0].for_fabric()?)?;
    // The modes set this key whether or not the pod has several ports, so the user needs no warning about it.
    warnings.extend(first.warnings.iter().filter(|warning| !warning.starts_with("`endpoint.spreading`")).cloned());

    let mut cases = Vec::new();
    for test in Test::ALL {
        for mode in &modes {
            cases.push(Case { test, mode, fenced: false });
            cases.push(Case { test, mode, fenced: true });
        }
    }
    let seed = first.pod.seed;
    let tallies = parallel::map(&cases, options, |case| &case.mode.fabric, |case, _| case.run(seed, runs.get()));
    let mut results = tallies.into_iter().collect::<Result<Vec<_>, _>>()?;
    // A stop may come between the two cases of a pair, and half a pair cannot be shown.
    results.truncate(results.len() / 2 * 2);
    let partial = results.len() < cases.len();

    let mut problems = Vec::new();
    for Tally { test, fabric, mode, fenced, problem, .. } in &results {
        if let Some(problem) = problem {
            let fences = if *fenced { "with fences" } else { "without fences" };
            problems.push(format!("{test} on {}, {mode}, {fences}: {problem}", title(fabric)));
        }
    }
    if partial {
        problems.push("the tests were stopped, so they are partial".into());
    }

    // The first line of the heading describes the program, which differs from test to test.
    let mut heading = heading(&first).split_off(1);
    let hardware = &first.pod.main().hardware;
    let dies: Vec<String> = hardware.die_delays.iter().map(ToString::to_string).collect();
    let ports = match first.pod.classes() {
        [_] => format!("{} x {}", hardware.pod.ports, hardware.rate),
        _ => format!("up to {}", hardware.pod.ports),
    };
    heading.push(format!("ports: {ports}; delays to the IO dies: {}", dies.join(", ")));
    Ok(Litmus { heading, results, partial, warnings, problems })
}

/// Returns the weakest ordering between any two of the three accelerators that the tests use.
fn weakest_order(Experiment { pod, .. }: &Experiment) -> Order {
    let ports = [(0, 1), (0, 2), (1, 2)].map(|(from, to)| pod.wiring.paths(from, to).count()).into_iter().max();
    let segmentation = pod.main().capabilities.segmentation[Engine::Cores as usize];
    order_over_ports(&segmentation, ports.unwrap_or(0), pod.main().capabilities.ports_per_stack)
}

impl Case<'_> {
    /// Runs the case with `runs` consecutive seeds, and counts its outcomes.
    fn run(&self, first_seed: u64, runs: u32) -> Result<Tally, Error> {
        let &Self { test, mode, fenced } = self;
        let description = test.description();
        let options = Options::default().threads(NonZeroUsize::MIN);
        let mut tally = Tally {
            test: description.name,
            fabric: mode.fabric.clone(),
            mode: mode.name,
            fenced,
            runs,
            reordered: 0,
            allowed: false,
            outcomes: BTreeMap::new(),
            problem: None,
        };
        for run in 0..runs {
            let seed = first_seed.wrapping_add(run.into()) & SEED_MASK;
            let experiment = mode.seeded(seed)?;
            let _memory = experiment.reserve_memory(&options)?;
            let has_cache = experiment.pod.main().capabilities.cache.is_some();
            tally.allowed = !fenced && test.may_reorder(weakest_order(&experiment), has_cache);
            let execution = experiment.execute(&options, |pe| test.run(pe, fenced, seed));
            let mut problem = execution.run().problems().first().cloned();
            if let Some(values) = execution.results().map(<[_]>::concat) {
                let named = description.values.iter().zip(&values).map(|(name, value)| format!("{name}={value}"));
                let outcome = Vec::from_iter(named).join(" ");
                if test.is_reordered(&values) {
                    tally.reordered += 1;
                    if !tally.allowed && problem.is_none() {
                        problem = Some(format!("{outcome} was seen, which is forbidden"));
                    }
                }
                *tally.outcomes.entry(outcome).or_default() += 1;
            }
            if tally.problem.is_none()
                && let Some(problem) = problem
            {
                tally.problem = Some(format!("with seed {seed}, {problem}"));
            }
        }
        Ok(tally)
    }
}
