//! The target's side of failover. It keeps the result of each transaction that its source may still issue again, and
//! repeats the answer in place of the operation.

use std::collections::VecDeque;

use crate::ethernet::Command;
use flitwise_base::support::PeerMap;
use flitwise_base::transaction::EndpointId;

#[derive(Default)]
pub struct Results {
    sources: PeerMap<Source>,
    pub repeated: u64,
}

#[derive(Default)]
struct Source {
    /// From the tag `first` on.
    slots: VecDeque<Slot>,
    first: u32,
}

#[derive(Clone)]
enum Slot {
    Unseen,
    /// The ports by which it has come, each of which is owed the answer.
    Serving(u128),
    Done(Command),
}

pub enum Verdict {
    Execute,
    Repeat(Command),
    Ignore,
}

impl Results {
    pub fn on_request(&mut self, from: EndpointId, port: u8, command: &Command) -> Verdict {
        let Source { slots, first } = self.sources.entry(from);
        let oldest = command.tag.wrapping_add(1).wrapping_sub(1 << command.span);
        if let Ok(done) = usize::try_from(oldest.wrapping_sub(*first).cast_signed()) {
            slots.drain(..done.min(slots.len()));
            *first = oldest;
        }
        let Ok(place) = usize::try_from(command.tag.wrapping_sub(*first).cast_signed()) else { return Verdict::Ignore };
        slots.resize(slots.len().max(place + 1), Slot::Unseen);
        self.repeated += u64::from(!matches!(slots[place], Slot::Unseen));
        match &mut slots[place] {
            Slot::Done(response) => return Verdict::Repeat(response.clone()),
            Slot::Serving(ports) => *ports |= 1 << port,
            slot => {
                *slot = Slot::Serving(1 << port);
                return Verdict::Execute;
            }
        }
        Verdict::Ignore
    }

    /// Gives a response its whole tag, of which it has the low half, and keeps it. Also gives the ports to send it by.
    pub fn on_response(&mut self, to: EndpointId, response: &mut Command) -> u128 {
        let Source { slots, first } = self.sources.entry(to);
        let place = (response.tag as u16).wrapping_sub(*first as u16);
        let Some(slot @ &mut Slot::Serving(ports)) = slots.get_mut(usize::from(place)) else { return 0 };
        response.tag = first.wrapping_add(place.into());
        *slot = Slot::Done(response.clone());
        ports
    }
}
