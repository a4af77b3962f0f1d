//! The sender's half of go-back-N on whole flits, whatever their format.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use super::header::Seq;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Flits that the replay buffer holds.
    pub buffer: u16,
    /// Rx_replay_limit: flits to wait for a replay before asking again.
    pub limit: u16,
    /// Tx_ack_time_out, in flit times.
    pub watchdog: u64,
    /// Distrust 3-bit numbers after any bad flit, not only after seven. By the 1.0 rule a stale flit can
    /// pass for a new one when a redundant replay loses its first flit. The wire format is the same.
    pub strict: bool,
    /// Whether the line can lose a flit. If not, the buffer fills and empties as ever but copies no bodies.
    pub lossy: bool,
}

/// Flits for which further copies of a request for a replay are ignored.
const IGNORE_FLITS: u8 = 12;

#[derive(Clone)]
pub struct Window<B> {
    pub config: Config,
    /// The highest sequence number.
    top: u16,
    /// On a lossy line, the newest flits, ending with `last`.
    buffer: VecDeque<B>,
    last: Seq,
    acked: Seq,
    /// Flits that the replay under way has yet to send.
    replay_left: u16,
    starts_replay: bool,
    ignore_count: u8,
    /// Flit times spent waiting for an Ack that frees a flit.
    waited: u64,
    pub replays: u64,
    pub replayed_flits: u64,
    /// Kept here for the receiver's half.
    pub bad_flits: u64,
}

/// What fills a flit time. A NOP has the number of the last payload flit.
pub struct Next<B> {
    pub number: Seq,
    pub body: Option<B>,
    pub replayed: bool,
    pub starts_replay: bool,
}

impl<B: Clone> Window<B> {
    pub fn new(config: Config, top: u16) -> Self {
        let (buffer, replay_left, starts_replay, ignore_count, waited, replays, replayed_flits, bad_flits) =
            Default::default();
        let (last, acked) = (Seq(top), Seq(top));
        Self {
            config,
            top,
            buffer,
            last,
            acked,
            replay_left,
            starts_replay,
            ignore_count,
            waited,
            replays,
            replayed_flits,
            bad_flits,
        }
    }

    #[inline(always)]
    pub fn unacknowledged(&self) -> u16 {
        self.last.after(self.acked, self.top)
    }

    /// Whether `next` may be given a new body.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.replay_left == 0 && self.unacknowledged() < self.config.buffer
    }

    #[inline(always)]
    pub fn is_replaying(&self) -> bool {
        self.replay_left > 0
    }

    #[inline(always)]
    pub fn watchdog_expired(&self) -> bool {
        self.waited >= self.config.watchdog
    }

    /// A flit has arrived, good or bad.
    #[inline(always)]
    pub fn tick(&mut self) {
        self.ignore_count = self.ignore_count.saturating_sub(1);
    }

    /// How far into the buffer a flit lies, from 1, if it is there.
    #[inline(always)]
    fn place(&self, seq: Seq) -> Option<u16> {
        Some(seq.after(self.acked, self.top)).filter(|place| (1..=self.unacknowledged()).contains(place))
    }

    #[inline(always)]
    pub fn acknowledge(&mut self, seq: Seq) {
        if self.place(seq).is_some() {
            (self.acked, self.waited) = (seq, 0);
            if self.config.lossy {
                self.trim();
            }
        }
    }

    pub fn replay_from(&mut self, seq: Seq) {
        if let Some(place) = self.place(seq).filter(|_| self.ignore_count == 0 && self.config.lossy) {
            (self.replay_left, self.starts_replay) = (self.unacknowledged() - place + 1, true);
            (self.ignore_count, self.replays) = (IGNORE_FLITS, self.replays + 1);
            self.trim();
        }
    }

    /// A replay under way skips nothing, so it keeps flits that have been acknowledged meanwhile.
    fn trim(&mut self) {
        while self.buffer.len() > self.unacknowledged().max(self.replay_left).into() {
            self.buffer.pop_front();
        }
    }

    #[inline(always)]
    pub fn next(&mut self, new: Option<B>) -> Next<B> {
        debug_assert!(new.is_none() || self.has_room());
        self.waited += u64::from(self.last != self.acked);
        if self.replay_left > 0 {
            let body = Some(self.buffer[self.buffer.len() - usize::from(self.replay_left)].clone());
            (self.replay_left, self.replayed_flits) = (self.replay_left - 1, self.replayed_flits + 1);
            self.trim();
            let (number, starts_replay) = (self.last.back(self.replay_left, self.top), self.starts_replay);
            self.starts_replay = false;
            return Next { number, body, replayed: true, starts_replay };
        }
        if let Some(body) = &new {
            if self.config.lossy {
                self.buffer.push_back(body.clone());
            }
            self.last = self.last.next(self.top);
        }
        Next { number: self.last, body: new, replayed: false, starts_replay: false }
    }

    #[inline(always)]
    pub fn skip(&mut self, flits: u64) {
        if self.last != self.acked {
            self.waited += flits;
        }
    }
}

/// For the model checker: without its counters, which would make every state new.
impl<B: Hash> Hash for Window<B> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.buffer, self.last, self.acked, self.replay_left, self.starts_replay, self.ignore_count).hash(state);
    }
}

/// Counts down to the next flit that must carry its whole number.
#[derive(Clone, Copy, Hash)]
pub struct Cadence<const PERIOD: u8>(u8);

impl<const PERIOD: u8> Cadence<PERIOD> {
    pub const START: Self = Self(PERIOD);

    /// Says whether this flit does.
    #[inline(always)]
    pub fn tick(&mut self, forced: bool) -> bool {
        let explicit = forced || self.0 == 1;
        self.0 = if explicit { PERIOD } else { self.0 - 1 };
        explicit
    }

    #[inline(always)]
    pub fn skip(&mut self, flits: u64) {
        let period = u64::from(PERIOD);
        self.0 = (period - (period - u64::from(self.0) + flits) % period) as u8;
    }
}
