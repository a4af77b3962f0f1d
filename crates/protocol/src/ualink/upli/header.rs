//! The signals of a request (Table 2-2) and of a response (Tables 2-8 and 2-11).
//!
//! The signals are held in the layout of the TL's uncompressed fields, which has room for all of them, so that a header
//! moves as two words. The default of each layout holds its FTYPE, in the top four bits.

use arbitrary_int::prelude::*;
use bitbybit::bitfield;
use flitwise_base::transaction::EndpointId;

use super::{Command, REGION};
use crate::ualink::{Checked, rules};

/// Converts an accelerator's id to the 10-bit field that carries it.
#[inline]
pub fn id_field(id: EndpointId) -> u10 {
    debug_assert!(id < 1 << 10, "accelerator {id} does not fit in a 10-bit id");
    u10::masked_new(id)
}

/// Converts a transaction's tag to the 11-bit field that carries it.
#[inline]
pub fn tag_field(tag: u16) -> u11 {
    debug_assert!(tag < 1 << 11, "tag {tag} does not fit in 11 bits");
    u11::masked_new(tag)
}

/// The header of a request, laid out as an uncompressed request field (Table 5-29).
#[bitfield(u128, default = 0x1000_0000_0000_0000_0000_0000_0000_0000, debug)]
#[derive(PartialEq, Eq)]
#[rustfmt::skip]
pub struct Request {
    #[bits(118..=123, rw)] cmd: u6,
    #[bits(116..=117, rw)] vc: u2,
    #[bits(114..=115, rw)] asi: u2,
    #[bits(103..=113, rw)] tag: u11,
    /// Whether a pool credit paid for the request. Like `cload` and `cway`, it belongs to the TL and is no UPLI signal.
    #[bit(102, rw)] pool: bool,
    #[bits(94..=101, rw)] attr: u8,
    /// The length in 4 B double words, minus one.
    #[bits(88..=93, rw)] len: u6,
    #[bits(80..=87, rw)] metadata: u8,
    /// The address without its low two bits: `ReqAddr[56:2]`.
    #[bits(25..=79, rw)] addr: u55,
    #[bits(15..=24, rw)] source: u10,
    #[bits(5..=14, rw)] destination: u10,
    /// Whether the receiver is to load the address into its address cache, in way `cway`.
    #[bit(4, rw)] cload: bool,
    #[bits(2..=3, rw)] cway: u2,
    /// The number of data beats, minus one.
    #[bits(0..=1, rw)] num_beats: u2,
    // These two span several of the fields above, which a compressed request copies in one piece.
    #[bits(102..=117, rw)] vc_to_pool: u16,
    #[bits(5..=24, rw)] ids: u20,
}

/// The header of a response, laid out as an uncompressed response field (Table 5-30).
#[bitfield(u64, default = 0x2000_0000_0000_0000, debug)]
#[derive(PartialEq, Eq)]
#[rustfmt::skip]
pub struct Response {
    #[bits(58..=59, rw)] vc: u2,
    #[bits(47..=57, rw)] tag: u11,
    #[bit(46, rw)] pool: bool,
    #[bits(44..=45, rw)] num_beats: u2,
    /// The index of the beat that a single-beat read response holds.
    #[bits(42..=43, rw)] offset: u2,
    #[bits(38..=41, rw)] status: u4,
    /// Whether the response travels on the read response channel, and so has data.
    #[bit(37, rw)] read: bool,
    #[bit(36, rw)] last: bool,
    #[bits(26..=35, rw)] source: u10,
    #[bits(16..=25, rw)] destination: u10,
    // This spans several of the fields above, which a compressed response copies in one piece.
    #[bits(46..=59, rw)] vc_to_pool: u14,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Header {
    Request(Request),
    Response(Response),
}

impl Response {
    /// Returns whether the response ends its transaction. LAST has no meaning on a write or on a multi-beat read.
    #[inline]
    pub fn is_final(self) -> bool {
        self.last() || !self.read() || self.num_beats().value() > 0
    }
}

