use std::collections::VecDeque;

use flitwise_base::support::Rng;
use flitwise_base::units::Time;

use super::flit::FLIT_BYTES;
use super::header::{FlitHeader, Op};
use super::message::{ChannelState, Message, Negotiation};
use super::*;
use crate::ualink::tl::WireFlit;

fn header(op: Op, payload: bool, seq: u16, low: u8) -> FlitHeader {
    FlitHeader { op, payload, seq: Seq(seq), low }
}

#[test]
fn flit_headers_match_the_examples() {
    let examples = [
        (header(Op::Explicit, true, 1, 0), 0x100100),
        (header(Op::ExplicitReplayed, true, 1, 0), 0x300100),
        (header(Op::Explicit, false, 511, 0), 0x01FF00),
        (header(Op::Ack, false, 511, 7), 0x4FFF00),
        (header(Op::ReplayRequest, true, 5, 2), 0x702A00),
    ];
    for (header, bits) in examples {
        assert_eq!((header.emit(), FlitHeader::parse(bits)), (bits, Some(header)));
    }
    assert_eq!(FlitHeader::parse(0x900100), None);
}

/// Packs one DL flit from `words` and the TL flits in `numbers`. Byte j of TL flit k is 64k + j.
fn pack(packer: &mut Packer, words: &[u32], numbers: &mut std::ops::Range<usize>) -> Flit {
    let fill = |train: &mut Train, flits: u32| {
        for _ in 0..flits {
            let Some(k) = numbers.next() else { return false };
            train.push_bytes(&tl_flit(k), 0);
        }
        true
    };
    *packer.pack::<Flit640>(true, words.iter().copied(), fill).unwrap().image.unwrap()
}

fn tl_flit(k: usize) -> [u8; 64] {
    std::array::from_fn(|j| (64 * k + j) as u8)
}

#[test]
fn flits_match_the_crc_vectors() {
    let one = pack(&mut Packer::default(), &[], &mut (0..1));
    let full = pack(&mut Packer::default(), &[0x7A120100], &mut (0..10));
    let vectors = [
        (&Flit::NOP, 0x000000, [0x00; 5], [0xD2, 0xEE, 0x68, 0x5B]),
        (&Flit::NOP, 0x01FF00, [0x00; 5], [0x53, 0xD4, 0x78, 0x64]),
        (&Flit::NOP, 0x4FFF00, [0x00; 5], [0x02, 0x90, 0x3D, 0xEA]),
        (&one, 0x100100, [0x10, 0, 0, 0, 0], [0xCF, 0xA0, 0x05, 0x09]),
        (&full, 0x100100, [0x91, 0x90, 0x90, 0x90, 0x90], [0x1B, 0x2A, 0x8E, 0x10]),
    ];
    for (flit, header, segment_headers, crc) in vectors {
        let bytes = flit.emit(header);
        assert_eq!([67, 195, 323, 451, 579].map(|offset| bytes[offset]), segment_headers);
        assert_eq!(bytes[636..], crc);
        assert_eq!(Flit::parse(&bytes), Some((header, Box::new(flit.clone()))));
    }

    let mut bytes = full.emit(0x100100);
    assert_eq!(bytes[..8], [0x00, 0x01, 0x12, 0x7A, 0x00, 0x01, 0x02, 0x03]);
    assert_eq!(bytes[64..72], [0x78, 0x79, 0x7A, 0x91, 0x3C, 0x3D, 0x3E, 0x3F]);
    assert_eq!(bytes[128..136], [0xB8, 0xB9, 0xBA, 0x7B, 0x7C, 0x7D, 0x7E, 0x7F]);
    assert_eq!(bytes[624..636], [0x00, 0x01, 0x10, 0x6F, 0x64, 0x65, 0x66, 0x67, 0x68, 0x69, 0x6A, 0x6B]);
    for bit in 0..8 * FLIT_BYTES {
        bytes[bit / 8] ^= 1 << (bit % 8);
        assert_eq!(Flit::parse(&bytes), None);
        bytes[bit / 8] ^= 1 << (bit % 8);
    }
}

#[test]
fn sixteen_full_dl_flits_carry_157_tl_flits() {
    let mut packer = Packer::default();
    let numbers = &mut (0..1000);
    for (index, carry) in [3, 6, 9, 12, 15, 2, 5, 8, 11, 14, 1, 4, 7, 10, 13, 0].into_iter().enumerate() {
        let mut expected = [0x90; 5];
        match index {
            5 => expected[3] = 0x10,
            10 | 15 => expected[4] = 0x10,
            _ => {}
        }
        assert_eq!(pack(&mut packer, &[], numbers).segment_headers, expected);
        assert_eq!(16 * numbers.start - 157 * (index + 1), carry);
    }
    assert!(numbers.start == 157 && !packer.has_carry());
}

