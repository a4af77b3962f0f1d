//! A barrier for threads that meet very often.

use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// How often a waiting thread spins before it starts to yield its core.
const MAX_SPINS: u32 = 200;

/// A barrier that spins, because a window often lasts less than the operating system takes to wake a thread.
pub struct Barrier {
    threads: usize,
    /// The number of calls of `wait` so far, over all rounds.
    arrivals: AtomicUsize,
    is_abandoned: AtomicBool,
}

/// Releases the threads that wait at a barrier if the thread that holds this guard panics.
pub struct PanicGuard<'a>(&'a Barrier);

impl Barrier {
    pub fn new(threads: usize) -> Self {
        Self { threads, arrivals: AtomicUsize::new(0), is_abandoned: AtomicBool::new(false) }
    }

    /// Waits for all threads. Returns false if one of them has panicked, and so will never come.
    pub fn wait(&self) -> bool {
        let arrival = self.arrivals.fetch_add(1, Ordering::AcqRel);
        let end_of_round = (arrival / self.threads + 1) * self.threads;
        let mut spins = 0;
        while self.arrivals.load(Ordering::Acquire) < end_of_round {
            if self.is_abandoned.load(Ordering::Relaxed) {
                return false;
            }
            if spins < MAX_SPINS {
                spins += 1;
                std::hint::spin_loop();
            } else {
                // With more threads than cores, the awaited thread needs this core.
                std::thread::yield_now();
            }
        }
        true
    }

    pub fn abandon_on_panic(&self) -> PanicGuard<'_> {
        PanicGuard(self)
    }
}

impl Drop for PanicGuard<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.is_abandoned.store(true, Ordering::Relaxed);
        }
    }
}
