//! Error detection and correction.

mod fec;
mod noise;
pub mod pcie;

pub use fec::Fec;
pub use noise::Noise;
