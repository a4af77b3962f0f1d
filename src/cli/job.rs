//! The commands that take a scenario: their shared flags, their progress, and how their results are told.

use std::cell::Cell;
use std::fmt::Display;
use std::num::{NonZeroU32, NonZeroUsize};
use std::path::PathBuf;
use std::time::{Duration, Instant};

use clap::Args;
use flitwise::{Options, Progress, Scenario, Terms};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use crate::outputs::{self, Files, Report, RunFiles};
use crate::{Failure, Output, interrupt, tell};

#[derive(Args)]
pub struct Input {
    /// A TOML file, or the JSON of an earlier run [default: every key at its default]
    pub scenario: Option<PathBuf>,
    /// Set a key, over the file's value; may be repeated
    #[arg(long, value_name = "KEY=VALUE", value_parser = assignment)]
    pub set: Vec<(String, String)>,
    /// Print one JSON object instead of text
    #[arg(long)]
    json: bool,
}

#[derive(Args)]
pub struct Job {
    #[command(flatten)]
    pub input: Input,
    /// Threads to use; the result is the same for any number [default: as many as help]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=256))]
    pub threads: Option<u16>,
}

pub fn assignment(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write KEY=VALUE, such as link.rate=400Gb/s")?;
    Ok((key.into(), value.into()))
}

pub fn load(path: Option<&PathBuf>, keys: &[(String, String)]) -> Result<Scenario, flitwise::Error> {
    let mut scenario = path.map_or_else(|| Ok(Scenario::default()), Scenario::load)?;
    keys.iter().try_for_each(|(key, value)| scenario.set(key, value)).map(|()| scenario)
}

impl Input {
    /// Loads the scenario. A command calls this only once, since the file may be a pipe.
    pub fn scenario(&self) -> Result<Scenario, Failure> {
        Ok(load(self.scenario.as_ref(), &self.set)?)
    }

    /// Tells of warnings and problems, and gives the result in the form that was asked for.
    pub fn output(
        &self,
        result: &impl Display,
        json: impl Display,
        warnings: &[String],
        problems: &[String],
    ) -> Output {
        warnings.iter().for_each(|warning| tell(&format!("warning: {warning}")));
        problems.iter().for_each(|problem| tell(&format!("error: {problem}")));
        Output {
            sound: problems.is_empty(),
            ..Output::plain(if self.json { format!("{json:#}") } else { result.to_string() })
        }
    }

    pub fn show(&self) -> Result<Output, Failure> {
        let shown = flitwise::describe(&self.scenario()?)?;
        Ok(self.output(&shown, shown.to_json(), shown.warnings(), &[]))
    }

    pub fn explain(&self, replay: bool) -> Result<Output, Failure> {
        let study = if replay { flitwise::explain_replay } else { flitwise::explain };
        let steps = study(&self.scenario()?)?;
        Ok(self.output(&steps, steps.to_json(), steps.warnings(), steps.problems()))
    }
}

impl Job {
    pub fn run(&self, files: &RunFiles, capture: &outputs::Capture) -> Result<Output, Failure> {
        let mut scenario = self.input.scenario()?;
        let files = files.reserve(&mut scenario)?;
        let mut errors = Vec::new();
        let run = match capture.reserve(&mut scenario)? {
            None => {
                check_fidelity(&files, &scenario, &[])?;
                self.with_progress(|options| flitwise::run(&scenario, &files.with_timeline(options)))?
            }
            Some((file, links)) => {
                let (run, capture) =
                    self.with_progress(|options| flitwise::capture(&scenario, &links, &files.with_timeline(options)))?;
                errors.extend(file.write(capture.to_pcapng()).err());
                run
            }
        };
        errors.extend(files.write(|| run.to_html(), &run.telemetry(), run.to_timeline()));
        Ok(Output { errors, ..self.input.output(&run, run.to_json(), run.warnings(), run.problems()) })
    }

    pub fn scorecard(&self, fabrics: &[String], report: &Report) -> Result<Output, Failure> {
        let mut scenario = self.input.scenario()?;
        let files = report.reserve(&mut scenario)?;
        let card = self.with_progress(|options| flitwise::scorecard(&scenario, &names(fabrics), &options))?;
        let errors = files.write_report(|| card.to_html());
        Ok(Output { errors, ..self.input.output(&card, card.to_json(), card.warnings(), card.problems()) })
    }

