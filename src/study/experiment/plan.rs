//! Builds the plan of a run: first its fabric, and then its faults, its vendors and its time-out.

use std::rc::Rc;
use std::sync::Arc;

use super::hardware::ConfiguredFabric;
use super::irregularities::Irregularities;
use super::pod::WiredPod;
use super::vendors;
use super::workloads::{WorkloadInstance, place};
use crate::scenario::{Error, FabricScenario, Fidelity};
use flitwise_base::coding::Fec;
use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::topology::Network;
use flitwise_base::transaction::Engine;
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::hardware::{endpoint, link, switch};
use flitwise_protocol::{Capabilities, Hardware, Pod};
use flitwise_simulator::pod::{DynFabric, FaultError, FaultKind, FaultPlan, Plan, Wiring, management};
use flitwise_workload::WorkloadInfo;
use flitwise_workload::keys::SIGNAL_DELAY;

/// The doorbell is one block of this size, above all the workloads' addresses.
const DOORBELL_BYTES: u64 = 256;

/// All that is known before the fabric is configured.
pub struct PlanInputs<'a> {
    pub scenario: &'a FabricScenario,
    pub pod: &'a WiredPod,
    pub workloads: &'a [WorkloadInstance],
    pub fidelity: Fidelity,
    pub seed: u64,
}

/// Reads all the remaining keys. Each fault's are recorded in its own resolver, in `irregularities`.
pub fn build(
    inputs: &PlanInputs,
    resolver: &mut Resolver,
    irregularities: &mut Irregularities,
) -> Result<(DynFabric, Plan), Error> {
    let PlanInputs { scenario, pod, .. } = *inputs;
    let locate = |error| scenario.locate(error);
    let (fabric, mut plan) = fabric_and_plan(inputs, resolver, irregularities).map_err(locate)?;

    let faults = FaultPlan::new(&mut irregularities.faults, irregularities.virtual_pods.clone(), &fabric, &plan);
    let locate_fault =
        |FaultError { index, diagnostic }| scenario.locate_in(irregularities.faults[index].names(), diagnostic);
    plan.schedule = Arc::new(faults.map_err(locate_fault)?);
    for fault in &irregularities.faults {
        resolver.adopt_notes(fault);
    }
    if plan.hardware.ber > 0.0 || irregularities.has_fault(FaultKind::is_noise) {
        resolver.get_optional(&link::BURST_LENGTH).map_err(locate)?;
    }

    let vendors = vendors::build_all(scenario, resolver, irregularities, &plan, pod.shape.link)?;
    plan.vendors = vendors.into_iter().map(Rc::new).collect();
    plan.timeout = timeout(resolver, &plan, inputs.fidelity).map_err(locate)?;

    let switches = plan.wiring.network.switches().count();
    let chips = pod.shape.inventory.switch_chips;
    if switches != chips && irregularities.has_fault(|kind| kind == FaultKind::DeadSwitch) {
        resolver.warn(format!(
            "a dead switch is one of {switches}, which are built of {chips} chips; for a dead chip, name each switch on it"
        ));
    }
    Ok((fabric, plan))
}

