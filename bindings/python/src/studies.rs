//! Wraps scenarios, the studies that run them, and the results of those studies.

use std::cell::{Cell, OnceCell};
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flitwise::{
    Comparison, Least, Options, Progress, Run, Scorecard, Search, SearchTerms, Stop, Sweep, SweepResults,
    SystemComparison, Terms,
};
use pyo3::prelude::*;

use crate::errors::bad_input;

/// The shortest time between two checks for Ctrl-C. Each takes the GIL, and taking it from a busy thread takes 5 ms.
const SIGNAL_CHECK_INTERVAL: Duration = Duration::from_millis(50);

#[pyclass(module = "flitwise._native")]
pub struct Scenario(pub flitwise::Scenario);

#[pymethods]
impl Scenario {
    #[new]
    fn new(path: Option<PathBuf>) -> PyResult<Self> {
        path.map_or_else(|| Ok(Default::default()), flitwise::Scenario::load).map(Self).map_err(bad_input)
    }

    #[staticmethod]
    fn parse(text: &str) -> PyResult<Self> {
        flitwise::Scenario::parse(text).map(Self).map_err(bad_input)
    }

    /// Returns a copy of the scenario with some keys set.
    fn updated(&self, assignments: Vec<(String, String)>) -> PyResult<Self> {
        let mut scenario = self.0.clone();
        for (key, value) in &assignments {
            scenario.set(key, value).map_err(bad_input)?;
        }
        Ok(Self(scenario))
    }
}

#[pyclass(frozen, module = "flitwise._native")]
pub struct OutputFile(flitwise::OutputFile);

#[pymethods]
impl OutputFile {
    #[new]
    fn new(path: PathBuf, scenario: &mut Scenario, sweep_folder: Option<PathBuf>) -> PyResult<Self> {
        let file = match sweep_folder {
            Some(folder) => flitwise::OutputFile::of_sweep(path, &folder, &mut scenario.0),
            None => flitwise::OutputFile::new(path, &mut scenario.0),
        };
        file.map(Self).map_err(bad_input)
    }

    fn write(&self, contents: &[u8]) -> PyResult<()> {
        Ok(self.0.write(contents)?)
    }
}

pub enum Study {
    Run(Run),
    Comparison(Comparison),
    Scorecard(Box<Scorecard>),
    Search(Search),
    Sweep(SweepResults),
    Systems(SystemComparison),
}

#[pyclass(frozen, module = "flitwise._native")]
pub struct Outcome(pub Study);

/// Evaluates `$value` with `$result` bound to whichever result `$outcome` holds. All have methods of the same names.
macro_rules! with_result {
    ($outcome:expr, $result:ident => $value:expr) => {
        match &$outcome.0 {
            Study::Run($result) => $value,
            Study::Comparison($result) => $value,
            Study::Scorecard($result) => $value,
            Study::Search($result) => $value,
            Study::Sweep($result) => $value,
            Study::Systems($result) => $value,
        }
    };
}

#[pymethods]
impl Outcome {
    fn json(&self) -> String {
        with_result!(self, result => result.to_json().to_string())
    }

    fn text(&self) -> String {
        with_result!(self, result => result.to_string())
    }

    fn html(&self) -> String {
        with_result!(self, result => result.to_html())
    }

    fn timeline(&self) -> Option<Vec<u8>> {
        match &self.0 {
            Study::Run(result) => result.to_timeline(),
            Study::Comparison(result) => result.to_timeline(),
            _ => None,
        }
    }

    /// Returns the port counters as JSON, if the study has any.
    fn telemetry(&self) -> Option<String> {
        match &self.0 {
            Study::Run(result) => Some(result.telemetry().to_json().to_string()),
            Study::Comparison(result) => Some(result.telemetry().to_json().to_string()),
            _ => None,
        }
    }
}

/// The options that Python passes to a study.
pub struct RunOptions {
    pub threads: Option<NonZeroUsize>,
    pub timeline: bool,
}

/// Does `work` without holding the GIL. The work stays on this thread, which is the only one to which Python delivers
/// Ctrl-C, and checks for that signal whenever it reports progress.
pub fn simulate<T: Send>(
    python: Python,
    RunOptions { threads, timeline }: RunOptions,
    stop: &Stop,
    work: impl FnOnce(&Options) -> PyResult<T> + Send,
) -> PyResult<T> {
    python.detach(|| {
        let interruption = OnceCell::new();
        let last_check = Cell::new(Instant::now());
        let check_signals = |_: &Progress| {
            if last_check.get().elapsed() > SIGNAL_CHECK_INTERVAL {
                if let Err(error) = Python::attach(|python| python.check_signals()) {
                    _ = interruption.set(error);
                    stop.request();
                }
                last_check.set(Instant::now());
            }
        };
        let mut options = Options::default().on_progress(&check_signals).stopped_by(stop);
        if let Some(threads) = threads {
            options = options.threads(threads);
        }
        if timeline {
            options = options.with_timeline();
        }
        let result = work(&options);
        interruption.into_inner().map_or(result, Err)
    })
}

