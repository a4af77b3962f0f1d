//! How an originator carries out fences, and operations that must follow the one before them. The rules for what a
//! fence waits for are in [`crate::ordering`].

use flitwise_base::transaction::{Engine, IssueMode, Status};
use flitwise_base::units::Time;

use super::stream::OpenOperation;
use super::{Observer, Originator};
use crate::ordering::Tracked;
use crate::pod::observe::statistics::Phase;

fn tracked(operation: &OpenOperation) -> Tracked {
    Tracked { op: operation.op, engine: operation.engine, is_unordered: operation.is_unordered }
}

impl Originator {
    /// Starts to track a new operation of a driver that has fences. The operation is queued for issue, unless it
    /// `follows` an operation that it could overtake.
    pub(super) fn admit_in_order(&mut self, now: Time, number: u32, follows: bool) {
        let OpenOperation { op, engine, target, stream: index, .. } = self.operations[number];
        let stream = &mut self.streams[usize::from(index)];
        if op.is_fence() {
            stream.ordering.fenced = true;
            stream.push(number);
            return;
        }
        let order = self.paths.order_to(target, &self.routes[engine as usize].segmentation);
        let operation = Tracked::new(op, engine, order);
        self.operations[number].is_unordered = operation.is_unordered;
        stream.ordering.tracker.add(operation);

        let previous = stream.ordering.latest.replace(number);
        if let Some(leader) = previous.filter(|&previous| follows && self.operations[previous].is_unordered) {
            stream.ordering.followers.insert(leader, number);
            return;
        }
        if engine == Engine::Copy && stream.capabilities.issue == IssueMode::Queued {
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
    pub(super) fn start_fence(&mut self, now: Time, number: u32, phases: &mut [Phase], observer: &mut Observer) {
        let fence = &mut self.operations[number];
        fence.due = fence.due.min(now);
        fence.is_untimed = true;
        let phase = &mut phases[usize::from(fence.phase)];
        phase.start = phase.start.min(fence.due);
        self.wake = now;

        let stream = &mut self.streams[usize::from(fence.stream)];
        stream.advance(true);
        let may_complete = stream.ordering.tracker.allows(fence.op, fence.engine);
        if !may_complete || stream.driver.is_exhausted() {
            self.flushes.extend(self.outstanding.flush_for_fence());
        }
        if may_complete {
            self.finish(now, number, phases, observer);
        } else {
            stream.ordering.waiting_fence = Some(number);
        }
    }

    /// Stops tracking an operation that has completed, and releases the follower or the fence that waited for it.
    #[inline(never)]
    pub(super) fn finish_in_order(&mut self, now: Time, number: u32, phases: &mut [Phase], observer: &mut Observer) {
        let operation = self.operations[number];
        let index = usize::from(operation.stream);
        let ordering = &mut self.streams[index].ordering;
        if operation.op.is_fence() {
            ordering.fenced = false;
            return;
        }
        ordering.tracker.remove(tracked(&operation));
        if ordering.latest == Some(number) {
            ordering.latest = None;
        }
        if let Some(follower) = ordering.followers.remove(&number) {
            self.release_follower(now, follower, operation.status, phases, observer);
        }

        let ordering = &mut self.streams[index].ordering;
        if let Some(fence) = ordering.waiting_fence
            && ordering.tracker.allows(self.operations[fence].op, self.operations[fence].engine)
        {
            ordering.waiting_fence = None;
            self.finish(now, fence, phases, observer);
        }
    }

    /// Issues a follower next if its leader has succeeded. Otherwise the follower fails with its leader's status.
    fn release_follower(
        &mut self,
        now: Time,
        number: u32,
        leader_status: Status,
        phases: &mut [Phase],
        observer: &mut Observer,
    ) {
        let follower = &mut self.operations[number];
        if leader_status != Status::Okay {
            follower.status = leader_status;
            self.finish(now, number, phases, observer);
            return;
        }
        // The cores issue it, so that it does not wait behind later copies.
        let stream = &mut self.streams[usize::from(follower.stream)];
        stream.ordering.tracker.remove(tracked(follower));
        follower.engine = Engine::Cores;
        stream.ordering.tracker.add(tracked(follower));
        stream.push_front(number);
    }
}
