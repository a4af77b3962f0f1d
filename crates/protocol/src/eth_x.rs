//! ETH-X, after the ODCC white paper of September 2025. It carries AXI between accelerators, over Ethernet. No frame is
//! public bit for bit, and the manual's page on ETH-X lists what is assumed.
//!
//! ```text
//! compute die ── AXI channels ── UCIe ── PAXI: TL flits, packing ── PRI or IP header ── Ethernet MAC
//!                credits, IDs    └──────────────────── IO die ─────────────────────────────────────┘
//! ```

mod anatomy;
mod atomic;
mod axi;
mod constants;
mod descriptor;
mod die;
mod encoding;
mod flits;
mod header;
pub mod keys;
mod monitor;
mod settings;
#[cfg(test)]
mod tests;
mod ucie;

use flitwise_base::transaction::{Access, EndpointId, Engine, Status};
use flitwise_base::units::Picos;
use serde_json::{Value, json};

use self::constants::{AXI_ID_COUNT, HAS_REGISTERS, MAX_DIRECT_ACCESS};
pub use self::descriptor::DESCRIPTOR;
use self::die::Die;
use self::flits::Flits;
use self::header::Format;
use crate::anatomy::{CodedPacket, Layer, Stages};
use crate::ethernet::{self, Dialect, Message, Packet, SwitchPort, endpoint};
use crate::standalone::StandalonePort;
use crate::{
    Capabilities, Counter, Counters, DeviceKind, Explain, Fabric, LinkEnd, Order, Reach, RecoveryPolicy, Segmentation,
    Usage, Verify,
};

/// What a capture stores of a link.
pub type LinkParameters = ethernet::LinkParameters<Format>;

/// A configured ETH-X fabric. Each stack is one IO die.
pub struct EthX {
    format: Format,
    die: die::Config,
    endpoint: endpoint::Config,
    link: ethernet::EthernetConfig,
    /// The number of ports of one IO die.
    ports: usize,
    /// The most bytes that one burst of a Direct Copy moves.
    burst: u64,
    min_in_flight: u64,
}

impl Fabric for EthX {
    type Packet = Packet<Message<Flits>>;
    type Stack = Die;
    type SwitchPort = SwitchPort<Format>;

    fn capabilities(&self) -> Capabilities {
        // PAXI keeps the order to a destination, but ECMP keeps only that of one Flow Entropy.
        let reach = if self.die.entropy { Reach::Line } else { Reach::All };
        let order = Order { reach, reads_apart: true, engines_apart: true };
        // The accelerator chooses a port for each transaction's block of addresses, as it does on every fabric.
        let segmentation = |block| Segmentation::blocks(block, order);
        let plain = self
            .link
            .capabilities(segmentation(MAX_DIRECT_ACCESS), None)
            .with_segmentation(Engine::Copy, segmentation(self.burst));
        Capabilities {
            ports_per_stack: self.ports,
            tags: AXI_ID_COUNT,
            min_in_flight: self.min_in_flight,
            has_registers: HAS_REGISTERS,
            has_copy_class: true,
            byte_enable_block: Some(1 << self.die.beat_log2),
            swaps_return: true,
            denied_status: Status::TargetAbort,
            recovery: RecoveryPolicy { timed_out: Status::TargetAbort, refused: Status::TargetAbort, ..plain.recovery },
            ..plain
        }
    }

    fn describe_port(&self) -> String {
        self.link.describe_port()
    }

    fn stack(&self, id: EndpointId, links: Vec<LinkEnd>) -> Die {
        Die::new(id, self.die, self.link.endpoint_per_port(id, self.endpoint, &self.format, links))
    }

    fn switch_port(&self, link: LinkEnd) -> Self::SwitchPort {
        self.link.switch_port(&self.format, link)
    }

    fn flow_labels(&self, request: &Access) -> Option<[u32; 2]> {
        Some(self.format.flow_labels(request, die::flow_entropy(request, self.die.entropy)))
    }

    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.link.periodic_usage(elapsed)
    }

    #[inline(always)]
    fn bytes(packet: &Self::Packet) -> Option<Vec<u8>> {
        packet.frame_bytes()
    }

    fn stages(&self, propagation: Picos) -> Stages {
        let sending = ("AXI crosses UCIe to the IO die, where PAXI makes TL flits of it", self.die.ucie[0].delay);
        let receiving = ("PAXI makes AXI of it again, which crosses UCIe", self.die.ucie[1].delay);
        Stages {
            before_line: "its bytes take their time on UCIe, and it waits for the line",
            on_line: "the frame goes on the line, and at an accelerator over UCIe too",
            ..ethernet::anatomy::stages(&self.link, propagation, [sending, receiving])
        }
    }

    fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        self.link.review(counters, warnings);
    }

    /// Counts as the white paper does: both directions together, with 16 B for each request and each response and a
    /// header for each packet. That leaves out padding, FCS, preamble and gap, which only the last figure counts.
    fn efficiencies(&self, counters: &Counters, payload: u64) -> Vec<(&'static str, f64)> {
        let share = |bytes: u64| payload as f64 / bytes.max(1) as f64;
        let with_header = |header: u64| {
            share(payload + 32 * counters.get(Counter::Transactions) + header * counters.get(Counter::Pdus))
        };
        vec![
            ("white_paper_no_header", with_header(0)),
            ("white_paper_6b_header", with_header(6)),
            ("white_paper_12b_header", with_header(12)),
            ("white_paper_34b_header", with_header(34)),
            ("frames_on_the_wire", share(counters.get(Counter::PduWireBytes))),
        ]
    }

    fn explain(&self) -> Option<&dyn Explain> {
        Some(self)
    }

    fn verify(&self) -> Option<&dyn Verify> {
        Some(self)
    }
}

impl Explain for EthX {
    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>> {
        ethernet::anatomy::dissect(&self.format, packets)
    }

    fn coded(&self, frame: &[u8]) -> Option<CodedPacket> {
        self.link.coded(frame)
    }
}

impl Verify for EthX {
    fn link_parameters(&self, partner: DeviceKind) -> Value {
        json!(self.link.link_parameters(self.format.for_any_pod(), partner, true))
    }

    fn standalone_port(&self, id: EndpointId) -> Box<dyn StandalonePort> {
        let format = self.format.for_any_pod();
        let die = |link| Die::new(id, self.die, self.link.endpoint_per_port(id, self.endpoint, &format, vec![link]));
        self.link.standalone_port(die)
    }
}
