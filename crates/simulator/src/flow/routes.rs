//! The links that a flow takes. Each direction of a cable is a link.

use super::probes::Costs;
use super::sharing::{Claim, Part};
use crate::pod::wiring::{FarEnd, Place, PortAddress, SwitchPort};
use crate::pod::{LinkLoad, Plan, Wiring};
use flitwise_base::support::mix;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Bytes;
use flitwise_protocol::LoadBalancing;

/// One cable of a path: the link towards the target, and the link back.
type Cable = (u32, u32);

pub struct Routes<'a> {
    wiring: &'a Wiring,
    hashes_paths: bool,
    /// By component: the number of its first link.
    first_links: Vec<u32>,
    /// Set if every flow uses all of a node's ports alike, which then count as one link: how many they are.
    merged: Option<usize>,
    /// If memory can be the limit: the link that stands for node 0's, and the picoseconds of a byte.
    memory: Option<(u32, f32)>,
    pub links: usize,
    /// Of the last way found, path after path.
    cables: Vec<Cable>,
}

/// The paths from one node to another.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Way {
    pub paths: usize,
    /// The switches on each.
    pub hops: u8,
}

impl<'a> Routes<'a> {
    pub fn new(Plan { wiring, capabilities, hardware, .. }: &'a Plan) -> Self {
        let (mut links, ports) = (0, wiring.far_ends(0).len());
        let number = |place: &Place| {
            let own = if let Place::Node(id) = place { wiring.far_ends(*id).len() } else { 1 };
            links += own;
            (links - own) as u32
        };
        let first_links = wiring.places.iter().map(number).collect();
        let pinned =
            capabilities.segmentation.iter().any(|segmentation| segmentation.spreading == LoadBalancing::Destination);
        let merged = (wiring.is_flat() && wiring.alike_ports() == ports && !pinned).then_some(ports);
        let links = if merged.is_some() { 2 * usize::from(wiring.nodes()) } else { links };
        let byte_time = hardware.memory_bandwidth.time_to_send(Bytes(1 << 20)).0 as f32 / (1 << 20) as f32;
        let is_slow = hardware.memory_bandwidth.0 < 2 * hardware.rate.0 * hardware.pod.ports as u64;
        Self {
            wiring,
            hashes_paths: capabilities.hashes_paths,
            first_links,
            merged,
            memory: is_slow.then_some((links as u32, byte_time)),
            links: links + usize::from(wiring.nodes()),
            cables: Vec::new(),
        }
    }

    /// From one node to another, or to the switch if they are the same. `pinned` keeps a pair to one port.
    #[inline]
    pub fn find(&mut self, from: EndpointId, to: EndpointId, pinned: bool) -> Way {
        match self.merged {
            Some(paths) => Way { paths, hops: 1 },
            None => {
                let ports = self.ports(from, to, pinned);
                self.cables.clear();
                self.follow(from, ports[0], to);
                Way { paths: ports.len(), hops: self.cables.len() as u8 - 1 }
            }
        }
    }

    /// What `busy`, the picoseconds of each link, comes to.
    pub fn load(&self, busy: &[f64]) -> LinkLoad {
        let (nodes, width) = (usize::from(self.wiring.nodes()), self.merged.unwrap_or(1));
        let busy = &busy[..self.links - nodes];
        let top = (0..busy.len()).rev().max_by(|&a, &b| busy[a].total_cmp(&busy[b])).unwrap_or(0);
        let busiest = if self.merged.is_some() {
            format!("the way {} accelerator {}", ["out of", "into"][top % 2], top / 2)
        } else {
            let address = self.first_links.partition_point(|&first| first as usize <= top) - 1;
            let jack = PortAddress { address: address as u32, port: (top - self.first_links[address] as usize) as u16 };
            format!("the link from {} to {}", self.wiring.identity(jack), self.wiring.identity(self.wiring.far(jack)))
        };
        LinkLoad { busy_ns: busy.iter().flat_map(|picos| std::iter::repeat_n(picos / 1e3, width)).collect(), busiest }
    }

