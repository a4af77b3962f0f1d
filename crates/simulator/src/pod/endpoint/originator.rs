//! The source's side of an accelerator. It takes operations from its drivers, cuts them into transactions, balances
//! those over its stacks, and follows each to its response.

mod config;
mod fences;
mod stream;

use std::collections::{BTreeSet, VecDeque};

use flitwise_base::support::{Pool, mix, prefetch};
use flitwise_base::transaction::{
    Access, Data, Driver, ENGINES, EndpointId, Engine, IMMEDIATE_BYTES, Idle, IssueMode, Issued, MAX_ACCELERATORS,
    MemoryRole, Op, Request, Response, Signal, Status, pattern,
};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{Confirm, LoadBalancing};

pub use self::config::{EngineRoute, OriginatorConfig, SupportedOps};
pub use self::stream::WorkloadRange;
use self::stream::{IssueStream, OpenOperation};
use crate::engine::Progress;
use crate::pod::endpoint::outstanding::{Flush, OutstandingTable, ResponseTimers, Transaction};
use crate::pod::message::DriverSignal;
use crate::pod::observe::observer::EndpointObserver;
use crate::pod::observe::split::LatencySplitter;
use crate::pod::observe::statistics::{OperationTimes, Phase};
use crate::pod::outcome::StreamEnd;
use crate::pod::paths::Paths;

/// A request from another accelerator can start a long timer in a driver. The originator then wakes within this time
/// and tells the engine of that timer, or the wait for it would be taken for a stall.
const MAX_UNREPORTED_WAIT: Picos = Picos::from_micros(10);

/// The accelerator's observer, if it has one.
type Observer = Option<Box<EndpointObserver>>;

/// A request for one of the accelerator's stacks. Its tag is its slot in the table of outstanding transactions.
pub struct IssuedRequest {
    pub stack: usize,
    pub access: Access,
    pub data: Data,
}

/// A driver's signal for the driver of the same workload on the accelerator `to`.
pub struct OutgoingSignal {
    pub to: EndpointId,
    pub signal: DriverSignal,
}

/// Issues the transactions of one accelerator.
///
/// When `next_deadline` has come, the accelerator calls `poll` until it returns `None`. It passes each response to
/// `complete`, offers other accelerators' requests to `serve`, and then collects the drivers' signals from
/// `poll_signal`.
pub struct Originator {
    id: EndpointId,
    paths: Paths,
    routes: [EngineRoute; ENGINES],
    supported_ops: SupportedOps,
    posting: Option<Confirm>,
    may_lose: bool,
    doorbell: u64,
    has_values: bool,
    unsupported_atomics: u16,
    /// A stream for each workload, followed by one for the copy engine if any driver queues its copies. The streams
    /// take turns, one transaction each.
    streams: Vec<IssueStream>,
    /// The stream whose turn is next.
    turn: usize,
    /// Whether `serve` has any part in the requests of other accelerators.
    intercepts_requests: bool,
    signals: Vec<OutgoingSignal>,
    /// The buffer in which a driver leaves its signals during a call.
    driver_signals: Vec<Signal>,
    operations: Pool<OpenOperation>,
    outstanding: OutstandingTable,
    /// The flushes that wait to be issued, ahead of everything else.
    flushes: VecDeque<Flush>,
    /// The time when `poll` may next return a request.
    wake: Time,
    /// The shortest round trip so far, which is the longest possible time until the first response.
    fastest_round_trip: Picos,
    splitter: LatencySplitter,
}

impl Originator {
    /// Makes an originator from one driver for each workload.
    pub fn new(config: OriginatorConfig, drivers: Vec<Box<dyn Driver>>) -> Self {
        assert_eq!(drivers.len(), config.workloads.len(), "each workload needs a driver");
        let mut streams = Vec::new();
        for (driver, range) in drivers.into_iter().zip(config.workloads) {
            streams.push(IssueStream::new(driver, range, config.has_values));
        }
        if streams.iter().any(|stream| stream.capabilities.issue == IssueMode::Queued) {
            streams.push(IssueStream::new(Box::new(Idle), WorkloadRange::default(), true));
        }
        assert!(streams.len() <= 1 << u8::BITS, "an operation names its stream in one byte");
        let has_memory_role = streams.iter().any(|stream| stream.capabilities.role != MemoryRole::None);
        Self {
            id: config.id,
            paths: Paths::new(config.id, &config.wiring, config.ports_per_stack),
            routes: config.routes,
            supported_ops: config.supported_ops,
            posting: config.posting,
            may_lose: config.may_lose,
            doorbell: config.doorbell,
            has_values: config.has_values,
            unsupported_atomics: config.unsupported_atomics,
            streams,
            turn: 0,
            intercepts_requests: config.unsupported_atomics != 0 || has_memory_role,
            signals: Vec::new(),
            driver_signals: Vec::new(),
            operations: Pool::new(),
            outstanding: OutstandingTable::new(&config.outstanding),
            flushes: VecDeque::new(),
            wake: Time::ZERO,
            fastest_round_trip: Picos(u64::MAX),
            splitter: LatencySplitter::new(&config.splitter),
        }
    }

