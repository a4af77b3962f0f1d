//! Frames, from the destination address to the FCS (IEEE 802.3 clauses 3 and 4).

use std::sync::Arc;

use crate::Unit;
use flitwise_base::coding::Block;
use flitwise_base::support::mix;
use flitwise_base::transaction::{DelayBreakdown, EndpointId, Sideband};

pub const MIN_FRAME: u16 = 64;
pub const PREAMBLE: u16 = 8;
/// The preamble and the average gap between frames.
pub const WIRE_EXTRA: u16 = PREAMBLE + 12;
const FCS: usize = 4;
/// The source of a frame that a switch has made.
pub const FROM_SWITCH: EndpointId = 0xFFFF;

/// What the link layer must know of the protocol above it.
pub trait Framing: Clone + Send {
    /// A frame's contents at `flit` fidelity.
    type Fields: Contents;

    /// What a switch reads in a frame's bytes.
    fn route(&self, frame: &[u8]) -> Option<Route>;

    /// Writes the TTL and the ECN bits, which a switch changes. The FCS is left as it was.
    fn rewrite(&self, frame: &mut [u8], route: Route);
}

pub trait Contents: Clone + Send {
    fn sidebands(&self) -> Vec<Sideband>;
}

/// What a network header says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Route {
    pub source: EndpointId,
    pub destination: EndpointId,
    /// Its priority, or link VC.
    pub class: u8,
    pub entropy: u8,
    pub ttl: Option<u8>,
    pub ecn: Ecn,
    /// The network addresses of its ends, which ECMP hashes with the entropy.
    pub addresses: [u16; 2],
    /// Not in the header: it travels beside the frame, for the transactions inside.
    pub delays: DelayBreakdown,
}

/// RFC 3168.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecn {
    Incapable = 0,
    Capable = 2,
    Congested = 3,
}

impl Route {
    /// Between accelerators whose addresses are their numbers, with no entropy and no ECN.
    #[inline]
    pub fn new(source: EndpointId, destination: EndpointId, class: u8, ttl: Option<u8>) -> Self {
        Self {
            source,
            destination,
            class,
            entropy: 0,
            ttl,
            ecn: Ecn::Incapable,
            addresses: [source, destination],
            delays: DelayBreakdown::default(),
        }
    }
}

impl Ecn {
    /// From the low two bits.
    pub fn parse(byte: u8) -> Self {
        [Self::Incapable, Self::Capable, Self::Capable, Self::Congested][usize::from(byte & 3)]
    }
}

#[derive(Clone)]
pub struct Frame<F> {
    pub route: Route,
    pub len: u16,
    /// A cut-through switch found it bad after it had begun to leave.
    pub poisoned: bool,
    pub body: Body<F>,
}

#[derive(Clone)]
pub enum Body<F> {
    Fields(F),
    Bytes(Arc<Octets>),
}

#[derive(Clone)]
pub struct Octets {
    pub bytes: Vec<u8>,
    /// Of the transactions inside, in order.
    pub sidebands: Vec<Sideband>,
}

impl<F: Contents> Unit for Frame<F> {
    #[inline]
    fn destination(&self) -> EndpointId {
        self.route.destination
    }

    #[inline]
    fn class(&self) -> usize {
        self.route.class.into()
    }

    #[inline]
    fn flow(&self) -> Option<u32> {
        let [source, destination] = self.route.addresses.map(u64::from);
        Some(mix(source << 24 | destination << 8 | u64::from(self.route.entropy)) as u32)
    }

    #[inline]
    fn size(&self) -> u32 {
        self.len.into()
    }

    #[inline]
    fn pass(&mut self, hop: DelayBreakdown) {
        self.route.delays = self.route.delays.and(hop);
    }

    fn sidebands(&self) -> Vec<Sideband> {
        match &self.body {
            Body::Fields(fields) => fields.sidebands(),
            Body::Bytes(octets) => octets.sidebands.clone(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fcs {
    Good,
    /// The inverse of the right value: bad, but no fault of this link.
    Poisoned,
    Bad,
}

/// Pads a frame to the least length and appends its FCS.
pub fn seal(frame: &mut Vec<u8>) {
    frame.resize(frame.len().max(usize::from(MIN_FRAME) - FCS), 0);
    frame.extend(crc32fast::hash(frame).to_le_bytes());
}

pub fn check(frame: &[u8]) -> Fcs {
    match frame.split_last_chunk().map(|(covered, fcs)| crc32fast::hash(covered) ^ u32::from_le_bytes(*fcs)) {
        Some(0) => Fcs::Good,
        Some(u32::MAX) => Fcs::Poisoned,
        _ => Fcs::Bad,
    }
}

impl<F> Frame<F> {
    pub fn poison(&mut self) {
        self.poisoned = true;
        self.change_bytes(|_| {});
    }

    /// Counts one switch against its TTL. False if it must be dropped.
    #[inline]
    pub fn count_hop(&mut self, framing: &impl Framing) -> bool {
        let Some(ttl) = self.route.ttl else { return true };
        self.route.ttl = Some(ttl.saturating_sub(1));
        self.rewrite(framing);
        ttl > 1
    }

    /// Brings its bytes into line with its route.
    #[inline]
    pub fn rewrite(&mut self, framing: &impl Framing) {
        let route = self.route;
        self.change_bytes(|bytes| framing.rewrite(bytes, route));
    }

    /// Changes its bytes, if it has any, and gives them a new FCS.
    #[inline]
    fn change_bytes(&mut self, change: impl FnOnce(&mut [u8])) {
        if let Body::Bytes(octets) = &mut self.body
            && let Some((covered, fcs)) = Arc::make_mut(octets).bytes.split_last_chunk_mut()
        {
            change(covered);
            *fcs = (crc32fast::hash(covered) ^ if self.poisoned { u32::MAX } else { 0 }).to_le_bytes();
        }
    }
}

/// The preamble as the MII sees it. A frame that LLR protects carries its number there (§5.1.1.1).
pub fn preamble(seq: Option<u32>) -> [u8; 8] {
    match seq {
        Some(seq) => [0xFB, ((seq >> 16) as u8) << 4 | 0x7, (seq >> 8) as u8, seq as u8, 0x55, 0x55, 0x55, 0xD5],
        None => [0xFB, 0x55, 0x55, 0x55, 0x55, 0x55, 0x55, 0xD5],
    }
}

pub fn blocks(preamble: [u8; 8], frame: &[u8]) -> Vec<Block> {
    let (whole, rest) = frame.as_chunks();
    [Block::start(preamble)]
        .into_iter()
        .chain(whole.iter().copied().map(Block::data))
        .chain([Block::terminate(rest)])
        .collect()
}

pub fn seq_in(preamble: [u8; 8]) -> Option<u32> {
    (preamble[1] & 0xF == 0x7).then(|| u32::from_be_bytes([0, preamble[1] >> 4, preamble[2], preamble[3]]))
}
