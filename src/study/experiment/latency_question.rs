//! Recognises the scenarios that are about latency, which `flow` does not report.

use flitwise_base::topology::NodeId;
use flitwise_base::units::Bytes;
use flitwise_simulator::pod::PodConfig;
use flitwise_workload::keys::LOAD;

use super::workloads::{WorkloadInstance, delivered_payload};

const OUTSTANDING: &str = "workload.outstanding";
const FENCE_EVERY: &str = "workload.fence_every";

/// The operations of a latency probe are no larger than this.
const MAX_PROBE_OPERATION: Bytes = Bytes(4096);
/// The other workloads of a mix move at least this many times as much payload as a latency probe.
const MIN_BULK_RATIO: u64 = 10;

/// Names the first part of a scenario that asks for latencies, if any does.
pub fn latency_question(pod: &PodConfig, workloads: &[WorkloadInstance]) -> Option<String> {
    workloads.iter().find_map(|workload| latency_question_of(workload, pod, workloads))
}

/// Names what shows that `workload`, which is one of `all`, is there for its latencies.
pub fn latency_question_of(workload: &WorkloadInstance, pod: &PodConfig, all: &[WorkloadInstance]) -> Option<String> {
    let WorkloadInstance { info, record, .. } = workload;
    if info.offer.is_some() {
        return Some(format!("`{}`", record.name(&LOAD)));
    }

    // Senders that wait for responses before their ports are full measure the round trip.
    for key in [OUTSTANDING, FENCE_EVERY] {
        if let Some(limit) = record.recorded_values().get(key).and_then(|value| value.as_u64())
            && limit.saturating_mul(info.operation_size.0) < bytes_in_round_trip(pod)
        {
            return Some(format!("so low a `{}`", record.names().written(key)));
        }
    }

    let is_probe = info.is_steady && info.operation_size <= MAX_PROBE_OPERATION && is_beside_bulk(workload, all);
    is_probe.then(|| format!("the small workload `{}` beside larger ones", workload.name()))
}

/// Says whether the others of `all` the workloads move far more than `workload` does.
pub fn is_beside_bulk(workload: &WorkloadInstance, all: &[WorkloadInstance]) -> bool {
    let all_payload = delivered_payload(all);
    let is_small = |own: u64| own < all_payload && own <= (all_payload - own) / MIN_BULK_RATIO;
    workload.info.delivered().is_some_and(is_small)
}

/// Returns the bytes that the first accelerator must have in flight to keep its ports busy.
pub fn bytes_in_round_trip(pod: &PodConfig) -> u64 {
    let network = &pod.wiring.network;
    let round_trip = pod.main().hardware.round_trip;
    network.ports_of(NodeId::from(0u16)).map(|port| pod.at(port).capabilities.coding.rate.bytes_in(round_trip).0).sum()
}
