//! AXI5's atomic transactions: the AWATOP signal, and where the operands lie in a beat.

use flitwise_base::transaction::{Access, Data, Op, Operator};

// The AWATOP codes of AtomicStore, AtomicLoad, AtomicSwap and AtomicCompare.
const STORE: u8 = 0b01_0000;
const LOAD: u8 = 0b10_0000;
const SWAP: u8 = 0b11_0000;
pub const COMPARE: u8 = 0b11_0001;

/// The operators in the order of AWATOP's low three bits: ADD, CLR, EOR, SET, SMAX, SMIN, UMAX and UMIN.
const OPERATORS: [Operator; 8] = [
    Operator::Add,
    Operator::And,
    Operator::Xor,
    Operator::Or,
    Operator::Max,
    Operator::Min,
    Operator::MaxUnsigned,
    Operator::MinUnsigned,
];

/// Returns the AWATOP of an atomic. AXI's swap always returns the old value.
#[inline(always)]
pub fn code(&Access { op, operator, .. }: &Access) -> u8 {
    match OPERATORS.iter().position(|&known| known == operator) {
        Some(bits) => bits as u8 | if op == Op::Atomic { LOAD } else { STORE },
        None if operator == Operator::Swap => SWAP,
        None => COMPARE,
    }
}

/// Decodes AWATOP. Returns `None` for a reserved code, or for a big-endian operation.
pub fn parse(code: u8) -> Option<(Op, Operator)> {
    match (code, code & !7) {
        (SWAP, _) => Some((Op::Atomic, Operator::Swap)),
        (COMPARE, _) => Some((Op::Atomic, Operator::CompareSwap)),
        (_, LOAD) => Some((Op::Atomic, OPERATORS[usize::from(code & 7)])),
        (_, STORE) => Some((Op::AtomicNoReturn, OPERATORS[usize::from(code & 7)])),
        _ => None,
    }
}

/// Returns the address and the length of the data on the W channel. The two operands of a compare-and-swap share one
/// aligned window of twice their size.
#[inline(always)]
pub fn window(&Access { operator, address, len, .. }: &Access) -> (u64, u16) {
    if operator == Operator::CompareSwap { (address & !u64::from(len), 2 * len) } else { (address, len) }
}

/// Converts operands between the model's form and AXI's, in either direction.
///
/// AXI sends an AND as the bits to clear. It puts the value to compare at the access's address, even if that is in the
/// upper half of the window.
#[inline(always)]
pub fn convert(access: &Access, mut data: Data) -> Data {
    match (access.operator, data.as_deref_mut()) {
        (Operator::And, Some(bytes)) => {
            for byte in bytes {
                *byte = !*byte;
            }
        }
        (Operator::CompareSwap, Some(bytes)) if window(access).0 != access.address => {
            bytes.rotate_left(bytes.len() / 2)
        }
        _ => {}
    }
    data
}
