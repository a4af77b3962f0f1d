//! Scheduled faults, and what the fabric manager does about them.

pub mod faults;
pub mod journal;
pub mod management;
pub mod schedule;
