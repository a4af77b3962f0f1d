//! Max-min fair rates by progressive filling, worked out again only where something has changed.
//!
//! Responses have queues of their own, so they do not compete with data. What they need is taken off each link first.

#[cfg(test)]
mod tests;

use smallvec::SmallVec;

/// Links whose fair rates are within this factor fill together. That also keeps rounding from telling equal flows
/// apart.
const RATE_TOLERANCE: f64 = 1.001;
/// Rates rise through bands that are this factor wide. Only the links that could fill within a band are looked at
/// there.
const BAND_WIDTH: f64 = 1.03;
/// A link with less than this share of its time free has no spare rate.
const MIN_FREE_SHARE: f64 = 0.01;
/// Responses depend on rates, and rates on responses. The solver repeats until the responses on each link move by less
/// than this share of its time, or for `MAX_PASSES`.
const RESPONSE_TOLERANCE: f64 = 0.003;
const MAX_PASSES: u32 = 8;
/// Data gets at least this share of a link, however many responses there are.
const MIN_DATA_SHARE: f64 = 0.25;

/// What a flow needs of one link.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub link: u32,
    /// The picoseconds for each of the flow's bytes: while the link carries the data of at most one flow, and while it
    /// carries that of several.
    pub cost: [f32; 2],
    pub kind: ClaimKind,
}

/// The part of a flow that a link carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ClaimKind {
    /// The flow's data, on a link out of its source.
    Source,
    /// The flow's data, on any other link.
    Data,
    Responses,
}

struct DataClaim {
    claim: Claim,
    /// The position of this claim among its link's users, or `None` while it is suspended.
    position: Option<u32>,
}

struct ResponseClaim {
    claim: Claim,
    /// The share of the link's time that these responses take at present.
    share: f64,
}

#[derive(Default)]
struct FlowState {
    data: SmallVec<[DataClaim; 2]>,
    responses: SmallVec<[ResponseClaim; 2]>,
    /// Both rates are in bytes per picosecond.
    max_rate: f64,
    rate: f64,
    /// The last pass that has visited the flow, and the last that has fixed its rate.
    visited_in: u32,
    fixed_in: u32,
}

impl FlowState {
    /// Returns the claims for data that are not suspended.
    #[inline]
    fn active_claims(&self) -> impl Iterator<Item = &Claim> {
        self.data.iter().filter(|data| data.position.is_some()).map(|data| &data.claim)
    }
}

/// A flow whose data a link carries, and the index of that claim among the flow's.
#[derive(Clone, Copy)]
struct LinkUser {
    flow: u32,
    claim: u32,
}

#[derive(Default)]
struct LinkState {
    users: Vec<LinkUser>,
    /// The share of the link's time that responses take, and what that share was when the rates were worked out.
    response_share: f64,
    assumed_response_share: f64,
    /// The last pass for which the link has been listed as changed.
    visited_in: u32,
    /// During a pass: the share of the link's time that is left, and the summed cost and the number of the claims whose
    /// flows have no rate yet.
    free_share: f64,
    unfixed_cost: f64,
    unfixed_claims: u32,
}

impl LinkState {
    #[inline]
    fn cost(&self, claim: &Claim) -> f64 {
        claim.cost[usize::from(self.users.len() > 1)].into()
    }

    /// Returns the rate at which the flows that have none yet would fill the link.
    #[inline]
    fn fair_rate(&self) -> f64 {
        (self.free_share / self.unfixed_cost).max(f64::MIN_POSITIVE)
    }

    /// Marks the link as changed for a pass. Returns false if it was marked already.
    #[inline]
    fn visit(&mut self, pass: u32) -> bool {
        std::mem::replace(&mut self.visited_in, pass) != pass
    }
}

/// Shares links among flows. The caller numbers the flows from zero, and may reuse a number after `remove`.
///
/// Call `add`, `remove` and `set_at_source` as flows change, then `solve`, and then read the `rate` of each flow in
/// `solved`.
#[derive(Default)]
pub struct Sharing {
    flows: Vec<FlowState>,
    links: Vec<LinkState>,
    /// The links that the next pass starts from.
    changed: Vec<u32>,
    pass: u32,
    solved: Vec<u32>,
    /// During a pass: the flows whose `max_rate` may yet bind, with that rate; the links in the present band; and the
    /// links that are full.
    capped: Vec<(f64, u32)>,
    in_band: Vec<u32>,
    full: Vec<u32>,
}

impl Sharing {
    pub fn new(links: usize) -> Self {
        Self { links: (0..links).map(|_| LinkState::default()).collect(), pass: 1, ..Self::default() }
    }

