//! Work as a dependency graph for each rank, whose nodes are compute, collectives, sends and receives. Traces and
//! models of whole jobs are all turned into such a graph.
//!
//! A reader or a model writes each rank's nodes as a [`Program`], which names no other rank, and adds the ranks to a
//! [`Graph`]. Ranks with equal programs share one copy. [`Graph::build`] then checks the graph, puts its calls in
//! an order, and gives each call a plan and addresses. During a run, one driver for each rank works through that rank's
//! program. On a cluster, one rank of each class runs its program, and the cluster's engine times its calls.
//!
//! A *call* is one collective among its members, or one send together with its receive.

mod analysis;
mod builder;
mod classes;
mod cluster;
mod collective_config;
mod coverage;
mod driver;
mod dry_run;
mod forecast;
mod group_planner;
mod layout;
mod nodes;
mod order;
mod placement;
mod planned;
mod planning;
mod preparation;
mod processors;
mod program;
mod program_writer;
mod repeated;
mod report;
mod reuse;
mod roles;
mod run;
mod sequence;
mod single_call;
mod split;
mod workload;

pub use self::builder::{Graph, MAX_NODES, MessageKey};
pub use self::collective_config::CollectiveConfig;
pub use self::nodes::{CallSpec, NodeRef, Origin, Task};
pub use self::placement::Placement;

pub use self::program::Program;
pub use self::program_writer::ProgramWriter;
pub use self::repeated::RepeatedCollective;
pub use self::single_call::SingleCall;
