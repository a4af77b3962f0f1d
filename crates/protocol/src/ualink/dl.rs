//! The data link layer, DL (§6). It packs TL flits into larger DL flits, and adds a CRC, replay, link messages and the
//! link state.

mod explain;
mod flit;
mod flit640;
mod format;
mod header;
mod message;
mod message_handler;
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

use flitwise_base::transaction::Sideband;
use flitwise_base::units::Picos;

pub use self::flit::Flit;
pub use self::flit640::Flit640;
pub use self::format::{Format, HeaderFields, Replay};
pub use self::header::Seq;
pub use self::message::{Message, Negotiation};
use self::message_handler::TL_CHANNEL;
pub use self::message_handler::{MessageHandler, UART_CHANNEL};
pub use self::packing::Unpacker;
use self::packing::{Body, Packer};
pub use self::replay::MAX_SEQ;
use self::state::LinkState;
use super::Checked;
use super::tl::Train;
use crate::standalone::{FromWire, OnWire, WireUnit};

/// The time for which flits may go unacknowledged before the link goes down (§6.6.6.8).
pub const ACK_TIMEOUT: Picos = Picos::from_micros(1000);

#[derive(Clone, Copy, Debug)]
pub struct Config {
    /// Whether flits travel as bytes, as they do at `wire` fidelity.
    pub wire: bool,
    pub replay: window::Config,
}

/// The contents of one flit time on a link.
pub enum Packet<F: Format> {
    /// A flit as typed fields. A NOP flit has no body.
    Fields(F::Header, Option<Box<Body>>),
    /// A flit as bytes. The body travels with it only to carry the sidebands of its transfers.
    Bytes(Box<[u8]>, Option<Box<Body>>),
    /// A flit that the physical layer could not decode.
    Garbled,
    /// An Idle flit of the reconciliation sublayer.
    Control,
}

impl<F: Format> Packet<F> {
    /// Inverts the CRC, so that the partner cannot accept the flit.
    pub fn invert_crc(&mut self) {
        match self {
            Self::Bytes(bytes, _) => F::invert_crc(bytes),
            Self::Fields(..) => *self = Self::Garbled,
            Self::Garbled | Self::Control => {}
        }
    }
}

impl<F: Format> OnWire for Packet<F> {
    fn units(&self) -> Vec<Option<WireUnit>> {
        match self {
            Self::Bytes(bytes, body) => vec![Some(WireUnit::new(bytes.to_vec(), body.is_some()))],
            Self::Garbled => vec![None],
            Self::Fields(..) | Self::Control => Vec::new(),
        }
    }
}

impl<F: Format> FromWire for Packet<F> {
    fn of_bytes(bytes: &[u8]) -> Self {
        Self::Bytes(bytes.into(), Some(Box::default()))
    }
}

/// The use to which a flit time was put, for the accounting of the link's bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SlotUse {
    Payload,
    Replay,
    Nothing,
}

