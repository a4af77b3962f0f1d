//! The way from records to frames and back: a backlog, and the ports that serve it.

use std::collections::VecDeque;
use std::sync::Arc;

use super::dialect::{Dialect, Message};
use super::frame::{Body, Ecn, FROM_SWITCH, Frame, Octets, Route};
use super::mac::Mac;
use super::packet::Packet;
use super::packing::{self, Backlog, Pdu};
use super::reliability::Reliability;
use super::transport::{Outgoing, Transport};
use crate::{CLASSES, Counters, Health, Host, Inspect, PortCounters, PortFault};
use flitwise_base::support::{bits, prefetch};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    pub wire: bool,
    pub packing: packing::Config,
    pub reliability: Option<Reliability>,
    /// Unsent bytes on each VC.
    pub transmit_buffer: u64,
    /// Whether any port may serve any queue. Otherwise each queue keeps to one.
    pub any_port: bool,
    /// From a frame's last bit until its records are handed on.
    pub receive_delay: Picos,
}

pub type Delivery<R> = (Route, Arc<Pdu<R>>);

pub struct Endpoint<D: Dialect> {
    id: EndpointId,
    config: Config,
    /// The stack's number for the first of `ports`.
    first_port: usize,
    /// By VC, records on their way here. They wait at the door for room in the backlog.
    outbound: [VecDeque<(Time, EndpointId, D::Record)>; CLASSES],
    /// A bit for each of those that holds any.
    coming: u8,
    inbound: VecDeque<(Time, Delivery<D::Record>)>,
    backlog: Backlog<D::Record>,
    ports: Vec<(Transport<D>, Mac<D>)>,
    /// When `absorb` and `transmit` next have work.
    wake: Time,
    /// Until then every port is sending, so nothing is lost by bringing records later.
    pub free_at: Time,
    /// For its stack to take: connections that have failed, as (peer, VC), and what switches have said.
    pub failed: Vec<(EndpointId, usize)>,
    pub notices: Vec<Arc<Octets>>,
    failures: u64,
    congestion_marks: u64,
}

impl<D: Dialect> Endpoint<D> {
    pub fn new(
        id: EndpointId,
        partition: u16,
        config: Config,
        first_port: usize,
        macs: impl IntoIterator<Item = Mac<D>>,
    ) -> Self {
        let transport = |mac: &Mac<D>| Transport::new(id, partition, mac.framing.clone(), &config);
        let ports = macs.into_iter().map(|mac| (transport(&mac), mac)).collect();
        let (outbound, inbound, failed, notices) = Default::default();
        let (backlog, wake, free_at) = (Backlog::new(config.packing), Time::NEVER, Time::ZERO);
        Self {
            id,
            config,
            first_port,
            outbound,
            coming: 0,
            inbound,
            backlog,
            ports,
            wake,
            free_at,
            failed,
            notices,
            failures: 0,
            congestion_marks: 0,
        }
    }

    /// The record gets here at `at`, which must not go back from one to the next on a VC.
    #[inline(always)]
    pub fn send(&mut self, at: Time, peer: EndpointId, vc: usize, record: D::Record) {
        prefetch::after(self.outbound[vc].push_back_mut((at, peer, record)));
        (self.coming, self.wake) = (self.coming | 1 << vc, self.wake.min(at.max(self.free_at)));
    }

    /// The same for a record that has been here since `at`, and may go straight in.
    #[inline(always)]
    pub fn put(&mut self, now: Time, at: Time, peer: EndpointId, vc: usize, record: D::Record) {
        if self.coming >> vc & 1 == 1 || !self.has_room(vc) {
            return self.send(at, peer, vc, record);
        }
        self.wake = self.wake.min(self.free_at);
        self.admit(now, at, peer, vc, record);
    }

    #[inline(always)]
    fn admit(&mut self, now: Time, since: Time, peer: EndpointId, vc: usize, record: D::Record) {
        if self.backlog.push(since, peer, vc, record) {
            self.list(now, peer, vc);
        }
    }

    /// An endpoint checks a whole frame before it acts on it, so `absorb` finishes the job.
    #[inline]
    pub fn receive(&mut self, now: Time, port: usize, packet: Packet<D::Fields>) {
        let (transport, mac) = &mut self.ports[port - self.first_port];
        if let Some(Message { pdu: Some(pdu), .. }) = packet.fields() {
            prefetch::whole(&**pdu);
        }
        let (is_frame, cut_through) = (packet.is_frame(), mac.receive(now, packet));
        debug_assert!(cut_through.is_none());
        self.wake = self.wake.min(mac.due_after(is_frame, transport.waiting(now)));
    }

    /// Takes in the frames that have arrived, and handles time-outs.
    #[inline(always)]
    pub fn absorb(&mut self, now: Time) {
        if self.wake > now {
            return;
        }
        for port in 0..self.ports.len() {
            if let Some((frame, credit_return)) = self.ports[port].1.complete_arrival(now) {
                self.ports[port].1.release(credit_return);
                self.accept(now, port, frame);
            }
            while let Some((peer, vc)) = self.ports[port].0.poll_timeouts(now) {
                self.failed.push((peer, vc));
                self.failures += 1;
                self.sever(now, peer, vc);
            }
        }
    }

