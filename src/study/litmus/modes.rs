//! The ordering modes in which the litmus tests run, each with its pod and its background traffic.

use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;
use flitwise_protocol::descriptor::LitmusMode;

use crate::scenario::{Error, FabricScenario, SEED, Scenario};
use crate::study::experiment::Experiment;

const SPREADING: &str = "endpoint.spreading";

/// The modes that every fabric has after its own, which balance by block.
const SHARED_MODES: [LitmusMode; 2] = [
    LitmusMode { name: "by-destination", settings: &[(SPREADING, "destination")] },
    LitmusMode { name: "by-transaction", settings: &[(SPREADING, "transaction")] },
];

/// The default pod, which is small and slow so that a run is short.
const POD: &[(&str, &str)] = &[("pod.accelerators", "3"), ("link.rate", "200Gb/s")];
const PORTS: &[(&str, &str)] = &[("pod.ports", "4")];
const DIES: &[(&str, &str)] = &[("endpoint.die_delays", "0, 10ns")];

/// The size of a background write. Single blocks at random addresses make the ports' queues differ.
const BACKGROUND_BYTES: u64 = 256;
const BACKGROUND_LOAD: f64 = 0.7;
/// How long the background traffic lasts, which is beyond the start of every race.
const BACKGROUND_TIME: Picos = Picos::from_nanos(1500);

/// One fabric in one ordering mode, with the whole scenario in which its tests run.
pub struct Mode {
    pub fabric: String,
    pub name: &'static str,
    scenario: Scenario,
}

impl Mode {
    /// Returns each mode of `fabric` that agrees with the `user`'s keys, with its name. If none does, the one mode is
    /// the scenario as it is. A mode that cannot run is an error of that mode alone.
    pub fn all(user: &Scenario, fabric: &FabricScenario) -> Vec<(&'static str, Result<Self, Error>)> {
        let mut scenarios = Vec::new();
        // A variant is a mode itself.
        if fabric.name == fabric.protocol.name {
            for mode in fabric.protocol.litmus_modes.iter().chain(&SHARED_MODES) {
                if let Some(scenario) = select(user, mode) {
                    scenarios.push((mode.name, scenario));
                }
            }
        }
        if scenarios.is_empty() {
            scenarios.push(("as-set", user.clone()));
        }
        scenarios.into_iter().map(|(name, scenario)| (name, Self::new(&fabric.name, name, scenario))).collect()
    }

    /// Gives the scenario as much of the default pod as it leaves open.
    fn new(fabric: &str, name: &'static str, scenario: Scenario) -> Result<Self, Error> {
        let mode = |scenario| Self { fabric: fabric.into(), name, scenario }.with_background();
        if has_whole_pod(&scenario) {
            return mode(scenario);
        }
        let is_direct = scenario.has("pod.topology") && scenario.with(&[("pod.topology", "direct")]).is_some();
        if is_direct || scenario.has("pod.ports") {
            return mode(scenario.or(POD));
        }
        // One stack may take all the ports, and then cannot be on two dies.
        let on_one_die = scenario.or(POD).or(PORTS);
        mode(on_one_die.or(DIES)).or_else(|_| mode(on_one_die))
    }

    /// Adds background traffic, unless the user's own workloads provide it, and checks that the mode can run.
    fn with_background(mut self) -> Result<Self, Error> {
        let Experiment { shape, pod, workloads, .. } = Experiment::for_program(self.for_fabric()?)?;
        if shape.accelerators < 3 {
            let cause = format!("the litmus tests need 3 accelerators, and the pod has {}", shape.accelerators);
            return Err(Diagnostic::new(cause, "raise `pod.accelerators`").into());
        }
        let has_only_the_program = workloads.len() == 1;
        if has_only_the_program {
            let reaches_all = (1..shape.accelerators).all(|peer| pod.wiring.reaches(0, peer));
            let capacity = pod.main().hardware.budget.node_rate.bytes_in(BACKGROUND_TIME);
            let count = (capacity.0 as f64 * BACKGROUND_LOAD / BACKGROUND_BYTES as f64).ceil();
            self.scenario = self.scenario.or(&[
                ("mix.background.pattern", if reaches_all { "uniform" } else { "permutation" }),
                ("mix.background.targets", "accelerators"),
                ("mix.background.engine", "cores"),
                ("mix.background.span", "1GiB"),
                ("mix.background.size", &BACKGROUND_BYTES.to_string()),
                ("mix.background.count", &count.to_string()),
                ("mix.background.load", &BACKGROUND_LOAD.to_string()),
            ]);
        }
        Experiment::for_program(self.for_fabric()?)?;
        Ok(self)
    }

    pub fn for_fabric(&self) -> Result<FabricScenario, Error> {
        self.scenario.for_fabric(Some(&self.fabric))
    }

    /// Returns the mode's experiment with the given seed.
    pub fn seeded(&self, seed: u64) -> Result<Experiment, Error> {
        let mut scenario = self.for_fabric()?;
        scenario.force(&SEED, seed);
        Experiment::for_program(scenario)
    }
}

/// Returns the user's scenario in the given mode, or `None` if the mode contradicts the user's keys or pod.
fn select(user: &Scenario, mode: &LitmusMode) -> Option<Scenario> {
    let sets = |prefix: &str| mode.settings.iter().any(|(key, _)| key.starts_with(prefix));
    if sets("pod.") && has_whole_pod(user) {
        return None;
    }
    let scenario = user.with(mode.settings)?;
    if sets(SPREADING) { Some(scenario) } else { scenario.with(&[(SPREADING, "block")]) }
}

fn has_whole_pod(scenario: &Scenario) -> bool {
    scenario.has("pod.preset") || scenario.has("pod.links")
}
