//! Dissects DL flits for `explain`, down to the UPLI signals in their TL flits.

use std::collections::VecDeque;

use flitwise_base::transaction::Sideband;

use super::dl::{Format, Unpacker};
use super::tl::{Control, Field, FlowControl, HALF_BYTES, HalfBytes};
use super::upli::{Request, Response, Transfer};
use crate::anatomy::Layer;
use crate::anatomy::SPECIFIED;

const NOP_HALF: &str = "TL NOP half-flit: only a lower half may hold control";
const NOP_CONTROL_HALF: &str = "TL NOP control half-flit: the last data goes in the upper half";
const CONTROL_HALF: &str = "TL control half-flit: eight 4 B sectors with the fields below, each little-endian";
const AUTH_TAG_HALF: &str = "TL authentication half-flit: a tag of 8 B for each field, here a stand-in";
const DATA_HALF: &str = "TL data half-flits: each byte in the lane of its address mod 64";
const BYTE_ENABLE_HALF: &str = "TL byte-enable half-flit: a bit for each byte of the 256 B block";

/// Returns the layers of each of the DL flits that one link has carried, in order. A flit that is damaged, or that
/// holds no part of a transaction, has no layers.
pub fn dissect<F: Format>(packets: &[&[u8]], authenticated: bool) -> Vec<Vec<Layer>> {
    let mut dissector = Dissector { authenticated, unpacker: Unpacker::default(), owed: VecDeque::new() };
    packets.iter().map(|bytes| dissector.dl_flit::<F>(bytes).unwrap_or_default()).collect()
}

/// The state that carries over from one DL flit to the next.
struct Dissector {
    authenticated: bool,
    unpacker: Unpacker,
    /// The names of the half-flits that earlier control fields have announced, and that have yet to come.
    owed: VecDeque<&'static str>,
}

impl Dissector {
    fn dl_flit<F: Format>(&mut self, bytes: &[u8]) -> Option<Vec<Layer>> {
        let (header, flit) = F::parse(bytes)?;
        let mut layers = vec![F::describe(header, &flit, bytes)];
        let mut has_transaction = false;
        let tl_flits: Vec<_> = self.unpacker.unpack(F::SEGMENTS, &flit).ok()?.train.emit().collect();
        for tl_flit in tl_flits {
            for (index, half) in tl_flit.bytes.as_chunks::<HALF_BYTES>().0.iter().enumerate() {
                if index == 0 && self.owed.len() <= 1 {
                    has_transaction |= self.control_half(half, &mut layers)?;
                } else {
                    has_transaction |= !self.owed.is_empty();
                    push_half(&mut layers, self.owed.pop_front().unwrap_or(NOP_HALF), half);
                }
            }
        }
        has_transaction.then_some(layers)
    }

    /// Adds a control half-flit and its fields to `layers`. Returns whether it holds a request or a response, or `None`
    /// if it is malformed.
    fn control_half(&mut self, half: &HalfBytes, layers: &mut Vec<Layer>) -> Option<bool> {
        let control = Control(*half);
        let name = if control == Control::default() { NOP_CONTROL_HALF } else { CONTROL_HALF };
        layers.push(Layer::new(name, SPECIFIED, half));
        let mut has_transaction = false;
        for (layer, transfer) in control.fields().ok()?.filter_map(describe) {
            layers.push(layer);
            let Some(Transfer { shape, .. }) = transfer else { continue };
            has_transaction = true;
            if self.authenticated && self.owed.is_empty() {
                self.owed.push_back(AUTH_TAG_HALF);
            }
            self.owed.extend(std::iter::repeat_n(DATA_HALF, 2 * usize::from(shape.beats())));
            if shape.has_enables() {
                self.owed.push_back(BYTE_ENABLE_HALF);
            }
        }
        Some(has_transaction)
    }
}

/// Adds a half-flit to `layers`. Consecutive half-flits with the same name share one layer.
fn push_half(layers: &mut Vec<Layer>, name: &str, half: &[u8]) {
    match layers.last_mut().filter(|last| last.name == name) {
        Some(last) => last.bytes.extend(half),
        None => layers.push(Layer::new(name, SPECIFIED, half)),
    }
}

