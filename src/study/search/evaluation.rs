//! Runs one workload on some systems, each with its own best layout if the workload is a job.

use std::cmp::Ordering;

use flitwise_base::config::{AnyKey, Diagnostic, Value};
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_workload::{JobFigures, Mode, software};
use serde_json::Map;

use super::candidates::any_candidate;
use super::job::Job;
use super::layout::BATCH;
use super::rounds::{Layouts, Trial, best_layout};
use super::size::SystemSize;
use super::space::{STUDY, Space};
use super::terms::SearchTerms;
use crate::scenario::{Error, FabricScenario, Fidelity, Scenario, ignored_key_warning};
use crate::study::common_fidelity::{CommonFidelity, RunChoice};
use crate::study::experiment::{Experiment, Sources};
use crate::study::{Figures, Measure, Options, Run, Setting};

/// A system with the workload that it is to run.
pub struct System {
    pub name: String,
    pub scenario: Scenario,
    /// The number of accelerators to give the workload, unless the scenario's own number holds.
    pub accelerators: Option<u32>,
}

/// How some systems have done.
#[derive(Clone, Debug)]
pub struct Evaluation {
    pub systems: Vec<SystemResult>,
    /// The kind of step, if the workload is a job.
    pub mode: Option<Mode>,
    /// The batch of all the systems, if the user has left it to the search and the step is no decode.
    pub default_batch: Option<u64>,
    /// The limit of the time for each output token, in decode.
    pub max_tpot_ns: Option<f64>,
    /// Whether the study was stopped early.
    pub partial: bool,
    fidelity_warning: Option<String>,
}

/// How one system has done.
#[derive(Clone, Debug, Default)]
pub struct SystemResult {
    pub name: String,
    pub size: Option<SystemSize>,
    /// The keys that the system's scenario needs in addition, in order to run as it did here.
    pub settings: Map<String, Value>,
    /// Whether those keys are the whole scenario, since no further keys could turn the main one into this system.
    pub stands_alone: bool,
    /// This is present if the workload is a job, and some layout of it fits.
    pub layouts: Option<Layouts>,
    /// The run of the best layout, priced as the whole system. There is none if the system has refused the workload, or
    /// if the study was stopped before it.
    pub run: Option<Run>,
    pub refusal: Option<Error>,
}

/// A system whose size and workload are known.
struct Opened<'a> {
    system: &'a System,
    /// The scenario with only the accelerators that the workload may use.
    scenario: FabricScenario,
    sources: Sources,
    size: SystemSize,
    job: Option<Job>,
}

impl Evaluation {
    /// Runs the workload on each system. It fails if they all refuse it.
    pub fn of(systems: &[System], terms: SearchTerms, options: &Options) -> Result<Self, Error> {
        let opened = Vec::from_iter(systems.iter().map(Opened::new));
        let accepted = Vec::from_iter(opened.iter().flatten());
        let job = accepted.first().and_then(|first| first.job.as_ref());
        let mode = job.map(|job| job.mode);
        if let Some(first) = accepted.first() {
            terms.check(job.is_some(), mode == Some(Mode::Decode))?;
            accepted.iter().try_for_each(|other| other.check_like(first))?;
        }
        let sizes = Vec::from_iter(accepted.iter().map(|system| system.size.accelerators));
        let lacks_batch = |job: &&Job| job.mode != Mode::Decode && !job.is_given(BATCH);
        let mut jobs = accepted.iter().filter_map(|system| system.job.as_ref());
        let default_batch = jobs.find(lacks_batch).map(|job| job.default_batch(&sizes));
        let common_fidelity = job.is_none().then(|| {
            CommonFidelity::choose(accepted.len(), |index, fidelity| {
                RunChoice::of(&accepted[index].experiment(fidelity).ok()?)
            })
        });
        let fidelity = common_fidelity.as_ref().map(|common| common.fidelity);

        let share = 1.0 / systems.len() as f64;
        let mut results = Vec::new();
        for (index, (system, opened)) in systems.iter().zip(&opened).enumerate() {
            let options = options.part(share * index as f64, share).without_timeline();
            let size = opened.as_ref().ok().map(|opened| opened.size);
            let mut result = SystemResult { name: system.name.clone(), size, ..SystemResult::default() };
            result.refusal = match opened {
                Err(error) => Some(error.clone()),
                Ok(_) if options.stop.is_requested() => None,
                Ok(opened) => opened.run(&mut result, default_batch, fidelity, terms, &options).err(),
            };
            results.push(result);
        }
        let refusals: Option<Vec<&Error>> = results.iter().map(|result| result.refusal.as_ref()).collect();
        if let Some([first, ..]) = refusals.as_deref() {
            return Err((*first).clone());
        }
        Ok(Self {
            systems: results,
            mode,
            default_batch,
            max_tpot_ns: (mode == Some(Mode::Decode)).then(|| terms.max_tpot_ns()),
            partial: options.stop.is_requested(),
            fidelity_warning: common_fidelity.and_then(|common| common.warning("study")),
        })
    }

