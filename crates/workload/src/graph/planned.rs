//! A graph whose calls have their plans and addresses. The drivers of all ranks share it during a run.

use std::collections::BTreeMap;
use std::sync::Mutex;

use flitwise_base::transaction::{EndpointId, Engine, Groups, Reduction};
use flitwise_base::units::Time;

use super::nodes::RankGraph;
use super::uneven::SplitAllToAll;
use crate::collective::PlacedCollective;
use crate::collective_kind::Collective;
use crate::report::ReportedCall;

pub struct PlannedGraph {
    pub ranks: Vec<RankGraph>,
    /// The plan and the addresses of each call. A call that moves nothing has none.
    pub calls: Vec<Option<PlacedCollective>>,
    /// The calls that can write to each rank, in the order of their addresses.
    pub address_maps: Vec<Vec<CallAddress>>,
    /// The all-to-all of uneven sizes that a scatter is a part of, keyed by the scatter's call.
    pub splits: BTreeMap<u32, SplitAllToAll>,
    pub engine: Engine,
    /// Whether operations carry real values, as they do at `wire`.
    pub has_values: bool,
    /// The records of the ranks that have finished in the current run.
    pub records: Mutex<BTreeMap<EndpointId, RankRecord>>,
}

/// The first address of a call.
#[derive(Clone, Copy)]
pub struct CallAddress {
    pub base_address: u64,
    pub call: u32,
}

/// What one rank's driver has measured.
#[derive(Default)]
pub struct RankRecord {
    /// The times of each node.
    pub spans: Vec<Span>,
    /// The number of elements of results that were checked and found right.
    pub checked_elements: u64,
    pub first_wrong_result: Option<WrongResult>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span {
    pub start: Time,
    pub end: Time,
}

#[derive(Clone, Copy)]
pub struct WrongResult {
    pub node: u32,
    pub element: u64,
}

impl PlannedGraph {
    /// Returns the call that stands for `call` in launches and reports. For a scatter of an uneven all-to-all, that is
    /// the first of those scatters. Any other call stands for itself.
    pub fn representative(&self, call: u32) -> u32 {
        self.splits.get(&call).map_or(call, |split| split.first_scatter)
    }

    /// Returns the collective and the size that a call is reported as, unless another call stands for it.
    pub fn reported_as(&self, call: u32) -> Option<ReportedCall> {
        let plan = &self.calls[call as usize].as_ref()?.plan;
        match self.splits.get(&call) {
            Some(split) if split.first_scatter == call => {
                Some(ReportedCall { collective: Collective::AllToAll, size_bytes: split.mean_size })
            }
            Some(_) => None,
            None => Some(ReportedCall { collective: plan.shape.collective, size_bytes: plan.size }),
        }
    }

    pub fn is_send(&self, call: u32) -> bool {
        self.calls[call as usize].as_ref().is_some_and(|placed| placed.plan.shape.collective == Collective::Send)
    }

    /// Returns the call that one of a rank's addresses belongs to.
    pub fn call_at(&self, rank: EndpointId, address: u64) -> Option<u32> {
        let address_map = self.address_maps.get(usize::from(rank))?;
        let index = address_map.partition_point(|entry| entry.base_address <= address).checked_sub(1)?;
        Some(address_map[index].call)
    }
}

impl Groups for PlannedGraph {
    fn at(&self, source: EndpointId, address: u64) -> (&[EndpointId], Reduction) {
        let placed = self.call_at(source, address).and_then(|call| self.calls[call as usize].as_ref());
        placed.map(|placed| (&*placed.members, placed.plan.reduction)).unwrap_or_default()
    }
}
