//! Encodes packets as 128-bit flits, which are sent bit 127 first. The widths of a header's three parts are published.
//! The fields inside them, and the polynomial of the CRC, are assumed.

use arbitrary_int::prelude::*;
use bitbybit::bitfield;
use crc::{Algorithm, Crc, Table};
use flitwise_base::transaction::{Operator, Sideband, mask_of};

use super::packet::{
    COPY, Command, EXTENSION_SHIFT, FLIT_BYTES, Header, HeaderKind, NO_RETURN, Packet, REQUESTS, Train, Transaction,
};
use crate::standalone::{self, FromWire, OnWire};

/// The layout of a header flit.
#[bitfield(u128, default = 0, forbid_overlaps)]
#[rustfmt::skip]
struct HeaderFlit {
    // The data link layer has these 20 bits.
    #[bits(123..=127, rw)] following: u5,
    #[bits(121..=122, rw)] kind: u2,
    /// The low bit of the application tag, which marks traffic of the copy engine. The high bit is always 0.
    #[bit(119, rw)] copy: bool,
    #[bits(108..=118, rw)] ack: u11,
    // The transaction layer has these 83 bits.
    #[bits(103..=107, rw)] command: u5,
    #[bits(100..=102, rw)] vc: u3,
    #[bits(90..=99, rw)] tag: u10,
    #[bit(89, rw)] extended: bool,
    #[bit(88, rw)] enables: bool,
    /// The number of 16 B units, minus one. An atomic has at most four, and sets the top bit if it returns nothing.
    #[bits(84..=87, rw)] size: u4,
    #[bits(81..=83, rw)] credit_vc: u3,
    #[bits(75..=80, rw)] credits: u6,
    #[bits(71..=74, rw)] code: u4,
    /// A request has its address bits 49:4 here. A response has the offsets of its last and first bytes in their flits
    /// (4 bits each), and the requester (16 bits). A header that is not sequenced has the flit ID to resume from.
    #[bits(25..=70, rw)] address: u46,
    #[bits(0..=24, rw)] crc: u25,
}

const POLYNOMIAL: u32 = 0x1C2_60A7;
const CRC_MASK: u32 = (1 << 25) - 1;

/// The 25-bit CRC. Its polynomial is (x + 1) times that of a BCH code which corrects two errors in 4095 bits, so it
/// detects five errors.
pub static CRC: Crc<u32, Table<16>> = Crc::<u32, Table<16>>::new(&Algorithm {
    width: 25,
    poly: POLYNOMIAL,
    init: CRC_MASK,
    refin: false,
    refout: false,
    xorout: 0,
    check: 0x1D5_6A14,
    residue: 0,
});

/// Computes a header's CRC. It covers `before`, the flits that followed the previous header, and then the first 103
/// bits of this header.
pub fn crc(before: &[u128], header: u128) -> u32 {
    let mut digest = CRC.digest();
    for flit in before {
        digest.update(&flit.to_be_bytes());
    }
    // Leading zeros do not change a register that is zero. So the 103 bits can be fed as one whole flit, with the
    // register so far XORed into their top.
    let mut last = CRC.digest_with_initial(0);
    last.update(&(header >> 25 ^ u128::from(digest.finalize()) << 78).to_be_bytes());
    last.finalize()
}

/// Returns the CRC that a header carries.
pub fn crc_field(header: u128) -> u32 {
    header as u32 & CRC_MASK
}

/// Returns whether a header's CRC is right, given the flits that followed the previous header.
pub fn is_valid(before: &[u128], header: u128) -> bool {
    crc(before, header) == crc_field(header)
}

/// Encodes a packet. `before` holds the flits that followed the previous header, which this header's CRC covers.
pub fn emit(header: Header, transaction: &Transaction, before: &[u128]) -> Box<[u128]> {
    let mut bits = HeaderFlit::default()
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
        debug_assert!(tag < 1 << 10, "tag {tag} does not fit in 10 bits");
        let first = address % 16;
        let last = (first + u64::from(len) + 15) % 16;
        let response_address = last << 20 | first << 16 | u64::from(requester);
        bits = bits
            .with_command(u5::masked_new(command.0))
            .with_vc(u3::masked_new(command.vc() as u8))
            .with_tag(u10::masked_new(tag))
            .with_enables(transaction.has_enables())
            .with_copy(code & COPY != 0)
            .with_size(u4::masked_new(transaction.units().saturating_sub(1) | (code & NO_RETURN) >> 1))
            .with_code(u4::masked_new(if transaction.applies(Operator::Masked) { 0 } else { code }))
            .with_address(u46::masked_new(if command.vc() == REQUESTS { address >> 4 } else { response_address }));
        if header.extended() {
            flits.push(u128::from(transaction.extension()) << 98);
        }
        emit_body(transaction, &mut flits);
    }
    let before = if header.kind() == HeaderKind::ReplayStart { &[] } else { before };
    flits[0] = bits.with_crc(u25::new(crc(before, bits.raw_value()))).raw_value();
    flits.into()
}

/// Appends the byte-enable flit and the data flits of a transaction.
fn emit_body(transaction: &Transaction, flits: &mut Vec<u128>) {
    let first = transaction.address % 16;
    // The data holds the values, and then the mask of a masked write or the second operand of a compare-and-swap.
    let mut operands = transaction.data.iter().flat_map(|data| data.chunks(transaction.len.into()));
    let mask = if transaction.applies(Operator::Masked) { operands.next_back() } else { None };
    if transaction.has_enables() {
        let mut enables = u128::MAX >> (128 - transaction.len) << first;
        for (byte, &mask) in (first..).zip(mask.unwrap_or_default()) {
            enables &= !(u128::from(mask == 0) << byte);
        }
        flits.push(enables);
    }
    for operand in operands {
        let bytes = &mut [0; 256][..usize::from(transaction.units()) * usize::from(FLIT_BYTES)];
        bytes[first as usize..][..operand.len()].copy_from_slice(operand);
        flits.extend(bytes.as_chunks().0.iter().copied().map(u128::from_be_bytes));
    }
}

