//! What a result says of the sample from which it was worked out.

use flitwise_protocol::Counters;
use serde::Serialize;

/// The part of a run that was simulated. This is the JSON format.
#[derive(Clone, Debug, Serialize)]
pub struct SampleFigures {
    /// The sample's share of the whole run's operations.
    pub share: f64,
    pub operations: u64,
    pub payload_bytes: u64,
    pub completion_ns: f64,
    pub counters: Counters,
}
