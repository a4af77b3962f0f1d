//! Gives each call of a graph a plan and addresses. Like calls share a plan, and like groups share all their plans.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Location, Resolver};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Bytes;

use super::builder::{Graph, Group};
use super::classes::Classes;
use super::collective_config::CollectiveConfig;
use super::group_planner::{ArrangedGroup, GeometryId, GroupPlanner};
use super::nodes::{CallList, CallSpec};
use super::planned::{CommunicatorAddress, Part, PlannedCall, PlannedCalls, PlannedGraph, PlannedGroup};
use crate::collective::{CollectivePlan, PlanTotals, ScheduleShape};
use crate::collective_kind::Collective;
use crate::report::CallMethod;
use crate::token_exchange::ExpertKernel;

/// The most memory that the buffers and messages of one collective may take at `wire`, over all its members.
const MAX_VALUE_BYTES: u64 = 4 << 30;

/// Plans a graph whose calls are in order. Returns it together with its distinct plans.
pub fn plan(
    graph: Graph,
    classes: &Classes,
    config: &CollectiveConfig,
    resolver: &mut Resolver,
) -> Result<(PlannedGraph, Vec<Arc<CollectivePlan>>), Diagnostic> {
    let mut group_planner = GroupPlanner::new(config);
    let orders: Vec<_> = graph.groups.iter().map(|group| arrange(group, &mut group_planner)).collect();
    let mut planner = CallPlanner {
        group_planner,
        checks_memory: config.platform.wire,
        resolver,
        plans: BTreeMap::new(),
        lists: BTreeMap::new(),
    };
    let mut groups = Vec::new();
    for (group, orders) in graph.groups.iter().zip(orders) {
        let calls = planner.calls_of(group, &orders)?;
        let orders = orders.into_iter().map(|order| order.members).collect();
        groups.push(PlannedGroup { orders, calls, base_address: 0 });
    }
    let address_maps = assign_addresses(&graph, classes, &mut groups);
    let planned = PlannedGraph {
        graph: Arc::new(graph),
        groups,
        address_maps,
        engine: config.choices.engine,
        has_values: config.platform.wire,
    };
    Ok((planned, planner.plans.into_values().map(|cached| cached.plan).collect()))
}

/// Returns the orders of a group's members that its calls need.
fn arrange(group: &Group, planner: &mut GroupPlanner) -> Vec<ArrangedGroup> {
    if group.calls.len() == 0 || group.members.len() < 2 {
        return Vec::new();
    }
    let members: Arc<[EndpointId]> = group.members.iter().map(|&rank| rank as EndpointId).collect();
    let mut orders = vec![planner.arrange(&members)];
    if !group.uneven_inputs.is_empty() {
        for root in 1..group.members.len() {
            let mut members = members.to_vec();
            members.rotate_left(root);
            orders.push(planner.arrange(&members.into()));
        }
    }
    orders
}

/// Gives each group addresses that are free on all the members that it writes to, and returns each rank's map of them.
/// The groups of one class are taken together, so that like ranks get the same addresses.
fn assign_addresses(graph: &Graph, classes: &Classes, planned: &mut [PlannedGroup]) -> Vec<Vec<CommunicatorAddress>> {
    let mut groups = Vec::from_iter(graph.groups.iter().zip(planned).filter(|(_, planned)| planned.calls.extent > 0));
    groups.sort_by_cached_key(|(group, _)| classes.of_group(group));

    let mut free_addresses = vec![0u64; graph.ranks.len()];
    let mut address_maps = vec![Vec::new(); graph.ranks.len()];
    for (group, planned) in groups {
        // Nothing is written to the sender of messages.
        let targets = || group.memberships().filter(|&(rank, _)| !group.is_sender(rank));
        let base_address = targets().map(|(rank, _)| free_addresses[rank as usize]).max().unwrap_or(0);
        for (rank, communicator) in targets() {
            free_addresses[rank as usize] = base_address.saturating_add(planned.calls.extent);
            address_maps[rank as usize].push(CommunicatorAddress { base_address, communicator });
        }
        planned.base_address = base_address;
    }
    address_maps
}

/// Calls that agree in all of this share one plan.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct PlanKey {
    collective: Collective,
    geometry: GeometryId,
    size: u64,
    expert_kernel: Option<ExpertKernel>,
}