    /// Lists the systems that have a `figure`, with the highest first. Systems with equal figures keep their order.
    pub fn ranked_by(&self, figure: impl Fn(&SystemResult) -> Option<f64>) -> Vec<(&SystemResult, f64)> {
        let mut ranked = Vec::from_iter(self.systems.iter().filter_map(|system| Some((system, figure(system)?))));
        ranked.sort_by(|a, b| b.1.total_cmp(&a.1));
        ranked
    }

    /// Returns the warnings of all the runs, each once. A warning that only some systems have starts with their names.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.merged_lines(|system| {
            let failures = system.layouts.iter().flat_map(|layouts| &layouts.failures);
            let failures = failures.map(|failure| format!("a layout could not be simulated: {failure}"));
            let of_run = system.figures().into_iter().flat_map(|run| run.warnings.clone());
            of_run.chain(failures).collect()
        });
        warnings.extend(self.fidelity_warning.clone());
        warnings
    }

    pub fn problems(&self) -> Vec<String> {
        self.merged_lines(|system| system.figures().map(|run| run.problems.clone()).unwrap_or_default())
    }

    /// Merges the lines of the systems that have run, and puts their names before a line that only some of them have.
    pub fn merged_lines(&self, lines_of: impl Fn(&SystemResult) -> Vec<String>) -> Vec<String> {
        let have_run = self.systems.iter().filter(|system| system.run.is_some());
        let all = Vec::from_iter(have_run.map(|system| (system.name.as_str(), lines_of(system))));
        let mut merged = Vec::new();
        for line in all.iter().flat_map(|(_, lines)| lines) {
            let names = Vec::from_iter(all.iter().filter(|(_, lines)| lines.contains(line)).map(|(name, _)| *name));
            let line = if names.len() < all.len() { format!("{}: {line}", names.join(", ")) } else { line.clone() };
            if !merged.contains(&line) {
                merged.push(line);
            }
        }
        merged
    }
}

/// Says whether two figures are too close to call either the better.
pub fn is_tied(a: f64, b: f64) -> bool {
    Measure::order(a, b) == Ordering::Equal
}

impl SystemResult {
    pub fn figures(&self) -> Option<&Figures> {
        self.run.as_ref().map(|run| &*run.0)
    }

    pub fn job(&self) -> Option<&JobFigures> {
        self.figures()?.graph.job.as_ref()
    }

    /// Returns the value that the system's run has used for a key.
    pub fn setting(&self, key: &dyn AnyKey) -> Option<&Setting> {
        self.figures()?.settings.iter().find(|setting| setting.is(key))
    }

    /// Returns the software profile that the system's run has paid for.
    pub fn profile(&self) -> Option<String> {
        self.setting(&software::PROFILE).map(Setting::text).filter(|profile| profile != "none")
    }

    pub fn best_trial(&self) -> Option<&Trial> {
        self.layouts.as_ref()?.trials.first()
    }

    /// Returns the figure by which systems rank, where more is better: the tokens a second for each accelerator of a
    /// job, and the runs a second of any other workload. A system has none if its run was too slow or has failed.
    pub fn performance(&self) -> Option<f64> {
        match self.best_trial() {
            Some(best) => best.within_limit.then_some(best.tokens_per_s_per_accelerator),
            None => Measure::Time.read(self.figures()?).map(|nanos| 1e9 / nanos),
        }
    }
}

