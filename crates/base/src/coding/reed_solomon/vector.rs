//! The two hot loops, with the vector instructions that the processor has at run time. Both loops are linear, so each
//! is a sum of rows from a table, and no vector is ever multiplied.

use fearless_simd::prelude::*;
use fearless_simd::{Level, dispatch, u16x16, u64x4};

use super::scalar::{self, Row};
use crate::coding::galois::{ORDER, Symbol, exp, log};

/// The number of symbols in the longest codeword.
pub const MAX_SYMBOLS: usize = 544;

/// The number of symbols that are divided in one step. They fill a 64-bit word.
const STEP: usize = 4;
/// A step is divided only when this many more have come. It then changes only what lies beyond them, so no step waits
/// for the table rows of the step before.
const LAG: usize = 2;

/// A row that fills exactly one cache line.
#[derive(Clone, Copy, Default)]
#[repr(align(64))]
struct Aligned(Row);

const _: () = assert!(size_of::<Aligned>() == 64);

pub struct Tables {
    level: Level,
    /// The remainder of one symbol of a step, by its position and its value.
    lagging: Box<[[Aligned; 1024]; STEP]>,
    /// The remainder of each five bits of the `LAG` steps that are left at the end, by their position and their value.
    last: Box<[[Aligned; 32]; 2 * STEP * LAG]>,
    /// The progressions of each degree, from degree 1 up.
    progressions: Vec<Progressions>,
}

/// The geometric progressions c, c alpha^d, c alpha^2d, ... for one degree d and any c. Each is a slice of a cycle of
/// powers of alpha.
struct Progressions {
    cycles: Vec<Symbol>,
    /// The index in `cycles` at which each progression starts, by the logarithm of c.
    starts: [u16; ORDER],
}

impl Progressions {
    /// Builds the progressions of a degree, each with `len` terms.
    fn new(degree: usize, len: usize) -> Self {
        // The number of separate cycles is the greatest common divisor of the degree and the group's order.
        let cycles =
            (1..=degree).rfind(|&count| degree.is_multiple_of(count) && ORDER.is_multiple_of(count)).unwrap_or(1);
        let mut all = Self { cycles: Vec::new(), starts: [0; ORDER] };
        for first in 0..cycles {
            for term in 0..ORDER / cycles + len {
                let power = (first + term * degree) % ORDER;
                if term < ORDER / cycles {
                    all.starts[power] = all.cycles.len() as u16;
                }
                all.cycles.push(exp(power));
            }
        }
        all
    }
}

impl Tables {
    /// Returns `None` if the processor has no vector instructions.
    pub fn new(generator: &[Symbol]) -> Option<Self> {
        let parity = generator.len();
        let lagging = (0..STEP).map(|index| rows(generator, STEP * (LAG + 1), index, 0));
        let last = |half| rows(generator, STEP * LAG, half / 2, half % 2 * 5);
        // Only a locator is evaluated at every symbol, and its degree is at most half the parity.
        let progressions = |degree| Progressions::new(degree, if 2 * degree <= parity { MAX_SYMBOLS } else { 32 });
        Some(Self {
            level: Some(Level::new()).filter(|level| !level.is_fallback())?,
            lagging: lagging.collect::<Vec<_>>().try_into().ok()?,
            last: Box::new(std::array::from_fn(last)),
            progressions: (1..parity).map(progressions).collect(),
        })
    }

    pub fn remainder(&self, message: &[Symbol]) -> Row {
        dispatch!(self.level, simd => self.divide(simd, message))
    }

    #[inline(always)]
    fn divide<S: Simd>(&self, simd: S, message: &[Symbol]) -> Row {
        let word = |symbols: &[Symbol]| symbols.iter().rfold(0, |word, &symbol| word << 16 | u64::from(symbol));
        let (head, steps) = message.as_rchunks::<STEP>();
        let zero = u16x16::splat(simd, 0);
        let mut waiting: [u64; LAG] = [0, word(head).unbounded_shl(16 * (STEP - head.len()) as u32)];
        let mut register = [zero; 2];
        for step in steps {
            let [high, low] = register;
            let due = waiting[0];
            waiting = [waiting[1], high.bitcast::<u64x4<S>>()[0] ^ word(step)];
            register = [high.slide::<STEP>(low), low.slide::<STEP>(zero)];
            for (index, rows) in self.lagging.iter().enumerate() {
                register = add(register, &rows[(due >> (16 * index)) as usize % 1024]);
            }
        }
        for (half, rows) in self.last.iter().enumerate() {
            let symbol = waiting[half / 2 / STEP] >> (half / 2 % STEP * 16);
            register = add(register, &rows[(symbol >> (half % 2 * 5)) as usize % 32]);
        }
        register[0].combine(register[1]).to_array()
    }

    pub fn at_each_power<const N: usize>(&self, coefficients: &[Symbol]) -> [Symbol; N] {
        dispatch!(self.level, simd => self.add_progressions(simd, coefficients))
    }

    #[inline(always)]
    fn add_progressions<S: Simd, const N: usize>(&self, simd: S, coefficients: &[Symbol]) -> [Symbol; N] {
        let mut values = [coefficients[0]; N];
        for (&coefficient, Progressions { cycles, starts }) in coefficients[1..].iter().zip(&self.progressions) {
            let Some(&start) = starts.get(log(coefficient)) else { continue };
            let terms = cycles[start.into()..][..N].as_chunks::<16>().0;
            for (values, terms) in values.as_chunks_mut::<16>().0.iter_mut().zip(terms) {
                (u16x16::from_slice(simd, values) ^ u16x16::from_slice(simd, terms)).store_slice(values);
            }
        }
        values
    }
}

#[inline(always)]
fn add<S: Simd>([high, low]: [u16x16<S>; 2], Aligned(row): &Aligned) -> [u16x16<S>; 2] {
    [high ^ u16x16::from_slice(high.simd, &row[..16]), low ^ u16x16::from_slice(low.simd, &row[16..])]
}

/// Returns a row for each value of the bits from `shift` up of the symbol at `index`. The row is the remainder of a
/// message of `len` symbols that is otherwise zero.
fn rows<const N: usize>(generator: &[Symbol], len: usize, index: usize, shift: usize) -> [Aligned; N] {
    let mut rows = [Aligned::default(); N];
    let mut message = vec![0; len];
    for value in 1..N {
        let lowest = 1 << value.trailing_zeros();
        message[index] = (value << shift) as Symbol;
        rows[value].0 = if value == lowest {
            scalar::remainder(generator, &message)
        } else {
            std::array::from_fn(|symbol| rows[lowest].0[symbol] ^ rows[value - lowest].0[symbol])
        };
    }
    rows
}
