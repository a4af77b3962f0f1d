//! The UCIe die-to-die link between a compute die and its IO die, modelled as a rate and a delay in each direction.

use std::collections::VecDeque;

use flitwise_base::support::{bits, prefetch};
use flitwise_base::units::{BitRate, Bytes, Picos, Time};

use crate::CLASSES;
use crate::ethernet::Scheduler;

/// One direction of the link.
#[derive(Clone, Copy, Debug)]
pub struct UcieDirection {
    /// The time that 65,536 bytes take, in picoseconds.
    scaled_byte_time: u64,
    /// The delay from the last bit leaving until the far side has processed it.
    pub delay: Picos,
    /// The time when the last bit so far leaves.
    pub free_at: Time,
}

impl UcieDirection {
    pub fn new(rate: BitRate, delay: Picos) -> Self {
        Self { scaled_byte_time: rate.time_to_send(Bytes(1 << 16)).0, delay, free_at: Time::ZERO }
    }

    /// Sends `bytes` that are ready at `from`, and returns when they have crossed.
    #[inline(always)]
    pub fn cross(&mut self, from: Time, bytes: u16) -> Time {
        self.free_at = self.free_at.max(from) + Picos((u64::from(bytes) * self.scaled_byte_time) >> 16);
        self.free_at + self.delay
    }
}

struct Queued<T> {
    since: Time,
    bytes: u16,
    item: T,
}

/// An item that has crossed to the IO die.
pub struct Crossed<T> {
    /// The time when the item arrived.
    pub at: Time,
    pub vc: usize,
    pub item: T,
}

/// The outbound direction of the link. The VCs share it by the same weights as a port, one burst at a time.
///
/// The caller adds bursts with `push`, and calls `poll` until it returns `None` at or after `next_deadline`.
pub struct Arbiter<T> {
    hop: UcieDirection,
    scheduler: Scheduler,
    queues: [VecDeque<Queued<T>>; CLASSES],
    /// A bit for each VC whose queue is not empty.
    waiting: u8,
    /// The VC whose first item is crossing, and when that item arrives.
    crossing: Option<(usize, Time)>,
}

impl<T> Arbiter<T> {
    pub fn new(hop: UcieDirection, weights: [u8; CLASSES]) -> Self {
        Self { hop, scheduler: Scheduler::new(weights), queues: Default::default(), waiting: 0, crossing: None }
    }

    #[inline(always)]
    pub fn push(&mut self, now: Time, vc: u8, bytes: u16, item: T) {
        if self.waiting == 0 {
            self.hop.free_at = self.hop.free_at.max(now);
        }
        prefetch::after(self.queues[usize::from(vc)].push_back_mut(Queued { since: now, bytes, item }));
        self.waiting |= 1 << vc;
    }

    /// Returns the next item that has crossed by `now`.
    #[inline(always)]
    pub fn poll(&mut self, now: Time) -> Option<Crossed<T>> {
        if self.crossing.is_none() && self.waiting != 0 && self.hop.free_at <= now {
            self.start_next();
        }
        let (vc, at) = self.crossing.take_if(|&mut (_, at)| at <= now)?;
        self.waiting &= !(u8::from(self.queues[vc].len() == 1) << vc);
        self.queues[vc].pop_front().map(|queued| Crossed { at, vc, item: queued.item })
    }

    /// Starts the next item across. A late call gives the same result, because only the items that could have started
    /// earliest compete.
    #[inline(always)]
    fn start_next(&mut self) {
        let mut ready = 0;
        let mut start = Time::NEVER;
        for vc in bits(self.waiting) {
            let from = self.queues[vc][0].since.max(self.hop.free_at);
            ready = if from < start { 1 << vc } else { ready | u8::from(from == start) << vc };
            start = start.min(from);
        }
        let vc = self.scheduler.choose(ready);
        self.scheduler.served(vc);
        let Queued { since, bytes, .. } = self.queues[vc][0];
        prefetch::after(&self.queues[vc][0]);
        self.crossing = Some((vc, self.hop.cross(since, bytes)));
    }

    /// Returns the earliest time at which an item can have crossed.
    #[inline(always)]
    pub fn next_deadline(&self) -> Time {
        if self.waiting == 0 { Time::NEVER } else { self.hop.free_at + self.hop.delay }
    }
}