impl System {
    /// Says whether a run would ignore a key, without simulating anything. A job is given any layout that fits.
    pub fn ignores(&self, key: &str, terms: SearchTerms) -> bool {
        let experiment = || {
            let opened = Opened::new(self).ok()?;
            let Some(job) = &opened.job else { return opened.experiment(None).ok() };
            let default_batch = (job.mode != Mode::Decode).then(|| job.default_batch(&[opened.size.accelerators]));
            let space = opened.space(job, default_batch, terms).ok()?;
            space.experiment(&any_candidate(&space)?.layout).ok()
        };
        experiment().is_some_and(|experiment| experiment.warnings.contains(&ignored_key_warning(key)))
    }
}

impl<'a> Opened<'a> {
    fn new(system: &'a System) -> Result<Self, Error> {
        let mut scenario = system.scenario.for_fabric(None)?;
        let sources = Sources::open(&scenario)?;
        let size = match system.accelerators {
            Some(accelerators) => SystemSize::holding(accelerators, SystemSize::of_hardware(&scenario)?.pod_size)?,
            None => SystemSize::of(&scenario, &sources)?,
        };
        for (key, value) in size.settings() {
            scenario.choose(key, value.into(), STUDY);
        }
        let job = Job::of(&scenario, &sources)?;
        Ok(Self { system, scenario, sources, size, job })
    }

    /// Refuses two systems whose files give them workloads that cannot be ranked by one figure.
    fn check_like(&self, first: &Self) -> Result<(), Error> {
        let mode_of = |system: &Self| system.job.as_ref().map(|job| job.mode);
        if mode_of(self) == mode_of(first) {
            return Ok(());
        }
        let cause = format!("{} and {} have different kinds of workload", first.system.name, self.system.name);
        let remedy = "describe the workload in the main scenario, and only the hardware in each system's file";
        Err(Diagnostic::new(cause, remedy).into())
    }

    fn experiment(&self, fidelity: Option<Fidelity>) -> Result<Experiment, Error> {
        Experiment::with(self.scenario.preferring(fidelity), &self.sources)
    }

    fn space<'b>(&'b self, job: &'b Job, default_batch: Option<u64>, terms: SearchTerms) -> Result<Space<'b>, Error> {
        let batch = job.given_count(BATCH).or(default_batch);
        Space::new(&self.scenario, &self.sources, job, self.size, batch, terms.max_tpot_ns())
    }

    /// Runs the workload, and fills in `result`.
    fn run(
        &self,
        result: &mut SystemResult,
        default_batch: Option<u64>,
        fidelity: Option<Fidelity>,
        terms: SearchTerms,
        options: &Options,
    ) -> Result<(), Error> {
        let mut run = if let Some(job) = &self.job {
            let space = self.space(job, default_batch, terms)?;
            let (layouts, run) = best_layout(&space, terms.max_runs(job.mode), &self.system.name, options)?;
            result.settings = layouts.trials.first().map(|best| best.settings.clone()).unwrap_or_default();
            result.layouts = Some(layouts);
            run
        } else {
            let mut experiment = self.experiment(fidelity)?;
            experiment.stage.clone_from(&self.system.name);
            result.settings.extend(self.size.settings().map(|(key, value)| (key.into(), value.into())));
            Some(experiment.run(options)?).filter(|run| !run.0.partial)
        };
        if let Some(Run(figures)) = run.as_mut().filter(|_| self.job.is_some()) {
            // The notes count the idle accelerators, with those that the run does not know of.
            figures.warnings.retain(|warning| !warning.ends_with("are idle"));
        }
        if let Some(Run(figures)) = &mut run
            && figures.hardware.accelerators < self.size.installed()
        {
            figures.price_as_part_of(&self.whole_system()?)?;
        }
        result.run = run;
        Ok(())
    }

    /// Returns an experiment that has all the system's accelerators, and a workload of no consequence.
    fn whole_system(&self) -> Result<Experiment, Error> {
        let mut scenario = self.system.scenario.without("workload.").without("mix.").for_fabric(None)?;
        for (key, value) in self.size.settings() {
            scenario.choose(key, value.into(), STUDY);
        }
        scenario.choose(ACCELERATORS.name(), self.size.pod_size.into(), STUDY);
        Experiment::new(scenario)
    }
}
