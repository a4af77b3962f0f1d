//! How the workloads of a run share the addresses of a pod and the phases of a result.

use std::ops::Range;
use std::sync::Arc;

use flitwise_base::transaction::{EndpointId, Groups, SteadyTraffic};
use flitwise_base::units::Picos;

/// What the simulator must know of the workloads, apart from their drivers.
#[derive(Clone)]
pub struct WorkloadLayout {
    pub placements: Vec<Placement>,
    /// The number of phases of all the workloads together.
    pub phases: usize,
    /// The address to which a write with immediate sends its message. It lies above every workload's addresses.
    pub doorbell: u64,
    /// The delay of a signal from one driver to another, if any drivers signal.
    pub signal_delay: Option<Picos>,
}

/// What one of the workloads that run together has to itself.
#[derive(Clone, Default)]
pub struct Placement {
    pub addresses: Range<u64>,
    pub first_phase: u8,
    /// The workload's first phase of fences or flags, counted from `first_phase`.
    pub first_sync_phase: u8,
    /// The workload's multicast groups, if it uses in-network compute.
    pub groups: Option<Arc<dyn Groups>>,
    pub volume: Volume,
    /// The workload's traffic, if that is the same from start to end.
    pub steady: Option<Arc<dyn SteadyTraffic>>,
}

/// How much a workload moves, and in what pieces. From that, `flow` chooses how to move it.
#[derive(Clone, Copy, Default)]
pub struct Volume {
    /// The bytes that reach their targets, or zero if that is not known.
    pub payload: u64,
    /// The size of the operations that carry most of those bytes.
    pub transfer: u64,
    /// The number of targets among which a sender moves from one operation to the next, or zero if that is not known.
    pub peers: EndpointId,
    /// Whether the workload is made of collectives, whose algorithms say who sends to whom at what time.
    pub is_scheduled: bool,
}

impl WorkloadLayout {
    /// Returns the bytes that reach their targets in all the workloads, as far as that is known.
    pub fn payload(&self) -> u64 {
        self.placements.iter().map(|placement| placement.volume.payload).fold(0, u64::saturating_add)
    }

    /// Says whether any workload uses in-network compute, so that the switches need reducers.
    pub(crate) fn has_groups(&self) -> bool {
        self.placements.iter().any(|placement| placement.groups.is_some())
    }
}
