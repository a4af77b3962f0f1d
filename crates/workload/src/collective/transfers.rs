//! The messages and loads that an accelerator's collectives have under way.

use std::collections::VecDeque;
use std::ops::Range;

use flitwise_base::support::{Pool, prefetch};
use flitwise_base::transaction::{Data, EndpointId, Engine, Op, Operation};

use super::plan::FLAG_BYTES;
use super::schedule::ScheduleShape;
use super::values::RAISED_FLAG;

/// The tails of messages are counted in this phase, apart from the data.
pub(super) const FLAG_PHASE: u8 = 1;

/// The label of an operation. It holds the number of the operation's transfer, and in its lowest bit whether the
/// operation is the last of a message.
#[derive(Clone, Copy)]
pub struct TransferLabel(pub u32);

impl TransferLabel {
    #[inline]
    pub(super) fn new(transfer: u32, is_last: bool) -> Self {
        Self(transfer << 1 | u32::from(is_last))
    }

    #[inline]
    pub(super) fn transfer(self) -> u32 {
        self.0 >> 1
    }

    #[inline]
    pub(super) fn is_last(self) -> bool {
        self.0 & 1 != 0
    }
}

/// A message, which is one or two writes, or a load, which is one read.
pub(super) struct Transfer {
    /// The slot of its call among the accelerator's calls.
    pub call: u32,
    /// The slice and channel that it belongs to, as `slice * channels + channel`.
    pub cursor: u32,
    pub op: Op,
    pub target: EndpointId,
    pub address: u64,
    /// The size of the data, which is the first operation.
    pub body_bytes: u64,
    /// The size of the flag or last line that follows the data.
    pub tail_bytes: u64,
    /// The number of things that a message's last operation still waits for. It can wait for software to finish, and
    /// for the moment from which it cannot overtake the body.
    pub last_operation_waits: u8,
    /// The number of its operations that have not completed.
    pub incomplete_operations: u8,
    /// Whether the tail must wait until the body has completed.
    pub needs_fence: bool,
    /// The local block with which a load's data is reduced, if it is.
    pub reduce_with: Option<u32>,
    /// The local block in which a load's data is stored.
    pub into: u32,
    /// The bytes that are written or read. They exist only at `wire`.
    pub data: Vec<u8>,
}

impl Transfer {
    /// Returns the operation that ends a message: its flag, its last line, or its only write. `number` is the number
    /// of this transfer.
    #[inline]
    pub fn last_operation(&self, number: u32, engine: Engine) -> Operation {
        let write = |offset, size| Operation::new(Op::Write, engine, self.target, self.address + offset, size);
        let tail = |offset| Operation { phase: FLAG_PHASE, ..write(offset, self.tail_bytes) };
        let operation = match self.tail_bytes {
            0 => write(0, self.body_bytes),
            FLAG_BYTES => tail(self.body_bytes.next_multiple_of(FLAG_BYTES)),
            _ => tail(self.body_bytes),
        };
        Operation { label: TransferLabel::new(number, true).0, ..operation }
    }
}

/// All the transfers of one accelerator. They outlive their calls, since a call ends once it has issued its last write.
pub struct Transfers {
    pool: Pool<Transfer>,
}

impl Transfers {
    pub(super) fn new() -> Self {
        Self { pool: Pool::new() }
    }

    /// Adds a transfer, and returns its number.
    #[inline]
    pub(super) fn insert(&mut self, transfer: Transfer) -> u32 {
        self.pool.insert(transfer)
    }

    #[inline]
    pub(super) fn get(&self, number: u32) -> &Transfer {
        &self.pool[number]
    }

    #[inline]
    pub(super) fn get_mut(&mut self, number: u32) -> &mut Transfer {
        &mut self.pool[number]
    }

    #[inline]
    pub(super) fn remove(&mut self, number: u32) {
        self.pool.release(number);
    }

    /// Returns the slot of the call that an operation belongs to.
    #[inline]
    pub fn call_of(&self, label: TransferLabel) -> u32 {
        self.get(label.transfer()).call
    }

    /// Returns what an operation writes to some addresses. Whatever lies beyond the message's data is a flag.
    pub fn operands(&self, label: TransferLabel, addresses: Range<u64>) -> Data {
        let Transfer { address, data, .. } = self.get(label.transfer());
        let range = (addresses.start - address) as usize..(addresses.end - address) as usize;
        match data.get(range.clone()) {
            Some(bytes) => Some(bytes.into()),
            None => Some(vec![RAISED_FLAG; range.len()].into()),
        }
    }

