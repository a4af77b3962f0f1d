//! Negative test vectors for the rules that several dialects share. Each is a short stream that breaks one rule and no
//! other.

use std::sync::Arc;

use flitwise_base::transaction::{Access, Op, Request, Response, Sideband, Status};

use super::control::{MacControl, OrderedSet};
use super::llr::SEQ_MASK;
use super::rules::*;
use super::{
    CapturedUnit, Command, Dialect, Feedback, HeaderSizes, LinkParameters, Message, Pdu, ReliabilityHeader, frame, ip,
    seal,
};
use crate::monitor::Side::{self, Far, Near};
use crate::monitor::{NegativeVector, SentUnit};

/// Makes a frame between accelerator 1, the near side, and accelerator 2. The near side sends on VC 0, as requests do,
/// and the far side on VC 1.
pub fn frame<D: Dialect>(dialect: &D, side: Side, rh: Option<ReliabilityHeader>, records: Vec<D::Record>) -> SentUnit {
    let mut pdu = Pdu::default();
    for record in records {
        pdu.push(record);
    }
    let route = if side == Near { dialect.address(1, 2, 0, 0) } else { dialect.address(2, 1, 1, 0) };
    SentUnit::new(side, dialect.emit(route, &Message { rh, pdu: Some(Arc::new(pdu)) }).bytes)
}

/// Changes the bytes of a frame, and recomputes its FCS.
pub fn changed(original: SentUnit, change: impl FnOnce(&mut [u8])) -> SentUnit {
    let SentUnit { side, mut bytes, .. } = original;
    bytes.truncate(bytes.len() - frame::FCS_BYTES);
    change(&mut bytes);
    seal(&mut bytes);
    SentUnit::new(side, bytes)
}

/// Returns the vectors for the link layer's rules. `write(n)` makes the near side's frame number `n`, and `class_at` is
/// the offset of a byte that holds a frame's class.
pub fn of_link<D>(
    link_parameters: &LinkParameters<D>,
    write: impl Fn(u16) -> SentUnit,
    class_at: usize,
) -> Vec<NegativeVector> {
    let set = |set: OrderedSet| SentUnit::new(Far, set.emit().to_vec());
    let numbered = |seq, number| SentUnit::new(Near, [&frame::preamble(Some(seq))[..], &write(number).bytes].concat());
    let mut corrupted = write(0);
    corrupted.bytes[20] ^= 1;
    let frames_within_credit =
        link_parameters.grants.map_or(0, |[grant, _]| grant.limits[0] / grant.cost(write(0).bytes.len() as u16));
    let streams = [
        (&FCS, vec![corrupted]),
        (&HEADER, vec![changed(write(0), |bytes| bytes[class_at] = 0xFC)]),
        (&ORDERED_SET, vec![SentUnit::new(Near, vec![0x5C, 0x7F, 0, 0, 0x06, 0, 0, 0])]),
        (&LLR_SEQUENCE, vec![numbered(0, 0), numbered(2, 1)]),
        (&LLR_ACK, vec![numbered(0, 0), set(OrderedSet::Ack(1))]),
        (
            &CREDIT,
            [set(OrderedSet::CreditsFreed([(0, 0); 2]))]
                .into_iter()
                .chain((0..=frames_within_credit as u16).map(&write))
                .collect(),
        ),
        (&FREED, vec![write(0), set(OrderedSet::CreditsFreed([(0, 100), (1, 0)]))]),
        (&CONSUMED, vec![write(0), SentUnit::new(Near, MacControl::CreditsConsumed(Box::new([0; 16])).emit())]),
    ];
    streams.into_iter().map(|(rule, stream)| NegativeVector::new(rule, stream)).collect()
}

