//! A graph as the workload of one pod.

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex, OnceLock};

use flitwise_base::config::{Diagnostic, KeyRef, Location, Resolver};
use flitwise_base::transaction::{Driver, EndpointId, Folding, GroupLinks, Idle, Role};
use flitwise_base::units::Bytes;

use super::builder::Graph;
use super::classes::Classes;
use super::collective_config::CollectiveConfig;
use super::driver::RankDriver;
use super::layout::RunLayout;
use super::planned::{PlannedCall, PlannedGraph};
use super::planning;
use super::reuse::Reuse;
use super::run::GraphRun;
use crate::collective::{CollectivePlan, PlanTotals};
use crate::report::WorkloadReport;
use crate::workload::{ADDRESS_SPACE, UserBytes, Workload, WorkloadInfo};

pub struct GraphWorkload {
    planned: Arc<PlannedGraph>,
    info: WorkloadInfo,
    /// The ranks that each rank sends to or reads from. They are listed when they are first asked for.
    targets: OnceLock<Vec<Vec<EndpointId>>>,
    latest_run: Mutex<Option<Arc<GraphRun>>>,
}

impl GraphWorkload {
    /// Plans a graph for one pod. Its calls must be in order, and `classes` are those of its like ranks.
    pub(super) fn new(
        graph: Graph,
        classes: &Classes,
        config: &CollectiveConfig,
        info: WorkloadInfo,
        blamed_key: KeyRef,
        resolver: &mut Resolver,
    ) -> Result<Self, Diagnostic> {
        let blame = |error: Diagnostic| error.at(Location::Key(blamed_key.name()));
        let (planned, plans) = planning::plan(graph, classes, config, resolver)?;

        let mut totals = PlanTotals::default();
        let mut extent = 0;
        for group in &planned.groups {
            totals.add(group.calls.totals);
            extent = group.base_address.saturating_add(group.calls.extent).max(extent);
        }
        if extent > ADDRESS_SPACE || totals.user_delivered > ADDRESS_SPACE {
            return Err(blame(Diagnostic::new(
                "the workload's collectives add up to more than 64 PiB",
                "use a smaller workload",
            )));
        }
        if config.platform.software.charges_steps() {
            warn_of_free_plans(&plans, resolver);
        }

        let planned = Arc::new(planned);
        let uses_in_network = plans.iter().any(|plan| plan.source.is_in_network());
        let info = WorkloadInfo {
            payload: Some(Bytes(totals.issued)),
            user_bytes: Some(UserBytes { issued: totals.user_issued, delivered: totals.user_delivered }),
            operation_size: Bytes(256),
            transfer_size: plans.iter().map(|plan| Bytes(plan.message_size(1, 0).body)).max(),
            extent,
            engines: vec![config.choices.engine],
            synchronisation: &["flag"],
            groups: uses_in_network.then(|| Arc::clone(&planned) as _),
            plans: Some(plans.iter().map(|plan| plan.cache_key()).collect()),
            ..info
        };
        Ok(Self { planned, info, targets: OnceLock::new(), latest_run: Mutex::default() })
    }

    /// Returns the layout of a run in which each rank is simulated by its `representative`.
    fn layout(&self, representative: impl Fn(EndpointId) -> EndpointId) -> RunLayout {
        let classes = Classes::new(&self.planned.graph, |rank| representative(rank as EndpointId).into());
        RunLayout { planned: Arc::clone(&self.planned), classes, is_cluster: false }
    }

    /// Returns the first call of the first group.
    pub(super) fn first_call(&self) -> &PlannedCall {
        self.planned.groups[0].calls.at(0)
    }

    /// Makes `run` the latest run, and returns its drivers.
    fn start(&self, run: GraphRun) -> Vec<Box<dyn Driver>> {
        let run = Arc::new(run);
        let classes = &run.layout.classes;
        let mut drivers: Vec<Box<dyn Driver>> = Vec::new();
        for (rank, &class) in (0..).zip(&classes.class_of_rank) {
            if classes.ranks[class as usize].representative == rank {
                drivers.push(Box::new(RankDriver::new(Arc::clone(&run), class)));
            } else {
                drivers.push(Box::new(Idle));
            }
        }
        if let Ok(mut latest_run) = self.latest_run.lock() {
            *latest_run = Some(run);
        }
        drivers
    }
}

/// Warns of the plans that escape the costs in `[software]`, because the keys for their framing are not set.
fn warn_of_free_plans(plans: &[Arc<CollectivePlan>], resolver: &mut Resolver) {
    let mut key_prefixes = BTreeSet::new();
    for plan in plans.iter().filter(|plan| plan.costs.are_free()) {
        if !plan.source.is_expert_kernel() {
            key_prefixes.insert(if plan.source.is_in_network() { "in_network" } else { plan.framing.name() });
        }
    }
    for prefix in key_prefixes {
        resolver.warn(format!(
            "some collectives pay none of the costs in [software], since their costs are `software.{prefix}_step` and \
             `software.{prefix}_rate`; set one, or choose another algorithm or framing"
        ));
    }
}

impl Workload for GraphWorkload {
    fn info(&self) -> WorkloadInfo {
        self.info.clone()
    }

    fn drivers(&self) -> Vec<Box<dyn Driver>> {
        self.start(GraphRun::new(self.layout(|rank| rank), None))
    }

    fn roles(&self) -> Option<Vec<Role>> {
        Some(self.planned.roles())
    }

    fn folded_drivers(&self, folding: &Folding, links: &dyn GroupLinks) -> Vec<Box<dyn Driver>> {
        let layout = self.layout(|rank| folding.representative(rank));
        let reuse = Reuse::new(&layout, links);
        self.start(GraphRun::new(layout, reuse))
    }

    fn reused_payload(&self) -> u64 {
        let Ok(latest_run) = self.latest_run.lock() else { return 0 };
        let Some(run) = &*latest_run else { return 0 };
        run.state().reuse.as_ref().map_or(0, |reuse| reuse.replayed_payload)
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        let targets = self.targets.get_or_init(|| self.planned.targets());
        targets.get(from as usize).is_some_and(|targets| targets.binary_search(&to).is_ok())
    }

    fn report(&self) -> Option<WorkloadReport> {
        let run = self.latest_run.lock().ok()?.take()?;
        run.state().analysis.report(&run.layout)
    }
}
