//! The encoding of EthLink's frames. Every field is big-endian, except for the two CRCs.
//!
//! | Bytes | Field |
//! |---|---|
//! | 0-1, 2-3, 6-7, 8-9 | forwarding header (OEFH): destination, length to the end of the ICRC, source, entropy |
//! | 12-13 | EtherType |
//! | 14-15 | adaptive routing (1 bit), reserved (3), TTL (4), DSCP (6), ECN (2) |
//! | 16-23 | reliability header |
//! | 24- | transactions: type, flags, length (2 B), tag, address, data; then ICRC, pad and FCS |

use std::sync::Arc;

use flitwise_base::transaction::{EndpointId, Op, Operator, Sideband, Status};

use crate::Checked;
use crate::ethernet::{
    ACK_CLASS, Command, Dialect, ETHER_TYPE, FROM_SWITCH, FrameBytes, Framing, HeaderSizes, Message, NetworkHeader,
    Pdu, RH_BYTES, ReliabilityHeader, rules, seal,
};

pub const HEADER_BYTES: u16 = 16;
const ICRC_BYTES: usize = 4;
const FCS_BYTES: usize = 4;
const MAX_DATA: u16 = 8192;
const TTL: u8 = 8;
/// The bit of an atomic's flags, above its operator, that says that it returns nothing.
const NO_RETURN: u8 = 0x40;
/// The bit of a request's flags that says that failover has reissued it.
const REISSUED: u8 = 0x80;
/// The link class of switch events.
pub const EVENT_CLASS: u8 = 5;
/// The EtherType of switch events.
pub const EVENT_TYPE: [u8; 2] = [0x88, 0xB6];

/// The types of transaction, in the low half of a transaction's first byte. The high half holds its span.
mod kind {
    pub const READ: u8 = 1;
    pub const WRITE: u8 = 2;
    pub const ATOMIC: u8 = 3;
    pub const MESSAGE: u8 = 4;
    pub const WRITE_IMMEDIATE: u8 = 5;
    pub const READ_RESPONSE: u8 = 6;
    pub const WRITE_RESPONSE: u8 = 7;
    pub const ATOMIC_RESPONSE: u8 = 8;
}

/// The format of EthLink's frames on a link.
#[derive(Clone, Copy, Debug, serde::Serialize, serde::Deserialize)]
pub struct Format {
    /// The number of zeros that a protocol variant puts after the header.
    pub padding: u16,
    /// The sizes of a transaction's header. No field carries them, so both ends are configured with them.
    pub heads: HeaderSizes,
}

/// Returns the route of every switch event.
pub fn event_route() -> NetworkHeader {
    NetworkHeader::new(FROM_SWITCH, FROM_SWITCH, EVENT_CLASS, None)
}

/// Computes the invariant CRC (ICRC), which is checked from end to end. Bits that a switch may change count as ones.
pub fn icrc(frame: &[u8]) -> [u8; ICRC_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    for part in [&frame[..14], &[frame[14] | 0x7F, 0xFF], &frame[16..]] {
        hasher.update(part);
    }
    hasher.finalize().to_le_bytes()
}

/// Encodes the first two bytes of a transaction.
fn type_and_flags(command: &Command) -> [u8; 2] {
    debug_assert!(command.span < 16, "the span has four bits");
    let (kind, flags) = match (command.op, command.status) {
        (Op::Read, None) => (kind::READ, 0),
        (Op::Atomic, None) => (kind::ATOMIC, command.operator as u8),
        (Op::AtomicNoReturn, None) => (kind::ATOMIC, NO_RETURN | command.operator as u8),
        (Op::Message, None) => (kind::MESSAGE, 0),
        (Op::WriteImmediate, None) => (kind::WRITE_IMMEDIATE, 0),
        (_, None) => (kind::WRITE, 0),
        (Op::Read, Some(status)) => (kind::READ_RESPONSE, status as u8),
        (Op::Atomic, Some(status)) => (kind::ATOMIC_RESPONSE, status as u8),
        (_, Some(status)) => (kind::WRITE_RESPONSE, status as u8),
    };
    [command.span << 4 | kind, flags | if command.reissued { REISSUED } else { 0 }]
}

