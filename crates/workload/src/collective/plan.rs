//! A schedule applied to one size: its slices, its framing, its addresses and what software charges for it.

use std::ops::Range;
use std::sync::{Arc, OnceLock};

use flitwise_base::transaction::Reduction;
use flitwise_base::units::Picos;

use super::costs::Costs;
use super::reference::ExpectedSums;
use super::schedule::{Peer, Schedule, ScheduleShape, SliceStep, Step};
use crate::collective_kind::{Algorithm, Collective};
use crate::software::Framing;
use crate::token_exchange::Direction;

pub const FLAG_BYTES: u64 = 8;
/// The fewest slices with which a broadcast or a reduce counts as relayed. With fewer, its pipeline is mostly filling
/// or draining.
const MIN_RELAYED_SLICES: u32 = 8;
/// The most slices for each member that the data passes through. A pipeline gains little from more.
pub const MAX_SLICES_PER_HOP: u64 = 32;
const MAX_SLICES: u64 = 1024;
/// Slices and messages start on a boundary at which every fabric starts a new transaction.
const ALIGNMENT: u64 = 256;
/// The size of the tail of a message whose flags are among its data.
const TAIL_LINE_BYTES: u64 = 128;

/// Where a schedule comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScheduleSource {
    BuiltIn(Algorithm),
    MscclFile,
    ExpertKernel(Direction),
}

impl ScheduleSource {
    /// Returns the name that a result gives as the `algorithm`.
    pub fn name(self) -> &'static str {
        match self {
            Self::BuiltIn(algorithm) => algorithm.name(),
            Self::MscclFile => "msccl",
            Self::ExpertKernel(direction) => direction.name(),
        }
    }

    pub fn is_expert_kernel(self) -> bool {
        matches!(self, Self::ExpertKernel(_))
    }

    pub fn is_in_network(self) -> bool {
        self == Self::BuiltIn(Algorithm::InNetwork)
    }
}

/// A schedule with a framing, which is one of the choices that a planner has.
#[derive(Clone)]
pub struct PlanChoice {
    pub source: ScheduleSource,
    pub schedule: Arc<dyn Schedule>,
    pub framing: Framing,
}

/// How a block is divided into slices.
#[derive(Clone, Copy)]
pub enum Slicing {
    /// The block has this many slices of equal size.
    Count(u64),
    /// Each slice has this many bytes, and the last has the rest.
    Bytes(u64),
}

/// A schedule at one size.
///
/// Every block is divided into *slices*. Each slice runs through the steps of a channel on its own, so that one slice
/// can be sent while software works on the next.
///
/// Every member has the same addresses. They start with a slot for each message that the member can receive, ordered
/// by slice, channel, step and slot. The member's blocks follow, for other members to load.
pub struct CollectivePlan {
    pub source: ScheduleSource,
    pub schedule: Arc<dyn Schedule>,
    pub shape: ScheduleShape,
    pub framing: Framing,
    pub reduction: Reduction,
    /// The size as nccl-tests counts it, which is that of the whole buffer.
    pub size: u64,
    pub block_bytes: u64,
    pub slices: u32,
    slice_bytes: u64,
    /// The distance from the address of one message to that of the next.
    message_pitch: u64,
    pub costs: Costs,
    /// The results that a reduction must give at `wire`. All members share them, and the first to finish computes them.
    pub(super) expected_sums: OnceLock<ExpectedSums>,
}

/// The sizes of the two writes that make up a message.
#[derive(Clone, Copy)]
pub struct MessageSize {
    /// The data, which is sent as fast as the ports take it.
    pub body: u64,
    /// The flag or the last line that tells the receiver that the message is complete. It is held back until software
    /// has finished with the message.
    pub tail: u64,
}

/// The message that a write belongs to.
pub struct MessageLocation {
    /// The number of the message's slice and channel, which is `slice * channels + channel`.
    pub cursor: u32,
    /// The index of the step that receives the message.
    pub step: u32,
    /// The address at which the message starts.
    pub start: u64,
}

/// The bytes that all the members of a collective move.
#[derive(Clone, Copy, Default)]
pub struct PlanTotals {
    /// The bytes of all operations but the tails of messages.
    pub issued: u64,
    /// The user's own bytes among all that is issued.
    pub user_issued: u64,
    /// The user's bytes that are delivered, including the copies that a switch makes.
    pub user_delivered: u64,
}

impl PlanTotals {
    /// Adds the bytes of another collective. The sums saturate.
    pub fn add(&mut self, other: Self) {
        self.issued = self.issued.saturating_add(other.issued);
        self.user_issued = self.user_issued.saturating_add(other.user_issued);
        self.user_delivered = self.user_delivered.saturating_add(other.user_delivered);
    }
}

