//! An accelerator's end of the Ethernet: a backlog of records, and the ports that send them as frames.

use std::collections::VecDeque;
use std::sync::Arc;

use flitwise_base::support::{bits, prefetch};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

use super::dialect::{Dialect, Message};
use super::frame::{Body, Ecn, FROM_SWITCH, Frame, FrameBytes, NetworkHeader};
use super::mac::Mac;
use super::packet::Packet;
use super::packing::{self, Backlog, Pdu};
use super::reliability::Reliability;
use super::transport::{Outgoing, Transport};
use crate::{CLASSES, Counter, Counters, Health, Host, PortCounters, PortFault, PortManagement};

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether frames are encoded as bytes, as `wire` fidelity needs.
    pub wire: bool,
    pub packing: packing::Config,
    pub reliability: Option<Reliability>,
    /// The limit on the backlog of each VC, in bytes.
    pub transmit_buffer: u64,
    /// Whether any port may serve any queue of the backlog. Otherwise each queue uses one port.
    pub any_port: bool,
    /// The delay from a frame's last bit until its records are delivered.
    pub receive_delay: Picos,
}

/// The records of a received frame, with its network header.
pub type Delivery<R> = (NetworkHeader, Arc<Pdu<R>>);

/// A record on its way to the backlog.
struct Outbound<R> {
    /// The time when the record reaches the backlog.
    at: Time,
    peer: EndpointId,
    record: R,
}

struct Port<D: Dialect> {
    transport: Transport<D>,
    mac: Mac<D>,
}

