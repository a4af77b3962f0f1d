//! Reads the keys of a cluster, and the faults of its network.

use std::fmt;

use flitwise_base::config::{Choice, Diagnostic, KeyRef, Location, Resolver};
use flitwise_base::topology::keys::ACCELERATORS;
use flitwise_base::transaction::{EndpointId, MAX_ACCELERATORS};
use flitwise_base::units::{BitRate, Picos};
use flitwise_cluster::keys::PODS;
use flitwise_cluster::{MAX_RANKS, Network, NetworkPart};
use flitwise_protocol::hardware::endpoint::MEMORY_BANDWIDTH;
use flitwise_simulator::pod::fault::keys::{
    self as fault, ACCELERATOR, AT, KIND, LEAF, NIC, OTHER, PORT, SPINE, UNTIL, WIDTH,
};
use flitwise_simulator::pod::{FaultKind, FaultPlan};

use crate::scenario::{Error, FabricScenario};

/// The narrowest share of its rate that a link of the network can keep.
const MIN_WIDTH: f64 = 0.001;

/// What a run on the model of a cluster has beyond its pod.
pub struct Cluster {
    pub network: Network,
    pub faults: Vec<NetworkFault>,
    /// Why the run needs that model. The words complete "only `flow` can model ...".
    pub reason: String,
}

/// A fault of the network, which holds for the whole run.
pub struct NetworkFault {
    pub kind: FaultKind,
    pub part: NetworkPart,
    /// The record of the fault's keys.
    pub record: Resolver,
}

impl fmt::Display for NetworkFault {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} on {}, for the whole run", self.kind.name(), self.part)
    }
}

/// Reads the number of pods. A scenario that does not give it keeps it out of its result.
pub fn read_pods(resolver: &mut Resolver) -> Result<u32, Diagnostic> {
    if resolver.is_given(&PODS) { resolver.get_within(&PODS, 1, 1..=MAX_RANKS) } else { Ok(1) }
}

/// Returns the size that each of the `pods` takes by default, given the number of nodes that the workloads ask for.
pub fn default_pod_size(
    resolver: &Resolver,
    pods: u32,
    workload_nodes: Option<u32>,
) -> Result<Option<u32>, Diagnostic> {
    let Some(nodes) = workload_nodes else { return Ok(None) };
    if nodes.div_ceil(pods) > MAX_ACCELERATORS && !resolver.is_given(&ACCELERATORS) {
        let cause = format!("the workload has {nodes} ranks, and a pod has at most {MAX_ACCELERATORS}");
        let remedy = format!("set it to the number of pods, such as {} for pods of 8", nodes.div_ceil(8));
        return Err(PODS.error(cause, remedy));
    }
    Ok(Some(nodes.div_ceil(pods)))
}

/// Says whether a fault names a part of the network, and not one of a pod.
pub fn is_network_fault(keys: &Resolver) -> bool {
    [&NIC, &LEAF, &SPINE].iter().any(|&key| keys.is_given(key))
}

impl Cluster {
    /// Returns the cluster that is one pod, for a run that needs the model of a cluster for this `reason`.
    pub fn of_one_pod(accelerators: EndpointId, reason: String) -> Self {
        Self { network: Network::of_one_pod(accelerators.into()), faults: Vec::new(), reason }
    }

    /// Reads `[cluster]` and the faults of the network. There is no cluster if there is only one pod.
    pub fn configure(
        scenario: &FabricScenario,
        resolver: &mut Resolver,
        pods: u32,
        pod_size: u32,
        seed: u64,
    ) -> Result<Option<Self>, Error> {
        let fault_keys = Vec::from_iter(scenario.faults().into_iter().filter(is_network_fault));
        if pods == 1 {
            let Some(keys) = fault_keys.first() else { return Ok(None) };
            let error = KIND
                .error("this fault is in the network, and one pod has none", "set `cluster.pods`, or remove the fault");
            return Err(scenario.locate_in(keys.names(), error));
        }
        let mut network = Network::configure(resolver, pods, pod_size, seed).map_err(|error| scenario.locate(error))?;
        let mut faults = Vec::new();
        for keys in fault_keys {
            let names = keys.names().clone();
            faults.push(NetworkFault::apply(keys, &mut network).map_err(|error| scenario.locate_in(&names, error))?);
        }
        if let Some(last) = faults.last() {
            let locate =
                |error: Diagnostic| scenario.locate_in(last.record.names(), error.at(Location::Key(KIND.name())));
            network.check_connected().map_err(locate)?;
        }
        Ok(Some(Self { network, faults, reason: format!("a cluster of {pods} pods (`cluster.pods`)") }))
    }

