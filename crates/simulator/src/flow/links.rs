//! The links that transfers share. Each direction of a cable is a link of its own here, and cables that always carry
//! the same traffic count as one wider link.

use std::collections::BTreeMap;

use flitwise_base::topology::{LinkClassId, Network, NodeId, PortId, SwitchId};
use flitwise_base::transaction::EndpointId;

use crate::pod::LinkLoad;
use crate::pod::fault::{Impairment, LastingFaults};

/// A class of link, with whatever lasting faults have done to it. Links of one kind cost alike.
#[derive(Clone, Copy, PartialEq)]
pub struct LinkKind {
    pub class: LinkClassId,
    pub impairment: Impairment,
}

/// The index of a kind in [`Links::kinds`]. A sound link has the index of its class.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct KindId(pub u16);

impl KindId {
    pub fn index(self) -> usize {
        self.0.into()
    }
}

#[derive(Clone, Copy)]
pub struct Link {
    pub kind: KindId,
    /// The number of cables that the link stands for.
    pub width: u32,
    /// The port that sends on the first of those cables.
    port: PortId,
    pub is_trunk: bool,
}

/// Which cables count as one link. Each field must be set only if all traffic is spread evenly over those cables.
#[derive(Clone, Copy)]
pub struct Merging {
    /// Several ports of each node of a flat pod. Two port numbers merge if no node has a difference between those ports.
    pub ports: bool,
    /// All the trunks that leave a leaf, and all those that enter it.
    pub trunks: bool,
}

/// Numbers the links of a pod. After the cables comes one more link for each node, which stands for its memory.
pub struct Links {
    cables: Vec<Link>,
    pub kinds: Vec<LinkKind>,
    /// The link on which each port sends, by the port's position in the network.
    of_position: Vec<u32>,
    nodes: u32,
    /// Whether all the ports of each node are one link in each direction.
    pub has_one_link_per_node: bool,
}

/// What the cables of one link have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Bundle {
    Single(PortId),
    /// The cables out of a node or into it, on the ports that are like the one with this number.
    Ports {
        node: NodeId,
        is_outbound: bool,
        like: u16,
    },
    /// The trunks from one switch to another, where `None` stands for all the spines.
    Trunks([Option<SwitchId>; 2]),
}

impl Links {
    pub fn new(network: &Network, faults: &LastingFaults, merging: Merging) -> Self {
        let sound = |class| LinkKind { class: LinkClassId(class), impairment: Impairment::default() };
        let mut links = Self {
            cables: Vec::new(),
            kinds: (0..network.classes().len() as u16).map(sound).collect(),
            of_position: Vec::new(),
            nodes: network.node_count(),
            has_one_link_per_node: false,
        };
        let ports = network.ports_in_locality_order();
        let kinds = Vec::from_iter(ports.iter().map(|&port| links.kind_of(network, faults, port)));
        let like_ports = (merging.ports && network.is_flat()).then(|| like_ports(network, faults, &kinds));
        links.has_one_link_per_node = like_ports.as_ref().is_some_and(|like| like.iter().all(|&port| port == 0));

        let mut numbers = BTreeMap::new();
        for (&port, kind) in ports.iter().zip(kinds) {
            let far = network.far(port);
            let leaf = |switch: SwitchId| network.table(switch).locals().next().map(|_| switch);
            let bundle = match (port.vertex.switch(), far.vertex.switch(), &like_ports) {
                (Some(from), Some(to), _) if merging.trunks => Bundle::Trunks([leaf(from), leaf(to)]),
                (_, _, Some(like_ports)) => {
                    let is_outbound = port.vertex.node().is_some();
                    let at_node = if is_outbound { port } else { far };
                    let node = at_node.vertex.node().expect("every link of a flat pod has a node");
                    Bundle::Ports { node, is_outbound, like: like_ports[usize::from(at_node.number)] }
                }
                _ => Bundle::Single(port),
            };
            let number = *numbers.entry(bundle).or_insert_with(|| {
                let is_trunk = port.vertex.switch().is_some() && far.vertex.switch().is_some();
                links.cables.push(Link { kind, width: 0, port, is_trunk });
                links.cables.len() as u32 - 1
            });
            links.cables[number as usize].width += 1;
            links.of_position.push(number);
        }
        links
    }