    /// Returns the time when `poll` must next be called.
    #[inline(always)]
    pub fn next_deadline(&self) -> Time {
        self.wake
    }

    /// Makes `poll` due at `at`, unless it is due earlier.
    pub fn wake_at(&mut self, at: Time) {
        self.wake = self.wake.min(at);
    }

    #[inline(always)]
    pub fn prefetch(&self) {
        prefetch::start::<4, _>(&self.streams);
        self.outstanding.prefetch();
    }

    /// Whether every operation has ended, and no driver has any more.
    pub fn is_finished(&self) -> bool {
        self.is_idle() && self.streams.iter().all(|stream| stream.driver.is_exhausted())
    }

    /// Whether every operation that has been taken from a driver has ended.
    pub fn is_idle(&self) -> bool {
        self.operations.is_empty()
    }

    /// Whether any driver is only polling for a change.
    pub fn is_spinning(&self) -> bool {
        self.streams.iter().any(|stream| stream.driver.is_spinning())
    }

    /// How a workload ended on this accelerator.
    pub fn end_of(&self, workload: usize) -> StreamEnd {
        let stream = &self.streams[workload];
        StreamEnd { at: stream.driver.ended_at().max(stream.last_completion), has_sent: stream.has_sent }
    }

    /// The shortest round trip of any transaction that has been answered.
    pub fn fastest_round_trip(&self) -> Option<Picos> {
        (self.fastest_round_trip < Picos(u64::MAX)).then_some(self.fastest_round_trip)
    }

    /// What each driver that has not finished waits for, in words.
    pub fn waits_for(&self) -> impl Iterator<Item = String> {
        self.streams.iter().filter_map(|stream| stream.driver.waits_for())
    }

    /// Tells the drivers that the run is over.
    pub fn halt(&mut self) {
        for stream in &mut self.streams {
            stream.driver.halt();
        }
    }

    /// Offers another accelerator's request to the driver whose addresses it is for.
    ///
    /// A driver that owns those addresses carries the request out, and its result is returned. `None` leaves the
    /// request to the completer.
    #[inline(always)]
    pub fn serve(&mut self, now: Time, Request { access, data, .. }: &Request) -> Option<Result<Data, Status>> {
        if !self.intercepts_requests || access.op == Op::Flush {
            return None;
        }
        let is_atomic = matches!(access.op, Op::Atomic | Op::AtomicNoReturn);
        if is_atomic && self.unsupported_atomics >> access.operator as u8 & 1 == 1 {
            return Some(Err(Status::TargetAbort));
        }
        let index = self.streams.iter().position(|stream| stream.range.addresses.contains(&access.address))?;
        let IssueStream { driver, capabilities, range, .. } = &mut self.streams[index];
        let access = Access { address: access.address - range.addresses.start, ..*access };
        let result = match capabilities.role {
            MemoryRole::None => return None,
            MemoryRole::Watcher => None,
            MemoryRole::Owner => Some(driver.serve(&access, data.as_deref().unwrap_or_default())),
        };
        let bytes = access.address..access.address + u64::from(access.len);
        driver.on_served(now, access.op, bytes, &mut self.driver_signals);
        let due = driver.next_deadline();
        if due != Time::NEVER {
            self.wake = self.wake.min(due.clamp(now, now + MAX_UNREPORTED_WAIT));
        }
        self.collect_signals(index as u8);
        result
    }

    /// Hands a signal to its workload's driver.
    pub fn on_signal(&mut self, now: Time, signal: DriverSignal) {
        self.streams[usize::from(signal.workload)].driver.on_signal(now, signal.number);
        self.wake = self.wake.min(now);
    }

    /// Removes one of the signals that the drivers have sent, the latest first.
    #[inline]
    pub fn poll_signal(&mut self) -> Option<OutgoingSignal> {
        self.signals.pop()
    }

