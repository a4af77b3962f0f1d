//! The transport of one port. It chooses the next PDU, adds its reliability header, and handles acknowledgements and
//! retransmission time-outs.
//!
//! There is a connection for each peer and VC. With one sequence space for all VCs, a frame that overtook another would
//! look like a loss.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};
use std::sync::Arc;

use flitwise_base::support::PeerMap;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;

use super::dialect::{Dialect, Message};
use super::frame::{Body, Frame, WIRE_EXTRA};
use super::mac::Frames;
use super::packing::{Backlog, Pdu, ReadyPdu};
use super::reliability::{ACK_CLASS, Reliability, ReliabilityHeader};
use super::{Feedback, Receiver, Sender};
use crate::{CLASSES, Counter, Counters, Usage};

/// The priority of a connection that has PDUs to retransmit, which go before all new PDUs.
const RESEND_PRIORITY: u64 = 0;
/// The priority of a connection that is not in the ready queue.
const NOT_READY: u64 = u64::MAX;

struct Connection<R> {
    sender: Sender<Arc<Pdu<R>>>,
    receiver: Receiver,
    /// The priority of the connection's entry in `Transport::ready`. Any other entry for it is stale.
    priority: u64,
    /// The time of the connection's entry in `Transport::acks`. Any other entry for it is stale.
    ack_at: Time,
    /// The time when the oldest unacknowledged PDU times out.
    timeout_at: Time,
    /// Whether the connection has an entry in `Transport::timers`, which may be earlier than `timeout_at`.
    has_timer: bool,
    /// The time-outs since the last progress.
    tries: u8,
}

impl<R> Default for Connection<R> {
    fn default() -> Self {
        Self {
            sender: Sender::default(),
            receiver: Receiver::default(),
            priority: NOT_READY,
            ack_at: Time::NEVER,
            timeout_at: Time::NEVER,
            has_timer: false,
            tries: 0,
        }
    }
}

/// A deadline of one connection. The order of the fields breaks ties.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Deadline {
    at: Time,
    peer: EndpointId,
    vc: u8,
}

/// The connections of one port.
///
/// The endpoint calls `mark_ready` when its backlog has a PDU for this port, `receive` for each frame that arrives, and
/// `poll_timeouts` at each deadline. The MAC takes frames through [`Outgoing`].
pub struct Transport<D: Dialect> {
    id: EndpointId,
    partition: u16,
    dialect: D,
    wire: bool,
    /// The settings of go-back-N. Without them, frames have no reliability header and are never retransmitted.
    reliability: Option<Reliability>,
    /// The connections, by VC and then by peer.
    connections: [PeerMap<Connection<D::Record>>; CLASSES],
    /// The ready queue of each VC: the peers that have something to send, lowest priority value first.
    ready: [BinaryHeap<Reverse<(u64, EndpointId)>>; CLASSES],
    /// A bit for each VC whose ready queue is not empty.
    ready_vcs: u8,
    /// The times when each standalone acknowledgement is due, unless a PDU carries it first. The earliest is at the
    /// front.
    acks: VecDeque<Deadline>,
    /// The retransmission timers.
    timers: BinaryHeap<Reverse<Deadline>>,
    counts: Counts,
}

#[derive(Default)]
struct Counts {
    frames: u64,
    frame_bytes: u64,
    /// The number of standalone acknowledgements.
    bare_acks: u64,
    resent: u64,
    timeouts: u64,
    partition_drops: u64,
}

impl<D: Dialect> Transport<D> {
    pub fn new(id: EndpointId, partition: u16, dialect: D, wire: bool, reliability: Option<Reliability>) -> Self {
        debug_assert!(
            reliability.is_none() || id.max(partition) < 1 << 10,
            "the reliability header has 10 bits for the source id, and 10 for the partition"
        );
        Self {
            id,
            partition,
            dialect,
            wire,
            reliability,
            connections: Default::default(),
            ready: Default::default(),
            ready_vcs: 0,
            acks: VecDeque::new(),
            timers: BinaryHeap::new(),
            counts: Counts::default(),
        }
    }

