//! The two hot loops as a textbook has them. They serve processors without vector instructions, and as the check on
//! `vector`.

use crate::coding::galois::{Symbol, evaluate, multiply};

/// A row with room for the parity of either code, or for all its syndromes.
pub type Row = [Symbol; 32];

/// Returns the remainder of the message times x^parity, divided by the generator. `generator` holds the coefficients
/// without the leading one, highest power first.
pub fn remainder(generator: &[Symbol], message: &[Symbol]) -> Row {
    let mut register = Row::default();
    for symbol in message {
        let feedback = symbol ^ register[0];
        for (index, &coefficient) in generator.iter().enumerate() {
            register[index] = register[index + 1] ^ multiply(feedback, coefficient);
        }
    }
    register
}

/// Evaluates a polynomial at the first `N` powers of alpha. Its coefficients come lowest first.
pub fn at_each_power<const N: usize>(coefficients: &[Symbol]) -> [Symbol; N] {
    std::array::from_fn(|power| evaluate(coefficients.iter().copied(), power))
}