    pub fn collective(&self, sizes: &[u64]) -> Result<Output, Failure> {
        let scenario = self.input.scenario()?;
        let sweep = self.with_progress(|options| flitwise::sweep_sizes(&scenario, sizes, &options))?;
        Ok(self.input.output(&sweep, sweep.to_json(), sweep.warnings(), sweep.problems()))
    }

    pub fn validate(
        &self,
        logs: &[PathBuf],
        systems: &[String],
        fit: bool,
        report: &Report,
    ) -> Result<Output, Failure> {
        let mut scenario = self.input.scenario()?;
        let files = report.reserve(&mut scenario)?;
        let study = if fit { flitwise::fit } else { flitwise::validate };
        let found = self.with_progress(|options| study(logs, &names(systems), &scenario, &options))?;
        let errors = files.write_report(|| found.to_html());
        Ok(Output { errors, ..self.input.output(&found, found.to_json(), found.warnings(), found.problems()) })
    }

    pub fn litmus(&self, fabrics: &[String], runs: NonZeroU32) -> Result<Output, Failure> {
        let scenario = self.input.scenario()?;
        let litmus = self.with_progress(|options| flitwise::litmus(&scenario, &names(fabrics), runs, &options))?;
        Ok(self.input.output(&litmus, litmus.to_json(), litmus.warnings(), litmus.problems()))
    }

    pub fn compare(&self, fabrics: &[String], terms: Terms, files: &RunFiles) -> Result<Output, Failure> {
        let mut scenario = self.input.scenario()?;
        let files = files.reserve(&mut scenario)?;
        let fabrics = names(fabrics);
        let candidates = if fabrics.is_empty() { flitwise::fabrics().collect() } else { fabrics.clone() };
        check_fidelity(&files, &scenario, &candidates)?;
        let all = self
            .with_progress(|options| flitwise::compare_on(terms, &scenario, &fabrics, &files.with_timeline(options)))?;
        let errors = files.write(|| all.to_html(), &all.telemetry(), all.to_timeline());
        Ok(Output { errors, ..self.input.output(&all, all.to_json(), &all.warnings(), &all.problems()) })
    }

    /// With a progress bar if standard error is a terminal, and otherwise a line now and then.
    pub fn with_progress<T>(&self, work: impl FnOnce(Options) -> T) -> T {
        let style = ProgressStyle::with_template("{msg:29} {wide_bar} {percent:>3}%  {elapsed}")
            .expect("the template is valid");
        let (bar, told) =
            (ProgressBar::new(1000).with_style(style).with_finish(ProgressFinish::AndClear), Cell::new(Instant::now()));
        let show = |progress: &Progress| {
            interrupt::on_progress();
            bar.set_position((progress.fraction * 1000.0) as u64);
            bar.set_message(progress.stage.to_owned());
            if bar.is_hidden() && told.get().elapsed() > Duration::from_secs(10) {
                tell(&format!("{}: {:.0}%", progress.stage, 100.0 * progress.fraction));
                told.set(Instant::now());
            }
        };
        let options = Options::default().on_progress(&show).stopped_by(interrupt::stop());
        work(
            self.threads
                .and_then(|threads| NonZeroUsize::new(threads.into()))
                .into_iter()
                .fold(options, Options::threads),
        )
    }
}

fn names(owned: &[String]) -> Vec<&str> {
    owned.iter().map(String::as_str).collect()
}

/// Refuses or warns of outputs that `flow` cannot fill. The first of `fabrics` that can run decides the fidelity of all;
/// with none, the scenario's own fabric does.
fn check_fidelity(files: &Files, scenario: &Scenario, fabrics: &[&str]) -> Result<(), Failure> {
    if !files.has_telemetry() && !files.has_timeline() {
        return Ok(());
    }
    let describe_on = |fabric: &&str| {
        let mut scenario = scenario.clone();
        scenario.set("pod.fabric", fabric).and_then(|()| flitwise::describe(&scenario)).ok()
    };
    let shown =
        if fabrics.is_empty() { flitwise::describe(scenario).ok() } else { fabrics.iter().find_map(describe_on) };
    if shown.is_none_or(|shown| shown.to_json()["scenario"]["fidelity"] != "flow") {
        return Ok(());
    }
    if files.has_telemetry() {
        return Err(
            "--telemetry: this runs at `flow`, which has no ports' counters\nhelp: add --set fidelity=flit".into()
        );
    }
    tell("warning: this runs at `flow`, so the timeline has only collectives and compute");
    Ok(())
}
