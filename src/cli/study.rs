//! The commands that take a scenario, with the flags that they share and their progress bar.

use std::cell::RefCell;
use std::fmt::Display;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;

use clap::Args;
use flitwise::{Options, Progress, Scenario, Telemetry, Terms};

use crate::console::{CommandError, Output, print_to_stderr, print_warnings};
use crate::interrupt;
use crate::outputs::{self, OutputFiles, ReportArgs, RunFileArgs};
use crate::progress::ProgressDisplay;

#[derive(Args)]
pub struct ScenarioArgs {
    /// A TOML file, or the JSON of an earlier run [default: every key at its default]
    pub scenario: Option<PathBuf>,
    /// Set a key, overriding the file; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct StudyArgs {
    #[command(flatten)]
    pub input: ScenarioArgs,
    /// Threads to use; the result is the same for any number [default: as many as help]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub threads: Option<u16>,
}

/// Parses the argument of `--set`.
pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as link.rate=400Gb/s")?;
    Ok((key.into(), value.into()))
}

/// Loads a scenario file, or the default scenario, and sets `keys` in it.
pub fn load(path: Option<&PathBuf>, keys: &[(String, String)]) -> Result<Scenario, flitwise::Error> {
    let mut scenario = path.map_or_else(|| Ok(Scenario::default()), Scenario::load)?;
    for (key, value) in keys {
        scenario.set(key, value)?;
    }
    Ok(scenario)
}

impl ScenarioArgs {
    /// Loads the scenario. A command calls this only once, since the file may be a pipe.
    pub fn scenario(&self) -> Result<Scenario, CommandError> {
        Ok(load(self.scenario.as_ref(), &self.set)?)
    }

    /// Prints the warnings and the problems, and returns the result as text or as JSON, whichever was asked for.
    pub fn output(
        &self,
        result: &impl Display,
        json: impl Display,
        warnings: &[String],
        problems: &[String],
    ) -> Output {
        print_warnings(warnings);
        for problem in problems {
            print_to_stderr(&format!("error: {problem}"));
        }
        Output {
            passed_checks: problems.is_empty(),
            ..Output::plain(if self.json { format!("{json:#}") } else { result.to_string() })
        }
    }

    pub fn show(&self) -> Result<Output, CommandError> {
        let description = flitwise::describe(&self.scenario()?)?;
        Ok(self.output(&description, description.to_json(), description.warnings(), &[]))
    }

    pub fn explain(&self, replay: bool) -> Result<Output, CommandError> {
        let study = if replay { flitwise::explain_replay } else { flitwise::explain };
        let explanation = study(&self.scenario()?)?;
        Ok(self.output(&explanation, explanation.to_json(), explanation.warnings(), explanation.problems()))
    }
}

impl StudyArgs {
    pub fn run(&self, files: &RunFileArgs, capture: &outputs::CaptureArgs) -> Result<Output, CommandError> {
        let mut scenario = self.input.scenario()?;
        let files = files.reserve(&mut scenario)?;
        let mut errors = Vec::new();
        let run = match capture.reserve(&mut scenario)? {
            None => {
                check_fidelity(&files, || runs_at_flow(&scenario))?;
                self.with_progress(|options| flitwise::run(&scenario, &files.with_timeline(options)))?
            }
            Some((file, links)) => {
                let (run, capture) =
                    self.with_progress(|options| flitwise::capture(&scenario, &links, &files.with_timeline(options)))?;
                if let Err(error) = file.write(capture.to_pcapng()) {
                    errors.push(error);
                }
                run
            }
        };
        warn_of_sample(&files, &run.telemetry());
        errors.extend(files.write(|| run.to_html(), &run.telemetry(), run.to_timeline()));
        Ok(Output { errors, ..self.input.output(&run, run.to_json(), run.warnings(), run.problems()) })
    }

    pub fn scorecard(&self, fabrics: &[String], report: &ReportArgs) -> Result<Output, CommandError> {
        let mut scenario = self.input.scenario()?;
        let files = report.reserve(&mut scenario)?;
        let card = self.with_progress(|options| flitwise::scorecard(&scenario, &as_strs(fabrics), &options))?;
        let errors = files.write_report(|| card.to_html());
        Ok(Output { errors, ..self.input.output(&card, card.to_json(), card.warnings(), card.problems()) })
    }

