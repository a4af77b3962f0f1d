//! The four configurations from which a run starts.

use flitwise_base::units::Picos;

use super::config::options::RunOptions;
use super::config::pod::PodConfig;
use super::config::workloads::WorkloadLayout;
use super::endpoint::watchdog;
use super::fault::FaultConfig;

/// A run with no progress for this many round trips, beyond what recovery can take, has stalled.
const STALL_ROUND_TRIPS: u64 = 100;

/// Everything about a run but its drivers. Only the code that assembles or judges a run sees all of it.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub pod: &'a PodConfig,
    pub faults: &'a FaultConfig,
    pub workloads: &'a WorkloadLayout,
    pub options: &'a RunOptions,
}

impl Setup<'_> {
    /// Returns the longest time that a run can go without progress, and yet go on afterwards.
    pub fn stall_timeout(&self) -> Picos {
        let recovery = self.pod.classes().iter().map(|port| port.capabilities.stall_timeout).max().unwrap_or_default();
        let round_trip = self.pod.all().map(|port| port.hardware.round_trip).max().unwrap_or_default();
        let timeout = self.pod.vendors().iter().map(|vendor| vendor.timeout).fold(self.faults.timeout, Option::max);
        recovery
            + round_trip * STALL_ROUND_TRIPS
            + timeout.map_or(Picos(0), |timeout| timeout + watchdog::MIN_QUARANTINE)
    }
}
