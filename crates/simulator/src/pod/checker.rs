//! Watches both ends of every transaction, each of which must arrive once, unchanged, and in the order that its fabric
//! promises.
//!
//! The checker knows no protocol. It keeps its own tables, and shares no logic with the accelerator that it checks.

mod digest;
mod excuses;

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{AddAssign, Range};

use flitwise_base::support::{PeerMap, prefetch};
use flitwise_base::transaction::{
    Access, Data, DelayBreakdown, ENGINES, EndpointId, Engine, Request, Response, Sideband,
};
use flitwise_protocol::{Order, Reach};
use serde::Serialize;

pub use self::digest::seal;
use self::digest::{POSTED_BIT, request_digest, response_digest};
use self::excuses::Excuses;
pub use self::excuses::{Fingerprint, Gaps, OvertakenRequests, RequestId};

/// A request is set aside as missing once this many later ones have passed it, so that a loss does not make the table
/// of early requests grow for ever.
const MAX_EARLY: u32 = 1024;

/// The number of streams in which responses can keep their order: two engines, each with reads and writes.
const RESPONSE_STREAMS: usize = 4;

/// Stands for the response stream of a request whose response may come in any order.
const UNORDERED: u8 = u8::MAX;

/// Counts the transactions that went wrong without their issuers being told.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Integrity {
    pub lost: u64,
    pub duplicated: u64,
    pub corrupted: u64,
    pub misordered: u64,
}

impl AddAssign for Integrity {
    fn add_assign(&mut self, other: Self) {
        self.lost += other.lost;
        self.duplicated += other.duplicated;
        self.corrupted += other.corrupted;
        self.misordered += other.misordered;
    }
}

/// What a fabric promises, which is all that a checker knows of it.
#[derive(Clone, Copy)]
pub struct CheckerConfig {
    /// The order that each engine's requests keep.
    pub promises: [OrderPromise; ENGINES],
    pub has_posted_writes: bool,
    /// Whether copies travel in a traffic class of their own, in which their posted writes are confirmed apart.
    pub confirms_copies_apart: bool,
}

/// The order that the requests of one engine keep on one path.
#[derive(Clone, Copy, PartialEq)]
pub struct OrderPromise {
    pub order: Order,
    /// The size of the aligned block that `Reach::Line` refers to.
    pub line_bytes: u64,
}

/// Checks the transactions that one stack sends and receives.
///
/// A transaction passes through `issue` at its source, `arrive` and [`seal`] at its target, and `complete` back at its
/// source. Where transactions can fail, the source calls `issue_fallible` in place of `issue`, and reports each failure
/// to one of the `on_` methods. The methods from `verdict` on are for the end of the run.
pub struct Checker {
    id: EndpointId,
    promises: [OrderPromise; ENGINES],
    targets: PeerMap<TargetState>,
    sources: PeerMap<SourceState>,
    /// The requests that await a response, indexed by tag.
    open: Vec<Option<OpenRequest>>,
    /// The requests that have arrived before their turn, keyed by source and serial.
    early: BTreeMap<(EndpointId, u64), OrderedStream>,
    /// The source and the serial of each request that more than `MAX_EARLY` later ones have passed.
    missing: BTreeSet<(EndpointId, u64)>,
    found: Integrity,
    /// The requests that `found` counts as misordered.
    overtaken: Vec<Fingerprint>,
    missing_posted: i64,
    excuses: Box<Excuses>,
}

/// What a checker knows of its stack's requests to one target.
#[derive(Default)]
struct TargetState {
    next_serial: u32,
    /// One more than the latest serial that has been answered, in each response stream.
    answered: [u32; RESPONSE_STREAMS],
}

/// What a checker knows of the requests from one source.
#[derive(Default)]
#[repr(Rust, packed(4))]
struct SourceState {
    /// The lowest serial that has neither arrived nor been set aside as missing. It is extended so that it never wraps.
    expected: u64,
    /// The number of requests with higher serials that have arrived.
    early: u32,
}

#[derive(Clone, Copy)]
struct OpenRequest {
    serial: u32,
    digest: u32,
    target: EndpointId,
    /// An index into `TargetState::answered`, or `UNORDERED`.
    response_stream: u8,
}

// A large pod has a `SourceState` for each pair of stacks, and an `OpenRequest` for each transaction in flight.
const _: () = assert!(size_of::<SourceState>() == 12 && size_of::<Option<OpenRequest>>() <= 16);

/// Requests from one source must keep their order if and only if they belong to the same stream. A field is zero if the
/// fabric's promise does not depend on it.
#[derive(Clone, Copy, PartialEq)]
struct OrderedStream {
    engine: u8,
    is_write: bool,
    line: u64,
}

