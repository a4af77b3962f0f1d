//! The address caches (§5.5, §5.6). The sender's decides; the receiver's only mirrors it.

use crate::support::PeerMap;
use crate::transaction::Id;

/// An entry holds ReqAddr[56:20], and so stands for a window of 1 MiB.
pub const WINDOW_BITS: u32 = 20;
const WAYS: usize = 4;

#[derive(Clone, Default)]
pub struct AddressCache {
    rows: PeerMap<Row>,
}

#[derive(Clone)]
struct Row {
    windows: [u64; WAYS],
    /// The ways, most recently used first.
    recency: [u8; WAYS],
}

const UNLOADED: u64 = u64::MAX;

impl Default for Row {
    fn default() -> Self {
        Self { windows: [UNLOADED; WAYS], recency: [3, 2, 1, 0] }
    }
}

impl AddressCache {
    /// The way that holds `address`, which becomes the most recently used.
    #[inline]
    pub fn find(&mut self, row: Id, address: u64) -> Option<u8> {
        let Row { windows, recency } = self.rows.entry(row);
        let holds = |way: &u8| windows[usize::from(*way) % WAYS] == address >> WINDOW_BITS;
        if !holds(&recency[0]) {
            let rank = recency.iter().position(holds)?;
            recency[..=rank].rotate_right(1);
        }
        Some(recency[0])
    }

    /// Loads `address` into the least recently used way. The specification leaves the policy open.
    pub fn replace(&mut self, row: Id, address: u64) -> u8 {
        let recency = &mut self.rows.entry(row).recency;
        recency.rotate_right(1);
        let way = recency[0];
        self.load(row, way, address);
        way
    }

    pub fn load(&mut self, row: Id, way: u8, address: u64) {
        self.rows.entry(row).windows[usize::from(way)] = address >> WINDOW_BITS;
    }

    /// The first address of the window in a way.
    #[inline]
    pub fn base(&self, row: Id, way: u8) -> Option<u64> {
        let window = self.rows.get(row)?.windows[usize::from(way) % WAYS];
        (window != UNLOADED).then_some(window << WINDOW_BITS)
    }
}
