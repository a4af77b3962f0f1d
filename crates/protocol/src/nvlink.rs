//! NVLink. Only generation 1 has a public packet format, and only as field widths, so the layouts here
//! are assumed and later generations are fitted to measurements: `docs/reference/nvlink.md` says which is which.
//!
//! ```text
//! accelerator ── stack: commands ── port: credits, replay, CRC ══ port ── NVSwitch core
//! ```

mod anatomy;
mod encoding;
mod monitor;
mod negative_vectors;
mod packet;
mod port;
mod replay;
mod settings;
mod stack;
#[cfg(test)]
mod tests;

pub use monitor::LinkParameters;
pub use negative_vectors::negative_vectors;
use packet::{FLIT_BYTES, MAX_DATA, MAX_PARTIAL, Train};
use port::Port;
use settings::Generation;
pub use settings::Settings;
use stack::Stack;

use super::anatomy::{Layer, Stages};
use super::peer::{Clocked, Peer};
use super::{
    Capabilities, Coding, Confirm, ContainmentMode, End, Fabric, Link, Order, RecoveryPolicy, Segmentation, Usage,
};
use flitwise_base::support::prefetch;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

/// Of one link.
const TAGS: u32 = 1 << 10;

pub struct NvLink {
    generation: &'static Generation,
    links_per_port: usize,
    confirm: Confirm,
    coding: Coding,
    port: port::Config,
    /// Flits of each VC's receive buffer, by the end that has it.
    buffers: [u32; 2],
    core_delay: Picos,
}

impl NvLink {
    fn port(&self, link: Link) -> Port {
        Port::new(self.port, self.buffers[link.partner.end as usize], link.noise)
    }
}

impl Fabric for NvLink {
    type Packet = Train;
    type Stack = Stack;
    type SwitchPort = Port;
    type LinkParameters = LinkParameters;

    fn capabilities(&self) -> Capabilities {
        let partial = (FLIT_BYTES.into(), MAX_PARTIAL);
        let segmentation = Segmentation { partial, ..Segmentation::blocks(MAX_DATA, Order::STRICT) };
        let stall_timeout = self.port.replay.timeout * (u64::from(self.port.replay.limit) + 2);
        let (delays, recovery) =
            ([self.port.delay, self.core_delay], RecoveryPolicy::new(ContainmentMode::Link, 4, self.port.delay * 4));
        let plain = Capabilities::plain(segmentation, self.coding, delays, stall_timeout, recovery);
        Capabilities {
            links_per_port: self.links_per_port,
            tags: TAGS,
            address_bits: packet::TARGET_SHIFT,
            class_names: ["request", "response", "", "", "", "", "", ""],
            posting: Some(self.confirm),
            enables: Some(MAX_PARTIAL),
            ..plain
        }
    }

    fn describe_port(&self) -> String {
        format!("{} x gen {}", self.links_per_port, self.generation.number)
    }

    #[inline(always)]
    fn prefetch(next: Option<&Train>, _after: Option<&Train>) {
        next.into_iter().for_each(|train| prefetch::start::<8, _>(train));
    }

    fn stack(&self, id: EndpointId, mut links: Vec<Link>) -> Stack {
        Stack::new(id, self.port(links.remove(0)))
    }

    fn switch_port(&self, link: Link) -> Port {
        self.port(link)
    }

    #[inline(always)]
    fn bytes(train: &Train) -> Option<Vec<u8>> {
        Some(
            train
                .iter()
                .filter_map(|packet| packet.flits.as_deref())
                .flatten()
                .flat_map(|flit| flit.to_be_bytes())
                .collect(),
        )
    }

    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>> {
        packets.iter().copied().map(|train| anatomy::dissect(train, self.port.ids_in_header)).collect()
    }

    fn link_parameters(&self, partner: End) -> LinkParameters {
        LinkParameters {
            grain: self.port.replay.grain,
            ids_in_header: self.port.ids_in_header,
            grants: [partner, End::Accelerator].map(|end| self.buffers[end as usize]),
        }
    }

    /// A cycle is the time of 16 B.
    fn peer(&self, id: EndpointId, _at_tl: bool) -> Box<dyn Peer> {
        Box::new(Clocked::new(|link| self.stack(id, vec![link]), self.coding, FLIT_BYTES.into(), 0))
    }

    fn stages(&self, propagation: Picos) -> Stages {
        let crossing = self.port.delay - self.port.flit_time - propagation;
        Stages {
            sending: Vec::new(),
            receiving: Vec::new(),
            link: vec![("data link, FEC and PHY at both ends (`nvlink.link_latency`)", crossing)],
            before_line: "it waits for the line",
            on_line: "its flits go on the line, up to the header whose CRC checks the last",
        }
    }

    /// What a generation loses below its flits.
    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        let whole_flits = elapsed / self.port.flit_time;
        let line = self.coding.rate.bytes_in(self.port.flit_time * whole_flits).0;
        Usage { link: line - whole_flits * u64::from(FLIT_BYTES), ..Usage::default() }
    }
}
