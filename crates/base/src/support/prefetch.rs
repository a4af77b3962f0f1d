//! Hints that bring memory into the cache before it is needed. Between two of a component's windows
//! the rest of a large pod has run, so nothing that the component touches is still in the cache.

/// The size of a cache line in bytes.
const LINE: usize = 64;

#[inline(always)]
#[cfg_attr(target_arch = "x86_64", expect(unsafe_code))]
fn line(address: *const u8) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: every x86-64 has SSE, and a prefetch neither reads its address nor faults on it.
    unsafe {
        std::arch::x86_64::_mm_prefetch(address.cast(), std::arch::x86_64::_MM_HINT_T0);
    }
    #[cfg(not(target_arch = "x86_64"))]
    let _ = address;
}

/// Prefetches all of `value`.
#[inline(always)]
pub fn whole<T: ?Sized>(value: &T) {
    for index in 0..size_of_val(value) / LINE + 1 {
        line(std::ptr::from_ref(value).cast::<u8>().wrapping_add(index * LINE));
    }
}

/// Prefetches what lies a few cache lines after `item`, in a queue or table that is walked in order.
#[inline(always)]
pub fn after<T>(item: &T) {
    let ahead = if size_of::<T>() <= 16 { 2 } else { 5 };
    for index in 0..size_of::<T>().div_ceil(LINE) {
        line(std::ptr::from_ref(item).cast::<u8>().wrapping_add((ahead + index) * LINE));
    }
}

/// Prefetches `LINES` cache lines from the start of `items`, even beyond its end. That is cheaper than checking its
/// length.
#[inline(always)]
pub fn start<const LINES: usize, T>(items: &[T]) {
    for index in 0..LINES {
        line(items.as_ptr().cast::<u8>().wrapping_add(index * LINE));
    }
}
