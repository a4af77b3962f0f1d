//! The loop that moves all workers from window to window.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use flitwise_base::units::{Picos, Time};

use super::component::{Address, Component, Progress};
use super::exchange::{Status, SyncPoint};
use super::worker::Worker;

/// The longest window. A longer one would gain nothing.
pub const MAX_WINDOW: Picos = Picos::from_micros(1);

/// Runs a set of components on one or more threads.
///
/// Call [`run_until`](Self::run_until) any number of times, with times that do not decrease. Between two calls, the
/// components can be read, changed and woken. A call may stop in the middle of a window, which the next call then
/// completes, so the windows fall in the same places however a run is cut into calls.
pub struct Scheduler<C: Component> {
    workers: Vec<Worker<C>>,
    components_per_thread: usize,
    window_length: Picos,
    /// The latest window that has been started.
    window: Range<Time>,
    /// Ends a run within one window once it is true.
    pub halt: Arc<AtomicBool>,
}

impl<C: Component> Scheduler<C> {
    /// Gives each thread `components_per_thread` consecutive components, and a tally from `new_tally`. No message may
    /// take less than `window_length`.
    pub fn new(
        components: Vec<(C, C::Inbox)>,
        components_per_thread: usize,
        window_length: Picos,
        new_tally: impl Fn() -> C::Tally,
    ) -> Self {
        assert!(window_length > Picos(0), "components that talk without delay cannot run apart");
        let count = components.len().div_ceil(components_per_thread);
        let mut components = components.into_iter();
        let new_worker = |index| {
            let members = components.by_ref().take(components_per_thread);
            Worker::new(index, count, components_per_thread, members, new_tally())
        };
        Self {
            workers: (0..count).map(new_worker).collect(),
            components_per_thread,
            window_length,
            window: Time::ZERO..Time::ZERO,
            halt: Arc::default(),
        }
    }

    /// Shortens the windows to at most `max_length`, and at least one picosecond.
    pub fn limit_window(&mut self, max_length: Picos) {
        self.window_length = self.window_length.min(max_length.max(Picos(1)));
    }

    /// Returns the end of the latest window that has been started.
    pub fn window_end(&self) -> Time {
        self.window.end
    }

    /// Does all work up to and including the instant `last`, which may be `Time::NEVER`.
    ///
    /// The run stops earlier if nothing is scheduled, if it is halted, or if `should_start` refuses a new window, given
    /// the progress so far and the window's start. `observe` sees the same progress, on the calling thread.
    pub fn run_until(
        &mut self,
        last: Time,
        should_start: impl Fn(&Progress, Time) -> bool + Sync,
        observe: &mut dyn FnMut(&Progress),
    ) {
        let Self { workers, window_length, window: first_window, halt, .. } = self;
        let sync_point = SyncPoint::new(workers.len());
        // Every worker sees the same status after each window, and so takes the same decisions.
        let worker_loop = |worker: &mut Worker<C>, observe: &mut dyn FnMut(&Progress)| {
            let _guard = sync_point.barrier.abandon_on_panic();
            let mut window = first_window.clone();
            for round in 0.. {
                let Some(status) = sync_point.exchange(round, worker, halt.load(Ordering::Relaxed)) else { break };
                observe(&status.progress);
                let Some(next) = next_event(&status, &window, &should_start).filter(|&next| next <= last) else {
                    break;
                };
                if next >= window.end {
                    window = next..next + *window_length;
                }
                worker.advance(window.start, window.end.min(last + Picos(1)));
            }
            window
        };
        let Some((first, others)) = workers.split_first_mut() else { return };
        self.window = std::thread::scope(|scope| {
            // Starting a thread can panic too.
            let _guard = sync_point.barrier.abandon_on_panic();
            for worker in others {
                scope.spawn(|| worker_loop(worker, &mut |_| {}));
            }
            worker_loop(first, observe)
        });
    }

    /// Returns the first instant that `run_until` would handle with this `should_start`, if there is one.
    pub fn next_event(&mut self, should_start: impl Fn(&Progress, Time) -> bool) -> Option<Time> {
        let is_halted = self.halt.load(Ordering::Relaxed);
        let mut status = Status::default();
        for worker in &mut self.workers {
            status.merge(&Status::of(worker, is_halted));
        }
        next_event(&status, &self.window, &should_start)
    }

    /// Lets `prepare` give a component new work, and runs that component at `at`. That must not be earlier than the
    /// last instant that has been run.
    pub fn wake(&mut self, address: Address, at: Time, prepare: impl FnOnce(&mut C, &mut Progress)) {
        debug_assert!(at >= self.window.start, "a component cannot be woken in the past");
        self.workers[address as usize / self.components_per_thread].wake(address, at, prepare);
    }

    /// Returns the components in the order of their addresses.
    pub fn components(&mut self) -> impl Iterator<Item = &mut C> {
        self.workers.iter_mut().flat_map(|worker| &mut worker.components)
    }

    /// Returns the tally of each thread.
    pub fn tallies(&self) -> impl Iterator<Item = &C::Tally> {
        self.workers.iter().map(|worker| &worker.tally)
    }
}

/// Returns the next instant to run, unless the run must stop. A window that has been started is always completed.
fn next_event(status: &Status, window: &Range<Time>, should_start: &impl Fn(&Progress, Time) -> bool) -> Option<Time> {
    let next = status.next_deadline;
    if next == Time::NEVER || status.is_halted {
        return None;
    }
    (next < window.end || should_start(&status.progress, next)).then_some(next)
}
