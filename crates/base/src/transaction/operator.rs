//! What a transaction does to the bytes that it finds in memory.

use serde::Serialize;

/// The operator of an atomic or of a masked write. Other transactions have the default, and ignore it.
///
/// None of the modelled fabrics defines its atomics, so this list and its codes are flitwise's own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Operator {
    #[default]
    Add,
    Swap,
    /// Compare-and-swap has two operands: the expected value, and the new one.
    CompareSwap,
    And,
    Or,
    Xor,
    Min,
    Max,
    MinUnsigned,
    MaxUnsigned,
    /// A write with byte enables has a second operand, which is 0xFF for each enabled byte and 0 for the others.
    #[serde(skip)]
    Masked,
}

/// The widest element of an atomic, in bytes.
const MAX_ELEMENT: usize = 8;

impl Operator {
    /// The operators of atomics, in the order of their codes.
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
        match self {
            Self::Add => "add",
            Self::Swap => "swap",
            Self::CompareSwap => "compare-swap",
            Self::And => "and",
            Self::Or => "or",
            Self::Xor => "xor",
            Self::Min => "min",
            Self::Max => "max",
            Self::MinUnsigned => "min-unsigned",
            Self::MaxUnsigned => "max-unsigned",
            Self::Masked => "masked",
        }
    }

    /// Returns the number of operands, each of which is as long as the access.
    pub fn operands(self) -> usize {
        if matches!(self, Self::CompareSwap | Self::Masked) { 2 } else { 1 }
    }

    /// Applies the operator to `memory`. Its elements are little-endian and eight bytes wide, unless it is shorter.
    pub fn apply(self, memory: &mut [u8], operands: &[u8]) {
        let firsts = operands[..memory.len()].chunks(MAX_ELEMENT);
        let seconds = operands[operands.len() - memory.len()..].chunks(MAX_ELEMENT);
        for ((element, first), second) in memory.chunks_mut(MAX_ELEMENT).zip(firsts).zip(seconds) {
            // With its sign bit at the top of a word, an element of any width wraps and compares as a word does.
            let padding = MAX_ELEMENT - element.len();
            let [old, first, second] = [&*element, first, second].map(|bytes| {
                let mut word = [0; MAX_ELEMENT];
                word[padding..].copy_from_slice(bytes);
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
            element.copy_from_slice(&new.to_le_bytes()[padding..]);
        }
    }
}

/// Makes the second operand of a masked write from a fabric's byte enables.
pub fn mask_of(enables: impl IntoIterator<Item = bool>) -> impl Iterator<Item = u8> {
    enables.into_iter().map(|enabled| if enabled { 0xFF } else { 0 })
}
