//! Works out from the ranks' records where the time of a run went.

use std::collections::BTreeMap;

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

use super::builder::SENDER;
use super::dry_run::{CallShape, DryRun};
use super::nodes::Task;
use super::planned::{PlannedGraph, RankRecord, Span, WrongResult};
use crate::collective::{CollectivePlan, PlacedCollective};
use crate::collective_kind::Collective;
use crate::report::{Activity, Breakdown, CollectiveFigures, ReportedCall, TimeSpread, WorkloadReport};

/// The most activities that a timeline shows.
const MAX_ACTIVITIES: usize = 20_000;
/// The most ranks whose wrong results a report lists.
const MAX_PROBLEMS: usize = 8;

/// Returns the report of a run in which every rank has finished. `records` has the record of each rank.
pub fn report(graph: &PlannedGraph, records: Vec<RankRecord>) -> WorkloadReport {
    let analysis = Analysis::new(graph, records);
    let call_times = analysis.call_times();
    let has_compute = graph.ranks.iter().flat_map(|rank| &rank.tasks).any(|task| task.is_compute());
    WorkloadReport {
        activities: analysis.activities().take(MAX_ACTIVITIES).collect(),
        all_activities: analysis.activities().count(),
        collectives: analysis.collective_figures(&call_times),
        breakdown: has_compute.then(|| analysis.breakdown()),
        fully_overlapped: analysis.time_without_guesses(&call_times),
        checked: analysis.records.iter().map(|record| record.checked_elements).sum(),
        problems: analysis.wrong_results().take(MAX_PROBLEMS).collect(),
    }
}

struct Analysis<'a> {
    graph: &'a PlannedGraph,
    records: Vec<RankRecord>,
    /// The time at which the last member reached each call.
    last_arrivals: Vec<Time>,
    /// The time at which the last rank finished.
    end: Time,
}

/// A node, with the times that it had in the run.
struct TimedNode {
    rank: EndpointId,
    task: Task,
    span: Span,
}

/// Calls that agree in all of this are reported together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FiguresKey {
    collective: Collective,
    ranks: u32,
    size_bytes: u64,
    algorithm: &'static str,
}

/// The calls that are reported together.
struct LikeCalls<'a> {
    /// The plan of the first of them.
    plan: &'a CollectivePlan,
    times_ns: Vec<f64>,
}

impl<'a> Analysis<'a> {
    fn new(graph: &'a PlannedGraph, records: Vec<RankRecord>) -> Self {
        let mut last_arrivals = vec![Time::ZERO; graph.calls.len()];
        let mut end = Time::ZERO;
        for (rank_graph, record) in graph.ranks.iter().zip(&records) {
            for (task, span) in rank_graph.tasks.iter().zip(&record.spans) {
                end = end.max(span.end);
                if let Task::Call { call, .. } = *task {
                    let last_arrival = &mut last_arrivals[graph.representative(call) as usize];
                    *last_arrival = span.start.max(*last_arrival);
                }
            }
        }
        Self { graph, records, last_arrivals, end }
    }

    fn nodes_of(&self, rank: EndpointId) -> impl Iterator<Item = TimedNode> {
        let tasks = &self.graph.ranks[usize::from(rank)].tasks;
        let spans = &self.records[usize::from(rank)].spans;
        tasks.iter().zip(spans).map(move |(&task, &span)| TimedNode { rank, task, span })
    }

    fn all_nodes(&self) -> impl Iterator<Item = TimedNode> {
        (0..self.records.len() as EndpointId).flat_map(|rank| self.nodes_of(rank))
    }

    /// Returns the part of a member's `span` in a call that counts as communication. Until the last member arrives, a
    /// member only waits, unless it is a sender or it finishes without that member.
    fn communication_span(&self, call: u32, member: u16, span: Span) -> Span {
        let call = self.graph.representative(call);
        let last_arrival = self.last_arrivals[call as usize];
        let is_sender = member == SENDER && self.graph.is_send(call);
        if is_sender || last_arrival > span.end { span } else { Span { start: last_arrival, end: span.end } }
    }

    /// Returns the time of each call, which is the longest that any of its members communicated.
    fn call_times(&self) -> Vec<Picos> {
        let mut times = vec![Picos(0); self.graph.calls.len()];
        for node in self.all_nodes() {
            if let Task::Call { call, member } = node.task {
                let span = self.communication_span(call, member, node.span);
                let time = &mut times[self.graph.representative(call) as usize];
                *time = Picos::max(*time, span.end - span.start);
            }
        }
        times
    }

