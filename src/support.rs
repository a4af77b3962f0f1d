//! Small general tools: containers for the hot path, random streams, and the error of a bad setting.

mod invalid;
mod lists;
mod peer_map;
pub mod prefetch;
mod random;
mod recycler;
pub mod text;

pub use invalid::Invalid;
pub use lists::{List, Lists};
pub use peer_map::PeerMap;
pub use random::{Rng, mix};
pub use recycler::Recycler;
