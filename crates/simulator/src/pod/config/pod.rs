//! The machine that is simulated: its network, and the fabric on each of its links.

use std::rc::Rc;
use std::sync::Arc;

use flitwise_base::topology::{LinkClassId, NodeId, PortId, SwitchId};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;
use flitwise_protocol::anatomy::Stages;
use flitwise_protocol::{Capabilities, DeviceKind, Hardware, Identity};

use super::dyn_fabric::DynFabric;
use crate::pod::wiring::{PortAddress, Wiring};

/// The time that a link takes to train, in crossings of the link.
const TRAINING_CROSSINGS: u64 = 16;

/// The fabric as it is configured for one class of link, on the pod's own accelerators or on one vendor's.
///
/// Its buffers, headroom and link-level timers follow that class. Whatever is end to end is the same for every class.
#[derive(Clone)]
pub struct PortConfig {
    pub fabric: Rc<DynFabric>,
    pub hardware: Hardware,
    /// The fabric's capabilities, as the size of a store and the user's load balancing leave them.
    pub capabilities: Capabilities,
}

impl PortConfig {
    /// Names the fixed delays on a transaction's way over this class of link.
    pub fn stages(&self) -> Stages {
        self.fabric.stages(self.hardware.propagation)
    }
}

/// Accelerators whose settings differ from the pod's. The switch ports that face them follow their settings.
pub struct Vendor {
    pub members: Vec<EndpointId>,
    /// The configuration for each class of link.
    pub ports: Vec<PortConfig>,
    /// How long these accelerators wait for a response, if that differs from the pod's time-out.
    pub timeout: Option<Picos>,
}

/// A pod's network, with the configuration of every port in it.
pub struct PodConfig {
    /// The network. Where the fabric builds one port of several links, it has each of those links.
    pub wiring: Arc<Wiring>,
    /// The seed of the links' bit errors.
    pub seed: u64,
    /// The configuration for each class of link, where no vendor's applies.
    ports: Vec<PortConfig>,
    vendors: Vec<Vendor>,
    /// The index of each node's vendor, if it has one.
    vendor_of_node: Vec<Option<usize>>,
}

impl PodConfig {
    /// `ports`, and each vendor's, must have one configuration for each class of link in the network.
    pub fn new(wiring: Arc<Wiring>, seed: u64, ports: Vec<PortConfig>, vendors: Vec<Vendor>) -> Self {
        let classes = wiring.network.classes().len();
        assert_eq!(ports.len(), classes, "every class of link is configured");
        let mut vendor_of_node = vec![None; wiring.nodes().into()];
        for (index, vendor) in vendors.iter().enumerate() {
            assert_eq!(vendor.ports.len(), classes, "every class of link is configured for each vendor");
            for &id in &vendor.members {
                vendor_of_node[usize::from(id)] = Some(index);
            }
        }
        Self { wiring, seed, ports, vendors, vendor_of_node }
    }

    /// Returns the configuration for the class of the first node's first link. It stands for the whole pod in whatever
    /// does not depend on the link.
    pub fn main(&self) -> &PortConfig {
        self.of_class(LinkClassId::default())
    }

    /// Lists the configuration for each class of link, without the vendors'.
    pub fn classes(&self) -> &[PortConfig] {
        &self.ports
    }

    pub fn of_class(&self, class: LinkClassId) -> &PortConfig {
        &self.ports[class.index()]
    }

    /// Lists every configuration in the pod, with the vendors'.
    pub fn all(&self) -> impl Iterator<Item = &PortConfig> {
        self.ports.iter().chain(self.vendors.iter().flat_map(|vendor| &vendor.ports))
    }

    pub fn vendors(&self) -> &[Vendor] {
        &self.vendors
    }

    pub fn vendor_of(&self, node: NodeId) -> Option<&Vendor> {
        self.vendor_of_node[node.index()].map(|index| &self.vendors[index])
    }

    /// Returns the configuration of a port. A switch port has that of the accelerator that it faces.
    pub fn at(&self, port: PortId) -> &PortConfig {
        let network = &self.wiring.network;
        let node = port.vertex.node().or(network.far(port).vertex.node());
        let ports = node.and_then(|node| self.vendor_of(node)).map_or(&self.ports, |vendor| &vendor.ports);
        &ports[network.class_at(port).index()]
    }

    /// Returns the configuration of a port that is named by its component.
    pub fn at_address(&self, port: PortAddress) -> &PortConfig {
        self.at(self.wiring.port_id(port))
    }

    /// Returns the configuration of a port that is named as its protocol names it.
    pub fn at_identity(&self, port: Identity) -> &PortConfig {
        self.at(match port.end {
            DeviceKind::Accelerator => NodeId::from(port.id).port(port.port),
            DeviceKind::Switch => SwitchId(port.id.into()).port(port.port),
        })
    }

    /// Returns the configuration of a node's first port. It stands for the node in whatever does not depend on the
    /// link.
    pub fn of_node(&self, id: EndpointId) -> &PortConfig {
        self.at(NodeId::from(id).port(0))
    }

    /// Lists the configuration for each class of link, with the number of links of that class that some nodes have.
    pub fn links_of(&self, nodes: impl IntoIterator<Item = EndpointId>) -> impl Iterator<Item = (&PortConfig, usize)> {
        let network = &self.wiring.network;
        let mut counts = vec![0; self.ports.len()];
        for port in nodes.into_iter().flat_map(|id| network.ports_of(NodeId::from(id))) {
            counts[network.class_at(port).index()] += 1;
        }
        self.ports.iter().zip(counts)
    }

    /// Says whether some links send faster than others. Ports that differ only in their number of links do not count.
    pub fn has_unequal_rates(&self) -> bool {
        self.ports.iter().any(|port| port.capabilities.coding.rate != self.main().capabilities.coding.rate)
    }

    /// Returns the delay between a switch port and its reducer. A round trip through a group takes that way four times.
    pub(crate) fn reducer_delay(&self) -> Picos {
        self.main().hardware.reducers.map_or(Picos(0), |reducers| reducers.latency / 4)
    }

    /// Returns the time from a failure, or from the return of a signal, until the fabric manager has acted and the
    /// longest link has trained. That is for ever if the manager never acts.
    pub(crate) fn recovery_time(&self) -> Picos {
        let link_delay = self.ports.iter().map(|port| port.capabilities.link_delay).max().unwrap_or_default();
        self.main().hardware.pod.recovery_delay.map_or(Picos(u64::MAX), |delay| delay + link_delay * TRAINING_CROSSINGS)
    }
}
