//! One port's connections: which PDU goes next, its reliability header, acknowledgements and time-outs.
//! There is a connection for each peer and VC, since one sequence space would turn overtaking into loss.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use super::command::{EMPTY_PDU_BYTES, Pdu};
use super::header::Message;
use super::packing::Backlog;
use super::reliability::Rh;
use super::settings::Config;
use super::{ACK_CLASS, VCS};
use crate::protocol::ethernet::{Body, Feedback, Frame, Frames, Receiver, Sender, WIRE_EXTRA};
use crate::protocol::{Counters, Usage};
use crate::support::PeerMap;
use crate::transaction::Id;
use crate::units::Time;

/// Resends without progress before a connection fails.
pub const TRIES: u8 = 7;
/// The place in line of a connection that has PDUs to resend: ahead of all new ones.
const RESEND: u64 = 0;
const UNLISTED: u64 = u64::MAX;

struct Connection {
    sender: Sender<Arc<Pdu>>,
    receiver: Receiver,
    /// Its entry in `Transport::line`; any other entry for it is stale.
    place: u64,
    /// Likewise in `Transport::acks`.
    ack_at: Time,
    timeout_at: Time,
    has_timer: bool,
    tries: u8,
}

impl Default for Connection {
    fn default() -> Self {
        let (sender, receiver, never) = (Sender::default(), Receiver::default(), Time::NEVER);
        Self { sender, receiver, place: UNLISTED, ack_at: never, timeout_at: never, has_timer: false, tries: 0 }
    }
}

pub struct Transport {
    id: Id,
    partition: u16,
    config: Config,
    connections: PeerMap<[Connection; VCS]>,
    /// By VC, the peers with something to send, in order of arrival.
    line: [BinaryHeap<Reverse<(u64, Id)>>; VCS],
    /// Bare acknowledgements, by when they are due unless a PDU takes them along first.
    acks: VecDeque<(Time, Id, u8)>,
    timers: BinaryHeap<Reverse<(Time, Id, u8)>>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    frames: u64,
    bare_acks: u64,
    resent: u64,
    timeouts: u64,
    foreign: u64,
}

impl Transport {
    pub fn new(id: Id, partition: u16, config: Config) -> Self {
        let (connections, line, acks, timers, counts) = Default::default();
        Self { id, partition, config, connections, line, acks, timers, counts }
    }

    /// Puts a connection in line, or moves it up. Its true place is found when it reaches the front.
    #[inline]
    pub fn list(&mut self, peer: Id, vc: usize, place: u64) {
        let connection = &mut self.connections.entry(peer)[vc];
        if place < connection.place {
            connection.place = place;
            self.line[vc].push(Reverse((place, peer)));
        }
    }

    /// Gives the message's PDU if it is the next in order.
    #[inline]
    pub fn receive(&mut self, now: Time, message: Message, backlog: &Backlog) -> Option<Arc<Pdu>> {
        let Message { source: peer, rh: Some(rh), pdu } = message else { return message.pdu };
        if rh.partition().value() != self.partition {
            self.counts.foreign += 1;
            return None;
        }
        let vc = usize::from(rh.vc().value());
        let connection = self.connections.entry(peer).get_mut(vc)?;

        let pdu = pdu.filter(|_| connection.receiver.receive(rh.npsn()));
        match connection.receiver.owed {
            Some(Feedback::Nack(_)) if connection.ack_at > now => {
                connection.ack_at = now;
                self.acks.push_front((now, peer, vc as u8));
            }
            Some(_) if connection.ack_at == Time::NEVER => {
                connection.ack_at = now + self.config.ack_delay;
                self.acks.push_back((connection.ack_at, peer, vc as u8));
            }
            _ => {}
        }

        if let Some(feedback) = rh.feedback() {
            let freed = connection.sender.on_feedback(feedback);
            if freed {
                (connection.tries, connection.timeout_at) = (0, now + self.config.timeout);
            }
            if connection.sender.resend().is_some() {
                self.list(peer, vc, RESEND);
            } else if freed && let Some((place, _)) = backlog.peek(peer, vc) {
                self.list(peer, vc, place);
            }
        }
        pdu
    }