/// Shifts the LLR sequence numbers of a legal stream that starts at reset, so that they wrap after a few frames.
pub fn across_the_wrap(stream: Vec<SentUnit>) -> Vec<SentUnit> {
    let shifted = |seq: u32| (seq + SEQ_MASK - 2) & SEQ_MASK;
    let set = |side, set: OrderedSet| SentUnit::new(side, set.emit().to_vec());
    let starts = [OrderedSet::Init, OrderedSet::InitEcho]
        .into_iter()
        .flat_map(|kind| [Near, Far].map(|side| set(side, kind(shifted(0)))));
    let renumber = |SentUnit { side, bytes, .. }| match CapturedUnit::of(&bytes) {
        CapturedUnit::Frame(Some(seq), rest) => {
            SentUnit::new(side, [&frame::preamble(Some(shifted(seq)))[..], rest].concat())
        }
        CapturedUnit::OrderedSet(set_bytes) if let Some(OrderedSet::Ack(seq)) = OrderedSet::parse(set_bytes) => {
            set(side, OrderedSet::Ack(shifted(seq)))
        }
        _ => SentUnit::new(side, bytes),
    };
    starts.chain(stream.into_iter().map(renumber)).collect()
}

/// Returns the vector for the IPv4 checksum, given an IPv4 frame and the scenario keys that select that header.
pub fn of_ip(frame: SentUnit, settings: &'static str) -> NegativeVector {
    NegativeVector::new(&IP_CHECKSUM, vec![changed(frame, |bytes| bytes[ip::START + 10] ^= 1)]).with_settings(settings)
}

/// Makes a frame with a write of 256 B. Its tag equals its PSN, unless another is given.
pub fn write<D: Dialect<Record = Command>>(dialect: &D, heads: HeaderSizes, psn: u16, tag: Option<u16>) -> SentUnit {
    let access = Access::new(Op::Write, 1, 2, tag.unwrap_or(psn), 0x1000, 256);
    let command =
        Command::of_request(Request { access, data: Some([0xA5; 256].into()), sideband: Sideband::BLANK }, heads);
    frame(dialect, Near, Some(ReliabilityHeader::of(1, psn, 0, 0, None)), vec![command])
}

/// Returns the vectors for the rules of the transport and of commands. `corrupt_opcode` must give the command in a
/// frame an unknown opcode.
pub fn of_commands<D: Dialect<Record = Command>>(
    dialect: &D,
    heads: HeaderSizes,
    corrupt_opcode: impl FnOnce(&mut [u8]),
) -> Vec<NegativeVector> {
    let write = |psn, tag| write(dialect, heads, psn, tag);
    let response = |op: Op, rh| {
        let data = op.returns_data().then(|| [0; 4].into());
        let reply = Response { tag: 0, status: Status::Okay, data, sideband: Sideband::BLANK };
        frame(dialect, Far, Some(rh), vec![Command::of_response(&Access::new(op, 1, 2, 0, 0, 4), reply, heads)])
    };
    let plain = ReliabilityHeader::of(2, 0, 1, 0, None);
    let acks = |psn| ReliabilityHeader::of(2, 0, 0, 0, Some(Feedback::Ack(psn)));
    let streams = [
        (&RH, vec![write(0, None), response(Op::Write, plain.with_op(arbitrary_int::u2::new(3)))]),
        (&CRC, vec![changed(write(0, None), |bytes| bytes[100] ^= 1)]),
        (&PSN, vec![write(0, None), write(2, None)]),
        (&ACK, vec![write(0, None), response(Op::Write, acks(1))]),
        (&RECORD, vec![changed(write(0, None), corrupt_opcode)]),
        (&TAG_IN_USE, vec![write(0, None), write(1, None), response(Op::Write, plain), write(2, Some(1))]),
        (&NO_REQUEST, vec![write(0, Some(1)), response(Op::Write, plain)]),
        (&MISMATCH, vec![write(0, None), response(Op::Read, plain)]),
    ];
    streams.into_iter().map(|(rule, stream)| NegativeVector::new(rule, stream)).collect()
}
