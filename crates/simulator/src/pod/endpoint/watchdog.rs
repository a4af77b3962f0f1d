//! Where transactions can be lost, sees to it that each of one stack's still ends: with its response, or with a status.
//!
//! A response may come after its transaction has been failed, and must not be taken for another's. So the watchdog gives
//! out the tags that the fabric sees, and rests that of a failed transaction. A response can come even later than that
//! rest ends, so the watchdog also remembers the serial of each failed transaction, which a response's stamp repeats.

use std::collections::{BTreeMap, BTreeSet, VecDeque};

use crate::pod::Plan;
use crate::pod::checker::{Checker, Fingerprint};
use flitwise_base::support::Pool;
use flitwise_base::transaction::{Access, Data, EndpointId, Engine, Op, Request, Response, Sideband, Status};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::{RecoveryPolicy, Stack};

/// The least time for which a tag is not used again, unless its response comes.
pub const REST: Picos = Picos::from_micros(1000);
/// To fail a transaction without sending it.
const REFUSAL: Picos = Picos::from_nanos(50);

pub struct Watchdog {
    timeout: Picos,
    recovery: RecoveryPolicy,
    most_tags: usize,
    posts: bool,
    copies_apart: bool,
    tags: Pool<Slot>,
    open: usize,
    /// No open transaction times out before this.
    due: Time,
    /// Requests that wait for a tag, and when one will have rested.
    held: VecDeque<(Access, Data)>,
    rested_at: Time,
    /// The fabric's tag of each that has just failed, and what it was.
    failed: Vec<(u16, Open, Status)>,
    /// The target and the operation of each failed transaction whose response has not come, keyed by its serial and tag.
    unanswered: BTreeMap<(u32, u16), (EndpointId, Op)>,
    /// Responses that were dropped because their transactions had failed.
    pub late_responses: u64,
    /// The requests that have timed out, and may yet arrive.
    pub timed_out: Vec<Fingerprint>,
    refused: VecDeque<(Time, u16)>,
    /// By target, and by whether they are copies.
    unconfirmed: BTreeMap<(EndpointId, bool), Posted>,
    pub modes: Modes,
    pub alarms: Alarms,
    /// With posted writes: the target and the serial of each request that its issuer knows may not have arrived.
    pub excused: Vec<(EndpointId, u32)>,
}

/// What it will not do until management's call.
#[derive(Default)]
pub struct Modes {
    /// It fails every request.
    pub isolated: bool,
    /// It discards others' requests, and its responses to them.
    pub dropping: bool,
    /// The targets whose connections have failed.
    pub severed: BTreeSet<EndpointId>,
    /// By target and port, the paths that management has closed.
    pub closed: BTreeSet<(EndpointId, u8)>,
}

/// Since they were last taken.
#[derive(Clone, Copy, Default)]
pub struct Alarms {
    pub timeouts: u64,
    pub errors: u64,
    pub failed_connections: u64,
}

enum Slot {
    Free,
    Open(Open),
    /// The tag is kept out of use until then, or until the response with that serial comes.
    Resting {
        until: Time,
        serial: u32,
    },
}

struct Open {
    /// The originator's.
    tag: u16,
    target: EndpointId,
    op: Op,
    deadline: Time,
    serial: u32,
    fingerprint: Fingerprint,
    /// The posted writes that it confirms.
    confirms: Posted,
}

/// Posted writes that one request for a response confirms, or will.
#[derive(Default)]
struct Posted {
    serials: Vec<u32>,
    /// One may have been lost, so that request must fail.
    in_doubt: bool,
}

fn failure(tag: u16, status: Status) -> Response {
    Response { tag, status, data: None, sideband: Sideband::BLANK }
}

impl Watchdog {
    pub fn new(timeout: Picos, Plan { capabilities, hardware, .. }: &Plan) -> Self {
        let (held, failed, refused, unconfirmed, modes, alarms, excused) = Default::default();
        Self {
            timeout,
            recovery: capabilities.recovery,
            most_tags: capabilities.tags as usize,
            posts: capabilities.posting.is_some(),
            copies_apart: hardware.qos == Some(true),
            tags: Pool::new(),
            open: 0,
            due: Time::NEVER,
            held,
            rested_at: Time::NEVER,
            failed,
            unanswered: BTreeMap::new(),
            late_responses: 0,
            timed_out: Vec::new(),
            refused,
            unconfirmed,
            modes,
            alarms,
            excused,
        }
    }

    pub fn next(&self) -> Time {
        let rested_at = if self.held.is_empty() { Time::NEVER } else { self.rested_at };
        self.refused.front().map_or(Time::NEVER, |&(at, _)| at).min(self.due).min(rested_at)
    }

