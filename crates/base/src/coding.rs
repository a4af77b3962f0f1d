//! Error detection and correction, and the physical coding that carries them.

mod bits;
mod block;
mod fec;
mod galois;
mod link;
mod noise;
pub mod pcie;
pub mod pcs;
mod phy;
pub mod reed_solomon;
mod scrambler;

pub use self::block::Block;
pub use self::fec::Fec;
pub use self::link::Coding;
pub use self::noise::{BitError, CodewordCounts, ErrorModel, Noise};
pub use self::phy::Phy;
