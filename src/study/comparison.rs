//! Runs one scenario on several fabrics, and judges the result.

mod differences;
mod equal;
mod judgement;
mod measure;
mod prepared;
mod quantity;
mod sensitivity;
mod terms;
mod verdict;

pub use self::differences::{Difference, ValueWithBasis};
pub use self::equal::{EqualHardware, Factor, LINK_DELAYS_STAY, transaction_size};
pub use self::judgement::Standing;
use self::judgement::{Judgement, judge};
pub use self::measure::Measure;
use self::prepared::Prepared;
pub use self::sensitivity::{Sensitivity, SettingChange};
pub use self::terms::Terms;
pub use self::verdict::{Entry, Verdict, margin};
use super::common_fidelity::CommonFidelity;
use super::experiment::Sources;
use super::{Figures, Options, Run};
use crate::scenario::{Error, FIDELITY, Fidelity, Scenario};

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
    common_fidelity: CommonFidelity,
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
        // A run that has met the obstacle itself has named it already.
        if let Some(obstacle) = &self.common_fidelity.obstacle
            && !warnings.iter().any(|warning| warning.contains(obstacle))
        {
            warnings.extend(self.common_fidelity.warning("comparison"));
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
    let mut prepared = Prepared::new(&scenarios, &sources);
    let common_fidelity = prepared.choose_fidelity();
    match compare_at(common_fidelity, terms, &mut prepared, options)? {
        Attempt::Done(comparison) => Ok(*comparison),
        Attempt::NeedsFlit(common_fidelity) => match compare_at(common_fidelity, terms, &mut prepared, options)? {
            Attempt::Done(comparison) => Ok(*comparison),
            Attempt::NeedsFlit(_) => unreachable!("`auto` never objects to `flit`"),
        },
    }
}

/// Returns whether a comparison of `fabrics` would begin at the `flow` fidelity, which has no port counters.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// assert!(!flitwise::compares_at_flow(&scenario, &[])?);
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn compares_at_flow(scenario: &Scenario, fabrics: &[&str]) -> Result<bool, Error> {
    let scenarios = scenario.for_fabrics(fabrics)?;
    let sources = Sources::open(&scenarios[0])?;
    let is_given = scenarios[0].given(&FIDELITY) == Some(Fidelity::Flow);
    Ok(is_given || Prepared::new(&scenarios, &sources).choose_fidelity().fidelity == Fidelity::Flow)
}

/// The end of a comparison at one fidelity.
enum Attempt {
    Done(Box<Comparison>),
    /// `flow` does not answer one of the runs on equal hardware, so the comparison must begin again.
    NeedsFlit(CommonFidelity),
}

fn compare_at(
    common_fidelity: CommonFidelity,
    terms: Terms,
    prepared: &mut Prepared,
    options: &Options,
) -> Result<Attempt, Error> {
    let sources = prepared.sources;
    let fidelity = common_fidelity.fidelity;
    let scenarios = Vec::from_iter(prepared.scenarios.iter().map(|scenario| scenario.preferring(Some(fidelity))));
    // The number of runs in a sensitivity study is not known until the first runs have ended.
    let options = &if terms.sensitivity { options.unknown_part() } else { options.part(0.0, 1.0) };
    let first_share = if terms.equal_hardware || scenarios.len() < 2 { 1.0 } else { 0.5 };
    let runs = run_each(prepared, fidelity, &options.part(0.0, first_share));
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
    let rerun_options = options.part(first_share, 1.0 - first_share).without_timeline();
    let Judgement { standings, verdict, problems, objection } =
        judge(&accepted, measure, terms, sources, &rerun_options);
    if objection.is_some() {
        return Ok(Attempt::NeedsFlit(CommonFidelity::flit(objection)));
    }
    let sensitivity = (terms.sensitivity && !options.stop.is_requested())
        .then(|| Sensitivity::of(&accepted, measure, sources, options));
    // Part of either study could make a ranking look safer than it is.
    let partial = options.stop.is_requested();
    let verdict = verdict.filter(|_| !partial);
    let sensitivity = sensitivity.filter(|_| !partial);
    let further_problems = if partial { Vec::new() } else { problems };
    Ok(Attempt::Done(Box::new(Comparison {
        runs,
        partial,
        equal_hardware: terms.equal_hardware,
        measure,
        standings,
        verdict,
        further_problems,
        sensitivity,
        common_fidelity,
    })))
}

/// Runs the scenario of each fabric, with `auto` taking `fidelity`.
fn run_each(prepared: &mut Prepared, fidelity: Fidelity, options: &Options) -> Vec<(String, Result<Run, Error>)> {
    let scenarios = prepared.scenarios;
    let share = 1.0 / scenarios.len() as f64;
    let mut runs = Vec::new();
    for (index, scenario) in scenarios.iter().enumerate() {
        let options = options.part(index as f64 * share, share);
        let run = prepared.take(index, fidelity).and_then(|experiment| experiment.run(&options));
        runs.push((scenario.name.clone(), run));
        if options.stop.is_requested() {
            break;
        }
    }
    runs
}