/// The examples are those of Figures 6-6 to 6-8. This model's packer never leaves slot 0 empty, but a partner's may.
#[test]
fn the_unpacker_follows_the_segment_examples() {
    let payload = std::array::from_fn(|byte| (byte / 4) as u8);
    let unpack = |unpacker: &mut Unpacker, segment_headers| {
        let body = unpacker.unpack(Flit640::SEGMENTS, &Flit { segment_headers, payload })?;
        let ends = |flit: WireFlit| (flit.bytes[0], flit.bytes[63], flit.message_bits);
        Checked::Ok((body.train.emit().map(ends).collect::<Vec<_>>(), body.words.clone()))
    };
    assert_eq!(unpack(&mut Unpacker::default(), [0x10 | 1 << 2, 0, 0, 0, 0]), Ok((vec![(0, 15, 1)], vec![])));
    assert_eq!(unpack(&mut Unpacker::default(), [0x80 | 2 << 5, 0, 0, 0, 0]), Ok((vec![(16, 31, 2)], vec![])));

    // Words in segments 0 to 3 of the fourth full flit leave a carry of 15 for segment 4.
    let reach_the_example = || {
        let mut unpacker = Unpacker::default();
        for _ in 0..4 {
            unpack(&mut unpacker, [0x90; 5]).unwrap();
        }
        unpacker
    };
    let unpacker = &mut reach_the_example();
    let (flits, words) = unpack(unpacker, [0x91, 0x91, 0x90, 0x90, 0x11 | 3 << 2]).unwrap();
    assert_eq!((flits.last(), words.last()), (Some(&(126, 142, 0)), Some(&0x7F7F_7F7F)));
    assert_eq!(unpack(unpacker, [0; 5]), Ok((vec![(143, 1, 3)], vec![])));
    assert!(unpack(&mut reach_the_example(), [0x91, 0x91, 0x90, 0x90, 0x91]).unwrap_err().text.contains("no room"));
}

#[test]
fn any_stream_of_flits_and_words_survives_packing() {
    let mut rng = Rng::new(7, &[]);
    let mut packer = Packer::default();
    let mut unpacker = Unpacker::default();
    let mut numbers = 0..0;
    let mut received = 0;
    for _ in 0..3000 {
        numbers.end += rng.below(16) as usize;
        let words: Vec<u32> = (0..rng.below(6) * rng.below(2)).map(|_| rng.below(1 << 32) as u32).collect();
        if numbers.is_empty() && words.is_empty() && !packer.has_carry() {
            continue;
        }
        let body = unpacker.unpack(Flit640::SEGMENTS, &pack(&mut packer, &words, &mut numbers)).unwrap();
        assert_eq!(body.words, words);
        for flit in body.train.emit() {
            assert_eq!(flit, WireFlit { bytes: tl_flit(received), message_bits: 0 });
            received += 1;
        }
        assert_eq!(received + usize::from(packer.has_carry()), numbers.start);
    }
}

#[test]
fn messages_match_the_example_words() {
    let online = |channel| ChannelState { channel, online: true };
    let examples = [
        (Message::NoOp, 0),
        (Message::Rate { ack: false, rate: 31_250 }, 0x7A120100),
        (Message::Rate { ack: true, rate: 0 }, 0x00001100),
        (Message::DeviceId { ack: false, accelerator: true, id: Some(5) }, 0xA0050140),
        (Message::PortNumber { ack: true, port: Some(3) }, 0x80031180),
        (Message::Channel(Negotiation::Request(online(0))), 0x00480120),
        (Message::Channel(Negotiation::Ack { wanted: online(0), received: online(0) }), 0x08680120),
        (Message::Channel(Negotiation::Pending { received: online(0) }), 0x08800120),
        (Message::Channel(Negotiation::Request(online(4))), 0x004C0120),
        (Message::UartTransport { stream: 0, words: 3 }, 0x10000004),
        (Message::UartCredit { stream: 0, sequence: 128 }, 0x08000044),
        (Message::UartResetRequest { stream: 0, all: true }, 0x00001184),
        (Message::UartResetResponse { stream: 0, all: false, status: 0 }, 0x000001C4),
    ];
    for (message, word) in examples {
        assert_eq!((message.emit(), Message::parse(word)), (word, Ok(message)));
    }
    assert!(Message::parse(0x0C0).is_err());
}

#[test]
fn basic_requests_are_answered_and_uart_data_is_passed_over() {
    let mut end = MessageHandler::default();
    // The third word announces a UART message of one word, and that word looks like a Device ID request.
    for word in [0x7A120100, 0xA0050140, 0x00000004, 0xA0050140, 0x80030180, 0x80031180, 0] {
        end.receive(word).unwrap();
    }
    assert_eq!(std::iter::from_fn(|| end.next_word()).collect::<Vec<_>>(), [0x1100, 0x1140, 0x1180]);
}