    /// Handles the time-outs that are due, until one fails a connection: then gives its peer and its VC.
    #[inline]
    pub fn poll_timeouts(&mut self, now: Time) -> Option<(Id, usize)> {
        while let Some(&Reverse((_, peer, vc))) = self.timers.peek().filter(|timer| timer.0.0 <= now) {
            self.timers.pop();
            let connection = &mut self.connections.entry(peer)[usize::from(vc)];
            let expired = connection.timeout_at <= now;
            if connection.sender.in_flight() == 0 || expired && connection.tries == TRIES {
                connection.has_timer = false;
                if connection.sender.in_flight() > 0 {
                    connection.sender.abandon();
                    return Some((peer, vc.into()));
                }
                continue;
            }
            if expired {
                (connection.tries, connection.timeout_at) = (connection.tries + 1, now + self.config.timeout);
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

    /// A bit for each link class that may have a frame.
    #[inline]
    pub fn waiting(&self, now: Time) -> u8 {
        let ack = self.acks.front().is_some_and(|ack| ack.0 <= now);
        (0..VCS).fold(u8::from(ack) << ACK_CLASS, |bits, vc| bits | u8::from(!self.line[vc].is_empty()) << vc)
    }

    #[inline]
    pub fn next_event(&self, now: Time) -> Time {
        let ack = self.acks.front().map(|ack| ack.0).filter(|&due| due > now);
        ack.unwrap_or(Time::NEVER).min(self.timers.peek().map_or(Time::NEVER, |timer| timer.0.0))
    }

    /// Brings to the front of a VC's line a connection that can send, and gives its next PDU's size.
    #[inline]
    fn next_pdu(&mut self, vc: usize, backlog: &Backlog) -> Option<u16> {
        loop {
            let Reverse((place, peer)) = *self.line[vc].peek()?;
            let connection = &mut self.connections.entry(peer)[vc];
            if place != connection.place {
                self.line[vc].pop();
                continue;
            }
            let next = match connection.sender.resend() {
                Some((_, pdu)) => Some((RESEND, pdu.size)),
                None => backlog.peek(peer, vc).filter(|&(_, size)| connection.sender.fits(size, self.config.window)),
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
            if self.connections.entry(peer)[usize::from(vc)].ack_at == due {
                return Some(EMPTY_PDU_BYTES);
            }
            self.acks.pop_front();
        }
    }

    /// Makes the frame that `next_pdu` or `next_ack` chose.
    #[inline]
    fn frame(&mut self, now: Time, class: usize, backlog: &mut Backlog) -> Option<(Frame<Message>, Usage)> {
        let Config { header, timeout, wire, .. } = self.config;
        let (peer, vc) = match class {
            ACK_CLASS => self.acks.pop_front().map(|(_, peer, vc)| (peer, vc.into()))?,
            vc => (self.line[vc].peek()?.0.1, vc),
        };
        let connection = &mut self.connections.entry(peer)[vc];
        let on_wire = |pdu_size| u64::from(header.frame_len(pdu_size) + WIRE_EXTRA);
        let mut usage = Usage::default();
        let (psn, pdu) = if class == ACK_CLASS {
            usage.flow_control = on_wire(EMPTY_PDU_BYTES);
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
            usage.link = (header.overhead() + WIRE_EXTRA).into();
            usage.transaction = on_wire(pdu.size) - usage.payload - usage.link;
            self.counts.frames += 1;
            if header.is_reliable() && connection.sender.in_flight() == 0 {
                connection.timeout_at = now + timeout;
                if !std::mem::replace(&mut connection.has_timer, true) {
                    self.timers.push(Reverse((connection.timeout_at, peer, vc as u8)));
                }
            }
            (if header.is_reliable() { connection.sender.send(Arc::clone(&pdu), pdu.size) } else { 0 }, Some(pdu))
        };

        connection.ack_at = Time::NEVER;
        let rh = Rh::of(self.id, psn, vc as u8, self.partition, connection.receiver.owed.take());
        let len = header.frame_len(pdu.as_ref().map_or(EMPTY_PDU_BYTES, |pdu| pdu.size));
        let message = Message { source: self.id, rh: header.is_reliable().then_some(rh), pdu };
        let class = class as u8;
        let body = if wire { Body::Bytes(Arc::new(header.emit(peer, class, &message))) } else { Body::Fields(message) };
        Some((Frame { destination: peer, class, len, poisoned: false, body }, usage))
    }

    pub fn count(&self, counters: &mut Counters) {
        let Counts { frames, bare_acks, resent, timeouts, foreign } = self.counts;
        counters.add("pdus", frames);
        counters.add("bare_acks", bare_acks);
        counters.add("resent_pdus", resent);
        counters.add("timeouts", timeouts);
        counters.add("partition_drops", foreign);
    }

    pub fn audit(&self, findings: &mut Vec<String>) {
        for (peer, connections) in self.connections.iter() {
            for (vc, Connection { sender, .. }) in connections.iter().enumerate() {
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

/// A transport and its instance's backlog, as the port's MAC sees them at one instant.
pub struct Outgoing<'a> {
    pub now: Time,
    pub transport: &'a mut Transport,
    pub backlog: &'a mut Backlog,
}

impl Frames<Message> for Outgoing<'_> {
    #[inline]
    fn waiting(&self) -> u8 {
        self.transport.waiting(self.now)
    }

    #[inline]
    fn next_len(&mut self, class: usize) -> Option<u16> {
        let size = match class {
            ACK_CLASS => self.transport.next_ack(self.now),
            vc => self.transport.next_pdu(vc, self.backlog),
        };
        size.map(|size| self.transport.config.header.frame_len(size))
    }

    #[inline]
    fn take(&mut self, class: usize, _leaves: Time) -> (Frame<Message>, Usage) {
        self.transport.frame(self.now, class, self.backlog).expect("the MAC takes only what `next_len` measured")
    }
}
