//! Checks a graph and puts its calls in order, which is the same for a pod and for a cluster.

use flitwise_base::config::{Diagnostic, KeyRef, Location, Resolver};

use super::builder::Graph;
use super::classes::Classes;
use super::cluster::{ClusterGraph, warn_of_cut_groups};
use super::collective_config::CollectiveConfig;
use super::workload::GraphWorkload;
use crate::kind::Built;
use crate::workload::WorkloadInfo;

impl Graph {
    /// Makes the graph ready to run. `info` holds what only the graph's maker knows, such as the description. A mistake
    /// in the graph itself is blamed on `blamed_key`.
    pub fn build(
        mut self,
        config: &CollectiveConfig,
        info: WorkloadInfo,
        blamed_key: KeyRef,
        resolver: &mut Resolver,
    ) -> Result<Built, Diagnostic> {
        let blame = |error: Diagnostic| error.at(Location::Key(blamed_key.name()));
        self.check_calls_match().map_err(blame)?;
        let classes = Classes::of_like_ranks(&self);
        self.order_calls(&classes, resolver).map_err(blame)?;
        let has_expert_kernels = self.groups.iter().any(|group| group.expert_kernel.is_some());
        if has_expert_kernels {
            config.platform.software.warn_of_free_expert_kernels(resolver);
        }
        let info = WorkloadInfo { has_expert_kernels, ..info };
        Ok(match config.platform.network {
            Some(network) => {
                warn_of_cut_groups(&self, network, resolver);
                Built::Cluster(Box::new(ClusterGraph::new(self, config, network, info)))
            }
            None => Built::Pod(Box::new(GraphWorkload::new(self, &classes, config, info, blamed_key, resolver)?)),
        })
    }
}
