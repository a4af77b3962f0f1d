//! The meeting point of a workload, which knows no fabric, and an accelerator, which knows no workload.

use std::ops::Range;

use super::{Access, Data, EndpointId, Engine, Op, Operator, Status};
use crate::units::Time;

/// Something a user asks for, of any size. The accelerator cuts it into transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub op: Op,
    pub operator: Operator,
    pub engine: Engine,
    pub target: EndpointId,
    pub address: u64,
    pub size: u64,
    /// When it fell due; `None` for as soon as the endpoint has room.
    pub due: Option<Time>,
    /// The part of the workload whose figures it counts towards.
    pub phase: u8,
    /// The driver's own name for it.
    pub label: u32,
    /// Nobody waits for it before the next fence, so a fabric with posted writes need not confirm it.
    pub posted: bool,
    /// It must not take effect before its driver's last operation, which has the same target.
    pub follows: bool,
    /// The bytes of a flag that its driver will write at its end, as soon as nothing can pass it.
    pub flag: u8,
}

/// What a driver with fences learns of an operation that has been issued.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Issued {
    /// A later write of its engine to its target could pass it, or could not.
    Loose,
    Ordered,
    /// It is ordered, and `flow` has sent its flag with it.
    WithFlag,
}

impl Operation {
    /// Due as soon as the endpoint has room, and in the first phase.
    #[inline(always)]
    pub fn new(op: Op, engine: Engine, target: EndpointId, address: u64, size: u64) -> Self {
        let (operator, due, phase, label, posted, follows, flag) = Default::default();
        Self { op, operator, engine, target, address, size, due, phase, label, posted, follows, flag }
    }

    /// `op` is `Fence` or `Quiet`. Its driver is not polled until it is done.
    pub fn fence(op: Op, engine: Engine, phase: u8) -> Self {
        Self { phase, ..Self::new(op, engine, 0, 0, 0) }
    }
}

/// What an accelerator must know of a driver from the start.
#[derive(Clone, Copy, Debug, Default)]
pub struct DriverCapabilities {
    pub issue: Issue,
    /// Whether it has fences, or operations that follow others.
    pub fences: bool,
    pub role: Role,
    /// It waits for no flag and no ordered write, so `flow` may tell it early that they are done.
    pub forgets: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Issue {
    /// It is polled when its last operation has been issued.
    #[default]
    OneByOne,
    /// Operations that are due together take turns, a transaction each.
    Concurrent,
    /// Operations queue for their engine, and the copy engine runs beside the cores.
    Queued,
}

/// A driver's part in what other accelerators do to its range of memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    #[default]
    None,
    /// `on_served` is called.
    Watcher,
    /// It holds the values: `serve`, `operands` and `on_data` are called.
    Owner,
}

/// A nudge from one accelerator's driver to another's. It takes a fixed delay and no bandwidth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    pub to: EndpointId,
    pub number: u32,
}

/// One accelerator's part in a workload. It makes operations on demand, so memory does not grow with
/// the length of a run.
pub trait Driver: Send {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities::default()
    }

    /// When `poll` should next be called; `Time::NEVER` while that waits on an event below.
    fn next_due(&self) -> Time;

    /// The next operation. Called only at or after `next_due`.
    fn poll(&mut self, now: Time) -> Option<Operation>;

    /// Whether every operation has been handed out.
    fn exhausted(&self) -> bool;

    /// When it ran out of work of its own, which may be after its last operation.
    fn ended(&self) -> Time {
        Time::ZERO
    }

    /// Whether it only polls for a change, which is no progress. Only an owner is asked.
    fn is_spinning(&self) -> bool {
        false
    }

    /// The run is over, so it must start nothing new.
    fn halt(&mut self) {}

    /// The last transaction of an operation has been issued. A driver that issues one by one is not told.
    fn on_issued(&mut self, _now: Time, _label: u32, _how: Issued) {}

    /// Every transaction of an operation has been answered. The status is that of the first to fail.
    fn on_completed(&mut self, _now: Time, _label: u32, _status: Status, _signals: &mut Vec<Signal>) {}

    /// Another accelerator's transaction, or at `flow` its whole operation, has been carried out in this one's memory.
    fn on_served(&mut self, _now: Time, _op: Op, _bytes: Range<u64>, _signals: &mut Vec<Signal>) {}

    /// Carries out another accelerator's transaction.
    fn serve(&mut self, _access: &Access, _operands: &[u8]) -> Result<Data, Status> {
        Err(Status::DecodeError)
    }

    /// What one transaction of an operation sends.
    fn operands(&mut self, _label: u32, _access: &Access) -> Data {
        None
    }

    /// What the transaction of an operation at `address` has returned.
    fn on_data(&mut self, _label: u32, _address: u64, _data: &[u8]) {}

    fn on_signal(&mut self, _now: Time, _number: u32) {}

    /// What the remaining operations wait for, to explain a stalled run.
    fn waits_for(&self) -> Option<String> {
        None
    }
}

/// The driver of a node that only answers.
pub struct Idle;

impl Driver for Idle {
    fn next_due(&self) -> Time {
        Time::NEVER
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        None
    }

    fn exhausted(&self) -> bool {
        true
    }
}
