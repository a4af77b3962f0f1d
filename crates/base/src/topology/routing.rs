//! The routing table of a switch.
//!
//! A path crosses one switch, two leaves that are joined, or a leaf, a spine and a leaf. No path passes through a
//! leaf on its way to another switch, so credits cannot wait for one another in a cycle.
//!
//! A response must return to the port that sent its request, and no header names that port. So a node's parallel links
//! to a switch are numbered as *rails*, and a packet that enters on one rail leaves on the rail that is paired with it.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use super::cabling::Cabling;
use super::ids::{NodeId, SwitchId, Vertex};
use super::keys::LINKS;
use crate::config::Diagnostic;
use crate::support::mix;

/// Consecutive ports that lead to one neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bundle {
    pub first: u16,
    pub count: u16,
}

impl Bundle {
    /// Numbers the ports of a node or a switch, and returns them by neighbour.
    pub(super) fn all(cabling: &Cabling, vertex: Vertex) -> BTreeMap<Vertex, Self> {
        let mut bundles = BTreeMap::new();
        let mut first = 0;
        for (far, links) in cabling.neighbours(vertex) {
            let count = links.len() as u16;
            bundles.insert(far, Self { first, count });
            first += count;
        }
        bundles
    }

    pub fn ports(self) -> std::ops::Range<u16> {
        self.first..self.first + self.count
    }
}

/// Where a packet entered a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ingress {
    /// The switch's ports to the node that sent the packet. Between switches, only their count matters.
    pub bundle: Bundle,
    pub rail: u16,
}

impl Ingress {
    /// Returns the rail among the ports to another node that is paired with this one, if there is one.
    ///
    /// Nodes that have fewer rails than a peer use different rails of that peer, in the order of their ports.
    #[inline(always)]
    fn paired_rail(self, egress: Bundle) -> Option<u16> {
        let ingress = self.bundle;
        let paired = match ingress.count.cmp(&egress.count) {
            Ordering::Equal => self.rail,
            Ordering::Less => (self.rail + ingress.first % egress.count) % egress.count,
            Ordering::Greater => (self.rail + ingress.count - egress.first % ingress.count) % ingress.count,
        };
        (paired < egress.count).then_some(paired)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    None,
    /// The destination is in another virtual pod.
    Denied,
    /// The destination is linked to this switch.
    Local(Bundle),
    /// The destination is behind another switch. The number is an index into `RoutingTable::trunk_groups`.
    Trunks(u16),
}

/// Says by which port a switch sends a packet on. A *trunk* is a link between two switches.
#[derive(Clone, Debug)]
pub struct RoutingTable {
    /// The route to each node.
    routes: Vec<Route>,
    /// Sets of equally good trunk ports. Entry i of a set belongs to rail i modulo `rails`.
    trunk_groups: Vec<Vec<u16>>,
    /// How many links each node has to its leaf, if this switch is joined to others, and otherwise 1.
    pub(super) rails: u16,
    /// The most switches on any path that starts at this one.
    pub(super) max_switches: u8,
    /// The lowest-numbered switch of the plane, which is the set of switches that are joined to this one.
    pub(super) plane: SwitchId,
    /// The number of nodes that are linked to the plane.
    pub(super) plane_nodes: u32,
    /// Makes each switch hash flows differently.
    salt: u64,
}

impl RoutingTable {
    /// Makes the table of every switch. The seed chooses their hash functions.
    pub(super) fn all(cabling: &Cabling, node_count: u32, seed: u64) -> Result<BTreeMap<SwitchId, Self>, Diagnostic> {
        let mut tables = BTreeMap::new();
        for switch in cabling.switches() {
            if tables.contains_key(&switch) {
                continue;
            }
            let plane = plane_of(cabling, switch);
            let rails = count_rails(cabling, &plane)?;
            let plane_nodes = plane.iter().map(|&member| nodes_on(cabling, member).count() as u32).sum();
            for &member in &plane {
                let mut table = Self {
                    routes: vec![Route::None; node_count as usize],
                    trunk_groups: Vec::new(),
                    rails,
                    max_switches: 1,
                    plane: switch,
                    plane_nodes,
                    salt: mix(mix(seed) ^ (tables.len() as u64 + 1)),
                };
                table.add_routes(cabling, member, &plane);
                tables.insert(member, table);
            }
        }
        Ok(tables)
    }

