//! How to run a simulation, and what to record.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use flitwise_base::units::{Picos, Time};

use crate::pod::wiring::PortAddress;

/// The choices that change none of a workload's times, unless they stop the run. By default a run has one thread and
/// records nothing.
#[derive(Clone)]
pub struct RunOptions {
    pub threads: usize,
    /// Limits how far components may run apart in time. Without it, that is the shortest delay between two of them.
    pub max_window: Option<Picos>,
    /// Asks for the journey of the run's only transaction. Packets that leave before this time are no part of it.
    pub journey_from: Option<Time>,
    /// Asks for a timeline, which traces at most this many operations of each accelerator.
    pub traced_operations: Option<usize>,
    /// The accelerators' ends of the links whose bytes are captured.
    pub captured: Vec<PortAddress>,
    /// Ends the run early once it is true.
    pub halt: Arc<AtomicBool>,
}

impl Default for RunOptions {
    fn default() -> Self {
        Self {
            threads: 1,
            max_window: None,
            journey_from: None,
            traced_operations: None,
            captured: Vec::new(),
            halt: Arc::default(),
        }
    }
}
