//! EthLink's stack: a bridge that, in a pod with faults, can fail over among several ports.

use flitwise_base::transaction::{Access, EndpointId, Request, Response};
use flitwise_base::units::{Picos, Time};

use super::events::Event;
use super::failover::{Arrival, Failover};
use super::frame::Format;
use super::results::{RequestAction, ResultCache};
use crate::ethernet::{Bridge, Command, Message, NetworkHeader, Packet};
use crate::{Counter, Counters, Health, Host, PortCounters, PortFault, PortManagement};

/// A bridge, with the multi-path logic if it can fail over. The calling order is that of [`crate::Stack`].
pub struct Stack {
    bridge: Bridge<Format>,
    multipath: Option<Box<Multipath>>,
}

/// Both sides of failover: the source's and the target's.
struct Multipath {
    failover: Failover,
    results: ResultCache,
    /// The time when each port that has lost its signal counts as down, unless the signal returns first.
    down_at: Vec<Time>,
    /// The delay from the loss of a port's signal until it counts as down.
    notice_delay: Picos,
}

impl Stack {
    /// Makes a stack, which fails over if `failover` is `Some`. The value says whether all traffic to one peer must use
    /// one port.
    pub fn new(bridge: Bridge<Format>, failover: Option<bool>, notice_delay: Picos) -> Self {
        let ports = bridge.endpoints.len();
        let multipath = |pinned| {
            Box::new(Multipath {
                failover: Failover::new(ports, pinned),
                results: ResultCache::default(),
                down_at: vec![Time::NEVER; ports],
                notice_delay,
            })
        };
        Self { multipath: failover.map(multipath), bridge }
    }
}

impl Multipath {
    #[inline(never)]
    fn respond(&mut self, now: Time, access: &Access, response: Response, bridge: &mut Bridge<Format>) {
        let mut command = Command::of_response(access, response, bridge.config.heads);
        let mut ports = self.results.on_response(access.source, &mut command);
        while ports != 0 {
            bridge.send(now, ports.trailing_zeros() as u8, access.source, access.vc + 1, command.clone());
            ports &= ports - 1;
        }
    }

    #[inline(never)]
    fn advance(
        &mut self,
        now: Time,
        bridge: &mut Bridge<Format>,
        host: &mut impl Host<Packet<Message<Command>>>,
    ) -> Time {
        for index in 0..self.down_at.len() {
            let port = index as u8;
            bridge.endpoints[index].handle_events(now);
            if self.down_at[index] <= now {
                self.down_at[index] = Time::NEVER;
                self.failover.on_local_port(now, port, false, bridge);
            }
            for frame in std::mem::take(&mut bridge.endpoints[index].switch_events) {
                if let Some(event) = Event::parse(&frame.bytes) {
                    self.failover.on_event(now, port, event, bridge);
                }
            }
            while let Some((peer, vc)) = bridge.endpoints[index].failed_connections.pop() {
                let carries_requests = vc.is_multiple_of(2);
                if carries_requests && !self.failover.on_failed_connection(now, peer, port, bridge) {
                    host.abandon(peer);
                }
            }
            self.release_early_responses(now, bridge, host);
            while let Some((route, pdu)) = bridge.endpoints[index].poll_delivery(now) {
                for command in &pdu.records {
                    self.deliver(now, port, route, command, bridge, host);
                }
            }
            bridge.endpoints[index].transmit(now, host);
        }
        self.release_early_responses(now, bridge, host);
        self.down_at.iter().copied().fold(crate::Stack::ready_at(bridge), Time::min).max(now)
    }

