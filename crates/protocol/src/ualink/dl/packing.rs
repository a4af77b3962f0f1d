//! Packs TL flits and message words into the segments of a DL flit, and unpacks them (§6.3.4).

use super::flit::Flit;
use super::format::Format;
use crate::ualink::tl::{self, Train};
use crate::ualink::{Checked, rules};

/// The number of 4 B sectors in a TL flit.
const TL_SECTORS: usize = 16;
/// The largest number of bodies that a packer keeps for reuse.
const MAX_SPARE_BODIES: usize = 24;

/// The bit of a segment header that says that the segment starts with a message word (Table 6-2).
const HAS_WORD: u8 = 1;
/// The header bits that say that a TL flit starts in a segment's first slot, or in its second. That flit's two message
/// bits lie just below it.
const START_BIT: [u8; 2] = [4, 7];

/// A position in the payload, and what may or must go there. `at` and `len` are in sectors.
#[derive(Clone, Copy)]
enum Position {
    /// A message word may go here.
    Word { segment: usize, at: usize },
    /// The rest of a TL flit that started in the segment before must go here.
    Carry { at: usize, len: usize },
    /// A TL flit may start here, with room for `len` of its sectors.
    Start { segment: usize, slot: usize, at: usize, len: usize },
}

/// Visits the positions of a payload in order, for both encoding and unpacking. `used` returns whether a position is
/// taken. `carry` is the number of sectors carried into the flit, and the result is the number carried out of it.
fn walk(segments: &[usize], mut carry: usize, mut used: impl FnMut(Position) -> bool) -> usize {
    let mut first = 0;
    for (segment, sectors) in segments.iter().enumerate() {
        let end = first + sectors;
        let mut at = first + usize::from(used(Position::Word { segment, at: first }));
        if carry > 0 {
            used(Position::Carry { at, len: carry });
            at += std::mem::take(&mut carry);
        }
        for slot in 0..2 {
            let len = TL_SECTORS.min(end - at);
            if len > 0 && used(Position::Start { segment, slot, at, len }) {
                at += len;
                carry = TL_SECTORS - len;
            } else if slot == 0 {
                at = first + TL_SECTORS;
            }
        }
        first = end;
    }
    carry
}

/// The contents of a payload flit.
#[derive(Clone, Debug, Default)]
pub struct Body {
    /// The TL flits that end in this DL flit.
    pub train: Train,
    /// The words of DL messages, one for each segment at most.
    pub words: Vec<u32>,
    /// The flit's bytes, at `wire` fidelity. Of the other fields, only the train's sidebands are then kept.
    pub image: Option<Box<Flit>>,
}

/// Builds the bodies of payload flits.
#[derive(Clone, Default)]
pub struct Packer {
    /// The number of sectors of `straddler` that must go in the next DL flit.
    carry: usize,
    /// The TL flit that starts in one DL flit and ends in the next.
    straddler: Train,
    /// Bodies that have been received. They are filled again while they are still in the processor's cache.
    #[expect(clippy::vec_box, reason = "the boxes themselves are what is reused")]
    spare: Vec<Box<Body>>,
}

impl Packer {
    #[inline]
    pub fn has_carry(&self) -> bool {
        self.carry > 0
    }

    #[inline]
    pub fn recycle(&mut self, body: Box<Body>) {
        if self.spare.len() < MAX_SPARE_BODIES {
            self.spare.push(body);
        }
    }

    /// Returns the body of the next payload flit, or `None` if there is nothing to send. `fill` must add the given
    /// number of TL flits to a train, and return whether it had that many. TL flits that are all ready at the start
    /// follow one another without a gap, so counting sectors tells how many fit.
    #[inline(always)]
    pub fn pack<F: Format>(
        &mut self,
        wire: bool,
        mut words: impl Iterator<Item = u32>,
        mut fill: impl FnMut(&mut Train, u32) -> bool,
    ) -> Option<Box<Body>> {
        let mut body = self.spare.pop().unwrap_or_default();
        body.train.take_from(&mut self.straddler);
        body.words.clear();
        while body.words.len() < F::SEGMENTS.len()
            && let Some(word) = words.next()
        {
            body.words.push(word);
        }
        let carry_in = self.carry;
        let free_sectors = F::SECTORS - carry_in - body.words.len();
        let whole = free_sectors / TL_SECTORS;
        let left = free_sectors % TL_SECTORS;
        let straddles = fill(&mut body.train, whole as u32) && left > 0 && fill(&mut self.straddler, 1);
        self.carry = if straddles { TL_SECTORS - left } else { 0 };
        if body.train.is_empty() && body.words.is_empty() {
            self.spare.push(body);
            return None;
        }
        if wire {
            self.encode(F::SEGMENTS, &mut body, carry_in);
        }
        Some(body)
    }

