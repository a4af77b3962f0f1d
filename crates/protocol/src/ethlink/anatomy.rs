//! Frames taken apart.

use super::frame::Format;
use crate::anatomy::{ASSUMED, Layer, Spec};
use crate::ethernet::anatomy;
use crate::ethernet::{Command, Pdu};

const OEFH: &[Spec] = &[
    ("destination", 16, "a GPU's ID: a switch routes on this"),
    ("length", 16, "to the end of the ICRC"),
    ("reserved", 16, ""),
    ("source", 16, ""),
    ("entropy", 16, ""),
    ("reserved", 16, ""),
    ("EtherType", 16, ""),
    ("adaptive routing", 1, ""),
    ("reserved", 3, ""),
    ("TTL", 4, "a switch counts it down"),
    ("DSCP", 6, "chooses the queue: 0 and 1 loads and stores, 2 and 3 RDMA"),
    ("ECN", 2, ""),
];

const TRANSACTION: &[Spec] = &[
    ("span", 4, "with failover, n: tags 2^n or more before this one are done with"),
    ("type", 4, "1 read, 2 write, 3 atomic; 6, 7 and 8 their responses; 4 and 5 messages"),
    ("flags", 8, "an atomic's operator, or a status"),
    ("length", 16, "of its data, or of a read"),
];

pub fn dissect(format: &Format, frame: &[u8], pdu: &Pdu<Command>) -> Vec<Layer> {
    let rest = &mut &*frame;
    let mut layers = vec![Layer::read(rest, "OEFH, in place of Ethernet, IP and UDP", ASSUMED, OEFH)];
    layers.extend(anatomy::padding(rest, format.padding));
    layers.push(anatomy::reliability_header(rest, ASSUMED));
    pdu.records.iter().for_each(|command| layers.extend(anatomy::command(rest, command, TRANSACTION)));
    layers.push(Layer::take(rest, "ICRC: checked from end to end", ASSUMED, 4));
    layers.extend(anatomy::trailer(rest));
    layers
}
