//! Builds the configurations of a run: the layout of its workloads, its pod, and its faults.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::{Network, NodeId};
use flitwise_base::transaction::Engine;
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::PodInfo;
use flitwise_protocol::hardware::{endpoint, link, switch};
use flitwise_simulator::pod::fault::default_timeout;
use flitwise_simulator::pod::{
    FaultError, FaultKind, FaultPlan, PodConfig, PortConfig, Wiring, WorkloadLayout, management,
};
use flitwise_workload::WorkloadInfo;
use flitwise_workload::keys::SIGNAL_DELAY;

use super::hardware::{PerLinkDefault, PortBuilder, Ports};
use super::irregularities::Irregularities;
use super::pod::WiredPod;
use super::vendors;
use super::workloads::{WorkloadInstance, place};
use crate::scenario::{Error, FIDELITY, FabricScenario, Fidelity};

/// The doorbell is one block of this size, above all the workloads' addresses.
const DOORBELL_BYTES: u64 = 256;

/// All that is known before the fabric is configured. Call `workload_layout`, `pod_config`, `fault_plan` and
/// `timeout`, in that order.
pub struct ConfigBuilder<'a> {
    pub scenario: &'a FabricScenario,
    pub pod: &'a WiredPod,
    pub workloads: &'a [WorkloadInstance],
    pub seed: u64,
}

