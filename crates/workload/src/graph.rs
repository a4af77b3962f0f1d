//! Work as a dependency graph for each rank, whose nodes are compute, collectives, sends and receives. Traces and
//! models of whole jobs are all turned into such a graph.
//!
//! A reader or a model adds nodes to a [`Graph`]. [`GraphWorkload::new`] then checks the graph, puts its calls in an
//! order, and gives each call a plan and addresses. During a run, one driver for each rank works through that rank's
//! nodes. A *call* is one collective among its members, or one send together with its receive.

mod analysis;
mod builder;
mod collective_config;
mod driver;
mod dry_run;
mod group_planner;
mod nodes;
mod order;
mod planned;
mod processors;
mod repeated;
mod uneven;
mod workload;

pub use self::builder::{Graph, MAX_NODES, MessageKey};
pub use self::collective_config::CollectiveConfig;
pub use self::nodes::{NodeRef, Origin, Task};
pub use self::repeated::RepeatedCollective;
pub use self::workload::GraphWorkload;
