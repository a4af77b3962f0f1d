//! What memory holds, and what atomics and waits do with it.

use flitwise_base::transaction::Operator;

mod sealed {
    pub trait Bytes: Copy + Send + 'static {
        fn emit(self, out: &mut Vec<u8>);
        /// `bytes` has its size.
        fn parse(bytes: &[u8]) -> Self;
    }
}

/// A number that memory can hold. It is little-endian.
pub trait Element: sealed::Bytes {}

/// A number that atomics and waits work on.
pub trait Integer: Element + Into<i128> {}

macro_rules! elements {
    ($($number:ty),*) => {$(
        impl sealed::Bytes for $number {
            fn emit(self, out: &mut Vec<u8>) {
                out.extend(self.to_le_bytes());
            }

            fn parse(bytes: &[u8]) -> Self {
                Self::from_le_bytes(bytes.try_into().unwrap_or_default())
            }
        }

        impl Element for $number {}
    )*};
}

elements!(u8, u16, u32, u64, i8, i16, i32, i64, f32, f64);

impl Integer for u8 {}
impl Integer for u16 {}
impl Integer for u32 {}
impl Integer for u64 {}
impl Integer for i8 {}
impl Integer for i16 {}
impl Integer for i32 {}
impl Integer for i64 {}

pub(super) fn to_bytes<T: Element>(values: &[T]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(size_of_val(values));
    values.iter().for_each(|value| value.emit(&mut bytes));
    bytes
}

pub(super) fn one<T: Element>(bytes: &[u8]) -> T {
    T::parse(bytes)
}

pub(super) fn many<T: Element>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).map(T::parse).collect()
}

/// What an atomic does, once, at the target.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic<T> {
    /// It wraps.
    Add(T),
    /// Bit by bit.
    And(T),
    /// Bit by bit.
    Or(T),
    /// Bit by bit.
    Xor(T),
    /// Signed or unsigned, as `T` is.
    Min(T),
    /// Signed or unsigned, as `T` is.
    Max(T),
    /// Stores the value.
    Swap(T),
    /// Stores the second value if it finds the first.
    CompareSwap(T, T),
}

impl<T: Integer> Atomic<T> {
    /// Its operator and its operands.
    pub(super) fn parts(self) -> (Operator, Vec<u8>) {
        let signed = one::<T>(&[0xFF; 8][..size_of::<T>()]).into() < 0;
        let (operator, operand) = match self {
            Self::Add(operand) => (Operator::Add, operand),
            Self::And(operand) => (Operator::And, operand),
            Self::Or(operand) => (Operator::Or, operand),
            Self::Xor(operand) => (Operator::Xor, operand),
            Self::Min(operand) => (if signed { Operator::Min } else { Operator::MinUnsigned }, operand),
            Self::Max(operand) => (if signed { Operator::Max } else { Operator::MaxUnsigned }, operand),
            Self::Swap(operand) => (Operator::Swap, operand),
            Self::CompareSwap(expected, new) => return (Operator::CompareSwap, to_bytes(&[expected, new])),
        };
        (operator, to_bytes(&[operand]))
    }
}

/// How a word in memory must compare with a value.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cmp {
    /// `==`
    Eq,
    /// `!=`
    Ne,
    /// `>`
    Gt,
    /// `>=`
    Ge,
    /// `<`
    Lt,
    /// `<=`
    Le,
}

impl Cmp {
    pub(super) fn holds(self, word: i128, value: i128) -> bool {
        [word == value, word != value, word > value, word >= value, word < value, word <= value][self as usize]
    }

    pub(super) fn sign(self) -> &'static str {
        ["==", "!=", ">", ">=", "<", "<="][self as usize]
    }
}
