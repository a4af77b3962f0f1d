//! EthLink's frame, big-endian but for its two CRCs:
//!
//! | Bytes | Field |
//! |---|---|
//! | 0-1, 2-3, 6-7, 8-9 | OEFH: destination, length to the end of the ICRC, source, entropy |
//! | 12-13 | EtherType |
//! | 14-15 | adaptive routing (1 bit), reserved (3), TTL (4), DSCP (6), ECN (2) |
//! | 16-23 | reliability header |
//! | 24- | transactions: type, flags, length (2 B), tag, address, data; then ICRC, pad and FCS |

use std::sync::Arc;

use super::events::{EVENT_TYPE, Event};
use crate::Checked;
use crate::anatomy::Layer;
use crate::ethernet::rules;
use crate::ethernet::{
    ACK_CLASS, Command, Dialect, ETHER_TYPE, Framing, Heads, Message, Octets, Pdu, RH_BYTES, Rh, Route, seal,
};
use flitwise_base::transaction::{EndpointId, Op, Operator, Sideband, Status};

pub const HEADER_BYTES: u16 = 16;
const ICRC_BYTES: usize = 4;
const MAX_DATA: u16 = 8192;
const TTL: u8 = 8;
/// In an atomic's flags, above its operator.
const NO_RETURN: u8 = 0x40;
/// In a request's flags. Its span is above its type.
const REISSUED: u8 = 0x80;

#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Format {
    /// Zeros that a variant puts after the header.
    pub padding: u16,
    /// No field gives the size of a transaction's head, so both ends are told.
    pub heads: Heads,
}

/// The end-to-end CRC. The bits that a switch may change count as ones.
pub fn icrc(frame: &[u8]) -> [u8; ICRC_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    for part in [&frame[..14], &[frame[14] | 0x7F, 0xFF], &frame[16..]] {
        hasher.update(part);
    }
    hasher.finalize().to_le_bytes()
}

fn type_and_flags(command: &Command) -> [u8; 2] {
    let [kind, flags] = match (command.op, command.status) {
        (Op::Read, None) => [1, 0],
        (Op::Atomic, None) => [3, command.operator as u8],
        (Op::AtomicNoReturn, None) => [3, NO_RETURN | command.operator as u8],
        (Op::Message, None) => [4, 0],
        (Op::WriteImmediate, None) => [5, 0],
        (_, None) => [2, 0],
        (Op::Read, Some(status)) => [6, status as u8],
        (Op::Atomic, Some(status)) => [8, status as u8],
        (_, Some(status)) => [7, status as u8],
    };
    [command.span << 4 | kind, flags | if command.reissued { REISSUED } else { 0 }]
}

impl Format {
    fn parse_transaction(&self, bytes: &mut &[u8]) -> Option<Command> {
        let [kind, flags, hi, lo] = bytes.split_off(..4)?.try_into().ok()?;
        let (span, kind, reissued, flags) = (kind >> 4, kind & 0xF, flags & REISSUED != 0, flags & !REISSUED);
        let status = Some(Status::from_code(flags).unwrap_or(Status::TargetAbort));
        let (op, status) = match kind {
            1 => (Op::Read, None),
            2 => (Op::Write, None),
            3 => (if flags & NO_RETURN == 0 { Op::Atomic } else { Op::AtomicNoReturn }, None),
            4 => (Op::Message, None),
            5 => (Op::WriteImmediate, None),
            6 => (Op::Read, status),
            7 => (Op::Write, status),
            8 => (Op::Atomic, status),
            _ => return None,
        };
        let head = if status.is_some() { self.heads.response } else { self.heads.command };
        let operator = Operator::from_code(if kind == 3 { flags & !NO_RETURN } else { 0 })?;
        let len = Some(u16::from_be_bytes([hi, lo])).filter(|&len| len <= MAX_DATA)?;
        let command = Command::parse_rest(bytes, (op, operator), status, len, head)?;
        Some(Command { reissued, span, ..command })
    }
}

