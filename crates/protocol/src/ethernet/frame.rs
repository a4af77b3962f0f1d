//! Frames, from the destination address to the FCS (IEEE 802.3 clauses 3 and 4).

use std::sync::Arc;

use flitwise_base::coding::Block;
use flitwise_base::support::mix;
use flitwise_base::transaction::{DelayBreakdown, EndpointId, Sideband};

use crate::SwitchUnit;

/// The size of the shortest frame, with its FCS.
pub const MIN_FRAME: u16 = 64;
pub const PREAMBLE: u16 = 8;
/// The bytes of line time that a frame takes beyond its length: the preamble and the average inter-packet gap.
pub const WIRE_EXTRA: u16 = PREAMBLE + 12;
pub const FCS_BYTES: usize = 4;
/// The source id of a frame that a switch itself has made.
pub const FROM_SWITCH: EndpointId = 0xFFFF;

/// What the link layer must know of the protocol above it.
pub trait Framing: Clone + Send {
    /// A frame's contents at `flit` fidelity, where they are not encoded as bytes.
    type Fields: Contents;

    /// Reads the network header, as a switch does. Returns `None` if the frame cannot be routed.
    fn route(&self, frame: &[u8]) -> Option<NetworkHeader>;

    /// Writes the TTL and the ECN bits, which a switch changes. The FCS is left as it was.
    fn rewrite(&self, frame: &mut [u8], route: NetworkHeader);
}

/// The contents of a frame at `flit` fidelity.
pub trait Contents: Clone + Send {
    /// Returns the sideband metadata of the transactions inside, in order.
    fn sidebands(&self) -> Vec<Sideband>;
}

/// The values in a frame's network header.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkHeader {
    pub source: EndpointId,
    pub destination: EndpointId,
    /// The frame's priority, which is also its link-level VC.
    pub class: u8,
    /// The value that varies the ECMP hash between flows of one pair.
    pub entropy: u8,
    /// The remaining hops, if the header has a field for them.
    pub ttl: Option<u8>,
    pub ecn: Ecn,
    /// The network addresses of the source and the destination, which ECMP hashes with the entropy.
    pub addresses: [u16; 2],
    /// The delays in switches so far. This is not in the header: it travels beside the frame, for statistics.
    pub delays: DelayBreakdown,
}

/// The explicit congestion notification (ECN) code points of RFC 3168.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ecn {
    Incapable = 0,
    Capable = 2,
    Congested = 3,
}

impl NetworkHeader {
    /// Makes a header with no entropy and no ECN, between accelerators whose network addresses equal their ids.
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

    /// Returns the value that a switch hashes to choose among equal paths.
    #[inline]
    pub fn flow_label(&self) -> u32 {
        let [source, destination] = self.addresses.map(u64::from);
        mix(source << 24 | destination << 8 | u64::from(self.entropy)) as u32
    }
}

impl Ecn {
    /// Decodes the low two bits of `byte`.
    pub fn parse(byte: u8) -> Self {
        match byte & 3 {
            0 => Self::Incapable,
            3 => Self::Congested,
            _ => Self::Capable,
        }
    }
}

/// A data frame. `F` is its contents at `flit` fidelity.
#[derive(Clone)]
pub struct Frame<F> {
    pub route: NetworkHeader,
    /// The length from the destination address to the FCS.
    pub len: u16,
    /// Whether a cut-through switch found the frame bad after it had begun to forward it.
    pub poisoned: bool,
    pub body: Body<F>,
}

/// The contents of a frame: typed fields at `flit` fidelity, and bytes at `wire`.
#[derive(Clone)]
pub enum Body<F> {
    Fields(F),
    Bytes(Arc<FrameBytes>),
}

/// The bytes of a whole frame.
#[derive(Clone)]
pub struct FrameBytes {
    pub bytes: Vec<u8>,
    /// The sideband metadata of the transactions inside, in order.
    pub sidebands: Vec<Sideband>,
}

impl FrameBytes {
    /// Wraps a control frame, or a frame from outside the simulator.
    pub fn without_sidebands(bytes: Vec<u8>) -> Self {
        Self { bytes, sidebands: Vec::new() }
    }
}

impl<F: Contents> SwitchUnit for Frame<F> {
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
        Some(self.route.flow_label())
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

/// The result of checking a frame check sequence (FCS).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fcs {
    Good,
    /// The FCS is the inverse of the right value, which marks a frame that was damaged on an earlier link.
    Poisoned,
    Bad,
}

/// Pads a frame to the minimum length and appends its FCS.
pub fn seal(frame: &mut Vec<u8>) {
    frame.resize(frame.len().max(usize::from(MIN_FRAME) - FCS_BYTES), 0);
    frame.extend(crc32fast::hash(frame).to_le_bytes());
}

/// Checks the FCS at the end of `frame`.
pub fn check(frame: &[u8]) -> Fcs {
    match frame.split_last_chunk().map(|(covered, fcs)| crc32fast::hash(covered) ^ u32::from_le_bytes(*fcs)) {
        Some(0) => Fcs::Good,
        Some(u32::MAX) => Fcs::Poisoned,
        _ => Fcs::Bad,
    }
}

impl<F> Frame<F> {
    /// Marks the frame as bad, by inverting its FCS.
    pub fn poison(&mut self) {
        self.poisoned = true;
        self.change_bytes(|_| {});
    }

    /// Decrements the TTL at a switch. Returns false if the frame must be dropped.
    #[inline]
    pub fn count_hop(&mut self, framing: &impl Framing) -> bool {
        let Some(ttl) = self.route.ttl else { return true };
        self.route.ttl = Some(ttl.saturating_sub(1));
        self.rewrite(framing);
        ttl > 1
    }

    /// Updates the frame's bytes after a change to its `route`.
    #[inline]
    pub fn rewrite(&mut self, framing: &impl Framing) {
        let route = self.route;
        self.change_bytes(|bytes| framing.rewrite(bytes, route));
    }

    /// Changes the frame's bytes, if it has any, and recomputes the FCS.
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

/// Returns the preamble as the MII sees it. A frame that LLR protects carries its sequence number there (§5.1.1.1).
pub fn preamble(seq: Option<u32>) -> [u8; 8] {
    match seq {
        Some(seq) => [0xFB, ((seq >> 16) as u8) << 4 | 0x7, (seq >> 8) as u8, seq as u8, 0x55, 0x55, 0x55, 0xD5],
        None => [0xFB, 0x55, 0x55, 0x55, 0x55, 0x55, 0x55, 0xD5],
    }
}

/// Divides a frame into the 64b/66b blocks that the PCS sends.
pub fn blocks(preamble: [u8; 8], frame: &[u8]) -> Vec<Block> {
    let (whole, rest) = frame.as_chunks();
    [Block::start(preamble)]
        .into_iter()
        .chain(whole.iter().copied().map(Block::data))
        .chain([Block::terminate(rest)])
        .collect()
}

/// Returns the LLR sequence number in a preamble, if it has one.
pub fn seq_in(preamble: [u8; 8]) -> Option<u32> {
    (preamble[1] & 0xF == 0x7).then(|| u32::from_be_bytes([0, preamble[1] >> 4, preamble[2], preamble[3]]))
}