/// Passes one flit's worth of words from one end to the other, and returns them.
fn pass(now: Time, from: &mut MessageHandler, to: &mut MessageHandler) -> Vec<u32> {
    from.tick(now);
    let words: Vec<u32> = std::iter::from_fn(|| from.next_word()).take(5).collect();
    for &word in &words {
        to.receive(word).unwrap();
    }
    words
}

#[test]
fn a_change_of_clock_passes_through_the_reference_rate_and_paces_the_partner() {
    let accelerator = &mut MessageHandler::default();
    let switch = &mut MessageHandler::default();
    let in_1000_flits = |end: &mut MessageHandler| (0..1000).map(|_| u64::from(end.pacing.allowance(640))).sum::<u64>();
    accelerator.pacing.change_clock(15_625);
    assert_eq!(pass(Time(0), accelerator, switch), [0x0C350100]);
    assert_eq!(pass(Time(0), switch, accelerator), [0x1100]);
    assert_eq!(in_1000_flits(switch), 1000);
    assert!(pass(Time(9_999_999), accelerator, switch).is_empty());
    assert_eq!(pass(Time(10_000_000), accelerator, switch), [0x3D090100]);
    assert_eq!(in_1000_flits(switch), 5000);
}

#[test]
fn the_uart_sends_only_what_there_is_room_for_and_a_reset_clears_both_ends() {
    let mut a = MessageHandler::default();
    let mut b = MessageHandler::default();
    // This runs the link for 100 flits, and returns the words that `a` has sent.
    let exchange_flits = |a: &mut MessageHandler, b: &mut MessageHandler| {
        let mut from_a = Vec::new();
        for _ in 0..100 {
            from_a.extend(pass(Time(0), a, b));
            pass(Time(0), b, a);
        }
        from_a
    };
    a.request(UART_CHANNEL, true);
    let mut written = 0;
    let mut read = Vec::new();
    for _ in 0..3 {
        written += (written..).take_while(|&word| a.uart.write(word)).count() as u32;
        exchange_flits(&mut a, &mut b);
    }
    assert_eq!(written, 256, "both buffers are full");
    // This is far enough for the 12-bit counters to wrap.
    while read.len() < 5000 {
        read.extend(std::iter::from_fn(|| b.uart.read()));
        written += (written..).take_while(|&word| a.uart.write(word)).count() as u32;
        exchange_flits(&mut a, &mut b);
    }
    assert!(read.iter().copied().eq(0..read.len() as u32));

    a.uart.reset(Time(0));
    assert!(!a.uart.write(1));
    assert_eq!(exchange_flits(&mut a, &mut b), [vec![0; 40], vec![0x184, 0x08000044]].concat());
    assert!(b.uart.read().is_none() && a.uart.write(7));
    assert_eq!((exchange_flits(&mut a, &mut b), b.uart.read()), (vec![0x4, 7], Some(7)));
}

#[test]
fn a_channel_changes_only_after_the_confirming_ack() {
    const REQUEST: u32 = 0x00480120;
    const ACK: u32 = 0x08680120;
    let exchange = |end: &mut MessageHandler, word| {
        end.receive(word).unwrap();
        (end.next_word(), end.online(0))
    };
    let asking = || {
        let mut end = MessageHandler::default();
        end.request(0, true);
        assert_eq!(end.next_word(), Some(REQUEST));
        end
    };
    let a = &mut asking();
    let b = &mut MessageHandler::default();
    assert_eq!(
        [exchange(b, REQUEST), exchange(a, ACK), exchange(b, ACK)],
        [(Some(ACK), false), (Some(ACK), true), (None, true)]
    );

    let crossing = &mut asking();
    assert_eq!(
        [REQUEST, ACK, ACK].map(|word| exchange(crossing, word)),
        [(Some(ACK), false), (Some(ACK), false), (None, true)]
    );
    assert_eq!(exchange(&mut asking(), 0x08700120), (None, false));
    let deferred = &mut asking();
    assert_eq!(
        [0x08800120, REQUEST, ACK].map(|word| exchange(deferred, word)),
        [(None, false), (Some(ACK), false), (None, true)]
    );
}

#[test]
fn the_link_comes_up_after_ten_sent_and_two_received_in_a_row() {
    let up = LinkState::Up { control_flits: 0 };
    assert_eq!(LinkState::Fault.enable(), LinkState::Fault);
    let nine_sent = (0..9).fold(LinkState::Fault.on_fault(false).enable(), |state, _| state.on_nop_sent());
    assert_ne!(nine_sent.on_data_flit(true).on_data_flit(true), up);
    assert_eq!(nine_sent.on_data_flit(true).on_data_flit(true).on_nop_sent(), up);
    assert_ne!(nine_sent.on_nop_sent().on_data_flit(true).on_data_flit(false).on_data_flit(true), up);

    let three = up.on_control_flit().on_control_flit().on_control_flit();
    assert_eq!((three.on_data_flit(true), three.on_control_flit()), (up, LinkState::Idle));
    assert_eq!(up.on_fault(true), LinkState::Fault);
}

