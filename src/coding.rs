//! Error detection and correction.

mod fec;
mod noise;

pub use fec::Fec;
pub use noise::Noise;
