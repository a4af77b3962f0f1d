use arbitrary_int::prelude::*;
use bitbybit::bitfield;

use crate::protocol::ethernet::Feedback;
use crate::transaction::Id;

pub const RH_BYTES: usize = 8;

/// The reliability header. It is sent big-endian, so `ver` comes first.
#[bitfield(u64, default = 0, forbid_overlaps, debug)]
#[derive(PartialEq, Eq)]
pub struct Rh {
    #[bits(62..=63, rw)]
    ver: u2,
    /// The values are ours: 0 for an ACK, 1 for a NACK, 2 for neither.
    #[bits(60..=61, rw)]
    op: u2,
    /// The source.
    #[bits(48..=57, rw)]
    xpuid: u10,
    #[bits(32..=47, rw)]
    npsn: u16,
    #[bits(30..=31, rw)]
    vc: u2,
    #[bits(16..=25, rw)]
    partition: u10,
    #[bits(0..=15, rw)]
    apsn: u16,
}

impl Rh {
    #[inline]
    pub fn of(source: Id, npsn: u16, vc: u8, partition: u16, feedback: Option<Feedback>) -> Self {
        let (op, apsn) = match feedback {
            Some(Feedback::Ack(psn)) => (0, psn),
            Some(Feedback::Nack(psn)) => (1, psn),
            None => (2, 0),
        };
        Self::default()
            .with_op(u2::new(op))
            .with_xpuid(u10::masked_new(source))
            .with_npsn(npsn)
            .with_vc(u2::masked_new(vc))
            .with_partition(u10::masked_new(partition))
            .with_apsn(apsn)
    }

    /// `None` for an unknown version or `op`.
    pub fn parse(bytes: [u8; RH_BYTES]) -> Option<Self> {
        Some(Self::new_with_raw_value(u64::from_be_bytes(bytes)))
            .filter(|rh| rh.ver().value() == 0 && rh.op().value() != 3)
    }

    pub fn emit(self) -> [u8; RH_BYTES] {
        self.raw_value().to_be_bytes()
    }

    #[inline]
    pub fn feedback(self) -> Option<Feedback> {
        match self.op().value() {
            0 => Some(Feedback::Ack(self.apsn())),
            1 => Some(Feedback::Nack(self.apsn())),
            _ => None,
        }
    }
}
