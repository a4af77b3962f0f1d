//! A fixed delay, such as that of the die-to-die link between a compute die and an IO die.

use std::collections::VecDeque;

use flitwise_base::units::{Picos, Time};

/// Delays every item by the same time, and has no limit on its bandwidth.
pub struct DelayLine<T> {
    delay: Picos,
    /// The items on their way, each with the time at which it arrives.
    items: VecDeque<(Time, T)>,
}

impl<T> DelayLine<T> {
    pub fn new(delay: Picos) -> Self {
        Self { delay, items: VecDeque::new() }
    }

    pub fn delay(&self) -> Picos {
        self.delay
    }

    pub fn push(&mut self, now: Time, item: T) {
        self.items.push_back((now + self.delay, item));
    }

    /// Returns the time when the next item arrives.
    pub fn next_deadline(&self) -> Time {
        self.items.front().map_or(Time::NEVER, |&(arrives, _)| arrives)
    }

    /// Removes the next item, if it has arrived.
    pub fn pop_due(&mut self, now: Time) -> Option<T> {
        self.items.pop_front_if(|(arrives, _)| *arrives <= now).map(|(_, item)| item)
    }
}
