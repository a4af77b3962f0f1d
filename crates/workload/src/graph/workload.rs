//! Turns a graph into a workload, by giving each of its calls a plan and addresses.

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, OnceLock};

use flitwise_base::config::{Diagnostic, KeyRef, Location, Resolver};
use flitwise_base::transaction::{Driver, EndpointId};
use flitwise_base::units::Bytes;

use super::analysis;
use super::builder::Graph;
use super::collective_config::CollectiveConfig;
use super::driver::RankDriver;
use super::group_planner::{ArrangedGroup, GeometryId, GroupPlanner};
use super::planned::{CallAddress, PlannedGraph};
use crate::collective::{CollectivePlan, Peer, PlacedCollective, PlanTotals, ScheduleShape};
use crate::collective_kind::Collective;
use crate::report::WorkloadReport;
use crate::workload::{ADDRESS_SPACE, UserBytes, Workload, WorkloadInfo};

/// The most memory that the buffers and messages of one collective may take at `wire`, over all its members.
const MAX_VALUE_BYTES: u64 = 4 << 30;

pub struct GraphWorkload {
    graph: Arc<PlannedGraph>,
    info: WorkloadInfo,
    /// Every sender and target that the plans have. They are listed when they are first asked for.
    pairs: OnceLock<BTreeSet<[EndpointId; 2]>>,
}

/// Calls that agree in all of this share one plan.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PlanKey {
    collective: Collective,
    geometry: GeometryId,
    size: u64,
}

struct CachedPlan {
    plan: Arc<CollectivePlan>,
    totals: PlanTotals,
}

impl GraphWorkload {
    /// Checks and plans a graph. `info` holds what only the graph's maker knows, such as the description. A mistake in
    /// the graph itself is blamed on `blamed_key`.
    pub fn new(
        mut graph: Graph,
        config: &CollectiveConfig,
        info: WorkloadInfo,
        blamed_key: KeyRef,
        resolver: &mut Resolver,
    ) -> Result<Self, Diagnostic> {
        let blame = |error: Diagnostic| error.at(Location::Key(blamed_key.name()));
        let mut order = graph.order_calls(resolver).map_err(blame)?;
        let splits = graph.split_uneven_calls(&mut order).map_err(blame)?;
        let mut planner = GroupPlanner::new(config);
        let groups: Vec<ArrangedGroup> = graph.groups.iter().map(|group| planner.arrange(&group.members)).collect();

        let mut plans = BTreeMap::new();
        let mut calls = vec![None; graph.calls.len()];
        let mut free_addresses = vec![0u64; graph.ranks.len()];
        let mut address_maps = vec![Vec::new(); graph.ranks.len()];
        let mut payload = 0u64;
        let mut user_bytes = UserBytes::default();
        for call in order {
            let spec = graph.calls[call as usize];
            let ArrangedGroup { ref members, geometry } = groups[spec.group as usize];
            let key = PlanKey { collective: spec.collective, geometry, size: spec.size };
            let CachedPlan { plan, totals } = match plans.entry(key) {
                Entry::Occupied(entry) => entry.into_mut(),
                Entry::Vacant(entry) => {
                    let plan = planner.plan(spec.collective, geometry, spec.size, resolver)?;
                    if config.platform.wire {
                        check_memory_for_values(&plan)?;
                    }
                    entry.insert(CachedPlan { totals: plan.totals(), plan })
                }
            };
            payload = payload.saturating_add(totals.issued);
            user_bytes.issued = user_bytes.issued.saturating_add(totals.user_issued);
            user_bytes.delivered = user_bytes.delivered.saturating_add(totals.user_delivered);

            // A call has the same addresses on all the members that are written to. A sender is not one of those.
            let targets = if spec.collective == Collective::Send { &members[1..] } else { members };
            let base_address = targets.iter().map(|&rank| free_addresses[usize::from(rank)]).max().unwrap_or(0);
            for &rank in targets {
                free_addresses[usize::from(rank)] = base_address.saturating_add(plan.extent());
                address_maps[usize::from(rank)].push(CallAddress { base_address, call });
            }
            calls[call as usize] =
                Some(PlacedCollective { plan: Arc::clone(plan), members: Arc::clone(members), base_address });
        }
        let extent = free_addresses.into_iter().max().unwrap_or(0);
        if extent > ADDRESS_SPACE || user_bytes.delivered > ADDRESS_SPACE {
            return Err(blame(Diagnostic::new(
                "the workload's collectives add up to more than 64 PiB",
                "use a smaller workload",
            )));
        }

        let plans: Vec<Arc<CollectivePlan>> = plans.into_values().map(|cached| cached.plan).collect();
        if config.platform.software.charges_steps() {
            warn_of_free_plans(&plans, resolver);
        }
        let graph = Arc::new(PlannedGraph {
            ranks: graph.ranks,
            calls,
            address_maps,
            splits,
            engine: config.engine,
            has_values: config.platform.wire,
            records: Mutex::default(),
        });
        let uses_in_network = plans.iter().any(|plan| plan.source.is_in_network());
        let info = WorkloadInfo {
            payload: Some(Bytes(payload)),
            user_bytes: Some(user_bytes),
            operation_size: Bytes(256),
            extent,
            engines: vec![config.engine],
            synchronisation: &["flag"],
            groups: uses_in_network.then(|| Arc::clone(&graph) as _),
            plans: Some(plans.iter().map(|plan| plan.cache_key()).collect()),
            ..info
        };
        Ok(Self { graph, info, pairs: OnceLock::new() })
    }