    fn breakdown(&self) -> Breakdown {
        let mut breakdown = Breakdown::default();
        let weight = 1.0 / self.records.len() as f64;
        for rank in 0..self.records.len() as EndpointId {
            let mut compute = Vec::new();
            let mut communication = Vec::new();
            for TimedNode { task, span, .. } in self.nodes_of(rank) {
                match task {
                    Task::Call { call, member } => communication.push(self.communication_span(call, member, span)),
                    Task::Delay(_) => communication.push(span),
                    Task::Compute(_) | Task::Host(_) => compute.push(span),
                }
            }
            let computing = covered_nanos(&mut compute);
            let communicating = covered_nanos(&mut communication);
            let busy = covered_nanos(&mut [compute, communication].concat());
            breakdown.compute += weight * computing;
            breakdown.exposed_communication += weight * (busy - computing);
            breakdown.overlap += weight * (computing + communicating - busy).max(0.0);
            breakdown.waiting += weight * (self.end.since_start().as_nanos() - busy);
        }
        breakdown
    }

    fn collective_figures(&self, call_times: &[Picos]) -> Vec<CollectiveFigures> {
        let mut groups = BTreeMap::new();
        for (call, placed) in (0..).zip(&self.graph.calls) {
            let Some(PlacedCollective { plan, .. }) = placed else { continue };
            let Some(ReportedCall { collective, size_bytes }) = self.graph.reported_as(call) else { continue };
            let key = FiguresKey { collective, ranks: plan.shape.members, size_bytes, algorithm: plan.source.name() };
            let like_calls = groups.entry(key).or_insert_with(|| LikeCalls { plan, times_ns: Vec::new() });
            like_calls.times_ns.push(call_times[call as usize].as_nanos());
        }
        groups.into_iter().map(|(key, like_calls)| figures(key, like_calls)).collect()
    }

    /// Returns how long the graph would take without its guessed edges, if it has any. Each call takes as long as it
    /// did in the run.
    fn time_without_guesses(&self, call_times: &[Picos]) -> Option<Picos> {
        let graph = self.graph;
        if graph.ranks.iter().all(|rank| rank.guessed_edges.is_empty()) {
            return None;
        }
        let mut shapes = vec![CallShape::default(); graph.calls.len()];
        for (call, placed) in (0..).zip(&graph.calls) {
            if let Some(placed) = placed {
                shapes[call as usize] = CallShape {
                    members: placed.members.len() as u16,
                    is_send: graph.is_send(call),
                    time: call_times[graph.representative(call) as usize],
                };
            }
        }
        let end = DryRun::new(&graph.ranks, &shapes, false).run(|_, _| {});
        Some(end.min(self.end).since_start())
    }

    fn activities(&self) -> impl Iterator<Item = Activity> {
        self.all_nodes().filter_map(|TimedNode { rank, task, span }| {
            let call = match task {
                Task::Call { call, .. } => Some(self.graph.reported_as(call)?),
                Task::Compute(_) | Task::Host(_) => None,
                Task::Delay(_) => return None,
            };
            Some(Activity { rank, call, start: span.start, end: span.end })
        })
    }

    fn wrong_results(&self) -> impl Iterator<Item = String> {
        self.records.iter().enumerate().filter_map(|(rank, record)| {
            let WrongResult { node, element } = record.first_wrong_result?;
            Some(format!("rank {rank}, node {node}: element {element} of the result is wrong"))
        })
    }
}

/// Returns the time, in nanoseconds, that at least one of the `spans` covers.
fn covered_nanos(spans: &mut [Span]) -> f64 {
    spans.sort_unstable();
    let mut covered = Picos(0);
    let mut reached = Time::ZERO;
    for span in spans {
        let start = span.start.max(reached);
        reached = span.end.max(reached);
        covered = covered + (reached - start);
    }
    covered.as_nanos()
}

fn figures(key: FiguresKey, LikeCalls { plan, times_ns }: LikeCalls) -> CollectiveFigures {
    let FiguresKey { collective, ranks, size_bytes, algorithm } = key;
    let time_ns = TimeSpread {
        min: times_ns.iter().copied().fold(f64::INFINITY, f64::min),
        mean: times_ns.iter().sum::<f64>() / times_ns.len() as f64,
        max: times_ns.iter().copied().fold(0.0, f64::max),
    };
    let algbw_gbytes_per_s = if time_ns.mean > 0.0 { size_bytes as f64 / time_ns.mean } else { 0.0 };
    CollectiveFigures {
        collective,
        ranks,
        size_bytes,
        algorithm,
        framing: plan.framing.name(),
        slices: plan.slices,
        count: times_ns.len() as u64,
        time_ns,
        algbw_gbytes_per_s,
        busbw_gbytes_per_s: algbw_gbytes_per_s * collective.bus_factor(ranks as usize),
    }
}
