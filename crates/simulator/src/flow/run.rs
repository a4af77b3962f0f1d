//! One run at `flow`: takes operations from the drivers, and follows each until it has completed.

mod stream;

use std::sync::atomic::Ordering;

use flitwise_base::support::{Pool, prefetch};
use flitwise_base::transaction::{EndpointId, Engine, Idle, Issued, MemoryRole, Operation, Signal, Status};
use flitwise_base::units::{Picos, Time};

use self::stream::Stream;
use super::cost_table::{CostTable, Manner, Role};
use super::event_queue::EventQueue;
use super::method::is_sustained;
use super::probes::Probes;
use super::routes::Routes;
use super::symmetry::Symmetry;
use super::totals::Totals;
use super::transfer::{Carrier, Context, Notice, Transfer, Trip, memory_cost};
use crate::load_balancing::LoadBalancer;
use crate::ordering::{Tracked, order_over_ports};
use crate::pod::{Backend, Drivers, Ends, FlowMethod, Outcome, Phase, Setup, StreamEnd};
use crate::simulation::END_OF_TIME;

/// The observer hears of the run's progress once in so many instants.
const INSTANTS_PER_REPORT: u32 = 64;

enum Event {
    /// A stream's driver has an operation due.
    Poll { stream: u32 },
    /// A transfer has been carried out in its target's memory. With `is_last`, it will have no `Completed`.
    Served { transfer: u32, is_last: bool },
    /// A transfer's source has learnt that it is done.
    Completed { transfer: u32 },
    /// Another driver's signal has arrived.
    Signal { stream: u32, number: u32 },
}

pub struct FlowRun<'r, 'a, C> {
    probes: &'r mut Probes<'a>,
    routes: &'r Routes<'a>,
    symmetry: &'r Symmetry,
    setup: Setup<'r>,
    memory_cost: Option<f32>,
    /// Whether the drivers have had their first poll.
    has_started: bool,
    /// The time of the latest event.
    now: Time,
    events: EventQueue<Event>,
    /// The streams, by node and then by workload. Those of a node that is not simulated are idle.
    streams: Vec<Stream>,
    /// Each node's choice of ports, which matters only where its paths differ.
    balancers: Vec<LoadBalancer>,
    transfers: Pool<Transfer<'r>>,
    carrier: C,
    cost_table: CostTable,
    phases: Vec<Phase>,
    totals: Totals,
    /// The payload of all operations that have completed.
    delivered: u64,
    /// The signals that the driver which was called last has sent.
    signals: Vec<Signal>,
}

/// Borrows the parts of a run that its carrier reads, and leaves the carrier free to be changed.
macro_rules! context {
    ($run:ident) => {
        &Context {
            routes: $run.routes,
            symmetry: $run.symmetry,
            costs: &$run.cost_table.entries,
            transfers: &$run.transfers,
            memory_cost: $run.memory_cost,
        }
    };
}

impl<'r, 'a, C: Carrier> FlowRun<'r, 'a, C> {
    pub fn new(
        probes: &'r mut Probes<'a>,
        routes: &'r Routes<'a>,
        symmetry: &'r Symmetry,
        carrier: C,
        setup: Setup<'r>,
        drivers: Drivers,
    ) -> Self {
        let mut drivers: Vec<_> = drivers.into_iter().map(Vec::into_iter).collect();
        let mut streams = Vec::new();
        for node in 0..routes.nodes() {
            for (workload, drivers) in drivers.iter_mut().enumerate() {
                let driver = drivers.next().filter(|_| symmetry.nodes.weight(node) > 0);
                streams.push(Stream::new(driver.unwrap_or_else(|| Box::new(Idle)), node, workload));
            }
        }
        Self {
            memory_cost: memory_cost(setup.pod),
            has_started: false,
            balancers: (0..routes.nodes()).map(LoadBalancer::new).collect(),
            now: Time::ZERO,
            events: EventQueue::new(),
            transfers: Pool::new(),
            cost_table: CostTable::new(is_sustained(setup)),
            phases: vec![Phase::default(); setup.workloads.phases],
            totals: Totals::new(routes),
            delivered: 0,
            signals: Vec::new(),
            carrier,
            streams,
            setup,
            probes,
            routes,
            symmetry,
        }
    }