    /// Numbers the accelerators of the faults within their pod, and returns that pod. The model has only one kind of
    /// pod, so all the faults must be in the same.
    pub fn localise_faults(&self, scenario: &FabricScenario, faults: &mut [Resolver]) -> Result<u32, Error> {
        let network = &self.network;
        let mut faulty_pod = None;
        for keys in faults.iter_mut().filter(|_| network.pods > 1) {
            for key in [&ACCELERATOR, &OTHER] {
                let Some(rank) = keys.peek(key).map(u32::from) else { continue };
                let pod = *faulty_pod.get_or_insert(network.pod_of(rank));
                let error = if rank >= network.ranks() {
                    key.error(
                        format!("there is no accelerator {rank}"),
                        format!("choose from 0 to {}", network.ranks() - 1),
                    )
                } else if pod != network.pod_of(rank) {
                    let cause = format!(
                        "accelerator {rank} is in pod {}, and an earlier fault is in pod {pod}",
                        network.pod_of(rank)
                    );
                    key.error(
                        cause,
                        "keep the faults of the worst pod, since every pod is taken to have the same faults",
                    )
                } else {
                    keys.set(key, (rank % network.pod_size) as EndpointId);
                    continue;
                };
                return Err(scenario.locate_in(keys.names(), error));
            }
        }
        Ok(faulty_pod.unwrap_or(0))
    }

    /// Undoes [`localise_faults`](Self::localise_faults) in the records of the faults, and names their pod in the plan.
    pub fn restore_faults(&self, faults: &mut [Resolver], plan: &mut FaultPlan, pod: u32, resolver: &mut Resolver) {
        if self.network.pods == 1 || faults.is_empty() {
            return;
        }
        for keys in faults {
            for key in [&ACCELERATOR, &OTHER] {
                if let Some(accelerator) = keys.recorded(key) {
                    keys.record(key, accelerator + (pod * self.network.pod_size) as EndpointId);
                }
            }
        }
        for scheduled in &mut plan.faults {
            scheduled.fault.place += &format!(" in pod {pod}");
        }
        resolver.assume(format!(
            "every pod is taken to have the faults of pod {pod}, so the time is that of a job which waits for its \
             slowest pod"
        ));
    }

    /// Refuses a memory that is slower than an accelerator's NICs, since only the NICs limit traffic over the network.
    pub fn check_memory(&self, memory_bandwidth: BitRate) -> Result<(), Diagnostic> {
        let nics_rate = BitRate(self.network.nic_rate.0 * u64::from(self.network.max_own_nics()));
        if memory_bandwidth >= nics_rate {
            return Ok(());
        }
        let cause = format!(
            "{memory_bandwidth} is less than the {nics_rate} of an accelerator's NICs, and in a cluster a memory limits \
             only the traffic within its pod"
        );
        Err(MEMORY_BANDWIDTH.error(cause, "raise it, or lower `cluster.nic_rate`"))
    }
}

impl NetworkFault {
    /// Reads a fault, and applies it to the network.
    fn apply(mut keys: Resolver, network: &mut Network) -> Result<Self, Diagnostic> {
        let kinds = "choose \"link-down\", \"reduced-width\" or \"dead-switch\"";
        let kind = keys.get_optional(&KIND)?.ok_or_else(|| KIND.error("this fault has no kind", kinds))?;
        let width = match kind {
            FaultKind::LinkDown | FaultKind::DeadSwitch => 0.0,
            FaultKind::ReducedWidth => keys.get_within(&WIDTH, 0.5, MIN_WIDTH..=1.0)?,
            _ => return Err(KIND.error(format!("{} is not modelled in the network", kind.name()), kinds)),
        };
        if keys.get(&AT)? != Picos(0) || keys.is_given(&UNTIL) {
            let key = if keys.is_given(&UNTIL) { &UNTIL } else { &AT };
            return Err(key.error("a fault of the network holds for the whole run", "remove `at` and `until`"));
        }
        let (key, part) = if let Some(nic) = keys.get_optional(&NIC)? {
            if kind == FaultKind::DeadSwitch {
                return Err(NIC.error("a NIC is not a switch", "name a `leaf` or a `spine`, or choose \"link-down\""));
            }
            (&NIC, NetworkPart::Nic(nic))
        } else {
            let port = keys.get_if(kind != FaultKind::DeadSwitch && keys.is_given(&PORT), &PORT)?.map(u32::from);
            match keys.get_optional(&LEAF)? {
                Some(leaf) => {
                    (&LEAF, port.map_or(NetworkPart::Leaf(leaf), |port| NetworkPart::LeafUplink { leaf, port }))
                }
                None => {
                    let spine = keys.get_or(&SPINE, 0)?;
                    (&SPINE, port.map_or(NetworkPart::Spine(spine), |port| NetworkPart::SpineUplink { spine, port }))
                }
            }
        };
        let is_unused = |other: &&KeyRef| keys.is_given(**other) && !keys.recorded_values().contains_key(other.name());
        if let Some(unused) = fault::TABLE.keys.iter().find(is_unused) {
            return Err(unused
                .declaration()
                .error(format!("{} on {part} has no use for it", kind.name()), "remove it"));
        }
        network.narrow(part, width).map_err(|error| error.at(Location::Key(key.name())))?;
        Ok(Self { kind, part, record: keys })
    }
}
