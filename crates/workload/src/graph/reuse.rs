//! Decides, at `flow`, which collectives need not be simulated because a like one has been.
//!
//! A collective whose members start together, and whose links carry nothing else, always takes about the same time. Such
//! calls are *measured*, until two of one kind in a group agree. Later ones are *replayed*: their members only wait for
//! that time. One measurement is not enough, because the first call of a run finds the links in a state of their own.
//!
//! A call is replayed only if it is certain to have its links to itself, so no traffic ever meets a replayed call. The
//! groups whose traffic could meet a group's own are its *rivals*. None of them may have a call under way, and a
//! [`Forecast`] must show that none can start one in time.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::transaction::GroupLinks;
use flitwise_base::units::{Picos, Time};

use super::classes::{Member, Place};
use super::dry_run::ClassNode;
use super::forecast::{Forecast, RankProgress};
use super::layout::RunLayout;

/// Members count as starting or ending a call together if they do so within the call's time divided by this. That
/// bounds the error of a replayed call.
const TOLERANCE_DIVISOR: u64 = 400;

fn tolerance(time: Picos) -> Picos {
    Picos(time.0 / TOLERANCE_DIVISOR)
}

/// What a member that has reached a call must do.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Decision {
    Simulate,
    /// The member issues nothing, and finishes the call at this time.
    Replay {
        end: Time,
    },
    /// The other members may be about to arrive. The member must ask again at this time.
    Hold {
        until: Time,
    },
}

/// The state of reuse in one run.
///
/// A driver reports each node that starts, with [`on_timed_node`](Self::on_timed_node) or
/// [`on_arrival`](Self::on_arrival), and each call that it finishes or message that it receives. The reports of all
/// drivers must come in the order of time, as they do at `flow`.
pub struct Reuse {
    ranks: Vec<RankState>,
    groups: Vec<GroupState>,
    /// The classes of groups whose traffic can meet that of other ranks on links between switches.
    on_shared_links: Vec<u32>,
    /// The payload of the calls that have been replayed, over the whole pod.
    pub replayed_payload: u64,
}

struct RankState {
    first_untouched_node: u32,
    /// The forecast for each communicator.
    forecasts: Vec<Forecast>,
}

#[derive(Default)]
struct GroupState {
    is_for_messages: bool,
    /// Whether the group has a collective more than once.
    repeats: bool,
    uses_shared_links: bool,
    /// The other classes of groups that have a rank in common with this one.
    overlapping: Vec<u32>,
    /// What is known of the time of each kind of call.
    times: Vec<Measurement>,
    /// The number of calls that have started, and of those that are over.
    started_calls: u64,
    ended_calls: u64,
    /// The collectives that are under way, keyed by their positions.
    open_calls: BTreeMap<u32, OpenCall>,
}

#[derive(Clone, Copy)]
enum Measurement {
    None,
    Unconfirmed(Picos),
    /// The latest two measurements agreed.
    Confirmed(Picos),
}

impl Measurement {
    fn add(&mut self, time: Picos) {
        *self = match *self {
            Self::Unconfirmed(earlier) if earlier.0.abs_diff(time.0) <= tolerance(time).0 => Self::Confirmed(time),
            Self::None | Self::Unconfirmed(_) => Self::Unconfirmed(time),
            confirmed @ Self::Confirmed(_) => confirmed,
        };
    }
}

struct OpenCall {
    decision: Decision,
    arrivals: Progress,
    ends: Progress,
    /// If the call is being measured, this is the number of calls that the group's rivals had started before it.
    earlier_rival_calls: Option<u64>,
}

/// The members that have passed some point of a call.
#[derive(Clone, Copy, Default)]
struct Progress {
    count: usize,
    first: Time,
    last: Time,
}

impl Progress {
    fn add(&mut self, now: Time) {
        if self.count == 0 {
            self.first = now;
        }
        self.count += 1;
        self.last = now;
    }

    fn spread(self) -> Picos {
        self.last - self.first
    }
}

