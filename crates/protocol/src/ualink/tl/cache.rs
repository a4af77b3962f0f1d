//! The address caches (§5.5, §5.6). The sender's cache decides what is loaded where, and the receiver's only mirrors
//! it.

use flitwise_base::support::PeerMap;
use flitwise_base::transaction::EndpointId;

/// An entry holds ReqAddr[56:20], and so stands for a window of 1 MiB.
pub const WINDOW_BITS: u32 = 20;
const WAYS: usize = 4;

/// A four-way cache, with one row for each peer accelerator. A sender calls `find` and `replace`, and a receiver calls
/// `load` and `base`.
#[derive(Clone, Default)]
pub struct AddressCache {
    rows: PeerMap<Row>,
}

/// The ways of one row. In a sender's cache the most recently used comes first. A large pod has millions of rows, so
/// each way is packed in 40 bits.
#[derive(Clone)]
struct Row([[u8; 5]; WAYS]);

const _: () = assert!(size_of::<Row>() == WAYS * 40 / 8);

/// One way, unpacked. When packed, bits 1:0 are its number, bit 2 says that it is loaded, and the window lies above.
#[derive(Clone, Copy)]
struct Way {
    number: u8,
    window: Option<u64>,
}

impl Way {
    #[inline(always)]
    fn of(&[a, b, c, d, e]: &[u8; 5]) -> Self {
        let bits = u64::from_le_bytes([a, b, c, d, e, 0, 0, 0]);
        Self { number: a & 3, window: (a & 4 != 0).then_some(bits >> 3) }
    }

    fn loaded(number: u8, address: u64) -> [u8; 5] {
        let [a, b, c, d, e, ..] = (address >> WINDOW_BITS << 3 | 4 | u64::from(number)).to_le_bytes();
        [a, b, c, d, e]
    }
}

impl Default for Row {
    fn default() -> Self {
        Self([3, 2, 1, 0].map(|number| [number, 0, 0, 0, 0]))
    }
}

impl AddressCache {
    /// Returns the way that holds `address`, and makes it the most recently used.
    #[inline]
    pub fn find(&mut self, row: EndpointId, address: u64) -> Option<u8> {
        let Row(ways) = self.rows.entry(row);
        let holds = |way: &[u8; 5]| Way::of(way).window == Some(address >> WINDOW_BITS);
        if !holds(&ways[0]) {
            let rank = ways.iter().position(holds)?;
            ways[..=rank].rotate_right(1);
        }
        Some(Way::of(&ways[0]).number)
    }

    /// Loads `address` into the least recently used way, and returns that way. The specification leaves the policy
    /// open.
    pub fn replace(&mut self, row: EndpointId, address: u64) -> u8 {
        let Row(ways) = self.rows.entry(row);
        let number = Way::of(&ways[WAYS - 1]).number;
        *ways = [Way::loaded(number, address), ways[0], ways[1], ways[2]];
        number
    }

    /// Loads `address` into the way that the sender has named.
    pub fn load(&mut self, row: EndpointId, number: u8, address: u64) {
        for way in &mut self.rows.entry(row).0 {
            if Way::of(way).number == number {
                *way = Way::loaded(number, address);
            }
        }
    }

    /// Returns the first address of the window that a way holds, or `None` if the way was never loaded.
    #[inline]
    pub fn base(&self, row: EndpointId, number: u8) -> Option<u64> {
        let way = self.rows.get(row)?.0.iter().map(Way::of).find(|way| way.number == number)?;
        Some(way.window? << WINDOW_BITS)
    }
}
