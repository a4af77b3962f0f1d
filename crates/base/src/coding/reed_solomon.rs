//! RS(544,514) and RS(272,258) (IEEE 802.3 §91.5.2.7, §119.2.4.6). A codeword is in the order of the wire: its first
//! symbol is the coefficient of the highest power, and its parity comes last.

mod scalar;
#[cfg(test)]
mod tests;
mod vector;

use std::sync::LazyLock;

use super::galois::{ORDER, Symbol, evaluate, exp, log, over, times};

/// Room for the parity of either code, or for a coefficient of each syndrome.
type Row = [Symbol; 32];

/// The longest codeword.
const LONGEST: usize = 544;

/// A shortened Reed-Solomon code over GF(2^10), whose generator has the roots from alpha^0 on.
pub struct Code {
    len: usize,
    parity: usize,
    /// Without its leading one, highest power first.
    generator: Row,
    /// Without them, the scalar twin does the work.
    tables: Option<vector::Tables>,
}

/// RS(544,514).
pub static RS544: LazyLock<Code> = LazyLock::new(|| Code::new(544, 30).vectorised());
/// RS(272,258).
pub static RS272: LazyLock<Code> = LazyLock::new(|| Code::new(272, 14).vectorised());

impl Code {
    /// With no vector instructions.
    pub fn new(len: usize, parity: usize) -> Self {
        let mut product = Row::default();
        product[0] = 1;
        for root in 0..parity {
            (1..=root + 1).rev().for_each(|place| product[place] ^= times(product[place - 1], exp(root)));
        }
        product.rotate_left(1);
        product[parity..].fill(0);
        Self { len, parity, generator: product, tables: None }
    }

    fn vectorised(self) -> Self {
        Self { tables: vector::Tables::new(&self), ..self }
    }

    /// The symbols of a codeword.
    pub fn symbols(&self) -> usize {
        self.len
    }

    /// Those that are not parity.
    pub fn message_symbols(&self) -> usize {
        self.len - self.parity
    }

    /// The parity that a codeword's message should have.
    fn parity_of(&self, codeword: &[Symbol]) -> Row {
        let message = &codeword[..self.message_symbols()];
        self.tables.as_ref().map_or_else(|| scalar::remainder(self, message), |tables| tables.remainder(message))
    }

    /// Fills in the parity.
    pub fn encode(&self, codeword: &mut [Symbol]) {
        let parity = self.parity_of(codeword);
        codeword[self.message_symbols()..].copy_from_slice(&parity[..self.parity]);
    }

    /// Corrects a codeword, and says how many symbols were wrong. With `None` there were too many, and it is unchanged.
    pub fn decode(&self, codeword: &mut [Symbol]) -> Option<usize> {
        let mut remainder = self.parity_of(codeword);
        remainder.iter_mut().zip(&codeword[self.message_symbols()..]).for_each(|(ours, theirs)| *ours ^= theirs);
        if remainder == Row::default() {
            return Some(0);
        }
        // The word and its remainder agree at the generator's roots.
        remainder[..self.parity].reverse();
        let syndromes: Row = self.at_each_power(&remainder[..self.parity]);
        let (locator, errors) = locator(&syndromes[..self.parity])?;

        // Backwards, it is zero at alpha to the power of each wrong symbol.
        let mut backwards = locator;
        backwards[..=errors].reverse();
        let values: [Symbol; LONGEST] = self.at_each_power(&backwards[..=errors]);
        let (mut powers, mut found) = ([0; 32], 0);
        for (run, values) in values[..self.len].as_chunks::<16>().0.iter().enumerate() {
            let mut zeros = (0..16).fold(0u16, |zeros, place| zeros | u16::from(values[place] == 0) << place);
            while zeros != 0 {
                powers[found] = 16 * run + zeros.trailing_zeros() as usize;
                (zeros, found) = (zeros & (zeros - 1), found + 1);
            }
        }
        if found != errors {
            return None;
        }

        // Forney's formula. With a first root of alpha^0, it is the evaluator over the locator's odd terms.
        let mut evaluator = Row::default();
        for (degree, sum) in evaluator[..errors].iter_mut().enumerate() {
            *sum = (0..=degree).fold(0, |sum, place| sum ^ times(locator[place], syndromes[degree - place]));
        }
        for &power in &powers[..errors] {
            let inverse = (ORDER - power) % ORDER;
            let odd = evaluate(locator[1..=errors].iter().copied().step_by(2), 2 * inverse % ORDER);
            let value = evaluate(evaluator[..errors].iter().copied(), inverse);
            codeword[self.len - 1 - power] ^= over(value, exp(log(odd) + inverse));
        }
        Some(errors)
    }

    /// A polynomial at alpha^0, alpha^1 and so on. Its coefficients come lowest first.
    fn at_each_power<const N: usize>(&self, coefficients: &[Symbol]) -> [Symbol; N] {
        match &self.tables {
            Some(tables) => tables.at_each_power(coefficients),
            None => scalar::at_each_power(coefficients),
        }
    }
}

/// Berlekamp and Massey's shortest recurrence for the syndromes, lowest coefficient first, and its length. `None` if
/// that is more errors than they can locate.
fn locator(syndromes: &[Symbol]) -> Option<(Row, usize)> {
    let (mut current, mut length) = (Row::default(), 0);
    current[0] = 1;
    // As it was before its length last grew: with its length, its discrepancy, and the steps since.
    let (mut earlier, mut earlier_length, mut earlier_discrepancy, mut shift) = (current, 0, 1, 0);
    for step in 0..syndromes.len() {
        shift += 1;
        let terms = current[..=length].iter().zip(syndromes[..=step].iter().rev());
        let discrepancy = terms.fold(0, |sum, (&coefficient, &syndrome)| sum ^ times(coefficient, syndrome));
        if discrepancy == 0 {
            continue;
        }
        let (before, scale) = (current, log(over(discrepancy, earlier_discrepancy)));
        for (coefficient, &other) in current[shift..].iter_mut().zip(&earlier[..=earlier_length]) {
            *coefficient ^= exp(log(other) + scale);
        }
        if 2 * length <= step {
            (earlier, earlier_length, earlier_discrepancy, shift) = (before, length, discrepancy, 0);
            length = step + 1 - length;
        }
    }
    (2 * length <= syndromes.len() && current[length] != 0).then_some((current, length))
}
