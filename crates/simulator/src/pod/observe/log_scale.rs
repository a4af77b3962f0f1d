//! Buckets whose width grows with their values, so that a histogram needs no range in advance.
//!
//! `PRECISION` is the number of bits that a bucket keeps of a value below its leading one.

/// The number of the bucket that holds `value`.
#[inline(always)]
pub fn bucket_of<const PRECISION: u32>(value: u64) -> usize {
    let dropped_bits = (value | 1 << PRECISION).ilog2() - PRECISION;
    ((u64::from(dropped_bits) << PRECISION) + (value >> dropped_bits)) as usize
}

/// The value in the middle of a bucket, rounded down.
pub fn middle_of<const PRECISION: u32>(bucket: usize) -> u64 {
    let bucket = bucket as u64;
    let dropped_bits = (bucket >> PRECISION).saturating_sub(1);
    ((bucket - (dropped_bits << PRECISION)) << dropped_bits) + (1 << dropped_bits) / 2
}