    fn kind_of(&mut self, network: &Network, faults: &LastingFaults, port: PortId) -> KindId {
        let impairment = faults.impaired.get(&network.link_at(port)).copied().unwrap_or_default();
        let kind = LinkKind { class: network.class_at(port), impairment };
        let index = self.kinds.iter().position(|&known| known == kind).unwrap_or(self.kinds.len());
        if index == self.kinds.len() {
            self.kinds.push(kind);
        }
        KindId(index as u16)
    }

    /// Returns the number of links, with those that stand for memory.
    pub fn count(&self) -> usize {
        self.cables.len() + self.nodes as usize
    }

    pub fn kind_ids(&self) -> impl Iterator<Item = KindId> {
        (0..self.kinds.len() as u16).map(KindId)
    }

    /// Lists the links that stand for cables, in the order of their numbers.
    pub fn cables(&self) -> &[Link] {
        &self.cables
    }

    #[inline]
    pub fn get(&self, link: u32) -> &Link {
        &self.cables[link as usize]
    }

    /// Returns the link on which a port sends.
    #[inline]
    pub fn sending(&self, network: &Network, port: PortId) -> u32 {
        self.of_position[network.position(port) as usize]
    }

    /// Returns the link out of a node and the link into it, in a pod that has only those. A node's ports come before
    /// the switch ports that face it, and so its links are numbered in that order.
    #[inline]
    pub fn of_node(&self, node: EndpointId) -> [u32; 2] {
        debug_assert!(self.has_one_link_per_node);
        [2 * u32::from(node), 2 * u32::from(node) + 1]
    }

    /// Returns the link that stands for a node's memory.
    #[inline]
    pub fn memory(&self, node: EndpointId) -> u32 {
        self.cables.len() as u32 + u32::from(node)
    }

    /// Summarises how long each cable was busy. `busy` gives that in picoseconds, for each cable of a link.
    pub fn load(&self, network: &Network, busy: impl Fn(u32) -> f64) -> LinkLoad {
        let numbers = 0..self.cables.len() as u32;
        let top = numbers.clone().rev().max_by(|&a, &b| busy(a).total_cmp(&busy(b))).unwrap_or(0);
        let Link { port, width, .. } = *self.get(top);
        let far = network.far(port);
        let busiest = match (port.vertex.node(), far.vertex.node()) {
            (Some(node), _) if self.has_one_link_per_node => format!("the way out of accelerator {}", node.0),
            (_, Some(node)) if self.has_one_link_per_node => format!("the way into accelerator {}", node.0),
            _ if width > 1 => format!("the link from {port} to {far}, and {} like it", width - 1),
            _ => format!("the link from {port} to {far}"),
        };
        let of_each_cable = |link| std::iter::repeat_n(busy(link) / 1e3, self.get(link).width as usize);
        LinkLoad { busy_ns: numbers.flat_map(of_each_cable).collect(), busiest }
    }
}

/// Returns, for each port number of a flat pod, the first port that is in the same state as it on every node. `kinds`
/// has the kind of each port, by its position.
fn like_ports(network: &Network, faults: &LastingFaults, kinds: &[KindId]) -> Vec<u16> {
    let state = |port: PortId| (kinds[network.position(port) as usize], faults.down.contains(&network.link_at(port)));
    let mut first_ports = BTreeMap::new();
    let mut like = Vec::new();
    for number in 0..network.port_count(NodeId(0)) as u16 {
        let states = Vec::from_iter(network.nodes().map(|node| state(node.port(number))));
        like.push(*first_ports.entry(states).or_insert(number));
    }
    like
}