    /// Replaces the TL flits and the words of a body with their image in bytes.
    #[inline(never)]
    fn encode(&self, segments: &[usize], Body { train, words, image }: &mut Body, carry_in: usize) {
        let image = &mut **image.get_or_insert_with(|| Box::new(Flit::NOP));
        *image = Flit::NOP;
        let Flit { segment_headers, payload } = image;
        let mut flits = train.emit().chain(self.straddler.emit());
        let mut current = if carry_in > 0 { flits.next() } else { None };
        let carry_out = walk(segments, carry_in, |position| {
            let mut put = |at: usize, bytes: &[u8]| payload[4 * at..][..bytes.len()].copy_from_slice(bytes);
            match position {
                Position::Word { segment, at } => {
                    let Some(word) = words.get(segment) else { return false };
                    segment_headers[segment] |= HAS_WORD;
                    put(at, &word.to_le_bytes());
                }
                Position::Carry { at, len } => {
                    let Some(flit) = &current else { return false };
                    put(at, &flit.bytes[4 * (TL_SECTORS - len)..]);
                }
                Position::Start { segment, slot, at, len } => {
                    current = flits.next();
                    let Some(flit) = &current else { return false };
                    segment_headers[segment] |= (4 | flit.message_bits) << (START_BIT[slot] - 2);
                    put(at, &flit.bytes[..4 * len]);
                }
            }
            true
        });
        debug_assert!(carry_out == self.carry && flits.next().is_none(), "counting and walking disagree");
        drop(flits);
        words.clear();
        train.clear_flits();
    }
}

/// Recovers bodies from the bytes of accepted flits.
#[derive(Clone)]
pub struct Unpacker {
    /// The number of sectors of `partial` that the next DL flit will bring.
    carry: usize,
    /// The TL flit that is being gathered. `message_bits` belongs to it.
    partial: [u8; tl::FLIT_BYTES],
    message_bits: u8,
    body: Body,
}

impl Default for Unpacker {
    fn default() -> Self {
        Self { carry: 0, partial: [0; tl::FLIT_BYTES], message_bits: 0, body: Body::default() }
    }
}

impl Unpacker {
    /// Returns an unpacker for each number of sectors that can be carried into a flit. A monitor that joins a stream
    /// late tries them all.
    pub fn of_every_carry() -> Vec<Self> {
        (0..TL_SECTORS).map(|carry| Self { carry, ..Self::default() }).collect()
    }

    pub fn carry(&self) -> usize {
        self.carry
    }

    /// Returns the words of `flit` and the TL flits that end in it. Every accepted flit must be unpacked, in order.
    pub fn unpack(&mut self, segments: &[usize], flit: &Flit) -> Checked<&mut Body> {
        let Self { partial, message_bits, body, .. } = self;
        body.words.clear();
        body.train.clear_flits();
        let mut unread = flit.segment_headers;
        let sectors = flit.payload.as_chunks::<4>().0;
        self.carry = walk(segments, self.carry, |position| {
            let (at, len, from) = match position {
                Position::Word { segment, .. } if unread[segment] & HAS_WORD == 0 => return false,
                Position::Start { segment, slot, .. } if unread[segment] >> START_BIT[slot] & 1 == 0 => return false,
                Position::Word { at, .. } => {
                    body.words.push(u32::from_le_bytes(sectors[at]));
                    return true;
                }
                Position::Carry { at, len } => (at, len, TL_SECTORS - len),
                Position::Start { segment, slot, at, len } => {
                    *message_bits = flit.segment_headers[segment] >> (START_BIT[slot] - 2) & 3;
                    unread[segment] &= !(1 << START_BIT[slot]);
                    (at, len, 0)
                }
            };
            partial[4 * from..][..4 * len].copy_from_slice(sectors[at..][..len].as_flattened());
            if from + len == TL_SECTORS {
                body.train.push_bytes(partial, *message_bits);
            }
            true
        });
        // A start bit that the walk has not cleared announces a TL flit for which there was no room.
        match unread.iter().position(|header| header >> START_BIT[1] == 1) {
            None => Ok(&mut self.body),
            Some(segment) => {
                let header = flit.segment_headers[segment];
                Err(rules::SEGMENT.violation("segment header", header))
            }
        }
    }
}
