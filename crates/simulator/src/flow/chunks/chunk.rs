//! A chunk, and the stages that it goes through.

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

use crate::flow::routes::Path;

/// What a chunk does next. A write is paced, crosses its links and reaches memory. A read is paced, sends its requests,
/// reaches memory and crosses its links.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Stage {
    /// The chunk waits for a limit that its pair of nodes has, whatever their links.
    Pacing,
    /// The requests of a read queue at the source's link.
    Requests,
    /// They travel to the target.
    Approach,
    /// A write that has left its source travels for longer than others do, before it meets them.
    Transit,
    /// The switch copies the chunk for each member of a multicast group.
    Fork,
    Memory,
    /// The payload crosses the link that is this many links along its way.
    Hop(u8),
    /// A copy for one member has done its part.
    Join,
    Done,
}

/// A chunk repeats what it needs to know of its transfer, so that a link has only one place to look.
#[derive(Clone, Copy)]
pub struct Chunk {
    pub transfer: u32,
    /// The chunk's place among those of its node, which is the rank of its events.
    pub serial: u32,
    pub cost_entry: u32,
    pub from: EndpointId,
    pub target: EndpointId,
    pub reads: bool,
    pub is_multicast: bool,
    pub is_apart: bool,
    pub has_other_targets: bool,
    pub path: Path,
    pub bytes: f32,
    pub stage: Stage,
    /// The earliest time at which the chunk's first byte can have been anywhere on its way.
    pub started: Time,
    /// The part of its transfer's delays that the chunk spends in `Stage::Approach` or `Stage::Transit`.
    pub time_on_way: Picos,
    /// The set of tags that the chunk holds, and its share of them.
    pub tags: u32,
    pub tag_share: f32,
    /// The link in whose switch the chunk waits, and the bytes for each cable that it takes there.
    pub buffered: Option<(u32, f32)>,
    /// The chunk that this one is a copy of, and the number of this one's own copies that have not done their part.
    pub original: Option<u32>,
    pub copies: u32,
}

impl Chunk {
    /// Moves the chunk on to its next stage, and returns the one that it was in.
    #[inline]
    pub fn take_stage(&mut self) -> Stage {
        let Self { reads, is_multicast, .. } = *self;
        let next = match self.stage {
            Stage::Pacing if reads => Stage::Requests,
            Stage::Pacing => Stage::Hop(0),
            Stage::Requests => Stage::Approach,
            Stage::Approach if is_multicast => Stage::Fork,
            Stage::Approach => Stage::Memory,
            Stage::Fork if reads => Stage::Hop(1),
            Stage::Memory if reads => Stage::Hop(0),
            Stage::Memory if self.original.is_some() => Stage::Join,
            Stage::Hop(0) if is_multicast && reads => Stage::Join,
            Stage::Hop(0) if is_multicast => Stage::Fork,
            Stage::Hop(0) if !reads && self.time_on_way > Picos(0) => Stage::Transit,
            Stage::Transit => Stage::Hop(1),
            Stage::Hop(hop) if usize::from(hop) + 1 < self.path.requests().len() => Stage::Hop(hop + 1),
            Stage::Hop(_) if !reads => Stage::Memory,
            Stage::Fork | Stage::Memory | Stage::Hop(_) | Stage::Join | Stage::Done => Stage::Done,
        };
        std::mem::replace(&mut self.stage, next)
    }
}
