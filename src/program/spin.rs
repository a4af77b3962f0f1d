//! Tells a program that polls for what never comes from one that makes progress.

use std::collections::BTreeMap;

use super::fault::CallSite;

/// The most addresses that a loop may poll in turn and still be recognised.
const MAX_ADDRESSES: usize = 1 << 16;

pub struct SpinDetector {
    /// The number of polls in a row that may find nothing new before the program counts as spinning.
    limit: u64,
    /// A hash of what was last found at each virtual address.
    last_seen: BTreeMap<u64, u32>,
    /// The number of polls in a row that have found nothing new.
    repeats: u64,
    /// The latest poll, from when the limit is reached until something changes.
    spinning_at: Option<CallSite>,
}

impl SpinDetector {
    pub fn new(limit: u64) -> Self {
        Self { limit, last_seen: BTreeMap::new(), repeats: 0, spinning_at: None }
    }

    /// Records that the program has written to memory, which is progress.
    pub fn on_write(&mut self) {
        self.repeats = 0;
        self.spinning_at = None;
    }

    /// Records the bytes that a load, or an atomic that changed nothing, has found.
    pub fn on_poll(&mut self, site: CallSite, address: u64, found: &[u8]) {
        if self.last_seen.len() > MAX_ADDRESSES {
            self.last_seen.clear();
        }
        let hash = crc32fast::hash(found);
        let is_repeat = self.last_seen.insert(address, hash) == Some(hash);
        self.repeats = if is_repeat { self.repeats + 1 } else { 0 };
        self.spinning_at = (self.repeats >= self.limit).then_some(site);
    }

    pub fn is_spinning(&self) -> bool {
        self.spinning_at.is_some()
    }

    /// Describes what a spinning program waits for.
    pub fn waits_for(&self) -> Option<String> {
        let site = self.spinning_at?;
        let limit = self.limit;
        Some(format!(
            "a change that {limit} polls in a row have not found, in {site}; `program.spin_limit` allows more"
        ))
    }
}
