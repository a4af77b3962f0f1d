//! The bytes of a DL flit (Figure 6-4) and its CRC (§6.3.7).

use super::format::{Format, Reading};
use super::header::{FlitHeader, Op};
use super::replay::{Replay, TOP};
use crate::anatomy::Layer;
use crate::ualink::rules;
use crate::{Checked, Rule};

pub const FLIT_BYTES: usize = 640;
pub const PAYLOAD_BYTES: usize = 628;
pub const SEGMENTS: usize = 5;

const SEGMENT_HEADER_AT: [usize; SEGMENTS] = [67, 195, 323, 451, 579];
const FLIT_HEADER_AT: usize = 624;
const CRC_AT: usize = 636;

/// Where the payload goes: (offset in the flit, sector, byte of that sector, bytes). Headers do not
/// lead their segments, and seven sectors are split.
#[rustfmt::skip]
const BYTE_MAP: [(usize, usize, usize, usize); 24] = [
    (0, 0, 0, 64),     (64, 31, 0, 3),   (68, 16, 0, 60),
    (128, 47, 0, 3),   (131, 31, 3, 1),  (132, 32, 0, 60),
    (192, 63, 0, 2),   (194, 47, 3, 1),  (196, 48, 0, 60),
    (256, 79, 0, 2),   (258, 63, 2, 2),  (260, 64, 0, 60),
    (320, 95, 0, 1),   (321, 79, 2, 2),  (324, 80, 0, 60),
    (384, 111, 0, 1),  (385, 95, 1, 3),  (388, 96, 0, 60),
    (448, 111, 1, 3),  (452, 112, 0, 124),
    (576, 156, 0, 3),  (580, 143, 0, 44),
    (627, 156, 3, 1),  (628, 154, 0, 8),
];

/// All of a flit but its header and CRC, which are made afresh for each transmission. A smaller
/// format uses the start of each part.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flit {
    pub segment_headers: [u8; SEGMENTS],
    /// Sectors 0 to 156, in order.
    pub payload: [u8; PAYLOAD_BYTES],
}

impl Flit {
    pub const NOP: Self = Self { segment_headers: [0; SEGMENTS], payload: [0; PAYLOAD_BYTES] };

    /// `header` is the 24-bit flit header.
    pub fn emit(&self, header: u32) -> Box<[u8; FLIT_BYTES]> {
        let mut bytes = Box::new([0; FLIT_BYTES]);
        for (offset, sector, byte, len) in BYTE_MAP {
            bytes[offset..][..len].copy_from_slice(&self.payload[4 * sector + byte..][..len]);
        }
        for (offset, segment_header) in SEGMENT_HEADER_AT.into_iter().zip(self.segment_headers) {
            bytes[offset] = segment_header;
        }
        bytes[FLIT_HEADER_AT..][..3].copy_from_slice(&header.to_le_bytes()[..3]);
        let crc = crc(&bytes);
        bytes[CRC_AT..].copy_from_slice(&crc);
        bytes
    }

    /// The flit header and the rest, unless the CRC is wrong.
    pub fn parse(bytes: &[u8; FLIT_BYTES]) -> Option<(u32, Box<Self>)> {
        if bytes[CRC_AT..] != crc(bytes) {
            return None;
        }
        let mut flit = Box::new(Self { segment_headers: SEGMENT_HEADER_AT.map(|offset| bytes[offset]), ..Self::NOP });
        for (offset, sector, byte, len) in BYTE_MAP {
            flit.payload[4 * sector + byte..][..len].copy_from_slice(&bytes[offset..][..len]);
        }
        let header = &bytes[FLIT_HEADER_AT..];
        Some((u32::from_le_bytes([header[0], header[1], header[2], 0]), flit))
    }
}

#[derive(Clone)]
pub struct Flit640;

impl Format for Flit640 {
    const NET_BYTES: u64 = FLIT_BYTES as u64;
    const SEGMENTS: &'static [usize] = &[32, 32, 32, 31, 30];
    const SECTORS: usize = PAYLOAD_BYTES / 4;
    const CRC: std::ops::Range<usize> = CRC_AT..FLIT_BYTES;
    const MAX_REPLAY_WAIT: u16 = 255;
    const TOP: u16 = TOP;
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

    fn examine(bytes: &[u8]) -> Checked {
        let Some(bytes) = bytes.first_chunk() else { return Ok(()) };
        if bytes[CRC_AT..] != crc(bytes) {
            return Err(rules::CRC.by_bytes("CRC", &bytes[CRC_AT..]).hint(mistake(bytes)));
        }
        let op = bytes[FLIT_HEADER_AT + 2] >> 5;
        if op > Op::ReplayRequest as u8 { Err(rules::OP.by("op", op)) } else { Ok(()) }
    }

    fn seal(bytes: &mut [u8]) {
        if let Some(crc) = bytes.first_chunk().map(crc) {
            bytes[CRC_AT..].copy_from_slice(&crc);
        }
    }

    fn own_rules() -> &'static [&'static Rule] {
        rules::AT_200G
    }

    fn read(header @ FlitHeader { op, payload, seq, low }: FlitHeader) -> Reading {
        Reading {
            payload,
            number: header.is_explicit().then_some(seq),
            low: (!header.is_explicit()).then_some(low),
            replayed: header.is_explicit().then_some(op == Op::ExplicitReplayed),
            follows_nop: false,
            ack: (op == Op::Ack).then_some(seq),
            request: (op == Op::ReplayRequest).then_some(seq),
        }
    }

    fn header(Reading { payload, number, low, replayed, ack, request, .. }: Reading) -> FlitHeader {
        let explicit = if replayed == Some(true) { Op::ExplicitReplayed } else { Op::Explicit };
        let forms = [(explicit, number), (Op::ReplayRequest, request), (Op::Ack, ack)];
        let (op, seq) = forms.into_iter().find_map(|(op, seq)| Some((op, seq?))).unwrap_or((Op::Ack, super::Seq(TOP)));
        FlitHeader { op, payload, seq, low: low.unwrap_or(0) }
    }

    fn describe(header: FlitHeader, flit: &Flit, bytes: &[u8]) -> Layer {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let own = [&flit.segment_headers[..], &bytes[FLIT_HEADER_AT..][..3], &bytes[CRC_AT..]].concat();
        Layer::new("DL flit: 628 B of room for TL flits, and these headers and CRC", "specified", &own)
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
}

/// What a wrong CRC should have been, and which of the usual mistakes would give it.
fn mistake(bytes: &[u8; FLIT_BYTES]) -> String {
    let number = |bytes: [u8; 4]| u32::from_be_bytes(bytes);
    let (right, sent) = (number(crc(bytes)), number(std::array::from_fn(|at| bytes[CRC_AT + at])));
    let short = number(crc32fast::hash(&bytes[..CRC_AT]).reverse_bits().to_le_bytes());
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

/// Ethernet's CRC-32, but over all 640 bytes with the CRC field zero, and sent x^0 first.
fn crc(bytes: &[u8; FLIT_BYTES]) -> [u8; 4] {
    let mut zeroed = *bytes;
    zeroed[CRC_AT..].fill(0);
    crc32fast::hash(&zeroed).reverse_bits().to_le_bytes()
}
