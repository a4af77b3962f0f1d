//! A network whose ports and links are numbered, and whose switches have their routing tables.

use std::collections::BTreeMap;

use super::cabling::Cabling;
use super::ids::{LinkClassId, LinkId, NodeId, PortId, SwitchId, Vertex};
use super::link_class::LinkClass;
use super::routing::{Bundle, Ingress, RoutingTable};
use crate::config::Diagnostic;
use crate::units::Picos;

/// A full-duplex link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Link {
    pub ends: [PortId; 2],
    pub class: LinkClassId,
}

/// One link of a path, in the direction in which the packet crosses it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Hop {
    pub from: PortId,
    pub to: PortId,
    pub class: LinkClassId,
}

/// Nodes and switches, the links between them, and the routes over those links. It does not change once it is made.
#[derive(Debug)]
pub struct Network {
    nodes: Vec<Device>,
    /// The switch with each number, if there is one.
    switches: Vec<Option<Switch>>,
    links: Vec<Link>,
    classes: Vec<LinkClass>,
    /// Every port, in the order that [`Network::ports_in_locality_order`] describes.
    locality_order: Vec<PortId>,
    is_uniform: bool,
}

/// The ports of a node or a switch.
#[derive(Debug, Default)]
struct Device {
    ports: Vec<Port>,
    bundles: BTreeMap<Vertex, Bundle>,
}

#[derive(Debug)]
struct Switch {
    device: Device,
    table: RoutingTable,
}

#[derive(Clone, Copy, Debug)]
struct Port {
    link: LinkId,
    far: PortId,
    /// The ports that lead to the same neighbour as this one.
    bundle: Bundle,
    /// The port's position in `Network::locality_order`.
    position: u32,
}

impl Network {
    /// Numbers the ports and links of a cabling, and works out its routes. The seed chooses the switches' hashes.
    ///
    /// It refuses a cabling whose switches could not return a response to the port that sent its request.
    pub fn new(cabling: &Cabling, seed: u64) -> Result<Self, Diagnostic> {
        let node_count = cabling.node_count();
        let device = |vertex: Vertex| Device { ports: Vec::new(), bundles: Bundle::all(cabling, vertex) };
        let mut network = Self {
            nodes: (0..node_count).map(|number| device(NodeId(number).into())).collect(),
            switches: Vec::new(),
            links: Vec::new(),
            classes: cabling.classes().to_vec(),
            locality_order: Vec::new(),
            is_uniform: false,
        };
        for (switch, table) in RoutingTable::all(cabling, node_count, seed)? {
            network.switches.resize_with(switch.0 as usize, || None);
            network.switches.push(Some(Switch { device: device(switch.into()), table }));
        }
        for vertex in cabling.vertices() {
            network.add_ports(cabling, vertex);
        }
        network.order_ports();
        network.is_uniform = network.every_port_reaches_every_node();
        Ok(network)
    }

    /// Vertices are added in ascending order, so a link is made at its lower end and found again at its higher end.
    fn add_ports(&mut self, cabling: &Cabling, vertex: Vertex) {
        for (neighbour, classes) in cabling.neighbours(vertex) {
            let bundle = self.device(vertex).bundles[&neighbour];
            let far_bundle = self.device(neighbour).bundles[&vertex];
            for (offset, &class) in (0..).zip(classes) {
                let near = PortId { vertex, number: bundle.first + offset };
                let far = PortId { vertex: neighbour, number: far_bundle.first + offset };
                let link = if vertex < neighbour {
                    self.links.push(Link { ends: [near, far], class });
                    LinkId(self.links.len() as u32 - 1)
                } else {
                    self.port(far).link
                };
                self.device_mut(vertex).ports.push(Port { link, far, bundle, position: 0 });
            }
        }
    }

    fn order_ports(&mut self) {
        let mut by_node: Vec<Vec<PortId>> = self.nodes().map(|node| self.ports_of(node).collect()).collect();
        let mut turns = (0..by_node.len()).cycle();
        for port in self.switches().flat_map(|switch| self.ports_of(switch)) {
            let node = match self.far(port).vertex {
                Vertex::Node(node) => node.index(),
                Vertex::Switch(_) => turns.next().unwrap_or(0),
            };
            by_node[node].push(port);
        }
        for (position, port) in (0..).zip(by_node.into_iter().flatten()) {
            self.device_mut(port.vertex).ports[usize::from(port.number)].position = position;
            self.locality_order.push(port);
        }
    }

    fn every_port_reaches_every_node(&self) -> bool {
        let has_direct_link = self.links.iter().any(|link| link.ends.iter().all(|end| end.vertex.node().is_some()));
        !has_direct_link && self.switches().all(|switch| self.reaches_every_node(switch))
    }

