//! Events in the order of time.
//!
//! The events of one instant come in the order of their *ranks*. A rank says how many like things a node has done
//! before, and not which node that is. So nodes that do the same things break their ties in the same way, and stay in
//! step, whether all of them are simulated or only one.

use std::collections::VecDeque;

use flitwise_base::units::Time;

/// The most events for which an empty bucket keeps its memory.
const MAX_KEPT_EVENTS: usize = 1 << 16;

/// A radix heap. No event may be scheduled before the latest one that has been taken.
///
/// An event is kept in the bucket of the highest bit in which its time differs from that latest time. It moves to a
/// lower bucket a few times at most, and only by being appended to a list, which is far quicker than a binary heap of
/// the hundreds of thousands of events that a large pod has.
pub struct EventQueue<E> {
    /// The time of the latest event that has been taken, and the further events at that time.
    now: Time,
    due: VecDeque<(u32, E)>,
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
            due: VecDeque::new(),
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
        if at == self.now {
            self.due.push_back((rank, event));
        } else if at != Time::NEVER {
            let bucket = (at.0 ^ self.now.0).ilog2() as usize;
            self.buckets[bucket].push((at, rank, event));
            self.earliest[bucket] = self.earliest[bucket].min(at);
            self.occupied |= 1 << bucket;
        }
    }

    /// Returns the earliest instant that has events, or `Time::NEVER`.
    #[inline]
    pub fn next_deadline(&self) -> Time {
        if !self.due.is_empty() {
            return self.now;
        }
        self.earliest.get(self.occupied.trailing_zeros() as usize).copied().unwrap_or(Time::NEVER)
    }

    /// Takes the next event, if it is due at `now`. None may be due earlier.
    #[inline]
    pub fn pop_at(&mut self, now: Time) -> Option<E> {
        if self.next_deadline() != now {
            return None;
        }
        if self.due.is_empty() {
            let bucket = self.occupied.trailing_zeros() as usize;
            self.occupied &= !(1 << bucket);
            self.now = std::mem::replace(&mut self.earliest[bucket], Time::NEVER);
            let mut events = std::mem::take(&mut self.buckets[bucket]);
            for (at, rank, event) in events.drain(..) {
                self.push(at, rank, event);
            }
            if self.due.len() > 1 {
                self.due.make_contiguous().sort_by_key(|&(rank, _)| rank);
            }
            // Each bucket is in turn the one that fills, so memory that they all kept would add up.
            events.shrink_to(MAX_KEPT_EVENTS);
            self.buckets[bucket] = events;
        }
        self.due.pop_front().map(|(_, event)| event)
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
