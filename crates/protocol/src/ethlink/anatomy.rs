//! Breaks EthLink's frames down into layers, for `explain` and `decode`.

use super::frame::Format;
use crate::anatomy::{ASSUMED, FieldSpec, Layer};
use crate::ethernet::anatomy::{self, Dissect};
use crate::ethernet::{Command, Pdu};

/// EthLink's network header, the Optimized EthLink Forwarding Header.
const OEFH: &[FieldSpec] = &[
    ("destination", 16, "a GPU's ID: a switch routes on this"),
    ("length", 16, "counts up to the end of the ICRC"),
    ("reserved", 16, ""),
    ("source", 16, ""),
    ("entropy", 16, ""),
    ("reserved", 16, ""),
    ("EtherType", 16, ""),
    ("adaptive routing", 1, ""),
    ("reserved", 3, ""),
    ("TTL", 4, "each switch decrements it"),
    ("DSCP", 6, "chooses the queue: 0 and 1 loads and stores, 2 and 3 RDMA"),
    ("ECN", 2, ""),
];

/// The first four bytes of a transaction.
const TRANSACTION: &[FieldSpec] = &[
    ("span", 4, "with failover: every tag that is 2^span or more before this one has completed"),
    ("type", 4, "1 read, 2 write, 3 atomic; 6, 7 and 8 their responses; 4 and 5 messages"),
    ("flags", 8, "an atomic's operator, or a status"),
    ("length", 16, "the size of the data, or of a read"),
];

impl Dissect for Format {
    fn layers(&self, frame: &[u8], pdu: &Pdu<Command>) -> Vec<Layer> {
        let rest = &mut &*frame;
        let mut layers = vec![Layer::read(rest, "OEFH, in place of Ethernet, IP and UDP", ASSUMED, OEFH)];
        layers.extend(anatomy::padding(rest, self.padding));
        layers.push(anatomy::reliability_header(rest, ASSUMED));
        for command in &pdu.records {
            layers.extend(anatomy::command(rest, command, TRANSACTION));
        }
        layers.push(Layer::take(rest, "ICRC: checked from end to end", ASSUMED, 4));
        layers.extend(anatomy::trailer(rest));
        layers
    }
}
