//! Which port is joined to which, and where each sits in the engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::engine::Address;
use crate::pod::links::{Links, Vertex};
use crate::pod::routing::{Bundle, Ingress, Table, bundles};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::EndpointId;
use flitwise_protocol::{End, Identity};

/// The other end of a link: its component, and that one's own number for the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FarEnd {
    pub address: Address,
    pub port: u16,
    pub kind: End,
}

impl FarEnd {
    pub fn jack(&self) -> PortAddress {
        PortAddress { address: self.address, port: self.port }
    }
}

/// One end of a link: a component, and its own number for the link.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PortAddress {
    pub address: Address,
    pub port: u16,
}

#[derive(Clone)]
pub struct Chip {
    pub name: Vertex,
    pub table: Table,
    /// The component of each port.
    pub addresses: Vec<Address>,
}

/// A component of the engine.
pub enum Place {
    Node(EndpointId),
    SwitchPort(SwitchPort),
}

#[derive(Clone)]
pub struct SwitchPort {
    pub chip: Arc<Chip>,
    pub number: u16,
    pub ingress: Ingress,
    pub far_end: FarEnd,
}

struct Node {
    address: Address,
    far_ends: Vec<FarEnd>,
    bundles: BTreeMap<Vertex, Bundle>,
}

pub struct Wiring {
    nodes: Vec<Node>,
    pub chips: BTreeMap<Vertex, Arc<Chip>>,
    /// By address. A node and the switch ports that face it are neighbours, and so share a thread.
    pub places: Vec<Place>,
    /// Whether every port of a node leads to every other node.
    pub uniform: bool,
}

impl Wiring {
    /// Whether there is a route. A node reaches itself.
    pub fn reaches(&self, from: EndpointId, to: EndpointId) -> bool {
        self.uniform || from == to || self.paths(from, to).next().is_some()
    }

    pub fn new(links: &Links, nodes: EndpointId, seed: u64) -> Result<Self, Invalid> {
        let ports: BTreeMap<Vertex, _> = links.0.keys().map(|&vertex| (vertex, bundles(links, vertex))).collect();
        // Each port as (vertex, neighbour, lane). Those between switches are dealt out among the nodes.
        let mut by_node: Vec<Vec<(Vertex, Vertex, u16)>> = vec![Vec::new(); nodes.into()];
        let mut turns = (0..usize::from(nodes)).cycle();
        for switch in links.switches() {
            for (&far, lane) in ports[&switch].iter().flat_map(|(far, to)| (0..to.count).map(move |lane| (far, lane))) {
                let node = if let Vertex::Node(id) = far { id.into() } else { turns.next().unwrap_or(0) };
                by_node[node].push((switch, far, lane));
            }
        }
        let mut addresses: BTreeMap<Vertex, Vec<Address>> =
            links.switches().map(|switch| (switch, vec![0; links.ports(switch)])).collect();
        let mut next = 0..;
        for (id, facing) in (0..).zip(&by_node) {
            addresses.insert(Vertex::Node(id), next.by_ref().take(1).collect());
            for (&(switch, far, lane), address) in facing.iter().zip(&mut next) {
                let port = usize::from(ports[&switch][&far].first + lane);
                addresses.entry(switch).and_modify(|addresses| addresses[port] = address);
            }
        }
        let far_end = |near: Vertex, far: Vertex, lane: u16| {
            let port = ports[&far][&near].first + lane;
            match far {
                Vertex::Node(_) => FarEnd { address: addresses[&far][0], port, kind: End::Accelerator },
                Vertex::Switch(_) => FarEnd { address: addresses[&far][usize::from(port)], port: 0, kind: End::Switch },
            }
        };

        let chip = |(name, table)| (name, Arc::new(Chip { name, table, addresses: addresses[&name].clone() }));
        let chips: BTreeMap<_, _> = Table::all(links, nodes, seed)?.into_iter().map(chip).collect();
        let mut wiring = Self { nodes: Vec::new(), chips, places: Vec::new(), uniform: false };
        for (id, facing) in (0..).zip(by_node) {
            let node = Vertex::Node(id);
            let lanes = ports[&node].iter().flat_map(|(&far, to)| (0..to.count).map(move |lane| (far, lane)));
            let far_ends = lanes.map(|(far, lane)| far_end(node, far, lane)).collect();
            wiring.nodes.push(Node { address: addresses[&node][0], far_ends, bundles: ports[&node].clone() });
            wiring.places.push(Place::Node(id));
            for (switch, far, lane) in facing {
                let (chip, bundle) = (Arc::clone(&wiring.chips[&switch]), ports[&switch][&far]);
                let count = if let Vertex::Node(_) = far { bundle.count } else { chip.table.lanes };
                let ingress = Ingress { bundle: Bundle { count, ..bundle }, lane: lane % count };
                let far_end = far_end(switch, far, lane);
                wiring.places.push(Place::SwitchPort(SwitchPort {
                    chip,
                    number: bundle.first + lane,
                    ingress,
                    far_end,
                }));
            }
        }
        // What holds for the first node on each switch holds for the rest, if all have as many links to it.
        let reaches_all = |switch: Vertex| {
            let mut counts = links.neighbours(switch).filter(|(far, _)| matches!(far, Vertex::Node(_)));
            let Some((_, lanes)) = counts.next() else { return true };
            let first = Ingress { bundle: Bundle { first: 0, count: lanes as u16 }, lane: 0 };
            counts.all(|(_, count)| count == lanes)
                && (0..nodes).all(|to| wiring.chips[&switch].table.route(first, to, || None).is_some())
        };
        let switched = wiring.nodes.iter().flat_map(|node| &node.far_ends).all(|far| far.kind == End::Switch);
        wiring.uniform = switched && links.switches().all(reaches_all);
        Ok(wiring)
    }

