//! One run at `flow`: takes operations from the drivers, and follows each until it has completed.

mod state;

use std::sync::atomic::Ordering;

use flitwise_base::support::Pool;
use flitwise_base::transaction::{
    EndpointId, IMMEDIATE_BYTES, Idle, IssueMode, Issued, MemoryRole, Op, Operation, Signal, Status,
};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::LoadBalancing;

use self::state::{QUEUES_PER_STREAM, RunConfig, Stream, Transfer, queue_of};
use super::cost_table::CostTable;
use super::event_queue::EventQueue;
use super::probes::Probes;
use super::queue_state::FlowKey;
use super::queues::{Milestone, Notice, Queues, TransferSpec};
use super::routes::{Route, Routes};
use super::sharing::Claim;
use crate::load_balancing::LoadBalancer;
use crate::ordering::{Tracked, order_over_ports};
use crate::pod::{Backend, Drivers, Ends, Outcome, Phase, PodTelemetry, Setup, StreamEnd};
use crate::simulation::END_OF_TIME;

enum Event {
    /// A stream's driver has an operation due.
    Poll { stream: u32 },
    /// One of a stream's queues has reached its deadline.
    Drain { stream: u32 },
    /// A transfer has been carried out in its target's memory. With `is_last`, it will have no `Completed`.
    Served { transfer: u32, is_last: bool },
    /// A transfer's source has learnt that it is done.
    Completed { transfer: u32 },
    /// Another driver's signal has arrived.
    Signal { stream: u32, number: u32 },
}

pub struct FlowRun<'r, 'a> {
    probes: &'r mut Probes<'a>,
    routes: &'r Routes<'a>,
    config: RunConfig<'r>,
    /// Whether the drivers have had their first poll.
    has_started: bool,
    /// The time of the latest event.
    now: Time,
    events: EventQueue<Event>,
    /// The streams, by node and then by workload.
    streams: Vec<Stream>,
    /// Each node's choice of ports, which matters only where its paths differ.
    balancers: Vec<LoadBalancer>,
    transfers: Pool<Transfer>,
    queues: Queues,
    cost_table: CostTable,
    phases: Vec<Phase>,
    /// The payload of all operations that have completed.
    delivered: u64,
    /// The picoseconds for which each link has transmitted.
    busy_time: Vec<f64>,
    /// The bytes that have been read from or written to each node's memory.
    memory_bytes: Vec<u64>,
    /// The claims of the latest transfer to start. The buffer is kept to save allocations.
    claims: Vec<Claim>,
    /// The signals that the driver which was called last has sent.
    signals: Vec<Signal>,
}

impl<'r, 'a> FlowRun<'r, 'a> {
    pub fn new(probes: &'r mut Probes<'a>, routes: &'r Routes<'a>, setup: Setup<'r>, drivers: Drivers) -> Self {
        let config = RunConfig::new(setup);
        let mut drivers: Vec<_> = drivers.into_iter().map(Vec::into_iter).collect();
        let mut streams = Vec::new();
        for node in 0..config.wiring.nodes() {
            for (workload, drivers) in drivers.iter_mut().enumerate() {
                streams.push(Stream::new(drivers.next().unwrap_or_else(|| Box::new(Idle)), node, workload));
            }
        }
        Self {
            has_started: false,
            balancers: (0..config.wiring.nodes()).map(LoadBalancer::new).collect(),
            now: Time::ZERO,
            events: EventQueue::new(),
            transfers: Pool::new(),
            queues: Queues::new(QUEUES_PER_STREAM * streams.len(), routes.links),
            cost_table: CostTable::default(),
            phases: vec![Phase::default(); config.phases],
            delivered: 0,
            busy_time: vec![0.0; routes.links],
            memory_bytes: vec![0; config.wiring.nodes().into()],
            claims: Vec::new(),
            signals: Vec::new(),
            streams,
            config,
            probes,
            routes,
        }
    }

    fn is_halted(&self) -> bool {
        self.config.halt.load(Ordering::Relaxed)
    }

