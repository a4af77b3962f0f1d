//! Describes a 256 B flit for `explain`.

use flitwise_base::coding::pcie::FEC_AT;

use super::header::DLP_AT;
use crate::anatomy::{ASSUMED, CodedPacket, Codeword, Layer};

/// Describes the bytes of a flit that are not payload.
pub fn flit_overhead(bytes: &[u8]) -> Layer {
    let fields = [
        ("usage", 2, "1: it has a payload"),
        ("prior", 1, "1: the flit before had a payload"),
        ("reserved", 1, ""),
        ("command", 2, "0 seq is this flit's, 1 Ack, 2 Nak"),
        ("seq", 10, "for replay; each link has its own"),
        ("segment headers", 16, "where TL flits start"),
        ("unused", 16, ""),
        ("CRC", 64, ""),
        ("FEC", 48, "corrects one byte in each of three groups"),
    ];
    Layer::read(&mut &bytes[DLP_AT..], "PCIe flit: 236 B of room for TL flits, and then these", ASSUMED, &fields)
}

/// Shows a flit as its three FEC groups, and as the bytes that each of `lanes` lanes carries.
pub fn coded(flit: &[u8], lanes: usize) -> CodedPacket {
    let strided = |bytes: &[u8], first: usize, step: usize| {
        bytes.iter().skip(first).step_by(step).map(|&byte| byte.into()).collect()
    };
    let codeword = |group| Codeword {
        message: strided(&flit[..FEC_AT], group, 3),
        parity: strided(&flit[FEC_AT..], (group + 2) % 3, 3),
    };
    CodedPacket {
        code: "the PCIe flit's FEC".into(),
        symbol_bits: 8,
        codewords: (0..3).map(codeword).collect(),
        lanes: (0..lanes).map(|lane| strided(flit, lane, lanes)).collect(),
    }
}
