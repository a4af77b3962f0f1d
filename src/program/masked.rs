//! Splits a store with byte enables into the writes that a fabric can carry.

use std::ops::Range;

/// One write of a masked store. It starts and ends with an enabled byte.
#[derive(Debug, PartialEq, Eq)]
pub struct MaskedWrite {
    /// The part of the store's mask that the write covers.
    pub bytes: Range<usize>,
    /// Whether some of those bytes are not enabled.
    pub has_holes: bool,
}

/// Splits a store at `offset`, whose `mask` is zero for each byte that is not enabled.
///
/// If one set of the fabric's byte enables covers an aligned block of `enable_block` bytes, there is at most one write
/// for each block. If the fabric has no byte enables, each run of enabled bytes is a write.
pub fn masked_writes(offset: u64, mask: &[u8], enable_block: Option<u64>) -> Vec<MaskedWrite> {
    let can_extend = |write: &MaskedWrite, index: usize| match enable_block {
        Some(block) => (offset + write.bytes.start as u64) / block == (offset + index as u64) / block,
        None => write.bytes.end == index,
    };
    let mut writes: Vec<MaskedWrite> = Vec::new();
    for index in (0..mask.len()).filter(|&index| mask[index] != 0) {
        match writes.last_mut() {
            Some(last) if can_extend(last, index) => {
                last.has_holes |= last.bytes.end < index;
                last.bytes.end = index + 1;
            }
            _ => writes.push(MaskedWrite { bytes: index..index + 1, has_holes: false }),
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_with_holes_is_cut_at_blocks_or_at_its_holes() {
        let mask = [0, 1, 1, 0, 1, 0, 0, 1, 1, 0];
        let solid = |bytes| MaskedWrite { bytes, has_holes: false };
        let with_holes = |bytes| MaskedWrite { bytes, has_holes: true };
        assert_eq!(masked_writes(122, &mask, Some(128)), [with_holes(1..5), solid(7..9)]);
        assert_eq!(masked_writes(120, &mask, Some(128)), [with_holes(1..8), solid(8..9)]);
        assert_eq!(masked_writes(120, &mask, None), [solid(1..3), solid(4..5), solid(7..9)]);
    }
}
