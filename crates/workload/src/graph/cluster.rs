//! A graph as the workload of a cluster.
//!
//! Ranks that have the same program, lie alike in their pods and meet the same faults form a class, of which one rank
//! runs. A call of a class of groups puts the traffic of all those groups on the cluster's links, and ends when the
//! slowest of them does.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Bytes, Time};
use flitwise_cluster::{Network, Rank};

use super::analysis::{Analysis, RankOutcome};
use super::builder::Graph;
use super::classes::Classes;
use super::collective_config::CollectiveConfig;
use super::dry_run::{ClassCall, DryRun, Happening};
use super::layout::RunLayout;
use super::nodes::CallSpec;
use super::planned::{PlannedCall, PlannedCalls, PlannedGraph, PlannedGroup};
use super::sequence::number_by_value;
use crate::cluster::{CallPlanner, ClusterModel, ClusterWorkload, Groups, Job, Start, Work};
use crate::collective::CollectiveChoices;
use crate::collective_kind::Collective;
use crate::report::WorkloadReport;
use crate::workload::{ADDRESS_SPACE, WorkloadInfo};

/// The messages and the buffers of a call take about this many times its size in addresses.
const ADDRESSES_PER_BYTE: u64 = 4;

pub struct ClusterGraph {
    graph: Arc<Graph>,
    classes: Classes,
    choices: CollectiveChoices,
    info: WorkloadInfo,
}

impl ClusterGraph {
    /// Takes a graph whose calls are in order.
    pub(super) fn new(graph: Graph, config: &CollectiveConfig, network: &Network, info: WorkloadInfo) -> Self {
        let rank_places = number_by_value((0..graph.rank_count()).map(|rank| network.health_of(rank)));
        let classes = Classes::of_like_places(&graph, &rank_places, &group_places(&graph, config, network));
        let examples = classes.groups.iter().map(|class| &graph.groups[class.example as usize]);
        let largest_call = examples.flat_map(|group| group.calls.distinct()).map(|call| call.size).max().unwrap_or(0);
        let info = WorkloadInfo {
            operation_size: Bytes(256),
            extent: (ADDRESSES_PER_BYTE * largest_call).min(ADDRESS_SPACE),
            engines: vec![config.choices.engine],
            plans: Some(Vec::new()),
            ..info
        };
        Self { graph: Arc::new(graph), classes, choices: config.choices.clone(), info }
    }
}

/// Warns if the size of a pod cuts through groups that would otherwise stay within one.
pub(super) fn warn_of_cut_groups(graph: &Graph, network: &Network, resolver: &mut Resolver) {
    for group in graph.groups.iter().filter(|group| !group.is_for_messages() && group.calls.len() > 0) {
        let [first, second, ..] = group.members[..] else { continue };
        let members = group.members.len() as u32;
        let span = members.saturating_mul(second - first);
        let is_cut = group.members.iter().any(|&rank| network.pod_of(rank) != network.pod_of(first));
        if is_cut && span < network.pod_size && !network.pod_size.is_multiple_of(span) {
            return resolver.warn(format!(
                "some groups of {members} ranks lie in two pods, and so cross the network, because a pod of {} is no \
                 multiple of {span}; with `pod.accelerators = {}` each stays within a pod",
                network.pod_size,
                network.pod_size / span * span
            ));
        }
    }
}

/// Gives each group a number, such that groups with the same number are divided alike among pods, are linked alike
/// within them, and have the same expert kernel.
fn group_places(graph: &Graph, config: &CollectiveConfig, network: &Network) -> Vec<u32> {
    let mut geometries = BTreeMap::new();
    let mut geometry_of_members = BTreeMap::new();
    number_by_value(graph.groups.iter().map(|group| {
        let mut in_pods = Vec::new();
        for in_pod in network.by_pod(&group.members) {
            in_pods.push(Vec::from_iter(in_pod.iter().map(|rank| (rank % network.pod_size) as EndpointId)));
        }
        let is_on_rails = in_pods.windows(2).all(|pair| pair[0] == pair[1]);
        let mut numbers = Vec::new();
        for members in in_pods {
            numbers.push(*geometry_of_members.entry(members).or_insert_with_key(|members| {
                let next_number = geometries.len();
                *geometries.entry(config.geometry(members)).or_insert(next_number)
            }));
        }
        (is_on_rails, numbers, &group.expert_kernel)
    }))
}

/// Returns the bytes that a call among so many members delivers, if no member gets anything twice.
fn payload(CallSpec { collective, size }: CallSpec, members: usize) -> f64 {
    let copies = match collective {
        Collective::Barrier => 0.0,
        Collective::Broadcast | Collective::Reduce | Collective::Send => (members - 1) as f64,
        Collective::Gather | Collective::Scatter => collective.bus_factor(members),
        _ => members as f64 * collective.bus_factor(members),
    };
    copies * size as f64
}

impl ClusterWorkload for ClusterGraph {
    fn info(&self) -> WorkloadInfo {
        self.info.clone()
    }

