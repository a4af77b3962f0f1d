//! Packets as fields: a header flit, then perhaps an address extension, byte enables and data.

use bitbybit::{bitenum, bitfield};

use crate::Unit;
use crate::peer::{self, OnWire};
use flitwise_base::transaction::{Data, DelayBreakdown, EndpointId, Operator, Sideband};

pub const FLIT_BYTES: u16 = 16;
pub const MAX_FLITS: u32 = 18;
pub const MAX_DATA: u64 = 256;
/// One flit of byte enables covers this much.
pub const MAX_PARTIAL: u64 = 128;
/// The target's number is the top of the 64-bit address that a switch routes on.
pub const TARGET_SHIFT: u32 = 54;
/// A header holds the address below this bit, and an extension the rest.
pub const EXTENSION_SHIFT: u32 = 50;

pub const REQUESTS: usize = 0;
pub const RESPONSES: usize = 1;

/// The bits of a request's `code`: its operator; that an atomic returns nothing; that it comes from the copy engine.
pub const OPERATOR: u8 = 0xF;
pub const NO_RETURN: u8 = 0x10;
pub const COPY: u8 = 0x20;

/// Not an enum: the compiler would hide an `Option`'s tag in it, and then copy transactions in odd pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command(pub u8);

impl Command {
    /// Of a packet with no transaction.
    pub const NONE: Self = Self(0);
    pub const READ: Self = Self(1);
    pub const POSTED_WRITE: Self = Self(2);
    pub const WRITE: Self = Self(3);
    pub const ATOMIC: Self = Self(4);
    pub const POSTED_ATOMIC: Self = Self(5);
    pub const FLUSH: Self = Self(6);
    pub const DATA_RESPONSE: Self = Self(16);
    pub const RESPONSE: Self = Self(17);

    pub fn is_known(self) -> bool {
        matches!(self.0, 0..=6 | 16 | 17)
    }

    #[inline(always)]
    pub fn vc(self) -> usize {
        usize::from(self.0 >> 4 & 1)
    }

    #[inline(always)]
    pub fn has_data(self) -> bool {
        matches!(self.0, 2..=5 | 16)
    }
}

/// A request or a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub command: Command,
    pub tag: u16,
    pub requester: EndpointId,
    /// Of the first byte, with the target above it. A response keeps only its place in a flit.
    pub address: u64,
    pub len: u16,
    /// A status, or a request's operator and flags.
    pub code: u8,
    pub data: Data,
    pub sideband: Sideband,
}

impl Transaction {
    pub const NONE: Self = Self {
        command: Command::NONE,
        tag: 0,
        requester: 0,
        address: 0,
        len: 0,
        code: 0,
        data: None,
        sideband: Sideband::BLANK,
    };

    /// Whether its response also answers for the posted writes before it.
    pub fn confirms(&self) -> bool {
        matches!(self.command, Command::WRITE | Command::FLUSH)
            || self.command == Command::ATOMIC && self.code & NO_RETURN != 0
    }

    /// Moves it out of a packet that is done with.
    #[inline(always)]
    pub fn take(&mut self) -> Self {
        Self { data: self.data.take(), ..*self }
    }

    /// The 16 B units that it reads or writes.
    #[inline(always)]
    pub fn units(&self) -> u8 {
        (self.address as u16 % FLIT_BYTES + self.len).div_ceil(FLIT_BYTES) as u8
    }

    #[inline(always)]
    pub fn has_enables(&self) -> bool {
        let whole_flits = (self.address as u16 | self.len).is_multiple_of(FLIT_BYTES);
        self.command.vc() == REQUESTS && (!whole_flits || self.applies(Operator::Masked))
    }

    /// Of a request.
    #[inline(always)]
    pub fn applies(&self, operator: Operator) -> bool {
        self.code & OPERATOR == operator as u8
    }

    /// Its flits of byte enables and of data. The second operand of a compare-and-swap has one of its own.
    #[inline(always)]
    pub fn body_flits(&self) -> u8 {
        if self.code & OPERATOR == 0 && (self.address as u16 | self.len).is_multiple_of(FLIT_BYTES) {
            return if self.command.has_data() { (self.len / FLIT_BYTES) as u8 } else { 0 };
        }
        let second_operand = self.command.vc() == REQUESTS && self.applies(Operator::CompareSwap);
        u8::from(self.has_enables()) + u8::from(second_operand) + if self.command.has_data() { self.units() } else { 0 }
    }

    /// Turns a request into what is encoded under `nvlink.ids_in_header`, and back. The target and the requester, of ten
    /// bits each, change places with address bits 49:30, so the header has the former and the extension the latter.
    #[must_use]
    pub fn with_ids_exchanged(mut self) -> Self {
        if self.command != Command::NONE && self.command.vc() == REQUESTS {
            (self.address, self.requester) = exchange_ids(self.address, self.requester);
        }
        self
    }

