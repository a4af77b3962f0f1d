//! Sends and answers DL messages (§6.4), and negotiates channels (§6.4.3).

use std::collections::VecDeque;

use super::message::{ChannelState, Message, Negotiation};
use super::pacing::Pacing;
use super::uart::Uart;
use crate::ualink::Checked;
use crate::{End, Identity};
use flitwise_base::units::Time;

pub const TL_CHANNEL: u8 = 0;
pub const UART_CHANNEL: u8 = 4;

#[derive(Clone, Default)]
pub struct Messenger {
    /// With the UART, the three classes that take turns.
    basic: VecDeque<Message>,
    control: VecDeque<Message>,
    pub uart: Uart,
    turn: usize,
    channels: [Channel; 8],
    pub pacing: Pacing,
    /// The time of the last flit that went out.
    now: Time,
    /// Unset until management has configured it.
    identity: Option<Identity>,
    partner_device: Option<(End, u16)>,
    partner_port: Option<u16>,
}

#[derive(Clone, Copy, Default)]
struct Channel {
    online: bool,
    /// This end has asked, and waits for the answer.
    asked: bool,
    /// This end has agreed to the partner's request, and waits for the confirming Ack.
    agreed: bool,
}

impl Messenger {
    pub fn online(&self, channel: u8) -> bool {
        self.channels[usize::from(channel)].online
    }

    /// Asks for a change, unless one is under way or the channel is in that state already.
    pub fn request(&mut self, channel: u8, online: bool) {
        let state = &mut self.channels[usize::from(channel)];
        if state.online != online && !state.asked && !state.agreed {
            state.asked = true;
            self.control.push_back(Message::Channel(Negotiation::Request(ChannelState { channel, online })));
        }
    }

    /// Tells the partner who this end is, and asks the same.
    pub fn introduce(&mut self, identity: Identity) {
        self.identity = Some(identity);
        self.basic.extend([self.device_id(false), self.port_number(false)]);
    }

    /// As far as it has said.
    pub fn partner(&self) -> Option<Identity> {
        self.partner_device.zip(self.partner_port).map(|((end, id), port)| Identity { end, id, port })
    }

    fn device_id(&self, ack: bool) -> Message {
        let accelerator = self.identity.is_some_and(|own| own.end == End::Accelerator);
        Message::DeviceId { ack, accelerator, id: self.identity.map(|own| own.id) }
    }

    fn port_number(&self, ack: bool) -> Message {
        Message::PortNumber { ack, port: self.identity.map(|own| own.port) }
    }

    /// A flit is about to go out.
    pub fn tick(&mut self, now: Time) {
        self.now = now;
        self.uart.tick(now);
        self.basic.extend(self.pacing.poll(now).map(|rate| Message::Rate { ack: false, rate }));
    }

    /// When `tick` next has something to do.
    pub fn due(&self) -> Time {
        let counts_flits = self.online(UART_CHANNEL) && self.uart.update().is_some();
        if counts_flits { Time::ZERO } else { self.pacing.due().min(self.uart.timeout()) }
    }

    pub fn has_word(&self) -> bool {
        !self.basic.is_empty() || !self.control.is_empty() || self.online(UART_CHANNEL) && self.uart.has_word()
    }

    pub fn next_word(&mut self) -> Option<u32> {
        let online = self.online(UART_CHANNEL);
        if online && self.uart.holds_the_line() {
            return self.uart.next_word();
        }
        (0..3).find_map(|_| {
            self.turn = (self.turn + 1) % 3;
            match self.turn {
                0 => online.then(|| self.uart.next_word()).flatten(),
                1 => self.basic.pop_front().map(Message::emit),
                _ => self.control.pop_front().map(Message::emit),
            }
        })
    }

    pub fn receive(&mut self, word: u32) -> Checked {
        // The end that agreed may hear from the UART before the confirming Ack, which is in another class.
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
                self.partner_device = id.map(|id| (if accelerator { End::Accelerator } else { End::Switch }, id));
                self.basic.extend((!ack).then(|| self.device_id(true)));
            }
            Message::PortNumber { ack, port } => {
                self.partner_port = port;
                self.basic.extend((!ack).then(|| self.port_number(true)));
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
            // When requests cross, the first Ack answers ours and the second confirms the partner's.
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
            // After "pending" it is the partner's turn to ask.
            Negotiation::Nack { received, .. } | Negotiation::Pending { received } => {
                self.channels[usize::from(received.channel)].asked = false;
            }
        }
    }
}
