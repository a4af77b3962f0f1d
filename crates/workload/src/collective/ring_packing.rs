//! A search for as many rings of one rate as fit into the links of a group, much as NCCL searches for its channels.
//!
//! Each attempt finds one ring after another, depth first, in the capacity that the earlier ones have left. Ties are
//! broken at random, so another attempt may fit more rings. The random stream is fixed, and so is the result.

use flitwise_base::support::Rng;

use super::routes::{Route, Routes};

/// The most attempts with one rate.
const MAX_ATTEMPTS: u32 = 200;
/// The attempts with one rate may examine this many routes, or more if the group can have many long rings.
const MIN_ROUTE_BUDGET: u64 = 100_000;
/// The routes that they may then examine for each hop of those rings.
const ROUTE_BUDGET_PER_HOP: usize = 16;
/// The search for one ring gives up after this many steps for each member.
const MAX_STEPS_PER_MEMBER: usize = 16;
/// The next member of a ring is one of this many that have room, and whose numbers are nearest to the last one's.
const MAX_CANDIDATES: usize = 16;
/// The most rates that are tried for a ring.
const MAX_RING_RATES: usize = 4;
/// A ring fits although rounding has made its rate larger than the room by this factor.
const TOLERANCE: f64 = 1.001;

/// Packs rings into the links of a group.
///
/// For each of the [`ring_rates`](Self::ring_rates), call [`restart`](Self::restart), and then
/// [`next_attempt`](Self::next_attempt) until it returns `None` or its rings are good enough.
pub struct RingPacker<'a> {
    routes: &'a Routes,
    max_rings: usize,
    /// The members that each member has a route to, with the nearest numbers first.
    peers: Vec<Vec<u32>>,
    is_fully_connected: bool,
    random: Rng,
    route: Route,
    /// The rate that each ring takes, in bytes per picosecond.
    ring_rate: f64,
    /// The rate that each resource has left.
    room: Vec<f64>,
    attempts: u32,
    route_budget: u64,
}

/// A member that could come next in a ring. The least candidate, in the order of these fields, is tried first.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Candidate {
    latency: u64,
    /// The number of its peers that the ring has yet to visit. A member with few would soon be cut off.
    unvisited_peers: usize,
    /// The number of further rings that the route has room for, negated.
    lack_of_room: i64,
    tie_break: u64,
    member: u32,
}

impl<'a> RingPacker<'a> {
    pub fn new(routes: &'a Routes, max_rings: usize) -> Self {
        let members = routes.geometry.member_count();
        let is_fully_connected = routes.is_fully_connected();
        let peers_of = |member: u32| {
            let distances = (1..=members / 2).flat_map(|distance| [distance, members - distance]);
            let others = distances.take(members as usize - 1).map(|distance| (member + distance) % members);
            others.filter(|&other| is_fully_connected || routes.reaches(member, other)).collect()
        };
        Self {
            routes,
            max_rings,
            peers: (0..members).map(peers_of).collect(),
            is_fully_connected,
            random: Rng::new(0, &[]),
            route: Route::default(),
            ring_rate: 0.0,
            room: Vec::new(),
            attempts: 0,
            route_budget: 0,
        }
    }

    /// Lists the rates that are worth trying for each ring: that of the slowest route, half of that, and those of the
    /// next faster routes.
    pub fn ring_rates(&mut self) -> Vec<f64> {
        let mut rates = Vec::new();
        for (member, peers) in (0..).zip(&self.peers) {
            for &peer in peers.iter().take(MAX_CANDIDATES) {
                self.routes.find(member, peer, &mut self.route);
                rates.push(self.route.rate);
            }
        }
        rates.sort_by(f64::total_cmp);
        rates.dedup_by(|faster, slower| *faster < TOLERANCE * *slower);
        if let Some(&slowest) = rates.first() {
            rates.insert(1, slowest / 2.0);
        }
        rates.truncate(MAX_RING_RATES);
        rates
    }

    pub fn restart(&mut self, ring_rate: f64) {
        self.ring_rate = ring_rate;
        self.attempts = 0;
        self.route_budget = MIN_ROUTE_BUDGET.max((ROUTE_BUDGET_PER_HOP * self.peers.len() * self.max_rings) as u64);
    }