    /// Adds a connection to the ready queue, or moves it forward. Its priority is checked again when it reaches the
    /// front.
    #[inline]
    pub fn mark_ready(&mut self, peer: EndpointId, vc: usize, priority: u64) {
        let connection = self.connections[vc].entry(peer);
        if priority < connection.priority {
            connection.priority = priority;
            self.ready[vc].push(Reverse((priority, peer)));
            self.ready_vcs |= 1 << vc;
        }
    }

    /// Handles a received message, and returns its PDU if that is the next in order.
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
            self.counts.partition_drops += 1;
            return None;
        }
        let vc = usize::from(rh.vc().value());
        let connection = self.connections[vc].entry(peer);

        let is_next = pdu.is_some() && connection.receiver.receive(rh.npsn(), rh.restart());
        let pdu = if is_next { pdu } else { None };
        // A NACK is sent at once. An ACK waits, in the hope that a PDU in the other direction will carry it.
        match connection.receiver.pending_feedback {
            Some(Feedback::Nack(_)) if connection.ack_at > now => {
                connection.ack_at = now;
                self.acks.push_front(Deadline { at: now, peer, vc: vc as u8 });
            }
            Some(_) if connection.ack_at == Time::NEVER => {
                connection.ack_at = now + ack_delay;
                self.acks.push_back(Deadline { at: connection.ack_at, peer, vc: vc as u8 });
            }
            _ => {}
        }

        if let Some(feedback) = rh.feedback() {
            let freed = connection.sender.on_feedback(feedback);
            if freed {
                connection.tries = 0;
                connection.timeout_at = now + timeout;
            }
            if connection.sender.resend().is_some() {
                self.mark_ready(peer, vc, RESEND_PRIORITY);
            } else if freed && let Some(next) = backlog.peek(now, peer, vc) {
                self.mark_ready(peer, vc, next.priority);
            }
        }
        pdu
    }

    /// Handles the time-outs that are due. If one exhausts a connection's retries, stops and returns that connection's
    /// peer and VC, which the caller must reset.
    #[inline]
    pub fn poll_timeouts(&mut self, now: Time) -> Option<(EndpointId, usize)> {
        while let Some(&Reverse(Deadline { at, peer, vc })) = self.timers.peek()
            && at <= now
        {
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
                connection.tries += 1;
                connection.timeout_at = now + timeout;
                connection.sender.go_back();
                self.counts.timeouts += 1;
            }
            self.timers.push(Reverse(Deadline { at: connection.timeout_at, peer, vc }));
            if expired {
                self.mark_ready(peer, vc.into(), RESEND_PRIORITY);
            }
        }
        None
    }

    /// Discards a connection's unacknowledged PDUs.
    pub fn reset_connection(&mut self, peer: EndpointId, vc: usize) {
        let connection = self.connections[vc].entry(peer);
        connection.sender.abandon();
        connection.tries = 0;
    }

    /// Returns the number of PDUs that have been retransmitted.
    pub fn resends(&self) -> u64 {
        self.counts.resent
    }

    /// Returns a bit for each link class that may have a frame.
    #[inline]
    pub fn waiting(&self, now: Time) -> u8 {
        let ack = self.acks.front().is_some_and(|ack| ack.at <= now);
        self.ready_vcs | u8::from(ack) << ACK_CLASS
    }

    /// Returns when the next timer expires, or the next acknowledgement that is not yet due becomes due.
    #[inline]
    pub fn next_deadline(&self, now: Time) -> Time {
        let ack = self.acks.front().map(|ack| ack.at).filter(|&due| due > now);
        let timer = self.timers.peek().map_or(Time::NEVER, |Reverse(timer)| timer.at);
        ack.unwrap_or(Time::NEVER).min(timer)
    }

    /// Brings a connection that can send to the front of a VC's ready queue, and returns the size of its next PDU.
    #[inline]
    fn next_pdu(&mut self, now: Time, vc: usize, backlog: &Backlog<D::Record>) -> Option<u16> {
        let window = self.reliability.map_or(u32::MAX, |reliability| reliability.window);
        loop {
            let Some(&Reverse((priority, peer))) = self.ready[vc].peek() else {
                self.ready_vcs &= !(1 << vc);
                return None;
            };
            let connection = self.connections[vc].entry(peer);
            if priority != connection.priority {
                self.ready[vc].pop();
                continue;
            }
            let next = match connection.sender.resend() {
                Some((_, pdu)) => Some(ReadyPdu { priority: RESEND_PRIORITY, size: pdu.size }),
                None => backlog.peek(now, peer, vc).filter(|next| connection.sender.fits(next.size, window)),
            };
            if let Some(next) = next
                && next.priority == priority
            {
                return Some(next.size);
            }
            self.ready[vc].pop();
            connection.priority = NOT_READY;
            if let Some(next) = next {
                self.mark_ready(peer, vc, next.priority);
            }
        }
    }

    /// Brings a standalone acknowledgement that is due to the front of `acks`, and returns the size of its empty PDU.
    #[inline]
    fn next_ack(&mut self, now: Time) -> Option<u16> {
        loop {
            let ack = *self.acks.front().filter(|ack| ack.at <= now)?;
            if self.connections[usize::from(ack.vc)].entry(ack.peer).ack_at == ack.at {
                return Some(D::EMPTY_PDU);
            }
            self.acks.pop_front();
        }
    }

    /// Makes the frame that `next_pdu` or `next_ack` chose.
    #[inline]
    fn take_frame(
        &mut self,
        now: Time,
        class: usize,
        backlog: &mut Backlog<D::Record>,
    ) -> Option<(Frame<D::Fields>, Usage)> {
        let dialect = &self.dialect;
        let is_ack = self.is_for_acks(class);
        let (peer, vc) = if is_ack {
            let ack = self.acks.pop_front()?;
            (ack.peer, ack.vc.into())
        } else {
            let &Reverse((_, peer)) = self.ready[class].peek()?;
            (peer, class)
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
            let mut psn = 0;
            if let Some(reliability) = self.reliability {
                if connection.sender.in_flight() == 0 {
                    connection.timeout_at = now + reliability.timeout;
                    if !connection.has_timer {
                        connection.has_timer = true;
                        self.timers.push(Reverse(Deadline { at: connection.timeout_at, peer, vc: vc as u8 }));
                    }
                }
                psn = connection.sender.send(Arc::clone(&pdu), pdu.size);
            }
            (psn, Some(pdu))
        };

        connection.ack_at = Time::NEVER;
        let feedback = connection.receiver.pending_feedback.take();
        let rh = self.reliability.is_some().then(|| {
            ReliabilityHeader::of(self.id, psn, vc as u8, self.partition, feedback)
                .with_restart(connection.sender.restarts_at(psn))
        });
        let size = pdu.as_ref().map_or(D::EMPTY_PDU, |pdu| pdu.size);
        let entropy = pdu.as_ref().map_or(0, |pdu| pdu.entropy());
        let route = dialect.address(self.id, peer, class as u8, entropy);
        let message = Message { rh, pdu };
        let body = if self.wire { Body::Bytes(Arc::new(dialect.emit(route, &message))) } else { Body::Fields(message) };
        Some((Frame { route, len: dialect.frame_len(size), poisoned: false, body }, usage))
    }

    #[inline]
    fn is_for_acks(&self, class: usize) -> bool {
        class == ACK_CLASS && self.reliability.is_some()
    }

    pub fn count(&self, counters: &mut Counters) {
        let Counts { frames, frame_bytes, bare_acks, resent, timeouts, partition_drops } = self.counts;
        counters.add(Counter::Pdus, frames);
        counters.add(Counter::PduWireBytes, frame_bytes);
        if self.reliability.is_none() {
            return;
        }
        counters.add(Counter::BareAcks, bare_acks);
        counters.add(Counter::ResentPdus, resent);
        counters.add(Counter::Timeouts, timeouts);
        counters.add(Counter::PartitionDrops, partition_drops);
    }

    /// Reports the connections that still wait for an acknowledgement once all traffic has drained.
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

/// Presents a transport and its endpoint's backlog to the port's MAC, at one instant.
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
        let size = if self.transport.is_for_acks(class) {
            self.transport.next_ack(self.now)
        } else {
            self.transport.next_pdu(self.now, class, self.backlog)
        };
        size.map(|size| self.transport.dialect.frame_len(size))
    }

    #[inline]
    fn take(&mut self, class: usize, _leaves: Time) -> (Frame<D::Fields>, Usage) {
        self.transport.take_frame(self.now, class, self.backlog).expect("the MAC takes only what `next_len` measured")
    }
}