    fn add_routes(&mut self, cabling: &Cabling, switch: SwitchId, plane: &BTreeSet<SwitchId>) {
        let bundles = Bundle::all(cabling, switch.into());
        let spines: Vec<SwitchId> =
            trunks_of(cabling, switch).map(|(far, _)| far).filter(|&far| !cabling.is_leaf(far)).collect();
        for &leaf in plane.iter().filter(|&&leaf| leaf != switch && cabling.is_leaf(leaf)) {
            let direct = bundles.get(&leaf.into());
            let ports: Vec<u16> = match direct {
                Some(bundle) => bundle.ports().collect(),
                None => {
                    let shared_spines = spines.iter().filter(|&&spine| cabling.are_joined(leaf, spine));
                    shared_spines.flat_map(|&spine| bundles[&spine.into()].ports()).collect()
                }
            };
            if ports.is_empty() {
                continue;
            }
            if cabling.is_leaf(switch) {
                self.max_switches = self.max_switches.max(if direct.is_some() { 2 } else { 3 });
            }
            let group = self.add_trunk_group(ports);
            for (node, _) in nodes_on(cabling, leaf) {
                self.routes[node.index()] = Route::Trunks(group);
            }
        }
        for (node, _) in nodes_on(cabling, switch) {
            self.routes[node.index()] = Route::Local(bundles[&node.into()]);
        }
    }

    /// Returns the index of a set of trunks. Consecutive destinations mostly have the same set, and share it.
    fn add_trunk_group(&mut self, ports: Vec<u16>) -> u16 {
        if self.trunk_groups.last() != Some(&ports) {
            self.trunk_groups.push(ports);
        }
        self.trunk_groups.len() as u16 - 1
    }

    /// Says whether one rail of a node on this switch leads to another node.
    pub(super) fn leads(&self, from: NodeId, rail: u16, to: NodeId) -> bool {
        let Route::Local(bundle) = self.routes[from.index()] else {
            return false;
        };
        self.route(Ingress { bundle, rail }, to, || None).is_some()
    }

    /// Returns the egress port for a packet, or `None` if the switch must drop it.
    ///
    /// Among equal trunks the switch hashes `flow`, which is equal-cost multi-path routing (ECMP). If the fabric has
    /// no flow label, the destination alone chooses.
    #[inline(always)]
    pub fn route(&self, ingress: Ingress, to: impl Into<NodeId>, flow: impl FnOnce() -> Option<u32>) -> Option<u16> {
        let to = to.into();
        match *self.routes.get(to.index())? {
            Route::Local(ports) => Some(ports.first + ingress.paired_rail(ports)?),
            Route::Trunks(group) => {
                let ports = &self.trunk_groups[usize::from(group)];
                let rails = usize::from(self.rails);
                let choice = flow().map_or(to.index(), |flow| (mix(u64::from(flow) ^ self.salt) >> 32) as usize);
                Some(ports[choice % (ports.len() / rails) * rails + usize::from(ingress.rail)])
            }
            Route::None | Route::Denied => None,
        }
    }

    pub fn denies(&self, to: impl Into<NodeId>) -> bool {
        self.routes.get(to.into().index()) == Some(&Route::Denied)
    }

    /// Lists the nodes that are linked to this switch.
    pub fn locals(&self) -> impl Iterator<Item = NodeId> {
        let routes = (0..).map(NodeId).zip(&self.routes);
        routes.filter(|(_, route)| matches!(route, Route::Local(_))).map(|(node, _)| node)
    }

    /// Returns a copy that drops the packets for some nodes.
    #[must_use]
    pub fn denying(&self, is_denied: impl Fn(NodeId) -> bool) -> Self {
        let mut table = self.clone();
        for (to, route) in (0..).map(NodeId).zip(&mut table.routes) {
            if is_denied(to) {
                *route = Route::Denied;
            }
        }
        table
    }

