//! Fences, and operations that follow others. Each waits only for what its fabric could reorder.

use std::collections::BTreeMap;

use super::stream::Pending;
use super::{Originator, Route};
use crate::pod::Phase;
use flitwise_base::transaction::{ENGINES, Engine, Issue, Op, Status};
use flitwise_base::units::Time;
use flitwise_protocol::Reach;

/// One stream's operations that are not done.
#[derive(Default)]
pub struct Books {
    /// A fence has been taken from the driver, and is not done.
    pub fenced: bool,
    /// That fence, once all before it in its line have been issued.
    waiting: Option<u32>,
    open: u32,
    /// Those that a fence orders, by engine; and those that a later write of the same engine could pass.
    ordered: [u32; ENGINES],
    loose: u32,
    latest: Option<u32>,
    /// By the operation that each waits for.
    followers: BTreeMap<u32, u32>,
}

/// Writes and copies, but not loads.
fn is_ordered(op: Op, engine: Engine) -> u32 {
    u32::from(op.sends_data() || engine == Engine::Copy)
}

impl Books {
    fn is_drained_for(&self, fence: &Pending) -> bool {
        match fence.op {
            Op::Quiet => self.open == 0,
            _ => self.loose == 0 && self.ordered.iter().sum::<u32>() == self.ordered[fence.engine as usize],
        }
    }
}

impl Originator {
    /// Puts a new operation in the books, and in line unless it must wait for the one before it.
    pub(super) fn admit_in_order(&mut self, now: Time, number: u32, follows: bool) {
        let Pending { op, engine, target, stream, .. } = self.operations.items[number as usize];
        let books = &mut self.streams[usize::from(stream)].books;
        if op.is_fence() {
            books.fenced = true;
            return self.streams[usize::from(stream)].push(number);
        }
        let Route { segmentation, .. } = self.routes[engine as usize];
        let order = segmentation.order.over(self.paths.stacks_to(target), segmentation.spreading);
        let loose = op.sends_data() && order.reach != Reach::All;
        self.operations.items[number as usize].loose = loose;
        (books.open, books.loose) = (books.open + 1, books.loose + u32::from(loose));
        books.ordered[engine as usize] += is_ordered(op, engine);
        let leader = books.latest.replace(number).filter(|_| follows);
        match leader.filter(|&leader| self.operations.items[leader as usize].loose) {
            Some(leader) => _ = books.followers.insert(leader, number),
            None => {
                let (copies, own) = (self.streams.len() - 1, usize::from(stream));
                let queued_copy = engine == Engine::Copy && self.streams[own].capabilities.issue == Issue::Queued;
                self.streams[if queued_copy { copies } else { own }].push(number);
                self.wake = now;
            }
        }
    }

    /// A fence has come to the head of its line. Posted writes are flushed if it must drain them, or is the last.
    #[cold]
    pub(super) fn start_fence(&mut self, now: Time, number: u32, phases: &mut [Phase]) {
        let fence = &mut self.operations.items[number as usize];
        (fence.due, fence.untimed) = (fence.due.min(now), true);
        let (phase, stream) = (&mut phases[usize::from(fence.phase)], &mut self.streams[usize::from(fence.stream)]);
        (phase.start, self.wake) = (phase.start.min(fence.due), now);
        stream.advance(true);
        let drained = stream.books.is_drained_for(fence);
        if !drained || stream.driver.exhausted() {
            self.flushes.extend(self.tags.flush_unfenced());
        }
        match drained {
            true => self.finish(now, number, phases),
            false => stream.books.waiting = Some(number),
        }
    }

    /// Takes an operation that is done off the books, and lets go what waited for it.
    #[inline(never)]
    pub(super) fn finish_in_order(&mut self, now: Time, number: u32, phases: &mut [Phase]) {
        let Pending { op, engine, loose, status, stream: index, .. } = self.operations.items[number as usize];
        let stream = &mut self.streams[usize::from(index)];
        let books = &mut stream.books;
        if op.is_fence() {
            books.fenced = false;
            return;
        }
        (books.open, books.loose) = (books.open - 1, books.loose - u32::from(loose));
        books.ordered[engine as usize] -= is_ordered(op, engine);
        books.latest.take_if(|latest| *latest == number);
        match books.followers.remove(&number) {
            // By the cores, so that it does not wait behind later copies.
            Some(follower) if status == Status::Okay => {
                let pending = &mut self.operations.items[follower as usize];
                books.ordered[std::mem::take(&mut pending.engine) as usize] -= 1;
                books.ordered[pending.engine as usize] += 1;
                stream.push_front(follower);
            }
            Some(follower) => {
                self.operations.items[follower as usize].status = status;
                self.finish(now, follower, phases);
            }
            None => {}
        }
        let books = &mut self.streams[usize::from(index)].books;
        let drained = books.waiting.filter(|&fence| books.is_drained_for(&self.operations.items[fence as usize]));
        if let Some(fence) = drained {
            books.waiting = None;
            self.finish(now, fence, phases);
        }
    }
}
