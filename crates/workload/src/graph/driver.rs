//! The driver of one rank, which starts each node of the rank's graph once its predecessors have finished.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use flitwise_base::support::Pool;
use flitwise_base::transaction::{
    Access, Data, Driver, DriverCapabilities, EndpointId, IssueMode, Issued, MemoryRole, Op, Operation, Signal, Status,
};
use flitwise_base::units::{Picos, Time};

use super::analysis::{RankOutcome, WrongResult};
use super::coverage::Span;
use super::dry_run::ClassNode;
use super::nodes::Task;
use super::planned::{PartId, PlannedCalls};
use super::processors::Processors;
use super::program::{Countdown, Program};
use super::reuse::Decision;
use super::run::{GraphRun, RunState};
use crate::collective::{ActiveCall, RankContext, TransferLabel, WrongElement};
use crate::collective_kind::Collective;

/// A part of a call that this rank has started, or that a peer has already written to.
struct OpenCall {
    state: ActiveCall,
    id: PartId,
    /// The rank's node for the call, once the rank has reached it.
    node: Option<u32>,
    /// The addresses of this rank that belong to the part.
    addresses: Range<u64>,
    /// The bytes that are yet to arrive, if the call is a message to this rank.
    missing_bytes: u64,
}

/// A time at which a node has something to do. Timers expire in the order of these fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct NodeTimer {
    at: Time,
    node: u32,
    event: NodeEvent,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum NodeEvent {
    /// Compute, a delay or a replayed call is over.
    Finish,
    /// The rank has waited long enough to learn whether the node's call is replayed.
    HoldOver { communicator: u32, arrival: Time },
}

/// The calls of one kind that a rank has replayed.
struct ReplayedCalls {
    /// The position of one of them.
    position: u32,
    count: u64,
}

pub struct RankDriver {
    run: Arc<GraphRun>,
    rank: EndpointId,
    /// The class of ranks that this rank is simulated for.
    class: u32,
    program: Arc<Program>,
    /// These count down the predecessors of the nodes that are to come, and the parts of the calls that are under way.
    predecessors: Countdown,
    parts: Countdown,
    unfinished_nodes: u32,
    ready: VecDeque<u32>,
    timers: BinaryHeap<Reverse<NodeTimer>>,
    processors: Processors,
    /// The time at which the latest launch ends. The host launches one call at a time.
    launch_end: Time,
    /// The open calls. A call's place in this pool is its *slot*.
    open_calls: Pool<Option<OpenCall>>,
    slots: BTreeMap<PartId, u32>,
    /// The slot of the call that a peer accessed last. The next access is most often for the same call.
    last_accessed_slot: u32,
    context: RankContext,
    /// The calls that have been replayed, keyed by their communicator and their kind.
    replayed: BTreeMap<(u32, usize), ReplayedCalls>,
    outcome: RankOutcome,
    has_failed: bool,
}

impl RankDriver {
    /// Makes the driver of the rank that represents a class.
    pub fn new(run: Arc<GraphRun>, class: u32) -> Self {
        let program = Arc::clone(run.layout.program(class));
        let driver = Self {
            rank: run.layout.classes.ranks[class as usize].representative as EndpointId,
            class,
            predecessors: Countdown::default(),
            parts: Countdown::default(),
            unfinished_nodes: program.node_count(),
            ready: program.first_nodes(true).collect(),
            timers: BinaryHeap::new(),
            processors: Processors::default(),
            launch_end: Time::ZERO,
            open_calls: Pool::new(),
            slots: BTreeMap::new(),
            last_accessed_slot: 0,
            context: RankContext::new(run.layout.planned.engine),
            replayed: BTreeMap::new(),
            outcome: RankOutcome::default(),
            has_failed: false,
            program,
            run,
        };
        driver.publish_outcome_if_finished();
        driver
    }

    fn calls_of(&self, communicator: u32) -> &PlannedCalls {
        &self.run.layout.planned.group_of(self.rank, communicator).calls
    }

    fn publish_outcome_if_finished(&self) {
        if self.unfinished_nodes == 0 {
            self.run.state().analysis.on_rank_finished(self.class, self.outcome);
        }
    }

