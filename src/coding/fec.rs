//! The forward error correction codes, by their size and strength.

use serde::{Deserialize, Serialize};

use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Fec {
    /// RS(544,514): corrects 15 ten-bit symbols.
    Rs544,
    /// RS(272,258): corrects 7.
    Rs272,
    /// Any wrong bit spoils its 64-bit block.
    None,
    /// The PCIe flit's: three interleaved codes that each correct one byte. No setting names it.
    #[serde(skip)]
    Pcie,
}

impl Fec {
    /// The data that one codeword protects.
    pub fn data(self) -> Bytes {
        Bytes(match self {
            Self::Rs544 => 640,
            Self::Rs272 => 320,
            Self::None => 8,
            Self::Pcie => 250,
        })
    }

    /// Line rate over port rate, as a fraction: 850 Gb/s on the line carry 800.
    pub fn expansion(self) -> (u64, u64) {
        match self {
            Self::Rs544 | Self::Rs272 => (17, 16),
            Self::None => (1, 1),
            Self::Pcie => (256, 250),
        }
    }

    /// The chance that a codeword cannot be corrected, with independent bit errors.
    pub fn loss(self, ber: f64) -> f64 {
        let any_of = |bits: f64| -libm::expm1(bits * libm::log1p(-ber));
        match self {
            _ if ber == 0.0 => 0.0,
            Self::Rs544 => binomial_tail(544, 15, any_of(10.0)),
            Self::Rs272 => binomial_tail(272, 7, any_of(10.0)),
            Self::None => any_of(64.0),
            Self::Pcie => {
                let spared = [86, 85, 85].map(|bytes| libm::log1p(-binomial_tail(bytes, 1, any_of(8.0))));
                -libm::expm1(spared.iter().sum())
            }
        }
    }
}

/// The chance that more than `most` of `trials` come out wrong. The tail is summed directly, since
/// one minus the head would round the small values to zero.
fn binomial_tail(trials: u32, most: u32, wrong: f64) -> f64 {
    let ln_factorial = |n: u32| libm::lgamma(f64::from(n) + 1.0);
    let term = |k: u32| {
        let ln_ways = ln_factorial(trials) - ln_factorial(k) - ln_factorial(trials - k);
        libm::exp(ln_ways + f64::from(k) * libm::log(wrong) + f64::from(trials - k) * libm::log1p(-wrong))
    };
    (most + 1..=trials).map(term).sum::<f64>().min(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn loss_matches_the_tabulated_values() {
        let table =
            [(1e-6, 2.2e-50, 6.7e-26), (1e-4, 1.4e-18, 5.3e-10), (2.4e-4, 8.2e-13, 4.2e-7), (5e-4, 2.8e-8, 8.0e-5)];
        for (ber, rs544, rs272) in table {
            assert!((Fec::Rs544.loss(ber) / rs544 - 1.0).abs() < 0.04, "{ber}");
            assert!((Fec::Rs272.loss(ber) / rs272 - 1.0).abs() < 0.04, "{ber}");
        }
        assert!((Fec::None.loss(1e-9) / 64e-9 - 1.0).abs() < 1e-6);
        // At a low rate: the pairs of bytes in one group, each wrong with probability 8 in a million.
        assert!((Fec::Pcie.loss(1e-6) / ((3655.0 + 2.0 * 3570.0) * 64e-12) - 1.0).abs() < 1e-3);
        assert!(Fec::Rs544.loss(0.5) > 0.999_999);
    }
}
