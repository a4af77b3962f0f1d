//! A plan that has been given its accelerators and its addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::transaction::{EndpointId, Engine, Op, Operation};

use super::plan::{CollectivePlan, MessageSize};
use super::schedule::Peer;
use super::transfers::FLAG_PHASE;

#[derive(Clone)]
pub struct PlacedCollective {
    pub plan: Arc<CollectivePlan>,
    /// The accelerator of each member.
    pub members: Arc<[EndpointId]>,
    /// The first of its addresses, which are the same on every member.
    pub base_address: u64,
}

/// Operations that agree in all of this differ only in their addresses.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct OperationKind {
    peer: Peer,
    reads: bool,
    is_tail: bool,
    size: u64,
}

impl PlacedCollective {
    /// Returns the member that an accelerator is.
    pub fn member_of(&self, accelerator: EndpointId) -> u32 {
        self.members.iter().position(|&member| member == accelerator).unwrap_or(0) as u32
    }

    /// Returns the accelerator to which `member` addresses an access to `peer`. An access to the group is addressed to
    /// its sender, and the switch acts on it.
    #[inline]
    pub(super) fn target(&self, member: u32, peer: Peer) -> EndpointId {
        match peer {
            Peer::Member(peer) => self.members[peer as usize],
            Peer::Group => self.members[member as usize],
        }
    }

    /// Lists the operations that a member issues. Those that differ only in their addresses are listed once, with their
    /// number and with the collective's first address.
    pub fn operations(&self, member: u32, engine: Engine) -> Vec<(Operation, u64)> {
        let plan = &self.plan;
        let mut counts = BTreeMap::<OperationKind, u64>::new();
        // All the slices but the last have one size.
        let last_slice = plan.slices - 1;
        for (slice, like_slices) in [(0, last_slice), (last_slice, 1)] {
            let mut count = |kind| *counts.entry(kind).or_default() += u64::from(like_slices);
            let slice_range = plan.slice_range(slice);
            let slice_bytes = slice_range.end - slice_range.start;
            plan.for_each_step(member, |step| {
                for load in &step.loads {
                    count(OperationKind { peer: load.peer, reads: true, is_tail: false, size: slice_bytes });
                }
                for send in &step.sends {
                    let MessageSize { body, tail } = plan.message_size(send.count, slice);
                    count(OperationKind { peer: send.peer, reads: false, is_tail: false, size: body });
                    count(OperationKind { peer: send.peer, reads: false, is_tail: true, size: tail });
                }
            });
        }

        let mut operations = Vec::new();
        for (OperationKind { peer, reads, is_tail, size }, count) in counts {
            if size > 0 && count > 0 {
                let op = if reads { Op::Read } else { Op::Write };
                let phase = if is_tail { FLAG_PHASE } else { 0 };
                let operation = Operation::new(op, engine, self.target(member, peer), self.base_address, size);
                operations.push((Operation { phase, ..operation }, count));
            }
        }
        operations
    }
}
