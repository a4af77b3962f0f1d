//! The two hot loops as a textbook has them: for processors with no vectors, and as the check on `vector`.

use super::{Code, Row};
use crate::coding::galois::{Symbol, evaluate, times};

/// Of the message times x^parity, divided by the generator.
pub fn remainder(code: &Code, message: &[Symbol]) -> Row {
    let mut register = Row::default();
    for symbol in message {
        let feedback = symbol ^ register[0];
        for place in 0..code.parity {
            register[place] = register[place + 1] ^ times(feedback, code.generator[place]);
        }
    }
    register
}

pub fn at_each_power<const N: usize>(coefficients: &[Symbol]) -> [Symbol; N] {
    std::array::from_fn(|power| evaluate(coefficients.iter().copied(), power))
}
