//! Both ends of a PCS and the noisy lanes between them. At `wire` fidelity, a packet goes through this when its link
//! has errors.
//!
//! A packet's fate must be known as it leaves, before the packets that will share its last codewords exist. So it goes
//! through alone, in its place among idle blocks, and meets the errors that the line has at that time. The code is
//! linear, so what else a codeword holds has no bearing on whether it is corrected.

use super::bits::Bits;
use super::block::Block;
use super::noise::{BitError, Noise};
use super::pcs::{Mode, Receiver, Transmitter};
use crate::units::{Picos, Time};

#[derive(Clone)]
pub struct Phy {
    mode: Mode,
    transmitter: Transmitter,
    receiver: Receiver,
    /// The blocks of a group whose start the markers overwrite.
    marker_group: Vec<Block>,
}

impl Phy {
    /// Returns a PHY whose lanes are crossed and skewed, and whose receiver is in lock. `marker_start` is the start of
    /// each group that has markers, and idle blocks follow it.
    pub fn new(mode: Mode, marker_start: &[Block]) -> Self {
        let mut marker_group = marker_start.to_vec();
        marker_group.resize(mode.blocks(), Block::IDLE);
        let mut phy = Self { mode, transmitter: Transmitter::new(mode), receiver: Receiver::new(mode), marker_group };
        for lane in 0..mode.lanes() {
            let mut skew = Bits::default();
            skew.push(0, 2 * lane as u32);
            phy.receiver.push(lane, skew);
        }
        while !phy.receiver.is_locked() {
            phy.transmitter.skip_to_marker();
            phy.receiver.skip_to_marker();
            phy.pass_filler();
        }
        phy
    }

    /// Replaces `blocks` with what the receiver makes of them. The first goes on the line at `start`, and each takes
    /// `step`.
    pub fn carry(&mut self, noise: &mut Noise, start: Time, step: Picos, mut blocks: &mut [Block]) {
        let group_blocks = self.mode.blocks();
        let mut number = start.since_start() / step;
        while !blocks.is_empty() {
            let offset = (number % group_blocks as u64) as usize;
            let (in_group, later) = blocks.split_at_mut(blocks.len().min(group_blocks - offset));
            match noise.errors_at(start, start.max(Time::ZERO + step * number)) {
                None => in_group.fill(Block::ERROR),
                Some(errors) if errors.is_empty() => {}
                Some(errors) => self.carry_in_group(in_group, offset, &errors),
            }
            number += in_group.len() as u64;
            blocks = later;
        }
    }

    /// Passes `blocks` through one group that has `errors`. They start `offset` blocks into the group.
    fn carry_in_group(&mut self, blocks: &mut [Block], offset: usize, errors: &[BitError]) {
        if self.transmitter.is_marker_next() {
            self.pass_filler();
        }
        let mut group = vec![Block::IDLE; self.mode.blocks()];
        group[offset..][..blocks.len()].copy_from_slice(blocks);
        let received = self.pass(&group, errors);
        blocks.copy_from_slice(&received[offset..][..blocks.len()]);
        // The descrambler would carry uncorrected errors into the next group that is passed, however much later.
        if received[0] == Block::ERROR {
            self.pass_filler();
        }
    }

    /// Passes a group that has no data and no errors, and that markers may overwrite.
    fn pass_filler(&mut self) {
        self.pass(&self.marker_group.clone(), &[]);
    }

    /// Passes one whole group from the transmitter to the receiver, with `errors` added on the way.
    fn pass(&mut self, blocks: &[Block], errors: &[BitError]) -> Vec<Block> {
        let mut group = self.transmitter.encode(blocks);
        for error in errors {
            group[error.codeword][error.symbol] ^= error.mask;
        }
        for (bits, lane) in self.mode.distribute(&group).zip((0..self.mode.lanes()).rev()) {
            self.receiver.push(lane, bits);
        }
        self.receiver.poll().unwrap_or_else(|| vec![Block::ERROR; blocks.len()])
    }
}