    /// Gives up all that it has for a peer on a VC, sent or not. What comes later goes as ever.
    #[cold]
    pub fn sever(&mut self, now: Time, peer: EndpointId, vc: usize) {
        self.ports.iter_mut().for_each(|(transport, _)| transport.sever(peer, vc));
        while self.backlog.pop(now, peer, vc).is_some() {}
        self.outbound[vc].retain(|&(_, to, _)| to != peer);
        self.wake = self.wake.min(now);
    }

    #[inline]
    fn accept(&mut self, now: Time, port: usize, Frame { route, poisoned, body, .. }: Frame<Message<D::Record>>) {
        let (transport, mac) = &mut self.ports[port];
        let message = match body {
            _ if poisoned => None,
            Body::Fields(message) => Some(message),
            Body::Bytes(octets) if route.source == FROM_SWITCH => return self.notices.push(octets),
            Body::Bytes(octets) => mac.framing.parse(&octets),
        };
        let Some(message) = message else { return };
        self.congestion_marks += u64::from(route.ecn == Ecn::Congested);
        if let Some(pdu) = transport.receive(now, route.source, message, &self.backlog) {
            self.inbound.push_back((now + self.config.receive_delay, (route, pdu)));
        }
    }

    #[inline]
    pub fn poll_delivery(&mut self, now: Time) -> Option<Delivery<D::Record>> {
        self.inbound.pop_front_if(|entry| entry.0 <= now).map(|(_, delivery)| delivery)
    }

    /// Sends what is due. `absorb` must have seen the time.
    #[inline(always)]
    pub fn transmit(&mut self, now: Time, host: &mut impl Host<Packet<D::Fields>>) {
        if self.wake > now {
            return;
        }
        self.enqueue(now);
        let (mut next, mut free_at) = (self.backlog.next_ripe(), Time::NEVER);
        for (port, (transport, mac)) in (self.first_port..).zip(&mut self.ports) {
            if let Some(transmission) =
                mac.poll_transmit(now, &mut Outgoing { now, transport, backlog: &mut self.backlog })
            {
                host.transmit(port, transmission);
            }
            next = next.min(mac.next_event(transport.waiting(now))).min(transport.next_event(now));
            free_at = free_at.min(mac.free_at());
        }
        // A frame that has just left may have made room.
        let entering = bits(self.coming).filter(|&vc| self.has_room(vc)).filter_map(|vc| self.outbound[vc].front());
        self.wake = next.min(entering.map(|entry| entry.0).fold(Time::NEVER, Time::min).max(free_at));
        self.free_at = free_at;
    }

    /// When it next has work, or a delivery. That may be past.
    #[inline(always)]
    pub fn next(&self) -> Time {
        self.inbound.front().map_or(Time::NEVER, |entry| entry.0).min(self.wake)
    }

    #[inline]
    fn has_room(&self, vc: usize) -> bool {
        self.backlog.bytes[vc] < self.config.transmit_buffer
    }

    /// Moves the records that have got here into the backlog.
    #[inline]
    fn enqueue(&mut self, now: Time) {
        for vc in bits(self.coming) {
            while self.has_room(vc)
                && let Some((since, peer, record)) = self.outbound[vc].pop_front_if(|entry| entry.0 <= now)
            {
                self.admit(now, since, peer, vc, record);
            }
            self.coming &= !(u8::from(self.outbound[vc].is_empty()) << vc);
        }
        while let Some((peer, vc)) = self.backlog.poll_ripe(now) {
            self.list(now, peer, vc);
        }
    }

    #[inline]
    fn list(&mut self, now: Time, peer: EndpointId, vc: usize) {
        let Some((place, _)) = self.backlog.peek(now, peer, vc) else { return };
        let only = (usize::from(self.id + peer) + vc) & (self.ports.len() - 1);
        for (port, (transport, _)) in self.ports.iter_mut().enumerate() {
            if port == only || self.config.any_port {
                transport.list(peer, vc, place);
            }
        }
    }
}

impl<D: Dialect> Inspect for Endpoint<D> {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.ports[port - self.first_port].1.inject_fault(now, port_fault);
        self.wake = self.wake.min(now);
    }

    fn health(&self) -> Health {
        let of_port =
            |(transport, mac): &(Transport<D>, Mac<D>)| Health { resends: transport.resends(), ..mac.health() };
        self.ports.iter().map(of_port).fold(Health::default(), Health::and)
    }

    fn wind_down(&mut self, at: Time) {
        self.ports.iter_mut().for_each(|(_, mac)| mac.wind_down(at));
    }

    fn count(&self, counters: &mut Counters) {
        if self.config.reliability.is_some() {
            counters.add("failed_connections", self.failures);
        }
        counters.add("ecn_marks", self.congestion_marks);
        for (transport, mac) in &self.ports {
            transport.count(counters);
            mac.count(counters);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.ports.iter().map(|(_, mac)| mac.port_counters()).collect()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        for (transport, mac) in &self.ports {
            transport.audit(findings);
            mac.audit(findings);
        }
    }
}
