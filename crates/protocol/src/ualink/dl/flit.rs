//! The bytes of a 640 B DL flit (Figure 6-4) and its CRC (§6.3.7).

pub const FLIT_BYTES: usize = 640;
pub const PAYLOAD_BYTES: usize = 628;
pub const SEGMENTS: usize = 5;

// These are offsets in a flit.
const SEGMENT_HEADER_AT: [usize; SEGMENTS] = [67, 195, 323, 451, 579];
pub const FLIT_HEADER_AT: usize = 624;
pub const CRC_AT: usize = 636;

/// The place of the payload in a flit. Each entry is a run of bytes: (offset in the flit, sector, byte of that sector,
/// length). The segment headers do not lead their segments, and seven sectors are split.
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

/// All of a flit except its header and its CRC, which are made afresh for each transmission. The smaller 256 B format
/// uses only the start of each array.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flit {
    pub segment_headers: [u8; SEGMENTS],
    /// Sectors 0 to 156, in order. A sector is 4 B.
    pub payload: [u8; PAYLOAD_BYTES],
}

impl Flit {
    pub const NOP: Self = Self { segment_headers: [0; SEGMENTS], payload: [0; PAYLOAD_BYTES] };

    /// Returns the bytes of the flit, with the 24-bit flit header `header` and the CRC.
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

    /// Returns the flit header and the rest of the flit, or `None` if the CRC is wrong.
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

/// Computes a flit's CRC. It is Ethernet's CRC-32, but it covers all 640 bytes with the CRC field zero, and is sent x^0
/// first.
pub fn crc(bytes: &[u8; FLIT_BYTES]) -> [u8; 4] {
    let mut zeroed = *bytes;
    zeroed[CRC_AT..].fill(0);
    crc32fast::hash(&zeroed).reverse_bits().to_le_bytes()
}
