//! What tells one scale-up Ethernet from another: its headers, and the records behind them.

use std::sync::Arc;

use super::frame::{Contents, Framing, MIN_FRAME, Octets, Route};
use super::packing::{Pdu, Record};
use super::reliability::Rh;
use crate::Checked;
use crate::anatomy::Layer;
use flitwise_base::transaction::{EndpointId, Sideband};

/// What a frame says, apart from where it goes.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<R> {
    /// Only a reliable transport has one.
    pub rh: Option<Rh>,
    /// A bare acknowledgement has none.
    pub pdu: Option<Arc<Pdu<R>>>,
}

impl<R: Record> Contents for Message<R> {
    fn sidebands(&self) -> Vec<Sideband> {
        self.records().0.iter().map(|record| *record.clone().sideband()).collect()
    }
}

impl<R> Message<R> {
    /// Its records, and their size in bytes.
    pub fn records(&self) -> (&[R], u16) {
        self.pdu.as_deref().map_or((&[], 0), |pdu| (&pdu.records, pdu.size))
    }
}

pub trait Dialect: Framing<Fields = Message<Self::Record>> {
    type Record: Record;

    /// The bytes that stand in for the PDU of a bare acknowledgement.
    const EMPTY_PDU: u16 = 0;

    /// All of a frame but its PDU and pad.
    fn overhead(&self) -> u16;

    #[inline]
    fn frame_len(&self, pdu_size: u16) -> u16 {
        (self.overhead() + pdu_size).max(MIN_FRAME)
    }

    /// What the header of a new frame says.
    fn address(&self, source: EndpointId, destination: EndpointId, class: u8, entropy: u8) -> Route;

    fn emit(&self, route: Route, message: &Message<Self::Record>) -> Octets;

    /// Fails if the frame is malformed, or by a check of its own. It has a route.
    fn examine(&self, octets: &Octets) -> Checked<Message<Self::Record>>;

    fn parse(&self, octets: &Octets) -> Option<Message<Self::Record>> {
        self.examine(octets).ok()
    }

    /// A frame taken apart, given its records.
    fn layers(&self, frame: &[u8], pdu: &Pdu<Self::Record>) -> Vec<Layer>;
}
