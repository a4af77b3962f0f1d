//! Runs lists of stages side by side on the links of a cluster.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};
use std::sync::Arc;

use flitwise_base::support::Pool;
use flitwise_base::units::Time;

use crate::cause::{Cause, Split};
use crate::pattern::Patterns;
use crate::sharing::{Claim, Grant, share};
use crate::stage::Stage;

/// Links are shared anew at every change, as long as the change reaches no more than this many stages.
const MAX_STAGES_SHARED_AT_ONCE: usize = 256;
/// Where a change reaches more stages than that, the next sharing is put off so that it handles several changes at
/// once. It waits for this share of the time of the stage that has started or ended.
const COLLECTING_SHARE: f64 = 0.01;

/// Stages that run one after another.
#[derive(Clone)]
pub struct Activity {
    pub stages: Arc<[Stage]>,
    /// Two numbers by which the caller knows the activity.
    pub owner: u32,
    pub label: u64,
}

/// An activity that has ended.
pub struct Finished {
    pub activity: Activity,
    /// What held the activity back, from its start to its end.
    pub spent: Split,
    pub pod_bytes: f64,
    pub network_bytes: f64,
}

struct Running {
    record: Finished,
    /// The index of the stage that is under way.
    stage: usize,
    /// The traffic of that stage, once its delay is over.
    flow: Option<Flow>,
    /// The number of the activity's one valid event.
    event: u64,
}

struct Flow {
    /// Each link, with the time for which the whole stage holds it.
    links: Vec<(u32, f64)>,
    /// The time of the traffic if no other uses its links.
    alone: Split,
    grant: Grant,
    /// The share of the traffic that was left at the time `since`.
    left: f64,
    since: Time,
}

struct Link {
    cause: Cause,
    users: BTreeSet<u32>,
    busy: f64,
}

/// The simulator of a cluster. [`start`](Self::start) activities, and [`advance`](Self::advance) to each
/// [`next_event`](Self::next_event) in turn. Times beyond what a `Time` holds saturate.
pub struct Engine {
    patterns: Patterns,
    links: Vec<Link>,
    running: Pool<Option<Running>>,
    /// The time, the number and the activity of each event. An event whose activity has a later one is void.
    events: BinaryHeap<Reverse<(Time, u64, u32)>>,
    event_count: u64,
    now: Time,
    /// The links whose users have changed since they were last shared.
    changed_links: Vec<u32>,
    /// The time at which those links are shared anew.
    sharing_at: Time,
    /// Whether the latest sharing reached many stages.
    is_crowded: bool,
}

fn after(time: Time, picos: f64) -> Time {
    Time(time.0.saturating_add(picos.round() as u64).min(Time::NEVER.0 - 1))
}

impl Engine {
    pub fn new(mut patterns: Patterns) -> Self {
        let links = patterns.merge_links().into_iter().map(|cause| Link { cause, users: BTreeSet::new(), busy: 0.0 });
        Self {
            links: links.collect(),
            patterns,
            running: Pool::new(),
            events: BinaryHeap::new(),
            event_count: 0,
            now: Time::ZERO,
            changed_links: Vec::new(),
            sharing_at: Time::NEVER,
            is_crowded: false,
        }
    }

    /// Starts an activity, which has at least one stage. The time `at` must not be in the past.
    pub fn start(&mut self, activity: Activity, at: Time) {
        let record = Finished { activity, spent: Split::default(), pod_bytes: 0.0, network_bytes: 0.0 };
        let slot = self.running.insert(Some(Running { record, stage: 0, flow: None, event: 0 }));
        self.begin_delay(slot, at);
    }

    /// Returns when [`advance`](Self::advance) must next be called, or `Time::NEVER` if nothing is running.
    pub fn next_event(&self) -> Time {
        self.events.peek().map_or(Time::NEVER, |Reverse((at, ..))| *at).min(self.sharing_at)
    }

    /// Moves on to `now`, which is no later than the next event, and returns the activities that end then.
    pub fn advance(&mut self, now: Time) -> Vec<Finished> {
        self.now = now;
        let mut finished = Vec::new();
        while let Some(&Reverse((at, event, slot))) = self.events.peek()
            && at <= now
        {
            self.events.pop();
            match &self.running[slot] {
                Some(running) if running.event != event => {}
                Some(Running { flow: None, .. }) => self.begin_flow(slot),
                Some(_) => finished.extend(self.end_flow(slot)),
                None => {}
            }
        }
        if self.sharing_at <= now {
            self.share_changed_links();
        }
        finished
    }

    /// Returns the time for which the busiest link of each kind has been in use.
    pub fn busiest_links(&self) -> Split {
        let mut busiest = Split::default();
        for link in &self.links {
            busiest.raise(link.cause, link.busy);
        }
        busiest
    }

    fn running(&mut self, slot: u32) -> &mut Running {
        self.running[slot].as_mut().expect("the slot is that of a running activity")
    }

    fn flow(&self, slot: u32) -> &Flow {
        self.running[slot].as_ref().and_then(|running| running.flow.as_ref()).expect("the users of a link have traffic")
    }

    fn schedule(&mut self, slot: u32, at: Time) {
        self.event_count += 1;
        self.running(slot).event = self.event_count;
        self.events.push(Reverse((at, self.event_count, slot)));
    }

    fn begin_delay(&mut self, slot: u32, at: Time) {
        let Running { record, stage, .. } = self.running(slot);
        let delay = record.activity.stages[*stage].delay;
        record.spent += delay;
        self.schedule(slot, after(at, delay.total()));
    }