impl Reuse {
    /// Returns `None` if no group has a collective more than once.
    pub fn new(layout: &RunLayout, links: &dyn GroupLinks) -> Option<Self> {
        let mut groups =
            Vec::from_iter((0..layout.classes.groups.len() as u32).map(|class| group_state(layout, class)));
        if !groups.iter().any(|group| group.repeats) {
            return None;
        }
        let mut on_shared_links = Vec::new();
        // A single class has no rivals, wherever its traffic goes.
        if groups.len() > 1 {
            for ((group_class, class), state) in (0..).zip(&layout.classes.groups).zip(&mut groups) {
                let members = layout.planned.groups[class.example as usize].orders.first();
                state.uses_shared_links = members.is_some_and(|members| links.crosses_trunk(members));
                if state.uses_shared_links {
                    on_shared_links.push(group_class);
                }
            }
        }
        let mut ranks = Vec::new();
        for rank_class in 0..layout.classes.ranks.len() as u32 {
            let forecasts = Forecast::for_each_communicator(layout.program(rank_class));
            ranks.push(RankState { first_untouched_node: 0, forecasts });
        }
        Some(Self { ranks, groups, on_shared_links, replayed_payload: 0 })
    }

    /// Notes that a node of compute, or a delay, has started.
    #[inline]
    pub fn on_timed_node(&mut self, ClassNode { rank_class, node }: ClassNode) {
        let first_untouched_node = &mut self.ranks[rank_class as usize].first_untouched_node;
        *first_untouched_node = (node + 1).max(*first_untouched_node);
    }

    /// Notes that a member's `node` has reached the call at `position`, and decides what the member does.
    pub fn on_arrival(
        &mut self,
        layout: &RunLayout,
        node: ClassNode,
        place: Place,
        position: u32,
        now: Time,
    ) -> Decision {
        let group_class = place.group_class;
        let class = &layout.classes.groups[group_class as usize];
        let member = class.members[place.member as usize];
        self.on_timed_node(node);
        self.ranks[member.rank_class as usize].forecasts[member.communicator as usize].on_arrival();

        let group = &mut self.groups[group_class as usize];
        if group.is_for_messages {
            group.started_calls += u64::from(member.is_sender);
            return Decision::Simulate;
        }
        if !group.open_calls.contains_key(&position) {
            group.started_calls += 1;
            let call = self.open_call(layout, group_class, position, now);
            self.groups[group_class as usize].open_calls.insert(position, call);
        }

        let group = &mut self.groups[group_class as usize];
        let call = group.open_calls.get_mut(&position).expect("the call has just been opened");
        call.arrivals.add(now);
        let calls = layout.calls(group_class);
        if call.arrivals.count == class.members.len()
            && let Decision::Hold { .. } = call.decision
            && let Measurement::Confirmed(time) = group.times[calls.kind(position)]
        {
            call.decision = Decision::Replay { end: now + time };
            let payload = calls.at(position).totals.issued.saturating_mul(class.weight.into());
            self.replayed_payload = self.replayed_payload.saturating_add(payload);
        }
        call.decision
    }

    /// Decides for a member whose [`Decision::Hold`] has run out. If some member is still missing, all simulate.
    pub fn on_hold_over(&mut self, group_class: u32, position: u32) -> Decision {
        let open_calls = &mut self.groups[group_class as usize].open_calls;
        let call = open_calls.get_mut(&position).expect("a call is open until all its members have finished it");
        if let Decision::Hold { .. } = call.decision {
            call.decision = Decision::Simulate;
        }
        call.decision
    }

    /// Notes that all of a message has reached its receiver, which need not have reached its node yet.
    pub fn on_message_received(&mut self, group_class: u32) {
        self.groups[group_class as usize].ended_calls += 1;
    }

    /// Notes that a member has finished a call, and keeps the call's time if it was a sound measurement.
    pub fn on_call_finished(&mut self, layout: &RunLayout, group_class: u32, position: u32, now: Time) {
        let group = &mut self.groups[group_class as usize];
        let Some(call) = group.open_calls.get_mut(&position) else { return };
        call.ends.add(now);
        if call.ends.count < layout.classes.groups[group_class as usize].members.len() {
            return;
        }
        let OpenCall { arrivals, ends, earlier_rival_calls, .. } = *call;
        group.open_calls.remove(&position);
        group.ended_calls += 1;

        let time = ends.last - arrivals.last;
        let were_together = arrivals.spread().max(ends.spread()) <= tolerance(time);
        if were_together && earlier_rival_calls.is_some_and(|calls| calls == self.started_rival_calls(group_class)) {
            self.groups[group_class as usize].times[layout.calls(group_class).kind(position)].add(time);
        }
    }

