//! One link as chunks see it: a server that takes its senders in turn.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use flitwise_base::units::{Picos, Time};
use foldhash::HashMap;

/// A chunk that asks for a link.
#[derive(Clone, Copy)]
pub struct Request {
    pub chunk: u32,
    /// The queue that the chunk waits in. A link serves each queue in order, and gives all of them equal time.
    pub queue: u64,
    /// How long the chunk holds the link, and how much of that counts against its queue's turn.
    pub time: Picos,
    pub turn_time: Picos,
    /// The earliest time at which the chunk's first byte can have been at the link.
    pub not_before: Time,
}

/// Waiting chunks are served in the order of these fields, which is self-clocked fair queueing.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Waiting {
    /// The time that the chunk's queue will have had of the link once the chunk has been sent.
    turn_end: u64,
    arrival: u64,
    chunk: u32,
    time: Picos,
    not_before: Time,
}

/// What becomes of a chunk that asks for a link.
pub enum Admission {
    /// The link has sent the chunk as fast as it came.
    Passed,
    /// The link is sending the chunk, and is done at this time.
    Sending(Time),
    Queued,
}

/// A chunk asks for a link when its last byte has left the link before. Switches forward a transaction long before
/// the rest of its chunk has come, so a link that was idle has sent some or all of the chunk by then.
#[derive(Default)]
pub struct Link {
    /// The time when the link is done with all that it has started.
    free_at: Time,
    /// The chunk that is being sent, and the end of its turn.
    sending: Option<u32>,
    turn_end: u64,
    waiting: BinaryHeap<Reverse<Waiting>>,
    arrivals: u64,
    /// The end of the last turn of each queue that has had to wait since the link was last idle.
    last_turn_ends: HashMap<u64, u64>,
    /// The queue of the latest chunk.
    last_queue: u64,
    /// The bytes for each cable that this link has sent and that still wait in the switch at its far end.
    pub buffered: f32,
    /// Whether that switch has no room for more.
    is_paused: bool,
}

impl Link {
    /// Says whether a chunk of this queue finds the link serving another.
    #[inline]
    pub fn is_shared(&self, queue: u64) -> bool {
        self.last_queue != queue || self.last_turn_ends.len() > 1
    }

    #[inline]
    pub fn is_busy(&self, now: Time) -> bool {
        self.free_at >= now
    }

    #[inline]
    pub fn admit(&mut self, now: Time, request: Request) -> Admission {
        let Request { chunk, queue, time, turn_time, not_before } = request;
        self.last_queue = queue;
        if self.sending.is_some() || self.is_paused || !self.waiting.is_empty() {
            let turn_end = self.last_turn_ends.entry(queue).or_default();
            *turn_end = self.turn_end.max(*turn_end) + turn_time.0;
            self.arrivals += 1;
            self.waiting.push(Reverse(Waiting {
                turn_end: *turn_end,
                arrival: self.arrivals,
                chunk,
                time,
                not_before,
            }));
            return Admission::Queued;
        }
        self.free_at = now.max(self.free_at.max(not_before) + time);
        if self.free_at == now {
            return Admission::Passed;
        }
        self.sending = Some(chunk);
        Admission::Sending(self.free_at)
    }

    /// Takes time for responses or credits, which go ahead of whatever waits.
    #[inline]
    pub fn charge(&mut self, time: Picos) {
        self.free_at += time;
    }

    /// Returns the chunk that the link has finished sending.
    #[inline]
    pub fn finish(&mut self) -> u32 {
        self.sending.take().expect("a link finishes only what it is sending")
    }

    /// Starts to send the next chunk, if the link can, and returns when it will be done.
    #[inline]
    pub fn start_next(&mut self, now: Time) -> Option<Time> {
        if self.sending.is_some() || self.is_paused {
            return None;
        }
        let Some(Reverse(next)) = self.waiting.pop() else {
            self.last_turn_ends.clear();
            self.turn_end = 0;
            return None;
        };
        self.sending = Some(next.chunk);
        self.turn_end = next.turn_end;
        self.free_at = self.free_at.max(now).max(next.not_before) + next.time;
        Some(self.free_at)
    }

    #[inline]
    pub fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
    }
}
