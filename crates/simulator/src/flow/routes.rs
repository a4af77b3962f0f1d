//! The links that an operation's requests and responses cross. The choices are those that `flit` makes.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use flitwise_base::topology::{Network, NodeId};
use flitwise_base::transaction::{Access, EndpointId, Op, Operation};
use flitwise_protocol::{Capabilities, ContainmentMode, LoadBalancing, Segmentation};
use smallvec::SmallVec;

use super::costs::{MAX_PATH_LINKS, PathKinds};
use super::links::{Links, Merging};
use super::walker::Walker;
use crate::load_balancing::{LoadBalancer, pinned_port};
use crate::pod::fault::LastingFaults;
use crate::pod::{FaultPlan, PodConfig};

/// An operation of this size takes every path that its pair has.
pub const LARGE_OPERATION: u64 = 1 << 30;
/// Where the path of an access depends on its address, this many addresses stand for those of one port.
const MAX_ADDRESSES_PER_PORT: u64 = 32;
/// Two addresses that are this far apart are in different pages, whatever a fabric takes a page to be.
const FAR_APART: u64 = 1 << 20;

type Ports = SmallVec<[u16; 32]>;

/// One path between two nodes, and the part of an operation that takes it.
#[derive(Clone, Copy, Default, PartialEq)]
pub struct Path {
    /// The links of the requests, from the source on, and those of the responses, from the target on.
    requests: [u32; MAX_PATH_LINKS],
    responses: [u32; MAX_PATH_LINKS],
    hops: u8,
    /// The first of the source's ports that the path stands for.
    port: u16,
    /// The number of the set of tags that the path draws on, and the number of ports that bring tags to that set.
    pub tags: u32,
    pub tag_ports: u16,
    pub share: f32,
}

impl Path {
    #[inline]
    pub fn requests(&self) -> &[u32] {
        &self.requests[..usize::from(self.hops)]
    }

    #[inline]
    pub fn responses(&self) -> &[u32] {
        &self.responses[..usize::from(self.hops)]
    }
}

/// How one operation travels. An operation for a multicast group has its source as its target.
#[derive(Clone, Default)]
pub struct Route {
    pub paths: SmallVec<[Path; 1]>,
    /// The number of the source's ports that lead to the target and work.
    pub ports: usize,
    /// The slowest of the paths. The operation is spread over them without regard to that.
    pub slowest: PathKinds,
}

impl Route {
    /// Says whether one path stands for all the ports, with all their tags.
    #[inline]
    pub fn ports_are_merged(&self) -> bool {
        usize::from(self.paths[0].tag_ports) >= self.ports
    }
}

/// Finds the routes between the nodes of one pod.
pub struct Routes<'a> {
    pod: &'a PodConfig,
    pub network: &'a Network,
    capabilities: &'a Capabilities,
    pub links: Links,
    walker: Walker,
    faults: LastingFaults,
    /// Whether the trunks that an access takes depend on its address, and each trunk is a link of its own.
    has_trunks_by_address: bool,
    merges_ports: bool,
    /// Whether some ports are down, and their stacks send their traffic by other ports.
    has_detours: bool,
}

impl<'a> Routes<'a> {
    /// `spreads_evenly` says that all traffic has enough addresses to use the paths that it may take alike.
    pub fn new(pod: &'a PodConfig, plan: &FaultPlan, spreads_evenly: bool) -> Self {
        let network = &*pod.wiring.network;
        let capabilities = &pod.main().capabilities;
        let faults = LastingFaults::of(plan, pod);
        let is_pinned = |segmentation: &Segmentation| segmentation.load_balancing == LoadBalancing::Destination;
        let has_cut_stacks = capabilities.ports_per_stack > 1 && !faults.down.is_empty();
        let has_detours = has_cut_stacks && capabilities.recovery.containment == ContainmentMode::Failover;
        let by_address = labels_depend_on_address(pod);
        let merging = Merging {
            ports: spreads_evenly && !capabilities.segmentation.iter().any(is_pinned) && !has_cut_stacks,
            trunks: spreads_evenly && by_address && has_like_trunks(network, &faults),
        };
        let links = Links::new(network, &faults, merging);
        Self {
            pod,
            network,
            capabilities,
            walker: Walker::new(network, &links, &faults),
            links,
            faults,
            has_trunks_by_address: by_address && !merging.trunks,
            merges_ports: merging.ports && network.is_flat(),
            has_detours,
        }
    }