    pub fn nodes(&self) -> EndpointId {
        self.nodes.len() as EndpointId
    }

    pub fn address(&self, id: EndpointId) -> Address {
        self.nodes[usize::from(id)].address
    }

    /// Of each of a node's ports.
    pub fn far_ends(&self, id: EndpointId) -> &[FarEnd] {
        &self.nodes[usize::from(id)].far_ends
    }

    /// The other end of its link.
    pub fn far(&self, PortAddress { address, port }: PortAddress) -> PortAddress {
        match &self.places[address as usize] {
            &Place::Node(id) => self.far_ends(id)[usize::from(port)].jack(),
            Place::SwitchPort(own) => own.far_end.jack(),
        }
    }

    pub fn identity(&self, PortAddress { address, port }: PortAddress) -> Identity {
        match &self.places[address as usize] {
            &Place::Node(id) => Identity { end: End::Accelerator, id, port },
            Place::SwitchPort(own) => {
                Identity { end: End::Switch, id: own.chip.name.number() as u16, port: own.number }
            }
        }
    }

    pub fn switches(&self) -> impl Iterator<Item = u32> {
        self.chips.keys().map(|name| name.number())
    }

    /// By port, if there is such a node or switch.
    pub fn jacks(&self, vertex: Vertex) -> Option<Vec<PortAddress>> {
        Some(match vertex {
            Vertex::Node(id) => {
                let Node { address, far_ends, .. } = self.nodes.get(usize::from(id))?;
                (0..far_ends.len() as u16).map(|port| PortAddress { address: *address, port }).collect()
            }
            Vertex::Switch(_) => {
                self.chips.get(&vertex)?.addresses.iter().map(|&address| PortAddress { address, port: 0 }).collect()
            }
        })
    }

    /// The ports that share a station with a switch's port, where so many make one.
    pub fn station(&self, jack: PortAddress, size: usize) -> Vec<PortAddress> {
        let Identity { id, port, .. } = self.identity(jack);
        let all = self.jacks(Vertex::Switch(id.into())).unwrap_or_default();
        all.into_iter().skip(usize::from(port) / size * size).take(size).collect()
    }

    /// The port of `to` at which a unit arrives that leaves `from` by `port`.
    pub fn arrival(&self, from: EndpointId, port: u16, to: EndpointId) -> Option<u16> {
        let mut far = self.far_ends(from)[usize::from(port)].jack();
        while let Place::SwitchPort(SwitchPort { chip, ingress, .. }) = &self.places[far.address as usize] {
            far = self.far(PortAddress {
                address: chip.addresses[usize::from(chip.table.route(*ingress, to, || None)?)],
                port: 0,
            });
        }
        (far.address == self.address(to)).then_some(far.port)
    }

    /// Of all the nodes.
    pub fn ports(&self) -> usize {
        self.nodes.iter().map(|node| node.far_ends.len()).sum()
    }

    /// Whether every port of every node leads to all the others through one switch.
    pub fn is_flat(&self) -> bool {
        self.uniform && self.hops() == 1
    }

    /// In a flat pod, the component of the reducer beside the switch port `port`, which faces node `id`. They
    /// follow the places, in the order of their ports.
    pub fn reducer(&self, id: EndpointId, port: Address) -> Address {
        self.places.len() as Address + port - Address::from(id) - 1
    }

    /// The most switches on any path.
    pub fn hops(&self) -> u8 {
        self.chips.values().map(|chip| chip.table.hops).max().unwrap_or(0)
    }

