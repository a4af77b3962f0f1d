//! One port's connections: which PDU goes next, its reliability header, acknowledgements and time-outs.
//! There is a connection for each peer and VC, since one sequence space would turn overtaking into loss.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use super::dialect::{Dialect, Message};
use super::endpoint::Config;
use super::frame::{Body, Frame, WIRE_EXTRA};
use super::mac::Frames;
use super::packing::{Backlog, Pdu};
use super::reliability::{ACK_CLASS, Reliability, Rh};
use super::{Feedback, Receiver, Sender};
use crate::{CLASSES, Counters, Usage};
use flitwise_base::support::PeerMap;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;

/// The place in line of a connection that has PDUs to resend: ahead of all new ones.
const RESEND: u64 = 0;
const UNLISTED: u64 = u64::MAX;

struct Connection<R> {
    sender: Sender<Arc<Pdu<R>>>,
    receiver: Receiver,
    /// Its entry in `Transport::line`; any other entry for it is stale.
    place: u64,
    /// Likewise in `Transport::acks`.
    ack_at: Time,
    timeout_at: Time,
    has_timer: bool,
    tries: u8,
}

impl<R> Default for Connection<R> {
    fn default() -> Self {
        let (sender, receiver, never) = (Sender::default(), Receiver::default(), Time::NEVER);
        Self { sender, receiver, place: UNLISTED, ack_at: never, timeout_at: never, has_timer: false, tries: 0 }
    }
}

pub struct Transport<D: Dialect> {
    id: EndpointId,
    partition: u16,
    dialect: D,
    wire: bool,
    reliability: Option<Reliability>,
    /// By VC.
    connections: [PeerMap<Connection<D::Record>>; CLASSES],
    /// By VC, the peers with something to send, in order of service.
    line: [BinaryHeap<Reverse<(u64, EndpointId)>>; CLASSES],
    /// A bit for each of those that is not empty.
    listed: u8,
    /// Bare acknowledgements, by when they are due unless a PDU takes them along first.
    acks: VecDeque<(Time, EndpointId, u8)>,
    timers: BinaryHeap<Reverse<(Time, EndpointId, u8)>>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    frames: u64,
    frame_bytes: u64,
    bare_acks: u64,
    resent: u64,
    timeouts: u64,
    foreign: u64,
}

impl<D: Dialect> Transport<D> {
    pub fn new(id: EndpointId, partition: u16, dialect: D, &Config { wire, reliability, .. }: &Config) -> Self {
        let (connections, line, acks, timers, counts) = Default::default();
        Self { id, partition, dialect, wire, reliability, connections, line, listed: 0, acks, timers, counts }
    }

    /// Puts a connection in line, or moves it up. Its true place is found when it reaches the front.
    #[inline]
    pub fn list(&mut self, peer: EndpointId, vc: usize, place: u64) {
        let connection = self.connections[vc].entry(peer);
        if place < connection.place {
            connection.place = place;
            self.line[vc].push(Reverse((place, peer)));
            self.listed |= 1 << vc;
        }
    }

    /// Gives the message's PDU if it is the next in order.
    #[inline]
    pub fn receive(
        &mut self,
        now: Time,
        peer: EndpointId,
        Message { rh, pdu }: D::Fields,
        backlog: &Backlog<D::Record>,
    ) -> Option<Arc<Pdu<D::Record>>> {
        let Some((rh, Reliability { timeout, ack_delay, .. })) = rh.zip(self.reliability) else { return pdu };
        if rh.partition().value() != self.partition {
            self.counts.foreign += 1;
            return None;
        }
        let vc = usize::from(rh.vc().value());
        let connection = self.connections[vc].entry(peer);

        let pdu = pdu.filter(|_| connection.receiver.receive(rh.npsn(), rh.restart()));
        match connection.receiver.owed {
            Some(Feedback::Nack(_)) if connection.ack_at > now => {
                connection.ack_at = now;
                self.acks.push_front((now, peer, vc as u8));
            }
            Some(_) if connection.ack_at == Time::NEVER => {
                connection.ack_at = now + ack_delay;
                self.acks.push_back((connection.ack_at, peer, vc as u8));
            }
            _ => {}
        }

        if let Some(feedback) = rh.feedback() {
            let freed = connection.sender.on_feedback(feedback);
            if freed {
                (connection.tries, connection.timeout_at) = (0, now + timeout);
            }
            if connection.sender.resend().is_some() {
                self.list(peer, vc, RESEND);
            } else if freed && let Some((place, _)) = backlog.peek(now, peer, vc) {
                self.list(peer, vc, place);
            }
        }
        pdu
    }

