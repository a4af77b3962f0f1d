//! From lanes to blocks. The lanes may come in any order, and each may be late by any number of bits up to a limit.

use super::{Mode, Speed, markers};
use crate::coding::bits::Bits;
use crate::coding::block::{Block, Transcoded};
use crate::coding::scrambler::Scrambler;

/// The bits by which a marker is known, and how many of them may be wrong.
const MARKER_BITS: usize = 120;
const TOLERANCE: u32 = 4;
/// In bits: 180 ns of a lane, with room to spare.
const MAX_SKEW: usize = 8192;
/// Good markers in a row that give lock, and bad ones that end it. Both are assumed.
const TO_LOCK: u8 = 2;
const TO_UNLOCK: u8 = 3;

/// What the blocks that markers overwrote become (UALink 1.0 §7.2.4).
pub const MARKER_SEEN: Block = Block::start([0xFF; 8]);

#[derive(Clone)]
pub struct Receiver {
    mode: Mode,
    /// By PCS lane.
    markers: Vec<u128>,
    /// As they are wired.
    lanes: Vec<Lane>,
    descramblers: [Scrambler; 2],
    position: usize,
    good_markers: u8,
    bad_markers: u8,
}

#[derive(Clone, Default)]
struct Lane {
    bits: Bits,
    /// Known once its marker has been found. All lanes then start at the same row, which is the deskew.
    number: Option<usize>,
}

fn head(bits: &Bits) -> u128 {
    u128::from(bits.peek(64, MARKER_BITS as u32 - 64)) << 64 | u128::from(bits.peek(0, 64))
}

fn starts_with(bits: &Bits, marker: u128) -> bool {
    (head(bits) ^ marker).count_ones() <= TOLERANCE
}

impl Receiver {
    pub fn new(mode: Mode) -> Self {
        let markers = (0..mode.lanes()).map(|lane| head(&markers::of_lane(mode, lane))).collect();
        let (lanes, descramblers) = (vec![Lane::default(); mode.lanes()], Default::default());
        Self { mode, markers, lanes, descramblers, position: 0, good_markers: 0, bad_markers: 0 }
    }

    pub fn is_locked(&self) -> bool {
        self.good_markers == TO_LOCK
    }

    pub fn skip_to_marker(&mut self) {
        self.position = 0;
    }

    pub fn push(&mut self, lane: usize, bits: Bits) {
        self.lanes[lane].bits.append(bits);
    }

    /// The blocks of the next group, once it has all come. They are all errors without lock, or if a codeword cannot
    /// be corrected.
    pub fn poll(&mut self) -> Option<Vec<Block>> {
        let mode = self.mode;
        while self.hunt() && self.lanes.iter().all(|lane| lane.bits.len() >= 10 * mode.rows()) {
            if self.position == 0 && !self.check_markers() {
                self.lanes.iter_mut().for_each(Lane::slip);
                continue;
            }
            let blocks = self.decode().filter(|_| self.is_locked());
            self.position = (self.position + 1) % mode.period();
            return Some(blocks.unwrap_or_else(|| vec![Block::ERROR; mode.blocks()]));
        }
        None
    }

    /// Says whether every lane has found its marker.
    fn hunt(&mut self) -> bool {
        for Lane { bits, number } in &mut self.lanes {
            while number.is_none() && bits.len() >= MARKER_BITS {
                *number = self.markers.iter().position(|&marker| starts_with(bits, marker));
                bits.skip(number.is_none().into());
            }
        }
        let found = self.lanes.iter().all(|lane| lane.number.is_some());
        // The others have missed the marker that this one waits at.
        self.lanes.iter_mut().filter(|lane| !found && lane.bits.len() > MAX_SKEW).for_each(Lane::slip);
        found
    }

    /// Says whether the lanes are still aligned.
    fn check_markers(&mut self) -> bool {
        let in_place = |lane: &Lane| lane.number.filter(|&number| starts_with(&lane.bits, self.markers[number]));
        let seen = self.lanes.iter().filter_map(in_place).fold(0u32, |seen, number| seen | 1 << number);
        if seen.count_ones() as usize == self.lanes.len() {
            (self.good_markers, self.bad_markers) = (TO_LOCK.min(self.good_markers + 1), 0);
        } else if self.is_locked() && self.bad_markers + 1 < TO_UNLOCK {
            self.bad_markers += 1;
        } else {
            (self.good_markers, self.bad_markers) = (0, 0);
        }
        self.good_markers > 0
    }

    fn decode(&mut self) -> Option<Vec<Block>> {
        let (mode, mut group) = (self.mode, self.mode.empty_group());
        for Lane { bits, number } in &mut self.lanes {
            let lane = (*number)?;
            bits.take_symbols(mode.rows(), |row, symbol| {
                let (codeword, place) = mode.place(lane, row);
                group[codeword][place] = symbol;
            });
        }
        let lost = group.iter_mut().map(|codeword| mode.code().decode(codeword)).filter(Option::is_none).count();

        let (flows, second) = (mode.flows(), usize::from(mode.encoders) - 1);
        let first = if self.position == 0 { markers::overwritten(mode) } else { 0 };
        let mut blocks = vec![MARKER_SEEN; mode.blocks()];
        for (flow, descrambler) in self.descramblers[..flows].iter_mut().enumerate() {
            let (mut bits, own) = (Bits::default(), &group[flow << second..]);
            bits.push_symbols(mode.data_symbols(), |place| own[place & second][place >> second]);
            bits.skip(257 * first);
            for run in blocks.chunks_mut(4 * flows).skip(first) {
                let transcoded = Transcoded { first: bits.take(1) == 1, rest: [(); 4].map(|()| bits.take(64)) };
                let four = restore(mode, transcoded, descrambler);
                run[flow..].iter_mut().step_by(flows).zip(four).for_each(|(place, block)| *place = block);
            }
        }
        (lost == 0).then_some(blocks)
    }
}

impl Lane {
    /// Hunts again, from the next bit on.
    fn slip(&mut self) {
        self.number = None;
        self.bits.skip(1);
    }
}

#[inline(always)]
fn restore(mode: Mode, transcoded: Transcoded, descrambler: &mut Scrambler) -> [Block; 4] {
    if mode.speed == Speed::G100 {
        return transcoded.whitened().blocks(Some(descrambler));
    }
    let first = descrambler.descramble_bit(transcoded.first);
    Transcoded { first, rest: transcoded.rest.map(|word| descrambler.descramble(word)) }.blocks(None)
}
