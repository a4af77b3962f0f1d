//! Tests of the shared Ethernet parts, and helpers for the tests of the dialects.

use std::sync::Arc;

use flitwise_base::support::Rng;
use flitwise_base::transaction::{Access, Op, Request, Response, Sideband, Status as Outcome};
use flitwise_base::units::{Picos, Time};

use super::control::{MacControl, OrderedSet};
use super::frame::{Fcs, check, preamble, seq_in};
use super::llr::Status;
use super::packing::Backlog;
use super::switch_port::Marking;
use super::*;

/// Parses bytes that are written in hex, with spaces between.
pub fn hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

/// Makes an access from accelerator 1 to address 0x1000 of accelerator 2, with tag 7.
pub fn access(op: Op, len: u16) -> Access {
    Access::new(op, 1, 2, 7, 0x1000, len)
}

pub fn command(access: Access, heads: HeaderSizes) -> Command {
    let data = access.op.sends_data().then(|| vec![0xA5; access.len.into()].into());
    Command::of_request(Request { access, data, sideband: Sideband::BLANK }, heads)
}

pub fn random_command(rng: &mut Rng, ops: &[Op], response: bool, heads: HeaderSizes) -> Command {
    let access = access(ops[rng.below(ops.len() as u64) as usize], 1 + rng.below(256) as u16);
    let data = access.op.returns_data().then(|| vec![3; access.len.into()].into());
    if response {
        Command::of_response(
            &access,
            Response { tag: 9, status: Outcome::Okay, data, sideband: Sideband::BLANK },
            heads,
        )
    } else {
        command(access, heads)
    }
}

/// Makes the first message that accelerator 1 sends on a VC.
pub fn message(reliable: bool, vc: u8, commands: impl IntoIterator<Item = Command>) -> Message<Command> {
    let mut pdu = Pdu::default();
    for command in commands {
        pdu.push(command);
    }
    Message {
        rh: reliable.then(|| ReliabilityHeader::of(1, 0, vc, 0, None)),
        pdu: (pdu.size > 0).then(|| Arc::new(pdu)),
    }
}

pub fn class_of<F>(packet: &Packet<F>) -> Option<u8> {
    if let Packet::Frame { content: packet::Content::Data(frame), .. } = packet {
        Some(frame.route.class)
    } else {
        None
    }
}

const HEADS: HeaderSizes = HeaderSizes { command: 16, response: 16 };

#[test]
fn the_reliability_header_matches_the_vector() {
    let rh = ReliabilityHeader::of(0x155, 0x1234, 2, 0x2AA, Some(Feedback::Nack(0xABCD)));
    let bytes = [0x11, 0x55, 0x12, 0x34, 0x82, 0xAA, 0xAB, 0xCD];
    assert_eq!(rh.emit(), bytes);
    assert_eq!(ReliabilityHeader::parse(bytes).ok(), Some(rh));
    assert_eq!(ReliabilityHeader::parse([0x31, 0x55, 0, 0, 0, 0, 0, 0]).ok(), None);
}

fn backlog(wait: u64, round_robin: bool) -> Backlog<Command> {
    Backlog::new(packing::Config { limit: 4096, packing: true, wait: Picos(wait), round_robin })
}

#[test]
fn commands_are_packed_by_destination_and_vc_up_to_the_limit() {
    let mut backlog = backlog(0, false);
    for index in 0..40 {
        backlog.push(Time::ZERO, index % 2, 0, command(access(Op::Write, 256), HEADS));
    }
    backlog.push(Time::ZERO, 0, 1, command(access(Op::Read, 256), HEADS));
    let mut pop = |destination, vc| backlog.pop(Time::ZERO, destination, vc).map(|pdu| pdu.records.len());
    assert_eq!([pop(0, 0), pop(1, 0), pop(0, 1), pop(0, 0), pop(0, 0)], [Some(15), Some(15), Some(1), Some(5), None]);
    assert_eq!(backlog.bytes[..2], [5 * 272, 0]);
}

