//! The tags that a source cannot use, because it issues in order and its next transaction waits for one port.
//!
//! One long transfer takes all its ports in turn, so they run out of tags together. Transfers that take turns, or that
//! are too short to cover the ports, choose them nearly at random, and some port runs out while others have tags left.

use flitwise_base::transaction::EndpointId;
use flitwise_protocol::{LoadBalancing, Segmentation};

use crate::load_balancing::LoadBalancer;

/// The loss is worked out for 1, 2, 4 and so on to 128 transfers. More transfers lose no more than 128 do.
const POWERS: usize = 8;
/// The number of round trips over which the loss is averaged.
const ROUND_TRIPS: u32 = 24;
/// A port with more tags than this loses too few of them to matter.
const MAX_TAGS: u64 = 512;

/// How a source's transactions are spread over its sets of tags.
#[derive(Clone, Copy)]
pub struct TagSets<'a> {
    pub segmentation: &'a Segmentation,
    pub transaction: u64,
    pub ports: usize,
    pub ports_per_set: usize,
    pub tags_per_set: u64,
}

/// The number of a source's tags for each one that it can use, by the number of transfers that take turns.
#[derive(Clone, Copy)]
pub struct TagLoss([f32; POWERS]);

impl Default for TagLoss {
    fn default() -> Self {
        Self([1.0; POWERS])
    }
}

impl TagLoss {
    pub fn new(sets: TagSets) -> Self {
        let hashes_addresses = sets.segmentation.load_balancing == LoadBalancing::Block;
        if !hashes_addresses || sets.ports <= sets.ports_per_set || sets.tags_per_set >= MAX_TAGS {
            return Self::default();
        }
        // Probes have measured what one transfer gets, so only the loss beyond that counts.
        let of_one = mean_issued(sets, 1);
        Self(std::array::from_fn(|power| (of_one / mean_issued(sets, 1 << power)).max(1.0)))
    }

    /// Returns the loss of transfers that each take one port, or a few.
    pub fn of_short_transfers(self) -> Self {
        Self([self.0[POWERS - 1]; POWERS])
    }

    #[inline]
    pub fn factor(&self, transfers: usize) -> f32 {
        let nearest_power = (transfers + transfers / 2).max(1).ilog2() as usize;
        self.0[nearest_power.min(POWERS - 1)]
    }
}

/// Returns the mean number of transactions that a source issues in a round trip, if so many transfers take turns.
fn mean_issued(sets: TagSets, transfers: u64) -> f32 {
    let mut balancer = LoadBalancer::new(0);
    let mut issued = 0;
    for _ in 0..ROUND_TRIPS {
        let mut in_use = vec![0; sets.ports.div_ceil(sets.ports_per_set)];
        loop {
            let target = (issued % transfers) as EndpointId;
            let address = issued / transfers * sets.transaction;
            let set = balancer.choose(target, sets.ports, sets.segmentation, address).index() / sets.ports_per_set;
            if in_use[set] >= sets.tags_per_set.max(1) {
                break;
            }
            in_use[set] += 1;
            issued += 1;
        }
    }
    issued as f32 / ROUND_TRIPS as f32
}