    /// Returns a copy in which each trunk that no longer `leads` to a node is replaced by a working trunk of the same
    /// rail. Traffic on the working trunks does not move.
    #[must_use]
    pub fn avoiding(&self, leads: impl Fn(u16, NodeId) -> bool) -> Self {
        let mut table = Self { trunk_groups: Vec::new(), ..self.clone() };
        let rails = usize::from(self.rails);
        for (to, route) in (0..).map(NodeId).zip(&self.routes) {
            let Route::Trunks(group) = *route else { continue };
            let ports = &self.trunk_groups[usize::from(group)];
            let mut repaired = ports.clone();
            for (index, port) in repaired.iter_mut().enumerate() {
                if leads(*port, to) {
                    continue;
                }
                let same_rail = ports[index % rails..].iter().copied().step_by(rails);
                let working: Vec<u16> = same_rail.filter(|&other| leads(other, to)).collect();
                if !working.is_empty() {
                    *port = working[index / rails % working.len()];
                }
            }
            table.routes[to.index()] = Route::Trunks(table.add_trunk_group(repaired));
        }
        table
    }
}

/// Lists the nodes that are linked to a switch, each with the number of its links.
fn nodes_on(cabling: &Cabling, switch: SwitchId) -> impl Iterator<Item = (NodeId, usize)> {
    cabling.neighbours(switch).map_while(|(far, links)| Some((far.node()?, links.len())))
}

/// Lists the switches that are linked to a switch, each with the number of its links.
fn trunks_of(cabling: &Cabling, switch: SwitchId) -> impl Iterator<Item = (SwitchId, usize)> {
    cabling.neighbours(switch).filter_map(|(far, links)| Some((far.switch()?, links.len())))
}

/// Returns a switch and all those that it is joined to, directly or through others.
fn plane_of(cabling: &Cabling, switch: SwitchId) -> BTreeSet<SwitchId> {
    let mut plane = BTreeSet::from([switch]);
    let mut unvisited = vec![switch];
    while let Some(next) = unvisited.pop() {
        for (far, _) in trunks_of(cabling, next) {
            if plane.insert(far) {
                unvisited.push(far);
            }
        }
    }
    plane
}

/// Returns the number of rails of a plane. A packet does not name its rail, so each rail needs trunks of its own.
fn count_rails(cabling: &Cabling, plane: &BTreeSet<SwitchId>) -> Result<u16, Diagnostic> {
    if plane.len() == 1 {
        return Ok(1);
    }
    let rails = count_links_of_each_node(cabling, plane)?;
    for &switch in plane {
        for (far, count) in trunks_of(cabling, switch) {
            if !cabling.is_leaf(switch) && !cabling.is_leaf(far) {
                let cause =
                    format!("{switch} and {far} are joined and neither has an accelerator, which is a third tier");
                return Err(LINKS.error(cause, "use two tiers at most"));
            }
            if !count.is_multiple_of(rails) {
                let cause = format!("each accelerator has {rails} links, and {switch} and {far} are joined by {count}");
                return Err(LINKS.error(cause, format!("join them by a multiple of {rails}")));
            }
        }
    }
    Ok(rails as u16)
}

/// Checks that each node is linked to one switch of a plane, and all by the same number of links. Returns that number.
fn count_links_of_each_node(cabling: &Cabling, plane: &BTreeSet<SwitchId>) -> Result<usize, Diagnostic> {
    let mut leaf_of = BTreeMap::new();
    let mut first = None;
    for &switch in plane {
        for (node, count) in nodes_on(cabling, switch) {
            if let Some(other) = leaf_of.insert(node, switch) {
                let cause = format!("{node} is linked to both {other} and {switch}, which are joined");
                let remedy = "give each of its switches a separate plane, so that a response returns to the port that \
                              sent its request";
                return Err(LINKS.error(cause, remedy));
            }
            let (first_node, first_count) = *first.get_or_insert((node, count));
            if count != first_count {
                let cause = format!("on joined switches, {first_node} has {first_count} links and {node} has {count}");
                return Err(LINKS.error(cause, "give them the same number"));
            }
        }
    }
    Ok(first.map_or(1, |(_, count)| count))
}
