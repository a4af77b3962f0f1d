//! The table of an accelerator's outstanding transactions.
//!
//! A *stack* is one instance of the fabric's protocol, which serves one or more links. A transaction takes a slot of
//! its stack's part of the table when it is issued, and keeps that slot until it has been answered or has failed. The
//! slot's number is the transaction's tag inside the accelerator. Without fault handling it is also the tag on the
//! wire.
//!
//! A posted write gets no response. It stays in the table, chained to the posted writes before it on its path, until
//! the response to a later request on that path confirms the whole chain.

mod timers;

use std::collections::BTreeMap;

use flitwise_base::support::{PeerMap, Pool, prefetch};
use flitwise_base::transaction::{Access, EndpointId, Op};
use flitwise_protocol::Confirm;

pub use self::timers::{PostedWrites, ResponseTimers, SentRequest};

/// With QoS, copies are class 1 and everything else is class 0. Without it there is only class 0.
const TRAFFIC_CLASSES: usize = 2;

/// The size of a posted write that is assumed when a limit in bytes is turned into a limit in writes.
const TYPICAL_POSTED_WRITE_BYTES: u64 = 256;

pub struct OutstandingConfig {
    pub stacks: usize,
    /// The number of consecutive stacks that share one budget, because their links stand for one port of the scenario.
    pub stacks_per_budget: usize,
    /// The most transactions that one stack can tell apart.
    pub tags_per_stack: u32,
    /// The most transactions that one class may have outstanding under one budget.
    pub max_transactions: u32,
    /// The most bytes that one class may have outstanding under one budget.
    pub max_bytes: u64,
}

/// All the outstanding transactions of one accelerator, and the limits on them.
///
/// The originator, which is the accelerator's issuing side, calls `insert` for each transaction that it issues, then
/// `post` if the transaction is a write on a fabric with posted writes, and `remove` once the transaction has ended.
pub struct OutstandingTable {
    stacks: Vec<StackTable>,
    budgets: Vec<[IssueBudget; TRAFFIC_CLASSES]>,
    tags_per_stack: usize,
    /// How many transactions a stack may hold for `insert` to succeed: `tags_per_stack`, or none while issue is paused.
    slot_limit: usize,
    /// The most posted writes on one stack that may wait for a request that confirms them.
    max_unconfirmed: u32,
    /// The flush, complete but for its tag, for each path with posted writes that only a fence will confirm.
    fence_flushes: BTreeMap<PostedPath, Access>,
}

/// What one traffic class may still issue.
#[derive(Clone, Copy)]
struct IssueBudget {
    transactions: u32,
    /// The bytes can go below zero, because the last transaction may overdraw them.
    bytes: i64,
}

/// A path on which requests stay in order, so that the response to a later one confirms an earlier posted write.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PostedPath {
    pub stack: usize,
    pub class: u8,
    pub target: EndpointId,
}

/// A flush that is ready to be issued. It needs no slot, because it takes over that of the last write that it confirms.
pub struct Flush {
    pub stack: usize,
    pub access: Access,
}

/// One stack's part of the table. Each of its columns is indexed by slot.
struct StackTable {
    transactions: Pool<Transaction>,
    /// The address of each transaction, which is kept only for drivers that want the values of their reads.
    addresses: Vec<u64>,
    /// The response timer of each transaction, which is kept only with fault handling.
    timers: Box<ResponseTimers>,
    /// The index of the stack's budget.
    budget: usize,
    /// The slot of the last posted write that no request confirms yet, for each target and class.
    last_posted: PeerMap<[Option<u16>; TRAFFIC_CLASSES]>,
    /// The number of posted writes that no request confirms yet.
    unconfirmed: u32,
}

/// An outstanding transaction.
#[derive(Clone, Copy, Default)]
pub struct Transaction {
    /// The originator's index for the operation to which the transaction belongs.
    pub operation: u32,
    pub len: u16,
    pub class: u8,
    /// The slot of the posted write before this transaction on its path. That write ends when this transaction does.
    pub previous_posted: Option<u16>,
}

