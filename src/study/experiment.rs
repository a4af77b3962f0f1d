//! A scenario made ready to run on one fabric.

mod collectives;
mod configs;
mod fidelity;
mod hardware;
mod irregularities;
mod limits;
mod pod;
mod ready;
mod record;
mod sources;
mod vendors;
mod workloads;

pub use fidelity::MAX_PAYLOAD_AT_FLIT;
pub use ready::Experiment;
pub use record::Setting;
pub use sources::Sources;
pub use workloads::{WorkloadInstance, check_routes, place};
