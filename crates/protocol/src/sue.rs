//! Scale Up Ethernet (OCP SUE 1.0). The specification fixes the reliability header's fields and leaves
//! code points, timers and the command encoding open: `docs/reference/ethernet.md` lists our choices.
//!
//! An instance is a bridge over one backlog, which 1, 2 or 4 ports serve.

mod anatomy;
mod command;
mod header;
mod monitor;
mod settings;
#[cfg(test)]
mod tests;

use header::Format;
pub use monitor::negative_vectors;
pub use settings::Settings;

use super::anatomy::{Coded, Layer, Stages};
use super::ethernet::{self, Bridge, Command, Endpoint, Message, Packet, SwitchPort, bridge, endpoint};
use super::peer::Peer;
use super::{Capabilities, Counters, End, Fabric, Link, Order, Segmentation, Usage};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

pub type LinkParameters = ethernet::LinkParameters<Format>;

pub struct Sue {
    format: Format,
    bridge: bridge::Config,
    endpoint: endpoint::Config,
    link: ethernet::Resolved,
    ports: usize,
    /// One for all, or one for each accelerator.
    partitions: Vec<u16>,
}

impl Fabric for Sue {
    type Packet = Packet<Message<Command>>;
    type Stack = Bridge<Format>;
    type SwitchPort = SwitchPort<Format>;
    type LinkParameters = LinkParameters;

    fn capabilities(&self) -> Capabilities {
        let has_copy_class = self.bridge.copy_vc != 0;
        let order = if self.endpoint.any_port { Order::NONE } else { Order::STRICT };
        let segmentation =
            Segmentation::blocks(command::MAX_DATA.into(), Order { engines_apart: has_copy_class, ..order });
        let mut plain = self.link.capabilities(segmentation, self.endpoint.reliability);
        plain.recovery.may_lose |= self.partitions.iter().any(|&partition| partition != self.partitions[0]);
        Capabilities {
            ports_per_stack: self.ports,
            address_bits: self.bridge.heads.address_bits(),
            hashes_paths: true,
            picks_port: true,
            has_copy_class,
            enables: Some(8 * u64::from(ethernet::MASK_BYTES)),
            ..plain
        }
    }

    fn describe_port(&self) -> String {
        self.link.describe_port()
    }

    fn stack(&self, id: EndpointId, links: Vec<Link>) -> Self::Stack {
        let macs = links.into_iter().map(|link| self.link.mac(&self.format, End::Accelerator, link));
        let partition = self.partitions[usize::from(id) % self.partitions.len()];
        Bridge::new(id, self.bridge, vec![Endpoint::new(id, partition, self.endpoint, 0, macs)])
    }

    fn switch_port(&self, link: Link) -> Self::SwitchPort {
        self.link.switch_port(&self.format, link)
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
        let sending =
            ("the bridge takes it from the on-chip network (half of `sue.bridge_latency`)", self.bridge.send_delay);
        let receiving = ("the bridge unpacks it (the other half)", self.endpoint.receive_delay);
        ethernet::anatomy::stages(&self.link, propagation, [sending, receiving])
    }

    fn link_parameters(&self, partner: End) -> LinkParameters {
        // An instance picks a port for each VC, so a response may leave by another.
        self.link.link_parameters(self.format, partner, self.ports == 1)
    }

    fn peer(&self, id: EndpointId, _at_tl: bool) -> Box<dyn Peer> {
        self.link.peer(|link| self.stack(id, vec![link]))
    }

    fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        self.endpoint.reliability.inspect(|reliability| reliability.review("sue.timeout", counters, warnings));
        self.link.review(counters, warnings);
    }
}
