//! The dimensions of the PCS at each speed: its flows, codewords and lanes.

use crate::coding::Fec;
use crate::coding::bits::Bits;
use crate::coding::galois::Symbol;
use crate::coding::reed_solomon::{Code, RS272, RS544};
use crate::units::BitRate;

/// The codewords that are sent together: A and B of flow 0, and then A and B of flow 1.
pub type Group = Vec<Vec<Symbol>>;

/// The configuration of a PCS, from which all its dimensions follow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub(super) fec: Fec,
    pub(super) speed: Speed,
    /// The number of Reed-Solomon encoders of one flow, which is 1 or 2.
    pub(super) encoders: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Speed {
    /// At 100G, blocks are scrambled before they are transcoded.
    G100,
    G200,
    G400,
    /// At 800G there are two flows, each like that of 400G. The same is assumed of 1.6T.
    G800,
}

/// The position of a symbol in a group.
pub(super) struct SymbolPosition {
    pub codeword: usize,
    pub symbol: usize,
}

impl Mode {
    /// Returns the mode of a port, or `None` if its FEC is not a Reed-Solomon code.
    pub fn new(fec: Fec, rate: BitRate, interleave: u64) -> Option<Self> {
        let speed = match rate.0 / 1_000_000_000 {
            ..=100 => Speed::G100,
            101..=200 => Speed::G200,
            201..=400 => Speed::G400,
            _ => Speed::G800,
        };
        matches!(fec, Fec::Rs544 | Fec::Rs272).then_some(Self { fec, speed, encoders: interleave.min(2) as u8 })
    }

    pub fn code(self) -> &'static Code {
        if self.fec == Fec::Rs272 { &RS272 } else { &RS544 }
    }

    pub(super) fn flows(self) -> usize {
        1 + usize::from(self.speed == Speed::G800)
    }

    /// Returns 1 if a flow has two encoders, and 0 if it has one. A flow's symbol `n` is then symbol `n >> shift` of
    /// its codeword `n & shift`.
    #[inline]
    pub(super) fn encoder_shift(self) -> usize {
        usize::from(self.encoders) - 1
    }

    /// Returns the number of codewords in a group.
    pub fn codewords(self) -> usize {
        self.flows() * usize::from(self.encoders)
    }

    /// Returns the number of 66-bit blocks in a group.
    pub fn blocks(self) -> usize {
        self.codewords() * self.fec.data().0 as usize / 8
    }

    /// Returns the number of lanes that the symbols are distributed over.
    #[inline]
    pub fn lanes(self) -> usize {
        match self.speed {
            Speed::G100 => 4,
            Speed::G200 => 8,
            Speed::G400 => 16,
            Speed::G800 => 32,
        }
    }

    /// Returns the number of a group's symbols that each lane carries.
    pub fn rows(self) -> usize {
        self.codewords() * self.code().symbols() / self.lanes()
    }

    /// Returns the number of groups from one set of markers to the next.
    pub(super) fn period(self) -> usize {
        // These count codewords of RS(544,514), each of which holds 80 blocks.
        let codewords = match self.speed {
            Speed::G100 | Speed::G200 => 4096,
            Speed::G400 => 8192,
            Speed::G800 => 16_384,
        };
        codewords * 80 / self.blocks()
    }

    /// Returns the number of symbols in one flow's messages that hold blocks. Each message of RS(272,258) also has one
    /// zero symbol after them.
    pub(super) fn data_symbols(self) -> usize {
        self.blocks() / self.flows() / 4 * 257 / 10
    }

    /// Returns the position in its group of the symbol that a lane carries in a row. Codewords A and B alternate along
    /// both lanes and rows.
    #[inline(always)]
    pub(super) fn locate(self, lane: usize, row: usize) -> SymbolPosition {
        let flow = lane / 16;
        let lane = lane % 16;
        let width = self.lanes().min(16);
        let shift = self.encoder_shift();
        SymbolPosition { codeword: flow << shift | (row + lane) & shift, symbol: (row * width + lane) >> shift }
    }

    pub(super) fn empty_group(self) -> Group {
        vec![vec![0; self.code().symbols()]; self.codewords()]
    }

    /// Returns the bits of a group that each lane carries, lane by lane.
    pub fn distribute(self, group: &Group) -> impl Iterator<Item = Bits> {
        (0..self.lanes()).map(move |lane| {
            let mut bits = Bits::default();
            bits.push_symbols(self.rows(), |row| {
                let at = self.locate(lane, row);
                group[at.codeword][at.symbol]
            });
            bits
        })
    }
}
