//! Replay. Flits are numbered as they pass, and no header carries its own number. A receiver that finds
//! a bad CRC says nothing; its partner times out and sends again all that is unacknowledged.

use std::collections::VecDeque;

use super::packet::{Header, Kind};
use flitwise_base::units::{Picos, Time};

/// Half of the 11-bit space of flit IDs.
pub const WINDOW: u16 = 1024;
pub const DEFAULT_LIMIT: u8 = 8;

#[inline(always)]
pub fn distance(from: u16, to: u16) -> u16 {
    to.wrapping_sub(from) % (2 * WINDOW)
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The IDs that may be unacknowledged.
    pub buffer: u16,
    /// Log 2 of the flits that share an ID. It is 0 unless the buffer has more flits than a window has IDs.
    pub grain: u32,
    pub timeout: Picos,
    /// Replays without progress before the link is down.
    pub limit: u8,
    /// Whether the line can lose a flit. If not, the buffer fills and empties as ever but keeps no copies.
    pub lossy: bool,
}

/// The IDs that a packet takes.
#[inline(always)]
fn ids(flits: u16, grain: u32) -> u16 {
    ((flits - 1) >> grain) + 1
}

pub struct Sender<T> {
    pub config: Config,
    /// The IDs of the next new flit, and of the first that is unacknowledged.
    next: u16,
    acked: u16,
    /// Packets with the IDs of their first flits.
    buffer: VecDeque<(u16, Header, T)>,
    /// How many of the last of them are to be sent again.
    to_resend: usize,
    pub timeout_at: Time,
    tries: u8,
    pub is_down: bool,
    pub replays: u64,
    pub replayed_flits: u64,
}

impl<T: Clone> Sender<T> {
    pub fn new(config: Config) -> Self {
        let (next, acked, buffer, to_resend, tries, is_down, replays, replayed_flits) = Default::default();
        Self {
            config,
            next,
            acked,
            buffer,
            to_resend,
            timeout_at: Time::NEVER,
            tries,
            is_down,
            replays,
            replayed_flits,
        }
    }

    #[inline(always)]
    pub fn unacknowledged(&self) -> u16 {
        distance(self.acked, self.next)
    }

    #[inline(always)]
    pub fn has_room(&self, flits: u16) -> bool {
        self.unacknowledged() + ids(flits, self.config.grain) <= self.config.buffer
    }

    #[inline(always)]
    pub fn is_replaying(&self) -> bool {
        self.to_resend > 0
    }

    #[inline(always)]
    pub fn idle_header(&self) -> Header {
        Header::of(Kind::Idle).with_resume(self.next % (2 * WINDOW))
    }

    #[inline(always)]
    pub fn send(&mut self, now: Time, header: Header, contents: impl FnOnce() -> T) {
        if self.config.lossy {
            self.buffer.push_back((self.next, header, contents()));
            self.timeout_at = self.timeout_at.min(now + self.config.timeout);
        }
        self.next = self.next.wrapping_add(ids(header.flits(), self.config.grain));
    }

    /// Says whether it made room.
    #[inline(always)]
    pub fn on_ack(&mut self, now: Time, ack: u16) -> bool {
        let freed = distance(self.acked, ack);
        if freed == 0 || freed > self.unacknowledged() {
            return false;
        }
        self.acked = self.acked.wrapping_add(freed);
        if self.config.lossy {
            self.timeout_at = if self.acked == self.next { Time::NEVER } else { now + self.config.timeout };
            self.tries = 0;
            self.trim();
        }
        true
    }

    /// A replay under way can skip nothing, so it keeps packets that have been acknowledged meanwhile.
    fn trim(&mut self) {
        while self.buffer.len() > self.to_resend && self.buffer[0].0 != self.acked {
            self.buffer.pop_front();
        }
    }

    /// The header that starts a replay, unless the link is given up.
    #[cold]
    pub fn on_timeout(&mut self, now: Time) -> Option<Header> {
        if self.tries == self.config.limit {
            (self.is_down, self.timeout_at) = (true, Time::NEVER);
            return None;
        }
        self.to_resend = 0;
        self.trim();
        (self.to_resend, self.timeout_at) = (self.buffer.len(), now + self.config.timeout);
        (self.tries, self.replays) = (self.tries + 1, self.replays + 1);
        Some(Header::of(Kind::ReplayStart).with_resume(self.acked % (2 * WINDOW)))
    }

    /// Takes what is unacknowledged on a link that is down.
    pub fn give_up(&mut self) -> impl Iterator<Item = T> {
        self.to_resend = 0;
        self.buffer.drain(..).map(|(.., contents)| contents)
    }

    #[cold]
    pub fn resend(&mut self) -> (Header, T) {
        let (_, header, contents) = self.buffer[self.buffer.len() - self.to_resend].clone();
        (self.to_resend, self.replayed_flits) = (self.to_resend - 1, self.replayed_flits + u64::from(header.flits()));
        (header, contents)
    }
}

#[derive(Default)]
pub struct Receiver {
    expected: u16,
    /// Flits of a replay that have been taken once already.
    stale: u16,
    /// It has lost its place, and looks for a header that checks alone.
    pub hunting: bool,
}

impl Receiver {
    pub fn expecting(id: u16) -> Self {
        Self { expected: id, ..Self::default() }
    }

    #[inline(always)]
    pub fn ack(&self) -> u16 {
        self.expected % (2 * WINDOW)
    }

    /// A packet has been checked to its end. Says whether it is new.
    #[inline(always)]
    pub fn accept(&mut self, header: &Header, grain: u32) -> bool {
        if self.stale > 0 {
            self.stale = self.stale.saturating_sub(ids(header.flits(), grain));
            return false;
        }
        self.expected = self.expected.wrapping_add(ids(header.flits(), grain));
        true
    }

    /// A header that is not sequenced has checked alone. An idle one ends a hunt only if nothing was missed.
    pub fn resume(&mut self, header: &Header) {
        let behind = distance(header.resume(), self.expected);
        if header.kind() == Kind::ReplayStart || behind == 0 {
            (self.hunting, self.stale) = (false, behind);
        }
    }
}
