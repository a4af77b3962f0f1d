//! One link as chunks see it: a server that takes its senders in turn.

use flitwise_base::support::prefetch;
use flitwise_base::units::{Picos, Time};
use smallvec::SmallVec;

/// A chunk does not wait for a link that needs no more than this part of its time to finish it, which saves an event.
/// The link is busy for that time all the same.
const NEGLIGIBLE_WAIT_DIVISOR: u64 = 12;
/// A response waits for no more than this many chunks, so a sender of a few small operations hardly delays it.
const MAX_CHUNKS_AHEAD: u64 = 16;

/// What a chunk asks of a link.
#[derive(Clone, Copy, Default)]
pub struct Request {
    /// How long the chunk holds the link, and how much of that counts against its queue's turn.
    pub time: Picos,
    pub turn_time: Picos,
    /// The earliest time at which the chunk's first byte can have been at the link.
    pub not_before: Time,
    pub serial: u32,
}

/// The request of each chunk that waits for a link, and the chunk behind it in its queue, by the chunk's number.
#[derive(Default)]
pub struct WaitingChunks(Vec<(Request, u32)>);

/// The chunks that wait for a link and have come the same way. They are served in order.
struct Queue {
    key: u64,
    first: u32,
    last: u32,
    /// The time that the queue will have had of the link once its first chunk has been sent. The queue for which that
    /// is least goes next, which is self-clocked fair queueing.
    turn_end: u64,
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
    queues: SmallVec<[Queue; 3]>,
    /// The key of the latest chunk's queue.
    last_key: u64,
    /// How long the latest chunk holds the link.
    last_time: Picos,
    /// The bytes for each cable that this link has sent and that still wait in the switch at its far end.
    pub buffered: f32,
    /// Whether that switch has no room for more.
    pub is_paused: bool,
}

impl Link {
    /// Says whether a chunk of the queue with this key finds the link serving another.
    #[inline]
    pub fn is_shared(&self, key: u64) -> bool {
        self.last_key != key || self.queues.len() > 1
    }

    /// Returns how long a response waits for the link, given how long it does behind a source that fills it.
    #[inline]
    pub fn response_wait(&self, now: Time, when_full: Picos) -> Picos {
        if self.free_at >= now { when_full.min(self.last_time * MAX_CHUNKS_AHEAD) } else { Picos(0) }
    }

    /// Returns the chunk that is being sent.
    #[inline]
    pub fn sending(&self) -> Option<u32> {
        self.sending
    }

    /// Prefetches the requests of the chunks that may go next, and returns the chunk that is being sent.
    #[inline]
    pub fn prefetch_waiting(&self, waiting: &WaitingChunks) -> Option<u32> {
        for queue in self.queues.iter().take(2) {
            prefetch::whole(&waiting.0[queue.first as usize]);
        }
        self.sending
    }

    /// Takes a chunk into the queue with this key, unless the link is idle.
    #[inline]
    pub fn admit(
        &mut self,
        now: Time,
        chunk: u32,
        key: u64,
        request: Request,
        waiting: &mut WaitingChunks,
    ) -> Admission {
        self.last_key = key;
        self.last_time = request.time;
        if self.sending.is_none() && !self.is_paused && self.queues.is_empty() {
            self.free_at = now.max(self.free_at.max(request.not_before) + request.time);
            if self.free_at - now <= request.time / NEGLIGIBLE_WAIT_DIVISOR {
                return Admission::Passed;
            }
            self.sending = Some(chunk);
            return Admission::Sending(self.free_at);
        }
        if waiting.0.len() <= chunk as usize {
            waiting.0.resize(chunk as usize + 1, Default::default());
        }
        waiting.0[chunk as usize] = (request, chunk);
        if let Some(queue) = self.queues.iter_mut().find(|queue| queue.key == key) {
            waiting.0[queue.last as usize].1 = chunk;
            queue.last = chunk;
        } else {
            self.queues.push(Queue { key, first: chunk, last: chunk, turn_end: self.turn_end + request.turn_time.0 });
        }
        Admission::Queued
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

    /// Starts to send the next chunk, if the link can, and returns when it will be done, with the chunk's serial.
    #[inline]
    pub fn start_next(&mut self, now: Time, waiting: &WaitingChunks) -> Option<(Time, u32)> {
        if self.sending.is_some() || self.is_paused {
            return None;
        }
        let (index, queue) = self.queues.iter_mut().enumerate().min_by_key(|(_, queue)| queue.turn_end)?;
        let (request, next) = waiting.0[queue.first as usize];
        self.sending = Some(queue.first);
        self.turn_end = queue.turn_end;
        if queue.first == queue.last {
            self.queues.remove(index);
        } else {
            queue.first = next;
            queue.turn_end += waiting.0[next as usize].0.turn_time.0;
        }
        self.free_at = self.free_at.max(now).max(request.not_before) + request.time;
        Some((self.free_at, request.serial))
    }
}
