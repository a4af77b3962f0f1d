//! The reliability header, and the window and timers of the go-back-N that it serves.

use arbitrary_int::prelude::*;
use bitbybit::bitfield;

use super::{Feedback, Resolved, rules};
use crate::{Checked, Counters, Hardware};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Bytes, Picos};

pub const RH_BYTES: usize = 8;
/// Bare acknowledgements have a link class of their own, so that data never blocks them.
pub const ACK_CLASS: usize = 4;

/// SUE's reliability header, which EthLink is assumed to share. It is sent big-endian, so `ver` comes first.
#[bitfield(u64, default = 0, forbid_overlaps, debug)]
#[derive(PartialEq, Eq)]
pub struct Rh {
    #[bits(62..=63, rw)]
    ver: u2,
    /// The values are ours: 0 for an ACK, 1 for a NACK, 2 for neither.
    #[bits(60..=61, rw)]
    op: u2,
    /// Ours, in a reserved bit: the PDUs before this one have been given up.
    #[bit(58, rw)]
    restart: bool,
    /// The source.
    #[bits(48..=57, rw)]
    xpuid: u10,
    #[bits(32..=47, rw)]
    npsn: u16,
    #[bits(30..=31, rw)]
    vc: u2,
    #[bits(16..=25, rw)]
    partition: u10,
    #[bits(0..=15, rw)]
    apsn: u16,
}

impl Rh {
    #[inline]
    pub fn of(source: EndpointId, npsn: u16, vc: u8, partition: u16, feedback: Option<Feedback>) -> Self {
        let (op, apsn) = match feedback {
            Some(Feedback::Ack(psn)) => (0, psn),
            Some(Feedback::Nack(psn)) => (1, psn),
            None => (2, 0),
        };
        Self::default()
            .with_op(u2::new(op))
            .with_xpuid(u10::masked_new(source))
            .with_npsn(npsn)
            .with_vc(u2::masked_new(vc))
            .with_partition(u10::masked_new(partition))
            .with_apsn(apsn)
    }

    /// Fails for an unknown version or `op`.
    pub fn parse(bytes: [u8; RH_BYTES]) -> Checked<Self> {
        match Self::new_with_raw_value(u64::from_be_bytes(bytes)) {
            rh if rh.ver().value() != 0 => Err(rules::RH.by("ver", rh.ver().value())),
            rh if rh.op().value() == 3 => Err(rules::RH.by("op", rh.op().value())),
            rh => Ok(rh),
        }
    }

    pub fn emit(self) -> [u8; RH_BYTES] {
        self.raw_value().to_be_bytes()
    }

    #[inline]
    pub fn feedback(self) -> Option<Feedback> {
        match self.op().value() {
            0 => Some(Feedback::Ack(self.apsn())),
            1 => Some(Feedback::Nack(self.apsn())),
            _ => None,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Reliability {
    /// Unacknowledged bytes on one connection.
    pub window: u32,
    pub timeout: Picos,
    /// How long an acknowledgement waits for a PDU to ride on.
    pub ack_delay: Picos,
    /// Resends without progress before a connection fails.
    pub retries: u8,
    /// The time-out is short enough to fire on a sound link.
    pub is_hasty: bool,
}

/// A protocol's settings for it, each with its key.
pub struct ReliabilityKeys<'a> {
    pub window: (&'static str, &'a mut Option<Bytes>),
    pub timeout: (&'static str, &'a mut Option<Picos>),
    pub ack_delay: (&'static str, &'a mut Option<Picos>),
    pub retries: (&'static str, &'a mut Option<u8>),
}

impl Reliability {
    /// Checks the settings and fills in their defaults. `pdu` is the largest.
    pub fn new(keys: ReliabilityKeys, pdu: Bytes, link: &Resolved, hardware: &Hardware) -> Result<Self, Invalid> {
        // An acknowledgement soon after every PDU would take a sixth of a link that has many peers.
        let ack_delay = *keys.ack_delay.1.get_or_insert(Picos::from_micros(1));
        Invalid::unless_within(keys.ack_delay.0, ack_delay, Picos(0)..=Picos::from_micros(100))?;
        let ack_loop = hardware.round_trip.max((link.line.delay + hardware.switch_latency) * 2) + ack_delay;
        let (usual, most) = (Bytes(hardware.rate.bytes_in(ack_loop * 2).0.next_multiple_of(1024)), Bytes(1 << 30));
        let window = *keys.window.1.get_or_insert(usual.clamp(Bytes::kib(256), most));
        Invalid::unless_within(keys.window.0, window, pdu..=most)?;

        // In an incast a PDU waits for a frame from every other sender. The PDU that carries its ACK can
        // wait for all their windows, but to allow for that is too slow where time-outs repair losses.
        let ahead = if link.loses_frames { Bytes(link.largest_frame.into()) } else { window };
        let queueing = hardware.rate.time_to_send(ahead) * hardware.pod.nodes.into() * 4;
        let timeouts = Picos::from_micros(1)..=Picos::from_micros(10_000_000);
        let usual = queueing.max(ack_loop * 4).clamp(Picos::from_micros(20), *timeouts.end());
        let timeout = Invalid::unless_within(keys.timeout.0, *keys.timeout.1.get_or_insert(usual), timeouts)?;
        if timeout < ack_delay {
            let cause = format!("it would fire on a sound link, since an acknowledgement may wait {ack_delay}");
            return Err(Invalid::new(keys.timeout.0, cause, format!("choose more, or lower `{}`", keys.ack_delay.0)));
        }
        let retries = Invalid::unless_within(keys.retries.0, *keys.retries.1.get_or_insert(7), 1..=100)?;
        Ok(Self { window: window.0 as u32, timeout, ack_delay, retries, is_hasty: timeout < usual })
    }

    /// The longest that a connection can take to recover or fail.
    pub fn stall_timeout(&self) -> Picos {
        self.timeout * (u64::from(self.retries) + 2)
    }

    pub fn review(&self, key: &str, counters: &Counters, warnings: &mut Vec<String>) {
        if let timeouts @ 1.. = counters.get("timeouts") {
            let timeout = self.timeout;
            warnings.push(format!(
                "{timeouts} time-outs each held a connection up for `{key}`, {timeout}, which is assumed"
            ));
        }
    }
}
