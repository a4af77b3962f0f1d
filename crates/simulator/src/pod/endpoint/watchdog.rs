//! Makes every transaction of one stack end, with its response or with a failure, in a run where some can be lost.

mod wire_tags;

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use flitwise_base::transaction::{Access, Data, EndpointId, Engine, Op, Request, Response, Sideband, Status};
use flitwise_base::units::{Picos, Time};

pub use self::wire_tags::MIN_QUARANTINE;
use self::wire_tags::WireTags;
use crate::pod::checker::Checker;
use crate::pod::endpoint::delay_line::DelayLine;
use crate::pod::endpoint::outstanding::{PostedWrites, ResponseTimers, SentRequest};
use crate::pod::stack_input::StackInput;

/// The time that it takes to fail a request without sending it.
const REFUSAL_DELAY: Picos = Picos::from_nanos(50);

#[derive(Clone, Copy)]
pub struct WatchdogConfig {
    /// How long a request may wait for its response.
    pub timeout: Picos,
    /// The status of a request that got no response in time.
    pub timed_out_status: Status,
    /// The status of a request that is not sent, or is given up before its time-out.
    pub refused_status: Status,
    /// The most transactions that the stack can tell apart.
    pub max_tags: usize,
    /// Whether copies travel in a traffic class of their own, in which their posted writes are confirmed apart.
    pub confirms_copies_apart: bool,
}

/// Times out, refuses and gives up the requests of one stack.
///
/// The transactions themselves are in the table of outstanding transactions, whose [`ResponseTimers`] for this stack
/// the caller passes in. Requests go in through `enqueue` and out through `send_queued`, and responses pass through
/// `on_response`. The caller must call `poll_failures` at `next_deadline`, and after anything has been given up.
pub struct Watchdog {
    config: WatchdogConfig,
    tags: WireTags,
    /// The requests that wait for a wire tag, and those behind them.
    queued: VecDeque<(Access, Data)>,
    /// The time when to look for expired timers. A response does not postpone this, so the look may find none.
    next_timeout_check: Time,
    /// The sent requests that have failed, and of which the stack, the checker and the originator have yet to be told.
    failures: Vec<Failure>,
    /// The slots of the requests that are being refused.
    refusals: DelayLine<u16>,
    /// The state of the posted writes that no request confirms yet, keyed by target and by whether they are in the
    /// class of copies. A path without such writes has no entry.
    posted_paths: BTreeMap<(EndpointId, bool), PostedWrites>,
    pub containment: Containment,
    /// What has happened since the recovery manager last took these counts.
    pub alarms: Alarms,
    /// The number of responses that were dropped because their transactions had failed.
    pub late_responses: u64,
}

/// What a watchdog refuses to do. The fabric manager replaces all of it when it recovers the accelerator.
#[derive(Default)]
pub struct Containment {
    /// Whether every request fails.
    pub is_isolated: bool,
    /// Whether the requests of other accelerators, and the responses to them, are discarded.
    pub drops_incoming: bool,
    /// The targets whose connections have failed.
    pub failed_connections: BTreeSet<EndpointId>,
    /// The paths that the fabric manager has closed, each as a target and a port of the stack.
    pub closed_paths: BTreeSet<(EndpointId, u8)>,
}

impl Containment {
    fn refuses(&self, access: &Access) -> bool {
        self.is_isolated
            || self.failed_connections.contains(&access.target)
            || self.closed_paths.contains(&(access.target, access.port))
    }
}

/// Counts of the failures that a watchdog has seen.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Alarms {
    pub timeouts: u64,
    /// The responses that reported an error.
    pub errors: u64,
    pub failed_connections: u64,
}

struct Failure {
    request: SentRequest,
    status: Status,
    has_timed_out: bool,
}

/// The response by which the originator learns that the transaction in `slot` has failed.
fn failure_response(slot: u16, status: Status) -> Response {
    Response { tag: slot, status, data: None, sideband: Sideband::BLANK }
}

