//! DL flits taken apart, down to the UPLI signals in their TL flits.

use std::collections::VecDeque;

use super::dl::{Format, Unpacker};
use super::tl::{Control, Field};
use super::upli::{Request, Response, Transfer};
use crate::anatomy::Layer;
use crate::anatomy::SPECIFIED;
use flitwise_base::transaction::Sideband;

const HALF: usize = 32;

pub fn dissect<F: Format>(packets: &[&[u8]], authenticated: bool) -> Vec<Vec<Layer>> {
    // What each half-flit that is owed will hold.
    let (mut unpacker, mut owed) = (Unpacker::default(), VecDeque::new());
    let dissect = |bytes: &&[u8]| {
        let (header, flit) = F::parse(bytes)?;
        let (mut layers, mut carries) = (vec![F::describe(header, &flit, bytes)], false);
        for (flit, _) in unpacker.unpack(F::SEGMENTS, &flit).ok()?.train.emit() {
            for (upper, half) in [false, true].into_iter().zip(flit.as_chunks::<HALF>().0) {
                if upper || owed.len() > 1 {
                    carries |= !owed.is_empty();
                    push_half(
                        &mut layers,
                        owed.pop_front().unwrap_or("TL NOP half-flit: only a lower half may hold control"),
                        half,
                    );
                    continue;
                }
                let control = Control(*half);
                layers.push(Layer::new(
                    if control == Control::default() {
                        "TL NOP control half-flit: the last data goes in the upper half"
                    } else {
                        "TL control half-flit: eight 4 B sectors with the fields below, each little-endian"
                    },
                    SPECIFIED,
                    half,
                ));
                for (layer, shape) in control.fields().ok()?.filter_map(describe) {
                    layers.push(layer);
                    carries |= shape.is_some();
                    if authenticated && shape.is_some() && owed.is_empty() {
                        owed.push_back("TL authentication half-flit: a tag of 8 B for each field, here a stand-in");
                    }
                    let (beats, enables) = shape.unwrap_or_default();
                    owed.extend(std::iter::repeat_n(
                        "TL data half-flits: each byte in the lane of its address mod 64",
                        2 * beats,
                    ));
                    owed.extend(enables.then_some("TL byte-enable half-flit: a bit for each byte of the 256 B block"));
                }
            }
        }
        carries.then_some(layers)
    };
    packets.iter().map(dissect).map(Option::unwrap_or_default).collect()
}

fn push_half(layers: &mut Vec<Layer>, name: &str, half: &[u8]) {
    match layers.last_mut().filter(|last| last.name == name) {
        Some(last) => last.bytes.extend(half),
        None => layers.push(Layer::new(name, SPECIFIED, half)),
    }
}

/// For a request or a response, also its beats and whether byte enables follow them.
fn describe(field: Field) -> Option<(Layer, Option<(usize, bool)>)> {
    let (layer, transfer) = match field {
        Field::FlowControl(credits) => {
            let layer = Layer::new("TL flow-control field: credits come back", SPECIFIED, &credits.0.to_le_bytes());
            let [requests, responses] = [false, true].map(|response| credits.get(response).map(|(_, count)| count));
            let layer = layer.with(("ReqCmd", 3, ""), requests[0]).with(("RspCmd", 3, ""), responses[0]);
            return Some((
                layer.with(("ReqData", 5, "64 B beats"), requests[1]).with(("RspData", 5, ""), responses[1]),
                None,
            ));
        }
        Field::Request(request) => {
            let name = "TL request field, uncompressed: the signals of UPLI's request channel";
            let layer = of_request(Layer::new(name, SPECIFIED, &request.raw_value().to_le_bytes()), request);
            (layer, Transfer::of_request(request, Sideband::BLANK))
        }
        Field::CompressedRequest(field) => {
            let (name, request) =
                ("TL request field, compressed: the address cache holds bits 56:20", field.expand(0).ok()?);
            (
                Layer::new(name, SPECIFIED, &field.raw_value().to_le_bytes()),
                Transfer::of_request(request, Sideband::BLANK),
            )
        }
        Field::Response(response) => {
            let layer = Layer::new("TL response field, uncompressed", SPECIFIED, &response.raw_value().to_le_bytes());
            let layer = of_response(layer.with(("FTYPE", 4, "2: response"), 2u8), response)
                .with(("Status", 4, "0 OKAY"), response.status().value())
                .with(("SrcPhysAccID", 10, "for debugging only"), response.source().value());
            (layer, Transfer::of_response(response, Sideband::BLANK))
        }
        Field::CompressedResponse(field) => {
            let name = "TL response field, compressed: its status is OKAY, and its source is left out";
            let kind = ("FTYPE", 4, "4 one beat of a read, 5 a write or a whole read");
            let layer =
                Layer::new(name, SPECIFIED, &field.raw_value().to_le_bytes()).with(kind, field.raw_value() >> 28);
            (of_response(layer, field.expand()), Transfer::of_response(field.expand(), Sideband::BLANK))
        }
    };
    Some((layer, Some((transfer.shape.beats().into(), transfer.shape.has_enables()))))
}

fn of_request(layer: Layer, request: Request) -> Layer {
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

fn of_response(layer: Layer, response: Response) -> Layer {
    layer
        .with(("VC", 2, "the request's"), response.vc().value())
        .with(("Tag", 11, "the request's"), response.tag().value())
        .with(("Pool", 1, "paid with a pool credit, not a VC's"), response.pool())
        .with(("DstPhysAccID", 10, "the requester: a switch routes on this alone"), response.destination().value())
        .with(("RD", 1, "a read response, with data"), response.read())
        .with(("NumBeats", 2, "64 B beats, less one"), response.num_beats().value())
}
