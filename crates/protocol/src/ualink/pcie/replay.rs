//! Go-back-N with PCIe's flit header. A flit that carries an Ack or a Nak has no room for its own number,
//! so the receiver counts payload flits from the last that had.

use super::{Command, Header};
use crate::ualink::dl::window::{Cadence, Config, Next, Window};
use crate::ualink::dl::{self, Seq};

pub const TOP: u16 = 1023;
const NAK_COPIES: u8 = 3;

#[derive(Clone, Hash)]
pub struct Replay<B> {
    window: Window<B>,
    explicit: Cadence<4>,
    sent_payload: bool,
    /// What the partner has last been told of `delivered`.
    acked: Seq,
    naks_left: u8,

    delivered: Seq,
    /// The number of the last payload flit that passed, unless a loss has put that in doubt.
    counted: Option<Seq>,
    /// Bad flits since the last good one.
    missed: u8,
    /// While it waits for a replay, the flits since it asked.
    waiting: Option<u16>,
}

impl<B: Clone> Replay<B> {
    fn ask_for_replay(&mut self) -> bool {
        let waited = self.waiting.map(|flits| flits + 1).filter(|&flits| flits < self.window.config.limit);
        (self.waiting, self.naks_left) =
            (waited.or(Some(0)), if waited.is_none() { NAK_COPIES } else { self.naks_left });
        false
    }
}

impl<B: Clone + Send> dl::Replay<B> for Replay<B> {
    type Header = Header;

    fn new(config: Config) -> Self {
        Self {
            window: Window::new(config, TOP),
            explicit: Cadence::START,
            sent_payload: false,
            acked: Seq(TOP),
            naks_left: 0,
            delivered: Seq(TOP),
            counted: Some(Seq(TOP)),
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
    fn has_news(&self) -> bool {
        self.is_recovering() || self.acked != self.delivered
    }

    #[inline(always)]
    fn receive(&mut self, header: Option<Header>) -> bool {
        self.window.tick();
        let Some(Header { payload, prior_payload, command, seq }) = header.filter(|header| header.seq != Seq(0)) else {
            (self.missed, self.window.bad_flits) = (self.missed.saturating_add(1), self.window.bad_flits + 1);
            return self.waiting.is_some() && self.ask_for_replay();
        };
        // One lost NOP costs nothing.
        if std::mem::take(&mut self.missed) > u8::from(!prior_payload) {
            self.counted = None;
        }
        if command == Command::Explicit {
            self.counted = Some(seq);
        } else {
            self.counted = self.counted.map(|last| if payload { last.next(TOP) } else { last });
            self.window.acknowledge(seq);
            if command == Command::Nak {
                self.window.replay_from(seq.next(TOP));
            }
        }
        match self.counted {
            Some(number) if payload && number == self.delivered.next(TOP) => {
                (self.delivered, self.waiting) = (number, None);
                true
            }
            // A NOP in step, or a replay that has gone back further than it needed to.
            Some(number) if self.delivered.after(number, TOP) <= TOP / 2 => {
                self.waiting = None;
                false
            }
            _ => self.ask_for_replay(),
        }
    }

    #[inline(always)]
    fn transmit(&mut self, _group: u64, new: Option<B>) -> (Header, Option<B>) {
        let Next { number, body, starts_replay, .. } = self.window.next(new);
        let (command, seq) = if self.explicit.tick(starts_replay) {
            (Command::Explicit, number)
        } else {
            let command = if self.naks_left > 0 { Command::Nak } else { Command::Ack };
            (self.acked, self.naks_left) = (self.delivered, self.naks_left.saturating_sub(1));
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
