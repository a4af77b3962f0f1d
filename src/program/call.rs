//! The state of one call of a program, from its start until it has ended and the program has dropped its handle.

use std::ops::Range;
use std::task::Waker;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;

use super::element::{AtomicUpdate, Cmp};
use super::fault::{CallSite, Fault};
use super::translation::network_address;

pub struct Call {
    pub site: CallSite,
    pub ready_when: ReadyWhen,
    /// How many of the call's operations have yet to be issued completely, and how many have yet to complete.
    pub unissued: u32,
    pub outstanding: u32,
    pub remote: Option<RemoteRange>,
    pub operands: Operands,
    /// The system address of the first byte, if the call is a copy to this accelerator.
    pub copy_to: Option<u64>,
    /// The bytes that have come back. A cached load brings whole lines, of which the program asked only for `wanted`.
    pub data: Vec<u8>,
    pub wanted: Range<usize>,
    /// Whether the call is a load whose lines are to be kept in the cache.
    pub fills_cache: bool,
    /// The virtual address that the call reads, if it could be part of a polling loop.
    pub polled_address: Option<u64>,
    pub fault: Option<Fault>,
    /// Whether the program still holds the call's [`Pending`](super::Pending).
    pub has_handle: bool,
    /// Present while the program awaits the call.
    pub waker: Option<Waker>,
}

/// What a program waits for when it awaits a call.
#[derive(Clone, Copy)]
pub enum ReadyWhen {
    /// All of the call's operations have been issued.
    Issued,
    /// All of the call's operations have completed.
    Completed,
    /// The call is a fence, and has completed. It then reports the first fault that the program has not been told of.
    FenceCompleted,
    Time(Time),
    Word(WordWait),
}

/// A wait for a word of this accelerator's memory to meet a condition.
#[derive(Clone, Copy)]
pub struct WordWait {
    pub system_address: u64,
    pub condition: WordCondition,
}

#[derive(Clone, Copy)]
pub struct WordCondition {
    /// The size of the word in bytes, and how to read it.
    pub len: usize,
    pub parse: fn(&[u8]) -> i128,
    pub cmp: Cmp,
    pub value: i128,
    /// The accelerator that is expected to write the word, if the wait is in a barrier.
    pub writer: Option<usize>,
}

/// The bytes of another node's memory that a call reads or writes.
#[derive(Clone)]
pub struct RemoteRange {
    pub target: EndpointId,
    pub offsets: Range<u64>,
    pub is_write: bool,
}

impl RemoteRange {
    pub fn network_addresses(&self) -> Range<u64> {
        network_address(self.target, self.offsets.start)..network_address(self.target, self.offsets.end)
    }
}

/// The data that a call sends.
pub enum Operands {
    None,
    Values(Vec<u8>),
    /// The mask has 0xFF for each byte of `values` that is written.
    Masked {
        values: Vec<u8>,
        mask: Vec<u8>,
    },
    Atomic(AtomicUpdate),
    /// A copy from this accelerator reads its data from memory as it goes.
    Memory {
        system_address: u64,
    },
}

impl Call {
    pub fn new(site: CallSite, ready_when: ReadyWhen) -> Self {
        Self {
            site,
            ready_when,
            unissued: 0,
            outstanding: 0,
            remote: None,
            operands: Operands::None,
            copy_to: None,
            data: Vec::new(),
            wanted: 0..0,
            fills_cache: false,
            polled_address: None,
            fault: None,
            has_handle: true,
            waker: None,
        }
    }

    pub fn is_ready(&self, now: Time) -> bool {
        match self.ready_when {
            ReadyWhen::Issued => self.unissued == 0,
            ReadyWhen::Completed | ReadyWhen::FenceCompleted => self.outstanding == 0,
            ReadyWhen::Time(time) => time <= now,
            // Once its condition is met, a wait becomes a completed call.
            ReadyWhen::Word(_) => false,
        }
    }

    /// Returns the bytes that the program asked for.
    pub fn result(&self) -> &[u8] {
        &self.data[self.wanted.clone()]
    }

    /// Returns whether the call is a load, or an atomic that left memory as it found it.
    pub fn changed_nothing(&self) -> bool {
        let Operands::Atomic(update) = &self.operands else { return true };
        let mut new = self.data.clone();
        update.operator.apply(&mut new, &update.operands);
        new == self.data
    }

    pub fn is_remote_write(&self) -> bool {
        self.remote.as_ref().is_some_and(|remote| remote.is_write)
    }

    /// Returns whether the call reads or writes any of these network addresses.
    pub fn overlaps(&self, addresses: &Range<u64>) -> bool {
        let Some(remote) = &self.remote else { return false };
        let accessed = remote.network_addresses();
        accessed.start < addresses.end && addresses.start < accessed.end
    }
}
