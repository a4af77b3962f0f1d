//! The forward error correction (FEC) codes, described by their size and strength.

use serde::Serialize;

use crate::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Fec {
    /// RS(544,514), which corrects 15 ten-bit symbols.
    Rs544,
    /// RS(272,258), which corrects 7 ten-bit symbols.
    Rs272,
    /// No FEC. Any wrong bit corrupts its 64-bit block.
    None,
    /// The FEC of the PCIe flit: three interleaved codes that each correct one byte. No key can choose it.
    #[serde(skip)]
    Pcie,
}

/// The size of a codeword, and how many errors it survives.
#[derive(Clone, Copy, Debug)]
pub struct Strength {
    pub symbols: u32,
    pub symbol_bits: u32,
    /// The number of wrong symbols that can be corrected.
    pub correctable: u32,
}

impl Strength {
    pub fn codeword_bits(self) -> u32 {
        self.symbols * self.symbol_bits
    }
}

impl Fec {
    /// Returns the size and strength of a codeword. The PCIe flit counts as one codeword, and `correctable` applies to
    /// each of its three groups.
    pub fn strength(self) -> Strength {
        match self {
            Self::Rs544 => Strength { symbols: 544, symbol_bits: 10, correctable: 15 },
            Self::Rs272 => Strength { symbols: 272, symbol_bits: 10, correctable: 7 },
            Self::None => Strength { symbols: 1, symbol_bits: 64, correctable: 0 },
            Self::Pcie => Strength { symbols: 256, symbol_bits: 8, correctable: 1 },
        }
    }

    /// Returns the amount of data that one codeword protects.
    pub fn data(self) -> Bytes {
        Bytes(match self {
            Self::Rs544 => 640,
            Self::Rs272 => 320,
            Self::None => 8,
            Self::Pcie => 250,
        })
    }

    /// Returns the line rate divided by the port rate, as a numerator and a denominator. For example, 850 Gb/s on the
    /// line carry 800 Gb/s.
    pub fn expansion(self) -> (u64, u64) {
        match self {
            Self::Rs544 | Self::Rs272 => (17, 16),
            Self::None => (1, 1),
            Self::Pcie => (256, 250),
        }
    }

    /// Returns the probability that a codeword cannot be corrected, if bit errors are independent and have rate `ber`.
    pub fn loss(self, ber: f64) -> f64 {
        let Strength { symbols, symbol_bits, correctable } = self.strength();
        let symbol_error = any_wrong(symbol_bits, ber);
        match self {
            _ if ber == 0.0 => 0.0,
            Self::Rs544 | Self::Rs272 => binomial_tail(symbols, correctable, symbol_error),
            Self::None => symbol_error,
            Self::Pcie => {
                let ln_survives =
                    [86, 85, 85].map(|bytes| libm::log1p(-binomial_tail(bytes, correctable, symbol_error)));
                -libm::expm1(ln_survives.iter().sum())
            }
        }
    }
}

/// Returns the probability that at least one of `bits` bits is wrong.
pub fn any_wrong(bits: u32, ber: f64) -> f64 {
    -libm::expm1(f64::from(bits) * libm::log1p(-ber))
}

/// Returns the probability that more than `limit` of `trials` symbols are wrong, if each is with probability `wrong`.
/// The tail is summed directly, since one minus the head would round small values to zero.
fn binomial_tail(trials: u32, limit: u32, wrong: f64) -> f64 {
    let ln_factorial = |n: u32| libm::lgamma(f64::from(n) + 1.0);
    let term = |k: u32| {
        let ln_ways = ln_factorial(trials) - ln_factorial(k) - ln_factorial(trials - k);
        libm::exp(ln_ways + f64::from(k) * libm::log(wrong) + f64::from(trials - k) * libm::log1p(-wrong))
    };
    (limit + 1..=trials).map(term).sum::<f64>().min(1.0)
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
        // At a low rate, a loss is a pair of wrong bytes in one group, and each byte is wrong with probability 8e-6.
        assert!((Fec::Pcie.loss(1e-6) / ((3655.0 + 2.0 * 3570.0) * 64e-12) - 1.0).abs() < 1e-3);
        assert!(Fec::Rs544.loss(0.5) > 0.999_999);
    }
}
