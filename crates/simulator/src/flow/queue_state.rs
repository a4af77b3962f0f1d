//! The state of one source queue and of the flows that drain it. [`Queues`](super::queues::Queues) moves that state on.

use std::collections::VecDeque;

use flitwise_base::support::{PeerMap, Pool};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

use super::costs::TagWindow;

/// Two counts of bytes that differ by less than this are taken to be equal.
pub const BYTE_TOLERANCE: f64 = 2.0;

/// Picoseconds that are added to a deadline, so that it falls after the bytes have really moved. The end of a transfer
/// has the shorter margin, and so is handled before anything else that happens at the same point.
pub const END_MARGIN: f64 = 1.0;
pub const LATE_MARGIN: f64 = 3.0;

/// A count of bytes that grows at a steady rate.
#[derive(Clone, Copy, Default)]
pub struct Ramp {
    pub bytes: f64,
    /// The rate, in bytes per picosecond.
    pub rate: f64,
}

impl Ramp {
    /// Returns the time, plus `margin` picoseconds, at which the count reaches `bytes` if it has its value at `now`.
    #[inline]
    pub fn reaches(self, bytes: f64, now: Time, margin: f64) -> Time {
        if self.rate > 0.0 { now + Picos(((bytes - self.bytes) / self.rate + margin) as u64) } else { Time::NEVER }
    }

    /// Lets `elapsed` picoseconds pass, but stops at `limit` bytes. Returns by how much the count has grown.
    #[inline]
    fn advance(&mut self, elapsed: f64, limit: f64) -> f64 {
        let bytes = (self.rate * elapsed).min(limit - self.bytes);
        self.bytes += bytes;
        bytes
    }
}

/// What transfers to one target must have in common to take the same links, and so to share a flow.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct FlowKey {
    /// The index of the transfers' entry in the cost table.
    pub cost_entry: usize,
    /// A number that identifies the transfers' multicast group, or zero if they have none.
    pub group: usize,
}

/// A chain of like transfers from one queue to one target, which are delivered one after another.
pub struct Flow {
    pub queue: usize,
    pub target: EndpointId,
    pub key: FlowKey,
    /// The transfer that is being delivered, and the last one in the chain.
    pub first: u32,
    pub last: u32,
    /// The flow's bytes up to the end of its first transfer, and up to the end of its last.
    pub first_end: f64,
    pub end: f64,
    /// The bytes that have left the source, and those that have reached the target.
    pub sent: Ramp,
    pub delivered: Ramp,
    /// How much faster the source could send than the target receives, or `None` if the flow never runs ahead.
    pub spare_rate: Option<f64>,
    /// Whether the flow still needs its source's links. It does not once all of it is in the switch's buffers.
    pub is_at_source: bool,
    pub started: Time,
}

/// A transfer that must not start until the queue has sent what was issued before it.
pub struct Waiting {
    pub transfer: u32,
    pub bytes_ahead: f64,
}

/// The writes of one workload on one accelerator, or its reads. All counts of bytes start from when the queue was last
/// empty.
#[derive(Default)]
pub struct SourceQueue {
    pub flows: Vec<u32>,
    /// The latest flow to each target, which later transfers may join.
    pub latest_flow: PeerMap<Option<u32>>,
    /// All the bytes that the queue has accepted, and those that it had accepted before the current round.
    pub accepted: f64,
    pub accepted_before_round: f64,
    /// The bytes of the flows that have ended. They are whole numbers, so their sum does not drift as a ramp does.
    pub ended: f64,
    /// The time when the ramps of the queue and of its flows were last brought up to date.
    pub updated: Time,
    /// The sums over the queue's flows.
    pub sent: Ramp,
    pub delivered: Ramp,
    pub window: TagWindow,
    /// The times when the queue last became empty, and when it then accepted more.
    pub idle_from: Time,
    pub idle_until: Time,
    pub waiting: VecDeque<Waiting>,
    /// The transfers whose drivers have yet to be told that they have been issued.
    pub unissued: Vec<u32>,
    /// Marks the queue while new rates are applied, so that it is listed only once.
    pub has_new_rates: bool,
}

impl SourceQueue {
    /// Returns whether bytes are left to send. That does not depend on whether the queue is up to date.
    #[inline]
    pub fn is_sending(&self, now: Time) -> bool {
        self.accepted > 0.0 && self.bytes_left(self.sent, now) > BYTE_TOLERANCE
    }

