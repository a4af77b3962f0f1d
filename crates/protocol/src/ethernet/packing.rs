//! The transmit backlog: records that wait to be packed into frames, in a queue for each destination and VC.
//!
//! In hardware, a frame takes what its queue holds when its turn comes. We add each record to the newest protocol data
//! unit (PDU) of its queue instead, which gives the same PDUs with one copy less.

use std::collections::VecDeque;
use std::sync::Arc;

use flitwise_base::support::{List, Lists, PeerMap, Recycler, prefetch};
use flitwise_base::transaction::{EndpointId, Sideband};
use flitwise_base::units::{Picos, Time};

use crate::CLASSES;

/// What a protocol packs into frames: a command, or the TL flits of a burst.
pub trait Record: Clone + Send + Sync {
    /// Returns the bytes that the record takes in a frame.
    fn size(&self) -> u16;

    /// Returns the bytes of user data in the record. An atomic's operand counts, and so its result does not.
    fn payload(&self) -> u16;

    fn sideband(&mut self) -> &mut Sideband;

    /// Returns the record's flow entropy. Only records with the same entropy share a frame.
    fn entropy(&self) -> u8 {
        0
    }

    /// Removes and returns as much of the record's front as fits in `space` bytes, if the record can be divided so.
    fn split_front(&mut self, _space: u16) -> Option<Self> {
        None
    }
}

/// A protocol data unit: the records of one frame.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Pdu<R> {
    pub records: Vec<R>,
    /// The sum of the records' sizes.
    pub size: u16,
    /// The sum of the records' payloads.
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
        self.size += record.size();
        self.payload = self.payload.wrapping_add(record.payload());
        // With many peers, most PDUs have one or two records, and `Vec` would grow straight to four.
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
    /// The largest size of a PDU.
    pub limit: u16,
    /// Whether a PDU may hold more than one record.
    pub packing: bool,
    /// The packing timer: how long a PDU that is not full waits for more records.
    pub wait: Picos,
    /// Whether destinations are served in round robin. Otherwise PDUs go in the order in which they were started.
    pub round_robin: bool,
}

/// The limit on the PDUs that are kept after use, so that their memory can be reused.
const MAX_SPARE: usize = 32;

struct QueuedPdu<R> {
    /// The PDU's position in the order of service. It counts from 1, and the lowest goes first.
    priority: u64,
    /// The time when the PDU stops waiting for more records.
    ready_at: Time,
    pdu: Pdu<R>,
}

/// The PDUs for one destination and VC.
#[derive(Default)]
struct Queue {
    pdus: List,
    /// Under round robin, the position that the queue moved back to when it was last served.
    min_priority: u64,
}

/// The packing timer of a queue's newest PDU.
struct PackingTimer {
    expires: Time,
    destination: EndpointId,
    vc: u8,
}

/// The PDU at the head of a queue, when it is ready to send.
#[derive(Clone, Copy, Debug)]
pub struct ReadyPdu {
    /// The PDU's position in the order of service. The lowest goes first.
    pub priority: u64,
    pub size: u16,
}

/// Packs records into PDUs, and holds those until a port takes them.
///
/// After `push` returns true, or `poll_expired` names a queue, the caller uses `peek` to see whether that queue is
/// ready. A port then takes the PDU with `pop`.
pub struct Backlog<R> {
    config: Config,
    /// The queues, by VC and then by destination.
    queues: [PeerMap<Queue>; CLASSES],
    pdus: Lists<QueuedPdu<R>>,
    /// The latest position in the order of service that has been given out.
    last_priority: u64,
    /// The bytes that wait on each VC.
    pub bytes: [u64; CLASSES],
    /// The running packing timers, earliest first.
    timers: VecDeque<PackingTimer>,
    /// Used PDUs, not yet cleared. The oldest is reused first, so that its prefetch has had time to complete.
    spare: VecDeque<Pdu<R>>,
    recycler: Recycler<Pdu<R>>,
}

