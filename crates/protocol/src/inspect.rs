//! What stacks and switch ports offer the simulator apart from carrying traffic.

use crate::fault::{Health, PortFault};
use crate::port_counters::PortCounters;
use crate::usage::Counters;
use flitwise_base::units::Time;

/// Fault injection, counters and the final audit of a stack or a switch port.
pub trait Inspect {
    /// Applies a fault to one port. The caller must call `advance` afterwards.
    fn inject_fault(&mut self, now: Time, port: usize, port_fault: PortFault);

    /// Returns the state of the links, and how often they have had to recover.
    fn health(&self) -> Health;

    /// Stops bit errors and periodic messages from time `at` on, so that the run can end.
    fn wind_down(&mut self, at: Time);

    /// Adds the protocol's event counts to `counters`.
    fn count(&self, counters: &mut Counters);

    /// Returns the counters of each port, in port order.
    fn port_counters(&self) -> Vec<PortCounters>;

    /// Reports whatever is wrong once all traffic has drained: a protocol error, or credits that have not come back
    /// over a link that is up.
    fn audit(&self, findings: &mut Vec<String>);
}
