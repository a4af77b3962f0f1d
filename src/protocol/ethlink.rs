//! EthLink, after ByteDance's white paper of April 2025. It gives an architecture and no bit layout, so
//! every layout here is assumed: `docs/ethlink.md` lists them.
//!
//! A stack is a bridge over 1 to 4 ports, each with a backlog and connections of its own.

mod frame;
mod settings;
#[cfg(test)]
mod tests;

use frame::Format;
pub use settings::Settings;

use super::ethernet::{self, Bridge, Command, Message, Packet, Reliability, SwitchPort, bridge, endpoint};
use super::{Counters, Cutting, Fabric, Link, Order, Profile, Usage};
use crate::transaction::{Engine, Id};
use crate::units::Picos;

/// The most that a Load or a Store moves.
const LINE: u64 = 256;
/// Loads, stores, atomics and messages use VCs 0 and 1; RDMA uses this and the next.
const RDMA_VC: u8 = 2;

pub struct EthLink {
    format: Format,
    bridge: bridge::Config,
    endpoint: endpoint::Config,
    reliability: Reliability,
    link: ethernet::Resolved,
    ports: usize,
    /// The most that one transaction of an RDMA operation moves.
    piece: u64,
}

impl Fabric for EthLink {
    type Packet = Packet<Message<Command>>;
    type Stack = Bridge<Format>;
    type SwitchPort = SwitchPort<Format>;

    fn profile(&self) -> Profile {
        let plain = self.link.profile(Cutting::blocks(LINE, Order::SameLine), self.reliability.patience());
        let rdma = Cutting { line: None, ..Cutting::blocks(self.piece, Order::None) };
        Profile { ports_per_stack: self.ports, has_messages: true, ..plain.with_cutting(Engine::Copy, rdma) }
    }

    fn describe_port(&self) -> String {
        self.link.describe_port()
    }

    fn stack(&self, id: Id, links: Vec<Link>) -> Self::Stack {
        Bridge::new(id, self.bridge, self.link.endpoint_per_port(id, self.endpoint, &self.format, links))
    }

    fn switch_port(&self, link: Link) -> Self::SwitchPort {
        self.link.switch_port(&self.format, link)
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.link.periodic_usage(elapsed)
    }

    fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        self.reliability.review("ethlink.timeout", counters, warnings);
        self.link.review(counters, warnings);
    }
}