    /// Returns whether the run can go on to an event at `next`.
    #[inline]
    fn can_go_on(&self, next: Time) -> bool {
        next != Time::NEVER && self.probes.findings.is_empty() && !self.is_halted()
    }

    #[inline]
    fn handle(&mut self, event: Event) {
        match event {
            Event::Poll { stream } if self.streams[stream as usize].poll_at == self.now => {
                self.streams[stream as usize].poll_at = Time::NEVER;
                self.poll(stream);
            }
            Event::Drain { stream } if self.streams[stream as usize].drain_at == self.now => {
                self.streams[stream as usize].drain_at = Time::NEVER;
                for queue in self.streams[stream as usize].queues(stream) {
                    self.queues.drain(self.now, queue);
                }
                self.handle_notices();
                self.poll(stream);
                self.schedule_drain(stream);
            }
            Event::Poll { .. } | Event::Drain { .. } => {}
            Event::Served { transfer, is_last } => {
                self.on_served(transfer);
                if is_last {
                    self.transfers.release(transfer);
                }
            }
            Event::Completed { transfer } => {
                let stream = self.transfers[transfer].stream;
                self.complete_transfer(transfer, self.now);
                self.transfers.release(transfer);
                self.poll(stream);
            }
            Event::Signal { stream, number } => {
                self.streams[stream as usize].driver.on_signal(self.now, number);
                self.poll(stream);
            }
        }
    }

    /// Makes sure that a stream is polled at `at` or earlier.
    #[inline]
    fn schedule_poll(&mut self, index: u32, at: Time) {
        let stream = &mut self.streams[index as usize];
        if at < stream.poll_at {
            stream.poll_at = at;
            self.events.push(at, Event::Poll { stream: index });
        }
    }

    /// Moves a stream's `Drain` event to the earliest deadline of its queues.
    #[inline]
    fn schedule_drain(&mut self, index: u32) {
        let stream = &mut self.streams[index as usize];
        let deadlines = stream.queues(index).map(|queue| self.queues.next_deadline(self.now, queue, stream.is_blocked));
        let next = deadlines.fold(Time::NEVER, Time::min).max(self.now);
        if stream.drain_at != next {
            stream.drain_at = next;
            self.events.push(next, Event::Drain { stream: index });
        }
    }

    /// Takes the operations that a stream's driver has due, in rounds. Those of one round are issued side by side.
    fn poll(&mut self, index: u32) {
        let mut has_changed = false;
        while self.take_round(index) {
            for queue in self.streams[index as usize].queues(index) {
                self.queues.end_round(self.now, queue);
            }
            self.handle_notices();
            has_changed = true;
        }
        while let Some(Signal { to, number }) = self.signals.pop() {
            let Stream { node, workload, .. } = self.streams[index as usize];
            let delay = if to == node { Picos(0) } else { self.config.signal_delay };
            self.events.push(self.now + delay, Event::Signal { stream: self.config.stream_of(to, workload), number });
        }
        if has_changed {
            self.schedule_drain(index);
        }
    }

    /// Takes one round of operations from a stream's driver. Returns whether there were any.
    #[inline]
    fn take_round(&mut self, index: u32) -> bool {
        let mut has_taken = false;
        loop {
            let stream = &mut self.streams[index as usize];
            if let Some(Operation { op, engine, phase, label, .. }) = stream.fence {
                let is_all_sent = || stream.queues(index).all(|queue| self.queues.is_empty(queue));
                // What a quiet waits for has been sent by the time that it completes.
                let may_complete = stream.tracker.allows(op, engine) && (op == Op::Quiet || is_all_sent());
                if !may_complete {
                    return has_taken;
                }
                stream.fence = None;
                self.complete_operation(index, phase, label, 0, self.now);
                continue;
            }
            if stream.capabilities.issue == IssueMode::OneByOne {
                stream.is_blocked = !stream.queues(index).all(|queue| self.queues.is_all_issued(self.now, queue));
            }
            let due = if stream.is_blocked { Time::NEVER } else { stream.driver.next_deadline() };
            if due > self.now {
                self.schedule_poll(index, due);
                return has_taken;
            }
            if let Some(operation) = stream.driver.poll(self.now) {
                self.admit(index, &operation);
                has_taken = true;
            }
        }
    }

