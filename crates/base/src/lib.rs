//! What every other crate of flitwise builds on. It is not part of the public interface.
//!
//! Each module uses only those above it.

pub mod units;

pub mod support;

pub mod transaction;

pub mod coding;

pub mod config;

pub mod topology;
