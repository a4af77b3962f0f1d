//! The types of number that memory holds, and what atomics and waits do with them.

use flitwise_base::transaction::Operator;

mod sealed {
    pub trait Bytes: Copy + Send + 'static {
        fn emit(self, out: &mut Vec<u8>);
        /// Reads a value from exactly as many bytes as it has.
        fn parse(bytes: &[u8]) -> Self;
    }
}

/// A number that memory can hold. It is stored in little-endian order.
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
    for value in values {
        value.emit(&mut bytes);
    }
    bytes
}

pub(super) fn parse_one<T: Element>(bytes: &[u8]) -> T {
    T::parse(bytes)
}

pub(super) fn parse_many<T: Element>(bytes: &[u8]) -> Vec<T> {
    bytes.chunks_exact(size_of::<T>()).map(T::parse).collect()
}

/// The update that an atomic makes to a word at its target, in one indivisible step.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Atomic<T> {
    /// Adds the value, and wraps on overflow.
    Add(T),
    /// Takes the bitwise AND with the value.
    And(T),
    /// Takes the bitwise OR with the value.
    Or(T),
    /// Takes the bitwise exclusive OR with the value.
    Xor(T),
    /// Keeps the smaller of the word and the value, compared as signed or unsigned as `T` is.
    Min(T),
    /// Keeps the larger of the word and the value, compared as signed or unsigned as `T` is.
    Max(T),
    /// Stores the value.
    Swap(T),
    /// Stores the second value if the word equals the first.
    CompareSwap(T, T),
}

/// An atomic's operator, and its operands one after the other.
#[derive(Clone)]
pub struct AtomicUpdate {
    pub operator: Operator,
    pub operands: Vec<u8>,
}

impl AtomicUpdate {
    /// Returns the size of the word that the atomic changes.
    pub fn word_len(&self) -> usize {
        self.operands.len() / self.operator.operands()
    }
}

impl<T: Integer> Atomic<T> {
    pub(super) fn to_update(self) -> AtomicUpdate {
        let all_ones: i128 = parse_one::<T>(&[0xFF; 8][..size_of::<T>()]).into();
        let is_signed = all_ones < 0;
        let update = |operator, operands: &[T]| AtomicUpdate { operator, operands: to_bytes(operands) };
        match self {
            Self::Add(value) => update(Operator::Add, &[value]),
            Self::And(value) => update(Operator::And, &[value]),
            Self::Or(value) => update(Operator::Or, &[value]),
            Self::Xor(value) => update(Operator::Xor, &[value]),
            Self::Min(value) => update(if is_signed { Operator::Min } else { Operator::MinUnsigned }, &[value]),
            Self::Max(value) => update(if is_signed { Operator::Max } else { Operator::MaxUnsigned }, &[value]),
            Self::Swap(value) => update(Operator::Swap, &[value]),
            Self::CompareSwap(expected, new) => update(Operator::CompareSwap, &[expected, new]),
        }
    }
}

/// How a word in memory must compare with a value for a wait to end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cmp {
    /// The word equals the value.
    Eq,
    /// The word differs from the value.
    Ne,
    /// The word is greater than the value.
    Gt,
    /// The word is greater than or equal to the value.
    Ge,
    /// The word is less than the value.
    Lt,
    /// The word is less than or equal to the value.
    Le,
}

impl Cmp {
    pub(super) fn holds(self, word: i128, value: i128) -> bool {
        match self {
            Self::Eq => word == value,
            Self::Ne => word != value,
            Self::Gt => word > value,
            Self::Ge => word >= value,
            Self::Lt => word < value,
            Self::Le => word <= value,
        }
    }

    pub(super) fn symbol(self) -> &'static str {
        match self {
            Self::Eq => "==",
            Self::Ne => "!=",
            Self::Gt => ">",
            Self::Ge => ">=",
            Self::Lt => "<",
            Self::Le => "<=",
        }
    }
}
