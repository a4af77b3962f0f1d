//! What is to be simulated.

use std::ops::Range;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use crate::pod::{DynFabric, FaultPlan, PortAddress, Wiring, endpoint::watchdog};
use flitwise_base::transaction::{EndpointId, Groups};
use flitwise_base::units::{Bytes, Picos, Time};
use flitwise_protocol::{Capabilities, End, Hardware};

/// Everything about a run but its fabric and its workload's drivers.
#[derive(Clone)]
pub struct Plan {
    pub hardware: Hardware,
    /// The fabric's, as the user's spreading leaves it.
    pub capabilities: Capabilities,
    pub workloads: Vec<Placement>,
    /// With a link for each of a gang.
    pub wiring: Arc<Wiring>,
    /// Where the message of a write with immediate goes.
    pub doorbell: u64,
    pub schedule: Arc<FaultPlan>,
    /// Set if a transaction can be lost, to how long its issuer waits.
    pub timeout: Option<Picos>,
    pub vendors: Vec<Rc<Vendor>>,
    pub seed: u64,
    pub phases: usize,
    /// Set if drivers signal one another.
    pub signal_delay: Option<Picos>,
    pub threads: usize,
    /// Limits how far components may run apart in time. Unset, that is the shortest delay between two of them.
    pub max_window: Option<Picos>,
    /// Set to follow the run's only transaction, to when packets start to count.
    pub tapped: Option<Time>,
    /// Set to record a timeline, to the most operations of one accelerator that it follows.
    pub followed: Option<usize>,
    /// The accelerators' ends of the links whose bytes are kept.
    pub captured: Vec<PortAddress>,
    /// Ends the run early once it is true.
    pub halt: Arc<AtomicBool>,
}

impl Plan {
    /// Between a switch port and its reducer. A round trip through a group takes that way four times.
    pub(crate) fn reducer_delay(&self) -> Picos {
        self.hardware.reducers.map_or(Picos(0), |reducers| reducers.latency / 4)
    }

    /// From a failure, or the return of a signal, until management has acted and the link has trained. For ever, if it
    /// never acts.
    pub(crate) fn response_time(&self) -> Picos {
        self.hardware.pod.recovery_delay.map_or(Picos(u64::MAX), |delay| delay + self.capabilities.link_delay * 16)
    }

    /// The fabric's own, or four times the wait behind every other node's transactions at one link, one memory, or whatever lets
    /// only so much through in a round trip.
    pub fn default_timeout(&self) -> Picos {
        let (Hardware { pod, .. }, Capabilities { segmentation, coding, ports_per_stack, recovery, .. }) =
            (&self.hardware, &self.capabilities);
        let block = segmentation.iter().map(|segmentation| segmentation.block).max().unwrap_or(0);
        let in_flight = |own: &Hardware| {
            let transactions = u64::from(own.outstanding);
            (own.outstanding_bytes.0.min(transactions * block) + 128 * transactions) * u64::from(pod.nodes)
        };
        let bytes = self.all_hardware().map(in_flight).max().unwrap_or(0);
        let at_link = coding.rate.time_to_send(Bytes(bytes * *ports_per_stack as u64)) * self.schedule.slowdown;
        let at_target =
            |own: &Hardware| own.memory_bandwidth.time_to_send(Bytes(bytes * pod.ports as u64)) + own.round_trip;
        let profiles = self.vendors.iter().map(|vendor| &vendor.capabilities).chain([&self.capabilities]);
        let at_once = profiles.map(|capabilities| capabilities.min_in_flight).min().unwrap_or(u64::MAX).max(1);
        let throttled = |own: &Hardware| {
            let transactions = u64::from(own.outstanding) * u64::from(pod.nodes) * *ports_per_stack as u64;
            // One class has about a quarter of a buffer.
            let room = End::BOTH.map(|end| own.buffer(end).size.0 / 4).into_iter().min().unwrap_or(0).max(1);
            own.round_trip * (transactions / at_once).max(bytes / room)
        };
        let wait = self.all_hardware().flat_map(|own| [at_target(own), throttled(own)]).fold(at_link, Picos::max);
        recovery.timeout.max(wait.min(Picos::from_micros(250_000_000)) * 4)
    }

    /// The longest that a run can go without progress and yet go on.
    pub(crate) fn stall_timeout(&self) -> Picos {
        let round_trip = self.all_hardware().map(|own| own.round_trip).max().unwrap_or_default();
        let timeout = self.vendors.iter().map(|vendor| vendor.timeout).fold(self.timeout, Option::max);
        self.capabilities.stall_timeout
            + round_trip * 100
            + timeout.map_or(Picos(0), |timeout| timeout + watchdog::MIN_QUARANTINE)
    }

    fn all_hardware(&self) -> impl Iterator<Item = &Hardware> {
        self.vendors.iter().map(|vendor| &vendor.hardware).chain([&self.hardware])
    }

    pub(crate) fn has_groups(&self) -> bool {
        self.workloads.iter().any(|place| place.groups.is_some())
    }
}

/// What one of the workloads that run together has to itself.
#[derive(Clone, Default)]
pub struct Placement {
    pub addresses: Range<u64>,
    pub first_phase: u8,
    /// Its first phase of fences or flags, counted from its own first.
    pub synchronisation: u8,
    /// Set if it uses in-network compute.
    pub groups: Option<Arc<dyn Groups>>,
}

/// Accelerators whose settings differ from the pod's, and so the switch ports that face them.
pub struct Vendor {
    pub members: Vec<EndpointId>,
    pub hardware: Hardware,
    pub capabilities: Capabilities,
    /// If it is not the pod's.
    pub timeout: Option<Picos>,
    pub fabric: DynFabric,
}
