//! Describes an experiment's system and its job to the model of cost.

use flitwise_base::config::{Choice, Diagnostic, Resolver};
use flitwise_base::topology::keys::{LINK_MEDIUM, LINKS, UPLINK_MEDIUM};
use flitwise_base::topology::{Medium, Shape};
use flitwise_simulator::pod::PodConfig;
use flitwise_workload::{JobPlan, Mode, StepSplit};

use super::cluster::Cluster;
use super::workloads::WorkloadInstance;
use crate::cost::{Costing, Occupancy, System};
use crate::scenario::FabricScenario;

/// The pods and the network that are to be priced.
pub struct CostingBuilder<'a> {
    pub scenario: &'a FabricScenario,
    pub shape: &'a Shape,
    pub cluster: Option<&'a Cluster>,
}

impl CostingBuilder<'_> {
    /// Reads the keys of cost, and those of reliability if the only workload is a job.
    pub fn build(
        &self,
        resolver: &mut Resolver,
        pod: &PodConfig,
        workloads: &[WorkloadInstance],
    ) -> Result<Costing, Diagnostic> {
        let network = self.cluster.map(|cluster| &cluster.network);
        let system = System::new(self.shape, pod, network, resolver, self.names_copper());
        let job = match workloads {
            [only] => only.info.job.as_deref().map(|plan| occupancy(plan, &system)),
            _ => None,
        };
        Costing::configure(resolver, system, job)
    }

    /// Returns whether the user has set any link's medium to copper, which is also the default.
    fn names_copper(&self) -> bool {
        let scenario = self.scenario;
        let is_users = |name: &str| scenario.user_keys().any(|key| key == name);
        let by_key = [&LINK_MEDIUM, &UPLINK_MEDIUM]
            .iter()
            .any(|key| is_users(key.name()) && scenario.given(key) == Some(Medium::Copper));
        let option = format!("medium={}", Medium::Copper.name());
        let entries = scenario.given(&LINKS).unwrap_or_default();
        by_key || entries.iter().any(|entry| entry.to_lowercase().contains(&option))
    }
}

/// Says how a job occupies a system. Its ranks take the first pods, whose idle accelerators are taken to be spread
/// evenly among those. In serving, the replicas that share experts make up one instance.
fn occupancy(plan: &JobPlan, system: &System) -> Occupancy {
    let job = plan.figures(StepSplit::default());
    let layout = &job.layout;
    let is_training = job.mode == Mode::Training;
    let replica = layout.accelerators / layout.data_parallel;
    let with_experts = (layout.expert_parallel * layout.pipeline_parallel).next_multiple_of(replica);
    let pods_in_use = layout.accelerators.div_ceil(system.pod.accelerators);
    Occupancy {
        accelerators: layout.accelerators,
        accelerators_in_pod: layout.accelerators.div_ceil(pods_in_use),
        instance: if is_training { layout.accelerators } else { with_experts.min(layout.accelerators) },
        has_checkpoints: is_training,
    }
}
