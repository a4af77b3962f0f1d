//! The flit header of UALink 128G, which is bytes DLP0 and DLP1 of the PCIe flit.

use crate::ualink::dl::Seq;

/// The offset in a flit of its data link payload (DLP), which starts with the header.
pub const DLP_AT: usize = 236;

/// The replay command, which says what the header's sequence number means.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    /// `seq` is the flit's own number.
    Explicit = 0,
    /// `seq` is the last flit that was received in order.
    Ack = 1,
    /// `seq` is the last flit that was received in order, and all later flits must be sent again.
    Nak = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    pub payload: bool,
    /// Whether the flit before this one had a payload.
    pub prior_payload: bool,
    pub command: Command,
    pub seq: Seq,
}

impl Header {
    pub fn emit(self) -> u16 {
        u16::from(self.payload) << 14 | u16::from(self.prior_payload) << 13 | (self.command as u16) << 10 | self.seq.0
    }

    /// Returns `None` for a reserved flit usage, and for the Nak of a single flit, which go-back-N does not use.
    pub fn parse(bits: u16) -> Option<Self> {
        let payload = match bits >> 14 {
            0 => false,
            1 => true,
            _ => return None,
        };
        let command = match bits >> 10 & 3 {
            0 => Command::Explicit,
            1 => Command::Ack,
            2 => Command::Nak,
            _ => return None,
        };
        Some(Self { payload, prior_payload: bits >> 13 & 1 == 1, command, seq: Seq(bits & 1023) })
    }
}
