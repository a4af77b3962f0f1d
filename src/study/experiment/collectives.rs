//! What a pod offers to collectives, as far as that is known before its fabric is configured.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::BitRate;
use flitwise_cluster::Network;
use flitwise_protocol::hardware::{LinkBudget, switch};
use flitwise_workload::accelerator::{self, Accelerator};
use flitwise_workload::keys::ALGORITHM;
use flitwise_workload::software::ExpertCosts;
use flitwise_workload::{Platform, PodLinks, Software, WorkloadInfo, software};

use super::irregularities::Irregularities;
use super::pod::WiredPod;
use super::pod_links;
use crate::scenario::{FIDELITY, FabricScenario, Fidelity};

/// The software, the accelerator, the network and the in-network compute for which workloads are planned.
pub struct CollectiveSupport {
    /// The library's rules and costs. They are all unset if no workload has collectives, and so are the costs of
    /// the expert kernels if none has those.
    pub software: Software,
    accelerator: Accelerator,
    links: PodLinks,
    in_network: InNetwork,
    /// Whether the run has real values to reduce, as at the `wire` fidelity.
    has_values: bool,
}

/// Whether collectives can use in-network compute.
enum InNetwork {
    /// The switches compute. A run that relies on that must state the assumption, if there is one.
    Available { assumption: Option<&'static str> },
    /// The switches do not compute, or the topology does not suit them. The diagnostic refuses a collective that
    /// insists.
    Unavailable(Diagnostic),
    /// The switches compute, but that is not modelled beside the named feature of the scenario.
    NotModelledBeside(&'static str),
}

impl CollectiveSupport {
    /// Reads `[software]`, `[accelerator]` and `switch.in_network`.
    pub fn new(
        scenario: &FabricScenario,
        resolver: &mut Resolver,
        pod: &WiredPod,
        irregularities: &Irregularities,
        has_network: bool,
    ) -> Result<Self, Diagnostic> {
        let in_network = InNetwork::new(scenario, resolver, pod, irregularities)?;
        let ports = pod.wiring.far_ends(0).len();
        let mut software = Software::resolve(resolver, ports)?;
        if has_network {
            software.resolve_proxy(resolver)?;
        }
        Ok(Self {
            software,
            accelerator: Accelerator::resolve(resolver)?,
            links: pod_links::describe(scenario, resolver, pod, &irregularities.faults),
            in_network,
            has_values: resolver.peek(&FIDELITY) == Some(Fidelity::Wire),
        })
    }

    /// Returns the platform that a workload is built for. `nodes` has the pod's id of each of the workload's nodes, and
    /// `port_rates` has the total rate of each of its accelerators.
    pub fn platform<'a>(
        &'a self,
        software: &'a Software,
        nodes: &'a [EndpointId],
        port_rates: &'a [BitRate],
        network: Option<&'a Network>,
    ) -> Platform<'a> {
        let in_network = self.in_network.check();
        let Self { links, accelerator, .. } = self;
        Platform { links, accelerator, nodes, software, in_network, wire: self.has_values, port_rates, network }
    }