    /// Accepts an operation from a stream's driver.
    fn admit(&mut self, index: u32, operation: &Operation) {
        let &Operation { op, engine, target, address, size, label, .. } = operation;
        let stream = &mut self.streams[index as usize];
        let placement = &self.config.workloads[stream.workload];
        let phase = placement.first_phase + operation.phase;
        let statistics = &mut self.phases[usize::from(phase)];
        statistics.issued += 1;
        statistics.start = statistics.start.min(operation.due.unwrap_or(self.now));
        if op.is_fence() {
            stream.fence = Some(Operation { phase, ..*operation });
            return;
        }

        let segmentation = &self.config.segmentation[engine as usize];
        let pinned = segmentation.load_balancing == LoadBalancing::Destination;
        let reads = op == Op::Read;
        let balancer = &mut self.balancers[usize::from(stream.node)];
        let taken = |ports| balancer.ports_of_operation(operation, ports, segmentation);
        let path_set = self.routes.find(stream.node, target, pinned, taken);
        let route = Route { from: stream.node, to: target, pinned, reads, path_set };
        let tracked =
            Tracked::new(op, engine, order_over_ports(segmentation, path_set.paths, self.config.ports_per_stack));
        stream.tracker.add(tracked);
        stream.has_sent = true;
        stream.has_read |= reads;

        let is_fluid = operation.phase < placement.first_sync_phase;
        let is_concurrent = stream.capabilities.issue != IssueMode::OneByOne;
        let cost_entry = self.cost_table.find(self.probes, operation, &route, is_concurrent, is_fluid);
        // A flag can only go with data that it cannot overtake.
        let flag_bytes = if tracked.is_unordered { 0 } else { operation.flag_bytes };
        let transfer = Transfer { stream: index, tracked, route, cost_entry, address, size, label, phase, flag_bytes };
        let number = self.transfers.insert(transfer);

        let members = self.config.group_members(stream.workload, &route, address);
        let fluid_bytes = if is_fluid { size } else { 0 };
        let entry = &mut self.cost_table.entries[cost_entry];
        // Every member of a group answers a read of that group.
        let copies = members.filter(|_| reads).map_or(1, |members| members.len() as u64);
        entry.payload += fluid_bytes * copies;

        // Responses come back in no fixed order, and transfers on different ports go side by side.
        let window = entry.window(path_set);
        let has_all_ports = path_set.paths == self.config.wiring.far_ends(route.from).len();
        let spec = TransferSpec {
            target,
            key: FlowKey { cost_entry, group: members.map_or(0, |members| members.as_ptr().addr()) },
            size: fluid_bytes,
            waits_its_turn: !reads && has_all_ports && (is_concurrent || size as f64 > window.slack / 4.0),
            reports_issue: is_concurrent,
        };
        self.queues.add(self.now, queue_of(index, reads), number, spec, window);
        if !is_concurrent {
            self.handle_notices();
        }
    }

    #[inline]
    fn handle_notices(&mut self) {
        while let Some(Notice { transfer, milestone }) = self.queues.notices.pop_front() {
            match milestone {
                Milestone::Issued => self.on_issued(transfer),
                Milestone::JoinedFlow => self.charge_links(transfer),
                Milestone::NeedsFlow => {
                    self.charge_links(transfer);
                    self.start_flow(transfer);
                }
                Milestone::Delivered { after } => self.on_delivered(transfer, self.now + after),
            }
        }
    }

    #[inline]
    fn on_issued(&mut self, number: u32) {
        let transfer = &self.transfers[number];
        let how = if transfer.flag_bytes > 0 {
            Issued::WithFlag
        } else if transfer.tracked.is_unordered {
            Issued::Unordered
        } else {
            Issued::Ordered
        };
        self.streams[transfer.stream as usize].driver.on_issued(self.now, transfer.label, how);
    }

