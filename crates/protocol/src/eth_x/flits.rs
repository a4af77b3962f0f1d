//! The transaction-layer (TL) flits of PAXI, ETH-X's AXI bridge. Each flit carries one transfer on one AXI channel. The
//! consecutive flits of a burst are kept together, and are divided only where a packet is full.

use std::ops::Range;

use flitwise_base::transaction::{Data, Sideband};

use super::atomic::COMPARE;
use crate::ethernet::Record;
use crate::rules;

rules! {
    RULES:
    FLIT "paxi.flit", "the TL flit is of no known kind, has no legal burst, or runs past its packet", "assumed";
    BURST "paxi.burst", "W must bring all the beats of one AW, and LAST with the last", "AXI5, with an assumed layout";
    NO_REQUEST "paxi.no-request", "a response must answer an open request", "AXI5, with an assumed layout";
}

/// The size of an AR or AW flit.
pub const ADDRESS_BYTES: u16 = 16;
/// The size of a B flit.
const RESPONSE_BYTES: u16 = 3;
const APB_BYTES: u16 = 9;

/// The AXI channel, or the kind of APB transfer, of a flit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Channel {
    /// AXI's AR channel.
    ReadAddress,
    /// AXI's AW channel, with any beats of W that follow it.
    WriteAddress,
    /// AXI's W channel.
    WriteData,
    /// AXI's R channel.
    ReadData,
    /// AXI's B channel.
    WriteResponse,
    ApbRead,
    ApbWrite,
    ApbReadResponse,
    ApbWriteResponse,
}

// The error codes of AXI's RESP signal. OKAY is zero.
pub const SLVERR: u8 = 0b10;
pub const DECERR: u8 = 0b11;

/// Consecutive TL flits of one burst.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flits {
    pub channel: Channel,
    pub id: u16,
    /// AWATOP in a request, and RESP in a response.
    pub code: u8,
    pub address: u64,
    /// The size of the whole burst in bytes.
    pub len: u16,
    /// The base-2 logarithm of the size of a beat.
    pub beat_log2: u8,
    /// The offset of the first valid byte in the first of these beats.
    pub offset: u8,
    /// The number of bytes from there to the last valid byte of these beats.
    pub bytes: u16,
    /// Whether some of those bytes are disabled. There is then one beat, and `data` ends with a mask of `bytes` bytes.
    pub masked: bool,
    /// Whether the statistics count those bytes as payload. This is not sent.
    pub is_payload: bool,
    /// Whether the burst ends with these flits.
    pub last: bool,
    pub entropy: u8,
    /// The contents of the whole beats, or APB's data word.
    pub data: Data,
    pub sideband: Sideband,
}

impl Flits {
    /// Makes one flit that has no beats and ends its burst. Its other signals are zero.
    #[inline(always)]
    pub fn new(channel: Channel, beat_log2: u8, sideband: Sideband) -> Self {
        Self {
            channel,
            id: 0,
            code: 0,
            address: 0,
            len: 0,
            beat_log2,
            offset: 0,
            bytes: 0,
            masked: false,
            is_payload: true,
            last: true,
            entropy: 0,
            data: None,
            sideband,
        }
    }

    /// Adds the beats that hold `len` bytes at `address`. In `data`, a mask may follow those bytes.
    #[inline(always)]
    pub fn carrying(mut self, address: u64, len: u16, data: Data) -> Self {
        #[cold]
        fn in_beats(data: &[u8], len: usize, offset: usize, width: usize) -> Box<[u8]> {
            let (values, mask) = data.split_at(len);
            let mut beats = vec![0; (offset + values.len()).next_multiple_of(width)];
            beats[offset..][..values.len()].copy_from_slice(values);
            beats.extend(mask);
            beats.into()
        }
        self.offset = (address & ((1 << self.beat_log2) - 1)) as u8;
        self.bytes = len;
        self.data = data.map(|data| in_beats(&data, len.into(), self.offset.into(), 1 << self.beat_log2));
        self
    }

    /// Returns the valid bytes of the beats, followed by any mask.
    #[inline(always)]
    pub fn operands(&self) -> Data {
        let beats = self.data.as_deref()?;
        std::hint::cold_path();
        let mask = if self.masked { beats.get(1 << self.beat_log2..)? } else { &[] };
        Some([beats.get(self.offset.into()..)?.get(..self.bytes.into())?, mask].concat().into())
    }

    /// Returns the number of beats in these flits.
    #[inline(always)]
    pub fn beats(&self) -> u16 {
        self.beats_of(self.offset.into(), self.bytes)
    }

