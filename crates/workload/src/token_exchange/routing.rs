//! How tokens choose their experts, and how many ranks or pods one token reaches on average.

/// Every token takes the `top_k` experts with the best scores, among the `chosen_groups` groups that have the best
/// single scores. A group is a run of consecutive experts. Routing that is not limited has one group.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Routing {
    pub experts: u32,
    pub top_k: u32,
    pub groups: u32,
    pub chosen_groups: u32,
}

/// The tokens whose experts so far lie in some number of groups.
#[derive(Clone, Copy, Default)]
struct Tokens {
    /// Their share of all tokens.
    share: f64,
    /// That share, multiplied by the mean number of destinations that they have reached.
    reached: f64,
}

impl Routing {
    /// Returns the mean number of destinations that a token reaches, if the experts are divided evenly among so many
    /// and all are equally likely. It is exact if a group is whole destinations, or a destination whole groups.
    pub fn mean_destinations(&self, destinations: f64) -> f64 {
        let experts = f64::from(self.experts);
        let in_destination = (experts / destinations).max(1.0);
        let (groups, max_groups) =
            if self.chosen_groups < self.groups.min(self.top_k) { (self.groups, self.chosen_groups) } else { (1, 1) };
        let in_group = experts / f64::from(groups);

        // The experts are drawn one by one, and the tokens are sorted by the number of groups that they have entered.
        let mut by_groups = vec![Tokens::default(); max_groups as usize + 1];
        by_groups[0].share = 1.0;
        for drawn in 0..self.top_k {
            for entered in (0..by_groups.len()).rev() {
                let Tokens { share, reached } = by_groups[entered];
                if share == 0.0 {
                    continue;
                }
                let is_open = entered < max_groups as usize;
                let in_entered_groups = entered as f64 * in_group;
                let candidates = (if is_open { experts } else { in_entered_groups } - f64::from(drawn)).max(1.0);
                let stays = if is_open { (in_entered_groups - f64::from(drawn)).max(0.0) / candidates } else { 1.0 };

                // These count the experts whose destinations a token has not reached yet.
                let unreached_anywhere = share * experts - reached * in_destination;
                let unreached_inside = (share * in_entered_groups - reached * in_destination).max(0.0);
                by_groups[entered] =
                    Tokens { share: share * stays, reached: reached * stays + unreached_inside / candidates };
                if is_open {
                    let next = &mut by_groups[entered + 1];
                    next.share += share * (1.0 - stays);
                    next.reached += reached * (1.0 - stays) + (unreached_anywhere - unreached_inside) / candidates;
                }
            }
        }
        by_groups.iter().map(|tokens| tokens.reached).sum()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use flitwise_base::support::Rng;

    use super::*;

    /// Routes one token as a model's gate does, with a random score for each expert.
    fn best_experts(routing: Routing, rng: &mut Rng) -> Vec<u32> {
        let in_group = routing.experts / routing.groups;
        let mut by_score = Vec::from_iter(0..routing.experts);
        by_score.sort_by_cached_key(|_| rng.below(1 << 40));
        let mut best_groups = BTreeSet::new();
        for expert in &by_score {
            if best_groups.len() < routing.chosen_groups as usize {
                best_groups.insert(expert / in_group);
            }
        }
        by_score.retain(|expert| best_groups.contains(&(expert / in_group)));
        by_score[..routing.top_k as usize].to_vec()
    }

    #[test]
    fn the_mean_number_of_destinations_is_that_of_tokens_with_random_scores() {
        let mut rng = Rng::new(1, &[]);
        for [experts, top_k, groups, chosen_groups] in [[64, 8, 1, 1], [64, 8, 8, 4], [64, 6, 16, 2], [16, 4, 8, 2]] {
            let routing = Routing { experts, top_k, groups, chosen_groups };
            let tokens = Vec::from_iter((0..2000).map(|_| best_experts(routing, &mut rng)));
            for destinations in [1, 2, 4, 8, 16, experts] {
                let reached = |chosen: &Vec<u32>| {
                    BTreeSet::from_iter(chosen.iter().map(|expert| expert * destinations / experts)).len()
                };
                let drawn = tokens.iter().map(reached).sum::<usize>() as f64 / tokens.len() as f64;
                let expected = routing.mean_destinations(destinations.into());
                assert!((drawn / expected - 1.0).abs() < 0.025, "{routing:?}, {destinations}: {drawn}, {expected}");
            }
        }
    }
}
