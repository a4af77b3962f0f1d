//! One rank's driver: starts each node of its graph when those before it are done.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BinaryHeap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use super::Task;
use super::processors::Processors;
use super::replay::Shared;
use crate::collective::{Call, Step, Surroundings, Timer, Transfers};
use flitwise_base::support::Pool;
use flitwise_base::transaction::{
    Access, Data, Driver, DriverCapabilities, EndpointId, Issue, Issued, Op, Operation, Role, Signal, Status,
};
use flitwise_base::units::Time;

/// What a rank leaves when it is done.
#[derive(Default)]
pub struct Record {
    /// When each node started and ended.
    pub times: Vec<(Time, Time)>,
    /// At `wire`: the elements of results that were right, and the first node and element that was not.
    pub checked: u64,
    pub wrong: Option<(u32, u64)>,
}

/// A call that has started here, or has been written to.
struct Open {
    call: Call,
    number: u32,
    node: Option<u32>,
    addresses: Range<u64>,
}

pub struct Rank {
    shared: Arc<Shared>,
    id: EndpointId,
    /// By node: how many it still waits for.
    leaders: Vec<u32>,
    unfinished: usize,
    ready: VecDeque<u32>,
    running: BinaryHeap<Reverse<(Time, u32)>>,
    processors: Processors,
    /// The host launches one call at a time.
    launched: Time,
    /// The call that it launched last. All the parts of one call share a launch.
    last_launched: Option<u32>,
    calls: Pool<Option<Open>>,
    /// By their numbers in the graph; and the last that was written to.
    open: BTreeMap<u32, u32>,
    latest: u32,
    around: Surroundings,
    record: Record,
    ended: Time,
    has_failed: bool,
}

impl Rank {
    pub(super) fn new(shared: Arc<Shared>, id: EndpointId) -> Self {
        let leaders = shared.ranks[usize::from(id)].leader_counts(true);
        let (now, operations, timers, step) = (Time::ZERO, VecDeque::new(), BinaryHeap::new(), Step::default());
        let (running, processors, launched, open, latest, ended, has_failed) = Default::default();
        let mut rank = Self {
            around: Surroundings {
                now,
                engine: shared.engine,
                operations,
                timers,
                transfers: Transfers::new(),
                step,
                loaded: None,
            },
            record: Record { times: vec![Default::default(); leaders.len()], ..Record::default() },
            ready: (0..).zip(&leaders).filter(|(_, count)| **count == 0).map(|(node, _)| node).collect(),
            unfinished: leaders.len(),
            calls: Pool::new(),
            shared,
            id,
            leaders,
            running,
            processors,
            launched,
            last_launched: None,
            open,
            latest,
            ended,
            has_failed,
        };
        rank.publish();
        rank
    }

    fn task(&self, node: u32) -> Task {
        self.shared.ranks[usize::from(self.id)].tasks[node as usize]
    }

    fn publish(&mut self) {
        if let (0, Ok(mut records)) = (self.unfinished, self.shared.records.lock()) {
            records.insert(self.id, std::mem::take(&mut self.record));
        }
    }

    /// Starts the nodes that are ready.
    fn start_nodes(&mut self) {
        let now = self.around.now;
        while let Some(node) = self.ready.pop_front() {
            self.record.times[node as usize].0 = now;
            match self.task(node) {
                Task::Compute(_) | Task::Host(_) => {
                    self.processors.enqueue(&self.shared.ranks[usize::from(self.id)], node);
                }
                Task::Delay(time) if time.0 == 0 => self.finish(node),
                Task::Delay(time) => self.running.push(Reverse((now + time, node))),
                Task::Call(number, _) => {
                    let slot = self.open(number);
                    let Some(open) = &mut self.calls[slot] else { continue };
                    open.node = Some(node);
                    let whole = self.shared.whole_of(number);
                    if self.last_launched.replace(whole) != Some(whole) {
                        self.launched = self.launched.max(now) + open.call.site().plan.costs.launch;
                    }
                    self.around.timers.push(Reverse((self.launched, slot, Timer::Start)));
                }
            }
        }
        while let Some((node, time)) = self.processors.start_next() {
            self.record.times[node as usize].0 = now;
            self.running.push(Reverse((now + time, node)));
        }
    }

    fn finish(&mut self, node: u32) {
        self.processors.release(self.task(node));
        (self.record.times[node as usize].1, self.ended) = (self.around.now, self.around.now);
        for follower in self.shared.ranks[usize::from(self.id)].followers(node, true) {
            self.leaders[follower as usize] -= 1;
            self.ready.extend((self.leaders[follower as usize] == 0).then_some(follower));
        }
        self.unfinished -= 1;
        self.publish();
    }