    /// Lists every sender and target in the steps of all the calls.
    fn find_pairs(&self) -> BTreeSet<[EndpointId; 2]> {
        let mut pairs = BTreeSet::new();
        let mut visited = BTreeSet::new();
        for PlacedCollective { plan, members, .. } in self.graph.calls.iter().flatten() {
            // Calls that share both their plan and their members have the same pairs.
            if !visited.insert((Arc::as_ptr(plan), members.as_ptr())) {
                continue;
            }
            plan.for_each_step(|member, step| {
                for peer in step.sends.iter().map(|send| send.peer).chain(step.loads.iter().map(|load| load.peer)) {
                    if let Peer::Member(peer) = peer {
                        pairs.insert([members[member as usize], members[peer as usize]]);
                    }
                }
            });
        }
        pairs
    }
}

fn check_memory_for_values(plan: &CollectivePlan) -> Result<(), Diagnostic> {
    let ScheduleShape { collective, members, channels, messages_per_step, blocks_per_message, .. } = plan.shape;
    let blocks_in_flight = u128::from(channels) * u128::from(messages_per_step) * u128::from(blocks_per_message);
    let blocks_per_member = u128::from(plan.schedule.buffers(0).end) + blocks_in_flight;
    if u128::from(members) * blocks_per_member * u128::from(plan.block_bytes) > MAX_VALUE_BYTES.into() {
        let cause = format!(
            "`wire` keeps real values, and those of {} of {} would take more than 4 GiB",
            collective.with_article(),
            Bytes(plan.size)
        );
        let remedy = "choose \"flit\", which gives the same times, or \"flow\"";
        return Err(Diagnostic::new(cause, remedy).at(Location::Key("fidelity")));
    }
    Ok(())
}

/// Warns of the plans that escape the costs in `[software]`, because the keys for their framing are not set.
fn warn_of_free_plans(plans: &[Arc<CollectivePlan>], resolver: &mut Resolver) {
    let mut key_prefixes = BTreeSet::new();
    for plan in plans.iter().filter(|plan| plan.costs.are_free()) {
        key_prefixes.insert(if plan.source.is_in_network() { "in_network" } else { plan.framing.name() });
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
        let ranks = 0..self.graph.ranks.len() as EndpointId;
        ranks.map(|rank| Box::new(RankDriver::new(Arc::clone(&self.graph), rank)) as _).collect()
    }

    fn talks(&self, from: EndpointId, to: EndpointId) -> bool {
        self.pairs.get_or_init(|| self.find_pairs()).contains(&[from, to])
    }

    fn report(&self) -> Option<WorkloadReport> {
        let records = std::mem::take(&mut *self.graph.records.lock().ok()?);
        let have_all_finished = records.len() == self.graph.ranks.len();
        have_all_finished.then(|| analysis::report(&self.graph, records.into_values().collect()))
    }
}
