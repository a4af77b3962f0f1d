//! One SUE instance: the bridge to the accelerator, a shared backlog, and 1, 2 or 4 ports.

use std::collections::VecDeque;
use std::sync::Arc;

use super::command::{Command, Pdu, Transaction};
use super::header::{Header, Message};
use super::packing::Backlog;
use super::settings::{Config, Ordering};
use super::transport::{Outgoing, Transport};
use super::{REQUEST_VC, RESPONSE_VC, VCS};
use crate::protocol::ethernet::{Body, Frame, Mac, Packet};
use crate::protocol::{Counters, Host, Inspect, Stack};
use crate::transaction::{Access, Id, Request, Response};
use crate::units::Time;

pub struct Instance {
    id: Id,
    config: Config,
    /// By VC, commands on their way across the bridge. They wait at its end for room in the backlog.
    outbound: [VecDeque<(Time, Id, Command)>; VCS],
    inbound: VecDeque<(Time, Id, Arc<Pdu>)>,
    backlog: Backlog,
    ports: Vec<(Transport, Mac<Header>)>,
    /// Connections that have failed, as (peer, VC). SUE defines no failover.
    failed: Vec<(Id, usize)>,
}

impl Instance {
    pub fn new(id: Id, partition: u16, config: Config, macs: impl Iterator<Item = Mac<Header>>) -> Self {
        let ports = macs.map(|mac| (Transport::new(id, partition, config), mac)).collect();
        let (outbound, inbound, failed) = Default::default();
        Self { id, config, outbound, inbound, backlog: Backlog::new(config.packing_limit), ports, failed }
    }

    #[inline]
    fn has_room(&self, vc: usize) -> bool {
        self.backlog.bytes[vc] < self.config.transmit_buffer
    }

    /// Moves the commands that have crossed the bridge into the backlog.
    #[inline]
    fn enqueue(&mut self, now: Time, host: &mut impl Host<Packet<Message>>) {
        let mut unreachable = Vec::new();
        for vc in 0..VCS {
            while self.has_room(vc)
                && let Some((_, peer, command)) = self.outbound[vc].pop_front_if(|entry| entry.0 <= now)
            {
                if !self.failed.contains(&(peer, vc)) {
                    if self.backlog.push(peer, vc, command) {
                        self.list(peer, vc);
                    }
                } else if vc == REQUEST_VC && !unreachable.contains(&peer) {
                    unreachable.push(peer);
                }
            }
        }
        unreachable.into_iter().for_each(|peer| host.abandon(peer));
    }

    /// In strict mode a queue keeps to one port. Otherwise whichever port is free first serves it.
    #[inline]
    fn list(&mut self, peer: Id, vc: usize) {
        let Some((place, _)) = self.backlog.peek(peer, vc) else { return };
        let only = (usize::from(self.id + peer) + vc) & (self.ports.len() - 1);
        for (port, (transport, _)) in self.ports.iter_mut().enumerate() {
            if port == only || self.config.ordering == Ordering::Unordered {
                transport.list(peer, vc, place);
            }
        }
    }

    #[inline]
    fn accept(&mut self, now: Time, port: usize, frame: Frame<Message>) {
        let message = match frame.body {
            _ if frame.poisoned => None,
            Body::Fields(message) => Some(message),
            Body::Bytes(octets) => self.config.header.parse(&octets),
        };
        let Some(message) = message else { return };
        let source = message.source;
        if let Some(pdu) = self.ports[port].0.receive(now, message, &self.backlog) {
            self.inbound.push_back((now + self.config.bridge[1], source, pdu));
        }
    }

    /// Requests to the peer end with a status. Nobody can be told of a response that is lost.
    fn fail(&mut self, now: Time, peer: Id, vc: usize, host: &mut impl Host<Packet<Message>>) {
        if !self.failed.contains(&(peer, vc)) {
            self.failed.push((peer, vc));
        }
        while self.backlog.pop(now, peer, vc).is_some() {}
        if vc == REQUEST_VC {
            host.abandon(peer);
        }
    }
}

impl Stack for Instance {
    type Packet = Packet<Message>;

    /// An endpoint checks a whole frame before it acts on it, so `advance` finishes the job.
    #[inline]
    fn receive(&mut self, now: Time, port: usize, packet: Self::Packet, _host: &mut impl Host<Self::Packet>) {
        let cut_through = self.ports[port].1.receive(now, packet);
        debug_assert!(cut_through.is_none());
    }

    #[inline]
    fn request(&mut self, now: Time, request: Request) {
        let entry = (now + self.config.bridge[0], request.access.target, Command::of_request(request));
        self.outbound[REQUEST_VC].push_back(entry);
    }

    #[inline]
    fn respond(&mut self, now: Time, access: &Access, response: Response) {
        let entry = (now + self.config.bridge[0], access.source, Command::of_response(access, response));
        self.outbound[RESPONSE_VC].push_back(entry);
    }

    fn advance(&mut self, now: Time, host: &mut impl Host<Self::Packet>) -> Time {
        for port in 0..self.ports.len() {
            if let Some((frame, receipt)) = self.ports[port].1.complete_arrival(now) {
                self.ports[port].1.release(receipt);
                self.accept(now, port, frame);
            }
            while let Some((peer, vc)) = self.ports[port].0.poll_timeouts(now) {
                self.fail(now, peer, vc, host);
            }
        }
        while let Some((_, source, pdu)) = self.inbound.pop_front_if(|entry| entry.0 <= now) {
            let abandoned = self.failed.contains(&(source, REQUEST_VC));
            for command in &pdu.commands {
                match command.to_transaction(source, self.id) {
                    Transaction::Request(request) => host.request(request),
                    Transaction::Response(_) if abandoned => {}
                    Transaction::Response(response) => host.response(response),
                }
            }
        }
        self.enqueue(now, host);

        let mut next = self.inbound.front().map_or(Time::NEVER, |entry| entry.0);
        for (port, (transport, mac)) in self.ports.iter_mut().enumerate() {
            let outgoing = &mut Outgoing { now, transport, backlog: &mut self.backlog };
            while let Some(transmission) = mac.poll_transmit(now, outgoing) {
                host.transmit(port, transmission);
            }
            next = next.min(mac.next_event(transport.waiting(now))).min(transport.next_event(now));
        }
        // A frame that has just left may have made room, so this can be `now`.
        let entering = (0..VCS).filter(|&vc| self.has_room(vc)).filter_map(|vc| self.outbound[vc].front());
        entering.fold(next, |next, entry| next.min(entry.0.max(now)))
    }
}

impl Inspect for Instance {
    fn count(&self, counters: &mut Counters) {
        counters.add("failed_connections", self.failed.len() as u64);
        for (transport, mac) in &self.ports {
            transport.count(counters);
            mac.count(counters);
        }
    }

    fn audit(&self, findings: &mut Vec<String>) {
        for (peer, _) in self.failed.iter().filter(|(_, vc)| *vc == RESPONSE_VC) {
            findings.push(format!("gave up sending responses to accelerator {peer}, which acknowledges none"));
        }
        for (transport, mac) in &self.ports {
            transport.audit(findings);
            mac.audit(findings);
        }
    }
}
