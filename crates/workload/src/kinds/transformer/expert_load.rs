//! How many more tokens the busiest rank of an expert group gets than the mean rank.
//!
//! Every rank waits for the busiest in each layer, so that one decides the time.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::f64::consts::{PI, TAU};
use std::sync::{Mutex, PoisonError};

use flitwise_base::support::Rng;

/// The number of layers whose popularities are drawn. They are the same in every run.
const SAMPLED_LAYERS: u64 = 48;
/// A balancer places the experts by their past popularity. Their present popularity differs from that by this share of
/// the skew, which is fitted to TensorRT-LLM's measurement with 32 spare experts.
const DRIFT: f64 = 0.09;
/// A heap orders whole numbers, so popularities are counted in these parts of a token.
const PARTS: f64 = 1e12;

/// The points and the weights of Gauss-Hermite quadrature, which gives a mean over the standard normal distribution.
const NORMAL_POINTS: [(f64, f64); 5] =
    [(-2.857, 0.01126), (-1.3556, 0.22208), (0.0, 0.53332), (1.3556, 0.22208), (2.857, 0.01126)];

/// The experts of one layer on the ranks of a group.
#[derive(Clone, Copy, PartialEq)]
pub struct ExpertLoad {
    pub experts: u32,
    pub top_k: u32,
    pub ranks: u32,
    pub spares: u32,
    pub skew: f64,
}

/// The imbalances over very many tokens that have been worked out. Each takes milliseconds, and a search asks for the
/// same few in thousands of layouts.
#[derive(Default)]
pub struct KnownImbalances(Mutex<Vec<(ExpertLoad, f64)>>);

impl KnownImbalances {
    fn of(&self, load: ExpertLoad) -> f64 {
        let mut known = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        if let Some(&(_, imbalance)) = known.iter().find(|(other, _)| *other == load) {
            return imbalance;
        }
        let imbalance = (0..SAMPLED_LAYERS).map(|layer| load.imbalance_in(layer)).sum::<f64>() / SAMPLED_LAYERS as f64;
        known.push((load, imbalance));
        imbalance
    }
}

impl ExpertLoad {
    /// Returns the number of experts on the fullest rank.
    pub fn held(&self) -> u32 {
        (self.experts + self.spares).div_ceil(self.ranks)
    }

    /// Returns the tokens of the busiest rank divided by those of the mean rank, which sends `tokens`.
    pub fn imbalance(&self, tokens: f64, known: &KnownImbalances) -> f64 {
        if self.ranks == 1 || self.skew == 0.0 && self.spares == 0 {
            return self.imbalance_of_even_routing();
        }
        let lasting = known.of(*self);
        if self.skew == 0.0 {
            return lasting;
        }
        let by_chance = largest_of_normals(self.ranks) / (tokens * f64::from(self.top_k)).sqrt();
        // No rank gets more than all the group's choices that its experts can take.
        let limit = f64::from(self.ranks) * f64::from(self.held().min(self.top_k)) / f64::from(self.top_k);
        (1.0 + libm::hypot(lasting - 1.0, by_chance)).min(limit)
    }

    /// Returns the share of the experts that get any of so many tokens, if the mean expert has this chance of each.
    pub fn share_used(&self, chance: f64, tokens: f64) -> f64 {
        let share_at = |&(deviations, weight): &(f64, f64)| {
            let popularity = libm::exp(self.skew * (deviations - self.skew / 2.0));
            weight * (1.0 - libm::pow(1.0 - (chance * popularity).min(1.0), tokens.max(1.0)))
        };
        NORMAL_POINTS.iter().map(share_at).sum()
    }

    /// Returns the imbalance if every expert gets equally many tokens. Ranks beyond the experts hold copies.
    pub fn imbalance_of_even_routing(&self) -> f64 {
        let Self { experts, ranks, .. } = *self;
        let most_experts = f64::from(experts.div_ceil(ranks));
        let fewest_copies = f64::from((ranks / experts).max(1));
        most_experts / fewest_copies * f64::from(ranks) / f64::from(experts)
    }