/// Returns the size of one block. A size that does not divide into whole elements is rounded up.
pub fn block_bytes(shape: &ScheduleShape, size: u64, reduction: Reduction) -> u64 {
    let size = if shape.collective == Collective::Barrier { 0 } else { size };
    size.div_ceil(shape.blocks.into()).next_multiple_of(reduction.data_type.width() as u64)
}

/// Returns the largest number of slices that is worth simulating for a schedule.
pub fn max_slices(shape: &ScheduleShape) -> u64 {
    (MAX_SLICES_PER_HOP * u64::from(shape.depth)).min(MAX_SLICES)
}

impl CollectivePlan {
    /// Says whether many slices flow one way through members that pass them on.
    pub fn is_relayed(&self) -> bool {
        let is_one_way = matches!(self.shape.collective, Collective::Broadcast | Collective::Reduce);
        is_one_way && self.shape.depth > 1 && self.slices >= MIN_RELAYED_SLICES
    }

    pub fn new(choice: PlanChoice, size: u64, slicing: Slicing, reduction: Reduction, costs: Costs) -> Self {
        let PlanChoice { source, schedule, framing } = choice;
        let shape = schedule.shape();
        let block_bytes = block_bytes(&shape, size, reduction);
        let slice_bytes = match slicing {
            Slicing::Count(count) => block_bytes.div_ceil(count),
            Slicing::Bytes(bytes) => bytes,
        };
        let slice_bytes = slice_bytes.next_multiple_of(ALIGNMENT).min(block_bytes);
        // A flag is aligned to its size, so a message needs room for padding as well as for the flag.
        let max_message_bytes = u64::from(shape.blocks_per_message) * framing.framed(slice_bytes) + 2 * FLAG_BYTES;
        Self {
            source,
            schedule,
            shape,
            framing,
            reduction,
            size,
            block_bytes,
            slices: block_bytes.div_ceil(slice_bytes.max(1)).max(1) as u32,
            slice_bytes,
            message_pitch: max_message_bytes.next_multiple_of(ALIGNMENT),
            costs,
            expected_sums: OnceLock::new(),
        }
    }

    /// Returns a key for caching. Two built-in plans with the same key take the same time on one pod.
    pub fn cache_key(&self) -> String {
        let Self { shape, source, framing, size, slice_bytes, costs, .. } = self;
        format!("{shape:?} {source:?} {framing:?} {size} {slice_bytes} {costs:?}")
    }

    /// Returns the bytes of each block that belong to a slice.
    #[inline]
    pub fn slice_range(&self, slice: u32) -> Range<u64> {
        let start = u64::from(slice) * self.slice_bytes;
        start..self.block_bytes.min(start + self.slice_bytes)
    }

    /// Returns the size of a message that carries one slice of `count` blocks.
    #[inline]
    pub fn message_size(&self, count: u32, slice: u32) -> MessageSize {
        let Range { start, end } = self.slice_range(slice);
        let count = u64::from(count);
        if self.framing == Framing::Simple {
            return MessageSize { body: count * (end - start), tail: FLAG_BYTES };
        }
        let framed = self.framing.framed(end - start);
        if framed == 0 || count == 0 {
            MessageSize { body: 0, tail: FLAG_BYTES }
        } else if framed <= TAIL_LINE_BYTES {
            MessageSize { body: count * framed, tail: 0 }
        } else {
            MessageSize { body: count * framed - TAIL_LINE_BYTES, tail: TAIL_LINE_BYTES }
        }
    }