    /// Returns what a run must state if it uses in-network compute.
    pub fn in_network_assumption(&self) -> Option<&'static str> {
        match self.in_network {
            InNetwork::Available { assumption } => assumption,
            InNetwork::Unavailable(_) | InNetwork::NotModelledBeside(_) => None,
        }
    }

    /// Takes the keys that these workloads have no use for out of the record, and notes what they take for granted.
    pub fn review<'a>(
        &mut self,
        resolver: &mut Resolver,
        mut workloads: impl Iterator<Item = &'a WorkloadInfo> + Clone,
    ) {
        forget_unused_accelerator_keys(resolver, workloads.clone());
        let has_expert_kernels = workloads.clone().any(|info| info.has_expert_kernels);
        if !has_expert_kernels {
            self.software.experts = ExpertCosts::default();
            for &key in software::experts::TABLE.keys {
                resolver.forget(key);
            }
        }
        if workloads.clone().all(|info| info.plans.is_none()) {
            let experts = self.software.experts;
            let profile = self.software.profile.take().filter(|_| has_expert_kernels);
            for &key in software::TABLE.keys {
                resolver.forget(key);
            }
            if let Some(profile) = &profile {
                resolver.record(&software::PROFILE, profile.clone());
            }
            self.software = Software { profile, experts, ..Software::default() };
            resolver.forget(&switch::IN_NETWORK);
            return;
        }
        if resolver.recorded(&switch::IN_NETWORK) == Some(true) && self.in_network.check().is_err() {
            resolver.forget(&switch::IN_NETWORK);
        }
        if let InNetwork::NotModelledBeside(feature) = self.in_network {
            resolver.assume(format!(
                "collectives do without in-network compute, which is not modelled beside {feature}; for a baseline to \
                 compare with, set `switch.in_network = false`"
            ));
        }
        if let Some(assumption) = self.in_network_assumption()
            && workloads.any(|info| info.groups.is_some())
        {
            resolver.assume(assumption);
        }
    }
}

/// Takes the keys of `[accelerator]` that no job uses out of the record. The model stays, since it has a price.
fn forget_unused_accelerator_keys<'a>(resolver: &mut Resolver, workloads: impl Iterator<Item = &'a WorkloadInfo>) {
    let jobs = Vec::from_iter(workloads.filter_map(|info| info.job.as_ref()));
    if !jobs.iter().any(|job| job.uses_kernel_rates) {
        for &key in accelerator::KERNELS.keys {
            resolver.forget(key);
        }
    }
    if jobs.is_empty() {
        for &key in accelerator::TABLE.keys.iter().filter(|key| key.name() != accelerator::MODEL.name()) {
            resolver.forget(key);
        }
    }
}

impl InNetwork {
    fn new(
        scenario: &FabricScenario,
        resolver: &mut Resolver,
        pod: &WiredPod,
        irregularities: &Irregularities,
    ) -> Result<Self, Diagnostic> {
        let support = &scenario.protocol.in_network;
        let is_specified = (support.is_default)(resolver, LinkBudget::of(&pod.wiring.network).port_rate);
        if !resolver.get_or(&switch::IN_NETWORK, is_specified)? {
            let cause = if is_specified {
                "`switch.in_network` is false".into()
            } else {
                format!("this {} has no in-network compute", scenario.protocol.title)
            };
            let remedy = "choose another, or set `switch.in_network = true` to assume it";
            return Ok(Self::Unavailable(ALGORITHM.error(cause, remedy)));
        }
        if !pod.wiring.network.is_flat() {
            let cause = "in-network compute needs every port to lead to every accelerator through one switch";
            return Ok(Self::Unavailable(ALGORITHM.error(cause, "choose another, or `pod.topology = \"switched\"`")));
        }
        if pod_links::has_unequal_ports(scenario, resolver, pod) {
            let cause = "in-network compute needs ports of equally many links, and these rates make them unequal";
            return Ok(Self::Unavailable(ALGORITHM.error(cause, "choose another, or give all ports one rate")));
        }
        if let Some(feature) = irregularities.obstacle_to_in_network() {
            return Ok(Self::NotModelledBeside(feature));
        }
        let unspecified = "in-network compute is assumed: no specification of this fabric defines any";
        Ok(Self::Available { assumption: if is_specified { support.assumption } else { Some(unspecified) } })
    }

    /// Fails with the reason why a collective cannot use in-network compute.
    fn check(&self) -> Result<(), Diagnostic> {
        match self {
            Self::Available { .. } => Ok(()),
            Self::Unavailable(refusal) => Err(refusal.clone()),
            Self::NotModelledBeside(feature) => {
                Err(ALGORITHM.error(format!("in-network compute is not modelled beside {feature}"), "choose another"))
            }
        }
    }
}