    /// Returns the number of beats in a burst of `len` bytes at `address`.
    #[inline(always)]
    pub fn beats_of(&self, address: u64, len: u16) -> u16 {
        ((address as u16 & ((1 << self.beat_log2) - 1)) + len + (1 << self.beat_log2) - 1) >> self.beat_log2
    }

    /// Returns the range of the valid bytes in each beat.
    pub fn spans(&self) -> impl Iterator<Item = Range<u16>> {
        let first = u16::from(self.offset);
        let end = first + self.bytes;
        let width = 1 << self.beat_log2;
        (0..self.beats()).map(move |index| first.saturating_sub(index * width)..width.min(end - index * width))
    }

    /// Appends the next beats of the same burst.
    #[inline]
    pub fn append(&mut self, beats: &Self) {
        if self.bytes == 0 {
            self.offset = beats.offset;
        }
        // The limit is far above any legal burst. It keeps a malformed stream from overflowing the count.
        self.bytes = (self.bytes + beats.bytes).min(1 << 14);
        self.sideband = beats.sideband;
        self.masked |= beats.masked;
        if let Some(more) = &beats.data {
            self.data = Some([self.data.as_deref().unwrap_or_default(), more].concat().into());
        }
    }

    /// Returns the size of the flit that precedes the beats.
    #[inline(always)]
    fn head_size(&self) -> u16 {
        match self.channel {
            Channel::ReadAddress | Channel::WriteAddress => ADDRESS_BYTES,
            Channel::WriteData | Channel::ReadData => 0,
            Channel::WriteResponse => RESPONSE_BYTES,
            Channel::ApbRead | Channel::ApbWrite | Channel::ApbReadResponse | Channel::ApbWriteResponse => APB_BYTES,
        }
    }

    #[inline(always)]
    fn beat_size(&self) -> BeatSize {
        let width = 1 << self.beat_log2;
        match self.channel {
            Channel::WriteAddress | Channel::WriteData => BeatSize { whole: width + 2, strobes: width / 8 },
            Channel::ReadData => BeatSize { whole: width + 4, strobes: 0 },
            _ => BeatSize { whole: 0, strobes: 0 },
        }
    }
}

/// The bytes that one beat takes in a packet. They are zero on a channel that has no beats.
struct BeatSize {
    /// The size of the flit of a whole beat.
    whole: u16,
    /// The size of the strobes that a W flit adds for a partial beat.
    strobes: u16,
}

impl Record for Flits {
    #[inline(always)]
    fn size(&self) -> u16 {
        if self.bytes == 0 {
            return self.head_size();
        }
        let beats = self.beats();
        let BeatSize { whole, strobes } = self.beat_size();
        let starts_partial = self.offset != 0;
        let ends_partial = (u16::from(self.offset) + self.bytes) & ((1 << self.beat_log2) - 1) != 0;
        let partial_beats = beats.min(u16::from(starts_partial) + u16::from(ends_partial | self.masked));
        self.head_size() + beats * whole + partial_beats * strobes
    }

    #[inline(always)]
    fn payload(&self) -> u16 {
        // Only one of the two operands of a compare-and-swap counts.
        if self.is_payload { self.bytes >> u8::from(self.code == COMPARE) } else { 0 }
    }

    #[inline(always)]
    fn sideband(&mut self) -> &mut Sideband {
        &mut self.sideband
    }

    #[inline(always)]
    fn entropy(&self) -> u8 {
        self.entropy
    }

    /// The caller splits only flits that do not fit whole, so the last beat always stays behind.
    #[inline(always)]
    fn split_front(&mut self, space: u16) -> Option<Self> {
        let BeatSize { whole, strobes } = self.beat_size();
        if whole == 0 {
            return None;
        }
        let space = space.checked_sub(self.head_size())?;
        let beats = (space.saturating_sub(if self.offset != 0 { strobes } else { 0 }) / whole).min(self.beats() - 1);
        if beats == 0 && self.channel != Channel::WriteAddress {
            return None;
        }
        let mut data = None;
        if let Some(all) = self.data.take() {
            let (front, back) = all.split_at(usize::from(beats) << self.beat_log2);
            data = Some(front.into());
            self.data = Some(back.into());
        }
        let offset = if beats == 0 { 0 } else { std::mem::take(&mut self.offset) };
        let front = Self { offset, bytes: (beats << self.beat_log2) - u16::from(offset), last: false, data, ..*self };
        self.bytes -= front.bytes;
        if self.channel == Channel::WriteAddress {
            self.channel = Channel::WriteData;
        }
        Some(front)
    }
}
