//! The UART (§6.4.4): a stream of words from one end's firmware to the other's, with credits and a reset.

use std::collections::VecDeque;

use flitwise_base::units::{Picos, Time};

use super::message::Message;

/// The number of words that the transmit buffer holds, and also the receive buffer.
const BUFFER: u16 = 128;
/// The largest number of data words in one message.
const MAX_WORDS: u16 = 32;
/// The credit counters have 12 bits.
const MODULUS: u16 = 4096;
const FLITS_BETWEEN_UPDATES: u8 = 4;
/// The number of No-Op words that precede a reset request. They end any message that the reset has cut short.
const NO_OPS: usize = 40;
const RESET_TIMEOUT: Picos = Picos::from_micros(10_000);

/// One end of the UART. Firmware calls `write`, `read` and `reset`, and the DL's message handler calls the rest.
#[derive(Clone, Default)]
pub struct Uart {
    stream: UartStream,
    /// Words that must be sent one after another, with no other message between them.
    burst: VecDeque<u32>,
    /// The number of data words of the current message that have yet to arrive.
    expected: u8,
    /// Whether the partner's reset request has yet to be answered.
    owes_response: bool,
    /// While this end's reset request is unanswered, the time at which it tries again.
    retry_at: Option<Time>,
}

/// The buffers and the credit counters of a UART stream, which a reset clears.
#[derive(Clone, Default)]
struct UartStream {
    outgoing: VecDeque<u32>,
    incoming: VecDeque<u32>,
    /// The number of words sent, modulo `MODULUS`.
    sent: u16,
    /// The partner's last DataFCSeq, up to which `sent` may grow.
    limit: u16,
    /// The number of words that firmware has read, modulo `MODULUS`.
    read: u16,
    /// The last DataFCSeq that this end has sent.
    reported: Option<u16>,
    /// The number of flits before this end may send another DataFCSeq.
    wait: u8,
}

impl Uart {
    /// Queues a word for the partner. Returns false if there is no room, or if a reset is under way.
    pub fn write(&mut self, word: u32) -> bool {
        let has_room = self.retry_at.is_none() && self.stream.outgoing.len() < BUFFER.into();
        if has_room {
            self.stream.outgoing.push_back(word);
        }
        has_room
    }

    pub fn read(&mut self) -> Option<u32> {
        let word = self.stream.incoming.pop_front()?;
        self.stream.read = (self.stream.read + 1) % MODULUS;
        Some(word)
    }

    pub fn reset(&mut self, now: Time) {
        let words = [Message::NoOp; NO_OPS].into_iter().chain([Message::UartResetRequest { stream: 0, all: false }]);
        self.stream = UartStream::default();
        self.retry_at = Some(now + RESET_TIMEOUT);
        self.burst = words.map(Message::emit).collect();
    }

    pub fn next_deadline(&self) -> Time {
        self.retry_at.unwrap_or(Time::NEVER)
    }

    /// Advances the timers, once for each flit that goes out.
    pub fn tick(&mut self, now: Time) {
        self.stream.wait = self.stream.wait.saturating_sub(1);
        if self.next_deadline() <= now {
            self.reset(now);
        }
    }

    /// Returns the current DataFCSeq, if the partner has not yet been told it.
    pub fn update(&self) -> Option<u16> {
        let sequence = (self.stream.read + BUFFER) % MODULUS;
        (self.retry_at.is_none() && self.stream.reported != Some(sequence)).then_some(sequence)
    }

    /// Returns the number of words that the next message can carry.
    fn sendable(&self) -> u16 {
        let UartStream { outgoing, sent, limit, .. } = &self.stream;
        (limit.wrapping_sub(*sent) % MODULUS).min(outgoing.len() as u16).min(MAX_WORDS)
    }

    /// Returns whether a message is partly sent, so that no other class may send.
    pub fn is_mid_message(&self) -> bool {
        !self.burst.is_empty()
    }

    pub fn has_word(&self) -> bool {
        self.is_mid_message()
            || self.owes_response
            || self.stream.wait == 0 && self.update().is_some()
            || self.sendable() > 0
    }

    pub fn next_word(&mut self) -> Option<u32> {
        if self.is_mid_message() {
            return self.burst.pop_front();
        }
        let message = if std::mem::take(&mut self.owes_response) {
            Message::UartResetResponse { stream: 0, all: false, status: 0 }
        } else if let Some(sequence) = self.update().filter(|_| self.stream.wait == 0) {
            self.stream.reported = Some(sequence);
            self.stream.wait = FLITS_BETWEEN_UPDATES;
            Message::UartCredit { stream: 0, sequence }
        } else {
            let words = Some(self.sendable()).filter(|&words| words > 0)?;
            self.stream.sent = (self.stream.sent + words) % MODULUS;
            self.burst.extend(self.stream.outgoing.drain(..usize::from(words)));
            Message::UartTransport { stream: 0, words: words as u8 }
        };
        Some(message.emit())
    }

    /// Consumes `word` and returns true if it is data of a UART message. The data is discarded unless the channel is
    /// `online`.
    pub fn take_data(&mut self, word: u32, online: bool) -> bool {
        let Some(expected) = self.expected.checked_sub(1) else { return false };
        let has_room = online && self.retry_at.is_none() && self.stream.incoming.len() < BUFFER.into();
        if has_room {
            self.stream.incoming.push_back(word);
        }
        self.expected = expected;
        true
    }

    pub fn receive(&mut self, message: Message, online: bool) {
        match message {
            Message::UartTransport { words, .. } => self.expected = words,
            _ if !online => {}
            Message::UartCredit { stream: 0, sequence } if self.retry_at.is_none() => self.stream.limit = sequence,
            Message::UartResetRequest { .. } => {
                self.stream = UartStream::default();
                self.owes_response = true;
            }
            Message::UartResetResponse { status: 0, .. } => self.retry_at = None,
            _ => {}
        }
    }
}
