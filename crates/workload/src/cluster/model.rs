//! All that a workload needs in order to describe its communication on a cluster.

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::Engine;
use flitwise_cluster::{Cause, Network, PatternId, Split, Traffic};

use super::links::ClusterLinks;
use super::pod::{PodCosts, PodSimulator};
use crate::platform::Platform;
use crate::software::Framing;

/// A cluster for one run.
pub struct ClusterModel<'a> {
    pub(crate) links: ClusterLinks<'a>,
    pub(crate) pod: PodCosts<'a>,
}

/// The messages that carry some traffic.
#[derive(Clone, Copy)]
pub struct Messages {
    pub engine: Engine,
    pub framing: Framing,
    /// The user's bytes in each.
    pub size: u64,
}

impl<'a> ClusterModel<'a> {
    /// `platform` describes one whole pod of the `network`, which `simulator` simulates.
    pub fn new(network: &'a Network, platform: Platform<'a>, simulator: &'a mut dyn PodSimulator) -> Self {
        Self { links: ClusterLinks::new(network, platform.links), pod: PodCosts::new(platform, simulator) }
    }

    /// Returns so many units of a pattern, with the overheads of the fabric and of the network's transport.
    pub(crate) fn traffic(
        &mut self,
        pattern: PatternId,
        units: f64,
        messages: Messages,
    ) -> Result<Traffic, Diagnostic> {
        let Messages { engine, framing, size } = messages;
        let size = size.max(1);
        let has_pod_hops = self.links.pattern(pattern).pod_hops > 0;
        let pod_cost = if has_pod_hops { self.pod.hop(engine, framing)?.cost } else { 0.0 };
        let network_cost = self.links.network.wire_bytes(framing.framed(size)) as f64 / size as f64;
        Ok(Traffic { pattern, units, pod_cost, network_cost, is_payload: true })
    }

    /// Returns the time that a short message takes on the longest path of a pattern, without any software.
    pub(crate) fn latency(&mut self, pattern: PatternId, messages: Messages) -> Result<Split, Diagnostic> {
        let pattern = self.links.pattern(pattern);
        let in_network = if pattern.switches > 0 { self.links.network.latency(pattern.switches) } else { 0.0 };
        let in_pods = match pattern.pod_hops {
            0 => 0.0,
            hops => f64::from(hops) * self.pod.hop(messages.engine, messages.framing)?.latency,
        };
        let in_network = Split::of(Cause::NetworkLatency, in_network);
        let in_pods = Split::of(Cause::PodLatency, in_pods);
        Ok(if pattern.is_forwarded { in_network + in_pods } else { in_network.or_longer(in_pods) })
    }
}
