//! Link-level replay (§6.6): go-back-N on whole flits. Field names follow the specification's.

use std::collections::VecDeque;

use super::header::{FlitHeader, Op, Seq};

pub const MOST_UNACKNOWLEDGED: u16 = 255;
/// Every seventh flit carries its whole number.
const EXPLICIT_PERIOD: u8 = 7;
const REQUEST_COPIES: u8 = 3;
/// Flits for which further copies of a Replay Request are ignored.
const IGNORE_FLITS: u8 = 12;

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Flits that the replay buffer holds.
    pub buffer: u16,
    /// Rx_replay_limit: flits to wait for a replay before asking again.
    pub limit: u8,
    /// Tx_ack_time_out, in flit times.
    pub watchdog: u64,
    /// Distrust 3-bit numbers after any bad flit, not only after seven. By the 1.0 rule a stale flit can
    /// pass for a new one when a redundant replay loses its first flit. The wire format is the same.
    pub strict: bool,
    /// Whether the line can lose a flit. If not, the buffer fills and empties as ever but copies no bodies.
    pub lossy: bool,
}

#[derive(Clone)]
pub struct Replay<B> {
    config: Config,

    rx_last_seq: Seq,
    rx_last_ack: Seq,
    rx_bad_crc_count: u8,
    rx_ambiguous: bool,
    rx_replay: bool,
    rx_unexpected_count: u8,
    rx_ignore_count: u8,

    /// On a lossy line, the newest flits, ending with `tx_last_seq`.
    buffer: VecDeque<B>,
    tx_last_seq: Seq,
    /// Flits that the replay under way has yet to send.
    tx_replay_left: u16,
    tx_first_replay: bool,
    tx_request_count: u8,
    tx_request_seq: Seq,
    tx_request_group: Option<u64>,
    tx_explicit_count: u8,
    /// Flit times spent waiting for an Ack that frees a flit.
    tx_waited: u64,
    tx_acked: Seq,

    pub replays: u64,
    pub replayed_flits: u64,
    pub bad_flits: u64,
}

impl<B: Clone> Replay<B> {
    pub fn new(config: Config) -> Self {
        Self {
            config,
            rx_last_seq: Seq::RESET,
            rx_last_ack: Seq::RESET,
            rx_bad_crc_count: 0,
            rx_ambiguous: false,
            rx_replay: false,
            rx_unexpected_count: 0,
            rx_ignore_count: 0,
            buffer: VecDeque::new(),
            tx_last_seq: Seq::RESET,
            tx_replay_left: 0,
            tx_first_replay: false,
            tx_request_count: 0,
            tx_request_seq: Seq::RESET,
            tx_request_group: None,
            tx_explicit_count: EXPLICIT_PERIOD,
            tx_waited: 0,
            tx_acked: Seq::RESET,
            replays: 0,
            replayed_flits: 0,
            bad_flits: 0,
        }
    }

    #[inline(always)]
    pub fn unacknowledged(&self) -> u16 {
        self.tx_last_seq.after(self.rx_last_ack)
    }

    /// Whether `transmit` may be given a new body.
    #[inline(always)]
    pub fn has_room(&self) -> bool {
        self.tx_replay_left == 0 && self.unacknowledged() < self.config.buffer
    }

    /// Whether it is sending or asking for a replay.
    #[inline(always)]
    pub fn is_recovering(&self) -> bool {
        self.tx_replay_left > 0 || self.tx_request_count > 0
    }

    #[inline(always)]
    pub fn has_news(&self) -> bool {
        self.is_recovering() || self.tx_acked != self.rx_last_seq
    }

    #[inline(always)]
    pub fn watchdog_expired(&self) -> bool {
        self.tx_waited >= self.config.watchdog
    }

    /// Handles the header of one flit, or `None` for a flit that failed its FEC or CRC (§6.6.6.2).
    /// Says whether it is a payload flit to deliver.
    #[inline(always)]
    pub fn receive(&mut self, header: Option<FlitHeader>) -> bool {
        self.rx_ignore_count = self.rx_ignore_count.saturating_sub(1);
        let Some(header) = header else {
            self.bad_flits += 1;
            self.rx_bad_crc_count = (self.rx_bad_crc_count + 1).min(7);
            self.rx_ambiguous |= self.config.strict || self.rx_bad_crc_count == 7;
            return self.not_accepted();
        };
        if header.seq == Seq(0) {
            self.bad_flits += 1;
            return self.not_accepted();
        }
        let number = if header.is_explicit() {
            header.seq
        } else {
            self.obey(header);
            if self.rx_ambiguous || self.rx_replay {
                return self.not_accepted();
            }
            let ahead = u16::from(header.low).wrapping_sub(self.rx_last_seq.0) % 8;
            Seq((self.rx_last_seq.0 + if ahead == 0 && header.payload { 8 } else { ahead }) % 512)
        };
        if number == if header.payload { self.rx_last_seq.next() } else { self.rx_last_seq } {
            self.rx_last_seq = number;
            (self.rx_replay, self.rx_ambiguous, self.rx_bad_crc_count) = (false, false, 0);
            return header.payload;
        }
        if self.rx_replay {
            return self.not_accepted();
        }
        (self.rx_replay, self.rx_unexpected_count, self.tx_request_count) = (true, 0, REQUEST_COPIES);
        false
    }

