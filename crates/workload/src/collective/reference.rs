//! The inputs of a collective at `wire`, and the results that its reduction must give.
//!
//! The reference shares no arithmetic with the reductions that it checks.

use flitwise_base::support::mix;
use flitwise_base::transaction::{DataType, MAX_ACCELERATORS, Operator, Reduction, integer};

/// The bits that a member's number takes in the seed of an element.
const MEMBER_BITS: u32 = 10;
const _: () = assert!(MAX_ACCELERATORS <= 1 << MEMBER_BITS, "two members would have the same input");

/// Returns the bits of one element of a member's input. Each float at an even position is -1, 0 or 1, so that its sum
/// is exact even in BF16.
pub fn input_bits(data_type: DataType, member: u32, element: u64) -> i64 {
    let random = mix(element << MEMBER_BITS | u64::from(member) | 1 << 63);
    match data_type.rounding() {
        None => random as i64 >> (64 - 8 * data_type.width()),
        Some(_) if element.is_multiple_of(2) => data_type.bits((random % 3) as f32 - 1.0),
        Some(_) => data_type.bits((random as i64 >> 40) as f32 / (1 << 23) as f32),
    }
}

/// The reduction of each element of the input over all members.
pub enum ExpectedSums {
    Integers(Vec<i64>),
    Floats(Vec<ExpectedFloat>),
}

pub struct ExpectedFloat {
    value: f64,
    /// The most by which rounding can have moved the result.
    tolerance: f64,
}

impl ExpectedSums {
    pub fn new(reduction: Reduction, members: u32, elements: u64) -> Self {
        let Reduction { data_type, operator } = reduction;
        let inputs = |element| (0..members).map(move |member| input_bits(data_type, member, element));
        let Some(rounding) = data_type.rounding() else {
            let unused_bits = 64 - 8 * data_type.width();
            let expected = |element| match operator {
                Operator::Min => inputs(element).fold(i64::MAX, i64::min),
                Operator::Max => inputs(element).fold(i64::MIN, i64::max),
                // A sum wraps at the width of its type.
                _ => (inputs(element).map(i128::from).sum::<i128>() as i64) << unused_bits >> unused_bits,
            };
            return Self::Integers((0..elements).map(expected).collect());
        };
        let expected = |element: u64| {
            let values = inputs(element).map(|bits| f64::from(data_type.float(&bits.to_le_bytes())));
            match operator {
                Operator::Min => ExpectedFloat { value: values.fold(f64::MAX, f64::min), tolerance: 0.0 },
                Operator::Max => ExpectedFloat { value: values.fold(f64::MIN, f64::max), tolerance: 0.0 },
                _ => {
                    let inexact_additions = if element.is_multiple_of(2) { 0 } else { members };
                    let magnitude = values.clone().map(f64::abs).sum::<f64>();
                    ExpectedFloat {
                        value: values.sum(),
                        tolerance: f64::from(inexact_additions) * rounding * magnitude,
                    }
                }
            }
        };
        Self::Floats((0..elements).map(expected).collect())
    }

    /// Returns whether the bytes that were `found` are the right result for an element.
    pub fn accepts(&self, data_type: DataType, element: u64, found: &[u8]) -> bool {
        match self {
            Self::Integers(sums) => integer(found) == sums[element as usize],
            Self::Floats(sums) => {
                let ExpectedFloat { value, tolerance } = sums[element as usize];
                (f64::from(data_type.float(found)) - value).abs() <= tolerance
            }
        }
    }
}
