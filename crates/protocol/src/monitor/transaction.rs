//! A request or a response, the same for every protocol.

use std::fmt;

use flitwise_base::transaction::{Access, Data, Op, Operator};

/// What a [`Transaction`] does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Kind {
    /// A load.
    Read,
    /// A store.
    Write,
    /// An atomic that returns the old value.
    Atomic,
    /// An atomic that returns nothing.
    AtomicNoReturn,
    /// A message, or the one that ends a write with immediate.
    Message,
    /// NVLink's request to confirm posted writes.
    Flush,
    /// A command that UALink leaves to vendors.
    Vendor,
    /// A response with data.
    ReadResponse,
    /// A response with none.
    WriteResponse,
}

impl Kind {
    pub(crate) fn of(op: Op) -> Self {
        match op {
            Op::Read => Self::Read,
            Op::Write => Self::Write,
            Op::Atomic => Self::Atomic,
            Op::AtomicNoReturn => Self::AtomicNoReturn,
            Op::Message | Op::WriteImmediate => Self::Message,
            Op::Flush | Op::Fence | Op::Quiet => Self::Flush,
        }
    }

    /// As `decode` prints it.
    pub fn name(self) -> &'static str {
        let names = [
            "read",
            "write",
            "atomic",
            "atomic-no-return",
            "message",
            "flush",
            "vendor",
            "read-response",
            "write-response",
        ];
        names[self as usize]
    }
}

/// A whole request or response. What the wire leaves out, or the stream has not shown, is `None`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transaction {
    /// What it does.
    pub kind: Kind,
    /// The accelerator that sent it.
    pub source: Option<u16>,
    /// The accelerator that it is for.
    pub destination: Option<u16>,
    /// What pairs a request with its response.
    pub tag: u32,
    /// Of a request's first byte.
    pub address: Option<u64>,
    /// The bytes of memory that a request is about, or those that a response brings.
    pub size: usize,
    /// An atomic's, if it is one of ours.
    pub operator: Option<&'static str>,
    /// A response's, in its protocol's code. Zero is success.
    pub status: Option<u8>,
    /// Whether any of its data is marked as bad.
    pub poisoned: bool,
    /// A request's operands, or what a response brings: on UALink and ETH-X, whole beats.
    pub data: Vec<u8>,
    /// For a write with holes, whether each byte is written.
    pub enables: Option<Vec<bool>>,
}

impl Transaction {
    pub(crate) fn request(
        &Access { op, operator, source, target, tag, address, len, .. }: &Access,
        data: Data,
    ) -> Self {
        let kind = Kind::of(op);
        let mut data = data.map(Vec::from).unwrap_or_default();
        let mask = (operator == Operator::Masked).then(|| data.split_off(data.len() / 2));
        Self {
            kind,
            source: Some(source),
            destination: Some(target),
            tag: tag.into(),
            address: Some(address),
            size: len.into(),
            operator: matches!(kind, Kind::Atomic | Kind::AtomicNoReturn).then(|| operator.name()),
            status: None,
            poisoned: false,
            data,
            enables: mask.map(|mask| mask.iter().map(|&byte| byte != 0).collect()),
        }
    }

    /// `ends` are its source and its destination.
    pub(crate) fn response(
        [source, destination]: [Option<u16>; 2],
        tag: u32,
        status: u8,
        data: Option<Vec<u8>>,
    ) -> Self {
        let (kind, data) = data.map_or((Kind::WriteResponse, Vec::new()), |data| (Kind::ReadResponse, data));
        let (address, operator, poisoned, enables) = Default::default();
        let (size, status) = (data.len(), Some(status));
        Self { kind, source, destination, tag, address, size, operator, status, poisoned, data, enables }
    }
}

/// Writes byte enables as a row of ones and zeros.
pub fn enable_bits(enables: &[bool]) -> String {
    enables.iter().map(|&enabled| if enabled { '1' } else { '0' }).collect()
}

impl fmt::Display for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.kind.name())?;
        self.operator.iter().try_for_each(|operator| write!(f, " ({operator})"))?;
        self.source.iter().try_for_each(|id| write!(f, " from {id}"))?;
        self.destination.iter().try_for_each(|id| write!(f, " to {id}"))?;
        write!(f, ", tag {}, {} B", self.tag, self.size)?;
        self.address.iter().try_for_each(|address| write!(f, " at {address:#x}"))?;
        self.status.iter().try_for_each(|status| write!(f, ", status {status}"))?;
        self.enables.iter().try_for_each(|enables| write!(f, ", enables {}", enable_bits(enables)))?;
        f.write_str(if self.poisoned { ", poisoned" } else { "" })
    }
}

/// Describes a response that a link partner has received from `source`.
pub fn received_response(source: u16, destination: u16, tag: u16, status: u8, data: Data) -> Transaction {
    Transaction::response([Some(source), Some(destination)], tag.into(), status, data.map(Vec::from))
}
