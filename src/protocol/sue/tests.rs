use std::sync::Arc;

use etherparse::{NetSlice, SlicedPacket, TransportSlice};

use super::command::{Command, Pdu};
use super::packing::Backlog;
use super::reliability::Rh;
use super::*;
use crate::protocol::ethernet::{Feedback, Framing};
use crate::support::Rng;
use crate::transaction::{Access, Op, Request, Response, Stamp, Status};
use crate::units::Time;

const HEADERS: [Header; 6] =
    [Header::Ipv4, Header::Ipv6, Header::Afh1, Header::Afh2, Header::Afh2Compressed, Header::Lite];

fn hex(text: &str) -> Vec<u8> {
    text.split_whitespace().map(|byte| u8::from_str_radix(byte, 16).unwrap()).collect()
}

fn access(op: Op, len: u16) -> Access {
    Access { op, source: 1, target: 2, tag: 7, vc: 0, address: 0x1000, len }
}

fn command(op: Op, len: u16) -> Command {
    Command::of_request(Request {
        access: access(op, len),
        data: op.sends_data().then(|| vec![0xA5; len.into()].into()),
        stamp: Stamp::BLANK,
    })
}

fn message(header: Header, vc: u8, commands: impl IntoIterator<Item = Command>) -> Message {
    let mut pdu = Pdu::default();
    commands.into_iter().for_each(|command| pdu.push(command));
    Message {
        source: 1,
        rh: header.is_reliable().then(|| Rh::of(1, 0, vc, 0, None)),
        pdu: (pdu.size > 0).then(|| Arc::new(pdu)),
    }
}

#[test]
fn the_reliability_header_matches_the_vector() {
    let (rh, bytes) = (
        Rh::of(0x155, 0x1234, 2, 0x2AA, Some(Feedback::Nack(0xABCD))),
        [0x11, 0x55, 0x12, 0x34, 0x82, 0xAA, 0xAB, 0xCD],
    );
    assert_eq!((rh.emit(), Rh::parse(bytes)), (bytes, Some(rh)));
    assert_eq!(Rh::parse([0x31, 0x55, 0, 0, 0, 0, 0, 0]), None);
}

/// XPU 1 reads 256 B at 0x1000 from XPU 2.
#[test]
fn frames_match_the_vectors() {
    let frame = |header: Header| header.emit(2, 0, &message(header, 0, [command(Op::Read, 256)])).bytes;
    let gen1 = "02 00 00 00 00 02 02 00 00 00 00 01 88 B5  20 01 00 00 00 00 00 00 \
                10 00 02 FF 00 00 00 07 00 00 00 00 00 00 10 00  83 D7 60 D2";
    assert_eq!(frame(Header::Afh1), [hex(gen1), vec![0; 18], hex("56 C2 A2 60")].concat());
    let lite = "42 10 00 02 00 02 00 FF 00 00 00 01 00 07 00 00 00 00 00 00 10 00";
    assert_eq!(frame(Header::Lite), [hex(lite), vec![0; 38], hex("55 71 C1 C2")].concat());

    // The same fields in the Gen 2 layouts. The R-CRC covers the RH and the PDU in logical order.
    assert_eq!(
        frame(Header::Afh2)[..42],
        [hex("02 80 00 00 00 02 00 00 00 00 00 01"), hex(gen1)[12..].to_vec()].concat()
    );
    assert_eq!(frame(Header::Afh2Compressed)[..36], [&hex(lite)[..12], &hex(gen1)[12..22], &hex(gen1)[28..]].concat());
}

#[test]
fn frame_sizes_give_the_published_overheads_and_efficiencies() {
    assert_eq!(HEADERS.map(Header::overhead), [58, 78, 30, 30, 24, 10]);
    let table = [
        (Header::Ipv4, ["40.5", "73.1", "85.9"]),
        (Header::Afh1, ["49.2", "79.5", "88.7"]),
        (Header::Afh2Compressed, ["51.6", "81.0", "89.3"]),
        (Header::Lite, ["58.2", "84.8", "90.8"]),
    ];
    for (header, efficiencies) in table {
        let efficiency = |(count, len): (u16, u16)| {
            let frame = header.emit(2, 0, &message(header, 0, (0..count).map(|_| command(Op::Write, len))));
            format!("{:.1}", 100.0 * f64::from(count * len) / (frame.bytes.len() + 20) as f64)
        };
        assert_eq!([(1, 64), (1, 256), (3, 256)].map(efficiency), efficiencies);
    }
}

#[test]
fn standard_headers_are_valid_udp() {
    for header in [Header::Ipv4, Header::Ipv6] {
        let frame = header.emit(0x203, 1, &message(header, 1, [command(Op::Write, 99)])).bytes;
        let packet = SlicedPacket::from_ethernet(&frame).unwrap();
        let Some(TransportSlice::Udp(udp)) = packet.transport else { panic!("not UDP") };
        assert_eq!((udp.destination_port(), udp.payload().len()), (3333, 8 + 16 + 99 + 4));
        if let Some(NetSlice::Ipv4(_)) = packet.net {
            let sum: u32 = frame[14..34].as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
            assert_eq!((sum % 0xFFFF, frame[15], frame[22], &frame[30..34]), (0, 1 << 2, 64, &[10, 0, 2, 3][..]));
        }
    }
}

#[test]
fn any_frame_is_routed_and_parsed_from_its_bytes_and_the_r_crc_guards_it() {
    let rng = &mut Rng::new(11, &[]);
    for header in HEADERS.into_iter().cycle().take(3000) {
        let (vc, destination, count) =
            (rng.below(2) as u8, rng.below(1024) as u16, rng.below(4) + u64::from(!header.is_reliable()));
        let mut random_command = || {
            let (op, len) = (
                [Op::Read, Op::Write, Op::Atomic, Op::AtomicNoReturn][rng.below(4) as usize],
                1 + rng.below(256) as u16,
            );
            let data = op.returns_data().then(|| vec![3; len.into()].into());
            if vc == 0 {
                command(op, len)
            } else {
                Command::of_response(
                    &access(op, len),
                    Response { tag: 9, status: Status::Okay, data, stamp: Stamp::BLANK },
                )
            }
        };
        let sent = message(header, vc, (0..count).map(|_| random_command()));
        let (class, size) = sent.pdu.as_ref().map_or((ACK_CLASS as u8, 2), |pdu| (vc, pdu.size));
        let mut octets = header.emit(destination, class, &sent);
        assert_eq!(octets.bytes.len(), usize::from(header.frame_len(size)));
        assert_eq!((header.route(&octets.bytes), header.parse(&octets)), (Some((destination, class)), Some(sent)));
        if header.is_reliable() && count > 0 {
            let end = usize::from(header.overhead() + size) - 4;
            octets.bytes[end - 1 - rng.below(u64::from(size) + 4) as usize] ^= 1 << rng.below(8);
            assert_eq!(header.parse(&octets), None);
        }
    }
}

#[test]
fn commands_are_packed_by_destination_and_vc_up_to_the_limit() {
    let mut backlog = Backlog::new(4096);
    for index in 0..40 {
        backlog.push(index % 2, 0, command(Op::Write, 256));
    }
    backlog.push(0, 1, command(Op::Read, 256));
    let mut pop = |destination, vc| backlog.pop(Time::ZERO, destination, vc).map(|pdu| pdu.commands.len());
    assert_eq!([pop(0, 0), pop(1, 0), pop(0, 1), pop(0, 0), pop(0, 0)], [Some(15), Some(15), Some(1), Some(5), None]);
    assert_eq!(backlog.bytes, [5 * 272, 0]);
}
