//! TL flits on their way between a TL and a DL.

use flitwise_base::support::prefetch;
use flitwise_base::transaction::Sideband;

use crate::ualink::upli::Transfer;

pub const FLIT_BYTES: usize = 64;
pub const HALF_BYTES: usize = 32;

pub type HalfBytes = [u8; HALF_BYTES];

// These are the types of message half-flits (Table 5-4).
pub const NOP_MESSAGE: u8 = 0x00;
pub const CREDITS_RELEASED: u8 = 0x01;
pub const POISON: u8 = 0x20;

/// A TL flit as it is on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WireFlit {
    pub bytes: [u8; FLIT_BYTES],
    /// Bit 0 (M0) is set if the lower half is a message, and bit 1 (M1) if the upper half is.
    pub message_bits: u8,
}

/// A half-flit. Only a message is marked as such. What the others are follows from their position in the stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Half<B = HalfBytes> {
    /// All zeros, or data whose values the run does not carry.
    Blank,
    Bytes(B),
    Message(B),
}

impl Half {
    pub fn message(message_type: u8, first_payload_byte: u8) -> Self {
        let mut bytes = [0; HALF_BYTES];
        bytes[..2].copy_from_slice(&[message_type, first_payload_byte]);
        Self::Message(bytes)
    }
}

/// A train of up to 16 consecutive TL flits, stored so that blank half-flits take no room.
///
/// At `wire` fidelity the half-flits hold everything. At `flit` fidelity they hold only credits and messages, and each
/// request or response is attached, whole, to the flit that would have held its control field.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Train {
    /// The number of half-flits.
    halves: u32,
    /// A bit for each half-flit that has an entry in `contents`.
    filled: u32,
    /// A bit for each half-flit that is a message.
    messages: u32,
    /// Four bits for each flit, which say how many of `transfers` are attached to it.
    attached: u64,
    contents: Vec<HalfBytes>,
    transfers: Vec<Transfer>,
    /// The sidebands of the requests and responses in the control half-flits, in order. Only `wire` fidelity uses them.
    pub sidebands: Vec<Sideband>,
}

impl Train {
    #[inline(always)]
    pub fn push(&mut self, half: Half) {
        debug_assert!(self.halves < u32::BITS, "a train holds at most 16 flits");
        if let Half::Bytes(bytes) | Half::Message(bytes) = half {
            self.contents.push(bytes);
            self.filled |= 1 << self.halves;
            self.messages |= u32::from(matches!(half, Half::Message(_))) << self.halves;
        }
        self.halves += 1;
    }

    /// Attaches a transfer to the flit that is pushed next.
    #[inline(always)]
    pub fn attach(&mut self, transfer: Transfer) -> &mut Transfer {
        self.attached += 1 << (2 * self.halves);
        self.transfers.push_mut(transfer)
    }

    #[inline(always)]
    pub fn push_blank_flits(&mut self, flits: u32) {
        self.halves += 2 * flits;
    }

    /// Appends a flit from the wire. `message_bits` is as in [`WireFlit`].
    pub fn push_bytes(&mut self, flit: &[u8; FLIT_BYTES], message_bits: u8) {
        for (index, &bytes) in flit.as_chunks().0.iter().enumerate() {
            self.push(if message_bits >> index & 1 == 1 { Half::Message(bytes) } else { Half::Bytes(bytes) });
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

    /// Drops the flits and their transfers, and keeps the sidebands.
    #[inline(always)]
    pub fn clear_flits(&mut self) {
        self.halves = 0;
        self.filled = 0;
        self.messages = 0;
        self.attached = 0;
        self.transfers.clear();
        self.contents.clear();
    }

    /// Replaces this train's flits and sidebands with those of `other`, which is left empty.
    #[inline(always)]
    pub fn take_from(&mut self, other: &mut Self) {
        self.clear_flits();
        self.sidebands.clear();
        self.halves = std::mem::take(&mut other.halves);
        if other.filled != 0 || other.attached != 0 {
            self.filled = other.filled;
            self.messages = other.messages;
            self.attached = other.attached;
            self.contents.extend_from_slice(&other.contents);
            self.transfers.append(&mut other.transfers);
            self.sidebands.append(&mut other.sidebands);
            other.clear_flits();
        }
    }

    /// Returns the flits, and drains the transfers that are attached to them.
    #[inline(always)]
    pub fn unload(&mut self) -> (Flits<'_>, impl Iterator<Item = Transfer>) {
        let Self { halves, filled, messages, attached, .. } = *self;
        (Flits { left: halves / 2, filled, messages, attached, contents: &self.contents }, self.transfers.drain(..))
    }

    /// Returns the flits as they go on the wire.
    pub fn emit(&self) -> impl Iterator<Item = WireFlit> {
        let Self { halves, filled, messages, attached, .. } = *self;
        Flits { left: halves / 2, filled, messages, attached, contents: &self.contents }.map(Flit::emit)
    }
}

/// One flit of a train.
#[derive(Clone, Copy)]
pub struct Flit<'a> {
    pub lower: Half<&'a HalfBytes>,
    pub upper: Half<&'a HalfBytes>,
    /// The number of transfers that are attached to the flit.
    pub attached: u8,
}

impl Flit<'_> {
    fn emit(self) -> WireFlit {
        let mut flit = WireFlit { bytes: [0; FLIT_BYTES], message_bits: 0 };
        for (index, half) in [self.lower, self.upper].into_iter().enumerate() {
            if let Half::Bytes(bytes) | Half::Message(bytes) = half {
                flit.bytes.as_chunks_mut().0[index] = *bytes;
            }
            flit.message_bits |= u8::from(matches!(half, Half::Message(_))) << index;
        }
        flit
    }
}

/// An iterator over the flits of a train. Its masks are those of [`Train`], shifted past the flits already taken.
pub struct Flits<'a> {
    left: u32,
    filled: u32,
    messages: u32,
    attached: u64,
    contents: &'a [HalfBytes],
}

impl Flits<'_> {
    /// Skips up to `limit` of the blank flits that come next, and returns how many it skipped.
    #[inline(always)]
    pub fn skip_blank(&mut self, limit: u32) -> u32 {
        // Sixteen flits would shift the masks by their whole width.
        let flits = (self.filled.trailing_zeros() / 2).min(self.left).min(limit).min(15);
        self.left -= flits;
        self.filled >>= 2 * flits;
        self.messages >>= 2 * flits;
        self.attached >>= 4 * flits;
        flits
    }
}

impl<'a> Iterator for Flits<'a> {
    type Item = Flit<'a>;

    #[inline(always)]
    fn next(&mut self) -> Option<Self::Item> {
        self.left = self.left.checked_sub(1)?;
        let Self { filled, messages, attached, .. } = *self;
        self.filled = filled >> 2;
        self.messages = messages >> 2;
        self.attached = attached >> 4;
        let mut half = |bit: u32| match if filled & bit == 0 { None } else { self.contents.split_off_first() } {
            None => Half::Blank,
            Some(bytes) if messages & bit == 0 => Half::Bytes(bytes),
            Some(bytes) => Half::Message(bytes),
        };
        Some(Flit { lower: half(1), upper: half(2), attached: attached as u8 & 0xF })
    }
}
