//! UALink 200G 1.0 and UALink 128G. The module `pcie` holds what differs at 128G. Clause and table numbers are those
//! of UALink_200 Rev 1.0.
//!
//! ```text
//! accelerator ── upli ── tl ── dl ── line ── dl ── tl ── switch core
//!                └──── Stack ────┘          └── Port ──┘
//! ```

mod anatomy;
mod credits;
mod descriptor;
mod dl;
pub mod keys;
mod line;
mod monitor;
pub mod negative_vectors;
pub mod pcie;
mod port;
mod reconciliation;
mod rules;
mod settings;
mod stack;
mod tl;
mod upli;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::support::prefetch;
use flitwise_base::transaction::{EndpointId, Status};
use flitwise_base::units::{BitRate, Picos};
use serde_json::{Value, json};

pub use self::descriptor::{DESCRIPTOR_128G, DESCRIPTOR_200G};
pub use self::dl::{Flit640, Format};
use self::keys::Ordering;
pub use self::monitor::LinkParameters;
use self::port::Port;
use self::settings::{PhysicalLayer, UalinkConfig};
use self::stack::Stack;
use crate::anatomy::{CodedPacket, Layer, Stages};
use crate::monitor::{SentUnit, Side};
use crate::standalone::{OnWire, StandalonePort};
use crate::{
    Capabilities, Checked, ContainmentMode, DeviceKind, Explain, Fabric, Hardware, Identity, LinkEnd, OptionalFaults,
    Order, RecoveryPolicy, Segmentation, Timing, Usage, Verify, Violation,
};

/// The number of values of the 11-bit tag.
const TAGS: u32 = 1 << 11;
/// How long an originator waits for a response. The specification gives no value, so this one is assumed, and is well
/// above the data link's watchdog.
const WATCHDOG: Picos = Picos::from_micros(10_000);

/// A configured UALink fabric, whose DL flits have the format `F`.
///
/// Every port of a pod starts as a copy of one of three ports, whose links have been brought up once.
pub struct Ualink<F: Format> {
    config: UalinkConfig,
    port_description: String,
    /// An accelerator's port just after start-up, indexed by the [`DeviceKind`] of its partner.
    accelerator_ends: [Port<F>; 2],
    /// A switch's port just after start-up.
    switch_end: Port<F>,
}

impl<F: Format> Ualink<F> {
    fn new(resolver: &mut Resolver, hardware: &Hardware, physical: PhysicalLayer) -> Result<Self, Diagnostic> {
        let config = UalinkConfig::new::<F>(resolver, hardware, &physical)?;
        let started_link = |partner: DeviceKind| {
            let [mut near, mut far] = Port::pair(&config, partner);
            Port::start_up(&mut near, &mut far, |_| {});
            [near, far]
        };
        let [direct, _] = started_link(DeviceKind::Accelerator);
        let [switched, switch_end] = started_link(DeviceKind::Switch);
        Ok(Self { config, port_description: physical.port, accelerator_ends: [direct, switched], switch_end })
    }
}

impl<F: Format> Fabric for Ualink<F> {
    type Packet = dl::Packet<F>;
    type Stack = Stack<F>;
    type SwitchPort = Port<F>;

    fn capabilities(&self) -> Capabilities {
        let UalinkConfig { line, coding, ordering, core_delay, cipher_delay, command_credits, .. } = self.config;
        let order = match ordering {
            Ordering::Strict => Order::STRICT,
            Ordering::NonStrict => Order::SAME_LINE,
        };
        let containment = ContainmentMode::Station((line.station_lanes / line.lanes) as usize);
        // The narrowest link has a quarter of a station's lanes.
        let narrowest = 4 * line.lanes / line.station_lanes;
        let recovery = RecoveryPolicy {
            timeout: WATCHDOG,
            refused: Status::Timeout,
            ..RecoveryPolicy::new(containment, narrowest, line.narrowed(4).delay * 4)
        };
        let timing = Timing { link_delay: line.delay, core_delay, stall_timeout: dl::ACK_TIMEOUT * 2 };
        Capabilities {
            lane_rate: BitRate(coding.rate.0 / line.lanes),
            tags: TAGS,
            min_in_flight: command_credits.map_or(u64::MAX, u64::from),
            address_bits: 57,
            byte_enable_block: Some(upli::REGION),
            optional_faults: OptionalFaults::ALL,
            cipher_delay,
            class_names: [
                "request 0",
                "request 1",
                "request 2",
                "request 3",
                "read response",
                "write response",
                "",
                "",
            ],
            ..Capabilities::plain(Segmentation::blocks(upli::REGION, order), coding, timing, recovery)
        }
    }

