//! One member's part in one running collective, which turns the steps of a plan into writes, reads and flags.
//!
//! Software and the ports work side by side. The body of a message goes as fast as the ports take it. Its tail, which
//! tells the receiver that the message is complete, is held back until software could have moved that much data.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::ops::Range;

use flitwise_base::transaction::{Data, Engine, Issued, Op, Operation};
use flitwise_base::units::{Picos, Time};

use super::placed::PlacedCollective;
use super::plan::{CollectivePlan, FLAG_BYTES, MessageSize};
use super::schedule::{Step, StepId};
use super::transfers::{Transfer, TransferLabel, TransferQueue, Transfers};
use super::values::{MemberValues, WrongElement};
use crate::software::Framing;

/// The state that all the calls of one accelerator share, and in which they leave their operations and timers.
pub struct RankContext {
    pub now: Time,
    engine: Engine,
    /// The operations that are ready to be issued.
    pub operations: VecDeque<Operation>,
    pub timers: BinaryHeap<Reverse<CallTimer>>,
    pub transfers: Transfers,
    /// The step that was generated last. It is kept because the same step is often wanted twice in a row.
    step: Step,
    cached_step: Option<CachedStep>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
struct CachedStep {
    call: u32,
    id: StepId,
}

impl RankContext {
    pub fn new(engine: Engine) -> Self {
        Self {
            now: Time::ZERO,
            engine,
            operations: VecDeque::new(),
            timers: BinaryHeap::new(),
            transfers: Transfers::new(),
            step: Step::default(),
            cached_step: None,
        }
    }

    /// Makes the call in the slot `call` start at the time `at`.
    pub fn start_call_at(&mut self, at: Time, call: u32) {
        self.timers.push(Reverse(CallTimer { at, call, event: TimerEvent::Start }));
    }

    /// Must be called when a call has finished, since another call may then take its slot.
    pub fn clear_cached_step(&mut self) {
        self.cached_step = None;
    }
}

/// A time at which a call has something to do. Timers expire in the order of these fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallTimer {
    pub at: Time,
    /// The slot of the call among its accelerator's calls.
    pub call: u32,
    event: TimerEvent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum TimerEvent {
    /// The host has launched the call.
    Start,
    /// The fixed time before a channel's step is over.
    FixedTimeOver { channel: u32 },
    /// Software has finished its work on a channel's step.
    StepWorkOver { channel: u32 },
    /// Software has finished its work on one message.
    MessageWorkOver { transfer: u32 },
}

/// One member's part in a collective that has started, or that a peer has already written to.
///
/// The rank's driver creates the call and has it started with [`RankContext::start_call_at`]. It then passes on each
/// expired timer, each event of the call's operations and each write of a peer through the `on_*` methods, and issues
/// the operations that those leave in the [`RankContext`]. Once [`is_finished`](Self::is_finished) holds, the driver
/// drops the call.
pub struct ActiveCall {
    placed: PlacedCollective,
    /// The slot of this call among its accelerator's calls.
    slot: u32,
    member: u32,
    /// A cursor for each slice in each channel, at the index `slice * channels + channel`.
    cursors: Vec<Cursor>,
    channels: Vec<Channel>,
    writes: TransferQueue,
    reads: TransferQueue,
    /// The number of cursors that have steps left, plus that of the messages whose last operation is not yet issued.
    unfinished: u32,
    /// The member's buffers. They exist only at `wire`.
    values: Option<Box<MemberValues>>,
}

/// The progress of one slice through the steps of one channel.
#[derive(Default)]
struct Cursor {
    /// The index of the current step.
    step: u32,
    /// Whether the current step waits for messages or for another channel.
    is_waiting: bool,
    /// The step of another channel that the current step waits for.
    after: Option<StepId>,
    expected_bytes: u64,
    arrived_bytes: u64,
    /// The bytes that have already arrived for each of the following steps.
    early_bytes: VecDeque<u64>,
    /// The number of parts of the current step that are not done. Software's work is one part, and each load another.
    unfinished_parts: u32,
}

/// The thread blocks of one channel, which work on one slice at a time.
#[derive(Default)]
struct Channel {
    /// The cursor whose step software is working on.
    running: Option<u32>,
    /// The cursors whose steps could run. Earlier slices go first.
    ready: BinaryHeap<Reverse<u32>>,
}

impl ActiveCall {
    pub fn new(placed: PlacedCollective, slot: u32, member: u32, with_values: bool) -> Self {
        let plan = &placed.plan;
        let cursors = plan.slices * plan.shape.channels;
        Self {
            cursors: (0..cursors).map(|_| Cursor::default()).collect(),
            channels: (0..plan.shape.channels).map(|_| Channel::default()).collect(),
            writes: TransferQueue::new(&plan.shape),
            reads: TransferQueue::new(&plan.shape),
            unfinished: cursors,
            values: with_values.then(|| Box::new(MemberValues::new(plan, member))),
            placed,
            slot,
            member,
        }
    }