    fn job<'a>(&'a self, model: &mut ClusterModel) -> Result<Box<dyn Job + 'a>, Diagnostic> {
        let Self { graph, classes, .. } = self;
        let class_of_group = Vec::from_iter(graph.groups.iter().map(|group| classes.of_group(group)));
        let mut members_by_class: Vec<Vec<Arc<[Rank]>>> = vec![Vec::new(); classes.groups.len()];
        for (group, class) in graph.groups.iter().zip(&class_of_group) {
            if let Some(class) = class {
                members_by_class[*class as usize].push(Arc::clone(&group.members));
            }
        }

        let mut calls_by_class = Vec::new();
        let mut work_by_class = Vec::new();
        for (class, members) in classes.groups.iter().zip(members_by_class) {
            let example = &graph.groups[class.example as usize];
            let ranks = class.weight * example.members.len() as u32;
            let mut groups = Groups::new(members, model.links.network);
            let mut planned_work = Vec::new();
            let calls = PlannedCalls::of(example, |call, uneven_inputs| {
                let mut planner = CallPlanner { model, choices: &self.choices };
                let plan = match example.kernel_of(call).filter(|_| uneven_inputs.is_none()) {
                    Some(kernel) => planner.plan_exchange(&mut groups, call, &kernel)?,
                    None => planner.plan_call(&mut groups, call, uneven_inputs)?,
                };
                let payload = (f64::from(class.weight) * payload(call, example.members.len())).round() as u64;
                planned_work.push(Work {
                    stages: plan.stages.into(),
                    ranks,
                    phase: 0,
                    operations: ranks.into(),
                    payload,
                });
                Ok(PlannedCall { method: Some(plan.method), ..PlannedCall::idle(call) })
            })?;
            let mut planned_work = planned_work.into_iter();
            work_by_class
                .push(Vec::from_iter(calls.kinds.iter().map(|call| call.method.and_then(|_| planned_work.next()))));
            calls_by_class.push(Arc::new(calls));
        }

        let mut groups = Vec::new();
        for (group, class) in graph.groups.iter().zip(class_of_group) {
            let calls = match class {
                Some(class) => Arc::clone(&calls_by_class[class as usize]),
                None => Arc::new(PlannedCalls::of(group, |call, _| Ok(PlannedCall::idle(call)))?),
            };
            groups.push(PlannedGroup { orders: Vec::new(), calls, base_address: 0 });
        }
        let engine = self.choices.engine;
        let planned =
            PlannedGraph { graph: Arc::clone(graph), groups, address_maps: Vec::new(), engine, has_values: false };
        let layout = RunLayout { planned: Arc::new(planned), classes: classes.clone(), is_cluster: true };
        Ok(Box::new(GraphJob {
            ranks: DryRun::new(graph, classes, None, true),
            analysis: Analysis::new(&layout),
            layout,
            work_by_class,
        }))
    }
}

struct GraphJob<'a> {
    ranks: DryRun<'a>,
    layout: RunLayout,
    analysis: Analysis,
    /// The work of each kind of call of each class of groups. A call that moves nothing has none, and never starts.
    work_by_class: Vec<Vec<Option<Work>>>,
}

impl Job for GraphJob<'_> {
    fn senders(&self) -> u32 {
        self.layout.planned.graph.rank_count()
    }

    fn next_deadline(&self) -> Time {
        self.ranks.next_event()
    }

    fn poll(&mut self, now: Time) -> Vec<Start> {
        let Self { ranks, layout, analysis, work_by_class } = self;
        ranks.run_until(now, |_, _| {});
        let mut starts = Vec::new();
        for happening in ranks.happenings.drain(..) {
            match happening {
                Happening::Timed(node, span) => {
                    analysis.on_timed_node(layout, node, layout.program(node.rank_class).task(node.node), span);
                }
                Happening::Arrived(place, position, at) => analysis.on_arrival(layout, place, position, at),
                Happening::Left(node, place, position, at) => {
                    analysis.on_call_finished(layout, node, place, position, at)
                }
                Happening::Started(ClassCall { group_class, position }) => {
                    let work = &work_by_class[group_class as usize][layout.calls(group_class).kind(position)];
                    let work = work.clone().expect("a call that starts moves something");
                    starts.push(Start { work, label: u64::from(group_class) << 32 | u64::from(position), at: now });
                }
            }
        }
        starts
    }

    fn on_finished(&mut self, now: Time, label: u64) {
        self.ranks.end_call(ClassCall { group_class: (label >> 32) as u32, position: label as u32 }, now);
    }

    fn share_done(&self) -> f64 {
        let calls = (0..self.work_by_class.len() as u32).map(|class| self.layout.calls(class).offsets.len());
        let finished = self.analysis.groups.iter().flat_map(|group| &group.times).map(|times| times.count);
        finished.sum::<u64>() as f64 / calls.sum::<usize>().max(1) as f64
    }

    fn report(&mut self) -> Result<WorkloadReport, Diagnostic> {
        for class in 0..self.layout.classes.ranks.len() as u32 {
            self.analysis
                .on_rank_finished(class, RankOutcome { end: self.ranks.end_of(class), ..RankOutcome::default() });
        }
        Ok(self.analysis.report(&self.layout).expect("every rank has finished"))
    }
}