impl Watchdog {
    pub fn new(config: WatchdogConfig) -> Self {
        Self {
            config,
            tags: WireTags::new(config.max_tags),
            queued: VecDeque::new(),
            next_timeout_check: Time::NEVER,
            failures: Vec::new(),
            refusals: DelayLine::new(REFUSAL_DELAY),
            posted_paths: BTreeMap::new(),
            containment: Containment::default(),
            alarms: Alarms::default(),
            late_responses: 0,
        }
    }

    /// Returns the time when `poll_failures` or `send_queued` may next have something to do.
    pub fn next_deadline(&self) -> Time {
        let tag_release = if self.queued.is_empty() { Time::NEVER } else { self.tags.next_release() };
        self.refusals.next_deadline().min(self.next_timeout_check).min(tag_release)
    }

    /// Whether every request that the stack still holds has failed, so that a backlog there may never clear.
    pub fn has_given_up(&self, timers: &ResponseTimers) -> bool {
        timers.running() == 0 && !self.tags.are_all_free()
    }

    /// Takes a request whose tag is its slot in the table of outstanding transactions.
    pub fn enqueue(&mut self, access: Access, data: Data) {
        self.queued.push_back((access, data));
    }

    /// Sends or refuses the queued requests in order, until one has to wait for a wire tag. Returns true if the stack
    /// was given any.
    pub fn send_queued(
        &mut self,
        now: Time,
        timers: &mut ResponseTimers,
        checker: &mut Checker,
        stack: &mut dyn StackInput,
    ) -> bool {
        let mut has_sent = false;
        while let Some((access, _)) = self.queued.front() {
            let is_refused = self.containment.refuses(access);
            let serial = checker.next_serial(access.target);
            if !is_refused && !access.posted && !self.tags.has_tag_for(now, serial) {
                break;
            }
            let Some((mut access, data)) = self.queued.pop_front() else { break };
            let path = (access.target, self.config.confirms_copies_apart && access.engine == Engine::Copy);
            if access.posted {
                // A posted write cannot fail by itself. The request that confirms it fails in its place.
                let writes = self.posted_paths.entry(path).or_insert(PostedWrites::Sent);
                if is_refused {
                    *writes = PostedWrites::InDoubt;
                    continue;
                }
            } else {
                let confirmed = if access.op.returns_data() { None } else { self.posted_paths.remove(&path) };
                let confirms = confirmed.unwrap_or_default();
                if is_refused || confirms == PostedWrites::InDoubt {
                    checker.on_refused(&access);
                    self.refusals.push(now, access.tag);
                    continue;
                }
                let slot = access.tag;
                let wire_tag = self.tags.allocate(slot, serial);
                let deadline = now + self.config.timeout;
                timers.start(SentRequest { slot, wire_tag, target: access.target, op: access.op, confirms, deadline });
                self.next_timeout_check = self.next_timeout_check.min(deadline);
                access.tag = wire_tag;
            }
            let sideband = checker.issue_fallible(&access, &data);
            stack.send_request(now, Request { access, data, sideband });
            has_sent = true;
        }
        has_sent
    }

    /// Whether a response answers the open transaction that has this wire tag.
    pub fn is_open(&self, tag: u16, sideband: &Sideband) -> bool {
        self.tags.slot_of(tag, sideband.serial).is_some()
    }

    /// Whether a response is the first to a transaction that has failed.
    pub fn is_late(&self, tag: u16, sideband: &Sideband) -> bool {
        self.tags.is_late(tag, sideband.serial)
    }

    /// The wire tag and the operation of the failed transaction, if any, that a response from `responder` is the first
    /// to answer.
    pub fn late_transaction(&self, responder: EndpointId, sideband: &Sideband) -> Option<(u16, Op)> {
        self.tags.find_late(responder, sideband.serial)
    }

