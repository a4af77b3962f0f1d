//! What distinguishes one scale-up Ethernet from another: its headers, and the records that follow them.

use std::sync::Arc;

use flitwise_base::transaction::{Access, EndpointId, Sideband};

use super::frame::{Contents, FrameBytes, Framing, MIN_FRAME, NetworkHeader};
use super::packing::{Pdu, Record};
use super::reliability::ReliabilityHeader;
use crate::Checked;
use crate::anatomy::Layer;

/// The contents of a frame after its network header.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Message<R> {
    /// The reliability header, which only a reliable transport has.
    pub rh: Option<ReliabilityHeader>,
    /// The records. A standalone acknowledgement has none.
    pub pdu: Option<Arc<Pdu<R>>>,
}

impl<R: Record> Contents for Message<R> {
    fn sidebands(&self) -> Vec<Sideband> {
        self.records().iter().map(|record| *record.clone().sideband()).collect()
    }
}

impl<R> Message<R> {
    pub fn records(&self) -> &[R] {
        self.pdu.as_deref().map_or(&[], |pdu| &pdu.records)
    }

    /// Returns the size of the records in bytes.
    pub fn pdu_size(&self) -> u16 {
        self.pdu.as_deref().map_or(0, |pdu| pdu.size)
    }
}

/// The frame format of one scale-up Ethernet.
pub trait Dialect: Framing<Fields = Message<Self::Record>> {
    type Record: Record;

    /// The size of the placeholder that a standalone acknowledgement carries in place of a PDU.
    const EMPTY_PDU: u16 = 0;

    /// Returns the size of a frame without its PDU and pad.
    fn overhead(&self) -> u16;

    /// Returns the size of a frame, from its destination address to its FCS.
    #[inline]
    fn frame_len(&self, pdu_size: u16) -> u16 {
        (self.overhead() + pdu_size).max(MIN_FRAME)
    }

    /// Returns the network header's values for a new frame.
    fn address(&self, source: EndpointId, destination: EndpointId, class: u8, entropy: u8) -> NetworkHeader;

    /// Returns the flow labels of a request's frames and of its response's, both of which carry `entropy`.
    fn flow_labels(&self, request: &Access, entropy: u8) -> [u32; 2] {
        let label = |source, destination| self.address(source, destination, 0, entropy).flow_label();
        [label(request.source, request.target), label(request.target, request.source)]
    }

    /// Encodes a whole frame, with its pad and FCS.
    fn emit(&self, route: NetworkHeader, message: &Message<Self::Record>) -> FrameBytes;

    /// Decodes a frame that [`Framing::route`] has accepted. Fails if it is malformed, or fails an end-to-end check.
    fn examine(&self, octets: &FrameBytes) -> Checked<Message<Self::Record>>;

    /// Decodes a frame as `examine` does, for a caller that drops a bad frame without asking why.
    fn parse(&self, octets: &FrameBytes) -> Option<Message<Self::Record>> {
        self.examine(octets).ok()
    }
}

/// A dialect whose frames can be broken down for `explain` and `decode`.
pub trait Dissect: Dialect {
    /// Returns the layers of `frame`, whose records have already been decoded into `pdu`.
    fn layers(&self, frame: &[u8], pdu: &Pdu<Self::Record>) -> Vec<Layer>;
}
