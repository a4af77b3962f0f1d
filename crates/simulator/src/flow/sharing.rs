//! Shares links fairly among sources, and works the rates out again only as far as a change spreads.
//!
//! A switch serves its ingress ports in turn, so the sources that want more than a link can give get equal shares of
//! its time. That share is the link's *level*. A source issues its transactions in turn and waits when it has no tags,
//! so all its traffic moves at the pace that its tightest link allows. Each link works out its level from what the
//! other links allow its sources, and passes a change on to those sources, until no level moves.

#[cfg(test)]
mod tests;

/// A level or a rate that has moved by less than this share has not changed.
const TOLERANCE: f64 = 1e-4;
/// The most times that a change is passed on in one solution. What is left then is passed on in the next.
const MAX_ROUNDS: u32 = 200;
/// The factors by which a link's stride changes when its level turns back, and when it goes on the same way.
const STRIDE_AFTER_TURN: f64 = 0.5;
const STRIDE_GROWTH: f64 = 1.2;

/// What a source needs of one link. A cost is the picoseconds of the link for each unit of the source's work.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Claim {
    pub link: u32,
    /// The cost while the link carries the payload of at most one pair of nodes, and while it carries that of several.
    pub cost: [f32; 2],
    /// The number of pairs whose payload this claim stands for.
    pub pairs: u32,
    /// The number of shares that this claim has when the link is shared. It is above 1 if the claim stands for several
    /// sources of a folded run, or for a source's traffic with several targets on its own cable.
    pub sharers: f32,
}

#[derive(Default)]
struct SourceState {
    claims: Vec<Claim>,
    /// The position of each claim among its link's users.
    positions: Vec<u32>,
    max_rate: f64,
    /// The rate, in units of work for each picosecond.
    rate: f64,
    /// The link that sets the rate, if one does, and the rate that all the other limits allow.
    tightest: Option<u32>,
    rate_without_tightest: f64,
    is_listed: bool,
    is_reported: bool,
}

/// A source that claims a link, and the index of that claim among the source's.
#[derive(Clone, Copy)]
struct User {
    source: u32,
    claim: u32,
}

#[derive(Clone)]
struct LinkState {
    users: Vec<User>,
    pairs: u32,
    /// The largest share of the link's time that one user can have.
    level: f64,
    /// The share of the way to a new level that the link goes at once, and whether it last went up. It goes all the way
    /// at the start of a solution, and less after each time that it has had to turn back.
    stride: f64,
    last_rose: Option<bool>,
    /// The number of the solution that those two belong to.
    solution: u64,
    is_listed: bool,
    /// Whether the link's costs have changed, so that its users must look again even if its level has not.
    has_new_costs: bool,
}

impl LinkState {
    #[inline]
    fn cost(&self, claim: &Claim) -> f64 {
        claim.cost[usize::from(self.pairs > 1)].into()
    }

    /// Links whose sources limit one another would overshoot for ever if each went all the way to its new level.
    #[inline]
    fn move_towards(&mut self, level: f64, solution: u64) {
        if std::mem::replace(&mut self.solution, solution) != solution {
            self.stride = 1.0;
            self.last_rose = None;
        }
        let rises = level > self.level;
        let has_turned = self.last_rose.replace(rises) == Some(!rises);
        self.stride = (self.stride * if has_turned { STRIDE_AFTER_TURN } else { STRIDE_GROWTH }).min(1.0);
        self.level += self.stride * (level - self.level);
    }
}

/// A user's wish for a link's time.
#[derive(Clone, Copy)]
struct Demand {
    /// The share that each of the user's sharers could use.
    share: f64,
    sharers: f64,
}

/// The caller numbers the sources and the links from zero.
///
/// Call `set` for each source whose traffic has changed, then `solve`, and then read the `rate` of each source that it
/// returns.
pub struct Sharing {
    sources: Vec<SourceState>,
    links: Vec<LinkState>,
    /// The links and the sources that must look at their limits again.
    stale_links: Vec<u32>,
    stale_sources: Vec<u32>,
    changed: Vec<u32>,
    demands: Vec<Demand>,
    solutions: u64,
}

impl Sharing {
    pub fn new(sources: usize, links: usize) -> Self {
        let idle = LinkState {
            users: Vec::new(),
            pairs: 0,
            level: 1.0,
            stride: 1.0,
            last_rose: None,
            solution: 0,
            is_listed: false,
            has_new_costs: false,
        };
        Self {
            sources: (0..sources).map(|_| SourceState::default()).collect(),
            links: vec![idle; links],
            stale_links: Vec::new(),
            stale_sources: Vec::new(),
            changed: Vec::new(),
            demands: Vec::new(),
            solutions: 0,
        }
    }

    /// Replaces a source's claims, of which each link may have only one. A source with no claims is idle.
    pub fn set(&mut self, number: u32, claims: &[Claim], max_rate: f64) {
        let source = &self.sources[number as usize];
        if source.claims == claims && source.max_rate == max_rate {
            return;
        }
        for index in 0..source.claims.len() {
            self.withdraw(number, index);
        }
        let source = &mut self.sources[number as usize];
        source.claims.clear();
        source.claims.extend_from_slice(claims);
        source.positions.clear();
        source.max_rate = max_rate;
        for (index, claim) in (0..).zip(claims) {
            let link = &mut self.links[claim.link as usize];
            self.sources[number as usize].positions.push(link.users.len() as u32);
            link.users.push(User { source: number, claim: index });
            self.count_pairs(claim.link, i64::from(claim.pairs));
        }
        self.update_source(number);
    }

