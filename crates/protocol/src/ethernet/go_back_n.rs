//! End-to-end go-back-N for one connection. It recovers the losses that link-level retry does not.
//!
//! Each protocol data unit (PDU) has a 16-bit packet sequence number (PSN).

use std::collections::VecDeque;

/// The limit on unacknowledged PDUs, which keeps them within half of the sequence space.
const MAX_IN_FLIGHT: usize = (1 << 15) - 1;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Feedback {
    /// Acknowledges all PDUs up to and including this PSN.
    Ack(u16),
    /// Asks for the PDUs from this PSN on, and acknowledges all before it.
    Nack(u16),
}

/// The sending end of a connection. While `resend` returns a PDU, the caller must not `send` a new one.
pub struct Sender<T> {
    /// The unacknowledged PDUs with their sizes. The first has the PSN `oldest`.
    unacked: VecDeque<(T, u16)>,
    oldest: u16,
    /// How many PDUs at the end of `unacked` must be sent again.
    to_resend: u16,
    /// The sum of the sizes in `unacked`.
    bytes: u32,
    /// Whether the PDUs before `oldest` were abandoned, and the receiver may not know that yet.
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

    /// Whether the window has space for a new PDU of `size` bytes.
    #[inline]
    pub fn fits(&self, size: u16, window: u32) -> bool {
        self.bytes + u32::from(size) <= window && self.unacked.len() < MAX_IN_FLIGHT
    }

    /// Keeps a copy of a new PDU, and returns its PSN.
    #[inline]
    pub fn send(&mut self, pdu: T, size: u16) -> u16 {
        debug_assert_eq!(self.to_resend, 0, "retransmissions go before new PDUs");
        let psn = self.next_psn();
        self.unacked.push_back((pdu, size));
        self.bytes += u32::from(size);
        psn
    }

    /// Returns the next PDU to retransmit, with its PSN. It returns the same one until `resent` is called.
    #[inline]
    pub fn resend(&self) -> Option<(u16, &T)> {
        let (pdu, _) = self.unacked.get(self.unacked.len() - usize::from(self.to_resend))?;
        Some((self.next_psn().wrapping_sub(self.to_resend), pdu))
    }

    /// Notes that the PDU from `resend` has been sent.
    pub fn resent(&mut self) {
        self.to_resend -= 1;
    }

    /// Starts to retransmit all unacknowledged PDUs.
    pub fn go_back(&mut self) {
        self.to_resend = self.unacked.len() as u16;
    }

    /// Handles an ACK or a NACK. Returns whether it acknowledged any PDU for the first time.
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
        self.oldest = expected;
        self.to_resend = self.to_resend.min(self.unacked.len() as u16);
        self.has_skipped &= freed == 0;
        // Release the memory: a large pod has millions of connections, and most have nothing in flight.
        if self.unacked.is_empty() {
            self.unacked = VecDeque::new();
        }
        if matches!(feedback, Feedback::Nack(_)) {
            self.go_back();
        }
        freed > 0
    }

    /// Discards all unacknowledged PDUs.
    pub fn abandon(&mut self) {
        self.has_skipped |= !self.unacked.is_empty();
        self.oldest = self.next_psn();
        self.to_resend = 0;
        self.bytes = 0;
        self.unacked.clear();
    }

    /// Whether this PDU must carry the restart flag, which tells the receiver to skip the abandoned PDUs before it.
    #[inline]
    pub fn restarts_at(&self, psn: u16) -> bool {
        self.has_skipped && psn == self.oldest
    }
}

/// The receiving end of a connection.
#[derive(Default)]
pub struct Receiver {
    expected: u16,
    /// Whether a NACK has been raised for the current gap in the sequence.
    nacked: bool,
    /// The ACK or NACK that has yet to be sent. The caller takes it.
    pub pending_feedback: Option<Feedback>,
}

impl Receiver {
    /// Handles the arrival of a PDU, and returns whether to deliver it.
    #[inline]
    pub fn receive(&mut self, psn: u16, restart: bool) -> bool {
        let ahead = psn.wrapping_sub(self.expected) as i16;
        let ahead = if restart { ahead.min(0) } else { ahead };
        if ahead == 0 {
            self.expected = psn.wrapping_add(1);
            self.nacked = false;
            self.pending_feedback = Some(Feedback::Ack(psn));
        } else if ahead < 0 {
            self.pending_feedback.get_or_insert(Feedback::Ack(self.expected.wrapping_sub(1)));
        } else if !self.nacked {
            self.nacked = true;
            self.pending_feedback = Some(Feedback::Nack(self.expected));
        }
        ahead == 0
    }
}