    pub fn is_finished(&self) -> bool {
        self.unfinished == 0
    }

    /// Checks the member's result, and returns the number of elements that were checked. Only `wire` has any.
    pub fn check_result(&self) -> Result<u64, WrongElement> {
        match &self.values {
            Some(values) => values.check(&self.placed.plan, self.member),
            None => Ok(0),
        }
    }

    /// Most schedules have one channel, so this and `channel_of` skip the division for those.
    #[inline]
    fn slice_of(&self, cursor: u32) -> u32 {
        match self.channels.len() as u32 {
            1 => cursor,
            channels => cursor / channels,
        }
    }

    #[inline]
    fn channel_of(&self, cursor: u32) -> u32 {
        match self.channels.len() as u32 {
            1 => 0,
            channels => cursor % channels,
        }
    }

    pub fn on_timer(&mut self, timer: CallTimer, rank: &mut RankContext) {
        match timer.event {
            TimerEvent::Start => {
                for cursor in 0..self.cursors.len() as u32 {
                    self.enter_step(cursor, rank);
                }
            }
            TimerEvent::FixedTimeOver { channel } => self.run_step(channel, true, rank),
            TimerEvent::StepWorkOver { channel } => self.finish_work(channel, rank),
            TimerEvent::MessageWorkOver { transfer } => Self::end_message_wait(transfer, rank),
        }
        self.start_ready_work(rank);
    }

    /// Finds out what the step that a cursor has just reached must wait for.
    #[inline]
    fn enter_step(&mut self, number: u32, rank: &mut RankContext) {
        let slice = self.slice_of(number);
        let channel = self.channel_of(number);
        let plan = &*self.placed.plan;
        let cursor = &mut self.cursors[number as usize];
        if cursor.step == plan.schedule.step_count(self.member, channel) {
            self.unfinished -= 1;
            return;
        }
        let step = rank.step.load(&*plan.schedule, self.member, channel, cursor.step);
        rank.cached_step = Some(CachedStep { call: self.slot, id: StepId { channel, index: cursor.step } });
        let sizes = step.receives.iter().map(|receive| plan.message_size(receive.count, slice));
        cursor.expected_bytes = sizes.map(|size| size.body + size.tail).sum();
        cursor.after = step.after;
        cursor.is_waiting = true;
        self.queue_if_ready(number);
    }

    /// Queues a cursor for its channel, if its step has all that it waits for.
    #[inline]
    fn queue_if_ready(&mut self, number: u32) {
        let channel = self.channel_of(number);
        let first_of_slice = number - channel;
        let has_finished = |step: StepId| self.cursors[(first_of_slice + step.channel) as usize].step > step.index;
        let cursor = &self.cursors[number as usize];
        if cursor.is_waiting && cursor.arrived_bytes >= cursor.expected_bytes && cursor.after.is_none_or(has_finished) {
            self.cursors[number as usize].is_waiting = false;
            self.channels[channel as usize].ready.push(Reverse(number));
        }
    }

    /// Starts every step and every transfer that can start.
    #[inline]
    fn start_ready_work(&mut self, rank: &mut RankContext) {
        let can_start = |channel: &Channel| channel.running.is_none() && !channel.ready.is_empty();
        while let Some(index) = self.channels.iter().position(can_start) {
            let channel = &mut self.channels[index];
            channel.running = channel.ready.pop().map(|Reverse(cursor)| cursor);
            self.run_step(index as u32, false, rank);
        }
        let thread_blocks = self.placed.plan.costs.thread_blocks;
        for queue in [&mut self.writes, &mut self.reads] {
            while let Some(number) = queue.start_next(&rank.transfers, thread_blocks) {
                let transfer = rank.transfers.get(number);
                // If the tail waits for nothing but the body and follows it without a gap, `flow` may send both at
                // once.
                let is_tail_next = transfer.last_operation_waits == 1 && transfer.body_bytes.is_multiple_of(FLAG_BYTES);
                rank.operations.push_back(Operation {
                    label: TransferLabel::new(number, false).0,
                    uses_nearest_ports: self.placed.plan.shape.uses_nearest_ports,
                    is_relayed: self.placed.plan.is_relayed(),
                    flag_bytes: if is_tail_next { transfer.tail_bytes as u8 } else { 0 },
                    ..Operation::new(transfer.op, rank.engine, transfer.target, transfer.address, transfer.body_bytes)
                });
            }
        }
    }

