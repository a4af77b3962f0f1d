//! Fits the costs of software to measured times.
//!
//! A library switches protocol at some sizes, so the error has steps in it and no gradient. The search tries seeded
//! random changes to a few costs at a time, and keeps those that help.

use super::{Trial, band_of};
use crate::scenario::{Error, Place};
use crate::study::experiment::Experiment;
use crate::support::Rng;
use crate::units::{BitRate, Picos};
use crate::workload::Software;

const TRIES: u32 = 1500;
/// What an error counts for in each band: small sizes are measured less surely.
const WEIGHTS: [f64; 3] = [1.0, 1.5, 3.0];
/// Errors below this count as their squares, and those above only as themselves, so that a stray point decides little.
const NOISE: f64 = 0.02;
/// The price of moving a cost by a factor of e. It holds in place those that no measurement bears on.
const INERTIA: f64 = 0.002;

/// `factors` are logarithms, for the times and then the rates. Costs that are unset stay so.
fn scaled(start: &Software, factors: &[f64]) -> Software {
    let (mut software, mut factors) = (start.clone(), factors.iter().map(|&factor| libm::exp(factor)));
    // To three digits, which is what the file will say.
    let mut scale = |value: u64, range: (f64, f64)| {
        let value = (value as f64 * factors.next().unwrap_or(1.0)).clamp(range.0, range.1) as u64;
        let unit = 10u64.pow(value.ilog10().saturating_sub(2));
        (value + unit / 2) / unit * unit
    };
    software.times().into_iter().flat_map(|(_, time)| time).for_each(|time| *time = Picos(scale(time.0, (1e3, 1e12))));
    software
        .rates()
        .into_iter()
        .flat_map(|(_, rate)| rate)
        .for_each(|rate| *rate = BitRate(8 * scale(rate.0 / 8, (1e6, 1e14))));
    software
}

/// How far a framing with more flags is made slower to start or faster to run than one with fewer. That can fit well, by
/// swapping their parts, and then means nothing.
fn disorder(software: &Software) -> f64 {
    let steps = [software.ll_step, software.ll128_step, software.simple_step].map(|step| step.map(|step| step.0));
    let rates = [software.ll_rate, software.ll128_rate, software.simple_rate].map(|rate| rate.map(|rate| rate.0));
    let excess = |pair: &[Option<u64>]| Some(libm::log(pair[0]? as f64 / pair[1]? as f64).max(0.0));
    steps.windows(2).chain(rates.windows(2)).filter_map(excess).sum()
}

pub(super) fn fit(trial: &mut Trial, report: &dyn Fn(f64)) -> Result<Software, Error> {
    let mut start = trial.experiments[0].settings.software.clone();
    if let Some(other) =
        trial.pods.iter().position(|&pod| trial.experiments[pod].settings.software.profile != start.profile)
    {
        let cause =
            format!("one profile cannot fit both {} and {}", trial.series[0].system, trial.series[other].system);
        return Err(Error::new(cause, Place::Nowhere, "choose the systems of one generation with --system"));
    }
    let count = start.times().iter().filter(|(_, time)| time.is_some()).count()
        + start.rates().iter().filter(|(_, rate)| rate.is_some()).count();
    if count == 0 {
        let remedy = "start from a profile, as with `--set software.profile=nccl-h100`";
        return Err(Error::new("a fit moves the costs that [software] has, and it has none", Place::Nowhere, remedy));
    }
    let mut loss = |factors: &[f64]| {
        let (software, mut sum, mut parts) = (scaled(&start, factors), 0.0, 0.0);
        for series in 0..trial.series.len() {
            // A series with few sizes in a band has as much say as one with many.
            for part in
                trial.points(series, Some(&software))?.chunk_by(|a, b| band_of(a.size_bytes) == band_of(b.size_bytes))
            {
                let errors = part.iter().map(|point| libm::hypot(libm::log1p(point.error), NOISE));
                sum += WEIGHTS[band_of(part[0].size_bytes)] * errors.sum::<f64>() / part.len() as f64;
                parts += 1.0;
            }
        }
        Ok::<_, Error>(
            sum / parts
                + disorder(&software)
                + INERTIA * factors.iter().map(|factor| factor.abs()).sum::<f64>() / count as f64,
        )
    };
    let (mut best, mut rng) = (vec![0.0; count], Rng::new(0, &[]));
    let mut least = loss(&best)?;
    for attempt in 0..TRIES {
        let mut factors = best.clone();
        for _ in 0..=rng.below(3) {
            // Anything from a hundredth to a doubling.
            factors[rng.below(count as u64) as usize] += (2.0 * rng.unit() - 1.0) * libm::pow(0.02, rng.unit());
        }
        let found = loss(&factors)?;
        if found < least {
            (best, least) = (factors, found);
        }
        report(f64::from(attempt) / f64::from(TRIES));
    }
    Ok(scaled(&start, &best))
}

/// As a scenario file, with the pod's preset if it has one.
pub fn write(software: &Software, experiment: &Experiment) -> String {
    let mut software = Software { profile: None, ..software.clone() };
    let rates = software.rates().map(|(key, rate)| (key, rate.take()));
    let table = toml::to_string(&software).expect("settings are plain data");
    let rate = |(key, rate): (&str, Option<BitRate>)| {
        Some(format!("{} = \"{}GB/s\"\n", key.trim_start_matches("software."), rate?.0 as f64 / 8e9))
    };
    let pod = experiment
        .settings
        .pod
        .preset
        .as_ref()
        .map_or(String::new(), |preset| format!("[pod]\npreset = \"{preset}\"\n\n"));
    format!("{pod}[software]\n{table}{}", rates.into_iter().filter_map(rate).collect::<String>())
}
