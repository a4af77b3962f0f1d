//! The hop between a compute die and its IO die: a rate and a delay each way.

use std::collections::VecDeque;

use crate::CLASSES;
use crate::ethernet::Scheduler;
use flitwise_base::support::{bits, prefetch};
use flitwise_base::units::{BitRate, Bytes, Picos, Time};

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
    /// The VC whose first item is crossing, and when it is across.
    crossing: Option<(usize, Time)>,
}

impl<T> Arbiter<T> {
    pub fn new(hop: Hop, weights: [u8; CLASSES]) -> Self {
        Self { hop, scheduler: Scheduler::new(weights), queues: Default::default(), waiting: 0, crossing: None }
    }

    #[inline(always)]
    pub fn push(&mut self, now: Time, vc: u8, bytes: u16, item: T) {
        if self.waiting == 0 {
            self.hop.free_at = self.hop.free_at.max(now);
        }
        prefetch::after(self.queues[usize::from(vc)].push_back_mut((now, bytes, item)));
        self.waiting |= 1 << vc;
    }

    /// The next item that is across by `now`, with when it was and its VC.
    #[inline(always)]
    pub fn poll(&mut self, now: Time) -> Option<(Time, usize, T)> {
        if self.crossing.is_none() && self.waiting != 0 && self.hop.free_at <= now {
            self.crossing = Some(self.choose());
        }
        let (vc, across) = self.crossing.take_if(|&mut (_, across)| across <= now)?;
        self.waiting &= !(u8::from(self.queues[vc].len() == 1) << vc);
        self.queues[vc].pop_front().map(|(.., item)| (across, vc, item))
    }

    /// It can be called late, since it chooses among what had come by the time that the hop was free.
    #[inline(always)]
    fn choose(&mut self) -> (usize, Time) {
        let (mut ready, mut start) = (0, Time::NEVER);
        for vc in bits(self.waiting) {
            let from = self.queues[vc][0].0.max(self.hop.free_at);
            ready = if from < start { 1 << vc } else { ready | u8::from(from == start) << vc };
            start = start.min(from);
        }
        let vc = self.scheduler.choose(ready);
        self.scheduler.served(vc);
        let (came, bytes, _) = self.queues[vc][0];
        prefetch::after(&self.queues[vc][0]);
        (vc, self.hop.cross(came, bytes))
    }

    /// Nothing is across before this.
    #[inline(always)]
    pub fn next(&self) -> Time {
        if self.waiting == 0 { Time::NEVER } else { self.hop.free_at + self.hop.delay }
    }
}