// Slots are reused in the order of their release, so traffic cycles through the whole table. Small entries keep it in
// few cache lines.
const _: () = assert!(size_of::<Transaction>() == 12);

impl OutstandingTable {
    pub fn new(config: &OutstandingConfig) -> Self {
        let &OutstandingConfig { stacks, stacks_per_budget, tags_per_stack, max_transactions, max_bytes } = config;
        assert!(tags_per_stack <= 1 << u16::BITS, "a slot's number must fit in a tag");
        let stack_table = |stack: usize| StackTable {
            transactions: Pool::new(),
            addresses: Vec::new(),
            timers: Box::default(),
            budget: stack / stacks_per_budget,
            last_posted: PeerMap::default(),
            unconfirmed: 0,
        };
        // Copies leave a sixteenth of the fabric's tags free, so that a load need not wait for one.
        let max_copies = max_transactions.min(tags_per_stack * stacks_per_budget as u32 / 16 * 15);
        let budget =
            [max_transactions, max_copies].map(|transactions| IssueBudget { transactions, bytes: max_bytes as i64 });
        let max_writes = max_transactions.min((max_bytes / TYPICAL_POSTED_WRITE_BYTES) as u32);
        Self {
            stacks: (0..stacks).map(stack_table).collect(),
            budgets: vec![budget; stacks / stacks_per_budget],
            tags_per_stack: tags_per_stack as usize,
            slot_limit: tags_per_stack as usize,
            // An unconfirmed write holds its slot with no response on the way. A limit of an eighth leaves most slots
            // for other transactions, and still makes responses so rare that they take hardly any bandwidth.
            max_unconfirmed: max_writes / stacks_per_budget as u32 / 8,
            fence_flushes: BTreeMap::new(),
        }
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch::start::<2, _>(&self.stacks);
        prefetch::start::<1, _>(&self.budgets);
    }

    pub fn stacks(&self) -> usize {
        self.stacks.len()
    }

    pub fn is_empty(&self) -> bool {
        self.stacks.iter().all(|stack| stack.transactions.is_empty())
    }

    /// Makes `insert` fail until this is called again with false.
    pub fn set_paused(&mut self, is_paused: bool) {
        self.slot_limit = if is_paused { 0 } else { self.tags_per_stack };
    }

    /// Gives a transaction a slot, unless its stack has none free or its class has used up its budget.
    #[inline(always)]
    pub fn insert(&mut self, stack: usize, transaction: Transaction) -> Option<u16> {
        let table = &mut self.stacks[stack];
        let budget = &mut self.budgets[table.budget][class_index(transaction.class)];
        if budget.transactions == 0 || budget.bytes <= 0 || table.transactions.len() >= self.slot_limit {
            return None;
        }
        budget.transactions -= 1;
        budget.bytes -= i64::from(transaction.len);
        Some(table.transactions.insert(transaction) as u16)
    }

    /// Frees the slot of a transaction that has ended, and returns the transaction.
    #[inline(always)]
    pub fn remove(&mut self, stack: usize, slot: u16) -> Transaction {
        let table = &mut self.stacks[stack];
        debug_assert!(!table.timers.is_running(slot), "a transaction has ended while its response is awaited");
        prefetch::after(&table.transactions[slot.into()]);
        let transaction = table.transactions[slot.into()];
        table.transactions.release(slot.into());
        let budget = &mut self.budgets[table.budget][class_index(transaction.class)];
        budget.transactions += 1;
        budget.bytes += i64::from(transaction.len);
        transaction
    }

    /// The response timers of one stack's transactions.
    pub fn timers(&mut self, stack: usize) -> &mut ResponseTimers {
        &mut self.stacks[stack].timers
    }

    /// Remembers the address of a transaction, for `address`.
    pub fn note_address(&mut self, stack: usize, access: &Access) {
        let table = &mut self.stacks[stack];
        table.addresses.resize(table.transactions.slots(), 0);
        table.addresses[usize::from(access.tag)] = access.address;
    }

    pub fn address(&self, stack: usize, slot: u16) -> u64 {
        self.stacks[stack].addresses[usize::from(slot)]
    }

