//! Breaks SUE's frames down into layers, for `explain` and `decode`.

use super::header::{FREE_BYTES, Format, Header};
use crate::anatomy::{ASSUMED, FieldSpec, Layer, SPECIFIED};
use crate::ethernet::anatomy::{self, Dissect};
use crate::ethernet::{Command, Pdu};

/// The first four bytes of a command.
const COMMAND: &[FieldSpec] = &[
    ("more", 1, "another command follows in this frame"),
    ("reserved", 2, ""),
    ("control length", 4, "the size of this header, in units of 2 B"),
    ("data length", 9, ""),
    ("opcode", 8, "1 write, 2 read, 5 atomic; 3, 4 and 6 their responses"),
    ("flags", 8, "a read's length minus one, an atomic's operator, or a status"),
];

const IPV6: &[FieldSpec] = &[
    ("version", 4, ""),
    ("traffic class", 8, "chooses the queue"),
    ("flow label", 20, ""),
    ("payload length", 16, ""),
    ("next header", 8, ""),
    ("hop limit", 8, "each switch decrements it"),
    ("source", 128, ""),
    ("destination", 128, ""),
];

const UDP: &[FieldSpec] =
    &[("source port", 16, ""), ("destination port", 16, ""), ("length", 16, ""), ("checksum", 16, "")];

/// The Gen 2 header in its normal form.
const NORMAL: &[FieldSpec] = &[
    ("flags", 8, "0x02: a local address, in the normal form"),
    ("hop count", 4, "each switch decrements it"),
    ("entropy", 4, ""),
    ("destination", 32, "a switch routes on this"),
    ("DSCP", 6, "chooses the queue"),
    ("ECN", 2, ""),
    ("entropy", 8, ""),
    ("source", 32, ""),
    ("EtherType", 16, ""),
];

/// The Gen 2 header in its compressed form. SUE Lite's is the same without the EtherType.
const COMPRESSED: &[FieldSpec] = &[
    ("flags", 8, "0x42: a local address, in the compressed form"),
    ("free", 24, "carries the first bytes of the command, which are shown again with it"),
    ("destination", 16, "a switch routes on this"),
    ("DSCP", 6, "chooses the queue"),
    ("ECN", 2, ""),
    ("free", 24, "carries the next bytes of the command"),
    ("source", 16, ""),
    ("EtherType", 16, ""),
];

const ESUN: &[FieldSpec] = &[
    ("revision", 2, ""),
    ("F", 1, "whether switches hash the flow label"),
    ("CoS", 3, "chooses the queue"),
    ("ECN", 2, ""),
    ("flow label", 16, ""),
    ("TTL", 4, "each switch decrements it"),
    ("user-defined", 2, ""),
    ("reserved", 2, ""),
];

impl Dissect for Format {
    fn layers(&self, frame: &[u8], pdu: &Pdu<Command>) -> Vec<Layer> {
        let rest = &mut &*frame;
        let name = "AI Fabric Header, Gen 2, in place of Ethernet's addresses";
        let mut layers = match self.header {
            Header::Ipv4 => {
                vec![anatomy::ethernet(rest), anatomy::ipv4(rest), Layer::read(rest, "UDP header", SPECIFIED, UDP)]
            }
            Header::Ipv6 => {
                vec![
                    anatomy::ethernet(rest),
                    Layer::read(rest, "IPv6 header", SPECIFIED, IPV6),
                    Layer::read(rest, "UDP header", SPECIFIED, UDP),
                ]
            }
            Header::Afh1 => vec![anatomy::ethernet(rest)],
            Header::Afh2 => vec![Layer::read(rest, name, ASSUMED, NORMAL)],
            Header::Afh2Compressed => vec![Layer::read(rest, name, ASSUMED, COMPRESSED)],
            Header::Lite => vec![Layer::read(rest, name, ASSUMED, &COMPRESSED[..COMPRESSED.len() - 1])],
            Header::Esun => vec![anatomy::ethernet(rest), Layer::read(rest, "ESUN header", ASSUMED, ESUN)],
        };
        layers.extend(anatomy::padding(rest, self.padding));
        if self.header.is_reliable() {
            layers.push(anatomy::reliability_header(rest, SPECIFIED));
        }

        // Put the bytes that a compressed header carries back in front of the rest of the PDU.
        let free_bytes = if self.header.is_compressed() { &FREE_BYTES[..] } else { &[] };
        let body: Vec<u8> = free_bytes.iter().map(|&offset| frame[offset]).chain(rest.iter().copied()).collect();
        let rest = &mut &body[..];
        for command in &pdu.records {
            layers.extend(anatomy::command(rest, command, COMMAND));
        }
        if pdu.records.is_empty() {
            layers.push(Layer::take(rest, "empty PDU", ASSUMED, 2));
            // Skip the free bytes that an empty PDU does not fill.
            _ = rest.split_off(..free_bytes.len().saturating_sub(2));
        }
        if self.header.is_reliable() {
            layers.push(Layer::take(rest, "R-CRC: checked from end to end", ASSUMED, 4));
        }
        layers.extend(anatomy::trailer(rest));
        layers
    }
}
