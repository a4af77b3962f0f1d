//! Simulates the candidates of a search in rounds, and finds the best.
//!
//! The first round runs a varied choice of candidates. Each run shows how far its estimate was out. A later round
//! corrects every estimate by the error of the most similar run, and runs the best candidates that could still win.
//! What a round runs follows only from the rounds before it, so the threads change nothing.

use flitwise_base::config::{AnyKey, Diagnostic, Value};
use flitwise_workload::{JobFigures, LayoutFigures, job_keys, keys};
use serde::Serialize;
use serde_json::Map;

use super::candidates::candidates;
use super::evaluation::is_tied;
use super::layout::{Layout, MICRO_BATCH, POD_SHARE};
use super::merit::{Merit, varied};
use super::serving;
use super::space::{Candidate, Misfit, Space, Tally};
use crate::scenario::Error;
use crate::study::{Options, Run, parallel};

/// The number of runs in each round after the first.
const RUNS_PER_ROUND: usize = 4;
/// A candidate is still worth a run if it would win with the least correction so far, or with none, and with this
/// margin.
const MAX_CORRECTED_ERROR: f64 = 1.05;
/// The most layouts of a decode whose batches are chosen anew in each round.
const MAX_RESIZED: usize = 64;
/// A batch is aimed this much under the limit of the time for a token, so that a small error does not waste its run.
const LIMIT_MARGIN: f64 = 1.002;
/// Batches of one layout that differ by less than this factor are not both run.
const MIN_BATCH_FACTOR: f64 = 1.005;
/// The shares of a search's time that its estimates and the curve of a decode take, roughly.
const SHARE_OF_ESTIMATES: f64 = 0.1;
const SHARE_OF_CURVE: f64 = 0.2;

/// What a search has found out about the layouts of one system.
#[derive(Clone, Debug, Serialize)]
pub struct Layouts {
    /// The number of valid layouts that were estimated, and the number of those that do not fit in memory.
    pub estimated: usize,
    pub too_large: usize,
    /// Of the layouts that do not fit and have a clearly better estimate than the winner, the one that needs least
    /// memory.
    pub nearest_misfit: Option<Misfit>,
    /// The layouts that were simulated, with the best first.
    pub trials: Vec<Trial>,
    /// Why some of the layouts that were to be simulated have no figures. Each reason is listed once.
    pub failures: Vec<String>,
    /// In decode, the best layout with ever larger batches, up to the largest that fits in memory.
    pub curve: Vec<Trial>,
}

/// One layout that was simulated.
#[derive(Clone, Debug, Serialize)]
pub struct Trial {
    /// The layout in a few words.
    pub description: String,
    /// The keys that a scenario needs in addition, in order to run the layout.
    pub settings: Map<String, Value>,
    /// The closed-form estimate of the step.
    pub estimate_ns: f64,
    /// The tokens a second for each accelerator that the job may use, whether or not the layout does.
    pub tokens_per_s_per_accelerator: f64,
    /// Whether the time for each output token is within its limit. It always is outside decode.
    pub within_limit: bool,
    pub job: JobFigures,
    /// The number of pods that an expert group lies in, if every group lies in equally many.
    #[serde(skip)]
    pub expert_pods: Option<u32>,
    /// Whether two halves of a micro-batch take turns, in order to hide the exchange of their tokens.
    #[serde(skip)]
    pub hides_exchange: bool,
    #[serde(skip)]
    layout: Layout,
    #[serde(skip)]
    merit: Merit,
}

impl Trial {
    /// Returns the factor by which the step was longer than its estimate.
    fn correction(&self) -> f64 {
        self.job.step_ns / self.estimate_ns
    }
}

impl Layouts {
    /// Lists the trials with the best first, and leaves out those that differ from a better one only in their batch.
    pub fn distinct(&self) -> Vec<&Trial> {
        let mut distinct: Vec<&Trial> = Vec::new();
        for trial in &self.trials {
            let is_same = |better: &&Trial| {
                better.job.tokens != trial.job.tokens && better.layout.differences(&trial.layout, &[MICRO_BATCH]) == 0
            };
            if !distinct.iter().any(is_same) {
                distinct.push(trial);
            }
        }
        distinct
    }
}

