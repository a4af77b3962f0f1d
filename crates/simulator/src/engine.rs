//! Runs components a window at a time. It knows no protocol.
//!
//! Every message takes at least one window to arrive, so within a window a component cannot hear
//! from another and runs alone, on its own small state. Messages are read in the order of (time,
//! sender), so neither the length of the window nor the number of threads changes a result.

mod barrier;
mod channel;
#[cfg(test)]
mod tests;
mod worker;

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use barrier::Barrier;
pub use channel::Channel;
pub use worker::Window;
use worker::{Envelope, Worker};

use flitwise_base::units::{Picos, Time};

/// A component's place in the list given to [`Engine::new`].
pub type Address = u32;

/// A component's incoming channels.
pub trait Inbox: Send {
    type Message: Send;

    fn accept(&mut self, at: Time, from: Address, message: Self::Message);
}

pub trait Component: Send + Sized {
    type Inbox: Inbox;
    /// Statistics shared by the components of one thread. Merging them must not depend on order.
    type Tally: Send;

    /// Does everything due before `window.end`, and says when there is more to do, counting what is
    /// left in the inbox.
    fn advance(&mut self, inbox: &mut Self::Inbox, window: &mut Window<Self>) -> Time;
}

/// What components tell the caller of [`Engine::run`] while it runs.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    /// Components that have finished.
    pub finished: u64,
    /// Work done, in the caller's unit.
    pub work: u64,
    /// The latest instant at which work was done or is planned.
    pub horizon: Time,
}

pub struct Engine<C: Component> {
    workers: Vec<Worker<C>>,
    window: Picos,
    /// Ends a run within a window once it is true.
    pub halt: Arc<AtomicBool>,
}

/// What one worker publishes at the end of a window.
struct Bulletin<M> {
    next: Time,
    /// Workers could see the flag change at different windows, so they go by what any has published.
    halts: bool,
    progress: Progress,
    /// By receiving worker.
    mail: Vec<Vec<Envelope<M>>>,
}

/// Where workers meet. Bulletins alternate between two boards, so one barrier a window is enough.
struct Meeting<M> {
    boards: [Vec<Mutex<Bulletin<M>>>; 2],
    barrier: Barrier,
    window: Picos,
    halt: Arc<AtomicBool>,
}

impl<C: Component> Engine<C> {
    /// Each thread takes `share` consecutive components. No message may take less than `window`.
    pub fn new(components: Vec<(C, C::Inbox)>, share: usize, window: Picos, tally: impl Fn() -> C::Tally) -> Self {
        assert!(window > Picos(0), "components that talk without delay cannot run apart");
        let count = components.len().div_ceil(share);
        let mut components = components.into_iter();
        let worker = |index| Worker::new(index, count, share, components.by_ref().take(share), tally());
        Self { workers: (0..count).map(worker).collect(), window, halt: Arc::default() }
    }

    /// Runs until nothing is scheduled, or until `go_on`, asked before each window with its start,
    /// says no. `observe` sees the same progress, on the calling thread. Gives the end of the last window.
    pub fn run(&mut self, go_on: impl Fn(&Progress, Time) -> bool + Sync, observe: &mut dyn FnMut(&Progress)) -> Time {
        let count = self.workers.len();
        let bulletin = |_| {
            let mail = (0..count).map(|_| Vec::new()).collect();
            Mutex::new(Bulletin { next: Time::NEVER, halts: false, progress: Progress::default(), mail })
        };
        let boards = [(); 2].map(|()| (0..count).map(bulletin).collect());
        let meeting =
            Meeting { boards, barrier: Barrier::new(count), window: self.window, halt: Arc::clone(&self.halt) };
        let Some((first, others)) = self.workers.split_first_mut() else { return Time::ZERO };
        std::thread::scope(|scope| {
            let _guard = meeting.barrier.abandon_on_panic();
            for worker in others {
                scope.spawn(|| meeting.attend(worker, &go_on, &mut |_| {}));
            }
            meeting.attend(first, &go_on, observe)
        })
    }

    pub fn components(&mut self) -> impl Iterator<Item = &mut C> {
        self.workers.iter_mut().flat_map(|worker| &mut worker.components)
    }

    pub fn tallies(&self) -> impl Iterator<Item = &C::Tally> {
        self.workers.iter().map(|worker| &worker.tally)
    }
}

impl<M> Meeting<M> {
    fn attend<C: Component<Inbox: Inbox<Message = M>>>(
        &self,
        worker: &mut Worker<C>,
        go_on: &impl Fn(&Progress, Time) -> bool,
        observe: &mut dyn FnMut(&Progress),
    ) -> Time {
        let mut reached = Time::ZERO;
        let _guard = self.barrier.abandon_on_panic();
        for board in self.boards.iter().cycle() {
            {
                let mut own = lock(&board[worker.index]);
                (own.next, own.halts) = (worker.next(), self.halt.load(Ordering::Relaxed));
                own.progress = worker.progress;
                std::mem::swap(&mut own.mail, &mut worker.outbox);
            }
            if !self.barrier.wait() {
                break;
            }
            let (mut next, mut halts, mut progress) = (Time::NEVER, false, Progress::default());
            for bulletin in board {
                let mut bulletin = lock(bulletin);
                (next, halts) = (next.min(bulletin.next), halts | bulletin.halts);
                progress.finished += bulletin.progress.finished;
                progress.work += bulletin.progress.work;
                progress.horizon = progress.horizon.max(bulletin.progress.horizon);
                worker.collect(&mut bulletin.mail[worker.index]);
            }
            observe(&progress);
            if next == Time::NEVER || halts || !go_on(&progress, next) {
                break;
            }
            reached = next + self.window;
            worker.advance(next, reached);
        }
        reached
    }
}

/// A worker's panic reaches the caller through the thread scope, so a poisoned lock is no news.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
