//! The simulators of flitwise, at every fidelity. This crate is not part of the public interface.
//!
//! Each module uses only those above it.

mod engine;

mod load_balancing;

pub mod ordering;

pub mod pod;

pub mod simulation;

pub mod flow;

pub mod fabrics;

#[cfg(test)]
mod testing;
