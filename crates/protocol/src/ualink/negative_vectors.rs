//! Negative test vectors: for each rule, a short stream that breaks that rule and no other.

use arbitrary_int::prelude::*;

use super::credits::{Account, Amount};
use super::dl::{Flit, Format, HeaderFields, Seq};
use super::rules::*;
use super::tl::{
    CREDITS_RELEASED, CompressedRequest, CompressedResponse, Control, Field, FlowControl, HalfBytes, NOP_MESSAGE,
    POISON,
};
use super::upli::{Command, Request};
use crate::Rule;
use crate::monitor::Side::{self, Far, Near};
use crate::monitor::{NegativeVector, SentUnit};

/// A half-flit and its message bit.
#[derive(Clone, Copy)]
struct Half {
    bytes: HalfBytes,
    is_message: bool,
}

const ZEROS: Half = Half { bytes: [0; 32], is_message: false };
const DATA: Half = Half { bytes: [0xA5; 32], is_message: false };

/// Returns a half-flit that starts with `bytes` and is padded with zeros.
fn padded(bytes: &[u8]) -> Half {
    let mut half = ZEROS;
    half.bytes[..bytes.len()].copy_from_slice(bytes);
    half
}

fn message(message_type: u8) -> Half {
    Half { is_message: true, ..padded(&[message_type]) }
}

/// Returns a control half-flit with `fields` packed from sector 0 up.
fn control(fields: &[Field]) -> Half {
    let mut control = Control::default();
    let mut next = 0usize;
    for &field in fields {
        let sector = next.next_multiple_of(field.sectors());
        control.place(sector, field);
        next = sector + field.sectors();
    }
    padded(&control.0)
}

/// Returns a control half-flit that is all zeros but for the FTYPE of one sector.
fn only_ftype(sector: usize, ftype: u8) -> Half {
    let mut half = ZEROS;
    half.bytes[4 * sector + 3] = ftype << 4;
    half
}

fn flit(side: Side, lower: Half, upper: Half) -> SentUnit {
    let message_bits = u8::from(lower.is_message) | u8::from(upper.is_message) << 1;
    SentUnit { side, bytes: [lower.bytes, upper.bytes].concat(), message_bits }
}

fn pool_credits(response: bool, commands: u32, beats: u32) -> Field {
    Field::FlowControl(FlowControl::default().with(Account::new(response, true, 0), Amount::new(commands, beats)))
}

/// Returns a request from accelerator 1 to accelerator 2, paid for with a pool credit.
fn request(command: Command, address: u64, size: u8, tag: u16) -> Request {
    Request::default()
        .with_cmd(u6::new(command.0))
        .with_tag(u11::new(tag))
        .with_pool(true)
        .with_source(u10::new(1))
        .with_destination(u10::new(2))
        .with_addr(u55::new(address >> 2))
        .with_len(u6::new(size / 4 - 1))
        .with_attr(if command == Command::READ { 0xFF } else { 0 })
}

/// Returns the two flits with which `side` grants its buffers and ends its initial credit release.
fn credit_release(side: Side) -> [SentUnit; 2] {
    [
        flit(side, control(&[pool_credits(false, 7, 4), pool_credits(true, 7, 4)]), ZEROS),
        flit(side, message(CREDITS_RELEASED), ZEROS),
    ]
}

/// Returns a vector in which `flits` follow a correct start-up of both ends.
fn after_start_up(rule: &'static Rule, flits: &[SentUnit]) -> NegativeVector {
    NegativeVector::new(rule, [&credit_release(Near), &credit_release(Far), flits].concat())
}

