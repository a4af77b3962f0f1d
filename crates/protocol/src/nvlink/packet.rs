//! Packets as typed fields. A packet is a header flit, which an address extension, byte enables and data may follow.

use arbitrary_int::u2;
use bitbybit::bitfield;
use flitwise_base::transaction::{Data, DelayBreakdown, EndpointId, Operator, Sideband};

use crate::SwitchUnit;

pub const FLIT_BYTES: u16 = 16;
/// The largest number of flits in a packet.
pub const MAX_FLITS: u32 = 18;
/// The largest number of data bytes in a packet.
pub const MAX_DATA: u64 = 256;
/// The largest access that can have byte enables, which is what one flit of them covers.
pub const MAX_BYTE_ENABLED: u64 = 128;
/// The target's id lies above this bit of the 64-bit address, and a switch routes on it.
pub const TARGET_SHIFT: u32 = 54;
/// A header holds the address below this bit, and an address extension holds the rest.
pub const EXTENSION_SHIFT: u32 = 50;

// These are the two virtual channels (VCs).
pub const REQUESTS: usize = 0;
pub const RESPONSES: usize = 1;

/// The bits of a request's `code` that hold its operator.
pub const OPERATOR: u8 = 0xF;
/// The bit of a request's `code` that marks an atomic which returns no value.
pub const NO_RETURN: u8 = 0x10;
/// The bit of a request's `code` that marks traffic of the copy engine.
pub const COPY: u8 = 0x20;

/// The command field of a header. It is not an enum, because the compiler would then keep an `Option`'s discriminant in
/// it, and copy transactions in awkward pieces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Command(pub u8);

impl Command {
    /// The command of a packet that carries no transaction.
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
    /// The address of the first byte, with the target's id above it. A response keeps only the byte's offset in its
    /// flit.
    pub address: u64,
    pub len: u16,
    /// The status of a response, or the operator and the flags of a request.
    pub code: u8,
    pub data: Data,
    pub sideband: Sideband,
}

// A transaction is copied at every hop.
const _: () = assert!(size_of::<Transaction>() <= 64);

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

    /// Returns whether the response to this request also confirms the posted writes before it.
    pub fn confirms(&self) -> bool {
        matches!(self.command, Command::WRITE | Command::FLUSH)
            || self.command == Command::ATOMIC && self.code & NO_RETURN != 0
    }

    /// Moves the transaction out of a packet that is no longer needed, and leaves it there without its data.
    #[inline(always)]
    pub fn take(&mut self) -> Self {
        Self { data: self.data.take(), ..*self }
    }

    /// Returns the number of aligned 16 B units that the transaction reads or writes.
    #[inline(always)]
    pub fn units(&self) -> u8 {
        (self.address as u16 % FLIT_BYTES + self.len).div_ceil(FLIT_BYTES) as u8
    }

    #[inline(always)]
    pub fn has_enables(&self) -> bool {
        let whole_flits = (self.address as u16 | self.len).is_multiple_of(FLIT_BYTES);
        self.command.vc() == REQUESTS && (!whole_flits || self.applies(Operator::Masked))
    }

    /// Returns whether a request has this operator.
    #[inline(always)]
    pub fn applies(&self, operator: Operator) -> bool {
        self.code & OPERATOR == operator as u8
    }

    /// Returns the number of flits of byte enables and of data. The second operand of a compare-and-swap takes a flit
    /// of its own.
    #[inline(always)]
    pub fn body_flits(&self) -> u8 {
        if self.code & OPERATOR == 0 && (self.address as u16 | self.len).is_multiple_of(FLIT_BYTES) {
            return if self.command.has_data() { (self.len / FLIT_BYTES) as u8 } else { 0 };
        }
        let second_operand = self.command.vc() == REQUESTS && self.applies(Operator::CompareSwap);
        u8::from(self.has_enables()) + u8::from(second_operand) + if self.command.has_data() { self.units() } else { 0 }
    }

    /// Converts a request to the form that is encoded under `nvlink.ids_in_header`, or back again. The target and the
    /// requester, of ten bits each, change places with address bits 49:30. The header then has the ids, and the
    /// extension has those address bits.
    #[must_use]
    pub fn with_ids_exchanged(mut self) -> Self {
        if self.command != Command::NONE && self.command.vc() == REQUESTS {
            self.exchange_ids();
        }
        self
    }

    fn exchange_ids(&mut self) {
        const ID_MASK: u64 = (1 << 10) - 1;
        let target_difference = (self.address >> TARGET_SHIFT ^ self.address >> 40) & ID_MASK;
        let requester_difference = (u64::from(self.requester) ^ self.address >> 30) & ID_MASK;
        self.address ^= target_difference << TARGET_SHIFT ^ target_difference << 40 ^ requester_difference << 30;
        self.requester ^= requester_difference as EndpointId;
    }

    /// Returns the content of the transaction's address extension under `nvlink.ids_in_header`.
    pub fn extension_without_ids(&self) -> u32 {
        let mut exchanged =
            Self { command: self.command, address: self.address, requester: self.requester, ..Self::NONE };
        exchanged.exchange_ids();
        exchanged.extension()
    }

    /// Returns the content of the transaction's address extension. It is zero for a response, which needs none.
    #[inline(always)]
    pub fn extension(&self) -> u32 {
        match self.command.vc() {
            REQUESTS => ((self.address >> EXTENSION_SHIFT) as u32) << 16 | u32::from(self.requester),
            _ => 0,
        }
    }
}

