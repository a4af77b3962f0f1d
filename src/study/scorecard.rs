//! Every fabric through the same trials, and what follows from them. These types are the JSON format, field for field.

mod exchange;
mod facts;
mod lab;
mod recommendation;
mod sections;
mod verdict;

use lab::Lab;
use serde::Serialize;
use serde_json::Value;
pub use verdict::{Claim, Finding, Ranking};

use super::{Difference, Options, Setting};
use crate::scenario::{Error, Scenario, title};

/// Each percentile rests on at least so many operations, which leaves 20 beyond P99.9.
pub const SAMPLES: u64 = 20_000;

/// The fabrics on equal terms, with a ranking for each kind of work. It prints as tables.
#[derive(Clone, Debug, Serialize)]
pub struct Scorecard {
    format: u32,
    pub(crate) partial: bool,
    pub(crate) recommendation: String,
    pub(crate) fabrics: Vec<String>,
    pub(crate) pod: String,
    pub(crate) runs: usize,
    /// The fewest operations behind any P99 or P99.9.
    pub(crate) tail_samples: u64,
    pub(crate) sections: Vec<Section>,
    pub(crate) interoperation: Vec<Fact>,
    pub(crate) rankings: Vec<Ranking>,
    pub(crate) claims: Vec<Claim>,
    pub(crate) facts: Vec<Fact>,
    pub(crate) differences: Vec<Difference>,
    /// Why some figures are missing.
    pub(crate) refusals: Vec<String>,
    pub(crate) assumptions: Vec<String>,
    warnings: Vec<String>,
    problems: Vec<String>,
    /// By fabric, without a workload.
    pub(crate) scenarios: Vec<Value>,
    #[serde(skip)]
    pub(crate) settings: Vec<Vec<Setting>>,
}

#[derive(Clone, Debug, Serialize)]
pub struct Section {
    pub title: &'static str,
    pub tables: Vec<Sheet>,
}

/// A table with a column for each fabric.
#[derive(Clone, Debug, Serialize)]
pub struct Sheet {
    pub title: String,
    pub method: String,
    /// What its rows' `x` is, if they make a curve.
    pub axis: Option<Unit>,
    pub rows: Vec<Row>,
    /// It is for looking things up: a terminal leaves it out, and a page folds it.
    #[serde(skip)]
    pub is_detail: bool,
}

#[derive(Clone, Debug, Serialize)]
pub struct Row {
    pub label: String,
    pub x: Option<f64>,
    pub unit: Unit,
    pub values: Vec<Option<f64>>,
}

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

/// What is known, not simulated, of each fabric.
#[derive(Clone, Debug, Serialize)]
pub struct Fact {
    pub label: &'static str,
    pub values: Vec<&'static str>,
}

impl Sheet {
    fn new(title: impl Into<String>, method: impl Into<String>, rows: impl IntoIterator<Item = Row>) -> Self {
        Self {
            title: title.into(),
            method: method.into(),
            axis: None,
            rows: rows.into_iter().collect(),
            is_detail: false,
        }
    }

    fn curve(self, axis: Unit, points: impl IntoIterator<Item = f64>) -> Self {
        let rows = self.rows.into_iter().zip(points).map(|(row, x)| Row { x: Some(x), ..row }).collect();
        Self { axis: Some(axis), rows, ..self }
    }

    fn detail(self, is_detail: bool) -> Self {
        Self { is_detail, ..self }
    }
}

impl Scorecard {
    /// The fabrics' names as their owners write them.
    pub(crate) fn titles(&self) -> impl Iterator<Item = &str> {
        self.fabrics.iter().map(|fabric| title(fabric))
    }

    /// What the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Why some trial has no figure though it ran.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

/// Puts each of `fabrics` through the same trials, on the scenario's pod and hardware. With none named, it takes the
/// built-in ones and then the scenario's variants. The trials bring their own workloads and faults.
///
/// ```no_run
/// let card = flitwise::scorecard(&Default::default(), &[], &Default::default())?;
/// std::fs::write("scorecard.html", card.to_html())?;
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn scorecard(scenario: &Scenario, fabrics: &[&str], options: &Options) -> Result<Scorecard, Error> {
    let mut lab = Lab::new(scenario, fabrics)?;
    sections::want_capacities(&lab);
    lab.run_wanted("capacities", options);
    // The first pass only finds out which trials are wanted, so that all can share the cores.
    let (sections, (rankings, claims)) = loop {
        let filled = (sections::all(&lab), verdict::all(&lab));
        if !lab.run_wanted("scorecard", options) {
            break filled;
        }
    };
    let protocols = Vec::from_iter(lab.entrants.iter().map(|own| own.protocol.name));
    let (refusals, problems) = lab.troubles();
    let fabrics = Vec::from_iter(lab.entrants.iter().map(|own| own.name.clone()));
    let partial = options.stop.is_requested();
    let recommendation = match partial {
        true => "The scorecard was stopped before its end, so there is no recommendation.".into(),
        false => recommendation::of(&fabrics, &rankings),
    };
    Ok(Scorecard {
        format: 1,
        partial,
        recommendation,
        fabrics,
        pod: lab.pod.clone(),
        runs: lab.runs(),
        tail_samples: lab.fewest_samples.get(),
        sections,
        interoperation: facts::of(&facts::INTEROPERATION, &protocols),
        rankings,
        claims,
        facts: facts::of(&facts::OWNERSHIP, &protocols),
        differences: Difference::all(&Vec::from_iter(lab.entrants.iter().map(|own| (&own.parts, &own.settings[..])))),
        refusals,
        problems,
        scenarios: lab.entrants.iter().map(|own| own.scenario.clone()).collect(),
        settings: lab.entrants.iter().map(|own| own.settings.clone()).collect(),
        assumptions: lab.assumptions,
        warnings: lab.warnings,
    })
}