/// Returns the vectors for the rules of the TL and of UPLI.
pub fn tl_vectors() -> Vec<NegativeVector> {
    const WITH_AUTH_TAGS: &str = "ualink.security=tags";
    let one_flit = |rule, lower, upper| after_start_up(rule, &[flit(Near, lower, upper)]);
    let only = |request: Request| control(&[Field::Request(request)]);

    let read = |tag| request(Command::READ, 0x1000, 64, tag);
    let cache_load = Field::Request(read(0).with_cload(true));
    let compressed_read = |tag| Field::CompressedRequest(CompressedRequest::of(read(tag), 0));
    let reserved_command = Field::CompressedRequest(CompressedRequest::of(read(1), 0).with_cmd(u3::new(1)));

    let write = request(Command::WRITE_FULL, 0x1000, 64, 0);
    let write_flits = [flit(Near, only(write), DATA), flit(Near, ZEROS, DATA)];
    let write_response = write.answer(0).with_pool(true);
    let compressed_response = Field::CompressedResponse(CompressedResponse::of(write_response));
    let response_flit = |response| flit(Far, control(&[Field::Response(response)]), ZEROS);
    let write_answered_by =
        |rule, response| after_start_up(rule, &[&write_flits[..], &[response_flit(response)]].concat());
    vec![
        one_flit(&FTYPE, only_ftype(7, 6), ZEROS),
        one_flit(&ALIGNMENT, only_ftype(2, 3), ZEROS),
        one_flit(&NOP, ZEROS, DATA),
        NegativeVector::new(&FRAMING, vec![flit(Near, DATA, DATA); 34]),
        one_flit(&COMMAND, only(request(Command(0x01), 0, 4, 0)), ZEROS),
        one_flit(&COMPRESSED_COMMAND, control(&[cache_load, reserved_command]), ZEROS),
        one_flit(&MESSAGE, message(0x7F), ZEROS),
        one_flit(&STRAY_POISON, message(POISON), ZEROS),
        after_start_up(&HALF_POISON, &[write_flits[0].clone(), flit(Near, ZEROS, message(POISON))]),
        after_start_up(
            &TAG_ROOM,
            &[
                flit(Near, only(request(Command::WRITE, 0, 4, 0)), ZEROS),
                flit(Near, DATA, DATA),
                flit(Near, control(&[compressed_response]), ZEROS),
            ],
        )
        .with_settings(WITH_AUTH_TAGS),
        one_flit(&TAG_DISPLACED, only(read(0)), message(NOP_MESSAGE)).with_settings(WITH_AUTH_TAGS),
        one_flit(&TAG_UNUSED, only(read(0)), DATA).with_settings(WITH_AUTH_TAGS),
        one_flit(&CACHE, control(&[compressed_read(0)]), ZEROS),
        after_start_up(
            &RATE,
            &[
                flit(Near, control(&[cache_load, compressed_read(1), compressed_read(2)]), ZEROS),
                flit(Near, control(&[3, 4, 5].map(compressed_read)), ZEROS),
            ],
        ),
        NegativeVector::new(&ACCOUNT_TWICE, vec![flit(Near, control(&[pool_credits(false, 1, 0); 2]), ZEROS)]),
        NegativeVector::new(&START_UP, vec![credit_release(Far)[0].clone(), flit(Near, only(read(0)), ZEROS)]),
        one_flit(&CREDIT, only(read(0).with_pool(false)), ZEROS),
        one_flit(&CREDIT_RETURN, control(&[pool_credits(false, 1, 0)]), ZEROS),
        one_flit(&REGION, only(request(Command::READ, 0x10FC, 8, 0)), ZEROS),
        one_flit(&WRITE_FULL, only(request(Command::WRITE_FULL, 0x1000, 32, 0)), DATA),
        one_flit(&NUM_BEATS, only(write.with_num_beats(u2::new(1))), DATA),
        one_flit(&ATOMIC, only(request(Command::ATOMIC_R, 0x103C, 8, 0)), DATA),
        after_start_up(
            &ENABLES,
            &[flit(Near, only(request(Command::WRITE, 0x1000, 4, 0)), DATA), flit(Near, DATA, padded(&[0x1F]))],
        ),
        write_answered_by(&STATUS, write_response.with_status(u4::new(1))),
        write_answered_by(&RESPONSE_FIELDS, write_response.with_offset(u2::new(1))),
        one_flit(&TAG_IN_USE, control(&[cache_load, compressed_read(0)]), ZEROS),
        after_start_up(&NO_REQUEST, &[response_flit(write_response)]),
        write_answered_by(&MISMATCH, write_response.with_vc(u2::new(1))),
    ]
}

