//! PAXI's TL flits, each of which carries one transfer on one AXI channel. The consecutive flits of a
//! burst are kept together, and divided only where a packet is full.

use super::atomic::COMPARE;
use crate::ethernet::Record;
use flitwise_base::transaction::{Data, Sideband};

pub const ADDRESS_BYTES: u16 = 16;
const RESPONSE_BYTES: u16 = 3;
const APB_BYTES: u16 = 9;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// AR.
    ReadAddress,
    /// AW, and any beats of W that follow it.
    WriteAddress,
    /// W.
    WriteData,
    /// R.
    ReadData,
    /// B.
    WriteResponse,
    ApbRead,
    ApbWrite,
    ApbReadResponse,
    ApbWriteResponse,
}

/// A response's RESP when it is not OKAY.
pub const SLVERR: u8 = 0b10;
pub const DECERR: u8 = 0b11;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flits {
    pub channel: Channel,
    pub id: u16,
    /// AWATOP, or RESP.
    pub code: u8,
    pub address: u64,
    /// The bytes of the whole burst.
    pub len: u16,
    /// Log 2 of the bytes in a beat.
    pub beat: u8,
    /// The bytes of the beats here that matter: the first, and how many.
    pub lane: u8,
    pub bytes: u16,
    /// Whether there are holes among them. It then has one beat, and its data ends with a mask of `bytes` bytes.
    pub masked: bool,
    /// Whether they count as payload. Not sent.
    pub useful: bool,
    /// Whether its burst ends here.
    pub last: bool,
    pub entropy: u8,
    /// Whole beats, or APB's word.
    pub data: Data,
    pub sideband: Sideband,
}

impl Flits {
    /// One flit with no beats, and every field zero.
    #[inline(always)]
    pub fn new(channel: Channel, beat: u8, sideband: Sideband) -> Self {
        let (id, code, address, len, lane, bytes, masked, entropy, data) = Default::default();
        Self {
            channel,
            id,
            code,
            address,
            len,
            beat,
            lane,
            bytes,
            masked,
            useful: true,
            last: true,
            entropy,
            data,
            sideband,
        }
    }

    /// With the beats that hold `len` bytes at `address`.
    #[inline(always)]
    pub fn carrying(mut self, address: u64, len: u16, data: Data) -> Self {
        #[cold]
        fn in_beats((values, mask): (&[u8], &[u8]), lane: usize, width: usize) -> Box<[u8]> {
            let mut beats = vec![0; (lane + values.len()).next_multiple_of(width)];
            beats[lane..][..values.len()].copy_from_slice(values);
            beats.extend(mask);
            beats.into()
        }
        (self.lane, self.bytes) = ((address & ((1 << self.beat) - 1)) as u8, len);
        self.data = data.map(|data| in_beats(data.split_at(len.into()), self.lane.into(), 1 << self.beat));
        self
    }

    /// The bytes that matter, and any mask.
    #[inline(always)]
    pub fn operands(&self) -> Data {
        let (beats, len) = (self.data.as_deref()?, usize::from(self.bytes));
        std::hint::cold_path();
        let mask = if self.masked { beats.get(1 << self.beat..)? } else { &[] };
        Some([beats.get(self.lane.into()..)?.get(..len)?, mask].concat().into())
    }

    #[inline(always)]
    pub fn beats(&self) -> u16 {
        self.beats_of(self.lane.into(), self.bytes)
    }

    /// The beats that a burst of `len` bytes at `address` has.
    #[inline(always)]
    pub fn beats_of(&self, address: u64, len: u16) -> u16 {
        ((address as u16 & ((1 << self.beat) - 1)) + len + (1 << self.beat) - 1) >> self.beat
    }

    /// The first and one past the last byte that matters in each beat.
    pub fn spans(&self) -> impl Iterator<Item = (u16, u16)> {
        let (first, end, width) = (u16::from(self.lane), u16::from(self.lane) + self.bytes, 1 << self.beat);
        (0..self.beats()).map(move |beat| (first.saturating_sub(beat * width), width.min(end - beat * width)))
    }

    /// Takes in the next beats of its burst.
    #[inline]
    pub fn append(&mut self, beats: &Self) {
        self.lane = if self.bytes == 0 { beats.lane } else { self.lane };
        (self.bytes, self.sideband) = ((self.bytes + beats.bytes).min(1 << 14), beats.sideband);
        self.masked |= beats.masked;
        if let Some(more) = &beats.data {
            self.data = Some([self.data.as_deref().unwrap_or_default(), more].concat().into());
        }
    }

    /// Of the flits before the beats.
    #[inline(always)]
    fn head_size(&self) -> u16 {
        match self.channel {
            Channel::ReadAddress | Channel::WriteAddress => ADDRESS_BYTES,
            Channel::WriteData | Channel::ReadData => 0,
            Channel::WriteResponse => RESPONSE_BYTES,
            Channel::ApbRead | Channel::ApbWrite | Channel::ApbReadResponse | Channel::ApbWriteResponse => APB_BYTES,
        }
    }

    /// Of the flit of a whole beat, and of the strobes that a W flit adds for a part of one.
    #[inline(always)]
    fn beat_size(&self) -> (u16, u16) {
        let width = 1 << self.beat;
        match self.channel {
            Channel::WriteAddress | Channel::WriteData => (width + 2, width / 8),
            Channel::ReadData => (width + 4, 0),
            _ => (0, 0),
        }
    }
}

impl Record for Flits {
    #[inline(always)]
    fn size(&self) -> u16 {
        if self.bytes == 0 {
            return self.head_size();
        }
        let (beats, (whole, strobes)) = (self.beats(), self.beat_size());
        let short_end = (u16::from(self.lane) + self.bytes) & ((1 << self.beat) - 1) != 0;
        self.head_size()
            + beats * whole
            + strobes * beats.min(u16::from(self.lane != 0) + u16::from(short_end | self.masked))
    }

    #[inline(always)]
    fn payload(&self) -> u16 {
        if self.useful { self.bytes >> u8::from(self.code == COMPARE) } else { 0 }
    }

    #[inline(always)]
    fn sideband(&mut self) -> &mut Sideband {
        &mut self.sideband
    }

    #[inline(always)]
    fn entropy(&self) -> u8 {
        self.entropy
    }

    /// The whole must not fit, so its last beat always stays behind.
    #[inline(always)]
    fn split_front(&mut self, room: u16) -> Option<Self> {
        let (whole, strobes) = Some(self.beat_size()).filter(|&(whole, _)| whole > 0)?;
        let room = room.checked_sub(self.head_size())?;
        let beats = (room.saturating_sub(if self.lane != 0 { strobes } else { 0 }) / whole).min(self.beats() - 1);
        if beats == 0 && self.channel != Channel::WriteAddress {
            return None;
        }
        let data = self.data.take().map(|data| {
            let (front, back) = data.split_at(usize::from(beats) << self.beat);
            self.data = Some(back.into());
            front.into()
        });
        let lane = if beats == 0 { 0 } else { std::mem::take(&mut self.lane) };
        let front = Self { lane, bytes: (beats << self.beat) - u16::from(lane), last: false, data, ..*self };
        self.bytes -= front.bytes;
        if self.channel == Channel::WriteAddress {
            self.channel = Channel::WriteData;
        }
        Some(front)
    }
}
