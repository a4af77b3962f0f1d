//! The keys of `[management]`: virtual pods, and how soon the fabric manager recovers from a failure.

use flitwise_base::config::{Diagnostic, NodeList, Resolver, keys};
use flitwise_base::topology::{Network, parse_nodes};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

keys! {
    /// The fabric manager, which is the software that divides a pod among tenants and restores what has failed.
    pub static TABLE = "management";

    /// The nodes of each virtual pod, such as `["0-3", "4 6-7"]`. The switches drop any traffic from one virtual pod to
    /// another, and a node that is in no virtual pod can reach no other node.
    pub VIRTUAL_PODS: Vec<NodeList> = "virtual_pods" {
        derived: "the pod is not divided",
        example: "[\"0-3\", \"4-7\"]",
        basis: Chosen,
        scope: Scenario,
    }

    /// Whether the fabric manager takes failed paths out of use, and restores links and accelerators afterwards.
    pub RECOVERY: bool = "recovery" {
        default: true,
        basis: Assumed,
        scope: Fabric,
    }

    /// How long the fabric manager takes to act after a link fails, a request times out, or a link has its signal back.
    /// Real software may take seconds.
    pub RECOVERY_DELAY: Picos = "recovery_delay" {
        default: Picos::from_micros(1000),
        range: Picos::from_micros(10)..=Picos::MAX,
        basis: Assumed,
        scope: Fabric,
    }
}

/// Reads how long the fabric manager takes to act. It returns `None` if the manager never does.
pub fn recovery_delay(resolver: &mut Resolver) -> Result<Option<Picos>, Diagnostic> {
    let recovers = resolver.get(&RECOVERY)?;
    resolver.get_if(recovers, &RECOVERY_DELAY)
}

/// The division of a pod among tenants. The default is a pod that is not divided.
#[derive(Clone, Default)]
pub struct VirtualPods {
    /// The virtual pod of each node, if it is in one. The list is empty if the pod is not divided.
    pod_of_node: Vec<Option<u16>>,
}

impl VirtualPods {
    pub fn configure(resolver: &mut Resolver, network: &Network) -> Result<Self, Diagnostic> {
        let lists = resolver.get_optional(&VIRTUAL_PODS)?.unwrap_or_default();
        if lists.is_empty() {
            return Ok(Self::default());
        }
        let mut pod_of_node = vec![None; network.node_count() as usize];
        for (number, list) in (0..).zip(&lists) {
            for id in parse_nodes(VIRTUAL_PODS.name(), &list.0, network.node_count() as EndpointId)? {
                if pod_of_node[usize::from(id)].replace(number).is_some() {
                    return Err(VIRTUAL_PODS.error(format!("accelerator {id} is in two virtual pods"), "put it in one"));
                }
            }
        }
        for link in network.links() {
            if let [Some(one), Some(other)] = link.ends.map(|end| end.vertex.node())
                && pod_of_node[one.index()] != pod_of_node[other.index()]
            {
                let cause = format!(
                    "only a switch can keep accelerators {} and {} apart, and they are linked directly",
                    one.0, other.0
                );
                return Err(VIRTUAL_PODS.error(cause, "put them in one virtual pod, or choose a switched pod"));
            }
        }
        Ok(Self { pod_of_node })
    }

    pub fn is_divided(&self) -> bool {
        !self.pod_of_node.is_empty()
    }

    /// Returns the number of a node's virtual pod, if it is in one.
    pub fn of(&self, id: EndpointId) -> Option<u16> {
        self.pod_of_node.get(usize::from(id)).copied().flatten()
    }

    pub fn members(&self, number: u16) -> Vec<EndpointId> {
        (0..self.pod_of_node.len() as EndpointId).filter(|&id| self.of(id) == Some(number)).collect()
    }

    /// Says whether the switches let one node send to another.
    pub fn permits(&self, from: EndpointId, to: EndpointId) -> bool {
        !self.is_divided() || self.of(from).is_some() && self.of(from) == self.of(to)
    }
}
