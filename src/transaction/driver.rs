//! The meeting point of a workload, which knows no fabric, and an accelerator, which knows no workload.

use super::{Access, Engine, Id, Op};
use crate::units::Time;

/// Something a user asks for, of any size. The accelerator cuts it into transactions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Operation {
    pub op: Op,
    pub engine: Engine,
    pub target: Id,
    pub address: u64,
    pub size: u64,
    /// When it fell due; `None` for as soon as the endpoint has room.
    pub due: Option<Time>,
    /// The part of the workload whose figures it counts towards.
    pub phase: u8,
    /// The driver's own name for it.
    pub label: u32,
}

/// A nudge from one accelerator's driver to another's. It takes a fixed delay and no bandwidth.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal {
    pub to: Id,
    pub number: u32,
}

/// One accelerator's part in a workload. It makes operations on demand, so memory does not grow with
/// the length of a run.
pub trait Driver: Send {
    /// When `poll` will next give an operation; `Time::NEVER` while that waits on an event below.
    fn next_due(&self) -> Time;

    /// The next operation. Called only at or after `next_due`.
    fn poll(&mut self) -> Operation;

    /// Whether every operation has been handed out.
    fn exhausted(&self) -> bool;

    /// Whether operations that are due together share the ports, instead of going one after another.
    fn concurrent(&self) -> bool {
        false
    }

    /// The last transaction of an operation has been issued. Only a concurrent driver is told.
    fn on_issued(&mut self, _label: u32) {}

    /// Every transaction of an operation has been answered.
    fn on_completed(&mut self, _label: u32, _succeeded: bool, _signals: &mut Vec<Signal>) {}

    /// Whether `on_served` need be called.
    fn watches_memory(&self) -> bool {
        false
    }

    /// Another accelerator's transaction has been carried out in this one's memory.
    fn on_served(&mut self, _now: Time, _access: &Access, _signals: &mut Vec<Signal>) {}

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

    fn poll(&mut self) -> Operation {
        unreachable!("nothing is ever due")
    }

    fn exhausted(&self) -> bool {
        true
    }
}
