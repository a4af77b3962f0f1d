//! One scenario on several fabrics.

mod differences;
mod equal;
mod judgement;
mod measure;
mod quantity;
mod sensitivity;
mod verdict;

pub use differences::{Difference, Valued};
pub use equal::{EqualHardware, Factor, transaction_size};
pub use judgement::Standing;
use judgement::{Judgement, judge};
pub use measure::Measure;
pub use sensitivity::{Move, Sensitivity};
pub use verdict::{Entry, Verdict, margin};

use super::experiment::{Experiment, Sources};
use super::{Figures, Options, Run};
use crate::scenario::{Error, Fidelity, Layered, Scenario};

/// One scenario on several fabrics. It prints as a table.
#[derive(Clone, Debug)]
pub struct Comparison {
    runs: Vec<(String, Result<Run, Error>)>,
    /// It was told to stop, and lacks what it had not begun.
    pub(crate) partial: bool,
    pub(crate) equal_hardware: bool,
    pub(crate) measure: Measure,
    /// The fabrics that did all their work.
    pub(crate) standings: Vec<Standing>,
    pub(crate) verdict: Option<Verdict>,
    /// What went wrong in the runs behind the verdict, each after its fabric's name.
    pub(crate) further_problems: Vec<String>,
    pub(crate) sensitivity: Option<Sensitivity>,
}

/// What a comparison does about our guesses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Terms {
    equal_hardware: bool,
    sensitivity: bool,
}

impl Terms {
    /// Gives every fabric the same delays, FEC, buffers and timers, and spares it assumed and fitted overheads, so that
    /// only the protocols differ.
    #[must_use]
    pub fn equal_hardware(self, equal_hardware: bool) -> Self {
        Self { equal_hardware, ..self }
    }

    /// Also moves each assumed or fitted setting, to find those that would change the ranking.
    #[must_use]
    pub fn sensitivity(self, sensitivity: bool) -> Self {
        Self { sensitivity, ..self }
    }
}

impl Comparison {
    /// Each fabric's name, with its run or with why it refused the scenario.
    pub fn runs(&self) -> impl Iterator<Item = (&str, Result<&Run, &Error>)> {
        self.runs.iter().map(|(fabric, run)| (fabric.as_str(), run.as_ref()))
    }

    /// Those of all its runs, each once. One that is not of every fabric starts with those that it is of.
    pub fn warnings(&self) -> Vec<String> {
        Figures::merge_lines(&self.figures(), |run| &run.warnings)
    }

    /// Those of all its runs, each after its fabric's name.
    pub fn problems(&self) -> Vec<String> {
        let of =
            |run: &Figures| Vec::from_iter(run.problems.iter().map(|problem| format!("{}: {problem}", run.title())));
        self.figures().into_iter().flat_map(of).chain(self.further_problems.clone()).collect()
    }

    pub(crate) fn figures(&self) -> Vec<&Figures> {
        self.runs().filter_map(|(_, run)| Some(&*run.ok()?.0)).collect()
    }

    pub(crate) fn differences(&self) -> Vec<Difference> {
        let figures = self.figures();
        Difference::all(&Vec::from_iter(figures.iter().map(|run| (&run.hardware, &run.settings[..]))))
    }
}

/// Simulates a scenario on each of `fabrics`, with the same pod, workload and seed. With none
/// named, it takes the built-in ones and then the scenario's variants. It then runs them again on equal hardware, to
/// find whether the lead is the protocol's.
///
/// A fabric that cannot honour the scenario says so in its place. It is an error if none can.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// for (fabric, run) in flitwise::compare(&scenario, &["ualink", "sue"], &Default::default())?.runs() {
///     println!("{fabric}: {:?} ns", run.map(flitwise::Run::completion_ns));
/// }
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn compare(scenario: &Scenario, fabrics: &[&str], options: &Options) -> Result<Comparison, Error> {
    compare_on(Terms::default(), scenario, fabrics, options)
}

/// As [`compare`], on other terms.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let terms = flitwise::Terms::default().equal_hardware(true);
/// println!("{}", flitwise::compare_on(terms, &scenario, &[], &Default::default())?);
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn compare_on(terms: Terms, scenario: &Scenario, fabrics: &[&str], options: &Options) -> Result<Comparison, Error> {
    let mut scenarios = scenario.on_each(fabrics)?;
    let sources = Sources::open(&scenarios[0], false)?;
    if terms.equal_hardware {
        for (keys, scenario) in EqualHardware::of(&scenarios, &sources, &Factor::ALL).iter().zip(&mut scenarios) {
            keys.apply(scenario);
        }
    }
    let runs = run_each(&mut scenarios, &sources, options);
    if let Some((_, Err(error))) = runs.first().filter(|_| runs.iter().all(|(_, run)| run.is_err())) {
        return Err(error.clone());
    }

    let rows = scenarios.iter().zip(&runs).filter_map(|(scenario, (_, run))| Some((scenario, &*run.as_ref().ok()?.0)));
    let rows = Vec::from_iter(rows);
    // A run that is overloaded, or in which operations failed, may lack the figure that the others are ranked by.
    let measure =
        rows.iter().map(|(_, run)| Measure::of(run)).find(|&own| own != Measure::Time).unwrap_or(Measure::Time);
    let Judgement { standings, verdict, problems } =
        judge(&rows, measure, terms, &sources, &options.without_timeline());
    let sensitivity =
        (terms.sensitivity && !options.stop.is_requested()).then(|| Sensitivity::of(&rows, measure, &sources, options));
    // Part of either study could make a ranking look safer than it is.
    let partial = options.stop.is_requested();
    let verdict = verdict.filter(|_| !partial);
    let sensitivity = sensitivity.filter(|_| !partial);
    let further_problems = if partial { Vec::new() } else { problems };
    Ok(Comparison {
        runs,
        partial,
        equal_hardware: terms.equal_hardware,
        measure,
        standings,
        verdict,
        further_problems,
        sensitivity,
    })
}

/// The fidelity that `auto` takes for the first fabric is written into the scenarios of all.
fn run_each(scenarios: &mut [Layered], sources: &Sources, options: &Options) -> Vec<(String, Result<Run, Error>)> {
    let mut runs = Vec::new();
    let mut fidelity: Option<Fidelity> = None;
    for scenario in scenarios {
        if let Some(fidelity) = fidelity {
            scenario.choose("fidelity", fidelity.name().into(), "the first fabric");
        }
        let experiment = Experiment::with(scenario.clone(), sources, false);
        fidelity = fidelity.or(experiment.as_ref().ok().map(|ready| ready.settings.fidelity));
        runs.push((scenario.name.clone(), experiment.map(|ready| ready.run(options))));
        if options.stop.is_requested() {
            break;
        }
    }
    runs
}
