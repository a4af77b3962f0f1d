//! The data link layer (§6): TL flits in larger flits, with CRC, replay, link messages and link state.

mod flit;
mod format;
mod header;
mod message;
mod messenger;
#[cfg(test)]
pub mod model;
mod pacing;
mod packing;
mod replay;
mod state;
#[cfg(test)]
pub mod tests;
mod uart;
pub mod window;

pub use flit::{Flit, Flit640};
pub use format::{Format, Reading, Replay};
pub use header::Seq;
pub use message::{Message, Negotiation};
pub use messenger::UART_CHANNEL;
use messenger::{Messenger, TL_CHANNEL};
pub use packing::Unpacker;
use packing::{Body, Packer};
pub use replay::TOP;
use state::LinkState;

use super::Checked;
use super::tl::Train;
use crate::peer::{OnWire, Unit};
use flitwise_base::transaction::Sideband;
use flitwise_base::units::Picos;

/// How long flits may go unacknowledged before the link is given up (§6.6.6.8).
pub const WATCHDOG: Picos = Picos::from_micros(1000);

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether flits travel as bytes.
    pub wire: bool,
    pub replay: window::Config,
}

/// What fills one flit time on a link.
pub enum Packet<F: Format> {
    Fields(F::Header, Option<Box<Body>>),
    /// The body comes along only for its stamps.
    Bytes(Box<[u8]>, Option<Box<Body>>),
    /// A flit that the physical layer could not make out.
    Garbled,
    /// An Idle flit of the reconciliation sublayer.
    Control,
}

impl<F: Format> Packet<F> {
    /// So that the partner cannot take it for good.
    pub fn invert_crc(&mut self) {
        match self {
            Self::Bytes(bytes, _) => bytes[F::CRC].iter_mut().for_each(|byte| *byte ^= 0xFF),
            Self::Fields(..) => *self = Self::Garbled,
            Self::Garbled | Self::Control => {}
        }
    }
}

impl<F: Format> OnWire for Packet<F> {
    fn units(&self) -> Vec<Option<Unit>> {
        match self {
            Self::Bytes(bytes, body) => vec![Some(Unit::new(bytes.to_vec(), body.is_some()))],
            Self::Garbled => vec![None],
            Self::Fields(..) | Self::Control => Vec::new(),
        }
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.into(), Some(Box::default()))
    }
}

/// What a transmitted flit held.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sent {
    Payload,
    Replay,
    Nothing,
}

/// One end of a link.
#[derive(Clone)]
pub struct Dl<F: Format> {
    wire: bool,
    state: LinkState,
    pub replay: F::Replay<Box<Body>>,
    packer: Packer,
    unpacker: Box<Unpacker>,
    messenger: Box<Messenger>,
    /// What the messenger last said, since it is seldom in the cache.
    has_word: bool,
    /// Whether the TL may send: the link is up and its channel online.
    open: bool,
}

impl<F: Format> Dl<F> {
    pub fn new(config: Config) -> Self {
        Self {
            wire: config.wire,
            state: LinkState::Fault,
            replay: Replay::new(config.replay),
            packer: Packer::default(),
            unpacker: Box::default(),
            messenger: Box::default(),
            has_word: false,
            open: false,
        }
    }

