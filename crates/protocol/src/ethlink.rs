//! EthLink, after ByteDance's white paper of April 2025. The paper gives an architecture and no bit layout, so every
//! layout here is assumed. The manual's page on EthLink lists them.
//!
//! A stack is a bridge above 1 to 4 ports, or above all the ports that can fail over to one another. Each port has its
//! own transmit queues and connections.

mod anatomy;
mod descriptor;
mod events;
mod failover;
mod frame;
pub mod keys;
mod monitor;
mod results;
mod settings;
mod stack;
#[cfg(test)]
mod tests;

use flitwise_base::transaction::{Access, EndpointId, Engine};
use flitwise_base::units::Picos;
use serde_json::{Value, json};

pub use self::descriptor::DESCRIPTOR;
use self::events::SwitchPort;
use self::frame::Format;
use self::stack::Stack;
use crate::anatomy::{CodedPacket, Layer, Stages};
use crate::ethernet::{self, Bridge, Command, Dialect, Message, Packet, Reliability, bridge, endpoint};
use crate::standalone::StandalonePort;
use crate::{
    CacheGeometry, Capabilities, ContainmentMode, Counters, DeviceKind, Explain, Fabric, LinkEnd, LoadBalancing, Order,
    Segmentation, Usage, Verify,
};

/// The most bytes that a Load or a Store moves.
const LINE: u64 = 256;

/// What a capture stores of a link.
pub type LinkParameters = ethernet::LinkParameters<Format>;

/// A configured EthLink fabric.
pub struct EthLink {
    format: Format,
    bridge: bridge::Config,
    endpoint: endpoint::Config,
    reliability: Reliability,
    link: ethernet::EthernetConfig,
    /// The number of ports of one stack.
    ports: usize,
    /// `Some` if a stack fails over among its ports. The value says whether all traffic to one peer keeps to one port.
    failover: Option<bool>,
    /// The time from the loss of a link's signal until either end acts on it.
    notice_delay: Picos,
    /// The most bytes that one transaction of an RDMA operation moves.
    rdma_size: u64,
    /// The cache of remote loads, if there is one: the bytes of a line, and the number of lines.
    cache: Option<CacheGeometry>,
}

impl Fabric for EthLink {
    type Packet = Packet<Message<Command>>;
    type Stack = Stack;
    type SwitchPort = SwitchPort;

    fn capabilities(&self) -> Capabilities {
        let order = Order { engines_apart: true, ..Order::STRICT };
        let mut plain = self.link.capabilities(Segmentation::blocks(LINE, order), Some(self.reliability));
        if self.failover.is_some() {
            plain.recovery.containment = ContainmentMode::Failover;
        }
        let rdma =
            Segmentation { load_balancing: LoadBalancing::Transaction, ..Segmentation::blocks(self.rdma_size, order) };
        Capabilities {
            ports_per_stack: self.ports,
            address_bits: self.bridge.heads.address_bits(),
            has_messages: true,
            has_copy_class: true,
            cache: self.cache,
            ..plain.with_segmentation(Engine::Copy, rdma)
        }
    }

    fn describe_port(&self) -> String {
        self.link.describe_port()
    }

    fn stack(&self, id: EndpointId, links: Vec<LinkEnd>) -> Self::Stack {
        let endpoints = self.link.endpoint_per_port(id, self.endpoint, &self.format, links);
        Stack::new(Bridge::new(id, self.bridge, endpoints), self.failover, self.notice_delay)
    }

    fn switch_port(&self, link: LinkEnd) -> Self::SwitchPort {
        SwitchPort::new(link, self.failover.map(|_| self.notice_delay), |link| {
            self.link.switch_port(&self.format, link)
        })
    }

    fn flow_labels(&self, request: &Access) -> Option<[u32; 2]> {
        Some(self.format.flow_labels(request, 0))
    }

    fn detour(&self, target: EndpointId, address: u64, working: u128) -> Option<u8> {
        failover::detour(target, address, self.failover?, working)
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.link.periodic_usage(elapsed)
    }

    #[inline(always)]
    fn bytes(packet: &Self::Packet) -> Option<Vec<u8>> {
        packet.frame_bytes()
    }

    fn stages(&self, propagation: Picos) -> Stages {
        let sending = ("the stack takes it (half of `ethlink.stack_latency`)", self.bridge.send_delay);
        let receiving = ("the stack unpacks it (the other half)", self.endpoint.receive_delay);
        ethernet::anatomy::stages(&self.link, propagation, [sending, receiving])
    }

    fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        self.reliability.review(&keys::TIMEOUT, counters, warnings);
        self.link.review(counters, warnings);
    }

    fn explain(&self) -> Option<&dyn Explain> {
        Some(self)
    }

    fn verify(&self) -> Option<&dyn Verify> {
        Some(self)
    }
}

impl Explain for EthLink {
    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>> {
        ethernet::anatomy::dissect(&self.format, packets)
    }

    fn coded(&self, frame: &[u8]) -> Option<CodedPacket> {
        self.link.coded(frame)
    }
}

impl Verify for EthLink {
    fn link_parameters(&self, partner: DeviceKind) -> Value {
        json!(self.link.link_parameters(self.format, partner, true))
    }

    fn standalone_port(&self, id: EndpointId) -> Box<dyn StandalonePort> {
        self.link.standalone_port(|link| self.stack(id, vec![link]))
    }
}
