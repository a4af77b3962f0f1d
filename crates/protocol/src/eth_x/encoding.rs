//! The encoding of TL flits, most significant bit first. A flit starts with a type (3 bits) and a channel map (6 bits).
//! The signals of each channel in the map follow, and the flit is then padded to whole bytes.
//!
//! | Channel | Map bit | Signals and their bits |
//! |---|---|---|
//! | W | 4; and 5 if it has no strobes | LAST 1, USER 6, STRB, DATA |
//! | R | 3 | ID 12, RESP 2, LAST 1, USER 8, DATA |
//! | AW, AR | 2, 1 | ID 12, ADDR 64, LEN 8, SIZE 3, BURST 2, CACHE to REGION 16, USER 14 |
//! | B | 0 | ID 12, RESP 2, USER 1 |
//!
//! AW's USER starts with AWATOP. AR's USER ends with the number of bytes of the last beat that are not wanted.

use flitwise_base::transaction::{Sideband, mask_of};

use super::atomic::COMPARE;
use super::constants::PAGE;
use super::flits::{Channel, Flits, SLVERR};
use crate::ethernet::Pdu;

// The types of flit, one for each interface.
pub const DAXI: u64 = 0b001;
pub const CAXI: u64 = 0b010;
const APB: u64 = 0b100;

// The bits of the channel map.
const NO_STROBES: u64 = 1 << 5;
const W: u64 = 1 << 4;
const R: u64 = 1 << 3;
const AW: u64 = 1 << 2;
const AR: u64 = 1 << 1;
const B: u64 = 1;

// AXI's burst types.
const INCR: u64 = 1;
const WRAP: u64 = 2;

/// Appends bit fields to a packet.
struct Writer<'a> {
    out: &'a mut Vec<u8>,
    /// The number of bits in the last byte that have yet to be written.
    free: u32,
}

impl Writer<'_> {
    /// Appends fields, each given as its value and its width in bits.
    fn put(&mut self, fields: &[(u64, u32)]) -> &mut Self {
        debug_assert!(fields.iter().all(|&(value, bits)| bits == 64 || value >> bits == 0), "too wide: {fields:?}");
        for &(value, mut bits) in fields {
            while bits > 0 {
                if self.free == 0 {
                    self.out.push(0);
                    self.free = 8;
                }
                let taken = bits.min(self.free);
                bits -= taken;
                self.free -= taken;
                let last = self.out.len() - 1;
                self.out[last] |= ((value >> bits & ((1 << taken) - 1)) << self.free) as u8;
            }
        }
        self
    }

    /// Appends whole bytes. The fields before data always end on a byte boundary.
    fn data(&mut self, bytes: &[u8]) {
        debug_assert_eq!(self.free, 0);
        self.out.extend_from_slice(bytes);
    }
}