impl SwitchUnit for Transaction {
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

/// The kind of a header, which tells the data link layer how to treat it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HeaderKind {
    /// The header fills a gap. It takes no flit ID, and names the ID of the next flit.
    Idle = 0,
    /// The packet takes flit IDs, and can be replayed. If it has no transaction, it only returns credits.
    Sequenced = 1,
    /// The header starts a replay, and names the ID of its first flit.
    ReplayStart = 2,
    Reserved = 3,
}

/// These are the conversions that `bitfield` calls. Those that `bitenum` would write cannot be inlined into another
/// crate, and the simulator calls them many times for each packet.
impl HeaderKind {
    #[inline]
    pub const fn new_with_raw_value(bits: u2) -> Self {
        match bits.value() {
            0 => Self::Idle,
            1 => Self::Sequenced,
            2 => Self::ReplayStart,
            _ => Self::Reserved,
        }
    }

    #[inline]
    pub const fn raw_value(self) -> u2 {
        u2::new(self as u8)
    }
}

/// The part of a header that is meant for the other end of the link, and not for the transaction's target.
#[bitfield(u64, default = 0, forbid_overlaps, debug)]
#[derive(PartialEq, Eq)]
#[rustfmt::skip]
pub struct Header {
    /// The number of flits that follow the header in its packet.
    #[bits(0..=7, rw)] following: u8,
    /// The number of credits that the header returns to VC `credit_vc`.
    #[bits(8..=15, rw)] credits: u8,
    /// The ID of the next flit that the header's sender expects to receive.
    #[bits(16..=31, rw)] ack: u16,
    /// The ID of the next flit that the header's sender will send. A sequenced header does not have it.
    #[bits(32..=47, rw)] resume: u16,
    #[bits(48..=55, rw)] credit_vc: u8,
    #[bits(56..=57, rw)] kind: HeaderKind,
    /// Whether the first flit after the header is an address extension.
    #[bit(58, rw)] extended: bool,

    // The last three fields are not sent. At `flit` fidelity they stand for what the CRCs would find.
    #[bit(59, rw)] bad_header: bool,
    #[bit(60, rw)] bad_body: bool,
    /// Whether the header's CRC also covers flits before it.
    #[bit(61, rw)] chained: bool,
}

impl Header {
    #[inline(always)]
    pub fn of(kind: HeaderKind) -> Self {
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

/// A packet on a link. At `wire` fidelity only `flits` and the transaction's sideband are filled in.
pub struct Packet {
    pub header: Header,
    pub transaction: Transaction,
    pub flits: Option<Box<[u128]>>,
}

/// A train of packets that follow one another with no gap. They are delivered together, when the last one's header
/// arrives.
pub type Train = Vec<Packet>;
