//! One call of a program, from its start until both it and the program are done with it.

use std::ops::Range;
use std::task::Waker;

use super::element::Cmp;
use super::fault::{Fault, Site};
use flitwise_base::transaction::{EndpointId, Operator};
use flitwise_base::units::{Picos, Time};

/// Timers beyond this never fire, so that no arithmetic on time can overflow.
pub const END_OF_TIME: Time = Time(Picos::LONGEST.0);

pub struct Job {
    pub site: Site,
    pub until: Until,
    /// Its operations that have yet to be issued in full, and to complete.
    pub unissued: u32,
    pub open: u32,
    pub remote: Option<Remote>,
    pub operands: Operands,
    /// For a copy to this accelerator: the system address of its first byte.
    pub copy_to: Option<u64>,
    /// What has come back, and the part of it that was asked for.
    pub data: Vec<u8>,
    pub wanted: Range<usize>,
    /// For a load whose lines are to be kept.
    pub fills: bool,
    /// For what may be a poll: its virtual address.
    pub polls: Option<u64>,
    pub fault: Option<Fault>,
    /// The program holds its `Pending`, and perhaps waits for it.
    pub held: bool,
    pub waker: Option<Waker>,
}

/// What the program waits for when it awaits the call.
#[derive(Clone, Copy)]
pub enum Until {
    Issued,
    Done,
    /// Done, with the first fault that nobody has been told of.
    Drained,
    Time(Time),
    Word(Watch),
}

#[derive(Clone, Copy)]
pub struct Watch {
    pub system: u64,
    pub len: usize,
    pub parse: fn(&[u8]) -> i128,
    pub cmp: Cmp,
    pub value: i128,
    /// In a barrier: whose word it is.
    pub from: Option<usize>,
}

#[derive(Clone)]
pub struct Remote {
    pub target: EndpointId,
    pub offsets: Range<u64>,
    pub writes: bool,
}

pub enum Operands {
    None,
    Values(Vec<u8>),
    /// Values, and 0xFF for each that is enabled.
    Masked(Vec<u8>, Vec<u8>),
    Atomic(Operator, Vec<u8>),
    /// For a copy from this accelerator: the system address of its first byte.
    Memory(u64),
}

impl Job {
    pub fn new(site: Site, until: Until) -> Self {
        let (unissued, open, remote, copy_to, data, wanted, fills, polls, fault, waker) = Default::default();
        let operands = Operands::None;
        Self {
            site,
            until,
            unissued,
            open,
            remote,
            operands,
            copy_to,
            data,
            wanted,
            fills,
            polls,
            fault,
            held: true,
            waker,
        }
    }

    pub fn is_ready(&self, now: Time) -> bool {
        match self.until {
            Until::Issued => self.unissued == 0,
            Until::Done | Until::Drained => self.open == 0,
            Until::Time(time) => time <= now,
            Until::Word(_) => false,
        }
    }

    /// Whether it is an atomic that found memory as it would leave it, or a load.
    pub fn changed_nothing(&self) -> bool {
        let Operands::Atomic(operator, operands) = &self.operands else { return true };
        let mut new = self.data.clone();
        operator.apply(&mut new, operands);
        new == self.data
    }
}

/// The writes that a store with holes takes, as ranges of its mask, each with whether it has holes itself. Each lies in
/// one `block`, and starts and ends with an enabled byte. Without byte enables, each run of bytes is a write.
pub fn masked_writes(offset: u64, mask: &[u8], block: Option<u64>) -> Vec<(Range<usize>, bool)> {
    let mut writes: Vec<(Range<usize>, bool)> = Vec::new();
    let block_of = |index: usize| block.map(|block| (offset + index as u64) / block);
    for index in (0..mask.len()).filter(|&index| mask[index] != 0) {
        match writes.last_mut() {
            Some((last, holes))
                if block_of(last.start) == block_of(index) && (block.is_some() || last.end == index) =>
            {
                (*holes, last.end) = (*holes || last.end < index, index + 1);
            }
            _ => writes.push((index..index + 1, false)),
        }
    }
    writes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_store_with_holes_is_cut_at_blocks_or_at_its_holes() {
        let mask = [0, 1, 1, 0, 1, 0, 0, 1, 1, 0];
        assert_eq!(masked_writes(122, &mask, Some(128)), [(1..5, true), (7..9, false)]);
        assert_eq!(masked_writes(120, &mask, Some(128)), [(1..8, true), (8..9, false)]);
        assert_eq!(masked_writes(120, &mask, None), [(1..3, false), (4..5, false), (7..9, false)]);
    }
}
