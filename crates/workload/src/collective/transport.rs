//! What a collective library knows of how its fabric carries data, beside the links themselves.

use flitwise_base::units::{BitRate, Picos};

/// How a switch chooses among equally good trunks, which are the links between switches.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum TrunkChoice {
    /// The destinations take the trunks in turn.
    Destination,
    /// A hash of the source and the destination gives each pair one trunk.
    Hash,
    /// The traffic of each pair is spread over all the trunks.
    Spread,
}

/// How a fabric carries the operations of one engine.
#[derive(Clone, Copy, Debug)]
pub struct Transport {
    /// The time that a write spends in the stacks of both accelerators together.
    pub stack_latency: Picos,
    /// The time from the delivery of a write until it is in the target's memory.
    pub memory_latency: Picos,
    /// The time that in-network compute adds to a round trip.
    pub reduction_latency: Picos,
    /// The most bytes that one link can have in load-reduce operations.
    pub reduction_buffer: f64,
    pub memory_bandwidth: BitRate,
    /// The most bytes of one transaction.
    pub transaction_bytes: u64,
    /// The most transactions that can be outstanding on one link.
    pub outstanding: f64,
    /// The most bytes that can be outstanding on one link.
    pub outstanding_bytes: f64,
    /// The most links over which writes to one peer stay in order. Over more links, a fence costs a round trip.
    pub max_ordered_links: u32,
    pub trunk_choice: TrunkChoice,
}

impl Transport {
    /// A fabric that adds no delay and no limit to those of its links.
    pub const IDEAL: Self = Self {
        stack_latency: Picos(0),
        memory_latency: Picos(0),
        reduction_latency: Picos(0),
        reduction_buffer: f64::INFINITY,
        memory_bandwidth: BitRate(u64::MAX),
        transaction_bytes: 256,
        outstanding: f64::INFINITY,
        outstanding_bytes: f64::INFINITY,
        max_ordered_links: 1,
        trunk_choice: TrunkChoice::Destination,
    };

    /// Returns the bytes that one link can have in flight in full transactions.
    pub(super) fn window_bytes(&self) -> f64 {
        self.outstanding_bytes.min(self.outstanding * self.transaction_bytes as f64)
    }

    /// Returns how many round trips one link needs for a message of `body` bytes and its tail, if only the limits on
    /// what is outstanding hold it back.
    pub(super) fn round_trips(&self, body: u64, tail: u64) -> f64 {
        let transactions = body.div_ceil(self.transaction_bytes) + u64::from(tail > 0);
        f64::max(transactions as f64 / self.outstanding, (body + tail) as f64 / self.outstanding_bytes)
    }
}
