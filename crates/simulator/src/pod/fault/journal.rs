//! The record of what followed each fault. Journals merge exactly, in any order.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::units::Time;
use flitwise_protocol::Health;
use serde::Serialize;

/// A reaction to a fault. A result lists them in this order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum FaultReaction {
    /// A link has sent flits or frames again.
    Replay,
    LinkDown,
    /// A link has discarded the frames that it held.
    Flush,
    LinkUp,
    /// A transport has sent packets again, from end to end.
    Resend,
    /// A response has reported that its transaction failed.
    Error,
    Timeout,
    /// An accelerator has isolated a station, which then fails every request.
    Isolation,
    FailedConnection,
    /// A stack has moved its traffic to another path by itself.
    Failover,
    FailoverDone,
    /// The fabric manager has cleared an accelerator's containment, or has steered it round what is down.
    Recovery,
    /// The fabric manager has let an accelerator start, or use a link again.
    Admission,
}

impl FaultReaction {
    /// Whether the event happens on one link, so that it can be attributed to a fault on that link.
    pub fn is_link_event(self) -> bool {
        matches!(self, Self::Replay | Self::LinkDown | Self::Flush | Self::LinkUp)
    }

    /// The events that have happened between two readings of a stack's or a port's health, each with its count.
    pub fn between(before: Health, after: Health) -> impl Iterator<Item = (Self, u64)> {
        let counts = [
            (Self::Replay, after.replays - before.replays),
            (Self::LinkDown, u64::from(after.is_down && !before.is_down)),
            (Self::Flush, after.flushes - before.flushes),
            (Self::LinkUp, u64::from(before.is_down && !after.is_down)),
            (Self::Resend, after.resends - before.resends),
            (Self::Failover, after.failovers - before.failovers),
            (Self::FailoverDone, u64::from(before.is_failing_over && !after.is_failing_over)),
        ];
        counts.into_iter().filter(|&(_, count)| count > 0)
    }
}

/// How often an event followed one fault, and when it first and last did.
#[derive(Clone, Copy)]
pub struct Entry {
    pub count: u64,
    pub first: Time,
    pub last: Time,
}

/// The reactions of one component, or of a whole pod, to the faults of a run.
#[derive(Clone, Default)]
pub struct Journal {
    /// The events, keyed by the index of the fault to which they are attributed and by their kind.
    pub entries: BTreeMap<(usize, FaultReaction), Entry>,
    /// The faults after which an accelerator still waited for the fabric manager when the run ended.
    pub unrecovered: BTreeSet<usize>,
}

impl Journal {
    /// Records that `event` has happened `count` times at `now`. An event that no fault accounts for is left out.
    pub fn note(&mut self, now: Time, fault: Option<usize>, event: FaultReaction, count: u64) {
        if let Some(fault) = fault
            && count > 0
        {
            self.add((fault, event), Entry { count, first: now, last: now });
        }
    }

    pub fn merge(&mut self, other: &Self) {
        for (&key, &entry) in &other.entries {
            self.add(key, entry);
        }
        self.unrecovered.extend(&other.unrecovered);
    }

    fn add(&mut self, key: (usize, FaultReaction), more: Entry) {
        let entry = self.entries.entry(key).or_insert(Entry { count: 0, ..more });
        entry.count += more.count;
        entry.first = entry.first.min(more.first);
        entry.last = entry.last.max(more.last);
    }
}
