//! The source's side of an accelerator: takes operations from its drivers, cuts them into transactions,
//! spreads those over its stacks, and follows each to its response.

mod fences;
mod steering;
mod stream;
mod tags;

use std::collections::VecDeque;

use stream::{Pending, Stream};
use tags::{Piece, Tags};

use crate::engine::Progress;
use crate::pod::Plan;
use crate::pod::observe::recording::Follower;
use crate::pod::observe::split::Splitter;
use crate::pod::observe::statistics::{Phase, Timeline};
use crate::pod::paths::Paths;
use flitwise_base::support::{Pool, mix, prefetch};
use flitwise_base::transaction::{
    Access, Data, Driver, ENGINES, EndpointId, Engine, IMMEDIATE, Idle, Issue, Issued, Op, Operation, Operator,
    Request, Response, Role, Signal, Status, pattern,
};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Confirm, LoadBalancing, Segmentation};

/// An arrival can start a long timer in a driver. The originator wakes after this time at the latest and tells the engine
/// of that timer, or the wait for it would pass for a stall.
const MAX_UNNOTICED_WAIT: Picos = Picos::from_micros(10);

pub struct Originator {
    id: EndpointId,
    paths: Paths,
    /// By engine.
    routes: [Route; ENGINES],
    repertoire: Repertoire,
    posting: Option<Confirm>,
    doorbell: u64,
    wire: bool,
    /// One for each workload, and then perhaps the copy engine's queue. They take turns, a transaction each.
    streams: Vec<Stream>,
    turn: usize,
    /// Whether any driver takes part in what others do to this accelerator's memory.
    watches_memory: bool,
    /// A bit for each operator of an atomic that its memory cannot carry out.
    lacking_atomics: u16,
    /// Each with the stream that it is from and for.
    pub signals: Vec<(u8, Signal)>,
    /// Where a driver puts them.
    new_signals: Vec<Signal>,
    operations: Pool<Pending>,
    tags: Tags,
    /// Each with its stack. They need no tag, and go first.
    flushes: VecDeque<(usize, Access)>,
    /// When `poll` may next give a transaction.
    wake: Time,
    /// The shortest round trip of a transaction.
    pub fastest: Picos,
    splitter: Splitter,
    pub follower: Option<Box<Follower>>,
}

/// How one engine's operations leave.
#[derive(Clone, Copy)]
struct Route {
    segmentation: Segmentation,
    /// What the fabric is told. Without QoS, copies pass for the cores'.
    engine: Engine,
    /// With QoS, copies have tags of their own.
    class: u8,
}

/// What not every fabric has.
struct Repertoire {
    has_messages: bool,
    swaps_return: bool,
}

impl Repertoire {
    /// The transaction for a message.
    fn message(&self, op: Op) -> Op {
        if self.has_messages { op } else { Op::Write }
    }

    /// The first transaction of an operation.
    fn nearest(&self, &Operation { op, operator, .. }: &Operation) -> Op {
        let swaps = matches!(operator, Operator::Swap | Operator::CompareSwap);
        match op {
            Op::WriteImmediate => Op::Write,
            Op::Message => self.message(op),
            Op::AtomicNoReturn if swaps && self.swaps_return => Op::Atomic,
            _ => op,
        }
    }
}

impl Originator {
    /// `drivers` has one for each of the plan's workloads.
    pub fn new(id: EndpointId, plan: &Plan, drivers: Vec<Box<dyn Driver>>, splitter: Splitter) -> Self {
        let Plan { capabilities, hardware, .. } = plan;
        let route = |engine: Engine| Route {
            segmentation: capabilities.segmentation[engine as usize],
            engine: if engine == Engine::Copy && hardware.qos == Some(false) { Engine::Cores } else { engine },
            class: u8::from(engine == Engine::Copy && hardware.qos == Some(true)),
        };
        let places = plan.workloads.iter().cloned();
        let stream = |(driver, place)| Stream::new(driver, place, hardware.pod.wire);
        let mut streams: Vec<Stream> = drivers.into_iter().zip(places).map(stream).collect();
        if streams.iter().any(|stream| stream.capabilities.issue == Issue::Queued) {
            streams.push(Stream::new(Box::new(Idle), Default::default(), true));
        }
        Self {
            id,
            paths: Paths::new(id, &plan.wiring, capabilities.ports_per_stack),
            routes: [Engine::Cores, Engine::Copy, Engine::Control, Engine::Management].map(route),
            repertoire: Repertoire { has_messages: capabilities.has_messages, swaps_return: capabilities.swaps_return },
            posting: capabilities.posting,
            doorbell: plan.doorbell,
            wire: hardware.pod.wire,
            watches_memory: hardware.lacking_atomics != 0
                || streams.iter().any(|stream| stream.capabilities.role != Role::None),
            lacking_atomics: hardware.lacking_atomics,
            streams,
            turn: 0,
            signals: Vec::new(),
            new_signals: Vec::new(),
            operations: Pool::new(),
            tags: Tags::new(plan, plan.wiring.far_ends(id).len() / capabilities.ports_per_stack),
            flushes: VecDeque::new(),
            wake: Time::ZERO,
            fastest: Picos(u64::MAX),
            splitter,
            follower: plan.followed.map(|most| Box::new(Follower::new(id, most))),
        }
    }

