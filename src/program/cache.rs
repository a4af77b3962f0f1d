//! A cache of remote loads, which no fabric keeps coherent. It is fully associative, and evicts the line that was
//! used longest ago.

use std::collections::BTreeMap;
use std::ops::Range;

pub struct Cache {
    line: u64,
    capacity: usize,
    /// By network address, each with when it was last used; and their addresses by that.
    lines: BTreeMap<u64, (u64, Box<[u8]>)>,
    ages: BTreeMap<u64, u64>,
    clock: u64,
    pub hits: u64,
    pub misses: u64,
}

impl Cache {
    pub fn new((line, capacity): (u64, usize)) -> Self {
        let (lines, ages, clock, hits, misses) = Default::default();
        Self { line, capacity, lines, ages, clock, hits, misses }
    }

    /// The whole lines that some bytes lie in.
    pub fn lines_of(&self, bytes: &Range<u64>) -> Range<u64> {
        bytes.start & !(self.line - 1)..bytes.end.next_multiple_of(self.line)
    }

    /// The lines that some bytes lie in, if it has them all.
    pub fn read(&mut self, bytes: &Range<u64>) -> Option<Vec<u8>> {
        let (lines, mut data) = (self.lines_of(bytes), Vec::new());
        self.lines.range(lines.clone()).for_each(|(_, (_, line))| data.extend(line));
        let hit = data.len() as u64 == lines.end - lines.start;
        *if hit { &mut self.hits } else { &mut self.misses } += 1;
        hit.then(|| self.fill(lines.start, &data)).map(|()| data)
    }

    pub fn fill(&mut self, start: u64, data: &[u8]) {
        self.invalidate(&(start..start + data.len() as u64));
        for (address, line) in (start..).step_by(self.line as usize).zip(data.chunks(self.line as usize)) {
            if self.lines.len() == self.capacity {
                self.ages.pop_first().map(|(_, oldest)| self.lines.remove(&oldest));
            }
            self.clock += 1;
            self.lines.insert(address, (self.clock, line.into()));
            self.ages.insert(self.clock, address);
        }
    }

    pub fn invalidate(&mut self, bytes: &Range<u64>) {
        for (_, (age, _)) in self.lines.extract_if(self.lines_of(bytes), |_, _| true) {
            self.ages.remove(&age);
        }
    }
}
