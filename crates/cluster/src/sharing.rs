//! Shares links fairly among the stages that use them.
//!
//! A stage's *share* is the part of the time for which it holds its own fullest link. All shares rise together, and a
//! share stops rising when one of its links is full or the stage has reached its own pace. On a single link that gives
//! every stage the same part, which is what a switch's arbiter does.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;

/// What one stage asks for.
pub struct Claim<'a> {
    /// Each link, with the time for which the whole stage holds it.
    pub links: &'a [(u32, f64)],
    /// The time of the stage if no other uses its links.
    pub time_alone: f64,
}

/// What one stage gets.
#[derive(Clone, Copy)]
pub struct Grant {
    /// The time that the whole stage would take at this share.
    pub time: f64,
    /// The link that holds the stage back, if it is slower than alone.
    pub full_link: Option<u32>,
}

#[derive(Default)]
struct Link {
    number: u32,
    /// The part of the link's time that the stages whose shares are settled take.
    taken: f64,
    /// The part that the other stages take for each unit of share.
    weight: f64,
    users: Vec<usize>,
}

impl Link {
    /// Returns the share at which the link is full. As shares are settled, it can only rise.
    fn full_at(&self) -> f64 {
        if self.weight > 1e-12 { (1.0 - self.taken).max(0.0) / self.weight } else { f64::INFINITY }
    }
}

/// Something that stops shares from rising.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Limit {
    Pace { claim: usize },
    Link { index: usize },
}

/// Returns the grant of each claim.
pub fn share(claims: &[Claim]) -> Vec<Grant> {
    let fullest = Vec::from_iter(claims.iter().map(|claim| claim.links.iter().map(|link| link.1).fold(0.0, f64::max)));
    let mut indices = HashMap::default();
    let mut links: Vec<Link> = Vec::new();
    for (user, claim) in claims.iter().enumerate() {
        for &(number, time) in claim.links {
            let index = *indices.entry(number).or_insert_with(|| {
                links.push(Link { number, ..Link::default() });
                links.len() - 1
            });
            links[index].weight += time / fullest[user];
            links[index].users.push(user);
        }
    }

    // The bits of a positive float are in the same order as its value.
    let mut limits = BinaryHeap::new();
    for (claim, Claim { time_alone, .. }) in claims.iter().enumerate() {
        limits.push(Reverse(((fullest[claim] / time_alone).to_bits(), Limit::Pace { claim })));
    }
    for (index, link) in links.iter().enumerate().filter(|(_, link)| link.users.len() > 1) {
        limits.push(Reverse((link.full_at().to_bits(), Limit::Link { index })));
    }

    let mut grants = vec![None; claims.len()];
    while let Some(Reverse((bits, limit))) = limits.pop() {
        let share = f64::from_bits(bits);
        let (users, full_link) = match limit {
            Limit::Pace { claim } => (vec![claim], None),
            Limit::Link { index } if links[index].full_at() > share => {
                limits.push(Reverse((links[index].full_at().to_bits(), limit)));
                continue;
            }
            Limit::Link { index } => (std::mem::take(&mut links[index].users), Some(links[index].number)),
        };
        for user in users {
            if grants[user].is_some() {
                continue;
            }
            let time = if full_link.is_some() { fullest[user] / share } else { claims[user].time_alone };
            grants[user] = Some(Grant { time, full_link });
            for (number, link_time) in claims[user].links {
                let link = &mut links[indices[number]];
                link.weight -= link_time / fullest[user];
                link.taken += link_time / time;
            }
        }
    }
    grants.into_iter().map(|grant| grant.expect("every claim is stopped by its own pace at the latest")).collect()
}
