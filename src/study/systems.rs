//! Runs one job on several whole systems, each with its own best layout.

mod accelerators;
mod criterion;
mod guesses;
mod sensitivity;
mod software;

use std::path::Path;

use flitwise_base::config::{Diagnostic, Value};
use flitwise_base::support::text::{is_same_name, list};
use flitwise_base::topology::keys::{ACCELERATORS, PRESET};
use flitwise_cluster::keys::PODS;
use flitwise_workload::software::PROFILE;

pub use self::accelerators::SizeOrigin;
use self::accelerators::{check_spread, common_accelerators};
pub use self::criterion::Criterion;
pub use self::guesses::Guesses;
pub use self::sensitivity::{PriceMove, PriceSensitivity};
use self::software::{SharedProfile, share_profile};
use super::search::{Evaluation, SearchTerms, System, SystemResult, is_layout_key};
use super::{Options, Run};
use crate::scenario::{Error, Scenario, value_text};

/// The results of one job on several systems. It prints as its answer, followed by a table.
#[derive(Clone, Debug)]
pub struct SystemComparison {
    pub(crate) evaluation: Evaluation,
    /// The number of accelerators of every system that does not fix its own, and where that number came from.
    pub(crate) accelerators: u32,
    pub(crate) size_origin: SizeOrigin,
    /// The keys of hardware that the main scenario gives every system, each as `KEY=VALUE`.
    pub(crate) shared_settings: Vec<String>,
    /// What the figures of each system take for granted.
    pub(crate) guesses: Vec<Guesses>,
    pub(crate) sensitivity: Option<PriceSensitivity>,
    /// The keys of the workload, beyond its layout, in which the systems' files differ.
    pub(crate) unequal_keys: Vec<String>,
    /// The software profile that some systems have taken from another, if their runs have used it.
    pub(crate) shared_profile: Option<SharedProfile>,
    /// Whether the user has set a preset, which the systems replace.
    drops_preset: bool,
}

impl SystemComparison {
    /// Returns each system's name, with the run of its best layout or with the reason why it has refused the job. After
    /// a stop, the systems that had not run are left out.
    pub fn runs(&self) -> impl Iterator<Item = (&str, Result<&Run, &Error>)> {
        self.evaluation.systems.iter().filter_map(|system| {
            let outcome = system.run.as_ref().map(Ok).or(system.refusal.as_ref().map(Err))?;
            Some((system.name.as_str(), outcome))
        })
    }

    /// Returns the warnings of all the runs, each once. A warning that only some systems have starts with their names.
    pub fn warnings(&self) -> Vec<String> {
        let mut warnings = self.evaluation.warnings();
        if !self.unequal_keys.is_empty() {
            let keys = self.unequal_keys.join("`, `");
            warnings.push(format!("the systems do not run the same job, since their files differ in `{keys}`"));
        }
        if let names @ [_, ..] = &self.without_software()[..] {
            warnings.push(format!(
                "the systems do not pay for the same software, since there is no `software.profile` on {}",
                list(names)
            ));
        }
        if self.drops_preset {
            warnings.push("`pod.preset` is ignored, since each system replaces it; add it to `--systems`".into());
        }
        warnings
    }

    /// Names the ranked systems that have no software profile, if another has one.
    pub(crate) fn without_software(&self) -> Vec<&str> {
        let ranked = self.evaluation.systems.iter().filter(|system| system.performance().is_some());
        let (with, without): (Vec<&SystemResult>, _) = ranked.partition(|system| system.profile().is_some());
        if with.is_empty() { Vec::new() } else { without.iter().map(|system| system.name.as_str()).collect() }
    }

    /// Returns the reasons why some run cannot be trusted.
    pub fn problems(&self) -> Vec<String> {
        self.evaluation.problems()
    }

    /// Moves every price, power and failure rate, to find those that would change a winner. This simulates nothing. It
    /// fails if the workload is no transformer, since only tokens have a cost.
    pub fn with_sensitivity(self) -> Result<Self, Error> {
        if self.evaluation.mode.is_none() {
            let cause =
                "`--sensitivity` moves prices, powers and failure rates, and this workload is ranked by its time";
            return Err(Diagnostic::new(cause, "remove it, or set `workload.model`").into());
        }
        let sensitivity = (!self.evaluation.partial).then(|| PriceSensitivity::of(&self.evaluation));
        Ok(Self { sensitivity, ..self })
    }
}

