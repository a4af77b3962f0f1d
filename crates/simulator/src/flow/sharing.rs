//! Max-min fair rates, worked out again only where something has changed.
//!
//! Responses have queues of their own, so they take no part in that. What they need comes off each link first.

use smallvec::SmallVec;

/// Links whose fair rates are this close fill together. It also keeps rounding from telling equal flows apart.
const TOLERANCE: f64 = 1.001;
/// Rates rise through bands of this width, and only the links that could fill in a band are looked at meanwhile.
const BAND: f64 = 1.03;
/// A link with less than this share of its time free is full.
const SCRAP: f64 = 0.01;
/// Responses depend on rates, and rates on responses. That is gone round until they move by less than this share of a link.
const SETTLED: f64 = 0.003;
const MAX_PASSES: u32 = 8;
/// Data takes its turn too, however many responses there are.
const MIN_ROOM: f64 = 0.25;

/// A flow's claim on a link, in picoseconds for each of its bytes.
#[derive(Clone, Copy, Debug)]
pub struct Claim {
    pub link: u32,
    /// While the link carries no more than one flow's data, and while it carries several.
    pub cost: [f32; 2],
    pub part: Part,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    /// Data on a link from its source, and on any other.
    Source,
    Data,
    Responses,
}

#[derive(Default)]
struct Flow {
    /// Those for data, each with its place in its link's list unless it is set aside.
    claims: SmallVec<[(Claim, Option<u32>); 2]>,
    /// The others, each with the share of its link that it has.
    responses: SmallVec<[(Claim, f64); 2]>,
    /// In bytes a picosecond.
    cap: f64,
    rate: f64,
    /// The last pass that has reached it, and the last that has fixed its rate.
    seen: u32,
    fixed: u32,
}

impl Flow {
    #[inline]
    fn claims(&self) -> impl Iterator<Item = &Claim> {
        self.claims.iter().filter(|(_, place)| place.is_some()).map(|(claim, _)| claim)
    }
}

#[derive(Default)]
struct Link {
    /// Each flow whose data it carries, with the number of its claim.
    flows: Vec<(u32, u32)>,
    /// The share of its time that responses take, and what that was when its rates were worked out.
    responses: f64,
    assumed: f64,
    seen: u32,
    /// While solving: the share of its time that is left, the cost of the flows with no rate yet, and their claims.
    room: f64,
    demand: f64,
    open: u32,
}

impl Link {
    #[inline]
    fn cost(&self, claim: &Claim) -> f64 {
        claim.cost[usize::from(self.flows.len() > 1)].into()
    }
}

/// The caller numbers the flows, from 0.
#[derive(Default)]
pub struct Sharing {
    flows: Vec<Flow>,
    links: Vec<Link>,
    /// The links to start the next pass from.
    changed: Vec<u32>,
    pass: u32,
    solved: Vec<u32>,
    /// While solving: the caps that have yet to bind, the links in the present band, and those that bind.
    capped: Vec<(f64, u32)>,
    near: Vec<u32>,
    full: Vec<u32>,
}

impl Sharing {
    pub fn new(links: usize) -> Self {
        Self { links: (0..links).map(|_| Link::default()).collect(), pass: 1, ..Self::default() }
    }

    /// It has no rate until the next solution. Its first claim must be for data, and some claim for `Part::Data`.
    #[inline]
    pub fn add(&mut self, number: u32, claims: &[Claim], cap: f64) {
        if self.flows.len() <= number as usize {
            self.flows.resize_with(number as usize + 1, Flow::default);
        }
        let flow = &mut self.flows[number as usize];
        flow.claims.clear();
        flow.responses.clear();
        for &claim in claims {
            if claim.part == Part::Responses {
                flow.responses.push((claim, 0.0))
            } else {
                flow.claims.push((claim, None))
            }
        }
        // A first guess, which is right if every link has one flow each way.
        let both_ways = claims[0].cost[0] + flow.responses.first().map_or(0.0, |(claim, _)| claim.cost[0]);
        (flow.cap, flow.rate) =
            (cap, 1.0 / f64::from(both_ways) / (self.links[claims[0].link as usize].flows.len() + 1) as f64);
        (0..flow.claims.len()).for_each(|index| self.enlist(number, index));
        self.respond(number);
    }

    #[inline]
    pub fn remove(&mut self, number: u32) {
        (0..self.flows[number as usize].claims.len()).for_each(|index| self.delist(number, index));
        self.flows[number as usize].rate = 0.0;
        self.respond(number);
    }

    /// Sets a flow's claims at its source aside, or takes them up again.
    pub fn set_at_source(&mut self, number: u32, is_at_source: bool) {
        for index in 0..self.flows[number as usize].claims.len() {
            match self.flows[number as usize].claims[index].0 {
                Claim { part: Part::Source, .. } if is_at_source => self.enlist(number, index),
                Claim { part: Part::Source, .. } => self.delist(number, index),
                Claim { link, .. } => self.reach(link),
            }
        }
    }