    /// Handles a request or a response that has arrived on `port`.
    fn deliver(
        &mut self,
        now: Time,
        port: u8,
        route: NetworkHeader,
        command: &Command,
        bridge: &mut Bridge<Format>,
        host: &mut impl Host<Packet<Message<Command>>>,
    ) {
        let Some(status) = command.status else {
            match self.results.on_request(route.source, port, command) {
                RequestAction::Execute => host.request(bridge.request_of(route, port, command)),
                RequestAction::Repeat(response) => bridge.send(now, port, route.source, route.class + 1, response),
                RequestAction::Ignore => {}
            }
            return;
        };
        let sideband = command.sideband.after(route.delays);
        // Only `Failover` knows the accelerator's tag, and it fills that in.
        let response = Response { tag: 0, status, data: command.data.clone(), sideband };
        match self.failover.on_response(now, route.source, port, command.tag, response, bridge) {
            Arrival::Deliver(response) => host.response(response),
            Arrival::Early => {}
            Arrival::Stale => {
                if let Some((tag, _)) = host.late_transaction(route.source, &command.sideband) {
                    host.response(Response { tag, status, data: None, sideband: command.sideband });
                }
            }
        }
        self.release_early_responses(now, bridge, host);
    }

    fn release_early_responses(
        &mut self,
        now: Time,
        bridge: &mut Bridge<Format>,
        host: &mut impl Host<Packet<Message<Command>>>,
    ) {
        if self.failover.may_release() {
            for response in self.failover.release(now, bridge) {
                host.response(response);
            }
        }
    }
}

impl crate::Stack for Stack {
    type Packet = Packet<Message<Command>>;

    #[inline(always)]
    fn receive(&mut self, now: Time, port: usize, packet: Self::Packet, host: &mut impl Host<Self::Packet>) {
        self.bridge.receive(now, port, packet, host);
    }

    #[inline(always)]
    fn request(&mut self, now: Time, request: Request) {
        match &mut self.multipath {
            None => self.bridge.request(now, request),
            Some(multipath) => multipath.failover.request(now, request, &mut self.bridge),
        }
    }

    #[inline(always)]
    fn respond(&mut self, now: Time, access: &Access, response: Response) {
        match &mut self.multipath {
            None => self.bridge.respond(now, access, response),
            Some(multipath) => multipath.respond(now, access, response, &mut self.bridge),
        }
    }

    fn forget(&mut self, now: Time, tag: u16, target: EndpointId) {
        if let Some(multipath) = &mut self.multipath {
            multipath.failover.forget(now, tag, target, &mut self.bridge);
        }
    }

    fn recover(&mut self, now: Time) {
        if let Some(multipath) = &mut self.multipath {
            multipath.failover.recover(now, &mut self.bridge);
        }
    }

    #[inline(always)]
    fn ready_at(&self) -> Time {
        match &self.multipath {
            None => self.bridge.ready_at(),
            Some(multipath) if multipath.failover.may_release() => Time::ZERO,
            Some(multipath) => multipath.down_at.iter().copied().fold(self.bridge.ready_at(), Time::min),
        }
    }

    #[inline(always)]
    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time {
        match &mut self.multipath {
            None => self.bridge.advance(now, host),
            Some(multipath) => multipath.advance(now, &mut self.bridge, host),
        }
    }
}

impl PortManagement for Stack {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.bridge.inject_fault(now, port, port_fault);
        if let Some(multipath) = &mut self.multipath
            && let PortFault::Signal(present) = port_fault
        {
            multipath.down_at[port] = if present { Time::NEVER } else { now + multipath.notice_delay };
            if present {
                multipath.failover.on_local_port(now, port as u8, true, &mut self.bridge);
            }
        }
    }

    fn health(&self) -> Health {
        let Some(Multipath { failover, .. }) = self.multipath.as_deref() else { return self.bridge.health() };
        Health { failovers: failover.failovers, is_failing_over: failover.unanswered > 0, ..self.bridge.health() }
    }

    fn wind_down(&mut self, at: Time) {
        self.bridge.wind_down(at);
    }

    fn count(&self, counters: &mut Counters) {
        self.bridge.count(counters);
        if let Some(Multipath { failover, results, .. }) = self.multipath.as_deref() {
            counters.add(Counter::ReissuedTransactions, failover.reissued);
            counters.add(Counter::RepeatedAnswers, results.repeated);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.bridge.port_counters()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.bridge.audit(findings);
    }
}
