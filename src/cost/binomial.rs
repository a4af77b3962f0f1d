//! The distribution of the number of parts that are under repair at one time.

/// A count that is less likely than the likeliest by this factor is left out.
const MIN_WEIGHT: f64 = 1e-15;

/// A binomial distribution, without its negligible tails.
pub struct Binomial {
    /// Each count, with its probability.
    outcomes: Vec<(u32, f64)>,
}

impl Binomial {
    /// Returns the distribution of the successes among so many `trials`, each of which has this `chance`.
    pub fn new(trials: u32, chance: f64) -> Self {
        // The weights are worked out from the likeliest count outwards, so that none overflows.
        let mode = ((f64::from(trials + 1) * chance) as u32).min(trials);
        let odds = chance / (1.0 - chance);
        let ratio_to_next = |count: u32| odds * f64::from(trials - count) / f64::from(count + 1);
        let mut outcomes = vec![(mode, 1.0)];
        let mut weight = 1.0;
        for count in mode..trials {
            weight *= ratio_to_next(count);
            if weight < MIN_WEIGHT {
                break;
            }
            outcomes.push((count + 1, weight));
        }
        let mut weight = 1.0;
        for count in (0..mode).rev() {
            weight /= ratio_to_next(count);
            if weight < MIN_WEIGHT {
                break;
            }
            outcomes.push((count, weight));
        }
        let total: f64 = outcomes.iter().map(|&(_, weight)| weight).sum();
        for (_, weight) in &mut outcomes {
            *weight /= total;
        }
        Self { outcomes }
    }

    /// Returns the mean of a share that depends on the count.
    pub fn mean_share(&self, share: impl Fn(u32) -> f64) -> f64 {
        let mean: f64 = self.outcomes.iter().map(|&(count, probability)| probability * share(count)).sum();
        mean.min(1.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_mean_and_the_chance_of_none_are_the_textbook_ones() {
        for (trials, chance) in [(1, 0.3), (18, 1e-4), (131_072, 2e-5), (131_072, 0.5), (9, 0.0), (9, 1.0)] {
            let binomial = Binomial::new(trials, chance);
            let mean = binomial.mean_share(|count| f64::from(count) / f64::from(trials));
            let none = binomial.mean_share(|count| f64::from(count == 0));
            assert!((mean - chance).abs() < 1e-9, "{trials} of {chance}: {mean}");
            assert!((none - (1.0 - chance).powi(trials as i32)).abs() < 1e-9, "{trials} of {chance}: {none}");
        }
    }
}
