//! A queue of bits, in the order in which they are sent.

use super::galois::{SYMBOL_BITS, Symbol};

/// The number of Reed-Solomon symbols that fit in a 64-bit word, and so are moved at once.
const SYMBOLS_PER_WORD: usize = 6;

/// A first-in, first-out queue of bits. In any word that goes in or comes out, the first bit is the least significant.
#[derive(Clone, Debug, Default)]
pub struct Bits {
    words: Vec<u64>,
    /// The bits from position `taken` up to `end` are still in the queue.
    taken: usize,
    end: usize,
}

#[inline(always)]
fn low(word: u64, count: u32) -> u64 {
    word & u64::MAX.unbounded_shr(64 - count)
}

impl Bits {
    #[inline]
    pub fn len(&self) -> usize {
        self.end - self.taken
    }

    /// Appends the low `count` bits of `word`.
    #[inline(always)]
    pub fn push(&mut self, word: u64, count: u32) {
        let word = low(word, count);
        let used = (self.end % 64) as u32;
        if let Some(last) = self.words.last_mut().filter(|_| used > 0) {
            *last |= word << used;
        }
        self.end += count as usize;
        if self.end > 64 * self.words.len() {
            self.words.push(word >> ((64 - used) % 64));
        }
    }

    /// Returns `count` bits that start `ahead` bits from the front. Bits beyond the end read as zeros.
    #[inline(always)]
    pub fn peek(&self, ahead: usize, count: u32) -> u64 {
        let at = self.taken + ahead;
        let first = u128::from(self.word(at / 64));
        let second = u128::from(self.word(at / 64 + 1));
        low(((second << 64 | first) >> (at % 64)) as u64, count)
    }

    #[inline(always)]
    fn word(&self, index: usize) -> u64 {
        self.words.get(index).copied().unwrap_or(0)
    }

    #[inline]
    pub fn skip(&mut self, count: usize) {
        self.taken = self.end.min(self.taken + count);
    }

    #[inline(always)]
    pub fn take(&mut self, count: u32) -> u64 {
        let word = self.peek(0, count);
        self.skip(count as usize);
        word
    }

    /// Appends all of `other`, and frees the words that have been taken.
    pub fn append(&mut self, mut other: Self) {
        let spent = self.words.drain(..self.taken / 64).len() * 64;
        self.taken -= spent;
        self.end -= spent;
        while let count @ 1.. = other.len().min(64) as u32 {
            self.push(other.take(count), count);
        }
    }

    /// Appends `count` symbols, which `symbol` supplies by index.
    #[inline(always)]
    pub fn push_symbols(&mut self, count: usize, symbol: impl Fn(usize) -> Symbol) {
        for first in (0..count).step_by(SYMBOLS_PER_WORD) {
            let run = first..count.min(first + SYMBOLS_PER_WORD);
            let word = run.clone().rfold(0, |word, index| word << SYMBOL_BITS | u64::from(symbol(index)));
            self.push(word, run.len() as u32 * SYMBOL_BITS);
        }
    }

    /// Takes `count` symbols, and gives each to `put` with its index.
    #[inline(always)]
    pub fn take_symbols(&mut self, count: usize, mut put: impl FnMut(usize, Symbol)) {
        for first in (0..count).step_by(SYMBOLS_PER_WORD) {
            let run = first..count.min(first + SYMBOLS_PER_WORD);
            let mut word = self.take(run.len() as u32 * SYMBOL_BITS);
            for index in run {
                put(index, low(word, SYMBOL_BITS) as Symbol);
                word >>= SYMBOL_BITS;
            }
        }
    }
}
