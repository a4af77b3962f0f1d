//! TL flits on their way between a TL and a DL.

use crate::ualink::upli::Transfer;
use flitwise_base::support::prefetch;
use flitwise_base::transaction::Sideband;

pub const FLIT_BYTES: usize = 64;
pub const HALF_BYTES: usize = 32;

pub type HalfBytes = [u8; HALF_BYTES];

// Message types (Table 5-4).
pub const NOP_MESSAGE: u8 = 0x00;
pub const CREDITS_RELEASED: u8 = 0x01;
pub const POISON: u8 = 0x20;

/// A half-flit. Only a message says what it is; the others are known by their position.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half<B = HalfBytes> {
    /// Zeros, or data whose values do not matter.
    Blank,
    Bytes(B),
    Message(B),
}

impl Half {
    pub fn message(kind: u8, first_payload_byte: u8) -> Self {
        let mut bytes = [0; HALF_BYTES];
        bytes[..2].copy_from_slice(&[kind, first_payload_byte]);
        Self::Message(bytes)
    }
}

/// Up to 16 consecutive flits. Blank half-flits take no room.
///
/// At `wire` the half-flits say everything. At `flit` they hold only credits and messages: each request
/// and response travels whole beside the control half-flit that would have held its field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Train {
    halves: u32,
    /// A bit for each half-flit that has bytes, and for each that is a message.
    filled: u32,
    messages: u32,
    /// Four bits for each flit: how many of `transfers` belong to it.
    beside: u64,
    contents: Vec<HalfBytes>,
    transfers: Vec<Transfer>,
    /// At `wire`, those of the requests and responses in the control half-flits, in order.
    pub sidebands: Vec<Sideband>,
}

impl Train {
    #[inline(always)]
    pub fn push(&mut self, half: Half) {
        if let Half::Bytes(bytes) | Half::Message(bytes) = half {
            self.contents.push(bytes);
            self.filled |= 1 << self.halves;
            self.messages |= u32::from(matches!(half, Half::Message(_))) << self.halves;
        }
        self.halves += 1;
    }

    /// Sends a transfer beside the next flit.
    #[inline(always)]
    pub fn attach(&mut self, transfer: Transfer) -> &mut Transfer {
        self.beside += 1 << (2 * self.halves);
        self.transfers.push_mut(transfer)
    }

    #[inline(always)]
    pub fn push_blank_flits(&mut self, flits: u32) {
        self.halves += 2 * flits;
    }

    /// Appends a flit from the wire, with its two message bits, M0 the lower.
    pub fn push_bytes(&mut self, flit: &[u8; FLIT_BYTES], message_bits: u8) {
        for (place, &bytes) in flit.as_chunks().0.iter().enumerate() {
            self.push(if message_bits >> place & 1 == 1 { Half::Message(bytes) } else { Half::Bytes(bytes) });
        }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch::start::<5, _>(&self.transfers);
        prefetch::start::<1, _>(&self.contents);
    }

    #[inline(always)]
    pub fn is_empty(&self) -> bool {
        self.halves == 0
    }

    /// Drops the flits and keeps the stamps.
    #[inline(always)]
    pub fn clear_flits(&mut self) {
        (self.halves, self.filled, self.messages, self.beside) = (0, 0, 0, 0);
        self.transfers.clear();
        self.contents.clear();
    }

    /// Drops its own flits and stamps, and takes those of `other`.
    #[inline(always)]
    pub fn take_from(&mut self, other: &mut Self) {
        self.clear_flits();
        self.sidebands.clear();
        self.halves = std::mem::take(&mut other.halves);
        if other.filled != 0 || other.beside != 0 {
            (self.filled, self.messages, self.beside) = (other.filled, other.messages, other.beside);
            self.contents.extend_from_slice(&other.contents);
            self.transfers.append(&mut other.transfers);
            self.sidebands.append(&mut other.sidebands);
            other.clear_flits();
        }
    }

    /// The flits, and the transfers that travel beside them.
    #[inline(always)]
    pub fn unload(&mut self) -> (Flits<'_>, impl Iterator<Item = Transfer>) {
        let Self { halves, filled, messages, beside, .. } = *self;
        (Flits { left: halves / 2, filled, messages, beside, contents: &self.contents }, self.transfers.drain(..))
    }

    /// The flits as they go on the wire, each with its message bits.
    pub fn emit(&self) -> impl Iterator<Item = ([u8; FLIT_BYTES], u8)> {
        let Self { halves, filled, messages, beside, .. } = *self;
        Flits { left: halves / 2, filled, messages, beside, contents: &self.contents }.map(
            |Flit { lower, upper, .. }| {
                let (mut flit, mut message_bits) = ([0; FLIT_BYTES], 0);
                for (place, half) in [lower, upper].into_iter().enumerate() {
                    if let Half::Bytes(bytes) | Half::Message(bytes) = half {
                        flit.as_chunks_mut().0[place] = *bytes;
                    }
                    message_bits |= u8::from(matches!(half, Half::Message(_))) << place;
                }
                (flit, message_bits)
            },
        )
    }
}

#[derive(Clone, Copy)]
pub struct Flit<'a> {
    pub lower: Half<&'a HalfBytes>,
    pub upper: Half<&'a HalfBytes>,
    /// Transfers that travel beside it.
    pub beside: u8,
}

pub struct Flits<'a> {
    left: u32,
    filled: u32,
    messages: u32,
    beside: u64,
    contents: &'a [HalfBytes],
}

impl Flits<'_> {
    /// Passes over the blank flits that come next, up to `most`, and says how many there were.
    #[inline(always)]
    pub fn skip_blank(&mut self, most: u32) -> u32 {
        let flits = (self.filled.trailing_zeros() / 2).min(self.left).min(most).min(15);
        (self.left, self.filled, self.messages) =
            (self.left - flits, self.filled >> (2 * flits), self.messages >> (2 * flits));
        self.beside >>= 4 * flits;
        flits
    }
}

impl<'a> Iterator for Flits<'a> {
    type Item = Flit<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let Self { filled, messages, beside, .. } = *self;
        (self.filled, self.messages, self.beside) = (filled >> 2, messages >> 2, beside >> 4);
        let mut half = |bit: u32| match if filled & bit == 0 { None } else { self.contents.split_off_first() } {
            None => Half::Blank,
            Some(bytes) if messages & bit == 0 => Half::Bytes(bytes),
            Some(bytes) => Half::Message(bytes),
        };
        Some(Flit { lower: half(1), upper: half(2), beside: beside as u8 & 0xF })
    }
}
