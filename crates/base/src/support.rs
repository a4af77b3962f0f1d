//! Small general tools: containers for the hot path, random streams, and users' text and files.

pub mod files;
mod growth;
mod inputs;
mod lists;
mod peer_map;
mod pool;
pub mod prefetch;
mod random;
mod recycler;
pub mod text;

pub use self::inputs::{Clash, Inputs, resolved};
pub use self::lists::{List, Lists};
pub use self::peer_map::PeerMap;
pub use self::pool::Pool;
pub use self::random::{Rng, mix};
pub use self::recycler::Recycler;

/// Returns the positions of the bits that are set, lowest first.
#[inline(always)]
pub fn bits(mut set: u8) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lowest = (set != 0).then_some(set.trailing_zeros() as usize);
        set &= set.wrapping_sub(1);
        lowest
    })
}