    fn begin_flow(&mut self, slot: u32) {
        let running = self.running[slot].as_mut().expect("the slot is that of a running activity");
        let stage = &running.record.activity.stages[running.stage];
        let mut links = Vec::new();
        for traffic in &stage.traffic {
            let pattern = &self.patterns[traffic.pattern];
            links.extend(pattern.loads.iter().map(|load| (load.link, load.picos * traffic.factor(load.cause))));
            if traffic.is_payload {
                running.record.pod_bytes += pattern.pod_bytes * traffic.units;
                running.record.network_bytes += pattern.network_bytes * traffic.units;
            }
        }
        links.sort_by_key(|&(link, _)| link);
        let merge = |same: &[(u32, f64)]| (same[0].0, same.iter().map(|&(_, time)| time).sum());
        let links: Vec<(u32, f64)> = links.chunk_by(|a, b| a.0 == b.0).map(merge).filter(|link| link.1 > 0.0).collect();

        // Until the links are shared anew, the stage gets an equal part of each.
        let mut fullest = Split::default();
        let mut crowded_time: f64 = 0.0;
        for &(number, time) in &links {
            let link = &mut self.links[number as usize];
            link.users.insert(slot);
            fullest.raise(link.cause, time);
            crowded_time = crowded_time.max(time * link.users.len() as f64);
        }
        let alone = stage.pace.or_longer(Split::of(fullest.largest(), fullest[fullest.largest()]));
        let grant = Grant { time: crowded_time.max(alone.total()), full_link: None };
        let flow = Flow { links, alone, grant, left: 1.0, since: self.now };
        self.note_change(&flow, 1);
        self.running(slot).flow = Some(flow);
        self.schedule(slot, after(self.now, grant.time));
    }

    /// Ends the stage that is under way, and returns the activity if that stage was its last.
    fn end_flow(&mut self, slot: u32) -> Option<Finished> {
        self.settle(slot);
        let flow = self.running(slot).flow.take().expect("the stage has traffic");
        for &(number, time) in &flow.links {
            let link = &mut self.links[number as usize];
            link.users.remove(&slot);
            link.busy += time;
        }
        self.note_change(&flow, 0);

        let running = self.running(slot);
        running.stage += 1;
        if running.stage < running.record.activity.stages.len() {
            self.begin_delay(slot, self.now);
            return None;
        }
        let record = self.running[slot].take().map(|running| running.record);
        self.running.release(slot);
        record
    }

    /// Arranges for the links of a flow to be shared anew, if they have other users. `own_uses` is 1 if the flow is
    /// still among their users, and 0 if it has ended.
    fn note_change(&mut self, flow: &Flow, own_uses: usize) {
        let earlier_changes = self.changed_links.len();
        let has_other_users = |&link: &u32| self.links[link as usize].users.len() > own_uses;
        self.changed_links.extend(flow.links.iter().map(|&(link, _)| link).filter(has_other_users));
        if self.changed_links.len() > earlier_changes {
            let wait = if self.is_crowded { COLLECTING_SHARE * flow.grant.time } else { 0.0 };
            self.sharing_at = self.sharing_at.min(after(self.now, wait));
        }
    }

    /// Accounts for the time since a flow was last looked at.
    fn settle(&mut self, slot: u32) {
        let Some(Running { record, flow: Some(flow), .. }) = &mut self.running[slot] else { return };
        let elapsed = (self.now - flow.since).0 as f64;
        record.spent += match flow.grant.full_link {
            Some(link) => Split::of(self.links[link as usize].cause, elapsed),
            None => flow.alone.scaled_to(elapsed),
        };
        flow.left = (flow.left - elapsed / flow.grant.time).max(0.0);
        flow.since = self.now;
    }

    fn share_changed_links(&mut self) {
        self.sharing_at = Time::NEVER;
        let slots = self.take_affected_stages();
        self.is_crowded = slots.len() > MAX_STAGES_SHARED_AT_ONCE;
        let claim = |&slot: &u32| Claim { links: &self.flow(slot).links, time_alone: self.flow(slot).alone.total() };
        let grants = share(&Vec::from_iter(slots.iter().map(claim)));
        for (slot, grant) in slots.into_iter().zip(grants) {
            self.settle(slot);
            let flow = self.running(slot).flow.as_mut().expect("the users of a link have traffic");
            let keeps_its_end = (grant.time / flow.grant.time - 1.0).abs() < 1e-12;
            flow.grant = grant;
            if !keeps_its_end {
                let time_left = flow.left * grant.time;
                self.schedule(slot, after(self.now, time_left));
            }
        }
    }

    /// Lists the stages that use a changed link, those that share a link with one of them, and so on.
    fn take_affected_stages(&mut self) -> Vec<u32> {
        let mut pending = std::mem::take(&mut self.changed_links);
        let mut seen_links = foldhash::HashSet::default();
        let mut seen_slots = foldhash::HashSet::default();
        let mut slots = Vec::new();
        while let Some(link) = pending.pop() {
            if !seen_links.insert(link) {
                continue;
            }
            for &slot in self.links[link as usize].users.iter().filter(|&&slot| seen_slots.insert(slot)) {
                slots.push(slot);
                pending.extend(self.flow(slot).links.iter().map(|&(link, _)| link));
            }
        }
        slots
    }
}
