//! The Ethernet layers that SUE, ETH-X and EthLink share. Clause numbers are those of Ultra Ethernet 1.0.
//!
//! ```text
//! bridge (SUE, EthLink) ─┬─ endpoint: packing ── transport ── MAC: QoS, CBFC or PFC, LLR ── line
//! PAXI (ETH-X) ──────────┘                       go-back-N     └─ also in every switch port
//! ```

pub mod anatomy;
pub mod bridge;
mod buffers;
mod cbfc;
mod command;
mod config;
mod control;
pub(crate) mod descriptor;
mod dialect;
pub mod endpoint;
mod frame;
mod go_back_n;
pub mod ip;
pub mod keys;
mod line;
mod llr;
mod mac;
#[cfg(test)]
mod model;
pub mod monitor;
pub mod negative_vectors;
mod packet;
mod packing;
mod pfc;
mod reliability;
pub mod rules;
mod scheduler;
mod settings;
mod switch_port;
#[cfg(test)]
pub mod tests;
mod transport;

pub use self::bridge::Bridge;
pub use self::buffers::{Class, Classes};
pub use self::command::{Command, HeaderSizes, MASK_BYTES};
pub use self::config::EthernetConfig;
pub use self::dialect::{Dialect, Message};
pub use self::endpoint::Endpoint;
pub use self::frame::{Body, Ecn, FROM_SWITCH, Frame, FrameBytes, Framing, MIN_FRAME, NetworkHeader, preamble, seal};
use self::go_back_n::{Feedback, Receiver, Sender};
pub use self::monitor::LinkParameters;
pub use self::packet::{CapturedUnit, Packet};
pub use self::packing::{Pdu, Record};
pub use self::reliability::{ACK_CLASS, RH_BYTES, RH_ID_BITS, Reliability, ReliabilityHeader};
pub use self::scheduler::Scheduler;
pub use self::settings::{
    ReliabilityKeys, Traffic, assume_one_path, configure, configure_heads, configure_packing, header_padding,
    transmit_buffer,
};
pub use self::switch_port::SwitchPort;

/// The EtherType of every short header. None has been assigned, so this is IEEE 802's first for local experiments.
pub const ETHER_TYPE: [u8; 2] = [0x88, 0xB5];