    fn ports(&self, from: EndpointId, to: EndpointId, pinned: bool) -> Vec<u16> {
        let ports: Vec<u16> = self.wiring.paths(from, to).collect();
        if pinned { vec![ports[usize::from(from + to) % ports.len()]] } else { ports }
    }

    /// Adds the cables of one path.
    fn follow(&mut self, from: EndpointId, port: u16, to: EndpointId) {
        let link = |far: &FarEnd| self.first_links[far.address as usize] + u32::from(far.port);
        let mut out = self.first_links[self.wiring.address(from) as usize] + u32::from(port);
        let mut far = self.wiring.far_ends(from)[usize::from(port)];
        let flow = mix(u64::from(from) << 32 | u64::from(to) << 16 | u64::from(port)) as u32;
        loop {
            self.cables.push((out, link(&far)));
            let Place::SwitchPort(SwitchPort { chip, ingress, .. }) = &self.wiring.places[far.address as usize] else {
                return;
            };
            let egress = chip.table.route(*ingress, to, || self.hashes_paths.then_some(flow));
            let egress = chip.addresses[usize::from(egress.expect("the route has been checked"))] as usize;
            let Place::SwitchPort(wires) = &self.wiring.places[egress] else { return };
            (out, far) = (self.first_links[egress], wires.far_end);
        }
    }

    /// Adds what a flow claims. `reads` sends its data from `to`. With `members`, it goes to each of them by way of
    /// the switch.
    #[inline]
    pub fn claim(&mut self, flow: &Traffic, members: Option<&[EndpointId]>, costs: &Costs, claims: &mut Vec<Claim>) {
        let &Traffic { from, to, pinned, reads, way } = flow;
        let share = 1.0 / way.paths as f32;
        let mut add = |(out, back): Cable, is_first: bool| {
            let (data, answers) = if reads { (back, out) } else { (out, back) };
            // A link to a reducer has one peer, whatever it carries.
            let crowded = if members.is_some() { 0 } else { 1 };
            let cost = [costs.pair, if is_first { costs.fan_out } else { costs.fan_in }];
            claims.push(Claim {
                link: data,
                cost: [cost[0] * share, cost[crowded] * share],
                part: if is_first && way.hops > 0 && !reads { Part::Source } else { Part::Data },
            });
            if costs.back[0] > 0.0 {
                // Those of atomics are as large as data, and must share as data does.
                let cost = [costs.back[0] * share, costs.back[crowded] * share];
                claims.push(Claim {
                    link: answers,
                    cost,
                    part: if costs.back[0] < costs.pair / 2.0 { Part::Responses } else { Part::Data },
                });
            }
        };
        let targets = members.unwrap_or(std::slice::from_ref(&to));
        if self.merged.is_some() {
            add((2 * u32::from(from), 2 * u32::from(from) + 1), true);
            targets.iter().for_each(|&to| add((2 * u32::from(to) + 1, 2 * u32::from(to)), false));
        } else {
            for port in self.ports(from, to, pinned) {
                for (index, &to) in targets.iter().enumerate() {
                    self.cables.clear();
                    self.follow(from, port, to);
                    let cables = self.cables.iter().enumerate().skip(index.min(1));
                    cables.for_each(|(hop, &cable)| add(cable, hop == 0));
                }
            }
        }
        if let Some((first, cost)) = self.memory {
            claims.extend(targets.iter().map(|&to| Claim {
                link: first + u32::from(to),
                cost: [cost; 2],
                part: Part::Data,
            }));
        }
    }
}

/// Who sends to whom, and how.
#[derive(Clone, Copy)]
pub struct Traffic {
    pub from: EndpointId,
    pub to: EndpointId,
    pub pinned: bool,
    pub reads: bool,
    pub way: Way,
}