    /// Returns the imbalance of one layer over very many tokens.
    fn imbalance_in(&self, layer: u64) -> f64 {
        let mut rng = Rng::new(layer, &[Rng::WORKLOAD]);
        let mut popularities = Vec::from_iter((0..self.experts).map(|_| libm::exp(self.skew * normal(&mut rng))));
        // A token chooses an expert at most once.
        let max_popularity = popularities.iter().sum::<f64>() / f64::from(self.top_k);
        for popularity in &mut popularities {
            *popularity = popularity.min(max_popularity);
        }

        let mut loads = vec![0.0; self.ranks as usize];
        if self.spares == 0 && self.ranks <= self.experts {
            for (expert, popularity) in popularities.into_iter().enumerate() {
                loads[expert % self.ranks as usize] += popularity;
            }
        } else {
            for (rank, popularity) in self.place(self.replicate(&popularities)) {
                loads[rank] += popularity * libm::exp(DRIFT * self.skew * normal(&mut rng));
            }
        }
        loads.iter().copied().fold(0.0, f64::max) * f64::from(self.ranks) / loads.iter().sum::<f64>()
    }

    /// Gives each spare to the expert whose copies are the busiest, and returns the popularity of each copy.
    fn replicate(&self, popularities: &[f64]) -> Vec<f64> {
        let mut copies = vec![1_u32; popularities.len()];
        let mut busiest = BinaryHeap::from_iter(popularities.iter().map(|&popularity| in_parts(popularity)).zip(0..));
        for _ in self.experts..(self.experts + self.spares).max(self.ranks) {
            let Some((_, expert)) = busiest.pop() else { break };
            copies[expert] += 1;
            busiest.push((in_parts(popularities[expert] / f64::from(copies[expert])), expert));
        }
        let mut of_copies = Vec::new();
        for (popularity, count) in popularities.iter().zip(copies) {
            of_copies.extend((0..count).map(|_| popularity / f64::from(count)));
        }
        of_copies
    }

    /// Puts the copies, the busiest first, each on the least busy rank that has room. Returns the rank of each.
    fn place(&self, mut copies: Vec<f64>) -> Vec<(usize, f64)> {
        copies.sort_by(|a, b| b.total_cmp(a));
        let mut held = vec![0; self.ranks as usize];
        let mut least_busy = BinaryHeap::from_iter((0..held.len()).map(|rank| Reverse((0, rank))));
        let mut placed = Vec::new();
        for popularity in copies {
            let Some(Reverse((load, rank))) = least_busy.pop() else { break };
            placed.push((rank, popularity));
            held[rank] += 1;
            if held[rank] < self.held() {
                least_busy.push(Reverse((load + in_parts(popularity), rank)));
            }
        }
        placed
    }
}

fn in_parts(popularity: f64) -> u128 {
    (popularity * PARTS) as u128
}

/// Draws from the standard normal distribution, by the method of Box and Muller.
fn normal(rng: &mut Rng) -> f64 {
    rng.exponential(2.0).sqrt() * libm::cos(TAU * rng.fraction())
}

/// Approximates the mean of the largest of two or more standard normal values, by the Gumbel distribution.
fn largest_of_normals(count: u32) -> f64 {
    const EULER: f64 = 0.5772;
    let log_count = libm::log(count.into());
    let scale = (2.0 * log_count).sqrt();
    scale + (EULER - libm::log(4.0 * PI * log_count) / 2.0) / scale
}

#[cfg(test)]
mod tests {
    use super::super::experts::DEFAULT_SKEW;
    use super::*;

    /// TensorRT-LLM's "Scaling Expert Parallelism" gives 2.56 without spare experts, and 1.11 with 32.
    #[test]
    fn the_default_skew_gives_the_imbalance_that_was_measured_on_deepseek() {
        let with = |spares| {
            ExpertLoad { experts: 256, top_k: 8, ranks: 32, spares, skew: DEFAULT_SKEW }
                .imbalance(128.0, &KnownImbalances::default())
        };
        assert!((with(0) / 2.56 - 1.0).abs() < 0.05, "{}", with(0));
        assert!((with(32) / 1.11 - 1.0).abs() < 0.03, "{}", with(32));
    }

    #[test]
    fn the_imbalance_lies_between_none_and_all_on_one_rank() {
        let mut rng = Rng::new(1, &[]);
        for _ in 0..200 {
            let experts = 2 + rng.below(40) as u32;
            let load = ExpertLoad {
                experts,
                top_k: 1 + rng.below(experts.into()) as u32,
                ranks: 1 + rng.below(60) as u32,
                spares: rng.below(3) as u32 * 5,
                skew: rng.below(4) as f64,
            };
            let imbalance = load.imbalance(1.0 + rng.below(100) as f64, &KnownImbalances::default());
            assert!((0.999..=f64::from(load.ranks) + 0.001).contains(&imbalance), "{imbalance}");
        }
    }
}