    fn withdraw(&mut self, number: u32, index: usize) {
        let source = &self.sources[number as usize];
        let claim = source.claims[index];
        let position = source.positions[index];
        let users = &mut self.links[claim.link as usize].users;
        users.swap_remove(position as usize);
        if let Some(moved) = users.get(position as usize) {
            self.sources[moved.source as usize].positions[moved.claim as usize] = position;
        }
        self.count_pairs(claim.link, -i64::from(claim.pairs));
    }

    fn count_pairs(&mut self, number: u32, more: i64) {
        let link = &mut self.links[number as usize];
        let was_shared = link.pairs > 1;
        link.pairs = (i64::from(link.pairs) + more) as u32;
        link.has_new_costs |= was_shared != (link.pairs > 1);
        if !std::mem::replace(&mut link.is_listed, true) {
            self.stale_links.push(number);
        }
    }

    /// Returns a source's rate, in units of work for each picosecond.
    #[inline]
    pub fn rate(&self, number: u32) -> f64 {
        self.sources[number as usize].rate
    }

    /// Returns the link that limits a source, or `None` if its own `max_rate` does.
    pub fn tightest_link(&self, number: u32) -> Option<u32> {
        self.sources[number as usize].tightest
    }

    /// Works out the rates that the changes since the last call affect, and lists the sources whose rates have changed.
    pub fn solve(&mut self, changed: &mut Vec<u32>) {
        self.solutions += 1;
        let mut links = Vec::new();
        for _ in 0..MAX_ROUNDS {
            if self.stale_links.is_empty() {
                break;
            }
            links.append(&mut self.stale_links);
            for link in links.drain(..) {
                self.update_link(link);
            }
            while let Some(source) = self.stale_sources.pop() {
                self.sources[source as usize].is_listed = false;
                self.update_source(source);
            }
        }
        for &source in &self.changed {
            self.sources[source as usize].is_reported = false;
        }
        changed.append(&mut self.changed);
    }

    /// Sets a link's level from the rates that its users could have without it.
    fn update_link(&mut self, number: u32) {
        let link = &self.links[number as usize];
        self.demands.clear();
        for user in &link.users {
            let source = &self.sources[user.source as usize];
            let claim = &source.claims[user.claim as usize];
            let rate = if source.tightest == Some(number) { source.rate_without_tightest } else { source.rate };
            let sharers = f64::from(claim.sharers);
            self.demands.push(Demand { share: (rate * link.cost(claim) / sharers).min(1.0), sharers });
        }
        let level = level_for(&self.demands);

        let link = &mut self.links[number as usize];
        link.is_listed = false;
        if !std::mem::take(&mut link.has_new_costs) && is_near(level, link.level) {
            return;
        }
        link.move_towards(level, self.solutions);
        if !is_near(level, link.level) {
            link.is_listed = true;
            self.stale_links.push(number);
        }
        for user in &link.users {
            if !std::mem::replace(&mut self.sources[user.source as usize].is_listed, true) {
                self.stale_sources.push(user.source);
            }
        }
    }

    /// Sets a source's rate from the levels of its links.
    fn update_source(&mut self, number: u32) {
        let source = &mut self.sources[number as usize];
        let mut rate = source.max_rate;
        let mut tightest = None;
        let mut second_rate = source.max_rate;
        for claim in &source.claims {
            let link = &self.links[claim.link as usize];
            let allowed = link.level * f64::from(claim.sharers) / link.cost(claim);
            if allowed < rate {
                second_rate = rate;
                rate = allowed;
                tightest = Some(claim.link);
            } else {
                second_rate = second_rate.min(allowed);
            }
        }
        let has_new_rate = !is_near(rate, source.rate);
        let old_tightest = std::mem::replace(&mut source.tightest, tightest);
        let has_new_second = old_tightest != tightest || !is_near(second_rate, source.rate_without_tightest);
        if has_new_second {
            source.rate_without_tightest = second_rate;
        }
        let mut mark_stale = |link: u32| {
            if !std::mem::replace(&mut self.links[link as usize].is_listed, true) {
                self.stale_links.push(link);
            }
        };
        if has_new_rate {
            source.rate = rate;
            for claim in &source.claims {
                mark_stale(claim.link);
            }
            if !std::mem::replace(&mut source.is_reported, true) {
                self.changed.push(number);
            }
        } else if has_new_second {
            for link in [old_tightest, tightest].into_iter().flatten() {
                mark_stale(link);
            }
        }
    }
}

#[inline]
fn is_near(a: f64, b: f64) -> bool {
    a == b || (a - b).abs() <= TOLERANCE * a.min(b)
}

/// Returns the share of a link's time that its most demanding user can have. Users that want less get all they want.
fn level_for(demands: &[Demand]) -> f64 {
    let wanted: f64 = demands.iter().map(|demand| demand.share * demand.sharers).sum();
    if wanted <= 1.0 {
        let largest = demands.iter().max_by(|a, b| a.share.total_cmp(&b.share));
        return largest.map_or(1.0, |largest| largest.share + (1.0 - wanted) / largest.sharers);
    }
    let mut level = 0.0;
    loop {
        let mut left = 1.0;
        let mut sharers = 0.0;
        for demand in demands {
            if demand.share <= level {
                left -= demand.share * demand.sharers;
            } else {
                sharers += demand.sharers;
            }
        }
        let next_level = left / sharers;
        if sharers == 0.0 || next_level <= level {
            return level;
        }
        level = next_level;
    }
}
