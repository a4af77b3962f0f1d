//! Finds the framing of a TL stream that is joined anywhere. It follows every number of half-flits that could be owed,
//! and drops those that lead to a broken rule, until one is left.

use crate::ualink::tl::{Control, FLIT_BYTES, Field, HALF_BYTES, HalfBytes, POISON};
use crate::ualink::upli::Transfer;
use flitwise_base::transaction::Sideband;

/// Eight read responses of 256 B, behind a swap.
const MAX_OWED: u32 = 65;

/// A bit for each number of half-flits that may be owed before the next flit.
#[derive(Clone, Copy)]
pub struct Hunt(u128);

impl Hunt {
    pub const START: Self = Self((1 << (MAX_OWED + 1)) - 1);

    /// The one number that is left.
    pub fn owed(self) -> Option<u32> {
        self.0.is_power_of_two().then(|| self.0.trailing_zeros())
    }

    /// `None` if the stream is legal in no framing.
    pub fn after(self, flit: &[u8; FLIT_BYTES], message_bits: u8, authenticated: bool) -> Option<Self> {
        let (halves, is_message) = (flit.as_chunks::<HALF_BYTES>().0, |half: usize| message_bits >> half & 1 == 1);
        let [lower, upper] = [0, 1].map(|half| u32::from(!is_inserted(flit, message_bits, half)));
        let control = if is_message(0) { (lower == 0).then_some((0, 0)) } else { owes(&halves[0]) };
        let after_control = |owed: u32| match control? {
            (1..=4, owes) if authenticated => (owed == 0 && !is_message(1)).then_some(owes),
            (5.., _) if authenticated => None,
            (_, 0) if owed == 0 => (upper == 0 || !is_message(1) && halves[1] == [0; HALF_BYTES]).then_some(0),
            (_, owes) => Some(owed + owes - upper),
        };
        let controls = (0..2).filter(|owed| self.0 >> owed & 1 == 1).filter_map(after_control);
        Some(Self(controls.fold((self.0 & !3) >> (lower + upper), |all, owed| all | 1 << owed)))
            .filter(|hunt| hunt.0 != 0)
    }
}

/// Whether a half is a message that takes no other's place.
pub fn is_inserted(flit: &[u8; FLIT_BYTES], message_bits: u8, half: usize) -> bool {
    message_bits >> half & 1 == 1 && flit[half * HALF_BYTES] != POISON
}

/// The requests and responses in what may be a control half-flit, and the half-flits that they owe.
fn owes(bytes: &HalfBytes) -> Option<(u32, u32)> {
    Control(*bytes).fields().ok()?.try_fold((0, 0), |(count, owed), field| {
        let transfer = match field {
            Field::FlowControl(_) => return Some((count, owed)),
            Field::Request(request) => {
                request.command().check().ok().map(|()| Transfer::of_request(request, Sideband::BLANK))?
            }
            Field::CompressedRequest(field) => Transfer::of_request(field.expand(0).ok()?, Sideband::BLANK),
            Field::Response(response) => Transfer::of_response(response, Sideband::BLANK),
            Field::CompressedResponse(field) => Transfer::of_response(field.expand(), Sideband::BLANK),
        };
        Some((count + 1, owed + u32::from(transfer.shape.halves())))
    })
}
