//! Frames taken apart, down to the AXI signals in their TL flits.

use super::flits::{Channel, Flits};
use super::header::{Format, Header};
use crate::anatomy::{ASSUMED, Layer, Spec};
use crate::ethernet::Pdu;
use crate::ethernet::Record;
use crate::ethernet::anatomy;

const ADDRESSES: &[Spec] = &[
    ("DeviceID", 16, "the destination: a switch routes on this alone"),
    ("source", 16, "this and the next two are the user-defined address, which switches ignore"),
    ("length", 16, "of the TL flits"),
    ("zeros", 16, ""),
    ("burst ID", 16, "the write burst that this packet continues"),
    ("zeros", 16, ""),
];
const VLAN: &[Spec] = &[("TPID", 16, ""), ("PCP", 3, "chooses the queue"), ("DEI", 1, ""), ("VID", 12, "")];
const SERVICES: &[Spec] = &[
    ("EtherType", 16, ""),
    ("flags", 4, "4: Flow Entropy follows"),
    ("TTL", 4, "a switch counts it down"),
    ("DSCP", 6, "chooses the queue: 10 and 12 Direct Access, 18 and 20 Direct Copy"),
    ("ECN", 2, ""),
];
const ENTROPY: &[Spec] = &[("Flow Entropy", 8, "ECMP hashes it; the same for one page")];

const HEAD: &[Spec] =
    &[("type", 3, "1 DAXI, 2 CAXI"), ("map", 6, "0x10 W, 0x30 W without strobes, 8 R, 4 AW, 2 AR, 1 B")];
const ADDRESS: &[Spec] = &[
    ("ID", 12, "responses with one ID keep their order"),
    ("ADDR", 64, ""),
    ("LEN", 8, "beats, less one"),
    ("SIZE", 3, "log 2 of the bytes in a beat"),
    ("BURST", 2, "1 INCR, 2 WRAP"),
    ("CACHE to REGION", 16, ""),
    ("USER, AWATOP", 6, "AW: 0 a write; 0x1- an atomic store, 0x2- a load (0 adds); 0x30 swap, 0x31 compare"),
    ("USER, the rest", 8, "AR: bytes of the last beat that are not wanted"),
];
const ID: Spec = ("ID", 12, "the request's");
const RESP: Spec = ("RESP", 2, "0 OKAY, 2 SLVERR, 3 DECERR");
const LAST: Spec = ("LAST", 1, "the burst ends here");

pub fn dissect(format: &Format, frame: &[u8], pdu: &Pdu<Flits>) -> Vec<Layer> {
    let (rest, width) = (&mut &*frame, 1u16 << format.beat);
    let mut layers = match format.header {
        Header::Ip => vec![anatomy::ethernet(rest), anatomy::ipv4(rest)],
        header => {
            let (vlan, entropy) =
                (if header == Header::VlanPri { VLAN } else { &[] }, if format.entropy { ENTROPY } else { &[] });
            let fields = [ADDRESSES, vlan, SERVICES, entropy].concat();
            vec![Layer::read(rest, "PRI header, in place of Ethernet's addresses and IP", ASSUMED, &fields)]
        }
    };
    layers.extend(anatomy::padding(rest, format.padding));
    // Flits with several channels each, which we never send, are left as bytes.
    let is_plain = pdu.records.iter().map(|flit| usize::from(flit.size())).sum::<usize>() == usize::from(pdu.size);
    layers.extend((!is_plain).then(|| Layer::take(rest, "TL flits", ASSUMED, pdu.size.into())));
    for flit in pdu.records.iter().filter(|_| is_plain) {
        let strobes = [("STRB", width.into(), "a bit for each byte, the first at the top")];
        let (name, fields) = match flit.channel {
            Channel::ReadAddress => ("TL flit of AXI's AR: a read's address", ADDRESS.to_vec()),
            Channel::WriteAddress => ("TL flit of AXI's AW: a write's address", ADDRESS.to_vec()),
            Channel::WriteData => {
                let strobes = if flit.size() > width + 2 { &strobes[..] } else { &[] };
                ("TL flit of AXI's W: a beat to write", [&[LAST, ("USER", 6, "")], strobes].concat())
            }
            Channel::ReadData => ("TL flit of AXI's R: a beat that was read", vec![ID, RESP, LAST, ("USER", 8, "")]),
            Channel::WriteResponse => ("TL flit of AXI's B: a write's response", vec![ID, RESP, ("USER", 1, "")]),
            _ => {
                layers.push(Layer::take(rest, "TL flit of APB", ASSUMED, flit.size().into()));
                continue;
            }
        };
        layers.push(Layer::read(rest, name, ASSUMED, &[HEAD, &fields].concat()));
        layers.extend(
            flit.data.is_some().then(|| Layer::take(rest, "DATA: a beat is always sent whole", ASSUMED, width.into())),
        );
    }
    layers.extend(anatomy::trailer(rest));
    layers
}
