//! The links of a pod once their settings are worked out, and the parts that are built from them.

use super::LinkParameters;
use super::dialect::Dialect;
use super::endpoint::{self, Endpoint};
use super::frame::{self, Framing, PREAMBLE, WIRE_EXTRA};
use super::line::Line;
use super::mac::{self, FlowConfig, Mac};
use super::reliability::Reliability;
use super::switch_port::{Marking, SwitchPort};
use crate::anatomy::Coded;
use crate::peer::{Clocked, OnWire, Peer};
use crate::{Capabilities, Coding, ContainmentMode, Counters, End, Link, RecoveryPolicy, Segmentation, Stack, Usage};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Bytes, Picos};

#[derive(Clone, Debug)]
pub struct Resolved {
    /// By its own end, then its partner.
    pub(super) macs: [[mac::Config; 2]; 2],
    pub(super) marking: Option<Marking>,
    pub(super) coding: Coding,
    pub(super) lanes: u64,
    pub(super) core_delay: Picos,
    /// The longest that a link's own recovery takes.
    pub(super) stall_timeout: Picos,
    pub line: Line,
    pub largest_frame: u16,
    /// Whether errors can cost it a frame for good.
    pub loses_frames: bool,
    /// Whether a full buffer can.
    pub(super) lacks_headroom: bool,
}

impl Resolved {
    pub fn mac<P: Framing>(&self, framing: &P, own: End, link: Link) -> Mac<P> {
        Mac::new(framing.clone(), self.macs[own as usize][link.partner.end as usize], link.noise)
    }

    /// For a stack whose ports each keep a backlog of their own.
    pub fn endpoint_per_port<D: Dialect>(
        &self,
        id: EndpointId,
        config: endpoint::Config,
        dialect: &D,
        links: Vec<Link>,
    ) -> Vec<Endpoint<D>> {
        let macs = links.into_iter().map(|link| self.mac(dialect, End::Accelerator, link));
        macs.enumerate().map(|(port, mac)| Endpoint::new(id, 0, config, port, [mac])).collect()
    }

    pub fn switch_port<P: Framing>(&self, framing: &P, link: Link) -> SwitchPort<P> {
        SwitchPort::new(self.mac(framing, End::Switch, link), self.marking)
    }

    /// `pairs` says whether a response comes back over its request's link.
    pub fn link_parameters<D>(&self, format: D, partner: End, pairs: bool) -> LinkParameters<D> {
        let flow_control = self.macs[End::Accelerator as usize][partner as usize].flow_control;
        let grants = if let FlowConfig::Cbfc { own, partner } = flow_control { Some([partner, own]) } else { None };
        LinkParameters { format, grants, pairs }
    }

    /// A cycle is the time of 64 B.
    pub fn peer<S: Stack<Packet: OnWire> + 'static>(&self, stack: impl FnOnce(Link) -> S) -> Box<dyn Peer> {
        Box::new(Clocked::new(stack, self.coding, 64, PREAMBLE.into()))
    }

    /// `reliability` is that of the protocol's transport, if it has one.
    pub fn capabilities(&self, segmentation: Segmentation, reliability: Option<Reliability>) -> Capabilities {
        let (containment, retries) = reliability
            .map_or((ContainmentMode::Flush, Picos(0)), |own| (ContainmentMode::Resend, own.stall_timeout()));
        let plain = RecoveryPolicy::new(containment, self.lanes.min(4), self.macs[0][0].hold + self.line.delay * 4);
        let may_lose = self.lacks_headroom || reliability.is_some_and(|own| own.is_hasty);
        // A request and then its response may each need every try.
        let recovery = RecoveryPolicy { timeout: plain.timeout + retries * 2, may_lose, ..plain };
        let plain = Capabilities::plain(
            segmentation,
            self.coding,
            [self.line.delay, self.core_delay],
            self.stall_timeout + retries,
            recovery,
        );
        let cuts_through = self.macs[End::Switch as usize][0].cut_through;
        let min_in_flight = reliability.map_or(u64::MAX, |own| u64::from(own.window) / 256);
        Capabilities {
            longest_packet: Bytes((self.largest_frame + WIRE_EXTRA).into()),
            cuts_through,
            min_in_flight,
            ..plain
        }
    }

    /// With the preamble of a link's first frame.
    pub fn coded(&self, bytes: &[u8]) -> Option<Coded> {
        Some(Coded::of(self.coding.pcs?, &frame::blocks(frame::preamble(self.macs[0][0].llr.map(|_| 0)), bytes)))
    }

    pub fn describe_port(&self) -> String {
        format!("{} x {}G", self.lanes, self.coding.rate.0 / self.lanes / 1_000_000_000)
    }

    pub fn periodic_usage(&self, elapsed: Picos) -> Usage {
        self.line.periodic_usage(elapsed)
    }

    pub fn review(&self, counters: &Counters, warnings: &mut Vec<String>) {
        if let drops @ 1.. = counters.get("buffer_drops") {
            warnings
                .push(format!("full buffers dropped {drops} frames: PFC lacked headroom, or a pause frame was lost"));
        }
    }
}
