//! Metadata that travels beside a transaction and takes no room on the wire.
//!
//! No protocol reads this metadata. It serves the checker, the statistics, and the watchdog, which must tell a late
//! response from a timely one.

use super::endpoint::{EndpointId, MAX_ACCELERATORS};
use crate::units::{Picos, Time};

/// The simulator's own metadata about one transaction. A response inherits the sideband of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sideband {
    /// The number of the request among those that its stack has sent to its target.
    pub serial: u32,
    /// A hash of the fields and the data that the sender meant to send.
    pub digest: u32,
    /// The time when the request left its source's port.
    pub departed: Time,
    /// The time when the request reached its target.
    pub delivered: Time,
    pub delays: DelayBreakdown,
}

// Every queue of every fabric copies the sideband, so its size matters.
const _: () = assert!(size_of::<Sideband>() == 32);

impl Sideband {
    /// The sideband of a transaction that has not been anywhere.
    pub const BLANK: Self =
        Self { serial: 0, digest: 0, departed: Time::NEVER, delivered: Time::NEVER, delays: DelayBreakdown(0) };

    /// Notes that the request or its response leaves a port. Only the first port in each direction counts.
    #[inline(always)]
    pub fn depart(&mut self, now: Time) {
        self.departed = self.departed.min(now);
        let response_leaves_target = self.delivered <= now && self.delays.0 & AT_TARGET_MASK == 0;
        if response_leaves_target {
            // At least one tick is recorded, because zero means that the response has not left.
            self.delays.0 |= ticks(now - self.delivered).clamp(1, MAX_AT_TARGET_TICKS);
        }
    }

    /// Adds the switches and the queueing of the frame that carried the transaction.
    #[inline(always)]
    #[must_use]
    pub fn after(self, frame: DelayBreakdown) -> Self {
        Self { delays: self.delays.and(frame), ..self }
    }
}

/// Where a transaction has waited, packed into one word.
///
/// | Bits  | Field                                                                    |
/// |-------|--------------------------------------------------------------------------|
/// | 0-22  | The time at the target, in ticks                                         |
/// | 23-48 | The time in switches' queues, in ticks                                   |
/// | 49-52 | The number of switches crossed                                           |
/// | 53-63 | The source's id plus one if a timeline traces the transaction, or else 0 |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DelayBreakdown(u64);

/// The unit of the packed times. The time at the target then reaches 4 ms, and the time in queues 34 ms.
const PICOS_PER_TICK: u64 = 512;

const QUEUED_SHIFT: u32 = 23;
const SWITCHES_SHIFT: u32 = 49;
const SOURCE_SHIFT: u32 = 53;

const MAX_AT_TARGET_TICKS: u64 = (1 << QUEUED_SHIFT) - 1;
const MAX_QUEUED_TICKS: u64 = (1 << (SWITCHES_SHIFT - QUEUED_SHIFT)) - 1;
const MAX_SWITCHES: u64 = (1 << (SOURCE_SHIFT - SWITCHES_SHIFT)) - 1;

const AT_TARGET_MASK: u64 = MAX_AT_TARGET_TICKS;
const QUEUED_MASK: u64 = MAX_QUEUED_TICKS << QUEUED_SHIFT;

const _: () = assert!(MAX_ACCELERATORS < 1 << (u64::BITS - SOURCE_SHIFT), "every id plus one must fit its field");

/// Rounds a time to the nearest tick.
#[inline(always)]
fn ticks(time: Picos) -> u64 {
    (time.0 + PICOS_PER_TICK / 2) / PICOS_PER_TICK
}

/// Converts a packed time back. A field that has saturated reads as an endless time.
#[inline(always)]
fn picos(ticks: u64, max_ticks: u64) -> Picos {
    Picos(if ticks == max_ticks { u64::MAX } else { ticks * PICOS_PER_TICK })
}

impl DelayBreakdown {
    /// The empty breakdown of a transaction from `source` that a timeline traces.
    pub fn traced_from(source: EndpointId) -> Self {
        debug_assert!(u32::from(source) < MAX_ACCELERATORS);
        Self(u64::from(source + 1) << SOURCE_SHIFT)
    }

    /// The breakdown of crossing one switch after waiting `queued` in its egress queue.
    #[inline(always)]
    pub fn hop(queued: Picos) -> Self {
        Self(1 << SWITCHES_SHIFT | ticks(queued).min(MAX_QUEUED_TICKS) << QUEUED_SHIFT)
    }

    /// Adds `other`, which must hold nothing but switches and their queueing. The time in queues saturates.
    #[inline(always)]
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let queued = ((self.0 & QUEUED_MASK) + (other.0 & QUEUED_MASK)).min(QUEUED_MASK);
        Self((self.0 & !QUEUED_MASK) + (other.0 & !QUEUED_MASK) + queued)
    }

    /// The time from the request's arrival until the response left. A time too long to hold reads as endless.
    #[inline(always)]
    pub fn at_target(self) -> Picos {
        picos(self.0 & AT_TARGET_MASK, MAX_AT_TARGET_TICKS)
    }

    /// The time in switches' egress queues, both ways. A time too long to hold reads as endless.
    #[inline(always)]
    pub fn queued(self) -> Picos {
        picos((self.0 & QUEUED_MASK) >> QUEUED_SHIFT, MAX_QUEUED_TICKS)
    }

    /// The number of switches that the request and its response have crossed.
    #[inline(always)]
    pub fn switches(self) -> u64 {
        self.0 >> SWITCHES_SHIFT & MAX_SWITCHES
    }

    /// The transaction's source, if a timeline traces the transaction.
    pub fn source(self) -> Option<EndpointId> {
        ((self.0 >> SOURCE_SHIFT) as EndpointId).checked_sub(1)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_queueing_time_that_saturates_leaves_the_other_fields_alone() {
        let last_id = (MAX_ACCELERATORS - 1) as EndpointId;
        let long_hop = DelayBreakdown::hop(Picos::from_micros(20_000));
        let delays = DelayBreakdown::traced_from(last_id).and(long_hop).and(long_hop);
        assert_eq!(delays.queued(), Picos(u64::MAX));
        assert_eq!(delays.at_target(), Picos(0));
        assert_eq!(delays.switches(), 2);
        assert_eq!(delays.source(), Some(last_id));
    }
}
