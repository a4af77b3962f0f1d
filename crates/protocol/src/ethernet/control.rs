//! The link-level control messages: control ordered sets (§5.1.3, §5.2.6.1) and MAC control frames.

use super::frame::seal;

/// Eight bytes that the PCS inserts anywhere, even inside a frame. LLR's sequence numbers have 20 bits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OrderedSet {
    Ack(u32),
    Nack(u32),
    Init(u32),
    InitEcho(u32),
    /// CF_Update: two VCs, each with its 15-bit count of credits freed.
    CreditsFreed([(u8, u16); 2]),
}

pub const ORDERED_SET_BYTES: u16 = 8;
const CONTROL_CHARACTER: u64 = 0x5C;
const O_CODE: u64 = 0x6;

impl OrderedSet {
    pub fn emit(self) -> [u8; 8] {
        let report = |(vc, freed): (u8, u16)| u32::from(vc) << 15 | u32::from(freed);
        // Each set has a type and two 20-bit fields.
        let (kind, first, second) = match self {
            Self::Ack(seq) => (0x01, seq, 0),
            Self::Nack(seq) => (0x02, seq, 0),
            Self::Init(seq) => (0x03, seq, 0),
            Self::InitEcho(seq) => (0x04, seq, 0),
            Self::CreditsFreed([first, second]) => (0x10, report(first), report(second)),
        };
        (CONTROL_CHARACTER << 56 | kind << 48 | u64::from(first) << 28 | O_CODE << 24 | u64::from(second) << 4)
            .to_be_bytes()
    }

    pub fn parse(bytes: [u8; 8]) -> Option<Self> {
        let bits = u64::from_be_bytes(bytes);
        if bits >> 56 != CONTROL_CHARACTER || bits >> 24 & 0xF != O_CODE {
            return None;
        }
        let first = (bits >> 28) as u32 & 0xF_FFFF;
        let second = (bits >> 4) as u32 & 0xF_FFFF;
        match bytes[1] {
            0x01 => Some(Self::Ack(first)),
            0x02 => Some(Self::Nack(first)),
            0x03 => Some(Self::Init(first)),
            0x04 => Some(Self::InitEcho(first)),
            0x10 => {
                Some(Self::CreditsFreed([first, second].map(|report| ((report >> 15) as u8, report as u16 & 0x7FFF))))
            }
            _ => None,
        }
    }
}

/// A 64 B frame that the link partner consumes, and does not forward.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum MacControl {
    /// A PFC pause (IEEE 802.1Qbb). Each priority in `enabled` pauses for its quanta of 512 bit times, or resumes if
    /// they are zero.
    Pause { enabled: u8, quanta: [u16; 8] },
    /// CC_Update (Table 5-22): the 20-bit count of credits consumed on VCs 0 to 15.
    CreditsConsumed(Box<[u32; 16]>),
}

/// The multicast destination, a source address and the EtherType of a MAC control frame.
const ADDRESSES_AND_TYPE: [u8; 14] = [0x01, 0x80, 0xC2, 0, 0, 1, 0x02, 0, 0, 0, 0, 1, 0x88, 0x08];

impl MacControl {
    /// Returns the whole frame, with its pad and FCS.
    pub fn emit(&self) -> Vec<u8> {
        let mut frame = ADDRESSES_AND_TYPE.to_vec();
        match self {
            Self::Pause { enabled, quanta } => {
                frame.extend([0x01, 0x01, 0, *enabled]);
                frame.extend(quanta.map(u16::to_be_bytes).as_flattened());
            }
            Self::CreditsConsumed(counts) => {
                frame.extend([0xFF, 0xFE, 0xFA, 0x7A, 0xCB, 0x01]);
                for &[even, odd] in counts.as_chunks().0 {
                    frame.extend(&(u64::from(even) << 20 | u64::from(odd)).to_be_bytes()[3..]);
                }
            }
        }
        seal(&mut frame);
        frame
    }

    /// Returns `None` if `frame` is not one of these control frames. The FCS is not checked.
    pub fn parse(frame: &[u8]) -> Option<Self> {
        if frame.len() < 64 {
            return None;
        }
        match &frame[12..] {
            [0x88, 0x08, 0x01, 0x01, _, enabled, times @ ..] if frame[..6] == ADDRESSES_AND_TYPE[..6] => {
                let quanta = std::array::from_fn(|class| u16::from_be_bytes(times.as_chunks().0[class]));
                Some(Self::Pause { enabled: *enabled, quanta })
            }
            // A CC_Update may also be addressed to the partner itself, so its destination is not checked.
            [0x88, 0x08, 0xFF, 0xFE, 0xFA, 0x7A, 0xCB, 0x01, counts @ ..] => {
                let pair =
                    |vc: usize| counts[vc / 2 * 5..][..5].iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                let count = |vc: usize| (pair(vc) >> (20 - vc % 2 * 20)) as u32 & 0xF_FFFF;
                Some(Self::CreditsConsumed(Box::new(std::array::from_fn(count))))
            }
            _ => None,
        }
    }
}
