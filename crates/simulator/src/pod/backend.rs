//! What a simulation asks of the simulator behind it, at any fidelity.

use flitwise_base::transaction::{Driver, EndpointId};
use flitwise_base::units::Time;

use crate::pod::outcome::Outcome;

/// The drivers of a run, by workload and then by node. Nodes beyond a workload's last driver issue nothing for it.
pub type Drivers = Vec<Vec<Box<dyn Driver>>>;

/// A run in progress. [`Simulation`](crate::simulation::Simulation) is its only caller, and gives the calling order.
pub trait Backend {
    /// Returns the next instant at which anything happens, or `None` if the run is finished, stalled or halted.
    fn next_event(&mut self) -> Option<Time>;

    /// Handles every event up to and including the instant `last`, which may be `Time::NEVER`. `observe` is told from
    /// time to time how many bytes have been delivered.
    fn run_until(&mut self, last: Time, observe: &mut dyn FnMut(u64));

    /// Tells the run that the driver of one workload on one node has been given an operation that is due at `at`. A run
    /// that had finished or stalled goes on from where it stopped.
    fn wake_driver(&mut self, node: EndpointId, workload: usize, at: Time);

    /// Returns the payload that has been delivered so far in each phase. Only `flit` and `wire` tell, for probes.
    fn payloads(&self) -> Vec<u64> {
        Vec::new()
    }

    /// Judges a run that has no next event, and returns its results.
    fn finish(self: Box<Self>) -> Outcome;
}
