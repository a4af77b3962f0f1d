//! Scale Up Ethernet (OCP SUE 1.0). The specification fixes the fields of the reliability header, and leaves code
//! points, timers and the encoding of commands open. The manual's page on SUE lists what is assumed for those.
//!
//! An *instance* is one SUE stack, with 1, 2 or 4 ports. Its `Bridge` turns the accelerator's requests and responses
//! into commands. Below the bridge, one `Endpoint` queues the commands, packs them into frames and sends them on the
//! ports.

mod anatomy;
mod command;
mod descriptor;
mod esun;
mod header;
pub mod keys;
mod monitor;
mod settings;
#[cfg(test)]
mod tests;

use flitwise_base::transaction::{Access, EndpointId};
use flitwise_base::units::Picos;
use serde_json::{Value, json};

pub use self::descriptor::DESCRIPTOR;
use self::header::Format;
use crate::anatomy::{CodedPacket, Layer, Stages};
use crate::ethernet::{self, Bridge, Command, Dialect, Endpoint, Message, Packet, SwitchPort, bridge, endpoint};
use crate::standalone::StandalonePort;
use crate::{Capabilities, Counters, DeviceKind, Explain, Fabric, LinkEnd, Order, Segmentation, Usage, Verify};

/// What a capture stores of a link.
pub type LinkParameters = ethernet::LinkParameters<Format>;

/// A configured SUE fabric.
pub struct Sue {
    format: Format,
    bridge: bridge::Config,
    endpoint: endpoint::Config,
    link: ethernet::EthernetConfig,
    /// The number of ports of one instance.
    ports: usize,
    /// One partition for the whole pod, or one for each accelerator.
    partitions: Vec<u16>,
}

impl Fabric for Sue {
    type Packet = Packet<Message<Command>>;
    type Stack = Bridge<Format>;
    type SwitchPort = SwitchPort<Format>;

    fn capabilities(&self) -> Capabilities {
        // Copies that have VCs of their own are not ordered with the other engines' accesses.
        let has_copy_class = self.bridge.copy_vc != 0;
        let order = if self.endpoint.any_port { Order::NONE } else { Order::STRICT };
        let segmentation =
            Segmentation::blocks(command::MAX_DATA.into(), Order { engines_apart: has_copy_class, ..order });
        let mut plain = self.link.capabilities(segmentation, self.endpoint.reliability);
        // A receiver drops frames from another partition, so even error-free links can then lose traffic.
        plain.recovery.may_lose |= self.partitions.iter().any(|&partition| partition != self.partitions[0]);
        Capabilities {
            ports_per_stack: self.ports,
            address_bits: self.bridge.heads.address_bits(),
            picks_port: true,
            has_copy_class,
            byte_enable_block: Some(8 * u64::from(ethernet::MASK_BYTES)),
            ..plain
        }
    }

    fn describe_port(&self) -> String {
        self.link.describe_port()
    }

    fn stack(&self, id: EndpointId, links: Vec<LinkEnd>) -> Self::Stack {
        let macs = links.into_iter().map(|link| self.link.mac(&self.format, DeviceKind::Accelerator, link));
        let partition = self.partitions[usize::from(id) % self.partitions.len()];
        // The instance has only one endpoint, whose first port is therefore the stack's port 0.
        Bridge::new(id, self.bridge, vec![Endpoint::new(id, partition, self.endpoint, 0, macs)])
    }

    fn switch_port(&self, link: LinkEnd) -> Self::SwitchPort {
        self.link.switch_port(&self.format, link)
    }

    fn flow_labels(&self, request: &Access) -> Option<[u32; 2]> {
        Some(self.format.flow_labels(request, 0))
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.link.periodic_usage(elapsed)
    }

    #[inline(always)]
    fn bytes(packet: &Self::Packet) -> Option<Vec<u8>> {
        packet.frame_bytes()
    }

    fn stages(&self, propagation: Picos) -> Stages {
        let sending =
            ("the bridge takes it from the on-chip network (half of `sue.bridge_latency`)", self.bridge.send_delay);
        let receiving = ("the bridge unpacks it (the other half)", self.endpoint.receive_delay);
        ethernet::anatomy::stages(&self.link, propagation, [sending, receiving])
    }

    fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        if let Some(reliability) = &self.endpoint.reliability {
            reliability.review(&keys::TIMEOUT, counters, warnings);
        }
        self.link.review(counters, warnings);
    }

    fn explain(&self) -> Option<&dyn Explain> {
        Some(self)
    }

    fn verify(&self) -> Option<&dyn Verify> {
        Some(self)
    }
}

impl Explain for Sue {
    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>> {
        ethernet::anatomy::dissect(&self.format, packets)
    }

    fn coded(&self, frame: &[u8]) -> Option<CodedPacket> {
        self.link.coded(frame)
    }
}

impl Verify for Sue {
    fn link_parameters(&self, partner: DeviceKind) -> Value {
        // An instance picks a port for each VC, so with several ports a response may leave by another than its request.
        json!(self.link.link_parameters(self.format, partner, self.ports == 1))
    }

    fn standalone_port(&self, id: EndpointId) -> Box<dyn StandalonePort> {
        self.link.standalone_port(|link| self.stack(id, vec![link]))
    }
}
