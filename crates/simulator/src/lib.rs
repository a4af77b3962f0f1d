//! The simulators of flitwise, at every fidelity. This crate is not part of the public interface.
//!
//! Each module uses only those above it.

mod engine;

pub mod pod;

pub mod flow;

pub mod fabrics;
