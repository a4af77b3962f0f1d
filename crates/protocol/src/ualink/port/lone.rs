//! A port that a test bench clocks, at the boundary of its DL or of its TL.

use super::Port;
use crate::ualink::dl::{Format, Packet};
use crate::ualink::tl::{FLIT_BYTES, Train};
use crate::ualink::upli::Transfer;
use crate::{Checked, Queues};

impl<F: Format> Port<F> {
    pub fn enable(&mut self) {
        self.dl.enable();
    }

    /// Fills the next flit time, whether or not it has news.
    pub fn next_dl_flit(&mut self, queues: &mut impl Queues<Transfer>) -> Packet<F> {
        let (packet, sent) = self.fill_paced(queues);
        self.launch(packet, sent).packet
    }

    /// With its message bits, if there is anything to send.
    pub fn next_tl_flit(&mut self, queues: &mut impl Queues<Transfer>) -> Option<([u8; FLIT_BYTES], u8)> {
        let mut train = Train::default();
        if self.violation.is_none() {
            self.tl.fill(self.slot.start, queues, &mut train, 1);
        }
        train.emit().next()
    }

    pub fn receive_tl_flit(
        &mut self,
        (bytes, message_bits): (&[u8; FLIT_BYTES], u8),
        deliver: impl FnMut(Transfer) -> bool,
    ) {
        let mut train = Train::default();
        train.push_bytes(bytes, message_bits);
        if self.violation.is_none()
            && let Err(found) = self.tl.receive(&mut train, &[], deliver)
        {
            self.fail(found);
        }
    }

    pub fn verdict(&self) -> Checked {
        self.violation.clone().map_or(Ok(()), Err)
    }
}