    pub fn nodes(&self) -> EndpointId {
        self.pod.wiring.nodes()
    }

    /// Says whether a route that works joins two nodes.
    pub fn reaches(&self, from: EndpointId, to: EndpointId) -> bool {
        if self.capabilities.ports_per_stack > 1 {
            return self.ports_between(from, to) > 0;
        }
        self.network.paths(from.into(), to.into()).any(|port| self.works(from, port, to))
    }

    /// Counts the ports of one node that lead to another and work.
    pub fn ports_between(&self, from: EndpointId, to: EndpointId) -> usize {
        self.working_ports(from, to).len()
    }

    /// Returns the route of an operation whose address is counted from the start of the target's memory. The route has
    /// no path if none works.
    #[inline]
    pub fn of_operation(&self, from: EndpointId, operation: &Operation, balancer: &mut LoadBalancer) -> Route {
        let &Operation { target: to, address, size, .. } = operation;
        if self.links.has_one_link_per_node && self.faults.down.is_empty() {
            let [out_of_source, into_source] = self.links.of_node(from);
            let [out_of_target, into_target] = self.links.of_node(to);
            let ports = self.links.get(out_of_source).width as usize;
            let path = Path {
                requests: [out_of_source, into_target, 0, 0],
                responses: [out_of_target, into_source, 0, 0],
                hops: 2,
                port: 0,
                tags: out_of_source,
                tag_ports: ports as u16,
                share: 1.0,
            };
            return Route { slowest: self.kinds(&path), paths: SmallVec::from_buf([path]), ports };
        }
        let segmentation = self.segmentation(operation);
        let ports = self.usable_ports(from, operation);
        let mut route = Route { ports: ports.len(), ..Route::default() };
        let lines = segmentation.lines(address, size);
        let taken = lines.min(ports.len() as u64);
        let first = if taken < ports.len() as u64 {
            balancer.choose_for_lines(to, ports.len(), segmentation, address, lines)
        } else {
            0
        };
        for turn in 0..taken {
            let port = ports[(first + turn as usize) % ports.len()];
            let working = self.ports_for_detours(from, port, to);
            let depends_on_address = self.has_trunks_by_address || working.is_some();
            let samples = if depends_on_address { (lines / taken).min(MAX_ADDRESSES_PER_PORT) } else { 1 };
            for sample in 0..samples {
                let address = address + size / (taken * samples) * (sample * taken + turn);
                let port = self.detour(port, to, address, working);
                let labels = self.labels(from, operation, address);
                self.add_path(&mut route, from, port, to, labels, 1.0 / (taken * samples) as f32);
            }
        }
        self.note_slowest(&mut route);
        route
    }

    /// Returns the route of many operations that only ever access these lines of addresses.
    pub fn of_lines(&self, from: EndpointId, operation: &Operation, lines: &[u64]) -> Route {
        let to = operation.target;
        let segmentation = self.segmentation(operation);
        let ports = self.usable_ports(from, operation);
        let mut balancer = LoadBalancer::new(from);
        let mut counts = BTreeMap::new();
        let turns = if segmentation.load_balancing == LoadBalancing::Transaction { ports.len() } else { 1 };
        for &address in lines.iter().filter(|_| !ports.is_empty()) {
            for _ in 0..turns {
                let port = ports[balancer.choose_for_lines(to, ports.len(), segmentation, address, 1)];
                let working = self.ports_for_detours(from, port, to);
                let port = self.detour(port, to, address, working);
                *counts.entry((port, self.labels(from, operation, address))).or_insert(0) += 1;
            }
        }
        let mut route = Route { ports: ports.len(), ..Route::default() };
        for ((port, labels), count) in counts {
            let share = count as f32 / (turns * lines.len()) as f32;
            route.paths.push(Path { share, ..self.path(from, port, to, labels) });
        }
        self.note_slowest(&mut route);
        route
    }

    /// Returns the part of a multicast's `path` that leads to one member of its group.
    #[inline]
    pub fn to_member(&self, path: &Path, member: EndpointId) -> Path {
        let mut branch = *path;
        if self.links.has_one_link_per_node {
            [branch.responses[0], branch.requests[1]] = self.links.of_node(member);
            return branch;
        }
        let port = NodeId::from(member).port(path.port);
        branch.requests[1] = self.links.sending(self.network, self.network.far(port));
        branch.responses[0] = self.links.sending(self.network, port);
        branch
    }

