use std::collections::VecDeque;

use super::Address;
use flitwise_base::support::prefetch;
use flitwise_base::units::Time;

/// A time-stamped FIFO. Most channels have one sender and a fixed delay and so are in order already;
/// the others are sorted once a window.
pub struct Channel<T> {
    entries: VecDeque<(Time, Address, T)>,
    /// The earliest of them, and the latest.
    next: Time,
    newest: (Time, Address),
    in_order: bool,
}

impl<T> Default for Channel<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), next: Time::NEVER, newest: (Time::ZERO, 0), in_order: true }
    }
}

impl<T> Channel<T> {
    #[inline(always)]
    pub fn push(&mut self, at: Time, from: Address, item: T) {
        self.next = self.next.min(at);
        if (at, from) < self.newest {
            self.in_order = false;
        } else {
            self.newest = (at, from);
        }
        prefetch::after(self.entries.push_back_mut((at, from, item)));
    }

    /// Must be called between pushing and reading. One sender's messages for one instant keep their order.
    #[inline(always)]
    pub fn settle(&mut self) {
        if !self.in_order {
            self.entries.make_contiguous().sort_by_key(|&(at, from, _)| (at, from));
            self.in_order = true;
        }
    }

    /// The item that has `ahead` others before it.
    #[inline(always)]
    pub fn upcoming(&self, ahead: usize) -> Option<&T> {
        self.entries.get(ahead).map(|entry| &entry.2)
    }

    #[inline(always)]
    pub fn next(&self) -> Time {
        self.next
    }

    #[inline(always)]
    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        if self.next > now {
            return None;
        }
        self.next = self.entries.get(1).inspect(|entry| prefetch::after(*entry)).map_or(Time::NEVER, |entry| entry.0);
        self.entries.pop_front().map(|entry| entry.2)
    }
}
