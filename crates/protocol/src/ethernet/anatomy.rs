//! Breaks down the headers and delays that several Ethernet fabrics share, for `explain` and `decode`.

use flitwise_base::units::Picos;

use super::command::{Command, FieldWidths};
pub use super::dialect::Dissect;
use super::frame::FCS_BYTES;
use super::{EthernetConfig, FrameBytes};
use crate::anatomy::{ASSUMED, FieldSpec, Layer, SPECIFIED, Stages};

/// Returns the layers of each frame. A frame that has no records, or is not of this dialect, has no layers.
pub fn dissect<D: Dissect>(dialect: &D, frames: &[&[u8]]) -> Vec<Vec<Layer>> {
    let layers = |&frame: &&[u8]| {
        dialect.route(frame)?;
        let pdu = dialect.parse(&FrameBytes::without_sidebands(frame.into()))?.pdu?;
        Some(dialect.layers(frame, &pdu))
    };
    frames.iter().map(layers).map(Option::unwrap_or_default).collect()
}

/// Takes the Ethernet header from the front of `frame`.
pub fn ethernet(frame: &mut &[u8]) -> Layer {
    let fields = [
        ("destination", 48, "the last two bytes are the accelerator's number"),
        ("source", 48, ""),
        ("EtherType", 16, ""),
    ];
    Layer::read(frame, "Ethernet header", SPECIFIED, &fields)
}

/// Takes the IPv4 header from the front of `frame`.
pub fn ipv4(frame: &mut &[u8]) -> Layer {
    let fields = [
        ("version", 4, ""),
        ("IHL", 4, ""),
        ("DSCP", 6, "chooses the queue"),
        ("ECN", 2, ""),
        ("total length", 16, ""),
        ("identification", 16, ""),
        ("flags, offset", 16, ""),
        ("TTL", 8, "each switch decrements it"),
        ("protocol", 8, ""),
        ("checksum", 16, ""),
        ("source", 32, "10.0 and the accelerator's number"),
        ("destination", 32, ""),
    ];
    Layer::read(frame, "IPv4 header", SPECIFIED, &fields)
}

/// Takes the zeros that a protocol variant puts after its header, if there are any.
pub fn padding(frame: &mut &[u8], len: u16) -> Option<Layer> {
    (len > 0).then(|| Layer::take(frame, "header padding", ASSUMED, len.into()))
}

/// Takes the reliability header from the front of `frame`.
pub fn reliability_header(frame: &mut &[u8], basis: &'static str) -> Layer {
    let fields = [
        ("ver", 2, ""),
        ("op", 2, "0: apsn is an ACK; 1: apsn is a NACK; 2: apsn is unused"),
        ("reserved", 1, ""),
        ("restart", 1, "assumed: a failed connection resumes from this packet"),
        ("xpuid", 10, "the source"),
        ("npsn", 16, "this packet's number on its connection"),
        ("vc", 2, "requests use even VCs, and responses odd VCs"),
        ("reserved", 4, ""),
        ("partition", 10, "isolates tenants from each other"),
        ("apsn", 16, "the packet that is acknowledged"),
    ];
    Layer::read(frame, "reliability header: go-back-N from end to end", basis, &fields)
}

/// Takes one command and its data from the front of `frame`. `prefix` declares the fields of its first four bytes.
pub fn command(frame: &mut &[u8], command: &Command, prefix: &[FieldSpec]) -> impl Iterator<Item = Layer> + use<> {
    let widths = FieldWidths::of(command.header_size);
    let is_response = command.status.is_some();
    let mut fields = prefix.to_vec();
    fields.extend([
        ("tag", 8 * widths.tag as u32, "pairs a request with its response"),
        ("address", 8 * widths.address as u32, if is_response { "unused" } else { "the address of the first byte" }),
        ("zeros", 8 * widths.zeros as u32, ""),
    ]);
    fields.retain(|&(_, bits, _)| bits > 0);
    let name = if is_response { "response" } else { "command" };
    let layers =
        [Layer::read(frame, name, ASSUMED, &fields), Layer::take(frame, "data", ASSUMED, command.data_len().into())];
    layers.into_iter().filter(|layer| !layer.bytes.is_empty())
}

/// Describes the end of a frame: any pad, and the FCS.
pub fn trailer(mut rest: &[u8]) -> impl Iterator<Item = Layer> + use<> {
    let len = rest.len().saturating_sub(FCS_BYTES);
    let pad = Layer::take(&mut rest, "pad, up to the minimum frame of 64 B", SPECIFIED, len);
    let fcs =
        Layer::take(&mut rest, "FCS: checked on each link. Preamble and gap take 20 B more", SPECIFIED, FCS_BYTES);
    [pad, fcs].into_iter().filter(|layer| !layer.bytes.is_empty())
}

/// Lists the fixed delays of an Ethernet fabric, given those of the sending stack and of the receiving stack.
pub fn stages(link: &EthernetConfig, propagation: Picos, [sending, receiving]: [(&'static str, Picos); 2]) -> Stages {
    Stages {
        sending: vec![sending],
        receiving: vec![receiving],
        link: vec![("MAC, FEC and PHY at both ends (`ethernet.phy_latency`)", link.line.delay - propagation)],
        before_line: "it is packed, and waits for the line",
        on_line: "the frame goes on the line: its receiver checks all of it",
    }
}
