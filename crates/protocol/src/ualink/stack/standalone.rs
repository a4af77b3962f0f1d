//! A stack that a test bench clocks, one flit at a time.

use flitwise_base::transaction::{Access, EndpointId, Request, Response};
use flitwise_base::units::Time;

use super::{Stack, accept};
use crate::standalone::{FromWire, OnWire, PortOutputs, StandalonePort, WireUnit};
use crate::ualink::dl::{Format, Packet};
use crate::ualink::port::Port;
use crate::ualink::settings::UalinkConfig;
use crate::ualink::tl;
use crate::ualink::upli::PoisonInjector;
use crate::{Checked, Stack as _};

/// One accelerator port as the link partner of a design under test. It starts from reset.
pub struct StandaloneStack<F: Format> {
    stack: Stack<F>,
    /// Whether the test bench exchanges TL flits, so that the DL is left out.
    at_tl: bool,
    /// The number of transfers whose data is still to be poisoned.
    to_poison: u32,
}

impl<F: Format> StandaloneStack<F> {
    pub fn new(id: EndpointId, config: &UalinkConfig, at_tl: bool) -> Self {
        // The partner sends real authentication tags, which cannot be checked against stand-ins.
        let tl = tl::Config { terminates_auth_tags: false, ..config.tl[0] };
        let mut dl = config.dl;
        dl.replay.lossy = true;
        let mut port = Port::new(tl, dl, config.line);
        port.enable();
        Self { stack: Stack::new(id, port, config), at_tl, to_poison: 0 }
    }
}

impl<F: Format> StandalonePort for StandaloneStack<F> {
    fn request(&mut self, request: Request) {
        self.stack.request(Time::ZERO, request);
    }

    fn respond(&mut self, access: &Access, response: Response) {
        self.stack.respond(Time::ZERO, access, response);
    }

    fn receive(&mut self, bytes: &[u8], message_bits: u8, outputs: &mut PortOutputs) -> Checked {
        if let Some(&bytes) = bytes.first_chunk().filter(|_| self.at_tl) {
            let Stack { port, channels, reads, .. } = &mut self.stack;
            let mut violation = None;
            let deliver = |transfer| accept::<F>(channels, reads, transfer, outputs, &mut violation);
            port.receive_tl_flit(&tl::WireFlit { bytes, message_bits }, deliver);
            if let Some(violation) = violation {
                port.fail(violation);
            }
        } else {
            self.stack.receive(Time::ZERO, 0, Packet::of_bytes(bytes), outputs);
        }
        self.stack.port.verdict()
    }

    fn tick(&mut self, _outputs: &mut PortOutputs) -> Option<WireUnit> {
        let Stack { port, channels, .. } = &mut self.stack;
        channels.spend_credits();
        let queues = &mut PoisonInjector { queues: channels, left: &mut self.to_poison };
        if self.at_tl {
            let flit = port.next_tl_flit(queues)?;
            Some(WireUnit { message_bits: flit.message_bits, ..WireUnit::new(flit.bytes.into(), true) })
        } else {
            port.next_dl_flit(queues).units().pop().flatten()
        }
    }

    fn poison(&mut self) -> bool {
        self.to_poison += 1;
        true
    }
}
