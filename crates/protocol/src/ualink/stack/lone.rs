//! A stack that a test bench clocks. It starts from reset.

use super::{Stack, accept};
use crate::peer::{Mail, OnWire, Peer, Unit};
use crate::ualink::dl::{Format, Packet};
use crate::ualink::port::Port;
use crate::ualink::settings::Resolved;
use crate::ualink::tl;
use crate::ualink::upli::Poisoner;
use crate::{Checked, Stack as _};
use flitwise_base::transaction::{Access, EndpointId, Request, Response};
use flitwise_base::units::Time;

pub struct StandalonePort<F: Format> {
    stack: Stack<F>,
    at_tl: bool,
    to_poison: u32,
}

impl<F: Format> StandalonePort<F> {
    pub fn new(id: EndpointId, resolved: &Resolved, at_tl: bool) -> Self {
        // Its partner's tags are real ones, and no stand-ins.
        let (tl, mut dl) = (tl::Config { ends_tags: false, ..resolved.tl[0] }, resolved.dl);
        dl.replay.lossy = true;
        let mut port = Port::new(tl, dl, resolved.line);
        port.enable();
        Self { stack: Stack::new(id, port, resolved), at_tl, to_poison: 0 }
    }
}

impl<F: Format> Peer for StandalonePort<F> {
    fn request(&mut self, request: Request) {
        self.stack.request(Time::ZERO, request);
    }

    fn respond(&mut self, access: &Access, response: Response) {
        self.stack.respond(Time::ZERO, access, response);
    }

    fn receive(&mut self, bytes: &[u8], message_bits: u8, mail: &mut Mail) -> Checked {
        if let Some(flit) = bytes.first_chunk().filter(|_| self.at_tl) {
            let (Stack { port, channels, reads, beats, .. }, mut violation) = (&mut self.stack, None);
            let deliver = |transfer| accept::<F>((channels, reads, beats), transfer, mail, &mut violation);
            port.receive_tl_flit((flit, message_bits), deliver);
            violation.into_iter().for_each(|violation| port.fail(violation));
        } else {
            self.stack.receive(Time::ZERO, 0, Packet::of_bytes(bytes), mail);
        }
        self.stack.port.verdict()
    }

    fn tick(&mut self, _mail: &mut Mail) -> Option<Unit> {
        let Stack { port, channels, .. } = &mut self.stack;
        channels.hand_over();
        let queues = &mut Poisoner { queues: channels, left: &mut self.to_poison };
        if self.at_tl {
            port.next_tl_flit(queues)
                .map(|(bytes, message_bits)| Unit { message_bits, ..Unit::new(bytes.into(), true) })
        } else {
            port.next_dl_flit(queues).units().pop().flatten()
        }
    }

    fn poison(&mut self) -> bool {
        self.to_poison += 1;
        true
    }
}
