use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

/// A barrier that spins, because a window often lasts less than the system takes to wake a thread.
pub struct Barrier {
    parties: usize,
    arrived: AtomicUsize,
    abandoned: AtomicBool,
}

/// Releases the other threads if this one panics.
pub struct Guard<'a>(&'a Barrier);

impl Barrier {
    pub fn new(parties: usize) -> Self {
        Self { parties, arrived: AtomicUsize::new(0), abandoned: AtomicBool::new(false) }
    }

    /// Waits for all parties. False if one of them will never come.
    pub fn wait(&self) -> bool {
        let arrival = self.arrived.fetch_add(1, Ordering::AcqRel);
        let all = (arrival / self.parties + 1) * self.parties;
        let mut spins = 0u32;
        while self.arrived.load(Ordering::Acquire) < all {
            if self.abandoned.load(Ordering::Relaxed) {
                return false;
            }
            // With more threads than cores, the awaited thread needs this core.
            if spins < 200 {
                spins += 1;
                std::hint::spin_loop();
            } else {
                std::thread::yield_now();
            }
        }
        true
    }

    pub fn abandon_on_panic(&self) -> Guard<'_> {
        Guard(self)
    }
}

impl Drop for Guard<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.0.abandoned.store(true, Ordering::Relaxed);
        }
    }
}