    fn is_halted(&self) -> bool {
        self.setup.options.halt.load(Ordering::Relaxed)
    }

    /// Returns the next instant at which the run has anything to do, if it can go on.
    #[inline]
    fn next_instant(&self) -> Option<Time> {
        let next = self.events.next_deadline().min(self.carrier.next_deadline());
        (next != Time::NEVER && self.probes.findings.is_empty() && !self.is_halted()).then_some(next)
    }

    /// Returns the index of the stream that is simulated for one workload on one node.
    #[inline]
    fn stream_of(&self, node: EndpointId, workload: usize) -> u32 {
        let node = self.symmetry.nodes.representative(node);
        (usize::from(node) * self.setup.workloads.placements.len() + workload) as u32
    }

    /// Returns the number of nodes that a stream is simulated for.
    #[inline]
    fn weight(&self, stream: u32) -> u64 {
        self.symmetry.nodes.weight(self.streams[stream as usize].node).into()
    }

    /// Handles all that is due at the present instant.
    #[inline]
    fn run_instant(&mut self) {
        loop {
            self.handle_notices();
            if let Some(event) = self.events.pop_at(self.now) {
                self.prefetch();
                self.handle(event);
            } else if !self.carrier.step(self.now, context!(self)) {
                break;
            }
        }
        self.carrier.settle(self.now, context!(self));
    }

    /// Prefetches the transfer of a coming event, and the driver of a nearer one.
    #[inline]
    fn prefetch(&self) {
        if let Some(&(Event::Served { transfer, .. } | Event::Completed { transfer })) = self.events.peek(2) {
            prefetch::whole(&self.transfers[transfer]);
        }
        let stream = match self.events.peek(0) {
            Some(&Event::Completed { transfer }) => self.transfers[transfer].stream,
            Some(&Event::Served { transfer, .. }) => self.stream_of(self.transfers[transfer].trip.to, 0),
            _ => return,
        };
        prefetch::whole(&*self.streams[stream as usize].driver);
    }

    #[inline]
    fn handle(&mut self, event: Event) {
        match event {
            Event::Poll { stream } if self.streams[stream as usize].poll_at == self.now => {
                self.streams[stream as usize].poll_at = Time::NEVER;
                self.poll(stream);
            }
            Event::Poll { .. } => {}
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
            self.events.push(at, u32::MAX, Event::Poll { stream: index });
        }
    }

    /// Takes the operations that a stream's driver has due, and starts to issue them.
    #[inline]
    fn poll(&mut self, index: u32) {
        if self.take_operations(index) {
            self.carrier.issue(self.now, self.streams[index as usize].node, context!(self));
        }
    }

    /// Takes the operations and the signals that a stream's driver has due. Returns whether there were any operations.
    #[inline]
    fn take_operations(&mut self, index: u32) -> bool {
        let mut has_taken = false;
        loop {
            let stream = &mut self.streams[index as usize];
            if let Some(Operation { op, engine, phase, label, .. }) = stream.fence {
                if stream.unissued > 0 || !stream.tracker.allows(op, engine) {
                    break;
                }
                stream.fence = None;
                self.complete_operation(index, phase, label, 0, self.now);
                continue;
            }
            let is_blocked = stream.unissued > 0 && !stream.is_concurrent();
            let due = if is_blocked { Time::NEVER } else { stream.driver.next_deadline() };
            if due > self.now {
                self.schedule_poll(index, due);
                break;
            }
            if let Some(operation) = stream.driver.poll(self.now) {
                self.admit(index, &operation);
                has_taken = true;
            }
        }
        while let Some(Signal { to, number }) = self.signals.pop() {
            let Stream { node, workload, .. } = self.streams[index as usize];
            let delay = self.setup.workloads.signal_delay.filter(|_| to != node).unwrap_or_default();
            self.events.push(self.now + delay, number, Event::Signal { stream: self.stream_of(to, workload), number });
        }
        has_taken
    }