    /// Queues the signals that the driver of `workload` has just left in `driver_signals`.
    #[inline(always)]
    fn collect_signals(&mut self, workload: u8) {
        if !self.driver_signals.is_empty() {
            self.queue_signals(workload);
        }
    }

    #[cold]
    fn queue_signals(&mut self, workload: u8) {
        for Signal { to, number } in self.driver_signals.drain(..) {
            self.signals.push(OutgoingSignal { to, signal: DriverSignal { workload, number } });
        }
    }

    /// Returns the next request to issue at `now`. A stream waits, with everything behind its next transaction, while
    /// the table of outstanding transactions has no room for that one.
    #[inline(always)]
    pub fn poll(
        &mut self,
        now: Time,
        phases: &mut [Phase],
        progress: &mut Progress,
        observer: &mut Observer,
    ) -> Option<IssuedRequest> {
        if let Some(flush) = self.poll_flush() {
            return Some(flush);
        }
        self.wake = Time::NEVER;
        for _ in 0..self.streams.len() {
            let stream = self.turn;
            self.turn = if stream + 1 == self.streams.len() { 0 } else { stream + 1 };
            self.admit(now, stream, phases, progress, observer);
            if let Some(request) = self.issue(now, stream, phases, observer) {
                return Some(request);
            }
            // The stream may have started a fence. A lost posted write makes the next request on its path fail, so
            // where writes can be lost, no other stream's write may go ahead of that fence's flushes.
            if self.may_lose
                && let Some(flush) = self.poll_flush()
            {
                return Some(flush);
            }
        }
        None
    }

    #[inline(always)]
    fn poll_flush(&mut self) -> Option<IssuedRequest> {
        let Flush { stack, access } = self.flushes.pop_front()?;
        Some(IssuedRequest { stack, access, data: None })
    }

    /// Takes the operations that are due from one stream's driver.
    #[inline(always)]
    fn admit(
        &mut self,
        now: Time,
        stream_index: usize,
        phases: &mut [Phase],
        progress: &mut Progress,
        observer: &mut Observer,
    ) {
        while let stream = &mut self.streams[stream_index]
            && stream.may_poll_driver()
        {
            let due = stream.driver.next_deadline();
            let is_spinning = stream.capabilities.role == MemoryRole::Owner && stream.driver.is_spinning();
            if due != Time::NEVER && !is_spinning {
                progress.horizon = progress.horizon.max(due.max(now));
            }
            if due > now {
                self.wake = self.wake.min(due);
                return;
            }
            let Some(requested) = stream.driver.poll(now) else { continue };
            let mut operation = stream.open(stream_index as u8, &requested, is_spinning);
            if !matches!(operation.op, Op::Write | Op::Read) {
                operation.op = self.supported_ops.first_op_of(&requested);
            }
            phases[usize::from(operation.phase)].issued += 1;
            let index = self.operations.insert(operation);
            if let Some(observer) = observer {
                observer.on_admitted(index, &requested);
            }
            if stream.capabilities.fences {
                self.admit_in_order(now, index, requested.follows);
            } else {
                stream.push(index);
                if stream.capabilities.issue == IssueMode::OneByOne {
                    return;
                }
            }
        }
    }

