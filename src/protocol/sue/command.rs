//! Commands, and the PDUs that they are packed into. SUE leaves their encoding to the accelerator, so
//! this layout is ours:
//!
//! | Bytes | Field |
//! |---|---|
//! | 0-1 | another record follows (1 bit), reserved (2), control length in 2 B (4), data length (9) |
//! | 2, 3 | opcode, flags |
//! | 4-7, 8-15 | tag, address |

use crate::transaction::{Access, Data, Id, Op, Request, Response, Stamp, Status};

pub const CONTROL_BYTES: u16 = 16;
pub const MOST_DATA: u16 = 256;
/// A PDU with no commands is one descriptor of zeros.
pub const EMPTY_PDU_BYTES: u16 = 2;

const MORE: u16 = 1 << 15;
/// In an atomic's flags, above its operation, of which 0 adds.
const NO_RETURN: u8 = 0x80;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    Write = 1,
    Read = 2,
    WriteResponse = 3,
    ReadResponse = 4,
    Atomic = 5,
    AtomicResponse = 6,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    pub opcode: Opcode,
    /// A read's length less one, an atomic's operation, or a response's status.
    pub flags: u8,
    pub tag: u16,
    pub address: u64,
    pub data_len: u16,
    pub data: Data,
    pub stamp: Stamp,
}

pub enum Transaction {
    Request(Request),
    Response(Response),
}

impl Command {
    #[inline]
    pub fn of_request(Request { access, data, stamp }: Request) -> Self {
        let (opcode, flags, data_len) = match access.op {
            Op::Read => (Opcode::Read, (access.len - 1) as u8, 0),
            Op::Write => (Opcode::Write, 0, access.len),
            Op::Atomic => (Opcode::Atomic, 0, access.len),
            Op::AtomicNoReturn => (Opcode::Atomic, NO_RETURN, access.len),
        };
        Self { opcode, flags, tag: access.tag, address: access.address, data_len, data, stamp }
    }

    #[inline]
    pub fn of_response(access: &Access, Response { tag, status, data, stamp }: Response) -> Self {
        let (opcode, data_len) = match access.op {
            Op::Read => (Opcode::ReadResponse, access.len),
            Op::Atomic => (Opcode::AtomicResponse, access.len),
            Op::Write | Op::AtomicNoReturn => (Opcode::WriteResponse, 0),
        };
        Self { opcode, flags: status as u8, tag, address: 0, data_len, data, stamp }
    }

    #[inline]
    pub fn to_transaction(&self, source: Id, target: Id) -> Transaction {
        let Self { tag, address, stamp, .. } = *self;
        let data = self.data.clone();
        let (op, len) = match self.opcode {
            Opcode::Read => (Op::Read, u16::from(self.flags) + 1),
            Opcode::Write => (Op::Write, self.data_len),
            Opcode::Atomic if self.flags & NO_RETURN == 0 => (Op::Atomic, self.data_len),
            Opcode::Atomic => (Op::AtomicNoReturn, self.data_len),
            Opcode::WriteResponse | Opcode::ReadResponse | Opcode::AtomicResponse => {
                let status = Status::from_code(self.flags).unwrap_or(Status::TargetAbort);
                return Transaction::Response(Response { tag, status, data, stamp });
            }
        };
        Transaction::Request(Request { access: Access { op, source, target, tag, vc: 0, address, len }, data, stamp })
    }

    #[inline]
    pub fn size(&self) -> u16 {
        CONTROL_BYTES + self.data_len
    }
}

/// The commands of one frame.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Pdu {
    pub commands: Vec<Command>,
    pub size: u16,
    /// The user's bytes in it. An atomic's operand counts, and so its result does not.
    pub payload: u16,
}

impl Pdu {
    #[inline]
    pub fn push(&mut self, command: Command) {
        self.size += command.size();
        self.payload += if command.opcode == Opcode::AtomicResponse { 0 } else { command.data_len };
        self.commands.push(command);
    }

    #[inline]
    pub fn clear(&mut self) {
        self.commands.clear();
        (self.size, self.payload) = (0, 0);
    }

    pub fn emit(&self, out: &mut Vec<u8>) {
        if self.commands.is_empty() {
            out.extend([0; EMPTY_PDU_BYTES as usize]);
        }
        for (index, command) in self.commands.iter().enumerate() {
            let more = if index + 1 < self.commands.len() { MORE } else { 0 };
            out.extend((more | (CONTROL_BYTES / 2) << 9 | command.data_len).to_be_bytes());
            out.extend([command.opcode as u8, command.flags]);
            out.extend(u32::from(command.tag).to_be_bytes());
            out.extend(command.address.to_be_bytes());
            out.extend_from_slice(command.data.as_deref().unwrap_or_default());
        }
    }

    /// Reads records from the start of `bytes`, and leaves what follows them there. Frames are padded
    /// and no header gives a length, so records delimit themselves.
    pub fn parse(bytes: &mut &[u8], stamps: &[Stamp]) -> Option<Self> {
        fn take<const N: usize>(bytes: &mut &[u8]) -> Option<[u8; N]> {
            bytes.split_off(..N)?.try_into().ok()
        }
        use Opcode::*;
        let mut pdu = Self::default();
        loop {
            let descriptor = u16::from_be_bytes(take(bytes)?);
            let (control_len, data_len) = (2 * (descriptor >> 9 & 0xF), descriptor & 0x1FF);
            if descriptor == 0 && pdu.commands.is_empty() {
                return Some(pdu);
            }
            if control_len != CONTROL_BYTES || data_len > MOST_DATA || pdu.size > u16::MAX / 2 {
                return None;
            }
            let [opcode, flags] = take(bytes)?;
            let opcodes = [Write, Read, WriteResponse, ReadResponse, Atomic, AtomicResponse];
            pdu.push(Command {
                opcode: opcodes.into_iter().find(|&known| known as u8 == opcode)?,
                flags,
                tag: u32::from_be_bytes(take(bytes)?).try_into().ok()?,
                address: u64::from_be_bytes(take(bytes)?),
                data_len,
                data: Some(bytes.split_off(..usize::from(data_len))?).filter(|data| !data.is_empty()).map(Box::from),
                stamp: stamps.get(pdu.commands.len()).copied().unwrap_or(Stamp::BLANK),
            });
            if descriptor & MORE == 0 {
                return Some(pdu);
            }
        }
    }
}
