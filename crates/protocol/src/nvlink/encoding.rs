//! Packets as 128-bit flits, bit 127 first. The widths of a header's three parts are published; the
//! fields inside them, and the CRC's polynomial, are ours.

use arbitrary_int::prelude::*;
use bitbybit::bitfield;
use crc::{Algorithm, Crc, Table};

use super::packet::{COPY, Command, EXTENSION_SHIFT, FLIT_BYTES, Header, Kind, NO_RETURN, REQUESTS, Transaction};
use flitwise_base::transaction::{Operator, Sideband, mask_of};

#[bitfield(u128, default = 0, forbid_overlaps)]
#[rustfmt::skip]
struct Bits {
    // The data link's 20 bits.
    #[bits(123..=127, rw)] following: u5,
    #[bits(121..=122, rw)] kind: u2,
    /// The low bit of the application tag. The other is always 0.
    #[bit(119, rw)] copy: bool,
    #[bits(108..=118, rw)] ack: u11,
    // The transaction layer's 83.
    #[bits(103..=107, rw)] command: u5,
    #[bits(100..=102, rw)] vc: u3,
    #[bits(90..=99, rw)] tag: u10,
    #[bit(89, rw)] extended: bool,
    #[bit(88, rw)] enables: bool,
    /// Units, less one. An atomic has at most four, and sets the top bit if it returns nothing.
    #[bits(84..=87, rw)] size: u4,
    #[bits(81..=83, rw)] credit_vc: u3,
    #[bits(75..=80, rw)] credits: u6,
    #[bits(71..=74, rw)] code: u4,
    /// Address bits 49:4. In a response: its last and first bytes' places in their flits (4 bits each)
    /// and the requester (16). In a header that is not sequenced: the ID to resume from.
    #[bits(25..=70, rw)] address: u46,
    #[bits(0..=24, rw)] crc: u25,
}

const POLYNOMIAL: u32 = 0x1C2_60A7;
const ONES: u32 = (1 << 25) - 1;

/// (x + 1) times a BCH code that corrects two errors in 4095 bits, so that it detects five.
pub static CRC: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&Algorithm {
    width: 25,
    poly: POLYNOMIAL,
    init: ONES,
    refin: false,
    refout: false,
    xorout: 0,
    check: 0x1D5_6A14,
    residue: 0,
});

/// The CRC of the flits that followed the last header, and then of this header's first 103 bits.
pub fn crc(before: &[u128], header: u128) -> u32 {
    let mut digest = CRC.digest();
    before.iter().for_each(|flit| digest.update(&flit.to_be_bytes()));
    // From a zero register, zeros in front change nothing, so the 103 bits and the register make one whole flit.
    let mut last = CRC.digest_with_initial(0);
    last.update(&(header >> 25 ^ u128::from(digest.finalize()) << 78).to_be_bytes());
    last.finalize()
}

pub fn is_valid(before: &[u128], header: u128) -> bool {
    crc(before, header) == header as u32 & ONES
}

/// `before` is what followed the last header.
pub fn emit(header: Header, transaction: &Transaction, before: &[u128]) -> Box<[u128]> {
    let mut bits = Bits::default()
        .with_following(u5::masked_new(header.following()))
        .with_kind(header.kind().raw_value())
        .with_ack(u11::masked_new(header.ack()))
        .with_extended(header.extended())
        .with_credit_vc(u3::masked_new(header.credit_vc()))
        .with_credits(u6::masked_new(header.credits()))
        .with_address(u46::masked_new(u64::from(header.resume())));
    let mut flits = Vec::with_capacity(header.flits().into());
    flits.push(0);
    let &Transaction { command, tag, requester, address, len, code, .. } = transaction;
    if command != Command::NONE {
        let first = address % 16;
        let route = ((first + u64::from(len) + 15) % 16) << 20 | first << 16 | u64::from(requester);
        bits = bits
            .with_command(u5::masked_new(command.0))
            .with_vc(u3::masked_new(command.vc() as u8))
            .with_tag(u10::masked_new(tag))
            .with_enables(transaction.has_enables())
            .with_copy(code & COPY != 0)
            .with_size(u4::masked_new(transaction.units().saturating_sub(1) | (code & NO_RETURN) >> 1))
            .with_code(u4::masked_new(if transaction.applies(Operator::Masked) { 0 } else { code }))
            .with_address(u46::masked_new(if command.vc() == REQUESTS { address >> 4 } else { route }));
        flits.extend(header.extended().then_some(u128::from(transaction.extension()) << 98));
        let mut operands = transaction.data.iter().flat_map(|data| data.chunks(len.into()));
        let mask = transaction.applies(Operator::Masked).then(|| operands.next_back()).flatten().unwrap_or_default();
        let holes = (first..).zip(mask).fold(0, |holes, (byte, &mask)| holes | u128::from(mask == 0) << byte);
        flits.extend(transaction.has_enables().then(|| u128::MAX >> (128 - len) << first & !holes));
        for operand in operands {
            let bytes = &mut [0; 256][..usize::from(transaction.units()) * usize::from(FLIT_BYTES)];
            bytes[first as usize..][..operand.len()].copy_from_slice(operand);
            flits.extend(bytes.as_chunks().0.iter().copied().map(u128::from_be_bytes));
        }
    }
    let before = if header.kind() == Kind::ReplayStart { &[] } else { before };
    flits[0] = bits.with_crc(u25::new(crc(before, bits.raw_value()))).raw_value();
    flits.into()
}

