//! UALink 128G carries the same UPLI and TL in the 256 B flit of PCIe 6. The flit's outline, CRC and FEC are those of
//! PCIe. How UALink fills the flit and replays it is not public, so this model assumes the following layout:
//!
//! | Bytes | Content |
//! |---|---|
//! | 0-235 | 59 sectors, in segments of 32 and 27, packed as at 200G |
//! | 236-237 | DLP0-1: usage, whether the last flit had a payload, a command and a 10-bit number |
//! | 238-239 | the segment headers |
//! | 242-249, 250-255 | CRC, FEC |

mod explain;
mod header;
mod replay;
mod settings;
#[cfg(test)]
mod tests;

use flitwise_base::coding::pcie::{self, CRC_AT, FEC_AT, FLIT_BYTES};

pub(super) use self::explain::coded;
use self::header::{Command, DLP_AT, Header};
pub(super) use self::settings::{TABLE, physical_layer};
use super::dl::{Flit, Format, HeaderFields, Seq};
use super::rules;
use crate::anatomy::Layer;
use crate::{Checked, Rule};

/// The DL flit format of UALink 128G.
#[derive(Clone)]
pub struct Flit256;

impl Format for Flit256 {
    const NET_BYTES: u64 = FEC_AT as u64;
    const SEGMENTS: &'static [usize] = &[32, 27];
    const SECTORS: usize = DLP_AT / 4;
    const CRC: std::ops::Range<usize> = CRC_AT..FEC_AT;
    const MAX_REPLAY_WAIT: u16 = u16::MAX;
    const MAX_SEQ: u16 = replay::MAX_SEQ;
    const EXPLICIT_EVERY: u8 = 4;

    type Header = Header;
    type Replay<B: Clone + Send> = replay::Replay<B>;

    fn emit(flit: &Flit, header: Header) -> Box<[u8]> {
        let mut bytes = [0; FLIT_BYTES];
        bytes[..DLP_AT].copy_from_slice(&flit.payload[..DLP_AT]);
        bytes[DLP_AT..][..2].copy_from_slice(&header.emit().to_be_bytes());
        bytes[DLP_AT + 2..][..2].copy_from_slice(&flit.segment_headers[..2]);
        pcie::seal(&mut bytes);
        Box::new(bytes)
    }

    fn parse(bytes: &[u8]) -> Option<(Header, Box<Flit>)> {
        let bytes = pcie::recover(bytes.try_into().ok()?)?;
        let header = Header::parse(u16::from_be_bytes([bytes[DLP_AT], bytes[DLP_AT + 1]]))?;
        let mut flit = Box::new(Flit::NOP);
        flit.payload[..DLP_AT].copy_from_slice(&bytes[..DLP_AT]);
        flit.segment_headers[..2].copy_from_slice(&bytes[DLP_AT + 2..][..2]);
        Some((header, flit))
    }

    fn check_flit(bytes: &[u8]) -> Checked {
        let mut sealed = bytes.to_vec();
        Self::seal(&mut sealed);
        let wrong = |rule: &Rule, field, at: std::ops::Range<usize>| {
            Err(rule
                .violation_by_bytes(field, &bytes[at.clone()])
                .expected(rule.violation_by_bytes(field, &sealed[at]).value))
        };
        if sealed[Self::CRC] != bytes[Self::CRC] {
            wrong(&rules::CRC, "CRC", Self::CRC)
        } else if sealed != bytes {
            wrong(&rules::FEC, "FEC", FEC_AT..FLIT_BYTES)
        } else if Self::parse(bytes).is_none() {
            Err(rules::OP.violation_by_bytes("DLP", &bytes[DLP_AT..][..2]))
        } else {
            Ok(())
        }
    }

    fn seal(bytes: &mut [u8]) {
        if let Some(flit) = bytes.first_chunk_mut() {
            pcie::seal(flit);
        }
    }

    fn format_rules() -> &'static [&'static Rule] {
        rules::AT_128G
    }

    fn header_fields(Header { payload, prior_payload, command, seq }: Header) -> HeaderFields {
        HeaderFields {
            payload,
            number: (command == Command::Explicit).then_some(seq),
            follows_nop: !prior_payload,
            ack: (command != Command::Explicit).then_some(seq),
            request: (command == Command::Nak).then(|| seq.next(Self::MAX_SEQ)),
            ..HeaderFields::default()
        }
    }

    fn header_from(HeaderFields { payload, number, follows_nop, ack, request, .. }: HeaderFields) -> Header {
        let (command, seq) = match (number, request) {
            (Some(number), _) => (Command::Explicit, number),
            (None, Some(first_missing)) => (Command::Nak, first_missing.back(1, Self::MAX_SEQ)),
            (None, None) => (Command::Ack, ack.unwrap_or(Seq(Self::MAX_SEQ))),
        };
        Header { payload, prior_payload: !follows_nop, command, seq }
    }

    fn describe(_header: Header, _flit: &Flit, bytes: &[u8]) -> Layer {
        explain::flit_overhead(bytes)
    }
}
