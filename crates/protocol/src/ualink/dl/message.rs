//! The 32-bit words of DL messages (§6.4, Tables 6-3 to 6-13).

use crate::ualink::{Checked, rules};

/// A channel and whether it is to be online. This is the content of the TargetState and Response fields.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ChannelState {
    pub channel: u8,
    pub online: bool,
}

/// A channel negotiation message (§6.4.3). `wanted` is the state that the sender wants, and `received` is the request
/// that it answers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Negotiation {
    Request(ChannelState),
    Ack { wanted: ChannelState, received: ChannelState },
    Nack { wanted: ChannelState, received: ChannelState },
    Pending { received: ChannelState },
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Message {
    NoOp,
    /// A rate notification, with the UPLI clock in units of 50 kHz.
    Rate {
        ack: bool,
        rate: u16,
    },
    DeviceId {
        ack: bool,
        accelerator: bool,
        id: Option<u16>,
    },
    PortNumber {
        ack: bool,
        port: Option<u16>,
    },
    Channel(Negotiation),
    /// The header of a UART message, which `words` words of data follow.
    UartTransport {
        stream: u8,
        words: u8,
    },
    UartCredit {
        stream: u8,
        sequence: u16,
    },
    UartResetRequest {
        stream: u8,
        all: bool,
    },
    UartResetResponse {
        stream: u8,
        all: bool,
        status: u8,
    },
}

impl ChannelState {
    fn emit(self) -> u32 {
        u32::from(self.online) << 3 | u32::from(self.channel)
    }

    fn parse(bits: u32) -> Self {
        Self { channel: bits as u8 & 7, online: bits & 8 != 0 }
    }
}

impl Message {
    pub fn emit(self) -> u32 {
        let at = |value: u32, bit: u32| value << bit;
        let valid = |value: Option<u16>| value.map_or(0, |value| at(1, 31) | at(value.into(), 16));
        match self {
            Self::NoOp => 0x000,
            Self::Rate { ack, rate } => 0x100 | at(ack.into(), 12) | at(rate.into(), 16),
            Self::DeviceId { ack, accelerator, id } => {
                0x140 | at(ack.into(), 12) | at(accelerator.into(), 29) | valid(id)
            }
            Self::PortNumber { ack, port } => 0x180 | at(ack.into(), 12) | valid(port),
            Self::Channel(negotiation) => {
                let (command, target, response) = match negotiation {
                    Negotiation::Request(wanted) => (0b0100, wanted.emit(), 0),
                    Negotiation::Ack { wanted, received } => (0b0110, wanted.emit(), received.emit()),
                    Negotiation::Nack { wanted, received } => (0b0111, wanted.emit(), received.emit()),
                    Negotiation::Pending { received } => (0b1000, 0, received.emit()),
                };
                0x120 | at(target, 16) | at(command, 20) | at(response, 24)
            }
            Self::UartTransport { stream, words } => 0x004 | at(stream.into(), 9) | at(u32::from(words) - 1, 27),
            Self::UartCredit { stream, sequence } => 0x044 | at(stream.into(), 9) | at(sequence.into(), 20),
            Self::UartResetRequest { stream, all } => 0x184 | at(stream.into(), 9) | at(all.into(), 12),
            Self::UartResetResponse { stream, all, status } => {
                0x1C4 | at(stream.into(), 9) | at(all.into(), 12) | at(status.into(), 13)
            }
        }
    }

    pub fn parse(word: u32) -> Checked<Self> {
        let bits = |low: u32, width: u32| word >> low & ((1 << width) - 1);
        let valid = |width| (bits(31, 1) == 1).then(|| bits(16, width) as u16);
        let flag = bits(12, 1) == 1;
        let stream = bits(9, 3) as u8;
        // Bits 8:0 give the class and the type, except for bit 1, which is reserved.
        Ok(match word & 0x1FD {
            0x000 => Self::NoOp,
            0x100 => Self::Rate { ack: flag, rate: bits(16, 16) as u16 },
            0x140 => Self::DeviceId { ack: flag, accelerator: bits(29, 2) == 1, id: valid(10) },
            0x180 => Self::PortNumber { ack: flag, port: valid(12) },
            0x120 => {
                let wanted = ChannelState::parse(word >> 16);
                let received = ChannelState::parse(word >> 24);
                Self::Channel(match bits(20, 4) {
                    0b0100 => Negotiation::Request(wanted),
                    0b0110 => Negotiation::Ack { wanted, received },
                    0b0111 => Negotiation::Nack { wanted, received },
                    0b1000 => Negotiation::Pending { received },
                    other => return Err(rules::NEGOTIATION.violation("Command", other)),
                })
            }
            0x004 => Self::UartTransport { stream, words: bits(27, 5) as u8 + 1 },
            0x044 => Self::UartCredit { stream, sequence: bits(20, 12) as u16 },
            0x184 => Self::UartResetRequest { stream, all: flag },
            0x1C4 => Self::UartResetResponse { stream, all: flag, status: bits(13, 3) as u8 },
            _ => return Err(rules::WORD.violation("message word", word)),
        })
    }
}
