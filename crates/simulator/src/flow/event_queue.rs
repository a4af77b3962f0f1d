//! Events in the order of time.
//!
//! The events of one instant come in the order of their *ranks*. A rank says how many like things a node has done
//! before, and not which node that is. So nodes that do the same things break their ties in the same way, and stay in
//! step, whether all of them are simulated or only one.

use std::collections::VecDeque;

use flitwise_base::units::Time;

/// The most events for which an empty bucket keeps its memory.
const MAX_KEPT_EVENTS: usize = 1 << 18;

/// A bucket with up to this many events is sorted, and not divided further.
const MAX_SORTED_EVENTS: usize = 64;

/// A radix heap, with the next few events in a sorted list. No event may be scheduled before the latest one that has
/// been taken.
///
/// A later event is kept in the bucket of the highest bit in which its time differs from the end of that list. It moves
/// to a lower bucket a few times at most, and only by being appended to a list. That is far quicker than a binary heap
/// of the hundreds of thousands of events that a large pod has.
pub struct EventQueue<E> {
    /// The time of the latest event that has been taken.
    now: Time,
    /// All the events up to the time `sorted_until`, in order.
    sorted: VecDeque<(Time, u32, E)>,
    sorted_until: Time,
    buckets: [Vec<(Time, u32, E)>; u64::BITS as usize],
    /// The earliest time in each bucket.
    earliest: [Time; u64::BITS as usize],
    /// A bit for each bucket that has events.
    occupied: u64,
}

impl<E> EventQueue<E> {
    pub fn new() -> Self {
        Self {
            now: Time::ZERO,
            sorted: VecDeque::new(),
            sorted_until: Time::ZERO,
            buckets: std::array::from_fn(|_| Vec::new()),
            earliest: [Time::NEVER; u64::BITS as usize],
            occupied: 0,
        }
    }

    /// Schedules an event. One that is due at `Time::NEVER` is dropped, and one that is due at the present instant
    /// comes after all the others.
    #[inline]
    pub fn push(&mut self, at: Time, rank: u32, event: E) {
        debug_assert!(at >= self.now, "an event is scheduled in the past");
        if at <= self.sorted_until {
            let rank = if at == self.now { u32::MAX } else { rank };
            let position = self.sorted.partition_point(|&(time, other_rank, _)| (time, other_rank) <= (at, rank));
            self.sorted.insert(position, (at, rank, event));
        } else if at != Time::NEVER {
            self.push_to_bucket(at, rank, event);
        }
    }

    #[inline]
    fn push_to_bucket(&mut self, at: Time, rank: u32, event: E) {
        let bucket = (at.0 ^ self.sorted_until.0).ilog2() as usize;
        self.buckets[bucket].push((at, rank, event));
        self.earliest[bucket] = self.earliest[bucket].min(at);
        self.occupied |= 1 << bucket;
    }

    /// Returns the earliest instant that has events, or `Time::NEVER`.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        match self.sorted.front() {
            Some(&(at, ..)) => at,
            None => self.earliest.get(self.occupied.trailing_zeros() as usize).copied().unwrap_or(Time::NEVER),
        }
    }

    /// Returns the event that is so many places after the next, if that is known yet. It serves to prefetch memory.
    #[inline]
    pub fn peek(&self, places: usize) -> Option<&E> {
        self.sorted.get(places).map(|(_, _, event)| event)
    }

    /// Takes the next event, if it is due at `now`. None may be due earlier.
    #[inline]
    pub fn pop_at(&mut self, now: Time) -> Option<E> {
        if self.next_deadline() != now {
            return None;
        }
        self.now = now;
        if self.sorted.is_empty() {
            self.sort_next_events();
        }
        self.sorted.pop_front().map(|(_, _, event)| event)
    }

    /// Fills the sorted list from the lowest bucket.
    fn sort_next_events(&mut self) {
        let bucket = self.occupied.trailing_zeros() as usize;
        self.occupied &= !(1 << bucket);
        self.sorted_until = std::mem::replace(&mut self.earliest[bucket], Time::NEVER);
        let mut events = std::mem::take(&mut self.buckets[bucket]);
        if events.len() <= MAX_SORTED_EVENTS {
            self.sorted_until = events.iter().map(|&(at, ..)| at).fold(self.sorted_until, Time::max);
        }
        for (at, rank, event) in events.drain(..) {
            if at <= self.sorted_until {
                self.sorted.push_back((at, rank, event));
            } else {
                self.push_to_bucket(at, rank, event);
            }
        }
        self.sorted.make_contiguous().sort_by_key(|&(at, rank, _)| (at, rank));
        // Each bucket is in turn the one that fills, so memory that they all kept would add up.
        events.shrink_to(MAX_KEPT_EVENTS);
        self.buckets[bucket] = events;
    }
}

#[cfg(test)]
mod tests {
    use flitwise_base::support::Rng;

    use super::*;

    #[test]
    fn events_come_out_as_a_stable_sort_by_time_and_rank_would_order_them() {
        let mut rng = Rng::new(1, &[]);
        let mut queue = EventQueue::new();
        let mut scheduled = Vec::new();
        let mut taken = Vec::new();
        let mut now = Time::ZERO;
        for round in 0..3000 {
            for _ in 0..if round < 2000 { rng.below(3) } else { 0 } {
                let bits = rng.below(12);
                let at = Time(now.0 + 1 + rng.below(1 << bits));
                let event = (rng.below(3) as u32, scheduled.len());
                queue.push(at, event.0, event);
                scheduled.push((at, event));
            }
            if queue.next_deadline() != Time::NEVER {
                now = queue.next_deadline();
                taken.push((now, queue.pop_at(now).unwrap()));
            }
        }
        scheduled.sort();
        assert_eq!(taken, scheduled);
    }
}
