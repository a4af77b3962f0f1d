//! What fabrics are ranked by.

use std::cmp::Ordering;

use serde::Serialize;

use crate::study::{Figures, Load, Setting};

/// Figures that differ by no more than this share are tied.
const TIE: f64 = 0.005;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Measure {
    #[serde(rename = "completion_ns")]
    Time,
    #[serde(rename = "latency_ns.p99")]
    Tail,
    #[serde(rename = "collectives.0.time_ns.mean")]
    Collective,
}

impl Measure {
    /// Where operations are offered at a rate, the time of the run is mostly that of the offer. The run of a collective
    /// also includes the last acknowledgements, which no rank waits for.
    pub fn for_settings(settings: &[Setting]) -> Self {
        let ending_with = |ending| settings.iter().filter(move |setting| setting.key.ends_with(ending));
        let kinds = Vec::from_iter(ending_with(".kind"));
        match kinds[..] {
            [_, ..] if ending_with(".load").count() == kinds.len() => Self::Tail,
            [only] if only.key == "workload.kind" && only.value == "collective" => Self::Collective,
            _ => Self::Time,
        }
    }

    /// The measure that a run's settings call for, or `Time` if the run has no usable figure of that kind.
    pub fn of(run: &Figures) -> Self {
        match Self::for_settings(&run.settings) {
            Self::Tail if run.whole.latency_ns.is_none() || shortfall(run).is_some() => Self::Time,
            Self::Collective if run.graph.collectives.is_empty() => Self::Time,
            measure => measure,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Time => "time",
            Self::Tail => "P99 latency",
            Self::Collective => "time of the collective",
        }
    }

    /// A run's figure by this measure in nanoseconds, unless the run cannot be ranked.
    pub fn read(self, run: &Figures) -> Option<f64> {
        let value = match self {
            Self::Time => Some(run.completion_ns),
            Self::Tail => run.whole.latency_ns.map(|latency| latency.p99),
            Self::Collective => run.graph.collectives.first().map(|collective| collective.time_ns.mean),
        };
        value.filter(|_| self.obstacle(run).is_none())
    }

    /// Why a run cannot be ranked, as a clause. Latencies that have not settled only show how long the run was.
    pub fn obstacle(self, run: &Figures) -> Option<String> {
        if !run.problems.is_empty() || run.aborted || run.whole.operations.failed > 0 {
            return Some("not all the work was done".into());
        }
        shortfall(run).filter(|_| self == Self::Tail)
    }

    pub fn order(a: f64, b: f64) -> Ordering {
        if (a - b).abs() <= TIE * a.min(b) { Ordering::Equal } else { a.total_cmp(&b) }
    }
}

/// Says how much is carried of the first load that is not carried whole.
fn shortfall(run: &Figures) -> Option<String> {
    let mut loads = run.workloads.iter().filter_map(|workload| workload.load).chain(run.load);
    loads.find_map(Load::shortfall)
}
