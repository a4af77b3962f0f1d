//! Frames, from the destination address to the FCS (IEEE 802.3 clauses 3 and 4).

use std::sync::Arc;

use crate::protocol::Unit;
use crate::transaction::{Id, Stamp};

pub const MIN_FRAME: u16 = 64;
pub const PREAMBLE: u16 = 8;
/// The preamble and the average gap between frames.
pub const WIRE_EXTRA: u16 = PREAMBLE + 12;
const FCS: usize = 4;

/// What the link layer must know of the protocol above it.
pub trait Framing: Copy + Send {
    /// A frame's contents at `flit` fidelity.
    type Fields: Clone + Send;

    /// The destination and the class of a frame, from its bytes.
    fn route(self, frame: &[u8]) -> Option<(Id, u8)>;
}

#[derive(Clone)]
pub struct Frame<F> {
    pub destination: Id,
    /// Its priority, or link VC.
    pub class: u8,
    pub len: u16,
    /// A cut-through switch found it bad after it had begun to leave.
    pub poisoned: bool,
    pub body: Body<F>,
}

#[derive(Clone)]
pub enum Body<F> {
    Fields(F),
    Bytes(Arc<Octets>),
}

#[derive(Clone)]
pub struct Octets {
    pub bytes: Vec<u8>,
    /// Of the transactions inside, in order.
    pub stamps: Vec<Stamp>,
}

impl<F: Send> Unit for Frame<F> {
    #[inline]
    fn destination(&self) -> Id {
        self.destination
    }

    #[inline]
    fn class(&self) -> usize {
        self.class.into()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fcs {
    Good,
    /// The inverse of the right value: bad, but no fault of this link.
    Poisoned,
    Bad,
}

/// Pads a frame to the least length and appends its FCS.
pub fn seal(frame: &mut Vec<u8>) {
    frame.resize(frame.len().max(usize::from(MIN_FRAME) - FCS), 0);
    frame.extend(crc32fast::hash(frame).to_le_bytes());
}

pub fn check(frame: &[u8]) -> Fcs {
    match frame.split_last_chunk().map(|(covered, fcs)| crc32fast::hash(covered) ^ u32::from_le_bytes(*fcs)) {
        Some(0) => Fcs::Good,
        Some(u32::MAX) => Fcs::Poisoned,
        _ => Fcs::Bad,
    }
}

impl<F> Frame<F> {
    pub fn poison(&mut self) {
        self.poisoned = true;
        if let Body::Bytes(octets) = &mut self.body
            && let Some((covered, fcs)) = Arc::make_mut(octets).bytes.split_last_chunk_mut()
        {
            *fcs = (!crc32fast::hash(covered)).to_le_bytes();
        }
    }
}

/// The preamble as the MII sees it. A frame that LLR protects carries its number there (§5.1.1.1).
pub fn preamble(seq: Option<u32>) -> [u8; 8] {
    match seq {
        Some(seq) => [0xFB, ((seq >> 16) as u8) << 4 | 0x7, (seq >> 8) as u8, seq as u8, 0x55, 0x55, 0x55, 0xD5],
        None => [0xFB, 0x55, 0x55, 0x55, 0x55, 0x55, 0x55, 0xD5],
    }
}

pub fn seq_in(preamble: [u8; 8]) -> Option<u32> {
    (preamble[1] & 0xF == 0x7).then(|| u32::from_be_bytes([0, preamble[1] >> 4, preamble[2], preamble[3]]))
}