    fn start_ready_nodes(&mut self) {
        while let Some(node) = self.ready.pop_front() {
            match self.program.task(node) {
                Task::Compute(_) | Task::Host(_) => self.processors.enqueue(&self.program, node),
                Task::EMPTY => self.finish_node(node),
                Task::Delay(time) => self.start_timed_node(node, time),
                Task::Call { communicator } => self.reach_call(node, communicator),
            }
        }
        while let Some(next) = self.processors.start_next() {
            self.start_timed_node(next.node, next.time);
        }
    }

    fn start_timed_node(&mut self, node: u32, time: Picos) {
        let span = Span { start: self.context.now, end: self.context.now + time };
        self.timers.push(Reverse(NodeTimer { at: span.end, node, event: NodeEvent::Finish }));
        let class_node = ClassNode { rank_class: self.class, node };
        let RunState { analysis, reuse } = &mut *self.run.state();
        analysis.on_timed_node(&self.run.layout, class_node, self.program.task(node), span);
        if let Some(reuse) = reuse {
            reuse.on_timed_node(class_node);
        }
    }

    fn reach_call(&mut self, node: u32, communicator: u32) {
        let now = self.context.now;
        let layout = &self.run.layout;
        let place = layout.classes.place(self.class, communicator);
        let position = self.program.position(node);
        let mut state = self.run.state();
        state.analysis.on_arrival(layout, place, position, now);
        let decision = match &mut state.reuse {
            Some(reuse) => reuse.on_arrival(layout, ClassNode { rank_class: self.class, node }, place, position, now),
            None => Decision::Simulate,
        };
        drop(state);
        self.follow(decision, node, communicator, now);
    }

    fn on_node_timer(&mut self, NodeTimer { node, event, .. }: NodeTimer) {
        match event {
            NodeEvent::Finish => self.finish_node(node),
            NodeEvent::HoldOver { communicator, arrival } => {
                let group_class = self.run.layout.classes.place(self.class, communicator).group_class;
                let decision = match &mut self.run.state().reuse {
                    Some(reuse) => reuse.on_hold_over(group_class, self.program.position(node)),
                    None => Decision::Simulate,
                };
                self.follow(decision, node, communicator, arrival);
            }
        }
    }

    /// Acts on the decision for a call that the rank reached at the time `arrival`.
    fn follow(&mut self, decision: Decision, node: u32, communicator: u32, arrival: Time) {
        match decision {
            Decision::Simulate => self.launch(node, communicator, arrival),
            Decision::Replay { end } => {
                let position = self.program.position(node);
                let key = (communicator, self.calls_of(communicator).kind(position));
                self.replayed.entry(key).or_insert(ReplayedCalls { position, count: 0 }).count += 1;
                self.timers.push(Reverse(NodeTimer { at: end, node, event: NodeEvent::Finish }));
            }
            Decision::Hold { until } => {
                let event = NodeEvent::HoldOver { communicator, arrival };
                self.timers.push(Reverse(NodeTimer { at: until, node, event }));
            }
        }
    }

    /// Has the host launch the call that `node` is this rank's part in. All the parts of a call share one launch.
    fn launch(&mut self, node: u32, communicator: u32, arrival: Time) {
        let position = self.program.position(node);
        let parts = &self.calls_of(communicator).at(position).parts;
        let part_count = parts.len() as u32;
        self.launch_end = self.launch_end.max(arrival) + parts[0].plan.costs.launch;
        for part in 0..part_count {
            let slot = self.open(PartId { communicator, position, part });
            self.open_calls[slot].as_mut().expect("an open call has its slot").node = Some(node);
            self.context.start_call_at(self.launch_end.max(self.context.now), slot);
        }
    }

    fn finish_node(&mut self, node: u32) {
        let task = self.program.task(node);
        self.processors.release(task);
        self.outcome.end = self.context.now;
        if let Task::Call { communicator } = task {
            self.report_finished_call(node, communicator);
        }
        for successor in self.program.successors(node, true) {
            if self.predecessors.count(successor, self.program.predecessor_count(successor, true)) {
                self.ready.push_back(successor);
            }
        }
        self.unfinished_nodes -= 1;
        self.publish_outcome_if_finished();
    }