    /// Cuts the next transaction from one stream's current operation, if there is room for it.
    #[inline(always)]
    fn issue(
        &mut self,
        now: Time,
        stream_index: usize,
        phases: &mut [Phase],
        observer: &mut Observer,
    ) -> Option<IssuedRequest> {
        let stream = &mut self.streams[stream_index];
        let index = stream.current?;
        let OpenOperation { op, operator, engine, target, address, size, uses_nearest_ports, .. } =
            self.operations[index];
        if op.is_fence() {
            self.start_fence(now, index, phases, observer);
            return None;
        }

        let &EngineRoute { ref segmentation, engine, class } = &self.routes[engine as usize];
        let choice = self.paths.choose(target, segmentation, address, uses_nearest_ports);
        let stack = usize::from(choice.path.stack);
        let len = segmentation.first(address, size);
        let is_last = len == size;
        let transaction = Transaction { operation: index, len: len as u16, class, previous_posted: None };
        let slot = self.outstanding.insert(stack, transaction)?;
        let is_sprayed = segmentation.load_balancing == LoadBalancing::Transaction;
        if is_sprayed {
            self.paths.next_turn(target);
        }
        let mut access = Access {
            operator,
            engine,
            port: choice.path.port,
            traced: observer.as_ref().is_some_and(|observer| is_last && observer.is_sampled(index)),
            ..Access::new(op, self.id, target, slot, address, len as u16)
        };

        let operation = &mut self.operations[index];
        if let Some(confirm) = self.posting
            && matches!(op, Op::Write | Op::AtomicNoReturn)
        {
            let is_confirmed_later =
                operation.may_be_posted || !is_last && choice.comes_again(segmentation, address, len, size);
            if let Some(flush) = self.outstanding.post(stack, &mut access, is_confirmed_later, confirm) {
                self.flushes.push_back(flush);
            }
            if operation.may_be_posted && access.posted {
                std::hint::cold_path();
                operation.is_untimed = true;
                self.outstanding.leave_to_fence(stack, &access);
            } else if is_sprayed && is_last {
                std::hint::cold_path();
                // Other operations may have taken the turns in which this one meant to confirm its earlier writes.
                for stack in 0..self.outstanding.stacks() {
                    if let Some(flush) = self.outstanding.flush(stack, class, &access) {
                        self.flushes.push_back(flush);
                    }
                }
            }
        }

        operation.address = address + len;
        operation.size = size - len;
        operation.due = operation.due.min(now);
        operation.in_flight += 1;
        let phase = &mut phases[usize::from(operation.phase)];
        phase.transactions += 1;
        phase.start = phase.start.min(operation.due);

        stream.advance(is_last);
        let data = if stream.involves_driver { self.involve_driver(now, index, stack, access) } else { None };
        Some(IssuedRequest { stack, access, data })
    }

    /// Returns the values that a transaction sends, if any, and tells the driver if it is its operation's last.
    #[inline(never)]
    fn involve_driver(&mut self, now: Time, index: u32, stack: usize, access: Access) -> Data {
        let OpenOperation { label, stream, size, is_unordered, .. } = self.operations[index];
        let IssueStream { driver, capabilities, range, .. } = &mut self.streams[usize::from(stream)];
        let sends_data = access.op.sends_data();
        let data = if capabilities.role == MemoryRole::Owner {
            let access = Access { address: access.address - range.addresses.start, ..access };
            self.outstanding.note_address(stack, &access);
            if sends_data { driver.operands(label, &access) } else { None }
        } else {
            (self.has_values && sends_data).then(|| made_up_operands(now, &access))
        };
        if size == 0 && capabilities.issue != IssueMode::OneByOne {
            driver.on_issued(now, label, if is_unordered { Issued::Unordered } else { Issued::Ordered });
        }
        data
    }

    /// Ends the transaction whose slot is the response's tag, and the posted writes that it confirms. Returns the bytes
    /// of payload that have thereby succeeded.
    #[inline(always)]
    pub fn complete(
        &mut self,
        now: Time,
        stack: usize,
        response: &Response,
        phases: &mut [Phase],
        progress: &mut Progress,
        observer: &mut Observer,
    ) -> u64 {
        // A failure that the accelerator has made up never departed.
        if let Some(round_trip) = now.0.checked_sub(response.sideband.departed.0) {
            self.fastest_round_trip = self.fastest_round_trip.min(Picos(round_trip));
        }
        let mut payload = 0;
        let mut next_slot = Some(response.tag);
        while let Some(slot) = next_slot {
            let Transaction { operation: index, len, previous_posted, .. } = self.outstanding.remove(stack, slot);
            let operation = &mut self.operations[index];
            prefetch::after(operation);
            debug_assert!(operation.in_flight > 0, "an operation has more responses than transactions");
            operation.in_flight -= 1;
            operation.departed = operation.departed.max(response.sideband.departed);
            operation.delivered = operation.delivered.max(response.sideband.delivered);
            if response.status == Status::Okay {
                phases[usize::from(operation.phase)].payload += u64::from(len);
                payload += u64::from(len);
            } else if operation.status == Status::Okay {
                operation.status = response.status;
            }
            if let Some(data) = &response.data {
                std::hint::cold_path();
                let IssueStream { driver, capabilities, .. } = &mut self.streams[usize::from(operation.stream)];
                if capabilities.role == MemoryRole::Owner && response.status == Status::Okay {
                    driver.on_data(operation.label, self.outstanding.address(stack, slot), data);
                }
            }
            progress.work += u64::from(len);
            if !operation.is_spinning {
                progress.horizon = progress.horizon.max(now);
            }
            if let Some(observer) = observer {
                observer.on_response(now, index, response.sideband);
            }

            if operation.in_flight == 0 && operation.size == 0 {
                let OpenOperation { has_immediate, status, is_untimed, due, target, phase, .. } = *operation;
                if status == Status::Okay && !has_immediate && !is_untimed {
                    let responder = (target != self.id).then_some(target);
                    let parts = self.splitter.split(due..now, stack, responder, &response.sideband);
                    phases[usize::from(phase)].splits.record(now - due, parts);
                }
                if has_immediate && status == Status::Okay {
                    self.queue_immediate(index);
                } else {
                    self.finish(now, index, phases, observer);
                }
            }
            next_slot = previous_posted;
        }
        self.wake = self.wake.min(now);
        payload
    }

