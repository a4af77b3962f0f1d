//! Commands as bytes. SUE leaves their encoding to the accelerator, so this layout is ours:
//!
//! | Bytes | Field |
//! |---|---|
//! | 0-1 | another record follows (1 bit), reserved (2), control length in 2 B (4), data length (9) |
//! | 2 | opcode |
//! | 3 | a read's length less one, that a write is partial, an atomic's operator, or a response's status |
//! | 4-7, 8-15 | tag, address; both shorter in a shorter command |

use crate::Checked;
use crate::ethernet::{Command, Pdu, rules};
use flitwise_base::transaction::{Op, Operator, Sideband, Status};

pub const MAX_DATA: u16 = 256;
/// A PDU with no commands is one descriptor of zeros.
pub const EMPTY_PDU_BYTES: u16 = 2;

const MORE: u16 = 1 << 15;
/// In an atomic's flags, above its operator.
const NO_RETURN: u8 = 0x80;
/// In a write's flags.
const PARTIAL: u8 = 2;

pub fn emit(commands: &[Command], out: &mut Vec<u8>) {
    if commands.is_empty() {
        out.extend([0; EMPTY_PDU_BYTES as usize]);
    }
    for (index, command) in commands.iter().enumerate() {
        let more = if index + 1 < commands.len() { MORE } else { 0 };
        out.extend((more | u16::from(command.head / 2) << 9 | command.data_len()).to_be_bytes());
        out.extend(match (command.op, command.status) {
            (Op::Read, None) => [2, (command.len - 1) as u8],
            (Op::Atomic, None) => [5, command.operator as u8],
            (Op::AtomicNoReturn, None) => [5, NO_RETURN | command.operator as u8],
            (_, None) => [1, if command.operator == Operator::Masked { PARTIAL } else { 0 }],
            (Op::Read, Some(status)) => [4, status as u8],
            (Op::Atomic, Some(status)) => [6, status as u8],
            (_, Some(status)) => [3, status as u8],
        });
        command.emit_rest(out);
    }
}

/// Reads records from the start of `bytes`, and leaves what follows them there. Frames are padded and
/// no header gives a length, so records delimit themselves.
pub fn parse(bytes: &mut &[u8], sidebands: &[Sideband]) -> Checked<Pdu<Command>> {
    let mut pdu = Pdu::default();
    if let Some(rest) = bytes.strip_prefix(&[0, 0]) {
        *bytes = rest;
        return Ok(pdu);
    }
    loop {
        let start = &bytes[..bytes.len().min(4)];
        let command = parse_one(bytes).filter(|_| pdu.size <= u16::MAX / 2);
        let command = command.ok_or_else(|| rules::RECORD.by_bytes("descriptor, opcode and flags", start))?;
        pdu.push(Command { sideband: sidebands.get(pdu.records.len()).copied().unwrap_or(Sideband::BLANK), ..command });
        if u16::from(start[0]) << 8 & MORE == 0 {
            return Ok(pdu);
        }
    }
}

fn parse_one(bytes: &mut &[u8]) -> Option<Command> {
    let [hi, lo, opcode, flags] = bytes.split_off(..4)?.try_into().ok()?;
    let descriptor = u16::from_be_bytes([hi, lo]);
    let (head, len) = (2 * (descriptor >> 9 & 0xF) as u8, Some(descriptor & 0x1FF).filter(|&len| len <= MAX_DATA)?);
    let status = Some(Status::from_code(flags).unwrap_or(Status::TargetAbort));
    let (op, status, len) = match opcode {
        1 => (Op::Write, None, len),
        2 if len == 0 => (Op::Read, None, u16::from(flags) + 1),
        3 => (Op::Write, status, len),
        4 => (Op::Read, status, len),
        5 => (if flags & NO_RETURN == 0 { Op::Atomic } else { Op::AtomicNoReturn }, None, len),
        6 => (Op::Atomic, status, len),
        _ => return None,
    };
    let operator = match opcode {
        1 if flags & PARTIAL != 0 => Operator::Masked,
        5 => Operator::from_code(flags & !NO_RETURN)?,
        _ => Operator::default(),
    };
    Command::parse_rest(bytes, (op, operator), status, len, head)
}