    #[inline(always)]
    pub fn next(&self) -> Time {
        self.wake
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch::start::<4, _>(&self.streams);
        self.tags.prefetch();
    }

    pub fn is_finished(&self) -> bool {
        self.is_idle() && self.streams.iter().all(|stream| stream.driver.exhausted())
    }

    pub fn is_idle(&self) -> bool {
        self.operations.is_empty()
    }

    /// When a workload ended here, and whether it sent anything.
    pub fn end_of(&self, workload: usize) -> (Time, bool) {
        let Stream { driver, last_completion, sends, .. } = &self.streams[workload];
        (driver.ended().max(*last_completion), *sends)
    }

    pub fn is_spinning(&self) -> bool {
        self.streams.iter().any(|stream| stream.driver.is_spinning())
    }

    pub fn halt(&mut self) {
        self.streams.iter_mut().for_each(|stream| stream.driver.halt());
    }

    pub fn waits_for(&self) -> impl Iterator<Item = String> {
        self.streams.iter().filter_map(|stream| stream.driver.waits_for())
    }

    /// Shows another accelerator's request to the driver whose addresses it is for. One that owns them carries it out.
    #[inline(always)]
    pub fn serve(&mut self, now: Time, Request { access, data, .. }: &Request) -> Option<Result<Data, Status>> {
        if !self.watches_memory || access.op == Op::Flush {
            return None;
        }
        if matches!(access.op, Op::Atomic | Op::AtomicNoReturn)
            && self.lacking_atomics >> access.operator as u8 & 1 == 1
        {
            return Some(Err(Status::TargetAbort));
        }
        let index = self.streams.iter().position(|stream| stream.place.addresses.contains(&access.address))?;
        let Stream { driver, capabilities, place, .. } = &mut self.streams[index];
        let access = Access { address: access.address - place.addresses.start, ..*access };
        let outcome = match capabilities.role {
            Role::None => return None,
            Role::Watcher => None,
            Role::Owner => Some(driver.serve(&access, data.as_deref().unwrap_or_default())),
        };
        driver.on_served(now, access.op, access.address..access.address + u64::from(access.len), &mut self.new_signals);
        let due = driver.next_due();
        if due != Time::NEVER {
            self.wake = self.wake.min(due.clamp(now, now + MAX_UNNOTICED_WAIT));
        }
        self.pass_on(index as u8);
        outcome
    }

    /// Makes sure that the drivers are polled at `at`, because one has been given an operation from outside.
    pub fn wake_drivers(&mut self, at: Time) {
        self.wake = self.wake.min(at);
    }

    pub fn on_signal(&mut self, now: Time, stream: u8, number: u32) {
        self.streams[usize::from(stream)].driver.on_signal(now, number);
        self.wake = self.wake.min(now);
    }

    #[inline(always)]
    fn pass_on(&mut self, stream: u8) {
        if !self.new_signals.is_empty() {
            std::hint::cold_path();
            self.signals.extend(self.new_signals.drain(..).map(|signal| (stream, signal)));
        }
    }

    /// The next transaction to issue now, and its stack. A stream waits, with all that is behind its next
    /// transaction, while that one's stack has no tag free.
    #[inline(always)]
    pub fn poll(&mut self, now: Time, phases: &mut [Phase], progress: &mut Progress) -> Option<(usize, Access, Data)> {
        if let Some((stack, flush)) = self.flushes.pop_front() {
            return Some((stack, flush, None));
        }
        self.wake = Time::NEVER;
        for _ in 0..self.streams.len() {
            let index = self.turn;
            self.turn = if index + 1 == self.streams.len() { 0 } else { index + 1 };
            self.admit(now, index, phases, progress);
            if let Some(transaction) = self.issue(now, index, phases) {
                return Some(transaction);
            }
        }
        None
    }