impl ConfigBuilder<'_> {
    /// Gives each workload addresses and phases of its own.
    pub fn workload_layout(&self) -> Result<WorkloadLayout, Diagnostic> {
        let placements = place(self.infos())?;
        Ok(WorkloadLayout {
            placements: placements.each,
            phases: placements.phases,
            doorbell: placements.address_limit.next_multiple_of(DOORBELL_BYTES),
            signal_delay: self.signal_delay()?,
        })
    }

    /// Reads the keys of the hardware and of the fabric, for the pod and for each vendor.
    pub fn pod_config(
        &self,
        resolver: &mut Resolver,
        irregularities: &Irregularities,
        layout: &WorkloadLayout,
    ) -> Result<(PodConfig, Vec<PerLinkDefault>), Error> {
        let locate = |error| self.scenario.locate(error);
        let builder = PortBuilder {
            protocol: &self.scenario.protocol,
            pod: self.describe_pod(resolver, irregularities, layout.doorbell + DOORBELL_BYTES).map_err(locate)?,
            network: &self.pod.wiring.network,
            retrains: irregularities.has_fault(|kind| kind == FaultKind::ReducedWidth),
        };
        let is_outstanding_chosen = resolver.is_given(&endpoint::OUTSTANDING);
        let Ports { configs: ports, per_link_defaults } =
            builder.build(resolver, is_outstanding_chosen).map_err(locate)?;
        if ports[0].hardware.ber > 0.0 || irregularities.has_fault(FaultKind::is_noise) {
            resolver.get_optional(&link::BURST_LENGTH).map_err(locate)?;
        }
        self.note_unequal_ports(resolver);
        let vendors = vendors::build_all(self.scenario, resolver, irregularities, &builder, &ports[0].hardware)?;
        let wiring = self.wire_links(&ports).map_err(locate)?;
        Ok((PodConfig::new(wiring, self.seed, ports, vendors), per_link_defaults))
    }

    /// Reads each fault, whose keys are recorded in its own resolver in `irregularities`.
    pub fn fault_plan(
        &self,
        resolver: &mut Resolver,
        irregularities: &mut Irregularities,
        pod: &PodConfig,
    ) -> Result<FaultPlan, Error> {
        let plan = FaultPlan::new(&mut irregularities.faults, irregularities.virtual_pods.clone(), pod).map_err(
            |FaultError { index, diagnostic }| {
                self.scenario.locate_in(irregularities.faults[index].names(), diagnostic)
            },
        )?;
        for fault in &irregularities.faults {
            resolver.adopt_notes(fault);
        }

        let switches = pod.wiring.network.switches().count();
        let chips = self.pod.shape.inventory.switch_chips;
        if switches != chips && irregularities.has_fault(|kind| kind == FaultKind::DeadSwitch) {
            resolver.warn(format!(
                "a dead switch is one of {switches}, which are built of {chips} chips; for a dead chip, name \
                 each switch on it"
            ));
        }
        Ok(plan)
    }

    /// Returns the pod's wiring with each port replaced by the links that the fabric builds it of.
    fn wire_links(&self, ports: &[PortConfig]) -> Result<Arc<Wiring>, Diagnostic> {
        if ports.iter().all(|port| port.capabilities.links_per_port == 1) {
            return Ok(Arc::clone(&self.pod.wiring));
        }
        let cabling = self.pod.shape.links.clone().multiplied(|class| ports[class.index()].capabilities.links_per_port);
        let network = Network::new(&cabling, self.seed).map_err(|error| {
            let cause = format!(
                "{} builds each port of several links; counted so, {}",
                self.scenario.protocol.title, error.cause
            );
            let remedy = "give the links between switches the rate of the accelerators' ports, and change their number";
            Diagnostic::new(cause, remedy)
        })?;
        Ok(Arc::new(Wiring::new(Arc::new(network))))
    }

    /// No fabric weighs its paths by their rates, which a user who mixes rates may not expect.
    fn note_unequal_ports(&self, resolver: &mut Resolver) {
        let network = &self.pod.wiring.network;
        let rate = |port| network.link_class(port).rate;
        let has_unequal_ports = |node: NodeId| network.ports_of(node).any(|port| rate(port) != rate(node.port(0)));
        if network.nodes().any(has_unequal_ports) {
            resolver.assume(
                "an accelerator spreads its traffic evenly over all its paths to a peer, whatever their rates, so the \
                 slowest of them sets the pace",
            );
        }
    }

    /// Returns how long an accelerator waits for a response. A run in which no transaction can be lost has no time-out
    /// unless the user sets one, and then has no use for the keys of recovery either.
    pub fn timeout(
        resolver: &mut Resolver,
        pod: &PodConfig,
        plan: &FaultPlan,
        fidelity: Fidelity,
    ) -> Result<Option<Picos>, Diagnostic> {
        let may_lose = |port: &PortConfig| {
            port.hardware.is_lossy(port.capabilities.coding.fec) || port.capabilities.recovery.may_lose
        };
        let is_given =
            resolver.is_given(&endpoint::TIMEOUT) || pod.vendors().iter().any(|vendor| vendor.timeout.is_some());
        let is_needed = is_given || pod.all().any(may_lose);
        if !is_needed || fidelity == Fidelity::Flow {
            resolver.forget(&management::RECOVERY);
            resolver.forget(&management::RECOVERY_DELAY);
            return Ok(None);
        }
        resolver.get_or(&endpoint::TIMEOUT, default_timeout(pod, plan)).map(Some)
    }

    fn infos(&self) -> impl Iterator<Item = &WorkloadInfo> {
        self.workloads.iter().map(|workload| &workload.info)
    }

    /// Gathers what a fabric must know of the pod and of its workloads.
    fn describe_pod(
        &self,
        resolver: &mut Resolver,
        irregularities: &Irregularities,
        address_limit: u64,
    ) -> Result<PodInfo, Diagnostic> {
        let WiredPod { shape, wiring, .. } = self.pod;
        let engines = Vec::from_iter(self.infos().flat_map(|info| &info.engines).copied());
        Ok(PodInfo {
            nodes: shape.nodes,
            ports: (0..shape.nodes).map(|id| wiring.far_ends(id).len()).max().unwrap_or(0),
            interchangeable_ports: wiring.network.interchangeable_ports(),
            hops: wiring.hops(),
            transaction: self.infos().map(|info| info.operation_size).fold(Bytes(256), Bytes::min),
            address_limit,
            wire: resolver.peek(&FIDELITY) == Some(Fidelity::Wire),
            program: self.workloads.iter().any(WorkloadInstance::is_program),
            mixes_engines: engines.contains(&Engine::Copy) && engines.iter().any(|&engine| engine != Engine::Copy),
            registers: engines.contains(&Engine::Management),
            in_network: resolver.recorded(&switch::IN_NETWORK) == Some(true),
            faults: !irregularities.faults.is_empty() || irregularities.virtual_pods.is_divided(),
            recovery_delay: management::recovery_delay(resolver)?,
        })
    }

    /// Returns the delay with which drivers signal one another, if any do. All the workloads must agree on it.
    fn signal_delay(&self) -> Result<Option<Picos>, Diagnostic> {
        let mut delays = self.infos().filter_map(|info| info.signal_delay);
        let first = delays.next();
        if delays.any(|delay| Some(delay) != first) {
            let remedy = "give every trace of the mix the same";
            return Err(SIGNAL_DELAY.error("a pod has only one delay for triggers", remedy));
        }
        Ok(first)
    }
}
