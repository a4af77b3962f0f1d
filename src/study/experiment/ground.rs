//! What a pod offers to collectives, as far as that is known before its fabric is prepared.

use super::{Hazards, Member};
use crate::scenario::{Fidelity, Layered, Settings};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{BitRate, Picos};
use flitwise_protocol::LoadBalancing;
use flitwise_simulator::pod::{Shape, Wiring};
use flitwise_workload::{Network, Platform, Software};

/// What an estimate allows for cables, PHYs and stacks, one way.
const LINKS: Picos = Picos::from_nanos(100);

pub struct Ground {
    network: Network,
    /// What a run that uses in-network compute must say, or why there is none.
    in_network: Result<Option<String>, Invalid>,
    /// What a run must say if that alone keeps it from in-network compute.
    barred: Option<String>,
    wire: bool,
}

impl Ground {
    /// Fills in the defaults of `[software]` and `switch.in_network`.
    pub fn new(
        scenario: &Layered,
        settings: &mut Settings,
        (shape, wiring): (&Shape, &Wiring),
        hazards: &Hazards,
    ) -> Result<Self, Invalid> {
        let (name, (has_own, label)) = (scenario.protocol.title, scenario.protocol.in_network);
        let (has_own, mut barred) = (has_own(settings), None);
        let in_network = if !*settings.switch.in_network.get_or_insert(has_own) {
            let cause = if has_own {
                "`switch.in_network` is false".into()
            } else {
                format!("this {name} has no in-network compute")
            };
            Err(Invalid::new(
                "workload.algorithm",
                cause,
                "choose another, or set `switch.in_network = true` to assume it",
            ))
        } else if !wiring.network.is_flat() {
            let cause = "in-network compute needs every port to lead to every accelerator through one switch";
            Err(Invalid::new("workload.algorithm", cause, "choose another, or `pod.topology = \"switched\"`"))
        } else if let Some(what) = hazards.bars_in_network() {
            barred = Some(format!(
                "collectives do without in-network compute, which is not modelled beside {what}; for a baseline to compare with, set `switch.in_network = false`"
            ));
            let cause = format!("in-network compute is not modelled beside {what}");
            Err(Invalid::new("workload.algorithm", cause, "choose another"))
        } else if has_own {
            Ok(label.map(Into::into))
        } else {
            Ok(Some("in-network compute is assumed: no specification of this fabric defines any".into()))
        };

        let ports = wiring.far_ends(0).len();
        settings.software.resolve(ports)?;
        let pinned = settings.endpoint.spreading == Some(LoadBalancing::Destination);
        let paths = if pinned { 1 } else { wiring.paths(0, 1 % shape.nodes).count().max(1) };
        let network = Network {
            rate: BitRate(settings.link.rate.0 * ports as u64),
            pair_rate: BitRate(settings.link.rate.0 * paths as u64),
            latency: settings.switch.latency * wiring.hops().into() + LINKS + settings.endpoint.latency,
            has_paths: paths > 1,
            in_network: in_network.is_ok(),
        };
        Ok(Self { network, in_network, barred, wire: settings.fidelity == Fidelity::Wire })
    }

    /// `nodes` are those that the workload numbers from 0.
    pub fn platform<T>(
        &self,
        software: &Software,
        (wiring, nodes): (&Wiring, &[EndpointId]),
        user: impl FnOnce(&Platform) -> T,
    ) -> T {
        let reaches =
            &|from: EndpointId, to: EndpointId| wiring.reaches(nodes[usize::from(from)], nodes[usize::from(to)]);
        let in_network = self.in_network.clone().map(drop);
        user(&Platform { network: self.network, software, in_network, wire: self.wire, reaches })
    }

    /// What a run must say if it uses in-network compute.
    pub fn label(&self) -> Option<String> {
        self.in_network.clone().ok().flatten()
    }

    /// Drops the settings that these workloads have no use for.
    pub fn review(&self, settings: &mut Settings, members: &[Member], warnings: &mut Vec<String>) {
        let uses_software = members.iter().any(|member| member.info.plans.is_some());
        if !uses_software {
            settings.software = Software::default();
        }
        if uses_software && settings.fidelity == Fidelity::Flow && self.network.pair_rate < self.network.rate {
            warnings.push("a pair has only some of the ports here, and `flow` can then be 40% off; check a smaller size at `flit`".into());
        }
        settings.switch.in_network.take_if(|&mut is_on| !uses_software || is_on && self.in_network.is_err());
    }

    /// What these workloads take for granted about in-network compute.
    pub fn assumptions(&self, members: &[Member]) -> Vec<String> {
        let has_collectives = members.iter().any(|member| member.info.plans.is_some());
        let computes_in_network = members.iter().any(|member| member.info.groups.is_some());
        let barred = self.barred.clone().filter(|_| has_collectives);
        barred.into_iter().chain(self.label().filter(|_| computes_in_network)).collect()
    }
}