    /// Takes the operations that are due from one stream's driver.
    #[inline(always)]
    fn admit(&mut self, now: Time, index: usize, phases: &mut [Phase], progress: &mut Progress) {
        while let stream = &mut self.streams[index]
            && stream.takes_more()
        {
            let (due, spinning) =
                (stream.driver.next_due(), stream.capabilities.role == Role::Owner && stream.driver.is_spinning());
            if due != Time::NEVER && !spinning {
                progress.horizon = progress.horizon.max(due.max(now));
            }
            if due > now {
                self.wake = self.wake.min(due);
                return;
            }
            let Some(operation) = stream.driver.poll(now) else { continue };
            let mut pending = stream.pending(index as u8, &operation, spinning);
            if !matches!(pending.op, Op::Write | Op::Read) {
                pending.op = self.repertoire.nearest(&operation);
            }
            phases[usize::from(pending.phase)].issued += 1;
            let number = self.operations.insert(pending);
            self.follower.iter_mut().for_each(|follower| follower.on_admitted(number, &operation));
            if stream.capabilities.fences {
                self.admit_in_order(now, number, operation.follows);
            } else {
                stream.push(number);
                if stream.capabilities.issue == Issue::OneByOne {
                    return;
                }
            }
        }
    }

    /// The next transaction of one stream.
    #[inline(always)]
    fn issue(&mut self, now: Time, index: usize, phases: &mut [Phase]) -> Option<(usize, Access, Data)> {
        let stream = &mut self.streams[index];
        let number = stream.current?;
        let Pending { op, operator, engine, target, address, size, .. } = self.operations[number];
        if op.is_fence() {
            self.start_fence(now, number, phases);
            return None;
        }
        let &Route { ref segmentation, engine, class } = &self.routes[engine as usize];
        let choice = self.paths.choose(target, segmentation, address);
        let (stack, port, len) = (usize::from(choice.path.stack), choice.path.port, segmentation.first(address, size));
        let tag = self.tags.take(stack, Piece { operation: number, len: len as u16, class, after: None })?;
        let sprayed = segmentation.spreading == LoadBalancing::Transaction;
        if sprayed {
            self.paths.next_turn(target);
        }
        let followed = self.follower.as_ref().is_some_and(|follower| len == size && follower.follows(number));
        let mut access =
            Access { operator, engine, port, followed, ..Access::new(op, self.id, target, tag, address, len as u16) };
        let pending = &mut self.operations[number];
        if let Some(confirm) = self.posting.filter(|_| matches!(op, Op::Write | Op::AtomicNoReturn)) {
            let confirmed_later = pending.posted || len < size && choice.comes_again(segmentation, address, len, size);
            let flush = self.tags.post(stack, &mut access, confirmed_later, confirm);
            if let Some(flush) = flush {
                self.flushes.push_back((stack, flush));
            }
            if pending.posted && access.posted {
                std::hint::cold_path();
                pending.untimed = true;
                self.tags.leave_to_fence(stack, &access);
            } else if sprayed && len == size {
                std::hint::cold_path();
                // Other operations may have taken the turns that this one counted on.
                for stack in 0..self.tags.stacks() {
                    self.flushes.extend(self.tags.flush(stack, class, &access));
                }
            }
        }
        (pending.address, pending.size, pending.due) = (address + len, size - len, pending.due.min(now));
        pending.in_flight += 1;
        let phase = &mut phases[usize::from(pending.phase)];
        (phase.transactions, phase.start) = (phase.transactions + 1, phase.start.min(pending.due));

        stream.advance(size == len);
        let data = if stream.is_plain { None } else { self.fill(now, number, stack, access) };
        Some((stack, access, data))
    }

