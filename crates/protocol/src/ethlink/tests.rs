use flitwise_base::support::Rng;
use flitwise_base::transaction::Op;

use super::*;
use crate::ethernet::tests::{access, command, hex, message, random_command};
use crate::ethernet::{Dialect, Framing, HeaderSizes, NetworkHeader};

const FORMAT: Format = Format { padding: 0, heads: HeaderSizes { command: 16, response: 16 } };

/// GPU 1 loads 128 B at 0x1000 from GPU 2.
#[test]
fn a_load_matches_the_vector() {
    let load = message(true, 0, [command(access(Op::Read, 128), FORMAT.heads)]);
    let start = "00 02 00 2C 00 00 00 01 00 00 00 00 88 B5 08 00  20 01 00 00 00 00 00 00 \
                 01 00 00 80 00 00 00 07 00 00 00 00 00 00 10 00  74 EA 60 A5";
    assert_eq!(
        FORMAT.emit(FORMAT.address(1, 2, 0, 0), &load).bytes,
        [hex(start), vec![0; 16], hex("21 C3 3F 93")].concat()
    );
}

#[test]
fn one_write_in_a_frame_has_the_tabulated_efficiency() {
    let efficiency = |len| {
        let write = message(true, 0, [command(access(Op::Write, len), FORMAT.heads)]);
        let frame = FORMAT.emit(FORMAT.address(1, 2, 2, 0), &write);
        format!("{:.1}", 100.0 * f64::from(len) / (frame.bytes.len() + 20) as f64)
    };
    assert_eq!([64, 128, 256, 1024, 4096].map(efficiency), ["48.5", "65.3", "79.0", "93.8", "98.4"]);
}

#[test]
fn the_icrc_survives_a_switch_and_catches_a_flipped_bit_anywhere_else() {
    let rng = &mut Rng::new(4, &[]);
    let ops = [Op::Read, Op::Write, Op::Atomic, Op::AtomicNoReturn, Op::Message, Op::WriteImmediate];
    for _ in 0..2000 {
        let heads = HeaderSizes { command: 8 + rng.below(23) as u8, response: 6 + rng.below(25) as u8 };
        let format = Format { padding: rng.below(9) as u16, heads };
        let vc = rng.below(4) as u8;
        let sent = message(true, vc, (0..rng.below(4)).map(|_| random_command(rng, &ops, vc % 2 == 1, heads)));
        let route = format.address(1, rng.below(1 << 10) as u16, vc, 0);
        let mut octets = format.emit(route, &sent);
        let onward = NetworkHeader { ttl: Some(7), ..route };
        assert_eq!(format.route(&octets.bytes), Some(route));
        format.rewrite(&mut octets.bytes, onward);
        assert_eq!(format.route(&octets.bytes), Some(onward));
        assert_eq!(format.parse(&octets), Some(sent.clone()));

        let covered = u64::from(format.overhead() - 4 + sent.pdu_size());
        // A switch may change bytes 14 and 15.
        let offset = Some(rng.below(covered)).filter(|offset| !(14..16).contains(offset)).unwrap_or(0);
        octets.bytes[offset as usize] ^= 1 << rng.below(8);
        assert_eq!(format.parse(&octets), None);
    }
}

#[test]
fn a_switch_event_has_its_fields_where_the_manual_says() {
    let event = events::Event { up: false, switch_port: 0x102, gpu: 0x304, counter: 0x506 };
    let mut frame = event.emit();
    assert_eq!(frame.len(), 64);
    assert_eq!(frame[..24], hex("FF FF 00 1C 00 00 FF FF 00 00 00 00 88 B6 01 14  01 00 01 02 03 04 05 06"));
    assert_eq!(events::Event::parse(&frame), Some(event));
    frame[21] ^= 1;
    assert_eq!(events::Event::parse(&frame), None);
}