    /// Whether all that it has given its stack has failed, so that a backlog there may never clear.
    pub fn has_given_up(&self) -> bool {
        self.open == 0 && self.tags.len() > 0
    }

    pub fn request(&mut self, access: Access, data: Data) {
        self.held.push_back((access, data));
    }

    /// Sends or refuses the requests that it can. Says whether the stack was told anything.
    pub fn feed(&mut self, now: Time, stack: &mut impl Stack, checker: &mut Checker) -> bool {
        let mut fed = false;
        while let Some(&(access, _)) = self.held.front() {
            let (Modes { isolated, severed, closed, .. }, Access { op, target, port, tag, posted, .. }) =
                (&self.modes, access);
            let refuses = *isolated || severed.contains(&target) || closed.contains(&(target, port));
            if !refuses && !posted && !self.has_tag(now, checker.next_serial(target)) {
                break;
            }
            let Some((mut access, data)) = self.held.pop_front() else { break };
            let way = (target, self.copies_apart && access.engine == Engine::Copy);
            let confirmed = (!posted && !access.op.returns_data()).then(|| self.unconfirmed.remove(&way));
            let confirms = confirmed.flatten().unwrap_or_default();
            if refuses && posted {
                self.unconfirmed.entry(way).or_default().in_doubt = true;
                continue;
            } else if refuses || confirms.in_doubt {
                self.excuse(target, confirms);
                self.refused.push_back((now + REFUSAL, tag));
                continue;
            }
            if !posted {
                access.tag = self.tags.insert(Slot::Free) as u16;
            }
            let (sideband @ Sideband { serial, .. }, deadline) = (checker.issue(&access, &data), now + self.timeout);
            if posted {
                self.unconfirmed.entry(way).or_default().serials.push(serial);
            } else {
                let fingerprint = Fingerprint { source: access.source, serial, digest: sideband.digest };
                self.tags[u32::from(access.tag)] =
                    Slot::Open(Open { tag, target, op, deadline, serial, fingerprint, confirms });
                (self.open, self.due) = (self.open + 1, self.due.min(deadline));
            }
            stack.request(now, Request { access, data, sideband });
            fed = true;
        }
        fed
    }

    fn excuse(&mut self, target: EndpointId, posted: Posted) {
        self.excused.extend(posted.serials.into_iter().map(|serial| (target, serial)));
    }

    /// Says whether the next tag can go to a transaction with this serial. A response is known by the two together, and
    /// serials to different targets can be equal, so a tag rests again if it would repeat those of a failed transaction.
    fn has_tag(&mut self, now: Time, serial: u32) -> bool {
        while self.has_free_tag(now) {
            if !self.unanswered.contains_key(&(serial, self.tags.next_number() as u16)) {
                return true;
            }
            self.tags.insert(Slot::Resting { until: now + REST, serial });
            self.rested_at = self.rested_at.min(now + REST);
        }
        false
    }

    /// Tags rest for as long as there are others.
    fn has_free_tag(&mut self, now: Time) -> bool {
        if self.tags.len() == self.most_tags && self.rested_at <= now {
            self.rested_at = Time::NEVER;
            for tag in 0..self.most_tags {
                match self.tags[tag as u32] {
                    Slot::Resting { until, .. } if until <= now => _ = self.free(tag as u16),
                    Slot::Resting { until, .. } => self.rested_at = self.rested_at.min(until),
                    _ => {}
                }
            }
        }
        self.tags.len() < self.most_tags
    }

    fn free(&mut self, tag: u16) -> Slot {
        self.tags.release(tag.into());
        std::mem::replace(&mut self.tags[u32::from(tag)], Slot::Free)
    }

    /// Whether a response is to the transaction that has this tag now.
    pub fn is_open(&self, tag: u16, sideband: &Sideband) -> bool {
        matches!(self.tags.get(u32::from(tag)), Some(Slot::Open(open)) if open.serial == sideband.serial)
    }

    /// Whether a response is the first to a transaction that has been failed.
    pub fn is_late(&self, tag: u16, sideband: &Sideband) -> bool {
        self.unanswered.contains_key(&(sideband.serial, tag))
    }

    /// The tag and the operation of the failed transaction, if any, that a response from `source` is the first to answer.
    pub fn late_transaction(&self, source: EndpointId, sideband: &Sideband) -> Option<(u16, Op)> {
        let mut candidates = self.unanswered.range((sideband.serial, 0)..=(sideband.serial, u16::MAX));
        candidates.find(|(_, (target, _))| *target == source).map(|(&(_, tag), &(_, op))| (tag, op))
    }

