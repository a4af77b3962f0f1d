//! The links that a flow takes. Each direction of a cable is a link of its own here.

use std::cmp::Reverse;

use flitwise_base::support::mix;
use flitwise_base::topology::{LinkClassId, Network, NodeId};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{BitRate, Bytes, Picos};
use flitwise_protocol::LoadBalancing;

use super::costs::{Costs, Path};
use super::sharing::{Claim, ClaimKind};
use crate::load_balancing::pinned_port;
use crate::pod::{LinkLoad, PodConfig, PortConfig};

/// The two directions of one cable of a path, by their numbers among the solver's links.
#[derive(Clone, Copy)]
struct Cable {
    towards_target: u32,
    towards_source: u32,
    class: LinkClassId,
}

/// Finds the paths between nodes, and what a flow over them claims of each link.
///
/// A link has the number of the port that sends on it, which is that port's position in the network. After the links
/// comes one more for each node, which stands for its memory.
pub struct Routes<'a> {
    network: &'a Network,
    /// The rate of each class of link.
    link_rates: Vec<BitRate>,
    hashes_paths: bool,
    /// If every flow uses all the ports of a node alike, they count as one link each way. This is how many they are.
    merged_ports: Option<usize>,
    /// Present if memory is slow enough to be the limit.
    memory: Option<MemoryLinks>,
    /// The number of the solver's links, with those that stand for memory.
    pub links: usize,
}

#[derive(Clone, Copy)]
struct MemoryLinks {
    /// The link that stands for the memory of node 0.
    first: u32,
    picos_per_byte: f32,
}

/// The paths from one node to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct PathSet {
    pub paths: usize,
    /// The slowest of the paths that the operation takes. It is spread evenly, so it takes as long as on that one.
    pub path: Path,
}

/// The two ends of a flow, and how it travels between them.
#[derive(Clone, Copy)]
pub struct Route {
    pub from: EndpointId,
    pub to: EndpointId,
    /// Whether the pair keeps to one port.
    pub pinned: bool,
    /// Whether the data travels from `to` back to `from`.
    pub reads: bool,
    pub path_set: PathSet,
}

impl<'a> Routes<'a> {
    pub fn new(pod: &'a PodConfig) -> Self {
        let PortConfig { capabilities, hardware, .. } = pod.main();
        let network = &*pod.wiring.network;
        let nodes = network.node_count() as usize;
        let ports = network.port_count(NodeId(0));
        let is_pinned = capabilities
            .segmentation
            .iter()
            .any(|segmentation| segmentation.load_balancing == LoadBalancing::Destination);
        let has_like_ports = network.interchangeable_ports() == ports && pod.classes().len() == 1;
        let can_merge = network.is_flat() && has_like_ports && !is_pinned;
        let links = if can_merge { 2 * nodes } else { 2 * network.links().len() };

        let memory_is_slow = hardware.memory_bandwidth.0 < 2 * hardware.budget.node_rate.0;
        let picos_per_byte = hardware.memory_bandwidth.time_to_send(Bytes(1 << 20)).0 as f32 / (1 << 20) as f32;
        Self {
            network,
            link_rates: pod.classes().iter().map(|port| port.capabilities.coding.rate).collect(),
            hashes_paths: capabilities.hashes_paths,
            merged_ports: can_merge.then_some(ports),
            memory: memory_is_slow.then_some(MemoryLinks { first: links as u32, picos_per_byte }),
            links: links + nodes,
        }
    }

    /// Finds the paths from one node to another, or to the switch if both are the same node.
    ///
    /// If the paths can differ, `taken` is given their number. It returns the indices of those that the operation
    /// takes.
    #[inline]
    pub fn find(
        &self,
        from: EndpointId,
        to: EndpointId,
        pinned: bool,
        taken: impl FnOnce(usize) -> Vec<usize>,
    ) -> PathSet {
        if let Some(paths) = self.merged_ports {
            return PathSet { paths, path: Path { switches: 1, ..Path::default() } };
        }
        let ports = self.ports(from, to, pinned);
        if self.link_rates.len() == 1 {
            return PathSet { paths: ports.len(), path: self.path(from, ports[0], to) };
        }
        let paths = taken(ports.len()).into_iter().map(|index| self.path(from, ports[index], to));
        let slowest = paths.max_by_key(|path| self.slowness(path)).expect("the route has been checked");
        PathSet { paths: ports.len(), path: slowest }
    }

    fn path(&self, from: EndpointId, port: u16, to: EndpointId) -> Path {
        let mut path = Path::default();
        for (index, cable) in self.cables(from, port, to).enumerate() {
            path.links[index] = cable.class;
            path.switches = index as u8;
        }
        path
    }

    /// Ranks paths by their slowest link, and then by the time along their cables.
    fn slowness(&self, path: &Path) -> (Reverse<Option<BitRate>>, Picos) {
        let classes = path.link_classes().iter().map(|class| class.index());
        let rate = classes.clone().map(|class| self.link_rates[class]).min();
        let propagation = classes.map(|class| self.network.classes()[class].propagation().0).sum();
        (Reverse(rate), Picos(propagation))
    }

