//! An accelerator: an originator and a completer above a fabric's stacks, with the checker between.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::checker::Checker;
use super::completer::Completer;
use super::memory::Memory;
use super::meter::Meter;
use super::node::{Inbox, Message, Node};
use super::originator::Originator;
use super::wiring::{FarEnd, Wiring};
use super::{Audit, Plan};
use crate::engine::{Channel, Window};
use crate::protocol::{Fabric, Host, Inspect, Profile, Stack, Transmission};
use crate::support::prefetch;
use crate::transaction::{Driver, Id, Request, Response, Signal, Stamp, Status};
use crate::units::{Picos, Time};

pub struct Accelerator<F: Fabric> {
    id: Id,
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
    announced_finish: bool,
}

/// A stack and what the accelerator keeps for it.
struct Socket<F: Fabric> {
    stack: F::Stack,
    wake: Time,
    checker: Checker,
    first_port: usize,
    far_ends: Vec<FarEnd>,
}

impl<F: Fabric> Socket<F> {
    /// Its stack has been given something. Says when it must advance.
    #[inline(always)]
    fn rouse(&mut self, now: Time) -> Time {
        self.wake = self.stack.ready_at().max(now);
        self.wake
    }
}

/// The accelerator, as one stack sees it at one instant.
struct Services<'a, 'w, F: Fabric> {
    now: Time,
    stack: usize,
    checker: &'a mut Checker,
    far_ends: &'a [FarEnd],
    originator: &'a mut Originator,
    completer: &'a mut Completer,
    meter: &'a mut Meter,
    window: &'a mut Window<'w, Node<F>>,
}

impl<F: Fabric> Accelerator<F> {
    pub fn new(
        id: Id,
        plan: &Plan,
        profile: &Profile,
        stacks: impl Iterator<Item = F::Stack>,
        driver: Box<dyn Driver>,
    ) -> Self {
        let (far_ends, width) = (plan.wiring.far_ends(id), profile.ports_per_stack);
        let socket = |(first_port, stack)| Socket {
            stack,
            wake: Time::ZERO,
            checker: Checker::new(id, &profile.cutting),
            first_port,
            far_ends: far_ends[first_port..][..width].to_vec(),
        };
        Self {
            id,
            wiring: Arc::clone(&plan.wiring),
            signal_delay: plan.signal_delay.unwrap_or_default(),
            sockets: (0..).step_by(width).zip(stacks).map(socket).collect(),
            plugs: (0..far_ends.len()).map(|port| ((port / width) as u16, (port % width) as u16)).collect(),
            wake: Time::ZERO,
            originator: Originator::new(id, plan, profile, driver),
            completer: Completer::new(plan.hardware.endpoint_latency, plan.hardware.pod.wire.then(|| Memory::new(id))),
            meter: Meter::default(),
            announced_finish: false,
        }
    }

