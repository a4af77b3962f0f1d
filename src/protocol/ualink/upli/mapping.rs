//! An accelerator's accesses as UPLI requests, and back (§2.8).

use arbitrary_int::prelude::*;

use super::{BEAT, Command, Request, Transfer};
use crate::transaction::{self, Access, Op, Status};

/// ReqMetaData of the Write Message that does nothing (Table 2-7).
const NOP_MESSAGE: u8 = 0;

impl Transfer {
    /// The access must lie inside one region.
    #[inline(always)]
    pub fn of_access(transaction::Request { access, data, stamp }: transaction::Request) -> Self {
        let (first, len) = (access.address % 64, u64::from(access.len));
        let last = first + len - 1;
        let (command, attr) = match access.op {
            Op::Read => (Command::READ, read_enables(first, last)),
            Op::Atomic => (Command::ATOMIC_R, add_attr(access.len)),
            Op::AtomicNoReturn => (Command::ATOMIC_NR, add_attr(access.len)),
            _ if first == 0 && len.is_multiple_of(64) => (Command::WRITE_FULL, 0),
            _ => (Command::WRITE, 0),
        };
        let request = Request::default()
            .with_cmd(u6::masked_new(command.0))
            .with_vc(u2::masked_new(access.vc))
            .with_tag(u11::masked_new(access.tag))
            .with_attr(attr)
            .with_len(u6::masked_new(last / 4 - first / 4))
            .with_addr(u55::masked_new(access.address >> 2))
            .with_source(u10::masked_new(access.source))
            .with_destination(u10::masked_new(access.target))
            .with_num_beats(u2::masked_new(if command.has_data() { last / 64 } else { 0 }));
        let mut transfer = Self::of_request(request, stamp);
        if command.has_data() {
            transfer.shape = transfer.shape.with_first(first as u8).with_last(last as u8).with_payload(access.len);
        }
        if let Some(data) = data {
            std::hint::cold_path();
            transfer.beats_mut().bytes[first as usize..=last as usize].copy_from_slice(&data);
        }
        transfer
    }

    /// What a well-formed request asks of memory, or else the status that answers it at once. Memory
    /// takes one run of bytes and can add; the completer aborts anything else.
    #[inline(always)]
    pub fn into_request(self, request: Request) -> Result<transaction::Request, Status> {
        let adds = request.attr() & 0xF1 == 0 && request.beats_spanned() == 1;
        let op = match request.command() {
            Command::READ => Op::Read,
            Command::WRITE | Command::WRITE_FULL => Op::Write,
            Command::ATOMIC_R if adds => Op::Atomic,
            Command::ATOMIC_NR if adds => Op::AtomicNoReturn,
            Command::WRITE_MESSAGE if request.metadata() == NOP_MESSAGE => return Err(Status::Okay),
            _ => return Err(Status::TargetAbort),
        };
        let (first, last) = match op {
            Op::Read => read_span(request),
            _ => (self.shape.first().into(), self.shape.last().into()),
        };
        if first > last {
            return Err(if op.returns_data() { Status::TargetAbort } else { Status::Okay });
        }
        if self.shape.poison() != 0 || self.beats.is_some() && op.sends_data() && self.has_sparse_enables() {
            return Err(Status::TargetAbort);
        }
        let (source, target, address) =
            (request.source(), request.destination(), (request.address() & !63) + first as u64);
        let access =
            Access::new(op, source.value(), target.value(), request.tag().value(), address, (last - first + 1) as u16);
        let access = Access { vc: request.vc().value(), ..access };
        let data = self.beats.and_then(|beats| {
            std::hint::cold_path();
            op.sends_data().then(|| beats.bytes[first..=last].into())
        });
        Ok(transaction::Request { access, data, stamp: self.stamp })
    }
}

/// ReqAttr of a read: the enables of the last double word, then of the first.
fn read_enables(first: u64, last: u64) -> u8 {
    let (head, tail) = (0xF << (first % 4) & 0xF, 0xF >> (3 - last % 4));
    if first / 4 == last / 4 { head & tail } else { tail << 4 | head }
}

fn read_span(request: Request) -> (usize, usize) {
    let (head, lane) = (request.attr() & 0xF, request.address() as usize % BEAT);
    let tail = if request.size() == 4 { head } else { request.attr() >> 4 };
    let end = lane + request.size() as usize + 4 - tail.leading_zeros() as usize;
    (lane + head.trailing_zeros().min(4) as usize, end.saturating_sub(1))
}

/// ReqAttr of an atomic. The specification leaves operations to the vendor: our OpType 0 adds.
fn add_attr(len: u16) -> u8 {
    let op_size = match len {
        1 => 3,
        2 => 2,
        4 => 0,
        _ => 1,
    };
    op_size << 2
}