    /// The ports that lead from one node to another.
    pub fn paths(&self, from: EndpointId, to: EndpointId) -> impl Iterator<Item = u16> {
        self.nodes[usize::from(from)].bundles.iter().flat_map(move |(far, &Bundle { first, count })| {
            let table = self.chips.get(far).map(|chip| &chip.table);
            let leads = move |&lane: &u16| match table {
                Some(table) => table.leads(from, lane, to),
                None => *far == Vertex::Node(to),
            };
            (0..count).filter(leads).map(move |lane| first + lane)
        })
    }

    /// Runs of any divisor of this many ports lead to the same places, and so can share a stack.
    pub fn alike_ports(&self) -> usize {
        // The planes of a regular pod are alike even though each is a bundle of its own.
        let counts = |node: &Node| node.bundles.values().map(|bundle| usize::from(bundle.count)).collect::<Vec<_>>();
        let planes = |node: &Node| node.bundles.keys().map(|far| self.chips[far].table.group).collect::<Vec<_>>();
        if self.uniform && self.nodes.iter().all(|node| planes(node) == planes(&self.nodes[0])) {
            return self.nodes[0].far_ends.len();
        }
        self.nodes.iter().flat_map(counts).fold(0, gcd)
    }
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn wiring(entries: &[&str]) -> Wiring {
        let links = Links::parse(&entries.iter().map(|&entry| entry.to_owned()).collect::<Vec<_>>()).unwrap();
        Wiring::new(&links, links.nodes() as EndpointId, 0).unwrap()
    }

    /// Follows a unit from a node's port, and gives the port at which it arrives and the switches crossed.
    fn follow(wiring: &Wiring, from: EndpointId, port: u16, to: EndpointId, flow: u32) -> (u16, u8) {
        let (mut far, mut hops) = (wiring.far_ends(from)[usize::from(port)], 0);
        while let Place::SwitchPort(SwitchPort { chip, ingress, .. }) = &wiring.places[far.address as usize] {
            let egress = chip.addresses[usize::from(chip.table.route(*ingress, to, || Some(flow)).unwrap())];
            let Place::SwitchPort(egress) = &wiring.places[egress as usize] else { panic!("not a switch port") };
            (far, hops) = (egress.far_end, hops + 1);
        }
        assert_eq!(far.address, wiring.address(to));
        (far.port, hops)
    }

    #[test]
    fn every_path_arrives_and_its_reply_comes_back_to_the_same_port() {
        let cases: [(&[&str], _, _, _); 6] = [
            (&["0-4 to 0-4 x2"], (2, 2), 0, 2),
            (&["0-7 to s0 x4", "0-7 to s1-2 x5", "0-7 to s3 x4"], (18, 18), 1, 18),
            (&["0-4 to s0 x2", "5 to s0 x6", "6 to s0 x4", "0 to 1 x2"], (2, 4), 1, 2),
            (&["0-2 to s0", "3-5 to s1", "s0 to s1 x3"], (1, 1), 2, 1),
            (&["0-1 to s0 x2", "2-3 to s1 x2", "4 to s2 x2", "s0-2 to s3-4 x4"], (2, 2), 3, 2),
            (&["0 to 1", "1 to 2"], (0, 1), 0, 1),
        ];
        for (entries, (fewest, most), hops, alike) in cases {
            let wiring = wiring(entries);
            let (mut counts, mut longest) = (Vec::new(), 0);
            for (from, to) in (0..wiring.nodes()).flat_map(|a| (0..wiring.nodes()).map(move |b| (a, b))) {
                counts.extend((from != to).then(|| wiring.paths(from, to).count()));
                for (port, flow) in wiring.paths(from, to).filter(|_| from != to).zip(0..) {
                    let (arrival, crossed) = follow(&wiring, from, port, to, flow);
                    assert_eq!(follow(&wiring, to, arrival, from, flow + 7), (port, crossed), "{entries:?}");
                    assert_eq!(arrival % alike, port % alike);
                    longest = longest.max(crossed);
                }
            }
            assert_eq!((counts.iter().min(), counts.iter().max()), (Some(&fewest), Some(&most)), "{entries:?}");
            assert_eq!((longest, wiring.hops(), wiring.alike_ports()), (hops, hops, alike.into()), "{entries:?}");
        }
    }

    #[test]
    fn a_node_with_more_links_than_its_peers_uses_them_all() {
        let wiring = wiring(&["0-2 to s0 x2", "3 to s0 x6"]);
        assert_eq!((0..3).flat_map(|to| wiring.paths(3, to)).collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5]);
        let wiring = self::wiring(&["0 to s0 x8", "1-2 to s0 x2", "3 to s0 x4"]);
        assert_eq!((1..4).flat_map(|to| wiring.paths(0, to)).collect::<Vec<_>>(), [0, 1, 2, 3, 4, 5, 6, 7]);
    }
}
