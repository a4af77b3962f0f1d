//! UALink 128G: the same UPLI and TL over the 256 B flit of PCIe 6. The flit's outline, CRC and FEC are
//! PCIe's. How UALink fills it and replays it is not public, so that is our model:
//!
//! | Bytes | Content |
//! |---|---|
//! | 0-235 | 59 sectors, in segments of 32 and 27, packed as at 200G |
//! | 236-237 | DLP0-1: usage, whether the last flit had a payload, a command and a 10-bit number |
//! | 238-239 | the segment headers |
//! | 242-249, 250-255 | CRC, FEC |

mod replay;
mod settings;
#[cfg(test)]
mod tests;

pub(super) use settings::{TABLE, physical_layer};

use super::dl::{Flit, Format, Reading, Seq};
use super::rules;
use crate::anatomy::{Coded, Codeword, Layer};
use crate::{Checked, Rule};
use flitwise_base::coding::pcie::{self, CRC_AT, FEC_AT, FLIT_BYTES};

const DLP_AT: usize = 236;

#[derive(Clone)]
pub struct Flit256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Command {
    /// `seq` is the flit's own number.
    Explicit = 0,
    /// `seq` is the last flit received in order.
    Ack = 1,
    /// The same, and all after it are to be sent again.
    Nak = 2,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Header {
    pub payload: bool,
    pub prior_payload: bool,
    pub command: Command,
    pub seq: Seq,
}

impl Format for Flit256 {
    const NET_BYTES: u64 = FEC_AT as u64;
    const SEGMENTS: &'static [usize] = &[32, 27];
    const SECTORS: usize = DLP_AT / 4;
    const CRC: std::ops::Range<usize> = CRC_AT..FEC_AT;
    const MAX_REPLAY_WAIT: u16 = u16::MAX;
    const TOP: u16 = replay::TOP;
    const EXPLICIT_EVERY: u8 = 4;

    type Header = Header;
    type Replay<B: Clone + Send> = replay::Replay<B>;

    fn emit(flit: &Flit, Header { payload, prior_payload, command, seq }: Header) -> Box<[u8]> {
        let mut bytes = [0; FLIT_BYTES];
        let dlp = u16::from(payload) << 14 | u16::from(prior_payload) << 13 | (command as u16) << 10 | seq.0;
        bytes[..DLP_AT].copy_from_slice(&flit.payload[..DLP_AT]);
        bytes[DLP_AT..][..2].copy_from_slice(&dlp.to_be_bytes());
        bytes[DLP_AT + 2..][..2].copy_from_slice(&flit.segment_headers[..2]);
        pcie::seal(&mut bytes);
        Box::new(bytes)
    }

    fn parse(bytes: &[u8]) -> Option<(Header, Box<Flit>)> {
        let bytes = pcie::recover(bytes.try_into().ok()?)?;
        let dlp = u16::from_be_bytes([bytes[DLP_AT], bytes[DLP_AT + 1]]);
        // Other usages are reserved, and a Nak of one flit alone is not part of go-back-N.
        let command = *[Command::Explicit, Command::Ack, Command::Nak].get(usize::from(dlp >> 10 & 3))?;
        let header =
            Header { payload: dlp >> 14 == 1, prior_payload: dlp >> 13 & 1 == 1, command, seq: Seq(dlp & 1023) };
        let mut flit = Box::new(Flit::NOP);
        flit.payload[..DLP_AT].copy_from_slice(&bytes[..DLP_AT]);
        flit.segment_headers[..2].copy_from_slice(&bytes[DLP_AT + 2..][..2]);
        (dlp >> 15 == 0).then_some((header, flit))
    }

    fn examine(bytes: &[u8]) -> Checked {
        let mut sealed = bytes.to_vec();
        Self::seal(&mut sealed);
        let wrong = |rule: &Rule, field, at: std::ops::Range<usize>| {
            Err(rule.by_bytes(field, &bytes[at.clone()]).expected(rule.by_bytes(field, &sealed[at]).value))
        };
        match () {
            () if sealed[Self::CRC] != bytes[Self::CRC] => wrong(&rules::CRC, "CRC", Self::CRC),
            () if sealed != bytes => wrong(&rules::FEC, "FEC", FEC_AT..FLIT_BYTES),
            () if Self::parse(bytes).is_none() => Err(rules::OP.by_bytes("DLP", &bytes[DLP_AT..][..2])),
            () => Ok(()),
        }
    }

    fn seal(bytes: &mut [u8]) {
        bytes.first_chunk_mut().map(pcie::seal);
    }

    fn own_rules() -> &'static [&'static Rule] {
        rules::AT_128G
    }

    fn read(Header { payload, prior_payload, command, seq }: Header) -> Reading {
        Reading {
            payload,
            number: (command == Command::Explicit).then_some(seq),
            follows_nop: !prior_payload,
            ack: (command != Command::Explicit).then_some(seq),
            request: (command == Command::Nak).then(|| seq.next(Self::TOP)),
            ..Reading::default()
        }
    }

    fn header(Reading { payload, number, follows_nop, ack, request, .. }: Reading) -> Header {
        let forms = [
            (Command::Explicit, number),
            (Command::Nak, request.map(|seq| seq.back(1, Self::TOP))),
            (Command::Ack, ack),
        ];
        let form = forms.into_iter().find_map(|(command, seq)| Some((command, seq?)));
        let (command, seq) = form.unwrap_or((Command::Ack, Seq(Self::TOP)));
        Header { payload, prior_payload: !follows_nop, command, seq }
    }

    fn describe(_header: Header, _flit: &Flit, bytes: &[u8]) -> Layer {
        let fields = [
            ("usage", 2, "1: it has a payload"),
            ("prior", 1, "so had the flit before"),
            ("reserved", 1, ""),
            ("command", 2, "0 seq is this flit's, 1 Ack, 2 Nak"),
            ("seq", 10, "for replay; each link has its own"),
            ("segment headers", 16, "where TL flits start"),
            ("unused", 16, ""),
            ("CRC", 64, ""),
            ("FEC", 48, "corrects one byte in each of three groups"),
        ];
        Layer::read(&mut &bytes[DLP_AT..], "PCIe flit: 236 B of room for TL flits, and then these", "assumed", &fields)
    }
}

/// A flit as its three FEC groups, and as its bytes are dealt to `lanes`.
pub(super) fn coded(flit: &[u8], lanes: usize) -> Coded {
    let every = |bytes: &[u8], first: usize, step: usize| {
        bytes.iter().skip(first).step_by(step).map(|&byte| byte.into()).collect()
    };
    let group = |group| Codeword {
        message: every(&flit[..FEC_AT], group, 3),
        parity: every(&flit[FEC_AT..], (group + 2) % 3, 3),
    };
    let (codewords, lanes) = ((0..3).map(group).collect(), (0..lanes).map(|lane| every(flit, lane, lanes)).collect());
    Coded { code: "the PCIe flit's FEC".into(), symbol_bits: 8, codewords, lanes }
}
