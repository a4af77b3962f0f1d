//! The reconciliation sublayer at 200G (§7.2), which turns flits into 66-bit blocks and signals link faults.

use flitwise_base::coding::{Block, Noise, Phy};
use flitwise_base::units::{Picos, Time};

/// The number of 66-bit blocks in a flit. They are either all data blocks or all control blocks.
const BLOCKS: usize = 80;
/// The number of Start blocks that open a flit which the PCS will overwrite with alignment markers.
const START_BLOCKS: usize = 8;
/// The number of identical ordered sets that raise a fault (IEEE 802.3 §81.3.4).
const SETS_FOR_FAULT: u8 = 4;
/// The number of blocks without an ordered set that clear a fault.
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

/// Returns an Idle flit or a Fault flit. With `marker`, it returns an Idle Start or a Fault Start flit.
pub fn control_flit(fault: Option<Fault>, marker: bool) -> [Block; BLOCKS] {
    let mut blocks = [fault.map_or(Block::IDLE, Fault::block); BLOCKS];
    if marker {
        blocks[..START_BLOCKS].fill(Block::start([0; 8]));
    }
    blocks
}

pub fn data_flit(bytes: &[u8]) -> Vec<Block> {
    bytes.as_chunks().0.iter().copied().map(Block::data).collect()
}

/// Passes a DL flit through a PCS that is in lock, and replaces `bytes` with what arrives. Returns false if that is not
/// a whole data flit.
pub fn cross(bytes: &mut [u8], phy: &mut Phy, noise: &mut Noise, start: Time, flit_time: Picos) -> bool {
    let mut blocks = data_flit(bytes);
    phy.carry(noise, start, flit_time / BLOCKS as u64, &mut blocks);
    for (bytes, block) in bytes.as_chunks_mut().0.iter_mut().zip(&blocks) {
        *bytes = block.bytes();
    }
    blocks.iter().all(|block| !block.control)
}

/// Detects link faults from the ordered sets among the blocks that the PCS delivers.
#[derive(Clone, Copy, Debug, Default)]
pub struct FaultDetector {
    fault: Option<Fault>,
    run: Option<Run>,
}

/// A series of identical ordered sets, each within `QUIET_BLOCKS` of the one before.
#[derive(Clone, Copy, Debug)]
struct Run {
    fault: Fault,
    sets: u8,
    blocks_since: u8,
}

impl FaultDetector {
    /// Returns the fault that is in force after `blocks`, if there is one.
    pub fn watch(&mut self, blocks: &[Block]) -> Option<Fault> {
        for block in blocks {
            let seen = [Fault::Local, Fault::Remote].into_iter().find(|fault| fault.block() == *block);
            self.run = match (seen, self.run) {
                (Some(fault), Some(run)) if fault == run.fault => {
                    Some(Run { fault, sets: run.sets.saturating_add(1), blocks_since: 0 })
                }
                (Some(fault), _) => Some(Run { fault, sets: 1, blocks_since: 0 }),
                (None, Some(run)) if run.blocks_since + 1 < QUIET_BLOCKS => {
                    Some(Run { blocks_since: run.blocks_since + 1, ..run })
                }
                (None, _) => None,
            };
            match self.run {
                Some(run) if run.sets >= SETS_FOR_FAULT => self.fault = Some(run.fault),
                Some(_) => {}
                None => self.fault = None,
            }
        }
        self.fault
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_flits_have_the_blocks_of_table_7_3() {
        let bytes = |fault, marker| [0, 7, 8, 79].map(|position| control_flit(fault, marker)[position].bytes());
        let start = [0x78, 0, 0, 0, 0, 0, 0, 0];
        let idle = [0x1E, 0, 0, 0, 0, 0, 0, 0];
        let [local, remote] = [1, 2].map(|code| [0x4B, 0, 0, code, 0, 0, 0, 0]);
        assert_eq!([bytes(None, false), bytes(None, true)], [[idle; 4], [start, start, idle, idle]]);
        assert_eq!(bytes(Some(Fault::Local), false), [local; 4]);
        assert_eq!(bytes(Some(Fault::Remote), true), [start, start, remote, remote]);
    }

    #[test]
    fn four_ordered_sets_make_a_fault_and_128_other_blocks_end_it() {
        let mut detector = FaultDetector::default();
        let set = Fault::Remote.block();
        let spaced = |gap: usize| [vec![set], vec![Block::IDLE; gap]].concat().repeat(4);
        assert_eq!(detector.watch(&spaced(128)), None);
        assert_eq!(detector.watch(&[set, set, Fault::Local.block(), set, set, set]), None);
        assert_eq!(detector.watch(&spaced(127)), Some(Fault::Remote));
        assert_eq!(detector.watch(&[Block::IDLE]), None);
    }
}