/// The data link layer of one end of a link.
///
/// The DL starts in the fault state, and trains once `enable` is called. After that, the port calls `receive` for each
/// flit that arrives, and `transmit` for each flit time in which `must_transmit` is true. Other flit times may be
/// accounted for with [`Replay::skip`].
#[derive(Clone)]
pub struct Dl<F: Format> {
    wire: bool,
    state: LinkState,
    pub replay: F::Replay<Box<Body>>,
    packer: Packer,
    unpacker: Box<Unpacker>,
    message_handler: Box<MessageHandler>,
    /// A copy of the message handler's `has_word`, which saves a cache miss on each flit.
    has_word: bool,
    /// Whether the TL may send, which it may when the link is up and the TL's channel is online.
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
            message_handler: Box::default(),
            has_word: false,
            open: false,
        }
    }

    /// Starts the link, once the physical layer has trained and management has enabled it.
    pub fn enable(&mut self) {
        self.state = self.state.on_fault(false).enable();
    }

    pub fn is_up(&self) -> bool {
        matches!(self.state, LinkState::Up { .. })
    }

    /// Returns whether the link is neither up nor training.
    pub fn is_down(&self) -> bool {
        matches!(self.state, LinkState::Fault | LinkState::Idle)
    }

    /// Handles the reconciliation sublayer's report that a fault has begun or ended.
    pub fn on_fault(&mut self, fault: bool) {
        self.enter(self.state.on_fault(fault));
    }

    /// Shuts the link down, to contain an error that replay cannot repair (§6.7.4).
    pub fn shut(&mut self) {
        self.enter(self.state.shut());
    }

    pub fn message_handler(&self) -> &MessageHandler {
        &self.message_handler
    }

    /// Runs `change` on the message handler, and then refreshes the copies of its state that the DL keeps.
    pub fn with_message_handler<T>(&mut self, change: impl FnOnce(&mut MessageHandler) -> T) -> T {
        let result = change(&mut self.message_handler);
        self.has_word = self.message_handler.has_word();
        self.open = self.is_up() && self.message_handler.online(TL_CHANNEL);
        result
    }

    fn enter(&mut self, state: LinkState) {
        let was_up = self.is_up();
        self.state = state;
        let came_up = self.is_up() && !was_up;
        self.with_message_handler(|message_handler| {
            if came_up {
                message_handler.request(TL_CHANNEL, true);
            }
        });
    }

    /// Returns whether the next flit would tell the partner anything that it does not know.
    #[inline(always)]
    pub fn must_transmit(&self, tl_has_work: bool) -> bool {
        match self.state {
            LinkState::Up { .. } => self.replay.must_transmit() || self.has_payload(tl_has_work),
            state => matches!(state, LinkState::Nop { .. }),
        }
    }

    #[inline(always)]
    fn has_payload(&self, tl_has_work: bool) -> bool {
        self.replay.window().has_room() && (self.open && tl_has_work || self.packer.has_carry() || self.has_word)
    }

    /// Fills the next flit time, which lies in FEC group `group`. `fill` must add the given number of TL flits to a
    /// train, and return whether it had that many.
    #[inline(always)]
    pub fn transmit(
        &mut self,
        group: u64,
        tl_has_work: bool,
        mut fill: impl FnMut(&mut Train, u32) -> bool,
    ) -> (Packet<F>, SlotUse) {
        let mut body = None;
        match self.state {
            LinkState::Up { .. } if self.replay.window().watchdog_expired() => {
                self.enter(LinkState::Idle);
                return (Packet::Control, SlotUse::Nothing);
            }
            LinkState::Up { .. } if self.has_payload(tl_has_work) => {
                let Self { packer, message_handler, has_word, open, wire, .. } = self;
                let words = std::iter::from_fn(|| if *has_word { next_word(message_handler, has_word) } else { None });
                body = packer.pack::<F>(
                    *wire,
                    words,
                    #[inline(always)]
                    |train, flits| *open && tl_has_work && fill(train, flits),
                );
            }
            LinkState::Up { .. } => {}
            LinkState::Nop { .. } => self.enter(self.state.on_nop_sent()),
            LinkState::Fault | LinkState::Idle => return (Packet::Control, SlotUse::Nothing),
        }
        let is_new = body.is_some();
        let (header, body) = self.replay.transmit(group, body);
        let sent = match body {
            _ if is_new => SlotUse::Payload,
            Some(_) => SlotUse::Replay,
            None => SlotUse::Nothing,
        };
        if !self.wire {
            return (Packet::Fields(header, body), sent);
        }
        let image = body.as_ref().and_then(|body| body.image.as_deref());
        (Packet::Bytes(F::emit(image.unwrap_or(&Flit::NOP), header), body), sent)
    }

    /// Handles a flit from the partner. If the flit is accepted, `deliver` is given the TL flits that end in it.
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
            for &word in &body.words {
                self.message_handler.receive(word)?;
            }
            self.has_word = self.message_handler.has_word();
            self.open = self.message_handler.online(TL_CHANNEL);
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

/// Takes the next message word, and notes whether another follows. It is kept out of line, since messages are rare.
#[cold]
fn next_word(message_handler: &mut MessageHandler, has_more: &mut bool) -> Option<u32> {
    let word = message_handler.next_word();
    *has_more = message_handler.has_word();
    word
}