    #[inline]
    fn enlist(&mut self, number: u32, index: usize) {
        let (claim, place) = &mut self.flows[number as usize].claims[index];
        let (claim, link) = (*claim, &mut self.links[claim.link as usize]);
        *place = Some(link.flows.len() as u32);
        link.flows.push((number, index as u32));
        self.reach(claim.link);
    }

    #[inline]
    fn delist(&mut self, number: u32, index: usize) {
        let (claim, place) = &mut self.flows[number as usize].claims[index];
        let (claim, Some(place)) = (*claim, place.take()) else { return };
        let link = &mut self.links[claim.link as usize];
        link.flows.swap_remove(place as usize);
        if let Some(&(moved, index)) = link.flows.get(place as usize) {
            self.flows[moved as usize].claims[index as usize].1 = Some(place);
        }
        if !link.flows.is_empty() {
            self.reach(claim.link);
        }
    }

    /// Brings a flow's responses into line with its rate.
    #[inline]
    fn respond(&mut self, number: u32) {
        let Flow { responses, rate, .. } = &mut self.flows[number as usize];
        for (claim, share) in responses {
            let link = &mut self.links[claim.link as usize];
            let new = *rate * link.cost(claim);
            link.responses += new - std::mem::replace(share, new);
            if !link.flows.is_empty() && (link.responses - link.assumed).abs() > SETTLED && link.seen != self.pass {
                link.seen = self.pass;
                self.changed.push(claim.link);
            }
        }
    }

    /// The most flows that share a link with this one.
    pub fn crowd(&self, number: u32) -> usize {
        self.flows[number as usize].claims().map(|claim| self.links[claim.link as usize].flows.len()).max().unwrap_or(0)
    }

    #[inline]
    fn reach(&mut self, link: u32) {
        if std::mem::replace(&mut self.links[link as usize].seen, self.pass) != self.pass {
            self.changed.push(link);
        }
    }

    /// The flows of the last solution: all that a change can have touched, some more than once.
    pub fn solved(&self) -> &[u32] {
        &self.solved
    }

    /// In bytes a picosecond.
    pub fn rate(&self, number: u32) -> f64 {
        self.flows[number as usize].rate
    }

    /// Just after a flow's solution: its share of the rate that the links from its source have left.
    #[inline]
    pub fn spare(&self, number: u32) -> f64 {
        let spare = |claim: &Claim| match &self.links[claim.link as usize] {
            link if link.room < SCRAP => 0.0,
            link => link.room / link.cost(claim) / link.flows.len() as f64,
        };
        self.flows[number as usize]
            .claims()
            .filter(|claim| claim.part == Part::Source)
            .map(spare)
            .reduce(f64::min)
            .unwrap_or(0.0)
    }

    pub fn solve(&mut self) {
        self.solved.clear();
        for _ in 0..MAX_PASSES {
            let first = self.solved.len();
            self.gather();
            self.fill();
            self.pass = self.pass.wrapping_add(1);
            (first..self.solved.len()).for_each(|place| self.respond(self.solved[place]));
            if self.changed.is_empty() {
                break;
            }
        }
    }

    /// Finds all that is joined to the links that changed, and what each link is asked for.
    fn gather(&mut self) {
        let mut next = 0;
        while let Some(&number) = self.changed.get(next) {
            next += 1;
            let (mut demand, open) = (0.0, self.links[number as usize].flows.len());
            for place in 0..open {
                let link = &self.links[number as usize];
                let (flow, (number, index)) = (&mut self.flows[link.flows[place].0 as usize], link.flows[place]);
                demand += link.cost(&flow.claims[index as usize].0);
                if std::mem::replace(&mut flow.seen, self.pass) != self.pass {
                    self.solved.push(number);
                    self.capped.extend(flow.cap.is_finite().then_some((flow.cap, number)));
                    for claim in flow.claims() {
                        if std::mem::replace(&mut self.links[claim.link as usize].seen, self.pass) != self.pass {
                            self.changed.push(claim.link);
                        }
                    }
                }
            }
            let link = &mut self.links[number as usize];
            (link.room, link.assumed) = ((1.0 - link.responses).max(MIN_ROOM), link.responses);
            (link.demand, link.open) = (demand, open as u32);
        }
    }

    /// Raises all rates together, and fixes each when it meets a limit.
    fn fill(&mut self) {
        // The lowest comes off the end.
        self.capped.sort_by(|a, b| b.0.total_cmp(&a.0));
        let mut top = 0.0;
        loop {
            let links = &self.links;
            let fair = |&link: &u32| (links[link as usize].room / links[link as usize].demand).max(f64::MIN_POSITIVE);
            let lowest = |among: &mut Vec<u32>| {
                among.retain(|&link| links[link as usize].open > 0);
                among.iter().map(fair).reduce(f64::min)
            };
            // A link's fair rate only rises, so none from above the band can have come into it.
            let level = lowest(&mut self.near).filter(|level| level * TOLERANCE <= top).or_else(|| {
                let level = lowest(&mut self.changed)?;
                top = level * BAND;
                self.near.clear();
                self.near.extend(self.changed.iter().filter(|link| fair(link) <= top));
                Some(level)
            });
            let Some(level) = level else { break };
            if self.capped.last().is_some_and(|&(cap, _)| cap < level) {
                // Fixing a flow below the level can only raise the level.
                while let Some((cap, flow)) = self.capped.pop_if(|(cap, _)| *cap < level) {
                    self.fix(flow, cap);
                }
                continue;
            }
            self.full.extend(self.near.iter().filter(|link| fair(link) <= level * TOLERANCE));
            while let Some(link) = self.full.pop() {
                let mut place = 0;
                while self.links[link as usize].open > 0 {
                    self.fix(self.links[link as usize].flows[place].0, level);
                    place += 1;
                }
            }
        }
        self.capped.clear();
    }

