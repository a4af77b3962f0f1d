//! Collectives on a cluster.
//!
//! A call whose members share a pod is simulated on that pod. Any other has too many steps and too many pairs for that,
//! so each algorithm says what its traffic is, and how long its longest chain of steps takes. The call lasts as long as
//! its fullest link or as that chain, whichever is longer.

mod chunks;
mod direct;
mod double_tree;
mod exchange;
mod groups;
mod hierarchy;
mod layout;
mod nccl;
mod planner;
#[cfg(test)]
mod proofs;
mod ring;
mod selection;
mod steps;
mod tree;
mod written;

pub use self::groups::Groups;
pub use self::planner::CallPlanner;
