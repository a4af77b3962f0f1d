//! The requests and responses that every fabric carries, and the drivers whose operations become them.
//!
//! An *operation* is what a workload asks for, of any size. An accelerator segments it into *transactions*, each of
//! which is one request and, unless it is posted, one response.

mod driver;
mod endpoint;
mod folding;
mod memory;
mod operator;
mod reduction;
mod sideband;
mod steady;

use serde::Serialize;

pub use self::driver::{Driver, DriverCapabilities, Idle, IssueMode, Issued, MemoryRole, Operation, Signal};
pub use self::endpoint::{EndpointId, MAX_ACCELERATORS};
pub use self::folding::{Folding, GroupLinks, Role};
pub use self::memory::{Memory, pattern};
pub use self::operator::{Operator, mask_of};
pub use self::reduction::{DataType, Groups, Reduction, integer};
pub use self::sideband::{DelayBreakdown, Sideband};
pub use self::steady::{Pacing, SteadyTraffic};

/// The data of a transaction, which is present only where values matter. Any second operand follows the first.
pub type Data = Option<Box<[u8]>>;

/// The type of an operation or of a transaction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    Write,
    /// An atomic applies its operator, element by element, and returns the old value.
    Atomic,
    AtomicNoReturn,
    /// A message is a few bytes for the target's cores. It lands in memory as a write does.
    Message,
    /// As an operation, this is a write and then, once the write has completed, a message of four bytes. As a
    /// transaction, it is that message.
    WriteImmediate,
    Read,
    /// A flush is answered once the posted writes before it are done. It is never an operation.
    #[serde(skip)]
    Flush,
    /// A fence waits until no later write of its engine could overtake an earlier one to the same target. It is never a
    /// transaction.
    #[serde(skip)]
    Fence,
    /// A quiet waits until all earlier operations have completed. It is never a transaction.
    #[serde(skip)]
    Quiet,
}

/// The part of an accelerator that an operation comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    /// The compute cores, which issue loads, stores and atomics.
    #[default]
    Cores,
    /// The copy (DMA) engine.
    Copy,
    /// The source of doorbells and messages.
    Control,
    /// The source of accesses to another device's 32-bit registers.
    Management,
}

/// The number of engines, for tables that have an entry for each.
pub const ENGINES: usize = Engine::Management as usize + 1;

/// The size in bytes of the message that ends a write with immediate.
pub const IMMEDIATE_BYTES: u64 = 4;

impl Op {
    #[inline(always)]
    pub fn sends_data(self) -> bool {
        matches!(self, Self::Write | Self::Atomic | Self::AtomicNoReturn | Self::Message | Self::WriteImmediate)
    }

    #[inline(always)]
    pub fn is_fence(self) -> bool {
        matches!(self, Self::Fence | Self::Quiet)
    }

    /// Returns the payload of an operation of `size` bytes, which for a write with immediate includes the immediate.
    #[inline]
    pub fn payload(self, size: u64) -> u64 {
        if self == Self::WriteImmediate { size + IMMEDIATE_BYTES } else { size }
    }

    pub fn returns_data(self) -> bool {
        matches!(self, Self::Read | Self::Atomic)
    }
}

/// How a transaction ended. The values are UALink's status codes, except for the last two, which are never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Okay = 0x0,
    TargetAbort = 0x2,
    DecodeError = 0x3,
    ProtectionViolation = 0x6,
    Timeout = 0x8,
    /// The transaction's data came back marked as bad.
    Poisoned = 0x10,
    /// The transaction's link is down, or its connection has failed.
    Unreachable = 0x11,
}

impl Status {
    /// Every status but `Okay`, each with the name that it has in a result.
    pub const FAILURES: [(Self, &str); 6] = [
        (Self::TargetAbort, "target_abort"),
        (Self::DecodeError, "decode_error"),
        (Self::ProtectionViolation, "protection_violation"),
        (Self::Timeout, "timeout"),
        (Self::Poisoned, "poisoned"),
        (Self::Unreachable, "unreachable"),
    ];

    /// Returns the status that a code on the wire stands for, if it is defined.
    #[inline]
    pub fn from_code(code: u8) -> Option<Self> {
        match code {
            0x0 => Some(Self::Okay),
            0x2 => Some(Self::TargetAbort),
            0x3 => Some(Self::DecodeError),
            0x6 => Some(Self::ProtectionViolation),
            0x8 => Some(Self::Timeout),
            _ => None,
        }
    }
}

/// The header of a request: who does what to which bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub op: Op,
    pub operator: Operator,
    pub source: EndpointId,
    pub target: EndpointId,
    pub tag: u16,
    /// The fabric's virtual channel. The source's stack chooses it, and the target hands it back with the response.
    pub vc: u8,
    pub address: u64,
    pub len: u16,
    /// The engine that issued the request. The target knows it only if the fabric carries it.
    pub engine: Engine,
    /// The port of its stack by which the request leaves or arrives. A stack may choose by a policy of its own instead.
    pub port: u8,
    /// Whether the request is a write that gets no response.
    pub posted: bool,
    /// Whether a timeline is to show the request's path. Only its source knows this.
    pub traced: bool,
}

impl Access {
    /// Makes a request from the cores, on the first port and virtual channel, that is to be answered.
    #[inline(always)]
    pub fn new(op: Op, source: EndpointId, target: EndpointId, tag: u16, address: u64, len: u16) -> Self {
        Self {
            op,
            operator: Operator::default(),
            source,
            target,
            tag,
            vc: 0,
            address,
            len,
            engine: Engine::Cores,
            port: 0,
            posted: false,
            traced: false,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    pub access: Access,
    pub data: Data,
    pub sideband: Sideband,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Response {
    pub tag: u16,
    pub status: Status,
    pub data: Data,
    pub sideband: Sideband,
}
