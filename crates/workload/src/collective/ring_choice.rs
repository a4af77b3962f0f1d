//! Chooses the rings that a group runs side by side, so that together they use as much of its links as they can.
//!
//! Four kinds of ring are tried, from the most regular to the least: strides, rings that go round one leaf after
//! another, zigzags for a full mesh, and rings that a search packs into the links. A later kind is taken only if it is
//! clearly better.

use super::link_loads::LinkLoads;
use super::ring::RingSet;
use super::ring_order::RingOrder;
use super::ring_packing::RingPacker;
use super::routes::{Route, Routes};

/// A set of rings replaces a more regular one only if its score is higher by this factor.
const MIN_SCORE_GAIN: f64 = 1.03;
/// A set of rings also replaces one that is no faster, if its latency is below this share of that one's.
const MAX_LATENCY_SHARE: f64 = 0.9;
/// Rings that reach this share of the slowest member's rate cannot be bettered.
const FULL_SHARE: f64 = 0.99;
/// A search with another rate for each ring starts only if the rings so far are below this share of that member's rate.
const GOOD_SHARE: f64 = 0.9;

/// Rings that run side by side, each with an equal part of the data.
pub struct Rings {
    pub set: RingSet,
    /// The rate at which the links let each member send over all the rings together, in bytes per picosecond.
    pub link_rate: f64,
    /// The same rate, as far as the limits on outstanding transactions allow it. It is zero if a hop has no route.
    rate: f64,
    /// The mean time of one lap, in picoseconds.
    latency: f64,
}

impl Rings {
    /// Chooses at most `max_rings` rings. If no ring has routes, it returns the one in the order of the members.
    pub fn choose(routes: &Routes, max_rings: u32) -> Self {
        let geometry = &routes.geometry;
        let members = geometry.member_count();
        let full_rate = geometry.member_rate();
        if geometry.is_flat() || members < 3 {
            return Self { set: RingSet::plain(members), link_rate: full_rate, rate: full_rate, latency: 0.0 };
        }

        let best = Self { set: RingSet::plain(members), link_rate: full_rate, rate: 0.0, latency: 0.0 };
        let mut chooser = Chooser { routes, max_rings: max_rings as usize, full_rate, best };
        chooser.consider(strides(members));
        let leaves = geometry.members_by_leaf();
        if leaves.len() > 1 {
            chooser.consider(leaf_rings(&leaves));
        }
        if geometry.has_direct_links() {
            chooser.consider(zigzag_rings(members));
        }
        // Where all pairs are joined through one kind of plane, no search finds better rings than those above.
        if geometry.has_direct_links() || geometry.is_pinned() || geometry.planes.len() > 1 || !chooser.has_rings() {
            chooser.search();
        }
        chooser.best
    }

    /// Returns whether every hop of the rings has a route.
    pub fn have_routes(&self) -> bool {
        self.rate > 0.0
    }

    /// Returns whether these rings should replace `other` ones that are more regular.
    pub fn are_better_than(&self, other: &Self) -> bool {
        let is_faster = self.score() > MIN_SCORE_GAIN * other.score();
        let is_as_fast = self.score() >= FULL_SHARE * other.score();
        is_faster || is_as_fast && self.latency < MAX_LATENCY_SHARE * other.latency
    }

    /// More rings make more and smaller messages, so twice as many must be 9% faster to have the same score.
    fn score(&self) -> f64 {
        score(self.rate, self.set.orders.len())
    }
}

fn score(rate: f64, rings: usize) -> f64 {
    let eighth_root = (rings as f64).sqrt().sqrt().sqrt();
    rate / eighth_root
}

/// Keeps the best set of rings among those that it has been shown.
struct Chooser<'a> {
    routes: &'a Routes,
    max_rings: usize,
    /// The rate of the slowest member's links, which no rings can exceed.
    full_rate: f64,
    best: Rings,
}

