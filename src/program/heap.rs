//! The two symmetric heaps of an accelerator: one that all may reach, and a private one.

use std::fmt;

use super::translation::{BARRIER_OFFSET, HEAP_BYTES, PAGE_BYTES};

/// The alignment of a shared array, with which it shares no line of any fabric with another array.
const SHARED_ALIGNMENT: u64 = 256;

/// One call of `alloc` or `alloc_private`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Allocation {
    pub bytes: u64,
    pub is_private: bool,
}

impl fmt::Display for Allocation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{} B{}", self.bytes, if self.is_private { " (private)" } else { "" })
    }
}

/// A range of offsets that is handed out from its start, and never freed.
struct Heap {
    next: u64,
    end: u64,
    alignment: u64,
}

pub struct Heaps {
    shared: Heap,
    private: Heap,
    /// All allocations so far, in order.
    pub allocations: Vec<Allocation>,
}

impl Heaps {
    pub fn new() -> Self {
        Self {
            shared: Heap { next: 0, end: BARRIER_OFFSET, alignment: SHARED_ALIGNMENT },
            // Whole pages are exported, so no two private arrays share a page.
            private: Heap { next: HEAP_BYTES, end: 2 * HEAP_BYTES, alignment: PAGE_BYTES },
            allocations: Vec::new(),
        }
    }

    /// Returns the offset of a new array, or `None` if its heap has no room.
    pub fn allocate(&mut self, allocation: Allocation) -> Option<u64> {
        let heap = if allocation.is_private { &mut self.private } else { &mut self.shared };
        let offset = heap.next;
        if allocation.bytes > heap.end - offset {
            return None;
        }
        heap.next = (offset + allocation.bytes).next_multiple_of(heap.alignment);
        self.allocations.push(allocation);
        Some(offset)
    }
}
