//! Breaks ETH-X's frames down into layers, as far as the AXI signals in their TL flits, for `explain` and `decode`.

use super::flits::{Channel, Flits};
use super::header::{Format, Header};
use crate::anatomy::{ASSUMED, FieldSpec, Layer};
use crate::ethernet::anatomy::{self, Dissect};
use crate::ethernet::{Pdu, Record};

const ADDRESSES: &[FieldSpec] = &[
    ("DeviceID", 16, "the destination: a switch routes on this alone"),
    ("source", 16, "this and the next two are the user-defined address, which switches ignore"),
    ("length", 16, "the size of the TL flits"),
    ("zeros", 16, ""),
    ("burst ID", 16, "the write burst that this packet continues"),
    ("zeros", 16, ""),
];
const VLAN: &[FieldSpec] = &[("TPID", 16, ""), ("PCP", 3, "chooses the queue"), ("DEI", 1, ""), ("VID", 12, "")];
const SERVICES: &[FieldSpec] = &[
    ("EtherType", 16, ""),
    ("flags", 4, "4: Flow Entropy follows"),
    ("TTL", 4, "each switch decrements it"),
    ("DSCP", 6, "chooses the queue: 10 and 12 Direct Access, 18 and 20 Direct Copy"),
    ("ECN", 2, ""),
];
const ENTROPY: &[FieldSpec] = &[("Flow Entropy", 8, "ECMP hashes it; it is the same for all accesses to a page")];

const HEAD: &[FieldSpec] =
    &[("type", 3, "1 DAXI, 2 CAXI"), ("map", 6, "0x10 W, 0x30 W without strobes, 8 R, 4 AW, 2 AR, 1 B")];
const ADDRESS: &[FieldSpec] = &[
    ("ID", 12, "responses with one ID keep their order"),
    ("ADDR", 64, ""),
    ("LEN", 8, "the number of beats minus one"),
    ("SIZE", 3, "log 2 of the bytes in a beat"),
    ("BURST", 2, "1 INCR, 2 WRAP"),
    ("CACHE to REGION", 16, ""),
    ("USER, AWATOP", 6, "AW: 0 a write; 0x1- an atomic store, 0x2- a load (0 adds); 0x30 swap, 0x31 compare"),
    ("USER, the rest", 8, "AR: bytes of the last beat that are not wanted"),
];
const ID: FieldSpec = ("ID", 12, "the ID of the request");
const RESP: FieldSpec = ("RESP", 2, "0 OKAY, 2 SLVERR, 3 DECERR");
const LAST: FieldSpec = ("LAST", 1, "the burst ends here");

impl Dissect for Format {
    fn layers(&self, frame: &[u8], pdu: &Pdu<Flits>) -> Vec<Layer> {
        let rest = &mut &*frame;
        let mut layers = match self.header {
            Header::Ip => vec![anatomy::ethernet(rest), anatomy::ipv4(rest)],
            Header::Pri | Header::VlanPri => {
                let vlan = if self.header == Header::VlanPri { VLAN } else { &[] };
                let entropy = if self.entropy { ENTROPY } else { &[] };
                let fields = [ADDRESSES, vlan, SERVICES, entropy].concat();
                vec![Layer::read(rest, "PRI header, in place of Ethernet's addresses and IP", ASSUMED, &fields)]
            }
        };
        layers.extend(anatomy::padding(rest, self.padding));
        let size_if_separate: usize = pdu.records.iter().map(|flit| usize::from(flit.size())).sum();
        if size_if_separate == usize::from(pdu.size) {
            for flit in &pdu.records {
                dissect_flit(rest, flit, 1 << self.beat, &mut layers);
            }
        } else {
            // Some flit combines several channels, which the model never sends. Such a packet is left as bytes.
            layers.push(Layer::take(rest, "TL flits", ASSUMED, pdu.size.into()));
        }
        layers.extend(anatomy::trailer(rest));
        layers
    }
}

/// Takes one TL flit from the front of `rest`, and appends its layers. `width` is the size of a beat.
fn dissect_flit(rest: &mut &[u8], flit: &Flits, width: u16, layers: &mut Vec<Layer>) {
    let strobes = [("STRB", width.into(), "a bit for each byte; the first byte's is the most significant")];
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
            return;
        }
    };
    layers.push(Layer::read(rest, name, ASSUMED, &[HEAD, &fields].concat()));
    if flit.data.is_some() {
        layers.push(Layer::take(rest, "DATA: a beat is always sent whole", ASSUMED, width.into()));
    }
}
