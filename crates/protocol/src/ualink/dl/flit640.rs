//! The DL flit format of UALink 200G.

use super::explain;
use super::flit::{CRC_AT, FLIT_BYTES, FLIT_HEADER_AT, Flit, PAYLOAD_BYTES, crc};
use super::format::{Format, HeaderFields};
use super::header::{FlitHeader, Op, Seq};
use super::replay::{MAX_SEQ, Replay};
use crate::anatomy::Layer;
use crate::ualink::rules;
use crate::{Checked, Rule};

/// The 640 B flit of UALink 200G, with the replay protocol of §6.6.
#[derive(Clone)]
pub struct Flit640;

impl Format for Flit640 {
    const NET_BYTES: u64 = FLIT_BYTES as u64;
    const SEGMENTS: &'static [usize] = &[32, 32, 32, 31, 30];
    const SECTORS: usize = PAYLOAD_BYTES / 4;
    const CRC: std::ops::Range<usize> = CRC_AT..FLIT_BYTES;
    const MAX_REPLAY_WAIT: u16 = 255;
    const MAX_SEQ: u16 = MAX_SEQ;
    const EXPLICIT_EVERY: u8 = 7;

    type Header = FlitHeader;
    type Replay<B: Clone + Send> = Replay<B>;

    fn emit(flit: &Flit, header: FlitHeader) -> Box<[u8]> {
        flit.emit(header.emit())
    }

    fn parse(bytes: &[u8]) -> Option<(FlitHeader, Box<Flit>)> {
        let (header, flit) = Flit::parse(bytes.try_into().ok()?)?;
        Some((FlitHeader::parse(header)?, flit))
    }

    fn check_flit(bytes: &[u8]) -> Checked {
        let Some(bytes) = bytes.first_chunk() else { return Ok(()) };
        if bytes[CRC_AT..] != crc(bytes) {
            return Err(rules::CRC.violation_by_bytes("CRC", &bytes[CRC_AT..]).hint(explain::wrong_crc(bytes)));
        }
        let op = bytes[FLIT_HEADER_AT + 2] >> 5;
        if op > Op::ReplayRequest as u8 { Err(rules::OP.violation("op", op)) } else { Ok(()) }
    }

    fn seal(bytes: &mut [u8]) {
        if let Some(crc) = bytes.first_chunk().map(crc) {
            bytes[CRC_AT..].copy_from_slice(&crc);
        }
    }

    fn format_rules() -> &'static [&'static Rule] {
        rules::AT_200G
    }

    fn header_fields(header @ FlitHeader { op, payload, seq, low }: FlitHeader) -> HeaderFields {
        HeaderFields {
            payload,
            number: header.is_explicit().then_some(seq),
            low: (!header.is_explicit()).then_some(low),
            replayed: header.is_explicit().then_some(op == Op::ExplicitReplayed),
            follows_nop: false,
            ack: (op == Op::Ack).then_some(seq),
            request: (op == Op::ReplayRequest).then_some(seq),
        }
    }

    fn header_from(HeaderFields { payload, number, low, replayed, ack, request, .. }: HeaderFields) -> FlitHeader {
        let explicit = if replayed == Some(true) { Op::ExplicitReplayed } else { Op::Explicit };
        let (op, seq) = match (number, request) {
            (Some(number), _) => (explicit, number),
            (None, Some(first_missing)) => (Op::ReplayRequest, first_missing),
            (None, None) => (Op::Ack, ack.unwrap_or(Seq(MAX_SEQ))),
        };
        FlitHeader { op, payload, seq, low: low.unwrap_or(0) }
    }

    fn describe(header: FlitHeader, flit: &Flit, bytes: &[u8]) -> Layer {
        explain::flit_overhead(header, flit, bytes)
    }
}