impl Chooser<'_> {
    fn has_rings(&self) -> bool {
        self.best.have_routes()
    }

    fn has_reached(&self, share: f64) -> bool {
        self.has_rings() && self.best.link_rate >= share * self.full_rate
    }

    fn search(&mut self) {
        if self.has_reached(FULL_SHARE) {
            return;
        }
        let mut packer = RingPacker::new(self.routes, self.max_rings);
        for (index, ring_rate) in packer.ring_rates().into_iter().enumerate() {
            if index > 0 && self.has_reached(GOOD_SHARE) {
                return;
            }
            packer.restart(ring_rate);
            while !self.has_reached(FULL_SHARE)
                && let Some(rings) = packer.next_attempt()
            {
                self.consider(rings.iter().map(|members| RingOrder::listed(members)));
            }
        }
    }

    fn consider(&mut self, candidates: impl Iterator<Item = RingOrder>) {
        if let Some(rings) = self.best_prefix(candidates)
            && rings.are_better_than(&self.best)
        {
            self.best = rings;
        }
    }

    /// Takes the candidates that have routes one after another, and returns as many of them as have the best score.
    fn best_prefix(&self, candidates: impl Iterator<Item = RingOrder>) -> Option<Rings> {
        let members = self.routes.geometry.member_count();
        let has_routes = |order: &RingOrder| (0..members).all(|member| self.routes.reaches(member, order.next(member)));
        let mut loads = LinkLoads::new(self.routes);
        let mut route = Route::default();
        let mut orders = Vec::new();
        let mut total_latency = 0.0;
        let mut best: Option<Rings> = None;
        for order in candidates.filter(has_routes).take(self.max_rings) {
            for member in 0..members {
                self.routes.find(member, order.next(member), &mut route);
                loads.add(&route, 1.0, 1.0);
                loads.add_issued(&route, 1.0);
                total_latency += route.latency;
            }
            orders.push(order);
            let count = orders.len() as f64;
            let link_rate = count / loads.longest_time();
            let rate = link_rate.min(count / loads.longest_time_for_tags());
            if best.as_ref().is_none_or(|best| score(rate, orders.len()) > best.score()) {
                let set = RingSet {
                    orders: orders.clone(),
                    uses_nearest_ports: self.routes.uses_nearest_ports,
                    are_serial: true,
                };
                best = Some(Rings { set, link_rate, rate, latency: total_latency / count });
            }
            if rate >= FULL_SHARE * self.full_rate {
                break;
            }
        }
        best
    }
}

/// Lists the strides whose rings visit every member, with the shortest first and each in both directions.
fn strides(members: u32) -> impl Iterator<Item = RingOrder> {
    let is_coprime = move |&stride: &u32| {
        (2..=stride).all(|factor| !(stride.is_multiple_of(factor) && members.is_multiple_of(factor)))
    };
    let both_directions = move |stride: u32| [stride, members - stride];
    let strides = (1..members.div_ceil(2)).filter(is_coprime).flat_map(both_directions);
    strides.map(move |stride| RingOrder::with_stride(members, stride))
}

/// Lists rings that visit all the members of one leaf before they go on to the next. Each ring enters the leaves at
/// other members, so that the rings cross between leaves on different links.
fn leaf_rings(leaves: &[Vec<u32>]) -> impl Iterator<Item = RingOrder> {
    let largest_leaf = leaves.iter().map(Vec::len).max().unwrap_or(0);
    (0..largest_leaf).map(move |entry| {
        let mut members = Vec::new();
        for leaf in leaves {
            let (before, after) = leaf.split_at(entry % leaf.len());
            members.extend(after);
            members.extend(before);
        }
        RingOrder::listed(&members)
    })
}

/// Lists rings of which no two have a hop in common, by Walecki's construction. They take every hop of a full mesh if
/// the number of members is odd, and are one ring short of that if it is even.
///
/// An even number of members stand in a circle, and each ring zigzags across it from another of them. Every hop of a
/// zigzag covers another distance. The one or two members outside the circle have a fixed place in every zigzag.
fn zigzag_rings(members: u32) -> impl Iterator<Item = RingOrder> {
    let circle = (members - 1) / 2 * 2;
    (0..circle).map(move |start| {
        let offset = |place: u32| if place % 2 == 1 { place.div_ceil(2) } else { circle - place / 2 };
        let mut ring: Vec<u32> = (0..circle).map(|place| (start + offset(place)) % circle).collect();
        ring.push(circle);
        if circle + 1 < members {
            ring.insert(1, circle + 1);
        }
        RingOrder::listed(&ring)
    })
}
