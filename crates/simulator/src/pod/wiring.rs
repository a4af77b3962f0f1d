//! Where each node and each switch port of a network sits among the engine's components.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::topology::{Ingress, Network, NodeId, PortId, RoutingTable, SwitchId, Vertex};
use flitwise_base::transaction::EndpointId;
use flitwise_protocol::{DeviceKind, Identity};

use crate::engine::Address;

/// One end of a link: a component, and that component's own number for the link. A switch port has only link 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortAddress {
    pub address: Address,
    pub port: u16,
}

/// The other end of a link, and what kind of device it is on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FarEnd {
    pub address: Address,
    pub port: u16,
    pub kind: DeviceKind,
}

impl FarEnd {
    pub fn port_address(&self) -> PortAddress {
        PortAddress { address: self.address, port: self.port }
    }
}

/// What all the ports of one switch share.
#[derive(Clone)]
pub struct SwitchWiring {
    pub name: SwitchId,
    pub table: RoutingTable,
    /// The component of each port.
    pub addresses: Vec<Address>,
}

/// What one of the engine's components is.
pub enum ComponentWiring {
    Node(EndpointId),
    SwitchPort(SwitchPortWiring),
}

/// How one switch port is joined to its switch and to its link.
#[derive(Clone)]
pub struct SwitchPortWiring {
    pub switch: Arc<SwitchWiring>,
    pub number: u16,
    pub ingress: Ingress,
    pub far_end: FarEnd,
}

/// A pod's network, laid out as components: one for each node, and one for each switch port.
///
/// Components follow the network's locality order, so that a node and the switch ports that face it share a thread.
pub struct Wiring {
    pub network: Arc<Network>,
    node_addresses: Vec<Address>,
    /// The far ends of each node's ports.
    far_ends: Vec<Vec<FarEnd>>,
    pub switches: BTreeMap<SwitchId, Arc<SwitchWiring>>,
    /// The component at each address.
    pub components: Vec<ComponentWiring>,
    /// Whether every port of every node leads to every other node.
    pub uniform: bool,
}

/// Returns the number by which a pod's headers name a node.
pub fn endpoint_id(node: NodeId) -> EndpointId {
    node.0.try_into().expect("a fabric has checked that the pod's ids fit its header")
}

impl Wiring {
    pub fn new(network: Arc<Network>) -> Self {
        let mut node_addresses = Vec::new();
        let mut port_addresses: BTreeMap<SwitchId, Vec<Address>> =
            network.switches().map(|switch| (switch, vec![0; network.port_count(switch)])).collect();
        // A node is one component, for which its first port stands.
        let is_component = |port: &&PortId| port.vertex.switch().is_some() || port.number == 0;
        let components: Vec<PortId> = network.ports_in_locality_order().iter().filter(is_component).copied().collect();
        for (address, port) in (0..).zip(&components) {
            match port.vertex {
                Vertex::Node(_) => node_addresses.push(address),
                Vertex::Switch(switch) => port_addresses.entry(switch).or_default()[usize::from(port.number)] = address,
            }
        }
        assert_eq!(node_addresses.len(), network.node_count() as usize, "every node of a pod has a link");

        let mut chips = BTreeMap::new();
        for (name, addresses) in port_addresses {
            chips.insert(name, Arc::new(SwitchWiring { name, table: network.table(name).clone(), addresses }));
        }
        let mut wiring = Self {
            uniform: network.is_uniform(),
            network,
            node_addresses,
            far_ends: Vec::new(),
            switches: chips,
            components: Vec::new(),
        };
        for port in components {
            wiring.add_component(port);
        }
        wiring
    }

