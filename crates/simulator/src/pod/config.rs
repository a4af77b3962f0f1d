//! The configurations of a run. Each is complete and valid when it is made.
//!
//! `PodConfig` is the machine, `WorkloadLayout` is what the workloads share it by, and `RunOptions` is how to run and
//! what to record. The fourth, `FaultConfig`, is in `fault`. A `Setup` borrows all four to start a run.

pub mod dyn_fabric;
pub mod options;
pub mod pod;
pub mod workloads;
