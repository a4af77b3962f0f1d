//! The encoding of SUE's commands. SUE leaves it to the accelerator, so this layout is our assumption:
//!
//! | Bytes | Field |
//! |---|---|
//! | 0-1 | descriptor: another command follows (1 bit), reserved (2), header size in 2 B units (4), data size (9) |
//! | 2 | opcode |
//! | 3 | flags: a read's length minus one, whether a write is partial, an atomic's operator, or a response's status |
//! | 4-7, 8-15 | tag, address; both shorter in a shorter command |

use flitwise_base::transaction::{Op, Operator, Sideband, Status};

use crate::Checked;
use crate::ethernet::{Command, Pdu, rules};

/// The most data that one command carries.
pub const MAX_DATA: u16 = 256;
/// A PDU with no commands is one descriptor of zeros.
pub const EMPTY_PDU_BYTES: u16 = 2;

/// The bit of a descriptor that says that another command follows.
const MORE: u16 = 1 << 15;
/// The bit of an atomic's flags, above its operator, that says that it returns nothing.
const NO_RETURN: u8 = 0x80;
/// The bit of a write's flags that says that byte enables precede its data.
const PARTIAL: u8 = 2;

/// The opcodes in byte 2 of a command.
mod opcode {
    pub const WRITE: u8 = 1;
    pub const READ: u8 = 2;
    pub const WRITE_RESPONSE: u8 = 3;
    pub const READ_RESPONSE: u8 = 4;
    pub const ATOMIC: u8 = 5;
    pub const ATOMIC_RESPONSE: u8 = 6;
}

/// Appends the PDU that holds `commands`.
pub fn emit(commands: &[Command], out: &mut Vec<u8>) {
    if commands.is_empty() {
        out.extend([0; EMPTY_PDU_BYTES as usize]);
    }
    for (index, command) in commands.iter().enumerate() {
        let more = if index + 1 < commands.len() { MORE } else { 0 };
        out.extend((more | u16::from(command.header_size / 2) << 9 | command.data_len()).to_be_bytes());
        out.extend(match (command.op, command.status) {
            (Op::Read, None) => [opcode::READ, (command.len - 1) as u8],
            (Op::Atomic, None) => [opcode::ATOMIC, command.operator as u8],
            (Op::AtomicNoReturn, None) => [opcode::ATOMIC, NO_RETURN | command.operator as u8],
            (_, None) => [opcode::WRITE, if command.operator == Operator::Masked { PARTIAL } else { 0 }],
            (Op::Read, Some(status)) => [opcode::READ_RESPONSE, status as u8],
            (Op::Atomic, Some(status)) => [opcode::ATOMIC_RESPONSE, status as u8],
            (_, Some(status)) => [opcode::WRITE_RESPONSE, status as u8],
        });
        command.emit_rest(out);
    }
}

/// Takes a PDU from the front of `bytes`. Frames are padded and no header gives a length, so each command says whether
/// another follows.
pub fn parse(bytes: &mut &[u8], sidebands: &[Sideband]) -> Checked<Pdu<Command>> {
    let mut pdu = Pdu::default();
    if let Some(rest) = bytes.strip_prefix(&[0, 0]) {
        *bytes = rest;
        return Ok(pdu);
    }
    loop {
        let start = &bytes[..bytes.len().min(4)];
        let command = parse_one(bytes).filter(|_| pdu.size <= u16::MAX / 2);
        let command = command.ok_or_else(|| rules::RECORD.violation_by_bytes("descriptor, opcode and flags", start))?;
        pdu.push(Command { sideband: sidebands.get(pdu.records.len()).copied().unwrap_or(Sideband::BLANK), ..command });
        if u16::from(start[0]) << 8 & MORE == 0 {
            return Ok(pdu);
        }
    }
}

fn parse_one(bytes: &mut &[u8]) -> Option<Command> {
    let [hi, lo, code, flags] = bytes.split_off(..4)?.try_into().ok()?;
    let descriptor = u16::from_be_bytes([hi, lo]);
    let head = 2 * (descriptor >> 9 & 0xF) as u8;
    let len = descriptor & 0x1FF;
    if len > MAX_DATA {
        return None;
    }
    let status = Some(Status::from_code(flags).unwrap_or(Status::TargetAbort));
    let (op, status, len) = match code {
        opcode::WRITE => (Op::Write, None, len),
        opcode::READ if len == 0 => (Op::Read, None, u16::from(flags) + 1),
        opcode::ATOMIC if flags & NO_RETURN == 0 => (Op::Atomic, None, len),
        opcode::ATOMIC => (Op::AtomicNoReturn, None, len),
        opcode::WRITE_RESPONSE => (Op::Write, status, len),
        opcode::READ_RESPONSE => (Op::Read, status, len),
        opcode::ATOMIC_RESPONSE => (Op::Atomic, status, len),
        _ => return None,
    };
    let operator = match code {
        opcode::WRITE if flags & PARTIAL != 0 => Operator::Masked,
        opcode::ATOMIC => Operator::from_code(flags & !NO_RETURN)?,
        _ => Operator::default(),
    };
    Command::parse_rest(bytes, op, operator, status, len, head)
}