    /// Returns the rings of one more attempt, each as a list of its members, or `None` if the search has given up.
    pub fn next_attempt(&mut self) -> Option<Vec<Vec<u32>>> {
        if self.attempts == MAX_ATTEMPTS || self.route_budget == 0 {
            return None;
        }
        self.attempts += 1;
        self.room = self.routes.resources.iter().map(|resource| resource.rate / resource.sharing_groups).collect();
        // Links are full duplex, so rings often come in pairs. But an odd number of them may fill the links better.
        let pairs_rings = self.attempts % 2 == 1;
        let mut rings = Vec::new();
        while rings.len() < self.max_rings
            && self.route_budget > 0
            && let Some(ring) = self.find_ring()
        {
            let reversed: Vec<u32> = ring.iter().rev().copied().collect();
            rings.push(ring);
            if pairs_rings && self.take_ring(&reversed) {
                rings.push(reversed);
            }
        }
        Some(rings)
    }

    /// Searches for one more ring, and takes its room.
    fn find_ring(&mut self) -> Option<Vec<u32>> {
        let members = self.peers.len();
        let first = self.random.below(members as u64) as u32;
        let mut ring = vec![first];
        let mut is_visited = vec![false; members];
        is_visited[first as usize] = true;
        // For each member of the ring, this holds the candidates that have not been tried after it.
        let mut untried = vec![self.candidates(first, &is_visited)];
        for _ in 0..MAX_STEPS_PER_MEMBER * members {
            let last = *ring.last()?;
            if ring.len() == members && self.room_for(last, first) >= 1.0 {
                self.take(last, first, 1.0);
                return Some(ring);
            }
            if let Some(Candidate { member, .. }) = untried.last_mut()?.pop() {
                self.take(last, member, 1.0);
                ring.push(member);
                is_visited[member as usize] = true;
                untried.push(self.candidates(member, &is_visited));
            } else {
                ring.pop();
                untried.pop();
                is_visited[last as usize] = false;
                self.take(*ring.last()?, last, -1.0);
            }
        }
        None
    }

    /// Lists the members that could follow `last`, with the best at the end.
    fn candidates(&mut self, last: u32, is_visited: &[bool]) -> Vec<Candidate> {
        let mut candidates = Vec::new();
        for index in 0..self.peers[last as usize].len() {
            let member = self.peers[last as usize][index];
            if is_visited[member as usize] {
                continue;
            }
            let room = self.room_for(last, member);
            if room < 1.0 {
                continue;
            }
            let peers = if self.is_fully_connected { &[][..] } else { &self.peers[member as usize] };
            candidates.push(Candidate {
                latency: self.route.latency as u64,
                unvisited_peers: peers.iter().filter(|&&peer| !is_visited[peer as usize]).count(),
                lack_of_room: -(room as i64),
                tie_break: self.random.below(u64::MAX),
                member,
            });
            if candidates.len() == MAX_CANDIDATES {
                break;
            }
        }
        candidates.sort_unstable_by(|one, other| other.cmp(one));
        candidates
    }

    /// Takes the room of a whole ring if it fits, and returns whether it does.
    fn take_ring(&mut self, ring: &[u32]) -> bool {
        let room_before = self.room.clone();
        for (&from, &to) in ring.iter().zip(ring.iter().cycle().skip(1)) {
            if self.room_for(from, to) < 1.0 {
                self.room = room_before;
                return false;
            }
            self.take(from, to, 1.0);
        }
        true
    }

    /// Returns the number of rings that the route between two members has room for. It leaves that route in `route`.
    fn room_for(&mut self, from: u32, to: u32) -> f64 {
        self.route_budget = self.route_budget.saturating_sub(1);
        if !self.routes.find(from, to, &mut self.route) || self.ring_rate > TOLERANCE * self.route.rate {
            return 0.0;
        }
        let rates = self.route.shares.iter().map(|share| self.room[share.resource] / share.fraction);
        TOLERANCE * rates.fold(f64::INFINITY, f64::min) / self.ring_rate
    }

    /// Takes the room of a number of `rings` on the route between two members. A negative number gives it back.
    fn take(&mut self, from: u32, to: u32, rings: f64) {
        self.routes.find(from, to, &mut self.route);
        for share in &self.route.shares {
            self.room[share.resource] -= rings * share.fraction * self.ring_rate;
        }
    }
}
