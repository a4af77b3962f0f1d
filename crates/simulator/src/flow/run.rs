//! One run at `flow`: takes operations from the drivers, and follows each until it is done.

use std::sync::atomic::Ordering;

use super::FlowModel;
use super::agenda::Agenda;
use super::kinds::{Kind, Kinds};
use super::queues::{Entry, News, Queues};
use super::routes::Traffic;
use super::sharing::Claim;
use crate::pod::{Drivers, Ends, Gauged, Outcome, Phase, Placement};
use flitwise_base::support::Pool;
use flitwise_base::transaction::{
    Driver, DriverCapabilities, EndpointId, IMMEDIATE, Idle, Issue, Issued, Op, Operation, Role, Signal, Status,
};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{LoadBalancing, Reach};

/// Fifty days, a quarter of what `Time` holds.
const END_OF_TIME: Time = Time(50 * 86_400 * 1_000_000_000_000);

enum Event {
    Poll(u32),
    /// One of this stream's queues may have news.
    Drain(u32),
    /// With whether that is the last that happens to it.
    Served(u32, bool),
    Completed(u32),
    Signal(u32, u32),
}

/// One workload on one node. It has two queues: for its writes, and for its reads.
struct Stream {
    driver: Box<dyn Driver>,
    capabilities: DriverCapabilities,
    node: EndpointId,
    workload: usize,
    /// When its `Poll` and its `Drain` are due. Others are stale.
    wake: Time,
    drains: Time,
    /// Whether it has ever read, and whether its driver waits for room.
    reads: bool,
    wants_room: bool,
    /// Its operations that are not done, and those of them that a later write could pass.
    open: u32,
    loose: u32,
    fence: Option<Operation>,
    last_completion: Time,
    sends: bool,
}

impl Stream {
    /// `index` is its own.
    #[inline]
    fn queues(&self, index: u32) -> std::ops::Range<usize> {
        2 * index as usize..2 * index as usize + 1 + usize::from(self.reads)
    }
}

/// An operation that is not done.
#[derive(Clone, Copy)]
struct Transfer {
    stream: u32,
    op: Op,
    traffic: Traffic,
    kind: usize,
    address: u64,
    size: u64,
    label: u32,
    phase: u8,
    loose: bool,
    /// The bytes of a flag that goes with it.
    flag: u8,
}

/// Of the group that an operation is for, if it is for one.
#[inline]
fn members<'a>(place: &'a Placement, traffic: &Traffic, address: u64) -> Option<&'a [EndpointId]> {
    Some(place.groups.as_ref().filter(|_| traffic.from == traffic.to)?.at(traffic.from, address).0)
}

pub struct Run<'r, 'a> {
    model: &'r mut FlowModel<'a>,
    places: &'r [Placement],
    now: Time,
    agenda: Agenda<Event>,
    /// By node, and then by workload.
    streams: Vec<Stream>,
    transfers: Pool<Transfer>,
    queues: Queues,
    kinds: Kinds,
    phases: Vec<Phase>,
    delivered: u64,
    /// By link, the picoseconds that it has spent on bytes; and by node, the bytes drawn from its memory.
    busy: Vec<f64>,
    memory_bytes: Vec<u64>,
    claims: Vec<Claim>,
    signals: Vec<Signal>,
}

impl<'r, 'a> Run<'r, 'a> {
    pub fn new(model: &'r mut FlowModel<'a>, places: &'r [Placement], drivers: Drivers) -> Self {
        let (mut drivers, mut streams) = (drivers.into_iter().map(Vec::into_iter).collect::<Vec<_>>(), Vec::new());
        for node in 0..model.plan.wiring.nodes() {
            for (workload, drivers) in drivers.iter_mut().enumerate() {
                let driver = drivers.next().unwrap_or_else(|| Box::new(Idle));
                let (reads, wants_room, open, loose, fence, last_completion, sends) = Default::default();
                streams.push(Stream {
                    capabilities: driver.capabilities(),
                    driver,
                    node,
                    workload,
                    wake: Time::NEVER,
                    drains: Time::NEVER,
                    reads,
                    wants_room,
                    open,
                    loose,
                    fence,
                    last_completion,
                    sends,
                });
            }
        }
        let (now, kinds, delivered, claims, signals) = Default::default();
        let (queues, phases) =
            (Queues::new(2 * streams.len(), model.routes.links), vec![Phase::default(); model.plan.phases]);
        let (agenda, transfers) = (Agenda::new(), Pool::new());
        let (busy, memory_bytes) = (vec![0.0; model.routes.links], vec![0; model.plan.wiring.nodes().into()]);
        Self {
            model,
            places,
            now,
            agenda,
            streams,
            transfers,
            queues,
            kinds,
            phases,
            delivered,
            busy,
            memory_bytes,
            claims,
            signals,
        }
    }

