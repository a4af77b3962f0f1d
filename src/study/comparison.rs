//! Runs one scenario on several fabrics, and judges the result.

mod differences;
mod equal;
mod judgement;
mod measure;
mod quantity;
mod sensitivity;
mod terms;
mod verdict;

use flitwise_base::config::KeyValue;

pub use self::differences::{Difference, ValueWithBasis};
pub use self::equal::{EqualHardware, Factor, LINK_DELAYS_STAY, transaction_size};
pub use self::judgement::Standing;
use self::judgement::{Judgement, judge};
pub use self::measure::Measure;
pub use self::sensitivity::{Sensitivity, SettingChange};
pub use self::terms::Terms;
pub use self::verdict::{Entry, Verdict, margin};
use super::experiment::{Experiment, Sources};
use super::{Figures, Options, Run};
use crate::scenario::{Error, FIDELITY, FabricScenario, Fidelity, Scenario};

/// The results of one scenario on several fabrics. It prints as a table.
#[derive(Clone, Debug)]
pub struct Comparison {
    runs: Vec<(String, Result<Run, Error>)>,
    /// Whether the comparison was told to stop, and so lacks the runs that it had not begun.
    pub(crate) partial: bool,
    pub(crate) equal_hardware: bool,
    pub(crate) measure: Measure,
    /// The figures of the fabrics that did all their work.
    pub(crate) standings: Vec<Standing>,
    pub(crate) verdict: Option<Verdict>,
    /// The problems of the further runs behind the verdict, each after its fabric's name.
    pub(crate) further_problems: Vec<String>,
    pub(crate) sensitivity: Option<Sensitivity>,
}

impl Comparison {
    /// Returns each fabric's name, with its run or with the reason why it refused the scenario.
    pub fn runs(&self) -> impl Iterator<Item = (&str, Result<&Run, &Error>)> {
        self.runs.iter().map(|(fabric, run)| (fabric.as_str(), run.as_ref()))
    }

    /// Returns the warnings of all the runs, each once. A warning that only some fabrics have starts with their names.
    pub fn warnings(&self) -> Vec<String> {
        let figures = self.figures();
        let mut warnings = Figures::merge_lines(&figures, |run| &run.warnings);
        if figures.len() > 1 && figures.iter().any(|run| run.hardware.has_unequal_link_delays()) {
            warnings.push(LINK_DELAYS_STAY.into());
        }
        warnings
    }

    /// Returns the problems of all the runs, each after its fabric's name.
    pub fn problems(&self) -> Vec<String> {
        let mut problems = Vec::new();
        for run in self.figures() {
            problems.extend(run.problems.iter().map(|problem| format!("{}: {problem}", run.title())));
        }
        problems.extend_from_slice(&self.further_problems);
        problems
    }

    pub(crate) fn figures(&self) -> Vec<&Figures> {
        self.runs().filter_map(|(_, run)| Some(&*run.ok()?.0)).collect()
    }

    pub(crate) fn differences(&self) -> Vec<Difference> {
        let figures = self.figures();
        let settings = Vec::from_iter(figures.iter().map(|run| [&run.settings[..], &run.per_link_settings].concat()));
        let rows = figures.iter().zip(&settings).map(|(run, settings)| (&run.hardware, &settings[..]));
        Difference::all(&Vec::from_iter(rows))
    }
}

/// Simulates a scenario on each of `fabrics`, with the same pod, workload and seed. If none is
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

/// Does as [`compare`] does, on the given terms.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let terms = flitwise::Terms::default().equal_hardware(true);
/// println!("{}", flitwise::compare_on(terms, &scenario, &[], &Default::default())?);
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn compare_on(terms: Terms, scenario: &Scenario, fabrics: &[&str], options: &Options) -> Result<Comparison, Error> {
    let mut scenarios = scenario.for_fabrics(fabrics)?;
    let sources = Sources::open(&scenarios[0])?;
    if terms.equal_hardware {
        for (keys, scenario) in EqualHardware::of(&scenarios, &sources, &Factor::ALL).iter().zip(&mut scenarios) {
            keys.apply(scenario);
        }
    }
    let runs = run_each(&mut scenarios, &sources, options);
    if let Some((_, Err(error))) = runs.first().filter(|_| runs.iter().all(|(_, run)| run.is_err())) {
        return Err(error.clone());
    }

    let mut accepted = Vec::new();
    for (scenario, (_, run)) in scenarios.iter().zip(&runs) {
        if let Ok(run) = run {
            accepted.push((scenario, &*run.0));
        }
    }
    // A run that is overloaded, or in which operations failed, may lack the figure that the others are ranked by.
    let mut measures = accepted.iter().map(|(_, run)| Measure::of(run));
    let measure = measures.find(|&measure| measure != Measure::Time).unwrap_or(Measure::Time);
    let Judgement { standings, verdict, problems } =
        judge(&accepted, measure, terms, &sources, &options.without_timeline());
    let sensitivity = (terms.sensitivity && !options.stop.is_requested())
        .then(|| Sensitivity::of(&accepted, measure, &sources, options));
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

/// Runs each scenario. The fidelity that `auto` takes for the first fabric is written into the scenarios of the others.
fn run_each(
    scenarios: &mut [FabricScenario],
    sources: &Sources,
    options: &Options,
) -> Vec<(String, Result<Run, Error>)> {
    let mut runs = Vec::new();
    let mut fidelity: Option<Fidelity> = None;
    for scenario in scenarios {
        if let Some(fidelity) = fidelity {
            scenario.choose(FIDELITY.name(), fidelity.to_value(), "the first fabric");
        }
        let experiment = Experiment::with(scenario.clone(), sources);
        fidelity = fidelity.or(experiment.as_ref().ok().map(|experiment| experiment.fidelity));
        runs.push((scenario.name.clone(), experiment.map(|experiment| experiment.run(options))));
        if options.stop.is_requested() {
            break;
        }
    }
    runs
}
