//! The queue in which a component's messages wait until they are due.

use std::collections::VecDeque;

use flitwise_base::support::prefetch;
use flitwise_base::units::Time;

use super::component::Address;

/// A queue of messages, which are read in the order of (arrival time, sender).
///
/// Call `push` for each message, then `sort`, and then `pop_due`. Most channels have one sender and a fixed delay,
/// and so are in order already. The others are sorted once in each window.
pub struct Channel<T> {
    entries: VecDeque<Entry<T>>,
    /// The earliest arrival among the entries.
    next: Time,
    /// The greatest (arrival time, sender) that has been pushed.
    max_key: (Time, Address),
    is_sorted: bool,
}

struct Entry<T> {
    at: Time,
    from: Address,
    item: T,
}

impl<T> Default for Channel<T> {
    fn default() -> Self {
        Self { entries: VecDeque::new(), next: Time::NEVER, max_key: (Time::ZERO, 0), is_sorted: true }
    }
}

impl<T> Channel<T> {
    #[inline(always)]
    pub fn push(&mut self, at: Time, from: Address, item: T) {
        self.next = self.next.min(at);
        if (at, from) < self.max_key {
            self.is_sorted = false;
        } else {
            self.max_key = (at, from);
        }
        prefetch::after(self.entries.push_back_mut(Entry { at, from, item }));
    }

    /// Sorts the messages if that is needed. One sender's messages for one instant keep their order.
    #[inline(always)]
    pub fn sort(&mut self) {
        if !self.is_sorted {
            self.entries.make_contiguous().sort_by_key(|entry| (entry.at, entry.from));
            self.is_sorted = true;
        }
    }

    /// Returns the message that has `ahead` others before it.
    #[inline(always)]
    pub fn upcoming(&self, ahead: usize) -> Option<&T> {
        self.entries.get(ahead).map(|entry| &entry.item)
    }

    /// Returns when the first message arrives, or `Time::NEVER` if there is none.
    #[inline(always)]
    pub fn next_arrival(&self) -> Time {
        self.next
    }

    /// Takes the first message if it has arrived by `now`.
    #[inline(always)]
    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        if self.next > now {
            return None;
        }
        self.next = match self.entries.get(1) {
            Some(second) => {
                prefetch::after(second);
                second.at
            }
            None => Time::NEVER,
        };
        self.entries.pop_front().map(|entry| entry.item)
    }
}
