//! Finds out after a run whether a default of ours, and not the protocol, has limited its result.

use flitwise_protocol::LoadBalancing;
use flitwise_protocol::hardware::endpoint;
use flitwise_simulator::pod::{Outcome, Phase, PortConfig};

use super::ready::Experiment;

/// A run counts as limited by its tags if it needs more than this share of them.
const MAX_SHARE_OF_TAGS: f64 = 0.8;

impl Experiment {
    /// Adds a warning or an assumption for each such limit.
    pub(super) fn note_limits(&mut self, outcome: &Outcome) {
        let is_users_limit = self.record.is_given(&endpoint::OUTSTANDING)
            || self.record.is_given(&endpoint::OUTSTANDING_BYTES)
            || !self.irregularities.vendors.is_empty();
        if self.is_limited_by_tags(outcome) && !is_users_limit {
            let tags = self.pod.main().hardware.outstanding;
            let reason = if tags == self.pod.main().capabilities.tags_per_port() {
                format!("and the tags of one stack of {} can name no more", self.scenario.protocol.title)
            } else {
                "which is a default".into()
            };
            self.warnings.push(format!(
                "the result is limited by `endpoint.outstanding`: {tags} do not cover the round trip, {reason}"
            ));
        }
        if self.has_synchronised(outcome) && self.spreads_within_one_port() {
            let capabilities = &self.pod.main().capabilities;
            self.assumptions.push(format!(
                "a port is {} links, so ordering fences and signals must wait where on a port of one link they need \
                 not; with `link.rate` at {}, or with several ports, all fabrics have the same choice of paths",
                capabilities.links_per_port, capabilities.coding.rate
            ));
        }
    }

    /// Returns whether some pair has only one port between them, and spreads its traffic over that port's several
    /// links.
    pub fn spreads_within_one_port(&self) -> bool {
        let wiring = &self.pod.wiring;
        let PortConfig { capabilities, hardware, .. } = self.pod.main();
        let links_per_port = capabilities.links_per_port;
        let has_one_port = |peer| wiring.paths(0, peer).count() == links_per_port;
        links_per_port > 1
            && hardware.load_balancing != Some(LoadBalancing::Destination)
            && (1..self.shape.nodes).any(has_one_port)
    }

    /// Returns whether, by Little's law, the run's throughput needs nearly every tag even at its fastest round trip.
    pub fn is_limited_by_tags(&self, outcome: &Outcome) -> bool {
        let hardware = &self.pod.main().hardware;
        let sender_links = self.pod.links_of(outcome.senders.iter().copied());
        let ports: usize = sender_links.map(|(port, links)| links / port.capabilities.links_per_port).sum();
        // A tag is taken before the stack, and a round trip is timed from the port.
        let sending = self.pod.main().stages().totals().sending;
        let tag_held =
            outcome.fastest_round_trip.map(|time| time + sending + self.pod.main().capabilities.cipher_delay);
        let round_trips = outcome.end.0 as f64 / tag_held.unwrap_or_default().0 as f64;
        let in_flight =
            |part: fn(&Phase) -> u64| outcome.phases.iter().map(part).sum::<u64>() as f64 / ports as f64 / round_trips;
        in_flight(|phase| phase.transactions) > MAX_SHARE_OF_TAGS * f64::from(hardware.outstanding)
            || in_flight(|phase| phase.payload) > MAX_SHARE_OF_TAGS * hardware.outstanding_bytes.0 as f64
    }

    /// Returns whether any workload issued a fence or a flag.
    fn has_synchronised(&self, outcome: &Outcome) -> bool {
        self.workloads.iter().zip(&self.layout.placements).any(|(workload, placement)| {
            let phases = &outcome.phases[placement.first_phase.into()..][..workload.info.all_phases()];
            phases[workload.info.counted_phases()..].iter().any(|phase| phase.issued > 0)
        })
    }
}
