//! Link-level replay. Flits take consecutive IDs as they pass, and no header carries its own ID. A receiver that finds
//! a bad CRC says nothing. Its partner then times out, and sends again all that is unacknowledged.

use std::collections::VecDeque;

use flitwise_base::units::{Picos, Time};

use super::packet::{Header, HeaderKind};

/// The largest number of unacknowledged flit IDs, which is half of their 11-bit space.
pub const WINDOW: u16 = 1024;
/// The default of [`Config::limit`].
pub const DEFAULT_LIMIT: u8 = 8;

/// Returns how far flit ID `to` lies after `from`.
#[inline(always)]
pub fn distance(from: u16, to: u16) -> u16 {
    to.wrapping_sub(from) % (2 * WINDOW)
}

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The number of IDs that may be unacknowledged.
    pub buffer: u16,
    /// The base-2 logarithm of the number of flits that share an ID. It is 0 unless the buffer has more flits than
    /// `WINDOW`.
    pub grain: u32,
    /// The time without an acknowledgement after which the sender replays.
    pub timeout: Picos,
    /// The number of replays without progress after which the link goes down.
    pub limit: u8,
    /// Whether the line can lose a flit. If it cannot, the buffer still fills and empties, but keeps no copies.
    pub lossy: bool,
}

/// Returns the number of IDs that a packet of `flits` flits takes.
#[inline(always)]
fn ids(flits: u16, grain: u32) -> u16 {
    ((flits - 1) >> grain) + 1
}

/// A packet in the replay buffer.
struct Entry<T> {
    first_id: u16,
    header: Header,
    contents: T,
}

/// The sending half of replay, for packets whose contents have type `T`.
///
/// Call `send` for each new packet while `has_room` allows, and `on_ack` for each header that arrives. At `timeout_at`,
/// call `on_timeout` and then `resend` for as long as `is_replaying`.
pub struct Sender<T> {
    pub config: Config,
    /// The ID of the next new flit.
    next: u16,
    /// The ID of the first flit that is unacknowledged.
    acked: u16,
    buffer: VecDeque<Entry<T>>,
    /// The number of packets, at the back of `buffer`, that are still to be sent again.
    to_resend: usize,
    pub timeout_at: Time,
    /// The number of replays since an acknowledgement last made progress.
    tries: u8,
    pub is_down: bool,
    pub replays: u64,
    pub replayed_flits: u64,
}

impl<T: Clone> Sender<T> {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            next: 0,
            acked: 0,
            buffer: VecDeque::new(),
            to_resend: 0,
            timeout_at: Time::NEVER,
            tries: 0,
            is_down: false,
            replays: 0,
            replayed_flits: 0,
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
        Header::of(HeaderKind::Idle).with_resume(self.next % (2 * WINDOW))
    }

    #[inline(always)]
    pub fn send(&mut self, now: Time, header: Header, contents: impl FnOnce() -> T) {
        debug_assert!(self.has_room(header.flits()), "a packet was sent without room in the replay buffer");
        if self.config.lossy {
            self.buffer.push_back(Entry { first_id: self.next, header, contents: contents() });
            self.timeout_at = self.timeout_at.min(now + self.config.timeout);
        }
        self.next = self.next.wrapping_add(ids(header.flits(), self.config.grain));
    }

    /// Handles an acknowledgement, and returns whether it freed room in the buffer.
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

    /// Drops the packets that will not be sent again. A replay under way can skip nothing, so it keeps packets that
    /// have been acknowledged meanwhile.
    fn trim(&mut self) {
        while self.buffer.len() > self.to_resend && self.buffer[0].first_id != self.acked {
            self.buffer.pop_front();
        }
    }

    /// Starts a replay and returns its first header. After too many replays it takes the link down instead, and returns
    /// `None`.
    #[cold]
    pub fn on_timeout(&mut self, now: Time) -> Option<Header> {
        if self.tries == self.config.limit {
            self.is_down = true;
            self.timeout_at = Time::NEVER;
            return None;
        }
        self.to_resend = 0;
        self.trim();
        self.to_resend = self.buffer.len();
        self.timeout_at = now + self.config.timeout;
        self.tries += 1;
        self.replays += 1;
        Some(Header::of(HeaderKind::ReplayStart).with_resume(self.acked % (2 * WINDOW)))
    }

    /// Empties the buffer of a link that is down, and returns what was never acknowledged.
    pub fn give_up(&mut self) -> impl Iterator<Item = T> {
        self.to_resend = 0;
        self.buffer.drain(..).map(|entry| entry.contents)
    }

    /// Returns the next packet of the replay under way.
    #[cold]
    pub fn resend(&mut self) -> (Header, T) {
        let Entry { header, contents, .. } = &self.buffer[self.buffer.len() - self.to_resend];
        self.to_resend -= 1;
        self.replayed_flits += u64::from(header.flits());
        (*header, contents.clone())
    }
}

/// The receiving half of replay.
#[derive(Default)]
pub struct Receiver {
    /// The ID of the next new flit.
    expected: u16,
    /// The number of IDs in the replay under way that have been accepted once already.
    stale: u16,
    /// Whether the receiver has lost its place after a bad CRC, and looks for a header whose CRC covers no earlier
    /// flits.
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

    /// Counts a packet whose flits have all been checked, and returns whether it is new.
    #[inline(always)]
    pub fn accept(&mut self, header: &Header, grain: u32) -> bool {
        if self.stale > 0 {
            self.stale = self.stale.saturating_sub(ids(header.flits(), grain));
            return false;
        }
        self.expected = self.expected.wrapping_add(ids(header.flits(), grain));
        true
    }

    /// Handles a good header that is not sequenced. The start of a replay always ends a hunt, and an idle header ends
    /// it only if nothing was missed.
    pub fn resume(&mut self, header: &Header) {
        let behind = distance(header.resume(), self.expected);
        if header.kind() == HeaderKind::ReplayStart || behind == 0 {
            self.hunting = false;
            self.stale = behind;
        }
    }
}