    fn report_finished_call(&self, node: u32, communicator: u32) {
        let now = self.context.now;
        let layout = &self.run.layout;
        let place = layout.classes.place(self.class, communicator);
        let position = self.program.position(node);
        let RunState { analysis, reuse } = &mut *self.run.state();
        analysis.on_call_finished(layout, ClassNode { rank_class: self.class, node }, place, position, now);
        if let Some(reuse) = reuse {
            reuse.on_call_finished(layout, place.group_class, position, now);
        }
    }

    /// Returns the slot of a part of a call, and opens the part if it has none yet.
    fn open(&mut self, id: PartId) -> u32 {
        *self.slots.entry(id).or_insert_with(|| {
            let planned = &self.run.layout.planned;
            let placed = planned.place(self.rank, id);
            let member = placed.member_of(self.rank);
            let is_message = placed.plan.shape.collective == Collective::Send;
            let missing_bytes = if is_message { placed.plan.received_bytes(member) } else { 0 };
            // Nothing is written to a sender, which may be using the same addresses for another call.
            let extent = if is_message && missing_bytes == 0 { 0 } else { placed.plan.extent() };
            let addresses = placed.base_address..placed.base_address + extent;
            let state = ActiveCall::new(placed, self.open_calls.next_number(), member, planned.has_values);
            self.open_calls.insert(Some(OpenCall { state, id, node: None, addresses, missing_bytes }))
        })
    }

    /// Returns the slot of the call that one of this rank's addresses belongs to, and opens the call if need be.
    #[inline]
    fn slot_at(&mut self, address: u64) -> Option<u32> {
        let last_accessed = self.open_calls.get(self.last_accessed_slot).and_then(Option::as_ref);
        if !last_accessed.is_some_and(|open| open.addresses.contains(&address)) {
            self.last_accessed_slot = self.open(self.run.layout.planned.part_at(self.rank, address)?);
        }
        Some(self.last_accessed_slot)
    }

    /// Counts bytes that have been written to the call in `slot`, and reports a message once all of it has arrived.
    #[inline]
    fn count_received_bytes(&mut self, slot: u32, bytes: u64) {
        let Some(open) = self.open_calls[slot].as_mut().filter(|open| open.missing_bytes > 0) else { return };
        open.missing_bytes = open.missing_bytes.saturating_sub(bytes);
        if open.missing_bytes == 0
            && let Some(reuse) = &mut self.run.state().reuse
        {
            reuse.on_message_received(self.run.layout.classes.place(self.class, open.id.communicator).group_class);
        }
    }

    /// Passes an event to the call in `slot`, and closes the call if the event completes it.
    #[inline]
    fn notify(&mut self, slot: u32, event: impl FnOnce(&mut ActiveCall, &mut RankContext)) {
        let Some(open) = &mut self.open_calls[slot] else { return };
        event(&mut open.state, &mut self.context);
        if open.state.is_finished()
            && let Some(node) = open.node
        {
            self.close(slot, node);
        }
    }

    /// Checks the result of a part that has finished, and frees its slot. The node finishes with its last part.
    fn close(&mut self, slot: u32, node: u32) {
        let OpenCall { state, id, .. } = self.open_calls[slot].take().expect("an open call has its slot");
        match state.check_result() {
            Ok(checked) => self.outcome.checked_elements += checked,
            Err(WrongElement(element)) => {
                self.outcome.first_wrong_result.get_or_insert(WrongResult { node, element });
            }
        }
        self.slots.remove(&id);
        self.open_calls.release(slot);
        self.context.clear_cached_step();
        let parts = self.calls_of(id.communicator).at(id.position).parts.len();
        if self.parts.count(node, parts as u32) {
            self.finish_node(node);
        }
    }
}

