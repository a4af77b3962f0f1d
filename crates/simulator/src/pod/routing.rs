//! A switch's routing table.
//!
//! A path crosses one switch, two that are joined, or a leaf, a spine and a leaf. No path passes through
//! a leaf, so credits can form no cycle. A reply must come back to the port that its request left, so
//! the ports of any two nodes pair off: each keeps its *lane*, its number among the parallel links.

use std::cmp::Ordering;
use std::collections::{BTreeMap, BTreeSet};

use crate::pod::links::{Links, Vertex};
use flitwise_base::support::{Invalid, mix};
use flitwise_base::transaction::EndpointId;

/// Consecutive ports that lead to one neighbour.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Bundle {
    pub first: u16,
    pub count: u16,
}

/// Where a unit came into a switch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ingress {
    /// The switch's ports to the node there. Between switches only their count, the lanes, matters.
    pub bundle: Bundle,
    pub lane: u16,
}

impl Ingress {
    /// The lane that this one pairs with among the ports `to` another node. Nodes with fewer lanes than
    /// a peer take that one's in turn, in the order of their ports.
    #[inline(always)]
    pub fn pair(self, to: Bundle) -> Option<u16> {
        let (own, other) = (self.bundle.count, to.count);
        let paired = match own.cmp(&other) {
            Ordering::Equal => self.lane,
            Ordering::Less => (self.lane + self.bundle.first % other) % other,
            Ordering::Greater => (self.lane + own - to.first % own) % own,
        };
        (paired < other).then_some(paired)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    None,
    /// Its deny bit is set.
    Denied,
    Local(Bundle),
    /// A place in `Table::trunks`.
    Trunks(u16),
}

#[derive(Clone, Debug)]
pub struct Table {
    /// By destination.
    routes: Vec<Route>,
    /// Sets of equally good ports. Entry i of one is in lane i mod `lanes`.
    trunks: Vec<Vec<u16>>,
    /// Links of each node, where this switch is joined to others.
    pub lanes: u16,
    /// The most switches on a path that starts here.
    pub hops: u8,
    /// The first of the switches that this one is joined to, itself included.
    pub group: Vertex,
    salt: u64,
}

pub fn bundles(links: &Links, vertex: Vertex) -> BTreeMap<Vertex, Bundle> {
    let mut next = 0;
    let number = |(far, count): (Vertex, usize)| {
        let first = next;
        next += count as u16;
        (far, Bundle { first, count: count as u16 })
    };
    links.neighbours(vertex).map(number).collect()
}

impl Table {
    /// For every switch. The seed salts their hashes.
    pub fn all(links: &Links, nodes: EndpointId, seed: u64) -> Result<BTreeMap<Vertex, Self>, Invalid> {
        let mut tables = BTreeMap::new();
        for switch in links.switches() {
            if !tables.contains_key(&switch) {
                let group = joined_to(links, switch);
                let lanes = lanes_of(links, &group)?;
                for &member in &group {
                    let salt = mix(mix(seed) ^ (tables.len() as u64 + 1));
                    tables.insert(member, Self { salt, ..Self::new(links, member, &group, nodes, lanes) });
                }
            }
        }
        Ok(tables)
    }

    fn new(links: &Links, switch: Vertex, group: &BTreeSet<Vertex>, nodes: EndpointId, lanes: u16) -> Self {
        let (own, is_leaf) = (bundles(links, switch), links.is_leaf(switch));
        let (routes, first) = (vec![Route::None; nodes.into()], group.first().copied().unwrap_or(switch));
        let mut table = Self { routes, trunks: Vec::new(), lanes, hops: 1, group: first, salt: 0 };
        let spines: Vec<_> = own.iter().filter(|(far, _)| group.contains(far) && !links.is_leaf(**far)).collect();
        for &leaf in group.iter().filter(|&&leaf| leaf != switch && links.is_leaf(leaf)) {
            let shared = spines.iter().filter(|(spine, _)| links.0[&leaf].contains_key(spine)).map(|(_, up)| **up);
            let (ways, hops) = own.get(&leaf).map_or_else(|| (shared.collect(), 3), |&across| (vec![across], 2));
            let ports: Vec<u16> = ways.iter().flat_map(|way| way.first..way.first + way.count).collect();
            if ports.is_empty() {
                continue;
            }
            table.hops = table.hops.max(if is_leaf { hops } else { 1 });
            if table.trunks.last() != Some(&ports) {
                table.trunks.push(ports);
            }
            let route = Route::Trunks(table.trunks.len() as u16 - 1);
            nodes_on(links, leaf).for_each(|(id, _)| table.routes[usize::from(id)] = route);
        }
        for (id, _) in nodes_on(links, switch) {
            table.routes[usize::from(id)] = Route::Local(own[&Vertex::Node(id)]);
        }
        table
    }

    /// Whether a lane of a node on this switch leads to another node.
    pub fn leads(&self, from: EndpointId, lane: u16, to: EndpointId) -> bool {
        matches!(self.routes[usize::from(from)], Route::Local(bundle) if self.route(Ingress { bundle, lane }, to, || None).is_some())
    }