    /// Carries out the step that a channel is running. If the step has a fixed time that is not over yet, this only
    /// sets a timer.
    fn run_step(&mut self, channel: u32, is_fixed_time_over: bool, rank: &mut RankContext) {
        let Some(cursor) = self.channels[channel as usize].running else { return };
        let slice = self.slice_of(cursor);
        let index = self.cursors[cursor as usize].step;
        let call = self.slot;
        let placed = &self.placed;
        let PlacedCollective { plan, base_address, .. } = placed;
        let RankContext { now, engine, operations, timers, transfers, step, cached_step } = rank;
        let now = *now;

        let wanted = Some(CachedStep { call, id: StepId { channel, index } });
        if *cached_step != wanted {
            step.load(&*plan.schedule, self.member, channel, index);
            *cached_step = wanted;
        }
        let fixed_time = if is_fixed_time_over { Picos(0) } else { plan.fixed_time(step, index, slice) };
        if fixed_time.0 > 0 {
            timers.push(Reverse(CallTimer {
                at: now + fixed_time,
                call,
                event: TimerEvent::FixedTimeOver { channel },
            }));
            return;
        }

        if let Some(values) = &mut self.values {
            values.receive_and_copy(plan, step, cursor, index);
        }
        let work_end = now + plan.work_time(step, index, slice);
        let slice_range = plan.slice_range(slice);
        let slice_bytes = slice_range.end - slice_range.start;
        let new_transfer = |op, peer, address: u64, body_bytes| Transfer {
            call,
            cursor,
            op,
            target: placed.target(self.member, peer),
            address: base_address + address,
            body_bytes,
            tail_bytes: 0,
            last_operation_waits: 0,
            incomplete_operations: 1,
            needs_fence: plan.framing == Framing::Simple,
            reduce_with: None,
            into: 0,
            data: Vec::new(),
        };

        for load in &step.loads {
            let number = transfers.insert(Transfer {
                reduce_with: load.reduce_with,
                into: load.into,
                data: if self.values.is_some() { vec![0; slice_bytes as usize] } else { Vec::new() },
                ..new_transfer(Op::Read, load.peer, plan.block_address(load.from) + slice_range.start, slice_bytes)
            });
            self.reads.push(slice, number);
        }
        self.cursors[cursor as usize].unfinished_parts = 1 + step.loads.len() as u32;

        self.unfinished += step.sends.len() as u32;
        for send in &step.sends {
            let MessageSize { body, tail } = plan.message_size(send.count, slice);
            let peer_cursor = slice * plan.shape.channels + send.to_step.channel;
            let address = plan.message_address(peer_cursor, send.to_step.index, send.slot);
            let message_work_end = work_end.max(now + plan.costs.peer_time(u64::from(send.count) * slice_bytes));
            let waits_for_software = message_work_end > now;
            // A message of one write has nothing to send ahead, so all of it waits for software.
            let has_two_writes = body > 0 && tail > 0;
            let number = transfers.insert(Transfer {
                tail_bytes: tail,
                last_operation_waits: u8::from(has_two_writes) + u8::from(waits_for_software),
                incomplete_operations: 1 + u8::from(has_two_writes),
                data: match &self.values {
                    Some(values) => values.message(plan, send.from..send.from + send.count, slice),
                    None => Vec::new(),
                },
                ..new_transfer(Op::Write, send.peer, address, body)
            });
            if has_two_writes {
                self.writes.push(slice, number);
            } else if !waits_for_software {
                operations.push_back(transfers.get(number).last_operation(number, *engine));
            }
            if waits_for_software {
                let event = TimerEvent::MessageWorkOver { transfer: number };
                timers.push(Reverse(CallTimer { at: message_work_end, call, event }));
            }
        }

        if work_end > now {
            timers.push(Reverse(CallTimer { at: work_end, call, event: TimerEvent::StepWorkOver { channel } }));
        } else {
            self.finish_work(channel, rank);
        }
    }

    /// Frees a channel whose thread blocks have finished their work on a step.
    #[inline]
    fn finish_work(&mut self, channel: u32, rank: &mut RankContext) {
        if let Some(cursor) = self.channels[channel as usize].running.take() {
            self.finish_part_of_step(cursor, rank);
        }
    }

    /// Notes that a step's work or one of its loads is done, and moves the cursor on if that was the last part.
    #[inline]
    fn finish_part_of_step(&mut self, number: u32, rank: &mut RankContext) {
        let cursor = &mut self.cursors[number as usize];
        cursor.unfinished_parts -= 1;
        if cursor.unfinished_parts > 0 {
            return;
        }
        cursor.step += 1;
        cursor.arrived_bytes = cursor.early_bytes.pop_front().unwrap_or(0);
        self.enter_step(number, rank);
        // Only explicit thread blocks wait for one another's steps.
        if self.placed.plan.shape.has_explicit_thread_blocks {
            let first_of_slice = number - self.channel_of(number);
            for other in first_of_slice..first_of_slice + self.channels.len() as u32 {
                self.queue_if_ready(other);
            }
        }
    }