impl Driver for RankDriver {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities {
            issue: IssueMode::Concurrent,
            fences: true,
            ignores_write_completions: true,
            role: if self.run.layout.planned.has_values { MemoryRole::Owner } else { MemoryRole::Watcher },
        }
    }

    #[inline]
    fn next_deadline(&self) -> Time {
        if !self.context.operations.is_empty() || !self.ready.is_empty() {
            return self.context.now;
        }
        let next_timer = self.context.timers.peek().map_or(Time::NEVER, |Reverse(timer)| timer.at);
        self.timers.peek().map_or(next_timer, |Reverse(timer)| timer.at.min(next_timer))
    }

    fn poll(&mut self, now: Time) -> Option<Operation> {
        self.context.now = now;
        while self.context.operations.is_empty() {
            if let Some(&Reverse(timer)) = self.context.timers.peek()
                && timer.at <= now
            {
                self.context.timers.pop();
                self.notify(timer.call, |call, context| call.on_timer(timer, context));
            } else if let Some(&Reverse(timer)) = self.timers.peek()
                && timer.at <= now
            {
                self.timers.pop();
                self.on_node_timer(timer);
                self.start_ready_nodes();
            } else if self.ready.is_empty() {
                return None;
            } else {
                self.start_ready_nodes();
            }
        }
        self.context.operations.pop_front()
    }

    fn is_exhausted(&self) -> bool {
        self.unfinished_nodes == 0
    }

    fn ended_at(&self) -> Time {
        self.outcome.end
    }

    fn on_issued(&mut self, now: Time, label: u32, how: Issued) {
        let label = TransferLabel(label);
        self.context.now = now;
        self.notify(self.context.transfers.call_of(label), |call, context| call.on_issued(label, how, context));
    }

    /// After an operation has failed, the result of its collective cannot be right, so the collective never ends.
    fn on_completed(&mut self, now: Time, label: u32, status: Status, _signals: &mut Vec<Signal>) {
        let label = TransferLabel(label);
        self.has_failed |= status != Status::Okay;
        if !self.has_failed && self.context.transfers.on_completed(label) {
            self.context.now = now;
            self.notify(self.context.transfers.call_of(label), |call, context| call.on_completed(label, context));
        }
    }

    fn on_served(&mut self, now: Time, op: Op, addresses: Range<u64>, _signals: &mut Vec<Signal>) {
        if op == Op::Write
            && let Some(slot) = self.slot_at(addresses.start)
        {
            self.context.now = now;
            self.count_received_bytes(slot, addresses.end - addresses.start);
            self.notify(slot, |call, context| call.on_written(addresses, context));
        }
    }

    fn serve(&mut self, &Access { op, address, len, .. }: &Access, operands: &[u8]) -> Result<Data, Status> {
        let slot = self.slot_at(address).ok_or(Status::DecodeError)?;
        let open = self.open_calls[slot].as_mut().ok_or(Status::DecodeError)?;
        open.state.serve(op, address..address + u64::from(len), operands).ok_or(Status::DecodeError)
    }

    fn operands(&mut self, label: u32, access: &Access) -> Data {
        self.context.transfers.operands(TransferLabel(label), access.address..access.address + u64::from(access.len))
    }

    fn on_data(&mut self, label: u32, address: u64, data: &[u8]) {
        self.context.transfers.on_data(TransferLabel(label), address, data);
    }

    fn reused_operations(&self) -> Vec<(Operation, u64)> {
        let planned = &self.run.layout.planned;
        let mut operations = Vec::new();
        for (&(communicator, _), &ReplayedCalls { position, count }) in &self.replayed {
            for part in 0..self.calls_of(communicator).at(position).parts.len() as u32 {
                let placed = planned.place(self.rank, PartId { communicator, position, part });
                let of_one_call = placed.operations(placed.member_of(self.rank), planned.engine);
                operations.extend(of_one_call.into_iter().map(|(operation, times)| (operation, times * count)));
            }
        }
        operations
    }

    fn waits_for(&self) -> Option<String> {
        let open = self.open_calls.iter().flatten().find(|open| open.node.is_some())?;
        let failure = if self.has_failed { ", after an operation failed" } else { "" };
        Some(open.state.waits_for() + failure)
    }
}
