//! Searches for the best layout of a transformer, or for the least value of a key that keeps the performance.
//!
//! Both evaluate *systems*: one, or one for each value. The best layout of a system is found in three steps:
//!
//! 1. `shapes` lists the ways to divide the accelerators among the kinds of parallelism.
//! 2. `candidates` estimates each shape with the choices of its other keys, and drops what does not fit in memory.
//! 3. `rounds` simulates the most promising candidates. Only those runs decide, and no figure is an estimate.

mod candidates;
mod evaluation;
mod job;
mod layout;
mod least;
mod merit;
mod numbers;
mod rounds;
mod serving;
mod shapes;
mod size;
mod space;
mod terms;

use flitwise_base::config::Diagnostic;

pub use self::evaluation::{Evaluation, System, SystemResult, is_tied};
pub use self::job::Job;
pub use self::layout::is_layout_key;
pub use self::least::{Least, LeastValue};
pub use self::numbers::least_common_multiple;
pub use self::rounds::{Layouts, Trial};
pub use self::size::SystemSize;
pub use self::space::STUDY;
pub use self::terms::SearchTerms;
use super::experiment::Sources;
use super::{Options, Run};
use crate::scenario::{Error, Scenario, title, value_text};

/// The result of a search. It prints as its answer, followed by tables.
#[derive(Clone, Debug)]
pub struct Search {
    /// This has one system, or else one for each value in `least`.
    pub(crate) evaluation: Evaluation,
    pub(crate) least: Option<LeastValue>,
}

impl Search {
    /// Returns the run of the best layout, or of the least value. There is none if the search was stopped too early, or
    /// if no value can be ranked.
    pub fn run(&self) -> Option<&Run> {
        self.answer()?.run.as_ref()
    }

    /// Returns the keys and the values that [`Scenario::set`] must be given for the scenario to make that run.
    pub fn settings(&self) -> Vec<(String, String)> {
        let settings = self.answer().into_iter().flat_map(|system| &system.settings);
        settings.map(|(key, value)| (key.clone(), value_text(value))).collect()
    }

    /// Returns what the user should know about the runs, such as input that was ignored.
    pub fn warnings(&self) -> Vec<String> {
        self.evaluation.warnings()
    }

    /// Returns the reasons why some run cannot be trusted.
    pub fn problems(&self) -> Vec<String> {
        self.evaluation.problems()
    }

    /// Returns the system that answers the search.
    pub(crate) fn answer(&self) -> Option<&SystemResult> {
        self.evaluation.systems.get(self.least.as_ref().map_or(Some(0), |found| found.least)?)
    }
}

/// Finds the best layout of a transformer, by choosing the keys of its layout that the scenario leaves out. It is an
/// error if no layout fits in memory.
///
/// ```
/// let scenario = flitwise::Scenario::parse("[workload]\nmodel = 'llama3-8b'\nlayers = 2\nbatch = 8")?;
/// let terms = flitwise::SearchTerms::default().runs(std::num::NonZeroUsize::MIN);
/// let search = flitwise::search(&scenario, terms, &Default::default())?;
/// assert!(search.settings().iter().any(|(key, _)| key == "workload.tensor_parallel"));
/// println!("{search}");
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn search(scenario: &Scenario, terms: SearchTerms, options: &Options) -> Result<Search, Error> {
    scenario.check_changeable()?;
    let on_fabric = scenario.for_fabric(None)?;
    if !Sources::open(&on_fabric)?.is_one_transformer() {
        let cause = "only a transformer that runs alone has layouts to search, and this workload is none";
        let remedy = "set `workload.model`, or ask for the least value of a key with `--least`";
        return Err(Diagnostic::new(cause, remedy).into());
    }
    let name = on_fabric.describe_preset().unwrap_or_else(|| title(&on_fabric.name).into());
    let system = System { name, scenario: scenario.clone(), accelerators: terms.accelerators.map(u32::from) };
    Ok(Search { evaluation: Evaluation::of(&[system], terms, options)?, least: None })
}

/// Finds the least value of a key that keeps a share of the best performance among the values tried. A transformer gets
/// its best layout for each value, and any other workload is judged by its time. If the key is `pod.accelerators`, the
/// number of pods changes with it, so that the job keeps its accelerators.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let ports = flitwise::Least::new("pod.ports").among(&["1", "2"]).keeping(0.5);
/// let search = flitwise::search_least(&scenario, &ports, Default::default(), &Default::default())?;
/// assert!(search.settings().contains(&("pod.ports".into(), "1".into())));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn search_least(
    scenario: &Scenario,
    least: &Least,
    terms: SearchTerms,
    options: &Options,
) -> Result<Search, Error> {
    scenario.check_changeable()?;
    let (evaluation, found) = least::find(scenario, least, terms, options)?;
    Ok(Search { evaluation, least: Some(found) })
}
