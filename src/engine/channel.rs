use std::collections::VecDeque;

use super::Address;
use crate::units::Time;

/// A time-stamped FIFO. Most channels have one sender and a fixed delay and so are in order already;
/// the others are sorted once a window.
pub struct Channel<T> {
    entries: VecDeque<(Time, Address, T)>,
    newest: (Time, Address),
    in_order: bool,
}

impl<T> Default for Channel<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), newest: (Time::ZERO, 0), in_order: true }
    }
}

impl<T> Channel<T> {
    #[inline(always)]
    pub fn push(&mut self, at: Time, from: Address, item: T) {
        if (at, from) < self.newest {
            self.in_order = false;
        } else {
            self.newest = (at, from);
        }
        self.entries.push_back((at, from, item));
    }

    /// Must be called between pushing and reading. One sender's messages for one instant keep their order.
    #[inline(always)]
    pub fn settle(&mut self) {
        if !self.in_order {
            self.entries.make_contiguous().sort_by_key(|&(at, from, _)| (at, from));
            self.in_order = true;
        }
    }

    pub fn due_before(&self, end: Time) -> impl Iterator<Item = &T> {
        self.entries.iter().take_while(move |entry| entry.0 < end).map(|entry| &entry.2)
    }

    #[inline(always)]
    pub fn next(&self) -> Time {
        self.entries.front().map_or(Time::NEVER, |entry| entry.0)
    }

    #[inline(always)]
    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        self.entries.pop_front_if(|entry| entry.0 <= now).map(|entry| entry.2)
    }
}
