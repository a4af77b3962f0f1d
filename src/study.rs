//! The studies, each of which turns a scenario into a result: a run, a comparison, a sweep, a scorecard and so on.

mod capture;
mod collective_timer;
mod common_fidelity;
mod comparison;
mod description;
mod experiment;
mod explain;
mod figures;
mod import;
mod litmus;
mod memory_budget;
mod options;
mod parallel;
mod problems;
mod program;
mod run;
mod sampling;
mod scorecard;
mod search;
mod sizes;
mod sweep;
mod systems;
#[cfg(test)]
mod toys;
mod validation;

pub use self::capture::{Capture, capture};
pub use self::comparison::{
    Comparison, Difference, Measure, Sensitivity, SettingChange, Standing, Terms, ValueWithBasis, compare, compare_on,
    compares_at_flow,
};
pub use self::description::{Description, describe};
pub use self::experiment::{Experiment, Setting};
pub use self::explain::{Explanation, Step, explain, explain_replay};
pub use self::figures::{
    ClusterFigures, CommunicationTimes, FaultFigures, Figures, GraphFigures, Latency, Load, Operations, PhaseFigures,
    TimelineData,
};
pub use self::import::import;
pub use self::litmus::{Litmus, Tally, Test, litmus};
pub use self::options::{Options, Progress, Stop};
pub use self::program::{Execution, run_program};
pub use self::run::{Run, run};
pub use self::scorecard::{Claim, Fact, Finding, Ranking, ScoreTable, Scorecard, Unit, scorecard};
pub use self::search::{
    Evaluation, Layouts, Least, LeastValue, Search, SearchTerms, SystemResult, SystemSize, Trial, is_tied, search,
    search_least,
};
pub use self::sizes::{SizeSweep, parse_size, sweep_sizes};
pub use self::sweep::{Cell, PointStatus, RowDifference, Sweep, SweepResults, SweepRow};
pub use self::systems::{Criterion, PriceMove, PriceSensitivity, SizeOrigin, SystemComparison, compare_systems};
pub use self::validation::{BANDS, FORCED_ALGORITHM, SIMULATED, SeriesErrors, Validation, fit, validate};
use crate::scenario::Registry;

/// Lists the names of the built-in fabrics, as `pod.fabric` takes them.
///
/// ```
/// assert!(flitwise::fabrics().any(|name| name == "ualink"));
/// ```
pub fn fabrics() -> impl Iterator<Item = &'static str> {
    Registry::built_in().protocol_names().into_iter()
}
