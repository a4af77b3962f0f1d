//! Tells a program that polls for what never comes from one that gets on.

use std::collections::BTreeMap;

use super::fault::Site;

/// A loop may poll this many addresses in turn.
const ADDRESSES: usize = 1 << 16;

pub struct Spin {
    limit: u64,
    /// By virtual address, a hash of what was last found there.
    seen: BTreeMap<u64, u32>,
    repeats: u64,
    /// Once the limit is reached, and until something changes: the latest poll.
    pub stuck: Option<Site>,
}

impl Spin {
    pub fn new(limit: u64) -> Self {
        Self { limit, seen: BTreeMap::new(), repeats: 0, stuck: None }
    }

    /// The program has written to memory.
    pub fn reset(&mut self) {
        (self.repeats, self.stuck) = (0, None);
    }

    /// A load, or an atomic that changed nothing, has found these bytes.
    pub fn note(&mut self, site: Site, address: u64, found: &[u8]) {
        if self.seen.len() > ADDRESSES {
            self.seen.clear();
        }
        let found = crc32fast::hash(found);
        self.repeats = if self.seen.insert(address, found) == Some(found) { self.repeats + 1 } else { 0 };
        self.stuck = (self.repeats >= self.limit).then_some(site);
    }

    pub fn waits_for(&self) -> Option<String> {
        let (site, limit) = (self.stuck?, self.limit);
        Some(format!(
            "a change that {limit} polls in a row have not found, in {site}; `program.spin_limit` allows more"
        ))
    }
}