#[test]
fn a_pdu_waits_until_its_time_is_up_or_it_is_full() {
    let mut backlog = backlog(100, false);
    let is_ready = |backlog: &Backlog<Command>, now| backlog.peek(Time(now), 0, 0).is_some();
    for _ in 0..14 {
        backlog.push(Time(5), 0, 0, command(access(Op::Write, 256), HEADS));
        assert!(!is_ready(&backlog, 104));
        assert!(is_ready(&backlog, 105));
    }
    assert_eq!(backlog.next_deadline(), Time(105));

    // The fifteenth command fills the PDU.
    backlog.push(Time(5), 0, 0, command(access(Op::Write, 256), HEADS));
    assert!(is_ready(&backlog, 5));
}

#[test]
fn in_round_robin_a_destination_that_has_been_served_goes_to_the_back() {
    for round_robin in [false, true] {
        let mut backlog = backlog(0, round_robin);
        for index in 0..31 {
            backlog.push(Time::ZERO, index / 30, 0, command(access(Op::Write, 256), HEADS));
        }
        backlog.pop(Time::ZERO, 0, 0);
        let priority = |destination| backlog.peek(Time::ZERO, destination, 0).unwrap().priority;
        assert_eq!(priority(1) < priority(0), round_robin);
    }
}

#[test]
fn marking_rises_to_its_probability_and_then_takes_every_frame() {
    let marking = Marking { min: 100, max: 400, probability: 0.2 };
    let per_mille = |depth| (0..1000).filter(|draw| marking.marks(depth, draw * 4_294_967 + 2_000_000)).count();
    assert_eq!([0, 100, 250, 400, 401].map(per_mille), [0, 0, 100, 200, 1000]);
}

#[test]
fn ordered_sets_and_preambles_match_the_vectors() {
    let vectors = [
        (OrderedSet::Ack(0x12345), [0x5C, 0x01, 0x12, 0x34, 0x56, 0x00, 0x00, 0x00]),
        (OrderedSet::Nack(0x12345), [0x5C, 0x02, 0x12, 0x34, 0x56, 0x00, 0x00, 0x00]),
        (OrderedSet::Init(1), [0x5C, 0x03, 0x00, 0x00, 0x16, 0x00, 0x00, 0x00]),
        (OrderedSet::InitEcho(1), [0x5C, 0x04, 0x00, 0x00, 0x16, 0x00, 0x00, 0x00]),
        (OrderedSet::CreditsFreed([(1, 0x1234), (2, 0x7FFF)]), [0x5C, 0x10, 0x09, 0x23, 0x46, 0x17, 0xFF, 0xF0]),
    ];
    for (set, bytes) in vectors {
        assert_eq!(set.emit(), bytes);
        assert_eq!(OrderedSet::parse(bytes), Some(set));
    }
    assert_eq!(preamble(Some(0x12345)), [0xFB, 0x17, 0x23, 0x45, 0x55, 0x55, 0x55, 0xD5]);
    assert_eq!([Some(0x12345), None].map(|seq| seq_in(preamble(seq))), [Some(0x12345), None]);
}

#[test]
fn control_frames_match_the_vectors() {
    let mut counts = Box::new([0; 16]);
    counts[..2].copy_from_slice(&[0x12345, 0xABCDE]);
    let vectors: [(_, usize, &[u8], _); 2] = [
        (MacControl::CreditsConsumed(counts), 20, &[0x12, 0x34, 0x5A, 0xBC, 0xDE], [0x38, 0x87, 0x1B, 0x26]),
        (
            MacControl::Pause { enabled: 1 << 3, quanta: [0, 0, 0, 0xFFFF, 0, 0, 0, 0] },
            16,
            &[0x00, 0x08],
            [0xB0, 0xB2, 0x29, 0xC3],
        ),
    ];
    for (control, offset, part, fcs) in vectors {
        let mut frame = control.emit();
        assert!(frame[offset..].starts_with(part) && frame[60..] == fcs, "{frame:02X?}");
        assert_eq!(MacControl::parse(&frame), Some(control));
        assert_eq!(check(&frame), Fcs::Good);
        for byte in &mut frame[60..] {
            *byte = !*byte;
        }
        assert_eq!(check(&frame), Fcs::Poisoned);
        frame[30] ^= 1;
        assert_eq!(check(&frame), Fcs::Bad);
    }
}

