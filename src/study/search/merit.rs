//! What makes one layout better than another, and the choice of layouts that are both good and unlike each other.

use std::cmp::Ordering;

use super::layout::{BATCH, DATA, MICRO_BATCH};
use super::space::{Candidate, Space};

/// A layout is tried for the sake of variety only if it could win were its estimate too long by this factor.
const MAX_ESTIMATE_ERROR: f64 = 1.5;

/// Layouts rank by their tokens a second. Those that miss the limit of the time for a token come after all others, and
/// rank by how near they come to it.
#[derive(Clone, Copy, Debug)]
pub struct Merit {
    pub is_within_limit: bool,
    rate: f64,
}

impl Merit {
    pub fn of(space: &Space, tokens: f64, step_ns: f64) -> Self {
        let is_within_limit = space.max_tpot_ns.is_none_or(|limit| step_ns <= limit);
        Self { is_within_limit, rate: if is_within_limit { tokens } else { 1.0 } / step_ns }
    }

    pub fn estimated(space: &Space, candidate: &Candidate) -> Self {
        Self::of(space, candidate.tokens, candidate.estimate_ns)
    }

    pub fn total_cmp(&self, other: &Self) -> Ordering {
        self.is_within_limit.cmp(&other.is_within_limit).then(self.rate.total_cmp(&other.rate))
    }
}

/// Picks at most `count` of the `ranked` candidates, of which the best is first.
///
/// An estimate errs alike for like layouts, so the best estimates alone could all share one error. The first picks are
/// therefore the best of each family. The others alternate between the best shape that has not been picked, and the
/// best candidate that gives some key a new value.
pub fn varied<'a>(space: &Space, ranked: &'a [Candidate], count: usize) -> Vec<&'a Candidate> {
    let Some(best) = ranked.first() else { return Vec::new() };
    let could_win = |candidate: &Candidate| {
        let hope = Merit::of(space, candidate.tokens, candidate.estimate_ns / MAX_ESTIMATE_ERROR);
        hope.total_cmp(&Merit::estimated(space, best)).is_ge()
    };
    // These keys follow from the others.
    let derived = if space.has_free_batch() { &[DATA, BATCH, MICRO_BATCH][..] } else { &[DATA] };
    let mut picked = vec![best];
    for candidate in ranked.iter().take_while(|candidate| could_win(candidate)) {
        if picked.len() < count && !picked.iter().any(|other| other.layout.has_family_of(&candidate.layout)) {
            picked.push(candidate);
        }
    }
    while picked.len() < count {
        let has_new_shape =
            |candidate: &&Candidate| !picked.iter().any(|other| other.layout.has_shape_of(&candidate.layout));
        let has_new_value = |candidate: &&Candidate| {
            let mut values = candidate.layout.0.iter().filter(|(key, _)| !derived.contains(key));
            values.any(|(key, value)| picked.iter().all(|other| other.layout.0.get(key) != Some(value)))
        };
        let new_shape = || ranked.iter().find(has_new_shape);
        let new_value = || ranked.iter().take_while(|candidate| could_win(candidate)).find(has_new_value);
        let next = if picked.len() % 2 == 0 { new_shape().or_else(new_value) } else { new_value().or_else(new_shape) };
        let Some(next) = next else { break };
        picked.push(next);
    }
    picked
}
