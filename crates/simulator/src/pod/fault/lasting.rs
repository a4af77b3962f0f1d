//! The faults that hold from the start of a run to its end. They leave a pod that is degraded but does not change.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flitwise_base::topology::{LinkId, PortId, SwitchId};
use flitwise_base::units::Time;

use super::keys::FaultKind;
use super::schedule::{FaultEvent, FaultPlan};
use super::spec::{Effect, Fault};
use crate::pod::config::pod::PodConfig;
use crate::pod::wiring::SwitchWiring;

/// What is wrong with a link that still works. The default is a sound link.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Impairment {
    /// The link runs with one in so many of its lanes.
    pub width_divisor: Option<u64>,
    /// The accelerator on the link runs at this share of its full rate.
    pub clock: Option<f64>,
    /// The link has this bit error rate, and not that of `link.ber`.
    pub ber: Option<f64>,
}

/// The state in which lasting faults leave a pod.
#[derive(Default)]
pub struct LastingFaults {
    pub down: BTreeSet<LinkId>,
    pub impaired: BTreeMap<LinkId, Impairment>,
    /// The switches with the routing tables that avoid the trunks that are down. It is empty if none is.
    pub rerouted: BTreeMap<SwitchId, Arc<SwitchWiring>>,
}

impl Fault {
    /// Says whether the fault only degrades the pod, and does so from the start of the run and for good.
    pub fn is_lasting(&self) -> bool {
        let only_degrades = matches!(
            self.effect,
            Effect::Outage | Effect::ReducedWidth { .. } | Effect::SlowClock { .. } | Effect::BitErrors { .. }
        );
        only_degrades && self.times == (Time::ZERO..Time::NEVER)
    }
}

impl LastingFaults {
    /// Combines the lasting faults of a plan. Where several meet on a link, the worst holds.
    pub fn of(plan: &FaultPlan, pod: &PodConfig) -> Self {
        let mut lasting = Self::default();
        for fault in plan.faults.iter().map(|scheduled| &scheduled.fault).filter(|fault| fault.is_lasting()) {
            for &port in &fault.ports {
                lasting.add(pod.wiring.network.link_at(port), fault.effect);
            }
        }
        for (_, event) in plan.events.values().flatten().filter(|(at, _)| *at == Time::ZERO) {
            if let FaultEvent::Table(switch) = event {
                lasting.rerouted.insert(switch.name, Arc::clone(switch));
            }
        }
        lasting
    }

    fn add(&mut self, link: LinkId, effect: Effect) {
        if let Effect::Outage = effect {
            self.down.insert(link);
            return;
        }
        let Impairment { width_divisor, clock, ber } = self.impaired.entry(link).or_default();
        match effect {
            Effect::ReducedWidth { divisor } => *width_divisor = (*width_divisor).max(Some(divisor)),
            Effect::SlowClock { share } => *clock = Some(clock.map_or(share, |other| other.min(share))),
            Effect::BitErrors { ber: worse } => *ber = Some(ber.map_or(worse, |other| other.max(worse))),
            _ => {}
        }
    }
}

impl FaultPlan {
    /// Plans the lasting faults that give the link of each port its impairment. A slow clock needs the link's end at
    /// an accelerator.
    pub(crate) fn impairing(pod: &PodConfig, impairments: &[(PortId, Impairment)]) -> Self {
        let mut faults = Vec::new();
        for &(port, Impairment { width_divisor, clock, ber }) in impairments {
            let effects = [
                width_divisor.map(|divisor| (FaultKind::ReducedWidth, Effect::ReducedWidth { divisor })),
                clock.map(|share| (FaultKind::SlowClock, Effect::SlowClock { share })),
                ber.map(|ber| (FaultKind::NoisyLink, Effect::BitErrors { ber })),
            ];
            for (kind, effect) in effects.into_iter().flatten() {
                let times = Time::ZERO..Time::NEVER;
                faults.push(Fault { kind, times, place: String::new(), ports: vec![port], effect });
            }
        }
        Self::of(faults, pod)
    }
}
