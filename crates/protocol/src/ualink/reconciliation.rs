//! The reconciliation sublayer at 200G (§7.2): flits as 66-bit blocks, and the faults of a line.

use flitwise_base::coding::{Block, Noise, Phy};
use flitwise_base::units::{Picos, Time};

/// Of a flit, which are all data or all control.
const BLOCKS: usize = 80;
/// They open a flit that the PCS is to write its markers over.
const START_BLOCKS: usize = 8;
/// Like ordered sets that make a fault, and the blocks without one that end it (IEEE 802.3 §81.3.4).
const SETS_FOR_FAULT: u8 = 4;
const QUIET_BLOCKS: u8 = 128;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Local = 1,
    Remote = 2,
}

impl Fault {
    fn block(self) -> Block {
        Block::ordered_set([0, 0, 0, self as u8, 0, 0, 0, 0])
    }
}

/// An Idle flit or a Fault flit; for a marker, an Idle Start or a Fault Start flit.
pub fn control_flit(fault: Option<Fault>, marker: bool) -> [Block; BLOCKS] {
    let mut blocks = [fault.map_or(Block::IDLE, Fault::block); BLOCKS];
    blocks[..if marker { START_BLOCKS } else { 0 }].fill(Block::start([0; 8]));
    blocks
}

pub fn data_flit(bytes: &[u8]) -> Vec<Block> {
    bytes.as_chunks().0.iter().copied().map(Block::data).collect()
}

/// Takes a DL flit over a line that is in lock. False if what arrives is not a whole data flit.
pub fn cross(bytes: &mut [u8], phy: &mut Phy, noise: &mut Noise, start: Time, flit_time: Picos) -> bool {
    let mut blocks = data_flit(bytes);
    phy.carry(noise, start, flit_time / BLOCKS as u64, &mut blocks);
    bytes.as_chunks_mut().0.iter_mut().zip(&blocks).for_each(|(bytes, block)| *bytes = block.bytes());
    blocks.iter().all(|block| !block.control)
}

/// Watches what the PCS passes up for the ordered sets of a fault.
#[derive(Clone, Copy, Debug, Default)]
pub struct Monitor {
    fault: Option<Fault>,
    /// The last ordered set, how many like it there have been, and the blocks since.
    run: Option<(Fault, u8, u8)>,
}

impl Monitor {
    /// Gives the fault that stands after these blocks.
    pub fn watch(&mut self, blocks: &[Block]) -> Option<Fault> {
        for block in blocks {
            let seen = [Fault::Local, Fault::Remote].into_iter().find(|fault| fault.block() == *block);
            self.run = match (seen, self.run) {
                (Some(fault), Some((last, count, _))) if fault == last => Some((fault, count.saturating_add(1), 0)),
                (Some(fault), _) => Some((fault, 1, 0)),
                (None, Some((last, count, since))) => (since + 1 < QUIET_BLOCKS).then_some((last, count, since + 1)),
                (None, None) => None,
            };
            self.fault =
                self.run.and_then(|(fault, count, _)| (count >= SETS_FOR_FAULT).then_some(fault).or(self.fault));
        }
        self.fault
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_flits_have_the_blocks_of_table_7_3() {
        let bytes = |fault, marker| [0, 7, 8, 79].map(|place| control_flit(fault, marker)[place].bytes());
        let (start, idle) = ([0x78, 0, 0, 0, 0, 0, 0, 0], [0x1E, 0, 0, 0, 0, 0, 0, 0]);
        let [local, remote] = [1, 2].map(|code| [0x4B, 0, 0, code, 0, 0, 0, 0]);
        assert_eq!([bytes(None, false), bytes(None, true)], [[idle; 4], [start, start, idle, idle]]);
        assert_eq!(bytes(Some(Fault::Local), false), [local; 4]);
        assert_eq!(bytes(Some(Fault::Remote), true), [start, start, remote, remote]);
    }

    #[test]
    fn four_ordered_sets_make_a_fault_and_128_other_blocks_end_it() {
        let (monitor, set) = (&mut Monitor::default(), Fault::Remote.block());
        let spaced = |gap: usize| [vec![set], vec![Block::IDLE; gap]].concat().repeat(4);
        assert_eq!(
            [monitor.watch(&spaced(128)), monitor.watch(&[set, set, Fault::Local.block(), set, set, set])],
            [None; 2]
        );
        assert_eq!(monitor.watch(&spaced(127)), Some(Fault::Remote));
        assert_eq!(monitor.watch(&[Block::IDLE]), None);
    }
}