/// Returns the body of a DL flit whose first sector is `word` and whose other sectors are zero.
fn dl_body(segment_headers: [u8; 5], word: u32) -> Flit {
    let mut flit = Flit { segment_headers, ..Flit::NOP };
    flit.payload[..4].copy_from_slice(&word.to_le_bytes());
    flit
}

/// Returns the vectors for the rules of the DL in format `F`. Their payload flits hold only TL NOP flits or message
/// words, so that they break no rule of the TL.
pub fn dl_vectors<F: Format>() -> Vec<NegativeVector> {
    let send = |side, fields, body: &Flit| SentUnit::new(side, F::emit(body, F::header_from(fields)).into_vec());
    let one_tl_flit = dl_body([0x10, 0, 0, 0, 0], 0);
    let one_word = |word| dl_body([1, 0, 0, 0, 0], word);
    let numbered = |number| HeaderFields { payload: true, number: Some(Seq(number)), ..HeaderFields::default() };
    let replayed = |number| HeaderFields { replayed: Some(true), ..numbered(number) };
    let payload = |number| send(Near, numbered(number), &one_tl_flit);

    let far_nop = |fields| send(Far, HeaderFields { low: Some(F::MAX_SEQ as u8 % 8), ..fields }, &Flit::NOP);
    let ack = |seq| far_nop(HeaderFields { ack: Some(Seq(seq)), ..HeaderFields::default() });
    let idle = ack(F::MAX_SEQ);
    let replay_request = far_nop(HeaderFields { request: Some(Seq(1)), ..HeaderFields::default() });

    let first_payload_with = |change: &dyn Fn(&mut [u8])| {
        let mut sent = payload(1);
        change(&mut sent.bytes);
        sent
    };
    let is_200g = F::SEGMENTS.len() == 5;
    let reserved_op = first_payload_with(&|bytes| {
        bytes[if is_200g { 626 } else { 236 }] ^= 0x80;
        F::seal(bytes);
    });
    // A run of full flits builds up a carry of 15 sectors. The last segment then has no room for a second TL flit to
    // start.
    let full = |number| send(Near, numbered(number), &dl_body([0x90; 5], 0));
    let full_flits = if is_200g { 6 } else { 4 };
    let streams = [
        (&CRC, vec![first_payload_with(&|bytes| bytes[F::CRC.start] ^= 1)]),
        (&OP, vec![reserved_op]),
        (&ZERO, vec![payload(0)]),
        (&SEQUENCE, vec![payload(1), payload(3)]),
        (&EXPLICIT, vec![idle.clone(); F::EXPLICIT_EVERY.into()]),
        (&REPLAY_BODY, vec![payload(1), replay_request, send(Near, replayed(1), &one_word(0))]),
        (&REPLAY_UNASKED, vec![payload(1), idle.clone(), send(Near, replayed(1), &one_tl_flit)]),
        (&ACK, vec![payload(1), ack(2)]),
        (&WINDOW, [idle].into_iter().chain((1..=F::MAX_SEQ / 2 + 1).map(payload)).collect()),
        (&SEGMENT, (1..=full_flits).map(full).collect()),
        (&WORD, vec![send(Near, numbered(1), &one_word(0x3C))]),
        (&NEGOTIATION, vec![send(Near, numbered(1), &one_word(0x120))]),
        (&CONTAINMENT, vec![first_payload_with(&F::invert_crc), payload(2)]),
        if is_200g {
            (&REPLAY_OP, vec![send(Near, replayed(1), &one_tl_flit)])
        } else {
            (&FEC, vec![first_payload_with(&|bytes| bytes[F::CRC.end] ^= 1)])
        },
    ];
    streams.into_iter().map(|(rule, stream)| NegativeVector::new(rule, stream)).collect()
}
