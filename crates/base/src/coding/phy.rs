//! Both ends of a PCS and the noisy lanes between them: what `wire` sends a packet through when its link has errors.
//!
//! A packet's fate must be known as it leaves, before those that will share its last codewords. So it goes through
//! alone, in its place among idle blocks, and meets the errors that the line has at that time. The code is linear,
//! so what else a codeword holds has no bearing on whether it is corrected.

use super::bits::Bits;
use super::pcs::{Mode, Receiver, Transmitter};
use super::{Block, Noise};
use crate::units::{Picos, Time};

#[derive(Clone)]
pub struct Phy {
    mode: Mode,
    transmitter: Transmitter,
    receiver: Receiver,
    /// The group that markers overwrite.
    marked: Vec<Block>,
}

impl Phy {
    /// With its lanes crossed and skewed, and its receiver locked. `marked` starts each group that has markers.
    pub fn new(mode: Mode, marked: &[Block]) -> Self {
        let (transmitter, receiver, mut marked) = (Transmitter::new(mode), Receiver::new(mode), marked.to_vec());
        marked.resize(mode.blocks(), Block::IDLE);
        let mut phy = Self { mode, transmitter, receiver, marked };
        for lane in 0..mode.lanes() {
            let mut skew = Bits::default();
            skew.push(0, 2 * lane as u32);
            phy.receiver.push(lane, skew);
        }
        while !phy.receiver.is_locked() {
            phy.transmitter.skip_to_marker();
            phy.receiver.skip_to_marker();
            phy.pass(&phy.marked.clone(), &[]);
        }
        phy
    }

    /// Replaces blocks with what arrives of them. The first goes on the line at `start`, and each takes `step`.
    pub fn carry(&mut self, noise: &mut Noise, start: Time, step: Picos, mut blocks: &mut [Block]) {
        let (size, mut number) = (self.mode.blocks(), start.since_start() / step);
        while let place = (number % size as u64) as usize
            && let Some(own) = blocks.split_off_mut(..blocks.len().min(size - place)).filter(|own| !own.is_empty())
        {
            match noise.errors_at(start, start.max(Time::ZERO + step * number)) {
                None => own.fill(Block::ERROR),
                Some(errors) if errors.is_empty() => {}
                Some(errors) => {
                    if self.transmitter.is_marker_next() {
                        self.pass(&self.marked.clone(), &[]);
                    }
                    let mut group = vec![Block::IDLE; size];
                    group[place..][..own.len()].copy_from_slice(own);
                    let received = self.pass(&group, &errors);
                    own.copy_from_slice(&received[place..][..own.len()]);
                    // The descrambler would carry the errors into the next group that is passed, however much later.
                    if received[0] == Block::ERROR {
                        self.pass(&self.marked.clone(), &[]);
                    }
                }
            }
            number += own.len() as u64;
        }
    }

    fn pass(&mut self, blocks: &[Block], errors: &[(usize, usize, u16)]) -> Vec<Block> {
        let mut group = self.transmitter.encode(blocks);
        errors.iter().for_each(|&(codeword, symbol, mask)| group[codeword][symbol] ^= mask);
        for (bits, lane) in self.mode.distribute(&group).zip((0..self.mode.lanes()).rev()) {
            self.receiver.push(lane, bits);
        }
        self.receiver.poll().unwrap_or_else(|| vec![Block::ERROR; blocks.len()])
    }
}
