//! An accelerator: an originator and a completer above a fabric's stacks, with the checker between.

mod services;
mod warden;

use std::collections::BTreeMap;
use std::sync::Arc;

use services::Services;
use warden::Warden;

use crate::engine::{Address, Channel, Window};
use crate::pod::checker::{Checker, RequestId};
use crate::pod::endpoint::completer::Completer;
use crate::pod::endpoint::crossing::{Crossing, Outbound};
use crate::pod::endpoint::originator::Originator;
use crate::pod::node::{Inbox, Message, Node};
use crate::pod::observe::capture::Sniffer;
use crate::pod::observe::meter::Meter;
use crate::pod::observe::split::Splitter;
use crate::pod::observe::tap::Notes;
use crate::pod::observe::telemetry::Reading;
use crate::pod::wiring::{FarEnd, PortAddress, Wiring};
use crate::pod::{Audit, Gauged, Plan};
use flitwise_base::support::prefetch;
use flitwise_base::transaction::{Driver, EndpointId, Request, Signal};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::anatomy::Stages;
use flitwise_protocol::{Fabric, Inspect, Stack};

pub struct Accelerator<F: Fabric> {
    id: EndpointId,
    wiring: Arc<Wiring>,
    signal_delay: Picos,
    sockets: Vec<Socket<F>>,
    /// By port: its socket, and its number there.
    plugs: Vec<(u16, u16)>,
    /// The earliest of the sockets'.
    wake: Time,
    originator: Originator,
    completer: Completer,
    pub meter: Meter,
    pub sniffers: Vec<Sniffer>,
    announced_finish: bool,
    warden: Option<Box<Warden>>,
}

/// A stack and what the accelerator keeps for it.
struct Socket<F: Fabric> {
    stack: F::Stack,
    wake: Time,
    checker: Checker,
    crossing: Option<Box<Crossing>>,
    first_port: usize,
    far_ends: Vec<FarEnd>,
}

impl<F: Fabric> Socket<F> {
    /// Its stack has been given something. Says when it must advance.
    #[inline(always)]
    fn rouse(&mut self, now: Time) -> Time {
        self.wake = self.stack.ready_at().max(now);
        if let Some(crossing) = &self.crossing {
            std::hint::cold_path();
            self.wake = self.wake.min(crossing.next());
        }
        self.wake
    }

    /// It must be roused afterwards. The item is made where it is used, which saves a copy.
    #[inline(always)]
    fn send(&mut self, now: Time, item: impl FnOnce() -> Outbound) {
        match &mut self.crossing {
            None => hand_over(&mut self.stack, &mut self.checker, now, item()),
            Some(crossing) => {
                std::hint::cold_path();
                crossing.send(now, item());
            }
        }
    }
}

#[inline(always)]
fn hand_over(stack: &mut impl Stack, checker: &mut Checker, now: Time, item: Outbound) {
    match item {
        Outbound::Request(access, data) => {
            stack.request(now, Request { sideband: checker.issue(&access, &data), access, data });
        }
        Outbound::Response(access, response) => stack.respond(now, &access, response),
    }
}

impl<F: Fabric> Accelerator<F> {
    pub fn new(
        id: EndpointId,
        plan: &Plan,
        stages: &Stages,
        stacks: impl Iterator<Item = F::Stack>,
        drivers: Vec<Box<dyn Driver>>,
    ) -> Self {
        let Plan { capabilities, hardware, .. } = plan;
        let (far_ends, width) = (plan.wiring.far_ends(id), capabilities.ports_per_stack);
        let socket = |(first_port, stack): (usize, _)| {
            let die =
                first_port / capabilities.links_per_port * capabilities.links_per_port * hardware.die_delays.len()
                    / far_ends.len();
            Socket {
                stack,
                wake: Time::ZERO,
                checker: Checker::new(id, plan),
                crossing: Crossing::new(hardware.die_delays[die], plan),
                first_port,
                far_ends: far_ends[first_port..][..width].to_vec(),
            }
        };
        let sockets: Vec<_> = (0..).step_by(width).zip(stacks).map(socket).collect();
        let crossings =
            sockets.iter().map(|socket| socket.crossing.as_ref().map_or(Picos(0), |crossing| crossing.delay));
        let splitter = Splitter::new(plan, stages, crossings.collect());
        Self {
            id,
            wiring: Arc::clone(&plan.wiring),
            signal_delay: plan.signal_delay.unwrap_or_default(),
            sockets,
            plugs: (0..far_ends.len()).map(|port| ((port / width) as u16, (port % width) as u16)).collect(),
            wake: Time::ZERO,
            originator: Originator::new(id, plan, drivers, splitter),
            completer: Completer::new(id, plan),
            meter: Meter::new(plan.followed.map_or(0, |_| far_ends.len())),
            sniffers: Sniffer::all(plan, plan.wiring.address(id)),
            announced_finish: false,
            warden: plan.timeout.map(|_| Box::new(Warden::new(id, plan))),
        }
    }

