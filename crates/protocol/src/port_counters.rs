//! What one port has sent, and how long flow control has blocked it, by traffic class.

use flitwise_base::support::bits;
use flitwise_base::units::{Picos, Time};

/// The number of traffic classes that a port can have.
pub const CLASSES: usize = 8;

/// The telemetry of one port.
#[derive(Clone, Debug, Default)]
pub struct PortCounters {
    /// The bytes of transactions or frames that each class has sent, without retransmissions.
    pub bytes: [u64; CLASSES],
    /// A bit for each class that is blocked: it waits for credits, or is paused.
    blocked: u8,
    pub classes: Box<[ClassCounters; CLASSES]>,
    pub replays: u64,
}

/// The flow-control and congestion events of one class on one port.
#[derive(Clone, Copy, Debug, Default)]
pub struct ClassCounters {
    /// The times that the class has run out of credits.
    pub stalls: u64,
    /// The times that the link partner has paused the class.
    pub pauses: u64,
    /// The total time for which stalls and pauses have blocked the class.
    pub blocked_for: Picos,
    blocked_since: Time,
    pub ecn_marks: u64,
}

impl PortCounters {
    /// Counts bytes that a class sends, which ends any stall of that class.
    #[inline(always)]
    pub fn send(&mut self, now: Time, class: usize, bytes: u64) {
        self.bytes[class % CLASSES] += bytes;
        if self.blocked >> class & 1 == 1 {
            self.unblock(now, class);
        }
    }

    /// Records that a class has something to send, and lacks the credits for it.
    #[inline(never)]
    pub fn stall(&mut self, now: Time, class: usize) {
        if self.block(now, class) {
            self.classes[class].stalls += 1;
        }
    }

    /// Records which classes are paused from `now` on. `paused` has a bit for each of them.
    pub fn pause(&mut self, now: Time, paused: u8) {
        for class in bits(self.blocked & !paused) {
            self.unblock(now, class);
        }
        for class in bits(paused) {
            if self.block(now, class) {
                self.classes[class].pauses += 1;
            }
        }
    }

    /// Marks a class as blocked, and returns whether it was free until now.
    fn block(&mut self, now: Time, class: usize) -> bool {
        let was_free = self.blocked >> class & 1 == 0;
        if was_free {
            self.blocked |= 1 << class;
            self.classes[class].blocked_since = now;
        }
        was_free
    }

    #[inline(never)]
    fn unblock(&mut self, now: Time, class: usize) {
        let counters = &mut self.classes[class];
        self.blocked &= !(1 << class);
        counters.blocked_for = counters.blocked_for + (now.max(counters.blocked_since) - counters.blocked_since);
    }

    /// Ends every stall and pause, as when the port is reset or the run is over.
    pub fn close(&mut self, now: Time) {
        self.pause(now, 0);
    }

    /// Returns a copy with the count of replays, which the port's link layer keeps.
    #[must_use]
    pub fn with_replays(&self, replays: u64) -> Self {
        Self { replays, ..self.clone() }
    }
}