/// Packs records into frames and sends them, and unpacks the frames that arrive.
///
/// At any instant the stack first calls `receive` and `send`. It then calls `handle_events`, `poll_delivery` until that
/// returns `None`, and `transmit`. `next_deadline` says when those three must be called again.
pub struct Endpoint<D: Dialect> {
    id: EndpointId,
    config: Config,
    /// The stack's port number for the first of `ports`.
    first_port: usize,
    /// The records of each VC that have yet to reach the backlog, or that wait for space in it.
    outbound: [VecDeque<Outbound<D::Record>>; CLASSES],
    /// A bit for each VC whose `outbound` queue is not empty.
    outbound_vcs: u8,
    /// Received PDUs, each with the time at which it is delivered.
    inbound: VecDeque<(Time, Delivery<D::Record>)>,
    backlog: Backlog<D::Record>,
    ports: Vec<Port<D>>,
    /// The time when `handle_events` and `transmit` next have work.
    wake_at: Time,
    /// Every port is busy until this time, so a record that is handed over no later than this loses nothing.
    pub free_at: Time,
    /// The peer and VC of each connection that has failed. The stack removes the entries.
    pub failed_connections: Vec<(EndpointId, usize)>,
    /// The frames that a switch itself has sent. A stack that wants them must take them after each `handle_events`.
    pub switch_events: Vec<Arc<FrameBytes>>,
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
        let port = |mac: Mac<D>| {
            let transport = Transport::new(id, partition, mac.framing.clone(), config.wire, config.reliability);
            Port { transport, mac }
        };
        let ports: Vec<_> = macs.into_iter().map(port).collect();
        debug_assert!(ports.len().is_power_of_two(), "`mark_ready` chooses a port with a mask");
        Self {
            id,
            config,
            first_port,
            outbound: Default::default(),
            outbound_vcs: 0,
            inbound: VecDeque::new(),
            backlog: Backlog::new(config.packing),
            ports,
            wake_at: Time::NEVER,
            free_at: Time::ZERO,
            failed_connections: Vec::new(),
            switch_events: Vec::new(),
            failures: 0,
            congestion_marks: 0,
        }
    }

    /// Queues a record that reaches the backlog at `at`. On one VC, `at` must not decrease from call to call.
    #[inline(always)]
    pub fn send(&mut self, at: Time, peer: EndpointId, vc: usize, record: D::Record) {
        prefetch::after(self.outbound[vc].push_back_mut(Outbound { at, peer, record }));
        self.outbound_vcs |= 1 << vc;
        self.wake_at = self.wake_at.min(at.max(self.free_at));
    }

    /// Queues a record that was ready at `at`, which has passed. It enters the backlog at once if there is space.
    #[inline(always)]
    pub fn send_ready(&mut self, now: Time, at: Time, peer: EndpointId, vc: usize, record: D::Record) {
        if self.outbound_vcs >> vc & 1 == 1 || !self.backlog_has_room(vc) {
            return self.send(at, peer, vc, record);
        }
        self.wake_at = self.wake_at.min(self.free_at);
        self.admit(now, at, peer, vc, record);
    }

    #[inline(always)]
    fn admit(&mut self, now: Time, since: Time, peer: EndpointId, vc: usize, record: D::Record) {
        if self.backlog.push(since, peer, vc, record) {
            self.mark_ready(now, peer, vc);
        }
    }

    /// Takes a packet whose first bit arrives. An endpoint acts only on whole frames, so `handle_events` completes it.
    #[inline]
    pub fn receive(&mut self, now: Time, port: usize, packet: Packet<D::Fields>) {
        let Port { transport, mac } = &mut self.ports[port - self.first_port];
        if let Some(Message { pdu: Some(pdu), .. }) = packet.fields() {
            prefetch::whole(&**pdu);
        }
        let is_frame = packet.is_frame();
        let cut_through = mac.receive(now, packet);
        debug_assert!(cut_through.is_none(), "only a switch cuts through");
        self.wake_at = self.wake_at.min(mac.due_after(is_frame, transport.waiting(now)));
    }

    /// Handles the frames whose last bit has arrived, and the retransmission timers that have expired.
    #[inline(always)]
    pub fn handle_events(&mut self, now: Time) {
        if self.wake_at > now {
            return;
        }
        self.switch_events.clear();
        for port in 0..self.ports.len() {
            if let Some((frame, credit_return)) = self.ports[port].mac.complete_arrival(now) {
                self.ports[port].mac.release(credit_return);
                self.accept(now, port, frame);
            }
            while let Some((peer, vc)) = self.ports[port].transport.poll_timeouts(now) {
                self.failed_connections.push((peer, vc));
                self.failures += 1;
                self.reset_connection(now, peer, vc);
            }
        }
    }

    /// Discards everything for `peer` on `vc`, whether it has been sent or not. Later records are sent as normal.
    #[cold]
    pub fn reset_connection(&mut self, now: Time, peer: EndpointId, vc: usize) {
        for port in &mut self.ports {
            port.transport.reset_connection(peer, vc);
        }
        while self.backlog.pop(now, peer, vc).is_some() {}
        self.outbound[vc].retain(|outbound| outbound.peer != peer);
        self.wake_at = self.wake_at.min(now);
    }

    /// Passes a whole frame to the transport, and queues its records for delivery if they are the next in order.
    #[inline]
    fn accept(&mut self, now: Time, port: usize, Frame { route, poisoned, body, .. }: Frame<Message<D::Record>>) {
        let Port { transport, mac } = &mut self.ports[port];
        let message = match body {
            _ if poisoned => None,
            Body::Fields(message) => Some(message),
            Body::Bytes(octets) if route.source == FROM_SWITCH => return self.switch_events.push(octets),
            Body::Bytes(octets) => mac.framing.parse(&octets),
        };
        let Some(message) = message else { return };
        self.congestion_marks += u64::from(route.ecn == Ecn::Congested);
        if let Some(pdu) = transport.receive(now, route.source, message, &self.backlog) {
            self.inbound.push_back((now + self.config.receive_delay, (route, pdu)));
        }
    }

    /// Returns the next received PDU whose receive delay has passed.
    #[inline]
    pub fn poll_delivery(&mut self, now: Time) -> Option<Delivery<D::Record>> {
        self.inbound.pop_front_if(|(due, _)| *due <= now).map(|(_, delivery)| delivery)
    }

    /// Sends what is due on each port. `handle_events` must already have been called for `now`.
    #[inline(always)]
    pub fn transmit(&mut self, now: Time, host: &mut impl Host<Packet<D::Fields>>) {
        if self.wake_at > now {
            return;
        }
        self.fill_backlog(now);
        let mut next = self.backlog.next_deadline();
        let mut free_at = Time::NEVER;
        for (port, Port { transport, mac }) in (self.first_port..).zip(&mut self.ports) {
            if let Some(transmission) =
                mac.poll_transmit(now, &mut Outgoing { now, transport, backlog: &mut self.backlog })
            {
                host.transmit(port, transmission);
            }
            next = next.min(mac.next_deadline(transport.waiting(now))).min(transport.next_deadline(now));
            free_at = free_at.min(mac.free_at());
        }
        // A frame that has just left may have made space in the backlog.
        let entering =
            bits(self.outbound_vcs).filter(|&vc| self.backlog_has_room(vc)).filter_map(|vc| self.outbound[vc].front());
        let next_entry = entering.map(|outbound| outbound.at).fold(Time::NEVER, Time::min);
        self.wake_at = next.min(next_entry.max(free_at));
        self.free_at = free_at;
    }

    /// Returns when the endpoint next has work to do or a PDU to deliver. That time may have passed.
    #[inline(always)]
    pub fn next_deadline(&self) -> Time {
        self.inbound.front().map_or(Time::NEVER, |&(due, _)| due).min(self.wake_at)
    }

    #[inline]
    fn backlog_has_room(&self, vc: usize) -> bool {
        self.backlog.bytes[vc] < self.config.transmit_buffer
    }

    /// Moves the records that are due into the backlog, and marks the queues whose packing timer has expired as ready.
    #[inline]
    fn fill_backlog(&mut self, now: Time) {
        for vc in bits(self.outbound_vcs) {
            while self.backlog_has_room(vc)
                && let Some(Outbound { at, peer, record }) = self.outbound[vc].pop_front_if(|next| next.at <= now)
            {
                self.admit(now, at, peer, vc, record);
            }
            self.outbound_vcs &= !(u8::from(self.outbound[vc].is_empty()) << vc);
        }
        while let Some((peer, vc)) = self.backlog.poll_expired(now) {
            self.mark_ready(now, peer, vc);
        }
    }

    /// Tells the ports that may serve a queue that its next PDU is ready, if it is.
    #[inline]
    fn mark_ready(&mut self, now: Time, peer: EndpointId, vc: usize) {
        let Some(next) = self.backlog.peek(now, peer, vc) else { return };
        let home_port = (usize::from(self.id) + usize::from(peer) + vc) & (self.ports.len() - 1);
        for (index, port) in self.ports.iter_mut().enumerate() {
            if index == home_port || self.config.any_port {
                port.transport.mark_ready(peer, vc, next.priority);
            }
        }
    }
}

impl<D: Dialect> PortManagement for Endpoint<D> {
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault) {
        self.ports[port - self.first_port].mac.inject_fault(now, port_fault);
        self.wake_at = self.wake_at.min(now);
    }

    fn health(&self) -> Health {
        let of_port = |port: &Port<D>| Health { resends: port.transport.resends(), ..port.mac.health() };
        self.ports.iter().map(of_port).fold(Health::default(), Health::and)
    }

    fn wind_down(&mut self, at: Time) {
        for port in &mut self.ports {
            port.mac.wind_down(at);
        }
    }

    fn count(&self, counters: &mut Counters) {
        if self.config.reliability.is_some() {
            counters.add(Counter::FailedConnections, self.failures);
        }
        counters.add(Counter::EcnMarks, self.congestion_marks);
        for Port { transport, mac } in &self.ports {
            transport.count(counters);
            mac.count(counters);
        }
    }

    fn port_counters(&self) -> Vec<PortCounters> {
        self.ports.iter().map(|port| port.mac.port_counters()).collect()
    }

    fn audit(&self, findings: &mut Vec<String>) {
        for Port { transport, mac } in &self.ports {
            transport.audit(findings);
            mac.audit(findings);
        }
    }
}
