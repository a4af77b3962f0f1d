//! The 24-bit flit header (Tables 6-14 and 6-15) and the sequence numbers in it.

/// Runs from 1 to a top and wraps, so it has a distance and no order. Zero is reserved.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Seq(pub u16);

impl Seq {
    #[inline(always)]
    pub fn next(self, top: u16) -> Self {
        Self(if self.0 == top { 1 } else { self.0 + 1 })
    }

    pub fn back(self, steps: u16, top: u16) -> Self {
        Self((self.0 + top - 1 - steps) % top + 1)
    }

    #[inline(always)]
    pub fn after(self, earlier: Self, top: u16) -> u16 {
        if self.0 >= earlier.0 { self.0 - earlier.0 } else { self.0 + top - earlier.0 }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    /// `seq` is the flit's own number.
    Explicit = 0b000,
    ExplicitReplayed = 0b001,
    /// `seq` is the partner's, and `low` the low three bits of the flit's own.
    Ack = 0b010,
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

    /// `None` for a reserved `op`.
    pub fn parse(bits: u32) -> Option<Self> {
        let op = *[Op::Explicit, Op::ExplicitReplayed, Op::Ack, Op::ReplayRequest].get(bits as usize >> 21)?;
        let numbers = (bits >> 8) as u16;
        let (seq, low) = if bits >> 22 == 0 { (numbers, 0) } else { (numbers >> 3, numbers as u8 & 7) };
        Some(Self { op, payload: bits >> 20 & 1 == 1, seq: Seq(seq & 511), low })
    }
}
