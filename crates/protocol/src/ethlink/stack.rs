//! A bridge that, in a pod with faults, has several ports to fail over among.

use super::events::Event;
use super::failover::{Arrival, Failover};
use super::frame::Format;
use super::results::{Results, Verdict};
use crate::ethernet::{Bridge, Command, Message, Packet};
use crate::{Counters, Health, Host, Inspect, PortCounters, PortFault};
use flitwise_base::transaction::{Access, EndpointId, Request, Response};
use flitwise_base::units::{Picos, Time};

pub struct Stack {
    bridge: Bridge<Format>,
    multipath: Option<Box<Multipath>>,
}

struct Multipath {
    failover: Failover,
    results: Results,
    /// By port, when it is left unless its signal is back first.
    leave_at: Vec<Time>,
    /// From the loss of a port's signal until it is left.
    notice_delay: Picos,
}

impl Stack {
    /// `failover` is set if it fails over, to whether all that goes to one peer must keep to one port.
    pub fn new(bridge: Bridge<Format>, failover: Option<bool>, notice_delay: Picos) -> Self {
        let ports = bridge.endpoints.len();
        let multipath = |pinned| {
            let (failover, leave_at) = (Failover::new(ports, pinned), vec![Time::NEVER; ports]);
            Box::new(Multipath { failover, results: Results::default(), leave_at, notice_delay })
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
        let Self { failover, results, leave_at, .. } = self;
        for (index, leave_at) in leave_at.iter_mut().enumerate() {
            let port = index as u8;
            bridge.endpoints[index].absorb(now);
            if *leave_at <= now {
                *leave_at = Time::NEVER;
                failover.on_own_port(now, port, false, bridge);
            }
            for notice in std::mem::take(&mut bridge.endpoints[index].notices) {
                Event::parse(&notice.bytes).into_iter().for_each(|event| failover.on_event(now, port, event, bridge));
            }
            while let Some((peer, vc)) = bridge.endpoints[index].failed.pop() {
                if vc.is_multiple_of(2) && !failover.on_failed_connection(now, peer, port, bridge) {
                    host.abandon(peer);
                }
            }
            release_early_responses(now, failover, bridge, host);
            while let Some((route, pdu)) = bridge.endpoints[index].poll_delivery(now) {
                for command in &pdu.records {
                    if let Some(status) = command.status {
                        let sideband = command.sideband.after(route.delays);
                        // Only the failover knows the accelerator's tag, and puts it in.
                        let response = Response { tag: 0, status, data: command.data.clone(), sideband };
                        match failover.on_response(now, (route.source, port), command.tag, response, bridge) {
                            Arrival::Deliver(response) => host.response(response),
                            Arrival::Early => {}
                            Arrival::Stale => {
                                if let Some((tag, _)) = host.late_transaction(route.source, &command.sideband) {
                                    host.response(Response { tag, status, data: None, sideband: command.sideband });
                                }
                            }
                        }
                        release_early_responses(now, failover, bridge, host);
                        continue;
                    }
                    match results.on_request(route.source, port, command) {
                        Verdict::Execute => host.request(bridge.request_of(route, port, command)),
                        Verdict::Repeat(response) => bridge.send(now, port, route.source, route.class + 1, response),
                        Verdict::Ignore => {}
                    }
                }
            }
            bridge.endpoints[index].transmit(now, host);
        }
        release_early_responses(now, failover, bridge, host);
        leave_at.iter().copied().fold(crate::Stack::ready_at(bridge), Time::min).max(now)
    }
}

fn release_early_responses(
    now: Time,
    failover: &mut Failover,
    bridge: &mut Bridge<Format>,
    host: &mut impl Host<Packet<Message<Command>>>,
) {
    if failover.may_release() {
        failover.release(now, bridge).into_iter().for_each(|response| host.response(response));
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
        self.multipath.iter_mut().for_each(|multipath| multipath.failover.forget(now, tag, target, &mut self.bridge));
    }

    fn recover(&mut self, now: Time) {
        self.multipath.iter_mut().for_each(|multipath| multipath.failover.recover(now, &mut self.bridge));
    }

    #[inline(always)]
    fn ready_at(&self) -> Time {
        if self.multipath.as_ref().is_some_and(|multipath| multipath.failover.may_release()) {
            return Time::ZERO;
        }
        self.multipath.iter().flat_map(|multipath| &multipath.leave_at).copied().fold(self.bridge.ready_at(), Time::min)
    }

    #[inline(always)]
    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time {
        match &mut self.multipath {
            None => self.bridge.advance(now, host),
            Some(multipath) => multipath.advance(now, &mut self.bridge, host),
        }
    }
}

impl Inspect for Stack {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.bridge.inject_fault(now, port, port_fault);
        if let (Some(multipath), PortFault::Signal(present)) = (&mut self.multipath, port_fault) {
            multipath.leave_at[port] = if present { Time::NEVER } else { now + multipath.notice_delay };
            if present {
                multipath.failover.on_own_port(now, port as u8, true, &mut self.bridge);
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
            counters.add("reissued_transactions", failover.reissued);
            counters.add("repeated_answers", results.repeated);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.bridge.port_counters()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        self.bridge.audit(findings);
    }
}