    /// Ends one of the waits of a message's last operation, and queues that operation if it has no other.
    #[inline]
    fn end_message_wait(number: u32, rank: &mut RankContext) {
        let transfer = rank.transfers.get_mut(number);
        transfer.last_operation_waits -= 1;
        if transfer.last_operation_waits == 0 {
            rank.operations.push_back(transfer.last_operation(number, rank.engine));
        }
    }

    /// Handles the issue of one of the call's operations. If no later write can overtake the body of a message, its
    /// fence costs nothing. Otherwise the tail waits until the body has completed.
    pub fn on_issued(&mut self, label: TransferLabel, how: Issued, rank: &mut RankContext) {
        if label.is_last() {
            self.unfinished -= 1;
            return;
        }
        let transfer = rank.transfers.get_mut(label.transfer());
        transfer.needs_fence &= how == Issued::Unordered;
        let queue = if transfer.op == Op::Read { &mut self.reads } else { &mut self.writes };
        queue.on_issued(label.transfer());
        if how == Issued::WithFlag {
            // The tail has gone with the body, so it will not be an operation of its own.
            transfer.incomplete_operations -= 1;
            self.unfinished -= 1;
        } else if transfer.op == Op::Write && !transfer.needs_fence {
            Self::end_message_wait(label.transfer(), rank);
        }
        self.start_ready_work(rank);
    }

    /// Handles the completion of an operation that [`Transfers::on_completed`] says the call waits for.
    pub fn on_completed(&mut self, label: TransferLabel, rank: &mut RankContext) {
        let transfer = rank.transfers.get_mut(label.transfer());
        if transfer.op == Op::Write {
            Self::end_message_wait(label.transfer(), rank);
            return;
        }
        let Transfer { cursor, reduce_with, into, .. } = *transfer;
        let data = std::mem::take(&mut transfer.data);
        rank.transfers.remove(label.transfer());
        let slice = self.slice_of(cursor);
        if let Some(values) = &mut self.values {
            let plan = &self.placed.plan;
            values.store(plan, &plan.slice_range(slice), &data, reduce_with, into);
        }
        self.finish_part_of_step(cursor, rank);
        self.start_ready_work(rank);
    }

    /// Handles a peer's write to these addresses, which has taken effect in this member's memory.
    #[inline]
    pub fn on_written(&mut self, addresses: Range<u64>, rank: &mut RankContext) {
        let message = self.placed.plan.message_at(addresses.start - self.placed.base_address);
        let Some(cursor) = self.cursors.get_mut(message.cursor as usize) else { return };
        let bytes = addresses.end - addresses.start;
        if message.step > cursor.step {
            let steps_between = (message.step - cursor.step - 1) as usize;
            cursor.early_bytes.resize(cursor.early_bytes.len().max(steps_between + 1), 0);
            cursor.early_bytes[steps_between] += bytes;
            return;
        }
        cursor.arrived_bytes += bytes;
        if cursor.arrived_bytes >= cursor.expected_bytes {
            self.queue_if_ready(message.cursor);
            self.start_ready_work(rank);
        }
    }

    /// Carries out a peer's access at `wire`. Returns `None` if the addresses are not in this call's buffers.
    pub fn serve(&mut self, op: Op, addresses: Range<u64>, data: &[u8]) -> Option<Data> {
        let plan = &self.placed.plan;
        let values = self.values.as_mut()?;
        let address = addresses.start - self.placed.base_address;
        if op == Op::Write {
            values.stage(plan.message_at(address).start, address, data);
            return Some(None);
        }
        let offset = address.checked_sub(plan.block_address(0))?;
        let block = offset.checked_div(plan.block_pitch())?;
        let start = offset % plan.block_pitch();
        let bytes = values.read(plan, block as u32, &(start..start + addresses.end - addresses.start))?;
        Some(Some(bytes.into()))
    }

    /// Describes what the call waits for, to explain a stalled run.
    pub fn waits_for(&self) -> String {
        let CollectivePlan { shape, size, .. } = &*self.placed.plan;
        let step = self.cursors.iter().filter(|cursor| cursor.is_waiting).map(|cursor| cursor.step).min();
        let step = step.map_or(String::new(), |step| format!("step {step} of "));
        format!("{step}{} of {size} B among {} ranks", shape.collective.with_article(), shape.members)
    }
}
