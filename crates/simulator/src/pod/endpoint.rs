//! An accelerator or a memory node, as one component of the simulation.

pub mod accelerator;
pub mod completer;
pub mod crossing;
pub mod originator;
pub mod watchdog;
