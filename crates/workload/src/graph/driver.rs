//! The driver of one rank, which starts each node of the rank's graph once its predecessors have finished.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use flitwise_base::support::Pool;
use flitwise_base::transaction::{
    Access, Data, Driver, DriverCapabilities, EndpointId, IssueMode, Issued, MemoryRole, Op, Operation, Signal, Status,
};
use flitwise_base::units::Time;

use super::nodes::Task;
use super::planned::{PlannedGraph, RankRecord, Span, WrongResult};
use super::processors::Processors;
use crate::collective::{ActiveCall, RankContext, TransferLabel, WrongElement};

/// A call that this rank has started, or that a peer has already written to.
struct OpenCall {
    state: ActiveCall,
    /// The number of the call in the graph.
    number: u32,
    /// The rank's node for the call, once the rank has reached it.
    node: Option<u32>,
    /// The addresses of this rank that belong to the call.
    addresses: Range<u64>,
}

/// A compute or delay node that has started. Nodes finish in the order of these fields.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RunningNode {
    end: Time,
    node: u32,
}

pub struct RankDriver {
    graph: Arc<PlannedGraph>,
    rank: EndpointId,
    /// The number of nodes that each node still waits for.
    unfinished_predecessors: Vec<u32>,
    unfinished_nodes: usize,
    ready: VecDeque<u32>,
    running: BinaryHeap<Reverse<RunningNode>>,
    processors: Processors,
    /// The time at which the latest launch ends. The host launches one call at a time.
    launch_end: Time,
    /// The call that the host launched last. All the scatters of an uneven all-to-all share one launch.
    last_launched: Option<u32>,
    /// The open calls. A call's place in this pool is its *slot*.
    open_calls: Pool<Option<OpenCall>>,
    /// The slot of each open call, keyed by the call's number in the graph.
    slots: BTreeMap<u32, u32>,
    /// The slot of the call that a peer accessed last. The next access is most often for the same call.
    last_accessed_slot: u32,
    context: RankContext,
    record: RankRecord,
    /// The time at which the latest node finished.
    last_finish: Time,
    has_failed: bool,
}

impl RankDriver {
    pub fn new(graph: Arc<PlannedGraph>, rank: EndpointId) -> Self {
        let unfinished_predecessors = graph.ranks[usize::from(rank)].predecessor_counts(true);
        let nodes = unfinished_predecessors.len();
        let mut driver = Self {
            rank,
            unfinished_nodes: nodes,
            ready: (0..nodes as u32).filter(|&node| unfinished_predecessors[node as usize] == 0).collect(),
            unfinished_predecessors,
            running: BinaryHeap::new(),
            processors: Processors::default(),
            launch_end: Time::ZERO,
            last_launched: None,
            open_calls: Pool::new(),
            slots: BTreeMap::new(),
            last_accessed_slot: 0,
            context: RankContext::new(graph.engine),
            record: RankRecord { spans: vec![Span::default(); nodes], ..RankRecord::default() },
            last_finish: Time::ZERO,
            has_failed: false,
            graph,
        };
        driver.publish_record_if_finished();
        driver
    }

    fn task(&self, node: u32) -> Task {
        self.graph.ranks[usize::from(self.rank)].tasks[node as usize]
    }

    fn publish_record_if_finished(&mut self) {
        if self.unfinished_nodes == 0
            && let Ok(mut records) = self.graph.records.lock()
        {
            records.insert(self.rank, std::mem::take(&mut self.record));
        }
    }

    fn start_ready_nodes(&mut self) {
        let now = self.context.now;
        while let Some(node) = self.ready.pop_front() {
            self.record.spans[node as usize].start = now;
            match self.task(node) {
                Task::Compute(_) | Task::Host(_) => {
                    self.processors.enqueue(&self.graph.ranks[usize::from(self.rank)], node);
                }
                Task::EMPTY => self.finish_node(node),
                Task::Delay(time) => self.running.push(Reverse(RunningNode { end: now + time, node })),
                Task::Call { call, .. } => self.launch(call, node),
            }
        }
        while let Some(next) = self.processors.start_next() {
            self.record.spans[next.node as usize].start = now;
            self.running.push(Reverse(RunningNode { end: now + next.time, node: next.node }));
        }
    }

