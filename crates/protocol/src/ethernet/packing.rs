//! Records that wait to be sent, in a queue for each destination and VC.
//!
//! A frame takes what its queue holds when its turn comes. Adding each record to the newest PDU of its
//! queue gives the same PDUs with one copy less.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::CLASSES;
use flitwise_base::support::{List, Lists, PeerMap, Recycler, prefetch};
use flitwise_base::transaction::{EndpointId, Sideband};
use flitwise_base::units::{Picos, Time};

/// What a protocol packs into frames: a command, or some flits.
pub trait Record: Clone + Send + Sync {
    fn size(&self) -> u16;

    /// The user's bytes in it. An atomic's operand counts, and so its result does not.
    fn payload(&self) -> u16;

    fn sideband(&mut self) -> &mut Sideband;

    /// Only records with the same flow entropy share a frame.
    fn entropy(&self) -> u8 {
        0
    }

    /// Takes as much from its front as fits in `room`, if it can be divided so.
    fn split_front(&mut self, _room: u16) -> Option<Self> {
        None
    }
}

/// The records of one frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pdu<R> {
    pub records: Vec<R>,
    pub size: u16,
    pub payload: u16,
}

impl<R> Default for Pdu<R> {
    fn default() -> Self {
        Self { records: Vec::new(), size: 0, payload: 0 }
    }
}

impl<R: Record> Pdu<R> {
    #[inline(always)]
    pub fn push(&mut self, record: R) {
        (self.size, self.payload) = (self.size + record.size(), self.payload.wrapping_add(record.payload()));
        // Where there are many peers most PDUs have one or two, and `Vec` would start with four.
        if self.records.len() == 1 {
            self.records.reserve_exact(1);
        }
        self.records.push(record);
    }

    #[inline]
    pub fn entropy(&self) -> u8 {
        self.records.first().map_or(0, R::entropy)
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// A PDU grows no larger than this.
    pub limit: u16,
    /// Whether a PDU takes more than one record.
    pub packing: bool,
    /// How long a PDU that is not full waits for more.
    pub wait: Picos,
    /// Whether destinations take turns. Otherwise PDUs go in the order in which they were begun.
    pub round_robin: bool,
}

const MAX_SPARE: usize = 32;

struct Queued<R> {
    /// In the order of service, from 1.
    place: u64,
    /// When it stops waiting for more.
    ripe_at: Time,
    pdu: Pdu<R>,
}

pub struct Backlog<R> {
    config: Config,
    /// Each with the place that it went back to when it was last served, in round robin.
    queues: [PeerMap<(List, u64)>; CLASSES],
    pdus: Lists<Queued<R>>,
    places: u64,
    pub bytes: [u64; CLASSES],
    /// Queues whose newest PDU was told to wait, and until when.
    ripening: VecDeque<(Time, EndpointId, u8)>,
    /// Not yet cleared, and reused oldest first so that they have time to reach the cache.
    spare: VecDeque<Pdu<R>>,
    recycler: Recycler<Pdu<R>>,
}

impl<R: Record> Backlog<R> {
    pub fn new(config: Config) -> Self {
        let (queues, pdus, ripening, spare, recycler) = Default::default();
        Self { config, queues, pdus, places: 0, bytes: [0; CLASSES], ripening, spare, recycler }
    }

    /// Adds a record that has waited since `since`. Says whether its queue may have become ready.
    #[inline(always)]
    pub fn push(&mut self, since: Time, destination: EndpointId, vc: usize, mut record: R) -> bool {
        let Config { limit, packing, wait, .. } = self.config;
        let (queue, _) = self.queues[vc].entry(destination);
        let was_empty = queue.is_empty();
        let size = record.size();
        self.bytes[vc] += u64::from(size);
        if let Some(newest) = self.pdus.back_mut(queue).filter(|_| packing) {
            let room = if newest.pdu.entropy() == record.entropy() { limit - newest.pdu.size } else { 0 };
            // Full is when another like the last would not fit.
            let full = 2 * size > room;
            newest.ripe_at = if full { Time::ZERO } else { newest.ripe_at };
            if size <= room {
                newest.pdu.push(record);
                return full && wait > Picos(0);
            }
            record.split_front(room).into_iter().for_each(|front| newest.pdu.push(front));
        }
        let mut begin = |record: R, ripe_at| {
            let mut records =
                if self.spare.len() > 1 { self.spare.pop_front() } else { None }.unwrap_or_default().records;
            records.clear();
            records.reserve_exact(1);
            let mut pdu = Pdu { records, size: 0, payload: 0 };
            pdu.push(record);
            self.places += 1;
            self.pdus.push(queue, Queued { place: self.places, ripe_at, pdu });
        };
        while record.size() > limit
            && let Some(front) = record.split_front(limit)
        {
            begin(front, Time::ZERO);
        }
        let waits = wait > Picos(0) && 2 * record.size() <= limit;
        begin(record, if waits { since + wait } else { Time::ZERO });
        if waits {
            let place = self.ripening.partition_point(|entry| entry.0 <= since + wait);
            self.ripening.insert(place, (since + wait, destination, vc as u8));
        }
        was_empty || wait > Picos(0)
    }

    #[inline]
    pub fn next_ripe(&self) -> Time {
        self.ripening.front().map_or(Time::NEVER, |entry| entry.0)
    }

    /// A queue whose wait has ended.
    #[inline]
    pub fn poll_ripe(&mut self, now: Time) -> Option<(EndpointId, usize)> {
        self.ripening.pop_front_if(|entry| entry.0 <= now).map(|(_, destination, vc)| (destination, vc.into()))
    }

    /// The place in the order of service of a queue's next PDU, and its size, unless it is still waiting.
    #[inline]
    pub fn peek(&self, now: Time, destination: EndpointId, vc: usize) -> Option<(u64, u16)> {
        let (queue, served) = self.queues[vc].get(destination)?;
        let next = self.pdus.front(queue)?;
        prefetch::start::<4, _>(&next.pdu.records);
        (next.ripe_at <= now).then_some((next.place.max(*served), next.pdu.size))
    }

    #[inline]
    pub fn pop(&mut self, now: Time, destination: EndpointId, vc: usize) -> Option<Arc<Pdu<R>>> {
        let (queue, served) = self.queues[vc].entry(destination);
        let mut pdu = self.pdus.pop(queue)?.pdu;
        if self.config.round_robin {
            self.places += 1;
            *served = self.places;
        }
        self.bytes[vc] -= u64::from(pdu.size);
        pdu.records.iter_mut().for_each(|record| record.sideband().depart(now));
        let shared = self.recycler.share(&mut pdu);
        // Keeping them all would in time give every PDU the room of the largest.
        if self.spare.len() < MAX_SPARE && 2 * pdu.records.len() > pdu.records.capacity() {
            prefetch::whole(&pdu.records[..]);
            self.spare.push_back(pdu);
        }
        Some(shared)
    }
}
