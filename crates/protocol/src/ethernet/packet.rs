//! What crosses an Ethernet link, as fields or as bytes.

use std::sync::Arc;

use super::control::{MacControl, OrderedSet};
use super::frame::{self, Body, Fcs, Frame, Framing, MIN_FRAME, Octets, Route};
use crate::peer::{OnWire, Unit};
use flitwise_base::coding::Block;
use flitwise_base::transaction::DelayBreakdown;

/// A frame for the layer above, or one for the MAC itself.
#[derive(Clone)]
pub enum Content<F> {
    Data(Frame<F>),
    Control(MacControl),
}

/// It arrives with its first bit, so that a switch can cut through.
pub enum Packet<F> {
    Frame {
        seq: Option<u32>,
        fcs: Fcs,
        content: Content<F>,
    },
    FrameBytes {
        preamble: [u8; 8],
        octets: Arc<Octets>,
        delays: DelayBreakdown,
    },
    OrderedSet(OrderedSet),
    OrderedSetBytes([u8; 8]),
    /// Something so damaged that the receiver never sees it begin.
    Lost,
}

/// What a capture or a test bench has: an ordered set, or a frame from its address to its FCS. A frame may have its preamble
/// before it, and must if LLR numbers it.
pub enum Piece<'a> {
    OrderedSet([u8; 8]),
    Frame(Option<u32>, &'a [u8]),
}

impl<'a> Piece<'a> {
    pub fn of(bytes: &'a [u8]) -> Self {
        match bytes.split_first_chunk::<8>() {
            Some((&set, [])) => Self::OrderedSet(set),
            Some((&lead @ [0xFB | 0x55, _, _, _, 0x55, 0x55, 0x55, 0xD5], frame)) => {
                Self::Frame(frame::seq_in(lead), frame)
            }
            _ => Self::Frame(None, bytes),
        }
    }
}

impl<F> OnWire for Packet<F> {
    fn units(&self) -> Vec<Option<Unit>> {
        vec![match self {
            Self::FrameBytes { preamble, octets, .. } => {
                let lead = &preamble[..if frame::seq_in(*preamble).is_some() { 8 } else { 0 }];
                Some(Unit::new([lead, &octets.bytes].concat(), MacControl::parse(&octets.bytes).is_none()))
            }
            Self::OrderedSetBytes(bytes) => Some(Unit::new(bytes.into(), false)),
            _ => None,
        }]
    }

    fn of_bytes(bytes: &[u8]) -> Self {
        match Piece::of(bytes) {
            Piece::OrderedSet(bytes) => Self::OrderedSetBytes(bytes),
            Piece::Frame(seq, bytes) => {
                let octets = Arc::new(Octets { bytes: bytes.into(), sidebands: Vec::new() });
                Self::FrameBytes { preamble: frame::preamble(seq), octets, delays: DelayBreakdown::default() }
            }
        }
    }
}

impl<F> Content<F> {
    #[inline]
    pub fn len(&self) -> u16 {
        if let Self::Data(frame) = self { frame.len } else { MIN_FRAME }
    }
}

impl<F> Packet<F> {
    #[inline]
    pub fn of_frame(seq: Option<u32>, content: Content<F>, wire: bool) -> Self {
        let (octets, delays) = match content {
            Content::Data(Frame { body: Body::Bytes(octets), route, .. }) => (octets, route.delays),
            Content::Control(control) if wire => {
                (Arc::new(Octets { bytes: control.emit(), sidebands: Vec::new() }), DelayBreakdown::default())
            }
            Content::Data(Frame { poisoned: true, .. }) => return Self::Frame { seq, fcs: Fcs::Poisoned, content },
            _ => return Self::Frame { seq, fcs: Fcs::Good, content },
        };
        Self::FrameBytes { preamble: frame::preamble(seq), octets, delays }
    }

    #[inline]
    pub fn fields(&self) -> Option<&F> {
        match self {
            Self::Frame { content: Content::Data(Frame { body: Body::Fields(fields), .. }), .. } => Some(fields),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn frame_bytes(&self) -> Option<Vec<u8>> {
        if let Self::FrameBytes { octets, .. } = self { Some(octets.bytes.clone()) } else { None }
    }

    #[inline]
    pub fn is_frame(&self) -> bool {
        matches!(self, Self::Frame { .. } | Self::FrameBytes { .. })
    }

    pub fn of_ordered_set(set: OrderedSet, wire: bool) -> Self {
        if wire { Self::OrderedSetBytes(set.emit()) } else { Self::OrderedSet(set) }
    }

    /// What the PCS is given, if it has bytes.
    pub fn blocks(&self) -> Option<Vec<Block>> {
        match self {
            Self::FrameBytes { preamble, octets, .. } => Some(frame::blocks(*preamble, &octets.bytes)),
            Self::OrderedSetBytes(bytes) => Some(vec![Block::ordered_set(*bytes)]),
            _ => None,
        }
    }

    /// Takes its bytes from what the PCS has made of `blocks`, up to the first that is an error. Gives that one's place.
    pub fn take_blocks(&mut self, blocks: &[Block]) -> Option<usize> {
        let error = blocks.iter().position(|&block| block == Block::ERROR);
        // The types of the control blocks are no part of it.
        let good = blocks[..error.unwrap_or(blocks.len())].iter();
        let received = good.flat_map(|block| block.bytes().into_iter().skip(block.control.into()));
        let (head, rest) = match self {
            Self::FrameBytes { preamble, octets, .. } => (preamble, &mut Arc::make_mut(octets).bytes[..]),
            Self::OrderedSetBytes(bytes) => (bytes, &mut [][..]),
            _ => return error,
        };
        head[1..].iter_mut().chain(rest).zip(received).for_each(|(byte, received)| *byte = received);
        error
    }

    /// What an uncorrectable codeword does to it from byte `offset` of the frame on.
    pub fn damage(&mut self, offset: usize) {
        match self {
            _ if offset < MIN_FRAME.into() => *self = Self::Lost,
            Self::Frame { fcs, .. } => *fcs = Fcs::Bad,
            // One bad byte is always enough for the FCS, so both fidelities lose the same frames.
            Self::FrameBytes { octets, .. } => {
                let bytes = &mut Arc::make_mut(octets).bytes;
                let offset = offset.min(bytes.len() - 1);
                bytes[offset] ^= 0x5A;
            }
            _ => *self = Self::Lost,
        }
    }

    /// The same packet as fields, worked out from its bytes alone.
    #[inline]
    pub fn parsed(self, framing: &impl Framing<Fields = F>) -> Self {
        match self {
            Self::OrderedSetBytes(bytes) => OrderedSet::parse(bytes).map_or(Self::Lost, Self::OrderedSet),
            Self::FrameBytes { preamble, octets, delays } => {
                let (seq, fcs, len) = (frame::seq_in(preamble), frame::check(&octets.bytes), octets.bytes.len() as u16);
                let content = match (MacControl::parse(&octets.bytes), framing.route(&octets.bytes)) {
                    (Some(control), _) => Content::Control(control),
                    (None, Some(route)) => {
                        let (poisoned, body) = (fcs == Fcs::Poisoned, Body::Bytes(octets));
                        Content::Data(Frame { route: Route { delays, ..route }, len, poisoned, body })
                    }
                    (None, None) => return Self::Lost,
                };
                Self::Frame { seq, fcs, content }
            }
            fields => fields,
        }
    }
}