    /// While waiting for a replay, asks again every `limit` flits. (1.0 clears another counter here,
    /// and would then ask on almost every flit.)
    fn not_accepted(&mut self) -> bool {
        if self.rx_replay {
            self.rx_unexpected_count += 1;
            if self.rx_unexpected_count >= self.config.limit {
                (self.rx_unexpected_count, self.tx_request_count) = (0, REQUEST_COPIES);
            }
        }
        false
    }

    /// Acts on an Ack or a Replay Request that names a flit in the buffer.
    #[inline(always)]
    fn obey(&mut self, header: FlitHeader) {
        let (ahead, unacknowledged) = (header.seq.after(self.rx_last_ack), self.unacknowledged());
        if ahead == 0 || ahead > unacknowledged {
            return;
        }
        if header.op == Op::Ack {
            (self.rx_last_ack, self.tx_waited) = (header.seq, 0);
        } else if self.rx_ignore_count == 0 && self.config.lossy {
            (self.tx_replay_left, self.tx_first_replay) = (unacknowledged - ahead + 1, true);
            self.rx_ignore_count = IGNORE_FLITS;
            self.replays += 1;
        }
        if self.config.lossy {
            self.trim();
        }
    }

    /// A replay under way skips nothing, so it keeps flits that have been acknowledged meanwhile.
    fn trim(&mut self) {
        while self.buffer.len() > self.unacknowledged().max(self.tx_replay_left).into() {
            self.buffer.pop_front();
        }
    }

    /// The header and body of the next flit, which lies in FEC group `group` (§6.6.6.5).
    #[inline(always)]
    pub fn transmit(&mut self, group: u64, new: Option<B>) -> (FlitHeader, Option<B>) {
        debug_assert!(new.is_none() || self.has_room());
        self.tx_waited += u64::from(self.tx_last_seq != self.rx_last_ack);
        let replayed = self.tx_replay_left > 0;
        let (number, body) = if replayed {
            let body = self.buffer[self.buffer.len() - usize::from(self.tx_replay_left)].clone();
            self.tx_replay_left -= 1;
            self.replayed_flits += 1;
            self.trim();
            (self.tx_last_seq.back(self.tx_replay_left), Some(body))
        } else {
            if let Some(body) = &new {
                if self.config.lossy {
                    self.buffer.push_back(body.clone());
                }
                self.tx_last_seq = self.tx_last_seq.next();
            }
            (self.tx_last_seq, new)
        };

        let (payload, low) = (body.is_some(), number.0 as u8 & 7);
        self.tx_explicit_count -= 1;
        let (op, seq, low) = if std::mem::take(&mut self.tx_first_replay) || self.tx_explicit_count == 0 {
            self.tx_explicit_count = EXPLICIT_PERIOD;
            (if replayed { Op::ExplicitReplayed } else { Op::Explicit }, number, 0)
        } else if self.tx_request_count > 0 && self.tx_request_group != Some(group) {
            // The copies go in different FEC groups, so that one bad codeword cannot take them all.
            if self.tx_request_count == REQUEST_COPIES {
                self.tx_request_seq = self.rx_last_seq.next();
            }
            (self.tx_request_count, self.tx_request_group) = (self.tx_request_count - 1, Some(group));
            (Op::ReplayRequest, self.tx_request_seq, low)
        } else {
            self.tx_acked = self.rx_last_seq;
            (Op::Ack, self.rx_last_seq, low)
        };
        (FlitHeader { op, payload, seq, low }, body)
    }

    /// Accounts for NOP flits that are not simulated because they would carry no news.
    #[inline(always)]
    pub fn skip(&mut self, flits: u64) {
        let period = u64::from(EXPLICIT_PERIOD);
        self.tx_explicit_count = (period - (period - u64::from(self.tx_explicit_count) + flits) % period) as u8;
        if self.tx_last_seq != self.rx_last_ack {
            self.tx_waited += flits;
        }
    }
}