    /// Finds a transfer's claims, which it leaves in `claims`, and counts its bytes towards the links and the memories.
    #[inline]
    fn charge_links(&mut self, number: u32) {
        let &Transfer { stream, ref route, cost_entry, address, size, .. } = &self.transfers[number];
        let entry = &self.cost_table.entries[cost_entry];
        let members = self.config.group_members(self.streams[stream as usize].workload, route, address);
        self.claims.clear();
        self.routes.claim(route, members, |class| entry.costs_of_link(class), &mut self.claims);
        let bytes = size as f64 * f64::from(entry.costs.utilisation);
        for claim in &self.claims {
            self.busy_time[claim.link as usize] += bytes * f64::from(claim.cost[0]);
        }
        for &target in members.unwrap_or(&[route.to]) {
            self.memory_bytes[usize::from(target)] += size;
        }
    }

    /// Makes a flow for the transfer whose claims are in `claims`.
    #[inline]
    fn start_flow(&mut self, number: u32) {
        let &Transfer { stream, ref route, cost_entry, size, .. } = &self.transfers[number];
        let costs = &self.cost_table.entries[cost_entry].costs;
        let paths = route.path_set.paths as f64;
        let max_rate = costs.min_cost.map_or(f64::INFINITY, |cost| paths / f64::from(cost));
        let duration_alone = size as f64 * f64::from(costs.pair) / paths;
        self.queues.start_flow(self.now, queue_of(stream, route.reads), number, &self.claims, max_rate, duration_alone);
    }

    /// Schedules what remains of a transfer whose last byte is on its last link at `at`.
    #[inline]
    fn on_delivered(&mut self, number: u32, at: Time) {
        let transfer = &self.transfers[number];
        let entry = &self.cost_table.entries[transfer.cost_entry];
        let source = &self.streams[transfer.stream as usize];
        let target = self.config.stream_of(transfer.route.to, source.workload);
        let target_is_sending = self.queues.is_sending(self.now, queue_of(target, false));
        let response_wait = if target_is_sending { entry.costs.response_wait } else { Picos(0) };
        let completed = at + entry.delays.completed + response_wait;

        // If the driver does not wait for this completion, it is told at once, which saves an event.
        let may_be_awaited = transfer.route.reads || transfer.tracked.is_unordered && entry.is_fluid;
        let completes_early = source.capabilities.ignores_write_completions && !may_be_awaited;
        if completes_early || self.streams[target as usize].capabilities.role != MemoryRole::None {
            self.events.push(at + entry.delays.served, Event::Served { transfer: number, is_last: completes_early });
        }
        if completes_early {
            self.complete_transfer(number, completed);
        } else {
            self.events.push(completed, Event::Completed { transfer: number });
        }
    }

    fn on_served(&mut self, number: u32) {
        let Transfer { stream, tracked, route, address, size, flag_bytes, .. } = self.transfers[number];
        let bytes = address..address + size + u64::from(flag_bytes);
        let workload = self.streams[stream as usize].workload;
        for &target in self.config.group_members(workload, &route, address).unwrap_or(&[route.to]) {
            let index = self.config.stream_of(target, workload);
            self.streams[index as usize].driver.on_served(self.now, tracked.op, bytes.clone(), &mut self.signals);
            self.poll(index);
        }
    }

    /// Completes a transfer, and any flag that went with it. The statistics count them as done at `at`.
    #[inline]
    fn complete_transfer(&mut self, number: u32, at: Time) {
        let Transfer { stream: index, tracked, size, label, phase, flag_bytes, .. } = self.transfers[number];
        let stream = &mut self.streams[index as usize];
        if flag_bytes > 0 {
            let placement = &self.config.workloads[stream.workload];
            let flags = &mut self.phases[usize::from(placement.first_phase + placement.first_sync_phase)];
            flags.issued += 1;
            flags.completed += 1;
            flags.payload += u64::from(flag_bytes);
            flags.start = flags.start.min(self.now);
            flags.end = flags.end.max(at);
        }
        stream.tracker.remove(tracked);
        let payload = if tracked.op == Op::WriteImmediate { size + IMMEDIATE_BYTES } else { size };
        self.complete_operation(index, phase, label, payload, at);
    }

