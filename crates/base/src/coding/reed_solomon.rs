//! RS(544,514) and RS(272,258) (IEEE 802.3 §91.5.2.7, §119.2.4.6). A codeword is in the order of the wire: its first
//! symbol is the coefficient of the highest power, and its parity comes last.

mod scalar;
#[cfg(test)]
mod tests;
mod vector;

use std::sync::LazyLock;

use self::scalar::Row;
use self::vector::MAX_SYMBOLS;
use super::galois::{ORDER, Symbol, divide, evaluate, exp, log, multiply};

/// A shortened Reed-Solomon code over GF(2^10). The roots of its generator are alpha^0, alpha^1 and so on.
pub struct Code {
    len: usize,
    parity: usize,
    /// The generator's coefficients without its leading one, highest power first.
    generator: Row,
    /// The tables for vector instructions. Without them, the scalar loops do the work.
    tables: Option<vector::Tables>,
}

/// The code RS(544,514), which corrects 15 symbols.
pub static RS544: LazyLock<Code> = LazyLock::new(|| Code::new(544, 30).vectorised());
/// The code RS(272,258), which corrects 7 symbols.
pub static RS272: LazyLock<Code> = LazyLock::new(|| Code::new(272, 14).vectorised());

impl Code {
    /// Returns the code with codewords of `len` symbols, of which `parity` are parity. It uses no vector instructions.
    pub fn new(len: usize, parity: usize) -> Self {
        let mut product = Row::default();
        product[0] = 1;
        for root in 0..parity {
            for index in (1..=root + 1).rev() {
                product[index] ^= multiply(product[index - 1], exp(root));
            }
        }
        product.rotate_left(1);
        product[parity..].fill(0);
        Self { len, parity, generator: product, tables: None }
    }

    /// Returns the generator's coefficients, of which there is one for each parity symbol.
    fn generator(&self) -> &[Symbol] {
        &self.generator[..self.parity]
    }

    fn vectorised(self) -> Self {
        Self { tables: vector::Tables::new(self.generator()), ..self }
    }

    /// Returns the number of symbols in a codeword.
    pub fn symbols(&self) -> usize {
        self.len
    }

    /// Returns the number of symbols in a codeword that are not parity.
    pub fn message_symbols(&self) -> usize {
        self.len - self.parity
    }

    /// Returns the parity that a codeword's message should have.
    fn parity_of(&self, codeword: &[Symbol]) -> Row {
        let message = &codeword[..self.message_symbols()];
        self.tables
            .as_ref()
            .map_or_else(|| scalar::remainder(self.generator(), message), |tables| tables.remainder(message))
    }

    /// Fills in the parity symbols of a codeword whose message is in place.
    pub fn encode(&self, codeword: &mut [Symbol]) {
        let parity = self.parity_of(codeword);
        codeword[self.message_symbols()..].copy_from_slice(&parity[..self.parity]);
    }

    /// Corrects a codeword, and returns how many symbols were wrong. If there were too many, it returns `None` and
    /// leaves the codeword unchanged.
    pub fn decode(&self, codeword: &mut [Symbol]) -> Option<usize> {
        let mut remainder = self.parity_of(codeword);
        for (computed, received) in remainder.iter_mut().zip(&codeword[self.message_symbols()..]) {
            *computed ^= received;
        }
        if remainder == Row::default() {
            return Some(0);
        }
        // The codeword and its remainder agree at the generator's roots, so the remainder gives the syndromes.
        remainder[..self.parity].reverse();
        let syndromes: Row = self.at_each_power(&remainder[..self.parity]);
        let (locator, errors) = locator(&syndromes[..self.parity])?;

        // This is the Chien search. The reversed locator is zero at alpha to the power of each wrong symbol.
        let mut backwards = locator;
        backwards[..=errors].reverse();
        let values: [Symbol; MAX_SYMBOLS] = self.at_each_power(&backwards[..=errors]);
        let mut powers = [0; 32];
        let mut found = 0;
        for (run, values) in values[..self.len].as_chunks::<16>().0.iter().enumerate() {
            let mut zeros = (0..16).fold(0u16, |zeros, index| zeros | u16::from(values[index] == 0) << index);
            while zeros != 0 {
                powers[found] = 16 * run + zeros.trailing_zeros() as usize;
                zeros &= zeros - 1;
                found += 1;
            }
        }
        if found != errors {
            return None;
        }

        // This is Forney's formula. With a first root of alpha^0, an error's value is the evaluator divided by the
        // locator's odd terms.
        let mut evaluator = Row::default();
        for (degree, sum) in evaluator[..errors].iter_mut().enumerate() {
            *sum = (0..=degree).fold(0, |sum, index| sum ^ multiply(locator[index], syndromes[degree - index]));
        }
        for &power in &powers[..errors] {
            let inverse = (ORDER - power) % ORDER;
            let odd = evaluate(locator[1..=errors].iter().copied().step_by(2), 2 * inverse % ORDER);
            let value = evaluate(evaluator[..errors].iter().copied(), inverse);
            codeword[self.len - 1 - power] ^= divide(value, exp(log(odd) + inverse));
        }
        Some(errors)
    }

    /// Evaluates a polynomial at alpha^0, alpha^1 and so on. Its coefficients come lowest first.
    fn at_each_power<const N: usize>(&self, coefficients: &[Symbol]) -> [Symbol; N] {
        match &self.tables {
            Some(tables) => tables.at_each_power(coefficients),
            None => scalar::at_each_power(coefficients),
        }
    }
}

/// Finds the error locator with the Berlekamp-Massey algorithm. Returns its coefficients, lowest first, and its degree,
/// which is the number of errors. Returns `None` if there are more errors than the syndromes can locate.
fn locator(syndromes: &[Symbol]) -> Option<(Row, usize)> {
    let mut current = Row::default();
    current[0] = 1;
    let mut length = 0;
    // These describe the locator as it was before its length last grew. `shift` counts the steps since then.
    let mut earlier = current;
    let mut earlier_length = 0;
    let mut earlier_discrepancy = 1;
    let mut shift = 0;
    for step in 0..syndromes.len() {
        shift += 1;
        let terms = current[..=length].iter().zip(syndromes[..=step].iter().rev());
        let discrepancy = terms.fold(0, |sum, (&coefficient, &syndrome)| sum ^ multiply(coefficient, syndrome));
        if discrepancy == 0 {
            continue;
        }
        let before = current;
        let scale = log(divide(discrepancy, earlier_discrepancy));
        for (coefficient, &other) in current[shift..].iter_mut().zip(&earlier[..=earlier_length]) {
            *coefficient ^= exp(log(other) + scale);
        }
        if 2 * length <= step {
            earlier = before;
            earlier_length = length;
            earlier_discrepancy = discrepancy;
            shift = 0;
            length = step + 1 - length;
        }
    }
    (2 * length <= syndromes.len() && current[length] != 0).then_some((current, length))
}
