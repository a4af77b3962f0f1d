//! The studies, each of which turns a scenario into a result: a run, a comparison, a sweep, a scorecard and so on.

mod capture;
mod collective_timer;
mod comparison;
mod description;
mod experiment;
mod explain;
mod figures;
mod import;
mod litmus;
mod parallel;
mod problems;
mod program;
mod scorecard;
mod sizes;
mod sweep;
#[cfg(test)]
mod toys;
mod validation;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use self::capture::{Capture, capture};
pub use self::comparison::{
    Comparison, Difference, Measure, Sensitivity, SettingChange, Standing, Terms, ValueWithBasis, compare, compare_on,
};
pub use self::description::Description;
pub use self::experiment::{Experiment, Setting};
pub use self::explain::{Explanation, Step, explain, explain_replay};
pub use self::figures::{FaultFigures, Figures, GraphFigures, Latency, Load, Operations, PhaseFigures, TimelineData};
pub use self::import::import;
pub use self::litmus::{Litmus, Tally, Test, litmus};
pub use self::program::{Execution, run_program};
pub use self::scorecard::{Claim, Fact, Finding, Ranking, ScoreTable, Scorecard, Unit, scorecard};
pub use self::sizes::{SizeSweep, parse_size, sweep_sizes};
pub use self::sweep::{Cell, PointStatus, RowDifference, Sweep, SweepResults, SweepRow};
pub use self::validation::{BANDS, FORCED_ALGORITHM, SIMULATED, SeriesErrors, Validation, fit, validate};
use crate::scenario::{Error, Registry, Scenario};

/// Options for how a study is carried out. None of them changes a result, unless it stops the run.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let show = |progress: &flitwise::Progress| eprintln!("{}: {:.0}%", progress.stage, 100.0 * progress.fraction);
/// let options = flitwise::Options::default().threads(std::num::NonZeroUsize::MIN).on_progress(&show).with_timeline();
/// assert!(flitwise::run(&scenario, &options)?.to_timeline().is_some());
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Default)]
pub struct Options<'a> {
    threads: Option<NonZeroUsize>,
    observer: Option<&'a dyn Fn(&Progress)>,
    stop: Stop,
    timeline: bool,
}

impl<'a> Options<'a> {
    /// Sets the number of threads. By default a large pod uses all the machine's cores and a small pod uses one, and a
    /// study of many runs shares all the cores among its runs.
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Calls `observer` on the calling thread as the work progresses. Runs, comparisons, scorecards and sweeps also
    /// call it about ten times a second while there is no progress.
    #[must_use]
    pub fn on_progress(self, observer: &'a dyn Fn(&Progress)) -> Self {
        Self { observer: Some(observer), ..self }
    }

    /// Lets another thread end the work early.
    #[must_use]
    pub fn stopped_by(self, stop: &Stop) -> Self {
        Self { stop: stop.clone(), ..self }
    }

    /// Records what [`Run::to_timeline`] shows. It slows a run down.
    #[must_use]
    pub fn with_timeline(self) -> Self {
        Self { timeline: true, ..self }
    }

    /// Returns the same options for a run of which only the figures are kept.
    fn without_timeline(&self) -> Self {
        Self { timeline: false, stop: self.stop.clone(), ..*self }
    }

    /// Returns the function that a simulation calls, very often, with the bytes that it has delivered so far. It passes
    /// on only some of those calls to the observer. `fraction` turns the bytes into a share of the work.
    fn observing(&self, stage: &str, fraction: impl Fn(u64) -> f64) -> impl FnMut(u64) {
        let mut calls = 0u32;
        let mut next_fraction = 0.0;
        let mut last_report = Instant::now();
        move |delivered| {
            calls = calls.wrapping_add(1);
            let fraction = fraction(delivered).min(1.0);
            let is_overdue = || calls.is_multiple_of(16) && last_report.elapsed() > PROGRESS_INTERVAL;
            if self.observer.is_some() && (fraction >= next_fraction || is_overdue()) {
                next_fraction = fraction + 0.001;
                last_report = Instant::now();
                self.report_progress(stage, fraction);
            }
        }
    }

    /// Reports progress to the observer, if there is one.
    fn report_progress(&self, stage: &str, fraction: f64) {
        if let Some(observer) = self.observer {
            observer(&Progress { stage, fraction });
        }
    }
}

/// A handle that ends a study early. A run that it cuts short has a problem that says so, and partial figures.
///
/// ```
/// let stop = flitwise::Stop::default();
/// let at_half = |progress: &flitwise::Progress| if progress.fraction > 0.5 { stop.request() };
/// let options = flitwise::Options::default().on_progress(&at_half).stopped_by(&stop);
/// assert_eq!(flitwise::run(&Default::default(), &options)?.to_json()["partial"], true);
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
pub struct Stop(Arc<AtomicBool>);

impl Stop {
    /// Asks the study to stop. It returns soon afterwards.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Returns whether a stop has been requested.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// The longest that an observer goes without a call, since it may be waiting for one to request a stop.
const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// How far a run has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The name of the fabric being simulated, or of a part of a larger study. It is meant for people to read.
    pub stage: &'a str,
    /// The share of that stage which is done, from 0 to 1.
    pub fraction: f64,
}

/// The result of one simulation. It prints as a table.
#[derive(Clone, Debug)]
pub struct Run(pub(crate) Box<Figures>);

impl Run {
    /// Returns the time until the last workload or program ended. In a stalled run, it is the time until the simulator
    /// gave up.
    pub fn completion_ns(&self) -> f64 {
        self.0.completion_ns
    }

    /// Returns what the user should know about the run, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Returns the reasons why the run cannot be trusted, such as a stall or a failed check. A good run has none.
    pub fn problems(&self) -> &[String] {
        &self.0.problems
    }

    /// Returns the status that the `flitwise` command would exit with, which is 3 if there are problems.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.problems().is_empty() { 0 } else { 3 })
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// Lists the names of the built-in fabrics, as `pod.fabric` takes them.
///
/// ```
/// assert!(flitwise::fabrics().any(|name| name == "ualink"));
/// ```
pub fn fabrics() -> impl Iterator<Item = &'static str> {
    Registry::built_in().protocol_names().into_iter()
}

/// Simulates a scenario on the fabric that it names.
///
/// ```
/// let scenario = flitwise::Scenario::parse("workload.count = 10")?;
/// let run = flitwise::run(&scenario, &Default::default())?;
/// assert!(run.problems().is_empty() && run.warnings().is_empty());
/// println!("{} ns, with a P99 of {}", run.completion_ns(), run.to_json()["latency_ns"]["p99"]);
/// assert!(run.to_html().contains("<html"));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn run(scenario: &Scenario, options: &Options) -> Result<Run, Error> {
    Ok(Experiment::new(scenario.for_fabric(None)?)?.run(options))
}

/// Works out every setting that [`run`] would use, and checks them as it would.
///
/// ```
/// let settings = flitwise::describe(&Default::default())?.to_json();
/// assert_eq!(settings["scenario"]["switch"]["latency"], "250ns");
/// assert_eq!(settings["bases"]["switch.latency"]["basis"], "published");
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn describe(scenario: &Scenario) -> Result<Description, Error> {
    Experiment::new(scenario.for_fabric(None)?).map(Description::new)
}