    #[inline]
    fn slice_step<'a>(&self, step: &'a Step, index: u32, slice: u32) -> SliceStep<'a> {
        let Range { start, end } = self.slice_range(slice);
        SliceStep {
            step,
            bytes: end - start,
            is_first: index == 0 && slice == 0,
            is_last: index + 1 == self.shape.steps && slice + 1 == self.slices,
        }
    }

    /// Returns the time before `step`, which has this `index` in its channel, does anything for a slice.
    #[inline]
    pub fn fixed_time(&self, step: &Step, index: u32, slice: u32) -> Picos {
        self.costs.fixed_time(self.slice_step(step, index, slice))
    }

    /// Returns the time that the thread blocks take to move one slice of a step's blocks.
    #[inline]
    pub fn work_time(&self, step: &Step, index: u32, slice: u32) -> Picos {
        self.costs.work_time(self.slice_step(step, index, slice))
    }

    /// Returns the number of slices, counting a short last slice as a fraction.
    pub fn fractional_slices(&self) -> f64 {
        (self.block_bytes as f64 / self.slice_bytes.max(1) as f64).max(1.0)
    }

    /// Returns the address of a message. `cursor` is `slice * channels + channel`.
    #[inline]
    pub fn message_address(&self, cursor: u32, step: u32, slot: u32) -> u64 {
        let ScheduleShape { steps, messages_per_step, .. } = self.shape;
        let step_number = u64::from(cursor) * u64::from(steps) + u64::from(step);
        (step_number * u64::from(messages_per_step) + u64::from(slot)) * self.message_pitch
    }

    /// Finds the message that contains an address. This runs for every write, so it skips the divisions that it can.
    #[inline]
    pub fn message_at(&self, address: u64) -> MessageLocation {
        let steps = u64::from(self.shape.steps);
        let messages_per_step = u64::from(self.shape.messages_per_step);
        let message_number = address / self.message_pitch;
        let step_number = if messages_per_step == 1 { message_number } else { message_number / messages_per_step };
        let cursor = if step_number < steps { 0 } else { step_number / steps };
        MessageLocation {
            cursor: cursor as u32,
            step: (step_number - cursor * steps) as u32,
            start: message_number * self.message_pitch,
        }
    }

    /// Returns the address from which other members load one of a member's blocks.
    pub fn block_address(&self, block: u32) -> u64 {
        self.message_address(self.slices * self.shape.channels, 0, 0) + u64::from(block) * self.block_pitch()
    }

    /// Returns the distance from the address of one block to that of the next.
    pub fn block_pitch(&self) -> u64 {
        self.block_bytes.next_multiple_of(ALIGNMENT)
    }

    /// Returns the end of the plan's addresses. It saturates, so that a plan whose addresses would wrap is refused.
    pub fn extent(&self) -> u64 {
        let ScheduleShape { channels, steps, messages_per_step, blocks, .. } = self.shape;
        let factors = [self.slices, channels, steps, messages_per_step].map(u64::from);
        let message_bytes = factors.into_iter().fold(self.message_pitch, u64::saturating_mul);
        message_bytes.saturating_add(self.block_pitch().saturating_mul(2 * u64::from(blocks)))
    }

    /// Returns whether all members do the same, each with the peers at the same distances from itself.
    pub fn is_symmetric(&self) -> bool {
        self.schedule.is_symmetric()
    }

    /// Calls `visit` with each step of a member.
    pub fn for_each_step(&self, member: u32, mut visit: impl FnMut(&Step)) {
        let mut step = Step::default();
        for channel in 0..self.shape.channels {
            for index in 0..self.schedule.step_count(member, channel) {
                visit(step.load(&*self.schedule, member, channel, index));
            }
        }
    }

    /// Lists the numbers in a member's steps that all the members of a symmetric schedule have in common.
    fn outline_of(&self, member: u32) -> Vec<u32> {
        let members = self.shape.members;
        let distance_to = |peer| match peer {
            Peer::Member(peer) => (peer + members - member) % members,
            Peer::Group => members,
        };
        let mut outline = Vec::new();
        self.for_each_step(member, |step| {
            outline.push(step.blocks_moved);
            outline.extend(step.peers().map(distance_to));
            outline.extend(step.receives.iter().map(|receive| receive.count));
            outline.extend(step.sends.iter().flat_map(|send| [send.count, send.to_step.channel, send.to_step.index]));
        });
        outline
    }

    /// Returns the bytes of all the messages that a member receives, with their tails.
    pub fn received_bytes(&self, member: u32) -> u64 {
        let mut bytes = 0;
        self.for_each_step(member, |step| {
            for receive in &step.receives {
                let sizes = (0..self.slices).map(|slice| self.message_size(receive.count, slice));
                bytes += sizes.map(|size| size.body + size.tail).sum::<u64>();
            }
        });
        bytes
    }

    pub fn totals(&self) -> PlanTotals {
        let members = self.shape.members;
        debug_assert!(!self.is_symmetric() || self.outline_of(0) == self.outline_of(members - 1));
        // In a symmetric schedule, one member counts for all.
        let weight = if self.is_symmetric() { members } else { 1 };
        let mut messages = 0u64;
        let mut blocks_sent = 0u64;
        let mut blocks_loaded = 0u64;
        let mut multicast_copies = 0u64;
        for member in 0..members / weight {
            let weight = u64::from(weight);
            self.for_each_step(member, |step| {
                for send in step.sends.iter().filter(|send| send.count > 0) {
                    messages += weight;
                    blocks_sent += weight * u64::from(send.count);
                    if send.peer == Peer::Group {
                        multicast_copies += weight * u64::from(members - 1);
                    }
                }
                blocks_loaded += weight * step.loads.len() as u64;
            });
        }
        // Each block after the first adds the same number of bytes to the body of a message.
        let body_bytes = |count| (0..self.slices).map(|slice| self.message_size(count, slice).body).sum::<u64>();
        let first_block_bytes = body_bytes(1);
        let further_block_bytes = body_bytes(2) - first_block_bytes;
        let user_issued = (blocks_sent + blocks_loaded).saturating_mul(self.block_bytes);
        PlanTotals {
            issued: messages
                .saturating_mul(first_block_bytes)
                .saturating_add((blocks_sent - messages) * further_block_bytes + blocks_loaded * self.block_bytes),
            user_issued,
            user_delivered: user_issued.saturating_add(multicast_copies.saturating_mul(self.block_bytes)),
        }
    }
}
