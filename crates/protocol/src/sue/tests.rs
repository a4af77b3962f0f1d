use etherparse::{NetSlice, SlicedPacket, TransportSlice};
use flitwise_base::support::Rng;
use flitwise_base::transaction::Op;

use super::esun::EsunHeader;
use super::header::Header;
use super::*;
use crate::ethernet::tests::{self, access, hex, random_command};
use crate::ethernet::{ACK_CLASS, Dialect, Ecn, Framing, HeaderSizes, NetworkHeader};

const HEADERS: [Header; 7] =
    [Header::Ipv4, Header::Ipv6, Header::Afh1, Header::Afh2, Header::Afh2Compressed, Header::Lite, Header::Esun];

fn command(op: Op, len: u16) -> Command {
    tests::command(access(op, len), HeaderSizes { command: 16, response: 16 })
}

fn emit(header: Header, destination: EndpointId, vc: u8, commands: impl IntoIterator<Item = Command>) -> Vec<u8> {
    let format = Format { header, padding: 0 };
    format.emit(format.address(1, destination, vc, 0), &tests::message(header.is_reliable(), vc, commands)).bytes
}

/// XPU 1 reads 256 B at 0x1000 from XPU 2.
#[test]
fn frames_match_the_vectors() {
    let frame = |header: Header| emit(header, 2, 0, [command(Op::Read, 256)]);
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

/// The same read as above. Its FCS is from zlib.
#[test]
fn an_esun_frame_matches_the_vector() {
    let start = "02 00 00 00 00 02 02 00 00 00 00 01 88 B6  00 00 00 80  20 01 00 00 00 00 00 00 \
                 10 00 02 FF 00 00 00 07 00 00 00 00 00 00 10 00  83 D7 60 D2";
    let frame = emit(Header::Esun, 2, 0, [command(Op::Read, 256)]);
    assert_eq!(frame, [hex(start), vec![0; 14], hex("33 43 97 A3")].concat());
    assert_eq!(Header::of(frame.first_chunk().unwrap()), Header::Esun);
}

#[test]
fn every_field_of_the_esun_header_has_its_place() {
    // The bits are 00 1 101 10, the label, and 1001 01 00.
    let bytes = [0x36, 0xBE, 0xEF, 0x94];
    let header = EsunHeader { hashes_label: true, class: 5, ecn: 2, flow_label: 0xBEEF, ttl: 9, user_defined: 1 };
    assert_eq!(header.emit(), bytes);
    assert_eq!(EsunHeader::parse(&bytes), Some(header));
    assert_eq!(EsunHeader::parse(&[0x36, 0xBE, 0xEF, 0x97]), Some(header), "the reserved bits are ignored");
    assert_eq!(EsunHeader::parse(&[0x76, 0xBE, 0xEF, 0x94]), None, "revision 1 is unknown");
}

#[test]
fn a_switch_hashes_the_esun_flow_label_only_with_f_and_changes_only_ttl_and_ecn() {
    let format = Format { header: Header::Esun, padding: 0 };
    let frame_with = |header: &str| {
        let mut frame = emit(Header::Esun, 2, 0, [command(Op::Read, 256)]);
        frame[14..18].copy_from_slice(&hex(header));
        frame
    };
    let hash = |header: &str| format.route(&frame_with(header)).unwrap().flow_label();
    assert_eq!(hash("00 12 34 80"), hash("00 56 00 80"));
    assert_ne!(hash("20 12 34 80"), hash("20 12 35 80"));
    assert_ne!(hash("20 12 34 80"), hash("20 13 34 80"));

    let mut frame = frame_with("2E BE EF 97");
    let route = format.route(&frame).unwrap();
    assert_eq!((route.class, route.ecn, route.ttl), (3, Ecn::Capable, Some(9)));
    format.rewrite(&mut frame, NetworkHeader { ttl: Some(8), ecn: Ecn::Congested, ..route });
    assert_eq!(frame, frame_with("2F BE EF 87"));
}

#[test]
fn frame_sizes_give_the_published_overheads_and_efficiencies() {
    assert_eq!(HEADERS.map(|header| Format { header, padding: 0 }.overhead()), [58, 78, 30, 30, 24, 10, 34]);
    let table = [
        (Header::Ipv4, ["40.5", "73.1", "85.9"]),
        (Header::Afh1, ["49.2", "79.5", "88.7"]),
        (Header::Afh2Compressed, ["51.6", "81.0", "89.3"]),
        (Header::Lite, ["58.2", "84.8", "90.8"]),
    ];
    for (header, efficiencies) in table {
        let efficiency = |(count, len): (u16, u16)| {
            let frame = emit(header, 2, 0, (0..count).map(|_| command(Op::Write, len)));
            format!("{:.1}", 100.0 * f64::from(count * len) / (frame.len() + 20) as f64)
        };
        assert_eq!([(1, 64), (1, 256), (3, 256)].map(efficiency), efficiencies);
    }
}

#[test]
fn standard_headers_are_valid_udp() {
    for header in [Header::Ipv4, Header::Ipv6] {
        let frame = emit(header, 0x203, 1, [command(Op::Write, 99)]);
        let packet = SlicedPacket::from_ethernet(&frame).unwrap();
        let Some(TransportSlice::Udp(udp)) = packet.transport else { panic!("not UDP") };
        assert_eq!((udp.destination_port(), udp.payload().len()), (3333, 8 + 16 + 99 + 4));
        if let Some(NetSlice::Ipv4(_)) = packet.net {
            let sum: u32 = frame[14..34].as_chunks().0.iter().map(|&word| u32::from(u16::from_be_bytes(word))).sum();
            assert_eq!(sum % 0xFFFF, 0, "the header checksum");
            assert_eq!(frame[15], 1 << 2, "DSCP");
            assert_eq!(frame[22], 64, "TTL");
            assert_eq!(frame[30..34], [10, 0, 2, 3]);
        }
    }
}

#[test]
fn a_12_byte_command_keeps_two_bytes_of_tag_and_six_of_address() {
    let frame =
        emit(Header::Afh2, 2, 0, [tests::command(access(Op::Write, 1), HeaderSizes { command: 12, response: 6 })]);
    assert_eq!(frame[22..35], hex("0C 01 01 00  00 07  00 00 00 00 10 00  A5"));
}

#[test]
fn any_frame_is_routed_and_parsed_from_its_bytes_and_the_r_crc_guards_it() {
    let rng = &mut Rng::new(11, &[]);
    let ops = [Op::Read, Op::Write, Op::Atomic, Op::AtomicNoReturn];
    for header in HEADERS.into_iter().cycle().take(3000) {
        let vc = rng.below(2) as u8;
        let count = rng.below(4) + u64::from(!header.is_reliable());
        let heads = HeaderSizes { command: 8 + 2 * rng.below(12) as u8, response: 6 + 2 * rng.below(13) as u8 };
        let format = Format { header, padding: (rng.below(2) * rng.below(90)) as u16 };
        let sent =
            tests::message(header.is_reliable(), vc, (0..count).map(|_| random_command(rng, &ops, vc == 1, heads)));
        let class = if count == 0 { ACK_CLASS as u8 } else { vc };
        let size = if count == 0 { Format::EMPTY_PDU } else { sent.pdu_size() };
        let route = format.address(1, rng.below(1 << 10) as u16, class, 0);
        let mut octets = format.emit(route, &sent);
        let onward = NetworkHeader { ttl: route.ttl.map(|ttl| ttl - 1), ..route };
        assert_eq!(octets.bytes.len(), usize::from(format.frame_len(size)));
        assert_eq!(format.route(&octets.bytes), Some(route));
        format.rewrite(&mut octets.bytes, onward);
        assert_eq!(format.route(&octets.bytes), Some(onward));
        assert_eq!(format.parse(&octets), Some(sent));
        if header.is_reliable() && count > 0 {
            let end = usize::from(format.overhead() + size) - 4;
            octets.bytes[end - 1 - rng.below(u64::from(size) - 2) as usize] ^= 1 << rng.below(8);
            assert_eq!(format.parse(&octets), None);
        }
    }
}