    #[inline]
    fn fix(&mut self, number: u32, rate: f64) {
        let flow = &mut self.flows[number as usize];
        if std::mem::replace(&mut flow.fixed, self.pass) == self.pass {
            return;
        }
        flow.rate = rate;
        for claim in flow.claims() {
            let link = &mut self.links[claim.link as usize];
            let cost = link.cost(claim);
            (link.room, link.demand, link.open) = (link.room - rate * cost, link.demand - cost, link.open - 1);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use flitwise_base::support::Rng;

    fn claims(links: &[(u32, f32)]) -> Vec<Claim> {
        links.iter().map(|&(link, cost)| Claim { link, cost: [cost; 2], part: Part::Data }).collect()
    }

    #[test]
    fn a_long_flow_shares_its_busiest_link_and_the_others_take_the_rest() {
        let (mut sharing, mut rates) = (Sharing::new(2), [0.0; 5]);
        sharing.add(0, &claims(&[(0, 1.0), (1, 1.0)]), f64::INFINITY);
        sharing.add(1, &claims(&[(0, 1.0)]), f64::INFINITY);
        sharing.add(2, &claims(&[(1, 1.0)]), f64::INFINITY);
        sharing.add(3, &claims(&[(1, 1.0)]), f64::INFINITY);
        sharing.add(4, &claims(&[(1, 1.0)]), 0.1);
        sharing.solve();
        sharing.solved().iter().for_each(|&flow| rates[flow as usize] = sharing.rate(flow));
        assert!(
            rates.iter().zip([0.3, 0.7, 0.3, 0.3, 0.1]).all(|(rate, fair)| (rate - fair).abs() < 1e-9),
            "{rates:?}"
        );
    }

    #[test]
    fn responses_take_their_share_of_a_busy_link_and_are_not_held_up_by_it() {
        let (mut sharing, back) = (Sharing::new(2), Claim { link: 1, cost: [0.1; 2], part: Part::Responses });
        sharing.add(0, &[claims(&[(0, 1.0)])[0], back], f64::INFINITY);
        (1..4).for_each(|flow| sharing.add(flow, &claims(&[(1, 1.0)]), f64::INFINITY));
        sharing.solve();
        assert!((sharing.rate(0) - 1.0).abs() < 1e-6 && (sharing.rate(1) - 0.3).abs() < 1e-6);
        sharing.remove(0);
        sharing.solve();
        assert!((sharing.rate(1) - 1.0 / 3.0).abs() < 1e-6);
    }

    /// Rates are max-min fair if no link is over-full, and each flow is at its cap or the fastest on a full link.
    #[test]
    fn every_flow_has_a_bottleneck_as_flows_come_and_go() {
        let (mut rng, mut sharing) = (Rng::new(1, &[]), Sharing::new(24));
        let (mut flows, mut rates) = (vec![None::<(Vec<Claim>, f64)>; 30], [0.0; 30]);
        for _ in 0..2000 {
            for _ in 0..=rng.below(3) {
                let number = rng.below(30) as usize;
                if flows[number].take().is_some() {
                    sharing.remove(number as u32);
                } else {
                    let links: Vec<_> =
                        (0..=rng.below(3)).map(|_| (rng.below(24) as u32, 0.1 + rng.unit() as f32)).collect();
                    let cap = if rng.below(4) == 0 { rng.unit() } else { f64::INFINITY };
                    sharing.add(number as u32, &claims(&links), cap);
                    flows[number] = Some((claims(&links), cap));
                }
            }
            sharing.solve();
            sharing.solved().iter().for_each(|&flow| rates[flow as usize] = sharing.rate(flow));
            let (mut busy, mut fastest) = ([0.0; 24], [0.0f64; 24]);
            let live = || flows.iter().zip(rates).filter_map(|(flow, rate)| Some((flow.as_ref()?, rate)));
            for (claim, rate) in live().flat_map(|((claims, _), rate)| claims.iter().map(move |claim| (claim, rate))) {
                busy[claim.link as usize] += rate * f64::from(claim.cost[0]);
                fastest[claim.link as usize] = fastest[claim.link as usize].max(rate);
            }
            assert!(busy.iter().all(|&busy| busy < 1.0 + 1e-9));
            for ((claims, cap), rate) in live() {
                let limits =
                    |claim: &Claim| busy[claim.link as usize] > 0.998 && rate > 0.998 * fastest[claim.link as usize];
                assert!(rate <= *cap && (rate == *cap || claims.iter().any(limits)));
            }
        }
    }
}
