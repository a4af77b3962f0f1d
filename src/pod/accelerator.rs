//! An accelerator: an originator and a completer above a fabric's stacks, with the checker between.

use std::collections::BTreeMap;

use super::Plan;
use super::checker::{Checker, Integrity};
use super::completer::Completer;
use super::memory::Memory;
use super::meter::Meter;
use super::node::{Inbox, Message, Node};
use super::originator::Originator;
use super::wiring::Wiring;
use crate::engine::{Address, Channel, Window};
use crate::protocol::{Counters, Fabric, Host, Inspect, Profile, Stack, Transmission};
use crate::transaction::{Driver, Id, Request, Response, Signal};
use crate::units::{Picos, Time};

pub struct Accelerator<F: Fabric> {
    id: Id,
    wiring: Wiring,
    signal_delay: Picos,
    sockets: Vec<Socket<F>>,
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
    /// For each of its ports, the component at the other end and that one's number for the link.
    far_ends: Vec<(Address, usize)>,
}

/// The accelerator, as one stack sees it at one instant.
struct Services<'a, 'w, F: Fabric> {
    now: Time,
    stack: usize,
    checker: &'a mut Checker,
    far_ends: &'a [(Address, usize)],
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
        let socket = |(first_port, stack)| Socket {
            stack,
            wake: Time::ZERO,
            checker: Checker::new(id, profile.order, profile.block),
            first_port,
            far_ends: (0..profile.ports_per_stack).map(|port| plan.wiring.far_end(id, first_port + port)).collect(),
        };
        Self {
            id,
            wiring: plan.wiring,
            signal_delay: plan.signal_delay.unwrap_or_default(),
            sockets: (0..).step_by(profile.ports_per_stack).zip(stacks).map(socket).collect(),
            originator: Originator::new(id, plan, profile, driver),
            completer: Completer::new(plan.hardware.endpoint_latency, plan.hardware.wire.then(|| Memory::new(id))),
            meter: Meter::default(),
            announced_finish: false,
        }
    }

    pub fn advance(&mut self, inbox: &mut Inbox<F>, window: &mut Window<Node<F>>) -> Time {
        self.meter.settle(window.start);
        loop {
            let own = self.originator.next().min(self.completer.next()).min(inbox.signals.next());
            let arrival = inbox.links.iter().map(Channel::next).fold(own, Time::min);
            let now = self.sockets.iter().map(|socket| socket.wake).fold(arrival, Time::min);
            if now >= window.end {
                if !self.announced_finish && self.is_finished() {
                    (self.announced_finish, window.progress.finished) = (true, window.progress.finished + 1);
                }
                return now;
            }
            self.step(now, inbox, window);
        }
    }

    /// Everything at one instant, from the links up and back down. What the stacks deliver on the way
    /// down is handled in another step at the same instant.
    #[inline]
    fn step(&mut self, now: Time, inbox: &mut Inbox<F>, window: &mut Window<Node<F>>) {
        for index in 0..self.sockets.len() {
            let Socket { first_port, ref far_ends, .. } = self.sockets[index];
            for (port, link) in inbox.links[first_port..][..far_ends.len()].iter_mut().enumerate() {
                while let Some(packet) = link.pop_due(now) {
                    let (stack, wake, mut services) = self.serve(index, now, window);
                    stack.receive(now, port, packet, &mut services);
                    *wake = stack.ready_at().max(now);
                }
            }
        }
        while let Some(number) = inbox.signals.pop_due(now) {
            self.originator.on_signal(now, number);
        }
        while let Some((index, access, response)) = self.completer.poll(now) {
            self.originator.on_served(now, &access);
            let Socket { stack, wake, .. } = &mut self.sockets[index];
            stack.respond(now, &access, response);
            *wake = stack.ready_at().max(now);
        }
        if self.originator.next() <= now {
            while let Some((index, access, data)) = self.originator.poll(now, window.tally, window.progress) {
                let Socket { stack, checker, wake, .. } = &mut self.sockets[index];
                stack.request(now, Request { stamp: checker.issue(&access, &data), access, data });
                *wake = stack.ready_at().max(now);
            }
        }
        for index in 0..self.sockets.len() {
            if self.sockets[index].wake <= now {
                let (stack, wake, mut services) = self.serve(index, now, window);
                *wake = stack.advance(now, &mut services);
            }
        }
        while let Some(Signal { to, number }) = self.originator.signals.pop() {
            if to == self.id {
                self.originator.on_signal(now, number);
            } else {
                window.send(self.wiring.accelerator(to), now + self.signal_delay, Message::Signal(number));
            }
        }
    }

    #[inline]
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

    pub fn wind_down(&mut self, at: Time) {
        self.sockets.iter_mut().for_each(|socket| socket.stack.wind_down(at));
    }

    pub fn inspect(&self, integrity: &mut Integrity, counters: &mut Counters, findings: &mut Vec<String>) {
        let id = self.id;
        let mut unanswered = BTreeMap::<Id, u64>::new();
        for Socket { stack, checker, first_port, .. } in &self.sockets {
            let mut own = Vec::new();
            stack.count(counters);
            stack.audit(&mut own);
            findings.extend(own.iter().map(|finding| format!("accelerator {id}, port {first_port}: {finding}")));
            *integrity += checker.verdict();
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
    #[inline]
    fn transmit(&mut self, port: usize, Transmission { packet, ends, arrives, usage }: Transmission<F::Packet>) {
        let (far_end, link) = self.far_ends[port];
        self.meter.record(ends, usage);
        self.window.send(far_end, arrives, Message::Link(link, packet));
    }

    #[inline]
    fn request(&mut self, request: Request) {
        if self.checker.arrive(&request) {
            self.completer.accept(self.now, self.stack, request);
        }
    }

    #[inline]
    fn response(&mut self, response: Response) {
        if self.checker.complete(&response) {
            self.originator.complete(self.now, self.stack, &response, self.window.tally, self.window.progress);
        }
    }
}
