//! Converts an accelerator's accesses to UPLI requests, and back (§2.8).

use arbitrary_int::prelude::*;
use flitwise_base::transaction::{self, Access, Data, Op, Operator, Status, mask_of};

use super::header::{Request, id_field, tag_field};
use super::{BEAT, Command, REGION, Transfer};

/// The ReqMetaData of the Write Message that does nothing (Table 2-7).
const NOP_MESSAGE: u8 = 0;
/// An atomic with two operands has one in each half of its beat.
const HALF_BEAT: usize = BEAT / 2;

impl Transfer {
    /// Builds the UPLI request for an access, which must lie inside one region.
    #[inline(always)]
    pub fn from_access(transaction::Request { access, data, sideband }: transaction::Request) -> Self {
        debug_assert!(access.address % REGION + u64::from(access.len) <= REGION, "{access:?} leaves its region");
        // `first` and `last` are byte offsets from the start of the first beat.
        let first = access.address % 64;
        let len = u64::from(access.len);
        let last = first + len - 1;
        let (command, attr) = match access.op {
            Op::Read => (Command::READ, read_enables(first, last)),
            Op::Atomic => (Command::ATOMIC_R, atomic_attr(&access)),
            Op::AtomicNoReturn => (Command::ATOMIC_NR, atomic_attr(&access)),
            _ if first == 0 && len.is_multiple_of(64) && access.operator != Operator::Masked => {
                (Command::WRITE_FULL, 0)
            }
            _ => (Command::WRITE, 0),
        };
        let request = Request::default()
            .with_cmd(u6::masked_new(command.0))
            .with_vc(u2::masked_new(access.vc))
            .with_tag(tag_field(access.tag))
            .with_attr(attr)
            .with_len(u6::masked_new(last / 4 - first / 4))
            .with_addr(u55::masked_new(access.address >> 2))
            .with_source(id_field(access.source))
            .with_destination(id_field(access.target))
            .with_num_beats(u2::masked_new(if command.has_data() { last / 64 } else { 0 }));
        if access.operator.operands() > 1 {
            std::hint::cold_path();
            return Self::with_two_operands(request, access, data, sideband);
        }
        let mut transfer = Self::from_request(request, sideband);
        if command.has_data() {
            transfer.shape = transfer.shape.with_first(first as u8).with_last(last as u8).with_payload(access.len);
        }
        if let Some(data) = data {
            std::hint::cold_path();
            transfer.beats_mut().bytes[first as usize..=last as usize].copy_from_slice(&data);
        }
        transfer
    }

    /// Builds a masked write or a compare-and-swap, whose `data` holds the values and then the mask or the second
    /// operand. A compare-and-swap always takes a whole beat, at an address that is aligned to half a beat.
    #[inline(always)]
    fn with_two_operands(mut request: Request, access: Access, data: Data, sideband: transaction::Sideband) -> Self {
        let mut first = access.address as usize % BEAT;
        let len = usize::from(access.len);
        if access.operator == Operator::CompareSwap {
            request = request.with_len(u6::new(15)).with_addr(u55::masked_new(access.address >> 5 << 3));
            first %= HALF_BEAT;
        }
        let mut transfer = Self::from_request(request, sideband);
        transfer.shape =
            transfer.shape.with_first(first as u8).with_last((first + len - 1) as u8).with_payload(access.len);
        let Some((values, second)) = data.as_deref().map(|data| data.split_at(len)) else { return transfer };
        let beats = transfer.beats_mut();
        beats.bytes[first..][..len].copy_from_slice(values);
        if access.operator == Operator::CompareSwap {
            beats.bytes[HALF_BEAT + first..][..len].copy_from_slice(second);
            beats.enables[0] |= beats.enables[0] << HALF_BEAT;
        } else {
            for (byte, &mask) in (first..).zip(second) {
                if mask == 0 {
                    beats.enables[byte / BEAT] &= !(1 << (byte % BEAT));
                }
            }
        }
        transfer
    }

