//! An accelerator's memory, where values matter.

use std::collections::HashMap;

use super::{Access, Data, EndpointId, Op, Operator};
use crate::support::mix;

const BLOCK: usize = 256;
const BLOCKS_IN_PAGE: u64 = 16;

/// Sparse. By default, what has never been written reads as zeros.
#[derive(Default)]
pub struct Memory {
    /// The accelerator whose pattern it reads as instead.
    patterned: Option<EndpointId>,
    /// Neighbours share an entry, so that the table of a long copy stays in the cache.
    pages: HashMap<u64, Box<Page>, foldhash::fast::FixedState>,
}

type Page = [Option<Box<[u8; BLOCK]>>; BLOCKS_IN_PAGE as usize];

/// Bytes that differ for every `salt` and every place in them.
pub fn pattern(salt: u64, bytes: &mut [u8]) {
    let (word, (words, rest)) = (|index: usize| mix(mix(salt).wrapping_add(index as u64 + 1)), bytes.as_chunks_mut());
    words.iter_mut().enumerate().for_each(|(index, own)| *own = word(index).to_le_bytes());
    rest.copy_from_slice(&word(words.len()).to_le_bytes()[..rest.len()]);
}

impl Memory {
    /// So that a read always has bytes to get wrong.
    pub fn patterned(id: EndpointId) -> Self {
        Self { patterned: Some(id), pages: HashMap::default() }
    }

    /// Carries out an access in one step, and gives what it returns.
    #[cold]
    pub fn execute(&mut self, &Access { op, operator, address, len, .. }: &Access, operands: &[u8]) -> Data {
        let old = op.returns_data().then(|| self.read(address, len.into()));
        if matches!(op, Op::Atomic | Op::AtomicNoReturn) || operator == Operator::Masked {
            let mut bytes = self.read(address, len.into());
            // A transaction that was damaged on its way may have any operands. The checker reports it.
            if operands.len() == bytes.len() * operator.operands() {
                operator.apply(&mut bytes, operands);
            }
            self.write(address, &bytes);
        } else {
            self.write(address, operands);
        }
        old
    }

    fn untouched(patterned: Option<EndpointId>, block: u64) -> [u8; BLOCK] {
        let mut bytes = [0; BLOCK];
        patterned.inspect(|&id| pattern(block << 10 | u64::from(id), &mut bytes));
        bytes
    }

    fn block(&self, number: u64) -> Option<&[u8; BLOCK]> {
        self.pages.get(&(number / BLOCKS_IN_PAGE))?[(number % BLOCKS_IN_PAGE) as usize].as_deref()
    }

    pub fn read(&self, address: u64, len: usize) -> Box<[u8]> {
        let mut data = Vec::with_capacity(len);
        for (block, within) in pieces(address, len) {
            match self.block(block) {
                Some(bytes) => data.extend(&bytes[within]),
                None => data.extend(&Self::untouched(self.patterned, block)[within]),
            }
        }
        data.into()
    }

    pub fn write(&mut self, address: u64, mut data: &[u8]) {
        for (block, within) in pieces(address, data.len()) {
            let piece = data.split_off(..within.len()).unwrap_or_default();
            // A copy of gigabytes that nobody has filled takes no room.
            if self.patterned.is_none() && self.block(block).is_none() && piece.iter().all(|&byte| byte == 0) {
                continue;
            }
            let slot = &mut self.pages.entry(block / BLOCKS_IN_PAGE).or_default()[(block % BLOCKS_IN_PAGE) as usize];
            let shown = self.patterned.filter(|_| piece.len() < BLOCK);
            slot.get_or_insert_with(|| Box::new(Self::untouched(shown, block)))[within].copy_from_slice(piece);
        }
    }
}

/// The blocks that a run of bytes touches, each with its part of the run.
fn pieces(address: u64, len: usize) -> impl Iterator<Item = (u64, std::ops::Range<usize>)> {
    let (first, start) = (address / BLOCK as u64, address as usize % BLOCK);
    let piece = move |index: usize| start.saturating_sub(index * BLOCK)..BLOCK.min(start + len - index * BLOCK);
    (0..(start + len).div_ceil(BLOCK)).map(move |index| (first + index as u64, piece(index)))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn execute(memory: &mut Memory, op: Op, address: u64, len: u16, operand: &[u8]) -> Data {
        memory.execute(&Access::new(op, 0, 1, 0, address, len), operand)
    }

    #[test]
    fn a_write_across_blocks_changes_only_its_own_bytes() {
        let memory = &mut Memory::patterned(1);
        let mut expected = execute(memory, Op::Read, 250, 12, &[]).unwrap();
        assert_eq!(execute(memory, Op::Write, 254, 4, &[1, 2, 3, 4]), None);
        expected[4..8].copy_from_slice(&[1, 2, 3, 4]);
        assert_eq!(execute(memory, Op::Read, 250, 12, &[]), Some(expected));
    }

    #[test]
    fn an_atomic_adds_each_element_alone_and_returns_the_old_value() {
        let memory = &mut Memory::patterned(1);
        let words = |words: [u64; 2]| words.map(u64::to_le_bytes).concat();
        execute(memory, Op::Write, 64, 16, &words([u64::MAX, 0xFF]));
        assert_eq!(execute(memory, Op::Atomic, 64, 16, &words([2, 1])), Some(words([u64::MAX, 0xFF]).into()));
        assert_eq!(execute(memory, Op::AtomicNoReturn, 64, 16, &words([1, 1])), None);
        assert_eq!(execute(memory, Op::Read, 64, 16, &[]), Some(words([2, 0x101]).into()));
    }
}
