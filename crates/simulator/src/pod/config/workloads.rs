//! How the workloads of a run share the addresses of a pod and the phases of a result.

use std::ops::Range;
use std::sync::Arc;

use flitwise_base::transaction::Groups;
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
}

impl WorkloadLayout {
    /// Says whether any workload uses in-network compute, so that the switches need reducers.
    pub(crate) fn has_groups(&self) -> bool {
        self.placements.iter().any(|placement| placement.groups.is_some())
    }
}
