//! Compares simulated times of collectives with measured ones, and fits software profiles to measurements.

mod csv_file;
mod diagnostics;
mod errors;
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
mod simulator;
mod systems;
mod times_csv;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use flitwise_base::config::Diagnostic;
use flitwise_base::topology::keys as pod;
use flitwise_base::units::Picos;
use flitwise_workload::keys::COLLECTIVE;
use serde::Serialize;

pub use self::errors::{BANDS, SeriesErrors};
use self::errors::{BandErrors, errors_by_band};
pub use self::log::FORCED_ALGORITHM;
use self::series::{MeasuredCluster, PodChoice, Series};
use self::simulator::SeriesSimulator;
pub use self::systems::SIMULATED;
use super::collective_timer::CollectiveTimer;
use super::experiment::Experiment;
use super::{Options, Setting};
use crate::scenario::{Error, Scenario};

/// How far simulated times are from measured ones. It prints as a table, or after a fit as a scenario file.
#[derive(Clone, Debug, Serialize)]
pub struct Validation {
    format: u32,
    pub(crate) partial: bool,
    pub(crate) bands: [BandErrors; 3],
    pub(crate) series: Vec<SeriesErrors>,
    /// The scenario that a fit has found, as TOML.
    pub(crate) profile: Option<String>,
    warnings: Vec<String>,
    problems: Vec<String>,
    /// The name and the settings of each pod that was simulated.
    #[serde(skip)]
    pub(crate) settings: Vec<(String, Vec<Setting>)>,
}

impl Validation {
    /// Returns what the user should know, such as measurements that were left out.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    /// Returns the reasons why some simulation cannot be trusted.
    pub fn problems(&self) -> &[String] {
        &self.problems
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

/// Fits a software profile to the measurements, and then works like [`validate`] with that profile. The measurements
/// must all be from one generation of GPU.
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

/// Returns the experiment that simulates a series: `scenario` on the series' pod, at `flow` unless it says otherwise.
fn experiment_for(series: &Series, scenario: &Scenario) -> Result<Experiment, Error> {
    let MeasuredCluster { pods, nics, nic_gbps, transport } = series.cluster;
    let mut defaults = vec![("fidelity", "flow".to_owned()), ("workload.kind", "collective".into())];
    match series.pod {
        PodChoice::Preset(preset) => defaults.push(("pod.preset", preset.into())),
        PodChoice::Mesh(preset) => defaults.extend([("pod.preset", preset.into()), ("pod.topology", "direct".into())]),
        PodChoice::Fabric(fabric) => defaults.push(("pod.fabric", fabric.into())),
        PodChoice::Scenario => {}
    }
    if series.is_on_cluster() {
        defaults.push(("cluster.pods", pods.to_string()));
        defaults.extend(
            nics.filter(|_| !scenario.has("cluster.nics_per_accelerator"))
                .map(|nics| ("cluster.nics", nics.to_string())),
        );
        defaults.extend(nic_gbps.map(|gbps| ("cluster.nic_rate", format!("{gbps}Gb/s"))));
        defaults.extend(transport.map(|transport| ("cluster.transport", transport.into())));
    }
    let defaults = Vec::from_iter(defaults.iter().map(|(key, value)| (*key, value.as_str())));
    let mut fabric_scenario = scenario.or(&defaults).for_fabric(None)?;
    fabric_scenario.force(&pod::ACCELERATORS, series.gpus / pods);
    Experiment::new(fabric_scenario)
}

/// Warns of what the simulation of a series lacks, though the measurement has it.
fn model_limitations(series: &Series, experiment: &Experiment) -> Vec<String> {
    let mut warnings = Vec::new();
    if series.system.starts_with(SIMULATED) {
        return warnings;
    }
    if let Some(preset) = experiment.value(&pod::PRESET)
        && !experiment.collectives.software.costs_more_than(Picos(0))
    {
        warnings.push(format!(
            "{preset} has no software profile, so its times lack NCCL's costs; `--set software.profile=NAME` adds some"
        ));
    }
    if series.has_chain() {
        warnings.push("within one NVLink domain NCCL's tree is a chain, and binary trees are simulated".into());
    }
    warnings
}

/// Validates the model against the measurements in `files`, after fitting a profile to them if `fits` is set.
fn study(
    files: &[&Path],
    systems: &[&str],
    scenario: &Scenario,
    options: &Options,
    fits: bool,
) -> Result<Validation, Error> {
    let mut warnings = Vec::new();
    let series = measurements::read(files, systems, scenario, fits, &mut warnings)?;
    let mut pod_indices = BTreeMap::new();
    let mut experiments = Vec::new();
    let mut pods = Vec::new();
    let mut shared_warnings = BTreeSet::new();
    for measured in &series {
        let pod = *pod_indices.entry((measured.pod, measured.cluster, measured.gpus)).or_insert(experiments.len());
        if pod == experiments.len() {
            experiments.push(experiment_for(measured, scenario)?);
        }
        pods.push(pod);
        shared_warnings.extend(model_limitations(measured, &experiments[pod]));
    }
    let is_one_collective = |experiment: &Experiment| match &experiment.workloads[..] {
        [only] => !only.is_in_mix() && only.record.recorded(&COLLECTIVE).is_some(),
        _ => false,
    };
    if !experiments.iter().all(is_one_collective) {
        let cause = "the measurements give the workload, and the scenario has another";
        return Err(Diagnostic::new(cause, "remove `workload.kind` and any [mix]").into());
    }
    for experiment in &mut experiments {
        // The experiments run one after another, so each need only fit alone.
        experiment.reserve_memory(options)?;
        experiment.apply_options(options);
    }
    let mut simulator = SeriesSimulator {
        series: &series,
        pods,
        experiments: &experiments,
        timers: experiments.iter().map(CollectiveTimer::new).collect(),
    };
    let report_progress = |fraction| options.report_progress(&experiments[0].stage, fraction);
    for (number, measured) in series.iter().enumerate() {
        let Some(caveat) = simulator.check_plausibility(number)? else { continue };
        if fits {
            let remedy =
                "check the run with NCCL_DEBUG=INFO; to fit a profile to it all the same, name its `pod.preset`";
            return Err(Diagnostic::new(caveat, remedy).within(&measured.source).into());
        }
        warnings.push(format!("{}: {caveat}", measured.source));
    }
    let fitted = fits.then(|| fitting::fit(&mut simulator, &report_progress)).transpose()?;
    warnings.extend(fitted.as_ref().and_then(fitting::doubt_about_nics));

    let mut errors = Vec::new();
    for number in 0..series.len() {
        errors.push(simulator.errors(number, fitted.as_ref())?);
        report_progress((number + 1) as f64 / series.len() as f64);
    }
    // An assumption about the hardware casts doubt on a comparison with measurements.
    shared_warnings.extend(simulator.timers.iter().flat_map(|timer| timer.warnings.union(&timer.assumptions).cloned()));
    warnings.extend(shared_warnings);
    Ok(Validation {
        format: 1,
        partial: options.stop.is_requested(),
        bands: errors_by_band(errors.iter().flat_map(|series| &series.points)),
        // A search that was cut short must not pass for a fit.
        profile: fitted
            .filter(|_| !options.stop.is_requested())
            .map(|costs| fitting::to_toml(&costs, fitting::first_experiment(&experiments))),
        settings: experiments
            .iter()
            .map(|pod| (format!("{} x {}", pod.ranks(), pod.system()), pod.settings()))
            .collect(),
        series: errors,
        warnings,
        problems: Vec::from_iter(BTreeSet::from_iter(simulator.timers.into_iter().flat_map(|timer| timer.problems))),
    })
}
