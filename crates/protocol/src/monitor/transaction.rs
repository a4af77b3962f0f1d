//! A decoded request or response, in a form that is the same for every protocol.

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
    /// A message, or the notification that ends a write with immediate data.
    Message,
    /// NVLink's request to confirm posted writes.
    Flush,
    /// A command that UALink leaves to vendors.
    Vendor,
    /// A response with data.
    ReadResponse,
    /// A response without data.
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

    /// Returns the name that `decode` prints.
    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Atomic => "atomic",
            Self::AtomicNoReturn => "atomic-no-return",
            Self::Message => "message",
            Self::Flush => "flush",
            Self::Vendor => "vendor",
            Self::ReadResponse => "read-response",
            Self::WriteResponse => "write-response",
        }
    }
}

/// A whole request or response. A field is `None` if the wire format leaves it out, or the stream has not shown it.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Transaction {
    /// What the transaction does.
    pub kind: Kind,
    /// The accelerator that sent the transaction.
    pub source: Option<u16>,
    /// The accelerator that the transaction is sent to.
    pub destination: Option<u16>,
    /// The number that pairs a request with its response.
    pub tag: u32,
    /// The address of a request's first byte.
    pub address: Option<u64>,
    /// The number of bytes that a request accesses, or that a response carries.
    pub size: usize,
    /// The operator of an atomic, if it is one that flitwise models.
    pub operator: Option<&'static str>,
    /// The status of a response, in its protocol's encoding. Zero is success.
    pub status: Option<u8>,
    /// Whether any of the data is marked as bad.
    pub poisoned: bool,
    /// The operands of a request, or the data of a response. On UALink and ETH-X a response has whole beats.
    pub data: Vec<u8>,
    /// The byte enables of a partial write: whether each byte is written.
    pub enables: Option<Vec<bool>>,
}

impl Transaction {
    /// Describes a request. The `data` of a partial write is its values, followed by a mask of the same length.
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

    /// Describes a response, which is a read response if it has `data`.
    pub(crate) fn response(
        [source, destination]: [Option<u16>; 2],
        tag: u32,
        status: u8,
        data: Option<Vec<u8>>,
    ) -> Self {
        let kind = if data.is_some() { Kind::ReadResponse } else { Kind::WriteResponse };
        let data = data.unwrap_or_default();
        Self {
            kind,
            source,
            destination,
            tag,
            address: None,
            size: data.len(),
            operator: None,
            status: Some(status),
            poisoned: false,
            data,
            enables: None,
        }
    }
}

/// Writes byte enables as a row of ones and zeros.
pub fn enable_bits(enables: &[bool]) -> String {
    enables.iter().map(|&enabled| if enabled { '1' } else { '0' }).collect()
}

impl fmt::Display for Transaction {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(self.kind.name())?;
        if let Some(operator) = self.operator {
            write!(f, " ({operator})")?;
        }
        if let Some(source) = self.source {
            write!(f, " from {source}")?;
        }
        if let Some(destination) = self.destination {
            write!(f, " to {destination}")?;
        }
        write!(f, ", tag {}, {} B", self.tag, self.size)?;
        if let Some(address) = self.address {
            write!(f, " at {address:#x}")?;
        }
        if let Some(status) = self.status {
            write!(f, ", status {status}")?;
        }
        if let Some(enables) = &self.enables {
            write!(f, ", enables {}", enable_bits(enables))?;
        }
        if self.poisoned {
            f.write_str(", poisoned")?;
        }
        Ok(())
    }
}

/// Describes a response that a link partner has received from `source`.
pub fn received_response(source: u16, destination: u16, tag: u16, status: u8, data: Data) -> Transaction {
    Transaction::response([Some(source), Some(destination)], tag.into(), status, data.map(Vec::from))
}
