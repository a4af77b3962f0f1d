//! Sends and answers DL messages (§6.4), and negotiates channels (§6.4.3).

use std::collections::VecDeque;

use flitwise_base::units::Time;

use super::message::{ChannelState, Message, Negotiation};
use super::pacing::Pacing;
use super::uart::Uart;
use crate::ualink::Checked;
use crate::{DeviceKind, Identity};

pub const TL_CHANNEL: u8 = 0;
pub const UART_CHANNEL: u8 = 4;

/// The sender and receiver of one end's DL messages.
///
/// Before each outgoing flit, the DL calls `tick` and then takes words from `next_word`. It passes each word that
/// arrives to `receive`.
#[derive(Clone, Default)]
pub struct MessageHandler {
    /// The queued messages of the basic class: rates, device ids and port numbers.
    basic: VecDeque<Message>,
    /// The queued messages of the control class, which negotiate channels.
    control: VecDeque<Message>,
    pub uart: Uart,
    /// The class that was last offered a word.
    last_class: MessageClass,
    channels: [Channel; 8],
    pub pacing: Pacing,
    /// The time of the last flit that went out.
    now: Time,
    /// The identity of this end, once management has configured it.
    identity: Option<Identity>,
    partner_device: Option<(DeviceKind, u16)>,
    partner_port: Option<u16>,
}

/// The classes of messages, which share the link by round robin.
#[derive(Clone, Copy, Default)]
enum MessageClass {
    #[default]
    Uart,
    Basic,
    Control,
}

impl MessageClass {
    const COUNT: usize = 3;

    fn next(self) -> Self {
        match self {
            Self::Uart => Self::Basic,
            Self::Basic => Self::Control,
            Self::Control => Self::Uart,
        }
    }
}

#[derive(Clone, Copy, Default)]
struct Channel {
    online: bool,
    /// Whether this end has asked for a change, and waits for the answer.
    asked: bool,
    /// Whether this end has agreed to the partner's request, and waits for the confirming Ack.
    agreed: bool,
}

impl MessageHandler {
    pub fn online(&self, channel: u8) -> bool {
        self.channels[usize::from(channel)].online
    }

    /// Asks for a channel to go online or offline, unless a change is under way or the channel is in that state
    /// already.
    pub fn request(&mut self, channel: u8, online: bool) {
        let state = &mut self.channels[usize::from(channel)];
        if state.online != online && !state.asked && !state.agreed {
            state.asked = true;
            self.control.push_back(Message::Channel(Negotiation::Request(ChannelState { channel, online })));
        }
    }

    /// Sends this end's Device ID and Port Number, which the partner answers with its own.
    pub fn introduce(&mut self, identity: Identity) {
        self.identity = Some(identity);
        self.basic.extend([self.device_id(false), self.port_number(false)]);
    }

    /// Returns the partner's identity, once both parts of it have arrived.
    pub fn partner(&self) -> Option<Identity> {
        self.partner_device.zip(self.partner_port).map(|((end, id), port)| Identity { end, id, port })
    }

    fn device_id(&self, ack: bool) -> Message {
        let accelerator = self.identity.is_some_and(|identity| identity.end == DeviceKind::Accelerator);
        Message::DeviceId { ack, accelerator, id: self.identity.map(|identity| identity.id) }
    }

    fn port_number(&self, ack: bool) -> Message {
        Message::PortNumber { ack, port: self.identity.map(|identity| identity.port) }
    }

    /// Advances the timers, just before a flit goes out.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        self.uart.tick(now);
        if let Some(rate) = self.pacing.poll(now) {
            self.basic.push_back(Message::Rate { ack: false, rate });
        }
    }

    /// Returns when `tick` next has something to do.
    pub fn next_deadline(&self) -> Time {
        // A UART credit update waits for a number of flits, so every flit matters until it has gone.
        let counts_flits = self.online(UART_CHANNEL) && self.uart.update().is_some();
        if counts_flits { Time::ZERO } else { self.pacing.next_deadline().min(self.uart.next_deadline()) }
    }

    pub fn has_word(&self) -> bool {
        !self.basic.is_empty() || !self.control.is_empty() || self.online(UART_CHANNEL) && self.uart.has_word()
    }

    pub fn next_word(&mut self) -> Option<u32> {
        let online = self.online(UART_CHANNEL);
        if online && self.uart.is_mid_message() {
            return self.uart.next_word();
        }
        for _ in 0..MessageClass::COUNT {
            self.last_class = self.last_class.next();
            let word = match self.last_class {
                MessageClass::Uart if online => self.uart.next_word(),
                MessageClass::Uart => None,
                MessageClass::Basic => self.basic.pop_front().map(Message::emit),
                MessageClass::Control => self.control.pop_front().map(Message::emit),
            };
            if word.is_some() {
                return word;
            }
        }
        None
    }

    pub fn receive(&mut self, word: u32) -> Checked {
        // The end that agreed may receive UART words before the confirming Ack, which travels in another class.
        let Channel { online, agreed, .. } = self.channels[usize::from(UART_CHANNEL)];
        if self.uart.take_data(word, online || agreed) {
            return Ok(());
        }
        match Message::parse(word)? {
            Message::Channel(negotiation) => self.negotiate(negotiation),
            Message::Rate { ack: true, .. } => self.pacing.on_ack(self.now),
            Message::Rate { rate, .. } => {
                self.pacing.on_notification(rate);
                self.basic.push_back(Message::Rate { ack: true, rate: 0 });
            }
            Message::DeviceId { ack, accelerator, id } => {
                self.partner_device =
                    id.map(|id| (if accelerator { DeviceKind::Accelerator } else { DeviceKind::Switch }, id));
                if !ack {
                    self.basic.push_back(self.device_id(true));
                }
            }
            Message::PortNumber { ack, port } => {
                self.partner_port = port;
                if !ack {
                    self.basic.push_back(self.port_number(true));
                }
            }
            message => self.uart.receive(message, online || agreed),
        }
        Ok(())
    }

    fn negotiate(&mut self, negotiation: Negotiation) {
        let ack = |state| Message::Channel(Negotiation::Ack { wanted: state, received: state });
        match negotiation {
            Negotiation::Request(wanted) => {
                self.channels[usize::from(wanted.channel)].agreed = true;
                self.control.push_back(ack(wanted));
            }
            // When two requests cross, the first Ack answers this end's request and the second confirms the partner's.
            Negotiation::Ack { received, .. } => {
                let channel = &mut self.channels[usize::from(received.channel)];
                if std::mem::take(&mut channel.asked) {
                    self.control.push_back(ack(received));
                } else if !std::mem::take(&mut channel.agreed) {
                    return;
                }
                if !channel.agreed {
                    channel.online = received.online;
                }
            }
            // After a Pending, it is the partner's turn to ask.
            Negotiation::Nack { received, .. } | Negotiation::Pending { received } => {
                self.channels[usize::from(received.channel)].asked = false;
            }
        }
    }
}
