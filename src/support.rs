//! Small general tools: containers for the hot path, random streams, and the error of a bad setting.

mod invalid;
mod lists;
mod peer_map;
mod random;
mod recycler;
pub mod text;

pub use invalid::Invalid;
pub use lists::{List, Lists};
pub use peer_map::PeerMap;
pub use random::{Rng, mix};
pub use recycler::Recycler;

/// Loads a value for no reason but to have its cache line at hand.
#[inline(always)]
pub fn touch<T: Copy>(value: &T) {
    std::hint::black_box(*value);
}
