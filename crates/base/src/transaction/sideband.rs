//! What travels beside a transaction and takes no room on the wire. No protocol reads it: it is for the checker, the
//! statistics, and a watchdog that must tell a late response from a timely one.

use super::EndpointId;
use crate::units::{Picos, Time};

/// A response inherits the stamp of its request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Sideband {
    /// Counts the requests of one stack to one target.
    pub serial: u32,
    /// A hash of what the sender meant to say.
    pub digest: u32,
    /// When the request left its source's port.
    pub departed: Time,
    /// When the request reached its target.
    pub delivered: Time,
    pub delays: DelayBreakdown,
}

impl Sideband {
    pub const BLANK: Self =
        Self { serial: 0, digest: 0, departed: Time::NEVER, delivered: Time::NEVER, delays: DelayBreakdown(0) };

    /// Notes that the request or its response leaves a port. Only the first port of each counts.
    #[inline(always)]
    pub fn depart(&mut self, now: Time) {
        self.departed = self.departed.min(now);
        if self.delivered <= now && self.delays.0 & DelayBreakdown::AT_TARGET == 0 {
            self.delays.0 |= ticks(now - self.delivered).clamp(1, DelayBreakdown::AT_TARGET);
        }
    }

    /// With what the frame that held it has been through.
    #[inline(always)]
    #[must_use]
    pub fn after(self, frame: DelayBreakdown) -> Self {
        Self { delays: self.delays.and(frame), ..self }
    }
}

/// Where a transaction has waited, in one word. From the bottom: 23 bits of time at its target and 26 in switches'
/// queues, 4 of switches crossed, and 11 of its source plus one if it is followed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DelayBreakdown(u64);

/// Picoseconds. The times then reach 4 ms and 34 ms.
const TICK: u64 = 512;

#[inline(always)]
fn ticks(time: Picos) -> u64 {
    (time.0 + TICK / 2) / TICK
}

impl DelayBreakdown {
    const AT_TARGET: u64 = (1 << 23) - 1;
    const QUEUED: u64 = ((1 << 26) - 1) << 23;
    const SWITCH: u64 = 1 << 49;
    const FOLLOWED_AT: u32 = 53;

    pub fn followed_from(source: EndpointId) -> Self {
        Self(u64::from(source + 1) << Self::FOLLOWED_AT)
    }

    /// Of one switch.
    #[inline(always)]
    pub fn hop(queued: Picos) -> Self {
        Self(Self::SWITCH | ticks(queued).min(Self::QUEUED >> 23) << 23)
    }

    /// `other` has only switches. The time stops at its largest value.
    #[inline(always)]
    #[must_use]
    pub fn and(self, other: Self) -> Self {
        let queued = ((self.0 & Self::QUEUED) + (other.0 & Self::QUEUED)).min(Self::QUEUED);
        Self((self.0 & !Self::QUEUED) + (other.0 & !Self::QUEUED) + queued)
    }

    /// From the request's arrival until the response left. A time too long to hold reads as for ever.
    #[inline(always)]
    pub fn at_target(self) -> Picos {
        Self::time(self.0 & Self::AT_TARGET, Self::AT_TARGET)
    }

    #[inline(always)]
    pub fn queued(self) -> Picos {
        Self::time((self.0 & Self::QUEUED) >> 23, Self::QUEUED >> 23)
    }

    #[inline(always)]
    fn time(ticks: u64, most: u64) -> Picos {
        Picos(if ticks == most { u64::MAX } else { ticks * TICK })
    }

    #[inline(always)]
    pub fn switches(self) -> u64 {
        self.0 / Self::SWITCH % 16
    }

    pub fn source(self) -> Option<EndpointId> {
        ((self.0 >> Self::FOLLOWED_AT) as EndpointId).checked_sub(1)
    }
}
