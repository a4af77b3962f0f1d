//! Error detection and correction, and the physical coding that carries them.

mod bits;
mod block;
mod fec;
mod galois;
mod noise;
pub mod pcie;
pub mod pcs;
mod phy;
pub mod reed_solomon;
mod scrambler;

pub use self::block::Block;
pub use self::fec::{Coding, Fec};
pub use self::noise::{BitError, CodewordCounts, ErrorModel, Noise};
pub use self::phy::Phy;
