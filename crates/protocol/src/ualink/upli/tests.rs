use arbitrary_int::prelude::*;
use flitwise_base::support::Rng;
use flitwise_base::transaction::{self, Access, Op, Operator, Sideband, Status};
use flitwise_base::units::Time;

use super::*;
use crate::EgressQueues;
use crate::ualink::credits::{Amount, Credits};

fn access(op: Op, address: u64, len: u16) -> transaction::Request {
    let access = Access { vc: 2, ..Access::new(op, 3, 1023, 2047, address, len) };
    transaction::Request { access, data: None, sideband: Sideband::BLANK }
}

fn mapped(op: Op, address: u64, len: u16) -> (Request, Transfer) {
    let transfer = Transfer::from_access(access(op, address, len));
    let Header::Request(request) = transfer.header() else { panic!("not a request") };
    (request, transfer)
}

fn request(command: Command, address: u64, len: u8, attr: u8, beats: u8) -> Request {
    let request = Request::default().with_cmd(u6::new(command.0)).with_addr(u55::new(address >> 2));
    request.with_len(u6::new(len)).with_attr(attr).with_num_beats(u2::new(beats - 1))
}

/// The examples are those of Figures 2-12 to 2-16.
#[test]
fn reads_match_the_worked_examples() {
    let examples = [
        (0, 16, 0, 3, 0xFF, 1),
        (56, 16, 56, 3, 0xFF, 2),
        (54, 1, 52, 0, 0x04, 1),
        (57, 6, 56, 1, 0x7E, 1),
        (62, 4, 60, 1, 0x3C, 2),
    ];
    for (first, bytes, address, len, attr, beats) in examples {
        let (request, _) = mapped(Op::Read, first, bytes);
        assert_eq!((request.cmd().value(), request.address(), request.len().value()), (0x03, address, len));
        assert_eq!((request.attr(), request.beats_spanned(), request.num_beats().value()), (attr, beats, 0));
    }
}

/// The examples are those of Figures 2-17 and 2-20, and a write that crosses a beat.
#[test]
fn writes_match_the_worked_examples() {
    let examples =
        [(0, 16, 0x28, 3, [0xFFFF, 0]), (0, 128, 0x29, 31, [u64::MAX; 2]), (62, 5, 0x28, 1, [0xC000 << 48, 0x7])];
    for (address, bytes, command, len, enables) in examples {
        let (request, transfer) = mapped(Op::Write, address, bytes);
        assert_eq!((request.cmd().value(), request.len().value()), (command, len));
        assert_eq!(transfer.enables(), [enables[0], enables[1], 0, 0]);
    }
}

#[test]
fn the_size_and_alignment_rules_pass_the_examples_and_catch_the_rest() {
    use Command as C;
    let size_32 = 0x00;
    let size_64 = 0x04;
    // These are Figures 2-18, 2-19 and 2-21 to 2-24, and an atomic with two operands at the end of a region.
    let legal = [
        (C::WRITE, 0, 15, 0, 1),
        (C::WRITE, 56, 2, 0, 2),
        (C::ATOMIC_R, 16, 9, size_64, 1),
        (C::ATOMIC_R, 0, 10, size_32, 1),
        (C::ATOMIC_R, 32, 15, size_64, 1),
        (C::ATOMIC_NR, 0, 15, size_32, 1),
        (C::ATOMIC_R, 224, 15, size_64, 1),
    ];
    for (command, address, len, attr, beats) in legal {
        assert_eq!(request(command, address, len, attr, beats).check(), Ok(()));
    }
    let illegal = [
        (C::READ, 252, 1, 0xFF, 1, "256 B block"),
        (C::WRITE, 64, 63, 0, 4, "256 B block"),
        (C::WRITE_FULL, 32, 15, 0, 2, "whole aligned beats"),
        (C::WRITE, 60, 1, 0, 1, "beats must match"),
        (C::ATOMIC_R, 4, 1, size_64, 1, "aligned elements"),
        (C::ATOMIC_R, 48, 7, size_64, 1, "one beat"),
    ];
    for (command, address, len, attr, beats, rule) in illegal {
        assert!(request(command, address, len, attr, beats).check().unwrap_err().text.contains(rule));
    }
}

#[test]
fn exactly_the_reserved_commands_are_refused() {
    let reserved = [0x00..=0x02, 0x04..=0x07, 0x10..=0x27, 0x2B..=0x2B, 0x31..=0x31, 0x33..=0x3B];
    for code in 0..64 {
        assert_eq!(Command(code).check().is_err(), reserved.iter().any(|range| range.contains(&code)), "{code:#x}");
    }
}