    /// What holds for the first node on a switch holds for the others, if all have equally many links to it.
    fn reaches_every_node(&self, switch: SwitchId) -> bool {
        let bundles = self.device(switch.into()).bundles.iter();
        let mut counts = bundles.filter(|(far, _)| far.node().is_some()).map(|(_, bundle)| bundle.count);
        let Some(rails) = counts.next() else { return true };
        let ingress = Ingress { bundle: Bundle { first: 0, count: rails }, rail: 0 };
        let table = self.table(switch);
        counts.all(|count| count == rails) && self.nodes().all(|to| table.route(ingress, to, || None).is_some())
    }

    fn switch(&self, switch: SwitchId) -> &Switch {
        self.switches[switch.0 as usize].as_ref().expect("the switch is in this network")
    }

    fn device(&self, vertex: Vertex) -> &Device {
        match vertex {
            Vertex::Node(node) => &self.nodes[node.index()],
            Vertex::Switch(switch) => &self.switch(switch).device,
        }
    }

    fn device_mut(&mut self, vertex: Vertex) -> &mut Device {
        match vertex {
            Vertex::Node(node) => &mut self.nodes[node.index()],
            Vertex::Switch(switch) => {
                &mut self.switches[switch.0 as usize].as_mut().expect("the switch is in this network").device
            }
        }
    }

    fn port(&self, port: PortId) -> &Port {
        &self.device(port.vertex).ports[usize::from(port.number)]
    }
}

/// The parts of the network.
impl Network {
    pub fn node_count(&self) -> u32 {
        self.nodes.len() as u32
    }

    pub fn nodes(&self) -> impl Iterator<Item = NodeId> + use<> {
        (0..self.node_count()).map(NodeId)
    }

    pub fn switches(&self) -> impl Iterator<Item = SwitchId> {
        (0..).zip(&self.switches).filter(|(_, switch)| switch.is_some()).map(|(number, _)| SwitchId(number))
    }

    pub fn contains(&self, vertex: Vertex) -> bool {
        match vertex {
            Vertex::Node(node) => node.index() < self.nodes.len(),
            Vertex::Switch(switch) => self.switches.get(switch.0 as usize).is_some_and(Option::is_some),
        }
    }

    /// Lists the links, in the order of their identifiers.
    pub fn links(&self) -> &[Link] {
        &self.links
    }

    /// Lists the classes of link, in the order of their identifiers.
    pub fn classes(&self) -> &[LinkClass] {
        &self.classes
    }

    /// Returns the class of a port's link.
    pub fn link_class(&self, port: PortId) -> &LinkClass {
        &self.classes[self.class_at(port).index()]
    }

    pub fn port_count(&self, vertex: impl Into<Vertex>) -> usize {
        self.device(vertex.into()).ports.len()
    }

    pub fn ports_of<V: Into<Vertex>>(&self, vertex: V) -> impl Iterator<Item = PortId> + use<V> {
        let vertex = vertex.into();
        (0..self.port_count(vertex) as u16).map(move |number| PortId { vertex, number })
    }

    /// Returns the port at the other end of a port's link.
    pub fn far(&self, port: PortId) -> PortId {
        self.port(port).far
    }

    pub fn link_at(&self, port: PortId) -> LinkId {
        self.port(port).link
    }

    pub fn class_at(&self, port: PortId) -> LinkClassId {
        self.links[self.link_at(port).0 as usize].class
    }

    /// Lists every port so that those which exchange most traffic are neighbours: the ports of each node are followed
    /// by the switch ports that face it, and by its share of the ports between switches.
    pub fn ports_in_locality_order(&self) -> &[PortId] {
        &self.locality_order
    }

    /// Returns a port's position in [`ports_in_locality_order`](Self::ports_in_locality_order).
    pub fn position(&self, port: PortId) -> u32 {
        self.port(port).position
    }
}

/// The routes through the network.
impl Network {
    pub fn table(&self, switch: SwitchId) -> &RoutingTable {
        &self.switch(switch).table
    }

    /// Describes a switch's port to that switch's routing table.
    pub fn ingress(&self, switch: SwitchId, number: u16) -> Ingress {
        let Switch { device, table } = self.switch(switch);
        let Port { far, bundle, .. } = device.ports[usize::from(number)];
        let rails = match far.vertex {
            Vertex::Node(_) => bundle.count,
            Vertex::Switch(_) => table.rails,
        };
        Ingress { bundle: Bundle { first: bundle.first, count: rails }, rail: (number - bundle.first) % rails }
    }