    pub fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut Window<Node<F>>) -> Time {
        prefetch::whole(self);
        self.sockets.iter().for_each(prefetch::whole);
        self.originator.prefetch();
        inbox.links.iter().for_each(|link| F::prefetch(link.upcoming(0), link.upcoming(1)));
        self.meter.settle(window.start);
        let next = match self.warden.take() {
            None => self.run_until(window.end, inbox, window),
            Some(mut warden) => {
                let next = self.advance_with(&mut warden, inbox, window);
                self.warden = Some(warden);
                next
            }
        };
        if !self.announced_finish && self.is_finished() {
            (self.announced_finish, window.progress.finished) = (true, window.progress.finished + 1);
        }
        next
    }

    /// Says when there is more to do.
    #[inline(never)]
    fn run_until(&mut self, end: Time, inbox: &mut Inbox<F>, window: &mut Window<Node<F>>) -> Time {
        let mut arrival = inbox.links.iter().map(Channel::next).fold(Time::NEVER, Time::min);
        // One instant at a time, from the links up and back down. What the stacks deliver on the way
        // down is handled in another round at the same instant.
        loop {
            let own = self.originator.next().min(self.completer.next()).min(inbox.signals.next());
            let now = own.min(arrival).min(self.wake);
            if now >= end {
                return now;
            }
            if arrival == now {
                arrival = self.receive(now, &mut inbox.links, window);
            }
            while let Some((stream, number)) = inbox.signals.pop_due(now) {
                self.originator.on_signal(now, stream, number);
            }
            if self.completer.next() <= now {
                self.respond(now);
            }
            if self.originator.next() <= now {
                self.issue(now, window);
            }
            if self.wake <= now {
                self.advance_stacks(now, window);
            }
            while let Some((stream, Signal { to, number })) = self.originator.signals.pop() {
                if to == self.id {
                    self.originator.on_signal(now, stream, number);
                } else {
                    window.send(self.wiring.address(to), now + self.signal_delay, Message::Signal(stream, number));
                }
            }
        }
    }

    /// Says when the next packet arrives.
    #[inline(never)]
    fn receive(&mut self, now: Time, links: &mut [Channel<F::Packet>], window: &mut Window<Node<F>>) -> Time {
        let mut next = Time::NEVER;
        for (port, link) in links.iter_mut().enumerate() {
            while let Some(packet) = link.pop_due(now) {
                F::prefetch(link.upcoming(0), link.upcoming(1));
                let (index, port) = (usize::from(self.plugs[port].0), usize::from(self.plugs[port].1));
                let (stack, _, mut services) = self.serve(index, now, window);
                stack.receive(now, port, packet, &mut services);
                self.rouse(now, Some(index));
            }
            next = next.min(link.next());
        }
        next
    }

    #[inline(never)]
    fn respond(&mut self, now: Time) {
        let mut last = None;
        while self.completer.next() <= now {
            let serve = |request: &Request| self.originator.serve(now, request);
            self.completer.finish_next(serve, |index, access, response| {
                self.sockets[index].send(now, || Outbound::Response(*access, response));
                if let Some(other) = last.replace(index).filter(|&last| last != index) {
                    self.wake = self.wake.min(self.sockets[other].rouse(now));
                }
            });
        }
        self.rouse(now, last);
    }

    #[inline(never)]
    fn issue(&mut self, now: Time, window: &mut Window<Node<F>>) {
        let mut last = None;
        while let Some((index, access, data)) = self.originator.poll(now, window.tally, window.progress) {
            self.sockets[index].send(now, || Outbound::Request(access, data));
            self.rouse(now, last.replace(index).filter(|&last| last != index));
        }
        self.rouse(now, last);
    }

    /// Once for a run of things given to one stack is enough.
    #[inline(always)]
    fn rouse(&mut self, now: Time, socket: Option<usize>) {
        if let Some(index) = socket {
            self.wake = self.wake.min(self.sockets[index].rouse(now));
        }
    }

    #[inline(never)]
    fn advance_stacks(&mut self, now: Time, window: &mut Window<Node<F>>) {
        self.wake = Time::NEVER;
        for index in 0..self.sockets.len() {
            let (stack, wake, mut services) = self.serve(index, now, window);
            if *wake <= now {
                if services.crossing.is_some() {
                    services.before_advance(stack);
                }
                *wake = stack.advance(now, &mut services);
                if services.crossing.is_some() {
                    *wake = services.after_advance(stack).min(*wake);
                }
            }
            let wake = *wake;
            self.wake = self.wake.min(wake);
        }
    }

    #[inline(always)]
    fn serve<'a, 'w>(
        &'a mut self,
        index: usize,
        now: Time,
        window: &'a mut Window<'w, Node<F>>,
    ) -> (&'a mut F::Stack, &'a mut Time, Services<'a, 'w, F>) {
        let Self { sockets, originator, completer, meter, sniffers, .. } = self;
        let Socket { stack, wake, checker, crossing, far_ends, .. } = &mut sockets[index];
        (
            stack,
            wake,
            Services { now, stack: index, checker, crossing, far_ends, originator, completer, meter, sniffers, window },
        )
    }

    /// Takes note that a driver has been given an operation from outside, which is due at `at`.
    pub fn wake_drivers(&mut self, at: Time, progress: &mut crate::engine::Progress) {
        self.originator.wake_drivers(at);
        if std::mem::take(&mut self.announced_finish) {
            progress.finished -= 1;
        }
    }

    pub fn is_finished(&self) -> bool {
        self.originator.is_finished()
    }

    /// Whether it has no operation that is not done.
    pub fn is_idle(&self) -> bool {
        self.originator.is_idle()
    }

    /// When a workload ended here, and whether it sent anything.
    pub fn end_of(&self, workload: usize) -> (Time, bool) {
        self.originator.end_of(workload)
    }

    pub fn fastest_round_trip(&self) -> Picos {
        self.originator.fastest
    }

    pub fn is_spinning(&self) -> bool {
        self.originator.is_spinning()
    }

    pub fn wind_down(&mut self, at: Time) {
        self.originator.halt();
        self.warden.iter_mut().for_each(|warden| warden.wind_down(at));
        self.sockets.iter_mut().for_each(|socket| socket.stack.wind_down(at));
    }

    pub fn read_gauges(&self, address: Address, gauged: &mut Gauged) {
        let all = self.sockets.iter().flat_map(|socket| socket.stack.port_counters());
        for (jack, port_counters) in (0..).map(|port| PortAddress { address, port }).zip(all) {
            let (own, partner) = (self.wiring.identity(jack), self.wiring.identity(self.wiring.far(jack)));
            let history = self.meter.histories.get(usize::from(jack.port)).cloned();
            gauged.ports.push(Reading { own, partner, port_counters, queues: None, history });
        }
        gauged.memory_bytes.push(self.completer.bytes);
        let from = gauged.recording.operations.len();
        let all = &mut gauged.recording.operations;
        all.extend(self.originator.follower.iter().flat_map(|follower| &follower.done));
        all[from..].sort_by_key(|own| own.number);
    }

    pub fn inspect(&self, address: Address, audit: &mut Audit) {
        self.warden.iter().for_each(|warden| self.inspect_warden(warden, audit));
        let Audit { integrity, missing_posted, gaps, stragglers, counters, findings, waits, notes, .. } = audit;
        let id = self.id;
        let mut unanswered = BTreeMap::<EndpointId, u64>::new();
        for &Socket { ref stack, ref checker, ref crossing, first_port, .. } in &self.sockets {
            if let Some(Crossing { tap: Some(tap), delay, .. }) = crossing.as_deref() {
                let (tap, name) = (tap.clone(), format!("accelerator {id}"));
                notes.push(Notes { tap, address, name, first_port, die_delay: Some(*delay) });
            }
            let mut own = Vec::new();
            stack.count(counters);
            stack.audit(&mut own);
            findings.extend(own.iter().map(|finding| format!("accelerator {id}, port {first_port}: {finding}")));
            *integrity += checker.verdict();
            *missing_posted += checker.missing_posted;
            if let Some(watchdog) = crossing.as_ref().and_then(|crossing| crossing.watchdog.as_ref()) {
                counters.add("late_responses", watchdog.late_responses);
                stragglers.overtaken.extend(&checker.overtaken);
                stragglers.timed_out.extend(&watchdog.timed_out);
                if let Some(gaps) = gaps {
                    let port = first_port as u16;
                    for (source, serial) in checker.gaps() {
                        gaps.missing.insert(RequestId { source, target: id, port, serial });
                    }
                    for &(target, serial) in &watchdog.excused {
                        if let Some(port) = self.wiring.arrival(id, port, target) {
                            gaps.excused.insert(RequestId { source: id, target, port, serial });
                        }
                    }
                }
            }
            checker.unanswered().for_each(|target| *unanswered.entry(target).or_default() += 1);
        }
        if let Some((target, count)) = unanswered.pop_first() {
            let others =
                if unanswered.is_empty() { String::new() } else { format!(", and for {} others", unanswered.len()) };
            findings.push(format!("accelerator {id}: waits for {count} responses from accelerator {target}{others}"));
        }
        waits.extend(self.originator.waits_for().map(|what| (id, what)));
    }
}
