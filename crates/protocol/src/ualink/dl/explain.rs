//! Describes a 640 B flit for `explain`, and a wrong CRC for the monitor.

use super::flit::{CRC_AT, FLIT_BYTES, FLIT_HEADER_AT, Flit, crc};
use super::header::FlitHeader;
use crate::anatomy::{Layer, SPECIFIED};

/// Describes the bytes of a flit that are not payload.
pub fn flit_overhead(header: FlitHeader, flit: &Flit, bytes: &[u8]) -> Layer {
    let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
    let overhead = [&flit.segment_headers[..], &bytes[FLIT_HEADER_AT..][..3], &bytes[CRC_AT..]].concat();
    Layer::new("DL flit: 628 B of room for TL flits, and these headers and CRC", SPECIFIED, &overhead)
        .with(
            ("segment headers", 40, "a byte for each fifth of the flit: where TL flits start"),
            number(&flit.segment_headers),
        )
        .with(("op", 3, "0 seq is this flit's, 1 the same in a replay, 2 Ack, 3 replay request"), header.op as u8)
        .with(("payload", 1, "it is not a NOP flit"), header.payload)
        .with(("seq", 9, "for replay; each link has its own"), header.seq.0)
        .with(("low", 3, "beside an Ack: the low bits of this flit's number"), header.low)
        .with(("CRC", 32, "over the whole flit"), number(&bytes[CRC_AT..]))
}

/// Returns a hint for a flit whose CRC is wrong. It gives the right CRC, and names the mistake if it is a common one.
pub fn wrong_crc(bytes: &[u8; FLIT_BYTES]) -> String {
    let right = u32::from_be_bytes(crc(bytes));
    let sent = u32::from_be_bytes(std::array::from_fn(|at| bytes[CRC_AT + at]));
    let short = crc32fast::hash(&bytes[..CRC_AT]).reverse_bits().swap_bytes();
    let mistakes = [
        (short, "the CRC of 636 bytes; it must cover all 640, with its own four as zeros"),
        (short.reverse_bits(), "Ethernet's FCS; the CRC must cover all 640 bytes, and go x^0 first"),
        (right.reverse_bits(), "the CRC in the bit order of Ethernet's FCS; x^0 must go first"),
        (right.swap_bytes(), "the CRC with its bytes in reverse"),
        (right.swap_bytes().reverse_bits(), "the CRC with the bits of each byte in reverse"),
    ];
    let cause = mistakes.iter().find(|(wrong, _)| *wrong == sent).map(|(_, cause)| format!(". This is {cause}"));
    format!("expected {right:#x}{}", cause.unwrap_or_default())
}
