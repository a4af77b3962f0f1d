//! Simulated times of collectives against measured ones.

mod fitting;
mod identity;
mod json;
mod library;
mod log;
mod measurements;
mod names;
mod ranks;
mod rccl;
mod row;
mod run;
mod series;
mod sheet;
mod systems;
mod table;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

pub use log::FORCED_ALGORITHM;
use serde::Serialize;
use series::{Pod, Series};
pub use systems::SIMULATED;

use super::collective_timer::CollectiveTimer;
use super::experiment::Experiment;
use super::{Options, Setting};
use crate::scenario::{Error, Place, Scenario};
use flitwise_base::units::{Bytes, Picos};
use flitwise_workload::{self as workload, Algorithm, Collective, CollectiveFigures, Software};

/// A range of message sizes whose errors are reported together.
#[derive(Clone, Copy)]
pub struct SizeBand {
    pub name: &'static str,
    /// The band as a part of a sentence.
    pub phrase: &'static str,
    min_size: u64,
}

/// The bands of sizes, in ascending order. Latency dominates the first, and bandwidth the last.
pub const BANDS: [SizeBand; 3] = [
    SizeBand { name: "up to 1 MiB", phrase: "up to 1 MiB", min_size: 0 },
    SizeBand { name: "2 to 64 MiB", phrase: "from 2 to 64 MiB", min_size: (1 << 20) + 1 },
    SizeBand { name: "from 128 MiB", phrase: "from 128 MiB", min_size: (64 << 20) + 1 },
];

/// How far simulated times are from measured ones. It prints as a table, or after a fit as a scenario file.
#[derive(Clone, Debug, Serialize)]
pub struct Validation {
    format: u32,
    pub(crate) partial: bool,
    pub(crate) bands: [Band; 3],
    pub(crate) series: Vec<SeriesErrors>,
    /// The scenario that a fit has found, as TOML.
    pub(crate) profile: Option<String>,
    warnings: Vec<String>,
    problems: Vec<String>,
    /// Of each pod that was simulated, with its name.
    #[serde(skip)]
    pub(crate) settings: Vec<(String, Vec<Setting>)>,
}

/// Errors are absolute, as a share of the measured time.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Band {
    name: &'static str,
    pub points: usize,
    pub median_error: Option<f64>,
    pub p90_error: Option<f64>,
    pub max_error: Option<f64>,
}

#[derive(Clone, Debug, Serialize)]
pub struct SeriesErrors {
    pub system: String,
    /// What was simulated: a preset, or else a fabric.
    pub pod: String,
    pub gpus: u32,
    /// The hosts that the ranks ran on, if the file tells.
    pub hosts: Option<u32>,
    pub collective: Collective,
    pub algorithm: &'static str,
    /// What sets the series apart from a default run, such as `NCCL_PROTO=LL` or `int8 sum`.
    pub conditions: Vec<String>,
    pub source: String,
    pub bands: [Band; 3],
    pub points: Vec<Point>,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Point {
    pub size_bytes: u64,
    pub measured_us: f64,
    pub simulated_us: f64,
    /// Positive where the simulation is slower.
    pub error: f64,
    algorithm: &'static str,
    framing: &'static str,
}

impl Validation {
    /// What the user should know, such as measurements that were left out.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Why some simulation cannot be trusted.
    pub fn problems(&self) -> &[String] {
        &self.problems
    }
}

fn band_of(size: u64) -> usize {
    BANDS.iter().rposition(|band| size >= band.min_size).unwrap_or(0)
}

fn bands<'a>(points: impl Iterator<Item = &'a Point> + Clone) -> [Band; 3] {
    std::array::from_fn(|band| {
        let mut errors: Vec<f64> =
            points.clone().filter(|point| band_of(point.size_bytes) == band).map(|point| point.error.abs()).collect();
        errors.sort_by(f64::total_cmp);
        let last = errors.len().checked_sub(1);
        Band {
            name: BANDS[band].name,
            points: errors.len(),
            median_error: last.map(|last| (errors[last / 2] + errors[last.div_ceil(2)]) / 2.0),
            p90_error: last.map(|last| errors[(9 * last).div_ceil(10)]),
            max_error: errors.last().copied(),
        }
    })
}

/// From this size, the links decide a collective's time. No setting of NCCL that is followed makes it so much slower.
const MIN_LINK_BOUND_SIZE: u64 = 128 << 20;
const MAX_PLAUSIBLE_SLOWDOWN: f64 = 4.0;

/// Measurements, and a bench for each of their pods.
struct Trial<'a> {
    series: &'a [Series],
    /// By series.
    pods: Vec<usize>,
    experiments: &'a [Experiment],
    timers: Vec<CollectiveTimer<'a>>,
}