    pub fn finish(mut self, observe: &mut dyn FnMut(u64)) -> Outcome {
        (0..self.streams.len() as u32).for_each(|stream| self.poll(stream));
        let (mut events, mut retimed) = (Vec::new(), Vec::new());
        while let next = self.agenda.next()
            && next.min(self.queues.share_by) != Time::NEVER
            && self.model.probes.findings.is_empty()
            && !self.model.plan.halt.load(Ordering::Relaxed)
        {
            self.now = next.min(self.queues.share_by);
            if self.now > END_OF_TIME {
                self.now = END_OF_TIME;
                self.model.probes.findings.push("simulated time ends at 50 days".into());
            } else if next == self.now {
                self.agenda.pop(&mut events);
                events.drain(..).for_each(|event| self.handle(event));
            } else {
                self.queues.share(self.now, &mut retimed);
                retimed.drain(..).for_each(|queue| self.retime(queue as u32 / 2));
                observe(self.delivered);
            }
        }
        self.outcome()
    }

    #[inline]
    fn handle(&mut self, event: Event) {
        match event {
            Event::Poll(index) if self.streams[index as usize].wake == self.now => {
                self.streams[index as usize].wake = Time::NEVER;
                self.poll(index);
            }
            Event::Drain(index) if self.streams[index as usize].drains == self.now => {
                self.streams[index as usize].drains = Time::NEVER;
                self.streams[index as usize].queues(index).for_each(|queue| self.queues.drain(self.now, queue));
                self.pass_news();
                self.poll(index);
                self.retime(index);
            }
            Event::Poll(_) | Event::Drain(_) => {}
            Event::Served(transfer, is_last) => {
                self.on_served(transfer);
                is_last.then(|| self.transfers.release(transfer));
            }
            Event::Completed(transfer) => {
                let index = self.on_completed(transfer, self.now);
                self.transfers.release(transfer);
                self.poll(index);
            }
            Event::Signal(index, number) => {
                self.streams[index as usize].driver.on_signal(self.now, number);
                self.poll(index);
            }
        }
    }

    #[inline]
    fn retime(&mut self, index: u32) {
        let stream = &mut self.streams[index as usize];
        let next = stream
            .queues(index)
            .map(|queue| self.queues.next(self.now, queue, stream.wants_room))
            .fold(Time::NEVER, Time::min);
        let next = next.max(self.now);
        if std::mem::replace(&mut stream.drains, next) != next {
            self.agenda.push(next, Event::Drain(index));
        }
    }

    /// Takes what a stream's driver has due, in rounds. The operations of one round are issued side by side.
    fn poll(&mut self, index: u32) {
        let mut has_changed = false;
        while self.take_round(index) {
            self.streams[index as usize].queues(index).for_each(|queue| self.queues.settle(self.now, queue));
            self.pass_news();
            has_changed = true;
        }
        while let Some(Signal { to, number }) = self.signals.pop() {
            let Stream { node, workload, .. } = self.streams[index as usize];
            let delay = self.model.plan.signal_delay.filter(|_| to != node).unwrap_or_default();
            self.agenda.push(self.now + delay, Event::Signal(self.stream_of(to, workload), number));
        }
        if has_changed {
            self.retime(index);
        }
    }

    /// Says whether there were any.
    #[inline]
    fn take_round(&mut self, index: u32) -> bool {
        let mut any = false;
        loop {
            let stream = &mut self.streams[index as usize];
            if let Some(Operation { op, phase, label, .. }) = stream.fence {
                let is_sent = stream.queues(index).all(|queue| self.queues.is_empty(queue));
                if if op == Op::Quiet { stream.open > 0 } else { stream.loose > 0 || !is_sent } {
                    return any;
                }
                stream.fence = None;
                self.complete(index, phase, label, 0, self.now);
                continue;
            }
            if stream.capabilities.issue == Issue::OneByOne {
                stream.wants_room = !stream.queues(index).all(|queue| self.queues.has_room(self.now, queue));
            }
            let due = if stream.wants_room { Time::NEVER } else { stream.driver.next_due() };
            if due > self.now {
                if due < stream.wake {
                    stream.wake = due;
                    self.agenda.push(due, Event::Poll(index));
                }
                return any;
            }
            if let Some(operation) = stream.driver.poll(self.now) {
                self.admit(index, &operation);
                any = true;
            }
        }
    }