    /// Lists the ports of one node that lead to another node.
    pub fn paths(&self, from: NodeId, to: NodeId) -> impl Iterator<Item = u16> {
        self.nodes[from.index()].bundles.iter().flat_map(move |(&far, &bundle)| {
            bundle.ports().filter(move |&port| match far {
                Vertex::Node(neighbour) => neighbour == to,
                Vertex::Switch(switch) => self.table(switch).leads(from, port - bundle.first, to),
            })
        })
    }

    /// Returns the number of nodes that are linked to a switch, or to any switch that is joined to it.
    pub fn plane_nodes(&self, switch: SwitchId) -> u32 {
        self.table(switch).plane_nodes
    }

    /// Keeps those of a node's `ports` that the fewest nodes can be reached by. Traffic that takes only these leaves
    /// the ports that reach further to the pairs that have no others.
    pub fn keep_nearest_ports(&self, node: NodeId, ports: &mut Vec<u16>) {
        let reach = |port: u16| match self.far(node.port(port)).vertex {
            Vertex::Node(_) => 0,
            Vertex::Switch(switch) => self.plane_nodes(switch),
        };
        let shortest_reach = ports.iter().map(|&port| reach(port)).min();
        ports.retain(|&port| Some(reach(port)) == shortest_reach);
    }

    /// Says whether there is a route between two nodes. A node reaches itself.
    pub fn reaches(&self, from: NodeId, to: NodeId) -> bool {
        self.is_uniform || from == to || self.paths(from, to).next().is_some()
    }

    /// Lists the links that a packet crosses from a node's port towards a destination. `flow` is what switches hash.
    ///
    /// The list ends at the first node, or at a switch that has no route.
    pub fn walk(&self, start: PortId, to: NodeId, flow: Option<u32>) -> impl Iterator<Item = Hop> {
        let hop = |from: PortId| Hop { from, to: self.far(from), class: self.class_at(from) };
        std::iter::successors(Some(hop(start)), move |last| {
            let switch = last.to.vertex.switch()?;
            let egress = self.table(switch).route(self.ingress(switch, last.to.number), to, || flow)?;
            Some(hop(switch.port(egress)))
        })
    }

    /// Returns the port of `to` at which a packet from `start` arrives, if it does.
    pub fn arrival(&self, start: PortId, to: NodeId) -> Option<u16> {
        let end = self.walk(start, to, None).last()?.to;
        (end.vertex == Vertex::Node(to)).then_some(end.number)
    }

    /// Says whether every port of every node leads to every other node.
    pub fn is_uniform(&self) -> bool {
        self.is_uniform
    }

    /// Says whether every port of every node leads to every other node through a single switch.
    pub fn is_flat(&self) -> bool {
        self.is_uniform && self.max_switches() == 1
    }

    /// Returns the most switches on any path.
    pub fn max_switches(&self) -> u8 {
        self.switches.iter().flatten().map(|switch| switch.table.max_switches).max().unwrap_or(0)
    }

    /// Returns how many consecutive ports of a node lead to the same peers over the same class of link. Any divisor of
    /// that many can share a stack.
    pub fn interchangeable_ports(&self) -> usize {
        let mut run_length = self.ports_to_same_peers();
        for node in self.nodes() {
            for number in 1..self.port_count(node) as u16 {
                if self.class_at(node.port(number)) != self.class_at(node.port(number - 1)) {
                    run_length = greatest_common_divisor(run_length, number.into());
                }
            }
        }
        run_length
    }

    /// Returns a bound on the one-way time along the cables of any path. It is exact if the links of each tier are
    /// alike.
    pub fn max_path_propagation(&self) -> Picos {
        let mut longest_access = Picos(0);
        let mut longest_trunk = Picos(0);
        for link in &self.links {
            let is_trunk = link.ends.iter().all(|end| end.vertex.switch().is_some());
            let longest = if is_trunk { &mut longest_trunk } else { &mut longest_access };
            *longest = self.classes[link.class.index()].propagation().max(*longest);
        }
        match self.max_switches() {
            0 => longest_access,
            switches => longest_access * 2 + longest_trunk * u64::from(switches - 1),
        }
    }

    fn ports_to_same_peers(&self) -> usize {
        // The planes of a regular pod are interchangeable, although each is a bundle of its own.
        let planes = |node: &Device| -> Vec<SwitchId> {
            node.bundles.keys().filter_map(|far| far.switch()).map(|switch| self.table(switch).plane).collect()
        };
        if self.is_uniform && self.nodes.iter().all(|node| planes(node) == planes(&self.nodes[0])) {
            return self.nodes[0].ports.len();
        }
        let bundles = self.nodes.iter().flat_map(|node| node.bundles.values());
        bundles.map(|bundle| usize::from(bundle.count)).fold(0, greatest_common_divisor)
    }
}

fn greatest_common_divisor(a: usize, b: usize) -> usize {
    if b == 0 { a } else { greatest_common_divisor(b, a % b) }
}
