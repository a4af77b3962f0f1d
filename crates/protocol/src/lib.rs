//! The fabrics: wire formats and state machines, which are handed the time and do no I/O.
//!
//! Each fabric is one folder. Its [`Descriptor`] holds what is known of it before a run, and configures a [`Fabric`].
//! That builds a [`Stack`] for each accelerator port and a [`SwitchPort`] for each switch port. Everything else in a
//! pod is written once, in the simulator.

pub mod anatomy;
mod capabilities;
pub mod descriptor;
pub mod eth_x;
pub mod ethernet;
pub mod ethlink;
#[cfg(test)]
mod exhaustive;
mod fabric;
mod fault;
pub mod hardware;
mod link;
pub mod monitor;
pub mod nvlink;
mod order;
mod port_counters;
mod port_management;
mod recovery;
mod rule;
mod stack;
pub mod standalone;
pub mod stream_layer;
pub mod sue;
mod switch_port;
pub mod ualink;
mod usage;

pub use capabilities::{Capabilities, Confirm, Segmentation, Timing};
pub use descriptor::{Descriptor, FabricInfo, Family};
pub use fabric::{Explain, Fabric, Verify};
pub use fault::{FULL_RATE, Health, OptionalFaults, PortFault};
pub use flitwise_base::coding::Coding;
pub use hardware::{Hardware, LinkBudget, PodInfo};
pub use link::{DeviceKind, Identity, LinkEnd, Transmission};
pub use order::{LoadBalancing, Order, Reach};
pub use port_counters::{CLASSES, PortCounters};
pub use port_management::PortManagement;
pub use recovery::{ContainmentMode, RecoveryPolicy, RepairTimer};
pub use rule::{Checked, Rule, Violation};
pub use stack::{Host, Stack};
pub use stream_layer::StreamLayer;
pub use switch_port::{CreditReturn, EgressQueues, SwitchCore, SwitchPort, SwitchUnit};
pub use usage::{Counters, Usage};
