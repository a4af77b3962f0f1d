//! The UALink protocol level interface, UPLI (§2), which is how an accelerator and a switch core see transactions.
//! A request or a response moves with all its beats at once. Single cycles are not modelled.

mod channels;
mod command;
mod header;
mod mapping;
mod poisoner;
#[cfg(test)]
mod tests;
mod transfer;

pub use self::channels::Channels;
pub use self::command::Command;
pub use self::header::{Header, Request, Response, id_field, tag_field};
pub use self::poisoner::PoisonInjector;
pub use self::transfer::Transfer;

/// The size of a region, in bytes. A request must stay inside one aligned region.
pub const REGION: u64 = 256;
/// The size of a data beat, in bytes.
pub const BEAT: usize = 64;

/// The mask of the queue classes for requests. They are classes 0 to 3, one for each VC that may overtake the others.
pub const REQUESTS: u8 = 0b1111;
/// The queue class of read responses.
pub const READ_RESPONSES: usize = 4;
/// The queue class of write responses.
pub const WRITE_RESPONSES: usize = 5;
