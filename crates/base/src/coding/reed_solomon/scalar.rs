//! The two hot loops as a textbook has them. They serve processors without vector instructions, and as the check on
//! `vector`.

use super::{Code, Row};
use crate::coding::galois::{Symbol, evaluate, multiply};

/// Returns the remainder of the message times x^parity, divided by the generator.
pub fn remainder(code: &Code, message: &[Symbol]) -> Row {
    let mut register = Row::default();
    for symbol in message {
        let feedback = symbol ^ register[0];
        for index in 0..code.parity {
            register[index] = register[index + 1] ^ multiply(feedback, code.generator[index]);
        }
    }
    register
}

/// Evaluates a polynomial at the first `N` powers of alpha. Its coefficients come lowest first.
pub fn at_each_power<const N: usize>(coefficients: &[Symbol]) -> [Symbol; N] {
    std::array::from_fn(|power| evaluate(coefficients.iter().copied(), power))
}
