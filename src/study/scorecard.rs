//! Puts every fabric through the same trials, and ranks the fabrics. The serialised types are the JSON format.

mod exchange;
mod facts;
mod recommendation;
mod runner;
mod sections;
mod table;
mod trials;
mod verdict;

use serde::Serialize;
use serde_json::Value;

pub use self::facts::Fact;
use self::runner::TrialRunner;
use self::table::Section;
pub use self::table::{ScoreTable, Unit};
pub use self::verdict::{Claim, Finding, Ranking};
use super::{Difference, Options, Setting};
use crate::scenario::{Error, Scenario, title};

/// The results of all fabrics in the same trials, with a ranking for each kind of work. It prints as tables.
#[derive(Clone, Debug, Serialize)]
pub struct Scorecard {
    format: u32,
    pub(crate) partial: bool,
    pub(crate) recommendation: String,
    pub(crate) fabrics: Vec<String>,
    /// A line that describes the pod.
    pub(crate) pod: String,
    /// The number of simulations that ran.
    pub(crate) runs: usize,
    /// The smallest number of operations over which any P99 or P99.9 was taken.
    pub(crate) tail_samples: u64,
    pub(crate) sections: Vec<Section>,
    pub(crate) interoperation: Vec<Fact>,
    pub(crate) rankings: Vec<Ranking>,
    pub(crate) claims: Vec<Claim>,
    pub(crate) facts: Vec<Fact>,
    pub(crate) differences: Vec<Difference>,
    /// The errors of the trials that a fabric could not run, which explain the missing figures.
    pub(crate) refusals: Vec<String>,
    pub(crate) assumptions: Vec<String>,
    warnings: Vec<String>,
    problems: Vec<String>,
    /// The scenario of each fabric, without a workload.
    pub(crate) scenarios: Vec<Value>,
    #[serde(skip)]
    pub(crate) settings: Vec<Vec<Setting>>,
}

impl Scorecard {
    /// Returns the fabrics' names as their owners write them.
    pub(crate) fn titles(&self) -> impl Iterator<Item = &str> {
        self.fabrics.iter().map(|fabric| title(fabric))
    }

    /// Returns what the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the reasons why a trial that ran has no figure.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// Puts each of `fabrics` through the same trials, on the scenario's pod and hardware. If `fabrics` is empty, it
/// takes the built-in fabrics and then the scenario's variants. The trials bring their own workloads and faults.
///
/// ```no_run
/// let card = flitwise::scorecard(&Default::default(), &[], &Default::default())?;
/// std::fs::write("scorecard.html", card.to_html())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn scorecard(scenario: &Scenario, fabrics: &[&str], options: &Options) -> Result<Scorecard, Error> {
    let mut runner = TrialRunner::new(scenario, fabrics)?;
    trials::want_capacities(&runner);
    runner.run_wanted("capacities", options);
    // Filling in the tables requests the trials that have not run yet. Those then run together on all cores, and the
    // tables are filled in again until nothing is missing.
    let (sections, (rankings, claims)) = loop {
        let filled = (sections::all(&runner), verdict::all(&runner));
        if !runner.run_wanted("scorecard", options) {
            break filled;
        }
    };
    let candidates = &runner.candidates;
    let facts = Vec::from_iter(candidates.iter().map(|candidate| &candidate.protocol.facts));
    let fabrics = Vec::from_iter(candidates.iter().map(|candidate| candidate.name.clone()));
    let hardware = Vec::from_iter(candidates.iter().map(|candidate| (&candidate.parts, &candidate.settings[..])));
    let partial = options.stop.is_requested();
    let recommendation = if partial {
        "The scorecard was stopped before its end, so there is no recommendation.".into()
    } else {
        recommendation::of(&fabrics, &rankings)
    };
    Ok(Scorecard {
        format: 1,
        partial,
        recommendation,
        fabrics,
        pod: runner.pod.clone(),
        runs: runner.runs(),
        tail_samples: runner.min_tail_samples.get(),
        sections,
        interoperation: facts::interoperation(&facts),
        rankings,
        claims,
        facts: facts::ownership(&facts),
        differences: Difference::all(&hardware),
        refusals: runner.refusals(),
        problems: runner.problems(),
        scenarios: candidates.iter().map(|candidate| candidate.scenario.clone()).collect(),
        settings: candidates.iter().map(|candidate| candidate.settings.clone()).collect(),
        assumptions: runner.assumptions,
        warnings: runner.warnings,
    })
}
