//! Frames taken apart.

use super::header::{FREE_BYTES, Format, Header};
use crate::anatomy::{ASSUMED, Layer, SPECIFIED, Spec};
use crate::ethernet::anatomy;
use crate::ethernet::{Command, Pdu};

const COMMAND: &[Spec] = &[
    ("more", 1, "another command follows in this frame"),
    ("reserved", 2, ""),
    ("control length", 4, "in 2 B"),
    ("data length", 9, ""),
    ("opcode", 8, "1 write, 2 read, 5 atomic; 3, 4 and 6 their responses"),
    ("flags", 8, "a read's length less one, an atomic's operator, or a status"),
];

const IPV6: &[Spec] = &[
    ("version", 4, ""),
    ("traffic class", 8, "chooses the queue"),
    ("flow label", 20, ""),
    ("payload length", 16, ""),
    ("next header", 8, ""),
    ("hop limit", 8, "a switch counts it down"),
    ("source", 128, ""),
    ("destination", 128, ""),
];

const UDP: &[Spec] = &[("source port", 16, ""), ("destination port", 16, ""), ("length", 16, ""), ("checksum", 16, "")];

const NORMAL: &[Spec] = &[
    ("flags", 8, "0x02: a local address, in the normal form"),
    ("hop count", 4, "a switch counts it down"),
    ("entropy", 4, ""),
    ("destination", 32, "a switch routes on this"),
    ("DSCP", 6, "chooses the queue"),
    ("ECN", 2, ""),
    ("entropy", 8, ""),
    ("source", 32, ""),
    ("EtherType", 16, ""),
];

const COMPRESSED: &[Spec] = &[
    ("flags", 8, "0x42: a local address, in the compressed form"),
    ("free", 24, "the first bytes of the command ride here; they are shown again with it"),
    ("destination", 16, "a switch routes on this"),
    ("DSCP", 6, "chooses the queue"),
    ("ECN", 2, ""),
    ("free", 24, "and the next here"),
    ("source", 16, ""),
    ("EtherType", 16, ""),
];

pub fn dissect(format: &Format, frame: &[u8], pdu: &Pdu<Command>) -> Vec<Layer> {
    let (rest, name) = (&mut &*frame, "AI Fabric Header, Gen 2, in place of Ethernet's addresses");
    let mut layers = match format.header {
        Header::Ipv4 => {
            vec![anatomy::ethernet(rest), anatomy::ipv4(rest), Layer::read(rest, "UDP header", SPECIFIED, UDP)]
        }
        Header::Ipv6 => {
            let [ethernet, ip] = [anatomy::ethernet(rest), Layer::read(rest, "IPv6 header", SPECIFIED, IPV6)];
            vec![ethernet, ip, Layer::read(rest, "UDP header", SPECIFIED, UDP)]
        }
        Header::Afh1 => vec![anatomy::ethernet(rest)],
        Header::Afh2 => vec![Layer::read(rest, name, ASSUMED, NORMAL)],
        Header::Afh2Compressed => vec![Layer::read(rest, name, ASSUMED, COMPRESSED)],
        Header::Lite => vec![Layer::read(rest, name, ASSUMED, &COMPRESSED[..COMPRESSED.len() - 1])],
    };
    layers.extend(anatomy::padding(rest, format.padding));
    layers.extend(format.header.is_reliable().then(|| anatomy::reliability_header(rest, SPECIFIED)));
    let moved = FREE_BYTES.into_iter().filter(|_| format.header.is_compressed()).map(|place| frame[place]);
    let body: Vec<u8> = moved.chain(rest.iter().copied()).collect();
    let rest = &mut &body[..];
    pdu.records.iter().for_each(|command| layers.extend(anatomy::command(rest, command, COMMAND)));
    if pdu.records.is_empty() {
        layers.push(Layer::take(rest, "empty PDU", ASSUMED, 2));
        // It does not fill the free bytes.
        _ = rest.split_off(..if format.header.is_compressed() { FREE_BYTES.len() - 2 } else { 0 });
    }
    layers.extend(format.header.is_reliable().then(|| Layer::take(rest, "R-CRC: checked from end to end", ASSUMED, 4)));
    layers.extend(anatomy::trailer(rest));
    layers
}
