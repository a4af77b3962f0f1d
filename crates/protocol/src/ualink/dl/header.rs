//! The 24-bit flit header (Tables 6-14 and 6-15) and the sequence numbers in it.

/// A sequence number. It runs from 1 to a format's `max_seq` and then wraps, so two numbers have a distance but no
/// order. Zero is reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seq(pub u16);

impl Seq {
    #[inline(always)]
    pub fn next(self, max_seq: u16) -> Self {
        Self(if self.0 == max_seq { 1 } else { self.0 + 1 })
    }

    /// Returns the number that lies `steps` before this one.
    pub fn back(self, steps: u16, max_seq: u16) -> Self {
        Self((self.0 + max_seq - 1 - steps) % max_seq + 1)
    }

    /// Returns how many steps this number lies after `earlier`.
    #[inline(always)]
    pub fn after(self, earlier: Self, max_seq: u16) -> u16 {
        if self.0 >= earlier.0 { self.0 - earlier.0 } else { self.0 + max_seq - earlier.0 }
    }
}

/// The `op` field of a flit header, which says what its numbers mean.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `seq` is the flit's own number.
    Explicit = 0b000,
    /// `seq` is the flit's own number, and the flit is part of a replay.
    ExplicitReplayed = 0b001,
    /// `seq` is the last of the partner's flits that has arrived, and `low` is the low three bits of the flit's own
    /// number.
    Ack = 0b010,
    /// `seq` is the first of the partner's flits that must be sent again, and `low` is as in an Ack.
    ReplayRequest = 0b011,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FlitHeader {
    pub op: Op,
    pub payload: bool,
    pub seq: Seq,
    pub low: u8,
}

impl FlitHeader {
    pub fn is_explicit(self) -> bool {
        matches!(self.op, Op::Explicit | Op::ExplicitReplayed)
    }

    pub fn emit(self) -> u32 {
        let seq = u32::from(self.seq.0);
        let numbers = if self.is_explicit() { seq } else { seq << 3 | u32::from(self.low) };
        (self.op as u32) << 21 | u32::from(self.payload) << 20 | numbers << 8
    }

    /// Returns `None` if `op` is reserved.
    pub fn parse(bits: u32) -> Option<Self> {
        let op = match bits >> 21 {
            0b000 => Op::Explicit,
            0b001 => Op::ExplicitReplayed,
            0b010 => Op::Ack,
            0b011 => Op::ReplayRequest,
            _ => return None,
        };
        let numbers = (bits >> 8) as u16;
        let (seq, low) = if bits >> 22 == 0 { (numbers, 0) } else { (numbers >> 3, numbers as u8 & 7) };
        Some(Self { op, payload: bits >> 20 & 1 == 1, seq: Seq(seq & 511), low })
    }
}
