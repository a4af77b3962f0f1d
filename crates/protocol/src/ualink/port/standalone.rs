//! The methods with which a test bench clocks a port, either below its DL or below its TL.

use super::Port;
use crate::ualink::dl::{Format, Packet};
use crate::ualink::tl::{Train, WireFlit};
use crate::ualink::upli::Transfer;
use crate::{Checked, EgressQueues};

impl<F: Format> Port<F> {
    pub fn enable(&mut self) {
        self.dl.enable();
    }

    /// Returns the DL flit of the next flit time, even if it is a NOP that tells the partner nothing.
    pub fn next_dl_flit(&mut self, queues: &mut impl EgressQueues<Transfer>) -> Packet<F> {
        let (packet, sent) = self.fill_paced(queues);
        self.launch(packet, sent).packet
    }

    /// Returns the next TL flit, if there is anything to send.
    pub fn next_tl_flit(&mut self, queues: &mut impl EgressQueues<Transfer>) -> Option<WireFlit> {
        let mut train = Train::default();
        if self.violation.is_none() {
            self.tl.fill(self.slot.start, queues, &mut train, 1);
        }
        train.emit().next()
    }

    pub fn receive_tl_flit(&mut self, flit: &WireFlit, deliver: impl FnMut(Transfer) -> bool) {
        let mut train = Train::default();
        train.push_bytes(&flit.bytes, flit.message_bits);
        if self.violation.is_none()
            && let Err(found) = self.tl.receive(&mut train, &[], deliver)
        {
            self.fail(found);
        }
    }

    /// Returns the first protocol error that the port has found, if any.
    pub fn verdict(&self) -> Checked {
        self.violation.clone().map_or(Ok(()), Err)
    }
}
