//! Turns the analysis of a finished run into its report, in which each class counts for all that it stands for.

use std::collections::BTreeMap;

use flitwise_base::units::{Picos, Time};

use super::analysis::{Analysis, CallTimes, RankOutcome, WrongResult};
use super::coverage::{Coverage, Span};
use super::dry_run::{ClassCall, ClassNode, DryRun};
use super::layout::RunLayout;
use super::nodes::Task;
use crate::collective_kind::Collective;
use crate::report::{Activity, Breakdown, CallMethod, CollectiveFigures, ReportedCall, TimeSpread, WorkloadReport};

/// The most ranks whose wrong results a report lists.
const MAX_PROBLEMS: usize = 8;

/// Calls that agree in all of this are reported together.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct FiguresKey {
    collective: Collective,
    ranks: u32,
    size_bytes: u64,
    algorithm: &'static str,
}

/// The calls that are reported together.
struct LikeCalls {
    /// The method of the first of them.
    method: CallMethod,
    times: CallTimes,
}

impl Analysis {
    /// Returns the report of the run, or `None` if some rank has not finished.
    pub fn report(&mut self, layout: &RunLayout) -> Option<WorkloadReport> {
        let outcomes: Vec<RankOutcome> = self.ranks.iter().map(|rank| rank.outcome).collect::<Option<_>>()?;
        for rank in &mut self.ranks {
            rank.coverage.settle(Time::NEVER);
        }
        let end = outcomes.iter().map(|outcome| outcome.end).max().unwrap_or_default();
        let class_of_rank = || layout.classes.class_of_rank.iter().map(|&class| class as usize);
        let activity_counts = Vec::from_iter((0..outcomes.len() as u32).map(|class| layout.activities(class).count()));
        let has_compute = (0..outcomes.len() as u32).any(|class| layout.program(class).has_compute());
        let wrong_results = class_of_rank().enumerate().filter_map(|(rank, class)| {
            let WrongResult { node, element } = outcomes[class].first_wrong_result?;
            Some(format!("rank {rank}, node {node}: element {element} of the result is wrong"))
        });
        let breakdown = has_compute.then(|| self.breakdown(layout, end));
        Some(WorkloadReport {
            activities: self.activities(layout).collect(),
            all_activities: class_of_rank().map(|class| activity_counts[class]).sum(),
            collectives: self.collective_figures(layout),
            breakdown,
            split: breakdown.and_then(|breakdown| self.split(layout, breakdown.compute, end)),
            fully_overlapped: layout.has_guesses().then(|| self.end_without_guesses(layout).min(end).since_start()),
            checked: class_of_rank().map(|class| outcomes[class].checked_elements).sum(),
            problems: wrong_results.take(MAX_PROBLEMS).collect(),
        })
    }

    /// `end` is the time at which the last rank finished.
    fn breakdown(&self, layout: &RunLayout, end: Time) -> Breakdown {
        let mut breakdown = Breakdown::default();
        for (class, rank) in layout.classes.ranks.iter().zip(&self.ranks) {
            let weight = f64::from(class.weight) / layout.classes.class_of_rank.len() as f64;
            let Coverage { computing, communicating, busy, .. } = rank.coverage;
            breakdown.compute += weight * computing.as_nanos();
            breakdown.exposed_communication += weight * Picos(busy.0 - computing.0).as_nanos();
            breakdown.overlap += weight * Picos(computing.0 + communicating.0 - busy.0).as_nanos();
            breakdown.waiting += weight * (end.since_start().as_nanos() - busy.as_nanos());
        }
        breakdown
    }

    fn collective_figures(&self, layout: &RunLayout) -> Vec<CollectiveFigures> {
        let mut all_like_calls = BTreeMap::new();
        for ((group_class, class), group) in (0..).zip(&layout.classes.groups).zip(&self.groups) {
            for (call, &times) in layout.calls(group_class).kinds.iter().zip(&group.times) {
                let Some(method) = call.method else { continue };
                let ReportedCall { collective, size_bytes } = call.reported_as;
                let key = FiguresKey { collective, ranks: method.ranks, size_bytes, algorithm: method.algorithm };
                let like_calls = all_like_calls.entry(key).or_insert(LikeCalls { method, times: CallTimes::NONE });
                like_calls.times.merge(times, class.weight);
            }
        }
        all_like_calls.into_iter().map(|(key, like_calls)| figures(key, like_calls)).collect()
    }

    /// Returns when the graph would end without its guessed edges, if each call took as long as it did in the run.
    fn end_without_guesses(&self, layout: &RunLayout) -> Time {
        let time_of_call = |call: ClassCall| self.groups[call.group_class as usize].time_at[call.position as usize];
        DryRun::new(&layout.planned.graph, &layout.classes, Some(&time_of_call), false).run(|_, _| {})
    }

    /// Lists what the ranks in the timeline did, rank by rank.
    fn activities(&self, layout: &RunLayout) -> impl Iterator<Item = Activity> {
        layout.timeline().map(move |(rank, ClassNode { rank_class, node })| {
            let program = layout.program(rank_class);
            let call = match program.task(node) {
                Task::Call { communicator } => {
                    Some(layout.planned.group_of(rank, communicator).calls.at(program.position(node)).reported_as)
                }
                _ => None,
            };
            let Span { start, end } = self.ranks[rank_class as usize].spans[node as usize];
            Activity { rank, call, start, end }
        })
    }
}

fn figures(key: FiguresKey, LikeCalls { method, times }: LikeCalls) -> CollectiveFigures {
    let FiguresKey { collective, ranks, size_bytes, algorithm } = key;
    let mean_picos = times.total_picos as f64 / times.count as f64;
    let time_ns = TimeSpread { min: times.min.as_nanos(), mean: mean_picos / 1e3, max: times.max.as_nanos() };
    let algbw_gbytes_per_s = if time_ns.mean > 0.0 { size_bytes as f64 / time_ns.mean } else { 0.0 };
    CollectiveFigures {
        collective,
        ranks,
        size_bytes,
        algorithm,
        framing: method.framing,
        slices: method.slices,
        count: times.count,
        time_ns,
        algbw_gbytes_per_s,
        busbw_gbytes_per_s: algbw_gbytes_per_s * collective.bus_factor(ranks as usize),
    }
}
