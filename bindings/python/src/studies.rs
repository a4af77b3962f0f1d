//! Scenarios, the studies of them, and their results.

use std::cell::{Cell, OnceCell};
use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use flitwise::{Comparison, Options, Progress, Run, Scorecard, Stop, Sweep, SweepResults, Terms};
use pyo3::prelude::*;

use crate::bad_input;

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

    fn updated(&self, assignments: Vec<(String, String)>) -> PyResult<Self> {
        let mut scenario = self.0.clone();
        assignments.iter().try_for_each(|(key, value)| scenario.set(key, value)).map_err(bad_input)?;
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
    Sweep(SweepResults),
}

#[pyclass(frozen, module = "flitwise._native")]
pub struct Outcome(pub Study);

/// Every kind of result has methods of the same names.
macro_rules! any {
    ($outcome:expr, $own:ident => $value:expr) => {
        match &$outcome.0 {
            Study::Run($own) => $value,
            Study::Comparison($own) => $value,
            Study::Scorecard($own) => $value,
            Study::Sweep($own) => $value,
        }
    };
}

#[pymethods]
impl Outcome {
    fn json(&self) -> String {
        any!(self, own => own.to_json().to_string())
    }

    fn text(&self) -> String {
        any!(self, own => own.to_string())
    }

    fn html(&self) -> String {
        any!(self, own => own.to_html())
    }

    fn timeline(&self) -> Option<Vec<u8>> {
        match &self.0 {
            Study::Run(own) => own.to_timeline(),
            Study::Comparison(own) => own.to_timeline(),
            _ => None,
        }
    }

    /// As JSON.
    fn telemetry(&self) -> Option<String> {
        match &self.0 {
            Study::Run(own) => Some(own.telemetry().to_json().to_string()),
            Study::Comparison(own) => Some(own.telemetry().to_json().to_string()),
            _ => None,
        }
    }
}

/// Does `work` without the GIL. It stays on this thread, which is the only one that Python tells of Ctrl-C, and looks
/// for that whenever there is news of progress.
pub fn simulate<T: Send>(
    python: Python,
    (threads, timeline): (Option<NonZeroUsize>, bool),
    stop: &Stop,
    work: impl FnOnce(&Options) -> PyResult<T> + Send,
) -> PyResult<T> {
    python.detach(|| {
        let (interruption, checked) = (OnceCell::new(), Cell::new(Instant::now()));
        let check = |_: &Progress| {
            // Taking the GIL from a busy thread takes 5 ms.
            if checked.get().elapsed() > Duration::from_millis(50) {
                if let Err(error) = Python::attach(|python| python.check_signals()) {
                    _ = interruption.set(error);
                    stop.request();
                }
                checked.set(Instant::now());
            }
        };
        let options =
            threads.into_iter().fold(Options::default().on_progress(&check).stopped_by(stop), Options::threads);
        let result = work(&if timeline { options.with_timeline() } else { options });
        interruption.into_inner().map_or(result, Err)
    })
}

fn names(fabrics: &[String]) -> Vec<&str> {
    fabrics.iter().map(String::as_str).collect()
}

#[pyfunction]
pub fn fabrics() -> Vec<&'static str> {
    flitwise::fabrics().collect()
}

#[pyfunction]
pub fn run(python: Python, scenario: &Scenario, threads: Option<NonZeroUsize>, timeline: bool) -> PyResult<Outcome> {
    let work = |options: &Options| flitwise::run(&scenario.0, options).map_err(bad_input);
    simulate(python, (threads, timeline), &Stop::default(), work).map(|run| Outcome(Study::Run(run)))
}

#[pyfunction]
pub fn compare(
    python: Python,
    scenario: &Scenario,
    fabrics: Vec<String>,
    terms: (bool, bool),
    threads: Option<NonZeroUsize>,
    timeline: bool,
) -> PyResult<Outcome> {
    let terms = Terms::default().equal_hardware(terms.0).sensitivity(terms.1);
    let work =
        |options: &Options| flitwise::compare_on(terms, &scenario.0, &names(&fabrics), options).map_err(bad_input);
    simulate(python, (threads, timeline), &Stop::default(), work).map(|all| Outcome(Study::Comparison(all)))
}

#[pyfunction]
pub fn scorecard(
    python: Python,
    scenario: &Scenario,
    fabrics: Vec<String>,
    threads: Option<NonZeroUsize>,
) -> PyResult<Outcome> {
    let work = |options: &Options| flitwise::scorecard(&scenario.0, &names(&fabrics), options).map_err(bad_input);
    simulate(python, (threads, false), &Stop::default(), work).map(|card| Outcome(Study::Scorecard(Box::new(card))))
}

#[pyfunction]
pub fn sweep(
    python: Python,
    scenario: &Scenario,
    vary: Vec<(String, Vec<String>)>,
    folder: PathBuf,
    threads: Option<NonZeroUsize>,
) -> PyResult<Outcome> {
    simulate(python, (threads, false), &Stop::default(), |options| {
        let sweep = Sweep::create(&scenario.0, &vary, folder).map_err(bad_input)?;
        sweep.run(options)?;
        Ok(Outcome(Study::Sweep(sweep.merge()?)))
    })
}
