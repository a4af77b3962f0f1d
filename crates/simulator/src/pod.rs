//! A pod of accelerators, links and switches, for any fabric.

pub(crate) mod assembly;
pub(crate) mod audit;
pub(crate) mod backend;
pub(crate) mod checker;
pub(crate) mod config;
pub(crate) mod endpoint;
pub mod fault;
pub(crate) mod message;
pub(crate) mod node;
pub(crate) mod observe;
pub(crate) mod outcome;
pub(crate) mod paths;
pub(crate) mod run;
pub(crate) mod setup;
pub(crate) mod stack_input;
pub(crate) mod switch;
#[cfg(test)]
mod tests;
pub(crate) mod wiring;

pub use backend::{Backend, Drivers};
pub use checker::Integrity;
pub use config::dyn_fabric::DynFabric;
pub use config::options::RunOptions;
pub use config::pod::{PodConfig, PortConfig, Vendor};
pub use config::workloads::{Placement, WorkloadLayout};
pub use fault::journal::{FaultReaction, Journal};
pub use fault::management;
pub use fault::schedule::FaultPlan;
pub use fault::{Fault, FaultConfig, FaultError, FaultKind};
pub use observe::capture::{Content, LinkCapture};
pub use observe::distribution::Distribution;
pub use observe::recording::{QueueVisit, Recording, TracedOperation};
pub use observe::series::Series;
pub use observe::split::{LATENCY_PARTS, LatencySplits};
pub use observe::statistics::Phase;
pub use observe::tap::{Hop, Journey};
pub use observe::telemetry::{LinkLoad, PodTelemetry, PortTelemetry};
pub use observe::trend::TrendWindow;
pub(crate) use outcome::{Ends, StreamEnd};
pub use outcome::{Outcome, WorkloadEnd};
pub use run::PodModel;
pub use setup::Setup;
pub use wiring::{PortAddress, Wiring};
