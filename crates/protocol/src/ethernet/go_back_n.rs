//! Go-back-N from end to end, for one connection: what recovers the losses that LLR does not.

use std::collections::VecDeque;

/// Half of the 16-bit sequence space.
const MAX_IN_FLIGHT: usize = (1 << 15) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feedback {
    /// The last number delivered.
    Ack(u16),
    /// The number expected. It acknowledges all before it.
    Nack(u16),
}

pub struct Sender<T> {
    /// Unacknowledged PDUs with their sizes, the first numbered `oldest`.
    unacked: VecDeque<(T, u16)>,
    oldest: u16,
    /// How many of the last of them are to be sent again.
    to_resend: u16,
    bytes: u32,
    /// It has given up the PDUs before `oldest`, and the receiver may not know.
    has_skipped: bool,
}

impl<T> Default for Sender<T> {
    fn default() -> Self {
        Self { unacked: VecDeque::new(), oldest: 0, to_resend: 0, bytes: 0, has_skipped: false }
    }
}

impl<T> Sender<T> {
    #[inline]
    pub fn in_flight(&self) -> usize {
        self.unacked.len()
    }

    #[inline]
    pub fn next_psn(&self) -> u16 {
        self.oldest.wrapping_add(self.unacked.len() as u16)
    }

    #[inline]
    pub fn fits(&self, size: u16, window: u32) -> bool {
        self.bytes + u32::from(size) <= window && self.unacked.len() < MAX_IN_FLIGHT
    }

    /// Keeps a new PDU and gives its number.
    #[inline]
    pub fn send(&mut self, pdu: T, size: u16) -> u16 {
        debug_assert_eq!(self.to_resend, 0);
        let psn = self.next_psn();
        self.unacked.push_back((pdu, size));
        self.bytes += u32::from(size);
        psn
    }

    /// The next PDU to send again, with its number. It stays the next until `resent`.
    #[inline]
    pub fn resend(&self) -> Option<(u16, &T)> {
        let (pdu, _) = self.unacked.get(self.unacked.len() - usize::from(self.to_resend))?;
        Some((self.next_psn().wrapping_sub(self.to_resend), pdu))
    }

    pub fn resent(&mut self) {
        self.to_resend -= 1;
    }

    pub fn go_back(&mut self) {
        self.to_resend = self.unacked.len() as u16;
    }

    /// Says whether it freed anything.
    #[inline]
    pub fn on_feedback(&mut self, feedback: Feedback) -> bool {
        let expected = match feedback {
            Feedback::Ack(psn) => psn.wrapping_add(1),
            Feedback::Nack(psn) => psn,
        };
        let freed = usize::from(expected.wrapping_sub(self.oldest));
        if freed > self.unacked.len() {
            return false;
        }
        self.bytes -= self.unacked.drain(..freed).map(|(_, size)| u32::from(size)).sum::<u32>();
        (self.oldest, self.to_resend) = (expected, self.to_resend.min(self.unacked.len() as u16));
        self.has_skipped &= freed == 0;
        // Of a large pod's millions of connections, most have nothing in flight.
        if self.unacked.is_empty() {
            self.unacked = VecDeque::new();
        }
        if matches!(feedback, Feedback::Nack(_)) {
            self.go_back();
        }
        freed > 0
    }

    /// Gives up all that is unacknowledged.
    pub fn abandon(&mut self) {
        self.has_skipped |= !self.unacked.is_empty();
        (self.oldest, self.to_resend, self.bytes) = (self.next_psn(), 0, 0);
        self.unacked.clear();
    }

    /// Whether the receiver must be told to go on from this PDU.
    #[inline]
    pub fn restarts_at(&self, psn: u16) -> bool {
        self.has_skipped && psn == self.oldest
    }
}

#[derive(Default)]
pub struct Receiver {
    expected: u16,
    /// A NACK has been raised for the present gap.
    nacked: bool,
    /// What the sender has yet to be told.
    pub owed: Option<Feedback>,
}

impl Receiver {
    /// Says whether to deliver the PDU.
    #[inline]
    pub fn receive(&mut self, psn: u16, restart: bool) -> bool {
        let ahead = psn.wrapping_sub(self.expected) as i16;
        let ahead = if restart { ahead.min(0) } else { ahead };
        if ahead == 0 {
            (self.expected, self.nacked, self.owed) = (psn.wrapping_add(1), false, Some(Feedback::Ack(psn)));
        } else if ahead < 0 {
            self.owed.get_or_insert(Feedback::Ack(self.expected.wrapping_sub(1)));
        } else if !std::mem::replace(&mut self.nacked, true) {
            self.owed = Some(Feedback::Nack(self.expected));
        }
        ahead == 0
    }
}
