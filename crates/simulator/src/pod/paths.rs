//! Which port each transaction takes.

use std::collections::BTreeSet;
use std::sync::Arc;

use crate::pod::wiring::Wiring;
use flitwise_base::support::{PeerMap, mix};
use flitwise_base::transaction::EndpointId;
use flitwise_protocol::{LoadBalancing, Segmentation};

/// A port, as a stack and its number there.
#[derive(Clone, Copy, Debug)]
pub struct Path {
    pub stack: u16,
    pub port: u8,
}

/// The ways from one node to the others.
pub struct Paths {
    routes: Routes,
    ports_per_stack: usize,
    /// By target, where ports are taken in turn. One count for all would keep some targets off some ports.
    turns: PeerMap<Option<u64>>,
    /// Of the targets so far, so that each starts on the next port.
    targets: u64,
}

struct Routes {
    id: EndpointId,
    wiring: Arc<Wiring>,
    /// By port.
    all: Vec<Path>,
    /// Unless every port leads everywhere, those that lead to each peer.
    listed: Option<PeerMap<Vec<Path>>>,
    /// By target, the ports that are left out while there are others.
    avoided: BTreeSet<(EndpointId, u16)>,
}

impl Routes {
    #[inline(always)]
    fn to(&mut self, target: EndpointId) -> &[Path] {
        let Self { id, wiring, all, listed, avoided } = self;
        let Some(listed) = listed else { return all };
        let paths = listed.entry(target);
        if paths.is_empty() {
            std::hint::cold_path();
            let (shunned, open): (Vec<u16>, _) =
                wiring.paths(*id, target).partition(|&port| avoided.contains(&(target, port)));
            paths.extend(if open.is_empty() { shunned } else { open }.into_iter().map(|port| all[usize::from(port)]));
        }
        paths
    }
}

/// Where a transaction goes.
pub struct Choice {
    pub path: Path,
    target: EndpointId,
    line: u64,
    index: u64,
    choices: u64,
}

impl Paths {
    pub fn new(id: EndpointId, wiring: &Arc<Wiring>, ports_per_stack: usize) -> Self {
        let path = |port: usize| Path { stack: (port / ports_per_stack) as u16, port: (port % ports_per_stack) as u8 };
        let all = (0..wiring.far_ends(id).len()).map(path).collect();
        let listed = (!wiring.uniform).then(PeerMap::default);
        let routes = Routes { id, wiring: Arc::clone(wiring), all, listed, avoided: BTreeSet::new() };
        Self { routes, ports_per_stack, turns: PeerMap::default(), targets: 0 }
    }

    pub fn avoid(&mut self, avoided: BTreeSet<(EndpointId, u16)>) {
        self.routes.listed = (!self.routes.wiring.uniform || !avoided.is_empty()).then(PeerMap::default);
        self.routes.avoided = avoided;
    }

    /// With those that are avoided, since they may be taken again at any time.
    pub fn stacks_to(&mut self, target: EndpointId) -> usize {
        let Routes { id, wiring, avoided, .. } = &self.routes;
        let ports = if avoided.is_empty() { self.routes.to(target).len() } else { wiring.paths(*id, target).count() };
        ports.div_ceil(self.ports_per_stack)
    }

    /// By block, each run of as many lines as there are ports uses them all, from a start that is hashed so that no
    /// stride is unlucky. By destination, neighbours take neighbouring ports, at the source and at the target.
    #[inline(always)]
    pub fn choose(&mut self, target: EndpointId, segmentation: &Segmentation, address: u64) -> Choice {
        let Self { routes, turns, targets, .. } = self;
        let (id, paths) = (routes.id, routes.to(target));
        let (line, choices) = (address >> segmentation.line.trailing_zeros(), paths.len() as u64);
        let index = match segmentation.spreading {
            _ if choices == 1 => 0,
            LoadBalancing::Block => {
                let (run, place) = divide(line, choices);
                divide(place + start(target, run), choices).1
            }
            LoadBalancing::Destination => u64::from(id + target) % choices,
            LoadBalancing::Transaction => {
                *turns.entry(target).get_or_insert_with(|| std::mem::replace(targets, *targets + 1)) % choices
            }
        };
        Choice { path: paths[index as usize], target, line, index, choices }
    }

    /// The last choice in turn has been used.
    pub fn next_turn(&mut self, target: EndpointId) {
        self.turns.entry(target).iter_mut().for_each(|turn| *turn += 1);
    }
}

impl Choice {
    /// Whether the rest of an operation of `size` bytes at `address`, after the `len` that were chosen for, takes
    /// the same port again. In turn, that is only likely.
    #[inline(always)]
    pub fn comes_again(&self, segmentation: &Segmentation, address: u64, len: u64, size: u64) -> bool {
        let bits = segmentation.line.trailing_zeros();
        match segmentation.spreading {
            LoadBalancing::Block => (address + len) >> bits == self.line || self.next_line() << bits < address + size,
            LoadBalancing::Destination => true,
            LoadBalancing::Transaction => size - len > (self.choices - 1) * segmentation.block,
        }
    }

    /// The next line that takes the same port.
    #[inline(always)]
    fn next_line(&self) -> u64 {
        let Self { target, line, index, choices, .. } = *self;
        let run = divide(line, choices).0 + 1;
        run * choices + divide(index + choices - divide(start(target, run), choices).1, choices).1
    }
}

#[inline(always)]
fn start(target: EndpointId, run: u64) -> u64 {
    mix(run ^ (u64::from(target) << 54)) >> 32
}

/// Most pods have a power of two of ports, which spares the processor a division.
#[inline(always)]
fn divide(number: u64, by: u64) -> (u64, u64) {
    if by & (by - 1) == 0 { (number >> by.trailing_zeros(), number & (by - 1)) } else { (number / by, number % by) }
}
