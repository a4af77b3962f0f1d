//! The target's side of failover. The target keeps the result of each transaction that its source may still reissue. It
//! answers a reissued request from that result, so that no operation is executed twice.

use std::collections::VecDeque;

use flitwise_base::support::PeerMap;
use flitwise_base::transaction::EndpointId;

use crate::ethernet::Command;

/// The results that a target keeps. The stack calls `on_request` for each request, and `on_response` for each that it
/// was told to execute.
#[derive(Default)]
pub struct ResultCache {
    sources: PeerMap<SourceState>,
    /// The number of requests that had been seen before.
    pub repeated: u64,
}

#[derive(Default)]
struct SourceState {
    /// The state of each transaction by its tag, from `first_tag` on.
    slots: VecDeque<Slot>,
    first_tag: u32,
}

#[derive(Clone)]
enum Slot {
    Unseen,
    /// The request is being executed. The value has a bit for each port on which it has arrived, and each of those gets
    /// the response.
    Serving(u128),
    /// The request has been executed, and this is its response.
    Done(Command),
}

/// What the target must do with a request.
pub enum RequestAction {
    Execute,
    /// Send this response again.
    Repeat(Command),
    /// Do nothing: the request is stale, or its response is yet to come.
    Ignore,
}

impl ResultCache {
    /// Records a request that has arrived on `port`, and discards the results that its span shows to be unneeded.
    pub fn on_request(&mut self, from: EndpointId, port: u8, command: &Command) -> RequestAction {
        let SourceState { slots, first_tag } = self.sources.entry(from);
        let oldest = command.tag.wrapping_add(1).wrapping_sub(1 << command.span);
        if let Ok(done) = usize::try_from(oldest.wrapping_sub(*first_tag).cast_signed()) {
            slots.drain(..done.min(slots.len()));
            *first_tag = oldest;
        }
        let Ok(index) = usize::try_from(command.tag.wrapping_sub(*first_tag).cast_signed()) else {
            return RequestAction::Ignore;
        };
        slots.resize(slots.len().max(index + 1), Slot::Unseen);
        self.repeated += u64::from(!matches!(slots[index], Slot::Unseen));
        match &mut slots[index] {
            Slot::Done(response) => return RequestAction::Repeat(response.clone()),
            Slot::Serving(ports) => *ports |= 1 << port,
            slot => {
                *slot = Slot::Serving(1 << port);
                return RequestAction::Execute;
            }
        }
        RequestAction::Ignore
    }

    /// Keeps a response, and extends its tag from the 16 bits that the accelerator saw to the whole tag on the wire.
    /// Returns a bit for each port on which to send it.
    pub fn on_response(&mut self, to: EndpointId, response: &mut Command) -> u128 {
        let SourceState { slots, first_tag } = self.sources.entry(to);
        let index = (response.tag as u16).wrapping_sub(*first_tag as u16);
        let Some(slot @ &mut Slot::Serving(ports)) = slots.get_mut(usize::from(index)) else { return 0 };
        response.tag = first_tag.wrapping_add(index.into());
        *slot = Slot::Done(response.clone());
        ports
    }
}