    /// Adds a flow, whose rate is not valid until the next `solve`. Its first claim must be for data, and some claim
    /// must be `ClaimKind::Data`.
    #[inline]
    pub fn add(&mut self, number: u32, claims: &[Claim], max_rate: f64) {
        debug_assert!(
            claims[0].kind != ClaimKind::Responses && claims.iter().any(|claim| claim.kind == ClaimKind::Data)
        );
        if self.flows.len() <= number as usize {
            self.flows.resize_with(number as usize + 1, FlowState::default);
        }
        let flow = &mut self.flows[number as usize];
        flow.data.clear();
        flow.responses.clear();
        for &claim in claims {
            if claim.kind == ClaimKind::Responses {
                flow.responses.push(ResponseClaim { claim, share: 0.0 });
            } else {
                flow.data.push(DataClaim { claim, position: None });
            }
        }
        // The rate is a first guess, which is right if every link has one flow each way.
        let both_ways = claims[0].cost[0] + flow.responses.first().map_or(0.0, |responses| responses.claim.cost[0]);
        let sharers = self.links[claims[0].link as usize].users.len() + 1;
        flow.rate = 1.0 / f64::from(both_ways) / sharers as f64;
        flow.max_rate = max_rate;
        for index in 0..flow.data.len() {
            self.activate(number, index);
        }
        self.update_responses(number);
    }

    #[inline]
    pub fn remove(&mut self, number: u32) {
        for index in 0..self.flows[number as usize].data.len() {
            self.suspend(number, index);
        }
        self.flows[number as usize].rate = 0.0;
        self.update_responses(number);
    }

    /// Suspends a flow's claims on the links out of its source, or makes them active again.
    pub fn set_at_source(&mut self, number: u32, is_at_source: bool) {
        for index in 0..self.flows[number as usize].data.len() {
            let claim = self.flows[number as usize].data[index].claim;
            match claim.kind {
                ClaimKind::Source if is_at_source => self.activate(number, index),
                ClaimKind::Source => self.suspend(number, index),
                _ => self.mark_changed(claim.link),
            }
        }
    }

    #[inline]
    fn activate(&mut self, number: u32, index: usize) {
        let data = &mut self.flows[number as usize].data[index];
        debug_assert!(data.position.is_none(), "the claim is active already");
        let link = data.claim.link;
        let users = &mut self.links[link as usize].users;
        data.position = Some(users.len() as u32);
        users.push(LinkUser { flow: number, claim: index as u32 });
        self.mark_changed(link);
    }

    #[inline]
    fn suspend(&mut self, number: u32, index: usize) {
        let data = &mut self.flows[number as usize].data[index];
        let link = data.claim.link;
        let Some(position) = data.position.take() else { return };
        let users = &mut self.links[link as usize].users;
        users.swap_remove(position as usize);
        if let Some(moved) = users.get(position as usize) {
            self.flows[moved.flow as usize].data[moved.claim as usize].position = Some(position);
        }
        if !users.is_empty() {
            self.mark_changed(link);
        }
    }

    /// Makes the load of a flow's responses match its rate.
    #[inline]
    fn update_responses(&mut self, number: u32) {
        let flow = &mut self.flows[number as usize];
        for responses in &mut flow.responses {
            let link = &mut self.links[responses.claim.link as usize];
            let share = flow.rate * link.cost(&responses.claim);
            link.response_share += share - responses.share;
            responses.share = share;
            let has_moved = (link.response_share - link.assumed_response_share).abs() > RESPONSE_TOLERANCE;
            if !link.users.is_empty() && has_moved && link.visit(self.pass) {
                self.changed.push(responses.claim.link);
            }
        }
    }

    #[inline]
    fn mark_changed(&mut self, link: u32) {
        if self.links[link as usize].visit(self.pass) {
            self.changed.push(link);
        }
    }

    /// Returns the number of flows on the busiest link of a flow, itself included.
    pub fn max_sharers(&self, number: u32) -> usize {
        let claims = self.flows[number as usize].active_claims();
        claims.map(|claim| self.links[claim.link as usize].users.len()).max().unwrap_or(0)
    }

    /// Returns every flow whose rate the last `solve` may have changed. Some are listed more than once.
    pub fn solved(&self) -> &[u32] {
        &self.solved
    }

    /// Returns a flow's rate, in bytes per picosecond.
    pub fn rate(&self, number: u32) -> f64 {
        self.flows[number as usize].rate
    }