    /// The egress port. Among trunks it hashes `flow` (ECMP), or without one goes by the destination alone.
    #[inline(always)]
    pub fn route(&self, ingress: Ingress, to: EndpointId, flow: impl FnOnce() -> Option<u32>) -> Option<u16> {
        match *self.routes.get(usize::from(to))? {
            Route::Local(ports) => Some(ports.first + ingress.pair(ports)?),
            Route::Trunks(set) => {
                let (ports, lanes) = (&self.trunks[usize::from(set)], usize::from(self.lanes));
                let choice = flow().map_or(to.into(), |flow| (mix(u64::from(flow) ^ self.salt) >> 32) as usize);
                Some(ports[choice % (ports.len() / lanes) * lanes + usize::from(ingress.lane)])
            }
            Route::None | Route::Denied => None,
        }
    }

    pub fn denies(&self, to: EndpointId) -> bool {
        self.routes.get(usize::from(to)) == Some(&Route::Denied)
    }

    /// The nodes on this switch.
    pub fn locals(&self) -> impl Iterator<Item = EndpointId> {
        (0..).zip(&self.routes).filter(|(_, route)| matches!(route, Route::Local(_))).map(|(id, _)| id)
    }

    pub fn denying(&self, denied: impl Fn(EndpointId) -> bool) -> Self {
        let routes = (0..).zip(&self.routes).map(|(to, &route)| if denied(to) { Route::Denied } else { route });
        Self { routes: routes.collect(), ..self.clone() }
    }

    /// With another trunk of its lane in place of each that no longer `leads` to a node. No other traffic moves.
    pub fn avoiding(&self, leads: impl Fn(u16, EndpointId) -> bool) -> Self {
        let (mut table, lanes) = (Self { trunks: Vec::new(), ..self.clone() }, usize::from(self.lanes));
        for (to, route) in (0..).zip(&mut table.routes) {
            let Route::Trunks(set) = route else { continue };
            let ports = &self.trunks[usize::from(*set)];
            let mend = |(place, &port): (usize, &u16)| {
                if leads(port, to) {
                    return port;
                }
                let others: Vec<u16> =
                    ports[place % lanes..].iter().copied().step_by(lanes).filter(|&port| leads(port, to)).collect();
                others.get(place / lanes % others.len().max(1)).copied().unwrap_or(port)
            };
            let mended: Vec<u16> = ports.iter().enumerate().map(mend).collect();
            if table.trunks.last() != Some(&mended) {
                table.trunks.push(mended);
            }
            *set = table.trunks.len() as u16 - 1;
        }
        table
    }
}

fn nodes_on(links: &Links, switch: Vertex) -> impl Iterator<Item = (EndpointId, usize)> {
    links.neighbours(switch).map_while(|(far, count)| if let Vertex::Node(id) = far { Some((id, count)) } else { None })
}

fn trunks_of(links: &Links, switch: Vertex) -> impl Iterator<Item = (Vertex, usize)> {
    links.neighbours(switch).filter(|(far, _)| matches!(far, Vertex::Switch(_)))
}

fn joined_to(links: &Links, switch: Vertex) -> BTreeSet<Vertex> {
    let (mut group, mut unvisited) = (BTreeSet::from([switch]), vec![switch]);
    while let Some(next) = unvisited.pop() {
        unvisited.extend(trunks_of(links, next).map(|(far, _)| far).filter(|&far| group.insert(far)));
    }
    group
}

/// A packet does not say which lane it is in, so across joined switches each lane needs links of its own.
fn lanes_of(links: &Links, group: &BTreeSet<Vertex>) -> Result<u16, Invalid> {
    let refuse = |cause: String, remedy: String| Err(Invalid::new("pod.links", cause, remedy));
    if group.len() == 1 {
        return Ok(1);
    }
    let (mut homes, mut first) = (BTreeMap::new(), None);
    for (switch, (id, count)) in group.iter().flat_map(|&switch| nodes_on(links, switch).map(move |on| (switch, on))) {
        if let Some(other) = homes.insert(id, switch) {
            let cause = format!("accelerator {id} is linked to both {other} and {switch}, which are joined");
            return refuse(cause, "give each of its switches a separate plane, so that replies find their port".into());
        }
        let (other, lanes) = *first.get_or_insert((id, count));
        if count != lanes {
            let cause =
                format!("on joined switches, accelerator {other} has {lanes} links and accelerator {id} {count}");
            return refuse(cause, "give them the same number".into());
        }
    }
    let lanes = first.map_or(1, |(_, lanes)| lanes);
    for (switch, (far, count)) in group.iter().flat_map(|&switch| trunks_of(links, switch).map(move |up| (switch, up)))
    {
        if !links.is_leaf(switch) && !links.is_leaf(far) {
            let cause = format!("{switch} and {far} are joined and neither has an accelerator, which is a third tier");
            return refuse(cause, "use two tiers at most".into());
        }
        if !count.is_multiple_of(lanes) {
            let cause = format!("each accelerator has {lanes} links, and {switch} and {far} are joined by {count}");
            return refuse(cause, format!("join them by a multiple of {lanes}"));
        }
    }
    Ok(lanes as u16)
}
