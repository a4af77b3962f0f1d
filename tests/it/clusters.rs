//! Pods that a scale-out network joins, against closed forms.

mod collectives;
mod faults;
mod network;
mod results;
mod workloads;

use crate::{at, run};

const GIB: f64 = (1u64 << 30) as f64;
/// The bytes of payload that a NIC of 400 Gb/s sends in a nanosecond, in InfiniBand's packets of 4096 B.
const NIC_RATE: f64 = 50.0 * 4096.0 / (4096.0 + 26.0);
/// Pods whose links are much faster than all their NICs together.
const FAST_PODS: &str = "pod.accelerators=8 pod.ports=16";

/// Returns the nanoseconds of a run.
fn time(settings: &str) -> f64 {
    at(&run(settings), "completion_ns")
}
