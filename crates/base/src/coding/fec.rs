//! The forward error correction codes, by their size and strength.

use serde::{Deserialize, Serialize};

use super::pcs::Mode;
use crate::units::{BitRate, Bytes, Picos};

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

/// One link's rates and error correction.
#[derive(Clone, Copy, Debug)]
pub struct Coding {
    pub fec: Fec,
    /// Net of FEC and of any line code, and with them.
    pub rate: BitRate,
    pub line_rate: BitRate,
    pub codeword_time: Picos,
    /// Codewords whose symbols take turns on the line, and so share a burst of errors.
    pub interleave: u64,
    /// Codewords that share their data, and so are lost together: a *group*. It divides `interleave`.
    pub group: u64,
    /// Set if `wire` has the real codewords and lanes of IEEE 802.3.
    pub pcs: Option<Mode>,
}

impl Coding {
    /// With codewords that come one by one.
    pub fn plain(fec: Fec, rate: BitRate) -> Self {
        let (line, net) = fec.expansion();
        let (line_rate, codeword_time) = (BitRate(rate.0 * line / net), rate.time_to_send(fec.data()));
        Self { fec, rate, line_rate, codeword_time, interleave: 1, group: 1, pcs: None }
    }

    /// On Ethernet's physical layer.
    pub fn ethernet(fec: Fec, rate: BitRate, interleave: u64) -> Self {
        let pcs = Mode::new(fec, rate, interleave);
        Self { interleave, group: pcs.map_or(1, |mode| mode.codewords() as u64), pcs, ..Self::plain(fec, rate) }
    }

    /// Whether `wire` has a decoder for it. Otherwise it loses codewords as `flit` does.
    pub fn has_decoder(&self) -> bool {
        self.pcs.is_some() || self.fec == Fec::Pcie
    }
}

impl Fec {
    /// The symbols of a codeword, the bits of each, and how many can be corrected. The PCIe flit counts as one
    /// codeword, and can correct so many in each of its three groups.
    pub fn strength(self) -> (u32, u32, u32) {
        match self {
            Self::Rs544 => (544, 10, 15),
            Self::Rs272 => (272, 10, 7),
            Self::None => (1, 64, 0),
            Self::Pcie => (256, 8, 1),
        }
    }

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
        let (symbols, bits, most) = self.strength();
        let wrong = any_of(bits, ber);
        match self {
            _ if ber == 0.0 => 0.0,
            Self::Rs544 | Self::Rs272 => binomial_tail(symbols, most, wrong),
            Self::None => wrong,
            Self::Pcie => {
                let spared = [86, 85, 85].map(|bytes| libm::log1p(-binomial_tail(bytes, most, wrong)));
                -libm::expm1(spared.iter().sum())
            }
        }
    }
}

/// The chance that any of so many bits is wrong.
pub fn any_of(bits: u32, ber: f64) -> f64 {
    -libm::expm1(f64::from(bits) * libm::log1p(-ber))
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