impl Dialect for Format {
    type Record = Command;

    #[inline]
    fn overhead(&self) -> u16 {
        HEADER_BYTES + self.padding + (RH_BYTES + ICRC_BYTES + 4) as u16
    }

    /// The entropy is always zero, since a connection must keep to one path.
    #[inline]
    fn address(&self, source: EndpointId, destination: EndpointId, class: u8, _entropy: u8) -> Route {
        Route::new(source, destination, class, Some(TTL))
    }

    fn emit(&self, route: Route, message: &Message<Command>) -> Octets {
        let (commands, size) = message.records();
        let length = self.overhead() - 4 + size;
        let mut bytes = Vec::with_capacity(self.frame_len(size).into());
        bytes.extend([route.destination, length, 0, route.source, 0, 0].into_iter().flat_map(u16::to_be_bytes));
        bytes.extend(ETHER_TYPE.into_iter().chain([route.ttl.unwrap_or(0), route.class << 2]));
        bytes.resize(usize::from(HEADER_BYTES + self.padding), 0);
        bytes.extend(message.rh.into_iter().flat_map(Rh::emit));
        for command in commands {
            let length = command.len.max(command.data_len());
            bytes.extend(type_and_flags(command).into_iter().chain(length.to_be_bytes()));
            command.emit_rest(&mut bytes);
        }
        bytes.extend(icrc(&bytes));
        seal(&mut bytes);
        Octets { bytes, sidebands: commands.iter().map(|command| command.sideband).collect() }
    }

    fn examine(&self, Octets { bytes, sidebands }: &Octets) -> Checked<Message<Command>> {
        let length = bytes.get(2..4).map_or(0, |length| u16::from_be_bytes([length[0], length[1]]));
        let parts = bytes.get(..length.into()).and_then(<[u8]>::split_last_chunk).and_then(|(covered, crc)| {
            Some((covered, crc, covered.get(usize::from(HEADER_BYTES + self.padding)..)?.split_first_chunk()?))
        });
        let (covered, crc, (rh, mut rest)) = parts.ok_or_else(|| rules::HEADER.by("length", length))?;
        if icrc(covered) != *crc {
            return Err(rules::CRC.by_bytes("ICRC", crc).expected(u32::from_be_bytes(icrc(covered))));
        }
        let mut pdu = Pdu::default();
        while let start @ [_, ..] = &rest[..rest.len().min(4)] {
            let command = self
                .parse_transaction(&mut rest)
                .ok_or_else(|| rules::RECORD.by_bytes("type, flags and length", start))?;
            pdu.push(Command {
                sideband: sidebands.get(pdu.records.len()).copied().unwrap_or(Sideband::BLANK),
                ..command
            });
        }
        Ok(Message { rh: Some(Rh::parse(*rh)?), pdu: (pdu.size > 0).then(|| Arc::new(pdu)) })
    }

    fn layers(&self, frame: &[u8], pdu: &Pdu<Command>) -> Vec<Layer> {
        super::anatomy::dissect(self, frame, pdu)
    }
}

impl Framing for Format {
    type Fields = Message<Command>;

    fn route(&self, frame: &[u8]) -> Option<Route> {
        let header = frame.first_chunk::<{ HEADER_BYTES as usize }>()?;
        if header[12..14] != ETHER_TYPE {
            return (header[12..14] == EVENT_TYPE).then(Event::route);
        }
        let [destination, source] = [0, 6].map(|at| EndpointId::from_be_bytes([header[at], header[at + 1]]));
        let class = Some(header[15] >> 2).filter(|&class| usize::from(class) <= ACK_CLASS)?;
        Some(Route::new(source, destination, class, Some(header[14] & 0xF)))
    }

    fn rewrite(&self, frame: &mut [u8], route: Route) {
        frame[14] = frame[14] & 0xF0 | route.ttl.unwrap_or(0);
    }
}
