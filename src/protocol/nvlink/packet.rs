//! Packets as fields: a header flit, then perhaps an address extension, byte enables and data.

use crate::protocol::Unit;
use crate::transaction::{Data, Id, Stamp};

pub const FLIT_BYTES: u16 = 16;
pub const MOST_FLITS: u32 = 18;
pub const MOST_DATA: u64 = 256;
/// One flit of byte enables covers this much.
pub const MOST_PARTIAL: u64 = 128;
/// The target's number is the top of the 64-bit address that a switch routes on.
pub const TARGET_SHIFT: u32 = 54;
/// A header holds the address below this bit, and an extension the rest.
pub const EXTENSION_SHIFT: u32 = 50;

pub const REQUESTS: usize = 0;
pub const RESPONSES: usize = 1;

/// In an atomic's operator field, above the operator, of which 0 adds.
pub const NO_RETURN: u8 = 8;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Command {
    Read = 1,
    PostedWrite = 2,
    Write = 3,
    Atomic = 4,
    PostedAtomic = 5,
    Flush = 6,
    DataResponse = 16,
    Response = 17,
}

impl Command {
    #[inline(always)]
    pub fn vc(self) -> usize {
        self as usize / 16
    }

    #[inline(always)]
    pub fn has_data(self) -> bool {
        !matches!(self, Self::Read | Self::Flush | Self::Response)
    }
}

/// A request or a response.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transaction {
    pub command: Command,
    pub tag: u16,
    pub requester: Id,
    /// Of the first byte, with the target above it. A response keeps only its place in a flit.
    pub address: u64,
    pub len: u16,
    /// A status, or an atomic's operator.
    pub code: u8,
    pub data: Data,
    pub stamp: Stamp,
}

impl Transaction {
    /// The 16 B units that it reads or writes.
    #[inline(always)]
    pub fn units(&self) -> u8 {
        (self.address as u16 % FLIT_BYTES + self.len).div_ceil(FLIT_BYTES) as u8
    }

    #[inline(always)]
    pub fn has_enables(&self) -> bool {
        self.command.vc() == REQUESTS && !(self.address as u16 | self.len).is_multiple_of(FLIT_BYTES)
    }

    /// Its flits of byte enables and of data.
    #[inline(always)]
    pub fn body_flits(&self) -> u8 {
        u8::from(self.has_enables()) + if self.command.has_data() { self.units() } else { 0 }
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

impl Unit for Transaction {
    #[inline(always)]
    fn destination(&self) -> Id {
        if self.command.vc() == REQUESTS { (self.address >> TARGET_SHIFT) as Id } else { self.requester }
    }

    #[inline(always)]
    fn class(&self) -> usize {
        self.command.vc()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    Idle = 0,
    /// It takes flit IDs, and is replayed. One with no transaction only returns credits.
    Sequenced = 1,
    ReplayStart = 2,
}

/// What a header says to the link's other end.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    pub kind: Kind,
    /// Flits after it.
    pub following: u8,
    /// Whether the first of those is an address extension.
    pub extended: bool,
    /// The ID of the next flit that its sender expects.
    pub ack: u16,
    /// Unless sequenced: the ID of the next flit that its sender will send.
    pub resume: u16,
    pub credit_vc: u8,
    pub credits: u8,
}

impl Header {
    #[inline(always)]
    pub fn new(kind: Kind) -> Self {
        Self { kind, following: 0, extended: false, ack: 0, resume: 0, credit_vc: 0, credits: 0 }
    }

    #[inline(always)]
    pub fn flits(&self) -> u16 {
        1 + u16::from(self.following)
    }

    #[inline(always)]
    pub fn bytes(&self) -> u64 {
        u64::from(self.flits() * FLIT_BYTES)
    }
}

/// What the CRCs would find in a packet of fields.
#[derive(Clone, Copy, Debug, Default)]
pub struct Health {
    pub bad_header: bool,
    pub bad_body: bool,
    /// Its header's CRC also covers flits before it.
    pub chained: bool,
}

pub enum Packet {
    Fields(Header, Option<Transaction>, Health),
    Bytes(Box<[u128]>, Stamp),
}

/// Packets that follow one another with no gap. They arrive together, with the last one's header.
pub type Train = Vec<Packet>;