    pub fn collective(&self, sizes: &[u64]) -> Result<Output, CommandError> {
        let scenario = self.input.scenario()?;
        let sweep = self.with_progress(|options| flitwise::sweep_sizes(&scenario, sizes, &options))?;
        Ok(self.input.output(&sweep, sweep.to_json(), sweep.warnings(), sweep.problems()))
    }

    pub fn validate(
        &self,
        logs: &[PathBuf],
        systems: &[String],
        fit: bool,
        report: &ReportArgs,
    ) -> Result<Output, CommandError> {
        let mut scenario = self.input.scenario()?;
        let files = report.reserve(&mut scenario)?;
        let study = if fit { flitwise::fit } else { flitwise::validate };
        let validation = self.with_progress(|options| study(logs, &as_strs(systems), &scenario, &options))?;
        let errors = files.write_report(|| validation.to_html());
        Ok(Output {
            errors,
            ..self.input.output(&validation, validation.to_json(), validation.warnings(), validation.problems())
        })
    }

    pub fn litmus(&self, fabrics: &[String], runs: NonZeroU32) -> Result<Output, CommandError> {
        let scenario = self.input.scenario()?;
        let litmus = self.with_progress(|options| flitwise::litmus(&scenario, &as_strs(fabrics), runs, &options))?;
        Ok(self.input.output(&litmus, litmus.to_json(), litmus.warnings(), litmus.problems()))
    }

    pub fn compare(&self, fabrics: &[String], terms: Terms, files: &RunFileArgs) -> Result<Output, CommandError> {
        let mut scenario = self.input.scenario()?;
        let files = files.reserve(&mut scenario)?;
        let fabrics = as_strs(fabrics);
        check_fidelity(&files, || flitwise::compares_at_flow(&scenario, &fabrics).unwrap_or(false))?;
        let comparison = self
            .with_progress(|options| flitwise::compare_on(terms, &scenario, &fabrics, &files.with_timeline(options)))?;
        warn_of_sample(&files, &comparison.telemetry());
        let errors = files.write(|| comparison.to_html(), &comparison.telemetry(), comparison.to_timeline());
        Ok(Output {
            errors,
            ..self.input.output(&comparison, comparison.to_json(), &comparison.warnings(), &comparison.problems())
        })
    }

    /// Calls `work` with options that show progress and stop at Ctrl-C.
    pub fn with_progress<T>(&self, work: impl FnOnce(Options) -> T) -> T {
        let display = RefCell::new(ProgressDisplay::new());
        let show = |progress: &Progress| {
            interrupt::on_progress();
            display.borrow_mut().show(progress);
        };
        let mut options = Options::default().on_progress(&show).stopped_by(interrupt::stop());
        if let Some(threads) = self.threads.and_then(|threads| NonZeroUsize::new(threads.into())) {
            options = options.threads(threads);
        }
        work(options)
    }
}

pub fn as_strs(owned: &[String]) -> Vec<&str> {
    owned.iter().map(String::as_str).collect()
}

fn runs_at_flow(scenario: &Scenario) -> bool {
    flitwise::describe(scenario).is_ok_and(|description| description.to_json()["scenario"]["fidelity"] == "flow")
}

/// Warns if the telemetry or the timeline covers only a sample of a run.
fn warn_of_sample(files: &OutputFiles, telemetry: &Telemetry) {
    if (files.has_telemetry() || files.has_timeline()) && telemetry.has_sample() {
        print_to_stderr(
            "warning: port counters and timelines cover only the sample that was simulated; for the whole run, add \
             --set fidelity=flit",
        );
    }
}

/// Refuses, or warns about, the outputs that the `flow` fidelity cannot fill.
fn check_fidelity(files: &OutputFiles, is_at_flow: impl Fn() -> bool) -> Result<(), CommandError> {
    let needs_flits = files.has_telemetry() || files.has_timeline();
    if !needs_flits || !is_at_flow() {
        return Ok(());
    }
    if files.has_telemetry() {
        let help = "help: add --set fidelity=flit, on a single pod";
        return Err(format!("--telemetry: this runs at `flow`, which has no port counters\n{help}").into());
    }
    print_to_stderr("warning: this runs at `flow`, so the timeline has only collectives and compute");
    Ok(())
}
