//! Reads the geometry of a whole pod from its network.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::topology::{Network, PortId, SwitchId, Vertex};

use super::geometry::{Attachment, Geometry, Leaf, Links, Member, Plane};
use super::transport::TrunkChoice;

/// Returns the links that a port is built of, or `None` if the port is down.
type PortLinks<'a> = &'a dyn Fn(PortId) -> Option<Links>;

/// The wiring of one plane. Planes that are equal in this become copies of one [`Plane`].
#[derive(Default, PartialEq, Eq, PartialOrd, Ord)]
struct PlaneWiring {
    leaves: Vec<Leaf>,
    /// The nodes that have a working link to the plane.
    nodes: Vec<LinkedNode>,
    /// The number of nodes that are cabled to the plane.
    node_count: u32,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct LinkedNode {
    node: usize,
    leaf: u32,
    links: Links,
}

impl Geometry {
    /// Describes all the nodes of a network. `is_pinned` says whether all traffic to one peer keeps to one link.
    pub fn of_network(network: &Network, port_links: PortLinks, is_pinned: bool, trunk_choice: TrunkChoice) -> Self {
        let mut geometry = Self { members: Vec::new(), planes: Vec::new() };
        for node in network.nodes() {
            let mut member = Member::default();
            let direct_ports = network.ports_of(node).filter(|&port| network.far(port).vertex.node().is_some());
            for (far, links) in links_by_neighbour(network, direct_ports, port_links) {
                member.neighbours.extend(far.node().map(|neighbour| (neighbour.0, links)));
            }
            geometry.members.push(member);
        }

        let mut known_planes: BTreeMap<PlaneWiring, usize> = BTreeMap::new();
        for switches in planes(network) {
            let mut wiring = PlaneWiring::new(network, &switches, port_links);
            if trunk_choice == TrunkChoice::Destination {
                wiring.remove_idle_trunks();
            }
            if let Some(&plane) = known_planes.get(&wiring) {
                geometry.planes[plane].copies += 1;
                continue;
            }
            let plane = geometry.planes.len();
            for &LinkedNode { node, leaf, links } in &wiring.nodes {
                geometry.members[node].attachments.push(Attachment { plane: plane as u32, leaf, links });
            }
            geometry.planes.push(Plane { copies: 1, nodes: wiring.node_count, leaves: wiring.leaves.clone() });
            known_planes.insert(wiring, plane);
        }
        if is_pinned {
            geometry.pin(network.is_uniform());
        }
        geometry
    }

    /// A pair takes the link whose index is the sum of their ids, modulo the number of links between them. Where that
    /// number is the same for all pairs, only the remainder of an id matters, and more groups are then alike.
    fn pin(&mut self, every_link_reaches_every_node: bool) {
        let planes = &self.planes;
        let link_count = |member: &Member| -> u32 {
            member.attachments.iter().map(|each| planes[each.plane as usize].copies * each.links.count).sum()
        };
        let links = link_count(&self.members[0]);
        let are_alike = every_link_reaches_every_node && self.members.iter().all(|member| link_count(member) == links);
        for (id, member) in (0..).zip(&mut self.members) {
            member.pinning_id = Some(if are_alike { id % links.max(1) } else { id });
        }
    }
}

impl PlaneWiring {
    fn new(network: &Network, switches: &BTreeSet<SwitchId>, port_links: PortLinks) -> Self {
        let is_leaf = |&switch: &SwitchId| network.far(switch.port(0)).vertex.node().is_some();
        let (leaves, spines): (Vec<SwitchId>, Vec<SwitchId>) = switches.iter().copied().partition(is_leaf);
        let node_count = leaves.first().map_or(0, |&leaf| network.plane_nodes(leaf));
        let mut wiring = Self { node_count, ..Self::default() };
        for (number, &switch) in (0..).zip(&leaves) {
            let mut leaf = Leaf::default();
            for (far, links) in links_by_neighbour(network, network.ports_of(switch), port_links) {
                match far {
                    Vertex::Node(node) => {
                        leaf.nodes += 1;
                        wiring.nodes.push(LinkedNode { node: node.index(), leaf: number, links });
                    }
                    Vertex::Switch(far) => {
                        if let Ok(neighbour) = leaves.binary_search(&far) {
                            leaf.neighbours.push((neighbour as u32, links));
                        } else if let Ok(spine) = spines.binary_search(&far) {
                            leaf.spines.push(spine as u32);
                            leaf.uplinks = Some(leaf.uplinks.map_or(links, |others| others.and(links)));
                        }
                    }
                }
            }
            wiring.leaves.push(leaf);
        }
        wiring
    }

    /// Where the destination's id alone chooses among trunks, the nodes of a leaf may have ids that leave some unused.
    fn remove_idle_trunks(&mut self) {
        let rails = self.nodes.iter().map(|node| node.links.count).max().unwrap_or(1);
        let mut ids = vec![Vec::new(); self.leaves.len()];
        for node in &self.nodes {
            ids[node.leaf as usize].push(node.node as u32);
        }
        let keep_used = |trunks: &mut Links, destination_leaf: usize| {
            let choices = (trunks.count / rails).max(1);
            let used: BTreeSet<u32> = ids[destination_leaf].iter().map(|id| id % choices).collect();
            trunks.count = trunks.count.min(rails * used.len().max(1) as u32);
        };
        for (number, leaf) in self.leaves.iter_mut().enumerate() {
            if let Some(uplinks) = &mut leaf.uplinks {
                keep_used(uplinks, number);
            }
            for (neighbour, trunks) in &mut leaf.neighbours {
                keep_used(trunks, *neighbour as usize);
            }
        }
    }
}

/// Gathers the working links of some of a device's ports by the neighbour that they lead to, in ascending order.
fn links_by_neighbour(
    network: &Network,
    ports: impl Iterator<Item = PortId>,
    port_links: PortLinks,
) -> Vec<(Vertex, Links)> {
    let mut neighbours: Vec<(Vertex, Links)> = Vec::new();
    for port in ports {
        let Some(links) = port_links(port) else { continue };
        let far = network.far(port).vertex;
        match neighbours.last_mut() {
            Some((last, others)) if *last == far => *others = others.and(links),
            _ => neighbours.push((far, links)),
        }
    }
    neighbours
}

/// Divides the switches into the sets that are joined to one another.
fn planes(network: &Network) -> Vec<BTreeSet<SwitchId>> {
    let mut unvisited: BTreeSet<SwitchId> = network.switches().collect();
    let mut planes = Vec::new();
    while let Some(first) = unvisited.pop_first() {
        let mut plane = BTreeSet::from([first]);
        let mut frontier = vec![first];
        while let Some(switch) = frontier.pop() {
            for far in network.ports_of(switch).filter_map(|port| network.far(port).vertex.switch()) {
                if unvisited.remove(&far) {
                    plane.insert(far);
                    frontier.push(far);
                }
            }
        }
        planes.push(plane);
    }
    planes
}
