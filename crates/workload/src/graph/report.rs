//! Where the time of a graph went.

use std::collections::BTreeMap;
use std::sync::Arc;

use serde::Serialize;

use super::Task;
use super::dry_run::{CallShape, DryRun};
use super::rank::Record;
use super::replay::Shared;
use crate::collective::{Collective, Plan, Site};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

#[derive(Clone, Debug, Default)]
pub struct Report {
    /// In the order of collective, ranks and size.
    pub collectives: Vec<CollectiveFigures>,
    /// If there was any compute.
    pub breakdown: Option<Breakdown>,
    /// If any edges of the graph are guesses, its time without them.
    pub fully_overlapped: Option<Picos>,
    /// At `wire`, the elements of results that were found right.
    pub checked: u64,
    pub problems: Vec<String>,
    /// Of the lowest ranks, as far as `MAX_ACTIVITIES` allows; and how many there were in all.
    pub activities: Vec<Activity>,
    pub all_activities: usize,
}

const MAX_ACTIVITIES: usize = 20_000;

/// What a rank did for a time: a collective with its size, or else compute.
#[derive(Clone, Copy, Debug)]
pub struct Activity {
    pub rank: EndpointId,
    pub call: Option<(Collective, u64)>,
    pub span: (Time, Time),
}

/// All the calls of one collective, size and number of ranks.
#[derive(Clone, Debug, Serialize)]
pub struct CollectiveFigures {
    pub collective: Collective,
    pub ranks: u32,
    pub size_bytes: u64,
    pub algorithm: &'static str,
    pub framing: &'static str,
    pub slices: u32,
    pub count: u64,
    /// From when the last member starts a call until the last ends it.
    pub time_ns: Spread,
    pub algbw_gbytes_per_s: f64,
    pub busbw_gbytes_per_s: f64,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Spread {
    pub min: f64,
    pub mean: f64,
    pub max: f64,
}

/// Means over the ranks, in nanoseconds. All but `overlap` add up to the time at which the last rank ends.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct Breakdown {
    pub compute: f64,
    /// Communication with no compute beside it, and with some.
    pub exposed_communication: f64,
    pub overlap: f64,
    /// For other ranks, as in a pipeline's bubble.
    pub waiting: f64,
}

/// The time that some of `spans` cover.
fn covered(spans: &mut [(Time, Time)]) -> f64 {
    spans.sort_unstable();
    let add = |(sum, reached): (Picos, Time), &(start, end): &(Time, Time)| {
        (sum + (end.max(reached) - start.max(reached)), end.max(reached))
    };
    spans.iter().fold((Picos(0), Time::ZERO), add).0.as_nanos()
}

/// What the calls that are reported together have in common.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct CallKind {
    collective: Collective,
    ranks: u32,
    size_bytes: u64,
    algorithm: &'static str,
}

/// When the graph would end without its guessed edges, if it has any. Each call takes as long as `lengths` says that
/// it took in the run.
fn time_without_guesses(shared: &Shared, lengths: &[Picos]) -> Option<Time> {
    if shared.ranks.iter().all(|program| program.guessed_edges.is_empty()) {
        return None;
    }
    let mut shapes = vec![CallShape::default(); shared.sites.len()];
    for (call, site) in (0..).zip(&shared.sites) {
        if let Some(Site { plan, members, .. }) = site {
            shapes[call as usize] = CallShape {
                members: members.len() as u16,
                is_send: plan.layout.collective == Collective::Send,
                time: lengths[shared.whole_of(call) as usize],
            };
        }
    }
    Some(DryRun::new(&shared.ranks, &shapes, false).run(|_, _| {}))
}