pub fn command(header: u128) -> Command {
    Command(Bits::new_with_raw_value(header).command().value())
}

/// `None` for a reserved kind.
pub fn parse_header(flit: u128) -> Option<Header> {
    let bits = Bits::new_with_raw_value(flit);
    let kind = Some(Kind::new_with_raw_value(bits.kind())).filter(|&kind| kind != Kind::Reserved)?;
    let header = Header::of(kind)
        .with_following(bits.following().value())
        .with_extended(bits.extended())
        .with_ack(bits.ack().value())
        .with_credit_vc(bits.credit_vc().value())
        .with_credits(bits.credits().value());
    Some(header.with_resume(if kind == Kind::Sequenced { 0 } else { bits.address().value() as u16 & 0x7FF }))
}

/// A packet that makes no sense, though its CRC is right.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// The transaction in a sequenced packet. `extensions` has the last on each VC.
pub fn parse(flits: &[u128], extensions: &mut [u32; 2], sideband: Sideband) -> Result<Transaction, Malformed> {
    let (&header, mut rest) = flits.split_first().ok_or(Malformed)?;
    let bits = Bits::new_with_raw_value(header);
    let command = Some(Command(bits.command().value())).filter(|command| command.is_known()).ok_or(Malformed)?;
    if command == Command::NONE {
        return Ok(Transaction::NONE);
    }
    if bits.extended() {
        extensions[command.vc()] = (rest.split_off_first().ok_or(Malformed)? >> 98) as u32;
    }
    let (field, extension) = (bits.address().value(), extensions[command.vc()]);
    let (mut size, mut code) = (bits.size().value(), bits.code().value() | if bits.copy() { COPY } else { 0 });
    let is_atomic = matches!(command, Command::ATOMIC | Command::POSTED_ATOMIC);
    if is_atomic {
        Operator::from_code(bits.code().value()).ok_or(Malformed)?;
        (size, code) = (size & 7, code | size << 1 & NO_RETURN);
    }
    let (whole, mut mask) = (u32::from(FLIT_BYTES) * (u32::from(size) + 1), Vec::new());
    let (first, end) = match command {
        Command::FLUSH | Command::RESPONSE => (0, 0),
        Command::DATA_RESPONSE => (field as u32 >> 16 & 15, whole - 15 + (field as u32 >> 20 & 15)),
        _ if bits.enables() => {
            let enables = *rest.split_off_first().ok_or(Malformed)?;
            let (first, end) = (enables.trailing_zeros(), 128 - enables.leading_zeros());
            if first < end && first + enables.count_ones() < end {
                code |= Operator::Masked as u8;
                mask.extend(mask_of((first..end).map(|byte| enables >> byte & 1 == 1)));
            }
            let may_have_holes = command.has_data() && !is_atomic;
            Some((first, end)).filter(|_| first < 16 && (mask.is_empty() || may_have_holes)).ok_or(Malformed)?
        }
        _ => (0, whole),
    };
    // A header can count no more.
    let mut bytes = [[0; 16]; 32];
    bytes.iter_mut().zip(rest).for_each(|(own, flit)| *own = flit.to_be_bytes());
    let bytes = bytes[..rest.len().min(32)].as_flattened();
    let operand = |at: u32| bytes.get((at + first) as usize..(at + end) as usize).ok_or(Malformed);
    let second = if is_atomic && bits.code().value() == Operator::CompareSwap as u8 { operand(whole)? } else { &mask };
    let data = command.has_data().then(|| Ok([operand(0)?, second].concat().into()));
    let (requester, address) = match command.vc() {
        REQUESTS => (extension as u16, u64::from(extension >> 16) << EXTENSION_SHIFT | field << 4 | u64::from(first)),
        _ => (field as u16, first.into()),
    };
    let (tag, data) = (bits.tag().value(), data.transpose()?);
    Ok(Transaction { command, tag, requester, address, len: (end - first) as u16, code, data, sideband })
}
