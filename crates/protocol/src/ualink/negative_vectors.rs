//! For each rule, a short stream that breaks it and no other.

use arbitrary_int::prelude::*;

use super::credits::{Account, Amount};
use super::dl::{Flit, Format, Reading, Seq};
use super::rules::*;
use super::tl::{
    CREDITS_RELEASED, CompressedRequest, CompressedResponse, Control, Field, FlowControl, HalfBytes, POISON,
};
use super::upli::{Command, Request};
use crate::monitor::Side::{self, Far, Near};
use crate::monitor::{NegativeVector, Sent};

/// With whether it is a message.
type Half = (HalfBytes, bool);

const ZEROS: Half = ([0; 32], false);
const DATA: Half = ([0xA5; 32], false);

fn starting(bytes: &[u8], is_message: bool) -> Half {
    (std::array::from_fn(|at| bytes.get(at).copied().unwrap_or(0)), is_message)
}

/// The fields are packed from sector 0 up.
fn control(fields: &[Field]) -> Half {
    let mut control = Control::default();
    fields.iter().fold(0usize, |next, &field| {
        control.place(next.next_multiple_of(field.sectors()), field);
        next.next_multiple_of(field.sectors()) + field.sectors()
    });
    (control.0, false)
}

fn flit(side: Side, lower: Half, upper: Half) -> Sent {
    (side, [lower.0, upper.0].concat(), u8::from(lower.1) | u8::from(upper.1) << 1)
}

fn credits(response: bool, commands: u32, beats: u32) -> Field {
    Field::FlowControl(FlowControl::default().with(Account::new(response, true, 0), Amount::new(commands, beats)))
}

/// From accelerator 1 to 2.
fn request(command: Command, address: u64, size: u8, tag: u16) -> Request {
    let request = Request::default().with_cmd(u6::new(command.0)).with_tag(u11::new(tag)).with_pool(true);
    let request = request.with_source(u10::new(1)).with_destination(u10::new(2)).with_addr(u55::new(address >> 2));
    request.with_len(u6::new(size / 4 - 1)).with_attr(if command == Command::READ { 0xFF } else { 0 })
}

pub fn of_tl() -> Vec<NegativeVector> {
    let grant = |side| {
        [
            flit(side, control(&[credits(false, 7, 4), credits(true, 7, 4)]), ZEROS),
            flit(side, starting(&[CREDITS_RELEASED], true), ZEROS),
        ]
    };
    let after_start = |rule, flits: &[Sent]| NegativeVector::new(rule, [&grant(Near), &grant(Far), flits].concat());
    let one = |rule, lower, upper| after_start(rule, &[flit(Near, lower, upper)]);
    let asks = |request: Request| control(&[Field::Request(request)]);
    let read = |tag| request(Command::READ, 0x1000, 64, tag);
    let (load, short) =
        (Field::Request(read(0).with_cload(true)), |tag| Field::CompressedRequest(CompressedRequest::of(read(tag), 0)));
    let (write, poison) = (request(Command::WRITE_FULL, 0x1000, 64, 0), starting(&[POISON], true));
    let written = [flit(Near, asks(write), DATA), flit(Near, ZEROS, DATA)];
    let (done, answers) =
        (write.answer(0).with_pool(true), |response| flit(Far, control(&[Field::Response(response)]), ZEROS));
    let answered = |rule, response| after_start(rule, &[&written[..], &[answers(response)]].concat());
    let sector = |sector: usize, ftype: u8| starting(&[&[0; 31][..4 * sector + 3], &[ftype << 4]].concat(), false);
    let reserved = Field::CompressedRequest(CompressedRequest::of(read(1), 0).with_cmd(u3::new(1)));
    let small_response = Field::CompressedResponse(CompressedResponse::of(done));
    let tags = "ualink.security=tags";
    vec![
        one(&FTYPE, sector(7, 6), ZEROS),
        one(&ALIGNMENT, sector(2, 3), ZEROS),
        one(&NOP, ZEROS, DATA),
        NegativeVector::new(&FRAMING, vec![flit(Near, DATA, DATA); 34]),
        one(&COMMAND, asks(request(Command(0x01), 0, 4, 0)), ZEROS),
        one(&COMPRESSED_COMMAND, control(&[load, reserved]), ZEROS),
        one(&MESSAGE, starting(&[0x7F], true), ZEROS),
        one(&STRAY_POISON, poison, ZEROS),
        after_start(&HALF_POISON, &[written[0].clone(), flit(Near, ZEROS, poison)]),
        after_start(
            &TAG_ROOM,
            &[
                flit(Near, asks(request(Command::WRITE, 0, 4, 0)), ZEROS),
                flit(Near, DATA, DATA),
                flit(Near, control(&[small_response]), ZEROS),
            ],
        )
        .under(tags),
        one(&TAG_DISPLACED, asks(read(0)), starting(&[], true)).under(tags),
        one(&TAG_UNUSED, asks(read(0)), DATA).under(tags),
        one(&CACHE, control(&[short(0)]), ZEROS),
        after_start(
            &RATE,
            &[
                flit(Near, control(&[load, short(1), short(2)]), ZEROS),
                flit(Near, control(&[3, 4, 5].map(short)), ZEROS),
            ],
        ),
        NegativeVector::new(&ACCOUNT_TWICE, vec![flit(Near, control(&[credits(false, 1, 0); 2]), ZEROS)]),
        NegativeVector::new(&START_UP, vec![grant(Far)[0].clone(), flit(Near, asks(read(0)), ZEROS)]),
        one(&CREDIT, asks(read(0).with_pool(false)), ZEROS),
        one(&CREDIT_RETURN, control(&[credits(false, 1, 0)]), ZEROS),
        one(&REGION, asks(request(Command::READ, 0x10FC, 8, 0)), ZEROS),
        one(&WRITE_FULL, asks(request(Command::WRITE_FULL, 0x1000, 32, 0)), DATA),
        one(&NUM_BEATS, asks(write.with_num_beats(u2::new(1))), DATA),
        one(&ATOMIC, asks(request(Command::ATOMIC_R, 0x103C, 8, 0)), DATA),
        after_start(
            &ENABLES,
            &[
                flit(Near, asks(request(Command::WRITE, 0x1000, 4, 0)), DATA),
                flit(Near, DATA, starting(&[0x1F], false)),
            ],
        ),
        answered(&STATUS, done.with_status(u4::new(1))),
        answered(&RESPONSE_FIELDS, done.with_offset(u2::new(1))),
        one(&TAG_IN_USE, control(&[load, short(0)]), ZEROS),
        after_start(&NO_REQUEST, &[answers(done)]),
        answered(&MISMATCH, done.with_vc(u2::new(1))),
    ]
}

