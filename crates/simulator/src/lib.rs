//! The simulators of flitwise, at every fidelity. This crate is not part of the public interface.
//!
//! Each module uses only those above it.

mod engine;

mod load_balancing;

pub mod ordering;

pub mod pod;

pub mod simulation;

pub mod flow;

// With the registry, the unit tests would compile the simulator again for every fabric. Tests that need a fabric are
// in `tests/it`.
#[cfg(not(test))]
pub mod fabrics;
