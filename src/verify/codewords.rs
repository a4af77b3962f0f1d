//! The `rs544` layer: RS(544,514) codewords. As bytes, symbol i is bits 10i to 10i + 9 of one little-endian number,
//! which is the order on the wire.

use flitwise_base::coding::reed_solomon::RS544;
use flitwise_base::support::Rng;
use flitwise_protocol::monitor::{Findings, Monitor, MonitorOptions, NegativeVector, SentUnit, Side};
use flitwise_protocol::{Rule, rules};

/// The size of a codeword in bytes.
pub const BYTES: usize = 680;
/// The size of a codeword in symbols.
pub const SYMBOLS: usize = 544;
/// The number of values that a 10-bit symbol can have.
pub const SYMBOL_VALUES: u16 = 1 << 10;
/// The most wrong symbols that the code corrects.
pub const MAX_CORRECTABLE: usize = 15;

rules! {
    RULES:
    PARITY "rs.parity", "the parity must be that of the message", "IEEE 802.3 §119.2.4.6";
    UNCORRECTABLE "rs.uncorrectable", "at most 15 symbols can be corrected", "IEEE 802.3 §119.2.5.3";
}

/// Packs symbols into bytes, four symbols into five bytes.
pub fn pack(symbols: &[u16]) -> Vec<u8> {
    let five = |four: &[u16; 4]| {
        four.iter().rev().fold(0, |bits, &symbol| bits << 10 | u64::from(symbol)).to_le_bytes().into_iter().take(5)
    };
    symbols.as_chunks().0.iter().flat_map(five).collect()
}

/// Reverses [`pack`].
fn unpack(bytes: &[u8]) -> Vec<u16> {
    let four = |five: &[u8; 5]| {
        let bits = five.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        [0, 10, 20, 30].map(|at| (bits >> at) as u16 % SYMBOL_VALUES)
    };
    bytes.as_chunks().0.iter().flat_map(four).collect()
}

/// Fills in the parity symbols of a codeword.
pub fn seal(bytes: &mut [u8]) {
    let mut symbols = unpack(bytes);
    RS544.encode(&mut symbols);
    bytes.copy_from_slice(&pack(&symbols));
}

/// Corrects an RS(544,514) codeword, and returns how many symbols were wrong. Returns `None`, and changes nothing, if
/// too many were. Symbol i is bits 10i to 10i + 9 of the bytes, taken as one little-endian number.
///
/// ```
/// let mut codeword = [7; 680];
/// flitwise::verify::seal("rs544", &mut codeword)?;
/// codeword[0] = 0;
/// assert_eq!((flitwise::verify::correct_rs544(&mut codeword), codeword[0]), (Some(1), 7));
/// # Ok::<(), flitwise::Error>(())
/// ```
pub fn correct_rs544(codeword: &mut [u8; BYTES]) -> Option<usize> {
    let mut symbols = unpack(codeword);
    let errors = RS544.decode(&mut symbols)?;
    codeword.copy_from_slice(&pack(&symbols));
    Some(errors)
}

/// Makes a random codeword in which `errors` symbols are wrong.
pub fn random(errors: usize, rng: &mut Rng) -> Vec<u8> {
    let mut symbols = Vec::from_iter((0..SYMBOLS).map(|_| rng.below(SYMBOL_VALUES.into()) as u16));
    RS544.encode(&mut symbols);
    let mut intact = Vec::from_iter(0..SYMBOLS);
    for _ in 0..errors {
        let error = 1 + rng.below((SYMBOL_VALUES - 1).into()) as u16;
        let index = intact.swap_remove(rng.below(intact.len() as u64) as usize);
        symbols[index] ^= error;
    }
    pack(&symbols)
}

pub fn negative_vectors() -> Vec<NegativeVector> {
    let vector = |rule, errors| {
        NegativeVector::new(rule, vec![SentUnit::new(Side::Near, random(errors, &mut Rng::new(0, &[])))])
    };
    vec![vector(&PARITY, 1), vector(&UNCORRECTABLE, MAX_CORRECTABLE + 1)]
}

/// The monitor of a stream of codewords.
pub struct CodewordMonitor(pub MonitorOptions);

impl Monitor for CodewordMonitor {
    fn observe(&mut self, _side: Side, bytes: &[u8], _message_bits: u8, findings: &mut Findings) {
        let received = unpack(bytes);
        let mut symbols = received.clone();
        let Some(errors) = RS544.decode(&mut symbols) else {
            findings.cover("uncorrectable");
            findings.describe(|fields| _ = fields.flag("correctable", false));
            RS544.encode(&mut symbols);
            let index = (0..SYMBOLS).find(|&index| symbols[index] != received[index]).unwrap_or(0);
            return findings.report(UNCORRECTABLE.violation("first parity symbol that differs", index as u64));
        };
        let wrong = || (0..SYMBOLS).filter(|&index| symbols[index] != received[index]);
        findings.cover(if errors == 0 { "clean" } else { "corrected" });
        findings.cover_if(errors == MAX_CORRECTABLE, "15-errors");
        if let Some(index) = wrong().next().filter(|_| !self.0.lossy) {
            let hint = format!("symbol {index} should be {:#x}, and {errors} are wrong in all", symbols[index]);
            findings.report(PARITY.violation_with_hint("symbol", received[index], hint));
        }
        findings.describe(|fields| {
            fields.flag("correctable", true).number("errors", errors as u64);
            fields.numbers("wrong_symbols", wrong().map(|index| index as u64));
            fields.bytes("codeword", &pack(&symbols));
        });
    }

    fn rules(&self) -> Vec<&'static Rule> {
        RULES.into()
    }

    fn features(&self) -> Vec<&'static str> {
        vec!["clean", "corrected", "15-errors", "uncorrectable"]
    }
}