    pub fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut Window<Node<F>>) -> Time {
        prefetch::whole(self);
        self.sockets.iter().for_each(prefetch::whole);
        inbox.links.iter().for_each(|link| F::prefetch(link.upcoming(0), link.upcoming(1)));
        self.meter.settle(window.start);
        let mut arrival = inbox.links.iter().map(Channel::next).fold(Time::NEVER, Time::min);
        // One instant at a time, from the links up and back down. What the stacks deliver on the way
        // down is handled in another round at the same instant.
        loop {
            let own = self.originator.next().min(self.completer.next()).min(inbox.signals.next());
            let now = own.min(arrival).min(self.wake);
            if now >= window.end {
                if !self.announced_finish && self.is_finished() {
                    (self.announced_finish, window.progress.finished) = (true, window.progress.finished + 1);
                }
                return now;
            }
            if arrival == now {
                arrival = self.receive(now, &mut inbox.links, window);
            }
            while let Some(number) = inbox.signals.pop_due(now) {
                self.originator.on_signal(now, number);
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
            while let Some(Signal { to, number }) = self.originator.signals.pop() {
                if to == self.id {
                    self.originator.on_signal(now, number);
                } else {
                    window.send(self.wiring.address(to), now + self.signal_delay, Message::Signal(number));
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
                self.wake = self.wake.min(self.sockets[index].rouse(now));
            }
            next = next.min(link.next());
        }
        next
    }

    #[inline(never)]
    fn respond(&mut self, now: Time) {
        while let Some((index, access, response)) = self.completer.poll(now) {
            self.originator.on_served(now, &access);
            let socket = &mut self.sockets[index];
            socket.stack.respond(now, &access, response);
            self.wake = self.wake.min(socket.rouse(now));
        }
    }

    #[inline(never)]
    fn issue(&mut self, now: Time, window: &mut Window<Node<F>>) {
        while let Some((index, access, data)) = self.originator.poll(now, window.tally, window.progress) {
            let socket = &mut self.sockets[index];
            socket.stack.request(now, Request { stamp: socket.checker.issue(&access, &data), access, data });
            self.wake = self.wake.min(socket.rouse(now));
        }
    }

    #[inline(never)]
    fn advance_stacks(&mut self, now: Time, window: &mut Window<Node<F>>) {
        self.wake = Time::NEVER;
        for index in 0..self.sockets.len() {
            let (stack, wake, mut services) = self.serve(index, now, window);
            if *wake <= now {
                *wake = stack.advance(now, &mut services);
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
        let Self { sockets, originator, completer, meter, .. } = self;
        let Socket { stack, wake, checker, far_ends, .. } = &mut sockets[index];
        (stack, wake, Services { now, stack: index, checker, far_ends, originator, completer, meter, window })
    }

    pub fn is_finished(&self) -> bool {
        self.originator.is_finished()
    }

    pub fn last_completion(&self) -> Option<Time> {
        self.originator.last_completion
    }

    pub fn fastest_round_trip(&self) -> Picos {
        self.originator.fastest
    }

    pub fn wind_down(&mut self, at: Time) {
        self.sockets.iter_mut().for_each(|socket| socket.stack.wind_down(at));
    }

    pub fn inspect(&self, Audit { integrity, missing_posted, counters, findings }: &mut Audit) {
        let id = self.id;
        let mut unanswered = BTreeMap::<Id, u64>::new();
        for Socket { stack, checker, first_port, .. } in &self.sockets {
            let mut own = Vec::new();
            stack.count(counters);
            stack.audit(&mut own);
            findings.extend(own.iter().map(|finding| format!("accelerator {id}, port {first_port}: {finding}")));
            *integrity += checker.verdict();
            *missing_posted += checker.missing_posted;
            checker.unanswered().for_each(|target| *unanswered.entry(target).or_default() += 1);
        }
        if let Some((target, count)) = unanswered.pop_first() {
            let others =
                if unanswered.is_empty() { String::new() } else { format!(", and for {} others", unanswered.len()) };
            findings.push(format!("accelerator {id}: waits for {count} responses from accelerator {target}{others}"));
        }
        findings.extend(self.originator.waits_for().map(|what| format!("accelerator {id}: waits for {what}")));
    }
}

impl<F: Fabric> Host<F::Packet> for Services<'_, '_, F> {
    #[inline(always)]
    fn transmit(&mut self, port: usize, Transmission { packet, ends, arrives, usage }: Transmission<F::Packet>) {
        let far = self.far_ends[port];
        self.meter.record(ends, usage);
        self.window.send(far.address, arrives, Message::Link(far.port.into(), packet));
    }

    #[inline(always)]
    fn request(&mut self, request: Request) {
        if self.checker.arrive(&request) {
            self.window.progress.horizon = self.window.progress.horizon.max(self.now);
            self.completer.accept(self.now, self.stack, request);
        }
    }

    fn abandon(&mut self, target: Id) {
        for tag in self.originator.tags_to(self.stack, target) {
            let response = Response { tag, status: Status::Timeout, data: None, stamp: Stamp::BLANK };
            self.checker.abandon(tag);
            self.originator.complete(self.now, self.stack, &response, self.window.tally, self.window.progress);
        }
    }

    #[inline(always)]
    fn response(&mut self, response: Response) {
        if self.checker.complete(&response) {
            self.originator.complete(self.now, self.stack, &response, self.window.tally, self.window.progress);
        }
    }
}
