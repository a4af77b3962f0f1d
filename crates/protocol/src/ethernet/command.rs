//! A request or a response as one record: a fixed head, then its data. SUE and EthLink both work so,
//! each with its own first four bytes.

use super::packing::Record;
use flitwise_base::transaction::{Access, Data, Op, Operator, Request, Response, Sideband, Status, mask_of};

/// Of the mask that comes before the data of a write with holes: a bit for each byte, the first at the top.
pub const MASK_BYTES: u16 = 16;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// A response that brings no data is that of a write.
    pub op: Op,
    pub operator: Operator,
    /// A request has none.
    pub status: Option<Status>,
    pub tag: u32,
    /// EthLink's, where it can fail over: whether it has been issued before, and that all tags more than two to this
    /// power before its own are done with.
    pub reissued: bool,
    pub span: u8,
    pub address: u64,
    /// The bytes of memory that it is about.
    pub len: u16,
    pub head: u8,
    pub data: Data,
    pub sideband: Sideband,
}

/// The bytes of the head of a request and of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Heads {
    pub command: u8,
    pub response: u8,
}

impl Heads {
    pub fn address_bits(self) -> u32 {
        8 * widths(self.command).1 as u32
    }
}

/// Of the tag and of the address. Zeros fill any rest of the head.
pub fn widths(head: u8) -> (usize, usize) {
    let tag = if head < 16 { 2 } else { 4 };
    (tag, (usize::from(head) - 4 - tag).min(8))
}

impl Command {
    #[inline(always)]
    pub fn of_request(Request { access, data, sideband }: Request, heads: Heads) -> Self {
        let Access { op, operator, tag, address, len, .. } = access;
        let (tag, head) = (tag.into(), heads.command);
        Self { op, operator, status: None, tag, reissued: false, span: 0, address, len, head, data, sideband }
    }

    #[inline(always)]
    pub fn of_response(access: &Access, Response { tag, status, data, sideband }: Response, heads: Heads) -> Self {
        let (op, len) = if access.op.returns_data() { (access.op, access.len) } else { (Op::Write, 0) };
        Self {
            op,
            operator: Operator::default(),
            status: Some(status),
            tag: tag.into(),
            reissued: false,
            span: 0,
            address: 0,
            len,
            head: heads.response,
            data,
            sideband,
        }
    }

    /// The bytes of a second operand.
    #[inline(always)]
    fn extra_len(&self) -> u16 {
        if self.operator == Operator::default() {
            return 0;
        }
        std::hint::cold_path();
        match self.operator {
            Operator::CompareSwap => self.len,
            Operator::Masked => MASK_BYTES,
            _ => 0,
        }
    }

    /// The bytes after its head.
    #[inline(always)]
    pub fn data_len(&self) -> u16 {
        if self.op == Op::Read && self.status.is_none() { 0 } else { self.len + self.extra_len() }
    }

    /// All but the first four bytes.
    pub fn emit_rest(&self, out: &mut Vec<u8>) {
        let ((tag, address), end) = (widths(self.head), out.len() + usize::from(self.head) - 4);
        out.extend(&u64::from(self.tag).to_be_bytes()[8 - tag..]);
        out.extend(&self.address.to_be_bytes()[8 - address..]);
        out.resize(end, 0);
        let mut data = self.data.as_deref().unwrap_or_default();
        if self.operator == Operator::Masked {
            let mask = data.split_off(usize::from(self.len)..).unwrap_or_default();
            let bits = (0..128).rev().zip(mask).fold(0, |bits, (bit, &mask)| bits | u128::from(mask != 0) << bit);
            out.extend(bits.to_be_bytes());
        }
        out.extend_from_slice(data);
    }

    /// Takes the rest of a command from `bytes`, given what its first four said. `len` is of all its data, or of a read.
    pub fn parse_rest(
        bytes: &mut &[u8],
        (op, operator): (Op, Operator),
        status: Option<Status>,
        len: u16,
        head: u8,
    ) -> Option<Self> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        let (fields, (tag, address)) = (bytes.split_off(..usize::from(head).checked_sub(6)? + 2)?, widths(head));
        let (tag, address) = (number(&fields[..tag]).try_into().ok()?, number(&fields[tag..][..address]));
        let len = match operator {
            Operator::CompareSwap => len.is_multiple_of(2).then_some(len / 2)?,
            Operator::Masked => len.checked_sub(MASK_BYTES).filter(|&len| len <= 8 * MASK_BYTES)?,
            _ => len,
        };
        let (reissued, span, data) = Default::default();
        let mut command =
            Self { op, operator, status, tag, reissued, span, address, len, head, data, sideband: Sideband::BLANK };
        let data = bytes.split_off(..usize::from(command.data_len()))?;
        command.data = match data.split_first_chunk().filter(|_| operator == Operator::Masked) {
            Some((&bits, values)) => {
                let enables = (0..len).map(|byte| u128::from_be_bytes(bits) << byte >> 127 == 1);
                Some(values.iter().copied().chain(mask_of(enables)).collect())
            }
            None => (!data.is_empty()).then(|| data.into()),
        };
        Some(command)
    }
}

impl Record for Command {
    #[inline(always)]
    fn size(&self) -> u16 {
        u16::from(self.head) + self.data_len()
    }

    #[inline(always)]
    fn payload(&self) -> u16 {
        if self.op == if self.status.is_some() { Op::Atomic } else { Op::Read } { 0 } else { self.len }
    }

    #[inline(always)]
    fn sideband(&mut self) -> &mut Sideband {
        &mut self.sideband
    }
}
