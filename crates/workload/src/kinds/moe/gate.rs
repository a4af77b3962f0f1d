//! Draws the experts of one token.

use flitwise_base::support::Rng;

use crate::token_exchange::Routing;

pub const MAX_TOP_K: u32 = 64;

/// Draws a token's experts by weight and without replacement, which lists them in the order of their scores. Once the
/// token has entered as many groups as it may, its further experts come from those.
pub struct Gate {
    routing: Routing,
    hot_experts: u32,
    hot_factor: f64,
    /// The first `drawn` of these are the token's experts so far.
    chosen: [u32; MAX_TOP_K as usize],
    drawn: usize,
    entered_groups: u32,
    /// The numbers of the hot experts and of the others that can still be drawn.
    hot_left: u32,
    cold_left: u32,
}

impl Gate {
    /// The first `hot_experts` are each `hot_factor` times as likely to be drawn as any other expert.
    pub fn new(routing: Routing, hot_experts: u32, hot_factor: f64) -> Self {
        Self {
            routing,
            hot_experts,
            hot_factor,
            chosen: [0; MAX_TOP_K as usize],
            drawn: 0,
            entered_groups: 0,
            hot_left: hot_experts,
            cold_left: routing.experts - hot_experts,
        }
    }

    /// Returns the token's next expert. The groups that a token may enter must have enough experts for it.
    pub fn draw(&mut self, rng: &mut Rng) -> u32 {
        let Routing { experts, groups, chosen_groups, .. } = self.routing;
        let hot_weight = f64::from(self.hot_left) * self.hot_factor;
        let candidates = if rng.fraction() * (hot_weight + f64::from(self.cold_left)) <= hot_weight {
            self.hot_left -= 1;
            0..self.hot_experts
        } else {
            self.cold_left -= 1;
            self.hot_experts..experts
        };
        let may_enter_group = self.entered_groups < chosen_groups;
        let expert = loop {
            let expert = candidates.start + rng.below(candidates.len() as u64) as u32;
            if !self.chosen().contains(&expert) && (may_enter_group || self.is_in_entered_group(expert)) {
                break expert;
            }
        };
        let enters_group = chosen_groups < groups && !self.is_in_entered_group(expert);
        self.chosen[self.drawn] = expert;
        self.drawn += 1;
        if enters_group {
            self.entered_groups += 1;
            if self.entered_groups == chosen_groups {
                self.close_other_groups();
            }
        }
        expert
    }

    fn chosen(&self) -> &[u32] {
        &self.chosen[..self.drawn]
    }

    fn group_size(&self) -> u32 {
        self.routing.experts / self.routing.groups
    }

    fn is_in_entered_group(&self, expert: u32) -> bool {
        let first = expert - expert % self.group_size();
        self.chosen().iter().any(|chosen| (first..first + self.group_size()).contains(chosen))
    }

    /// Leaves only the experts of the entered groups to be drawn.
    fn close_other_groups(&mut self) {
        let size = self.group_size();
        let mut hot_in_groups = 0;
        for first in (0..self.hot_experts).step_by(size as usize) {
            if self.is_in_entered_group(first) {
                hot_in_groups += size.min(self.hot_experts - first);
            }
        }
        let drawn_hot = self.chosen().iter().filter(|&&expert| expert < self.hot_experts).count() as u32;
        self.hot_left = hot_in_groups - drawn_hot;
        self.cold_left = self.entered_groups * size - self.drawn as u32 - self.hot_left;
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn a_token_has_different_experts_in_no_more_groups_than_it_may_enter() {
        let mut rng = Rng::new(1, &[]);
        for _ in 0..2000 {
            let groups = 1 + rng.below(8) as u32;
            let size = 1 + rng.below(8) as u32;
            let chosen_groups = 1 + rng.below(groups.into()) as u32;
            let top_k = 1 + rng.below((chosen_groups * size).into()) as u32;
            let routing = Routing { experts: groups * size, top_k, groups, chosen_groups };
            let hot_experts = rng.below(u64::from(routing.experts) + 1) as u32;
            let mut gate = Gate::new(routing, hot_experts, 1e6);
            let experts = BTreeSet::from_iter((0..top_k).map(|_| gate.draw(&mut rng)));
            let entered = BTreeSet::from_iter(experts.iter().map(|expert| expert / size));
            assert_eq!(experts.len(), top_k as usize, "{routing:?}");
            assert!(entered.len() <= chosen_groups as usize, "{routing:?}");
        }
    }
}
