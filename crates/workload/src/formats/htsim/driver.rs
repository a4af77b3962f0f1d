//! The driver of one node of a connection matrix.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::ops::Range;
use std::sync::Arc;

use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, Engine, IssueMode, Issued, MemoryRole, Op, Operation, Signal, Status,
};
use flitwise_base::units::Time;

use super::matrix::{Activation, Flow};

/// The nodes that have a flow waiting for each trigger, keyed by the trigger's ID.
pub type Listeners = BTreeMap<u32, BTreeSet<EndpointId>>;

/// Issues the flows of one node, and activates the triggers that they or the node's inbound flows name.
///
/// A trigger has no central state. Each node that waits for it gets a signal for every activation, and counts those.
///
/// Before the run, each flow is added with [`add_flow`](Self::add_flow), held behind any earlier message of its
/// connection, and then given its start.
pub struct FlowDriver {
    engine: Engine,
    /// The node's own flows. A flow's index here is the label of its operation.
    outbound: Vec<OutboundFlow>,
    ready: BinaryHeap<Reverse<ReadyFlow>>,
    polled_flows: usize,
    /// The labels of the flows that each activation starts.
    triggered_flows: BTreeMap<Activation, Vec<u32>>,
    /// The number of times that each trigger has been activated so far.
    activation_counts: BTreeMap<u32, u32>,
    listeners: Arc<Listeners>,
    /// The flows whose arrival at this node activates a trigger, keyed by their first address.
    inbound: BTreeMap<u64, InboundFlow>,
}

struct OutboundFlow {
    flow: Flow,
    address: u64,
    /// The time at which the flow starts. It is `Time::NEVER` while the flow waits for its trigger.
    due: Time,
    /// Whether an earlier message of its connection has yet to be issued.
    is_held: bool,
    /// The label of the next message of its connection.
    next_message: Option<u32>,
}

/// A flow that nothing holds back but its time. Flows are issued in the order of these fields.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ReadyFlow {
    due: Time,
    label: u32,
}

struct InboundFlow {
    end_address: u64,
    missing_bytes: u64,
    trigger: u32,
}

impl FlowDriver {
    pub fn new(engine: Engine, listeners: Arc<Listeners>) -> Self {
        Self {
            engine,
            outbound: Vec::new(),
            ready: BinaryHeap::new(),
            polled_flows: 0,
            triggered_flows: BTreeMap::new(),
            activation_counts: BTreeMap::new(),
            listeners,
            inbound: BTreeMap::new(),
        }
    }

    /// Makes the node activate a trigger once all these addresses of its memory have been written.
    pub fn watch(&mut self, addresses: Range<u64>, trigger: u32) {
        let missing_bytes = addresses.end - addresses.start;
        self.inbound.insert(addresses.start, InboundFlow { end_address: addresses.end, missing_bytes, trigger });
    }

    /// Adds a flow that writes to `address` in its target's memory, and returns its label.
    pub fn add_flow(&mut self, flow: Flow, address: u64) -> u32 {
        self.outbound.push(OutboundFlow { flow, address, due: Time::NEVER, is_held: false, next_message: None });
        self.outbound.len() as u32 - 1
    }

    /// Holds a flow back until the flow `previous` has been issued.
    pub fn hold_behind(&mut self, label: u32, previous: u32) {
        self.outbound[previous as usize].next_message = Some(label);
        self.outbound[label as usize].is_held = true;
    }

    pub fn start_at(&mut self, label: u32, due: Time) {
        self.outbound[label as usize].due = due;
        self.queue_if_ready(label);
    }

    pub fn start_on(&mut self, label: u32, activation: Activation) {
        self.triggered_flows.entry(activation).or_default().push(label);
    }

    fn queue_if_ready(&mut self, label: u32) {
        let OutboundFlow { due, is_held, .. } = self.outbound[label as usize];
        if due != Time::NEVER && !is_held {
            self.ready.push(Reverse(ReadyFlow { due, label }));
        }
    }

    fn activate(&self, trigger: u32, signals: &mut Vec<Signal>) {
        if let Some(listeners) = self.listeners.get(&trigger) {
            signals.extend(listeners.iter().map(|&to| Signal { to, number: trigger }));
        }
    }
}

impl Driver for FlowDriver {
    fn capabilities(&self) -> DriverCapabilities {
        let role = if self.inbound.is_empty() { MemoryRole::None } else { MemoryRole::Watcher };
        DriverCapabilities { issue: IssueMode::Concurrent, role, ..DriverCapabilities::default() }
    }

    fn next_deadline(&self) -> Time {
        self.ready.peek().map_or(Time::NEVER, |Reverse(flow)| flow.due)
    }

    fn poll(&mut self, _now: Time) -> Option<Operation> {
        let Reverse(ReadyFlow { due, label }) = self.ready.pop()?;
        let OutboundFlow { flow, address, .. } = self.outbound[label as usize];
        self.polled_flows += 1;
        let write = Operation::new(Op::Write, self.engine, flow.target as EndpointId, address, flow.size);
        Some(Operation { due: Some(due), label, ..write })
    }

    fn is_exhausted(&self) -> bool {
        self.polled_flows == self.outbound.len()
    }

    fn on_issued(&mut self, _now: Time, label: u32, _how: Issued) {
        if let Some(next_message) = self.outbound[label as usize].next_message {
            self.outbound[next_message as usize].is_held = false;
            self.queue_if_ready(next_message);
        }
    }

    fn on_completed(&mut self, _now: Time, label: u32, status: Status, signals: &mut Vec<Signal>) {
        if status == Status::Okay
            && let Some(trigger) = self.outbound[label as usize].flow.send_done_trigger
        {
            self.activate(trigger, signals);
        }
    }

    fn on_served(&mut self, _now: Time, _op: Op, addresses: Range<u64>, signals: &mut Vec<Signal>) {
        let Some((_, flow)) = self.inbound.range_mut(..=addresses.start).next_back() else { return };
        if addresses.start >= flow.end_address {
            return;
        }
        flow.missing_bytes = flow.missing_bytes.saturating_sub(addresses.end - addresses.start);
        if flow.missing_bytes == 0 {
            let trigger = flow.trigger;
            self.activate(trigger, signals);
        }
    }

    fn on_signal(&mut self, now: Time, trigger: u32) {
        let count = self.activation_counts.entry(trigger).or_default();
        *count += 1;
        let activation = Activation { trigger, count: *count };
        for label in self.triggered_flows.remove(&activation).unwrap_or_default() {
            self.start_at(label, now);
        }
    }

    fn waits_for(&self) -> Option<String> {
        let &Activation { trigger, count } = self.triggered_flows.keys().next()?;
        let so_far = self.activation_counts.get(&trigger).unwrap_or(&0);
        Some(format!("activation {count} of trigger {trigger}, which has had {so_far}"))
    }
}
