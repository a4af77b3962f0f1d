//! The buffers and the operations of one mixture-of-experts layer within a pod.
//!
//! Every rank has the same three regions of memory. The first holds the tokens that it receives, in one buffer for each
//! source rank and local destination. The second holds the results for its own tokens, in one buffer for each
//! destination. The third holds the flags.

use std::ops::Range;
use std::sync::Arc;

use flitwise_base::transaction::{EndpointId, Op, Operation};

use super::routing::{LayerConfig, SendAs};
use crate::token_exchange::{Direction, KernelTimes};

// Fences and flags are counted in phases of their own, which follow those of the two exchanges.
const FENCE_PHASE: u8 = 2;
pub const FLAG_PHASE: u8 = 3;

const FLAG_BYTES: u64 = 8;
/// Flags lie a page apart, so that they do not all take one port.
const PAGE_BYTES: u64 = 4096;

pub struct Layer {
    pub config: LayerConfig,
    ranks: u32,
    destinations: u32,
    /// The number of tokens that each source rank sends across the fabric to each destination, ordered by source.
    token_counts: Vec<u32>,
    /// The number of tokens that each rank's experts are sent, its own included.
    expert_tokens: Vec<u64>,
}

/// The tokens that one source rank has for one destination.
#[derive(Clone, Copy)]
struct Route {
    source: EndpointId,
    destination: u32,
}

pub type Operations = Box<dyn Iterator<Item = Operation> + Send>;

impl Layer {
    /// Routes every token once, to count the tokens of each route. A run draws the same choices again as it goes.
    pub fn new(config: LayerConfig) -> Self {
        let ranks = u32::from(config.context.accelerators);
        let destinations = config.destinations();
        let mut token_counts = vec![0; ranks as usize * destinations as usize];
        let mut expert_tokens = vec![0; ranks as usize];
        let mut of_token = Vec::new();
        for (rank, counts) in (0..).zip(token_counts.chunks_mut(destinations as usize)) {
            let mut rng = config.routing_rng(rank);
            for _ in 0..config.tokens {
                expert_tokens[rank as usize] += config.route_token(rank, &mut rng, &mut of_token);
                for &destination in &of_token {
                    expert_tokens[config.rank_of(destination) as usize] += 1;
                    counts[destination as usize] += 1;
                }
            }
        }
        Self { config, ranks, destinations, token_counts, expert_tokens }
    }

    /// Returns the times of a rank's software in one exchange.
    pub fn times(&self, direction: Direction, rank: EndpointId) -> KernelTimes {
        self.config.times(direction, self.expert_tokens[usize::from(rank)])
    }

    /// Returns the number of tokens that cross the fabric in each exchange.
    pub fn total_tokens(&self) -> u64 {
        self.token_counts.iter().copied().map(u64::from).sum()
    }

    /// Returns the mean number of tokens in one write.
    pub fn tokens_per_write(&self) -> u64 {
        let routes = self.token_counts.iter().filter(|&&count| count > 0).count() as u64;
        if self.config.send_as == SendAs::Copies { self.total_tokens() / routes.max(1) } else { 1 }
    }

    fn token_count(&self, route: Route) -> u32 {
        self.token_counts[usize::from(route.source) * self.destinations as usize + route.destination as usize]
    }

    fn destinations_of(&self, rank: EndpointId) -> Range<u32> {
        let first = |rank: u32| (rank * self.destinations).div_ceil(self.ranks);
        first(rank.into())..first(u32::from(rank) + 1)
    }

    fn max_destinations_per_rank(&self) -> u32 {
        self.destinations.div_ceil(self.ranks)
    }

    /// Returns the address at which a rank's buffers for results start.
    fn combine_region(&self) -> u64 {
        let buffers = u64::from(self.ranks) * u64::from(self.max_destinations_per_rank());
        (buffers * u64::from(self.config.tokens) * self.config.dispatch_bytes).next_multiple_of(PAGE_BYTES)
    }

    /// Returns the addresses of the flags of one exchange, which has a page for each source rank.
    pub fn flag_region(&self, direction: Direction) -> Range<u64> {
        let result_bytes = u64::from(self.destinations) * u64::from(self.config.tokens) * self.config.combine_bytes;
        let first_flag = (self.combine_region() + result_bytes).next_multiple_of(PAGE_BYTES);
        let region_bytes = u64::from(self.ranks) * PAGE_BYTES;
        let start = first_flag + direction as u64 * region_bytes;
        start..start + region_bytes
    }

    /// Returns the write that dispatches the tokens in some `slots` of a route's buffer.
    fn dispatch_write(&self, route: Route, slots: Range<u32>) -> Operation {
        let target = self.config.rank_of(route.destination) as EndpointId;
        let local_destination = route.destination - self.destinations_of(target).start;
        let buffer = u32::from(route.source) * self.max_destinations_per_rank() + local_destination;
        self.write(Direction::Dispatch, target, buffer, slots)
    }

