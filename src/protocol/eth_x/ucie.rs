//! The hop between a compute die and its IO die: a rate and a delay each way.

use std::collections::VecDeque;

use crate::protocol::CLASSES;
use crate::protocol::ethernet::Scheduler;
use crate::support::bits;
use crate::units::{BitRate, Bytes, Picos, Time};

/// One direction.
#[derive(Clone, Copy, Debug)]
pub struct Hop {
    /// The time of 65,536 bytes.
    scaled_byte_time: u64,
    /// From the last bit leaving until the far side has dealt with it.
    pub delay: Picos,
    pub free_at: Time,
}

impl Hop {
    pub fn new(rate: BitRate, delay: Picos) -> Self {
        Self { scaled_byte_time: rate.time_to_send(Bytes(1 << 16)).0, delay, free_at: Time::ZERO }
    }

    /// When bytes that are ready at `from` have crossed.
    #[inline(always)]
    pub fn cross(&mut self, from: Time, bytes: u16) -> Time {
        self.free_at = self.free_at.max(from) + Picos((u64::from(bytes) * self.scaled_byte_time) >> 16);
        self.free_at + self.delay
    }
}

/// The way out of a compute die. VCs share it as they share a port, a burst at a time.
pub struct Arbiter<T> {
    hop: Hop,
    scheduler: Scheduler,
    /// Each with when it came, and its bytes.
    queues: [VecDeque<(Time, u16, T)>; CLASSES],
    waiting: u8,
}

impl<T> Arbiter<T> {
    pub fn new(hop: Hop, weights: [u8; CLASSES]) -> Self {
        Self { hop, scheduler: Scheduler::new(weights), queues: Default::default(), waiting: 0 }
    }

    #[inline(always)]
    pub fn push(&mut self, now: Time, vc: u8, bytes: u16, item: T) {
        if self.waiting == 0 {
            self.hop.free_at = self.hop.free_at.max(now);
        }
        self.queues[usize::from(vc)].push_back((now, bytes, item));
        self.waiting |= 1 << vc;
    }

    /// The next item that has begun to cross by `now`, with its VC and when it is across. Nothing
    /// depends on being called at the moment of a choice, since each is made among what had come by then.
    #[inline(always)]
    pub fn poll(&mut self, now: Time) -> Option<(Time, usize, T)> {
        if self.waiting == 0 || self.hop.free_at > now {
            return None;
        }
        let mut ready = self.waiting;
        if !ready.is_power_of_two() {
            let came = |vc: usize| self.queues[vc][0].0;
            let start = bits(ready).map(came).fold(Time::NEVER, Time::min).max(self.hop.free_at);
            ready = bits(ready).map(|vc| u8::from(came(vc) <= start) << vc).sum();
        }
        let vc = self.scheduler.choose(ready);
        self.scheduler.served(vc);
        let (came, bytes, item) = self.queues[vc].pop_front()?;
        self.waiting &= !(u8::from(self.queues[vc].is_empty()) << vc);
        Some((self.hop.cross(came, bytes), vc, item))
    }

    /// Nothing that is still queued can be across before this.
    #[inline(always)]
    pub fn next(&self) -> Time {
        if self.waiting == 0 { Time::NEVER } else { self.hop.free_at + self.hop.delay }
    }
}
