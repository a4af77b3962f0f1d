//! The accelerator, as one stack sees it at one instant.

use super::hand_over;
use crate::engine::Window;
use crate::pod::checker::Checker;
use crate::pod::endpoint::completer::Completer;
use crate::pod::endpoint::crossing::{Crossing, Inbound, Outbound};
use crate::pod::endpoint::originator::Originator;
use crate::pod::endpoint::watchdog::Watchdog;
use crate::pod::node::{Message, Node};
use crate::pod::observe::capture::Sniffer;
use crate::pod::observe::meter::Meter;
use crate::pod::wiring::FarEnd;
use flitwise_base::transaction::{EndpointId, Op, Request, Response, Sideband};
use flitwise_base::units::Time;
use flitwise_protocol::{Fabric, Host, Stack, Transmission};

pub struct Services<'a, 'w, F: Fabric> {
    pub now: Time,
    pub stack: usize,
    pub checker: &'a mut Checker,
    pub crossing: &'a mut Option<Box<Crossing>>,
    pub far_ends: &'a [FarEnd],
    pub originator: &'a mut Originator,
    pub completer: &'a mut Completer,
    pub meter: &'a mut Meter,
    pub sniffers: &'a mut Vec<Sniffer>,
    pub window: &'a mut Window<'w, Node<F>>,
}

impl<F: Fabric> Services<'_, '_, F> {
    /// For a stack that lies beyond a crossing: takes what is across, each way.
    #[cold]
    pub fn before_advance(&mut self, stack: &mut F::Stack) {
        while let Some(item) = self.crossing.as_mut().and_then(|crossing| crossing.poll_inbound(self.now)) {
            self.arrive(item);
        }
        self.feed(stack);
    }

    /// What has just left may have made room. Says when the stack must advance on the crossing's account.
    #[cold]
    pub fn after_advance(&mut self, stack: &mut F::Stack) -> Time {
        let wake = if self.feed(stack) { stack.ready_at().max(self.now) } else { Time::NEVER };
        wake.min(self.crossing.as_ref().map_or(Time::NEVER, |crossing| crossing.next()))
    }

    /// Says whether the stack was told anything.
    pub fn feed(&mut self, stack: &mut F::Stack) -> bool {
        let (Some(crossing), now, mut fed) = (&mut *self.crossing, self.now, false) else { return false };
        let failures =
            crossing.watchdog.as_mut().map(|watchdog| watchdog.poll(now, stack, self.checker)).unwrap_or_default();
        loop {
            fed |= crossing.watchdog.as_mut().is_some_and(|watchdog| watchdog.feed(now, stack, self.checker));
            match (
                crossing.poll_outbound(now, || stack.is_backlogged()),
                crossing.is_dropping(),
                &mut crossing.watchdog,
            ) {
                (None, ..) => break,
                (Some(Outbound::Request(access, data)), _, Some(watchdog)) => watchdog.request(access, data),
                (Some(Outbound::Response(..)), true, _) => {}
                (Some(item), ..) => {
                    hand_over(stack, self.checker, now, item);
                    fed = true;
                }
            }
        }
        fed |= !failures.is_empty();
        failures.into_iter().for_each(|failure| self.cross(Inbound::Response(failure)));
        fed
    }

    /// From a stack that lies beyond a crossing.
    #[cold]
    fn deliver_across(&mut self, item: Inbound) {
        let Some(crossing) = self.crossing else { return };
        let passed = match (item, crossing.is_dropping(), &mut crossing.watchdog) {
            (Inbound::Request(request), drops, _) => {
                (!drops && self.checker.arrive(&request)).then_some(Inbound::Request(request))
            }
            (Inbound::Response(response), _, Some(watchdog)) => {
                // The run must go on for as long as a backlog of failed transactions is draining.
                if watchdog.is_late(response.tag, &response.sideband) {
                    self.window.progress.horizon = self.window.progress.horizon.max(self.now);
                }
                watchdog.on_response(response, self.checker).map(Inbound::Response)
            }
            (Inbound::Response(response), ..) => {
                self.checker.complete(&response).then_some(Inbound::Response(response))
            }
        };
        passed.into_iter().for_each(|item| self.cross(item));
    }

    #[inline(always)]
    fn watchdog(&self) -> Option<&Watchdog> {
        self.crossing.as_ref()?.watchdog.as_ref()
    }

    fn cross(&mut self, item: Inbound) {
        if let Some(item) = self.crossing.as_mut().and_then(|crossing| crossing.receive(self.now, item)) {
            self.arrive(item);
        }
    }

    /// At the compute die.
    #[inline(always)]
    fn arrive(&mut self, item: Inbound) {
        let Window { tally, progress, .. } = self.window;
        match item {
            Inbound::Request(request) => {
                if let Some(done) = self.completer.accept(self.now, self.stack, request) {
                    progress.horizon = progress.horizon.max(done);
                }
            }
            Inbound::Response(response) => self.originator.complete(self.now, self.stack, &response, tally, progress),
        }
    }
}

impl<F: Fabric> Host<F::Packet> for Services<'_, '_, F> {
    #[inline(always)]
    fn transmit(&mut self, port: usize, transmission: Transmission<F::Packet>) {
        let (far, own) = (self.far_ends[port], self.stack * self.far_ends.len() + port);
        self.sniffers
            .iter_mut()
            .filter(|sniffer| sniffer.port == own)
            .for_each(|sniffer| sniffer.see(self.now, &transmission));
        let Transmission { packet, ends, arrives, usage, .. } = transmission;
        if let Some(Crossing { tap: Some(tap), .. }) = self.crossing.as_deref_mut() {
            tap.send(self.now..arrives, port, far.address, F::bytes(&packet));
        }
        self.meter.record(own, ends, usage);
        self.window.send(far.address, arrives, Message::Link(far.port.into(), packet));
    }

    #[inline(always)]
    fn request(&mut self, request: Request) {
        if self.crossing.is_some() {
            self.deliver_across(Inbound::Request(request));
        } else if self.checker.arrive(&request) {
            self.arrive(Inbound::Request(request));
        }
    }

    #[inline(always)]
    fn response(&mut self, response: Response) {
        if self.crossing.is_some() {
            self.deliver_across(Inbound::Response(response));
        } else if self.checker.complete(&response) {
            self.arrive(Inbound::Response(response));
        }
    }

    /// Without a watchdog no connection should fail. If one does, the run stalls and says so.
    fn abandon(&mut self, target: EndpointId) {
        if let Some(watchdog) = self.crossing.as_mut().and_then(|crossing| crossing.watchdog.as_mut()) {
            watchdog.on_failed_connection(self.now, target);
        }
    }

    #[inline(always)]
    fn is_late(&self, tag: u16, sideband: &Sideband) -> bool {
        self.watchdog().is_some_and(|watchdog| watchdog.is_late(tag, sideband))
    }

    #[inline(always)]
    fn may_answer(&self, tag: u16, sideband: &Sideband) -> bool {
        self.watchdog().is_none_or(|watchdog| watchdog.is_open(tag, sideband))
    }

    #[inline(always)]
    fn late_transaction(&self, source: EndpointId, sideband: &Sideband) -> Option<(u16, Op)> {
        self.watchdog()?.late_transaction(source, sideband)
    }
}
