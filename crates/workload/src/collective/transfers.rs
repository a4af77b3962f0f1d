//! The messages and loads that an accelerator's collectives have under way.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::ops::Range;

use super::plan::FLAG_BYTES;
use super::values::RAISED;
use flitwise_base::support::Pool;
use flitwise_base::transaction::{Data, EndpointId, Engine, Op, Operation};

const FLAG_PHASE: u8 = 1;
/// In a label, below the number of its transfer: the operation closes a message.
pub const CLOSING: u32 = 1;

pub struct Transfers(pub(super) Pool<Transfer>);

/// A message, or a load.
pub(super) struct Transfer {
    pub call: u32,
    pub op: Op,
    pub target: EndpointId,
    pub address: u64,
    /// The bytes of its first operation, and of the one that closes it.
    pub body: u64,
    pub closing: u64,
    pub strand: u32,
    /// What its closing must still wait for: software, and the body's being safe from it.
    pub holds: u8,
    /// Its operations that are not done.
    pub open: u8,
    pub is_fenced: bool,
    /// For a load, with what it is reduced and where it goes.
    pub place: (Option<u32>, u32),
    pub data: Vec<u8>,
}

impl Transfers {
    pub fn new() -> Self {
        Self(Pool::new())
    }

    pub fn call_of(&self, label: u32) -> u32 {
        self.0[label >> 1].call
    }

    pub fn operands(&self, label: u32, bytes: Range<u64>) -> Data {
        let Transfer { address, data, .. } = &self.0[label >> 1];
        let bytes = (bytes.start - address) as usize..(bytes.end - address) as usize;
        Some(data.get(bytes.clone()).map_or_else(|| vec![RAISED; bytes.len()].into(), Into::into))
    }

    /// Says whether the operation's call must hear of it. A call is over once it has issued its last write.
    #[inline]
    pub fn on_completed(&mut self, label: u32) -> bool {
        let transfer = &mut self.0[label >> 1];
        transfer.open -= 1;
        let matters = transfer.op == Op::Read || transfer.is_fenced && label & CLOSING == 0;
        if transfer.open == 0 && !matters {
            transfer.data = Vec::new();
            self.0.release(label >> 1);
        }
        matters
    }

    pub fn on_data(&mut self, label: u32, at: u64, bytes: &[u8]) {
        let Transfer { address, data, .. } = &mut self.0[label >> 1];
        if let Some(place) = data.get_mut((at - *address) as usize..).and_then(|rest| rest.get_mut(..bytes.len())) {
            place.copy_from_slice(bytes);
        }
    }
}

#[derive(Default)]
pub(super) struct Outlet {
    /// By slice and then in order, the transfers that wait for a channel.
    pub waiting: BinaryHeap<Reverse<(u32, u32, u32)>>,
    count: u32,
    /// The target and the slice of those that have one.
    pub active: Vec<(EndpointId, u32)>,
}

impl Transfer {
    /// The operation that ends a message: its flag, its last line, or its only one.
    #[inline]
    pub fn last(&self, number: u32, engine: Engine) -> Operation {
        let write = |offset, size| Operation::new(Op::Write, engine, self.target, self.address + offset, size);
        let operation = match self.closing {
            0 => write(0, self.body),
            FLAG_BYTES => Operation { phase: FLAG_PHASE, ..write(self.body.next_multiple_of(FLAG_BYTES), FLAG_BYTES) },
            line => Operation { phase: FLAG_PHASE, ..write(self.body, line) },
        };
        Operation { label: number << 1 | CLOSING, ..operation }
    }
}

impl Outlet {
    #[inline]
    pub fn push(&mut self, slice: u32, transfer: u32) {
        self.count += 1;
        self.waiting.push(Reverse((slice, self.count, transfer)));
    }
}