    /// Decides whether a collective that its first member has just reached is measured, may be replayed, or neither.
    fn open_call(&mut self, layout: &RunLayout, group_class: u32, position: u32, now: Time) -> OpenCall {
        let mut call = OpenCall {
            decision: Decision::Simulate,
            arrivals: Progress::default(),
            ends: Progress::default(),
            earlier_rival_calls: None,
        };
        let group = &self.groups[group_class as usize];
        let is_idle = |rival: u32| {
            let rival = &self.groups[rival as usize];
            rival.started_calls == rival.ended_calls
        };
        // The last call is simulated, since a run ends only when its last writes have been answered.
        let calls = layout.calls(group_class);
        let is_last = calls.offsets[position as usize] + calls.at(position).extent == calls.extent;
        if !group.repeats || is_last || !rivals(&self.groups, &self.on_shared_links, group_class).all(is_idle) {
            return call;
        }
        if let Measurement::Confirmed(time) = group.times[calls.kind(position)] {
            if self.will_rivals_stay_idle(layout, group_class, position, time + tolerance(time)) {
                call.decision = Decision::Hold { until: now + tolerance(time) };
            }
        } else {
            call.earlier_rival_calls = Some(self.started_rival_calls(group_class));
        }
        call
    }

    fn started_rival_calls(&self, group_class: u32) -> u64 {
        let rivals = rivals(&self.groups, &self.on_shared_links, group_class);
        rivals.map(|rival| self.groups[rival as usize].started_calls).sum()
    }

    /// Returns whether no rival can start a call for `time`, or until the group's call at `position` is over.
    fn will_rivals_stay_idle(&mut self, layout: &RunLayout, group_class: u32, position: u32, time: Picos) -> bool {
        for rival in rivals(&self.groups, &self.on_shared_links, group_class) {
            let is_for_messages = self.groups[rival as usize].is_for_messages;
            for &Member { rank_class, communicator, is_sender } in &layout.classes.groups[rival as usize].members {
                if is_for_messages && !is_sender {
                    continue;
                }
                let RankState { first_untouched_node, ref mut forecasts } = self.ranks[rank_class as usize];
                let program = layout.program(rank_class);
                // The group's calls that a member has yet to reach all come after this one.
                let is_awaited = |node, communicator| {
                    layout.classes.place(rank_class, communicator).group_class == group_class
                        && (node >= first_untouched_node || program.position(node) == position)
                };
                let rank = RankProgress { program, first_untouched_node };
                if !forecasts[communicator as usize].is_clear_for(time, rank, is_awaited) {
                    return false;
                }
            }
        }
        true
    }
}

fn group_state(layout: &RunLayout, group_class: u32) -> GroupState {
    let class = &layout.classes.groups[group_class as usize];
    let calls = layout.calls(group_class);
    let is_for_messages = layout.planned.graph.groups[class.example as usize].is_for_messages();
    let repeats = !is_for_messages && calls.extent > 0 && calls.offsets.len() > calls.kinds.len();
    if !repeats {
        return GroupState { is_for_messages, ..GroupState::default() };
    }
    let places = class.members.iter().flat_map(|member| &layout.classes.ranks[member.rank_class as usize].places);
    let overlapping = BTreeSet::from_iter(places.map(|place| place.group_class).filter(|&other| other != group_class));
    GroupState {
        repeats,
        overlapping: overlapping.into_iter().collect(),
        times: vec![Measurement::None; calls.kinds.len()],
        ..GroupState::default()
    }
}

/// Lists the rivals of a class of groups. One may be listed twice.
fn rivals<'a>(groups: &'a [GroupState], on_shared_links: &'a [u32], group_class: u32) -> impl Iterator<Item = u32> {
    let group = &groups[group_class as usize];
    let sharing_links = if group.uses_shared_links { on_shared_links } else { &[] };
    group.overlapping.iter().chain(sharing_links).copied().filter(move |&rival| rival != group_class)
}
