//! The parts of a frame that more than one Ethernet fabric has, for people to read.

use super::command::{Command, widths};
use super::{Dialect, Octets, Resolved};
use crate::anatomy::{ASSUMED, Layer, SPECIFIED, Spec, Stages};
use flitwise_base::units::Picos;

/// A frame that has no records, or is not of this dialect, has no layers.
pub fn dissect<D: Dialect>(dialect: &D, frames: &[&[u8]]) -> Vec<Vec<Layer>> {
    let layers = |&frame: &&[u8]| {
        let pdu =
            dialect.route(frame).and(dialect.parse(&Octets { bytes: frame.into(), sidebands: Vec::new() }))?.pdu?;
        Some(dialect.layers(frame, &pdu))
    };
    frames.iter().map(layers).map(Option::unwrap_or_default).collect()
}

pub fn ethernet(frame: &mut &[u8]) -> Layer {
    let fields =
        [("destination", 48, "it ends with the accelerator's number"), ("source", 48, ""), ("EtherType", 16, "")];
    Layer::read(frame, "Ethernet header", SPECIFIED, &fields)
}

pub fn ipv4(frame: &mut &[u8]) -> Layer {
    let fields = [
        ("version", 4, ""),
        ("IHL", 4, ""),
        ("DSCP", 6, "chooses the queue"),
        ("ECN", 2, ""),
        ("total length", 16, ""),
        ("identification", 16, ""),
        ("flags, offset", 16, ""),
        ("TTL", 8, "a switch counts it down"),
        ("protocol", 8, ""),
        ("checksum", 16, ""),
        ("source", 32, "10.0 and the accelerator's number"),
        ("destination", 32, ""),
    ];
    Layer::read(frame, "IPv4 header", SPECIFIED, &fields)
}

/// What a variant puts after its header.
pub fn padding(frame: &mut &[u8], len: u16) -> Option<Layer> {
    (len > 0).then(|| Layer::take(frame, "header padding", ASSUMED, len.into()))
}

pub fn reliability_header(frame: &mut &[u8], basis: &'static str) -> Layer {
    let fields = [
        ("ver", 2, ""),
        ("op", 2, "apsn is 0 an ACK, 1 a NACK, 2 unused"),
        ("reserved", 1, ""),
        ("restart", 1, "ours: a failed connection goes on from this packet"),
        ("xpuid", 10, "the source"),
        ("npsn", 16, "this packet's number on its connection"),
        ("vc", 2, "requests take even ones, and responses odd"),
        ("reserved", 4, ""),
        ("partition", 10, "keeps tenants apart"),
        ("apsn", 16, "the packet that is acknowledged"),
    ];
    Layer::read(frame, "reliability header: go-back-N from end to end", basis, &fields)
}

/// `start` has the fields of its first four bytes.
pub fn command(frame: &mut &[u8], command: &Command, start: &[Spec]) -> impl Iterator<Item = Layer> + use<> {
    let (tag, address) = widths(command.head);
    let (name, meaning) =
        if command.status.is_some() { ("response", "unused") } else { ("command", "of the first byte") };
    let rest = [("tag", 8 * tag as u32, "pairs a request with its response"), ("address", 8 * address as u32, meaning)];
    let spare = ("zeros", 8 * (usize::from(command.head) - 4 - tag - address) as u32, "");
    let fields: Vec<Spec> = start.iter().copied().chain(rest).chain([spare]).filter(|spec| spec.1 > 0).collect();
    let layers =
        [Layer::read(frame, name, ASSUMED, &fields), Layer::take(frame, "data", ASSUMED, command.data_len().into())];
    layers.into_iter().filter(|layer| !layer.bytes.is_empty())
}

/// All that is left of a frame.
pub fn trailer(mut rest: &[u8]) -> impl Iterator<Item = Layer> + use<> {
    let len = rest.len().saturating_sub(4);
    let pad = Layer::take(&mut rest, "pad, up to the least frame of 64 B", SPECIFIED, len);
    let fcs = Layer::take(&mut rest, "FCS: checked on each link. Preamble and gap take 20 B more", SPECIFIED, 4);
    [pad, fcs].into_iter().filter(|layer| !layer.bytes.is_empty())
}

/// `stack` has the delays of sending and of receiving.
pub fn stages(link: &Resolved, propagation: Picos, stack: [(&'static str, Picos); 2]) -> Stages {
    Stages {
        sending: vec![stack[0]],
        receiving: vec![stack[1]],
        link: vec![("MAC, FEC and PHY at both ends (`ethernet.phy_latency`)", link.line.delay - propagation)],
        before_line: "it is packed, and waits for the line",
        on_line: "the frame goes on the line: its receiver checks all of it",
    }
}
