//! What fabrics are ranked by.

use std::cmp::Ordering;

use flitwise_base::config::AnyKey;
use flitwise_workload::keys as workload;
use serde::Serialize;

use crate::study::experiment::Setting;
use crate::study::{Figures, Load};

/// Figures that differ by no more than this share are tied.
const TIE: f64 = 0.005;

/// The figure by which fabrics are ranked. In JSON, its name is the path of that figure in a result.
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
    /// Chooses the measure for a scenario. Where operations are offered at a rate, the time of the run is mostly that
    /// of the offer, so the tail latency says more. The run of a collective also includes the last acknowledgements,
    /// which no rank waits for, so the collective's own time says more.
    pub fn for_settings(settings: &[Setting]) -> Self {
        let of_each_workload =
            |key: &dyn AnyKey| Vec::from_iter(settings.iter().filter(|setting| setting.declared.name() == key.name()));
        let kinds = of_each_workload(&workload::KIND);
        match kinds[..] {
            [_, ..] if of_each_workload(&workload::LOAD).len() == kinds.len() => Self::Tail,
            [only] if only.is(&workload::KIND) && only.value == "collective" => Self::Collective,
            _ => Self::Time,
        }
    }

    /// Returns the measure that a run's settings call for, or `Time` if the run has no usable figure of that kind.
    pub fn of(run: &Figures) -> Self {
        match Self::for_settings(&run.settings) {
            Self::Tail if run.totals.latency_ns.is_none() || shortfall(run).is_some() => Self::Time,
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

    /// Returns a run's figure by this measure in nanoseconds, unless the run cannot be ranked.
    pub fn read(self, run: &Figures) -> Option<f64> {
        let value = match self {
            Self::Time => Some(run.completion_ns),
            Self::Tail => run.totals.latency_ns.map(|latency| latency.p99),
            Self::Collective => run.graph.collectives.first().map(|collective| collective.time_ns.mean),
        };
        value.filter(|_| self.obstacle(run).is_none())
    }

    /// Says in a clause why a run cannot be ranked. Latencies that have not settled only show how long the run was.
    pub fn obstacle(self, run: &Figures) -> Option<String> {
        if !run.problems.is_empty() || run.aborted || run.totals.operations.failed > 0 {
            return Some("not all the work was done".into());
        }
        let lacks_latencies = run.sample.is_some() && run.totals.latency_ns.is_none();
        let unsettled = lacks_latencies.then(|| "its latencies did not settle in a sample".into());
        shortfall(run).or(unsettled).filter(|_| self == Self::Tail)
    }

    /// Compares two figures, which are equal if they are tied.
    pub fn order(a: f64, b: f64) -> Ordering {
        if (a - b).abs() <= TIE * a.min(b) { Ordering::Equal } else { a.total_cmp(&b) }
    }
}

/// Finds the first offered load that the fabric did not carry in full, and says how much of it was carried.
fn shortfall(run: &Figures) -> Option<String> {
    let mut loads = run.workloads.iter().filter_map(|workload| workload.load).chain(run.load);
    loads.find_map(Load::shortfall)
}
