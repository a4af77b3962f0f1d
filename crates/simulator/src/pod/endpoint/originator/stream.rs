//! One workload's part in an originator: its driver, and its operations that have transactions to issue.

use std::collections::VecDeque;

use super::fences::Books;
use crate::pod::Placement;
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Engine, Issue, Op, Operation, Operator, Status,
};
use flitwise_base::units::Time;

pub struct Stream {
    pub driver: Box<dyn Driver>,
    pub capabilities: DriverCapabilities,
    /// Its driver need hear nothing as its transactions are issued, and they have no values.
    pub is_plain: bool,
    pub place: Placement,
    /// The operation whose transaction goes next, and the others.
    pub current: Option<u32>,
    in_line: VecDeque<u32>,
    pub books: Books,
    pub last_completion: Time,
    pub sends: bool,
}

/// An operation that is not done. Its `address` and `size` are those of what has not been issued yet.
#[derive(Clone, Copy)]
#[repr(align(64))] // one cache line
pub struct Pending {
    pub op: Op,
    pub operator: Operator,
    pub engine: Engine,
    /// A message is to follow.
    pub notifies: bool,
    /// It may be left to a fence to confirm.
    pub posted: bool,
    /// No response tells when it left or arrived.
    pub untimed: bool,
    /// A later write of its engine to its target could pass it.
    pub loose: bool,
    /// Its driver only polls for a change, so it is no progress.
    pub spinning: bool,
    pub stream: u8,
    pub phase: u8,
    pub status: Status,
    pub target: EndpointId,
    pub label: u32,
    pub in_flight: u32,
    pub address: u64,
    pub size: u64,
    /// `Time::NEVER` until the endpoint has room, for an operation that is due then.
    pub due: Time,
    pub departed: Time,
    pub delivered: Time,
}

impl Stream {
    pub fn new(driver: Box<dyn Driver>, place: Placement, with_values: bool) -> Self {
        let (capabilities, (current, in_line, books, last_completion, sends)) =
            (driver.capabilities(), Default::default());
        let is_plain = !with_values && capabilities.issue == Issue::OneByOne;
        Self { driver, capabilities, is_plain, place, current, in_line, books, last_completion, sends }
    }

    /// Whether its driver may be polled.
    #[inline(always)]
    pub fn takes_more(&self) -> bool {
        (self.current.is_none() || self.capabilities.issue != Issue::OneByOne) && !self.books.fenced
    }

    /// Its driver's operation, in the accelerator's addresses and phases. `index` is its own.
    #[inline(always)]
    pub fn pending(&mut self, index: u8, operation: &Operation, spinning: bool) -> Pending {
        let &Operation { op, operator, engine, target, address, size, due, phase, label, posted, .. } = operation;
        self.sends |= size > 0;
        Pending {
            op,
            operator,
            engine,
            notifies: op == Op::WriteImmediate,
            posted,
            untimed: false,
            loose: false,
            spinning,
            stream: index,
            phase: self.place.first_phase + phase,
            status: Status::Okay,
            target,
            label,
            in_flight: 0,
            address: self.place.addresses.start + address,
            size,
            due: due.unwrap_or(Time::NEVER),
            departed: Time::ZERO,
            delivered: Time::ZERO,
        }
    }

    #[inline(always)]
    pub fn push(&mut self, number: u32) {
        if *self.current.get_or_insert(number) != number {
            self.in_line.push_back(number);
        }
    }

    pub fn push_front(&mut self, number: u32) {
        self.current.replace(number).into_iter().for_each(|current| self.in_line.push_front(current));
    }

    /// The current operation has issued a transaction, perhaps its last.
    #[inline(always)]
    pub fn advance(&mut self, last: bool) {
        if !last && self.capabilities.issue != Issue::Concurrent {
            return;
        }
        if let Some(current) = self.current.filter(|_| !last) {
            self.in_line.push_back(current);
        }
        self.current = self.in_line.pop_front();
    }
}
