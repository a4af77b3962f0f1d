//! A request or a response together with its data, as it moves through ports and switches.

use arbitrary_int::prelude::*;
use bitbybit::bitfield;
use flitwise_base::support::mix;
use flitwise_base::transaction::{DelayBreakdown, EndpointId, Sideband};

use super::{BEAT, Header, READ_RESPONSES, Request, Response, WRITE_RESPONSES};
use crate::SwitchUnit;
use crate::ualink::credits::{Account, Amount};

/// One request or response with its beats. It is copied at every hop, so it is kept to one cache line.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Transfer {
    /// The low and the high word of the header. `high` is zero for a response, and never for a request.
    low: u64,
    high: u64,
    pub shape: Shape,
    /// The data, if the run carries values.
    pub beats: Option<Box<Beats>>,
    pub sideband: Sideband,
}

const _: () = assert!(size_of::<Transfer>() <= 64);

/// The facts about a transfer that every hop needs, computed once from its header.
#[bitfield(u64, default = 0, forbid_overlaps, debug)]
#[derive(PartialEq, Eq)]
#[rustfmt::skip]
pub struct Shape {
    /// The number of data beats.
    #[bits(0..=7, rw)] beats: u8,
    /// The number of half-flits that follow the control field: two for each beat, and one for any byte enables.
    #[bits(8..=15, rw)] halves: u8,
    /// A bit for each poisoned beat.
    #[bits(16..=23, rw)] poison: u8,
    /// The offsets of the first and the last enabled byte. They stand for the enables when there are no `Beats`.
    #[bits(24..=31, rw)] first: u8,
    #[bits(32..=39, rw)] last: u8,
    #[bits(40..=41, rw)] vc: u2,
    /// Whether the TL may compress the control field.
    #[bit(42, rw)] compressible: bool,
    /// The credit account that paid for the current hop.
    #[bits(44..=47, rw)] paid_from: u4,
    /// The number of payload bytes, for the statistics. It is not sent.
    #[bits(48..=63, rw)] payload: u16,
}

/// The data of a transfer, from byte 0 of its first beat.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Beats {
    pub bytes: [u8; 4 * BEAT],
    pub enables: [u64; 4],
    pub auth_tag: u64,
}

impl Shape {
    /// Returns the shape of a transfer with every byte enabled.
    #[inline(always)]
    fn of(has_data: bool, num_beats: u2, enables: bool) -> Self {
        let beats = if has_data { num_beats.value() + 1 } else { 0 };
        let last = beats.wrapping_mul(BEAT as u8).wrapping_sub(1);
        Self::default().with_beats(beats).with_halves(2 * beats + u8::from(enables)).with_last(last)
    }

    #[inline]
    pub fn has_enables(self) -> bool {
        self.halves() % 2 == 1
    }

    /// Returns the TL credits that the transfer costs.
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

    /// Returns the byte enables of each beat, with the bytes from `first` to `last` enabled.
    fn enables(self) -> [u64; 4] {
        let below = |byte: i32| u64::MAX.unbounded_shr((64 - byte.clamp(0, 64)) as u32);
        [0, 64, 128, 192].map(|base| below(i32::from(self.last()) + 1 - base) & !below(i32::from(self.first()) - base))
    }
}

impl Transfer {
    #[inline(always)]
    pub fn from_request(request: Request, sideband: Sideband) -> Self {
        let bits = request.raw_value();
        let command = request.command();
        let shape = Shape::of(command.has_data(), request.num_beats(), command.has_enables())
            .with_vc(request.vc())
            .with_account(Account::new(false, request.pool(), request.vc().value()))
            .with_compressible(request.is_compressible());
        Self { low: bits as u64, high: (bits >> 64) as u64, shape, beats: None, sideband }
    }

    #[inline(always)]
    pub fn from_response(response: Response, sideband: Sideband) -> Self {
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

    /// Returns a stand-in for the cipher's authentication tag. It is a hash of fields that no hop changes, so a
    /// receiver can check that the tag has stayed with its transfer.
    pub fn stand_in_tag(&self) -> u64 {
        let (tag, rest) = match self.header() {
            Header::Request(request) => (request.tag(), mix(request.address()) ^ u64::from(request.source().value())),
            Header::Response(response) => (response.tag(), u64::from(response.read())),
        };
        mix(rest ^ u64::from(tag.value()) << 16 ^ u64::from(self.destination()) << 32 ^ 1 << 48)
    }

    /// Returns the byte enables of each beat.
    pub fn enables(&self) -> [u64; 4] {
        self.beats.as_ref().map_or_else(|| self.shape.enables(), |beats| beats.enables)
    }

    pub fn set_enables(&mut self, enables: [u64; 4]) {
        let first = (0..4).find(|&j| enables[j] != 0).map(|j| 64 * j as u32 + enables[j].trailing_zeros());
        let last = (0..4).rfind(|&j| enables[j] != 0).map(|j| 64 * j as u32 + enables[j].ilog2());
        // A `first` beyond `last` means that no byte is enabled.
        let (first, last) = first.zip(last).unwrap_or((1, 0));
        self.shape = self.shape.with_first(first as u8).with_last(last as u8);
        self.beats_mut().enables = enables;
    }

    /// Returns the beats. If there are none yet, it makes them with zero data and the current byte enables.
    #[inline]
    pub fn beats_mut(&mut self) -> &mut Beats {
        #[cold]
        fn empty(shape: Shape) -> Box<Beats> {
            Box::new(Beats { bytes: [0; 4 * BEAT], enables: shape.enables(), auth_tag: 0 })
        }
        self.beats.get_or_insert_with(|| empty(self.shape))
    }
}

impl SwitchUnit for Transfer {
    #[inline(always)]
    fn destination(&self) -> EndpointId {
        match self.header() {
            Header::Request(request) => request.destination().value(),
            Header::Response(response) => response.destination().value(),
        }
    }

    /// A UALink 1.0 switch has one VC inside, so all requests share a queue.
    #[inline(always)]
    fn class(&self) -> usize {
        match (self.shape.account().is_response(), self.shape.beats()) {
            (false, _) => 0,
            (true, 0) => WRITE_RESPONSES,
            (true, _) => READ_RESPONSES,
        }
    }

    /// A queued transfer takes the room of its data and of an uncompressed control field.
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
