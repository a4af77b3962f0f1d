//! The configured Ethernet links of a pod, and the parts of a fabric that are built from them.

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{BitRate, Bytes, Picos};

use super::dialect::Dialect;
use super::endpoint::{self, Endpoint};
use super::frame::{self, Framing, PREAMBLE, WIRE_EXTRA};
use super::line::Line;
use super::mac::{self, FlowConfig, Mac};
use super::monitor::LinkParameters;
use super::reliability::Reliability;
use super::switch_port::{Marking, SwitchPort};
use crate::anatomy::CodedPacket;
use crate::standalone::{ClockedStack, FromWire, StandalonePort};
use crate::{
    Capabilities, Coding, ContainmentMode, Counter, Counters, DeviceKind, LinkEnd, RecoveryPolicy, Segmentation, Stack,
    Timing, Usage,
};

/// The bytes that a standalone port sends in one cycle of a test bench's clock.
const BYTES_PER_CYCLE: u64 = 64;

/// The configuration of every Ethernet port of one class of link.
#[derive(Clone, Debug)]
pub struct EthernetConfig {
    /// The configuration of a MAC, indexed by its own [`DeviceKind`] and then by its partner's.
    pub(super) macs: [[mac::Config; 2]; 2],
    /// How switches mark frames for ECN, if they do.
    pub(super) marking: Option<Marking>,
    pub(super) coding: Coding,
    pub(super) lanes: u64,
    pub(super) core_delay: Picos,
    /// The longest time that a link's own recovery takes.
    pub(super) stall_timeout: Picos,
    pub line: Line,
    pub largest_frame: u16,
    /// Whether bit errors or faults can lose a frame that no link replays.
    pub loses_frames: bool,
    /// Whether a full buffer can drop a frame.
    pub(super) lacks_headroom: bool,
}

impl EthernetConfig {
    fn mac_config(&self, local: DeviceKind, partner: DeviceKind) -> &mac::Config {
        &self.macs[local as usize][partner as usize]
    }

    /// Builds the MAC at the `local` kind of end of a link.
    pub fn mac<P: Framing>(&self, framing: &P, local: DeviceKind, link: LinkEnd) -> Mac<P> {
        Mac::new(framing.clone(), *self.mac_config(local, link.partner.end), link.noise)
    }

    /// Builds an endpoint for each link, for a stack whose ports each have their own transmit queues.
    pub fn endpoint_per_port<D: Dialect>(
        &self,
        id: EndpointId,
        config: endpoint::Config,
        dialect: &D,
        links: Vec<LinkEnd>,
    ) -> Vec<Endpoint<D>> {
        let macs = links.into_iter().map(|link| self.mac(dialect, DeviceKind::Accelerator, link));
        macs.enumerate().map(|(port, mac)| Endpoint::new(id, 0, config, port, [mac])).collect()
    }

    pub fn switch_port<P: Framing>(&self, framing: &P, link: LinkEnd) -> SwitchPort<P> {
        SwitchPort::new(self.mac(framing, DeviceKind::Switch, link), self.marking)
    }

    /// Returns the parameters of a link from an accelerator to `partner`. `pairs` says whether every response comes
    /// back over the link that its request took.
    pub fn link_parameters<D>(&self, format: D, partner: DeviceKind, pairs: bool) -> LinkParameters<D> {
        let grants = match self.mac_config(DeviceKind::Accelerator, partner).flow_control {
            FlowConfig::Cbfc { local, partner } => Some([partner, local]),
            FlowConfig::Pfc(_) => None,
        };
        LinkParameters { format, grants, pairs }
    }

    /// Builds a standalone port around a stack of one link.
    pub fn standalone_port<S: Stack<Packet: FromWire> + 'static>(
        &self,
        stack: impl FnOnce(LinkEnd) -> S,
    ) -> Box<dyn StandalonePort> {
        Box::new(ClockedStack::new(stack, self.coding, BYTES_PER_CYCLE, PREAMBLE.into()))
    }

    /// Returns the capabilities that follow from the links, and from the protocol's reliable transport if it has one.
    pub fn capabilities(&self, segmentation: Segmentation, reliability: Option<Reliability>) -> Capabilities {
        let containment = if reliability.is_some() { ContainmentMode::Resend } else { ContainmentMode::Flush };
        let retry_time = reliability.map_or(Picos(0), |transport| transport.stall_timeout());
        let retraining =
            self.mac_config(DeviceKind::Accelerator, DeviceKind::Accelerator).link_down_delay + self.line.delay * 4;
        let mut recovery = RecoveryPolicy::new(containment, self.lanes.min(4), retraining);
        // A request and then its response may each need every retry.
        recovery.timeout = recovery.timeout + retry_time * 2;
        recovery.may_lose = self.lacks_headroom || reliability.is_some_and(|transport| transport.has_short_timeout);
        let timing = Timing {
            link_delay: self.line.delay,
            core_delay: self.core_delay,
            stall_timeout: self.stall_timeout + retry_time,
        };
        Capabilities {
            lane_rate: BitRate(self.coding.rate.0 / self.lanes),
            longest_packet: Bytes((self.largest_frame + WIRE_EXTRA).into()),
            cuts_through: self.mac_config(DeviceKind::Switch, DeviceKind::Accelerator).cut_through,
            min_in_flight: reliability.map_or(u64::MAX, |transport| u64::from(transport.window) / 256),
            ..Capabilities::plain(segmentation, self.coding, timing, recovery)
        }
    }

    /// Returns the codewords of a frame, which is given the preamble of a link's first frame.
    pub fn coded(&self, bytes: &[u8]) -> Option<CodedPacket> {
        let first_sequence_number = self.mac_config(DeviceKind::Accelerator, DeviceKind::Accelerator).llr.map(|_| 0);
        Some(CodedPacket::of(self.coding.pcs?, &frame::blocks(frame::preamble(first_sequence_number), bytes)))
    }

    pub fn describe_port(&self) -> String {
        format!("{} x {}G", self.lanes, self.coding.rate.0 / self.lanes / 1_000_000_000)
    }

    pub fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.line.periodic_usage(elapsed)
    }

    /// Warns if full buffers have dropped frames in a finished run.
    pub fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        let drops = counters.get(Counter::BufferDrops);
        if drops > 0 {
            warnings
                .push(format!("full buffers dropped {drops} frames: PFC lacked headroom, or a pause frame was lost"));
        }
    }
}