#[test]
fn any_access_in_a_region_reaches_the_completer_unchanged() {
    let mut rng = Rng::new(5, &[]);
    for _ in 0..5000 {
        let op = [Op::Read, Op::Write, Op::Atomic, Op::AtomicNoReturn][rng.below(4) as usize];
        let offset = rng.below(256);
        let element = 1 << rng.below(7);
        let (offset, len) = match op {
            Op::Read | Op::Write => (offset, 1 + rng.below(256 - offset)),
            _ => (offset / element * element, element),
        };
        let mut sent = access(op, rng.below(1 << 49) * 256 + offset, len as u16);
        sent.data = (op.sends_data() && rng.below(2) == 0).then(|| (0..len).map(|_| rng.below(256) as u8).collect());
        let transfer = Transfer::from_access(sent.clone());
        let Header::Request(header) = transfer.header() else { panic!("not a request") };
        assert_eq!(transfer.into_request(header), Ok(sent));
    }
}

#[test]
fn what_memory_cannot_do_is_answered_with_a_status_on_the_right_channel() {
    let answer = |request: Request, change: fn(&mut Transfer)| {
        let mut transfer = Transfer::from_request(request, Sideband::BLANK);
        change(&mut transfer);
        let status = transfer.into_request(request).unwrap_err();
        let response = request.with_tag(u11::new(9)).with_source(u10::new(3)).answer(status as u8);
        assert_eq!(
            (response.tag().value(), response.destination().value(), response.status().value()),
            (9, 3, status as u8)
        );
        (status, response.read())
    };
    let write = request(Command::WRITE, 0, 15, 0, 1);
    let message = request(Command::WRITE_MESSAGE, 0, 0, 0, 1);
    assert_eq!(answer(message, |_| {}), (Status::Okay, false));
    assert_eq!(answer(message.with_metadata(0xF0), |_| {}), (Status::TargetAbort, false));
    assert_eq!(answer(request(Command(0x08), 0, 0, 0, 1), |_| {}), (Status::TargetAbort, true));
    assert_eq!(answer(request(Command::ATOMIC_R, 0, 1, 0xF4, 1), |_| {}), (Status::TargetAbort, true));
    assert_eq!(answer(write, |transfer| transfer.set_enables([0; 4])), (Status::Okay, false));
    assert_eq!(
        answer(request(Command::ATOMIC_NR, 0, 15, 0, 1), |transfer| transfer.set_enables([0xF0F, 0, 0, 0])),
        (Status::TargetAbort, false)
    );
    assert_eq!(answer(write, |transfer| transfer.shape.set_poison(1)), (Status::TargetAbort, false));
}

#[test]
fn a_masked_write_has_the_enables_of_figure_2_19() {
    let mask = [1, 0, 1, 0, 1, 1, 1, 0, 0, 0, 1, 1].map(|enabled| enabled * 0xFF);
    let access = Access { operator: Operator::Masked, ..Access::new(Op::Write, 0, 1, 0, 56, 12) };
    let sent = transaction::Request { access, data: Some([[7; 12], mask].concat().into()), sideband: Sideband::BLANK };
    let transfer = Transfer::from_access(sent.clone());
    let Header::Request(request) = transfer.header() else { panic!() };
    assert_eq!((request.len().value(), transfer.enables()), (2, [0x7500_0000_0000_0000, 0xC, 0, 0]));
    assert_eq!(transfer.into_request(request), Ok(sent));
}

#[test]
fn a_compare_and_swap_has_an_operand_in_each_half_of_its_beat_as_in_figure_2_23() {
    let access = Access { operator: Operator::CompareSwap, ..Access::new(Op::Atomic, 0, 1, 0, 48, 8) };
    let sent = transaction::Request { access, data: Some([[1; 8], [2; 8]].concat().into()), sideband: Sideband::BLANK };
    let mut transfer = Transfer::from_access(sent.clone());
    let Header::Request(request) = transfer.header() else { panic!() };
    assert_eq!((request.address(), request.len().value(), request.check()), (32, 15, Ok(())));
    assert_eq!(transfer.enables(), [0x00FF_0000_00FF_0000, 0, 0, 0]);
    assert_eq!([16, 48].map(|byte| transfer.beats_mut().bytes[byte]), [1, 2]);
    assert_eq!(transfer.into_request(request), Ok(sent));
}

#[test]
fn a_request_crosses_only_with_credits_for_all_its_beats_and_blocks_no_response() {
    let mut channels = Channels::new(Credits::split(Amount::new(8, 6), 1, 0));
    for _ in 0..2 {
        channels.push(0, mapped(Op::Write, 0, 256).1);
    }
    channels.push(WRITE_RESPONSES, Transfer::from_response(Response::default(), Sideband::BLANK));
    channels.spend_credits();
    channels.pop(0, Time::ZERO);
    assert_eq!(channels.waiting(), 1 << WRITE_RESPONSES);
    channels.spend_credits();
    assert_eq!(channels.waiting(), 1 << WRITE_RESPONSES | 1);
}
