//! A scenario made ready to run on one fabric.

mod assessor;
mod cluster;
mod cluster_run;
mod collectives;
mod configs;
mod costing;
mod fidelity;
mod flow_limits;
mod folding;
mod hardware;
mod irregularities;
mod latency_question;
mod limits;
mod memory;
mod pod;
mod pod_links;
mod ready;
mod record;
mod shortened;
mod simulate;
mod sources;
mod vendors;
mod workloads;

pub use self::assessor::Assessor;
pub use self::cluster::{Cluster, default_pod_size, read_pods};
pub use self::cluster_run::ClusterRunner;
pub use self::fidelity::{AutoChoice, MAX_PAYLOAD_AT_FLIT, Objection};
pub use self::hardware::PerLinkDefault;
pub use self::latency_question::latency_question_of;
pub use self::ready::{Experiment, FoldingFigures};
pub use self::record::Setting;
pub use self::sources::Sources;
pub use self::workloads::{WorkloadInstance, find_missing_route, missing_route, place};