impl<R: Record> Backlog<R> {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            queues: Default::default(),
            pdus: Lists::default(),
            last_priority: 0,
            bytes: [0; CLASSES],
            timers: VecDeque::new(),
            spare: VecDeque::new(),
            recycler: Recycler::default(),
        }
    }

    /// Adds a record that has waited since `since`. Returns whether its queue may have become ready.
    #[inline(always)]
    pub fn push(&mut self, since: Time, destination: EndpointId, vc: usize, mut record: R) -> bool {
        let Config { limit, packing, wait, .. } = self.config;
        let queue = &mut self.queues[vc].entry(destination).pdus;
        let was_empty = queue.is_empty();
        let size = record.size();
        self.bytes[vc] += u64::from(size);
        if packing && let Some(newest) = self.pdus.back_mut(queue) {
            let space = if newest.pdu.entropy() == record.entropy() { limit - newest.pdu.size } else { 0 };
            // A PDU counts as full when one more record of this size would not fit.
            let full = 2 * size > space;
            if full {
                newest.ready_at = Time::ZERO;
            }
            if size <= space {
                newest.pdu.push(record);
                return full && wait > Picos(0);
            }
            if let Some(front) = record.split_front(space) {
                newest.pdu.push(front);
            }
        }
        let mut start_pdu = |record: R, ready_at| {
            let spare = if self.spare.len() > 1 { self.spare.pop_front() } else { None };
            let mut records = spare.unwrap_or_default().records;
            records.clear();
            records.reserve_exact(1);
            let mut pdu = Pdu { records, size: 0, payload: 0 };
            pdu.push(record);
            self.last_priority += 1;
            self.pdus.push(queue, QueuedPdu { priority: self.last_priority, ready_at, pdu });
        };
        while record.size() > limit
            && let Some(front) = record.split_front(limit)
        {
            start_pdu(front, Time::ZERO);
        }
        let waits = wait > Picos(0) && 2 * record.size() <= limit;
        start_pdu(record, if waits { since + wait } else { Time::ZERO });
        if waits {
            let expires = since + wait;
            let index = self.timers.partition_point(|timer| timer.expires <= expires);
            self.timers.insert(index, PackingTimer { expires, destination, vc: vc as u8 });
        }
        was_empty || wait > Picos(0)
    }

    /// Returns when the next packing timer expires.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        self.timers.front().map_or(Time::NEVER, |timer| timer.expires)
    }

    /// Returns the destination and VC of a queue whose packing timer has expired.
    #[inline]
    pub fn poll_expired(&mut self, now: Time) -> Option<(EndpointId, usize)> {
        self.timers.pop_front_if(|timer| timer.expires <= now).map(|timer| (timer.destination, timer.vc.into()))
    }

    /// Describes a queue's next PDU, unless there is none or it still waits for more records.
    #[inline]
    pub fn peek(&self, now: Time, destination: EndpointId, vc: usize) -> Option<ReadyPdu> {
        let queue = self.queues[vc].get(destination)?;
        let next = self.pdus.front(&queue.pdus)?;
        prefetch::start::<4, _>(&next.pdu.records);
        (next.ready_at <= now)
            .then_some(ReadyPdu { priority: next.priority.max(queue.min_priority), size: next.pdu.size })
    }

    /// Removes a queue's next PDU, and records `now` as the departure time of its transactions.
    #[inline]
    pub fn pop(&mut self, now: Time, destination: EndpointId, vc: usize) -> Option<Arc<Pdu<R>>> {
        let queue = self.queues[vc].entry(destination);
        let mut pdu = self.pdus.pop(&mut queue.pdus)?.pdu;
        if self.config.round_robin {
            self.last_priority += 1;
            queue.min_priority = self.last_priority;
        }
        self.bytes[vc] -= u64::from(pdu.size);
        for record in &mut pdu.records {
            record.sideband().depart(now);
        }
        let shared = self.recycler.share(&mut pdu);
        // Only well-filled PDUs are kept, or in time every PDU would have the capacity of the largest.
        if self.spare.len() < MAX_SPARE && 2 * pdu.records.len() > pdu.records.capacity() {
            prefetch::whole(&pdu.records[..]);
            self.spare.push_back(pdu);
        }
        Some(shared)
    }
}
