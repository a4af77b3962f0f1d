//! Workloads on a cluster.
//!
//! No transfer is simulated on its own here. A [`ClusterWorkload`] describes its communication as stages, each of which
//! loads the links of the whole cluster, and [`run`] has the cluster's engine share those links among them. What the
//! fabric within a pod costs comes from simulations of one pod, which the caller carries out as a [`PodSimulator`].

mod collective;
mod exchange;
mod job;
mod links;
mod model;
mod pod;
mod pod_routes;
mod run;

pub(crate) use self::collective::{CallPlanner, Groups};
pub(crate) use self::exchange::TokenTraffic;
pub(crate) use self::job::WorkInTurn;
pub use self::job::{ClusterWorkload, Job, Start, Work};
pub(crate) use self::links::ClusterLinks;
pub use self::model::ClusterModel;
pub(crate) use self::model::Messages;
pub use self::pod::PodSimulator;
pub use self::run::{ClusterOutcome, JobOutcome, PhaseTotals, run};
