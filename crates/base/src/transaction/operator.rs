//! What a transaction does to the bytes that it finds in memory.

use serde::{Deserialize, Serialize};

/// No fabric here defines its atomics, so the table and its numbers are ours. A plain write has the default.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operator {
    #[default]
    Add,
    Swap,
    /// Its operands are the value expected, and the new one.
    CompareSwap,
    And,
    Or,
    Xor,
    Min,
    Max,
    MinUnsigned,
    MaxUnsigned,
    /// Of a write with holes. Its second operand is 0xFF for each byte that is enabled, and 0 for the others.
    #[serde(skip)]
    Masked,
}

/// The widest element of an atomic, in bytes.
const ELEMENT: usize = 8;

impl Operator {
    /// By number.
    pub const ATOMICS: [Self; 10] = [
        Self::Add,
        Self::Swap,
        Self::CompareSwap,
        Self::And,
        Self::Or,
        Self::Xor,
        Self::Min,
        Self::Max,
        Self::MinUnsigned,
        Self::MaxUnsigned,
    ];

    pub fn from_code(code: u8) -> Option<Self> {
        Self::ATOMICS.get(usize::from(code)).copied()
    }

    pub fn name(self) -> &'static str {
        let names =
            ["add", "swap", "compare-swap", "and", "or", "xor", "min", "max", "min-unsigned", "max-unsigned", "masked"];
        names[self as usize]
    }

    pub fn operands(self) -> usize {
        1 + usize::from(matches!(self, Self::CompareSwap | Self::Masked))
    }

    /// Elements are little-endian, and as wide as they can be.
    pub fn apply(self, memory: &mut [u8], operands: &[u8]) {
        let (first, second) = (&operands[..memory.len()], &operands[operands.len() - memory.len()..]);
        for ((element, first), second) in
            memory.chunks_mut(ELEMENT).zip(first.chunks(ELEMENT)).zip(second.chunks(ELEMENT))
        {
            // With its sign bit at the top of a word, every width wraps and compares as a word does.
            let spare = ELEMENT - element.len();
            let [old, first, second] = [&*element, first, second].map(|bytes| {
                let mut word = [0; ELEMENT];
                word[spare..].copy_from_slice(bytes);
                u64::from_le_bytes(word)
            });
            let new = match self {
                Self::Add => old.wrapping_add(first),
                Self::Swap => first,
                Self::CompareSwap if old == first => second,
                Self::CompareSwap => old,
                Self::And => old & first,
                Self::Or => old | first,
                Self::Xor => old ^ first,
                Self::Min => old.cast_signed().min(first.cast_signed()).cast_unsigned(),
                Self::Max => old.cast_signed().max(first.cast_signed()).cast_unsigned(),
                Self::MinUnsigned => old.min(first),
                Self::MaxUnsigned => old.max(first),
                Self::Masked => old & !second | first & second,
            };
            element.copy_from_slice(&new.to_le_bytes()[spare..]);
        }
    }
}

/// The second operand of a masked write, from a fabric's byte enables.
pub fn mask_of(enables: impl IntoIterator<Item = bool>) -> impl Iterator<Item = u8> {
    enables.into_iter().map(|enabled| if enabled { 0xFF } else { 0 })
}