    /// Summarises how long each link was busy, which `busy` gives in picoseconds.
    pub fn load(&self, busy: &[f64]) -> LinkLoad {
        let busy = &busy[..self.links - self.network.node_count() as usize];
        let top = (0..busy.len()).rev().max_by(|&a, &b| busy[a].total_cmp(&busy[b])).unwrap_or(0);
        let busiest = match self.merged_ports {
            Some(_) if top % 2 == 0 => format!("the way out of accelerator {}", top / 2),
            Some(_) => format!("the way into accelerator {}", top / 2),
            None => {
                let port = self.network.ports_in_locality_order()[top];
                format!("the link from {port} to {}", self.network.far(port))
            }
        };
        let width = self.merged_ports.unwrap_or(1);
        LinkLoad { busy_ns: busy.iter().flat_map(|picos| std::iter::repeat_n(picos / 1e3, width)).collect(), busiest }
    }

    fn ports(&self, from: EndpointId, to: EndpointId, pinned: bool) -> Vec<u16> {
        let ports: Vec<u16> = self.network.paths(from.into(), to.into()).collect();
        if pinned { vec![ports[pinned_port(from, to, ports.len())]] } else { ports }
    }

    /// Lists the cables of the path that leaves `from` by `port`.
    fn cables(&self, from: EndpointId, port: u16, to: EndpointId) -> impl Iterator<Item = Cable> {
        let label = mix(u64::from(from) << 32 | u64::from(to) << 16 | u64::from(port)) as u32;
        let hops = self.network.walk(NodeId::from(from).port(port), to.into(), self.hashes_paths.then_some(label));
        hops.map(|hop| Cable {
            towards_target: self.network.position(hop.from),
            towards_source: self.network.position(hop.to),
            class: hop.class,
        })
    }

    /// Adds what a flow claims of each link. With `members`, the switch copies the flow to each of them.
    #[inline]
    pub fn claim<'c>(
        &self,
        flow: &Route,
        members: Option<&[EndpointId]>,
        costs_of: impl Fn(LinkClassId) -> &'c Costs,
        claims: &mut Vec<Claim>,
    ) {
        let targets = members.unwrap_or(std::slice::from_ref(&flow.to));
        let mut claim_cable = |cable: Cable, is_first| {
            claim_cable(cable, is_first, flow, members.is_some(), costs_of(cable.class), claims)
        };
        if self.merged_ports.is_some() {
            let class = LinkClassId::default();
            let out_of = |node: EndpointId| 2 * u32::from(node);
            let into = |node: EndpointId| 2 * u32::from(node) + 1;
            claim_cable(Cable { towards_target: out_of(flow.from), towards_source: into(flow.from), class }, true);
            for &target in targets {
                claim_cable(Cable { towards_target: into(target), towards_source: out_of(target), class }, false);
            }
        } else {
            for port in self.ports(flow.from, flow.to, flow.pinned) {
                for (index, &target) in targets.iter().enumerate() {
                    // The first cable carries one copy for all the targets.
                    for (hop, cable) in self.cables(flow.from, port, target).enumerate().skip(index.min(1)) {
                        claim_cable(cable, hop == 0);
                    }
                }
            }
        }
        if let Some(MemoryLinks { first, picos_per_byte }) = self.memory {
            for &target in targets {
                claims.push(Claim {
                    link: first + u32::from(target),
                    cost: [picos_per_byte; 2],
                    kind: ClaimKind::Data,
                });
            }
        }
    }
}

/// Adds what one path of a flow claims of both directions of a cable.
#[inline]
fn claim_cable(cable: Cable, is_first: bool, flow: &Route, is_multicast: bool, costs: &Costs, claims: &mut Vec<Claim>) {
    let share = 1.0 / flow.path_set.paths as f32;
    let data_link = if flow.reads { cable.towards_source } else { cable.towards_target };
    let response_link = if flow.reads { cable.towards_target } else { cable.towards_source };
    // A link to a reducer has one peer, whatever it carries, so it never pays the cost of having several.
    let shared_cost = match is_multicast {
        true => costs.pair,
        false if is_first => costs.fan_out,
        false => costs.fan_in,
    };
    claims.push(Claim {
        link: data_link,
        cost: [costs.pair * share, shared_cost * share],
        kind: if is_first && flow.path_set.path.switches > 0 && !flow.reads {
            ClaimKind::Source
        } else {
            ClaimKind::Data
        },
    });
    let [lone_response_cost, shared_response_cost] = costs.response;
    if lone_response_cost > 0.0 {
        let shared_cost = if is_multicast { lone_response_cost } else { shared_response_cost };
        // The responses to atomics are as large as data, and must share a link as data does.
        let is_small = lone_response_cost < costs.pair / 2.0;
        claims.push(Claim {
            link: response_link,
            cost: [lone_response_cost * share, shared_cost * share],
            kind: if is_small { ClaimKind::Responses } else { ClaimKind::Data },
        });
    }
}