fn llr_pair() -> (llr::Sender<u32>, llr::Receiver) {
    let config = llr::Config { outstanding: 1000, replay_timer: Picos(100), data_age: Picos(10_000), replay_limit: 3 };
    let mut sender = llr::Sender::new(config);
    let mut receiver = llr::Receiver::default();
    assert!(!sender.has_room() && !receiver.receive(0, Fcs::Good));
    receiver.on_init(sender.initialising().unwrap());
    sender.on_echo(0);
    (sender, receiver)
}

#[test]
fn a_lost_frame_is_nacked_once_and_resent_with_those_after_it() {
    let (mut sender, mut receiver) = llr_pair();
    let now = Time::ZERO;
    for frame in 0..12 {
        let seq = sender.send(now, frame, 64);
        // Frame 10 is lost.
        if frame != 10 {
            assert_eq!(receiver.receive(seq, Fcs::Good), frame < 10);
        }
    }
    assert_eq!((receiver.status, receiver.last_received()), (Status::SendNack, 9));
    receiver.status = Status::NackSent;
    sender.on_feedback(now, 9, true);
    assert!(!sender.has_room());
    assert_eq!([(); 3].map(|()| sender.resend(now)), [Some((10, 10)), Some((11, 11)), None]);

    assert!(!receiver.receive(11, Fcs::Good) && receiver.status == Status::NackSent);
    assert!(receiver.receive(10, Fcs::Poisoned) && receiver.receive(11, Fcs::Good));
    assert!(!receiver.receive(10, Fcs::Good) && receiver.status == Status::SendAcks);
    sender.on_feedback(now, 12, false);
    assert_eq!(sender.outstanding(), 2);
    sender.on_feedback(now, 11, false);
    assert_eq!((sender.outstanding(), sender.next_deadline()), (0, Time::NEVER));
}

#[test]
fn silence_brings_three_replays_and_then_a_flush() {
    let (mut sender, _) = llr_pair();
    sender.send(Time::ZERO, 7, 1000);
    assert!(!sender.has_room());
    for due in [100, 200, 300] {
        assert_eq!(sender.next_deadline(), Time(due));
        sender.on_timeout(Time(due));
        assert_eq!(sender.resend(Time(due)), Some((0, 7)));
    }
    sender.on_timeout(Time(400));
    assert_eq!((sender.flushed_frames, sender.initialising()), (1, Some(1)));
}

#[test]
fn llr_numbers_wrap_at_twenty_bits() {
    let (mut sender, mut receiver) = llr_pair();
    for frame in 0..(1 << 20) + 10 {
        let seq = sender.send(Time::ZERO, frame, 64);
        assert!(seq == frame % (1 << 20) && receiver.receive(seq, Fcs::Good));
        if frame % 3 == 0 {
            sender.on_feedback(Time::ZERO, receiver.last_received(), false);
        }
        assert!(sender.outstanding() < 3);
    }
}

#[test]
fn cbfc_counts_wrap_and_a_consumed_update_heals_lost_frames() {
    let grant = cbfc::Grant { credit_size: 128, limits: [9; 8] };
    let mut sender = cbfc::Sender::new(grant);
    let mut receiver = cbfc::Receiver::new(grant);
    assert_eq!(grant.cost(302), 3);
    // 0x7FFE is a multiple of three, so the freed count wraps from 0x7FFE to 0x0001.
    for frame in 1..400_000u32 {
        assert!(sender.charge(1, 302) && sender.in_use[1] == 3);
        let cost = receiver.admit(1, 302).unwrap();
        receiver.free(1, cost);
        let freed = (3 * frame % 0x8000) as u16;
        assert_eq!(receiver.report(), [(1, freed); 2]);
        assert!(sender.on_freed(1, freed) && sender.in_use[1] == 0);
    }

    assert_eq!([(); 4].map(|()| sender.charge(1, 302)), [true, true, true, false]);
    assert!(receiver.on_consumed(&sender.consumed()));
    assert!(sender.on_freed(1, receiver.report()[0].1) && sender.in_use[1] == 0);
    assert_eq!([(); 4].map(|()| receiver.admit(2, 302)), [Some(3), Some(3), Some(3), None]);
    assert!(!receiver.on_consumed(&sender.consumed()));
}

