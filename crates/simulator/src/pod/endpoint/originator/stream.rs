//! One workload's part in an originator: its driver, and its operations that have transactions to issue.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;

use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Engine, IssueMode, Op, Operation, Operator, Status,
};
use flitwise_base::units::Time;

use crate::ordering::FenceTracker;

/// Where a workload's own addresses and phases, which both count from zero, lie among those of the run.
#[derive(Clone, Default)]
pub struct WorkloadRange {
    pub addresses: Range<u64>,
    pub first_phase: u8,
}

/// The operations of one driver, in the order in which they issue. Operations are named by their indices in the
/// originator's pool.
pub struct IssueStream {
    pub driver: Box<dyn Driver>,
    pub capabilities: DriverCapabilities,
    /// Whether the driver is involved as each transaction is issued, to supply its values or to be told of it.
    pub involves_driver: bool,
    pub range: WorkloadRange,
    /// The operation whose transaction goes next.
    pub current: Option<u32>,
    /// The operations that wait behind `current`.
    queued: VecDeque<u32>,
    pub ordering: OrderingState,
    pub last_completion: Time,
    /// Whether the driver has handed over any operation with a payload.
    pub has_sent: bool,
}

/// What the fences of one stream wait for, and the operations that must follow others.
#[derive(Default)]
pub struct OrderingState {
    /// Whether a fence has been taken from the driver and has not completed. The driver is not polled meanwhile.
    pub fenced: bool,
    /// The fence that holds the stream, once all the operations before it in the stream's queue have been issued.
    pub waiting_fence: Option<u32>,
    pub tracker: FenceTracker,
    /// The operation that was taken from the driver last, while it is outstanding.
    pub latest: Option<u32>,
    /// Maps an operation to the one that must not be issued until it has completed.
    pub followers: BTreeMap<u32, u32>,
}

/// An operation that has been taken from its driver and has not ended.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct OpenOperation {
    /// The kind of the operation's transactions.
    pub op: Op,
    pub operator: Operator,
    pub engine: Engine,
    /// Whether a message follows the data, because the operation is a write with immediate.
    pub has_immediate: bool,
    /// Whether the operation may be left for a fence to confirm.
    pub may_be_posted: bool,
    /// Whether no response will tell when the operation left or arrived.
    pub is_untimed: bool,
    /// Whether a later write of the same engine to the same target could pass the operation.
    pub is_unordered: bool,
    /// Whether the driver is only polling for a change, so that the operation does not count as progress.
    pub is_spinning: bool,
    /// Whether the operation keeps to the nearest of the ports that lead to its target.
    pub uses_nearest_ports: bool,
    /// The index of the stream whose driver the operation came from.
    pub stream: u8,
    pub phase: u8,
    /// The status of the first transaction that has failed, if any has.
    pub status: Status,
    pub target: EndpointId,
    /// The driver's own name for the operation.
    pub label: u32,
    /// The number of the operation's transactions that are outstanding.
    pub in_flight: u32,
    /// The address of the first byte that has not been issued.
    pub address: u64,
    /// The number of bytes that have not been issued.
    pub size: u64,
    /// The time when the operation fell due. One that is due as soon as there is room has `Time::NEVER` until it first
    /// issues.
    pub due: Time,
    /// The time when the last of the answered transactions left its port.
    pub departed: Time,
    /// The time when the last of the answered transactions reached the target.
    pub delivered: Time,
}

const _: () = assert!(size_of::<OpenOperation>() == 64, "an operation should take one cache line");

impl IssueStream {
    pub fn new(driver: Box<dyn Driver>, range: WorkloadRange, has_values: bool) -> Self {
        let capabilities = driver.capabilities();
        Self {
            driver,
            capabilities,
            involves_driver: has_values || capabilities.issue != IssueMode::OneByOne,
            range,
            current: None,
            queued: VecDeque::new(),
            ordering: OrderingState::default(),
            last_completion: Time::ZERO,
            has_sent: false,
        }
    }

    /// Whether the stream can take another operation from its driver.
    #[inline(always)]
    pub fn may_poll_driver(&self) -> bool {
        (self.current.is_none() || self.capabilities.issue != IssueMode::OneByOne) && !self.ordering.fenced
    }

    /// Translates an operation of the driver into the run's addresses and phases. `stream` is this stream's index.
    #[inline(always)]
    pub fn open(&mut self, stream: u8, operation: &Operation, is_spinning: bool) -> OpenOperation {
        let &Operation { op, operator, engine, target, address, size, due, phase, label, posted, .. } = operation;
        self.has_sent |= size > 0;
        OpenOperation {
            op,
            operator,
            engine,
            has_immediate: op == Op::WriteImmediate,
            may_be_posted: posted,
            is_untimed: false,
            is_unordered: false,
            is_spinning,
            uses_nearest_ports: operation.uses_nearest_ports,
            stream,
            phase: self.range.first_phase + phase,
            status: Status::Okay,
            target,
            label,
            in_flight: 0,
            address: self.range.addresses.start + address,
            size,
            due: due.unwrap_or(Time::NEVER),
            departed: Time::ZERO,
            delivered: Time::ZERO,
        }
    }

    /// Queues an operation behind all the others.
    #[inline(always)]
    pub fn push(&mut self, operation: u32) {
        if self.current.is_none() {
            self.current = Some(operation);
        } else {
            self.queued.push_back(operation);
        }
    }

    /// Queues an operation ahead of all the others.
    pub fn push_front(&mut self, operation: u32) {
        if let Some(displaced) = self.current.replace(operation) {
            self.queued.push_front(displaced);
        }
    }

    /// Chooses the next operation, after the current one has issued a transaction that may have been its last.
    #[inline(always)]
    pub fn advance(&mut self, was_last: bool) {
        if !was_last {
            if self.capabilities.issue != IssueMode::Concurrent {
                return;
            }
            if let Some(current) = self.current {
                self.queued.push_back(current);
            }
        }
        self.current = self.queued.pop_front();
    }
}