    /// The values of a transaction, if it has any. Its driver is told if it is its operation's last.
    #[inline(never)]
    fn fill(&mut self, now: Time, number: u32, stack: usize, access: Access) -> Data {
        let Pending { label, stream, size, loose, .. } = self.operations[number];
        let (Stream { driver, capabilities, place, .. }, sends_data) =
            (&mut self.streams[usize::from(stream)], access.op.sends_data());
        let data = if capabilities.role == Role::Owner {
            let access = Access { address: access.address - place.addresses.start, ..access };
            self.tags.note_address(stack, &access);
            sends_data.then(|| driver.operands(label, &access)).flatten()
        } else {
            (self.wire && sends_data).then(|| operands(now, &access))
        };
        if size == 0 && capabilities.issue != Issue::OneByOne {
            driver.on_issued(now, label, if loose { Issued::Loose } else { Issued::Ordered });
        }
        data
    }

    /// The response to a transaction that is in flight, and so to the posted writes before it.
    #[inline(always)]
    pub fn complete(
        &mut self,
        now: Time,
        stack: usize,
        response: &Response,
        phases: &mut [Phase],
        progress: &mut Progress,
    ) {
        if let Some(round_trip) = now.0.checked_sub(response.sideband.departed.0) {
            self.fastest = self.fastest.min(Picos(round_trip));
        }
        let mut next = Some(response.tag);
        while let Some(tag) = next {
            let Piece { operation: number, len, after, .. } = self.tags.release(stack, tag);
            let pending = &mut self.operations[number];
            prefetch::after(pending);
            pending.in_flight -= 1;
            pending.departed = pending.departed.max(response.sideband.departed);
            pending.delivered = pending.delivered.max(response.sideband.delivered);
            if response.status == Status::Okay {
                phases[usize::from(pending.phase)].payload += u64::from(len);
            } else if pending.status == Status::Okay {
                pending.status = response.status;
            }
            if let Some(data) = &response.data {
                std::hint::cold_path();
                let Stream { driver, capabilities, .. } = &mut self.streams[usize::from(pending.stream)];
                if capabilities.role == Role::Owner && response.status == Status::Okay {
                    driver.on_data(pending.label, self.tags.address(stack, tag), data);
                }
            }
            progress.work += u64::from(len);
            if !pending.spinning {
                progress.horizon = progress.horizon.max(now);
            }
            self.follower.iter_mut().for_each(|follower| follower.on_response(now, number, response.sideband));
            if pending.in_flight == 0 && pending.size == 0 {
                let Pending { notifies, status, untimed, due, target, phase, .. } = *pending;
                if status == Status::Okay && !notifies && !untimed {
                    let parts = self.splitter.split((due, now), stack, target == self.id, &response.sideband);
                    phases[usize::from(phase)].splits.record(now - due, parts);
                }
                match notifies && status == Status::Okay {
                    true => self.notify(number),
                    false => self.finish(now, number, phases),
                }
            }
            next = after;
        }
        self.wake = self.wake.min(now);
    }

    #[inline(always)]
    fn finish(&mut self, now: Time, number: u32, phases: &mut [Phase]) {
        let Pending { stream: index, phase, status, untimed, label, due, departed, delivered, .. } =
            self.operations[number];
        let phase = &mut phases[usize::from(phase)];
        match status {
            Status::Okay if untimed => phase.record_latency(now - due),
            Status::Okay => phase.record(Timeline { due, departed, delivered, completed: now }),
            _ => phase.record_failure(status),
        }
        self.follower.iter_mut().for_each(|follower| follower.on_finished(now, number, due, status));
        let stream = &mut self.streams[usize::from(index)];
        (phase.end, stream.last_completion) = (phase.end.max(now), now);
        stream.driver.on_completed(now, label, status, &mut self.new_signals);
        if stream.capabilities.fences {
            self.finish_in_order(now, number, phases);
        }
        self.operations.release(number);
        self.pass_on(index);
    }

    /// The data of a write with immediate is in place, so its message cannot overtake it. It goes next.
    #[cold]
    fn notify(&mut self, number: u32) {
        let (op, engine, address) = (self.repertoire.message(Op::WriteImmediate), Engine::Control, self.doorbell);
        let pending = &mut self.operations[number];
        *pending = Pending { op, engine, notifies: false, address, size: IMMEDIATE, ..*pending };
        self.streams[usize::from(pending.stream)].push_front(number);
    }
}

/// What a write or an atomic sends when its driver has no values: bytes that no other transaction has.
#[cold]
fn operands(now: Time, access: &Access) -> Box<[u8]> {
    let mut bytes = vec![0; usize::from(access.len) * access.operator.operands()];
    pattern(mix(now.0) ^ access.address ^ u64::from(access.source) << 54, &mut bytes);
    bytes.into()
}
