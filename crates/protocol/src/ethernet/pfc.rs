//! Priority flow control (IEEE 802.1Qbb).

use std::collections::VecDeque;

use super::control::MacControl;
use crate::CLASSES;
use flitwise_base::units::{Picos, Time};

const MAX_PAUSE: u16 = 0xFFFF;

/// One priority's receive buffer, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub capacity: u32,
    /// Pause above this. What is left must take all that is already on its way.
    pub xoff: u32,
    pub xon: u32,
}

/// The half that obeys pauses.
#[derive(Clone)]
pub struct Sender {
    quantum: Picos,
    /// From a pause arriving to the MAC obeying it.
    recovery: Picos,
    heard: VecDeque<(Time, u8, [u16; CLASSES])>,
    until: [Time; CLASSES],
    pub paused: u8,
    /// When `paused` may next change.
    pub changes_at: Time,
}

impl Sender {
    pub fn new(byte_time: Picos, recovery: Picos) -> Self {
        let (quantum, heard) = (byte_time * 64, VecDeque::new());
        Self { quantum, recovery, heard, until: [Time::ZERO; CLASSES], paused: 0, changes_at: Time::NEVER }
    }

    pub fn on_pause(&mut self, now: Time, enabled: u8, quanta: [u16; CLASSES]) {
        self.heard.push_back((now + self.recovery, enabled, quanta));
        self.changes_at = self.changes_at.min(now + self.recovery);
    }

    pub fn update(&mut self, now: Time) {
        while let Some((at, enabled, quanta)) = self.heard.pop_front_if(|heard| heard.0 <= now) {
            for class in (0..CLASSES).filter(|class| enabled >> class & 1 == 1) {
                self.until[class] = at + self.quantum * quanta[class].into();
            }
        }
        (self.paused, self.changes_at) = (0, self.heard.front().map_or(Time::NEVER, |heard| heard.0));
        for (class, &until) in self.until.iter().enumerate().filter(|&(_, &until)| until > now) {
            (self.paused, self.changes_at) = (self.paused | 1 << class, self.changes_at.min(until));
        }
    }
}

/// The half that sends them.
#[derive(Clone)]
pub struct Receiver {
    thresholds: [Thresholds; CLASSES],
    refresh: Picos,
    held: [u32; CLASSES],
    /// A bit for each priority that should be paused, and for each that the partner was told is.
    wanted: u8,
    told: u8,
    refresh_at: Time,
    pub pauses: u64,
}

impl Receiver {
    pub fn new(thresholds: [Thresholds; CLASSES], byte_time: Picos) -> Self {
        let refresh = byte_time * 64 * MAX_PAUSE.into() / 2;
        Self { thresholds, refresh, held: [0; CLASSES], wanted: 0, told: 0, refresh_at: Time::NEVER, pauses: 0 }
    }

    /// Takes room for an arriving frame, unless the buffer is full.
    #[inline]
    pub fn admit(&mut self, class: usize, frame_len: u16) -> Option<u32> {
        let held =
            Some(self.held[class] + u32::from(frame_len)).filter(|&held| held <= self.thresholds[class].capacity)?;
        self.held[class] = held;
        self.wanted |= u8::from(held > self.thresholds[class].xoff) << class;
        Some(frame_len.into())
    }

    #[inline]
    pub fn free(&mut self, class: usize, bytes: u32) {
        self.held[class] -= bytes;
        self.wanted &= !(u8::from(self.held[class] <= self.thresholds[class].xon) << class);
    }

    pub fn held(&self) -> u32 {
        self.held.iter().sum()
    }

    /// When the next pause frame should leave.
    #[inline]
    pub fn due(&self) -> Time {
        if self.wanted == self.told { self.refresh_at } else { Time::ZERO }
    }

    pub fn pause_frame(&mut self, now: Time) -> MacControl {
        let quanta = std::array::from_fn(|class| if self.wanted >> class & 1 == 1 { MAX_PAUSE } else { 0 });
        let enabled = self.wanted | std::mem::replace(&mut self.told, self.wanted);
        self.refresh_at = if self.wanted == 0 { Time::NEVER } else { now + self.refresh };
        self.pauses += 1;
        MacControl::Pause { enabled, quanta }
    }
}
