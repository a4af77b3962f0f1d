//! Finds the values that we have assumed for one system of a comparison, and that the others do not share.

use flitwise_base::config::{AnyKey, Basis};
use flitwise_workload::{accelerator, software};

use crate::study::Setting;
use crate::study::search::{Evaluation, SystemResult};

#[derive(Clone, Debug, Default)]
pub struct Guesses {
    /// Whether no measurement backs the speed of the system's accelerator, or that of its library of collectives.
    pub unmeasured: bool,
    /// The keys whose values the system's presets assume, and in which some other system differs.
    pub assumed_keys: Vec<String>,
}

impl Guesses {
    /// `takers` names the systems that have taken the software profile of another.
    pub fn of_each(evaluation: &Evaluation, takers: &[String]) -> Vec<Self> {
        let all = Vec::from_iter(evaluation.systems.iter().map(settings_of));
        let of_system = |(system, own): (&SystemResult, &Vec<&Setting>)| {
            let is_shared = |setting: &Setting| {
                let mut others = all.iter().filter(|settings| !settings.is_empty());
                others.all(|others| others.iter().any(|other| other.key == setting.key && other.value == setting.value))
            };
            let unshared = own.iter().filter(|setting| is_assumed_by_preset(setting) && !is_shared(setting));
            let unmeasured = is_unmeasured(system) || takers.contains(&system.name);
            Self { unmeasured, assumed_keys: unshared.map(|setting| setting.key.clone()).collect() }
        };
        evaluation.systems.iter().zip(&all).map(of_system).collect()
    }
}

fn settings_of(system: &SystemResult) -> Vec<&Setting> {
    let precision = system.job().map_or("", |job| job.precision);
    let is_unused = |setting: &Setting| {
        setting.is(&accelerator::FP8_EFFICIENCY) && precision == "bf16"
            || setting.is(&accelerator::FP4_EFFICIENCY) && precision != "fp4"
    };
    let all = system.figures().into_iter().flat_map(|run| run.settings.iter().chain(&run.cost_settings));
    all.filter(|setting| !is_unused(setting)).collect()
}

/// The profile stands for the many costs of a library.
fn is_assumed_by_preset(setting: &Setting) -> bool {
    let is_cost_of_library = setting.key.starts_with(software::TABLE.name) && !setting.is(&software::PROFILE);
    setting.basis == Basis::Assumed && setting.origin.starts_with("preset") && !is_cost_of_library
}

/// A job is judged by the efficiency of the products in its own precision.
fn is_unmeasured(system: &SystemResult) -> bool {
    let efficiency = match system.job().map(|job| job.precision) {
        Some("fp4") => &accelerator::FP4_EFFICIENCY,
        Some("fp8") => &accelerator::FP8_EFFICIENCY,
        _ => &accelerator::BF16_EFFICIENCY,
    };
    let is_assumed = |key: &dyn AnyKey| system.setting(key).is_some_and(|setting| setting.basis == Basis::Assumed);
    is_assumed(efficiency) || system.profile().is_some() && is_assumed(&software::PROFILE)
}
