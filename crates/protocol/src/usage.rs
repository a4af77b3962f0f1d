//! What ports count for the whole pod: bytes by purpose, and events by name.

use std::collections::BTreeMap;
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

/// Counts of events, summed over the pod. Their names are those of the JSON result.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Counters(pub BTreeMap<&'static str, u64>);

impl Counters {
    /// Returns a count, which is 0 for a name that nothing has counted.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn merge(&mut self, other: &Self) {
        for (name, &count) in &other.0 {
            self.add(name, count);
        }
    }

    pub fn add(&mut self, name: &'static str, count: u64) {
        let sum = self.0.entry(name).or_default();
        *sum = sum.saturating_add(count);
    }
}
