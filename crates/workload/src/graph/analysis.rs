//! Works out where the time of a run goes, while it runs. What it keeps does not grow with the length of the run.

use std::collections::BTreeMap;

use flitwise_base::units::{Picos, Time};

use super::classes::Place;
use super::coverage::{Coverage, Span, Work};
use super::dry_run::ClassNode;
use super::layout::RunLayout;
use super::nodes::Task;

/// A rank's spans are settled once there are at least this many.
const MIN_SPANS_TO_SETTLE: usize = 32;

/// What the drivers of one run have measured. Each class of ranks and each class of groups has one record.
///
/// The drivers call the `on_*` methods. Each driver's calls come in the order of time, but those of different drivers
/// need not, and the records do not depend on that order.
pub struct Analysis {
    pub ranks: Vec<RankRecord>,
    pub groups: Vec<GroupRecord>,
}

#[derive(Default)]
pub struct RankRecord {
    pub coverage: Coverage,
    /// The number of unsettled spans at which `coverage` is next settled.
    spans_to_settle: usize,
    /// The times of the rank's first nodes, as far as the timeline shows them.
    pub spans: Vec<Span>,
    /// This is present once the rank has finished.
    pub outcome: Option<RankOutcome>,
}

#[derive(Clone, Copy, Default)]
pub struct RankOutcome {
    /// The time at which the latest node finished.
    pub end: Time,
    /// The number of elements of results that were checked and found right.
    pub checked_elements: u64,
    pub first_wrong_result: Option<WrongResult>,
}

#[derive(Clone, Copy)]
pub struct WrongResult {
    pub node: u32,
    pub element: u64,
}

pub struct GroupRecord {
    /// The calls that some member has reached and not all have finished, keyed by their positions.
    open_calls: BTreeMap<u32, OpenCall>,
    /// The times of the calls of each kind.
    pub times: Vec<CallTimes>,
    /// The time of the call at each position. It is kept only if the graph has guessed edges.
    pub time_at: Vec<Picos>,
}

struct OpenCall {
    /// The span of each member's node. Each of its ends is `Time::NEVER` until it is known.
    spans: Vec<Span>,
    unfinished_members: usize,
}

/// A summary of the times of some calls.
#[derive(Clone, Copy)]
pub struct CallTimes {
    pub count: u64,
    pub total_picos: u128,
    pub min: Picos,
    pub max: Picos,
}

impl CallTimes {
    pub const NONE: Self = Self { count: 0, total_picos: 0, min: Picos(u64::MAX), max: Picos(0) };

    /// Adds the calls of `other`, each `weight` times.
    pub fn merge(&mut self, other: Self, weight: u32) {
        self.count += other.count * u64::from(weight);
        self.total_picos += other.total_picos * u128::from(weight);
        self.min = self.min.min(other.min);
        self.max = self.max.max(other.max);
    }
}

impl Analysis {
    pub fn new(layout: &RunLayout) -> Self {
        let mut ranks = Vec::new();
        for nodes in layout.nodes_in_timeline() {
            ranks.push(RankRecord { spans: vec![Span::default(); nodes], ..RankRecord::default() });
        }
        let has_guesses = layout.has_guesses();
        let mut groups = Vec::new();
        for group_class in 0..layout.classes.groups.len() as u32 {
            let calls = layout.calls(group_class);
            groups.push(GroupRecord {
                open_calls: BTreeMap::new(),
                times: vec![CallTimes::NONE; calls.kinds.len()],
                time_at: if has_guesses { vec![Picos(0); calls.offsets.len()] } else { Vec::new() },
            });
        }
        Self { ranks, groups }
    }

    /// Records a node that has just started, and whose time is known beforehand.
    pub fn on_timed_node(&mut self, layout: &RunLayout, node: ClassNode, task: Task, span: Span) {
        let work = if task.is_compute() { Work::Compute } else { Work::Communication };
        self.ranks[node.rank_class as usize].coverage.add(span, work);
        self.record_span(layout, node, span, span.start);
    }

    /// Records that a member has reached the call at `position`.
    pub fn on_arrival(&mut self, layout: &RunLayout, place: Place, position: u32, now: Time) {
        let members = layout.classes.groups[place.group_class as usize].members.len();
        let open_calls = &mut self.groups[place.group_class as usize].open_calls;
        let call = open_calls.entry(position).or_insert_with(|| OpenCall {
            spans: vec![Span { start: Time::NEVER, end: Time::NEVER }; members],
            unfinished_members: members,
        });
        call.spans[place.member as usize].start = now;
    }

    /// Records that a member's `node` has finished the call at `position`.
    pub fn on_call_finished(&mut self, layout: &RunLayout, node: ClassNode, place: Place, position: u32, now: Time) {
        let open_calls = &mut self.groups[place.group_class as usize].open_calls;
        let call = open_calls.get_mut(&position).expect("a member reaches a call before it finishes it");
        let span = &mut call.spans[place.member as usize];
        span.end = now;
        let span = *span;
        call.unfinished_members -= 1;
        if call.unfinished_members == 0
            && let Some(call) = open_calls.remove(&position)
        {
            self.close_call(layout, place.group_class, position, &call.spans);
        }
        self.record_span(layout, node, span, now);
    }

    pub fn on_rank_finished(&mut self, rank_class: u32, outcome: RankOutcome) {
        self.ranks[rank_class as usize].outcome = Some(outcome);
    }

    /// Accounts for a call that all its members have finished.
    ///
    /// Until the last member arrives, a member only waits, unless it is a sender or it finishes without that member.
    /// The time of the call is the longest that any of its members communicated.
    fn close_call(&mut self, layout: &RunLayout, group_class: u32, position: u32, spans: &[Span]) {
        let last_arrival = spans.iter().map(|span| span.start).max().unwrap_or_default();
        let mut time = Picos(0);
        for (member, &span) in layout.classes.groups[group_class as usize].members.iter().zip(spans) {
            let start = if member.is_sender || last_arrival > span.end { span.start } else { last_arrival };
            self.ranks[member.rank_class as usize].coverage.add(Span { start, ..span }, Work::Communication);
            time = time.max(span.end - start);
        }
        let group = &mut self.groups[group_class as usize];
        let times = CallTimes { count: 1, total_picos: time.0.into(), min: time, max: time };
        group.times[layout.calls(group_class).kind(position)].merge(times, 1);
        if let Some(recorded) = group.time_at.get_mut(position as usize) {
            *recorded = time;
        }
    }

    /// Keeps a node's span if the timeline shows it, and settles the rank's coverage if that is due.
    fn record_span(&mut self, layout: &RunLayout, ClassNode { rank_class, node }: ClassNode, span: Span, now: Time) {
        let rank = &mut self.ranks[rank_class as usize];
        if let Some(recorded) = rank.spans.get_mut(node as usize) {
            *recorded = span;
        }
        if rank.coverage.unsettled_spans() < rank.spans_to_settle {
            return;
        }
        // The spans that are still to come start now, or within a call that is open.
        let places = &layout.classes.ranks[rank_class as usize].places;
        let mut limit = now;
        for place in places {
            for call in self.groups[place.group_class as usize].open_calls.values() {
                limit = limit.min(call.spans[place.member as usize].start);
            }
        }
        rank.coverage.settle(limit);
        rank.spans_to_settle = 2 * rank.coverage.unsettled_spans() + places.len().max(MIN_SPANS_TO_SETTLE);
    }
}
