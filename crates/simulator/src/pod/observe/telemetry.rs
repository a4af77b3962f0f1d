//! What each port has sent, and what has waited there.

use flitwise_protocol::{CLASSES, Identity, PortCounters};

use crate::pod::observe::recording::Recording;
use crate::pod::observe::series::Series;

const MAX_HISTORY_STEPS: u64 = 512;

/// The telemetry of a whole pod.
#[derive(Clone, Debug, Default)]
pub struct PodTelemetry {
    /// The telemetry of every port. It is empty at `flow`, which fills in `links` instead.
    pub ports: Vec<PortTelemetry>,
    pub links: Option<LinkLoad>,
    /// The bytes that other nodes have drawn from each node's memory.
    pub memory_bytes: Vec<u64>,
    pub recording: Recording,
}

/// The telemetry of one port, in the direction in which it sends.
#[derive(Clone, Debug)]
pub struct PortTelemetry {
    /// The port itself.
    pub port: Identity,
    /// The port at the other end of the link.
    pub partner: Identity,
    pub port_counters: PortCounters,
    /// The egress queue of each class. Only a switch port has them.
    pub queues: Option<[QueueStatistics; CLASSES]>,
    /// The port's history, if the run records a timeline.
    pub history: Option<PortHistory>,
}

/// The load on the links at `flow`, which has no port counters.
#[derive(Clone, Debug, Default)]
pub struct LinkLoad {
    /// How long each direction of each link was busy.
    pub busy_ns: Vec<f64>,
    /// The name of the busiest link, for a report.
    pub busiest: String,
}

/// The occupancy of one egress queue over a run.
#[derive(Clone, Copy, Debug, Default)]
pub struct QueueStatistics {
    /// The most bytes that the queue has held.
    pub peak: u64,
    /// The integral of the queue's depth over time, in bytes times picoseconds.
    pub area: u128,
}

/// The activity of one port over time.
#[derive(Clone, Debug)]
pub struct PortHistory {
    /// The bytes that the port has sent in each step.
    pub bytes: Series,
    /// The most bytes that the queues of all classes have held together in each step.
    pub depth: Series,
}

impl Default for PortHistory {
    fn default() -> Self {
        Self { bytes: Series::sums(MAX_HISTORY_STEPS), depth: Series::peaks(MAX_HISTORY_STEPS) }
    }
}
