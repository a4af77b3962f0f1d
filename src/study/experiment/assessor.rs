//! Estimates the layouts of a job on one system, without building an experiment for each.

use flitwise_base::config::{Diagnostic, Values};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::BitRate;
use flitwise_cluster::Network;
use flitwise_workload::{Assessment, WorkloadNodes, WorkloadSource};

use super::cluster::{self, Cluster};
use super::collectives::CollectiveSupport;
use super::irregularities::Irregularities;
use super::pod::WiredPod;
use super::sources::Sources;
use crate::scenario::{Error, FabricScenario, SEED};

/// The pods and the network of a scenario, as far as its workload sees them.
pub struct Assessor<'a> {
    source: &'a WorkloadSource,
    context: WorkloadNodes,
    collectives: CollectiveSupport,
    network: Network,
    nodes: Vec<EndpointId>,
    port_rates: Vec<BitRate>,
}

impl<'a> Assessor<'a> {
    /// Reads the keys of the pod and of the network. The scenario must say how large they are, and must have a job as
    /// its first workload.
    pub fn new(scenario: &FabricScenario, sources: &'a Sources) -> Result<Self, Error> {
        let locate = |error| scenario.locate(error);
        let resolver = &mut scenario.resolver();
        let seed = resolver.get(&SEED).map_err(locate)?;
        let pods = cluster::read_pods(resolver).map_err(locate)?;
        let pod = WiredPod::new(scenario, resolver, pods, None, seed).map_err(locate)?;
        let irregularities = Irregularities::new(scenario, resolver, &pod).map_err(locate)?;
        let cluster = Cluster::configure(scenario, resolver, pods, pod.ranks.into(), seed)?;
        let memory_nodes = pod.shape.nodes - pod.shape.accelerators;
        Ok(Self {
            source: &sources.workloads[0].source,
            context: WorkloadNodes { accelerators: pod.ranks, pods, memory_nodes, seed },
            collectives: CollectiveSupport::new(scenario, resolver, &pod, &irregularities, pods > 1).map_err(locate)?,
            network: cluster.map_or_else(|| Network::of_one_pod(pod.ranks.into()), |cluster| cluster.network),
            nodes: (0..pod.shape.nodes).collect(),
            port_rates: (0..pod.shape.accelerators).map(|id| pod.node_rate(id)).collect(),
        })
    }

    /// Estimates the job with `settings` laid over its keys. It fails if they are no valid layout.
    pub fn assess(&self, settings: &Values) -> Result<Assessment, Diagnostic> {
        let Self { source, context, collectives, network, nodes, port_rates } = self;
        let platform = collectives.platform(&collectives.software, nodes, port_rates, Some(network));
        source.assess(settings, *context, &platform).expect("the workload is a job")
    }
}
