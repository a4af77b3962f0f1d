//! The ports by which one node reaches the others, and the port that each transaction takes.

use std::collections::BTreeSet;
use std::sync::Arc;

use flitwise_base::support::PeerMap;
use flitwise_base::transaction::EndpointId;
use flitwise_protocol::{Order, Segmentation};

use crate::load_balancing::{LoadBalancer, PortChoice};
use crate::ordering::order_over_ports;
use crate::pod::wiring::Wiring;

/// A port of a node, given as a stack and the port's number within that stack.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub stack: u16,
    pub port: u8,
}

/// The paths from one node to the others.
pub struct Paths {
    table: PathTable,
    balancer: LoadBalancer,
    ports_per_stack: usize,
}

/// The ports that one node may use for each target.
struct PathTable {
    source: EndpointId,
    wiring: Arc<Wiring>,
    /// All of the node's ports, in order.
    all: Vec<Path>,
    /// The usable ports of each target, filled in when first needed. `None` if every port may be used for every target.
    by_target: Option<PeerMap<Vec<Path>>>,
    /// The nearest of the usable ports of each target, filled in when first needed.
    nearest_by_target: PeerMap<Vec<Path>>,
    /// Pairs of a target and a port that is not to be used for that target while another port leads there.
    avoided: BTreeSet<(EndpointId, u16)>,
}

impl PathTable {
    #[inline(always)]
    fn usable(&mut self, target: EndpointId) -> &[Path] {
        let Some(by_target) = &mut self.by_target else { return &self.all };
        let paths = by_target.entry(target);
        if paths.is_empty() {
            std::hint::cold_path();
            let ports = usable_ports(&self.wiring, &self.avoided, self.source, target);
            paths.extend(ports.into_iter().map(|port| self.all[usize::from(port)]));
        }
        paths
    }

    #[inline(never)]
    fn nearest(&mut self, target: EndpointId) -> &[Path] {
        let paths = self.nearest_by_target.entry(target);
        if paths.is_empty() {
            let mut ports = usable_ports(&self.wiring, &self.avoided, self.source, target);
            self.wiring.network.keep_nearest_ports(self.source.into(), &mut ports);
            paths.extend(ports.into_iter().map(|port| self.all[usize::from(port)]));
        }
        paths
    }
}

/// Lists the ports that lead to a target and are not avoided, or all that lead there if every one is.
fn usable_ports(
    wiring: &Wiring,
    avoided: &BTreeSet<(EndpointId, u16)>,
    source: EndpointId,
    target: EndpointId,
) -> Vec<u16> {
    let (avoided, preferred): (Vec<u16>, Vec<u16>) =
        wiring.paths(source, target).partition(|&port| avoided.contains(&(target, port)));
    if preferred.is_empty() { avoided } else { preferred }
}

/// The path that has been chosen for a transaction.
pub struct Choice {
    pub path: Path,
    port: PortChoice,
}

impl Paths {
    pub fn new(source: EndpointId, wiring: &Arc<Wiring>, ports_per_stack: usize) -> Self {
        let path = |port: usize| Path { stack: (port / ports_per_stack) as u16, port: (port % ports_per_stack) as u8 };
        let table = PathTable {
            source,
            wiring: Arc::clone(wiring),
            all: (0..wiring.far_ends(source).len()).map(path).collect(),
            by_target: (!wiring.uniform).then(PeerMap::default),
            nearest_by_target: PeerMap::default(),
            avoided: BTreeSet::new(),
        };
        Self { table, balancer: LoadBalancer::new(source), ports_per_stack }
    }

    /// Replaces the set of (target, port) pairs that are not to be used while another port leads to that target.
    pub fn avoid(&mut self, avoided: BTreeSet<(EndpointId, u16)>) {
        let all_are_usable = self.table.wiring.uniform && avoided.is_empty();
        self.table.by_target = (!all_are_usable).then(PeerMap::default);
        self.table.nearest_by_target = PeerMap::default();
        self.table.avoided = avoided;
    }

    /// Returns the order that requests to `target` keep. Avoided ports count, since they may be used again at any time.
    pub fn order_to(&mut self, target: EndpointId, segmentation: &Segmentation) -> Order {
        let table = &mut self.table;
        let ports = match table.avoided.is_empty() {
            true => table.usable(target).len(),
            false => table.wiring.paths(table.source, target).count(),
        };
        order_over_ports(segmentation, ports, self.ports_per_stack)
    }

    /// Chooses the path for a transaction to `address` at `target`, among all usable ports or only the nearest.
    #[inline(always)]
    pub fn choose(
        &mut self,
        target: EndpointId,
        segmentation: &Segmentation,
        address: u64,
        uses_nearest_ports: bool,
    ) -> Choice {
        let paths = if uses_nearest_ports { self.table.nearest(target) } else { self.table.usable(target) };
        let port = self.balancer.choose(target, paths.len(), segmentation, address);
        Choice { path: paths[port.index()], port }
    }

    /// Moves the round robin of `target` on, once the last choice has been used.
    pub fn next_turn(&mut self, target: EndpointId) {
        self.balancer.next_turn(target);
    }
}

impl Choice {
    /// Returns whether a later transaction of the same operation takes this path too: see [`PortChoice::comes_again`].
    #[inline(always)]
    pub fn comes_again(&self, segmentation: &Segmentation, address: u64, len: u64, size: u64) -> bool {
        self.port.comes_again(segmentation, address, len, size)
    }
}