    /// What an address extension says for it once its IDs have been exchanged.
    pub fn extension_without_ids(&self) -> u32 {
        let (address, requester) = exchange_ids(self.address, self.requester);
        Self { command: self.command, address, requester, ..Self::NONE }.extension()
    }

    /// What an address extension says for it. A response needs none.
    #[inline(always)]
    pub fn extension(&self) -> u32 {
        match self.command.vc() {
            REQUESTS => ((self.address >> EXTENSION_SHIFT) as u32) << 16 | u32::from(self.requester),
            _ => 0,
        }
    }
}

fn exchange_ids(address: u64, requester: EndpointId) -> (u64, EndpointId) {
    const ID_MASK: u64 = (1 << 10) - 1;
    let target_difference = (address >> TARGET_SHIFT ^ address >> 40) & ID_MASK;
    let requester_difference = (u64::from(requester) ^ address >> 30) & ID_MASK;
    let address = address ^ target_difference << TARGET_SHIFT ^ target_difference << 40 ^ requester_difference << 30;
    (address, requester ^ requester_difference as EndpointId)
}

impl Unit for Transaction {
    #[inline(always)]
    fn destination(&self) -> EndpointId {
        if self.command.vc() == REQUESTS { (self.address >> TARGET_SHIFT) as EndpointId } else { self.requester }
    }

    #[inline(always)]
    fn class(&self) -> usize {
        self.command.vc()
    }

    #[inline(always)]
    fn size(&self) -> u32 {
        u32::from(FLIT_BYTES) * (1 + u32::from(self.body_flits()))
    }

    #[inline(always)]
    fn pass(&mut self, hop: DelayBreakdown) {
        self.sideband = self.sideband.after(hop);
    }

    fn sidebands(&self) -> Vec<Sideband> {
        vec![self.sideband]
    }
}

#[bitenum(u2, exhaustive = true)]
#[derive(Debug, PartialEq, Eq)]
pub enum Kind {
    Idle = 0,
    /// It takes flit IDs, and is replayed. One with no transaction only returns credits.
    Sequenced = 1,
    ReplayStart = 2,
    Reserved = 3,
}

/// What a header says to the link's other end.
#[bitfield(u64, default = 0, forbid_overlaps, debug)]
#[derive(PartialEq, Eq)]
#[rustfmt::skip]
pub struct Header {
    /// Flits after it.
    #[bits(0..=7, rw)] following: u8,
    #[bits(8..=15, rw)] credits: u8,
    /// The ID of the next flit that its sender expects.
    #[bits(16..=31, rw)] ack: u16,
    /// Unless sequenced: the ID of the next flit that its sender will send.
    #[bits(32..=47, rw)] resume: u16,
    #[bits(48..=55, rw)] credit_vc: u8,
    #[bits(56..=57, rw)] kind: Kind,
    /// Whether the first flit after it is an address extension.
    #[bit(58, rw)] extended: bool,

    // Not sent: what the CRCs would find, at `flit`.
    #[bit(59, rw)] bad_header: bool,
    #[bit(60, rw)] bad_body: bool,
    /// Its CRC also covers flits before it.
    #[bit(61, rw)] chained: bool,
}

impl Header {
    #[inline(always)]
    pub fn of(kind: Kind) -> Self {
        Self::default().with_kind(kind)
    }

    #[inline(always)]
    pub fn flits(&self) -> u16 {
        1 + u16::from(self.following())
    }

    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        u64::from(self.flits() * FLIT_BYTES)
    }
}

/// At `wire` only its flits and its stamp are filled in.
pub struct Packet {
    pub header: Header,
    pub transaction: Transaction,
    pub flits: Option<Box<[u128]>>,
}

/// Packets that follow one another with no gap. They arrive together, with the last one's header.
pub type Train = Vec<Packet>;

impl OnWire for Train {
    fn units(&self) -> Vec<Option<peer::Unit>> {
        let unit = |flits: &[u128]| {
            let has_payload = super::encoding::command(flits[0]) != Command::NONE;
            Some(peer::Unit::new(flits.iter().flat_map(|flit| flit.to_be_bytes()).collect(), has_payload))
        };
        self.iter().filter_map(|packet| packet.flits.as_deref()).map(unit).collect()
    }

    /// One whole packet.
    fn of_bytes(bytes: &[u8]) -> Self {
        let flits = Some(bytes.as_chunks().0.iter().copied().map(u128::from_be_bytes).collect());
        vec![Packet { header: Header::default(), transaction: Transaction::NONE, flits }]
    }
}