    /// Has the host launch the call that `node` is this rank's part in.
    fn launch(&mut self, call: u32, node: u32) {
        let slot = self.open(call);
        let open = self.open_calls[slot].as_mut().expect("an open call has its slot");
        open.node = Some(node);
        let representative = Some(self.graph.representative(call));
        if self.last_launched != representative {
            self.last_launched = representative;
            self.launch_end = self.launch_end.max(self.context.now) + open.state.plan().costs.launch;
        }
        self.context.start_call_at(self.launch_end, slot);
    }

    fn finish_node(&mut self, node: u32) {
        self.processors.release(self.task(node));
        self.record.spans[node as usize].end = self.context.now;
        self.last_finish = self.context.now;
        for successor in self.graph.ranks[usize::from(self.rank)].successors(node, true) {
            let count = &mut self.unfinished_predecessors[successor as usize];
            *count -= 1;
            if *count == 0 {
                self.ready.push_back(successor);
            }
        }
        self.unfinished_nodes -= 1;
        self.publish_record_if_finished();
    }

    /// Returns the slot of one of the graph's calls, and opens the call if it has none yet.
    fn open(&mut self, number: u32) -> u32 {
        *self.slots.entry(number).or_insert_with(|| {
            let placed = self.graph.calls[number as usize].clone().expect("a call that moves data has been placed");
            let member = placed.members.iter().position(|&member| member == self.rank).unwrap_or(0) as u32;
            // Nothing is written to a sender, which may be using the same addresses for another call.
            let is_target = self.graph.call_at(self.rank, placed.base_address) == Some(number);
            let extent = if is_target { placed.plan.extent() } else { 0 };
            let addresses = placed.base_address..placed.base_address + extent;
            let state = ActiveCall::new(placed, self.open_calls.next_number(), member, self.graph.has_values);
            self.open_calls.insert(Some(OpenCall { state, number, node: None, addresses }))
        })
    }

    /// Returns the slot of the call that one of this rank's addresses belongs to, and opens the call if need be.
    #[inline]
    fn slot_at(&mut self, address: u64) -> Option<u32> {
        let last_accessed = self.open_calls.get(self.last_accessed_slot).and_then(Option::as_ref);
        if !last_accessed.is_some_and(|open| open.addresses.contains(&address)) {
            self.last_accessed_slot = self.open(self.graph.call_at(self.rank, address)?);
        }
        Some(self.last_accessed_slot)
    }

    /// Passes an event to the call in `slot`, and finishes the call's node if the event completes the call.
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

    /// Checks the result of a call that has finished, frees its slot and finishes its node.
    fn close(&mut self, slot: u32, node: u32) {
        let open = self.open_calls[slot].take().expect("an open call has its slot");
        match open.state.check_result() {
            Ok(checked) => self.record.checked_elements += checked,
            Err(WrongElement(element)) => {
                self.record.first_wrong_result.get_or_insert(WrongResult { node, element });
            }
        }
        self.slots.remove(&open.number);
        self.open_calls.release(slot);
        self.context.clear_cached_step();
        self.finish_node(node);
    }
}

impl Driver for RankDriver {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities {
            issue: IssueMode::Concurrent,
            fences: true,
            ignores_write_completions: true,
            role: if self.graph.has_values { MemoryRole::Owner } else { MemoryRole::Watcher },
        }
    }

    #[inline]
    fn next_deadline(&self) -> Time {
        if !self.context.operations.is_empty() || !self.ready.is_empty() {
            return self.context.now;
        }
        let next_timer = self.context.timers.peek().map_or(Time::NEVER, |Reverse(timer)| timer.at);
        self.running.peek().map_or(next_timer, |Reverse(node)| node.end.min(next_timer))
    }

    fn poll(&mut self, now: Time) -> Option<Operation> {
        self.context.now = now;
        while self.context.operations.is_empty() {
            if let Some(&Reverse(timer)) = self.context.timers.peek()
                && timer.at <= now
            {
                self.context.timers.pop();
                self.notify(timer.call, |call, context| call.on_timer(timer, context));
            } else if let Some(&Reverse(RunningNode { end, node })) = self.running.peek()
                && end <= now
            {
                self.running.pop();
                self.finish_node(node);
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
        self.last_finish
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

    fn waits_for(&self) -> Option<String> {
        let open = self.open_calls.iter().flatten().find(|open| open.node.is_some())?;
        let failure = if self.has_failed { ", after an operation failed" } else { "" };
        Some(open.state.waits_for() + failure)
    }
}