/// Its payload flits hold NOP flits of the TL, or message words.
pub fn of_dl<F: Format>() -> Vec<NegativeVector> {
    let send = |side, reading, body: &Flit| (side, F::emit(body, F::header(reading)).into_vec(), 0);
    let body = |segment_headers, word: u32| {
        let mut flit = Flit { segment_headers, ..Flit::NOP };
        flit.payload[..4].copy_from_slice(&word.to_le_bytes());
        flit
    };
    let (plain, worded) = (body([0x10, 0, 0, 0, 0], 0), |word| body([1, 0, 0, 0, 0], word));
    let numbered = |number| Reading { payload: true, number: Some(Seq(number)), ..Reading::default() };
    let (payload, again) =
        (|number| send(Near, numbered(number), &plain), |number| Reading { replayed: Some(true), ..numbered(number) });
    let nop = |side, reading| send(side, Reading { low: Some(F::TOP as u8 % 8), ..reading }, &Flit::NOP);
    let acks = |seq| nop(Far, Reading { ack: Some(Seq(seq)), ..Reading::default() });
    let (idle, asks) = (acks(F::TOP), nop(Far, Reading { request: Some(Seq(1)), ..Reading::default() }));
    let changed = |at: usize, bits: u8, seals: bool| {
        let mut flit = payload(1);
        flit.1[at] ^= bits;
        seals.then(|| F::seal(&mut flit.1));
        flit
    };
    let mut contained = payload(1);
    contained.1[F::CRC].iter_mut().for_each(|byte| *byte ^= 0xFF);
    // Flits that are full leave 15 sectors to carry in the end, and the last segment then has no room for a second start.
    let crowded = |number| send(Near, numbered(number), &body([0x90; 5], 0));
    let (is_200g, full_flits) = if F::SEGMENTS.len() == 5 { (true, 6) } else { (false, 4) };
    let own = match is_200g {
        true => NegativeVector::new(&REPLAY_OP, vec![send(Near, again(1), &plain)]),
        false => NegativeVector::new(&FEC, vec![changed(F::CRC.end, 1, false)]),
    };
    let streams = [
        (&CRC, vec![changed(F::CRC.start, 1, false)]),
        (&OP, vec![changed(if is_200g { 626 } else { 236 }, 0x80, true)]),
        (&ZERO, vec![payload(0)]),
        (&SEQUENCE, vec![payload(1), payload(3)]),
        (&EXPLICIT, vec![idle.clone(); F::EXPLICIT_EVERY.into()]),
        (&REPLAY_BODY, vec![payload(1), asks, send(Near, again(1), &worded(0))]),
        (&REPLAY_UNASKED, vec![payload(1), idle.clone(), send(Near, again(1), &plain)]),
        (&ACK, vec![payload(1), acks(2)]),
        (&WINDOW, [idle].into_iter().chain((1..=F::TOP / 2 + 1).map(payload)).collect()),
        (&SEGMENT, (1..=full_flits).map(crowded).collect()),
        (&WORD, vec![send(Near, numbered(1), &worded(0x3C))]),
        (&NEGOTIATION, vec![send(Near, numbered(1), &worded(0x120))]),
        (&CONTAINMENT, vec![contained, payload(2)]),
    ];
    streams.into_iter().map(|(rule, stream)| NegativeVector::new(rule, stream)).chain([own]).collect()
}
