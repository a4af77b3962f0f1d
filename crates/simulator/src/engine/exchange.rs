//! How workers exchange their messages and their status between two windows.

use std::sync::{Mutex, MutexGuard, PoisonError};

use flitwise_base::units::Time;

use super::barrier::Barrier;
use super::component::{Component, Envelope, MessageOf, Progress};
use super::worker::Worker;

/// The state of one worker, or of all workers together, between two windows.
#[derive(Clone, Copy)]
pub struct Status {
    pub next_deadline: Time,
    /// Whether the halt flag has been seen. Workers could see it change at different windows, so each goes by what any
    /// of them has reported.
    pub is_halted: bool,
    pub progress: Progress,
}

impl Default for Status {
    fn default() -> Self {
        Self { next_deadline: Time::NEVER, is_halted: false, progress: Progress::default() }
    }
}

impl Status {
    pub fn of<C: Component>(worker: &mut Worker<C>, is_halted: bool) -> Self {
        Self { next_deadline: worker.next_deadline(), is_halted, progress: worker.progress }
    }

    pub fn merge(&mut self, other: &Self) {
        self.next_deadline = self.next_deadline.min(other.next_deadline);
        self.is_halted |= other.is_halted;
        self.progress.merge(&other.progress);
    }
}

/// What one worker publishes at the end of a window.
struct WorkerReport<M> {
    status: Status,
    /// The messages for each worker.
    outboxes: Vec<Vec<Envelope<M>>>,
}

/// The point at which all workers wait for one another after each window.
pub struct SyncPoint<C: Component> {
    /// Two sets of reports, used in turn. A fast worker can then write its next report while a slow one still reads the
    /// last, so one barrier for each window is enough.
    reports: [Vec<Mutex<WorkerReport<MessageOf<C>>>>; 2],
    pub barrier: Barrier,
}

impl<C: Component> SyncPoint<C> {
    pub fn new(workers: usize) -> Self {
        let report = || {
            let outboxes = (0..workers).map(|_| Vec::new()).collect();
            Mutex::new(WorkerReport { status: Status::default(), outboxes })
        };
        let reports = std::array::from_fn(|_| (0..workers).map(|_| report()).collect());
        Self { reports, barrier: Barrier::new(workers) }
    }

    /// Publishes a worker's report, waits for all the others, and delivers their messages to it. `round` counts that
    /// worker's calls. Returns the status of all workers together, or `None` if one of them has panicked.
    pub fn exchange(&self, round: usize, worker: &mut Worker<C>, is_halted: bool) -> Option<Status> {
        let reports = &self.reports[round % 2];
        {
            let mut report = lock(&reports[worker.index]);
            report.status = Status::of(worker, is_halted);
            std::mem::swap(&mut report.outboxes, &mut worker.outboxes);
        }
        if !self.barrier.wait() {
            return None;
        }
        let mut status = Status::default();
        for report in reports {
            let mut report = lock(report);
            status.merge(&report.status);
            worker.deliver(&mut report.outboxes[worker.index]);
        }
        Some(status)
    }
}

/// Ignores poisoning, because a worker's panic reaches the caller through the thread scope anyway.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
