//! The self-synchronising scrambler 1 + x^39 + x^58 (IEEE 802.3 §49.2.6).

const HISTORY: u32 = 58;
const TAP: u32 = 39;

/// A scrambler or a descrambler. Its state is the last 58 bits on the line, with the newest at the top.
#[derive(Clone, Copy, Debug)]
pub struct Scrambler(pub u64);

impl Default for Scrambler {
    fn default() -> Self {
        Self((1 << HISTORY) - 1)
    }
}

impl Scrambler {
    /// Returns the bits that the next bits will be XORed with. Only the low 39 are valid, which is as far as the nearer
    /// tap.
    #[inline(always)]
    pub fn mask(self) -> u64 {
        self.0 ^ self.0 >> (HISTORY - TAP)
    }

    /// Scrambles or descrambles 1 to 32 bits. `on_line` is given the input and the output, and picks the one that is
    /// scrambled.
    #[inline(always)]
    fn mix(&mut self, bits: u64, count: u32, on_line: fn(u64, u64) -> u64) -> u64 {
        let wanted = (1 << count) - 1;
        let mixed = (bits ^ self.mask()) & wanted;
        self.0 = self.0 >> count | on_line(bits & wanted, mixed) << (HISTORY - count);
        mixed
    }

    pub fn scramble_bit(&mut self, bit: bool) -> bool {
        self.mix(bit.into(), 1, |_, mixed| mixed) == 1
    }

    pub fn descramble_bit(&mut self, bit: bool) -> bool {
        self.mix(bit.into(), 1, |bits, _| bits) == 1
    }

    #[inline(always)]
    pub fn scramble(&mut self, word: u64) -> u64 {
        self.mix(word, 32, |_, mixed| mixed) | self.mix(word >> 32, 32, |_, mixed| mixed) << 32
    }

    #[inline(always)]
    pub fn descramble(&mut self, word: u64) -> u64 {
        self.mix(word, 32, |bits, _| bits) | self.mix(word >> 32, 32, |bits, _| bits) << 32
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn zeros_match_the_vector_and_one_error_becomes_three() {
        let mut scrambler = Scrambler::default();
        let line = [0; 2].map(|zeros| scrambler.scramble(zeros));
        let expected = [0, 0, 0, 0, 0x80, 0xFF, 0xFF, 0x03, 0, 0xC0, 0xFF, 0xFF, 0xFF, 0xFF, 0xEF, 0xFF];
        assert_eq!(line.map(u64::to_le_bytes).concat(), expected);
        assert_eq!(Scrambler::default().descramble(line[0] ^ 1), 1 | 1 << 39 | 1 << 58);
    }
}
