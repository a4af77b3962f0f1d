//! For each rule that several dialects share, a short stream that breaks it and no other.

use std::sync::Arc;

use super::control::{MacControl, OrderedSet};
use super::llr::SEQ_MASK;
use super::rules::*;
use super::{Command, Dialect, Feedback, Heads, LinkParameters, Message, Pdu, Piece, Rh, frame, ip, seal};
use crate::monitor::Side::{self, Far, Near};
use crate::monitor::{NegativeVector, Sent};
use flitwise_base::transaction::{Access, Op, Request, Response, Sideband, Status};

/// Between accelerators 1 and 2. Requests go on VC 0 from the near side, and responses on VC 1 from the far.
pub fn frame<D: Dialect>(dialect: &D, side: Side, rh: Option<Rh>, records: Vec<D::Record>) -> Sent {
    let (ends, mut pdu) = (if side == Near { [1, 2] } else { [2, 1] }, Pdu::default());
    records.into_iter().for_each(|record| pdu.push(record));
    let route = dialect.address(ends[0], ends[1], side as u8, 0);
    (side, dialect.emit(route, &Message { rh, pdu: Some(Arc::new(pdu)) }).bytes, 0)
}

/// With a new FCS.
pub fn changed((side, mut bytes, _): Sent, change: impl FnOnce(&mut [u8])) -> Sent {
    bytes.truncate(bytes.len() - 4);
    change(&mut bytes);
    seal(&mut bytes);
    (side, bytes, 0)
}

/// `write` gives the near side's frame of that number, and `class_at` is a byte that holds its class.
pub fn of_link<D>(
    link_parameters: &LinkParameters<D>,
    write: impl Fn(u16) -> Sent,
    class_at: usize,
) -> Vec<NegativeVector> {
    let set = |set: OrderedSet| (Far, set.emit().to_vec(), 0);
    let numbered = |seq, number| (Near, [&frame::preamble(Some(seq))[..], &write(number).1].concat(), 0);
    let mut spoilt = write(0);
    spoilt.1[20] ^= 1;
    let affordable =
        link_parameters.grants.map_or(0, |[grant, _]| grant.limits[0] / grant.cost(write(0).1.len() as u16));
    let streams = [
        (&FCS, vec![spoilt]),
        (&HEADER, vec![changed(write(0), |bytes| bytes[class_at] = 0xFC)]),
        (&ORDERED_SET, vec![(Near, vec![0x5C, 0x7F, 0, 0, 0x06, 0, 0, 0], 0)]),
        (&LLR_SEQUENCE, vec![numbered(0, 0), numbered(2, 1)]),
        (&LLR_ACK, vec![numbered(0, 0), set(OrderedSet::Ack(1))]),
        (
            &CREDIT,
            [set(OrderedSet::CreditsFreed([(0, 0); 2]))]
                .into_iter()
                .chain((0..=affordable as u16).map(&write))
                .collect(),
        ),
        (&FREED, vec![write(0), set(OrderedSet::CreditsFreed([(0, 100), (1, 0)]))]),
        (&CONSUMED, vec![write(0), (Near, MacControl::CreditsConsumed(Box::new([0; 16])).emit(), 0)]),
    ];
    streams.into_iter().map(|(rule, stream)| NegativeVector::new(rule, stream)).collect()
}

/// A legal stream from reset, with its LLR numbers moved so that they wrap after a few frames.
pub fn across_the_wrap(stream: Vec<Sent>) -> Vec<Sent> {
    let moved = |seq: u32| (seq + SEQ_MASK - 2) & SEQ_MASK;
    let set = |side, set: OrderedSet| (side, set.emit().to_vec(), 0);
    let starts = [OrderedSet::Init, OrderedSet::InitEcho]
        .into_iter()
        .flat_map(|kind| [Near, Far].map(|side| set(side, kind(moved(0)))));
    let renumber = |(side, bytes, _): Sent| match Piece::of(&bytes) {
        Piece::Frame(Some(seq), rest) => (side, [&frame::preamble(Some(moved(seq)))[..], rest].concat(), 0),
        Piece::OrderedSet(own) if let Some(OrderedSet::Ack(seq)) = OrderedSet::parse(own) => {
            set(side, OrderedSet::Ack(moved(seq)))
        }
        _ => (side, bytes, 0),
    };
    starts.chain(stream.into_iter().map(renumber)).collect()
}

pub fn of_ip(frame: Sent, settings: &'static str) -> NegativeVector {
    NegativeVector::new(&IP_CHECKSUM, vec![changed(frame, |bytes| bytes[ip::START + 10] ^= 1)]).under(settings)
}

/// A write of 256 B, whose tag is its PDU's number unless another is given.
pub fn write<D: Dialect<Record = Command>>(dialect: &D, heads: Heads, psn: u16, tag: Option<u16>) -> Sent {
    let access = Access::new(Op::Write, 1, 2, tag.unwrap_or(psn), 0x1000, 256);
    let command =
        Command::of_request(Request { access, data: Some([0xA5; 256].into()), sideband: Sideband::BLANK }, heads);
    frame(dialect, Near, Some(Rh::of(1, psn, 0, 0, None)), vec![command])
}

/// `spoil` makes a command of a frame one of no known kind.
pub fn of_commands<D: Dialect<Record = Command>>(
    dialect: &D,
    heads: Heads,
    spoil: impl FnOnce(&mut [u8]),
) -> Vec<NegativeVector> {
    let write = |psn, tag| write(dialect, heads, psn, tag);
    let answer = |op: Op, rh| {
        let (data, sideband) = (op.returns_data().then(|| [0; 4].into()), Sideband::BLANK);
        let response = Response { tag: 0, status: Status::Okay, data, sideband };
        frame(dialect, Far, Some(rh), vec![Command::of_response(&Access::new(op, 1, 2, 0, 0, 4), response, heads)])
    };
    let (plain, acks) = (Rh::of(2, 0, 1, 0, None), |psn| Rh::of(2, 0, 0, 0, Some(Feedback::Ack(psn))));
    let streams = [
        (&RH, vec![write(0, None), answer(Op::Write, plain.with_op(arbitrary_int::u2::new(3)))]),
        (&CRC, vec![changed(write(0, None), |bytes| bytes[100] ^= 1)]),
        (&PSN, vec![write(0, None), write(2, None)]),
        (&ACK, vec![write(0, None), answer(Op::Write, acks(1))]),
        (&RECORD, vec![changed(write(0, None), spoil)]),
        (&TAG_IN_USE, vec![write(0, None), write(1, None), answer(Op::Write, plain), write(2, Some(1))]),
        (&NO_REQUEST, vec![write(0, Some(1)), answer(Op::Write, plain)]),
        (&MISMATCH, vec![write(0, None), answer(Op::Read, plain)]),
    ];
    streams.into_iter().map(|(rule, stream)| NegativeVector::new(rule, stream)).collect()
}