    /// Records an operation that has ended, and tells its driver.
    #[inline(always)]
    fn finish(&mut self, now: Time, index: u32, phases: &mut [Phase], observer: &mut Observer) {
        debug_assert_eq!(self.operations[index].in_flight, 0, "an operation has ended before its transactions");
        let OpenOperation { stream: stream_index, phase, status, is_untimed, label, due, departed, delivered, .. } =
            self.operations[index];
        let phase = &mut phases[usize::from(phase)];
        match status {
            Status::Okay if is_untimed => phase.record_latency(now - due),
            Status::Okay => phase.record(OperationTimes { due, departed, delivered, completed: now }),
            _ => phase.record_failure(status),
        }
        phase.end = phase.end.max(now);
        if let Some(observer) = observer {
            observer.on_finished(now, index, due, status);
        }
        let stream = &mut self.streams[usize::from(stream_index)];
        stream.last_completion = now;
        stream.driver.on_completed(now, label, status, &mut self.driver_signals);
        if stream.capabilities.fences {
            self.finish_in_order(now, index, phases, observer);
        }
        self.operations.release(index);
        self.collect_signals(stream_index);
    }

    /// Turns a write with immediate into its message, which is issued next. The data is in place by now, so the message
    /// cannot overtake it.
    #[cold]
    fn queue_immediate(&mut self, index: u32) {
        let operation = &mut self.operations[index];
        operation.op = self.supported_ops.message_op(Op::WriteImmediate);
        operation.engine = Engine::Control;
        operation.has_immediate = false;
        operation.address = self.doorbell;
        operation.size = IMMEDIATE_BYTES;
        self.streams[usize::from(operation.stream)].push_front(index);
    }
}

/// What fault handling asks of an originator.
impl Originator {
    /// The response timers of one stack's outstanding transactions.
    pub fn timers(&mut self, stack: usize) -> &mut ResponseTimers {
        self.outstanding.timers(stack)
    }

    /// Stops or starts taking operations from the drivers, as a fence does.
    pub fn hold_drivers(&mut self, now: Time, is_held: bool) {
        for stream in &mut self.streams {
            stream.ordering.fenced = is_held;
        }
        self.wake = now;
    }

    /// Stops issuing until `resume`, except for the flushes that confirm the posted writes so far.
    pub fn pause(&mut self, now: Time) {
        self.outstanding.set_paused(true);
        for (path, last_write) in self.outstanding.unconfirmed_paths() {
            let engine = self.routes[self.operations[last_write.operation].engine as usize].engine;
            let write = Access { engine, ..Access::new(Op::Write, self.id, path.target, 0, 0, 0) };
            if let Some(flush) = self.outstanding.flush(path.stack, path.class, &write) {
                self.flushes.push_back(flush);
            }
        }
        self.wake = now;
    }

    /// Whether no transaction is outstanding.
    pub fn is_drained(&self) -> bool {
        self.outstanding.is_empty()
    }

    /// Issues again after `pause`. Each of the `avoided` paths is a target, and a port that is not to be used for that
    /// target while another leads there.
    pub fn resume(&mut self, now: Time, avoided: BTreeSet<(EndpointId, u16)>) {
        debug_assert!(self.is_drained(), "a transaction on a new path could pass one on the old path");
        self.outstanding.set_paused(false);
        self.paths.avoid(avoided);
        self.wake = now;
    }
}

/// The bytes that a write or an atomic sends when its driver has no values. No other transaction sends the same.
#[cold]
fn made_up_operands(now: Time, access: &Access) -> Box<[u8]> {
    const SOURCE_SHIFT: u32 = 54;
    const { assert!(MAX_ACCELERATORS <= 1 << (u64::BITS - SOURCE_SHIFT), "the seed must hold every bit of an id") };
    let mut bytes = vec![0; usize::from(access.len) * access.operator.operands()];
    pattern(mix(now.0) ^ access.address ^ u64::from(access.source) << SOURCE_SHIFT, &mut bytes);
    bytes.into()
}
