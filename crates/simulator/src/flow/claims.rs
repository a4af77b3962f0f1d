//! Adds up what all the traffic of one source needs of each link.

use super::cost_table::CostEntry;
use super::costs::Place;
use super::routes::Routes;
use super::sharing::Claim;
use super::symmetry::Symmetry;
use super::transfer::{LinkUse, Trip};

/// Tags that a source would use for less than this share of the time that it uses its link are never the limit.
const MIN_TAG_SHARE: f64 = 0.45;

/// Collects the claims of one source. Call `add` for each of its trips, and then `finish`.
///
/// The solver has the pod's links, and after them one for each set of tags.
pub struct ClaimBuilder {
    claims: Vec<Claim>,
    /// The index in `claims` of each link that has one.
    indices: Vec<Option<u32>>,
    /// The claims on the links that stand for those of `claims` in a folded run.
    folded: Vec<Claim>,
    pod_links: u32,
}

/// One trip of a source, and how it makes it.
pub struct Traffic<'t> {
    pub trip: &'t Trip<'t>,
    pub entry: &'t CostEntry,
    /// The bytes of this trip for each unit of the source's work.
    pub weight: f32,
    pub is_apart: bool,
    /// The number of targets that the source has.
    pub peers: usize,
    /// The number of the source's trips that take turns, a transaction each.
    pub trips: usize,
}

impl ClaimBuilder {
    pub fn new(routes: &Routes) -> Self {
        let links = Self::solver_links(routes);
        Self {
            claims: Vec::new(),
            indices: vec![None; links],
            folded: Vec::new(),
            pod_links: routes.links.count() as u32,
        }
    }

    /// Returns the number of links that the solver needs.
    pub fn solver_links(routes: &Routes) -> usize {
        routes.links.count() + 2 * routes.links.cables().len()
    }

    /// Adds the claims of one trip. `memory_cost` is the cost of a byte at a target's memory, if that can be the limit.
    pub fn add(&mut self, routes: &Routes, traffic: Traffic, memory_cost: Option<f32>) {
        let Traffic { trip, entry, weight, is_apart, peers, trips } = traffic;
        let has_other_targets = peers > 1;
        trip.for_each_link(routes, entry, |LinkUse { link, place, carries_payload, cost, share }| {
            // Only the solver knows how many sources share a link that is not at this one.
            let costs = if place == Place::Source || !carries_payload {
                [cost.when(has_other_targets, has_other_targets); 2]
            } else {
                [cost.alone, cost.when(true, has_other_targets)]
            };
            let claim = self.claim(link, costs.map(|cost| cost * share * weight), carries_payload);
            // On its cable to a switch, a source has a turn for each of its targets, as each of those has one for it.
            if let Some(claim) = claim.filter(|_| place == Place::Source && trip.route.slowest.switches > 0) {
                claim.sharers = peers as f32;
            }
        });
        if let Some(cost) = memory_cost {
            for &target in trip.targets() {
                self.claim(routes.links.memory(target), [cost * entry.memory_bytes_per_byte() * weight; 2], false);
            }
        }
        let tag_cost = entry.path.tag_time.0 as f64 * f64::from(entry.tag_loss.factor(trips)) / entry.path.window;
        if tag_cost > MIN_TAG_SHARE * f64::from(entry.path.links) {
            for path in &trip.route.paths {
                let cost = tag_cost as f32 * path.share * weight / f32::from(path.tag_ports);
                self.claim(self.pod_links + 2 * path.tags + u32::from(is_apart), [cost; 2], false);
            }
        }
    }

    /// Adds claims that an earlier `finish` has returned for the same source, `weight` times over.
    pub fn add_claims(&mut self, claims: &[Claim], weight: f32) {
        for claim in claims {
            if let Some(sum) = self.claim(claim.link, claim.cost.map(|cost| cost * weight), claim.pairs > 0) {
                sum.sharers = sum.sharers.max(claim.sharers);
            }
        }
    }

    /// Adds a cost to the source's claim on a link. Returns that claim, unless the cost is nothing.
    #[inline]
    fn claim(&mut self, link: u32, cost: [f32; 2], carries_payload: bool) -> Option<&mut Claim> {
        if cost == [0.0; 2] {
            return None;
        }
        let index = *self.indices[link as usize].get_or_insert_with(|| {
            self.claims.push(Claim { link, cost: [0.0; 2], pairs: 0, sharers: 1.0 });
            self.claims.len() as u32 - 1
        });
        let claim = &mut self.claims[index as usize];
        claim.cost = [claim.cost[0] + cost[0], claim.cost[1] + cost[1]];
        claim.pairs |= u32::from(carries_payload);
        Some(claim)
    }

    /// Returns the claims of a source, one for each link that is simulated, and starts afresh.
    pub fn finish(&mut self, source: u16, symmetry: &Symmetry) -> &[Claim] {
        for claim in &self.claims {
            self.indices[claim.link as usize] = None;
        }
        self.folded.clear();
        for claim in self.claims.drain(..) {
            // A source's tags are its own.
            let (link, sources) = if claim.link < self.pod_links {
                let folded = symmetry.fold(source, claim.link);
                (folded.link, folded.sources)
            } else {
                (claim.link, 1.0)
            };
            let index = *self.indices[link as usize].get_or_insert_with(|| {
                self.folded.push(Claim { link, cost: [0.0; 2], pairs: 0, sharers: 0.0 });
                self.folded.len() as u32 - 1
            });
            // The source that needs most of the link is the one that its level limits.
            let sum = &mut self.folded[index as usize];
            let largest_so_far = if sum.sharers > 0.0 { sum.cost[1] / sum.sharers } else { 0.0 };
            let largest = largest_so_far.max(claim.cost[1] / claim.sharers);
            sum.cost = [sum.cost[0] + sources * claim.cost[0], sum.cost[1] + sources * claim.cost[1]];
            sum.pairs += claim.pairs * sources.ceil() as u32;
            sum.sharers = sum.cost[1] / largest;
        }
        for claim in &self.folded {
            self.indices[claim.link as usize] = None;
        }
        &self.folded
    }
}