fn as_strs(fabrics: &[String]) -> Vec<&str> {
    fabrics.iter().map(String::as_str).collect()
}

#[pyfunction]
pub fn fabrics() -> Vec<&'static str> {
    flitwise::fabrics().collect()
}

#[pyfunction]
pub fn run(python: Python, scenario: &Scenario, threads: Option<NonZeroUsize>, timeline: bool) -> PyResult<Outcome> {
    let work = |options: &Options| flitwise::run(&scenario.0, options).map_err(bad_input);
    simulate(python, RunOptions { threads, timeline }, &Stop::default(), work).map(|run| Outcome(Study::Run(run)))
}

#[pyfunction]
pub fn compare(
    python: Python,
    scenario: &Scenario,
    fabrics: Vec<String>,
    equal_hardware: bool,
    sensitivity: bool,
    threads: Option<NonZeroUsize>,
    timeline: bool,
) -> PyResult<Outcome> {
    let terms = Terms::default().equal_hardware(equal_hardware).sensitivity(sensitivity);
    let work =
        |options: &Options| flitwise::compare_on(terms, &scenario.0, &as_strs(&fabrics), options).map_err(bad_input);
    simulate(python, RunOptions { threads, timeline }, &Stop::default(), work)
        .map(|comparison| Outcome(Study::Comparison(comparison)))
}

/// The terms of a search or of a comparison of systems.
#[pyclass(frozen, name = "SearchTerms", module = "flitwise._native")]
pub struct PySearchTerms(SearchTerms);

#[pymethods]
impl PySearchTerms {
    #[new]
    fn new(accelerators: Option<NonZeroU32>, max_tpot: Option<&str>, runs: Option<NonZeroUsize>) -> PyResult<Self> {
        let mut terms = SearchTerms::default();
        if let Some(accelerators) = accelerators {
            terms = terms.accelerators(accelerators);
        }
        if let Some(time) = max_tpot {
            terms = terms.max_tpot(time).map_err(bad_input)?;
        }
        if let Some(runs) = runs {
            terms = terms.runs(runs);
        }
        Ok(Self(terms))
    }
}

#[pyfunction]
pub fn compare_systems(
    python: Python,
    scenario: &Scenario,
    systems: Vec<String>,
    terms: &PySearchTerms,
    sensitivity: bool,
    threads: Option<NonZeroUsize>,
) -> PyResult<Outcome> {
    simulate(python, RunOptions { threads, timeline: false }, &Stop::default(), |options| {
        let mut comparison =
            flitwise::compare_systems(&scenario.0, &as_strs(&systems), terms.0, options).map_err(bad_input)?;
        if sensitivity {
            comparison = comparison.with_sensitivity().map_err(bad_input)?;
        }
        Ok(Outcome(Study::Systems(comparison)))
    })
}

#[pyfunction]
pub fn search(
    python: Python,
    scenario: &Scenario,
    terms: &PySearchTerms,
    threads: Option<NonZeroUsize>,
) -> PyResult<Outcome> {
    let work = |options: &Options| flitwise::search(&scenario.0, terms.0, options).map_err(bad_input);
    simulate(python, RunOptions { threads, timeline: false }, &Stop::default(), work)
        .map(|search| Outcome(Study::Search(search)))
}

#[pyfunction]
pub fn search_least(
    python: Python,
    scenario: &Scenario,
    key: &str,
    values: Vec<String>,
    keep: Option<f64>,
    terms: &PySearchTerms,
    threads: Option<NonZeroUsize>,
) -> PyResult<Outcome> {
    let mut least = Least::new(key).among(&as_strs(&values));
    if let Some(share) = keep {
        least = least.keeping(share);
    }
    let work = |options: &Options| flitwise::search_least(&scenario.0, &least, terms.0, options).map_err(bad_input);
    simulate(python, RunOptions { threads, timeline: false }, &Stop::default(), work)
        .map(|search| Outcome(Study::Search(search)))
}

#[pyfunction]
pub fn scorecard(
    python: Python,
    scenario: &Scenario,
    fabrics: Vec<String>,
    threads: Option<NonZeroUsize>,
) -> PyResult<Outcome> {
    let work = |options: &Options| flitwise::scorecard(&scenario.0, &as_strs(&fabrics), options).map_err(bad_input);
    simulate(python, RunOptions { threads, timeline: false }, &Stop::default(), work)
        .map(|card| Outcome(Study::Scorecard(Box::new(card))))
}

#[pyfunction]
pub fn sweep(
    python: Python,
    scenario: &Scenario,
    vary: Vec<(String, Vec<String>)>,
    folder: PathBuf,
    threads: Option<NonZeroUsize>,
) -> PyResult<Outcome> {
    simulate(python, RunOptions { threads, timeline: false }, &Stop::default(), |options| {
        let sweep = Sweep::create(&scenario.0, &vary, folder).map_err(bad_input)?;
        sweep.run(options)?;
        Ok(Outcome(Study::Sweep(sweep.merge()?)))
    })
}