impl OrderPromise {
    fn stream_of(self, access: &Access) -> OrderedStream {
        let Self { order, line_bytes } = self;
        OrderedStream {
            engine: if order.engines_apart { access.engine as u8 } else { 0 },
            is_write: order.reads_apart && access.op.sends_data(),
            line: if order.reach == Reach::Line { access.address / line_bytes } else { 0 },
        }
    }
}

/// The keys of the requests from `source` whose serials are at least `first`.
fn serials_from(source: EndpointId, first: u64) -> Range<(EndpointId, u64)> {
    (source, first)..(source, u64::MAX)
}

impl Checker {
    /// Makes the checker of one stack of accelerator `id`.
    pub fn new(id: EndpointId, config: CheckerConfig) -> Self {
        Self {
            id,
            promises: config.promises,
            targets: PeerMap::default(),
            sources: PeerMap::default(),
            open: Vec::new(),
            early: BTreeMap::new(),
            missing: BTreeSet::new(),
            found: Integrity::default(),
            overtaken: Vec::new(),
            missing_posted: 0,
            excuses: Box::new(Excuses::new(config.has_posted_writes, config.confirms_copies_apart)),
        }
    }

    /// Opens a transaction, and returns the sideband to send with it.
    #[inline(always)]
    pub fn issue(&mut self, access: &Access, data: &Data) -> Sideband {
        let target = self.targets.entry(access.target);
        let serial = target.next_serial;
        target.next_serial = serial.wrapping_add(1);
        let digest = request_digest(access, data);
        let delays = if access.traced { DelayBreakdown::traced_from(self.id) } else { DelayBreakdown::default() };
        if access.posted {
            self.missing_posted += 1;
            return Sideband { serial, digest: digest | POSTED_BIT, delays, ..Sideband::BLANK };
        }

        let tag = usize::from(access.tag);
        if tag >= self.open.len() {
            self.open.resize(tag + 1, None);
        }
        let Order { reach, reads_apart, engines_apart } = self.promises[access.engine as usize].order;
        let stream = 2 * u8::from(engines_apart && access.engine == Engine::Copy) + u8::from(access.op.returns_data());
        let response_stream = if reach == Reach::All && !reads_apart { stream } else { UNORDERED };
        let displaced = self.open[tag].replace(OpenRequest { serial, digest, target: access.target, response_stream });
        self.found.lost += u64::from(displaced.is_some());
        Sideband { serial, digest, delays, ..Sideband::BLANK }
    }

    /// Opens a transaction as `issue` does, and also records which posted writes its failure would excuse.
    pub fn issue_fallible(&mut self, access: &Access, data: &Data) -> Sideband {
        let sideband = self.issue(access, data);
        self.excuses.on_sent(access, sideband.serial);
        sideband
    }

    /// The serial that `issue` will give to the next request to `target`.
    pub fn next_serial(&self, target: EndpointId) -> u32 {
        self.targets.get(target).map_or(0, |target| target.next_serial)
    }

    /// Checks a request that has reached this accelerator. Returns false if it is a duplicate.
    #[inline(always)]
    pub fn arrive(&mut self, Request { access, data, sideband }: &Request) -> bool {
        let source = self.sources.entry(access.source);
        let ahead = sideband.serial.wrapping_sub(source.expected as u32) as i32;
        if ahead == 0 && source.early == 0 {
            source.expected += 1;
        } else {
            std::hint::cold_path();
            if !self.arrive_out_of_turn(access, sideband.digest, ahead) {
                return false;
            }
        }
        self.missing_posted -= i64::from(sideband.digest & POSTED_BIT);
        let digest = request_digest(&Access { target: self.id, ..*access }, data);
        self.found.corrupted += u64::from(digest != sideband.digest & !POSTED_BIT);
        true
    }

    /// Handles a request whose serial is `ahead` of the expected one, or which comes while others are early. Returns
    /// false if it is a duplicate.
    #[inline(never)]
    fn arrive_out_of_turn(&mut self, access: &Access, digest: u32, ahead: i32) -> bool {
        let source = access.source;
        let state = self.sources.entry(source);
        let promise = self.promises[access.engine as usize];
        let stream = promise.stream_of(access);
        let serial = state.expected.wrapping_add_signed(ahead.into());
        let is_new = if ahead < 0 {
            self.missing.remove(&(source, serial))
        } else {
            self.early.insert((source, serial), stream).is_none()
        };
        if !is_new {
            self.found.duplicated += 1;
            return false;
        }
        state.early += u32::from(ahead >= 0);

        let was_overtaken = promise.order.reach != Reach::None
            && self.early.range(serials_from(source, serial + 1)).any(|(_, &later)| later == stream);
        if was_overtaken {
            self.found.misordered += 1;
            self.overtaken.push(Fingerprint { source, serial: serial as u32, digest });
        }

        if state.early > MAX_EARLY
            && let Some((&(_, first_early), _)) = self.early.range(serials_from(source, 0)).next()
        {
            self.missing.extend((state.expected..first_early).map(|serial| (source, serial)));
            state.expected = first_early;
        }
        while self.early.remove(&(source, state.expected)).is_some() {
            state.expected += 1;
            state.early -= 1;
        }
        true
    }