    fn describe_port(&self) -> String {
        self.port_description.clone()
    }

    fn stack(&self, id: EndpointId, mut links: Vec<LinkEnd>) -> Stack<F> {
        let link = links.remove(0);
        Stack::new(id, self.accelerator_ends[link.partner.end as usize].on(link, &self.config), &self.config)
    }

    fn switch_port(&self, link: LinkEnd) -> Port<F> {
        self.switch_end.on(link, &self.config)
    }

    fn stages(&self, _propagation: Picos) -> Stages {
        let line = self.config.line;
        Stages {
            sending: Vec::new(),
            receiving: Vec::new(),
            link: vec![
                ("the FEC decoder gathers a group of codewords", line.flit_time * line.interleave),
                ("TL, DL and PHY processing at both ends (`ualink.link_latency`)", self.config.link_latency),
            ],
            before_line: "the TL packs it, and waits for the next DL flit to start",
            on_line: "the DL flit goes on the line; its CRC needs all of it",
        }
    }

    /// Counts the alignment markers of 200G, which take whole flit times, and the SKP ordered sets of 128G, which take
    /// a part of each.
    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        let UalinkConfig { line, coding, .. } = self.config;
        let slots = elapsed / line.flit_time;
        let flit_bytes = (slots - line.markers_in(elapsed)) * F::NET_BYTES;
        Usage { link: coding.rate.bytes_in(line.flit_time * slots).0 - flit_bytes, ..Usage::default() }
    }

    fn discover(&self, ends: [Identity; 2]) -> Option<[Identity; 2]> {
        Port::discover([self.accelerator_ends[DeviceKind::Switch as usize].clone(), self.switch_end.clone()], ends)
    }

    #[inline(always)]
    fn prefetch(next: Option<&Self::Packet>, after: Option<&Self::Packet>) {
        if let Some(dl::Packet::Fields(_, Some(body))) = after {
            prefetch::whole(&**body);
        }
        if let Some(dl::Packet::Fields(_, Some(body))) = next {
            body.train.prefetch();
        }
    }

    #[inline(always)]
    fn bytes(packet: &Self::Packet) -> Option<Vec<u8>> {
        if let dl::Packet::Bytes(bytes, Some(_)) = packet { Some(bytes.to_vec()) } else { None }
    }

    fn explain(&self) -> Option<&dyn Explain> {
        Some(self)
    }

    fn verify(&self) -> Option<&dyn Verify> {
        Some(self)
    }
}

impl<F: Format> Explain for Ualink<F> {
    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>> {
        anatomy::dissect::<F>(packets, self.config.tl[DeviceKind::Accelerator as usize].authenticated)
    }

    fn coded(&self, flit: &[u8]) -> Option<CodedPacket> {
        Some(match self.config.coding.pcs {
            Some(mode) => CodedPacket::of(mode, &reconciliation::data_flit(flit)),
            None => pcie::coded(flit, self.config.line.lanes as usize),
        })
    }
}

impl<F: Format> Verify for Ualink<F> {
    fn link_parameters(&self, _partner: DeviceKind) -> Value {
        json!(LinkParameters {
            authenticated: self.config.tl[DeviceKind::Accelerator as usize].authenticated,
            encrypted: self.config.encrypts,
            strict_sequence: self.config.dl.replay.strict,
        })
    }

    fn start_up(&self, partner: DeviceKind) -> Vec<SentUnit> {
        let [mut near, mut far] = Port::<F>::pair(&self.config, partner);
        let mut sent = Vec::new();
        Port::start_up(&mut near, &mut far, |packets| {
            for (side, packet) in [Side::Near, Side::Far].into_iter().zip(packets) {
                sent.extend(packet.units().into_iter().flatten().map(|unit| SentUnit::new(side, unit.bytes)));
            }
        });
        sent
    }

    fn standalone_port(&self, id: EndpointId) -> Box<dyn StandalonePort> {
        Box::new(stack::StandaloneStack::<F>::new(id, &self.config, false))
    }

    fn standalone_tl_port(&self, id: EndpointId) -> Option<Box<dyn StandalonePort>> {
        Some(Box::new(stack::StandaloneStack::<F>::new(id, &self.config, true)))
    }
}