impl Request {
    #[inline]
    pub fn command(self) -> Command {
        Command(self.cmd().value())
    }

    /// Returns the byte address of the first double word.
    #[inline]
    pub fn address(self) -> u64 {
        self.addr().value() << 2
    }

    /// Returns the length in bytes, which is a whole number of double words.
    #[inline]
    pub fn size(self) -> u64 {
        4 * (u64::from(self.len().value()) + 1)
    }

    /// Returns the number of beats that the request's bytes touch. Data never wraps inside a beat.
    #[inline]
    pub fn beats_spanned(self) -> u8 {
        (self.address() % 64 + self.size()).div_ceil(64) as u8
    }

    /// Returns the header of a response to this request that carries only `status`. A failed read still returns every
    /// beat.
    pub fn answer(self, status: u8) -> Response {
        let (read, beats) = match self.command() {
            Command::READ => (true, self.beats_spanned()),
            command => (command == Command::ATOMIC_R || !command.has_data(), 1),
        };
        Response::default()
            .with_vc(self.vc())
            .with_tag(self.tag())
            .with_status(u4::masked_new(status))
            .with_read(read)
            .with_last(read)
            .with_num_beats(u2::masked_new(beats - 1))
            .with_source(self.destination())
            .with_destination(self.source())
    }

    /// Returns whether the TL may compress the request if its address hits in the cache (§5.9.3). Tables 5-31 and 5-32
    /// disagree on bit 2 of the metadata. This model sends by the stricter table and accepts by the other.
    #[inline(always)]
    pub fn is_compressible(self) -> bool {
        let has_default_attr = match self.command() {
            Command::READ => self.attr() == 0xFF,
            Command::WRITE | Command::WRITE_FULL => self.attr() == 0,
            _ => false,
        };
        let address = self.address();
        let size = self.size();
        has_default_attr
            && (address | size).is_multiple_of(64)
            && address % REGION + size <= REGION
            && self.metadata() < 4
    }

    /// Checks the rules of §2.8 on size and alignment. The fields of a message or of a vendor-defined command are not
    /// checked, since the vendor defines them.
    #[inline(always)]
    pub fn check(self) -> Checked {
        let address = self.address();
        let size = self.size();
        let num_beats = self.num_beats().value();
        match self.command() {
            Command::ATOMIC_R | Command::ATOMIC_NR => self.check_atomic(),
            Command::READ | Command::WRITE | Command::WRITE_FULL if address % REGION + size > REGION => {
                Err(rules::REGION.violation("ReqAddr", address))
            }
            Command::WRITE_FULL if !(address | size).is_multiple_of(64) => {
                Err(rules::WRITE_FULL.violation("ReqAddr", address))
            }
            Command::READ if num_beats != 0 => Err(rules::NUM_BEATS.violation("ReqNumBeats", num_beats).expected(0u8)),
            Command::WRITE | Command::WRITE_FULL if num_beats + 1 != self.beats_spanned() => {
                Err(rules::NUM_BEATS.violation("ReqNumBeats", num_beats).expected(self.beats_spanned() - 1))
            }
            _ => Ok(()),
        }
    }

    #[cold]
    fn check_atomic(self) -> Checked {
        // Bits 3:2 of ReqAttr are OpSize.
        let element = match self.attr() >> 2 & 3 {
            0 => 4,
            1 => 8,
            2 => 2,
            _ => 1,
        };
        let one_operand = self.beats_spanned() == 1 && (self.address() | self.size()).is_multiple_of(element);
        let two_operands = self.size() == 64 && self.address().is_multiple_of(32);
        if self.num_beats().value() == 0 && (one_operand || two_operands) {
            return Ok(());
        }
        Err(rules::ATOMIC.violation("ReqAddr", self.address()))
    }
}
