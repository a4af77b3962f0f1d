//! UALink 200G 1.0, and in `pcie` what differs at 128G. Clause and table numbers are those of UALink_200 Rev 1.0.
//!
//! ```text
//! accelerator ── upli ── tl ── dl ── line ── dl ── tl ── switch core
//!                └──── Stack ────┘          └── Port ──┘
//! ```

mod anatomy;
mod credits;
mod dl;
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

pub use dl::Flit640;
pub use dl::Format;
pub use monitor::LinkParameters;
use port::Port;
pub use settings::Settings;
use settings::{Ordering, Resolved};
use stack::Stack;

use super::anatomy::{Coded, Layer, Stages};
use super::monitor::{Sent, Side};
use super::peer::{OnWire, Peer};
use super::{
    Capabilities, Checked, ContainmentMode, End, Fabric, Identity, Link, Order, RecoveryPolicy, Segmentation, Usage,
    Violation,
};
use flitwise_base::support::prefetch;
use flitwise_base::transaction::{EndpointId, Status};
use flitwise_base::units::Picos;

/// An 11-bit tag.
const TAGS: u32 = 2048;
/// Of an originator. The specification gives no value, so it is assumed, well above the DL's.
const WATCHDOG: Picos = Picos::from_micros(10_000);

pub struct Ualink<F: Format> {
    resolved: Resolved,
    port: String,
    /// Ports just after start-up, of which every port starts as a copy: an accelerator's, by its
    /// partner, and a switch's.
    accelerator_ends: [Port<F>; 2],
    switch_end: Port<F>,
}

impl<F: Format> Ualink<F> {
    fn new(resolved: Resolved, port: String) -> Self {
        let link = |partner: End| {
            let [mut near, mut far] = Port::pair(&resolved, partner);
            Port::start_up(&mut near, &mut far, |_| {});
            (near, far)
        };
        let [(direct, _), (switched, switch_end)] = End::BOTH.map(link);
        Self { resolved, port, accelerator_ends: [direct, switched], switch_end }
    }
}

impl<F: Format> Fabric for Ualink<F> {
    type Packet = dl::Packet<F>;
    type Stack = Stack<F>;
    type SwitchPort = Port<F>;
    type LinkParameters = LinkParameters;

    fn capabilities(&self) -> Capabilities {
        let Resolved { line, coding, ordering, core_delay, cipher_delay, .. } = self.resolved;
        let segmentation = Segmentation::blocks(
            upli::REGION,
            if ordering == Ordering::Strict { Order::STRICT } else { Order::SAME_LINE },
        );
        let (station, narrowest) = (line.station_lanes / line.lanes, 4 * line.lanes / line.station_lanes);
        let recovery =
            RecoveryPolicy::new(ContainmentMode::Station(station as usize), narrowest, line.narrowed(4).delay * 4);
        let recovery = RecoveryPolicy { timeout: WATCHDOG, refused: Status::Timeout, ..recovery };
        let plain = Capabilities::plain(segmentation, coding, [line.delay, core_delay], dl::WATCHDOG * 2, recovery);
        let class_names =
            ["request 0", "request 1", "request 2", "request 3", "read response", "write response", "", ""];
        let min_in_flight = self.resolved.command_credits.map_or(u64::MAX, u64::from);
        Capabilities {
            tags: TAGS,
            min_in_flight,
            address_bits: 57,
            cipher_delay,
            class_names,
            enables: Some(upli::REGION),
            ..plain
        }
    }

    fn describe_port(&self) -> String {
        self.port.clone()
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

    fn stack(&self, id: EndpointId, mut links: Vec<Link>) -> Stack<F> {
        let link = links.remove(0);
        Stack::new(id, self.accelerator_ends[link.partner.end as usize].on(link, &self.resolved), &self.resolved)
    }

    fn switch_port(&self, link: Link) -> Port<F> {
        self.switch_end.on(link, &self.resolved)
    }

    #[inline(always)]
    fn bytes(packet: &Self::Packet) -> Option<Vec<u8>> {
        if let dl::Packet::Bytes(bytes, Some(_)) = packet { Some(bytes.to_vec()) } else { None }
    }

    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>> {
        anatomy::dissect::<F>(packets, self.resolved.tl[0].authenticated)
    }

    fn coded(&self, flit: &[u8]) -> Option<Coded> {
        Some(match self.resolved.coding.pcs {
            Some(mode) => Coded::of(mode, &reconciliation::data_flit(flit)),
            None => pcie::coded(flit, self.resolved.line.lanes as usize),
        })
    }

    fn discover(&self, ends: [Identity; 2]) -> Option<[Identity; 2]> {
        Port::discover([self.accelerator_ends[End::Switch as usize].clone(), self.switch_end.clone()], ends)
    }

    fn link_parameters(&self, _partner: End) -> LinkParameters {
        let Resolved { tl, dl, encrypts, .. } = &self.resolved;
        LinkParameters { authenticated: tl[0].authenticated, encrypted: *encrypts, strict_sequence: dl.replay.strict }
    }

    fn start_up(&self, partner: End) -> Vec<Sent> {
        let ([mut near, mut far], mut sent) = (Port::<F>::pair(&self.resolved, partner), Vec::new());
        Port::start_up(&mut near, &mut far, |packets| {
            for (side, packet) in [Side::Near, Side::Far].into_iter().zip(packets) {
                sent.extend(packet.units().into_iter().flatten().map(|unit| (side, unit.bytes, 0)));
            }
        });
        sent
    }

    fn peer(&self, id: EndpointId, at_tl: bool) -> Box<dyn Peer> {
        Box::new(stack::StandalonePort::<F>::new(id, &self.resolved, at_tl))
    }

    fn stages(&self, _propagation: Picos) -> Stages {
        let line = self.resolved.line;
        Stages {
            sending: Vec::new(),
            receiving: Vec::new(),
            link: vec![
                ("the FEC decoder gathers a group of codewords", line.flit_time * line.interleave),
                ("TL, DL and PHY processing at both ends (`ualink.link_latency`)", self.resolved.link_latency),
            ],
            before_line: "the TL packs it, and waits for the next DL flit to start",
            on_line: "the DL flit goes on the line; its CRC needs all of it",
        }
    }

    /// Markers take whole flit times, and SKP ordered sets a part of each.
    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        let Resolved { line, coding, .. } = self.resolved;
        let slots = elapsed / line.flit_time;
        let for_flits = (slots - line.markers_in(elapsed)) * F::NET_BYTES;
        Usage { link: coding.rate.bytes_in(line.flit_time * slots).0 - for_flits, ..Usage::default() }
    }
}