    /// Gives a response back with the originator's tag, unless it is late or the checker rejects it. A second response
    /// to a failed transaction is not late, so the checker finds it a duplicate.
    pub fn on_response(&mut self, mut response: Response, checker: &mut Checker) -> Option<Response> {
        let slot = self.tags.get(u32::from(response.tag));
        if self.unanswered.remove(&(response.sideband.serial, response.tag)).is_some() {
            self.late_responses += 1;
            let tag_waits = matches!(slot, Some(&Slot::Resting { serial, .. }) if serial == response.sideband.serial);
            // The stack and the checker may not have been told of the failure yet.
            if tag_waits && self.failed.is_empty() {
                self.free(response.tag);
            }
            return None;
        }
        match slot {
            // A port may mark a response as bad, or answer for its target.
            Some(Slot::Open(open)) if response.status != Status::Okay && open.serial == response.sideband.serial => {
                checker.abandon(response.tag);
                self.alarms.errors += 1;
            }
            _ if checker.complete(&response) => {}
            _ => return None,
        }
        let Slot::Open(Open { tag, target, confirms, .. }) = self.free(response.tag) else { return None };
        self.close(1);
        if confirms.in_doubt {
            response.status = self.recovery.refused;
            self.excuse(target, confirms);
        }
        Some(Response { tag, ..response })
    }

    fn close(&mut self, count: usize) {
        self.open -= count;
        self.due = if self.open == 0 { Time::NEVER } else { self.due };
    }

    pub fn on_failed_connection(&mut self, now: Time, target: EndpointId) {
        // Where management has closed the path already, it need not be told.
        if self.modes.closed.range((target, 0)..=(target, u8::MAX)).next().is_none() {
            self.alarms.failed_connections += 1;
            self.modes.severed.insert(target);
        }
        self.give_up(now, |other| other == target);
    }

    /// Fails all that is open to some targets.
    pub fn give_up(&mut self, now: Time, to: impl Fn(EndpointId) -> bool) {
        self.fail(now, self.recovery.refused, |open| to(open.target));
        self.unconfirmed.iter_mut().for_each(|(&(target, _), posted)| posted.in_doubt |= to(target));
    }

    /// Makes the requests fail that confirm, or will confirm, the posted writes sent so far to some targets. Each still
    /// waits for its response, so that nothing later can pass it.
    pub fn doubt_posted_writes(&mut self, to: impl Fn(EndpointId) -> bool) {
        for (&(target, _), posted) in &mut self.unconfirmed {
            posted.in_doubt |= to(target);
        }
        for slot in self.tags.iter_mut() {
            if let Slot::Open(Open { target, confirms, .. }) = slot {
                confirms.in_doubt |= !confirms.serials.is_empty() && to(*target);
            }
        }
    }

    /// Says how many.
    fn fail(&mut self, now: Time, status: Status, chosen: impl Fn(&Open) -> bool) -> usize {
        let before = self.failed.len();
        self.due = Time::NEVER;
        for (tag, slot) in (0..=u16::MAX).zip(self.tags.iter_mut()) {
            let Slot::Open(open) = slot else { continue };
            if !chosen(open) {
                self.due = self.due.min(open.deadline);
                continue;
            }
            let resting = Slot::Resting { until: now + REST, serial: open.serial };
            if let Slot::Open(open) = std::mem::replace(slot, resting) {
                self.unanswered.insert((open.serial, tag), (open.target, open.op));
                if open.deadline <= now {
                    self.timed_out.push(open.fingerprint);
                }
                self.failed.push((tag, open, status));
                self.rested_at = self.rested_at.min(now + REST);
            }
        }
        self.close(self.failed.len() - before);
        self.failed.len() - before
    }

    /// Gives the failures that the originator is to be told of now, once the stack and the checker have been.
    pub fn poll(&mut self, now: Time, stack: &mut impl Stack, checker: &mut Checker) -> Vec<Response> {
        if self.due <= now {
            self.alarms.timeouts += self.fail(now, self.recovery.timed_out, |open| open.deadline <= now) as u64;
        }
        let mut responses = Vec::new();
        for (tag, Open { tag: own, target, serial, confirms, .. }, status) in std::mem::take(&mut self.failed) {
            stack.forget(now, tag, target);
            checker.abandon(tag);
            self.excuse(target, confirms);
            if self.posts {
                self.excused.push((target, serial));
            }
            responses.push(failure(own, status));
        }
        while let Some((_, tag)) = self.refused.pop_front_if(|entry| entry.0 <= now) {
            responses.push(failure(tag, self.recovery.refused));
        }
        responses
    }
}
