//! The fields of a control half-flit (§5.9), bit for bit. The uncompressed request and response fields are the header
//! types of `upli`.

use arbitrary_int::prelude::*;
use bitbybit::bitfield;

use super::flit::HalfBytes;
use crate::ualink::credits::{Account, Amount};
use crate::ualink::upli::{Command, Request, Response};
use crate::ualink::{Checked, rules};

/// The number of 4 B sectors in a control half-flit.
pub const SECTORS: usize = 8;

/// A compressed request field (Table 5-31). The default of each layout holds its field type, FTYPE, in the top four
/// bits.
#[bitfield(u64, default = 0x3000_0000_0000_0000, debug)]
#[derive(PartialEq, Eq)]
#[rustfmt::skip]
pub struct CompressedRequest {
    #[bits(57..=59, rw)] cmd: u3,
    #[bits(55..=56, rw)] vc: u2,
    #[bits(53..=54, rw)] asi: u2,
    #[bits(42..=52, rw)] tag: u11,
    #[bit(41, rw)] pool: bool,
    #[bits(39..=40, rw)] len: u2,
    #[bits(36..=38, rw)] metadata: u3,
    /// The part of the address that the cache does not hold: `ReqAddr[19:6]`.
    #[bits(22..=35, rw)] addr: u14,
    #[bits(12..=21, rw)] source: u10,
    #[bits(2..=11, rw)] destination: u10,
    #[bits(0..=1, rw)] cway: u2,
    // These two span several of the fields above, so that those can be copied in one piece.
    #[bits(41..=56, rw)] vc_to_pool: u16,
    #[bits(2..=21, rw)] ids: u20,
}

/// A compressed response field (Tables 5-34 to 5-37). FTYPE 4 is one beat of a read, and FTYPE 5 is a write or a whole
/// read.
#[bitfield(u32, default = 0x4000_0000, debug)]
#[derive(PartialEq, Eq)]
#[rustfmt::skip]
pub struct CompressedResponse {
    /// The low bit of FTYPE, which is set for a write or a whole read.
    #[bit(28, rw)] whole: bool,
    #[bits(26..=27, rw)] vc: u2,
    #[bits(15..=25, rw)] tag: u11,
    #[bit(14, rw)] pool: bool,
    #[bits(4..=13, rw)] destination: u10,
    #[bits(2..=3, rw)] len_or_offset: u2,
    #[bit(1, rw)] read_or_last: bool,
    // This spans several of the fields above, so that those can be copied in one piece.
    #[bits(14..=27, rw)] vc_to_pool: u14,
}

/// A flow-control field (Table 5-38). It holds four credit returns, each with a type bit (1 for a VC), a VC and a
/// count. A field of all zeros is the NOP.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FlowControl(pub u32);

/// One of the four credit returns in a flow-control field.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Returned {
    pub account: Account,
    pub count: u32,
}

impl FlowControl {
    /// The most that one field can return to one account.
    pub const MAX_RETURN: Amount = Amount::new(7, 31);
    /// The lowest bits of the command count and of the data count, first for requests and then for responses.
    const COUNT_AT: [(u32, u32); 2] = [(22, 8), (16, 0)];

    /// Adds a return of `amount` to `account`. A field has room for one account of requests and one of responses.
    #[inline(always)]
    pub fn with(self, account: Account, amount: Amount) -> Self {
        debug_assert!(Self::MAX_RETURN.checked_sub(amount).is_some(), "{amount:?} does not fit in one field");
        let (commands_at, beats_at) = Self::COUNT_AT[usize::from(account.is_response())];
        let type_and_vc = if account.is_pool() { 0 } else { 4 | u32::from(account.vc()) };
        Self(
            self.0
                | (type_and_vc << 3 | amount.commands()) << commands_at
                | (type_and_vc << 5 | amount.beats()) << beats_at,
        )
    }

    /// Returns what the field gives back to requests or to responses: command credits first, then data credits. The two
    /// may name different accounts.
    #[inline(always)]
    pub fn get(self, response: bool) -> [Returned; 2] {
        let (commands_at, beats_at) = Self::COUNT_AT[usize::from(response)];
        let part = |at: u32, width: u32| {
            let type_and_vc = (self.0 >> (at + width)) as u8;
            let account = Account::new(response, type_and_vc & 4 == 0, type_and_vc);
            Returned { account, count: self.0 >> at & ((1 << width) - 1) }
        };
        [part(commands_at, 3), part(beats_at, 5)]
    }
}

impl CompressedRequest {
    /// Compresses a request. It must be compressible, and way `way` of the cache must hold its address.
    #[inline(always)]
    pub fn of(request: Request, way: u8) -> Self {
        let cmd: u8 = match request.command() {
            Command::READ => 0,
            Command::WRITE => 4,
            _ => 6,
        };
        Self::default()
            .with_cmd(u3::masked_new(cmd))
            .with_vc_to_pool(request.vc_to_pool())
            .with_len(u2::masked_new(request.len().value() / 16))
            .with_metadata(u3::masked_new(request.metadata()))
            .with_addr(u14::masked_new(request.address() >> 6))
            .with_ids(request.ids())
            .with_cway(u2::masked_new(way))
    }

    /// Restores the request. `base` is the first address of its cached window.
    #[inline(always)]
    pub fn expand(self, base: u64) -> Checked<Request> {
        let (command, attr, num_beats) = match self.cmd().value() {
            0 => (Command::READ, 0xFF, u2::ZERO),
            4 => (Command::WRITE, 0, self.len()),
            6 => (Command::WRITE_FULL, 0, self.len()),
            other => return Err(rules::COMPRESSED_COMMAND.violation("CMD", other)),
        };
        Ok(Request::default()
            .with_cmd(u6::masked_new(command.0))
            .with_vc_to_pool(self.vc_to_pool())
            .with_attr(attr)
            .with_len(u6::masked_new(16 * self.len().value() + 15))
            .with_metadata(self.metadata().value())
            .with_addr(u55::masked_new(base >> 2 | u64::from(self.addr().value()) << 4))
            .with_ids(self.ids())
            .with_num_beats(num_beats))
    }
}