    /// Handles the time-outs that are due, until one fails a connection: then gives its peer and its VC, to sever.
    #[inline]
    pub fn poll_timeouts(&mut self, now: Time) -> Option<(EndpointId, usize)> {
        while let Some(&Reverse((_, peer, vc))) = self.timers.peek().filter(|timer| timer.0.0 <= now) {
            self.timers.pop();
            let Reliability { timeout, retries, .. } = self.reliability?;
            let connection = self.connections[usize::from(vc)].entry(peer);
            let expired = connection.timeout_at <= now;
            if connection.sender.in_flight() == 0 || expired && connection.tries == retries {
                connection.has_timer = false;
                if connection.sender.in_flight() > 0 {
                    return Some((peer, vc.into()));
                }
                continue;
            }
            if expired {
                (connection.tries, connection.timeout_at) = (connection.tries + 1, now + timeout);
                connection.sender.go_back();
                self.counts.timeouts += 1;
            }
            self.timers.push(Reverse((connection.timeout_at, peer, vc)));
            if expired {
                self.list(peer, vc.into(), RESEND);
            }
        }
        None
    }

    /// Gives up what a connection has sent.
    pub fn sever(&mut self, peer: EndpointId, vc: usize) {
        let connection = self.connections[vc].entry(peer);
        connection.sender.abandon();
        connection.tries = 0;
    }

    pub fn resends(&self) -> u64 {
        self.counts.resent
    }

    /// A bit for each link class that may have a frame.
    #[inline]
    pub fn waiting(&self, now: Time) -> u8 {
        let ack = self.acks.front().is_some_and(|ack| ack.0 <= now);
        self.listed | u8::from(ack) << ACK_CLASS
    }

    #[inline]
    pub fn next_event(&self, now: Time) -> Time {
        let ack = self.acks.front().map(|ack| ack.0).filter(|&due| due > now);
        ack.unwrap_or(Time::NEVER).min(self.timers.peek().map_or(Time::NEVER, |timer| timer.0.0))
    }

    /// Brings to the front of a VC's line a connection that can send, and gives its next PDU's size.
    #[inline]
    fn next_pdu(&mut self, now: Time, vc: usize, backlog: &Backlog<D::Record>) -> Option<u16> {
        let window = self.reliability.map_or(u32::MAX, |reliability| reliability.window);
        loop {
            let Some(&Reverse((place, peer))) = self.line[vc].peek() else {
                self.listed &= !(1 << vc);
                return None;
            };
            let connection = self.connections[vc].entry(peer);
            if place != connection.place {
                self.line[vc].pop();
                continue;
            }
            let next = match connection.sender.resend() {
                Some((_, pdu)) => Some((RESEND, pdu.size)),
                None => backlog.peek(now, peer, vc).filter(|&(_, size)| connection.sender.fits(size, window)),
            };
            match next {
                Some((true_place, size)) if true_place == place => return Some(size),
                _ => {
                    self.line[vc].pop();
                    connection.place = UNLISTED;
                    next.into_iter().for_each(|(true_place, _)| self.list(peer, vc, true_place));
                }
            }
        }
    }

    #[inline]
    fn next_ack(&mut self, now: Time) -> Option<u16> {
        loop {
            let &(due, peer, vc) = self.acks.front().filter(|ack| ack.0 <= now)?;
            if self.connections[usize::from(vc)].entry(peer).ack_at == due {
                return Some(D::EMPTY_PDU);
            }
            self.acks.pop_front();
        }
    }

