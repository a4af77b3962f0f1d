use flitwise_base::support::Rng;
use flitwise_base::transaction::Sideband;
use flitwise_base::units::Time;

use super::encoding::{self, CRC};
use super::packet::{Command, Header, HeaderKind, TARGET_SHIFT, Transaction};
use super::replay::{self, Receiver, Sender};
use super::*;

fn transaction(command: Command, address: u64, len: u16) -> Transaction {
    let data = command.has_data().then(|| (0..len).map(|byte| byte as u8).collect());
    Transaction { command, tag: 0x155, requester: 3, address, len, code: 0, data, sideband: Sideband::BLANK }
}

fn header(transaction: &Transaction, extended: bool) -> Header {
    Header::of(HeaderKind::Sequenced)
        .with_following(u8::from(extended) + transaction.body_flits())
        .with_extended(extended)
}

fn flits(transaction: &Transaction, extended: bool) -> Box<[u128]> {
    encoding::emit(header(transaction, extended), transaction, &[])
}

#[test]
fn the_crc_matches_the_vectors() {
    assert_eq!((CRC.checksum(b"123456789"), encoding::crc(&[], 0)), (0x1D5_6A14, 0x034_CEF4));
}

#[test]
fn a_packet_has_each_field_where_the_layout_puts_it() {
    let write = transaction(Command::POSTED_WRITE, 5 << TARGET_SHIFT | 0x1_2345, 3);
    let header = header(&write, true).with_ack(0x5A5).with_credit_vc(1).with_credits(0x2B);
    let flits = encoding::emit(header, &write, &[]);
    let link = "00011 01 00 10110100101";
    let transaction = "00010 000 0101010101 1 1 0000 001 101011 0000 0000000000000000000000000000000001001000110100";
    assert_eq!(format!("{:0103b}", flits[0] >> 25), format!("{link}{transaction}").replace(' ', ""));
    assert_eq!(flits[1..], [0x0140_000C << 96, 0b1110_0000, 0x01_02 << 64]);
    assert_eq!(encoding::parse_header(flits[0]), Some(header));
}

#[test]
fn a_64_byte_read_is_one_flit_out_and_five_back_and_the_longest_write_is_eighteen() {
    let lengths = [
        (Command::READ, 0, 64, false),
        (Command::DATA_RESPONSE, 0, 64, false),
        (Command::WRITE, 0, 256, true),
        (Command::WRITE, 1, 127, true),
    ]
    .map(|(command, address, len, extended)| flits(&transaction(command, address, len), extended).len());
    assert_eq!(lengths, [1, 5, 18, 11]);
}

#[test]
fn any_transaction_is_recovered_from_its_flits_and_the_last_extension() {
    let mut rng = Rng::new(2, &[]);
    let mut sent = [0; 2];
    let mut received = [0; 2];
    for _ in 0..5000 {
        let command = Command([1, 2, 3, 4, 5, 6, 16, 17][rng.below(8) as usize]);
        let first = rng.below(128);
        let whole = rng.below(2) == 0;
        let (first, len) = match command {
            Command::FLUSH | Command::RESPONSE => (0, 0),
            Command::ATOMIC | Command::POSTED_ATOMIC => (first & 64, 1 << rng.below(7)),
            _ if whole => (0, 16 + 16 * rng.below(16)),
            _ => (first, 1 + rng.below(128 - first)),
        };
        let address = if command.vc() == 0 { rng.below(2) << 60 | rng.below(1 << 40) << 8 | first } else { first % 16 };
        let transaction =
            Transaction { requester: rng.below(2) as u16 * 1023, ..transaction(command, address, len as u16) };
        let extended = std::mem::replace(&mut sent[command.vc()], transaction.extension()) != transaction.extension();
        let flits = flits(&transaction, extended);
        assert_eq!(flits.len(), usize::from(header(&transaction, extended).flits()));
        assert_eq!(encoding::parse(&flits, &mut received, Sideband::BLANK), Ok(transaction));
    }
}

/// Returns the flits that one CRC covers, in the order sent: the 17 that follow the header of the longest packet, and
/// the next header.
fn checked_span(rng: &mut Rng) -> Vec<u128> {
    let mut span: Vec<u128> =
        (0..17).map(|_| u128::from(rng.below(u64::MAX)) << 64 | u128::from(rng.below(u64::MAX))).collect();
    let read = transaction(Command::READ, rng.below(1 << 46) << 4, 64);
    span.push(encoding::emit(header(&read, false), &read, &span)[0]);
    span
}

fn passes(mut span: Vec<u128>, wrong_bits: impl IntoIterator<Item = u64>) -> bool {
    for bit in wrong_bits {
        span[bit as usize / 128] ^= 1 << (127 - bit % 128);
    }
    encoding::is_valid(&span[..17], span[17])
}

#[test]
fn the_crc_catches_five_wrong_bits_and_a_burst_of_25_on_one_lane() {
    let rng = &mut Rng::new(6, &[]);
    for case in 0..200_000 {
        let span = checked_span(rng);
        assert!(case > 100 || passes(span.clone(), []));
        let bits: std::collections::BTreeSet<u64> = (0..=case % 5).map(|_| rng.below(18 * 128)).collect();
        assert!(!passes(span.clone(), bits.iter().copied()), "{bits:?}");

        // Bit k is sent on lane k mod the number of lanes.
        let lanes = 2 << (case % 3);
        let pattern = rng.below(1 << 25) | 1;
        let first = rng.below(18 * 128 - 24 * lanes);
        assert!(
            !passes(span, (0..25).filter(|bit| pattern >> bit & 1 == 1).map(|bit| first + bit * lanes)),
            "{first} {pattern:#x}"
        );
    }
}

#[test]
fn silence_brings_a_replay_from_the_last_ack_and_eight_take_the_link_down() {
    let config = replay::Config { buffer: 1024, grain: 0, timeout: Picos(100), limit: 8, lossy: true };
    let mut sender = Sender::new(config);
    let mut receiver = Receiver::default();
    let packet = Header::of(HeaderKind::Sequenced).with_following(16);
    // These are enough packets for the 11-bit IDs to wrap. The last is lost, and so is the ACK of the one before.
    for number in 0..122 {
        sender.on_ack(Time::ZERO, if number < 121 { receiver.ack() } else { 2040 });
        sender.send(Time::ZERO, packet, || number);
        assert!(number == 121 || receiver.accept(&packet, config.grain));
    }
    assert_eq!((sender.unacknowledged(), sender.timeout_at, receiver.ack()), (34, Time(100), 9));
    receiver.hunting = true;
    receiver.resume(&sender.idle_header());
    assert!(receiver.hunting);

    let start = sender.on_timeout(Time(100)).unwrap();
    receiver.resume(&start);
    assert_eq!((start.resume(), receiver.hunting), (2040, false));
    assert_eq!(
        [(); 2].map(|()| sender.resend()).map(|(header, number)| (number, receiver.accept(&header, config.grain))),
        [(120, false), (121, true)]
    );
    assert_eq!(std::iter::from_fn(|| sender.on_timeout(sender.timeout_at)).count(), 7);
    assert!(sender.is_down);
}
