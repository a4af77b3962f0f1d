//! Symmetric arrays, which every accelerator has, and pointers to the array of one accelerator.

use std::marker::PhantomData;
use std::ops::Range;

use super::element::Element;
use super::translation;

/// An array that lies at the same offset on every accelerator.
///
/// ```
/// # let execution = flitwise::run_program(&Default::default(), &Default::default(), async |pe| {
/// let words = pe.alloc::<u32>(4)?;
/// pe.store(words.on(pe.id()).at(2), 0x0102).await?;
/// assert_eq!(pe.get(words.slice(2..3).cast::<u8>().on(pe.id())).await?, [2, 1, 0, 0]);
/// # Ok(())
/// # })?;
/// # assert!(execution.run().problems().is_empty());
/// # Ok::<(), flitwise::Error>(())
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Symmetric<T>(pub(super) Pointer<T>);

/// An array at a virtual address: in this accelerator's memory, or in another's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pointer<T> {
    pub(super) address: u64,
    pub(super) bytes: u64,
    element: PhantomData<fn() -> T>,
}

impl<T: Element> Symmetric<T> {
    /// Returns a pointer to the array of one accelerator or memory node.
    pub fn on(self, accelerator: usize) -> Pointer<T> {
        Pointer { address: translation::heap_window(accelerator) + self.0.address, ..self.0 }
    }

    /// Selects one element, as [`Pointer::at`] does.
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        Self(self.0.at(index))
    }

    /// Selects a range of elements, as [`Pointer::slice`] does.
    #[must_use]
    pub fn slice(self, range: Range<usize>) -> Self {
        Self(self.0.slice(range))
    }

    /// Changes the type of the elements, as [`Pointer::cast`] does.
    pub fn cast<U: Element>(self) -> Symmetric<U> {
        Symmetric(self.0.cast())
    }
}

impl<T: Element> Pointer<T> {
    /// The value of `bytes` that marks a slice beyond the end of its array. Any access through such a pointer is a
    /// fault.
    const OUT_OF_BOUNDS: u64 = u64::MAX;

    pub(super) fn new(address: u64, len: usize) -> Self {
        Self { address, bytes: (len as u64).saturating_mul(size_of::<T>() as u64), element: PhantomData }
    }

    pub(super) fn is_in_bounds(self) -> bool {
        self.bytes != Self::OUT_OF_BOUNDS
    }

    /// Selects one element. If the index is out of bounds, any access through the result is a fault.
    #[must_use]
    pub fn at(self, index: usize) -> Self {
        self.slice(index..index.saturating_add(1))
    }

    /// Selects a range of elements. If the range is out of bounds, any access through the result is a fault.
    #[must_use]
    pub fn slice(self, range: Range<usize>) -> Self {
        let size = size_of::<T>() as u64;
        if !self.is_in_bounds() || range.start > range.end || range.end as u64 > self.bytes / size {
            return Self { bytes: Self::OUT_OF_BOUNDS, ..self };
        }
        Self::new(self.address.saturating_add(range.start as u64 * size), range.len())
    }

    /// Views the same bytes as elements of another type, and drops any bytes that are left over at the end. By way of
    /// `u8`, an array can start at any byte.
    pub fn cast<U: Element>(self) -> Pointer<U> {
        let left_over = if self.is_in_bounds() { self.bytes % size_of::<U>() as u64 } else { 0 };
        Pointer { address: self.address, bytes: self.bytes - left_over, element: PhantomData }
    }
}
