//! Sends and answers DL messages, and negotiates channels (§6.4.3).

use std::collections::VecDeque;

use super::message::{ChannelState, Message, Negotiation};
use crate::protocol::ualink::{Checked, Violation};

pub const TL_CHANNEL: u8 = 0;
/// The TL rate, in units of 50 kHz, that the DL's own overhead allows.
const UNPACED_RATE: u16 = 30_664;

#[derive(Clone, Default)]
pub struct Messenger {
    outbox: VecDeque<Message>,
    channels: [Channel; 8],
    /// Data words of a UART message that have yet to arrive.
    uart_words: u8,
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
            self.outbox.push_back(Message::Channel(Negotiation::Request(ChannelState { channel, online })));
        }
    }

    #[inline]
    pub fn has_word(&self) -> bool {
        !self.outbox.is_empty()
    }

    #[inline]
    pub fn next_word(&mut self) -> Option<u32> {
        self.outbox.pop_front().map(Message::emit)
    }

    pub fn receive(&mut self, word: u32) -> Checked {
        if self.uart_words > 0 {
            self.uart_words -= 1;
            return Ok(());
        }
        match Message::parse(word)? {
            Message::Channel(negotiation) => self.negotiate(negotiation),
            Message::Rate { ack: false, rate: rate @ ..UNPACED_RATE } => {
                return Violation::of("rate", rate, "this model cannot pace its flits", "6.5");
            }
            Message::Rate { ack: false, .. } => self.outbox.push_back(Message::Rate { ack: true, rate: 0 }),
            // No management has configured this end, and it says so.
            Message::DeviceId { ack: false, .. } => {
                self.outbox.push_back(Message::DeviceId { ack: true, accelerator: false, id: None });
            }
            Message::PortNumber { ack: false, .. } => {
                self.outbox.push_back(Message::PortNumber { ack: true, port: None })
            }
            // There is no firmware to read the UART.
            Message::UartTransport { words, .. } => self.uart_words = words,
            _ => {}
        }
        Ok(())
    }

    fn negotiate(&mut self, negotiation: Negotiation) {
        let ack = |state| Message::Channel(Negotiation::Ack { wanted: state, received: state });
        match negotiation {
            Negotiation::Request(wanted) => {
                self.channels[usize::from(wanted.channel)].agreed = true;
                self.outbox.push_back(ack(wanted));
            }
            // When requests cross, the first Ack answers ours and the second confirms the partner's.
            Negotiation::Ack { received, .. } => {
                let channel = &mut self.channels[usize::from(received.channel)];
                if std::mem::take(&mut channel.asked) {
                    self.outbox.push_back(ack(received));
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
