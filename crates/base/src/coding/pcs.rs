//! The physical coding sublayer of IEEE 802.3 (clauses 82, 91, 119 and 172), a group of codewords at a time.
//!
//! ```text
//! 66-bit blocks ── flows ── 257-bit blocks ── scrambler ── markers ── Reed-Solomon, A and B ── PCS lanes
//! ```
//!
//! It stops at the PCS lanes: how those are multiplexed onto physical ones is not modelled.

mod markers;
mod receiver;
#[cfg(test)]
mod tests;
mod transmitter;

pub use receiver::Receiver;
pub use transmitter::Transmitter;

use super::Fec;
use super::bits::Bits;
use super::galois::Symbol;
use super::reed_solomon::{Code, RS272, RS544};
use crate::units::BitRate;

/// Flow 0's A and B, and then flow 1's.
pub type Group = Vec<Vec<Symbol>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    fec: Fec,
    speed: Speed,
    /// Of one flow.
    encoders: u8,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Speed {
    /// It scrambles before it transcodes.
    G100,
    G200,
    G400,
    /// Two flows, each as at 400G. We assume the same of 1.6T.
    G800,
}

impl Mode {
    /// `None` without a Reed-Solomon code.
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

    fn flows(self) -> usize {
        1 + usize::from(self.speed == Speed::G800)
    }

    /// In a group.
    pub fn codewords(self) -> usize {
        self.flows() * usize::from(self.encoders)
    }

    /// Of 66 bits, in a group.
    pub fn blocks(self) -> usize {
        self.codewords() * self.fec.data().0 as usize / 8
    }

    pub fn lanes(self) -> usize {
        4 << self.speed as usize
    }

    /// The symbols of a group on each lane.
    pub fn rows(self) -> usize {
        self.codewords() * self.code().symbols() / self.lanes()
    }

    /// The groups from one marker to the next.
    fn period(self) -> usize {
        [4096, 4096, 8192, 16_384][self.speed as usize] * 80 / self.blocks()
    }

    /// The symbols of one flow's messages that hold blocks. RS(272,258) has a zero after them in each.
    fn data_symbols(self) -> usize {
        self.blocks() / self.flows() / 4 * 257 / 10
    }

    /// The codeword and the symbol that a lane carries in a row. A and B take turns along both.
    #[inline(always)]
    fn place(self, lane: usize, row: usize) -> (usize, usize) {
        let (flow, lane, width) = (lane / 16, lane % 16, self.lanes().min(16));
        let second = usize::from(self.encoders) - 1;
        (flow << second | (row + lane) & second, (row * width + lane) >> second)
    }

    fn empty_group(self) -> Group {
        vec![vec![0; self.code().symbols()]; self.codewords()]
    }

    /// What each lane carries of a group.
    pub fn distribute(self, group: &Group) -> impl Iterator<Item = Bits> {
        (0..self.lanes()).map(move |lane| {
            let mut bits = Bits::default();
            bits.push_symbols(self.rows(), |row| {
                let (codeword, symbol) = self.place(lane, row);
                group[codeword][symbol]
            });
            bits
        })
    }
}
