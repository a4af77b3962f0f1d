//! AXI5's atomic transactions: AWATOP, and where their operands lie in a beat.

use flitwise_base::transaction::{Access, Data, Op, Operator};

const STORE: u8 = 0b01_0000;
const LOAD: u8 = 0b10_0000;
const SWAP: u8 = 0b11_0000;
pub const COMPARE: u8 = 0b11_0001;

/// By the low bits of a store or a load: ADD, CLR, EOR, SET, SMAX, SMIN, UMAX and UMIN.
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

/// AWATOP. A swap always returns the old value.
#[inline(always)]
pub fn code(&Access { op, operator, .. }: &Access) -> u8 {
    match OPERATORS.iter().position(|&known| known == operator) {
        Some(bits) => bits as u8 | if op == Op::Atomic { LOAD } else { STORE },
        None if operator == Operator::Swap => SWAP,
        None => COMPARE,
    }
}

/// `None` for a reserved code, or a big-endian operation.
pub fn parse(code: u8) -> Option<(Op, Operator)> {
    match (code, code & !7) {
        (SWAP, _) => Some((Op::Atomic, Operator::Swap)),
        (COMPARE, _) => Some((Op::Atomic, Operator::CompareSwap)),
        (_, LOAD) => Some((Op::Atomic, OPERATORS[usize::from(code & 7)])),
        (_, STORE) => Some((Op::AtomicNoReturn, OPERATORS[usize::from(code & 7)])),
        _ => None,
    }
}

/// The address and the length of what W carries. A comparison's two operands share an aligned window.
#[inline(always)]
pub fn window(&Access { operator, address, len, .. }: &Access) -> (u64, u16) {
    if operator == Operator::CompareSwap { (address & !u64::from(len), 2 * len) } else { (address, len) }
}

/// Turns our operands into W's, or W's into ours. AND is sent as the bits to clear, and the value to compare
/// lies at the address, even in the upper half of its window.
#[inline(always)]
pub fn convert(access: &Access, mut data: Data) -> Data {
    match (access.operator, data.as_deref_mut()) {
        (Operator::And, Some(bytes)) => bytes.iter_mut().for_each(|byte| *byte = !*byte),
        (Operator::CompareSwap, Some(bytes)) if window(access).0 != access.address => {
            bytes.rotate_left(bytes.len() / 2)
        }
        _ => {}
    }
    data
}
