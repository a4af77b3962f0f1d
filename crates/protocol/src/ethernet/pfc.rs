//! Priority flow control, PFC (IEEE 802.1Qbb).

use std::collections::VecDeque;

use flitwise_base::units::{Picos, Time};

use super::control::MacControl;
use crate::CLASSES;

/// The longest pause, in quanta.
const MAX_PAUSE: u16 = 0xFFFF;
/// A pause quantum is 512 bit times.
const QUANTUM_BYTES: u64 = 64;

/// The size and the thresholds of one priority's receive buffer, in bytes.
#[derive(Clone, Copy, Debug)]
pub struct Thresholds {
    pub capacity: u32,
    /// The priority is paused above this occupancy. The headroom above it must hold all that is already in flight.
    pub xoff: u32,
    /// The priority resumes at or below this occupancy.
    pub xon: u32,
}

/// A pause frame that has arrived, and has yet to take effect.
#[derive(Clone)]
struct PendingPause {
    effective_at: Time,
    enabled: u8,
    quanta: [u16; CLASSES],
}

/// The sending half of PFC, which obeys pause frames. The MAC calls `update` when the time reaches `changes_at`.
#[derive(Clone)]
pub struct Sender {
    quantum: Picos,
    /// The delay from a pause frame arriving to the MAC obeying it.
    reaction: Picos,
    pending: VecDeque<PendingPause>,
    paused_until: [Time; CLASSES],
    /// A bit for each priority that is paused.
    pub paused: u8,
    /// The time when `paused` may next change.
    pub changes_at: Time,
}

impl Sender {
    pub fn new(byte_time: Picos, reaction: Picos) -> Self {
        Self {
            quantum: byte_time * QUANTUM_BYTES,
            reaction,
            pending: VecDeque::new(),
            paused_until: [Time::ZERO; CLASSES],
            paused: 0,
            changes_at: Time::NEVER,
        }
    }

    pub fn on_pause(&mut self, now: Time, enabled: u8, quanta: [u16; CLASSES]) {
        let effective_at = now + self.reaction;
        self.pending.push_back(PendingPause { effective_at, enabled, quanta });
        self.changes_at = self.changes_at.min(effective_at);
    }

    /// Applies the pause frames that have taken effect, and ends the pauses that have expired.
    pub fn update(&mut self, now: Time) {
        while let Some(pause) = self.pending.pop_front_if(|pause| pause.effective_at <= now) {
            for class in (0..CLASSES).filter(|class| pause.enabled >> class & 1 == 1) {
                self.paused_until[class] = pause.effective_at + self.quantum * pause.quanta[class].into();
            }
        }
        self.paused = 0;
        self.changes_at = self.pending.front().map_or(Time::NEVER, |pause| pause.effective_at);
        for (class, &end) in self.paused_until.iter().enumerate() {
            if end > now {
                self.paused |= 1 << class;
                self.changes_at = self.changes_at.min(end);
            }
        }
    }
}

/// The receiving half of PFC, which accounts for the receive buffer and sends pause frames.
#[derive(Clone)]
pub struct Receiver {
    thresholds: [Thresholds; CLASSES],
    /// How often a pause is repeated while it lasts: twice in the longest pause.
    refresh: Picos,
    /// The bytes in the buffer of each priority.
    held: [u32; CLASSES],
    /// A bit for each priority that should be paused.
    should_pause: u8,
    /// A bit for each priority that the latest pause frame paused.
    announced: u8,
    refresh_at: Time,
    /// The number of pause frames sent.
    pub pauses: u64,
}

impl Receiver {
    pub fn new(thresholds: [Thresholds; CLASSES], byte_time: Picos) -> Self {
        let refresh = byte_time * QUANTUM_BYTES * MAX_PAUSE.into() / 2;
        Self {
            thresholds,
            refresh,
            held: [0; CLASSES],
            should_pause: 0,
            announced: 0,
            refresh_at: Time::NEVER,
            pauses: 0,
        }
    }

    /// Accounts for an arriving frame and returns the bytes that it occupies, or `None` if the buffer is full.
    #[inline]
    pub fn admit(&mut self, class: usize, frame_len: u16) -> Option<u32> {
        let held = self.held[class] + u32::from(frame_len);
        if held > self.thresholds[class].capacity {
            return None;
        }
        self.held[class] = held;
        self.should_pause |= u8::from(held > self.thresholds[class].xoff) << class;
        Some(frame_len.into())
    }

    #[inline]
    pub fn free(&mut self, class: usize, bytes: u32) {
        self.held[class] -= bytes;
        self.should_pause &= !(u8::from(self.held[class] <= self.thresholds[class].xon) << class);
    }

    pub fn held(&self) -> u32 {
        self.held.iter().sum()
    }

    /// Returns when the next pause frame should leave.
    #[inline]
    pub fn due(&self) -> Time {
        if self.should_pause == self.announced { self.refresh_at } else { Time::ZERO }
    }

    /// Makes the next pause frame, which also resumes the priorities that no longer need a pause.
    pub fn pause_frame(&mut self, now: Time) -> MacControl {
        let quanta = std::array::from_fn(|class| if self.should_pause >> class & 1 == 1 { MAX_PAUSE } else { 0 });
        let enabled = self.should_pause | self.announced;
        self.announced = self.should_pause;
        self.refresh_at = if self.should_pause == 0 { Time::NEVER } else { now + self.refresh };
        self.pauses += 1;
        MacControl::Pause { enabled, quanta }
    }
}
