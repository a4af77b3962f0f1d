//! TL flits and message words in the segments of a DL flit (§6.3.4).

use super::flit::Flit;
use super::format::Format;
use crate::ualink::tl::{self, Train};
use crate::ualink::{Checked, rules};

const TL_SECTORS: usize = 16;

// A segment header (Table 6-2). A slot's message bits lie just below its start bit.
const HAS_WORD: u8 = 1;
const START_BIT: [u8; 2] = [4, 7];

/// A place in the payload, in sectors, and what may or must go there.
#[derive(Clone, Copy)]
enum Place {
    Word {
        segment: usize,
        at: usize,
    },
    /// The rest of a TL flit that started in the segment before.
    Carry {
        at: usize,
        len: usize,
    },
    /// A TL flit may start here, with room for `len` of its sectors.
    Start {
        segment: usize,
        slot: usize,
        at: usize,
        len: usize,
    },
}

/// The walk that drawing and unpacking share. `used` says whether a place is taken. Given the sectors
/// carried into the flit, it returns those carried out.
fn walk(segments: &[usize], mut carry: usize, mut used: impl FnMut(Place) -> bool) -> usize {
    let mut first = 0;
    for (segment, sectors) in segments.iter().enumerate() {
        let end = first + sectors;
        let mut at = first + usize::from(used(Place::Word { segment, at: first }));
        if carry > 0 {
            used(Place::Carry { at, len: carry });
            at += std::mem::take(&mut carry);
        }
        for slot in 0..2 {
            let len = TL_SECTORS.min(end - at);
            if len > 0 && used(Place::Start { segment, slot, at, len }) {
                (at, carry) = (at + len, TL_SECTORS - len);
            } else if slot == 0 {
                at = first + TL_SECTORS;
            }
        }
        first = end;
    }
    carry
}

/// What a payload flit gives its receiver.
#[derive(Clone, Debug, Default)]
pub struct Body {
    /// The TL flits that end in it.
    pub train: Train,
    pub words: Vec<u32>,
    /// At `wire`, its bytes. Of the rest, only the stamps are then kept.
    pub image: Option<Box<Flit>>,
}

#[derive(Clone, Default)]
pub struct Packer {
    carry: usize,
    /// The TL flit that starts in one DL flit and ends in the next.
    straddler: Train,
    /// Bodies that have been received, to be filled again while they are still in the cache.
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
        if self.spare.len() < 24 {
            self.spare.push(body);
        }
    }

    /// The next payload flit, unless there is nothing to put in it. `fill` adds a number of TL flits to
    /// a train, and says whether it had that many. TL flits that are all ready at the start follow one
    /// another without a gap, so how many fit is a matter of counting sectors.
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
        let room = F::SECTORS - carry_in - body.words.len();
        let (whole, left) = (room / TL_SECTORS, room % TL_SECTORS);
        let straddles = fill(&mut body.train, whole as u32) && left > 0 && fill(&mut self.straddler, 1);
        self.carry = if straddles { TL_SECTORS - left } else { 0 };
        if body.train.is_empty() && body.words.is_empty() {
            self.spare.push(body);
            return None;
        }
        if wire {
            self.draw(F::SEGMENTS, &mut body, carry_in);
        }
        Some(body)
    }

    /// Turns a body into bytes.
    #[inline(never)]
    fn draw(&self, segments: &[usize], Body { train, words, image }: &mut Body, carry_in: usize) {
        let Flit { segment_headers, payload } = &mut **image.get_or_insert_with(|| Box::new(Flit::NOP));
        (*segment_headers, *payload) = (Flit::NOP.segment_headers, Flit::NOP.payload);
        let mut flits = train.emit().chain(self.straddler.emit());
        let mut current = if carry_in > 0 { flits.next() } else { None };
        let carry_out = walk(segments, carry_in, |place| {
            let mut put = |at: usize, bytes: &[u8]| payload[4 * at..][..bytes.len()].copy_from_slice(bytes);
            match place {
                Place::Word { segment, at } => words.get(segment).map(|word| {
                    segment_headers[segment] |= HAS_WORD;
                    put(at, &word.to_le_bytes());
                }),
                Place::Carry { at, len } => current.as_ref().map(|(flit, _)| put(at, &flit[4 * (TL_SECTORS - len)..])),
                Place::Start { segment, slot, at, len } => {
                    current = flits.next();
                    current.as_ref().map(|(flit, message_bits)| {
                        segment_headers[segment] |= (4 | message_bits) << (START_BIT[slot] - 2);
                        put(at, &flit[..4 * len]);
                    })
                }
            }
            .is_some()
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
    carry: usize,
    /// The TL flit being gathered, and its message bits.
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
    /// One for each number of sectors that can be carried into a flit.
    pub fn of_every_carry() -> Vec<Self> {
        (0..TL_SECTORS).map(|carry| Self { carry, ..Self::default() }).collect()
    }

    pub fn carry(&self) -> usize {
        self.carry
    }

    pub fn unpack(&mut self, segments: &[usize], flit: &Flit) -> Checked<&mut Body> {
        let Self { partial, message_bits, body, .. } = self;
        body.words.clear();
        body.train.clear_flits();
        let mut unread = flit.segment_headers;
        let sectors = flit.payload.as_chunks::<4>().0;
        self.carry = walk(segments, self.carry, |place| {
            let (at, len, from) = match place {
                Place::Word { segment, .. } if unread[segment] & HAS_WORD == 0 => return false,
                Place::Start { segment, slot, .. } if unread[segment] >> START_BIT[slot] & 1 == 0 => return false,
                Place::Word { at, .. } => {
                    body.words.push(u32::from_le_bytes(sectors[at]));
                    return true;
                }
                Place::Carry { at, len } => (at, len, TL_SECTORS - len),
                Place::Start { segment, slot, at, len } => {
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
        match unread.iter().position(|header| header >> START_BIT[1] == 1) {
            None => Ok(&mut self.body),
            Some(segment) => {
                let header = flit.segment_headers[segment];
                Err(rules::SEGMENT.by("segment header", header))
            }
        }
    }
}
