//! Puts every fabric through the same trials, and ranks the fabrics. The serialised types are the JSON format.

mod exchange;
mod facts;
mod recommendation;
mod runner;
mod sections;
mod trials;
mod verdict;

use serde::Serialize;
use serde_json::Value;

use self::runner::TrialRunner;
pub use self::verdict::{Claim, Finding, Ranking};
use super::{Difference, Options, Setting};
use crate::scenario::{Error, Scenario, title};

/// Each percentile is taken over at least this many operations, which leaves 20 of them beyond P99.9.
pub const SAMPLES: u64 = 20_000;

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

#[derive(Clone, Debug, Serialize)]
pub struct Section {
    pub title: &'static str,
    pub tables: Vec<ScoreTable>,
}

/// A table with a column for each fabric.
#[derive(Clone, Debug, Serialize)]
pub struct ScoreTable {
    pub title: String,
    /// The sentences that say how the figures were measured.
    pub method: String,
    /// The unit of the rows' `x`, if the rows are the points of a curve.
    pub axis: Option<Unit>,
    pub rows: Vec<Row>,
    /// Whether the table is only for reference. The terminal leaves such a table out, and a page folds it away.
    #[serde(skip)]
    pub is_detail: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub label: String,
    pub x: Option<f64>,
    pub unit: Unit,
    /// The figure of each fabric, or `None` if it has none.
    pub values: Vec<Option<f64>>,
}

/// The unit of a figure.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Unit {
    Ns,
    Gbps,
    Bytes,
    Count,
    Share,
    Ratio,
    Ber,
}

/// A published fact about each fabric, which is not simulated.
#[derive(Clone, Debug, Serialize)]
pub struct Fact {
    pub label: &'static str,
    pub values: Vec<&'static str>,
}

impl ScoreTable {
    fn new(title: impl Into<String>, method: impl Into<String>, rows: impl IntoIterator<Item = Row>) -> Self {
        Self {
            title: title.into(),
            method: method.into(),
            axis: None,
            rows: rows.into_iter().collect(),
            is_detail: false,
        }
    }

    /// Makes the rows the points of a curve, with `points` as their `x`.
    fn curve(self, axis: Unit, points: impl IntoIterator<Item = f64>) -> Self {
        let rows = self.rows.into_iter().zip(points).map(|(row, x)| Row { x: Some(x), ..row }).collect();
        Self { axis: Some(axis), rows, ..self }
    }

    fn detail(self, is_detail: bool) -> Self {
        Self { is_detail, ..self }
    }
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
