//! What each port has sent, and what has waited there.

use crate::pod::Series;
use flitwise_protocol::{CLASSES, Identity, PortCounters};

#[derive(Clone, Debug)]
pub struct Reading {
    pub own: Identity,
    pub partner: Identity,
    pub port_counters: PortCounters,
    /// Of a switch's port, by class.
    pub queues: Option<[Queue; CLASSES]>,
    /// If the run is recorded.
    pub history: Option<History>,
}

/// All that `flow` knows of its links.
#[derive(Clone, Debug, Default)]
pub struct LinkLoad {
    /// By link and direction.
    pub busy_ns: Vec<f64>,
    /// In words.
    pub busiest: String,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Queue {
    pub peak: u64,
    /// The integral of its depth over time, in bytes times picoseconds.
    pub area: u128,
}

#[derive(Clone, Debug)]
pub struct History {
    pub bytes: Series,
    /// Of all its classes together.
    pub depth: Series,
}

impl Default for History {
    fn default() -> Self {
        Self { bytes: Series::sums(512), depth: Series::peaks(512) }
    }
}
