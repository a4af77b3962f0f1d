//! A graph whose calls have their plans and addresses.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::{EndpointId, Engine, Groups, Reduction};
use flitwise_cluster::Rank;

use super::builder::{Graph, Group};
use super::nodes::CallSpec;
use super::sequence::{Sequence, SequenceBuilder};
use crate::collective::{CollectivePlan, PlacedCollective, PlanTotals};
use crate::report::{CallMethod, ReportedCall};

pub struct PlannedGraph {
    pub graph: Arc<Graph>,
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
    /// The collectives that carry out the call in a pod, side by side. Most calls have one, and a call that moves
    /// nothing has none. An all-to-all of uneven sizes has a scatter from each member, which thus shares its own input
    /// equally.
    pub parts: Vec<Part>,
    pub reported_as: ReportedCall,
    /// How the call is carried out, unless it moves nothing.
    pub method: Option<CallMethod>,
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

impl PlannedCall {
    /// Returns a call that has no plan, as yet or at all.
    pub fn idle(CallSpec { collective, size }: CallSpec) -> Self {
        let reported_as = ReportedCall { collective, size_bytes: size };
        Self { parts: Vec::new(), reported_as, method: None, extent: 0, totals: PlanTotals::default() }
    }
}

impl PlannedCalls {
    /// Has `plan` plan each distinct call of a group that moves anything. For an all-to-all whose members have inputs
    /// of different sizes, it is given those sizes, and the call has their mean.
    pub(super) fn of(
        group: &Group,
        mut plan: impl FnMut(CallSpec, Option<&[u64]>) -> Result<PlannedCall, Diagnostic>,
    ) -> Result<Self, Diagnostic> {
        let mut kinds = Vec::new();
        let mut kind_of_call = BTreeMap::new();
        let mut kind_at = SequenceBuilder::new();
        let mut offsets = Vec::with_capacity(group.calls.len() as usize);
        let mut extent = 0u64;
        let mut totals = PlanTotals::default();
        for (position, &call) in (0..).zip(group.calls.iter()) {
            let uneven_inputs = group.uneven_inputs.get(&position);
            let kind = *kind_of_call.entry((call, uneven_inputs)).or_insert(kinds.len());
            if kind == kinds.len() {
                kinds.push(match uneven_inputs {
                    Some(inputs) => {
                        let size = inputs.iter().sum::<u64>().div_ceil(inputs.len() as u64);
                        plan(CallSpec { size, ..call }, Some(inputs))?
                    }
                    None if group.is_idle(position) => PlannedCall::idle(call),
                    None => plan(call, None)?,
                });
            }
            kind_at.push(&(kind as u32));
            offsets.push(extent);
            extent = extent.saturating_add(kinds[kind].extent);
            totals.add(kinds[kind].totals);
        }
        Ok(Self { kinds, kind_at: kind_at.finish(), offsets, extent, totals })
    }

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
    pub fn group_of(&self, rank: impl Into<Rank>, communicator: u32) -> &PlannedGroup {
        &self.groups[self.graph.ranks[rank.into() as usize].groups[communicator as usize] as usize]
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