impl Trial<'_> {
    /// Simulates the points of the series `number`, with its pod's own software unless `software` is given.
    fn points(&mut self, number: usize, software: Option<&Software>) -> Result<Vec<Point>, Error> {
        let series = &self.series[number];
        let mut points = Vec::new();
        for &(size_bytes, measured_us) in &series.times {
            let Some(figures) = self.simulate(number, size_bytes, software)? else { continue };
            let simulated_us = figures.time_ns.mean / 1e3;
            points.push(Point {
                size_bytes,
                measured_us,
                simulated_us,
                error: simulated_us / measured_us - 1.0,
                algorithm: figures.algorithm,
                framing: figures.framing,
            });
        }
        Ok(points)
    }

    /// Says so if a series is far too slow for the pod that the name of its GPUs has picked.
    fn doubt_about_links(&mut self, number: usize) -> Result<Option<String>, Error> {
        let series = &self.series[number];
        let (Pod::Preset(preset), Some(&(size, measured_us))) = (series.pod, series.times.last()) else {
            return Ok(None);
        };
        if size < MIN_LINK_BOUND_SIZE {
            return Ok(None);
        }
        let slowdown = self.simulate(number, size, None)?.map(|figures| 1e3 * measured_us / figures.time_ns.mean);
        Ok(slowdown.filter(|&slowdown| slowdown > MAX_PLAUSIBLE_SLOWDOWN).map(|slowdown| {
            format!(
                "{} took {slowdown:.0} times as long as on a {preset}, so the data probably did not cross NVLink",
                Bytes(size)
            )
        }))
    }

    /// Simulates one size of a series as its library was tuned. There are no figures if it stalled or was stopped.
    fn simulate(
        &mut self,
        number: usize,
        size: u64,
        software: Option<&Software>,
    ) -> Result<Option<CollectiveFigures>, Error> {
        let Series { collective, tuning, .. } = &self.series[number];
        let pod = self.pods[number];
        let own = &self.experiments[pod].settings;
        let choice = tuning.choices.get(&size);
        let settings = workload::Settings {
            collective: Some(*collective),
            algorithm: Some(choice.map_or(tuning.algorithm, |choice| choice.algorithm)),
            size: Some(Bytes(size)),
            ..own.workload.clone()
        };
        let mut software = software.unwrap_or(&own.software).clone();
        software.channels = software.channels.map(|own| own.max(tuning.min_channels).min(tuning.max_channels));

        let framings = match choice {
            Some(choice) => std::slice::from_ref(&choice.framing),
            None => &tuning.framings,
        };
        if framings.is_empty() {
            return self.timers[pod].time(&settings, &software);
        }
        // Among the protocols that it is allowed, the library aims for the fastest.
        let mut results = Vec::new();
        for &framing in framings {
            software.framing = Some(framing);
            results.extend(self.timers[pod].time(&settings, &software)?);
        }
        Ok(results.into_iter().min_by(|a, b| a.time_ns.mean.total_cmp(&b.time_ns.mean)))
    }

    /// The errors of the series `number`, with its pod's own software unless `software` is given.
    fn errors(&mut self, number: usize, software: Option<&Software>) -> Result<SeriesErrors, Error> {
        let series = &self.series[number];
        let points = self.points(number, software)?;
        Ok(SeriesErrors {
            system: series.system.clone(),
            pod: self.experiments[self.pods[number]].system().into(),
            gpus: series.gpus,
            hosts: series.hosts,
            collective: series.collective,
            algorithm: series.algorithm().name(),
            conditions: series.conditions.clone(),
            source: series.source.clone(),
            bands: bands(points.iter()),
            points,
        })
    }
}

/// Simulates the points in the output of nccl-tests or rccl-tests, or in a CSV, and says how far off they are.
///
/// Each system runs as its preset does, at `flow`, unless `scenario` says otherwise. Only the systems that are named in
/// `systems` are taken, or all if none is.
///
/// ```
/// let file = std::env::temp_dir().join("flitwise-measured.csv");
/// std::fs::write(&file, "system,gpus,collective,bytes,time_us\nH100,2,all_reduce,1024,8")?;
/// let errors = flitwise::validate(&[file], &[], &Default::default(), &Default::default())?;
/// println!("{}", errors.to_json()["bands"][0]["median_error"]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
pub fn validate(
    files: &[impl AsRef<Path>],
    systems: &[&str],
    scenario: &Scenario,
    options: &Options,
) -> Result<Validation, Error> {
    study(&Vec::from_iter(files.iter().map(AsRef::as_ref)), systems, scenario, options, false)
}

/// As [`validate`], after fitting a software profile to the measurements. They must be of one generation of GPU.
///
/// ```no_run
/// let fitted = flitwise::fit(&["all_reduce.log"], &[], &Default::default(), &Default::default())?;
/// let scenario = flitwise::Scenario::parse(&fitted.to_string())?;
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn fit(
    files: &[impl AsRef<Path>],
    systems: &[&str],
    scenario: &Scenario,
    options: &Options,
) -> Result<Validation, Error> {
    study(&Vec::from_iter(files.iter().map(AsRef::as_ref)), systems, scenario, options, true)
}