    fn stream_of(&self, node: EndpointId, workload: usize) -> u32 {
        (usize::from(node) * self.places.len() + workload) as u32
    }

    fn admit(&mut self, index: u32, operation: &Operation) {
        let (&Operation { op, engine, target, address, size, due, label, .. }, now) = (operation, self.now);
        let (stream, FlowModel { plan, probes, routes }) = (&mut self.streams[index as usize], &mut *self.model);
        let place = &self.places[stream.workload];
        let phase = place.first_phase + operation.phase;
        let Phase { issued, start, .. } = &mut self.phases[usize::from(phase)];
        (*issued, *start) = (*issued + 1, due.unwrap_or(now).min(*start));
        if op.is_fence() {
            stream.fence = Some(Operation { phase, ..*operation });
            return;
        }
        let segmentation = &plan.capabilities.segmentation[engine as usize];
        let (pinned, reads) = (segmentation.spreading == LoadBalancing::Destination, op == Op::Read);
        let way = routes.find(stream.node, target, pinned);
        let order = segmentation
            .order
            .over(if way.paths > plan.capabilities.ports_per_stack { 2 } else { 1 }, segmentation.spreading);
        let loose = op.sends_data() && order.reach != Reach::All;
        (stream.open, stream.loose) = (stream.open + 1, stream.loose + u32::from(loose));
        (stream.sends, stream.reads) = (true, stream.reads || reads);

        let (is_fluid, is_followed) =
            (operation.phase < place.synchronisation, stream.capabilities.issue != Issue::OneByOne);
        let traffic = Traffic { from: stream.node, to: target, pinned, reads, way };
        let kind = self.kinds.find(probes, operation, &traffic, is_followed, is_fluid);
        let flag = if loose { 0 } else { operation.flag };
        let transfer = self.transfers.insert(Transfer {
            stream: index,
            op,
            traffic,
            kind,
            address,
            size,
            label,
            phase,
            loose,
            flag,
        });
        let (members, window) = (members(place, &traffic, address), self.kinds.all[kind].window(way));
        let group = members.map_or(0, |members| members.as_ptr().addr());
        // Responses come back in no one order, and transfers on different ports go side by side.
        let has_all_ports = way.paths == plan.wiring.far_ends(traffic.from).len();
        let keeps_line = !reads && has_all_ports && (is_followed || size as f64 > window.room / 4.0);
        let entry =
            Entry { target, kind: (kind, group), size: if is_fluid { size } else { 0 }, keeps_line, is_followed };
        self.kinds.all[kind].bytes += entry.size * members.filter(|_| reads).map_or(1, |members| members.len() as u64);
        self.queues.add(now, 2 * index as usize + usize::from(reads), transfer, entry, window);
        if !is_followed {
            self.pass_news();
        }
    }

    #[inline]
    fn pass_news(&mut self) {
        while let Some(
            news @ (News::Issued(number) | News::Starts(number) | News::Joins(number) | News::Ends(number, _)),
        ) = self.queues.news.pop_front()
        {
            let &Transfer { stream: index, ref traffic, kind, address, size, label, loose, flag, .. } =
                &self.transfers.items[number as usize];
            let (&Kind { ref costs, delays, is_fluid, .. }, stream) =
                (&self.kinds.all[kind], &mut self.streams[index as usize]);
            match news {
                News::Issued(_) if flag > 0 => stream.driver.on_issued(self.now, label, Issued::WithFlag),
                News::Issued(_) => {
                    stream.driver.on_issued(self.now, label, if loose { Issued::Loose } else { Issued::Ordered })
                }
                News::Starts(_) | News::Joins(_) => {
                    self.claims.clear();
                    let members = members(&self.places[stream.workload], traffic, address);
                    self.model.routes.claim(traffic, members, costs, &mut self.claims);
                    let bytes = size as f64 * f64::from(costs.busy);
                    self.claims
                        .iter()
                        .for_each(|claim| self.busy[claim.link as usize] += bytes * f64::from(claim.cost[0]));
                    members.unwrap_or(&[traffic.to]).iter().for_each(|&to| self.memory_bytes[usize::from(to)] += size);
                    if matches!(news, News::Joins(_)) {
                        continue;
                    }
                    let (paths, queue) = (traffic.way.paths as f64, 2 * index as usize + usize::from(traffic.reads));
                    let cap = costs.cap.map_or(f64::INFINITY, |cost| paths / f64::from(cost));
                    self.queues.start(
                        self.now,
                        queue,
                        number,
                        (&self.claims, cap),
                        size as f64 * f64::from(costs.pair) / paths,
                    );
                }
                News::Ends(_, queued) => {
                    let target = usize::from(traffic.to) * self.places.len() + stream.workload;
                    let wait =
                        if self.queues.is_sending(self.now, 2 * target) { costs.response_wait } else { Picos(0) };
                    let (served, completed) =
                        (self.now + queued + delays.served, self.now + queued + delays.completed + wait);
                    let is_forgotten = stream.capabilities.forgets && !traffic.reads && !(loose && is_fluid);
                    if is_forgotten || self.streams[target].capabilities.role != Role::None {
                        self.agenda.push(served, Event::Served(number, is_forgotten));
                    }
                    match is_forgotten {
                        true => _ = self.on_completed(number, completed),
                        false => self.agenda.push(completed, Event::Completed(number)),
                    }
                }
            }
        }
    }

