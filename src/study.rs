//! From scenarios to results.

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
mod validation;

use std::num::NonZeroUsize;
use std::process::ExitCode;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

pub use capture::{Capture, capture};
pub use comparison::{
    Comparison, Difference, Measure, Move, Sensitivity, Standing, Terms, Valued, compare, compare_on,
};
pub use description::{Description, Setting};
pub use experiment::Experiment;
pub use explain::{Explanation, Step, explain, explain_replay};
pub use figures::{FaultFigures, Figures, GraphFigures, Latency, Load, Operations, PhaseFigures, TimelineData};
pub use import::import;
pub use litmus::{Litmus, Tally, Test, litmus};
pub use program::{Execution, run_program};
pub use scorecard::{Claim, Fact, Finding, Ranking, ScoreTable, Scorecard, Unit, scorecard};
pub use sizes::{SizeSweep, parse_size, sweep_sizes};
pub use sweep::{Cell, PointStatus, RowDifference, Sweep, SweepResults, SweepRow};
pub use validation::{BANDS, FORCED_ALGORITHM, SIMULATED, SeriesErrors, Validation, fit, validate};

use crate::scenario::{Error, PROTOCOLS, Scenario};

/// How to run. None of it changes a result, unless it stops the run.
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
    /// By default a large pod uses the machine's cores, and a small one uses one. A study of many runs shares all among them.
    #[must_use]
    pub fn threads(self, threads: NonZeroUsize) -> Self {
        Self { threads: Some(threads), ..self }
    }

    /// Calls `observer` on the calling thread as the work gets on. Runs, comparisons, scorecards and sweeps also call it
    /// about ten times a second while it does not.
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

    /// The same options for a run of which only the figures are kept.
    fn without_timeline(&self) -> Self {
        Self { timeline: false, stop: self.stop.clone(), ..*self }
    }

    /// For a simulation, which calls it very often with the bytes delivered so far.
    fn observing(&self, fabric: &str, fraction: impl Fn(u64) -> f64) -> impl FnMut(u64) {
        let (mut calls, mut next, mut told) = (0u32, 0.0, Instant::now());
        move |delivered| {
            calls = calls.wrapping_add(1);
            let fraction = fraction(delivered).min(1.0);
            if self.observer.is_some() && (fraction >= next || calls.is_multiple_of(16) && told.elapsed() > SILENCE) {
                (next, told) = (fraction + 0.001, Instant::now());
                self.tell(fabric, fraction);
            }
        }
    }

    fn tell(&self, stage: &str, fraction: f64) {
        self.observer.inspect(|observer| observer(&Progress { stage, fraction }));
    }
}

/// Ends a study early. A run that it cuts short has a problem that says so, and partial figures.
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
    /// The study returns soon after.
    pub fn request(&self) {
        self.0.store(true, Ordering::Relaxed);
    }

    /// Whether anyone has.
    pub fn is_requested(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

/// How long an observer may be left without news. It may be waiting to ask for a stop.
const SILENCE: Duration = Duration::from_millis(100);

/// How far a run has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// For people to read: the fabric being simulated, or a part of a larger study.
    pub stage: &'a str,
    /// The share of that which is done, from 0 to 1.
    pub fraction: f64,
}

/// The result of one simulation. It prints as a table.
#[derive(Clone, Debug)]
pub struct Run(pub(crate) Box<Figures>);

impl Run {
    /// From the start to the end of the last workload or program; in a stalled run, to when it was given up.
    pub fn completion_ns(&self) -> f64 {
        self.0.completion_ns
    }

    /// What the user should know, such as input that was ignored.
    pub fn warnings(&self) -> &[String] {
        &self.0.warnings
    }

    /// Why the run cannot be trusted: it stalled, or a check was broken. Empty for a good run.
    pub fn problems(&self) -> &[String] {
        &self.0.problems
    }

    /// What the `flitwise` command would exit with: 3 if there are problems.
    pub fn exit_code(&self) -> ExitCode {
        ExitCode::from(if self.problems().is_empty() { 0 } else { 3 })
    }
}

fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}

/// The names of the built-in fabrics, as `pod.fabric` takes them.
///
/// ```
/// assert!(flitwise::fabrics().any(|name| name == "ualink"));
/// ```
pub fn fabrics() -> impl Iterator<Item = &'static str> {
    PROTOCOLS.iter().map(|protocol| protocol.name)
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
    Ok(Experiment::new(scenario.layered(None)?)?.run(options))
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
    Experiment::new(scenario.layered(None)?).map(Description::new)
}
