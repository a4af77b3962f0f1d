//! The coding of one link: its rates, its FEC and the mode of its PCS.

use super::fec::Fec;
use super::pcs::Mode;
use crate::units::{BitRate, Picos};

/// One link's rates and error correction.
#[derive(Clone, Copy, Debug)]
pub struct Coding {
    pub fec: Fec,
    /// The data rate, net of FEC and of any line code.
    pub rate: BitRate,
    /// The rate on the line, including FEC and any line code.
    pub line_rate: BitRate,
    pub codeword_time: Picos,
    /// The number of codewords whose symbols take turns on the line, and so share a burst of errors.
    pub interleave: u64,
    /// The number of codewords that share their data and so are lost together, which is called a *group*. It divides
    /// `interleave`.
    pub group: u64,
    /// The mode of the PCS, if `wire` fidelity can model the real codewords and lanes of IEEE 802.3 for this link.
    pub pcs: Option<Mode>,
}

impl Coding {
    /// Returns the coding of a link whose codewords are not interleaved, and whose PCS is not modelled.
    pub fn plain(fec: Fec, rate: BitRate) -> Self {
        let (line, net) = fec.expansion();
        let line_rate = BitRate(rate.0 * line / net);
        let codeword_time = rate.time_to_send(fec.data());
        Self { fec, rate, line_rate, codeword_time, interleave: 1, group: 1, pcs: None }
    }

    /// Returns the coding of a link that uses Ethernet's physical layer.
    pub fn ethernet(fec: Fec, rate: BitRate, interleave: u64) -> Self {
        let pcs = Mode::new(fec, rate, interleave);
        Self { interleave, group: pcs.map_or(1, |mode| mode.codewords() as u64), pcs, ..Self::plain(fec, rate) }
    }

    /// Returns whether `wire` fidelity has a real decoder for the FEC. If not, it loses codewords as `flit` fidelity
    /// does.
    pub fn has_decoder(&self) -> bool {
        self.pcs.is_some() || self.fec == Fec::Pcie
    }
}
