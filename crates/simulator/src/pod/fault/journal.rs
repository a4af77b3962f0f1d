//! What followed each fault. It merges exactly, in any order.

use std::collections::{BTreeMap, BTreeSet};

use serde::Serialize;

use flitwise_base::units::Time;
use flitwise_protocol::Health;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Event {
    Replay,
    LinkDown,
    /// A link has given up frames.
    Flush,
    LinkUp,
    Resend,
    /// A response has said that its transaction failed.
    Error,
    Timeout,
    Isolation,
    FailedConnection,
    Failover,
    FailoverDone,
    /// Management has cleared an accelerator's modes, or steered it round what is down.
    Recovery,
    /// Management has let an accelerator use a link again, or start.
    Admission,
}

impl Event {
    pub fn is_of_link(self) -> bool {
        self <= Self::LinkUp
    }

    /// What has happened between two looks at a stack or a port, and how often.
    pub fn between(before: Health, after: Health) -> impl Iterator<Item = (Self, u64)> {
        let went_down = u64::from(after.is_down && !before.is_down);
        let counts = [
            (Self::Replay, after.replays - before.replays),
            (Self::LinkDown, went_down),
            (Self::Flush, after.flushes - before.flushes),
            (Self::LinkUp, u64::from(before.is_down && !after.is_down)),
            (Self::Resend, after.resends - before.resends),
            (Self::Failover, after.failovers - before.failovers),
            (Self::FailoverDone, u64::from(before.is_failing_over && !after.is_failing_over)),
        ];
        counts.into_iter().filter(|&(_, count)| count > 0)
    }
}

#[derive(Clone, Copy)]
pub struct Entry {
    pub count: u64,
    pub first: Time,
    pub last: Time,
}

#[derive(Clone, Default)]
pub struct Journal {
    /// By the index of the fault that each is put down to.
    pub entries: BTreeMap<(usize, Event), Entry>,
    /// The faults for which an accelerator still waited for management when the run ended.
    pub unrecovered: BTreeSet<usize>,
}

impl Journal {
    pub fn note(&mut self, now: Time, fault: Option<usize>, event: Event, count: u64) {
        fault.into_iter().for_each(|fault| self.add((fault, event), Entry { count, first: now, last: now }));
    }

    fn add(&mut self, key: (usize, Event), more: Entry) {
        let Entry { count, first, last } = self.entries.entry(key).or_insert(Entry { count: 0, ..more });
        (*count, *first, *last) = (*count + more.count, more.first.min(*first), more.last.max(*last));
    }

    pub fn merge(&mut self, other: &Self) {
        other.entries.iter().for_each(|(&key, &entry)| self.add(key, entry));
        self.unrecovered.extend(&other.unrecovered);
    }
}
