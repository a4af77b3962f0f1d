//! RS(544,514) codewords. As bytes, symbol i is bits 10i to 10i + 9 of one little-endian number, which is the wire's order.

use flitwise_base::coding::reed_solomon::RS544;
use flitwise_base::support::Rng;
use flitwise_protocol::monitor::{Given, Monitor, NegativeVector, Notes, Side};
use flitwise_protocol::{Rule, rules};

pub const BYTES: usize = 680;
pub const SYMBOLS: usize = 544;

rules! {
    RULES:
    PARITY "rs.parity", "the parity must be that of the message", "IEEE 802.3 §119.2.4.6";
    UNCORRECTABLE "rs.uncorrectable", "at most 15 symbols can be corrected", "IEEE 802.3 §119.2.5.3";
}

pub fn pack(symbols: &[u16]) -> Vec<u8> {
    let five = |four: &[u16; 4]| {
        four.iter().rev().fold(0, |bits, &symbol| bits << 10 | u64::from(symbol)).to_le_bytes().into_iter().take(5)
    };
    symbols.as_chunks().0.iter().flat_map(five).collect()
}

fn unpack(bytes: &[u8]) -> Vec<u16> {
    let four = |five: &[u8; 5]| {
        let bits = five.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
        [0, 10, 20, 30].map(|at| (bits >> at) as u16 & 0x3FF)
    };
    bytes.as_chunks().0.iter().flat_map(four).collect()
}

pub fn seal(bytes: &mut [u8]) {
    let mut symbols = unpack(bytes);
    RS544.encode(&mut symbols);
    bytes.copy_from_slice(&pack(&symbols));
}

/// Corrects an RS(544,514) codeword, and says how many symbols were wrong. With `None` there were too many, and it is
/// unchanged. Symbol i is bits 10i to 10i + 9 of the bytes, as one little-endian number.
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
    RS544.decode(&mut symbols).inspect(|_| codeword.copy_from_slice(&pack(&symbols)))
}

/// A codeword with so many wrong symbols.
pub fn random(errors: usize, rng: &mut Rng) -> Vec<u8> {
    let mut symbols = Vec::from_iter((0..SYMBOLS).map(|_| rng.below(1024) as u16));
    RS544.encode(&mut symbols);
    let mut places = Vec::from_iter(0..SYMBOLS);
    for _ in 0..errors {
        symbols[places.swap_remove(rng.below(places.len() as u64) as usize)] ^= 1 + rng.below(1023) as u16;
    }
    pack(&symbols)
}

pub fn negative_vectors() -> Vec<NegativeVector> {
    let specimen =
        |(rule, errors)| NegativeVector::new(rule, vec![(Side::Near, random(errors, &mut Rng::new(0, &[])), 0)]);
    [(&PARITY, 1), (&UNCORRECTABLE, 16)].map(specimen).into()
}

pub struct Codewords(pub Given);

impl Monitor for Codewords {
    fn observe(&mut self, _side: Side, bytes: &[u8], _message_bits: u8, notes: &mut Notes) {
        let received = unpack(bytes);
        let mut symbols = received.clone();
        let Some(errors) = RS544.decode(&mut symbols) else {
            notes.saw("uncorrectable");
            notes.describe(|fields| _ = fields.flag("correctable", false));
            RS544.encode(&mut symbols);
            let place = (0..SYMBOLS).find(|&place| symbols[place] != received[place]).unwrap_or(0);
            return notes.broken(UNCORRECTABLE.by("first parity symbol that differs", place as u64));
        };
        let wrong = || (0..SYMBOLS).filter(|&place| symbols[place] != received[place]);
        notes.saw(if errors == 0 { "clean" } else { "corrected" });
        notes.saw_if(errors == 15, "15-errors");
        if let Some(place) = wrong().next().filter(|_| !self.0.lossy) {
            let hint = format!("symbol {place} should be {:#x}, and {errors} are wrong in all", symbols[place]);
            notes.broken(PARITY.by_with_hint("symbol", received[place], hint));
        }
        notes.describe(|fields| {
            fields.flag("correctable", true).number("errors", errors as u64).list("wrong_symbols");
            wrong().fold(&mut *fields, |fields, place| fields.number("", place as u64)).end_list();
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
