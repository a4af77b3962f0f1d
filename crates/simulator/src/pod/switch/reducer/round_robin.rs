//! A queue that serves its requesters in round-robin order.

use std::collections::{BTreeMap, VecDeque};

use crate::engine::Address;

/// Keeps each requester's items in order, and takes one item from each requester in turn.
pub struct RoundRobin<T> {
    /// The items of each requester that has any.
    items: BTreeMap<Address, VecDeque<T>>,
    /// The requesters that have work queued, starting with the one whose turn it is.
    turns: VecDeque<Address>,
}

impl<T> Default for RoundRobin<T> {
    fn default() -> Self {
        Self { items: BTreeMap::new(), turns: VecDeque::new() }
    }
}

impl<T> RoundRobin<T> {
    pub fn push(&mut self, requester: Address, item: T) {
        let items = self.items.entry(requester).or_default();
        if items.is_empty() {
            self.turns.push_back(requester);
        }
        items.push_back(item);
    }

    /// The item that `pop` would return.
    pub fn front(&self) -> Option<&T> {
        self.items.get(self.turns.front()?)?.front()
    }

    pub fn pop(&mut self) -> Option<T> {
        let requester = self.turns.pop_front()?;
        let items = self.items.get_mut(&requester)?;
        let item = items.pop_front();
        if items.is_empty() {
            self.items.remove(&requester);
        } else {
            self.turns.push_back(requester);
        }
        item
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_from_one_requester_does_not_hold_up_the_others() {
        let mut queue = RoundRobin::default();
        for (requester, item) in [(7, "a1"), (7, "a2"), (7, "a3"), (3, "b1"), (3, "b2"), (5, "c1")] {
            queue.push(requester, item);
        }
        assert_eq!(queue.front(), Some(&"a1"));
        let served: Vec<&str> = std::iter::from_fn(|| queue.pop()).collect();
        assert_eq!(served, ["a1", "b1", "c1", "a2", "b2", "a3"]);
    }
}
