//! What the links and the memories of a pod have carried in a run.

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Time;
use flitwise_protocol::Usage;

use super::cost_table::CostEntry;
use super::routes::Routes;
use super::symmetry::Symmetry;
use super::transfer::{LinkUse, Trip};
use crate::pod::{PodConfig, PodTelemetry};

pub struct Totals {
    /// The picoseconds for which each cable of each simulated link has transmitted.
    busy_time: Vec<f64>,
    /// The bytes that have been read from or written to the memory of each simulated node.
    memory_bytes: Vec<u64>,
    /// The payload that the operations of each entry of the cost table have put on the accelerators' links.
    payloads: Vec<u64>,
}

impl Totals {
    pub fn new(routes: &Routes) -> Self {
        Self {
            busy_time: vec![0.0; routes.links.cables().len()],
            memory_bytes: vec![0; routes.nodes().into()],
            payloads: Vec::new(),
        }
    }

    /// Counts `bytes` of a simulated node's data. `entry` is the trip's entry of the cost table, with its index.
    #[inline]
    pub fn add(&mut self, routes: &Routes, symmetry: &Symmetry, trip: &Trip, entry: (usize, &CostEntry), bytes: u64) {
        let (index, entry) = entry;
        trip.for_each_link(routes, entry, |LinkUse { link, cost, share, .. }| {
            let folded = symmetry.fold(trip.from, link);
            self.busy_time[folded.link as usize] += bytes as f64 * f64::from(cost.on_wire * share * folded.sources);
        });
        for &target in trip.targets() {
            self.memory_bytes[usize::from(symmetry.nodes.representative(target))] += bytes;
        }
        // Every member of a group answers a read of that group.
        let copies = if trip.reads { trip.targets().len() as u64 } else { 1 };
        self.payloads.resize(self.payloads.len().max(index + 1), 0);
        self.payloads[index] += bytes * copies * u64::from(symmetry.nodes.weight(trip.from));
    }

    pub fn telemetry(&self, routes: &Routes, symmetry: &Symmetry) -> PodTelemetry {
        let busy = |link| self.busy_time[symmetry.representative(link) as usize];
        let memory_bytes = |node: EndpointId| self.memory_bytes[usize::from(symmetry.nodes.representative(node))];
        PodTelemetry {
            links: Some(routes.links.load(routes.network, busy)),
            memory_bytes: (0..routes.nodes()).map(memory_bytes).collect(),
            ..PodTelemetry::default()
        }
    }

    /// Estimates what the accelerators' ports have sent. Overheads are in the same proportion to the payload as in the
    /// probes, but are scaled down if the sum would exceed what the ports had time for by `end`.
    pub fn usage(&self, entries: &[CostEntry], pod: &PodConfig, end: Time) -> Usage {
        let extrapolate = |part: fn(&Usage) -> u64| {
            let of_entry = |(entry, &payload): (&CostEntry, &u64)| {
                let sample = &entry.path.sample;
                part(&sample.usage) as f64 / sample.payload.max(1) as f64 * payload as f64
            };
            entries.iter().zip(&self.payloads).map(of_entry).sum::<f64>()
        };
        let payload = self.payloads.iter().sum::<u64>();
        let overhead = extrapolate(|usage| usage.total() - usage.payload);
        let scale = (capacity(pod, end).saturating_sub(payload) as f64 / overhead).min(1.0);
        let scaled = |part| (extrapolate(part) * scale) as u64;
        Usage {
            payload,
            transaction: scaled(|usage| usage.transaction),
            link: scaled(|usage| usage.link),
            flow_control: scaled(|usage| usage.flow_control),
            retransmitted: scaled(|usage| usage.retransmitted),
        }
    }
}

/// Returns the most bytes that all the nodes' ports can have sent by `end`.
fn capacity(pod: &PodConfig, end: Time) -> u64 {
    let mut bytes = 0u64;
    for (port, links) in pod.links_of(0..pod.wiring.nodes()) {
        let of_one_link = port.capabilities.coding.rate.bytes_in(end.since_start());
        bytes = bytes.saturating_add(of_one_link.0.saturating_mul(links as u64));
    }
    bytes
}
