//! The packets that cross an Ethernet link: typed fields at `flit` fidelity, and bytes at `wire`.

use std::sync::Arc;

use flitwise_base::coding::Block;
use flitwise_base::transaction::DelayBreakdown;

use super::control::{MacControl, OrderedSet};
use super::frame::{self, Body, Fcs, Frame, FrameBytes, Framing, MIN_FRAME, NetworkHeader};
use crate::standalone::{FromWire, OnWire, WireUnit};

/// A frame for the layer above, or a control frame for the MAC itself.
#[derive(Clone)]
pub enum Content<F> {
    Data(Frame<F>),
    Control(MacControl),
}

/// A frame or an ordered set on a link. A packet arrives with its first bit, so that a switch can cut through.
pub enum Packet<F> {
    Frame {
        seq: Option<u32>,
        fcs: Fcs,
        content: Content<F>,
    },
    FrameBytes {
        preamble: [u8; 8],
        octets: Arc<FrameBytes>,
        delays: DelayBreakdown,
    },
    OrderedSet(OrderedSet),
    OrderedSetBytes([u8; 8]),
    /// A packet so damaged that the receiver never sees it begin.
    Lost,
}

/// An ordered set or a frame, as a capture or a test bench holds it.
///
/// A frame runs from its destination address to its FCS. Its preamble may precede it, and must if it carries an LLR
/// sequence number.
pub enum CapturedUnit<'a> {
    OrderedSet([u8; 8]),
    /// A frame without its preamble, and the sequence number that the preamble carried.
    Frame(Option<u32>, &'a [u8]),
}

impl<'a> CapturedUnit<'a> {
    /// Recognises an ordered set by its length, and a preamble by its fixed bytes.
    pub fn of(bytes: &'a [u8]) -> Self {
        match bytes.split_first_chunk::<8>() {
            Some((&set, [])) => Self::OrderedSet(set),
            Some((&preamble @ [0xFB | 0x55, _, _, _, 0x55, 0x55, 0x55, 0xD5], frame)) => {
                Self::Frame(frame::seq_in(preamble), frame)
            }
            _ => Self::Frame(None, bytes),
        }
    }
}

impl<F> OnWire for Packet<F> {
    fn units(&self) -> Vec<Option<WireUnit>> {
        vec![match self {
            Self::FrameBytes { preamble, octets, .. } => {
                let shown = if frame::seq_in(*preamble).is_some() { &preamble[..] } else { &[] };
                Some(WireUnit::new([shown, &octets.bytes].concat(), MacControl::parse(&octets.bytes).is_none()))
            }
            Self::OrderedSetBytes(bytes) => Some(WireUnit::new(bytes.into(), false)),
            _ => None,
        }]
    }
}

impl<F> FromWire for Packet<F> {
    fn of_bytes(bytes: &[u8]) -> Self {
        match CapturedUnit::of(bytes) {
            CapturedUnit::OrderedSet(bytes) => Self::OrderedSetBytes(bytes),
            CapturedUnit::Frame(seq, bytes) => {
                let octets = Arc::new(FrameBytes::without_sidebands(bytes.into()));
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
    /// Makes the packet for a frame. `wire` says whether a control frame is encoded; a data frame already is or is not.
    #[inline]
    pub fn of_frame(seq: Option<u32>, content: Content<F>, wire: bool) -> Self {
        let (octets, delays) = match content {
            Content::Data(Frame { body: Body::Bytes(octets), route, .. }) => (octets, route.delays),
            Content::Control(control) if wire => {
                (Arc::new(FrameBytes::without_sidebands(control.emit())), DelayBreakdown::default())
            }
            Content::Data(Frame { poisoned: true, .. }) => return Self::Frame { seq, fcs: Fcs::Poisoned, content },
            _ => return Self::Frame { seq, fcs: Fcs::Good, content },
        };
        Self::FrameBytes { preamble: frame::preamble(seq), octets, delays }
    }

    /// Returns the contents of a data frame at `flit` fidelity.
    #[inline]
    pub fn fields(&self) -> Option<&F> {
        match self {
            Self::Frame { content: Content::Data(Frame { body: Body::Fields(fields), .. }), .. } => Some(fields),
            _ => None,
        }
    }

    /// Returns the bytes of a frame at `wire` fidelity.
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

    /// Returns the blocks that the PCS sends, if the packet has bytes.
    pub fn blocks(&self) -> Option<Vec<Block>> {
        match self {
            Self::FrameBytes { preamble, octets, .. } => Some(frame::blocks(*preamble, &octets.bytes)),
            Self::OrderedSetBytes(bytes) => Some(vec![Block::ordered_set(*bytes)]),
            _ => None,
        }
    }

    /// Replaces the packet's bytes with those of the received `blocks`, up to the first error block. Returns that
    /// block's index.
    pub fn take_blocks(&mut self, blocks: &[Block]) -> Option<usize> {
        let error = blocks.iter().position(|&block| block == Block::ERROR);
        // The type field of a control block is not a byte of the packet.
        let good = blocks[..error.unwrap_or(blocks.len())].iter();
        let received = good.flat_map(|block| block.bytes().into_iter().skip(block.control.into()));
        let (head, rest) = match self {
            Self::FrameBytes { preamble, octets, .. } => (preamble, &mut Arc::make_mut(octets).bytes[..]),
            Self::OrderedSetBytes(bytes) => (bytes, &mut [][..]),
            _ => return error,
        };
        for (byte, received) in head[1..].iter_mut().chain(rest).zip(received) {
            *byte = received;
        }
        error
    }

    /// Applies the damage of an uncorrectable codeword that starts at byte `offset` of the frame.
    pub fn damage(&mut self, offset: usize) {
        match self {
            _ if offset < MIN_FRAME.into() => *self = Self::Lost,
            Self::Frame { fcs, .. } => *fcs = Fcs::Bad,
            // The FCS always detects one bad byte, so both fidelities lose the same frames.
            Self::FrameBytes { octets, .. } => {
                let bytes = &mut Arc::make_mut(octets).bytes;
                let offset = offset.min(bytes.len() - 1);
                bytes[offset] ^= 0x5A;
            }
            _ => *self = Self::Lost,
        }
    }

    /// Decodes a packet of bytes into typed fields, from its bytes alone. Any other packet is returned as it is.
    #[inline]
    pub fn parsed(self, framing: &impl Framing<Fields = F>) -> Self {
        match self {
            Self::OrderedSetBytes(bytes) => OrderedSet::parse(bytes).map_or(Self::Lost, Self::OrderedSet),
            Self::FrameBytes { preamble, octets, delays } => {
                let seq = frame::seq_in(preamble);
                let fcs = frame::check(&octets.bytes);
                let len = octets.bytes.len() as u16;
                let content = match (MacControl::parse(&octets.bytes), framing.route(&octets.bytes)) {
                    (Some(control), _) => Content::Control(control),
                    (None, Some(route)) => {
                        let route = NetworkHeader { delays, ..route };
                        Content::Data(Frame { route, len, poisoned: fcs == Fcs::Poisoned, body: Body::Bytes(octets) })
                    }
                    (None, None) => return Self::Lost,
                };
                Self::Frame { seq, fcs, content }
            }
            fields => fields,
        }
    }
}
