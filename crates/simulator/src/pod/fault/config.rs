//! What can go wrong in a run, and how long an accelerator waits before it takes a transaction for lost.

use std::sync::Arc;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Bytes, Picos};
use flitwise_protocol::{DeviceKind, Hardware};

use super::schedule::FaultPlan;
use crate::pod::config::pod::PodConfig;

/// A generous allowance for the headers and the response of one transaction.
const OVERHEAD_BYTES: u64 = 128;
/// The default time-out is this many times the longest wait that congestion can cause.
const TIMEOUT_MARGIN: u64 = 4;
/// The longest wait that the default allows for, so that the time-out stays in the range of its key.
const MAX_WAIT: Picos = Picos::from_micros(250_000_000);

/// The faults of a run, and its time-out. By default nothing goes wrong, and nothing times out.
#[derive(Clone, Default)]
pub struct FaultConfig {
    pub plan: Arc<FaultPlan>,
    /// How long an accelerator waits for a response, or `None` if no transaction can be lost.
    pub timeout: Option<Picos>,
}

impl FaultConfig {
    /// Says whether the run has watchdogs, recovery managers and a fabric manager. It needs them only if transactions
    /// can be lost.
    pub fn handles_faults(&self) -> bool {
        self.timeout.is_some()
    }

    /// Returns the time-out of one accelerator, whose vendor may have its own.
    pub(crate) fn timeout_of(&self, pod: &PodConfig, id: EndpointId) -> Option<Picos> {
        pod.vendor_of(id.into()).and_then(|vendor| vendor.timeout).or(self.timeout)
    }
}

/// Returns a time-out that congestion alone cannot reach, and that is no shorter than the fabric's own.
pub fn default_timeout(pod: &PodConfig, plan: &FaultPlan) -> Picos {
    pod.main().capabilities.recovery.timeout.max(longest_wait(pod, plan) * TIMEOUT_MARGIN)
}

/// Returns the longest that congestion can make a transaction wait for its response.
///
/// At worst, a transaction waits behind all that every node has outstanding. It does so at the slowest link, at one
/// node's memory, or at whatever lets only so much through in each round trip.
pub fn longest_wait(pod: &PodConfig, plan: &FaultPlan) -> Picos {
    let capabilities = &pod.main().capabilities;
    let nodes = u64::from(pod.wiring.nodes());
    let ports_per_stack = capabilities.ports_per_stack as u64;
    let block = capabilities.segmentation.iter().map(|segmentation| segmentation.block).max().unwrap_or(0);
    let bytes_of_one_port = |hardware: &Hardware| {
        let transactions = u64::from(hardware.outstanding);
        hardware.outstanding_bytes.0.min(transactions * block) + OVERHEAD_BYTES * transactions
    };
    let bytes = pod.all().map(|port| bytes_of_one_port(&port.hardware) * nodes).max().unwrap_or(0);
    let min_in_flight = pod.all().map(|port| port.capabilities.min_in_flight).min().unwrap_or(u64::MAX).max(1);

    let mut wait = Picos(0);
    for port in pod.all() {
        let hardware = &port.hardware;
        let at_link = port.capabilities.coding.rate.time_to_send(Bytes(bytes * ports_per_stack)) * plan.slowdown;
        let at_memory = hardware.memory_bandwidth.time_to_send(Bytes(bytes * hardware.pod.ports as u64));
        // One traffic class has about a quarter of a buffer.
        let buffer = DeviceKind::BOTH.map(|end| hardware.buffer(end).size.0 / 4).into_iter().min().unwrap_or(0).max(1);
        let transactions = u64::from(hardware.outstanding) * nodes * ports_per_stack;
        let round_trips = (transactions / min_in_flight).max(bytes / buffer);
        wait = wait.max(at_link).max(at_memory + hardware.round_trip).max(hardware.round_trip * round_trips);
    }
    wait.min(MAX_WAIT)
}
