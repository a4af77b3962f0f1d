//! Link-level replay at 200G (§6.6). Field names follow the specification's.

use super::format;
use super::header::{FlitHeader, Op, Seq};
use super::window::{Config, ExplicitCountdown, NextFlit, Window};

/// The highest sequence number.
pub const MAX_SEQ: u16 = 511;
/// The number of times that a replay request is sent, in case one is lost.
const REQUEST_COPIES: u8 = 3;

/// Both halves of replay for one end. It is called in the order that [`format::Replay`] gives.
#[derive(Clone, Hash)]
pub struct Replay<B> {
    window: Window<B>,

    rx_last_seq: Seq,
    rx_bad_crc_count: u8,
    rx_ambiguous: bool,
    rx_replay: bool,
    rx_unexpected_count: u16,

    tx_request_count: u8,
    tx_request_seq: Seq,
    tx_request_group: Option<u64>,
    tx_explicit_count: ExplicitCountdown<7>,
    tx_acked: Seq,
}

impl<B: Clone> Replay<B> {
    /// Handles a flit that is not accepted, and returns false. While the receiver waits for a replay, it asks again
    /// every `limit` flits. (UALink 1.0 clears another counter here, and would then ask on almost every flit.)
    fn not_accepted(&mut self) -> bool {
        if self.rx_replay {
            self.rx_unexpected_count += 1;
            if self.rx_unexpected_count >= self.window.config.limit {
                self.rx_unexpected_count = 0;
                self.tx_request_count = REQUEST_COPIES;
            }
        }
        false
    }
}

impl<B: Clone + Send> format::Replay<B> for Replay<B> {
    type Header = FlitHeader;

    fn new(config: Config) -> Self {
        Self {
            window: Window::new(config, MAX_SEQ),
            rx_last_seq: Seq(MAX_SEQ),
            rx_bad_crc_count: 0,
            rx_ambiguous: false,
            rx_replay: false,
            rx_unexpected_count: 0,
            tx_request_count: 0,
            tx_request_seq: Seq(MAX_SEQ),
            tx_request_group: None,
            tx_explicit_count: ExplicitCountdown::START,
            tx_acked: Seq(MAX_SEQ),
        }
    }

    #[inline(always)]
    fn window(&self) -> &Window<B> {
        &self.window
    }

    fn configure(&mut self, config: Config) {
        self.window.config = config;
    }

    #[inline(always)]
    fn is_recovering(&self) -> bool {
        self.window.is_replaying() || self.tx_request_count > 0
    }

    #[inline(always)]
    fn must_transmit(&self) -> bool {
        self.is_recovering() || self.tx_acked != self.rx_last_seq
    }

    /// This follows the receiver's rules in §6.6.6.2.
    #[inline(always)]
    fn receive(&mut self, header: Option<FlitHeader>) -> bool {
        self.window.tick();
        let Some(header) = header else {
            self.window.bad_flits += 1;
            self.rx_bad_crc_count = (self.rx_bad_crc_count + 1).min(7);
            self.rx_ambiguous |= self.window.config.strict || self.rx_bad_crc_count == 7;
            return self.not_accepted();
        };
        if header.seq == Seq(0) {
            self.window.bad_flits += 1;
            return self.not_accepted();
        }
        let number = if header.is_explicit() {
            header.seq
        } else {
            match header.op {
                Op::Ack => self.window.acknowledge(header.seq),
                _ => self.window.replay_from(header.seq),
            }
            if self.rx_ambiguous || self.rx_replay {
                return self.not_accepted();
            }
            let ahead = u16::from(header.low).wrapping_sub(self.rx_last_seq.0) % 8;
            Seq((self.rx_last_seq.0 + if ahead == 0 && header.payload { 8 } else { ahead }) % 512)
        };
        let expected = if header.payload { self.rx_last_seq.next(MAX_SEQ) } else { self.rx_last_seq };
        if number == expected {
            self.rx_last_seq = number;
            self.rx_replay = false;
            self.rx_ambiguous = false;
            self.rx_bad_crc_count = 0;
            return header.payload;
        }
        if self.rx_replay {
            return self.not_accepted();
        }
        self.rx_replay = true;
        self.rx_unexpected_count = 0;
        self.tx_request_count = REQUEST_COPIES;
        false
    }

    /// This follows the transmitter's rules in §6.6.6.5.
    #[inline(always)]
    fn transmit(&mut self, group: u64, new: Option<B>) -> (FlitHeader, Option<B>) {
        let NextFlit { number, body, replayed, starts_replay } = self.window.next(new);
        let payload = body.is_some();
        let low = number.0 as u8 & 7;
        let (op, seq, low) = if self.tx_explicit_count.tick(starts_replay) {
            (if replayed { Op::ExplicitReplayed } else { Op::Explicit }, number, 0)
        } else if self.tx_request_count > 0 && self.tx_request_group != Some(group) {
            // The copies go in different FEC groups, so that one bad codeword cannot take them all.
            if self.tx_request_count == REQUEST_COPIES {
                self.tx_request_seq = self.rx_last_seq.next(MAX_SEQ);
            }
            self.tx_request_count -= 1;
            self.tx_request_group = Some(group);
            (Op::ReplayRequest, self.tx_request_seq, low)
        } else {
            self.tx_acked = self.rx_last_seq;
            (Op::Ack, self.rx_last_seq, low)
        };
        (FlitHeader { op, payload, seq, low }, body)
    }

    #[inline(always)]
    fn skip(&mut self, flits: u64) {
        self.tx_explicit_count.skip(flits);
        self.window.skip(flits);
    }
}