    /// The physical layer has trained, and management enables the link.
    pub fn enable(&mut self) {
        self.state = self.state.on_fault(false).enable();
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, LinkState::Up { .. })
    }

    /// It is not even training.
    pub fn is_down(&self) -> bool {
        matches!(self.state, LinkState::Fault | LinkState::Idle)
    }

    /// What the reconciliation sublayer reports.
    pub fn on_fault(&mut self, fault: bool) {
        self.enter(self.state.on_fault(fault));
    }

    /// Contains an error from above replay (§6.7.4).
    pub fn shut(&mut self) {
        self.enter(self.state.shut());
    }

    pub fn messenger(&self) -> &Messenger {
        &self.messenger
    }

    pub fn with_messenger<T>(&mut self, change: impl FnOnce(&mut Messenger) -> T) -> T {
        let result = change(&mut self.messenger);
        (self.has_word, self.open) = (self.messenger.has_word(), self.is_up() && self.messenger.online(TL_CHANNEL));
        result
    }

    fn enter(&mut self, state: LinkState) {
        let was_up = self.is_up();
        self.state = state;
        let came_up = self.is_up() && !was_up;
        self.with_messenger(|messenger| came_up.then(|| messenger.request(TL_CHANNEL, true)));
    }

    /// Whether the next flit would say anything that the partner does not know.
    #[inline(always)]
    pub fn has_news(&self, tl_has_work: bool) -> bool {
        match self.state {
            LinkState::Up { .. } => self.replay.has_news() || self.has_payload(tl_has_work),
            state => matches!(state, LinkState::Nop { .. }),
        }
    }

    #[inline(always)]
    fn has_payload(&self, tl_has_work: bool) -> bool {
        self.replay.window().has_room() && (self.open && tl_has_work || self.packer.has_carry() || self.has_word)
    }

    /// Fills the next flit time, which lies in FEC group `group`. `fill` adds a number of TL flits to a
    /// train, and says whether it had that many.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        group: u64,
        tl_has_work: bool,
        mut fill: impl FnMut(&mut Train, u32) -> bool,
    ) -> (Packet<F>, Sent) {
        let mut body = None;
        match self.state {
            LinkState::Up { .. } if self.replay.window().watchdog_expired() => {
                self.enter(LinkState::Idle);
                return (Packet::Control, Sent::Nothing);
            }
            LinkState::Up { .. } if self.has_payload(tl_has_work) => {
                let Self { packer, messenger, has_word, open, wire, .. } = self;
                let words = std::iter::from_fn(|| if *has_word { next_word(messenger, has_word) } else { None });
                body = packer.pack::<F>(
                    *wire,
                    words,
                    #[inline(always)]
                    |train, flits| *open && tl_has_work && fill(train, flits),
                );
            }
            LinkState::Up { .. } => {}
            LinkState::Nop { .. } => self.enter(self.state.on_nop_sent()),
            LinkState::Fault | LinkState::Idle => return (Packet::Control, Sent::Nothing),
        }
        let new = body.is_some();
        let (header, body) = self.replay.transmit(group, body);
        let sent = match body {
            _ if new => Sent::Payload,
            Some(_) => Sent::Replay,
            None => Sent::Nothing,
        };
        if !self.wire {
            return (Packet::Fields(header, body), sent);
        }
        let image = body.as_ref().and_then(|body| body.image.as_deref());
        (Packet::Bytes(F::emit(image.unwrap_or(&Flit::NOP), header), body), sent)
    }

    /// Passes on the TL flits that `packet` completes, if it is accepted.
    #[inline(always)]
    pub fn receive(&mut self, packet: Packet<F>, deliver: impl FnOnce(&mut Train, &[Sideband]) -> Checked) -> Checked {
        let parsed = if let Packet::Bytes(bytes, _) = &packet { F::parse(bytes) } else { None };
        let header = match &packet {
            Packet::Fields(header, _) => Some(*header),
            Packet::Bytes(..) => parsed.as_ref().map(|(header, _)| *header),
            Packet::Garbled => None,
            Packet::Control => {
                self.enter(self.state.on_control_flit());
                return Ok(());
            }
        };
        if self.state != (LinkState::Up { control_flits: 0 }) {
            self.enter(self.state.on_data_flit(header.is_some()));
            if !self.is_up() {
                return Ok(());
            }
        }
        if !self.replay.receive(header) {
            return Ok(());
        }

        let (Packet::Fields(_, Some(mut sent)) | Packet::Bytes(_, Some(mut sent))) = packet else { return Ok(()) };
        let (body, sidebands) = match &parsed {
            Some((_, flit)) => (self.unpacker.unpack(F::SEGMENTS, flit)?, &sent.train.sidebands[..]),
            None => (&mut *sent, &[][..]),
        };
        let was_open = self.open;
        if !body.words.is_empty() {
            std::hint::cold_path();
            body.words.iter().try_for_each(|&word| self.messenger.receive(word))?;
            (self.has_word, self.open) = (self.messenger.has_word(), self.messenger.online(TL_CHANNEL));
        }
        // What arrives on an offline channel is discarded (§6.4.3). A partner sends no TL flit after
        // the word that closes the channel, nor before the one that opens it.
        if was_open || self.open {
            deliver(&mut body.train, sidebands)?;
        }
        self.packer.recycle(sent);
        Ok(())
    }
}

#[cold]
fn next_word(messenger: &mut Messenger, has_more: &mut bool) -> Option<u32> {
    let word = messenger.next_word();
    *has_more = messenger.has_word();
    word
}
