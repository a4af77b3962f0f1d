//! NVLink. Only generation 1 has a public packet format, and only as field widths, so the layouts here
//! are assumed and later generations are fitted to measurements. The manual's page on NVLink says which is which.
//!
//! ```text
//! accelerator ── stack: commands ── port: credits, replay, CRC ══ port ── NVSwitch core
//! ```

mod anatomy;
mod descriptor;
mod encoding;
pub mod keys;
mod monitor;
mod negative_vectors;
mod packet;
mod port;
mod replay;
mod settings;
mod stack;
#[cfg(test)]
mod tests;

use flitwise_base::support::prefetch;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{BitRate, Picos};
use serde_json::{Value, json};

pub use self::descriptor::DESCRIPTOR;
pub use self::monitor::LinkParameters;
use self::packet::{FLIT_BYTES, MAX_BYTE_ENABLED, MAX_DATA, Train};
use self::port::Port;
use self::stack::Stack;
use crate::anatomy::{Layer, Stages};
use crate::standalone::{ClockedStack, StandalonePort};
use crate::{
    Capabilities, Coding, Confirm, ContainmentMode, DeviceKind, Explain, Fabric, LinkEnd, Order, RecoveryPolicy,
    Segmentation, Timing, Usage, Verify,
};

/// The number of values of the 10-bit tag, which each link has to itself.
const TAGS: u32 = 1 << 10;

/// A configured NVLink fabric. Each port of the scenario is several links, and each link has a stack of its own. A link
/// carries *trains*, which are back-to-back packets that the simulator delivers as one event.
pub struct NvLink {
    generation: u8,
    links_per_port: usize,
    lane_rate: BitRate,
    confirm: Confirm,
    coding: Coding,
    port: port::Config,
    /// The flits of each VC's receive buffer, indexed by the [`DeviceKind`] that has the buffer.
    buffers: [u32; 2],
    core_delay: Picos,
}

impl NvLink {
    /// Makes one end of a link. Its initial credits are the size of its link partner's receive buffer.
    fn port(&self, link: LinkEnd) -> Port {
        Port::new(self.port, self.buffers[link.partner.end as usize], link.noise)
    }
}

impl Fabric for NvLink {
    type Packet = Train;
    type Stack = Stack;
    type SwitchPort = Port;

    fn capabilities(&self) -> Capabilities {
        let segmentation = Segmentation {
            word: FLIT_BYTES.into(),
            partial_block: MAX_BYTE_ENABLED,
            ..Segmentation::blocks(MAX_DATA, Order::STRICT)
        };
        let timing = Timing {
            link_delay: self.port.delay,
            core_delay: self.core_delay,
            stall_timeout: self.port.replay.timeout * (u64::from(self.port.replay.limit) + 2),
        };
        // A link can fall back to a quarter of its lanes, and takes four link delays to retrain.
        let recovery = RecoveryPolicy::new(ContainmentMode::Link, 4, self.port.delay * 4);
        Capabilities {
            links_per_port: self.links_per_port,
            lane_rate: self.lane_rate,
            tags: TAGS,
            address_bits: packet::TARGET_SHIFT,
            class_names: ["request", "response", "", "", "", "", "", ""],
            posting: Some(self.confirm),
            byte_enable_block: Some(MAX_BYTE_ENABLED),
            ..Capabilities::plain(segmentation, self.coding, timing, recovery)
        }
    }

    fn describe_port(&self) -> String {
        format!("{} x gen {}", self.links_per_port, self.generation)
    }

    fn stack(&self, id: EndpointId, mut links: Vec<LinkEnd>) -> Stack {
        Stack::new(id, self.port(links.remove(0)))
    }

    fn switch_port(&self, link: LinkEnd) -> Port {
        self.port(link)
    }

    fn stages(&self, propagation: Picos) -> Stages {
        let link_latency = self.port.delay - self.port.flit_time - propagation;
        Stages {
            sending: Vec::new(),
            receiving: Vec::new(),
            link: vec![("data link, FEC and PHY at both ends (`nvlink.link_latency`)", link_latency)],
            before_line: "it waits for the line",
            on_line: "its flits go on the line, up to the header whose CRC checks the last",
        }
    }

    /// Counts `nvlink.flit_overhead`, the line time that each flit takes beyond its own 16 B.
    fn periodic_usage(&self, elapsed: Picos) -> Usage {
        let whole_flits = elapsed / self.port.flit_time;
        let line_bytes = self.coding.rate.bytes_in(self.port.flit_time * whole_flits).0;
        Usage { link: line_bytes - whole_flits * u64::from(FLIT_BYTES), ..Usage::default() }
    }

    #[inline(always)]
    fn prefetch(next: Option<&Train>, _after: Option<&Train>) {
        if let Some(train) = next {
            prefetch::start::<8, _>(train);
        }
    }

    #[inline(always)]
    fn bytes(train: &Train) -> Option<Vec<u8>> {
        let flits = train.iter().filter_map(|packet| packet.flits.as_deref()).flatten();
        Some(flits.flat_map(|flit| flit.to_be_bytes()).collect())
    }

    fn explain(&self) -> Option<&dyn Explain> {
        Some(self)
    }

    fn verify(&self) -> Option<&dyn Verify> {
        Some(self)
    }
}

impl Explain for NvLink {
    fn dissect(&self, packets: &[&[u8]]) -> Vec<Vec<Layer>> {
        packets.iter().map(|train| anatomy::dissect(train, self.port.ids_in_header)).collect()
    }
}

impl Verify for NvLink {
    fn link_parameters(&self, partner: DeviceKind) -> Value {
        json!(LinkParameters {
            grain: self.port.replay.grain,
            ids_in_header: self.port.ids_in_header,
            grants: [partner, DeviceKind::Accelerator].map(|end| self.buffers[end as usize]),
        })
    }

    /// Builds a port whose clock cycle is the time of one 16 B flit. NVLink has no preamble.
    fn standalone_port(&self, id: EndpointId) -> Box<dyn StandalonePort> {
        Box::new(ClockedStack::new(|link| self.stack(id, vec![link]), self.coding, FLIT_BYTES.into(), 0))
    }
}