pub const CONFIG: window::Config =
    window::Config { buffer: 255, limit: 80, watchdog: 100_000, strict: true, lossy: true };

fn replay(strict: bool) -> replay::Replay<u32> {
    Replay::new(window::Config { strict, ..CONFIG })
}

#[test]
fn every_seventh_flit_is_explicit_and_the_rest_acknowledge() {
    let mut end = replay(true);
    for number in 1..=30 {
        let expected = if number % 7 == 0 {
            header(Op::Explicit, true, number, 0)
        } else {
            header(Op::Ack, true, 511, number as u8 % 8)
        };
        assert_eq!(end.transmit(0, Some(0)).0, expected);
    }
}

/// The example is that of Figure 6-19, with flits 5 to 9 in the replay buffer.
#[test]
fn commands_are_obeyed_only_inside_the_window() {
    let mut end = replay(true);
    for body in 1..=9 {
        end.transmit(0, Some(body));
    }
    end.receive(Some(header(Op::Ack, false, 4, 7)));
    for named in 1..=511 {
        let mut acked = end.clone();
        let mut asked = end.clone();
        acked.receive(Some(header(Op::Ack, false, named, 7)));
        asked.receive(Some(header(Op::ReplayRequest, false, named, 7)));
        let inside = (5..=9).contains(&named);
        assert_eq!(acked.window().unacknowledged(), if inside { 9 - named } else { 5 });
        let replayed = (header(Op::ExplicitReplayed, true, named, 0), Some(named.into()));
        assert_eq!(asked.transmit(0, None) == replayed, inside);
    }
}

#[test]
fn a_gap_is_requested_three_times_in_different_fec_groups() {
    let mut end = replay(false);
    assert!(end.receive(Some(header(Op::Ack, true, 511, 1))));
    assert!(!end.receive(None) && !end.is_recovering());
    assert!(!end.receive(Some(header(Op::Ack, true, 511, 3))));
    let requests: Vec<_> =
        (0..16).map(|flit| (flit, end.transmit(flit / 4, None).0)).filter(|(_, h)| h.op == Op::ReplayRequest).collect();
    assert_eq!(requests, [0, 4, 8].map(|flit| (flit, header(Op::ReplayRequest, false, 2, 7))));
}

#[test]
fn the_strict_option_distrusts_short_numbers_after_one_bad_flit() {
    for (strict, bad_flits, accepted) in [(false, 6, true), (false, 7, false), (true, 1, false)] {
        let mut end = replay(strict);
        for _ in 0..bad_flits {
            end.receive(None);
        }
        assert_eq!(end.receive(Some(header(Op::Ack, true, 511, 1))), accepted);
    }
}

#[test]
fn through_heavy_loss_and_many_wraps_every_flit_arrives_once() {
    every_flit_arrives_once::<replay::Replay<u32>>(header(Op::Ack, false, 511, 7));
}

/// Checks that two ends deliver every flit once and in order while 1% of FEC groups are lost. The lines start full of
/// `nop`.
pub fn every_flit_arrives_once<R: Replay<u32, Header: Copy>>(nop: R::Header) {
    for seed in 0..8 {
        let mut rng = Rng::new(seed, &[]);
        let mut ends = [R::new(CONFIG), R::new(CONFIG)];
        let mut lines = [(); 2].map(|()| VecDeque::from(vec![(Some(nop), None); 20 + 20 * seed as usize]));
        let mut sent = [0; 2];
        let mut received = [0; 2];
        let mut losing = [false; 2];
        for (flit, from) in (0..60_000).flat_map(|flit| [(flit, 0), (flit, 1)]) {
            let new = (flit < 55_000 && ends[from].window().has_room() && rng.below(8) > 0).then_some(sent[from]);
            sent[from] += u32::from(new.is_some());
            let (header, body) = ends[from].transmit(flit / 4, new);
            if flit % 4 == 0 {
                losing[from] = rng.below(100) == 0;
            }
            lines[from].push_back((Some(header).filter(|_| !losing[from]), body));
            let (header, body) = lines[from].pop_front().unwrap();
            if ends[1 - from].receive(header) {
                assert_eq!(body, Some(received[from]), "seed {seed}");
                received[from] += 1;
            }
        }
        assert!(
            received == sent && sent[0] > 5000 && ends[0].window().replays > 30,
            "seed {seed}: {sent:?} {received:?}"
        );
    }
}
