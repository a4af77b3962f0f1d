//! The reliability header, and the window and timers of the go-back-N transport that it serves.

use arbitrary_int::prelude::*;
use bitbybit::bitfield;
use flitwise_base::config::Key;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

use super::go_back_n::Feedback;
use super::rules;
use crate::{Checked, Counter, Counters};

pub const RH_BYTES: usize = 8;
/// The width of the source's id in the reliability header.
pub const RH_ID_BITS: u32 = u10::BITS as u32;
/// The traffic class of bare acknowledgements. They have their own, so that data never blocks them.
pub const ACK_CLASS: usize = 4;

// The values of the header's `op` field. The specification leaves them open, so they are assumed.
const OP_ACK: u8 = 0;
const OP_NACK: u8 = 1;
const OP_NONE: u8 = 2;

/// SUE's reliability header (RH), which EthLink is assumed to share. It is sent big-endian, so `ver` comes first.
#[bitfield(u64, default = 0, forbid_overlaps, debug)]
#[derive(PartialEq, Eq)]
pub struct ReliabilityHeader {
    #[bits(62..=63, rw)]
    ver: u2,
    /// Whether `apsn` is an ACK, a NACK or neither.
    #[bits(60..=61, rw)]
    op: u2,
    /// Whether the sender has given up the PDUs before this one. This use of a reserved bit is assumed.
    #[bit(58, rw)]
    restart: bool,
    /// The id of the source.
    #[bits(48..=57, rw)]
    xpuid: u10,
    /// The sequence number of this PDU.
    #[bits(32..=47, rw)]
    npsn: u16,
    #[bits(30..=31, rw)]
    vc: u2,
    #[bits(16..=25, rw)]
    partition: u10,
    /// The sequence number that the ACK or NACK refers to.
    #[bits(0..=15, rw)]
    apsn: u16,
}

impl ReliabilityHeader {
    #[inline]
    pub fn of(source: EndpointId, npsn: u16, vc: u8, partition: u16, feedback: Option<Feedback>) -> Self {
        debug_assert!(source >> RH_ID_BITS == 0, "the fabric refuses a pod whose ids do not fit");
        let (op, apsn) = match feedback {
            Some(Feedback::Ack(psn)) => (OP_ACK, psn),
            Some(Feedback::Nack(psn)) => (OP_NACK, psn),
            None => (OP_NONE, 0),
        };
        Self::default()
            .with_op(u2::new(op))
            .with_xpuid(u10::masked_new(source))
            .with_npsn(npsn)
            .with_vc(u2::masked_new(vc))
            .with_partition(u10::masked_new(partition))
            .with_apsn(apsn)
    }

    /// Reads a header, and fails if its version or its `op` is unknown.
    pub fn parse(bytes: [u8; RH_BYTES]) -> Checked<Self> {
        match Self::new_with_raw_value(u64::from_be_bytes(bytes)) {
            rh if rh.ver().value() != 0 => Err(rules::RH.violation("ver", rh.ver().value())),
            rh if rh.op().value() > OP_NONE => Err(rules::RH.violation("op", rh.op().value())),
            rh => Ok(rh),
        }
    }

    pub fn emit(self) -> [u8; RH_BYTES] {
        self.raw_value().to_be_bytes()
    }

    #[inline]
    pub fn feedback(self) -> Option<Feedback> {
        match self.op().value() {
            OP_ACK => Some(Feedback::Ack(self.apsn())),
            OP_NACK => Some(Feedback::Nack(self.apsn())),
            _ => None,
        }
    }
}

/// The window and the timers of every connection.
#[derive(Clone, Copy, Debug)]
pub struct Reliability {
    /// The most unacknowledged bytes on one connection.
    pub window: u32,
    /// How long a sender waits for progress before it goes back to its oldest PDU.
    pub timeout: Picos,
    /// How long an acknowledgement waits for a PDU to ride on.
    pub ack_delay: Picos,
    /// The number of retransmissions without progress after which a connection fails.
    pub retries: u8,
    /// Whether the time-out is short enough to fire although nothing was lost.
    pub has_short_timeout: bool,
}

impl Reliability {
    /// Returns the longest time that a connection can take to recover or to fail.
    pub fn stall_timeout(&self) -> Picos {
        self.timeout * (u64::from(self.retries) + 2)
    }

    /// Warns if the time-out, which `key` sets, has fired in a finished run.
    pub fn review(&self, key: &Key<Picos>, counters: &Counters, warnings: &mut Vec<String>) {
        let timeouts = counters.get(Counter::Timeouts);
        if timeouts > 0 {
            warnings.push(format!(
                "{timeouts} time-outs each held a connection up for `{}`, {}, which is assumed",
                key.name(),
                self.timeout
            ));
        }
    }
}
