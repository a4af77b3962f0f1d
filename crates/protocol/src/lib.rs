//! The fabrics: wire formats and state machines, which are handed the time and do no I/O.
//!
//! Each fabric is one folder. Its [`Descriptor`] holds what is known of it before a run, and configures a [`Fabric`].
//! That builds a [`Stack`] for each accelerator port and a [`SwitchPort`] for each switch port. Everything else in a
//! pod is written once, in the simulator.

pub mod anatomy;
mod capabilities;
mod counters;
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

pub use flitwise_base::coding::Coding;

pub use self::capabilities::{CacheGeometry, Capabilities, Confirm, Segmentation, Timing};
pub use self::counters::{Counter, Counters};
pub use self::descriptor::{Descriptor, FabricInfo, Family};
pub use self::fabric::{Explain, Fabric, Verify};
pub use self::fault::{FULL_RATE, Health, OptionalFaults, PortFault};
pub use self::hardware::{Hardware, LinkBudget, PodInfo};
pub use self::link::{DeviceKind, Identity, LinkEnd, Transmission};
pub use self::order::{LoadBalancing, Order, Reach};
pub use self::port_counters::{CLASSES, PortCounters};
pub use self::port_management::PortManagement;
pub use self::recovery::{ContainmentMode, RecoveryPolicy, RepairTimer};
pub use self::rule::{Checked, Rule, Violation};
pub use self::stack::{Host, Stack};
pub use self::stream_layer::StreamLayer;
pub use self::switch_port::{CreditReturn, EgressQueues, SwitchCore, SwitchPort, SwitchUnit};
pub use self::usage::Usage;
