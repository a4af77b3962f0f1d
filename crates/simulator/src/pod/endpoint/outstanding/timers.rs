//! The columns of the table of outstanding transactions that only fault handling uses: the response timers.

use std::collections::VecDeque;

use flitwise_base::transaction::{EndpointId, Op};
use flitwise_base::units::Time;

/// The queue of deadlines is compacted once it has this many more stale entries than live ones.
const MAX_SURPLUS_STALE_ENTRIES: usize = 64;

/// A request that has been given to its stack, and whose response is awaited.
#[derive(Clone, Copy)]
pub struct SentRequest {
    /// The request's slot in the table.
    pub slot: u16,
    /// The tag that the fabric knows the request by.
    pub wire_tag: u16,
    pub target: EndpointId,
    pub op: Op,
    /// The state of the posted writes that the request confirms.
    pub confirms: PostedWrites,
    pub deadline: Time,
}

/// The state of the posted writes that one request confirms, or that the next request on a path will confirm.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum PostedWrites {
    #[default]
    None,
    Sent,
    /// One of the writes may have been lost, so the request that confirms them must fail.
    InDoubt,
}

/// The response timers of one stack's transactions.
///
/// Every request has the same time-out, so deadlines expire in the order in which they were set, and a FIFO finds the
/// next one without a search. A timer that stops leaves its entry in the FIFO. The slot's generation, which counts
/// the timers that have stopped in that slot, shows such an entry to be stale.
#[derive(Default)]
pub struct ResponseTimers {
    /// The timer of each slot.
    timers: Vec<Timer>,
    /// The timers in order of their deadlines. The first entry is never stale.
    queue: VecDeque<QueueEntry>,
    running: usize,
}

#[derive(Clone, Copy, Default)]
struct Timer {
    generation: u32,
    /// The request that the timer runs for, if it is running.
    request: Option<SentRequest>,
}

#[derive(Clone, Copy)]
struct QueueEntry {
    slot: u16,
    generation: u32,
}

impl QueueEntry {
    fn is_stale(self, timers: &[Timer]) -> bool {
        timers[usize::from(self.slot)].generation != self.generation
    }
}

impl ResponseTimers {
    /// The number of requests whose responses are awaited.
    pub fn running(&self) -> usize {
        self.running
    }

    pub fn is_running(&self, slot: u16) -> bool {
        self.timers.get(usize::from(slot)).is_some_and(|timer| timer.request.is_some())
    }

    /// The earliest deadline of the timers that are running.
    pub fn next_deadline(&self) -> Time {
        self.oldest().map_or(Time::NEVER, |request| request.deadline)
    }

    /// Starts the timer of a request, whose deadline must be no earlier than that of any request before it.
    pub fn start(&mut self, request: SentRequest) {
        debug_assert!(!self.is_running(request.slot), "a slot has two requests in the fabric");
        debug_assert!(self.oldest().is_none_or(|oldest| oldest.deadline <= request.deadline));
        // A request that is never answered stays at the front while stale entries pile up behind it.
        if self.queue.len() >= 2 * self.running + MAX_SURPLUS_STALE_ENTRIES {
            self.queue.retain(|entry| !entry.is_stale(&self.timers));
        }
        let index = usize::from(request.slot);
        if index >= self.timers.len() {
            self.timers.resize(index + 1, Timer::default());
        }
        let timer = &mut self.timers[index];
        timer.request = Some(request);
        self.queue.push_back(QueueEntry { slot: request.slot, generation: timer.generation });
        self.running += 1;
    }

    /// Stops the timer of `slot`, which must be running, and returns its request.
    pub fn stop(&mut self, slot: u16) -> SentRequest {
        let timer = &mut self.timers[usize::from(slot)];
        let request = timer.request.take().expect("only a running timer is stopped");
        timer.generation = timer.generation.wrapping_add(1);
        self.running -= 1;
        while self.queue.front().is_some_and(|entry| entry.is_stale(&self.timers)) {
            self.queue.pop_front();
        }
        request
    }

    /// Stops the timers whose deadlines have come, and returns their requests.
    pub fn stop_expired(&mut self, now: Time) -> Vec<SentRequest> {
        let mut expired = Vec::new();
        while let Some(request) = self.oldest().filter(|request| request.deadline <= now) {
            expired.push(self.stop(request.slot));
        }
        expired
    }

    /// Stops the timers of the requests to some targets, and returns those requests.
    pub fn stop_for(&mut self, is_affected: &dyn Fn(EndpointId) -> bool) -> Vec<SentRequest> {
        let requests = self.timers.iter().filter_map(|timer| timer.request);
        let stopped: Vec<SentRequest> = requests.filter(|request| is_affected(request.target)).collect();
        for request in &stopped {
            self.stop(request.slot);
        }
        stopped
    }

    /// Puts in doubt the posted writes that the requests to some targets confirm.
    pub fn doubt_posted_writes(&mut self, is_affected: &dyn Fn(EndpointId) -> bool) {
        for request in self.timers.iter_mut().filter_map(|timer| timer.request.as_mut()) {
            if request.confirms == PostedWrites::Sent && is_affected(request.target) {
                request.confirms = PostedWrites::InDoubt;
            }
        }
    }

    fn oldest(&self) -> Option<SentRequest> {
        self.timers[usize::from(self.queue.front()?.slot)].request
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn request(slot: u16, deadline: u64) -> SentRequest {
        let confirms = PostedWrites::None;
        SentRequest { slot, wire_tag: slot, target: 1, op: Op::Read, confirms, deadline: Time(deadline) }
    }

    fn expired_slots(timers: &mut ResponseTimers, now: u64) -> Vec<u16> {
        timers.stop_expired(Time(now)).iter().map(|request| request.slot).collect()
    }

    #[test]
    fn a_slot_that_is_used_again_does_not_inherit_the_earlier_deadline() {
        let mut timers = ResponseTimers::default();
        timers.start(request(0, 10));
        timers.start(request(1, 20));
        timers.start(request(2, 30));
        timers.stop(1);
        timers.start(request(1, 40));
        assert_eq!(expired_slots(&mut timers, 30), [0, 2]);
        assert_eq!(timers.next_deadline(), Time(40));
        assert_eq!(expired_slots(&mut timers, 40), [1]);
        assert_eq!(timers.next_deadline(), Time::NEVER);
    }

    #[test]
    fn a_request_that_is_never_answered_does_not_make_the_queue_grow() {
        let mut timers = ResponseTimers::default();
        timers.start(request(0, 0));
        for deadline in 1..10_000 {
            timers.start(request(1, deadline));
            timers.stop(1);
            assert!(timers.queue.len() <= 2 + MAX_SURPLUS_STALE_ENTRIES);
        }
        assert_eq!(expired_slots(&mut timers, 10_000), [0]);
    }
}
