//! How an originator carries out fences, and operations that must follow the one before them. The rules for what a
//! fence waits for are in [`crate::ordering`].

use std::collections::BTreeMap;

use super::Originator;
use super::stream::Pending;
use crate::ordering::{FenceTracker, Tracked};
use crate::pod::Phase;
use flitwise_base::transaction::{Engine, Issue, Status};
use flitwise_base::units::Time;

/// The ordering state of one stream. Operations are named by their numbers in the originator's pool.
#[derive(Default)]
pub struct Books {
    /// Whether a fence has been taken from the driver and has not completed. The driver is not polled meanwhile.
    pub fenced: bool,
    /// That fence, once all the operations before it in the stream's queue have been issued.
    waiting_fence: Option<u32>,
    tracker: FenceTracker,
    /// The operation that was taken from the driver last, while it is outstanding.
    latest: Option<u32>,
    /// Maps an operation to the one that must not be issued until it has completed.
    followers: BTreeMap<u32, u32>,
}

fn tracked(pending: &Pending) -> Tracked {
    Tracked { op: pending.op, engine: pending.engine, is_unordered: pending.loose }
}

impl Originator {
    /// Starts to track a new operation of a driver that has fences. The operation is queued for issue, unless it
    /// `follows` an operation that it could overtake.
    pub(super) fn admit_in_order(&mut self, now: Time, number: u32, follows: bool) {
        let Pending { op, engine, target, stream: index, .. } = self.operations[number];
        let stream = &mut self.streams[usize::from(index)];
        if op.is_fence() {
            stream.books.fenced = true;
            stream.push(number);
            return;
        }
        let order = self.paths.order_to(target, &self.routes[engine as usize].segmentation);
        let operation = Tracked::new(op, engine, order);
        self.operations[number].loose = operation.is_unordered;
        stream.books.tracker.add(operation);

        let previous = stream.books.latest.replace(number);
        if let Some(leader) = previous.filter(|&previous| follows && self.operations[previous].loose) {
            stream.books.followers.insert(leader, number);
            return;
        }
        if engine == Engine::Copy && stream.capabilities.issue == Issue::Queued {
            let copy_queue = self.streams.last_mut().expect("the last stream is the copy engine's queue");
            copy_queue.push(number);
        } else {
            stream.push(number);
        }
        self.wake = now;
    }

    /// Handles a fence that has reached the head of its stream's queue. Posted writes are flushed if the fence has to
    /// wait, or if it is its driver's last operation.
    #[cold]
    pub(super) fn start_fence(&mut self, now: Time, number: u32, phases: &mut [Phase]) {
        let fence = &mut self.operations[number];
        fence.due = fence.due.min(now);
        fence.untimed = true;
        let phase = &mut phases[usize::from(fence.phase)];
        phase.start = phase.start.min(fence.due);
        self.wake = now;

        let stream = &mut self.streams[usize::from(fence.stream)];
        stream.advance(true);
        let may_complete = stream.books.tracker.allows(fence.op, fence.engine);
        if !may_complete || stream.driver.exhausted() {
            self.flushes.extend(self.tags.flush_unfenced());
        }
        if may_complete {
            self.finish(now, number, phases);
        } else {
            stream.books.waiting_fence = Some(number);
        }
    }

    /// Stops tracking an operation that has completed, and releases the follower or the fence that waited for it.
    #[inline(never)]
    pub(super) fn finish_in_order(&mut self, now: Time, number: u32, phases: &mut [Phase]) {
        let pending = self.operations[number];
        let index = usize::from(pending.stream);
        let books = &mut self.streams[index].books;
        if pending.op.is_fence() {
            books.fenced = false;
            return;
        }
        books.tracker.remove(tracked(&pending));
        if books.latest == Some(number) {
            books.latest = None;
        }
        if let Some(follower) = books.followers.remove(&number) {
            self.release_follower(now, follower, pending.status, phases);
        }

        let books = &mut self.streams[index].books;
        if let Some(fence) = books.waiting_fence
            && books.tracker.allows(self.operations[fence].op, self.operations[fence].engine)
        {
            books.waiting_fence = None;
            self.finish(now, fence, phases);
        }
    }

    /// Issues a follower next if its leader has succeeded. Otherwise the follower fails with its leader's status.
    fn release_follower(&mut self, now: Time, number: u32, leader_status: Status, phases: &mut [Phase]) {
        let follower = &mut self.operations[number];
        if leader_status != Status::Okay {
            follower.status = leader_status;
            self.finish(now, number, phases);
            return;
        }
        // The cores issue it, so that it does not wait behind later copies.
        let stream = &mut self.streams[usize::from(follower.stream)];
        stream.books.tracker.remove(tracked(follower));
        follower.engine = Engine::Cores;
        stream.books.tracker.add(tracked(follower));
        stream.push_front(number);
    }
}
