//! 64b/66b blocks (IEEE 802.3 clause 82), and the transcoding of four of them into one block of 257 bits (§119.2.4.2).

use super::scrambler::Scrambler;

/// A 66-bit block. The first byte on the wire is the least significant byte of `payload`. In a control block, that byte
/// is the block type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    pub control: bool,
    pub payload: u64,
}

// These are the types of control blocks.
const IDLE_OR_ERROR: u8 = 0x1E;
const START: u8 = 0x78;
const ORDERED_SET: u8 = 0x4B;
/// The types of Terminate blocks, indexed by the number of data bytes before the end of the frame.
const TERMINATE: [u8; 8] = [0x87, 0x99, 0xAA, 0xB4, 0xCC, 0xD2, 0xE1, 0xFF];

impl Block {
    pub const IDLE: Self = Self::of_type(IDLE_OR_ERROR, 0);
    /// A block of eight 7-bit error codes (0x1E). It replaces everything that an uncorrectable codeword held.
    pub const ERROR: Self = Self::of_type(IDLE_OR_ERROR, 0x1E * 0x2_0408_1020_4081);

    const fn of_type(block_type: u8, rest: u64) -> Self {
        Self { control: true, payload: rest << 8 | block_type as u64 }
    }

    pub fn data(bytes: [u8; 8]) -> Self {
        Self { control: false, payload: u64::from_le_bytes(bytes) }
    }

    /// Returns a Start block. Its type takes the place of the first of `bytes`.
    pub const fn start(bytes: [u8; 8]) -> Self {
        Self::of_type(START, u64::from_le_bytes(bytes) >> 8)
    }

    /// Returns an ordered set. Its type takes the place of the first of `bytes`.
    pub const fn ordered_set(bytes: [u8; 8]) -> Self {
        Self::of_type(ORDERED_SET, u64::from_le_bytes(bytes) >> 8)
    }

    /// Returns a Terminate block that holds the last 0 to 7 bytes of a frame.
    pub fn terminate(bytes: &[u8]) -> Self {
        Self::of_type(TERMINATE[bytes.len()], bytes.iter().rfold(0, |rest, &byte| rest << 8 | u64::from(byte)))
    }

    pub fn bytes(self) -> [u8; 8] {
        self.payload.to_le_bytes()
    }
}

/// A transcoded block of 257 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Transcoded {
    /// The first bit, which is set if all four blocks are data blocks.
    pub first: bool,
    pub rest: [u64; 4],
}

impl Transcoded {
    /// Transcodes four blocks. If any is a control block, four flags that say which are data take the room of half the
    /// first control block's type.
    #[inline(always)]
    pub fn of(blocks: [Block; 4]) -> Self {
        let mut rest = blocks.map(|block| block.payload);
        let Some(control) = blocks.iter().position(|block| block.control) else { return Self { first: true, rest } };
        let mut carry = blocks.iter().rfold(0, |flags, block| flags << 1 | u64::from(!block.control));
        for word in &mut rest[..control] {
            let shifted_out = *word >> 60;
            *word = *word << 4 | carry;
            carry = shifted_out;
        }
        rest[control] = rest[control] & !0xFF | (rest[control] & 0xF) << 4 | carry;
        Self { first: false, rest }
    }

    /// Restores the four blocks, or returns error blocks if the flags or the type are invalid. At 100G the blocks were
    /// scrambled before they were transcoded, so `descrambler` is needed to restore the type.
    #[inline(always)]
    pub fn blocks(self, mut descrambler: Option<&mut Scrambler>) -> [Block; 4] {
        let Self { first, mut rest } = self;
        let flags = if first { 0xF } else { rest[0] & 0xF };
        let first_control = flags.trailing_ones() as usize;
        let mut is_valid = first || flags != 0xF;
        if first_control < 4 {
            for index in 0..first_control {
                rest[index] = rest[index] >> 4 | rest[index + 1] << 60;
            }
        }
        let blocks = std::array::from_fn(|index| {
            let mut payload = rest[index];
            if index == first_control {
                // Only half of the type was sent, which is enough to tell the valid types apart.
                let mask = descrambler.as_ref().map_or(0, |descrambler| descrambler.mask() as u8);
                let mut types = TERMINATE.into_iter().chain([IDLE_OR_ERROR, START, ORDERED_SET]);
                let block_type = types.find(|block_type| (block_type ^ mask) & 0xF == payload as u8 >> 4);
                payload = payload & !0xFF | u64::from(block_type.unwrap_or(0) ^ mask);
                is_valid = block_type.is_some();
            }
            if let Some(descrambler) = &mut descrambler {
                payload = descrambler.descramble(payload);
            }
            Block { control: flags >> index & 1 == 0, payload }
        });
        if is_valid { blocks } else { [Block::ERROR; 4] }
    }

    /// XORs the first five bits with five that are already scrambled, as 100G does. Applying it again undoes it.
    #[must_use]
    pub fn whitened(mut self) -> Self {
        self.first ^= self.rest[0] >> 7 & 1 == 1;
        self.rest[0] ^= self.rest[0] >> 8 & 0xF;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn four_idle_blocks_match_the_vector() {
        // The vector is 0x3C000000000000003C000000000000003C00000000000001C0, whose lowest bit is `first`.
        assert_eq!(Transcoded::of([Block::IDLE; 4]), Transcoded { first: false, rest: [0xE0, 0x1E, 0x1E, 0x1E] });
        assert_eq!(Block::ERROR.bytes(), [0x1E, 0x1E, 0x8F, 0xC7, 0xE3, 0xF1, 0x78, 0x3C]);
    }

    #[test]
    fn flags_of_all_data_and_unknown_types_are_errors() {
        for first_word in [0xEF, 0x00] {
            assert_eq!(Transcoded { first: false, rest: [first_word, 0, 0, 0] }.blocks(None), [Block::ERROR; 4]);
        }
    }
}