    fn add_component(&mut self, port: PortId) {
        let place = match port.vertex {
            Vertex::Node(node) => {
                let far_ends = self.network.ports_of(node).map(|port| self.far_end(port)).collect();
                self.far_ends.push(far_ends);
                ComponentWiring::Node(endpoint_id(node))
            }
            Vertex::Switch(switch) => ComponentWiring::SwitchPort(SwitchPortWiring {
                switch: Arc::clone(&self.switches[&switch]),
                number: port.number,
                ingress: self.network.ingress(switch, port.number),
                far_end: self.far_end(port),
            }),
        };
        self.components.push(place);
    }

    fn far_end(&self, port: PortId) -> FarEnd {
        let far = self.network.far(port);
        let PortAddress { address, port } = self.port_address(far);
        let kind = if far.vertex.node().is_some() { DeviceKind::Accelerator } else { DeviceKind::Switch };
        FarEnd { address, port, kind }
    }

    /// Finds a port of the network among the components.
    pub fn port_address(&self, port: PortId) -> PortAddress {
        match port.vertex {
            Vertex::Node(node) => PortAddress { address: self.node_addresses[node.index()], port: port.number },
            Vertex::Switch(switch) => {
                PortAddress { address: self.switches[&switch].addresses[usize::from(port.number)], port: 0 }
            }
        }
    }

    /// Finds a component's port in the network.
    pub fn port_id(&self, port: PortAddress) -> PortId {
        match &self.components[port.address as usize] {
            &ComponentWiring::Node(id) => NodeId::from(id).port(port.port),
            ComponentWiring::SwitchPort(switch_port) => switch_port.switch.name.port(switch_port.number),
        }
    }

    /// Names a port as its protocol's messages do.
    pub fn identity(&self, port: PortAddress) -> Identity {
        let PortId { vertex, number } = self.port_id(port);
        match vertex {
            Vertex::Node(node) => Identity { end: DeviceKind::Accelerator, id: endpoint_id(node), port: number },
            Vertex::Switch(switch) => Identity { end: DeviceKind::Switch, id: switch.0 as u16, port: number },
        }
    }

    /// Returns the other end of a port's link.
    pub fn far(&self, port: PortAddress) -> PortAddress {
        match &self.components[port.address as usize] {
            &ComponentWiring::Node(id) => self.far_ends(id)[usize::from(port.port)].port_address(),
            ComponentWiring::SwitchPort(switch_port) => switch_port.far_end.port_address(),
        }
    }

    pub fn nodes(&self) -> EndpointId {
        self.node_addresses.len() as EndpointId
    }

    pub fn address(&self, id: EndpointId) -> Address {
        self.node_addresses[usize::from(id)]
    }

    /// Returns the far end of each of a node's ports.
    pub fn far_ends(&self, id: EndpointId) -> &[FarEnd] {
        &self.far_ends[usize::from(id)]
    }

    /// Counts the ports of all the nodes.
    pub fn ports(&self) -> usize {
        self.far_ends.iter().map(Vec::len).sum()
    }

    /// Returns the component of the reducer beside a switch port of a flat pod. The port faces node `id`.
    ///
    /// Reducers come after all other components, in the order of their ports.
    pub fn reducer(&self, id: EndpointId, port: Address) -> Address {
        self.components.len() as Address + port - Address::from(id) - 1
    }

    /// Says whether there is a route between two nodes. A node reaches itself.
    pub fn reaches(&self, from: EndpointId, to: EndpointId) -> bool {
        self.network.reaches(from.into(), to.into())
    }

    /// Lists the ports of one node that lead to another node.
    pub fn paths(&self, from: EndpointId, to: EndpointId) -> impl Iterator<Item = u16> {
        self.network.paths(from.into(), to.into())
    }

    /// Returns the port of `to` at which a packet arrives that leaves `from` by `port`.
    pub fn arrival(&self, from: EndpointId, port: u16, to: EndpointId) -> Option<u16> {
        self.network.arrival(NodeId::from(from).port(port), to.into())
    }

    /// Returns the most switches on any path.
    pub fn hops(&self) -> u8 {
        self.network.max_switches()
    }
}
