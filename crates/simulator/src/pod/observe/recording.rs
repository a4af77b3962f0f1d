//! Follows a sample of the operations on their way, for a timeline.

use std::collections::BTreeMap;

use flitwise_base::support::mix;
use flitwise_base::transaction::{EndpointId, Op, Operation, Sideband, Status};
use flitwise_base::units::Time;
use flitwise_protocol::Identity;

#[derive(Clone, Debug, Default)]
pub struct Recording {
    /// By source, and then in the order of their issue.
    pub operations: Vec<Followed>,
    pub visits: Vec<Visit>,
}

#[derive(Clone, Copy, Debug)]
pub struct Followed {
    pub source: EndpointId,
    /// Among all the operations of its source.
    pub number: u64,
    pub op: Op,
    pub target: EndpointId,
    pub size: u64,
    pub due: Time,
    pub completed: Time,
    pub status: Status,
    /// That of its last transaction, with when it was answered.
    pub answer: Option<(Sideband, Time)>,
}

/// A followed transaction's time in the queue of a switch's port.
#[derive(Clone, Copy, Debug)]
pub struct Visit {
    pub sideband: Sideband,
    pub port: Identity,
    pub queued: Time,
    pub left: Time,
}

/// One accelerator's sample: one in so many of its operations, and ever fewer as the run grows. A hash picks them, so that
/// no pattern of the workload hides from it.
pub struct Follower {
    source: EndpointId,
    most: usize,
    every: u64,
    seen: u64,
    /// By their places in the originator's pool.
    open: BTreeMap<u32, Followed>,
    pub done: Vec<Followed>,
}

impl Follower {
    pub fn new(source: EndpointId, most: usize) -> Self {
        Self { source, most, every: 1, seen: 0, open: BTreeMap::new(), done: Vec::new() }
    }

    #[cold]
    pub fn on_admitted(&mut self, place: u32, &Operation { op, target, size, .. }: &Operation) {
        let (source, number, due, completed) = (self.source, self.seen, Time::NEVER, Time::NEVER);
        self.seen += 1;
        if self.open.len() + self.done.len() >= self.most {
            self.every = self.every.saturating_mul(2);
            self.open.retain(|_, own| mix(own.number).is_multiple_of(self.every));
            self.done.retain(|own| mix(own.number).is_multiple_of(self.every));
        }
        if mix(number).is_multiple_of(self.every) {
            let (status, answer) = (Status::Okay, None);
            self.open.insert(place, Followed { source, number, op, target, size, due, completed, status, answer });
        }
    }

    #[cold]
    pub fn follows(&self, place: u32) -> bool {
        self.open.contains_key(&place)
    }

    #[cold]
    pub fn on_response(&mut self, now: Time, place: u32, sideband: Sideband) {
        if let Some(own) = self.open.get_mut(&place).filter(|_| sideband.delays.source().is_some()) {
            own.answer = Some((sideband, now));
        }
    }

    #[cold]
    pub fn on_finished(&mut self, now: Time, place: u32, due: Time, status: Status) {
        self.done.extend(self.open.remove(&place).map(|own| Followed {
            due: due.min(now),
            completed: now,
            status,
            ..own
        }));
    }
}
