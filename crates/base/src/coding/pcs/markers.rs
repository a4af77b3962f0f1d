//! Alignment markers (IEEE 802.3 Tables 82-2, 119-1, 119-2, 172-2 and 172-3).

use super::mode::{Mode, Speed};
use crate::coding::bits::Bits;

/// The bytes UP0, UP1, UM0, UM1 and UM2 of each lane's marker at 400G.
#[rustfmt::skip]
const UNIQUE: [u64; 16] = [
    0xB6_D9_01_71_F3, 0x04_67_5A_DE_7E, 0x46_FE_3E_F3_56, 0x5A_84_86_80_D0,
    0xE1_19_2A_51_F2, 0xF2_4E_12_4F_D1, 0x3D_EE_42_9C_A1, 0x22_32_D6_76_5B,
    0x60_9F_E1_73_75, 0x6B_A2_71_C4_3C, 0xFA_04_95_EB_D8, 0x6C_71_22_66_38,
    0x18_5B_A2_F6_95, 0x14_CC_31_97_C3, 0xD0_B1_CA_FB_A6, 0xB4_56_A6_BA_79,
];
const LANE_0_AT_200G: u64 = 0x05_D6_B3_C0_8C;
/// The bytes of `UNIQUE` that each flow complements at 800G.
const FLOW_MASKS: [u64; 2] = [0xFF_00_00, 0x00_FF_FF];

/// The bytes M0, M1 and M2 of the markers of the 20 PCS lanes at 100G.
#[rustfmt::skip]
const AT_100G: [u32; 20] = [
    0xC16821, 0x9D718E, 0x594BE8, 0x4D957B, 0xF50709, 0xDD14C2, 0x9A4A26, 0x7B4566, 0xA02476, 0x68C9FB,
    0xFD6C99, 0xB99155, 0x5CB9B2, 0x1AF8BD, 0x83C7CA, 0x3536CD, 0xC4314C, 0xADD6B7, 0x5F662A, 0xC0F0E5,
];

/// Returns the alignment marker of a lane, as that lane carries it.
pub fn of_lane(mode: Mode, lane: usize) -> Bits {
    let unique = match (mode.speed, lane) {
        (Speed::G100, _) => {
            // Every lane starts with the first marker. UALink has no stage that computes the bit-interleaved parity
            // (BIP), so that stays zero.
            let marker = |number: usize| u64::from(AT_100G[if number < 4 { 0 } else { number }].swap_bytes() >> 8);
            let mut bits = Bits::default();
            for marker in (lane..20).step_by(4).map(marker) {
                bits.push(marker | !marker << 32, 64);
            }
            return bits;
        }
        (Speed::G200, 0) => LANE_0_AT_200G,
        (Speed::G800, _) => UNIQUE[lane % 16] ^ FLOW_MASKS[lane / 16],
        _ => UNIQUE[lane],
    };
    let [.., up0, up1, um0, um1, um2] = unique.to_be_bytes();
    let bytes = [0x9A, 0x4A, 0x26, up0, 0x65, 0xB5, 0xD9, up1, um0, um1, um2, !up1, !um0, !um1, !um2];
    let mut bits = Bits::default();
    for byte in bytes {
        bits.push(byte.into(), 8);
    }
    bits
}

/// Returns the number of 257-bit blocks that the markers overwrite in each flow.
pub fn overwritten(mode: Mode) -> usize {
    match mode.speed {
        Speed::G100 => 5,
        Speed::G200 => 4,
        Speed::G400 | Speed::G800 => 8,
    }
}

/// Generates the markers and the pad that start one flow's part of a marker group.
#[derive(Clone)]
pub struct MarkerGenerator {
    /// The state of the pad's generator, x^9 + x^5 + 1, which runs on from one pad to the next.
    prbs: u16,
    /// Which of its two alternating values the pad had last, at 100G.
    odd: bool,
}

impl Default for MarkerGenerator {
    fn default() -> Self {
        Self { prbs: 1, odd: false }
    }
}

impl MarkerGenerator {
    /// Appends the markers of a flow to `out`, in the order that puts each on its own lane. A pad and three zero status
    /// bits fill up their last block.
    pub fn emit(&mut self, mode: Mode, flow: usize, out: &mut Bits) {
        let width = mode.lanes() / mode.flows();
        let encoders = usize::from(mode.encoders);
        let rows = of_lane(mode, 0).len() / 10;
        let mut symbols = vec![0; rows * width];
        for lane in flow * width..(flow + 1) * width {
            of_lane(mode, lane).take_symbols(rows, |row, symbol| {
                let at = mode.locate(lane, row);
                symbols[at.symbol * encoders + at.codeword % encoders] = symbol;
            });
        }
        out.push_symbols(symbols.len(), |index| symbols[index]);
        if mode.speed == Speed::G100 {
            self.odd ^= true;
            return out.push(if self.odd { 0b10100 } else { 0b01011 }, 5);
        }
        for _ in 0..257 * overwritten(mode) - 10 * symbols.len() - 3 {
            out.push((self.prbs >> 8).into(), 1);
            self.prbs = self.prbs << 1 & 0x1FF | (self.prbs >> 8 ^ self.prbs >> 4) & 1;
        }
        out.push(0, 3);
    }
}
