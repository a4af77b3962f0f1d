//! A graph whose calls have their plans and addresses.

use std::sync::Arc;

use flitwise_base::transaction::{EndpointId, Engine, Groups, Reduction};

use super::builder::Graph;
use super::sequence::Sequence;
use crate::collective::{CollectivePlan, PlacedCollective, PlanTotals};
use crate::report::ReportedCall;

pub struct PlannedGraph {
    pub graph: Graph,
    /// The plans and the addresses of each of the graph's groups.
    pub groups: Vec<PlannedGroup>,
    /// The communicators through which each rank can be written to, in the order of their addresses.
    pub address_maps: Vec<Vec<CommunicatorAddress>>,
    pub engine: Engine,
    /// Whether operations carry real values, as they do at `wire`.
    pub has_values: bool,
}

pub struct PlannedGroup {
    /// The members, in the order in which the plans number them. A group with uneven all-to-alls has an order for each
    /// member, which starts with that member.
    pub orders: Vec<Arc<[EndpointId]>>,
    /// Groups that have the same calls and the same geometry share this.
    pub calls: Arc<PlannedCalls>,
    /// The first of the group's addresses, which are the same on every member.
    pub base_address: u64,
}

/// The calls of a group.
pub struct PlannedCalls {
    /// The distinct calls. The place of a call in this list is its *kind*.
    pub kinds: Vec<PlannedCall>,
    /// The kind of the call at each position.
    pub kind_at: Sequence<u32>,
    /// The first address of the call at each position, counted from the group's base address.
    pub offsets: Vec<u64>,
    /// The number of addresses that all the calls take.
    pub extent: u64,
    pub totals: PlanTotals,
}

pub struct PlannedCall {
    /// The collectives that carry out the call, side by side. Most calls have one, and a call that moves nothing has
    /// none. An all-to-all of uneven sizes has a scatter from each member, which thus shares its own input equally.
    pub parts: Vec<Part>,
    pub reported_as: ReportedCall,
    /// The number of addresses that the parts take.
    pub extent: u64,
    pub totals: PlanTotals,
}

pub struct Part {
    pub plan: Arc<CollectivePlan>,
    /// Which of the group's orders the plan uses.
    pub order: usize,
    /// The first address of the part, counted from that of its call.
    pub offset: u64,
}

#[derive(Clone, Copy)]
pub struct CommunicatorAddress {
    pub base_address: u64,
    pub communicator: u32,
}

/// Names a part of one of a rank's calls.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct PartId {
    pub communicator: u32,
    pub position: u32,
    pub part: u32,
}

impl PlannedCalls {
    #[inline]
    pub fn kind(&self, position: u32) -> usize {
        *self.kind_at.get(position) as usize
    }

    #[inline]
    pub fn at(&self, position: u32) -> &PlannedCall {
        &self.kinds[self.kind(position)]
    }

    /// Lists the parts of the distinct calls.
    pub fn distinct_parts(&self) -> impl Iterator<Item = &Part> {
        self.kinds.iter().flat_map(|call| &call.parts)
    }
}

impl PlannedGraph {
    /// Returns the group that one of a rank's communicators stands for.
    #[inline]
    pub fn group_of(&self, rank: EndpointId, communicator: u32) -> &PlannedGroup {
        &self.groups[self.graph.ranks[usize::from(rank)].groups[communicator as usize] as usize]
    }

    /// Returns the plan, the members and the addresses of a part of a rank's call.
    pub fn place(&self, rank: EndpointId, id: PartId) -> PlacedCollective {
        let PlannedGroup { orders, calls, base_address } = self.group_of(rank, id.communicator);
        let Part { plan, order, offset } = &calls.at(id.position).parts[id.part as usize];
        PlacedCollective {
            plan: Arc::clone(plan),
            members: Arc::clone(&orders[*order]),
            base_address: base_address + calls.offsets[id.position as usize] + offset,
        }
    }

    /// Returns the part of a call that one of a rank's addresses belongs to.
    pub fn part_at(&self, rank: EndpointId, address: u64) -> Option<PartId> {
        let address_map = self.address_maps.get(usize::from(rank))?;
        let index = address_map.partition_point(|entry| entry.base_address <= address).checked_sub(1)?;
        let CommunicatorAddress { base_address, communicator } = address_map[index];
        let calls = &self.group_of(rank, communicator).calls;
        let in_group = address - base_address;
        let position = calls.offsets.partition_point(|&offset| offset <= in_group).checked_sub(1)?;
        let in_call = in_group - calls.offsets[position];
        let part = calls.at(position as u32).parts.partition_point(|part| part.offset <= in_call).checked_sub(1)?;
        Some(PartId { communicator, position: position as u32, part: part as u32 })
    }
}

impl Groups for PlannedGraph {
    fn at(&self, source: EndpointId, address: u64) -> (&[EndpointId], Reduction) {
        let Some(id) = self.part_at(source, address) else { return Default::default() };
        let group = self.group_of(source, id.communicator);
        let part = &group.calls.at(id.position).parts[id.part as usize];
        (&group.orders[part.order], part.plan.reduction)
    }
}