    /// Notes that an operation has completed, and returns whether its call waits for that. A call waits only for loads
    /// and for the bodies of messages that need a fence.
    #[inline]
    pub fn on_completed(&mut self, label: TransferLabel) -> bool {
        let transfer = self.get_mut(label.transfer());
        transfer.incomplete_operations -= 1;
        let is_awaited = transfer.op == Op::Read || transfer.needs_fence && !label.is_last();
        if transfer.incomplete_operations == 0 && !is_awaited {
            transfer.data = Vec::new();
            self.remove(label.transfer());
        }
        is_awaited
    }

    /// Keeps the `bytes` that a load has read from `address`.
    pub fn on_data(&mut self, label: TransferLabel, address: u64, bytes: &[u8]) {
        let transfer = self.get_mut(label.transfer());
        let offset = (address - transfer.address) as usize;
        if let Some(place) = transfer.data.get_mut(offset..).and_then(|rest| rest.get_mut(..bytes.len())) {
            place.copy_from_slice(bytes);
        }
    }
}

/// The transfers of one call, either its writes or its reads, that wait for a thread block or that have one.
#[derive(Default)]
pub(super) struct TransferQueue {
    /// The transfers that wait, in order. Most join it at its end.
    waiting: VecDeque<WaitingTransfer>,
    /// The number of transfers that have ever been queued.
    queued: u32,
    active: Vec<ActiveTransfer>,
    /// The transfers of each ring that have been passed over while that ring has one under way. There are no such lists
    /// unless the schedule has serial rings.
    passed_over: Vec<Vec<WaitingTransfer>>,
}

/// Transfers start in the order of these fields: earlier slices first, and then first come, first served.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct WaitingTransfer {
    slice: u32,
    sequence: u32,
    transfer: u32,
}

#[derive(Clone, Copy)]
struct ActiveTransfer {
    transfer: u32,
    /// The transfer's ring, if the schedule has serial rings.
    ring: Option<usize>,
    target: EndpointId,
    slice: u32,
}

impl TransferQueue {
    pub fn new(shape: &ScheduleShape) -> Self {
        let rings = if shape.has_serial_rings { shape.channels as usize } else { 0 };
        Self { passed_over: vec![Vec::new(); rings], ..Self::default() }
    }

    #[inline]
    pub fn push(&mut self, slice: u32, transfer: u32) {
        self.queued += 1;
        self.insert(WaitingTransfer { slice, sequence: self.queued, transfer });
    }

    #[inline]
    fn insert(&mut self, new: WaitingTransfer) {
        if self.waiting.back().is_none_or(|last| *last < new) {
            self.waiting.push_back(new);
        } else {
            self.waiting.insert(self.waiting.partition_point(|other| *other < new), new);
        }
    }

    /// Gives the first waiting transfer one of the `thread_blocks` if it can start, and returns its number.
    #[inline]
    pub fn start_next(&mut self, transfers: &Transfers, thread_blocks: usize) -> Option<u32> {
        if !self.passed_over.is_empty() {
            return self.start_next_of_idle_ring(transfers);
        }
        if self.active.len() >= thread_blocks {
            return None;
        }
        let WaitingTransfer { slice, transfer, .. } = *self.waiting.front()?;
        let target = transfers.get(transfer).target;
        // The slices for one peer go one after another, so that the peer can start on the first.
        let is_other_slice = |other: &ActiveTransfer| other.target == target && other.slice != slice;
        if self.active.iter().any(is_other_slice) {
            return None;
        }
        self.waiting.pop_front();
        if let Some(next) = self.waiting.front() {
            prefetch::whole(transfers.get(next.transfer));
        }
        self.active.push(ActiveTransfer { transfer, ring: None, target, slice });
        Some(transfer)
    }

    /// Starts the first waiting transfer of a ring that has none under way. An accelerator issues for all its transfers
    /// in turn, so two transfers on the links of one ring would slow the other rings down too.
    fn start_next_of_idle_ring(&mut self, transfers: &Transfers) -> Option<u32> {
        loop {
            let waiting = self.waiting.pop_front()?;
            let WaitingTransfer { slice, transfer, .. } = waiting;
            let &Transfer { cursor, target, .. } = transfers.get(transfer);
            let ring = cursor as usize % self.passed_over.len();
            if self.active.iter().all(|other| other.ring != Some(ring)) {
                self.active.push(ActiveTransfer { transfer, ring: Some(ring), target, slice });
                return Some(transfer);
            }
            self.passed_over[ring].push(waiting);
        }
    }

    /// Frees the thread block of a transfer whose body has been issued.
    #[inline]
    pub fn on_issued(&mut self, transfer: u32) {
        let Some(index) = self.active.iter().position(|other| other.transfer == transfer) else { return };
        if let Some(ring) = self.active.swap_remove(index).ring {
            while let Some(waiting) = self.passed_over[ring].pop() {
                self.insert(waiting);
            }
        }
    }
}