pub fn command(header: u128) -> Command {
    Command(HeaderFlit::new_with_raw_value(header).command().value())
}

/// Decodes the link's part of a header flit. Returns `None` if its kind is reserved.
pub fn parse_header(flit: u128) -> Option<Header> {
    let bits = HeaderFlit::new_with_raw_value(flit);
    let kind = Some(HeaderKind::new_with_raw_value(bits.kind())).filter(|&kind| kind != HeaderKind::Reserved)?;
    let header = Header::of(kind)
        .with_following(bits.following().value())
        .with_extended(bits.extended())
        .with_ack(bits.ack().value())
        .with_credit_vc(bits.credit_vc().value())
        .with_credits(bits.credits().value());
    Some(header.with_resume(if kind == HeaderKind::Sequenced { 0 } else { bits.address().value() as u16 & 0x7FF }))
}

/// The error for a packet that makes no sense, although its CRC is right.
#[derive(Debug, PartialEq, Eq)]
pub struct Malformed;

/// Decodes the transaction in a sequenced packet. `extensions` holds the last address extension on each VC, which
/// applies to a packet that has none.
pub fn parse(flits: &[u128], extensions: &mut [u32; 2], sideband: Sideband) -> Result<Transaction, Malformed> {
    let (&header, mut rest) = flits.split_first().ok_or(Malformed)?;
    let bits = HeaderFlit::new_with_raw_value(header);
    let command = Some(Command(bits.command().value())).filter(|command| command.is_known()).ok_or(Malformed)?;
    if command == Command::NONE {
        return Ok(Transaction::NONE);
    }
    if bits.extended() {
        extensions[command.vc()] = (rest.split_off_first().ok_or(Malformed)? >> 98) as u32;
    }
    let field = bits.address().value();
    let extension = extensions[command.vc()];
    let mut size = bits.size().value();
    let mut code = bits.code().value() | if bits.copy() { COPY } else { 0 };
    let is_atomic = matches!(command, Command::ATOMIC | Command::POSTED_ATOMIC);
    if is_atomic {
        Operator::from_code(bits.code().value()).ok_or(Malformed)?;
        code |= size << 1 & NO_RETURN;
        size &= 7;
    }
    let whole = u32::from(FLIT_BYTES) * (u32::from(size) + 1);
    let mut mask = Vec::new();
    // The transaction's bytes run from `first` up to `end`, counted from the start of its first data flit.
    let (first, end) = match command {
        Command::FLUSH | Command::RESPONSE => (0, 0),
        Command::DATA_RESPONSE => (field as u32 >> 16 & 15, whole - 15 + (field as u32 >> 20 & 15)),
        _ if bits.enables() => {
            let enables = *rest.split_off_first().ok_or(Malformed)?;
            let first = enables.trailing_zeros();
            let end = 128 - enables.leading_zeros();
            if first < end && first + enables.count_ones() < end {
                code |= Operator::Masked as u8;
                mask.extend(mask_of((first..end).map(|byte| enables >> byte & 1 == 1)));
            }
            let may_have_holes = command.has_data() && !is_atomic;
            if first >= 16 || !mask.is_empty() && !may_have_holes {
                return Err(Malformed);
            }
            (first, end)
        }
        _ => (0, whole),
    };
    // A header's 5-bit count cannot announce more flits than this.
    let mut bytes = [[0; 16]; 32];
    for (bytes, flit) in bytes.iter_mut().zip(rest) {
        *bytes = flit.to_be_bytes();
    }
    let bytes = bytes[..rest.len().min(32)].as_flattened();
    let operand = |at: u32| bytes.get((at + first) as usize..(at + end) as usize).ok_or(Malformed);
    let second = if is_atomic && bits.code().value() == Operator::CompareSwap as u8 { operand(whole)? } else { &mask };
    let data = if command.has_data() { Some([operand(0)?, second].concat().into()) } else { None };
    let (requester, address) = match command.vc() {
        REQUESTS => (extension as u16, u64::from(extension >> 16) << EXTENSION_SHIFT | field << 4 | u64::from(first)),
        _ => (field as u16, first.into()),
    };
    let tag = bits.tag().value();
    Ok(Transaction { command, tag, requester, address, len: (end - first) as u16, code, data, sideband })
}

impl OnWire for Train {
    fn units(&self) -> Vec<Option<standalone::WireUnit>> {
        let unit = |flits: &[u128]| {
            let has_payload = command(flits[0]) != Command::NONE;
            Some(standalone::WireUnit::new(flits.iter().flat_map(|flit| flit.to_be_bytes()).collect(), has_payload))
        };
        self.iter().filter_map(|packet| packet.flits.as_deref()).map(unit).collect()
    }
}

impl FromWire for Train {
    /// `bytes` must be one whole packet.
    fn of_bytes(bytes: &[u8]) -> Self {
        let flits = Some(bytes.as_chunks().0.iter().copied().map(u128::from_be_bytes).collect());
        vec![Packet { header: Header::default(), transaction: Transaction::NONE, flits }]
    }
}
