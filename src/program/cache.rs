//! A cache of remote loads, which no fabric keeps coherent. It is fully associative, and evicts the least recently used
//! line.

use std::collections::BTreeMap;
use std::ops::Range;

/// The cache of one accelerator. All its addresses are network addresses.
pub struct Cache {
    line_bytes: u64,
    max_lines: usize,
    lines: BTreeMap<u64, Line>,
    /// The address of each line, by its `last_use`.
    by_last_use: BTreeMap<u64, u64>,
    /// The number of uses of any line so far.
    uses: u64,
    pub hits: u64,
    pub misses: u64,
}

struct Line {
    last_use: u64,
    data: Box<[u8]>,
}

impl Cache {
    pub fn new(line_bytes: u64, max_lines: usize) -> Self {
        debug_assert!(line_bytes.is_power_of_two());
        Self {
            line_bytes,
            max_lines,
            lines: BTreeMap::new(),
            by_last_use: BTreeMap::new(),
            uses: 0,
            hits: 0,
            misses: 0,
        }
    }

    /// Widens a range of addresses to whole lines.
    pub fn lines_of(&self, bytes: &Range<u64>) -> Range<u64> {
        bytes.start & !(self.line_bytes - 1)..bytes.end.next_multiple_of(self.line_bytes)
    }

    /// Returns the whole lines that some bytes lie in, if the cache has all of them.
    pub fn read(&mut self, bytes: &Range<u64>) -> Option<Vec<u8>> {
        let addresses = self.lines_of(bytes);
        let mut data = Vec::new();
        for (_, line) in self.lines.range(addresses.clone()) {
            data.extend(&line.data);
        }
        if data.len() as u64 != addresses.end - addresses.start {
            self.misses += 1;
            return None;
        }
        self.hits += 1;
        // Storing the lines again makes them the most recently used.
        self.fill(addresses.start, &data);
        Some(data)
    }

    /// Stores whole lines, from the address `start` on.
    pub fn fill(&mut self, start: u64, data: &[u8]) {
        self.invalidate(&(start..start + data.len() as u64));
        let line_bytes = self.line_bytes as usize;
        for (address, line) in (start..).step_by(line_bytes).zip(data.chunks(line_bytes)) {
            if self.lines.len() == self.max_lines
                && let Some((_, least_recent)) = self.by_last_use.pop_first()
            {
                self.lines.remove(&least_recent);
            }
            self.uses += 1;
            self.lines.insert(address, Line { last_use: self.uses, data: line.into() });
            self.by_last_use.insert(self.uses, address);
        }
    }

    /// Drops every line that has any of these bytes.
    pub fn invalidate(&mut self, bytes: &Range<u64>) {
        for (_, line) in self.lines.extract_if(self.lines_of(bytes), |_, _| true) {
            self.by_last_use.remove(&line.last_use);
        }
    }
}