    /// Accepts an operation from a stream's driver.
    fn admit(&mut self, index: u32, operation: &Operation) {
        let &Operation { op, engine, target, address, size, label, .. } = operation;
        let weight = self.weight(index);
        let stream = &mut self.streams[index as usize];
        let phase = self.setup.workloads.placements[stream.workload].first_phase + operation.phase;
        let statistics = &mut self.phases[usize::from(phase)];
        statistics.issued += weight;
        statistics.start = statistics.start.min(operation.due.unwrap_or(self.now));
        if op.is_fence() {
            stream.fence = Some(Operation { phase, ..*operation });
            return;
        }
        let Some((trip, cost_entry)) = self.plan(index, operation, 1) else { return };

        let main = self.setup.pod.main();
        let segmentation = &main.capabilities.segmentation[engine as usize];
        let ports = trip.route.ports;
        // An accelerator judges the order by all the pair's ports, even if this operation keeps to the nearest.
        let from = trip.from;
        let ports_of_pair = if operation.uses_nearest_ports { self.routes.ports_between(from, target) } else { ports };
        let order = order_over_ports(segmentation, ports_of_pair, main.capabilities.ports_per_stack);
        let tracked = Tracked::new(op, engine, order);
        let entry = &self.cost_table.entries[cost_entry];
        let stream = &mut self.streams[index as usize];
        stream.tracker.add(tracked);
        stream.unissued += 1;
        stream.transfers = stream.transfers.wrapping_add(1);
        stream.has_sent = true;
        let has_other_targets =
            entry.is_data() && stream.last_target.replace(target).is_some_and(|last| last != target);

        let on_fullest_port = (segmentation.lines(address, size).div_ceil(ports as u64) * segmentation.line).min(size);
        let widths = trip.route.paths.iter().map(|path| self.routes.links.get(path.requests()[0]).width);
        let on_each_port = size / u64::from(widths.sum::<u32>()).min(ports as u64);
        let transfer = Transfer {
            stream: index,
            serial: stream.transfers,
            tracked,
            trip,
            cost_entry,
            address,
            size,
            label,
            phase,
            // A flag can only go with data that it cannot overtake.
            flag_bytes: if tracked.is_unordered { 0 } else { operation.flag_bytes },
            is_apart: engine == Engine::Copy && main.hardware.qos == Some(true),
            has_other_targets,
            imbalance: Picos((on_fullest_port.saturating_sub(on_each_port) as f32 * entry.path.links) as u64),
        };
        let number = self.transfers.insert(transfer);
        prefetch::after(&self.transfers[number]);
        self.carrier.add(self.now, number, context!(self));
    }

    /// Finds an operation's way and its entry in the cost table, and counts it `times` times towards the totals.
    #[inline]
    fn plan(&mut self, index: u32, operation: &Operation, times: u64) -> Option<(Trip<'r>, usize)> {
        let stream = &self.streams[index as usize];
        let from = stream.node;
        let placement = &self.setup.workloads.placements[stream.workload];
        let placed = Operation { address: placement.addresses.start + operation.address, ..*operation };
        let route = self.routes.of_operation(from, &placed, &mut self.balancers[usize::from(from)]);
        if route.paths.is_empty() {
            self.probes.findings.push(format!("no link that works joins accelerator {from} to {}", operation.target));
            return None;
        }
        let role = match operation.phase < placement.first_sync_phase {
            true => Role::Data,
            false if self.carrier.method() == FlowMethod::Chunks => Role::Flag,
            false => Role::WeightlessFlag,
        };
        let to_switch = from == operation.target;
        let manner = Manner { role, is_concurrent: stream.is_concurrent(), to_switch, peers: placement.volume.peers };
        let cost_entry = self.cost_table.find(self.probes, &self.routes.links, operation, &route, manner);

        let groups = placement.groups.as_ref().filter(|_| to_switch);
        let members = groups.map(|groups| groups.at(from, operation.address).0);
        let trip = Trip { members, ..Trip::new(from, operation.target, operation.op, route) };
        if role == Role::Data {
            let entry = (cost_entry, &self.cost_table.entries[cost_entry]);
            self.totals.add(self.routes, self.symmetry, &trip, entry, operation.size * times);
        }
        Some((trip, cost_entry))
    }