/// Finds the best layout, and returns its run. There is none if the search was stopped before any run had ended.
pub fn best_layout(
    space: &Space,
    max_runs: usize,
    stage: &str,
    options: &Options,
) -> Result<(Layouts, Option<Run>), Error> {
    let mut tally = Tally::default();
    let candidates = candidates(space, stage, &mut tally, &options.part(0.0, SHARE_OF_ESTIMATES));
    if candidates.is_empty() && !options.stop.is_requested() {
        return Err(space.refusal(tally));
    }

    let mut rounds =
        Rounds { space, stage, attempted: Vec::new(), trials: Vec::new(), errors: Vec::new(), runs: Vec::new() };
    let share_of_run = (1.0 - SHARE_OF_ESTIMATES - SHARE_OF_CURVE) / max_runs as f64;
    let mut round = Vec::from_iter(varied(space, &candidates, max_runs.div_ceil(2)).into_iter().cloned());
    while !round.is_empty() && !options.stop.is_requested() {
        let start = SHARE_OF_ESTIMATES + share_of_run * rounds.attempted.len() as f64;
        rounds.compete(&round, &options.part(start, share_of_run * round.len() as f64));
        round = rounds.next(&candidates, RUNS_PER_ROUND.min(max_runs - rounds.attempted.len()));
    }
    rounds.prefer_simplest();
    let curve = rounds.curve(&options.part(1.0 - SHARE_OF_CURVE, SHARE_OF_CURVE));

    let Rounds { trials, errors, runs, .. } = rounds;
    let best = runs.into_iter().next();
    if let Some(error) = errors.first().filter(|_| best.is_none() && !options.stop.is_requested()) {
        return Err(error.clone());
    }
    let mut failures = Vec::from_iter(errors.iter().map(Error::summary));
    failures.sort();
    failures.dedup();
    // With a free batch, a layout that does not fit was assessed only with one sequence, which says nothing of its
    // speed.
    let winner = trials.first().filter(|_| !space.has_free_batch());
    let to_beat = winner.map_or(0.0, |winner| winner.estimate_ns / winner.job.tokens as f64 / MAX_CORRECTED_ERROR);
    let nearest_misfit = tally.smallest_misfit(to_beat).cloned();
    let layouts =
        Layouts { estimated: tally.valid, too_large: tally.misfits.len(), nearest_misfit, trials, failures, curve };
    Ok((layouts, best))
}

struct Rounds<'a> {
    space: &'a Space<'a>,
    stage: &'a str,
    /// Every layout that has been run, or that a run has refused.
    attempted: Vec<Layout>,
    /// The trials so far, with the best first, and their runs in the same order.
    trials: Vec<Trial>,
    runs: Vec<Run>,
    errors: Vec<Error>,
}

