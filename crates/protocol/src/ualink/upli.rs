//! The protocol level interface (§2): requests and responses as an accelerator and a switch core see
//! them. A request or response moves with all its beats at once; single cycles are not modelled.

mod channels;
mod command;
mod header;
mod mapping;
mod poisoner;
#[cfg(test)]
mod tests;
mod transfer;

pub use channels::Channels;
pub use command::Command;
pub use header::{Header, Request, Response};
pub use poisoner::Poisoner;
pub use transfer::Transfer;

/// No request leaves one aligned block of this many bytes.
pub const REGION: u64 = 256;
pub const BEAT: usize = 64;

// Queues. Requests use classes 0 to 3, one for each VC that may overtake the others.
pub const REQUESTS: u8 = 0b1111;
pub const READ_RESPONSES: usize = 4;
pub const WRITE_RESPONSES: usize = 5;