/// The experiment that simulates a series: `scenario` on the series' pod, at `flow` unless it says otherwise.
fn experiment_for(series: &Series, scenario: &Scenario) -> Result<Experiment, Error> {
    let mut defaults = vec![("fidelity", "flow"), ("workload.kind", "collective")];
    match series.pod {
        Pod::Preset(preset) => defaults.push(("pod.preset", preset)),
        Pod::Fabric(fabric) => defaults.push(("pod.fabric", fabric)),
        Pod::Scenario => {}
    }
    let mut layered = scenario.or(&defaults).layered(None)?;
    layered.force("pod.accelerators", series.gpus.into());
    Experiment::new(layered)
}

/// Warns of what the simulation of a series lacks, though the measurement has it.
fn shortcomings(series: &Series, experiment: &Experiment) -> Vec<String> {
    let mut warnings = Vec::new();
    if series.system.starts_with(SIMULATED) {
        return warnings;
    }
    if let Some(preset) = &experiment.settings.pod.preset
        && !experiment.settings.software.costs_more_than(Picos(0))
    {
        warnings.push(format!(
            "{preset} has no software profile, so its times lack NCCL's costs; `--set software.profile=NAME` adds some"
        ));
    }
    if series.algorithms().any(|algorithm| algorithm == Algorithm::Tree) {
        warnings.push("within one NVLink domain NCCL's tree is a chain, and binary trees are simulated".into());
    }
    warnings
}

fn study(
    files: &[&Path],
    systems: &[&str],
    scenario: &Scenario,
    options: &Options,
    fits: bool,
) -> Result<Validation, Error> {
    let mut warnings = Vec::new();
    let series = measurements::read(files, systems, scenario, fits, &mut warnings)?;
    let mut known = BTreeMap::new();
    let mut experiments = Vec::new();
    let mut pods = Vec::new();
    let mut shared_warnings = BTreeSet::new();
    for own in &series {
        let pod = *known.entry((own.pod, own.gpus)).or_insert(experiments.len());
        if pod == experiments.len() {
            experiments.push(experiment_for(own, scenario)?);
        }
        pods.push(pod);
        shared_warnings.extend(shortcomings(own, &experiments[pod]));
    }
    if experiments.iter().any(|experiment| {
        !matches!(&experiment.members[..], [only] if only.name() == "workload")
            || experiment.settings.workload.collective.is_none()
    }) {
        return Err(Error::new(
            "the measurements give the workload, and the scenario has another",
            Place::Nowhere,
            "remove `workload.kind` and any [mix]",
        ));
    }
    experiments.iter_mut().for_each(|experiment| experiment.adopt(options));
    let mut trial = Trial {
        series: &series,
        pods,
        experiments: &experiments,
        timers: experiments.iter().map(CollectiveTimer::new).collect(),
    };
    let report = |fraction| options.tell(&experiments[0].stage, fraction);
    for (number, own) in series.iter().enumerate() {
        let Some(doubt) = trial.doubt_about_links(number)? else { continue };
        if fits {
            let remedy =
                "check the run with NCCL_DEBUG=INFO; to fit a profile to it all the same, name its `pod.preset`";
            return Err(Error::new(doubt, Place::Nowhere, remedy).within(&own.source));
        }
        warnings.push(format!("{}: {doubt}", own.source));
    }
    let fitted = fits.then(|| fitting::fit(&mut trial, &report)).transpose()?;

    let mut errors = Vec::new();
    for number in 0..series.len() {
        errors.push(trial.errors(number, fitted.as_ref())?);
        report((number + 1) as f64 / series.len() as f64);
    }
    // An assumption about the hardware casts doubt on a comparison with measurements.
    shared_warnings.extend(trial.timers.iter().flat_map(|timer| timer.warnings.union(&timer.assumptions).cloned()));
    warnings.extend(shared_warnings);
    Ok(Validation {
        format: 1,
        partial: options.stop.is_requested(),
        bands: bands(errors.iter().flat_map(|series| &series.points)),
        // A search that was cut short must not pass for a fit.
        profile: fitted
            .filter(|_| !options.stop.is_requested())
            .map(|software| fitting::write(&software, &experiments[0])),
        settings: experiments
            .iter()
            .map(|own| (format!("{} x {}", own.shape.accelerators, own.system()), Setting::all(own)))
            .collect(),
        series: errors,
        warnings,
        problems: Vec::from_iter(BTreeSet::from_iter(trial.timers.into_iter().flat_map(|timer| timer.problems))),
    })
}
