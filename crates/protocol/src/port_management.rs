//! What stacks and switch ports offer the simulator apart from carrying traffic.

use flitwise_base::units::Time;

use crate::counters::Counters;
use crate::fault::{Health, PortFault};
use crate::port_counters::PortCounters;

/// Fault injection, counters and the final audit of a stack or a switch port.
///
/// The defaults suit a port that counts nothing and cannot fail. A fabric that keeps them must refuse a pod with
/// faults.
pub trait PortManagement {
    /// Applies a fault to one port. The caller must call `advance` afterwards.
    fn inject_fault(&mut self, _now: Time, _port: usize, port_fault: PortFault) {
        unreachable!("a fabric that cannot take {port_fault:?} must refuse a pod with faults");
    }

    /// Returns the state of the links, and how often they have had to recover.
    fn health(&self) -> Health {
        Health::default()
    }

    /// Stops bit errors and periodic messages from time `at` on, so that the run can end.
    fn wind_down(&mut self, _at: Time) {}

    /// Adds the protocol's event counts to `counters`.
    fn count(&self, _counters: &mut Counters) {}

    /// Returns the counters of each port, in port order.
    fn port_counters(&self) -> Vec<PortCounters> {
        Vec::new()
    }

    /// Reports whatever is wrong once all traffic has drained: a protocol error, or credits that have not come back
    /// over a link that is up.
    fn audit(&self, _findings: &mut Vec<String>) {}
}
