use super::replay::Replay;
use super::*;
use crate::exhaustive::explore;
use crate::ualink::dl::Replay as _;
use crate::ualink::dl::model::{Exploration, Link, config};
use crate::ualink::dl::tests::{CONFIG, every_flit_arrives_once};

fn header(payload: bool, prior_payload: bool, command: Command, seq: u16) -> Header {
    Header { payload, prior_payload, command, seq: Seq(seq) }
}

#[test]
fn a_flit_has_its_parts_where_pcie_puts_them_and_one_wrong_byte_does_no_harm() {
    let mut flit = Flit { segment_headers: [0x91, 0x10, 0, 0, 0], ..Flit::NOP };
    flit.payload[..236].copy_from_slice(&std::array::from_fn::<u8, 236, _>(|position| position as u8));
    let sent = header(true, true, Command::Nak, 0x2A5);
    let mut bytes = Flit256::emit(&flit, sent);
    assert_eq!((bytes.len(), &bytes[234..242]), (256, &[234, 235, 0b0110_1010, 0xA5, 0x91, 0x10, 0, 0][..]));
    bytes[236] ^= 0xFF;
    assert_eq!(Flit256::parse(&bytes), Some((sent, Box::new(flit))));
    bytes[236] ^= 0xFF;
    // Two wrong bytes in one FEC group are too many.
    bytes[77] = 0;
    bytes[80] = 0;
    assert_eq!(Flit256::parse(&bytes), None);
}

#[test]
fn only_the_loss_of_a_single_nop_needs_no_replay() {
    for (lost, prior_payload, accepted) in [(1, false, true), (1, true, false), (2, false, false)] {
        let mut end = Replay::<u32>::new(CONFIG);
        assert!(end.receive(Some(header(true, false, Command::Ack, 1023))));
        for _ in 0..lost {
            end.receive(None);
        }
        assert_eq!(end.receive(Some(header(true, prior_payload, Command::Ack, 1023))), accepted);
        let answer =
            if accepted { header(false, false, Command::Ack, 2) } else { header(false, false, Command::Nak, 1) };
        assert_eq!(end.transmit(0, None).0, answer);
    }
}

#[test]
fn no_placement_of_a_few_faults_loses_duplicates_or_deadlocks() {
    let short = Exploration { delay: 1, warm_up: 1020, flits: 6, faults: 4 };
    assert!(explore(Link::<Replay<u16>>::new(config(3, 8, true), short)).unwrap() > 10_000);
    let long = Exploration { delay: 8, warm_up: 0, flits: 11, faults: 2 };
    assert!(explore(Link::<Replay<u16>>::new(config(9, 13, true), long)).unwrap() > 10_000);
}

#[test]
fn through_heavy_loss_and_many_wraps_every_flit_arrives_once() {
    every_flit_arrives_once::<Replay<u32>>(header(false, false, Command::Ack, 1023));
}