    /// Takes a response from the stack, and returns it with its transaction's slot in place of the wire tag.
    ///
    /// A response is dropped if it is late, or if the checker rejects it. A second response to a failed transaction is
    /// not late, so the checker counts it as a duplicate.
    pub fn on_response(
        &mut self,
        mut response: Response,
        timers: &mut ResponseTimers,
        checker: &mut Checker,
    ) -> Option<Response> {
        let wire_tag = response.tag;
        let serial = response.sideband.serial;
        if self.tags.is_late(wire_tag, serial) {
            self.late_responses += 1;
            // The tag must not be used again before the stack and the checker have been told of its failure.
            self.tags.on_late_response(wire_tag, serial, self.failures.is_empty());
            return None;
        }
        let slot = self.tags.slot_of(wire_tag, serial);
        if slot.is_some() && response.status != Status::Okay {
            checker.on_error_response(wire_tag);
            self.alarms.errors += 1;
        } else if !checker.complete(&response) {
            return None;
        }

        let request = timers.stop(slot?);
        debug_assert_eq!(request.wire_tag, wire_tag);
        self.tags.release(wire_tag);
        if timers.running() == 0 {
            self.next_timeout_check = Time::NEVER;
        }
        if request.confirms == PostedWrites::InDoubt {
            response.status = self.config.refused_status;
            checker.on_posted_writes_failed(wire_tag);
        }
        response.tag = request.slot;
        Some(response)
    }

    /// Gives up the requests to a target whose connection has failed, and refuses those that follow.
    pub fn on_failed_connection(&mut self, now: Time, target: EndpointId, timers: &mut ResponseTimers) {
        // The fabric manager need not be told about a path that it has closed already.
        let is_closed = self.containment.closed_paths.range((target, 0)..=(target, u8::MAX)).next().is_some();
        if !is_closed {
            self.alarms.failed_connections += 1;
            self.containment.failed_connections.insert(target);
        }
        self.give_up(now, &|other| other == target, timers);
    }

    /// Fails every request that has been sent to some targets, and the posted writes that no request confirms yet.
    pub fn give_up(&mut self, now: Time, is_affected: &dyn Fn(EndpointId) -> bool, timers: &mut ResponseTimers) {
        let requests = timers.stop_for(is_affected);
        self.fail(now, requests, self.config.refused_status, timers);
        self.doubt_unconfirmed_writes(is_affected);
    }

    /// Makes every request fail that confirms, or will confirm, the posted writes sent so far to some targets. A
    /// request that has been sent still waits for its response, so that nothing later can pass it.
    pub fn doubt_posted_writes(&mut self, is_affected: &dyn Fn(EndpointId) -> bool, timers: &mut ResponseTimers) {
        self.doubt_unconfirmed_writes(is_affected);
        timers.doubt_posted_writes(is_affected);
    }

    /// Times out the requests whose deadlines have come, and tells the stack and the checker of every sent request that
    /// has failed. Returns the responses by which the originator learns of those failures, and of the refusals.
    pub fn poll_failures(
        &mut self,
        now: Time,
        timers: &mut ResponseTimers,
        checker: &mut Checker,
        stack: &mut dyn StackInput,
    ) -> Vec<Response> {
        if self.next_timeout_check <= now {
            let expired = timers.stop_expired(now);
            self.alarms.timeouts += expired.len() as u64;
            self.fail(now, expired, self.config.timed_out_status, timers);
        }
        let mut responses = Vec::new();
        for Failure { request, status, has_timed_out } in self.failures.drain(..) {
            stack.forget_request(now, request.wire_tag, request.target);
            checker.on_abandoned(request.wire_tag, has_timed_out);
            responses.push(failure_response(request.slot, status));
        }
        while let Some(slot) = self.refusals.pop_due(now) {
            responses.push(failure_response(slot, self.config.refused_status));
        }
        responses
    }

    fn doubt_unconfirmed_writes(&mut self, is_affected: &dyn Fn(EndpointId) -> bool) {
        for (&(target, _), writes) in &mut self.posted_paths {
            if is_affected(target) {
                *writes = PostedWrites::InDoubt;
            }
        }
    }

    /// Fails requests whose timers have just been stopped. Requests that fail together do so in the order of their wire
    /// tags, as if hardware swept its tag table.
    fn fail(&mut self, now: Time, mut requests: Vec<SentRequest>, status: Status, timers: &ResponseTimers) {
        requests.sort_by_key(|request| request.wire_tag);
        for request in requests {
            self.tags.quarantine(now, request.wire_tag, request.target, request.op);
            self.failures.push(Failure { request, status, has_timed_out: request.deadline <= now });
        }
        self.next_timeout_check = timers.next_deadline();
    }
}