    /// Converts a well-formed request to the access that it asks of memory. A request that needs no access gives the
    /// status with which to answer it at once. The completer aborts an atomic unless it has one of this model's
    /// operators and acts on one contiguous run of elements.
    #[inline(always)]
    pub fn into_request(self, request: Request) -> Result<transaction::Request, Status> {
        let (op, mut operator) = match request.command() {
            Command::READ => (Op::Read, Operator::default()),
            Command::WRITE | Command::WRITE_FULL => (Op::Write, Operator::default()),
            Command::ATOMIC_R => (Op::Atomic, atomic_operator(request)?),
            Command::ATOMIC_NR => (Op::AtomicNoReturn, atomic_operator(request)?),
            Command::WRITE_MESSAGE if request.metadata() == NOP_MESSAGE => return Err(Status::Okay),
            _ => return Err(Status::TargetAbort),
        };
        let (first, last) = match op {
            Op::Read => read_span(request),
            // Both halves of the beat have the same enables.
            _ if operator == Operator::CompareSwap => {
                (self.shape.first().into(), usize::from(self.shape.last()) % HALF_BEAT)
            }
            _ => (self.shape.first().into(), self.shape.last().into()),
        };
        if first > last {
            return Err(if op.returns_data() { Status::TargetAbort } else { Status::Okay });
        }
        if self.shape.poison() != 0 {
            return Err(Status::TargetAbort);
        }
        let base = request.address() & if operator == Operator::CompareSwap { !31 } else { !63 };
        let mut data = None;
        if let Some(beats) = self.beats.filter(|_| op.sends_data()) {
            std::hint::cold_path();
            let mut operands = beats.bytes[first..=last].to_vec();
            let enabled = (first..=last).map(|byte| beats.enables[byte / BEAT] >> (byte % BEAT) & 1 == 1);
            if beats.enables.iter().map(|beat| beat.count_ones() as usize).sum::<usize>() < operands.len() {
                if op != Op::Write {
                    return Err(Status::TargetAbort);
                }
                operator = Operator::Masked;
                operands.extend(mask_of(enabled));
            } else if operator == Operator::CompareSwap {
                operands.extend(&beats.bytes[HALF_BEAT..][first..=last]);
            }
            data = Some(operands.into());
        }
        let source = request.source().value();
        let target = request.destination().value();
        let tag = request.tag().value();
        let access = Access::new(op, source, target, tag, base + first as u64, (last - first + 1) as u16);
        let access = Access { operator, vc: request.vc().value(), ..access };
        Ok(transaction::Request { access, data, sideband: self.sideband })
    }
}

/// Returns the operator that an atomic's ReqAttr names, if this model has it and the request has the size that it
/// needs.
#[cold]
fn atomic_operator(request: Request) -> Result<Operator, Status> {
    let fits = |&operator: &Operator| match operator {
        Operator::CompareSwap => request.size() == BEAT as u64,
        _ => request.beats_spanned() == 1,
    };
    Operator::from_code((request.attr() & 1) << 4 | request.attr() >> 4).filter(fits).ok_or(Status::TargetAbort)
}

/// Returns the ReqAttr of a read: the byte enables of the last double word above those of the first.
fn read_enables(first: u64, last: u64) -> u8 {
    let head = 0xF << (first % 4) & 0xF;
    let tail = 0xF >> (3 - last % 4);
    if first / 4 == last / 4 { head & tail } else { tail << 4 | head }
}

/// Returns the first and the last enabled byte of a read, as offsets from the start of its first beat.
fn read_span(request: Request) -> (usize, usize) {
    let start = request.address() as usize % BEAT;
    let head = request.attr() & 0xF;
    let tail = if request.size() == 4 { head } else { request.attr() >> 4 };
    let end = start + request.size() as usize + 4 - tail.leading_zeros() as usize;
    (start + head.trailing_zeros().min(4) as usize, end.saturating_sub(1))
}

/// Returns the ReqAttr of an atomic: OpType above OpSize. The specification leaves the values of OpType to the vendor.
#[inline(always)]
fn atomic_attr(access: &Access) -> u8 {
    let op_size = match access.len {
        1 => 3,
        2 => 2,
        4 => 0,
        _ => 1,
    };
    (access.operator as u8) << 4 | op_size << 2
}
