//! Runs long steady traffic at `flit` by simulating only its beginning.
//!
//! A *sample* is the same run with every long workload shortened by the same factor, so that the workloads of a mix keep
//! their proportions. Each sample is a complete run, which is drained and checked as any other. The samples double in
//! length until the last three agree, and the figures of the whole run are then worked out from the last two. Nothing
//! here depends on the threads or on the wall clock.

mod extrapolation;
mod plan;
mod sample;
mod settling;

use self::extrapolation::extrapolate;
use self::plan::COMPARED_SAMPLES;
pub use self::plan::SamplingPlan;
use self::sample::Sample;
use self::settling::{Latencies, judge, latencies_agree, lengthening_needed};
use super::experiment::{Experiment, WorkloadInstance};
use super::figures::Figures;
use super::options::Options;

/// All the samples together simulate at most this share of a run. Beyond that, it is simulated whole.
const MAX_SAMPLED_SHARE: f64 = 0.5;

/// After a sample of this many transactions, latencies that still move are no reason for a longer one.
const MAX_TRANSACTIONS_FOR_LATENCIES: f64 = 8e6;

/// Returns the figures of the whole run, or `None` if it must be simulated whole.
pub fn run_sampled(experiment: &mut Experiment, options: &Options) -> Option<Figures> {
    let plan = SamplingPlan::of(experiment)?;
    let mut sampler = Sampler { experiment, options, plan: &plan, simulated: 0.0, begun: 0 };
    let mut samples: Vec<Sample> = Vec::new();
    let mut scale = plan.first_scale;
    loop {
        let missing = COMPARED_SAMPLES.saturating_sub(samples.len()).max(1);
        let planned = plan.transactions_of_series(scale, missing);
        if sampler.simulated + planned > MAX_SAMPLED_SHARE * plan.transactions(1.0) {
            return None;
        }
        let sample = sampler.simulate(scale, plan.counts(scale), planned);
        if sample.figures.partial {
            return Some(sample.figures);
        }
        if !sample.is_steady() {
            return None;
        }
        let lengthening = lengthening_needed(&plan, &sample);
        if lengthening > 1.0 {
            samples.clear();
            scale *= lengthening.max(2.0);
            continue;
        }
        samples.push(sample);

        let is_last_try = plan.transactions(scale) >= MAX_TRANSACTIONS_FOR_LATENCIES;
        if let Some(recent) = samples.last_chunk()
            && let Some(mut latencies) = judge(&plan, recent, is_last_try)
        {
            let [_, before, last] = recent;
            if plan.has_short_workloads() {
                let control = sampler.simulate(scale, plan.counts_without_short(scale), plan.transactions(scale));
                if control.figures.partial {
                    return Some(control.figures);
                }
                drop_disturbed_latencies(&mut latencies, last, &control);
            }
            if !has_disturbed_load(&latencies, last) {
                return Some(extrapolate(&plan, before, last, &latencies));
            }
        }
        scale *= 2.0;
    }
}

/// A short workload overlaps more of a sample than of the whole run. The latencies of a long workload beside it are
/// therefore known only if they are the same in `control`, which is the sample without the short workloads.
fn drop_disturbed_latencies(latencies: &mut [Option<Latencies>], sample: &Sample, control: &Sample) {
    for (index, latencies) in latencies.iter_mut().enumerate() {
        if latencies.is_some() && !latencies_agree(&sample.workload(index), &control.workload(index)) {
            *latencies = Some(Latencies::Disturbed);
        }
    }
}

/// Returns whether a short workload has disturbed the latencies of a long one whose load is carried. A longer sample
/// makes that disturbance smaller.
fn has_disturbed_load(latencies: &[Option<Latencies>], sample: &Sample) -> bool {
    latencies.iter().enumerate().any(|(index, &latencies)| {
        latencies == Some(Latencies::Disturbed) && sample.workload(index).is_carried() == Some(true)
    })
}

/// Simulates the samples of one experiment.
struct Sampler<'a> {
    experiment: &'a mut Experiment,
    options: &'a Options<'a>,
    plan: &'a SamplingPlan,
    /// The transactions of the samples so far.
    simulated: f64,
    /// The number of samples that have begun.
    begun: usize,
}

impl Sampler<'_> {
    /// Simulates the experiment with these `counts`, and leaves it as it was. `planned` is the least number of
    /// transactions that are still to be simulated, with those of this sample.
    fn simulate(&mut self, scale: f64, counts: Vec<Option<u64>>, planned: f64) -> Sample {
        let experiment = &mut *self.experiment;
        let transactions = self.plan.transactions(scale);
        let total = self.simulated + planned;
        let options = self.options.part(self.simulated / total, transactions / total);
        self.simulated += transactions;
        self.begun += 1;

        let stage = experiment.stage.clone();
        let warnings = experiment.warnings.clone();
        let assumptions = experiment.assumptions.clone();
        let infos = Vec::from_iter(experiment.workloads.iter().map(|workload| workload.info.clone()));
        experiment.stage = format!("{stage}, sample {}", self.begun);
        for (workload, count) in experiment.workloads.iter_mut().zip(&counts) {
            if let Some(count) = *count {
                workload.shorten(count);
            }
        }

        let outcome = experiment.simulate(None, &options);
        let figures = Figures::new(experiment, outcome);
        let arrival_ns = |workload: &WorkloadInstance| Some(workload.info.offer?.duration.as_nanos());
        let arrivals_ns = experiment.workloads.iter().map(arrival_ns).collect();

        experiment.stage = stage;
        experiment.warnings = warnings;
        experiment.assumptions = assumptions;
        for (workload, info) in experiment.workloads.iter_mut().zip(infos) {
            workload.restore(info);
        }
        Sample { scale, counts, arrivals_ns, figures }
    }
}
