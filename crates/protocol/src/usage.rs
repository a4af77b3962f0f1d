//! The bytes that links carry, by purpose.

use std::ops::AddAssign;

/// The bytes that a link has carried before FEC, by purpose. The link is idle for the rest of its time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    pub payload: u64,
    /// Commands, responses and padding.
    pub transaction: u64,
    /// Frame and flit headers, CRCs, preambles, gaps and markers.
    pub link: u64,
    /// Credits, pauses and bare acknowledgements.
    pub flow_control: u64,
    pub retransmitted: u64,
}

impl Usage {
    pub fn total(&self) -> u64 {
        self.payload + self.transaction + self.link + self.flow_control + self.retransmitted
    }
}

impl AddAssign for Usage {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.payload += other.payload;
        self.transaction += other.transaction;
        self.link += other.link;
        self.flow_control += other.flow_control;
        self.retransmitted += other.retransmitted;
    }
}