impl Rounds<'_> {
    /// Runs candidates, and returns those whose runs have ended well.
    fn simulate(&mut self, round: &[Candidate], options: &Options) -> Vec<(Trial, Run)> {
        let space = self.space;
        let runs = parallel::map_as(self.stage, round, options, |each, options| space.run(&each.layout, options));
        let mut ended = Vec::new();
        for (candidate, run) in round.iter().zip(runs) {
            self.attempted.push(candidate.layout.clone());
            match run {
                Ok(run) if run.0.partial => {}
                Ok(run) => match trial_of(space, candidate, &run) {
                    Ok(trial) => ended.push((trial, run)),
                    Err(error) => self.errors.push(error.into()),
                },
                Err(error) => self.errors.push(error),
            }
        }
        ended
    }

    /// Runs candidates, and ranks them among the trials so far.
    fn compete(&mut self, round: &[Candidate], options: &Options) {
        for (trial, run) in self.simulate(round, options) {
            let place = self.trials.partition_point(|other| other.merit.total_cmp(&trial.merit).is_ge());
            self.trials.insert(place, trial);
            self.runs.insert(place, run);
        }
    }

    /// Puts first the simplest of the layouts that are tied with the quickest.
    fn prefer_simplest(&mut self) {
        let rate = |trial: &Trial| trial.tokens_per_s_per_accelerator;
        let Some(best) = self.trials.first().map(rate) else { return };
        let tied = self.trials.iter().take_while(|trial| trial.within_limit && is_tied(best, rate(trial)));
        if let Some((place, _)) = tied.enumerate().min_by_key(|(_, trial)| trial.layout.complexity()) {
            self.trials[..=place].rotate_right(1);
            self.runs[..=place].rotate_right(1);
        }
    }

    /// Chooses at most `count` candidates for the next round, each of another shape.
    fn next(&self, candidates: &[Candidate], count: usize) -> Vec<Candidate> {
        let space = self.space;
        let min_correction = self.trials.iter().map(Trial::correction).fold(1.0, f64::min);
        let could_win = |candidate: &Candidate| {
            let hope = Merit::of(space, candidate.tokens, candidate.estimate_ns * min_correction / MAX_CORRECTED_ERROR);
            self.trials.first().is_none_or(|best| hope.total_cmp(&best.merit).is_gt())
        };
        let pool = if space.has_free_batch() { &candidates[..candidates.len().min(MAX_RESIZED)] } else { candidates };
        let mut prospects = Vec::new();
        for candidate in pool.iter().filter(|_| count > 0) {
            let correction = self.likest_trial(&candidate.layout).map_or(min_correction, Trial::correction);
            let next = match space.has_free_batch() {
                true => self.with_next_batch(candidate, correction),
                false => Some(candidate.clone()),
            };
            if let Some(next) = next.filter(|next| could_win(next) && !self.attempted.contains(&next.layout)) {
                prospects.push((Merit::of(space, next.tokens, next.estimate_ns * correction), next));
            }
        }
        prospects.sort_by(|(a, _), (b, _)| b.total_cmp(a));
        let mut round: Vec<Candidate> = Vec::new();
        for (_, candidate) in prospects {
            if round.len() < count && round.iter().all(|other| !other.layout.has_shape_of(&candidate.layout)) {
                round.push(candidate);
            }
        }
        round
    }

    /// Finds the trial whose estimate should err most like that of a layout.
    fn likest_trial(&self, layout: &Layout) -> Option<&Trial> {
        let ignored = if self.space.has_free_batch() { &[MICRO_BATCH][..] } else { &[] };
        let distance = |trial: &&Trial| {
            let from_limit = self.space.max_tpot_ns.map_or(0.0, |limit| (trial.job.step_ns - limit).abs());
            (trial.layout.differences(layout, ignored), from_limit as u64)
        };
        self.trials.iter().filter(|trial| trial.layout.has_family_of(layout)).min_by_key(distance)
    }

    /// Gives a candidate the batch to try next, unless the runs of its layout have already come close to the limit.
    fn with_next_batch(&self, candidate: &Candidate, correction: f64) -> Option<Candidate> {
        let batches = |within_limit: bool| {
            let own =
                self.trials.iter().filter(|trial| trial.layout.differences(&candidate.layout, &[MICRO_BATCH]) == 0);
            own.filter(move |trial| trial.within_limit == within_limit).map(|trial| trial.layout.count(MICRO_BATCH))
        };
        let max = batches(false).min().map_or(u64::MAX, |too_slow| (too_slow as f64 / MIN_BATCH_FACTOR) as u64);
        let aim = correction * LIMIT_MARGIN;
        let next = serving::largest_batch(self.space, &candidate.layout, aim, max, &mut Tally::default())?;
        let reached = batches(true).max().unwrap_or(0);
        (next.layout.count(MICRO_BATCH) as f64 > reached as f64 * MIN_BATCH_FACTOR).then_some(next)
    }

    /// Runs the best layout of a decode with ever larger batches.
    fn curve(&mut self, options: &Options) -> Vec<Trial> {
        let Some(best) = self.trials.first().filter(|_| self.space.max_tpot_ns.is_some()).cloned() else {
            return Vec::new();
        };
        let mut round = serving::growing_batches(self.space, &best.layout);
        round.retain(|point| point.tokens != best.job.tokens as f64);
        let mut curve = vec![best];
        for (trial, run) in self.simulate(&round, options) {
            curve.push(trial.clone());
            if self.space.has_free_batch() && trial.merit.total_cmp(&self.trials[0].merit).is_gt() {
                self.trials.insert(0, trial);
                self.runs.insert(0, run);
            }
        }
        curve.sort_by_key(|trial| trial.job.tokens);
        curve
    }
}

/// Takes the figures of a run, unless it did not do all its work.
fn trial_of(space: &Space, candidate: &Candidate, run: &Run) -> Result<Trial, Diagnostic> {
    let figures = &run.0;
    let job = figures.graph.job.clone().filter(|_| figures.problems.is_empty() && !figures.aborted);
    let Some(job) = job else {
        let problem = figures.problems.first().map_or("the job was aborted", String::as_str);
        return Err(Diagnostic::new(format!("the run of a layout failed: {problem}"), "`flitwise run` shows more"));
    };
    let merit = Merit::of(space, candidate.tokens, job.step_ns);
    let list = |key: &dyn AnyKey| {
        let setting = figures.settings.iter().find(|setting| setting.is(key));
        setting.and_then(|setting| setting.value.as_array().cloned()).unwrap_or_default()
    };
    let LayoutFigures { tensor_parallel, pipeline_parallel, expert_parallel: group, .. } = job.layout;
    let pod_share = candidate.layout.count(POD_SHARE) as u32;
    let are_neighbours =
        tensor_parallel * pipeline_parallel == 1 || list(&keys::PLACEMENT) == ["tensor", "data", "pipeline"];
    let is_aligned = pod_share.is_multiple_of(group) || group.is_multiple_of(pod_share);
    Ok(Trial {
        expert_pods: (space.size.pods == 1 || are_neighbours && is_aligned).then(|| group.div_ceil(pod_share)),
        hides_exchange: group > 1 && list(&job_keys::OVERLAP).contains(&"expert".into()),
        description: space.describe(&candidate.layout, job.layout.description.clone()),
        settings: space.settings(&candidate.layout),
        estimate_ns: candidate.estimate_ns,
        tokens_per_s_per_accelerator: job.tokens_per_s / f64::from(space.size.accelerators),
        within_limit: merit.is_within_limit,
        job,
        layout: candidate.layout.clone(),
        merit,
    })
}
