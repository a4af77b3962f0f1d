//! The receiving half of the PCS, from lanes to blocks. The lanes may be wired in any order, and each may be skewed by
//! any number of bits up to a limit.

use super::markers;
use super::mode::{Mode, Speed};
use crate::coding::bits::Bits;
use crate::coding::block::{Block, Transcoded};
use crate::coding::scrambler::Scrambler;

/// The number of bits by which a marker is recognised.
const MARKER_BITS: usize = 120;
/// The number of those bits that may be wrong.
const MAX_MARKER_ERRORS: u32 = 4;
/// The largest skew between lanes, in bits. It covers 180 ns of a lane, with room to spare.
const MAX_SKEW: usize = 8192;
/// The number of good markers in a row that give lock. The value is assumed.
const TO_LOCK: u8 = 2;
/// The number of bad markers in a row that end lock. The value is assumed.
const TO_UNLOCK: u8 = 3;

/// The block that the receiver delivers in place of each block that markers overwrote (UALink 1.0 §7.2.4).
pub const MARKER_SEEN: Block = Block::start([0xFF; 8]);

/// Locks to the markers, deskews and reorders the lanes, and decodes. Call `push` for each lane, and then `poll`.
#[derive(Clone)]
pub struct Receiver {
    mode: Mode,
    /// The start of each PCS lane's marker.
    markers: Vec<u128>,
    /// The lanes, in the order in which they are wired.
    lanes: Vec<Lane>,
    descramblers: [Scrambler; 2],
    /// The number of groups since the last one with markers.
    position: usize,
    good_markers: u8,
    bad_markers: u8,
}

#[derive(Clone, Default)]
struct Lane {
    bits: Bits,
    /// The lane's PCS lane number, once its marker has been found. All lanes then start at the same row, which deskews
    /// them.
    number: Option<usize>,
}

fn head(bits: &Bits) -> u128 {
    u128::from(bits.peek(64, MARKER_BITS as u32 - 64)) << 64 | u128::from(bits.peek(0, 64))
}

fn starts_with(bits: &Bits, marker: u128) -> bool {
    (head(bits) ^ marker).count_ones() <= MAX_MARKER_ERRORS
}

impl Receiver {
    pub fn new(mode: Mode) -> Self {
        let markers = (0..mode.lanes()).map(|lane| head(&markers::of_lane(mode, lane))).collect();
        let lanes = vec![Lane::default(); mode.lanes()];
        Self { mode, markers, lanes, descramblers: Default::default(), position: 0, good_markers: 0, bad_markers: 0 }
    }

    pub fn is_locked(&self) -> bool {
        self.good_markers == TO_LOCK
    }

    /// Expects markers in the next group. The transmitter must skip in the same way.
    pub fn skip_to_marker(&mut self) {
        self.position = 0;
    }

    pub fn push(&mut self, lane: usize, bits: Bits) {
        self.lanes[lane].bits.append(bits);
    }

    /// Returns the blocks of the next group, once all of it has arrived. They are all error blocks if the receiver has
    /// no lock, or if a codeword cannot be corrected.
    pub fn poll(&mut self) -> Option<Vec<Block>> {
        let mode = self.mode;
        while self.hunt() && self.lanes.iter().all(|lane| lane.bits.len() >= 10 * mode.rows()) {
            if self.position == 0 && !self.check_markers() {
                for lane in &mut self.lanes {
                    lane.slip();
                }
                continue;
            }
            let blocks = self.decode().filter(|_| self.is_locked());
            self.position = (self.position + 1) % mode.period();
            return Some(blocks.unwrap_or_else(|| vec![Block::ERROR; mode.blocks()]));
        }
        None
    }

    /// Searches for a marker on each lane that has not found one, and returns whether all lanes have.
    fn hunt(&mut self) -> bool {
        for Lane { bits, number } in &mut self.lanes {
            while number.is_none() && bits.len() >= MARKER_BITS {
                *number = self.markers.iter().position(|&marker| starts_with(bits, marker));
                bits.skip(number.is_none().into());
            }
        }
        let found = self.lanes.iter().all(|lane| lane.number.is_some());
        for lane in &mut self.lanes {
            // A lane that has waited this long is at a marker that the others have missed.
            if !found && lane.bits.len() > MAX_SKEW {
                lane.slip();
            }
        }
        found
    }

    /// Checks the markers that are due, and returns whether the lanes are still aligned.
    fn check_markers(&mut self) -> bool {
        let in_place = |lane: &Lane| lane.number.filter(|&number| starts_with(&lane.bits, self.markers[number]));
        let seen = self.lanes.iter().filter_map(in_place).fold(0u32, |seen, number| seen | 1 << number);
        if seen.count_ones() as usize == self.lanes.len() {
            self.good_markers = TO_LOCK.min(self.good_markers + 1);
            self.bad_markers = 0;
        } else if self.is_locked() && self.bad_markers + 1 < TO_UNLOCK {
            self.bad_markers += 1;
        } else {
            self.good_markers = 0;
            self.bad_markers = 0;
        }
        self.good_markers > 0
    }

    /// Takes one group from the lanes and decodes it. Returns `None` if a codeword cannot be corrected.
    fn decode(&mut self) -> Option<Vec<Block>> {
        let mode = self.mode;
        let mut group = mode.empty_group();
        for Lane { bits, number } in &mut self.lanes {
            let lane = (*number)?;
            bits.take_symbols(mode.rows(), |row, symbol| {
                let at = mode.locate(lane, row);
                group[at.codeword][at.symbol] = symbol;
            });
        }
        let mut is_correct = true;
        for codeword in &mut group {
            is_correct &= mode.code().decode(codeword).is_some();
        }

        // Even a lost group goes through the descramblers, whose state depends on it.
        let flows = mode.flows();
        let shift = mode.encoder_shift();
        let overwritten = if self.position == 0 { markers::overwritten(mode) } else { 0 };
        let mut blocks = vec![MARKER_SEEN; mode.blocks()];
        for (flow, descrambler) in self.descramblers[..flows].iter_mut().enumerate() {
            let codewords = &group[flow << shift..];
            let mut bits = Bits::default();
            bits.push_symbols(mode.data_symbols(), |index| codewords[index & shift][index >> shift]);
            bits.skip(257 * overwritten);
            for run in blocks.chunks_mut(4 * flows).skip(overwritten) {
                let transcoded = Transcoded { first: bits.take(1) == 1, rest: std::array::from_fn(|_| bits.take(64)) };
                for (slot, block) in run[flow..].iter_mut().step_by(flows).zip(restore(mode, transcoded, descrambler)) {
                    *slot = block;
                }
            }
        }
        is_correct.then_some(blocks)
    }
}

impl Lane {
    /// Starts the search for a marker again, from the next bit on.
    fn slip(&mut self) {
        self.number = None;
        self.bits.skip(1);
    }
}

/// Descrambles a transcoded block and restores its four 66-bit blocks.
#[inline(always)]
fn restore(mode: Mode, transcoded: Transcoded, descrambler: &mut Scrambler) -> [Block; 4] {
    if mode.speed == Speed::G100 {
        return transcoded.whitened().blocks(Some(descrambler));
    }
    let first = descrambler.descramble_bit(transcoded.first);
    Transcoded { first, rest: transcoded.rest.map(|word| descrambler.descramble(word)) }.blocks(None)
}