    #[inline]
    fn handle_notices(&mut self) {
        while let Some(notice) = self.carrier.poll_notice() {
            match notice {
                Notice::Issued { transfer } => self.on_issued(transfer),
                Notice::Delivered { transfer, since, response_wait } => {
                    self.on_delivered(transfer, since, response_wait);
                }
            }
        }
    }

    #[inline]
    fn on_issued(&mut self, number: u32) {
        let &Transfer { stream: index, tracked, label, flag_bytes, .. } = &self.transfers[number];
        let stream = &mut self.streams[index as usize];
        let node = stream.node;
        stream.unissued -= 1;
        if stream.is_concurrent() {
            let how = if flag_bytes > 0 {
                Issued::WithFlag
            } else if tracked.is_unordered {
                Issued::Unordered
            } else {
                Issued::Ordered
            };
            stream.driver.on_issued(self.now, label, how);
        }
        self.take_operations(index);
        self.carrier.issue(self.now, node, context!(self));
    }

    /// Schedules what remains of a transfer that has crossed its links. Its delays count from `since`.
    #[inline]
    fn on_delivered(&mut self, number: u32, since: Time, response_wait: Picos) {
        let transfer = &self.transfers[number];
        let entry = &self.cost_table.entries[transfer.cost_entry];
        let source = &self.streams[transfer.stream as usize];
        let target = self.stream_of(transfer.trip.to, source.workload);
        let serial = transfer.serial;
        let since = since + transfer.imbalance;
        let completed = self.now.max(since + entry.delays.completed + response_wait);
        let served = self.now.max(since + entry.delays.served);

        // If the driver does not wait for this completion, it is told at once, which saves an event.
        let may_be_awaited = transfer.trip.reads || transfer.tracked.is_unordered && entry.is_data();
        let completes_early = source.capabilities.ignores_write_completions && !may_be_awaited;
        if completes_early || self.streams[target as usize].capabilities.role != MemoryRole::None {
            self.events.push(served, serial, Event::Served { transfer: number, is_last: completes_early });
        }
        if completes_early {
            self.complete_transfer(number, completed);
        } else {
            self.events.push(completed, serial, Event::Completed { transfer: number });
        }
    }

    fn on_served(&mut self, number: u32) {
        let &Transfer { stream, tracked, ref trip, address, size, flag_bytes, .. } = &self.transfers[number];
        let bytes = address..address + size + u64::from(flag_bytes);
        let workload = self.streams[stream as usize].workload;
        let only_target = [trip.to];
        for &target in trip.members.unwrap_or(&only_target) {
            let index = self.stream_of(target, workload);
            self.streams[index as usize].driver.on_served(self.now, tracked.op, bytes.clone(), &mut self.signals);
            self.poll(index);
        }
    }

    /// Completes a transfer, and any flag that went with it. The statistics count them as done at `at`.
    #[inline]
    fn complete_transfer(&mut self, number: u32, at: Time) {
        let &Transfer { stream: index, tracked, size, label, phase, flag_bytes, .. } = &self.transfers[number];
        let weight = self.weight(index);
        let stream = &mut self.streams[index as usize];
        if flag_bytes > 0 {
            let placement = &self.setup.workloads.placements[stream.workload];
            let flags = &mut self.phases[usize::from(placement.first_phase + placement.first_sync_phase)];
            flags.issued += weight;
            flags.completed += weight;
            flags.payload += weight * u64::from(flag_bytes);
            flags.start = flags.start.min(self.now);
            flags.end = flags.end.max(at);
        }
        stream.tracker.remove(tracked);
        self.complete_operation(index, phase, label, tracked.op.payload(size), at);
    }