    /// Returns the write that sends back the results of the tokens in some `slots` of a route's buffer.
    fn combine_write(&self, route: Route, slots: Range<u32>) -> Operation {
        self.write(Direction::Combine, route.source, route.destination, slots)
    }

    fn write(&self, direction: Direction, target: EndpointId, buffer: u32, slots: Range<u32>) -> Operation {
        let LayerConfig { tokens, engine, .. } = self.config;
        let region = if direction == Direction::Dispatch { 0 } else { self.combine_region() };
        let token_bytes = self.config.token_bytes(direction);
        let address = region + (u64::from(buffer) * u64::from(tokens) + u64::from(slots.start)) * token_bytes;
        let size = token_bytes * slots.len() as u64;
        Operation { phase: direction as u8, ..Operation::new(Op::Write, engine, target, address, size) }
    }

    /// Lists a rank's operations in one exchange: its writes, a fence, and then a flag for each peer that waits for it.
    pub fn operations(self: &Arc<Self>, direction: Direction, rank: EndpointId) -> Operations {
        let writes = match direction {
            Direction::Dispatch => Arc::clone(self).dispatch_writes(rank),
            Direction::Combine => Arc::clone(self).combine_writes(rank),
        };
        let engine = self.config.engine;
        let fence = Operation::fence(Op::Fence, engine, FENCE_PHASE);

        let layer = Arc::clone(self);
        // No rank knows how many tokens another will send it, so all ranks wait for every dispatch. Only the ranks
        // that have sent tokens wait for results.
        let waits = move |&source: &EndpointId| {
            direction == Direction::Dispatch
                || layer.destinations_of(rank).any(|destination| layer.token_count(Route { source, destination }) > 0)
        };
        let address = self.flag_region(direction).start + u64::from(rank) * PAGE_BYTES;
        let flag =
            move |peer| Operation { phase: FLAG_PHASE, ..Operation::new(Op::Write, engine, peer, address, FLAG_BYTES) };
        let flags = self.peers(rank).filter(waits).map(flag);
        Box::new(writes.filter(|write| write.size > 0).chain([fence]).chain(flags))
    }

    /// Lists the other ranks, starting at the next one, so that the ranks do not all start with the same peer.
    fn peers(&self, rank: EndpointId) -> impl Iterator<Item = EndpointId> + use<> {
        (rank + 1..self.config.context.accelerators).chain(0..rank)
    }

    /// Lists the writes with which `source` dispatches its tokens. Some may be empty.
    fn dispatch_writes(self: Arc<Self>, source: EndpointId) -> Operations {
        if self.config.send_as == SendAs::Copies {
            let destinations = self.peers(source).flat_map(|peer| self.destinations_of(peer));
            let routes: Vec<Route> = destinations.map(|destination| Route { source, destination }).collect();
            return Box::new(
                routes.into_iter().map(move |route| self.dispatch_write(route, 0..self.token_count(route))),
            );
        }
        let config = self.config;
        let mut rng = config.routing_rng(source.into());
        let mut filled_slots = vec![0; self.destinations as usize];
        let destinations = (0..config.tokens).flat_map(move |_| {
            let mut of_token = Vec::new();
            config.route_token(source.into(), &mut rng, &mut of_token);
            of_token
        });
        Box::new(destinations.map(move |destination| {
            let slot = filled_slots[destination as usize];
            filled_slots[destination as usize] += 1;
            self.dispatch_write(Route { source, destination }, slot..slot + 1)
        }))
    }

    /// Lists the writes with which `rank` sends its results back. Some may be empty.
    fn combine_writes(self: Arc<Self>, rank: EndpointId) -> Operations {
        let routes = self.inbound_routes(rank);
        if self.config.send_as == SendAs::Copies {
            return Box::new(
                routes.into_iter().map(move |route| self.combine_write(route, 0..self.token_count(route))),
            );
        }
        // As stores, the results go out in rounds, each of which has one token of every route that has any left.
        let rounds = routes.iter().map(|&route| self.token_count(route)).max().unwrap_or(0);
        let route_count = routes.len();
        let turns = (0..rounds).flat_map(move |slot| (0..route_count).map(move |index| (slot, index)));
        Box::new(turns.map(move |(slot, index)| {
            let route = routes[index];
            self.combine_write(route, slot..self.token_count(route).min(slot + 1))
        }))
    }

    /// Lists the routes on which other ranks send tokens to `rank`.
    fn inbound_routes(&self, rank: EndpointId) -> Vec<Route> {
        let routes_from = |source| self.destinations_of(rank).map(move |destination| Route { source, destination });
        self.peers(rank).flat_map(routes_from).filter(|&route| self.token_count(route) > 0).collect()
    }
}
