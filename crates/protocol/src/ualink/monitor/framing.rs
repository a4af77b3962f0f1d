//! Finds the framing of a TL stream that is joined at an arbitrary flit. The search follows every number of half-flits
//! that could be owed, and drops those that lead to a broken rule, until one is left.

use flitwise_base::transaction::Sideband;

use crate::ualink::tl::{Control, FLIT_BYTES, Field, HALF_BYTES, HalfBytes, POISON};
use crate::ualink::upli::Transfer;

/// The most half-flits that can be owed: eight read responses of 256 B, behind a swap.
const MAX_OWED: u32 = 65;

/// The candidates for the framing, with a bit for each number of half-flits that may be owed before the next flit.
#[derive(Clone, Copy)]
pub struct FramingSearch(u128);

impl FramingSearch {
    pub const START: Self = Self((1 << (MAX_OWED + 1)) - 1);

    /// Returns the number of half-flits that are owed, once only one candidate is left.
    pub fn owed(self) -> Option<u32> {
        self.0.is_power_of_two().then(|| self.0.trailing_zeros())
    }

    /// Returns the candidates that remain after `flit`, or `None` if the stream is legal in no framing.
    pub fn after(self, flit: &[u8; FLIT_BYTES], message_bits: u8, authenticated: bool) -> Option<Self> {
        let halves = flit.as_chunks::<HALF_BYTES>().0;
        let is_message = |half: usize| message_bits >> half & 1 == 1;
        // Each of these is 1 if that half could be an owed half-flit, and 0 if it is an inserted message.
        let [lower, upper] = [0, 1].map(|half| u32::from(!is_inserted(flit, message_bits, half)));
        let control = if is_message(0) { (lower == 0).then(ControlSummary::default) } else { summarise(&halves[0]) };
        let owed_after_control = |owed: u32| {
            let ControlSummary { transfers, owes } = control?;
            if authenticated && transfers > 0 {
                (transfers <= 4 && owed == 0 && !is_message(1)).then_some(owes)
            } else if owed + owes == 0 {
                (upper == 0 || !is_message(1) && halves[1] == [0; HALF_BYTES]).then_some(0)
            } else {
                Some(owed + owes - upper)
            }
        };
        // With two or more owed, this is a data flit. With fewer, its lower half must be control.
        let mut candidates = (self.0 & !3) >> (lower + upper);
        for owed in 0..2 {
            if self.0 >> owed & 1 == 1
                && let Some(next) = owed_after_control(owed)
            {
                candidates |= 1 << next;
            }
        }
        (candidates != 0).then_some(Self(candidates))
    }
}

/// Returns whether a half of `flit` is an inserted message, which replaces no other half-flit.
pub fn is_inserted(flit: &[u8; FLIT_BYTES], message_bits: u8, half: usize) -> bool {
    message_bits >> half & 1 == 1 && flit[half * HALF_BYTES] != POISON
}

#[derive(Clone, Copy, Default)]
struct ControlSummary {
    /// The number of requests and responses.
    transfers: u32,
    /// The number of half-flits that they owe.
    owes: u32,
}

/// Reads `bytes` as a control half-flit. Returns `None` if they cannot be one.
fn summarise(bytes: &HalfBytes) -> Option<ControlSummary> {
    let mut summary = ControlSummary::default();
    for field in Control(*bytes).fields().ok()? {
        let transfer = match field {
            Field::FlowControl(_) => continue,
            Field::Request(request) => {
                request.command().check().ok()?;
                Transfer::from_request(request, Sideband::BLANK)
            }
            Field::CompressedRequest(field) => Transfer::from_request(field.expand(0).ok()?, Sideband::BLANK),
            Field::Response(response) => Transfer::from_response(response, Sideband::BLANK),
            Field::CompressedResponse(field) => Transfer::from_response(field.expand(), Sideband::BLANK),
        };
        summary.transfers += 1;
        summary.owes += u32::from(transfer.shape.halves());
    }
    Some(summary)
}