impl CompressedResponse {
    /// Compresses a response, whose status must be OKAY. The source is lost.
    #[inline(always)]
    pub fn of(response: Response) -> Self {
        let whole = !response.read() || response.num_beats().value() > 0;
        Self::default()
            .with_whole(whole)
            .with_vc_to_pool(response.vc_to_pool())
            .with_destination(response.destination())
            .with_len_or_offset(if whole { response.num_beats() } else { response.offset() })
            .with_read_or_last(if whole { response.read() } else { response.last() })
    }

    #[inline(always)]
    pub fn expand(self) -> Response {
        let number = self.len_or_offset();
        let flag = self.read_or_last();
        let response =
            Response::default().with_vc_to_pool(self.vc_to_pool()).with_last(flag).with_destination(self.destination());
        if self.whole() {
            response.with_read(flag).with_num_beats(number)
        } else {
            response.with_read(true).with_offset(number)
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Field {
    FlowControl(FlowControl),
    Request(Request),
    CompressedRequest(CompressedRequest),
    Response(Response),
    CompressedResponse(CompressedResponse),
}

impl Field {
    pub fn sectors(self) -> usize {
        match self {
            Self::FlowControl(_) | Self::CompressedResponse(_) => 1,
            Self::CompressedRequest(_) | Self::Response(_) => 2,
            Self::Request(_) => 4,
        }
    }
}

/// A control half-flit: eight sectors of four bytes, little-endian.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Control(pub HalfBytes);

impl Control {
    /// Writes `field` with its lowest sector at `sector`, which must be a multiple of the field's size.
    #[inline(always)]
    pub fn place(&mut self, sector: usize, field: Field) {
        debug_assert!(sector < SECTORS && sector.is_multiple_of(field.sectors()), "{field:?} cannot lie at {sector}");
        match field {
            Field::FlowControl(field) => self.put(sector, field.0.to_le_bytes()),
            Field::Request(field) => self.put(sector, field.raw_value().to_le_bytes()),
            Field::CompressedRequest(field) => self.put(sector, field.raw_value().to_le_bytes()),
            Field::Response(field) => self.put(sector, field.raw_value().to_le_bytes()),
            Field::CompressedResponse(field) => self.put(sector, field.raw_value().to_le_bytes()),
        }
    }

    #[inline(always)]
    fn put<const N: usize>(&mut self, sector: usize, bytes: [u8; N]) {
        self.0.as_chunks_mut().0[sector % SECTORS * 4 / N] = bytes;
    }

    /// Returns the aligned `N` bytes that `sector` lies in.
    #[inline(always)]
    fn get<const N: usize>(&self, sector: usize) -> [u8; N] {
        self.0.as_chunks().0[sector % SECTORS * 4 / N]
    }

    #[inline(always)]
    fn ftype(&self, sector: usize) -> u8 {
        self.get::<4>(sector)[3] >> 4
    }

    /// Returns the fields other than NOPs, from sector 0 up. FTYPE lies in a field's highest sector, so the boundaries
    /// must first be found from the top down.
    #[inline(always)]
    pub fn fields(&self) -> Checked<Fields<'_>> {
        // A reserved FTYPE has no size.
        const SECTORS_OF_FTYPE: [u8; 16] = [1, 4, 2, 2, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0];
        let mut tops = 0;
        let mut end = SECTORS;
        while end > 0 {
            let ftype = self.ftype(end - 1);
            let sectors = usize::from(SECTORS_OF_FTYPE[usize::from(ftype)]);
            if end & sectors.wrapping_sub(1) != 0 {
                return match sectors {
                    0 => Err(rules::FTYPE.violation("FTYPE", ftype)),
                    _ => Err(rules::ALIGNMENT.violation("FTYPE", ftype)),
                };
            }
            tops |= u32::from(self.get(end - 1) != [0; 4]) << (end - 1);
            end -= sectors;
        }
        Ok(Fields { control: self, tops })
    }
}

/// An iterator over the fields of a control half-flit.
pub struct Fields<'a> {
    control: &'a Control,
    /// A bit for the highest sector of each field that is left.
    tops: u32,
}

impl Fields<'_> {
    /// Pairs each field with its lowest sector.
    pub fn placed(mut self) -> impl Iterator<Item = (usize, Field)> {
        std::iter::from_fn(move || {
            let end = self.tops.trailing_zeros() as usize + 1;
            self.next().map(|field| (end - field.sectors(), field))
        })
    }
}

impl Iterator for Fields<'_> {
    type Item = Field;

    #[inline(always)]
    fn next(&mut self) -> Option<Field> {
        if self.tops == 0 {
            return None;
        }
        let control = self.control;
        let top = self.tops.trailing_zeros() as usize;
        self.tops &= self.tops - 1;
        Some(match control.ftype(top) {
            0 => Field::FlowControl(FlowControl(u32::from_le_bytes(control.get(top)))),
            1 => Field::Request(Request::new_with_raw_value(u128::from_le_bytes(control.get(top)))),
            2 => Field::Response(Response::new_with_raw_value(u64::from_le_bytes(control.get(top)))),
            3 => Field::CompressedRequest(CompressedRequest::new_with_raw_value(u64::from_le_bytes(control.get(top)))),
            _ => {
                Field::CompressedResponse(CompressedResponse::new_with_raw_value(u32::from_le_bytes(control.get(top))))
            }
        })
    }
}
