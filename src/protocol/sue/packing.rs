//! Commands that wait to be sent, in a queue for each destination and VC.
//!
//! SUE packs what a queue holds when its turn comes, and never waits for more. Adding each command to
//! the newest PDU of its queue gives the same PDUs with one copy less.

use std::sync::Arc;

use super::VCS;
use super::command::{Command, Pdu};
use crate::support::{List, Lists, PeerMap, Recycler};
use crate::transaction::Id;
use crate::units::Time;

#[derive(Default)]
pub struct Backlog {
    /// A PDU grows no larger than this; it always takes one command.
    limit: u16,
    queues: PeerMap<[List; VCS]>,
    /// Each with its place in the order of arrival, from 1.
    pdus: Lists<(u64, Pdu)>,
    started: u64,
    pub bytes: [u64; VCS],
    spare: Vec<Pdu>,
    recycler: Recycler<Pdu>,
}

impl Backlog {
    pub fn new(limit: u16) -> Self {
        Self { limit, ..Self::default() }
    }

    /// Says whether the queue was empty.
    #[inline]
    pub fn push(&mut self, destination: Id, vc: usize, command: Command) -> bool {
        let queue = &mut self.queues.entry(destination)[vc];
        let was_empty = queue.is_empty();
        self.bytes[vc] += u64::from(command.size());
        match self.pdus.back_mut(queue) {
            Some((_, pdu)) if pdu.size + command.size() <= self.limit => pdu.push(command),
            _ => {
                let mut pdu = self.spare.pop().unwrap_or_default();
                pdu.push(command);
                self.started += 1;
                self.pdus.push(queue, (self.started, pdu));
            }
        }
        was_empty
    }

    /// The place in the order of arrival of a queue's next PDU, and its size.
    #[inline]
    pub fn peek(&self, destination: Id, vc: usize) -> Option<(u64, u16)> {
        self.pdus.front(&self.queues.get(destination)?[vc]).map(|(place, pdu)| (*place, pdu.size))
    }

    #[inline]
    pub fn pop(&mut self, now: Time, destination: Id, vc: usize) -> Option<Arc<Pdu>> {
        let (_, mut pdu) = self.pdus.pop(&mut self.queues.entry(destination)[vc])?;
        self.bytes[vc] -= u64::from(pdu.size);
        pdu.commands.iter_mut().for_each(|command| command.stamp.depart(now));
        let shared = self.recycler.share(&mut pdu);
        pdu.clear();
        self.spare.push(pdu);
        Some(shared)
    }
}
