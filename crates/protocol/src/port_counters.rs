//! What one port has sent, and what has held it up, by class.

use super::CLASSES;
use flitwise_base::support::bits;
use flitwise_base::units::{Picos, Time};

#[derive(Clone, Debug, Default)]
pub struct PortCounters {
    /// Of transactions or frames, each counted once.
    pub bytes: [u64; CLASSES],
    /// A bit for each class that waits for credits, or is paused.
    held: u8,
    pub classes: Box<[ClassCounters; CLASSES]>,
    pub replays: u64,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct ClassCounters {
    pub stalls: u64,
    pub pauses: u64,
    /// By either.
    pub held_for: Picos,
    held_since: Time,
    pub ecn_marks: u64,
}

impl PortCounters {
    /// It ends any wait for credits.
    #[inline(always)]
    pub fn send(&mut self, now: Time, class: usize, bytes: u64) {
        self.bytes[class % CLASSES] += bytes;
        if self.held >> class & 1 == 1 {
            self.release(now, class);
        }
    }

    /// A class has something to send, and lacks the credits.
    #[inline(never)]
    pub fn stall(&mut self, now: Time, class: usize) {
        self.classes[class].stalls += u64::from(self.hold(now, class));
    }

    /// `paused` has a bit for each class that now is.
    pub fn pause(&mut self, now: Time, paused: u8) {
        bits(self.held & !paused).for_each(|class| self.release(now, class));
        bits(paused).for_each(|class| self.classes[class].pauses += u64::from(self.hold(now, class)));
    }

    /// Says whether that is news.
    fn hold(&mut self, now: Time, class: usize) -> bool {
        let is_new = self.held >> class & 1 == 0;
        if is_new {
            (self.held, self.classes[class].held_since) = (self.held | 1 << class, now);
        }
        is_new
    }

    #[inline(never)]
    fn release(&mut self, now: Time, class: usize) {
        let ClassCounters { held_for, held_since, .. } = &mut self.classes[class];
        (self.held, *held_for) = (self.held & !(1 << class), *held_for + (now.max(*held_since) - *held_since));
    }

    /// Ends every wait, as when its port is reset or the run is over.
    pub fn close(&mut self, now: Time) {
        self.pause(now, 0);
    }

    #[must_use]
    pub fn with_replays(&self, replays: u64) -> Self {
        Self { replays, ..self.clone() }
    }
}