    /// Returns whether there are tags for everything that the queue has accepted.
    #[inline]
    pub fn is_all_issued(&self, now: Time) -> bool {
        self.bytes_left(self.delivered, now) <= self.window.slack + BYTE_TOLERANCE
    }

    #[inline]
    fn bytes_left(&self, done: Ramp, now: Time) -> f64 {
        self.accepted - done.bytes - done.rate * (now - self.updated).0 as f64
    }

    /// Brings the ramps of the queue and of its flows up to `now`.
    #[inline]
    pub fn catch_up(&mut self, now: Time, flows: &mut Pool<Flow>) {
        let elapsed = (now - self.updated).0 as f64;
        self.updated = now;
        if elapsed == 0.0 {
            return;
        }
        for &number in &self.flows {
            let flow = &mut flows[number];
            self.sent.bytes += flow.sent.advance(elapsed, flow.end);
            self.delivered.bytes += flow.delivered.advance(elapsed, flow.end);
        }
    }

    /// Returns the count of bytes that the queue must have sent before a transfer that it accepts now can start: all
    /// that earlier rounds have been able to issue.
    #[inline]
    pub fn bytes_issued_earlier(&self, now: Time) -> f64 {
        let TagWindow { in_flight, slack, round_trip } = self.window;
        // Idle time within the last round trip has left more tags free.
        let idle = self.idle_until.0.saturating_sub(self.idle_from.0.max(now.0.saturating_sub(round_trip.0))) as f64;
        self.accepted_before_round.min(self.delivered.bytes + slack + in_flight * idle / (round_trip.0 + 1) as f64)
    }

    /// Sets the rate at which each flow is sent, and the sums of the rates. Returns when a flow next reaches a point
    /// at which the queue must be looked at.
    #[inline]
    pub fn set_sending_rates(&mut self, now: Time, flows: &mut Pool<Flow>) -> FlowDeadlines {
        let mut spare_rate = 0.0;
        let mut draining_rate = 0.0;
        for &number in &self.flows {
            let flow = &flows[number];
            if flow.is_at_source {
                spare_rate += flow.spare_rate.unwrap_or(0.0);
            } else {
                draining_rate += flow.delivered.rate;
            }
        }
        // Once its tags are all in buffers, the source runs ahead only as fast as the buffered flows give tags back.
        let buffered = Ramp { bytes: self.sent.bytes - self.delivered.bytes, rate: spare_rate - draining_rate };
        let is_full = buffered.bytes >= self.window.slack - BYTE_TOLERANCE;
        let usable_share = if is_full && spare_rate > draining_rate { draining_rate / spare_rate } else { 1.0 };

        let mut deadlines = FlowDeadlines {
            transfer_ends: Time::NEVER,
            rates_change: if is_full { Time::NEVER } else { buffered.reaches(self.window.slack, now, END_MARGIN) },
        };
        self.sent.rate = 0.0;
        self.delivered.rate = 0.0;
        for &number in &self.flows {
            let Flow { sent, delivered, first_end, end, spare_rate, is_at_source, .. } = &mut flows[number];
            sent.rate = if *is_at_source { delivered.rate + usable_share * spare_rate.unwrap_or(0.0) } else { 0.0 };
            self.sent.rate += sent.rate;
            self.delivered.rate += delivered.rate;
            deadlines.transfer_ends = deadlines.transfer_ends.min(delivered.reaches(*first_end, now, END_MARGIN));
            let runs_ahead = sent.rate > delivered.rate || sent.bytes > delivered.bytes;
            if runs_ahead {
                deadlines.rates_change = deadlines.rates_change.min(sent.reaches(*end, now, LATE_MARGIN));
            }
        }
        deadlines
    }

    /// Starts the counts of bytes from zero again if everything that the queue has accepted has been delivered.
    #[inline]
    pub fn reset_if_empty(&mut self, now: Time) {
        if self.flows.is_empty() && self.accepted > 0.0 && self.delivered.bytes > self.accepted - 0.5 {
            self.idle_from = now;
            self.idle_until = now;
            self.accepted = 0.0;
            self.ended = 0.0;
            self.sent = Ramp::default();
            self.delivered = Ramp::default();
        }
    }
}

/// The earliest deadlines among the flows of one queue.
pub struct FlowDeadlines {
    /// The time when the next transfer has been delivered.
    pub transfer_ends: Time,
    /// The time when the source next runs out of tags, or has sent all of a flow that runs ahead.
    pub rates_change: Time,
}
