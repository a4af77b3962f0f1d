//! The contents of an accelerator's memory, for runs in which values matter.

use std::collections::HashMap;
use std::ops::Range;

use super::{Access, Data, EndpointId, Op, Operator};
use crate::support::mix;

const BLOCK_BYTES: usize = 256;
const BLOCKS_PER_PAGE: u64 = 16;

type Block = [u8; BLOCK_BYTES];
type Page = [Option<Box<Block>>; BLOCKS_PER_PAGE as usize];

/// A sparse memory. By default, what has never been written reads as zeros.
#[derive(Default)]
pub struct Memory {
    /// The accelerator whose pattern is read, instead of zeros, from what has never been written.
    pattern_of: Option<EndpointId>,
    /// Neighbouring blocks share an entry, so that the table of a long copy stays in the cache.
    pages: HashMap<u64, Box<Page>, foldhash::fast::FixedState>,
}

/// Fills `bytes` with values that differ for every `salt` and for every position.
pub fn pattern(salt: u64, bytes: &mut [u8]) {
    let word_at = |index: usize| mix(mix(salt).wrapping_add(index as u64 + 1)).to_le_bytes();
    let (words, rest) = bytes.as_chunks_mut();
    for (index, word) in words.iter_mut().enumerate() {
        *word = word_at(index);
    }
    rest.copy_from_slice(&word_at(words.len())[..rest.len()]);
}

impl Memory {
    /// Makes a memory that starts with a pattern of its accelerator's, so that a read always has bytes to get wrong.
    pub fn patterned(id: EndpointId) -> Self {
        Self { pattern_of: Some(id), pages: HashMap::default() }
    }

    /// Carries out an access in one step, and returns the data of its response.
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

    /// Returns a block that has been written.
    fn block(&self, number: u64) -> Option<&Block> {
        self.pages.get(&(number / BLOCKS_PER_PAGE))?[(number % BLOCKS_PER_PAGE) as usize].as_deref()
    }

    pub fn read(&self, address: u64, len: usize) -> Box<[u8]> {
        let mut data = Vec::with_capacity(len);
        for BlockPart { number, bytes } in split_into_blocks(address, len) {
            match self.block(number) {
                Some(block) => data.extend(&block[bytes]),
                None => data.extend(&initial_block(self.pattern_of, number)[bytes]),
            }
        }
        data.into()
    }

    pub fn write(&mut self, address: u64, mut data: &[u8]) {
        for BlockPart { number, bytes } in split_into_blocks(address, data.len()) {
            let part = data.split_off(..bytes.len()).unwrap_or_default();
            // Zeros over zeros are not stored, so a copy of gigabytes that nobody has filled takes no memory.
            if self.pattern_of.is_none() && self.block(number).is_none() && part.iter().all(|&byte| byte == 0) {
                continue;
            }
            let slot =
                &mut self.pages.entry(number / BLOCKS_PER_PAGE).or_default()[(number % BLOCKS_PER_PAGE) as usize];
            // The pattern need not be made for a block that is overwritten whole.
            let pattern_of = self.pattern_of.filter(|_| part.len() < BLOCK_BYTES);
            slot.get_or_insert_with(|| Box::new(initial_block(pattern_of, number)))[bytes].copy_from_slice(part);
        }
    }
}

/// Returns what a block holds before it is written.
fn initial_block(pattern_of: Option<EndpointId>, number: u64) -> Block {
    let mut block = [0; BLOCK_BYTES];
    if let Some(id) = pattern_of {
        pattern(number << 10 | u64::from(id), &mut block);
    }
    block
}

/// Some bytes of one block.
struct BlockPart {
    number: u64,
    bytes: Range<usize>,
}

fn split_into_blocks(address: u64, len: usize) -> impl Iterator<Item = BlockPart> {
    let first = address / BLOCK_BYTES as u64;
    // These two count from the start of the first block.
    let start = address as usize % BLOCK_BYTES;
    let end = start + len;
    (0..end.div_ceil(BLOCK_BYTES)).map(move |index| BlockPart {
        number: first + index as u64,
        bytes: start.saturating_sub(index * BLOCK_BYTES)..BLOCK_BYTES.min(end - index * BLOCK_BYTES),
    })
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