    /// Checks a response that has come back. Returns false if no open transaction awaits it.
    #[inline(always)]
    pub fn complete(&mut self, response: &Response) -> bool {
        let mut answered = None;
        if let Some(entry) = self.open.get_mut(usize::from(response.tag)) {
            prefetch::after(entry);
            answered = entry.take_if(|request| request.serial == response.sideband.serial);
        }
        let Some(request) = answered else {
            self.found.duplicated += 1;
            return false;
        };
        self.found.corrupted += u64::from(response_digest(request.digest, response) != response.sideband.digest);
        let stream = usize::from(request.response_stream);
        if stream < RESPONSE_STREAMS {
            let answered = &mut self.targets.entry(request.target).answered[stream];
            if (request.serial.wrapping_sub(*answered) as i32) < 0 {
                self.found.misordered += 1;
            } else {
                *answered = request.serial.wrapping_add(1);
            }
        }
        true
    }

    /// Notes that the issuer has failed a request without sending it.
    pub fn on_refused(&mut self, access: &Access) {
        self.excuses.on_refused(access);
    }

    /// Closes a transaction whose response reports an error. The response's contents are not checked, because a port
    /// may have marked it as bad or answered in place of the target.
    pub fn on_error_response(&mut self, tag: u16) {
        self.open[usize::from(tag)] = None;
    }

    /// Notes that the issuer has failed a request in spite of its response, since posted writes before it may be lost.
    pub fn on_posted_writes_failed(&mut self, tag: u16) {
        self.excuses.excuse_writes_confirmed_by(tag);
    }

    /// Closes a transaction that its issuer has failed without a response.
    pub fn on_abandoned(&mut self, tag: u16, has_timed_out: bool) {
        let Some(OpenRequest { serial, digest, target, .. }) = self.open[usize::from(tag)].take() else { return };
        self.excuses.on_abandoned(tag, target, serial);
        if has_timed_out {
            self.excuses.timed_out.push(Fingerprint { source: self.id, serial, digest });
        }
    }

    /// What has gone wrong at this stack. A transaction that is still open counts as lost.
    pub fn verdict(&self) -> Integrity {
        Integrity { lost: self.found.lost + self.unanswered().count() as u64, ..self.found }
    }

    /// The number of posted writes that this stack has sent, less the number that it has received. The sum over a pod
    /// must be zero.
    pub fn missing_posted(&self) -> i64 {
        self.missing_posted
    }

    /// The target of each transaction that is still open.
    pub fn unanswered(&self) -> impl Iterator<Item = EndpointId> {
        self.open.iter().flatten().map(|request| request.target)
    }

    /// Adds the requests that were overtaken on their way here, and this stack's requests that have timed out.
    pub fn report_overtaken_requests(&self, overtaken_requests: &mut OvertakenRequests) {
        overtaken_requests.overtaken.extend(&self.overtaken);
        overtaken_requests.timed_out.extend(&self.excuses.timed_out);
    }

    /// Adds the requests that are missing here, and this stack's requests whose loss would be excused.
    ///
    /// `port` is the stack's first port. `arrival_port` gives the port at which its requests reach a target.
    pub fn report_gaps(&self, port: u16, arrival_port: &dyn Fn(EndpointId) -> Option<u16>, gaps: &mut Gaps) {
        let mut add_missing = |source, serial: u64| {
            gaps.missing.insert(RequestId { source, target: self.id, port, serial: serial as u32 });
        };
        for (source, state) in self.sources.iter() {
            let Some((&(_, latest), _)) = self.early.range(serials_from(source, 0)).next_back() else { continue };
            for serial in (state.expected..latest).filter(|&serial| !self.early.contains_key(&(source, serial))) {
                add_missing(source, serial);
            }
        }
        for &(source, serial) in &self.missing {
            add_missing(source, serial);
        }
        for &(target, serial) in &self.excuses.excused {
            if let Some(port) = arrival_port(target) {
                gaps.excused.insert(RequestId { source: self.id, target, port, serial });
            }
        }
    }
}
