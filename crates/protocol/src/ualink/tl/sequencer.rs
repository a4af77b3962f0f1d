//! The order of half-flits (§5.1.1). A control half-flit is followed by the data and byte enables of its fields, which
//! it is said to *owe*. Control must be in the lower half of a flit, so if one owed half-flit is left, the two change
//! places. That is the *swap*.

use std::collections::VecDeque;

use super::field::Control;
use super::flit::{HALF_BYTES, Half, HalfBytes, POISON, Train};
use crate::ualink::upli::{Header, Transfer};

/// Returns which 64-bit slot of the byte-enable half-flit holds the enables of a request's first beat.
pub fn first_enable_slot(transfer: &Transfer) -> usize {
    if let Header::Request(request) = transfer.header() { (request.address() >> 6) as usize % 4 } else { 0 }
}

/// Puts a sender's half-flits in order.
///
/// While two or more half-flits are owed, call `send_data`. Otherwise call `owe` or `owe_blank` for each field of the
/// next control half-flit, and then `send_control`.
#[derive(Clone, Default)]
pub struct Sequencer {
    /// The number of half-flits that control fields have announced so far.
    announced: u64,
    /// The number of those half-flits that have been sent.
    sent: u64,
    /// The owed half-flits that are not blank, each with its position in the count of `announced`.
    contents: VecDeque<(u64, Half)>,
}

impl Sequencer {
    #[inline]
    pub fn owed(&self) -> u64 {
        self.announced - self.sent
    }

    /// Queues half-flits whose bytes are not simulated.
    #[inline(always)]
    pub fn owe_blank(&mut self, halves: u8) {
        self.announced += u64::from(halves);
    }

    /// Queues the data and the byte enables of `transfer`.
    pub fn owe(&mut self, transfer: &Transfer) {
        let data_halves = 2 * transfer.shape.beats();
        for index in 0..data_halves {
            let half = match &transfer.beats {
                _ if transfer.shape.poison() >> (index / 2) & 1 == 1 => Half::message(POISON, 0),
                Some(beats) => Half::Bytes(beats.bytes.as_chunks().0[usize::from(index)]),
                None => continue,
            };
            self.contents.push_back((self.announced + u64::from(index), half));
        }
        if transfer.shape.has_enables() {
            let enables = transfer.enables();
            let first = first_enable_slot(transfer);
            let slots = std::array::from_fn(|slot| enables[(slot + 4 - first) % 4]);
            self.contents.push_back((self.announced + u64::from(data_halves), Half::Bytes(from_words(slots))));
        }
        self.owe_blank(transfer.shape.halves());
    }

    #[inline(always)]
    fn send_owed(&mut self, train: &mut Train) {
        match self.contents.pop_front_if(|(number, _)| *number == self.sent) {
            Some((_, half)) => train.push(half),
            None => train.push(Half::Blank),
        }
        self.sent += 1;
    }

    /// Sends between one and `limit` flits of owed half-flits, and returns how many. No control half-flit may be sent
    /// while two or more are owed.
    #[inline(always)]
    pub fn send_data(&mut self, train: &mut Train, limit: u32) -> u32 {
        debug_assert!(self.owed() >= 2, "a data flit needs two half-flits");
        let blank_until = self.contents.front().map_or(self.announced, |(number, _)| *number);
        let blank = limit.min((blank_until - self.sent) as u32 / 2);
        if blank == 0 {
            self.send_owed(train);
            self.send_owed(train);
            return 1;
        }
        train.push_blank_flits(blank);
        self.sent += 2 * u64::from(blank);
        blank
    }

    /// Sends a flit that starts with `control`, whose fields have been given to `owe`. The upper half takes the
    /// authentication tags if there are any, or else the oldest owed half-flit, or else the mandatory NOP.
    #[inline(always)]
    pub fn send_control(&mut self, control: &Control, tags: Option<[u64; 4]>, train: &mut Train) {
        train.push(if *control == Control::default() { Half::Blank } else { Half::Bytes(control.0) });
        match tags {
            Some([0, 0, 0, 0]) => train.push(Half::Blank),
            Some(tags) => train.push(Half::Bytes(from_words(tags))),
            None if self.owed() > 0 => self.send_owed(train),
            None => train.push(Half::Blank),
        }
    }
}

fn from_words(words: [u64; 4]) -> HalfBytes {
    let mut bytes = [0; HALF_BYTES];
    bytes.copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
    bytes
}

pub fn to_words(bytes: &HalfBytes) -> [u64; 4] {
    std::array::from_fn(|index| u64::from_le_bytes(bytes.as_chunks().0[index]))
}
