//! ETH-X, after the ODCC white paper of September 2025: AXI between accelerators, over Ethernet. No frame
//! is public bit for bit, and `docs/reference/ethernet.md` lists what we assume.
//!
//! ```text
//! compute die ── AXI channels ── UCIe ── PAXI: TL flits, packing ── PRI or IP header ── Ethernet MAC
//!                credits, IDs    └──────────────────── IO die ─────────────────────────────────────┘
//! ```

mod anatomy;
mod atomic;
mod axi;
mod die;
mod encoding;
mod flits;
mod header;
mod monitor;
mod settings;
#[cfg(test)]
mod tests;
mod ucie;

use die::Die;
use flits::Flits;
use header::Format;
pub use monitor::negative_vectors;
pub use settings::Settings;

use super::anatomy::{Coded, Layer, Stages};
use super::ethernet::{self, Message, Packet, SwitchPort, endpoint};
use super::peer::Peer;
use super::{Capabilities, Counters, End, Fabric, Link, Order, Reach, RecoveryPolicy, Segmentation, Usage};
use flitwise_base::transaction::{EndpointId, Engine, Status};
use flitwise_base::units::Picos;

/// A burst stays inside one of these, and all traffic to one has the same Flow Entropy.
const PAGE: u64 = 4096;
/// The most that a Direct Access moves.
const LINE: u64 = 256;
/// AXI IDs have 12 bits.
const IDS: u32 = 1 << 12;

/// Requests and responses never share a VC. APB, which is too light to deadlock, has one for both.
const APB_VC: u8 = 6;

fn request_vc(engine: Engine) -> u8 {
    2 * engine as u8
}

fn response_vc(engine: Engine) -> u8 {
    (request_vc(engine) + 1).min(APB_VC)
}

pub type LinkParameters = ethernet::LinkParameters<Format>;

pub struct EthX {
    format: Format,
    die: die::Config,
    endpoint: endpoint::Config,
    link: ethernet::Resolved,
    ports: usize,
    /// The most that one burst of a Direct Copy moves.
    burst: u64,
    min_in_flight: u64,
}

impl Fabric for EthX {
    type Packet = Packet<Message<Flits>>;
    type Stack = Die;
    type SwitchPort = SwitchPort<Format>;
    type LinkParameters = LinkParameters;

    fn capabilities(&self) -> Capabilities {
        // PAXI keeps the order to a destination, but ECMP keeps only that of one Flow Entropy.
        let reach = if self.die.entropy { Reach::Line } else { Reach::All };
        let order = Order { reach, reads_apart: true, engines_apart: true };
        // The accelerator chooses a port for each transaction's block of addresses, as it does on every fabric.
        let segmentation = |block| Segmentation::blocks(block, order);
        let plain =
            self.link.capabilities(segmentation(LINE), None).with_segmentation(Engine::Copy, segmentation(self.burst));
        Capabilities {
            ports_per_stack: self.ports,
            hashes_paths: true,
            tags: IDS,
            min_in_flight: self.min_in_flight,
            has_registers: true,
            has_copy_class: true,
            enables: Some(1 << self.die.beat),
            swaps_return: true,
            refusal: Status::TargetAbort,
            recovery: RecoveryPolicy { timed_out: Status::TargetAbort, refused: Status::TargetAbort, ..plain.recovery },
            ..plain
        }
    }

    fn describe_port(&self) -> String {
        self.link.describe_port()
    }

    fn stack(&self, id: EndpointId, links: Vec<Link>) -> Die {
        Die::new(id, self.die, self.link.endpoint_per_port(id, self.endpoint, &self.format, links))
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
        let sending = ("AXI crosses UCIe to the IO die, where PAXI makes TL flits of it", self.die.ucie[0].delay);
        let receiving = ("PAXI makes AXI of it again, which crosses UCIe", self.die.ucie[1].delay);
        Stages {
            before_line: "its bytes take their time on UCIe, and it waits for the line",
            on_line: "the frame goes on the line, and at an accelerator over UCIe too",
            ..ethernet::anatomy::stages(&self.link, propagation, [sending, receiving])
        }
    }

    fn link_parameters(&self, partner: End) -> LinkParameters {
        self.link.link_parameters(self.format.for_any_pod(), partner, true)
    }

    fn peer(&self, id: EndpointId, _at_tl: bool) -> Box<dyn Peer> {
        self.link.peer(|link| {
            Die::new(
                id,
                self.die,
                self.link.endpoint_per_port(id, self.endpoint, &self.format.for_any_pod(), vec![link]),
            )
        })
    }

    fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        self.link.review(counters, warnings);
    }

    /// The white paper adds up both directions, with 16 B for each request and each response and a
    /// header for each packet. It leaves out padding, FCS, preamble and gap, which the last figure counts.
    fn efficiencies(&self, counters: &Counters, payload: u64) -> Vec<(&'static str, f64)> {
        let share = |bytes: u64| payload as f64 / bytes.max(1) as f64;
        let with_header =
            |header: u64| share(payload + 32 * counters.get("transactions") + header * counters.get("pdus"));
        vec![
            ("white_paper_no_header", with_header(0)),
            ("white_paper_6b_header", with_header(6)),
            ("white_paper_12b_header", with_header(12)),
            ("white_paper_34b_header", with_header(34)),
            ("frames_on_the_wire", share(counters.get("pdu_wire_bytes"))),
        ]
    }
}
