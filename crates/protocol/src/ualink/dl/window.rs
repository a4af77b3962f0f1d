//! The sender's half of go-back-N replay on whole flits, whatever their format.

use std::collections::VecDeque;
use std::hash::{Hash, Hasher};

use super::header::Seq;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// The number of flits that the replay buffer holds.
    pub buffer: u16,
    /// Rx_replay_limit: the number of flits for which a receiver waits for a replay before it asks again.
    pub limit: u16,
    /// Tx_ack_time_out: the number of flit times without an Ack after which the link goes down.
    pub watchdog: u64,
    /// Whether the receiver distrusts 3-bit numbers after any bad flit, and not only after seven. By the rule of UALink
    /// 1.0, a stale flit can pass for a new one when a redundant replay loses its first flit. The wire format is the
    /// same either way.
    pub strict: bool,
    /// Whether the line can lose a flit. If it cannot, the buffer still fills and empties, but keeps no copies of
    /// bodies.
    pub lossy: bool,
}

/// After a replay request, further requests are ignored for this many flits, since they are its copies.
const IGNORE_FLITS: u8 = 12;

/// The replay buffer and its sequence numbers, for flits whose bodies have type `B`.
///
/// For each flit that arrives, call `tick` and then `acknowledge` or `replay_from`. For each outgoing flit time, call
/// `next` or `skip`.
#[derive(Clone)]
pub struct Window<B> {
    pub config: Config,
    /// The highest sequence number.
    max_seq: u16,
    /// The bodies of the newest flits, ending with flit `last`. Only a lossy line keeps them.
    buffer: VecDeque<B>,
    /// The number of the newest flit sent.
    last: Seq,
    /// The number of the newest flit acknowledged.
    acked: Seq,
    /// The number of flits that the replay under way has yet to send.
    replay_left: u16,
    /// Whether the next flit is the first of a replay.
    starts_replay: bool,
    /// The number of flits for which replay requests are still ignored.
    ignore_count: u8,
    /// The number of flit times spent waiting for an Ack that frees a flit.
    waited: u64,
    pub replays: u64,
    pub replayed_flits: u64,
    /// The number of bad flits received. The receiver's half of each format counts them here.
    pub bad_flits: u64,
}

/// The flit that fills a flit time. A NOP has no body, and has the number of the last payload flit.
pub struct NextFlit<B> {
    pub number: Seq,
    pub body: Option<B>,
    pub replayed: bool,
    pub starts_replay: bool,
}

impl<B: Clone> Window<B> {
    pub fn new(config: Config, max_seq: u16) -> Self {
        Self {
            config,
            max_seq,
            buffer: VecDeque::new(),
            last: Seq(max_seq),
            acked: Seq(max_seq),
            replay_left: 0,
            starts_replay: false,
            ignore_count: 0,
            waited: 0,
            replays: 0,
            replayed_flits: 0,
            bad_flits: 0,
        }
    }

    #[inline(always)]
    pub fn unacknowledged(&self) -> u16 {
        self.last.after(self.acked, self.max_seq)
    }

    /// Returns whether `next` may be given a new body.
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

    /// Notes that a flit has arrived, whether good or bad.
    #[inline(always)]
    pub fn tick(&mut self) {
        self.ignore_count = self.ignore_count.saturating_sub(1);
    }

    /// Returns the position of flit `seq` among the unacknowledged flits, counting from 1, if it is one of them.
    #[inline(always)]
    fn position(&self, seq: Seq) -> Option<u16> {
        Some(seq.after(self.acked, self.max_seq)).filter(|position| (1..=self.unacknowledged()).contains(position))
    }

    #[inline(always)]
    pub fn acknowledge(&mut self, seq: Seq) {
        if self.position(seq).is_some() {
            self.acked = seq;
            self.waited = 0;
            if self.config.lossy {
                self.trim();
            }
        }
    }

    /// Starts a replay at flit `seq`, unless that flit is not in the buffer or the request is a copy of the last.
    pub fn replay_from(&mut self, seq: Seq) {
        if let Some(position) = self.position(seq).filter(|_| self.ignore_count == 0 && self.config.lossy) {
            self.replay_left = self.unacknowledged() - position + 1;
            self.starts_replay = true;
            self.ignore_count = IGNORE_FLITS;
            self.replays += 1;
            self.trim();
        }
    }

    /// Drops the bodies that will not be sent again. A replay under way skips nothing, so it keeps flits that have been
    /// acknowledged meanwhile.
    fn trim(&mut self) {
        while self.buffer.len() > self.unacknowledged().max(self.replay_left).into() {
            self.buffer.pop_front();
        }
    }

    /// Returns the flit for the next flit time: the next of a replay, or else `new`, or else a NOP.
    #[inline(always)]
    pub fn next(&mut self, new: Option<B>) -> NextFlit<B> {
        debug_assert!(new.is_none() || self.has_room(), "a new flit was sent without room in the replay buffer");
        self.waited += u64::from(self.last != self.acked);
        if self.replay_left > 0 {
            let body = Some(self.buffer[self.buffer.len() - usize::from(self.replay_left)].clone());
            self.replay_left -= 1;
            self.replayed_flits += 1;
            self.trim();
            let number = self.last.back(self.replay_left, self.max_seq);
            let starts_replay = std::mem::take(&mut self.starts_replay);
            return NextFlit { number, body, replayed: true, starts_replay };
        }
        if let Some(body) = &new {
            if self.config.lossy {
                self.buffer.push_back(body.clone());
            }
            self.last = self.last.next(self.max_seq);
        }
        NextFlit { number: self.last, body: new, replayed: false, starts_replay: false }
    }

    #[inline(always)]
    pub fn skip(&mut self, flits: u64) {
        if self.last != self.acked {
            self.waited += flits;
        }
    }
}

/// The model checker hashes states. The counters are left out, since they would make every state a new one.
impl<B: Hash> Hash for Window<B> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.buffer, self.last, self.acked, self.replay_left, self.starts_replay, self.ignore_count).hash(state);
    }
}

/// Counts down to the next flit that must carry its whole sequence number.
#[derive(Clone, Copy, Hash)]
pub struct ExplicitCountdown<const PERIOD: u8>(u8);

impl<const PERIOD: u8> ExplicitCountdown<PERIOD> {
    pub const START: Self = Self(PERIOD);

    /// Counts one flit, and returns whether it must carry its whole number. A `forced` flit always must.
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
