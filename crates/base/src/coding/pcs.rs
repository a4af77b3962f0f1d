//! The physical coding sublayer (PCS) of IEEE 802.3 (clauses 82, 91, 119 and 172), modelled one group of codewords at a
//! time.
//!
//! ```text
//! 66-bit blocks ── flows ── 257-bit blocks ── scrambler ── markers ── Reed-Solomon, A and B ── PCS lanes
//! ```
//!
//! The model stops at the PCS lanes. It leaves out how those are multiplexed onto physical lanes.

mod markers;
mod mode;
mod receiver;
#[cfg(test)]
mod tests;
mod transmitter;

pub use self::mode::Mode;
pub use self::receiver::Receiver;
pub use self::transmitter::Transmitter;
