//! How a study is carried out: its threads, the reports of its progress, and the way to stop it.

use std::cell::OnceCell;
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use super::memory_budget::MemoryBudget;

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
    pub(super) threads: Option<NonZeroUsize>,
    pub(super) observer: Option<&'a dyn Fn(&Progress)>,
    pub(super) stop: Stop,
    pub(super) timeline: bool,
    /// The place of the work at hand in the whole study.
    pub(super) part: Part,
    pub(super) memory: MemoryBudget,
}

/// How much of a whole study some work is.
#[derive(Clone, Copy, Default)]
pub(super) enum Part {
    #[default]
    Whole,
    /// The work follows the share `start` of the study, and is the share `length` of it.
    Range {
        start: f64,
        length: f64,
    },
    Unknown,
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

    /// Records what [`Run::to_timeline`](crate::Run::to_timeline) shows. It slows a run down.
    #[must_use]
    pub fn with_timeline(self) -> Self {
        Self { timeline: true, ..self }
    }

    /// Returns the same options for a run of which only the figures are kept.
    pub(super) fn without_timeline(&self) -> Self {
        Self { timeline: false, ..self.with_part(self.part) }
    }

    /// Returns the options for a piece of this work, which follows the share `start` of it and is the share `length`.
    pub(super) fn part(&self, start: f64, length: f64) -> Self {
        let Some((start, end)) = self.overall(start).zip(self.overall(start + length)) else {
            return self.unknown_part();
        };
        self.with_part(Part::Range { start, length: end - start })
    }

    /// Returns the options for work whose share of the whole study is not known.
    pub(super) fn unknown_part(&self) -> Self {
        self.with_part(Part::Unknown)
    }

    fn with_part(&self, part: Part) -> Self {
        Self { part, stop: self.stop.clone(), memory: self.memory.clone(), ..*self }
    }

    /// Returns the share of the whole study that is done once `fraction` of the work at hand is.
    fn overall(&self, fraction: f64) -> Option<f64> {
        match self.part {
            Part::Whole => Some(fraction),
            Part::Range { start, length } => Some((start + length * fraction).min(1.0)),
            Part::Unknown => None,
        }
    }

    /// Returns the function that a simulation calls, very often, with the bytes that it has delivered so far. It passes
    /// on only some of those calls to the observer. `fraction` turns the bytes into a share of the work. `quicker` says
    /// what would be quicker, and is called only for a run that lasts.
    pub(super) fn observing(
        &self,
        stage: &str,
        fraction: impl Fn(u64) -> f64,
        quicker: impl Fn() -> String,
    ) -> impl FnMut(u64) {
        let start = Instant::now();
        let advice = OnceCell::new();
        let mut next_fraction = 0.0;
        let mut last_report = start;
        let mut calls = 0u32;
        move |delivered| {
            calls = calls.wrapping_add(1);
            let fraction = fraction(delivered).min(1.0);
            let is_overdue = || calls.is_multiple_of(16) && last_report.elapsed() > PROGRESS_INTERVAL;
            if self.observer.is_some() && (fraction >= next_fraction || is_overdue()) {
                next_fraction = fraction + 0.001;
                last_report = Instant::now();
                let advice = (last_report > start + MIN_TIME_FOR_ADVICE).then(|| advice.get_or_init(&quicker).as_str());
                self.report_progress_with(stage, fraction, advice);
            }
        }
    }

    /// Reports progress to the observer, if there is one.
    pub(super) fn report_progress(&self, stage: &str, fraction: f64) {
        self.report_progress_with(stage, fraction, None);
    }

    /// Reports progress, with what would be `quicker`.
    pub(super) fn report_progress_with(&self, stage: &str, fraction: f64, quicker: Option<&str>) {
        if let Some(observer) = self.observer {
            observer(&Progress { stage, fraction, overall: self.overall(fraction), quicker });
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
pub struct Stop(pub(super) Arc<AtomicBool>);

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
pub(super) const PROGRESS_INTERVAL: Duration = Duration::from_millis(100);

/// A run that has lasted this long tells its observer what would be quicker.
const MIN_TIME_FOR_ADVICE: Duration = Duration::from_secs(1);

/// How far a run has got.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Progress<'a> {
    /// The name of the fabric being simulated, or of a part of a larger study. It is meant for people to read.
    pub stage: &'a str,
    /// The share of that stage which is done, from 0 to 1.
    pub fraction: f64,
    /// The share of the whole study which is done, if that is known. It falls if the study finds more to do.
    pub overall: Option<f64>,
    /// A clause that says what would make the work quicker. Only a simulation that has lasted a second has one.
    pub quicker: Option<&'a str>,
}

pub(super) fn cores() -> usize {
    std::thread::available_parallelism().map_or(1, NonZeroUsize::get)
}
