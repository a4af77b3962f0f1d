//! The interface between a workload and the run that simulates it.

use std::sync::Arc;

use flitwise_base::transaction::{Driver, EndpointId, Engine, Folding, GroupLinks, Groups, Role, SteadyTraffic};
use flitwise_base::units::{Bytes, Picos};

use crate::job::JobPlan;
use crate::report::WorkloadReport;
use crate::trace_summary::TraceSummary;

/// Every address of a workload is below this, so that it fits in UALink's 57 bits.
pub const ADDRESS_SPACE: u64 = 1 << 56;
/// The most that one sender may send, which is 4 PiB. Up to that size, `flow` can count single bytes in a float.
pub const MAX_SENT_BYTES: u64 = 1 << 52;

/// A workload that is ready to run on a pod.
///
/// The pod is configured from [`info`](Self::info) and checked against [`talks`](Self::talks). Each run then takes a
/// new set of [`drivers`](Self::drivers), and asks for the [`report`](Self::report) once they have finished. At
/// `flow`, a workload that runs alone and has [`roles`](Self::roles) is folded, and the run takes its
/// [`folded_drivers`](Self::folded_drivers) instead.
pub trait Workload {
    fn info(&self) -> WorkloadInfo;

    /// Makes one driver for each accelerator, in order. Memory nodes need none.
    fn drivers(&self) -> Vec<Box<dyn Driver>>;

    /// Returns the role of each accelerator, in order, if the workload can be folded.
    fn roles(&self) -> Option<Vec<Role>> {
        None
    }

    /// Makes the drivers for a run at `flow` that has no other workload, and that is folded by this one's roles. Only
    /// the drivers of the representatives are used. They may reuse the results of work that repeats.
    fn folded_drivers(&self, _folding: &Folding, _links: &dyn GroupLinks) -> Vec<Box<dyn Driver>> {
        self.drivers()
    }

    /// Returns the payload that the latest run has so far left out, because it reused the results of like work.
    fn reused_payload(&self) -> u64 {
        0
    }

    /// Returns whether the accelerator `from` may send to the node `to`.
    fn talks(&self, from: EndpointId, to: EndpointId) -> bool;

    /// Takes what the drivers of the latest run have measured. Returns `None` if they did not all finish.
    fn report(&self) -> Option<WorkloadReport> {
        None
    }
}

/// What the pod and the report must know of a workload.
#[derive(Clone, Default)]
pub struct WorkloadInfo {
    /// One line for the heading of a report.
    pub description: String,
    /// The bytes that all its operations move, if that is known beforehand.
    pub payload: Option<Bytes>,
    /// The user's own bytes, if they differ from the payload.
    pub user_bytes: Option<UserBytes>,
    /// The typical size of its operations.
    pub operation_size: Bytes,
    /// The size of the operations that carry most of its bytes, if that is not `operation_size`.
    pub transfer_size: Option<Bytes>,
    /// The number of targets among which a sender moves from one operation to the next, or zero if that is not known.
    pub peers: EndpointId,
    /// Its traffic, if each sender only repeats one operation.
    pub steady: Option<Arc<dyn SteadyTraffic>>,
    /// The end of its addresses: every address that it uses is below this.
    pub extent: u64,
    /// The engines that issue its operations.
    pub engines: Vec<Engine>,
    /// The names of the phases that are reported separately, if there are several.
    pub phases: &'static [&'static str],
    /// Whether each of those phases lasts until the next starts, and the last until the workload ends. Otherwise a
    /// phase ends with its last operation.
    pub has_consecutive_phases: bool,
    /// The names of further phases, which hold fences and flags. Those take time, but do not count as the workload's
    /// operations or payload.
    pub synchronisation: &'static [&'static str],
    /// The time that a signal takes from one of its drivers to another, if they send any.
    pub signal_delay: Option<Picos>,
    /// A cache key for the plan of each of its collectives, if it is made of collectives. `[software]` and in-network
    /// compute apply only to such a workload.
    pub plans: Option<Vec<String>>,
    /// Whether it dispatches and combines tokens with the expert kernels, whose costs are in `[software]` too.
    pub has_expert_kernels: bool,
    /// The groups that its multicast addresses stand for, if it has any.
    pub groups: Option<Arc<dyn Groups>>,
    /// A summary of its file, if it is a trace.
    pub trace: Option<TraceSummary>,
    /// The routine choices that its reader made where the file leaves something open. They need no warning.
    pub notes: Vec<String>,
    /// The offered load, if its operations arrive at a set rate whether or not the fabric keeps up.
    pub offer: Option<OfferedLoad>,
    /// The most operations that each sender keeps in flight, if the workload sets such a limit.
    pub max_outstanding: Option<u64>,
    /// Whether its senders issue a steady stream of operations, without waiting at fences or for other accelerators.
    pub is_steady: bool,
    /// The share of its compute time that memory bandwidth limits, if a roofline gives that time.
    pub memory_bound_share: Option<f64>,
    /// What is known of its job before the run, if it is a transformer.
    pub job: Option<Arc<JobPlan>>,
}

/// The load that an open-loop workload offers.
#[derive(Clone, Copy, Debug)]
pub struct OfferedLoad {
    /// The offered load, as a share of the senders' port rates.
    pub load: f64,
    /// The number of operations of one sender.
    pub count: u64,
    /// The mean time in which all the operations of one sender arrive.
    pub duration: Picos,
}

/// The bytes of a workload without any flags, not even those that lie among the data.
#[derive(Clone, Copy, Debug, Default)]
pub struct UserBytes {
    pub issued: u64,
    /// The bytes that reach their targets, including the copies that switches make.
    pub delivered: u64,
}

impl WorkloadInfo {
    /// Returns the user's bytes that the workload delivers, if that is known beforehand.
    pub fn delivered(&self) -> Option<u64> {
        self.user_bytes.map(|user| user.delivered).or(self.payload.map(|payload| payload.0))
    }

    /// Returns the number of phases that count as payload. The phases of synchronisation are numbered after those.
    pub fn counted_phases(&self) -> usize {
        self.phases.len().max(1)
    }

    pub fn all_phases(&self) -> usize {
        self.counted_phases() + self.synchronisation.len()
    }
}
