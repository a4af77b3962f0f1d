//! Scheduled faults, and what the fabric manager does about them.
//!
//! `spec` reads each fault from the keys that `keys` declares. `builder` turns all of them into a `FaultPlan`, which
//! has the timed events of each component. The fabric manager is no component: its actions are part of that plan.

mod builder;
mod config;
pub mod journal;
pub mod keys;
mod lasting;
pub mod management;
pub mod rerouting;
pub mod schedule;
mod spec;

pub use self::builder::FaultError;
pub use self::config::{FaultConfig, default_timeout, longest_wait};
pub use self::keys::FaultKind;
pub(crate) use self::lasting::{Impairment, LastingFaults};
pub use self::spec::Fault;