/// Configures the fabric, and returns a plan that has no faults, vendors or time-out yet.
fn fabric_and_plan(
    inputs: &PlanInputs,
    resolver: &mut Resolver,
    irregularities: &Irregularities,
) -> Result<(DynFabric, Plan), Diagnostic> {
    let PlanInputs { scenario, pod: WiredPod { shape, .. }, seed, .. } = *inputs;
    let placements = place(inputs.infos())?;
    let doorbell = placements.address_limit.next_multiple_of(DOORBELL_BYTES);
    let pod = inputs.describe_pod(resolver, irregularities, doorbell + DOORBELL_BYTES)?;

    let is_outstanding_chosen = resolver.is_given(&endpoint::OUTSTANDING);
    let ConfiguredFabric { fabric, hardware, mut capabilities } =
        ConfiguredFabric::new(&scenario.protocol, resolver, pod, shape.link, is_outstanding_chosen)?;
    if pod.in_network && capabilities.ports_per_stack > 1 {
        let cause = format!(
            "a switch cannot end {} for a stack of {} ports, which lead to as many switches",
            scenario.protocol.title, capabilities.ports_per_stack
        );
        return Err(switch::IN_NETWORK.error(cause, "remove it, or give each port a stack of its own"));
    }
    if irregularities.has_fault(|kind| kind == FaultKind::ReducedWidth) {
        capabilities.recovery.retraining = resolver.get_or(&link::RETRAIN_TIME, capabilities.recovery.retraining)?;
    }
    record_fabric_choices(resolver, &hardware, &capabilities);

    let wiring = match capabilities.links_per_port {
        1 => Arc::clone(&inputs.pod.wiring),
        links => Arc::new(Wiring::new(Arc::new(Network::new(&shape.links.clone().multiplied(links), seed)?))),
    };
    let plan = Plan {
        wiring,
        doorbell,
        schedule: Arc::default(),
        timeout: None,
        vendors: Vec::new(),
        hardware,
        capabilities,
        workloads: placements.each,
        seed,
        phases: placements.phases,
        signal_delay: inputs.signal_delay()?,
        threads: 1,
        max_window: None,
        tapped: None,
        followed: None,
        captured: Vec::new(),
        halt: Arc::default(),
    };
    Ok((fabric, plan))
}

impl PlanInputs<'_> {
    fn infos(&self) -> impl Iterator<Item = &WorkloadInfo> {
        self.workloads.iter().map(|workload| &workload.info)
    }

    /// Gathers what a fabric must know of the pod and of its workloads.
    fn describe_pod(
        &self,
        resolver: &mut Resolver,
        irregularities: &Irregularities,
        address_limit: u64,
    ) -> Result<Pod, Diagnostic> {
        let WiredPod { shape, wiring } = self.pod;
        let engines = Vec::from_iter(self.infos().flat_map(|info| &info.engines).copied());
        Ok(Pod {
            nodes: shape.nodes,
            ports: (0..shape.nodes).map(|id| wiring.far_ends(id).len()).max().unwrap_or(0),
            alike_ports: wiring.network.interchangeable_ports(),
            hops: wiring.hops(),
            transaction: self.infos().map(|info| info.operation_size).fold(Bytes(256), Bytes::min),
            address_limit,
            wire: self.fidelity == Fidelity::Wire,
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

/// Records the load balancing and the FEC, where the fabric leaves a choice of them.
fn record_fabric_choices(resolver: &mut Resolver, hardware: &Hardware, capabilities: &Capabilities) {
    let links = hardware.pod.ports * capabilities.links_per_port;
    let first_hops = if capabilities.picks_port { links / capabilities.ports_per_stack } else { links };
    if let Some(spreading) = hardware.spreading
        && (first_hops > 1 || hardware.pod.hops > 1)
    {
        resolver.record(&endpoint::SPREADING, spreading);
    }
    if capabilities.coding.fec != Fec::Pcie {
        resolver.record(&link::FEC, capabilities.coding.fec);
    }
}

/// Returns how long an accelerator waits for a response. A run in which no transaction can be lost has no time-out
/// unless the user sets one, and then has no use for the keys of recovery either.
fn timeout(resolver: &mut Resolver, plan: &Plan, fidelity: Fidelity) -> Result<Option<Picos>, Diagnostic> {
    let is_needed = plan.hardware.is_lossy(plan.capabilities.coding.fec)
        || plan.capabilities.recovery.may_lose
        || resolver.is_given(&endpoint::TIMEOUT)
        || plan.vendors.iter().any(|vendor| vendor.capabilities.recovery.may_lose || vendor.timeout.is_some());
    if !is_needed || fidelity == Fidelity::Flow {
        resolver.forget(&management::RECOVERY);
        resolver.forget(&management::RECOVERY_DELAY);
        return Ok(None);
    }
    resolver.get_or(&endpoint::TIMEOUT, plan.default_timeout()).map(Some)
}
