//! Go-back-N replay with the flit header of PCIe. A flit that carries an Ack or a Nak has no room for its own sequence
//! number, so the receiver counts payload flits from the last flit that carried one.

use super::header::{Command, Header};
use crate::ualink::dl::window::{Config, ExplicitCountdown, NextFlit, Window};
use crate::ualink::dl::{self, Seq};

/// The highest sequence number.
pub const MAX_SEQ: u16 = 1023;
/// The number of times that a Nak is sent, in case one is lost.
const NAK_COPIES: u8 = 3;

/// Both halves of replay for one end. It is called in the order that [`dl::Replay`] gives.
#[derive(Clone, Hash)]
pub struct Replay<B> {
    window: Window<B>,
    explicit: ExplicitCountdown<4>,
    /// Whether the last flit sent had a payload.
    sent_payload: bool,
    /// The value of `delivered` that the partner was last told.
    acked: Seq,
    naks_left: u8,

    /// The number of the last payload flit that was delivered in order.
    delivered: Seq,
    /// The number of the last payload flit on the wire. It is `None` if a loss has put that in doubt.
    counted: Option<Seq>,
    /// The number of bad flits since the last good one.
    missed: u8,
    /// While the receiver waits for a replay, the number of flits that have arrived since it asked.
    waiting: Option<u16>,
}

impl<B: Clone> Replay<B> {
    /// Schedules a Nak, unless one was sent fewer than `limit` flits ago.
    fn ask_for_replay(&mut self) {
        match self.waiting {
            Some(flits) if flits + 1 < self.window.config.limit => self.waiting = Some(flits + 1),
            _ => {
                self.waiting = Some(0);
                self.naks_left = NAK_COPIES;
            }
        }
    }
}

impl<B: Clone + Send> dl::Replay<B> for Replay<B> {
    type Header = Header;

    fn new(config: Config) -> Self {
        Self {
            window: Window::new(config, MAX_SEQ),
            explicit: ExplicitCountdown::START,
            sent_payload: false,
            acked: Seq(MAX_SEQ),
            naks_left: 0,
            delivered: Seq(MAX_SEQ),
            counted: Some(Seq(MAX_SEQ)),
            missed: 0,
            waiting: None,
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
        self.window.is_replaying() || self.naks_left > 0
    }

    #[inline(always)]
    fn must_transmit(&self) -> bool {
        self.is_recovering() || self.acked != self.delivered
    }

    #[inline(always)]
    fn receive(&mut self, header: Option<Header>) -> bool {
        self.window.tick();
        let Some(Header { payload, prior_payload, command, seq }) = header.filter(|header| header.seq != Seq(0)) else {
            self.missed = self.missed.saturating_add(1);
            self.window.bad_flits += 1;
            if self.waiting.is_some() {
                self.ask_for_replay();
            }
            return false;
        };
        // The count survives the loss of a single flit if this header says that the lost flit was a NOP.
        if std::mem::take(&mut self.missed) > u8::from(!prior_payload) {
            self.counted = None;
        }
        if command == Command::Explicit {
            self.counted = Some(seq);
        } else {
            self.counted = self.counted.map(|last| if payload { last.next(MAX_SEQ) } else { last });
            self.window.acknowledge(seq);
            if command == Command::Nak {
                self.window.replay_from(seq.next(MAX_SEQ));
            }
        }
        match self.counted {
            Some(number) if payload && number == self.delivered.next(MAX_SEQ) => {
                self.delivered = number;
                self.waiting = None;
                true
            }
            // This is a NOP with the expected number, or a replay that has gone back further than was needed.
            Some(number) if self.delivered.after(number, MAX_SEQ) <= MAX_SEQ / 2 => {
                self.waiting = None;
                false
            }
            _ => {
                self.ask_for_replay();
                false
            }
        }
    }

    #[inline(always)]
    fn transmit(&mut self, _group: u64, new: Option<B>) -> (Header, Option<B>) {
        let NextFlit { number, body, starts_replay, .. } = self.window.next(new);
        let (command, seq) = if self.explicit.tick(starts_replay) {
            (Command::Explicit, number)
        } else {
            let command = if self.naks_left > 0 { Command::Nak } else { Command::Ack };
            self.acked = self.delivered;
            self.naks_left = self.naks_left.saturating_sub(1);
            (command, self.delivered)
        };
        let prior_payload = std::mem::replace(&mut self.sent_payload, body.is_some());
        (Header { payload: body.is_some(), prior_payload, command, seq }, body)
    }

    #[inline(always)]
    fn skip(&mut self, flits: u64) {
        self.sent_payload &= flits == 0;
        self.explicit.skip(flits);
        self.window.skip(flits);
    }
}