    fn on_served(&mut self, number: u32) {
        let Transfer { stream, op, traffic, address, size, flag, .. } = self.transfers.items[number as usize];
        let bytes = address..address + size + u64::from(flag);
        let workload = self.streams[stream as usize].workload;
        for &target in members(&self.places[workload], &traffic, address).unwrap_or(&[traffic.to]) {
            let index = self.stream_of(target, workload);
            self.streams[index as usize].driver.on_served(self.now, op, bytes.clone(), &mut self.signals);
            self.poll(index);
        }
    }

    /// It is done `at` that time. Gives its stream.
    #[inline]
    fn on_completed(&mut self, number: u32, at: Time) -> u32 {
        let Transfer { stream: index, op, size, label, phase, loose, flag, .. } = self.transfers.items[number as usize];
        let stream = &mut self.streams[index as usize];
        if flag > 0 {
            let place = &self.places[stream.workload];
            let flags = &mut self.phases[usize::from(place.first_phase + place.synchronisation)];
            (flags.issued, flags.completed, flags.payload) =
                (flags.issued + 1, flags.completed + 1, flags.payload + u64::from(flag));
            (flags.start, flags.end) = (flags.start.min(self.now), flags.end.max(at));
        }
        (stream.open, stream.loose) = (stream.open - 1, stream.loose - u32::from(loose));
        self.complete(index, phase, label, size + if op == Op::WriteImmediate { IMMEDIATE } else { 0 }, at);
        index
    }

    #[inline]
    fn complete(&mut self, index: u32, phase: u8, label: u32, bytes: u64, at: Time) {
        let (phase, stream) = (&mut self.phases[usize::from(phase)], &mut self.streams[index as usize]);
        (phase.completed, phase.payload, phase.end) = (phase.completed + 1, phase.payload + bytes, phase.end.max(at));
        (stream.last_completion, self.delivered) = (stream.last_completion.max(at), self.delivered + bytes);
        stream.driver.on_completed(self.now, label, Status::Okay, &mut self.signals);
    }

    fn outcome(self) -> Outcome {
        let stalled = self.streams.iter().any(|stream| !stream.driver.exhausted() || stream.open > 0);
        let end = |stream: &Stream| (stream.driver.ended().max(stream.last_completion), stream.sends);
        let ends: Vec<Vec<_>> =
            self.streams.chunks(self.places.len()).map(|own| own.iter().map(end).collect()).collect();
        let Ends { workloads, sender_ends, sender_links } = Ends::of(self.model.plan, &ends);
        let end = if stalled { self.now } else { workloads.iter().map(|&(_, end)| end).max().unwrap_or_default() };
        let halted = stalled && self.model.plan.halt.load(Ordering::Relaxed);
        let waits = self.streams.iter().filter_map(|stream| Some((stream.node, stream.driver.waits_for()?))).collect();
        let (usage, findings, phases) =
            (self.kinds.usage(self.model.plan, end), self.model.probes.findings.clone(), self.phases);
        let links = Some(self.model.routes.load(&self.busy));
        Outcome {
            gauged: Gauged { links, memory_bytes: self.memory_bytes, ..Gauged::default() },
            end,
            phases,
            sender_ends,
            workloads,
            sender_links,
            usage,
            stalled,
            halted,
            findings,
            waits,
            ..Outcome::default()
        }
    }
}