impl Format {
    /// Takes one transaction from the front of `bytes`.
    fn parse_transaction(&self, bytes: &mut &[u8]) -> Option<Command> {
        let [span_and_kind, flags, hi, lo] = bytes.split_off(..4)?.try_into().ok()?;
        let span = span_and_kind >> 4;
        let kind = span_and_kind & 0xF;
        let reissued = flags & REISSUED != 0;
        let flags = flags & !REISSUED;
        let status = Some(Status::from_code(flags).unwrap_or(Status::TargetAbort));
        let (op, status) = match kind {
            kind::READ => (Op::Read, None),
            kind::WRITE => (Op::Write, None),
            kind::ATOMIC if flags & NO_RETURN == 0 => (Op::Atomic, None),
            kind::ATOMIC => (Op::AtomicNoReturn, None),
            kind::MESSAGE => (Op::Message, None),
            kind::WRITE_IMMEDIATE => (Op::WriteImmediate, None),
            kind::READ_RESPONSE => (Op::Read, status),
            kind::WRITE_RESPONSE => (Op::Write, status),
            kind::ATOMIC_RESPONSE => (Op::Atomic, status),
            _ => return None,
        };
        let head = if status.is_some() { self.heads.response } else { self.heads.command };
        let operator = Operator::from_code(if kind == kind::ATOMIC { flags & !NO_RETURN } else { 0 })?;
        let len = u16::from_be_bytes([hi, lo]);
        if len > MAX_DATA {
            return None;
        }
        let command = Command::parse_rest(bytes, op, operator, status, len, head)?;
        Some(Command { reissued, span, ..command })
    }
}

impl Dialect for Format {
    type Record = Command;

    #[inline]
    fn overhead(&self) -> u16 {
        HEADER_BYTES + self.padding + (RH_BYTES + ICRC_BYTES + FCS_BYTES) as u16
    }

    /// Sets no entropy, because a connection must stay on one path.
    #[inline]
    fn address(&self, source: EndpointId, destination: EndpointId, class: u8, _entropy: u8) -> NetworkHeader {
        NetworkHeader::new(source, destination, class, Some(TTL))
    }

    fn emit(&self, route: NetworkHeader, message: &Message<Command>) -> FrameBytes {
        let commands = message.records();
        let size = message.pdu_size();
        let length = self.overhead() - FCS_BYTES as u16 + size;
        let mut bytes = Vec::with_capacity(self.frame_len(size).into());
        bytes.extend([route.destination, length, 0, route.source, 0, 0].into_iter().flat_map(u16::to_be_bytes));
        bytes.extend(ETHER_TYPE.into_iter().chain([route.ttl.unwrap_or(0), route.class << 2]));
        bytes.resize(usize::from(HEADER_BYTES + self.padding), 0);
        if let Some(rh) = message.rh {
            bytes.extend(rh.emit());
        }
        for command in commands {
            let length = command.len.max(command.data_len());
            bytes.extend(type_and_flags(command).into_iter().chain(length.to_be_bytes()));
            command.emit_rest(&mut bytes);
        }
        bytes.extend(icrc(&bytes));
        seal(&mut bytes);
        FrameBytes { bytes, sidebands: commands.iter().map(|command| command.sideband).collect() }
    }

    fn examine(&self, FrameBytes { bytes, sidebands }: &FrameBytes) -> Checked<Message<Command>> {
        let length = bytes.get(2..4).map_or(0, |length| u16::from_be_bytes([length[0], length[1]]));
        let bad_length = || rules::HEADER.violation("length", length);
        let (covered, crc) = bytes.get(..length.into()).and_then(<[u8]>::split_last_chunk).ok_or_else(bad_length)?;
        let body = covered.get(usize::from(HEADER_BYTES + self.padding)..).ok_or_else(bad_length)?;
        let (rh, mut rest) = body.split_first_chunk().ok_or_else(bad_length)?;
        if icrc(covered) != *crc {
            return Err(rules::CRC.violation_by_bytes("ICRC", crc).expected(u32::from_be_bytes(icrc(covered))));
        }
        let mut pdu = Pdu::default();
        while !rest.is_empty() {
            let start = &rest[..rest.len().min(4)];
            let command = self
                .parse_transaction(&mut rest)
                .ok_or_else(|| rules::RECORD.violation_by_bytes("type, flags and length", start))?;
            pdu.push(Command {
                sideband: sidebands.get(pdu.records.len()).copied().unwrap_or(Sideband::BLANK),
                ..command
            });
        }
        Ok(Message { rh: Some(ReliabilityHeader::parse(*rh)?), pdu: (pdu.size > 0).then(|| Arc::new(pdu)) })
    }
}

impl Framing for Format {
    type Fields = Message<Command>;

    fn route(&self, frame: &[u8]) -> Option<NetworkHeader> {
        let header = frame.first_chunk::<{ HEADER_BYTES as usize }>()?;
        if header[12..14] != ETHER_TYPE {
            return (header[12..14] == EVENT_TYPE).then(event_route);
        }
        let destination = EndpointId::from_be_bytes([header[0], header[1]]);
        let source = EndpointId::from_be_bytes([header[6], header[7]]);
        let class = Some(header[15] >> 2).filter(|&class| usize::from(class) <= ACK_CLASS)?;
        Some(NetworkHeader::new(source, destination, class, Some(header[14] & 0xF)))
    }

    fn rewrite(&self, frame: &mut [u8], route: NetworkHeader) {
        frame[14] = frame[14] & 0xF0 | route.ttl.unwrap_or(0);
    }
}
