//! A cluster is pods that a scale-out network joins. This crate has that network, and the engine that shares the links
//! of a whole cluster among the work that runs on it. It knows no fabric and no workload.
//!
//! 1. A [`Network`] is made from the keys of `[cluster]`. It stores nothing for each pair, since routes are computed.
//! 2. [`Loads`] adds up who sends how much to whom, and gives a [`Pattern`], which is the load on every link.
//! 3. A [`Stage`] is a delay followed by some patterns, each with a number of bytes.
//! 4. The [`Engine`] runs lists of stages side by side, and shares the links fairly among them.

mod cause;
mod engine;
mod faults;
mod inventory;
pub mod keys;
mod loads;
mod network;
mod pattern;
mod sharing;
mod stage;
#[cfg(test)]
mod tests;
mod tier;
mod transport;

pub use self::cause::{Cause, Split};
pub use self::engine::{Activity, Engine, Finished};
pub use self::faults::NetworkPart;
pub use self::inventory::{NetworkInventory, SwitchTier};
pub use self::loads::{Loads, Participant, connection_between, normal_deviate};
pub use self::network::{MAX_RANKS, Network, Nic, Rank};
pub use self::pattern::{Pattern, PatternId, Patterns};
pub use self::stage::{Stage, Traffic};
pub use self::transport::Transport;
