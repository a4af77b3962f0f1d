//! The UART (§6.4.4): a stream of words from one end's firmware to the other's, with credits and a reset.

use std::collections::VecDeque;

use super::message::Message;
use flitwise_base::units::{Picos, Time};

/// Words of each buffer, and of one message.
const BUFFER: u16 = 128;
const MAX_WORDS: u16 = 32;
/// The counters have 12 bits.
const MODULUS: u16 = 4096;
const FLITS_BETWEEN_UPDATES: u8 = 4;
/// They end any message that the reset has cut short.
const NO_OPS: usize = 40;
const RESET_TIMEOUT: Picos = Picos::from_micros(10_000);

#[derive(Clone, Default)]
pub struct Uart {
    stream: Stream,
    /// Words that nothing may come between.
    burst: VecDeque<u32>,
    /// The data words of a message that have yet to arrive.
    expected: u8,
    owes_response: bool,
    /// While a reset of its own is unanswered, when it tries again.
    retry_at: Option<Time>,
}

/// What a reset clears.
#[derive(Clone, Default)]
struct Stream {
    outgoing: VecDeque<u32>,
    incoming: VecDeque<u32>,
    sent: u16,
    /// The partner's last DataFCSeq.
    limit: u16,
    read: u16,
    /// Its own last, and the flits before it may send the next.
    reported: Option<u16>,
    wait: u8,
}

impl Uart {
    /// False if there is no room.
    pub fn write(&mut self, word: u32) -> bool {
        let has_room = self.retry_at.is_none() && self.stream.outgoing.len() < BUFFER.into();
        self.stream.outgoing.extend(has_room.then_some(word));
        has_room
    }

    pub fn read(&mut self) -> Option<u32> {
        let word = self.stream.incoming.pop_front()?;
        self.stream.read = (self.stream.read + 1) % MODULUS;
        Some(word)
    }

    pub fn reset(&mut self, now: Time) {
        let words = [Message::NoOp; NO_OPS].into_iter().chain([Message::UartResetRequest { stream: 0, all: false }]);
        (self.stream, self.retry_at) = (Stream::default(), Some(now + RESET_TIMEOUT));
        self.burst = words.map(Message::emit).collect();
    }

    pub fn timeout(&self) -> Time {
        self.retry_at.unwrap_or(Time::NEVER)
    }

    /// A flit goes out.
    pub fn tick(&mut self, now: Time) {
        self.stream.wait = self.stream.wait.saturating_sub(1);
        if self.timeout() <= now {
            self.reset(now);
        }
    }

    /// The DataFCSeq that the partner has not been told.
    pub fn update(&self) -> Option<u16> {
        let sequence = (self.stream.read + BUFFER) % MODULUS;
        (self.retry_at.is_none() && self.stream.reported != Some(sequence)).then_some(sequence)
    }

    fn sendable(&self) -> u16 {
        let Stream { outgoing, sent, limit, .. } = &self.stream;
        (limit.wrapping_sub(*sent) % MODULUS).min(outgoing.len() as u16).min(MAX_WORDS)
    }

    pub fn holds_the_line(&self) -> bool {
        !self.burst.is_empty()
    }

    pub fn has_word(&self) -> bool {
        self.holds_the_line()
            || self.owes_response
            || self.stream.wait == 0 && self.update().is_some()
            || self.sendable() > 0
    }

    pub fn next_word(&mut self) -> Option<u32> {
        if self.holds_the_line() {
            return self.burst.pop_front();
        }
        let message = if std::mem::take(&mut self.owes_response) {
            Message::UartResetResponse { stream: 0, all: false, status: 0 }
        } else if let Some(sequence) = self.update().filter(|_| self.stream.wait == 0) {
            (self.stream.reported, self.stream.wait) = (Some(sequence), FLITS_BETWEEN_UPDATES);
            Message::UartCredit { stream: 0, sequence }
        } else {
            let words = Some(self.sendable()).filter(|&words| words > 0)?;
            self.stream.sent = (self.stream.sent + words) % MODULUS;
            self.burst.extend(self.stream.outgoing.drain(..usize::from(words)));
            Message::UartTransport { stream: 0, words: words as u8 }
        };
        Some(message.emit())
    }

    /// Says whether the word was data. Unless its channel is `online`, it is discarded.
    pub fn take_data(&mut self, word: u32, online: bool) -> bool {
        let Some(expected) = self.expected.checked_sub(1) else { return false };
        let has_room = online && self.retry_at.is_none() && self.stream.incoming.len() < BUFFER.into();
        self.stream.incoming.extend(has_room.then_some(word));
        self.expected = expected;
        true
    }

    pub fn receive(&mut self, message: Message, online: bool) {
        match message {
            Message::UartTransport { words, .. } => self.expected = words,
            _ if !online => {}
            Message::UartCredit { stream: 0, sequence } if self.retry_at.is_none() => self.stream.limit = sequence,
            Message::UartResetRequest { .. } => (self.stream, self.owes_response) = (Stream::default(), true),
            Message::UartResetResponse { status: 0, .. } => self.retry_at = None,
            _ => {}
        }
    }
}
