//! What every fabric carries, and the source of the operations that become it.

mod driver;
mod memory;
mod operator;
mod reduction;
mod sideband;

pub use driver::{Driver, DriverCapabilities, Idle, Issue, Issued, Operation, Role, Signal};
pub use memory::{Memory, pattern};
pub use operator::{Operator, mask_of};
pub use reduction::{DataType, Groups, Reduction, integer};
use serde::{Deserialize, Serialize};
pub use sideband::{DelayBreakdown, Sideband};

/// An accelerator's number in the pod.
pub type EndpointId = u16;

/// In one pod, with its memory nodes. UALink's identifiers have ten bits.
pub const MAX_ACCELERATORS: u32 = 1024;

/// The bytes of a transaction, present only where values matter. A second operand follows the first.
pub type Data = Option<Box<[u8]>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    Write,
    /// Applies its operator, element by element, and returns the old value.
    Atomic,
    AtomicNoReturn,
    /// A few bytes for the target's cores. It lands in memory as a write does.
    Message,
    /// As an operation, a write and then, once that is done, a message of four bytes. As a
    /// transaction, that message.
    WriteImmediate,
    Read,
    /// Only a transaction: it is answered once the posted writes before it are done.
    #[serde(skip)]
    Flush,
    /// Only an operation: it waits until no later write of its engine could pass an earlier one to the same target.
    #[serde(skip)]
    Fence,
    /// Only an operation: it waits until all earlier ones are done.
    #[serde(skip)]
    Quiet,
}

/// The part of an accelerator that an operation comes from.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Engine {
    /// Loads, stores and atomics.
    #[default]
    Cores,
    Copy,
    /// Doorbells and messages.
    Control,
    /// Accesses to another device's 32-bit registers.
    Management,
}

pub const ENGINES: usize = 4;

/// The bytes of the message that ends a write with immediate.
pub const IMMEDIATE: u64 = 4;

impl Op {
    #[inline(always)]
    pub fn sends_data(self) -> bool {
        (self as u8) < Self::Read as u8
    }

    #[inline(always)]
    pub fn is_fence(self) -> bool {
        matches!(self, Self::Fence | Self::Quiet)
    }

    pub fn returns_data(self) -> bool {
        matches!(self, Self::Read | Self::Atomic)
    }
}

/// How a transaction ended. The values are UALink's status codes, but for the last two, which are never sent.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Status {
    Okay = 0x0,
    TargetAbort = 0x2,
    DecodeError = 0x3,
    ProtectionViolation = 0x6,
    Timeout = 0x8,
    /// Its data came back marked as bad.
    Poisoned = 0x10,
    /// Its link is down, or its connection has failed.
    Unreachable = 0x11,
}

impl Status {
    /// With their names in a result.
    pub const FAILURES: [(Self, &str); 6] = [
        (Self::TargetAbort, "target_abort"),
        (Self::DecodeError, "decode_error"),
        (Self::ProtectionViolation, "protection_violation"),
        (Self::Timeout, "timeout"),
        (Self::Poisoned, "poisoned"),
        (Self::Unreachable, "unreachable"),
    ];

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

/// Who does what to which bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Access {
    pub op: Op,
    pub operator: Operator,
    pub source: EndpointId,
    pub target: EndpointId,
    pub tag: u16,
    /// The fabric's virtual channel: chosen by the source's stack, and handed back with the response.
    pub vc: u8,
    pub address: u64,
    pub len: u16,
    /// At the target, known only if the fabric carries it.
    pub engine: Engine,
    /// Which of its stack's ports it leaves or arrives by. A stack may have a policy of its own.
    pub port: u8,
    /// A write that is not answered.
    pub posted: bool,
    /// A timeline is to show its way. Known only at its source.
    pub followed: bool,
}

impl Access {
    /// From the cores, on the first port and VC, and to be answered.
    #[inline(always)]
    pub fn new(op: Op, source: EndpointId, target: EndpointId, tag: u16, address: u64, len: u16) -> Self {
        let (operator, engine) = (Operator::Add, Engine::Cores);
        Self { op, operator, source, target, tag, vc: 0, address, len, engine, port: 0, posted: false, followed: false }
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