/// Appends the TL flits of `flits`, with one channel in each flit. `interface` is the type of every flit but APB's.
pub fn emit(flits: &Flits, interface: u64, out: &mut Vec<u8>) {
    let id = u64::from(flits.id);
    let code = u64::from(flits.code);
    let width = 1u16 << flits.beat_log2;
    let data = flits.data.as_deref().unwrap_or_default();
    let mut writer = Writer { out, free: 0 };
    let end = (flits.address % u64::from(width)) as u16 + flits.len;
    let burst = if flits.code == COMPARE && flits.address & u64::from(flits.len) != 0 { WRAP } else { INCR };
    let mut address = |map, user| {
        writer.put(&[(interface, 3), (map, 6), (id, 12), (flits.address, 64), (u64::from(end.div_ceil(width) - 1), 8)]);
        writer.put(&[(flits.beat_log2.into(), 3), (burst, 2), (0, 16), (user, 14)]);
    };
    match flits.channel {
        Channel::ReadAddress => address(AR, u64::from(end.next_multiple_of(width) - end)),
        Channel::WriteAddress => address(AW, code << 8),
        Channel::WriteResponse => _ = writer.put(&[(interface, 3), (B, 6), (id, 12), (code, 2), (0, 1)]),
        Channel::ApbRead | Channel::ApbWrite | Channel::ApbReadResponse | Channel::ApbWriteResponse => {
            let request = matches!(flits.channel, Channel::ApbRead | Channel::ApbWrite);
            let write = matches!(flits.channel, Channel::ApbWrite | Channel::ApbWriteResponse);
            writer.put(&[(APB, 3), (request.into(), 1), (write.into(), 1), ((code != 0).into(), 1), (0, 2)]);
            // APB carries the low 32 bits of the address.
            return writer.put(&[(flits.address & 0xFFFF_FFFF, 32)]).data(data.first_chunk().unwrap_or(&[0; 4]));
        }
        Channel::WriteData | Channel::ReadData => {}
    }
    for (index, (span, beat)) in (1..).zip(flits.spans().zip(data.chunks(width.into()))) {
        let last = u64::from(flits.last && index == flits.beats());
        if flits.channel == Channel::ReadData {
            writer.put(&[(interface, 3), (R, 6), (id, 12), (code, 2), (last, 1), (0, 8)]);
        } else if span == (0..width) && !flits.masked {
            writer.put(&[(interface, 3), (W | NO_STROBES, 6), (last, 1), (0, 6)]);
        } else {
            writer.put(&[(interface, 3), (W, 6), (last, 1), (0, 6)]);
            for byte in 0..width {
                let is_written =
                    span.contains(&byte) && !(flits.masked && data[usize::from(width + byte - span.start)] == 0);
                writer.put(&[(is_written.into(), 1)]);
            }
        }
        writer.data(beat);
    }
}

/// Reads bit fields from a packet. Each method returns `None` if the packet is too short or malformed.
struct Reader<'a> {
    bytes: &'a [u8],
    /// The position of the next bit.
    at: usize,
}

