//! Traces a transaction that has the pod to itself, for `explain`.
//!
//! Each stack and each switch port logs its packets in a [`Tap`]. After the run, the taps are pieced together into the
//! transaction's [`Journey`].

use std::collections::BTreeMap;

use flitwise_base::units::{Picos, Time};
use flitwise_protocol::Explain;
use flitwise_protocol::anatomy::{CodedPacket, Layer};

use crate::engine::Address;
use crate::pod::wiring::PortAddress;

/// The log of one switch port, or of one of an accelerator's stacks.
#[derive(Clone)]
pub struct Tap {
    pub site: TapSite,
    sent: Vec<TappedPacket>,
    /// The times at which a switch port passed a unit to its crossbar, or a stack passed a transaction up.
    passed_on: Vec<Time>,
    /// The time when the accelerator last had a response ready for this stack.
    response_ready: Option<Time>,
}

/// Where a tap is.
#[derive(Clone)]
pub struct TapSite {
    pub address: Address,
    pub device: Device,
    /// The device's number for the first port that the tap covers.
    pub first_port: usize,
}

impl TapSite {
    /// Finds one of the tap's ports among the components. A switch port is a component with only one port.
    fn port_address(&self, port: usize) -> PortAddress {
        let is_accelerator = self.device.die_delay.is_some();
        PortAddress { address: self.address, port: if is_accelerator { (self.first_port + port) as u16 } else { 0 } }
    }
}

/// The accelerator or the switch at one end of a hop.
#[derive(Clone)]
pub struct Device {
    pub name: String,
    /// The delay between an accelerator's compute die and the stack. A switch has none.
    pub die_delay: Option<Picos>,
}

/// A packet that has left a tapped port.
#[derive(Clone)]
pub struct TappedPacket {
    /// The port that sent the packet, counted from `TapSite::first_port`.
    pub port: usize,
    pub to: Address,
    pub starts: Time,
    pub arrives: Time,
    pub bytes: Vec<u8>,
}

impl Tap {
    pub fn new(site: TapSite) -> Self {
        Self { site, sent: Vec::new(), passed_on: Vec::new(), response_ready: None }
    }

    pub fn on_sent(&mut self, packet: TappedPacket) {
        self.sent.push(packet);
    }

    pub fn on_passed_on(&mut self, now: Time) {
        self.passed_on.push(now);
    }

    pub fn on_response_ready(&mut self, now: Time) {
        self.response_ready = Some(now);
    }

    /// The packets that each port has sent from `since` on.
    fn sent_by_port(&self, since: Time) -> BTreeMap<usize, Vec<&TappedPacket>> {
        let mut by_port = BTreeMap::<usize, Vec<&TappedPacket>>::new();
        for packet in self.sent.iter().filter(|packet| packet.starts >= since) {
            by_port.entry(packet.port).or_default().push(packet);
        }
        by_port
    }
}

/// One link that the request or the response crossed.
pub struct Hop {
    pub from: Device,
    /// The port by which the transaction left `from`.
    pub port: usize,
    /// The same port, by its component.
    pub sender: PortAddress,
    pub to: Device,
    /// The time when the first packet started to leave.
    pub starts: Time,
    /// The time when the far end passed on the contents of the last packet.
    pub ends: Time,
    /// The time when the last packet started to leave.
    pub last_starts: Time,
    /// The bytes of each packet, with its dissected layers and, where the physical layer is public, its codewords.
    pub packets: Vec<(Vec<u8>, Vec<Layer>, Option<CodedPacket>)>,
}

/// The way of one transaction through a pod.
#[derive(Default)]
pub struct Journey {
    /// The request's hops, and then the response's.
    pub hops: Vec<Hop>,
    /// The time when the target had the response ready.
    pub answered: Time,
}

impl Journey {
    /// Pieces a journey together from the taps of a whole pod. Packets that left before `since` are ignored.
    /// `fabric_at` gives the fabric on a port's link.
    pub fn of<'a>(fabric_at: &dyn Fn(PortAddress) -> &'a dyn Explain, taps: &[Tap], since: Time) -> Self {
        let mut hops = Vec::new();
        for tap in taps {
            for (port, packets) in tap.sent_by_port(since) {
                if let Some(hop) = Hop::find(fabric_at(tap.site.port_address(port)), taps, &tap.site, port, &packets) {
                    hops.push(hop);
                }
            }
        }
        hops.sort_by_key(|hop| hop.starts);
        Self { hops, answered: taps.iter().filter_map(|tap| tap.response_ready).max().unwrap_or_default() }
    }
}

impl Hop {
    /// Makes a hop of what one port has sent, if any of that is part of a transaction and the far end has passed it on.
    fn find(fabric: &dyn Explain, taps: &[Tap], from: &TapSite, port: usize, sent: &[&TappedPacket]) -> Option<Self> {
        let bytes: Vec<&[u8]> = sent.iter().map(|packet| packet.bytes.as_slice()).collect();
        let dissected = sent.iter().copied().zip(fabric.dissect(&bytes));
        let carriers: Vec<_> = dissected.filter(|(_, layers)| !layers.is_empty()).collect();
        let first = carriers.first()?.0;
        let last = carriers.last()?.0;

        let far_taps = taps.iter().filter(|tap| tap.site.address == last.to);
        let passes = far_taps.flat_map(|tap| tap.passed_on.iter().map(move |&time| (time, tap)));
        let (ends, far_tap) = passes.filter(|&(time, _)| time >= last.arrives).min_by_key(|&(time, _)| time)?;

        let packets = carriers
            .into_iter()
            .map(|(packet, layers)| (packet.bytes.clone(), layers, fabric.coded(&packet.bytes)))
            .collect();
        Some(Self {
            from: from.device.clone(),
            port: from.first_port + port,
            sender: from.port_address(port),
            to: far_tap.site.device.clone(),
            starts: first.starts,
            ends,
            last_starts: last.starts,
            packets,
        })
    }
}