    /// Counts a transfer or a fence as done at `at`, and tells its driver.
    #[inline]
    fn complete_operation(&mut self, index: u32, phase: u8, label: u32, payload: u64, at: Time) {
        let statistics = &mut self.phases[usize::from(phase)];
        statistics.completed += 1;
        statistics.payload += payload;
        statistics.end = statistics.end.max(at);
        self.delivered += payload;
        let stream = &mut self.streams[index as usize];
        stream.last_completion = stream.last_completion.max(at);
        stream.driver.on_completed(self.now, label, Status::Okay, &mut self.signals);
    }

    fn ends(&self) -> Ends {
        let workloads = self.config.workloads.len();
        let mut ends = Ends::new(workloads);
        for streams in self.streams.chunks(workloads) {
            let stream_end = |stream: &Stream| StreamEnd {
                at: stream.driver.ended_at().max(stream.last_completion),
                has_sent: stream.has_sent,
            };
            let node = streams[0].node;
            ends.add_node(node, self.config.wiring.far_ends(node).len(), streams.iter().map(stream_end));
        }
        ends
    }
}

impl Backend for FlowRun<'_, '_> {
    fn next_event(&mut self) -> Option<Time> {
        if !self.has_started {
            return Some(Time::ZERO);
        }
        let next = self.events.next_deadline().min(self.queues.rates_due);
        self.can_go_on(next).then_some(next)
    }

    fn run_until(&mut self, last: Time, observe: &mut dyn FnMut(u64)) {
        if !self.has_started {
            self.has_started = true;
            for stream in 0..self.streams.len() as u32 {
                self.poll(stream);
            }
        }
        let mut due_events = Vec::new();
        let mut changed_queues = Vec::new();
        loop {
            let next_event = self.events.next_deadline();
            let next = next_event.min(self.queues.rates_due);
            if next > last || !self.can_go_on(next) {
                return;
            }
            self.now = next.min(END_OF_TIME);
            if next > END_OF_TIME {
                self.probes.findings.push("simulated time ends at 50 days".into());
            } else if next == next_event {
                // All events of an instant come before its rates, so that they share one run of the solver.
                self.events.pop_instant(&mut due_events);
                for event in due_events.drain(..) {
                    self.handle(event);
                }
            } else {
                self.queues.update_rates(self.now, &mut changed_queues);
                for queue in changed_queues.drain(..) {
                    self.schedule_drain((queue / QUEUES_PER_STREAM) as u32);
                }
                observe(self.delivered);
            }
        }
    }

    fn wake_driver(&mut self, node: EndpointId, workload: usize, at: Time) {
        if self.has_started {
            self.schedule_poll(self.config.stream_of(node, workload), at);
        }
    }

    fn finish(self: Box<Self>) -> Outcome {
        let stalled = self.streams.iter().any(|stream| !stream.driver.is_exhausted() || !stream.tracker.is_idle());
        let ends = self.ends();
        let end = if stalled { self.now } else { ends.last() };
        let capacity = self.config.capacity(end);
        let waits = self.streams.iter().filter_map(|stream| Some((stream.node, stream.driver.waits_for()?)));
        Outcome {
            end,
            senders: ends.senders,
            sender_ends: ends.sender_ends,
            workloads: ends.workloads,
            sender_links: ends.sender_links,
            usage: self.cost_table.usage(capacity),
            stalled,
            halted: stalled && self.is_halted(),
            findings: self.probes.findings.clone(),
            waits: waits.collect(),
            phases: self.phases,
            telemetry: PodTelemetry {
                links: Some(self.routes.load(&self.busy_time)),
                memory_bytes: self.memory_bytes,
                ..PodTelemetry::default()
            },
            ..Outcome::default()
        }
    }
}