    /// Makes the frame that `next_pdu` or `next_ack` chose.
    #[inline]
    fn frame(
        &mut self,
        now: Time,
        class: usize,
        backlog: &mut Backlog<D::Record>,
    ) -> Option<(Frame<D::Fields>, Usage)> {
        let (dialect, is_ack) = (&self.dialect, self.is_for_acks(class));
        let (peer, vc) = match is_ack {
            true => self.acks.pop_front().map(|(_, peer, vc)| (peer, vc.into()))?,
            false => (self.line[class].peek()?.0.1, class),
        };
        let connection = self.connections[vc].entry(peer);
        let on_wire = |pdu_size| u64::from(dialect.frame_len(pdu_size) + WIRE_EXTRA);
        let mut usage = Usage::default();
        let (psn, pdu) = if is_ack {
            usage.flow_control = on_wire(D::EMPTY_PDU);
            self.counts.bare_acks += 1;
            (connection.sender.next_psn(), None)
        } else if let Some((psn, pdu)) = connection.sender.resend().map(|(psn, pdu)| (psn, Arc::clone(pdu))) {
            usage.retransmitted = on_wire(pdu.size);
            self.counts.resent += 1;
            connection.sender.resent();
            (psn, Some(pdu))
        } else {
            let pdu = backlog.pop(now, peer, vc)?;
            usage.payload = pdu.payload.into();
            usage.link = (dialect.overhead() + WIRE_EXTRA).into();
            usage.transaction = on_wire(pdu.size) - usage.payload - usage.link;
            self.counts.frames += 1;
            self.counts.frame_bytes += on_wire(pdu.size);
            if let Some(reliability) = self.reliability.filter(|_| connection.sender.in_flight() == 0) {
                connection.timeout_at = now + reliability.timeout;
                if !std::mem::replace(&mut connection.has_timer, true) {
                    self.timers.push(Reverse((connection.timeout_at, peer, vc as u8)));
                }
            }
            (self.reliability.map_or(0, |_| connection.sender.send(Arc::clone(&pdu), pdu.size)), Some(pdu))
        };

        connection.ack_at = Time::NEVER;
        let rh = Rh::of(self.id, psn, vc as u8, self.partition, connection.receiver.owed.take())
            .with_restart(connection.sender.restarts_at(psn));
        let (size, entropy) = pdu.as_ref().map_or((D::EMPTY_PDU, 0), |pdu| (pdu.size, pdu.entropy()));
        let route = dialect.address(self.id, peer, class as u8, entropy);
        let message = Message { rh: self.reliability.map(|_| rh), pdu };
        let body = if self.wire { Body::Bytes(Arc::new(dialect.emit(route, &message))) } else { Body::Fields(message) };
        Some((Frame { route, len: dialect.frame_len(size), poisoned: false, body }, usage))
    }

    #[inline]
    fn is_for_acks(&self, class: usize) -> bool {
        class == ACK_CLASS && self.reliability.is_some()
    }

    pub fn count(&self, counters: &mut Counters) {
        let Counts { frames, frame_bytes, bare_acks, resent, timeouts, foreign } = self.counts;
        counters.add("pdus", frames);
        counters.add("pdu_wire_bytes", frame_bytes);
        if self.reliability.is_none() {
            return;
        }
        counters.add("bare_acks", bare_acks);
        counters.add("resent_pdus", resent);
        counters.add("timeouts", timeouts);
        counters.add("partition_drops", foreign);
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        for (vc, connections) in self.connections.iter().enumerate() {
            for (peer, Connection { sender, .. }) in connections.iter() {
                if sender.in_flight() > 0 {
                    findings.push(format!(
                        "waits for accelerator {peer} to acknowledge {} PDUs on VC {vc}",
                        sender.in_flight()
                    ));
                }
            }
        }
    }
}

/// A transport and its endpoint's backlog, as the port's MAC sees them at one instant.
pub struct Outgoing<'a, D: Dialect> {
    pub now: Time,
    pub transport: &'a mut Transport<D>,
    pub backlog: &'a mut Backlog<D::Record>,
}

impl<D: Dialect> Frames<D::Fields> for Outgoing<'_, D> {
    #[inline]
    fn waiting(&self) -> u8 {
        self.transport.waiting(self.now)
    }

    #[inline]
    fn next_len(&mut self, class: usize) -> Option<u16> {
        let size = match self.transport.is_for_acks(class) {
            true => self.transport.next_ack(self.now),
            false => self.transport.next_pdu(self.now, class, self.backlog),
        };
        size.map(|size| self.transport.dialect.frame_len(size))
    }

    #[inline]
    fn take(&mut self, class: usize, _leaves: Time) -> (Frame<D::Fields>, Usage) {
        self.transport.frame(self.now, class, self.backlog).expect("the MAC takes only what `next_len` measured")
    }
}
