//! Makes the systems of a comparison pay for software alike. One without a profile would otherwise win for that alone.

use flitwise_workload::software::{PROFILE, TABLE};

use crate::scenario::Scenario;
use crate::study::search::{STUDY, System};

/// A profile that some systems have taken from another, since they describe no software of their own.
#[derive(Clone, Debug)]
pub struct SharedProfile {
    pub profile: String,
    /// The name of the system whose profile it is, and those of the systems that have taken it.
    pub source: String,
    pub takers: Vec<String>,
}

/// Gives the first profile in `lineup` to each system that has no keys of software beyond those of the `main` scenario.
pub fn share_profile(main: &Scenario, lineup: &mut [System]) -> Option<SharedProfile> {
    let (source, profile) = lineup.iter().find_map(|system| {
        let profile = system.scenario.for_fabric(None).ok()?.given(&PROFILE)?;
        (profile != "none").then(|| (system.name.clone(), profile))
    })?;
    let mut takers = Vec::new();
    for system in lineup.iter_mut().filter(|system| lacks_software(main, &system.scenario)) {
        system.scenario.choose(PROFILE.name(), profile.clone().into(), STUDY);
        takers.push(system.name.clone());
    }
    Some(SharedProfile { profile, source, takers })
}

fn lacks_software(main: &Scenario, system: &Scenario) -> bool {
    let mut of_software = system.given_keys().filter(|(key, _)| key.starts_with(TABLE.name));
    let has_own_keys = of_software.any(|setting| main.given_keys().all(|shared| shared != setting));
    !has_own_keys && system.for_fabric(None).is_ok_and(|on_fabric| !on_fabric.is_set(PROFILE.name()))
}
