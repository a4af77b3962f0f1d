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

pub use self::backend::{Backend, Drivers};
pub use self::checker::Integrity;
pub use self::config::dyn_fabric::DynFabric;
pub use self::config::options::RunOptions;
pub use self::config::pod::{PodConfig, PortConfig, Vendor};
pub use self::config::workloads::{Placement, WorkloadLayout};
pub use self::fault::journal::{FaultReaction, Journal};
pub use self::fault::management;
pub use self::fault::schedule::FaultPlan;
pub use self::fault::{Fault, FaultConfig, FaultError, FaultKind};
pub use self::observe::capture::{Content, LinkCapture};
pub use self::observe::distribution::{Distribution, TimeSummary};
pub use self::observe::recording::{QueueVisit, Recording, TracedOperation};
pub use self::observe::series::Series;
pub use self::observe::split::{LatencyPart, LatencySplits};
pub use self::observe::statistics::Phase;
pub use self::observe::tap::{Hop, Journey};
pub use self::observe::telemetry::{LinkLoad, PodTelemetry, PortTelemetry};
pub use self::observe::trend::TrendWindow;
pub(crate) use self::outcome::{Ends, StreamEnd};
pub use self::outcome::{Outcome, WorkloadEnd};
pub use self::run::PodModel;
pub use self::setup::Setup;
pub use self::wiring::{PortAddress, Wiring};
