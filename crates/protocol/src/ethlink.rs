//! EthLink, after ByteDance's white paper of April 2025. It gives an architecture and no bit layout, so
//! every layout here is assumed: `docs/reference/ethernet.md` lists them.
//!
//! A stack is a bridge over 1 to 4 ports, or all that can fail over, each with a backlog and connections of its own.

mod anatomy;
mod events;
mod failover;
mod frame;
mod monitor;
mod results;
mod settings;
mod stack;
#[cfg(test)]
mod tests;

use events::SwitchPort;
use frame::Format;
pub use monitor::negative_vectors;
pub use settings::Settings;
use stack::Stack;

use super::anatomy::{Coded, Layer, Stages};
use super::ethernet::{self, Bridge, Command, Message, Packet, Reliability, bridge, endpoint};
use super::peer::Peer;
use super::{Capabilities, ContainmentMode, Counters, End, Fabric, Link, LoadBalancing, Order, Segmentation, Usage};
use flitwise_base::transaction::{EndpointId, Engine};
use flitwise_base::units::Picos;

/// The most that a Load or a Store moves.
const LINE: u64 = 256;

pub type LinkParameters = ethernet::LinkParameters<Format>;

pub struct EthLink {
    format: Format,
    bridge: bridge::Config,
    endpoint: endpoint::Config,
    reliability: Reliability,
    link: ethernet::Resolved,
    ports: usize,
    /// Set if a stack fails over among its ports, to whether all that goes to one peer must keep to one.
    failover: Option<bool>,
    /// From the loss of a signal until either end of its link acts on it.
    notice_delay: Picos,
    /// The most that one transaction of an RDMA operation moves.
    piece: u64,
    /// The bytes of a line of the cache of remote loads, and how many lines it has.
    cache: Option<(u64, usize)>,
}

impl Fabric for EthLink {
    type Packet = Packet<Message<Command>>;
    type Stack = Stack;
    type SwitchPort = SwitchPort;
    type LinkParameters = LinkParameters;

    fn capabilities(&self) -> Capabilities {
        let order = Order { engines_apart: true, ..Order::STRICT };
        let mut plain = self.link.capabilities(Segmentation::blocks(LINE, order), Some(self.reliability));
        if self.failover.is_some() {
            plain.recovery.containment = ContainmentMode::Failover;
        }
        let rdma = Segmentation { spreading: LoadBalancing::Transaction, ..Segmentation::blocks(self.piece, order) };
        Capabilities {
            ports_per_stack: self.ports,
            address_bits: self.bridge.heads.address_bits(),
            hashes_paths: true,
            has_messages: true,
            has_copy_class: true,
            cache: self.cache,
            ..plain.with_segmentation(Engine::Copy, rdma)
        }
    }

    fn describe_port(&self) -> String {
        self.link.describe_port()
    }

    fn stack(&self, id: EndpointId, links: Vec<Link>) -> Self::Stack {
        let endpoints = self.link.endpoint_per_port(id, self.endpoint, &self.format, links);
        Stack::new(Bridge::new(id, self.bridge, endpoints), self.failover, self.notice_delay)
    }

    fn switch_port(&self, link: Link) -> Self::SwitchPort {
        SwitchPort::new(link, self.failover.map(|_| self.notice_delay), |link| {
            self.link.switch_port(&self.format, link)
        })
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.link.periodic_usage(elapsed)
    }

    #[inline(always)]
    fn bytes(packet: &Self::Packet) -> Option<Vec<u8>> {
        packet.frame_bytes()
    }

    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>> {
        ethernet::anatomy::dissect(&self.format, packets)
    }

    fn coded(&self, frame: &[u8]) -> Option<Coded> {
        self.link.coded(frame)
    }

    fn stages(&self, propagation: Picos) -> Stages {
        let sending = ("the stack takes it (half of `ethlink.stack_latency`)", self.bridge.send_delay);
        let receiving = ("the stack unpacks it (the other half)", self.endpoint.receive_delay);
        ethernet::anatomy::stages(&self.link, propagation, [sending, receiving])
    }

    fn link_parameters(&self, partner: End) -> LinkParameters {
        self.link.link_parameters(self.format, partner, true)
    }

    fn peer(&self, id: EndpointId, _at_tl: bool) -> Box<dyn Peer> {
        self.link.peer(|link| self.stack(id, vec![link]))
    }

    fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        self.reliability.review("ethlink.timeout", counters, warnings);
        self.link.review(counters, warnings);
    }
}
