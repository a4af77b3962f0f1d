//! Streams at the boundaries of the protocol rules. The tests build them by hand from the specified layouts.

use flitwise::verify::Side::{Far, Near};
use flitwise::verify::{Monitor, Setup, Side, Start, seal};

use crate::scenario;

/// A flit or a frame, with the side that sent it.
type Sent = (Side, Vec<u8>);

/// Returns the ids of the rules that a stream violates, in order.
fn violated_rules(layer: &str, settings: &str, start: Start, stream: &[Sent]) -> Vec<&'static str> {
    let mut monitor = Monitor::new(layer, &Setup::default().scenario(scenario(settings)).start(start)).unwrap();
    let mut rules = Vec::new();
    for (side, bytes) in stream {
        rules.extend(monitor.observe(*side, bytes, 0).unwrap().violations().iter().map(|violation| violation.rule));
    }
    rules
}

const NEW: u32 = 0;
const REPLAYED: u32 = 1;
const ACK: u32 = 2;
const REQUEST: u32 = 3;

/// Builds a DL flit. The near end sends payload flits that each hold a TL NOP, and the far end sends DL NOPs.
fn dl(op: u32, number: u32) -> Sent {
    let mut flit = vec![0; 640];
    let has_payload = op < ACK;
    let header = op << 21 | if has_payload { 1 << 20 | number << 8 } else { (number << 3 | 7) << 8 };
    flit[624..627].copy_from_slice(&header.to_le_bytes()[..3]);
    flit[67] = u8::from(has_payload) << 4;
    seal("ualink-dl", &mut flit).unwrap();
    (if has_payload { Near } else { Far }, flit)
}

#[test]
fn feedback_and_replays_must_keep_to_the_flits_that_the_sender_holds() {
    let after_three = |more: &[(u32, u32)]| {
        let first = [(NEW, 1), (ACK, 511), (NEW, 2), (NEW, 3)];
        let stream = Vec::from_iter(first.iter().chain(more).map(|&(op, number)| dl(op, number)));
        violated_rules("ualink-dl", "", Start::Reset, &stream)
    };
    assert_eq!(after_three(&[(ACK, 300)]), ["dl.ack"]);
    assert_eq!(after_three(&[(ACK, 3), (ACK, 2)]), ["dl.ack"]);
    assert_eq!(after_three(&[(REQUEST, 400), (REPLAYED, 400)])[..2], ["dl.ack", "dl.sequence"]);
    assert_eq!(after_three(&[(REQUEST, 3), (REPLAYED, 3), (ACK, 3), (REPLAYED, 3)]), ["dl.replay-unasked"]);
    assert!(after_three(&[(ACK, 1), (REQUEST, 2), (REPLAYED, 2), (NEW, 3), (ACK, 3)]).is_empty());
    assert!(
        violated_rules("ualink-dl", "", Start::MidStream, &[dl(REPLAYED, 4), dl(ACK, 9), dl(REPLAYED, 5)]).is_empty()
    );
}

/// Builds a control half-flit with one field, followed by whole beats of zeros whose last half is swapped.
fn tl(side: Side, field: u128, beats: usize) -> Vec<Sent> {
    let first = [&field.to_le_bytes()[..], &[0; 48]].concat();
    [first].into_iter().chain(vec![vec![0; 64]; beats]).map(|flit| (side, flit)).collect()
}

fn read(address: u128, words: u128) -> Vec<Sent> {
    tl(Near, 1 << 124 | 3 << 118 | 1 << 102 | 0xFF << 94 | (words - 1) << 88 | address >> 2 << 25 | 1 << 15 | 2 << 5, 0)
}

#[test]
fn a_read_is_answered_in_one_form_and_with_one_status() {
    let answer = |offset: u128, beats: u128, status: u128, last: u128| {
        let field = 2 << 60 | 1 << 46 | (beats - 1) << 44 | offset << 42 | status << 38 | 1 << 37 | last << 36;
        tl(Far, field | 2 << 26 | 1 << 16, beats as usize)
    };
    let check = |stream: &[Vec<Sent>]| violated_rules("ualink-tl", "", Start::Auto, &stream.concat());
    assert!(check(&[read(0, 32), answer(1, 1, 2, 0), answer(0, 1, 2, 1)]).is_empty());
    assert_eq!(check(&[read(0, 32), answer(0, 1, 0, 0), answer(1, 1, 2, 1)]), ["upli.response"]);
    assert_eq!(check(&[read(0, 48), answer(2, 1, 0, 0), answer(0, 2, 0, 1)]), ["upli.response"]);
}

#[test]
fn an_encrypted_address_breaks_no_rule() {
    assert_eq!(violated_rules("ualink-tl", "", Start::Auto, &read(0x1A4, 64)), ["upli.region"]);
    assert!(violated_rules("ualink-tl", "ualink.security=encryption", Start::Auto, &read(0x1A4, 64)).is_empty());
}

#[test]
fn on_ethernet_a_sequence_number_that_was_never_sent_is_not_taken_for_a_duplicate() {
    let bytes =
        |hex: &str| Vec::from_iter((0..hex.len() / 2).map(|at| u8::from_str_radix(&hex[2 * at..][..2], 16).unwrap()));
    let frame = |preamble: &str, body: &str| {
        let mut frame = bytes(&format!("{preamble}{body:0<128}"));
        seal("sue", &mut frame).unwrap();
        (Near, frame)
    };
    let check = |stream: &[Sent]| violated_rules("sue", "", Start::Reset, stream);
    let psn_0 = "02800000000200000000000188b52001000000000000100002ff00000007000000000000100083d760d2";
    let psn_9000 = "02800000000200000000000188b52001900000000000100002ff000000000000000000001000c4b11b50";
    assert!(check(&[frame("fb070000555555d5", psn_0)]).is_empty());
    assert_eq!(check(&[frame("", psn_9000)]), ["transport.sequence"]);
    assert_eq!(check(&[frame("fb970000555555d5", psn_0)]), ["llr.sequence"]);
    assert_eq!(check(&[frame("fb070000555555d5", psn_0), (Far, bytes("5c01900006000000"))]), ["llr.ack"]);
    // This frame is a CC_Update to the link partner's own address.
    assert!(check(&[frame("", "0200000000020200000000018808fffefa7acb01")]).is_empty());
}