pub(super) fn of(shared: &Shared, records: &BTreeMap<EndpointId, Record>, has_compute: bool) -> Report {
    let nodes = |rank: EndpointId| {
        shared.ranks[usize::from(rank)].tasks.iter().copied().zip(records[&rank].times.iter().copied())
    };
    let is_send = |call: u32| {
        shared.sites[call as usize].as_ref().is_some_and(|site| site.plan.layout.collective == Collective::Send)
    };
    let (mut starts, mut last) = (vec![Time::ZERO; shared.sites.len()], Time::ZERO);
    for (task, (start, end)) in records.keys().flat_map(|&rank| nodes(rank)) {
        last = last.max(end);
        if let Task::Call(call, _) = task {
            let latest = &mut starts[shared.whole_of(call) as usize];
            *latest = start.max(*latest);
        }
    }
    // A member waits until the last has come, unless it sends without waiting for that.
    let busy_in = |call: u32, member: u16, (start, end): (Time, Time)| match starts[call as usize] {
        last if last > end || member == 0 && is_send(call) => (start, end),
        last => (last, end),
    };

    let (mut breakdown, mut lengths) = (Breakdown::default(), vec![Picos(0); starts.len()]);
    for &rank in records.keys() {
        let (mut compute, mut communication) = (Vec::new(), Vec::new());
        for (task, span) in nodes(rank) {
            match task {
                Task::Call(call, member) => {
                    let call = shared.whole_of(call);
                    let (start, end) = busy_in(call, member, span);
                    lengths[call as usize] = lengths[call as usize].max(end - start);
                    communication.push((start, end));
                }
                Task::Delay(_) => communication.push(span),
                Task::Compute(_) | Task::Host(_) => compute.push(span),
            }
        }
        let (computing, communicating) = (covered(&mut compute), covered(&mut communication));
        let (busy, share) = (covered(&mut [compute, communication].concat()), 1.0 / records.len() as f64);
        breakdown.compute += share * computing;
        breakdown.exposed_communication += share * (busy - computing);
        breakdown.overlap += share * (computing + communicating - busy).max(0.0);
        breakdown.waiting += share * (last.since_start().as_nanos() - busy);
    }

    let mut times = BTreeMap::new();
    for ((call, site), length) in (0..).zip(&shared.sites).zip(&lengths) {
        if let (Some(Site { plan, .. }), Some((collective, size))) = (site, shared.reported_as(call)) {
            let kind = CallKind { collective, ranks: plan.layout.members, size_bytes: size, algorithm: plan.algorithm };
            times.entry(kind).or_insert_with(|| (plan, Vec::new())).1.push(length.as_nanos());
        }
    }
    let figures = |(kind, (plan, times)): (CallKind, (&Arc<Plan>, Vec<f64>))| {
        let CallKind { collective, ranks, size_bytes, algorithm } = kind;
        let mean = times.iter().sum::<f64>() / times.len() as f64;
        let algbw_gbytes_per_s = if mean > 0.0 { size_bytes as f64 / mean } else { 0.0 };
        let [min, max] = [f64::min, f64::max].map(|extreme| times.iter().copied().fold(times[0], extreme));
        CollectiveFigures {
            collective,
            ranks,
            size_bytes,
            algorithm,
            framing: plan.framing.name(),
            slices: plan.slices,
            count: times.len() as u64,
            time_ns: Spread { min, mean, max },
            algbw_gbytes_per_s,
            busbw_gbytes_per_s: algbw_gbytes_per_s * collective.bus_factor(ranks as usize),
        }
    };
    let wrong = |(rank, record): (&EndpointId, &Record)| {
        record
            .wrong
            .map(|(node, element)| format!("rank {rank}, node {node}: element {element} of the result is wrong"))
    };
    let activity = |rank, (task, span)| match task {
        Task::Call(call, _) => Some(Activity { rank, call: Some(shared.reported_as(call)?), span }),
        Task::Compute(_) | Task::Host(_) => Some(Activity { rank, call: None, span }),
        Task::Delay(_) => None,
    };
    let activities = || records.keys().flat_map(|&rank| nodes(rank).filter_map(move |node| activity(rank, node)));
    Report {
        activities: activities().take(MAX_ACTIVITIES).collect(),
        all_activities: activities().count(),
        collectives: times.into_iter().map(figures).collect(),
        breakdown: has_compute.then_some(breakdown),
        fully_overlapped: time_without_guesses(shared, &lengths).map(|time| time.min(last).since_start()),
        checked: records.values().map(|record| record.checked).sum(),
        problems: records.iter().filter_map(wrong).take(8).collect(),
    }
}