    /// Says whether any two of `members` have a path between them that crosses a trunk.
    pub fn crosses_trunk(&self, members: &[EndpointId]) -> bool {
        let crosses = |from: EndpointId, to: EndpointId| {
            let is_long = |&port: &u16| self.walker.walk(self.position(from, port), to, None).count() > 2;
            from != to && self.working_ports(from, to).iter().any(is_long)
        };
        self.pod.wiring.hops() > 1 && members.iter().any(|&from| members.iter().any(|&to| crosses(from, to)))
    }

    #[inline]
    fn segmentation(&self, operation: &Operation) -> &Segmentation {
        &self.capabilities.segmentation[operation.engine as usize]
    }

    #[inline]
    fn labels(&self, from: EndpointId, operation: &Operation, address: u64) -> Option<[u32; 2]> {
        if self.pod.wiring.uniform && self.merges_ports {
            return None;
        }
        let access =
            Access { engine: operation.engine, ..Access::new(operation.op, from, operation.target, 0, address, 0) };
        self.pod.main().fabric.flow_labels(&access)
    }

    fn usable_ports(&self, from: EndpointId, operation: &Operation) -> Ports {
        let to = operation.target;
        let ports = self.working_ports(from, to);
        if operation.uses_nearest_ports {
            let mut nearest = ports.to_vec();
            self.network.keep_nearest_ports(from.into(), &mut nearest);
            return nearest.into();
        }
        if self.segmentation(operation).load_balancing == LoadBalancing::Destination && !ports.is_empty() {
            return Ports::from_slice(&[ports[pinned_port(from, to, ports.len())]]);
        }
        ports
    }

    /// Lists the ports of `from` that are given its traffic for `to`. A port that is down is among them if others
    /// take over its traffic.
    fn working_ports(&self, from: EndpointId, to: EndpointId) -> Ports {
        let all: Ports = if self.pod.wiring.uniform {
            (0..self.network.port_count(NodeId::from(from)) as u16).collect()
        } else {
            self.network.paths(from.into(), to.into()).collect()
        };
        if self.faults.down.is_empty() {
            return all;
        }
        let mut ports = Ports::new();
        for stack in all.chunks(self.capabilities.ports_per_stack) {
            let working: Ports = stack.iter().copied().filter(|&port| self.works(from, port, to)).collect();
            if self.has_detours && !working.is_empty() {
                ports.extend_from_slice(stack);
            } else if working.len() == stack.len() || !self.capabilities.picks_port {
                ports.extend(working);
            }
        }
        ports
    }

    /// If a port needs a detour to reach `to`, returns a bit for each port of its stack that needs none.
    #[inline]
    fn ports_for_detours(&self, from: EndpointId, port: u16, to: EndpointId) -> Option<u128> {
        if !self.has_detours || self.works(from, port, to) {
            return None;
        }
        let ports = self.capabilities.ports_per_stack as u16;
        let working = (0..ports).filter(|index| self.works(from, port - port % ports + index, to));
        Some(working.fold(0, |bits, index| bits | 1 << index))
    }

    /// Returns the port that takes an access in place of `port`, given what `ports_for_detours` says of that.
    #[inline]
    fn detour(&self, port: u16, to: EndpointId, address: u64, working: Option<u128>) -> u16 {
        let Some(working) = working else { return port };
        let index = self.pod.main().fabric.detour(to, address, working).expect("the stack has a port that works");
        port - port % self.capabilities.ports_per_stack as u16 + u16::from(index)
    }

    /// Says whether the links are up on the way from a port to a node, and on the way back.
    fn works(&self, from: EndpointId, port: u16, to: EndpointId) -> bool {
        let end = self.walker.arrival(self.position(from, port), to);
        end.is_some_and(|end| self.faults.rerouted.is_empty() || self.walker.arrival(end, from).is_some())
    }

    #[inline]
    fn position(&self, node: EndpointId, port: u16) -> u32 {
        self.network.position(NodeId::from(node).port(port))
    }

