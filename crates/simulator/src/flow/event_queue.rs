//! Events in the order of time. In a collective thousands of events fall on one instant, and they share one entry.

use std::collections::BTreeMap;

use flitwise_base::units::Time;

/// The number of recently used instants that are cached, so that most events need no search.
const CACHED_INSTANTS: usize = 8;
/// Beyond this many free lists, a list gives its memory back when it becomes free.
const MAX_LISTS_WITH_CAPACITY: usize = 2 * CACHED_INSTANTS;

pub struct EventQueue<E> {
    /// Maps each instant that has events to the index of its list.
    instants: BTreeMap<Time, usize>,
    lists: Vec<Vec<E>>,
    free_lists: Vec<usize>,
    /// Copies of some entries of `instants`. An unused one has `Time::NEVER`.
    cache: [(Time, usize); CACHED_INSTANTS],
    /// The entry of `cache` that is replaced next.
    oldest_cached: usize,
}

impl<E> EventQueue<E> {
    pub fn new() -> Self {
        Self {
            instants: BTreeMap::new(),
            lists: Vec::new(),
            free_lists: Vec::new(),
            cache: [(Time::NEVER, 0); CACHED_INSTANTS],
            oldest_cached: 0,
        }
    }

    /// Schedules an event. One that is due at `Time::NEVER` is dropped.
    #[inline]
    pub fn push(&mut self, at: Time, event: E) {
        if at == Time::NEVER {
            return;
        }
        let list = match self.cache.iter().find(|(time, _)| *time == at) {
            Some(&(_, list)) => list,
            None => self.look_up(at),
        };
        self.lists[list].push(event);
    }

    /// Finds or makes the list of an instant that is not in the cache, and caches it.
    fn look_up(&mut self, at: Time) -> usize {
        let list = *self.instants.entry(at).or_insert_with(|| {
            self.free_lists.pop().unwrap_or_else(|| {
                self.lists.push(Vec::new());
                self.lists.len() - 1
            })
        });
        self.cache[self.oldest_cached] = (at, list);
        self.oldest_cached = (self.oldest_cached + 1) % CACHED_INSTANTS;
        list
    }

    /// Returns the earliest instant that has events, or `Time::NEVER`.
    pub fn next_deadline(&self) -> Time {
        self.instants.first_key_value().map_or(Time::NEVER, |(&time, _)| time)
    }

    /// Moves the events of the earliest instant into `events`, in the order in which they were pushed.
    pub fn pop_instant(&mut self, events: &mut Vec<E>) {
        debug_assert!(events.is_empty());
        let Some((at, list)) = self.instants.pop_first() else { return };
        for (time, _) in &mut self.cache {
            if *time == at {
                *time = Time::NEVER;
            }
        }
        std::mem::swap(events, &mut self.lists[list]);
        // Any instant may get this list next, and most instants have few events.
        if self.free_lists.len() > MAX_LISTS_WITH_CAPACITY {
            self.lists[list] = Vec::new();
        }
        self.free_lists.push(list);
    }
}
