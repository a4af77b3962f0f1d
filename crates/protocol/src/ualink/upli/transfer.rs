use arbitrary_int::prelude::*;
use bitbybit::bitfield;

use super::{BEAT, Header, READ_RESPONSES, Request, Response, WRITE_RESPONSES};
use crate::Unit;
use crate::ualink::credits::{Account, Amount};
use flitwise_base::support::mix;
use flitwise_base::transaction::{DelayBreakdown, EndpointId, Sideband};

/// One request or response with its beats. It is copied at every hop, so it is kept to one cache line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The header's bits. A response has no high ones.
    low: u64,
    high: u64,
    pub shape: Shape,
    pub beats: Option<Box<Beats>>,
    pub sideband: Sideband,
}

/// What every hop asks of a transfer, worked out once.
#[bitfield(u64, default = 0, forbid_overlaps, debug)]
#[derive(PartialEq, Eq)]
#[rustfmt::skip]
pub struct Shape {
    #[bits(0..=7, rw)] beats: u8,
    /// The half-flits that the TL sends for them: two for each beat, and maybe one of byte enables.
    #[bits(8..=15, rw)] halves: u8,
    /// A bit for each poisoned beat.
    #[bits(16..=23, rw)] poison: u8,
    /// The first and last enabled byte, when there are no `Beats` to hold the enables.
    #[bits(24..=31, rw)] first: u8,
    #[bits(32..=39, rw)] last: u8,
    #[bits(40..=41, rw)] vc: u2,
    /// Whether the TL may compress its field.
    #[bit(42, rw)] compressible: bool,
    /// The account that paid for the hop that it is on.
    #[bits(44..=47, rw)] paid_from: u4,
    /// The user's bytes in it, for the statistics. Not sent.
    #[bits(48..=63, rw)] payload: u16,
}

/// The values in a transfer, from lane 0 of its first beat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Beats {
    pub bytes: [u8; 4 * BEAT],
    pub enables: [u64; 4],
    pub auth_tag: u64,
}

impl Shape {
    /// With every byte enabled.
    #[inline(always)]
    fn of(present: bool, num_beats: u2, enables: bool) -> Self {
        let beats = if present { num_beats.value() + 1 } else { 0 };
        let last = beats.wrapping_mul(BEAT as u8).wrapping_sub(1);
        Self::default().with_beats(beats).with_halves(2 * beats + u8::from(enables)).with_last(last)
    }

    #[inline]
    pub fn has_enables(self) -> bool {
        self.halves() % 2 == 1
    }

    /// In TL credits.
    #[inline(always)]
    pub fn cost(self) -> Amount {
        Amount::new(1, self.beats().into())
    }

    #[inline(always)]
    pub fn account(self) -> Account {
        Account(self.paid_from().value())
    }

    #[inline(always)]
    pub fn with_account(self, account: Account) -> Self {
        self.with_paid_from(u4::masked_new(account.0))
    }

    fn enables(self) -> [u64; 4] {
        let below = |byte: i32| u64::MAX.unbounded_shr((64 - byte.clamp(0, 64)) as u32);
        [0, 64, 128, 192].map(|base| below(i32::from(self.last()) + 1 - base) & !below(i32::from(self.first()) - base))
    }
}

impl Transfer {
    #[inline(always)]
    pub fn of_request(request: Request, sideband: Sideband) -> Self {
        let (bits, command) = (request.raw_value(), request.command());
        let shape = Shape::of(command.has_data(), request.num_beats(), command.has_enables())
            .with_vc(request.vc())
            .with_account(Account::new(false, request.pool(), request.vc().value()))
            .with_compressible(request.is_compressible());
        Self { low: bits as u64, high: (bits >> 64) as u64, shape, beats: None, sideband }
    }

    #[inline(always)]
    pub fn of_response(response: Response, sideband: Sideband) -> Self {
        let shape = Shape::of(response.read(), response.num_beats(), false)
            .with_vc(response.vc())
            .with_account(Account::new(true, response.pool(), response.vc().value()))
            .with_compressible(response.status().value() == 0);
        Self { low: response.raw_value(), high: 0, shape, beats: None, sideband }
    }

    #[inline(always)]
    pub fn header(&self) -> Header {
        match self.high {
            0 => Header::Response(Response::new_with_raw_value(self.low)),
            high => Header::Request(Request::new_with_raw_value(u128::from(high) << 64 | u128::from(self.low))),
        }
    }

    /// In place of the cipher's tag: a hash of fields that no hop changes, which shows that it stayed with them.
    pub fn stand_in_tag(&self) -> u64 {
        let (tag, rest) = match self.header() {
            Header::Request(request) => (request.tag(), mix(request.address()) ^ u64::from(request.source().value())),
            Header::Response(response) => (response.tag(), u64::from(response.read())),
        };
        mix(rest ^ u64::from(tag.value()) << 16 ^ u64::from(self.destination()) << 32 ^ 1 << 48)
    }

    /// The byte enables of each beat.
    pub fn enables(&self) -> [u64; 4] {
        self.beats.as_ref().map_or_else(|| self.shape.enables(), |beats| beats.enables)
    }

    pub fn set_enables(&mut self, enables: [u64; 4]) {
        let first = (0..4).find(|&j| enables[j] != 0).map(|j| 64 * j as u32 + enables[j].trailing_zeros());
        let last = (0..4).rfind(|&j| enables[j] != 0).map(|j| 64 * j as u32 + enables[j].ilog2());
        let (first, last) = first.zip(last).unwrap_or((1, 0));
        self.shape = self.shape.with_first(first as u8).with_last(last as u8);
        self.beats_mut().enables = enables;
    }

    /// Its beats, made on first use with the enables that it has so far.
    #[inline]
    pub fn beats_mut(&mut self) -> &mut Beats {
        #[cold]
        fn empty(shape: Shape) -> Box<Beats> {
            Box::new(Beats { bytes: [0; 4 * BEAT], enables: shape.enables(), auth_tag: 0 })
        }
        self.beats.get_or_insert_with(|| empty(self.shape))
    }
}

impl Unit for Transfer {
    #[inline(always)]
    fn destination(&self) -> EndpointId {
        match self.header() {
            Header::Request(request) => request.destination().value(),
            Header::Response(response) => response.destination().value(),
        }
    }

    /// A 1.0 switch has one VC inside, so all requests share a queue.
    #[inline(always)]
    fn class(&self) -> usize {
        match (self.shape.account().is_response(), self.shape.beats()) {
            (false, _) => 0,
            (true, 0) => WRITE_RESPONSES,
            (true, _) => READ_RESPONSES,
        }
    }

    /// Its data, and an uncompressed field.
    #[inline(always)]
    fn size(&self) -> u32 {
        32 * self.shape.halves() as u32 + if self.shape.account().is_response() { 8 } else { 16 }
    }

    #[inline(always)]
    fn pass(&mut self, hop: DelayBreakdown) {
        self.sideband = self.sideband.after(hop);
    }

    fn sidebands(&self) -> Vec<Sideband> {
        vec![self.sideband]
    }
}