    #[inline]
    fn path(&self, from: EndpointId, port: u16, to: EndpointId, labels: Option<[u32; 2]>) -> Path {
        let Self { network, links, .. } = self;
        let start = NodeId::from(from).port(port);
        let mut path = Path { port, ..Path::default() };
        let mut end = network.position(start);
        for (link, hop) in path.requests.iter_mut().zip(self.walker.walk(end, to, labels.map(|[request, _]| request))) {
            *link = hop.link;
            path.hops += 1;
            end = hop.far_port;
        }
        for (link, hop) in path.responses.iter_mut().zip(self.walker.walk(end, from, labels.map(|[_, back]| back))) {
            *link = hop.link;
        }
        if self.merges_ports {
            path.tags = path.requests[0];
            path.tag_ports = links.get(path.tags).width as u16;
        } else {
            // The links of one port share their tags, and so do the ports of one stack.
            let at_port = &self.pod.of_class(links.kinds[links.get(path.requests[0]).kind.index()].class).capabilities;
            path.tag_ports = at_port.links_per_stack() as u16;
            path.tags = links.sending(network, NodeId::from(from).port(port - port % path.tag_ports));
        }
        path
    }

    /// Adds `share` of an operation to the path that leaves by `port`.
    fn add_path(
        &self,
        route: &mut Route,
        from: EndpointId,
        port: u16,
        to: EndpointId,
        labels: Option<[u32; 2]>,
        share: f32,
    ) {
        if self.merges_ports {
            let link = self.links.sending(self.network, NodeId::from(from).port(port));
            if let Some(known) = route.paths.iter_mut().find(|known| known.requests[0] == link) {
                known.share += share;
                return;
            }
        }
        let path = Path { share, ..self.path(from, port, to, labels) };
        let is_same = |known: &&mut Path| known.requests == path.requests && known.responses == path.responses;
        match route.paths.iter_mut().find(is_same) {
            Some(known) => known.share += share,
            None => route.paths.push(path),
        }
    }

    #[inline]
    fn kinds(&self, path: &Path) -> PathKinds {
        let mut kinds = PathKinds { switches: path.hops - 1, ..PathKinds::default() };
        for (kind, &link) in kinds.links.iter_mut().zip(path.requests()) {
            *kind = self.links.get(link).kind;
        }
        kinds
    }

    /// Ranks the paths by their slowest link, and then by the time along their cables.
    fn note_slowest(&self, route: &mut Route) {
        let slowness = |path: &PathKinds| {
            let mut rate = u64::MAX;
            let mut propagation = 0;
            for kind in path.kinds().iter().map(|kind| self.links.kinds[kind.index()]) {
                let port = self.pod.of_class(kind.class);
                let share = kind.impairment.clock.unwrap_or(1.0) / kind.impairment.width_divisor.unwrap_or(1) as f64;
                rate = rate.min((port.capabilities.coding.rate.0 as f64 * share) as u64);
                propagation += port.hardware.propagation.0;
            }
            (Reverse(rate), propagation, path.links)
        };
        if let [only] = &route.paths[..] {
            route.slowest = self.kinds(only);
            return;
        }
        let kinds = route.paths.iter().map(|path| self.kinds(path));
        route.slowest = kinds.max_by_key(slowness).unwrap_or_default();
    }
}

/// Says whether the trunks that an access takes can depend on its address.
pub fn labels_depend_on_address(pod: &PodConfig) -> bool {
    let labels = |page: u64| pod.main().fabric.flow_labels(&Access::new(Op::Write, 0, 1, 0, page * FAR_APART, 0));
    pod.wiring.hops() > 1 && (1..4).any(|page| labels(page) != labels(0))
}

/// Says whether all trunks are sound and of one class, and each leaf has equally many to each of its spines.
fn has_like_trunks(network: &Network, faults: &LastingFaults) -> bool {
    let mut counts = BTreeMap::new();
    let mut classes = BTreeMap::new();
    for link in network.links().iter().filter(|link| link.ends.iter().all(|end| end.vertex.switch().is_some())) {
        let id = network.link_at(link.ends[0]);
        if faults.down.contains(&id) || faults.impaired.contains_key(&id) {
            return false;
        }
        *counts.entry(link.ends.map(|end| end.vertex)).or_insert(0) += 1;
        classes.insert(link.class, ());
    }
    let mut counts = counts.into_values();
    let first = counts.next();
    classes.len() == 1 && counts.all(|count| Some(count) == first)
}
