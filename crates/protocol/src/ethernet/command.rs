//! A request or a response as one record: a header of fixed size, then data. SUE and EthLink share this layout, except
//! for the first four bytes of the header, which each encodes in its own way.

use flitwise_base::transaction::{Access, Data, Op, Operator, Request, Response, Sideband, Status, mask_of};

use super::packing::Record;

/// The size of the byte enables that precede the data of a partial write. They have one bit for each byte, with the
/// first byte's in the most significant place.
pub const MASK_BYTES: u16 = 16;
/// The bytes at the start of a header that each fabric encodes in its own way.
const PREFIX_BYTES: usize = 4;

/// A request or a response, as SUE and EthLink carry it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Command {
    /// The operation. Every response without data has `Op::Write`.
    pub op: Op,
    pub operator: Operator,
    /// The status of a response. A request has none.
    pub status: Option<Status>,
    pub tag: u32,
    /// Whether EthLink's failover has issued this request before.
    pub reissued: bool,
    /// Tells the target which results it may discard, when EthLink can fail over. Every tag that precedes this
    /// command's tag by 2^`span` or more has completed.
    pub span: u8,
    pub address: u64,
    /// The number of bytes that the command accesses.
    pub len: u16,
    /// The size of the header in bytes.
    pub header_size: u8,
    pub data: Data,
    pub sideband: Sideband,
}

/// The header sizes, in bytes, of a request and of a response.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct HeaderSizes {
    pub command: u8,
    pub response: u8,
}

impl HeaderSizes {
    /// Returns the width of a request's address field.
    pub fn address_bits(self) -> u32 {
        8 * FieldWidths::of(self.command).address as u32
    }
}

/// The sizes, in bytes, of the fields that follow the first four bytes of a header.
pub struct FieldWidths {
    pub tag: usize,
    pub address: usize,
    /// The zeros that fill the rest of the header.
    pub zeros: usize,
}

impl FieldWidths {
    /// Divides a header of `head` bytes, which must be at least 6.
    pub fn of(head: u8) -> Self {
        let tag = if head < 16 { 2 } else { 4 };
        let rest = usize::from(head) - PREFIX_BYTES - tag;
        let address = rest.min(8);
        Self { tag, address, zeros: rest - address }
    }
}

impl Command {
    #[inline(always)]
    pub fn of_request(Request { access, data, sideband }: Request, heads: HeaderSizes) -> Self {
        let Access { op, operator, tag, address, len, .. } = access;
        let head = heads.command;
        Self {
            op,
            operator,
            status: None,
            tag: tag.into(),
            reissued: false,
            span: 0,
            address,
            len,
            header_size: head,
            data,
            sideband,
        }
    }

    #[inline(always)]
    pub fn of_response(
        access: &Access,
        Response { tag, status, data, sideband }: Response,
        heads: HeaderSizes,
    ) -> Self {
        let returns_data = access.op.returns_data();
        Self {
            op: if returns_data { access.op } else { Op::Write },
            operator: Operator::default(),
            status: Some(status),
            tag: tag.into(),
            reissued: false,
            span: 0,
            address: 0,
            len: if returns_data { access.len } else { 0 },
            header_size: heads.response,
            data,
            sideband,
        }
    }

    /// Returns the size of the second operand: the value to compare, or the byte enables.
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

    /// Returns the number of bytes that follow the header.
    #[inline(always)]
    pub fn data_len(&self) -> u16 {
        if self.op == Op::Read && self.status.is_none() { 0 } else { self.len + self.extra_len() }
    }

    /// Appends all of the command but its first four bytes.
    pub fn emit_rest(&self, out: &mut Vec<u8>) {
        let widths = FieldWidths::of(self.header_size);
        out.extend(&u64::from(self.tag).to_be_bytes()[8 - widths.tag..]);
        out.extend(&self.address.to_be_bytes()[8 - widths.address..]);
        out.resize(out.len() + widths.zeros, 0);
        let mut data = self.data.as_deref().unwrap_or_default();
        if self.operator == Operator::Masked {
            let mask = data.split_off(usize::from(self.len)..).unwrap_or_default();
            let bits = (0..128).rev().zip(mask).fold(0, |bits, (bit, &mask)| bits | u128::from(mask != 0) << bit);
            out.extend(bits.to_be_bytes());
        }
        out.extend_from_slice(data);
    }

    /// Takes the rest of a command from the front of `bytes`. The other arguments are what its first four bytes said.
    /// `len` is the size of all its data, or the size of the access if the command is a read.
    pub fn parse_rest(
        bytes: &mut &[u8],
        op: Op,
        operator: Operator,
        status: Option<Status>,
        len: u16,
        head: u8,
    ) -> Option<Self> {
        let number = |bytes: &[u8]| bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte));
        if usize::from(head) < PREFIX_BYTES + 2 {
            return None;
        }
        let widths = FieldWidths::of(head);
        let fields = bytes.split_off(..usize::from(head) - PREFIX_BYTES)?;
        let tag = number(&fields[..widths.tag]).try_into().ok()?;
        let address = number(&fields[widths.tag..][..widths.address]);
        let len = match operator {
            Operator::CompareSwap => len.is_multiple_of(2).then_some(len / 2)?,
            Operator::Masked => len.checked_sub(MASK_BYTES).filter(|&len| len <= 8 * MASK_BYTES)?,
            _ => len,
        };
        let mut command = Self {
            op,
            operator,
            status,
            tag,
            reissued: false,
            span: 0,
            address,
            len,
            header_size: head,
            data: None,
            sideband: Sideband::BLANK,
        };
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
        u16::from(self.header_size) + self.data_len()
    }

    #[inline(always)]
    fn payload(&self) -> u16 {
        // A read request has no data, and an atomic's payload is counted once, in its request.
        let op_without_payload = if self.status.is_some() { Op::Atomic } else { Op::Read };
        if self.op == op_without_payload { 0 } else { self.len }
    }

    #[inline(always)]
    fn sideband(&mut self) -> &mut Sideband {
        &mut self.sideband
    }
}