    /// The slot of one of the graph's calls.
    fn open(&mut self, number: u32) -> u32 {
        *self.open.entry(number).or_insert_with(|| {
            let site = self.shared.sites[number as usize].clone().expect("a call that is named has a site");
            let member = site.members.iter().position(|&member| member == self.id).unwrap_or(0) as u32;
            // Nothing is written to a sender, whose own addresses may be in use for another call.
            let is_written = self.shared.call_at(self.id, site.base) == Some(number);
            let (addresses, slot) =
                (site.base..site.base + if is_written { site.plan.extent() } else { 0 }, self.calls.insert(None));
            let call = Call::new(site, slot, member, self.shared.wire);
            self.calls[slot] = Some(Open { call, number, node: None, addresses });
            slot
        })
    }

    #[inline]
    fn slot_at(&mut self, address: u64) -> Option<u32> {
        let latest = self.calls.get(self.latest).and_then(Option::as_ref);
        if !latest.is_some_and(|open| open.addresses.contains(&address)) {
            self.latest = self.open(self.shared.call_at(self.id, address)?);
        }
        Some(self.latest)
    }

    /// Tells a call something, and ends its node if that was all.
    #[inline]
    fn tell(&mut self, slot: u32, what: impl FnOnce(&mut Call, &mut Surroundings)) {
        let Some(open) = &mut self.calls[slot] else { return };
        what(&mut open.call, &mut self.around);
        if let (true, Some(node)) = (open.call.is_finished(), open.node) {
            match open.call.check() {
                Ok(checked) => self.record.checked += checked,
                Err(element) => _ = self.record.wrong.get_or_insert((node, element)),
            }
            self.open.remove(&open.number);
            self.calls[slot] = None;
            self.calls.release(slot);
            self.around.loaded = None;
            self.finish(node);
        }
    }
}

impl Driver for Rank {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities {
            issue: Issue::Concurrent,
            fences: true,
            forgets: true,
            role: if self.shared.wire { Role::Owner } else { Role::Watcher },
        }
    }

    #[inline]
    fn next_due(&self) -> Time {
        if !(self.around.operations.is_empty() && self.ready.is_empty()) {
            return self.around.now;
        }
        let timer = self.around.timers.peek().map_or(Time::NEVER, |timer| timer.0.0);
        self.running.peek().map_or(timer, |node| node.0.0.min(timer))
    }

    fn poll(&mut self, now: Time) -> Option<Operation> {
        self.around.now = now;
        while self.around.operations.is_empty() {
            if let Some(&Reverse((_, slot, timer))) = self.around.timers.peek().filter(|timer| timer.0.0 <= now) {
                self.around.timers.pop();
                self.tell(slot, |call, around| call.on_timer(timer, around));
            } else if let Some(&Reverse((_, node))) = self.running.peek().filter(|node| node.0.0 <= now) {
                self.running.pop();
                self.finish(node);
                self.start_nodes();
            } else if self.ready.is_empty() {
                return None;
            } else {
                self.start_nodes();
            }
        }
        self.around.operations.pop_front()
    }

    fn exhausted(&self) -> bool {
        self.unfinished == 0
    }

    fn ended(&self) -> Time {
        self.ended
    }

    fn on_issued(&mut self, now: Time, label: u32, how: Issued) {
        self.around.now = now;
        self.tell(self.around.transfers.call_of(label), |call, around| call.on_issued(label, how, around));
    }

    /// After a failure the collective cannot be right, so it never ends.
    fn on_completed(&mut self, now: Time, label: u32, status: Status, _signals: &mut Vec<Signal>) {
        self.has_failed |= status != Status::Okay;
        if !self.has_failed && self.around.transfers.on_completed(label) {
            self.around.now = now;
            self.tell(self.around.transfers.call_of(label), |call, around| call.on_completed(label, around));
        }
    }

    fn on_served(&mut self, now: Time, op: Op, bytes: Range<u64>, _signals: &mut Vec<Signal>) {
        if op == Op::Write
            && let Some(slot) = self.slot_at(bytes.start)
        {
            self.around.now = now;
            self.tell(slot, |call, around| call.on_written(bytes, around));
        }
    }

    fn serve(&mut self, &Access { op, address, len, .. }: &Access, operands: &[u8]) -> Result<Data, Status> {
        let open = self.slot_at(address).and_then(|slot| self.calls[slot].as_mut());
        open.and_then(|open| open.call.serve(op, address..address + u64::from(len), operands))
            .ok_or(Status::DecodeError)
    }

    fn operands(&mut self, label: u32, access: &Access) -> Data {
        self.around.transfers.operands(label, access.address..access.address + u64::from(access.len))
    }

    fn on_data(&mut self, label: u32, address: u64, data: &[u8]) {
        self.around.transfers.on_data(label, address, data);
    }

    fn waits_for(&self) -> Option<String> {
        let open = self.calls.iter().flatten().find(|open| open.node.is_some())?;
        Some(open.call.waits_for() + if self.has_failed { ", after an operation failed" } else { "" })
    }
}