/// Groups that agree in all of this share all their plans. A graph has one copy of each distinct list of calls.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct ListKey {
    calls: *const CallList,
    geometry: Option<GeometryId>,
    expert_kernel: Option<Arc<ExpertKernel>>,
}

#[derive(Clone)]
struct CachedPlan {
    plan: Arc<CollectivePlan>,
    totals: PlanTotals,
}

struct CallPlanner<'a> {
    group_planner: GroupPlanner<'a>,
    /// Whether a plan's buffers must fit in memory.
    checks_memory: bool,
    resolver: &'a mut Resolver,
    plans: BTreeMap<PlanKey, CachedPlan>,
    lists: BTreeMap<ListKey, Arc<PlannedCalls>>,
}

impl CallPlanner<'_> {
    fn calls_of(&mut self, group: &Group, orders: &[ArrangedGroup]) -> Result<Arc<PlannedCalls>, Diagnostic> {
        if !group.uneven_inputs.is_empty() {
            return self.plan_calls(group, orders).map(Arc::new);
        }
        let key = ListKey {
            calls: Arc::as_ptr(&group.calls),
            geometry: orders.first().map(|order| order.geometry),
            expert_kernel: group.expert_kernel.clone(),
        };
        if let Some(calls) = self.lists.get(&key) {
            return Ok(Arc::clone(calls));
        }
        let calls = Arc::new(self.plan_calls(group, orders)?);
        self.lists.insert(key, Arc::clone(&calls));
        Ok(calls)
    }

    fn plan_calls(&mut self, group: &Group, orders: &[ArrangedGroup]) -> Result<PlannedCalls, Diagnostic> {
        PlannedCalls::of(group, |call, uneven_inputs| match uneven_inputs {
            Some(inputs) => self.plan_uneven_call(call, inputs, orders),
            None => self.plan_call(call, group.kernel_of(call), orders),
        })
    }

    fn plan_call(
        &mut self,
        call: CallSpec,
        expert_kernel: Option<ExpertKernel>,
        orders: &[ArrangedGroup],
    ) -> Result<PlannedCall, Diagnostic> {
        let mut planned = PlannedCall::idle(call);
        let key = PlanKey { collective: call.collective, geometry: orders[0].geometry, size: call.size, expert_kernel };
        self.add_part(&mut planned, key, 0)?;
        Ok(planned)
    }

    /// Plans an all-to-all whose members have these sizes of input.
    fn plan_uneven_call(
        &mut self,
        call: CallSpec,
        inputs: &[u64],
        orders: &[ArrangedGroup],
    ) -> Result<PlannedCall, Diagnostic> {
        let mut planned = PlannedCall::idle(call);
        for (root, &size) in inputs.iter().enumerate().filter(|&(_, &size)| size > 0) {
            let key =
                PlanKey { collective: Collective::Scatter, geometry: orders[root].geometry, size, expert_kernel: None };
            self.add_part(&mut planned, key, root)?;
        }
        Ok(planned)
    }

    /// Plans a part for one of the group's orders, and adds it to a call.
    fn add_part(&mut self, call: &mut PlannedCall, key: PlanKey, order: usize) -> Result<(), Diagnostic> {
        let CachedPlan { plan, totals } = self.plan(key)?;
        let offset = call.extent;
        call.extent = offset.saturating_add(plan.extent());
        call.totals.add(totals);
        call.method.get_or_insert(CallMethod::of(&plan));
        call.parts.push(Part { plan, order, offset });
        Ok(())
    }

    fn plan(&mut self, key: PlanKey) -> Result<CachedPlan, Diagnostic> {
        if let Some(cached) = self.plans.get(&key) {
            return Ok(cached.clone());
        }
        let plan = match &key.expert_kernel {
            Some(kernel) => self.group_planner.plan_exchange(kernel, key.geometry, key.size),
            None => self.group_planner.plan(key.collective, key.geometry, key.size, self.resolver)?,
        };
        if self.checks_memory {
            check_memory_for_values(&plan)?;
        }
        let cached = CachedPlan { totals: plan.totals(), plan };
        self.plans.insert(key, cached.clone());
        Ok(cached)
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
