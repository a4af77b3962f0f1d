//! The Ethernet link layer under the scale-up transports: framing, link-level retry (LLR), credit-based
//! (CBFC) or priority (PFC) flow control, QoS queues, a switch port, and go-back-N from end to end.
//! Clause numbers are those of Ultra Ethernet 1.0.

mod cbfc;
mod control;
mod frame;
mod go_back_n;
mod line;
mod llr;
mod mac;
mod packet;
mod pfc;
mod scheduler;
mod settings;
mod switch_port;
#[cfg(test)]
mod tests;

pub use frame::{Body, Frame, Framing, MIN_FRAME, Octets, WIRE_EXTRA, seal};
pub use go_back_n::{Feedback, Receiver, Sender};
pub use mac::{Frames, Mac};
pub use packet::Packet;
pub use settings::{Resolved, Settings, Traffic};
pub use switch_port::SwitchPort;