    /// Counts a transfer or a fence as done at `at`, and tells its driver.
    #[inline]
    fn complete_operation(&mut self, index: u32, phase: u8, label: u32, payload: u64, at: Time) {
        let weight = self.weight(index);
        let statistics = &mut self.phases[usize::from(phase)];
        statistics.completed += weight;
        statistics.payload += weight * payload;
        statistics.end = statistics.end.max(at);
        self.delivered += weight * payload;
        let stream = &mut self.streams[index as usize];
        stream.last_completion = stream.last_completion.max(at);
        stream.driver.on_completed(self.now, label, Status::Okay, &mut self.signals);
    }

    /// Counts the operations that the drivers did not issue, because they reused the results of others.
    fn count_reused_operations(&mut self) {
        for index in 0..self.streams.len() as u32 {
            let stream = &self.streams[index as usize];
            let first_phase = self.setup.workloads.placements[stream.workload].first_phase;
            for (operation, times) in stream.driver.reused_operations() {
                self.plan(index, &operation, times);
                self.streams[index as usize].has_sent = true;
                let count = times * self.weight(index);
                let statistics = &mut self.phases[usize::from(first_phase + operation.phase)];
                statistics.issued += count;
                statistics.completed += count;
                statistics.payload += count * operation.size;
            }
        }
    }

    fn ends(&self) -> Ends {
        let workloads = self.setup.workloads.placements.len();
        let mut ends = Ends::new(workloads);
        for node in 0..self.routes.nodes() {
            let stream_end = |workload| {
                let stream = &self.streams[self.stream_of(node, workload) as usize];
                StreamEnd { at: stream.driver.ended_at().max(stream.last_completion), has_sent: stream.has_sent }
            };
            ends.add_node(node, self.setup.pod.wiring.far_ends(node).len(), (0..workloads).map(stream_end));
        }
        ends
    }
}

impl<C: Carrier> Backend for FlowRun<'_, '_, C> {
    fn next_event(&mut self) -> Option<Time> {
        if self.has_started { self.next_instant() } else { Some(Time::ZERO) }
    }

    fn run_until(&mut self, last: Time, observe: &mut dyn FnMut(u64)) {
        if !self.has_started {
            self.has_started = true;
            // All the workloads of a node start together, and take turns from the first transaction on.
            for stream in 0..self.streams.len() as u32 {
                self.take_operations(stream);
            }
            for node in 0..self.routes.nodes() {
                self.carrier.issue(self.now, node, context!(self));
            }
            self.run_instant();
        }
        let mut instants = 0u32;
        while let Some(next) = self.next_instant().filter(|&next| next <= last) {
            self.now = next.min(END_OF_TIME);
            if next > END_OF_TIME {
                self.probes.findings.push("simulated time ends at 50 days".into());
                return;
            }
            self.run_instant();
            instants = instants.wrapping_add(1);
            if instants.is_multiple_of(INSTANTS_PER_REPORT) {
                observe(self.delivered);
            }
        }
        observe(self.delivered);
    }

    fn wake_driver(&mut self, node: EndpointId, workload: usize, at: Time) {
        if self.has_started {
            self.schedule_poll(self.stream_of(node, workload), at);
        }
    }

    fn finish(mut self: Box<Self>) -> Outcome {
        let is_open = |stream: &Stream| !stream.driver.is_exhausted() || !stream.tracker.is_idle();
        let stalled = self.streams.iter().any(is_open) || !self.probes.findings.is_empty();
        self.count_reused_operations();
        let ends = self.ends();
        let end = if stalled { self.now } else { ends.last() };
        let waits = self.streams.iter().filter_map(|stream| Some((stream.node, stream.driver.waits_for()?)));
        Outcome {
            end,
            senders: ends.senders,
            sender_ends: ends.sender_ends,
            workloads: ends.workloads,
            sender_links: ends.sender_links,
            usage: self.totals.usage(&self.cost_table.entries, self.setup.pod, end),
            stalled,
            halted: stalled && self.is_halted(),
            findings: self.probes.findings.clone(),
            waits: waits.collect(),
            telemetry: self.totals.telemetry(self.routes, self.symmetry),
            flow_method: Some(self.carrier.method()),
            phases: self.phases,
            ..Outcome::default()
        }
    }
}