/// Returns the layer that shows a control field and, for a request or a response, the transfer that the field starts.
fn describe(field: Field) -> Option<(Layer, Option<Transfer>)> {
    let (layer, transfer) = match field {
        Field::FlowControl(credits) => return Some((flow_control_layer(credits), None)),
        Field::Request(request) => {
            let name = "TL request field, uncompressed: the signals of UPLI's request channel";
            let layer = with_request_signals(Layer::new(name, SPECIFIED, &request.raw_value().to_le_bytes()), request);
            (layer, Transfer::from_request(request, Sideband::BLANK))
        }
        Field::CompressedRequest(field) => {
            let name = "TL request field, compressed: the address cache holds bits 56:20";
            let layer = Layer::new(name, SPECIFIED, &field.raw_value().to_le_bytes());
            (layer, Transfer::from_request(field.expand(0).ok()?, Sideband::BLANK))
        }
        Field::Response(response) => {
            let layer = Layer::new("TL response field, uncompressed", SPECIFIED, &response.raw_value().to_le_bytes());
            let layer = with_response_signals(layer.with(("FTYPE", 4, "2: response"), 2u8), response)
                .with(("Status", 4, "0 OKAY"), response.status().value())
                .with(("SrcPhysAccID", 10, "for debugging only"), response.source().value());
            (layer, Transfer::from_response(response, Sideband::BLANK))
        }
        Field::CompressedResponse(field) => {
            let name = "TL response field, compressed: its status is OKAY, and its source is left out";
            let kind = ("FTYPE", 4, "4 one beat of a read, 5 a write or a whole read");
            let layer =
                Layer::new(name, SPECIFIED, &field.raw_value().to_le_bytes()).with(kind, field.raw_value() >> 28);
            (with_response_signals(layer, field.expand()), Transfer::from_response(field.expand(), Sideband::BLANK))
        }
    };
    Some((layer, Some(transfer)))
}

fn flow_control_layer(credits: FlowControl) -> Layer {
    let [request_commands, request_beats] = credits.get(false);
    let [response_commands, response_beats] = credits.get(true);
    Layer::new("TL flow-control field: credits come back", SPECIFIED, &credits.0.to_le_bytes())
        .with(("ReqCmd", 3, ""), request_commands.count)
        .with(("RspCmd", 3, ""), response_commands.count)
        .with(("ReqData", 5, "64 B beats"), request_beats.count)
        .with(("RspData", 5, ""), response_beats.count)
}

fn with_request_signals(layer: Layer, request: Request) -> Layer {
    layer
        .with(("FTYPE", 4, "1: request"), 1u8)
        .with(
            ("ReqCmd", 6, "0x03 Read, 0x28 Write, 0x29 WriteFull, 0x30 AtomicR, 0x32 AtomicNR"),
            request.cmd().value(),
        )
        .with(("ReqVC", 2, "virtual channel"), request.vc().value())
        .with(("ReqASI", 2, "address space"), request.asi().value())
        .with(("ReqTag", 11, "pairs it with its response; unique on the source's port"), request.tag().value())
        .with(("Pool", 1, "paid with a pool credit, not a VC's"), request.pool())
        .with(
            ("ReqAttr", 8, "read: byte enables, 0xff for all. Atomic: operator (0 add, 2 compare) above size (4: 8 B)"),
            request.attr(),
        )
        .with(("ReqLen", 6, "4 B words, less one"), request.len().value())
        .with(("ReqMetaData", 8, "the vendor's"), request.metadata())
        .with(("ReqAddr", 55, "a byte address, sent without its low two bits"), request.address())
        .with(("ReqSrcPhysAccID", 10, "the source"), request.source().value())
        .with(("ReqDstPhysAccID", 10, "the target: a switch routes on this alone"), request.destination().value())
        .with(("CLOAD", 1, "cache this address, so that later requests near it take 8 B"), request.cload())
        .with(("CWAY", 2, "in which way of the cache"), request.cway().value())
        .with(("ReqNumBeats", 2, "64 B beats of data, less one"), request.num_beats().value())
}

fn with_response_signals(layer: Layer, response: Response) -> Layer {
    layer
        .with(("VC", 2, "the request's"), response.vc().value())
        .with(("Tag", 11, "the request's"), response.tag().value())
        .with(("Pool", 1, "paid with a pool credit, not a VC's"), response.pool())
        .with(("DstPhysAccID", 10, "the requester: a switch routes on this alone"), response.destination().value())
        .with(("RD", 1, "a read response, with data"), response.read())
        .with(("NumBeats", 2, "64 B beats, less one"), response.num_beats().value())
}