    /// Chains a write to the posted writes before it, and sets `write.posted`.
    ///
    /// `is_confirmed_later` says that a later request on the same path will confirm the write. The write is then left
    /// unconfirmed, unless its stack already has `max_unconfirmed` such writes. Otherwise the chain ends with it, and
    /// is confirmed either by the write's own response or by the flush that this method returns.
    #[inline(always)]
    pub fn post(
        &mut self,
        stack: usize,
        write: &mut Access,
        is_confirmed_later: bool,
        confirm: Confirm,
    ) -> Option<Flush> {
        let table = &mut self.stacks[stack];
        let transaction = &mut table.transactions[write.tag.into()];
        let last_posted = &mut table.last_posted.entry(write.target)[class_index(transaction.class)];
        let previous_posted = last_posted.take();
        transaction.previous_posted = previous_posted;
        if is_confirmed_later && table.unconfirmed < self.max_unconfirmed {
            *last_posted = Some(write.tag);
            table.unconfirmed += 1;
            write.posted = true;
            return None;
        }
        table.count_as_confirmed(previous_posted);
        write.posted = confirm == Confirm::Flush;
        write.posted.then(|| Flush { stack, access: flush_after(write, write.tag) })
    }

    /// Notes that only a fence will confirm a posted write.
    #[inline(always)]
    pub fn leave_to_fence(&mut self, stack: usize, write: &Access) {
        let class = self.stacks[stack].transactions[write.tag.into()].class;
        let flush = Access { traced: false, ..flush_after(write, 0) };
        self.fence_flushes.insert(PostedPath { stack, class, target: write.target }, flush);
    }

    /// Makes the flush that confirms the posted writes that `stack` has sent in `class` to the target of `write`, if
    /// there are any. The flush comes from the same engine as `write`.
    #[inline(always)]
    pub fn flush(&mut self, stack: usize, class: u8, write: &Access) -> Option<Flush> {
        let table = &mut self.stacks[stack];
        let last_posted = table.last_posted.entry(write.target)[class_index(class)].take()?;
        table.count_as_confirmed(Some(last_posted));
        Some(Flush { stack, access: flush_after(write, last_posted) })
    }

    /// Makes a flush for each path with writes that were left to a fence.
    pub fn flush_for_fence(&mut self) -> impl Iterator<Item = Flush> {
        let flushes = std::mem::take(&mut self.fence_flushes).into_iter();
        flushes.filter_map(|(path, flush)| self.flush(path.stack, path.class, &flush))
    }

    /// Each path with posted writes that no request confirms yet, together with the last of those writes.
    pub fn unconfirmed_paths(&self) -> Vec<(PostedPath, Transaction)> {
        let mut paths = Vec::new();
        for (stack, table) in self.stacks.iter().enumerate() {
            for (target, slots) in table.last_posted.iter() {
                for &slot in slots.iter().flatten() {
                    let write = table.transactions[slot.into()];
                    paths.push((PostedPath { stack, class: write.class, target }, write));
                }
            }
        }
        paths
    }
}

impl StackTable {
    /// Notes that a request is on its way whose response will confirm the chain of posted writes that ends at `last`.
    #[inline(always)]
    fn count_as_confirmed(&mut self, last: Option<u16>) {
        let chain = std::iter::successors(last, |&slot| self.transactions[slot.into()].previous_posted);
        self.unconfirmed -= chain.count() as u32;
    }
}

/// Turns a class into an index that the compiler knows to be in range.
#[inline]
fn class_index(class: u8) -> usize {
    debug_assert!(usize::from(class) < TRAFFIC_CLASSES);
    usize::from(class) % TRAFFIC_CLASSES
}

/// The flush that follows `write`. A posted write has no tag on the wire, so the flush can use that of the last one.
#[inline(always)]
fn flush_after(write: &Access, tag: u16) -> Access {
    Access {
        engine: write.engine,
        traced: write.traced,
        ..Access::new(Op::Flush, write.source, write.target, tag, 0, 0)
    }
}
