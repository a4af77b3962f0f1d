//! Seeded random streams, and a hash of one word.

use rand_xoshiro::Xoshiro256PlusPlus;
use rand_xoshiro::rand_core::{Rng as _, SeedableRng};

/// A random stream that gives the same values on every platform.
#[derive(Clone)]
pub struct Rng(Xoshiro256PlusPlus);

/// Scrambles a word so that each input bit affects all output bits (SplitMix64's finaliser).
#[inline]
pub fn mix(word: u64) -> u64 {
    let word = (word ^ (word >> 30)).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let word = (word ^ (word >> 27)).wrapping_mul(0x94D0_49BB_1331_11EB);
    word ^ (word >> 31)
}

impl Rng {
    // An owner's path starts with one of these, so that owners of different kinds never share a stream.
    pub const LINK: u64 = 1;
    pub const WORKLOAD: u64 = 2;
    pub const LITMUS: u64 = 3;

    /// Makes the stream of `seed` that belongs to `owner`, which is a path such as (link, accelerator, port).
    pub fn new(seed: u64, owner: &[u64]) -> Self {
        let seed = owner.iter().fold(seed, |seed, &part| mix(mix(seed).wrapping_add(part)));
        Self(Xoshiro256PlusPlus::seed_from_u64(seed))
    }

    /// Draws uniformly from `0..bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.0.next_u64()) * u128::from(bound)) >> 64) as u64
    }

    /// Draws uniformly from (0, 1].
    pub fn fraction(&mut self) -> f64 {
        ((self.0.next_u64() >> 11) + 1) as f64 / (1u64 << 53) as f64
    }

    pub fn exponential(&mut self, mean: f64) -> f64 {
        -libm::log(self.fraction()) * mean
    }

    /// Draws how many trials fail before the first success, when each succeeds with `probability`.
    pub fn geometric(&mut self, probability: f64) -> u64 {
        match probability {
            ..=0.0 => u64::MAX,
            1.0.. => 0,
            _ => (libm::log(self.fraction()) / libm::log1p(-probability)) as u64,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Results depend on these values, so a release of the generator that changes them must fail here.
    #[test]
    fn the_generator_is_xoshiro256_plus_plus_seeded_by_splitmix64() {
        let state: Vec<u64> = (1..=4u64).map(|i| mix(i.wrapping_mul(0x9E37_79B9_7F4A_7C15))).collect();
        assert_eq!(state[0], 0xE220_A839_7B1D_CDAF);
        let first = state[0].wrapping_add(state[3]).rotate_left(23).wrapping_add(state[0]);
        assert_eq!(Rng::new(0, &[]).0.next_u64(), first);
    }

    #[test]
    fn distributions_have_their_means() {
        let mut rng = Rng::new(3, &[1]);
        let mut mean = |draw: &dyn Fn(&mut Rng) -> f64| (0..100_000).map(|_| draw(&mut rng)).sum::<f64>() / 1e5;
        assert!((mean(&|rng| rng.exponential(7.0)) - 7.0).abs() < 0.1);
        assert!((mean(&|rng| rng.geometric(0.2) as f64) - 4.0).abs() < 0.06);
        assert!((mean(&|rng| rng.below(10) as f64) - 4.5).abs() < 0.04);
    }
}