impl Reader<'_> {
    fn take(&mut self, mut bits: usize) -> Option<u64> {
        let mut value = 0;
        while bits > 0 {
            let left = 8 - self.at % 8;
            let taken = bits.min(left);
            value = value << taken | u64::from(*self.bytes.get(self.at / 8)?) >> (left - taken) & ((1 << taken) - 1);
            bits -= taken;
            self.at += taken;
        }
        Some(value)
    }

    fn fields<const N: usize>(&mut self, widths: [usize; N]) -> Option<[u64; N]> {
        let mut values = [0; N];
        for (value, bits) in values.iter_mut().zip(widths) {
            *value = self.take(bits)?;
        }
        Some(values)
    }

    fn data(&mut self, len: usize) -> Option<Box<[u8]>> {
        if !self.at.is_multiple_of(8) {
            return (0..len).map(|_| self.take(8).map(|byte| byte as u8)).collect();
        }
        self.at += 8 * len;
        self.bytes.get(self.at / 8 - len..self.at / 8).map(Box::from)
    }

    /// Reads the signals of the channel whose bit in the flit's `map` is `bit`. W's strobes must enable some byte.
    fn channel(&mut self, bit: u64, map: u64, beat: u8) -> Option<Flits> {
        let new = |channel| Flits::new(channel, beat, Sideband::BLANK);
        let width = 1u16 << beat;
        Some(match bit {
            W => {
                let [last, _user] = self.fields([1, 6])?;
                let mut strobes = u128::MAX >> (128 - width);
                if map & NO_STROBES == 0 {
                    strobes = (0..width).try_fold(0, |all, byte| Some(all | u128::from(self.take(1)?) << byte))?;
                }
                let start = strobes.trailing_zeros();
                let end = strobes.checked_ilog2()? + 1;
                let masked = start + strobes.count_ones() < end;
                let mut data = self.data(width.into())?.into_vec();
                if masked {
                    data.extend(mask_of((start..end).map(|byte| strobes >> byte & 1 == 1)));
                }
                Flits {
                    offset: start as u8,
                    bytes: (end - start) as u16,
                    masked,
                    last: last == 1,
                    data: Some(data.into()),
                    ..new(Channel::WriteData)
                }
            }
            R => {
                let [id, code, last, _user] = self.fields([12, 2, 1, 8])?;
                let data = Some(self.data(width.into())?);
                Flits { id: id as u16, code: code as u8, bytes: width, last: last == 1, data, ..new(Channel::ReadData) }
            }
            AW | AR => {
                let [id, address, beats, size, burst, _, user] = self.fields([12, 64, 8, 3, 2, 16, 14])?;
                let spanned = ((beats + 1) << beat) - address % u64::from(width);
                let (flits, len) = match bit {
                    AW => (Flits { code: (user >> 8) as u8, last: false, ..new(Channel::WriteAddress) }, spanned),
                    _ => (new(Channel::ReadAddress), spanned.checked_sub(user & 0x7F).filter(|&len| len > 0)?),
                };
                let known_burst = burst == INCR || (burst, flits.code) == (WRAP, COMPARE);
                let legal = size == u64::from(beat) && known_burst && address % PAGE + spanned <= PAGE;
                legal.then_some(Flits { id: id as u16, address, len: len as u16, ..flits })?
            }
            _ => {
                let [id, code, _] = self.fields([12, 2, 1])?;
                Flits { id: id as u16, code: code as u8, ..new(Channel::WriteResponse) }
            }
        })
    }

    /// Reads the next flit, and appends a record for each of its channels. Returns false at a flit with no channel,
    /// which ends the packet.
    fn flit(&mut self, beat: u8, records: &mut Vec<Flits>) -> Option<bool> {
        match self.take(3)? {
            APB => {
                let [request, write, error, _, address] = self.fields([1, 1, 1, 2, 32])?;
                let word = self.data(4)?;
                let channel = match (request == 1, write == 1) {
                    (true, false) => Channel::ApbRead,
                    (true, true) => Channel::ApbWrite,
                    (false, false) => Channel::ApbReadResponse,
                    (false, true) => Channel::ApbWriteResponse,
                };
                let code = if error == 1 { SLVERR } else { 0 };
                let data = matches!(channel, Channel::ApbWrite | Channel::ApbReadResponse).then_some(word);
                records.push(Flits { code, address, len: 4, data, ..Flits::new(channel, beat, Sideband::BLANK) });
                Some(true)
            }
            DAXI | CAXI => {
                let map = self.take(6)?;
                let first = records.len();
                for bit in [W, R, AW, AR, B].into_iter().filter(|bit| map & bit != 0) {
                    records.push(self.channel(bit, map, beat)?);
                }
                // A W beat belongs to the AW in the same flit or in an earlier one, so it goes last.
                records[first..].sort_by_key(|flits| flits.channel == Channel::WriteData);
                self.at = self.at.next_multiple_of(8);
                Some(map != 0)
            }
            _ => None,
        }
    }
}

/// Decodes a packet into a record for each channel of each flit. The error is the offset of the first malformed flit.
/// `sidebands` has an entry for each record that ends a burst.
pub fn parse(bytes: &[u8], beat: u8, mut sidebands: &[Sideband]) -> Result<Pdu<Flits>, usize> {
    let mut reader = Reader { bytes, at: 0 };
    let mut records = Vec::new();
    while reader.at / 8 < bytes.len() {
        let start = reader.at / 8;
        let has_channels = reader.flit(beat, &mut records).ok_or(start)?;
        if !has_channels {
            break;
        }
    }
    for flits in records.iter_mut().filter(|flits| flits.last) {
        flits.sideband = sidebands.split_off_first().copied().unwrap_or(Sideband::BLANK);
    }
    Ok(Pdu { records, size: bytes.len() as u16, payload: 0 })
}
