//! Events by time. In a collective thousands fall on one instant, and they share one entry.

use std::collections::BTreeMap;

use flitwise_base::units::Time;

/// Instants that are remembered, so that most events need no search.
const RECENT: usize = 8;

pub struct Agenda<E> {
    /// The list of each instant.
    instants: BTreeMap<Time, usize>,
    lists: Vec<Vec<E>>,
    spare: Vec<usize>,
    recent: [(Time, usize); RECENT],
    oldest: usize,
}

impl<E> Agenda<E> {
    pub fn new() -> Self {
        let (instants, lists, spare, oldest) = Default::default();
        Self { instants, lists, spare, recent: [(Time::NEVER, 0); RECENT], oldest }
    }

    /// An event that is never due is dropped.
    #[inline]
    pub fn push(&mut self, at: Time, event: E) {
        if at == Time::NEVER {
            return;
        }
        let list = self.recent.iter().find(|(time, _)| *time == at).map(|&(_, list)| list);
        let list = list.unwrap_or_else(|| self.open(at));
        self.lists[list].push(event);
    }

    fn open(&mut self, at: Time) -> usize {
        let list = *self.instants.entry(at).or_insert_with(|| {
            self.spare.pop().unwrap_or_else(|| {
                self.lists.push(Vec::new());
                self.lists.len() - 1
            })
        });
        self.recent[self.oldest] = (at, list);
        self.oldest = (self.oldest + 1) % RECENT;
        list
    }

    pub fn next(&self) -> Time {
        self.instants.first_key_value().map_or(Time::NEVER, |(&time, _)| time)
    }

    /// Moves the events of the next instant into `events`, which must be empty, in the order in which they came.
    pub fn pop(&mut self, events: &mut Vec<E>) {
        let Some((at, list)) = self.instants.pop_first() else { return };
        self.recent.iter_mut().filter(|(time, _)| *time == at).for_each(|(time, _)| *time = Time::NEVER);
        std::mem::swap(events, &mut self.lists[list]);
        // Any instant may get the list next, and most have few events.
        if self.spare.len() > 2 * RECENT {
            self.lists[list] = Vec::new();
        }
        self.spare.push(list);
    }
}
