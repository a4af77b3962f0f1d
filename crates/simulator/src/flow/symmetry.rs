//! Finds the nodes and the links that do the same things at the same times, so that one of each set can stand for all.
//!
//! It refines colours. Each node starts with the signature of its role, and each link with its kind. In each round a
//! node's colour takes in those of its peers and of the links to them, and a link's colour those of the nodes that use
//! it. Once no set splits any more, the members of a set cannot be told apart by anything that reaches them.

use std::hash::{BuildHasher, Hash};

use flitwise_base::support::mix;
use flitwise_base::transaction::{EndpointId, Engine, Folding, Op, Operation, Role};
use foldhash::HashMap;
use foldhash::quality::FixedState;

use super::routes::{LARGE_OPERATION, Route, Routes};
use crate::load_balancing::LoadBalancer;

/// A workload whose pairs cross more links than this in all is not folded, since finding out would take too long.
const MAX_LINK_USES: usize = 1 << 23;

/// The nodes and the links of a run, divided into sets that behave alike.
pub struct Symmetry {
    pub nodes: Folding,
    links: Vec<LinkSet>,
}

#[derive(Clone, Copy)]
struct LinkSet {
    representative: u32,
    size: u32,
}

/// A link as one source's traffic meets it in a folded run.
#[derive(Clone, Copy)]
pub struct FoldedLink {
    /// The link that is simulated in its place.
    pub link: u32,
    /// The number of sources like this one whose traffic the link carries.
    pub sources: f32,
}

impl Symmetry {
    /// Returns the symmetry in which every node and link is a set of its own.
    pub fn none(routes: &Routes) -> Self {
        let links = (0..routes.links.count() as u32).map(|link| LinkSet { representative: link, size: 1 });
        Self { nodes: Folding::none(routes.nodes()), links: links.collect() }
    }

    /// Finds the symmetry of a workload on a pod. `roles` has the role of each of the first nodes.
    pub fn find(routes: &Routes, roles: &[Role]) -> Self {
        let Some(link_uses) = link_uses(routes, roles) else { return Self::none(routes) };
        let mut colours = Colours::new(routes, roles);
        let mut sets = colours.count();
        loop {
            colours.refine(roles, &link_uses);
            let more_sets = colours.count();
            if more_sets[0] == colours.nodes.len() {
                return Self::none(routes);
            }
            if more_sets == sets {
                break;
            }
            sets = more_sets;
        }

        let representatives = first_of_each_colour(&colours.nodes);
        let nodes = Folding::new(representatives.iter().map(|&node| node as EndpointId).collect());
        // Otherwise a representative would hear from more senders than its own set has, or from fewer.
        let weight = |node: EndpointId| nodes.weight(nodes.representative(node));
        let has_like_peers =
            |(node, role): (EndpointId, &Role)| role.peers.iter().all(|&to| weight(to) == weight(node));
        if !(0..).zip(roles).all(has_like_peers) {
            return Self::none(routes);
        }

        let representatives = first_of_each_colour(&colours.links);
        let mut sizes = vec![0; representatives.len()];
        for &representative in &representatives {
            sizes[representative as usize] += 1;
        }
        let set = |&representative: &u32| LinkSet { representative, size: sizes[representative as usize] };
        Self { nodes, links: representatives.iter().map(set).collect() }
    }

    #[inline]
    pub fn representative(&self, link: u32) -> u32 {
        self.links[link as usize].representative
    }

    /// Returns how the traffic of a simulated node meets a link.
    #[inline]
    pub fn fold(&self, source: EndpointId, link: u32) -> FoldedLink {
        let LinkSet { representative, size } = self.links[link as usize];
        FoldedLink { link: representative, sources: self.nodes.weight(source) as f32 / size as f32 }
    }
}

fn route_between(routes: &Routes, from: EndpointId, to: EndpointId) -> Route {
    let operation = Operation::new(Op::Write, Engine::Cores, to, 0, LARGE_OPERATION);
    routes.of_operation(from, &operation, &mut LoadBalancer::new(from))
}

/// Lists, for each node, the links that its traffic crosses, peer by peer. Returns `None` if they are too many.
fn link_uses(routes: &Routes, roles: &[Role]) -> Option<Vec<Vec<u32>>> {
    let mut all = Vec::new();
    let mut count = 0;
    for node in 0..routes.nodes() {
        let mut uses = vec![routes.links.memory(node)];
        let peers = roles.get(usize::from(node)).map_or(&[][..], |role| &role.peers);
        // Where each node has one link each way, the colour of a peer stands for those of its links.
        let targets = if routes.links.has_one_link_per_node { &[node][..] } else { peers };
        for &to in targets {
            if to == node && !routes.network.is_flat() {
                continue;
            }
            for path in &route_between(routes, node, to).paths {
                uses.push(path.tags);
                uses.extend(path.requests().iter().chain(path.responses()));
            }
        }
        count += uses.len();
        if count > MAX_LINK_USES {
            return None;
        }
        all.push(uses);
    }
    Some(all)
}

struct Colours {
    nodes: Vec<u64>,
    links: Vec<u64>,
}

impl Colours {
    fn new(routes: &Routes, roles: &[Role]) -> Self {
        let signature = |node: EndpointId| hash(roles.get(usize::from(node)).map(|role| role.signature));
        let mut links = Vec::from_iter(routes.links.cables().iter().map(|link| hash((link.kind, link.width))));
        links.resize(routes.links.count(), 0);
        Self { nodes: (0..routes.nodes()).map(signature).collect(), links }
    }

    /// Counts the colours of the nodes and of the links.
    fn count(&self) -> [usize; 2] {
        [&self.nodes, &self.links].map(|colours| foldhash::HashSet::from_iter(colours).len())
    }

    /// What a node sends counts in its order. What reaches a node or a link is summed, because it has no order.
    fn refine(&mut self, roles: &[Role], link_uses: &[Vec<u32>]) {
        let mut nodes = Vec::from_iter(self.nodes.iter().map(|&colour| mix(colour)));
        let mut links = Vec::from_iter(self.links.iter().map(|&colour| mix(colour)));
        for (node, uses) in link_uses.iter().enumerate() {
            let colour = self.nodes[node];
            let mut outbound = !colour;
            let peers = roles.get(node).map_or(&[][..], |role| &role.peers);
            for (position, &peer) in (1..).zip(peers) {
                let peer = usize::from(peer);
                outbound = mix(outbound ^ self.nodes[peer]);
                nodes[peer] = nodes[peer].wrapping_add(mix(colour.wrapping_add(mix(position))));
            }
            for (position, &link) in (1..).zip(uses) {
                let link = link as usize;
                outbound = mix(outbound ^ self.links[link]);
                links[link] = links[link].wrapping_add(mix(colour.wrapping_add(mix(position))));
            }
            nodes[node] = nodes[node].wrapping_add(mix(outbound));
        }
        *self = Self { nodes, links };
    }
}

/// Returns, for each item, the index of the first that has the same colour.
fn first_of_each_colour(colours: &[u64]) -> Vec<u32> {
    let mut firsts = HashMap::default();
    (0..).zip(colours).map(|(index, colour)| *firsts.entry(colour).or_insert(index)).collect()
}

fn hash(value: impl Hash) -> u64 {
    FixedState::default().hash_one(value)
}