/// Runs the workload of a scenario on each of `systems`, with the same number of accelerators. Each system is the name
/// of a preset or the path of a scenario file. A transformer gets the best layout of each system, as far as the
/// scenario does not fix it.
///
/// A system that cannot run the workload says so in its place. It is an error if none can.
///
/// ```
/// let text = "cluster.pods = 2\n[workload]\nmodel = 'llama3-8b'\nlayers = 2\nbatch = 16";
/// let scenario = flitwise::Scenario::parse(text)?;
/// let terms = flitwise::SearchTerms::default().runs(std::num::NonZeroUsize::MIN);
/// let comparison = flitwise::compare_systems(&scenario, &["dgx-h100", "dgx-b200"], terms, &Default::default())?;
/// println!("{}", comparison.with_sensitivity()?);
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn compare_systems(
    scenario: &Scenario,
    systems: &[&str],
    terms: SearchTerms,
    options: &Options,
) -> Result<SystemComparison, Error> {
    let mut lineup = lineup(scenario, systems)?;
    let mut shared_profile = share_profile(scenario, &mut lineup);
    let (accelerators, size_origin) = common_accelerators(scenario, &lineup, terms)?;
    check_spread(accelerators, &lineup)?;
    for system in lineup.iter_mut().filter(|system| !system.scenario.has(PODS.name())) {
        system.accelerators = Some(accelerators);
    }
    let mut evaluation = Evaluation::of(&lineup, terms, options)?;
    for (result, system) in evaluation.systems.iter_mut().zip(&lineup) {
        let chosen = std::mem::take(&mut result.settings);
        if result.run.is_none() {
            continue;
        }
        result.stands_alone = !can_be_reached(scenario, &system.scenario);
        let start = if result.stands_alone { &Scenario::default() } else { scenario };
        result.settings = settings_of_system(start, &system.scenario).into_iter().chain(chosen).collect();
        // A workload that calls no library has no use for a profile.
        if let Some(shared) = shared_profile.as_mut().filter(|shared| shared.takers.contains(&result.name))
            && result.profile().is_none()
        {
            shared.takers.retain(|name| *name != result.name);
            result.settings.retain(|key, _| key != PROFILE.name());
        }
    }
    let takers = shared_profile.as_ref().map_or(&[][..], |shared| &shared.takers);
    Ok(SystemComparison {
        accelerators,
        size_origin,
        shared_settings: shared_settings(scenario, &lineup),
        guesses: Guesses::of_each(&evaluation, takers),
        sensitivity: None,
        unequal_keys: unequal_keys(&lineup),
        shared_profile: shared_profile.filter(|shared| !shared.takers.is_empty()),
        drops_preset: scenario.is_set_by_flag(PRESET.name()),
        evaluation,
    })
}

/// Puts the scenario on each system once. A preset goes by its name, and a file by its name without the ending unless
/// another system has that too.
fn lineup(scenario: &Scenario, systems: &[&str]) -> Result<Vec<System>, Error> {
    let short_name = |system: &str| match crate::presets().find(|preset| is_same_name(preset.name(), system)) {
        Some(preset) => preset.name().into(),
        None => Path::new(system).file_stem().map_or(system.into(), |stem| stem.to_string_lossy().into_owned()),
    };
    let mut lineup: Vec<System> = Vec::new();
    for system in systems.iter().map(|system| system.trim()) {
        let is_namesake = |other: &&str| other.trim() != system && short_name(other.trim()) == short_name(system);
        let is_file = Path::new(system).extension().is_some() || system.contains(std::path::MAIN_SEPARATOR);
        let name = if is_file && systems.iter().any(is_namesake) { system.into() } else { short_name(system) };
        if lineup.iter().all(|known| known.name != name) {
            lineup.push(System { name, scenario: scenario.on_system(system)?, accelerators: None });
        }
    }
    if lineup.is_empty() {
        let remedy = "name presets or scenario files, as in `--systems dgx-h100,gb200-nvl72`";
        return Err(Diagnostic::new("there is no system to compare", remedy).into());
    }
    Ok(lineup)
}

fn is_size(key: &str) -> bool {
    key == ACCELERATORS.name() || key == PODS.name()
}

/// Says whether setting keys can put the `main` scenario `on_system`. It cannot if the system drops keys of the main
/// scenario and has no preset, since only a preset drops keys.
fn can_be_reached(main: &Scenario, on_system: &Scenario) -> bool {
    let is_dropped = |key: &str| !is_size(key) && on_system.given_keys().all(|(own, _)| own != key);
    on_system.has(PRESET.name()) || !main.given_keys().any(|(key, _)| is_dropped(key))
}

/// Lists the keys to set in the `main` scenario in order to put it `on_system`, apart from the system's size.
fn settings_of_system(main: &Scenario, on_system: &Scenario) -> Vec<(String, Value)> {
    // A preset drops the pod and the links of the main file, so their keys are listed even if they are the same there.
    let mut kept = main.clone();
    kept.drop_wiring_of_file();
    let is_new = |setting: &(&str, &Value)| {
        setting.0 == PRESET.name() || !is_size(setting.0) && kept.given_keys().all(|own| own != *setting)
    };
    let mut settings = Vec::from_iter(on_system.given_keys().filter(is_new));
    settings.sort_by_key(|(key, _)| *key != PRESET.name());
    settings.into_iter().map(|(key, value)| (key.into(), value.clone())).collect()
}

fn is_of_workload(key: &str) -> bool {
    key.starts_with("workload.") || key.starts_with("mix.")
}

/// Lists the keys of the main scenario that reach every system, apart from those of the workload.
fn shared_settings(scenario: &Scenario, lineup: &[System]) -> Vec<String> {
    let is_replaced = |key: &str| [PRESET.name(), ACCELERATORS.name(), PODS.name()].contains(&key);
    let of_hardware = scenario.given_keys().filter(|(key, _)| !is_of_workload(key) && !is_replaced(key));
    let is_shared =
        |setting: &(&str, &Value)| lineup.iter().all(|system| system.scenario.given_keys().any(|own| own == *setting));
    of_hardware.filter(is_shared).map(|(key, value)| format!("{key}={}", value_text(value))).collect()
}

/// Lists the keys of the workload, beyond those of its layout, that do not have one value in all the systems.
fn unequal_keys(lineup: &[System]) -> Vec<String> {
    let settings = lineup.iter().flat_map(|system| system.scenario.given_keys());
    let of_job = settings.filter(|(key, _)| is_of_workload(key) && !is_layout_key(key));
    let is_unequal =
        |setting: &(&str, &Value)| lineup.iter().any(|system| system.scenario.given_keys().all(|own| own != *setting));
    let mut keys = Vec::from_iter(of_job.filter(is_unequal).map(|(key, _)| key.to_owned()));
    keys.sort();
    keys.dedup();
    keys
}