    /// Returns a flow's share of the rate that the links out of its source have left. It must be in `solved`.
    #[inline]
    pub fn spare_rate(&self, number: u32) -> f64 {
        let spare_on = |claim: &Claim| {
            let link = &self.links[claim.link as usize];
            if link.free_share < MIN_FREE_SHARE {
                return 0.0;
            }
            link.free_share / link.cost(claim) / link.users.len() as f64
        };
        let at_source = self.flows[number as usize].active_claims().filter(|claim| claim.kind == ClaimKind::Source);
        at_source.map(spare_on).reduce(f64::min).unwrap_or(0.0)
    }

    /// Works out the rates of all flows that the changes since the last call can have affected.
    pub fn solve(&mut self) {
        self.solved.clear();
        for _ in 0..MAX_PASSES {
            let first_of_pass = self.solved.len();
            self.gather();
            self.fill();
            self.pass = self.pass.wrapping_add(1);
            for position in first_of_pass..self.solved.len() {
                self.update_responses(self.solved[position]);
            }
            if self.changed.is_empty() {
                break;
            }
        }
    }

    /// Finds every flow and link that is connected to the changed links, and sums the costs on each link.
    fn gather(&mut self) {
        let mut next = 0;
        while let Some(&number) = self.changed.get(next) {
            next += 1;
            let users = self.links[number as usize].users.len();
            let mut total_cost = 0.0;
            for position in 0..users {
                let link = &self.links[number as usize];
                let user = link.users[position];
                let flow = &mut self.flows[user.flow as usize];
                total_cost += link.cost(&flow.data[user.claim as usize].claim);
                if flow.visited_in == self.pass {
                    continue;
                }
                flow.visited_in = self.pass;
                self.solved.push(user.flow);
                if flow.max_rate.is_finite() {
                    self.capped.push((flow.max_rate, user.flow));
                }
                for claim in flow.active_claims() {
                    if self.links[claim.link as usize].visit(self.pass) {
                        self.changed.push(claim.link);
                    }
                }
            }
            let link = &mut self.links[number as usize];
            link.free_share = (1.0 - link.response_share).max(MIN_DATA_SHARE);
            link.assumed_response_share = link.response_share;
            link.unfixed_cost = total_cost;
            link.unfixed_claims = users as u32;
        }
    }

    /// Raises all rates together, and fixes each flow when it meets its `max_rate` or fills a link.
    fn fill(&mut self) {
        // The lowest comes off the end.
        self.capped.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut top_of_band = 0.0;
        while let Some(level) = self.next_level(&mut top_of_band) {
            if self.capped.last().is_some_and(|&(max_rate, _)| max_rate < level) {
                // Fixing a flow below the level can only raise the level.
                while let Some((max_rate, flow)) = self.capped.pop_if(|(max_rate, _)| *max_rate < level) {
                    self.fix(flow, max_rate);
                }
                continue;
            }
            let is_full = |&&link: &&u32| self.links[link as usize].fair_rate() <= level * RATE_TOLERANCE;
            self.full.extend(self.in_band.iter().filter(is_full));
            while let Some(link) = self.full.pop() {
                let mut position = 0;
                while self.links[link as usize].unfixed_claims > 0 {
                    self.fix(self.links[link as usize].users[position].flow, level);
                    position += 1;
                }
            }
        }
        self.capped.clear();
    }

    /// Returns the lowest fair rate of any link that has flows without a rate, and moves to a new band if that is
    /// needed.
    #[inline]
    fn next_level(&mut self, top_of_band: &mut f64) -> Option<f64> {
        let links = &self.links;
        let lowest = |among: &mut Vec<u32>| {
            among.retain(|&link| links[link as usize].unfixed_claims > 0);
            among.iter().map(|&link| links[link as usize].fair_rate()).reduce(f64::min)
        };
        // A link's fair rate only rises, so no link from above the band can have come into it.
        if let Some(level) = lowest(&mut self.in_band)
            && level * RATE_TOLERANCE <= *top_of_band
        {
            return Some(level);
        }
        let level = lowest(&mut self.changed)?;
        *top_of_band = level * BAND_WIDTH;
        self.in_band.clear();
        self.in_band.extend(self.changed.iter().filter(|&&link| links[link as usize].fair_rate() <= *top_of_band));
        Some(level)
    }

    /// Gives a flow its rate for this pass, unless it has one.
    #[inline]
    fn fix(&mut self, number: u32, rate: f64) {
        let flow = &mut self.flows[number as usize];
        if flow.fixed_in == self.pass {
            return;
        }
        flow.fixed_in = self.pass;
        flow.rate = rate;
        for claim in flow.active_claims() {
            let link = &mut self.links[claim.link as usize];
            let cost = link.cost(claim);
            link.free_share -= rate * cost;
            link.unfixed_cost -= cost;
            link.unfixed_claims -= 1;
        }
    }
}