#[test]
fn pfc_pauses_above_xoff_refreshes_and_resumes_at_xon() {
    let byte_time = Picos(10);
    let mut receiver = pfc::Receiver::new([pfc::Thresholds { capacity: 400, xoff: 200, xon: 100 }; 8], byte_time);
    let reaction = Picos::from_nanos(50);
    let mut sender = pfc::Sender::new(byte_time, reaction);
    let mut send_pause = |receiver: &mut pfc::Receiver, now: Time| {
        let MacControl::Pause { enabled, quanta } = receiver.pause_frame(now) else { panic!("not a pause") };
        sender.on_pause(now, enabled, quanta);
        sender.update(now + reaction);
        (sender.paused, sender.changes_at)
    };
    for _ in 0..2 {
        assert!(receiver.admit(3, 100).is_some());
        assert_eq!(receiver.due(), Time::NEVER);
    }
    for _ in 0..2 {
        assert!(receiver.admit(3, 100).is_some());
        assert_eq!(receiver.due(), Time::ZERO);
    }
    assert_eq!(receiver.admit(3, 100), None);
    // 0xFFFF quanta last 41.9 µs at 800G.
    assert_eq!(send_pause(&mut receiver, Time::ZERO), (1 << 3, Time(41_942_400) + reaction));
    receiver.free(3, 200);
    assert_eq!(receiver.due(), Time(41_942_400 / 2));
    receiver.free(3, 100);
    assert_eq!(receiver.due(), Time::ZERO);
    assert_eq!(send_pause(&mut receiver, Time(1_000_000)), (0, Time::NEVER));
}

#[test]
fn the_scheduler_shares_by_weight_below_the_priority_classes() {
    let mut scheduler = Scheduler::new([3, 1, 2, 1, 0, 0, 0, 0]);
    let mut next = |ready| {
        let class = scheduler.choose(ready);
        scheduler.served(class);
        class
    };
    assert_eq!([0b111; 8].map(&mut next), [0, 0, 0, 1, 2, 2, 0, 0]);
    assert_eq!([0b1_0011, 0b11_0011, 0b11, 0b11, 0b10].map(&mut next), [4, 5, 0, 1, 1]);
}

#[test]
fn go_back_n_delivers_once_and_in_order_through_loss_and_wrap() {
    let mut rng = Rng::new(9, &[]);
    let mut sender = Sender::default();
    let mut receiver = Receiver::default();
    let mut sent = 0u32;
    let mut delivered = 0;
    let mut nacks = 0;
    while delivered < 150_000 {
        for _ in 0..rng.below(12) {
            let (psn, pdu) = match sender.resend().map(|(psn, &pdu)| (psn, pdu)) {
                Some(again) => {
                    sender.resent();
                    again
                }
                None if sender.fits(100, 2000) => {
                    let pdu = sent;
                    sent += 1;
                    (sender.send(pdu, 100), pdu)
                }
                None => break,
            };
            if rng.below(30) > 0 && receiver.receive(psn, false) {
                assert_eq!(pdu, delivered);
                delivered += 1;
            }
        }
        match receiver.pending_feedback.take().filter(|_| rng.below(10) > 0) {
            Some(feedback) => {
                sender.on_feedback(feedback);
                nacks += u32::from(matches!(feedback, Feedback::Nack(_)));
            }
            None if rng.below(4) == 0 => sender.go_back(),
            None => {}
        }
        assert!(sender.in_flight() <= 20);
    }
    assert!(nacks > 1000);
}
