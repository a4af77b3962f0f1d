//! Watches both ends of every transaction: each must arrive once, unchanged, and in the order that its
//! fabric promises. It knows nothing of any protocol, and keeps its own books.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::AddAssign;

use serde::Serialize;

use crate::pod::Plan;
use flitwise_base::support::{PeerMap, prefetch};
use flitwise_base::transaction::{
    Access, Data, DelayBreakdown, ENGINES, EndpointId, Engine, Request, Response, Sideband,
};
use flitwise_protocol::{Order, Reach};

/// What went wrong without the issuer being told, in transactions.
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

/// Names one request in a pod. Each pair of stacks counts its own serials, so the port is part of the name.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct RequestId {
    pub source: EndpointId,
    pub target: EndpointId,
    /// The target's port by which the request arrives.
    pub port: u16,
    pub serial: u32,
}

/// What a whole pod knows of the requests that did not arrive, on a fabric that posts writes.
#[derive(Default)]
pub struct Gaps {
    /// The requests that never arrived, though a later one did.
    pub missing: BTreeSet<RequestId>,
    /// The requests whose issuers were told that they may not have arrived.
    pub excused: BTreeSet<RequestId>,
}

impl Gaps {
    /// How many requests were lost without their issuers being told.
    pub fn unexcused(&self) -> u64 {
        self.missing.difference(&self.excused).count() as u64
    }
}

/// Names a request by its source and its stamp. The digest covers its target and its address.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Fingerprint {
    pub source: EndpointId,
    pub serial: u32,
    pub digest: u32,
}

/// What a whole pod knows of the requests that arrived behind later ones.
#[derive(Default)]
pub struct Stragglers {
    /// The requests that a later one has passed, against the order that was promised.
    pub overtaken: Vec<Fingerprint>,
    /// The requests whose issuers were told that they had timed out. No order is promised for those.
    pub timed_out: BTreeSet<Fingerprint>,
}

impl Stragglers {
    /// How many of the requests that were passed had timed out.
    pub fn excused(&self) -> u64 {
        self.overtaken.iter().filter(|request| self.timed_out.contains(request)).count() as u64
    }
}

/// The books of one stack.
pub struct Checker {
    id: EndpointId,
    /// By engine: the order promised, and the size of a line.
    promises: [(Order, u64); ENGINES],
    outbound: PeerMap<Outbound>,
    inbound: PeerMap<Inbound>,
    /// By tag.
    open: Vec<Option<Open>>,
    /// By source and serial: the requests that have arrived before their turn, each with what it must keep its order with.
    early: BTreeMap<(EndpointId, u64), (u8, u64)>,
    /// By source, the serials that have been waited for too long.
    missing: BTreeSet<(EndpointId, u64)>,
    found: Integrity,
    /// The requests that `found` counts as misordered.
    pub overtaken: Vec<Fingerprint>,
    /// Posted writes issued, less those that arrived. Over the whole pod it must come to nothing.
    pub missing_posted: i64,
}

/// A gap that so many later requests have passed is set aside, so that a loss does not make the books grow.
const MAX_EARLY: u32 = 1024;

/// The bit of a stamp's digest that marks a posted write.
const POSTED: u32 = 1;

#[derive(Default)]
struct Outbound {
    issued: u32,
    /// One more than the latest serial answered, in each lane of responses that keeps its order.
    answered: [u32; 4],
}

#[derive(Default)]
#[repr(Rust, packed(4))]
struct Inbound {
    /// Every serial below this has arrived, or is missing.
    next: u64,
    /// How many later ones have arrived already.
    early: u32,
}

#[derive(Clone, Copy)]
struct Open {
    serial: u32,
    digest: u32,
    target: EndpointId,
    /// Its place in `Outbound::answered`, if it has one.
    lane: u8,
}

impl Checker {
    pub fn new(id: EndpointId, Plan { capabilities, hardware, .. }: &Plan) -> Self {
        let mut promises = capabilities.segmentation.map(|segmentation| (segmentation.order, segmentation.line));
        let [cores, copy] = [Engine::Cores, Engine::Copy].map(|engine| engine as usize);
        // Copies that pass for the cores' but are spread otherwise cannot be told from them.
        if hardware.qos == Some(false) && promises[cores] != promises[copy] && promises[copy].0.reach != Reach::All {
            promises[cores].0 = Order::NONE;
        }
        let (outbound, inbound, open, early, missing, found) = Default::default();
        Self { id, promises, outbound, inbound, open, early, missing, found, overtaken: Vec::new(), missing_posted: 0 }
    }

    /// Opens a transaction, and gives the stamp to send with it.
    #[inline(always)]
    pub fn issue(&mut self, access: &Access, data: &Data) -> Sideband {
        let issued = &mut self.outbound.entry(access.target).issued;
        let (serial, digest, tag) = (*issued, request_digest(access, data), usize::from(access.tag));
        *issued = serial.wrapping_add(1);
        let delays = if access.followed { DelayBreakdown::followed_from(self.id) } else { DelayBreakdown::default() };
        if access.posted {
            self.missing_posted += 1;
            return Sideband { serial, digest: digest | POSTED, delays, ..Sideband::BLANK };
        }
        if tag >= self.open.len() {
            self.open.resize(tag + 1, None);
        }
        let Order { reach, reads_apart, engines_apart } = self.promises[access.engine as usize].0;
        let lane = 2 * u8::from(engines_apart && access.engine == Engine::Copy) + u8::from(access.op.returns_data());
        let lane = if reach == Reach::All && !reads_apart { lane } else { u8::MAX };
        let open = Open { serial, digest, target: access.target, lane };
        self.found.lost += u64::from(self.open[tag].replace(open).is_some());
        Sideband { serial, digest, delays, ..Sideband::BLANK }
    }

    /// The serial that `issue` will give to the next request to `target`.
    pub fn next_serial(&mut self, target: EndpointId) -> u32 {
        self.outbound.entry(target).issued
    }

    /// A request has reached this accelerator. False if it has before.
    #[inline(always)]
    pub fn arrive(&mut self, Request { access, data, sideband }: &Request) -> bool {
        let inbound = self.inbound.entry(access.source);
        let ahead = sideband.serial.wrapping_sub(inbound.next as u32) as i32;
        if ahead == 0 && inbound.early == 0 {
            inbound.next += 1;
        } else {
            std::hint::cold_path();
            if !self.arrive_out_of_turn(access, sideband.digest, ahead) {
                return false;
            }
        }
        self.missing_posted -= i64::from(sideband.digest & POSTED);
        let digest = request_digest(&Access { target: self.id, ..*access }, data);
        self.found.corrupted += u64::from(digest != sideband.digest & !POSTED);
        true
    }

    #[inline(never)]
    fn arrive_out_of_turn(&mut self, access: &Access, digest: u32, ahead: i32) -> bool {
        let (source, early, (order, line)) = (access.source, &mut self.early, self.promises[access.engine as usize]);
        let inbound = self.inbound.entry(source);
        let engine = if order.engines_apart { access.engine as u8 } else { 0 };
        let kind = u8::from(order.reads_apart && access.op.sends_data());
        let stream = (2 * engine + kind, if order.reach == Reach::Line { access.address / line } else { 0 });
        let serial = inbound.next.wrapping_add_signed(ahead.into());
        let is_new = if ahead < 0 {
            self.missing.remove(&(source, serial))
        } else {
            early.insert((source, serial), stream).is_none()
        };
        if !is_new {
            self.found.duplicated += 1;
            return false;
        }
        inbound.early += u32::from(ahead >= 0);
        let from = |serial| (source, serial)..(source, u64::MAX);
        let overtaken = order.reach != Reach::None && early.range(from(serial + 1)).any(|(_, &other)| other == stream);
        if overtaken {
            self.found.misordered += 1;
            self.overtaken.push(Fingerprint { source, serial: serial as u32, digest });
        }
        if inbound.early > MAX_EARLY
            && let Some((&(_, first), _)) = early.range(from(0)).next()
        {
            self.missing.extend((inbound.next..first).map(|serial| (source, serial)));
            inbound.next = first;
        }
        while early.remove(&(source, inbound.next)).is_some() {
            (inbound.next, inbound.early) = (inbound.next + 1, inbound.early - 1);
        }
        true
    }

    /// The source and the serial of each request that has not arrived, though a later one has.
    pub fn gaps(&self) -> impl Iterator<Item = (EndpointId, u32)> {
        let recent = self.inbound.iter().flat_map(|(source, inbound)| {
            let last = self.early.range((source, 0)..(source, u64::MAX)).next_back().map_or(0, |(key, _)| key.1);
            (inbound.next..last).map(move |serial| (source, serial)).filter(|key| !self.early.contains_key(key))
        });
        recent.chain(self.missing.iter().copied()).map(|(source, serial)| (source, serial as u32))
    }

    /// A response has come back. False if no open transaction is waiting for it.
    #[inline(always)]
    pub fn complete(&mut self, response: &Response) -> bool {
        let slot = self.open.get_mut(usize::from(response.tag)).inspect(|slot| prefetch::after(*slot));
        let Some(open) = slot.and_then(|slot| slot.take_if(|open| open.serial == response.sideband.serial)) else {
            self.found.duplicated += 1;
            return false;
        };
        self.found.corrupted += u64::from(response_digest(open.digest, response) != response.sideband.digest);
        if open.lane < 4 {
            let answered = &mut self.outbound.entry(open.target).answered[usize::from(open.lane)];
            if (open.serial.wrapping_sub(*answered) as i32) < 0 {
                self.found.misordered += 1;
            } else {
                *answered = open.serial.wrapping_add(1);
            }
        }
        true
    }

    /// The issuer has been told that a transaction failed.
    pub fn abandon(&mut self, tag: u16) {
        self.open.get_mut(usize::from(tag)).map(Option::take);
    }

    /// The targets of the transactions that are still open.
    pub fn unanswered(&self) -> impl Iterator<Item = EndpointId> {
        self.open.iter().flatten().map(|open| open.target)
    }

    /// Once the run is over, what is still open is lost.
    pub fn verdict(&self) -> Integrity {
        Integrity { lost: self.found.lost + self.unanswered().count() as u64, ..self.found }
    }
}

/// Vouches for a response as it leaves its target's memory.
#[inline(always)]
pub fn seal(response: &mut Response) {
    response.sideband.digest = response_digest(response.sideband.digest, response);
}

/// Not every fabric sends the tag. A wrong one shows when the response finds no transaction open.
#[inline(always)]
fn request_digest(access: &Access, data: &Data) -> u32 {
    let Access { op, operator, source, target, address, len, .. } = *access;
    let ids = u64::from(source) << 54 | u64::from(target) << 44;
    digest(spread(address) ^ (ids | (op as u64) << 32 | (operator as u64) << 16 | u64::from(len)), data) & !POSTED
}

#[inline(always)]
fn response_digest(request: u32, response: &Response) -> u32 {
    digest(u64::from(request) << 8 | response.status as u64, &response.data)
}

/// Every bit of the word affects the low half.
#[inline(always)]
fn spread(word: u64) -> u64 {
    word.wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(32)
}

#[inline(always)]
fn digest(fields: u64, data: &Data) -> u32 {
    spread(fields) as u32 ^ data.as_deref().map_or(0, data_digest)
}

#[cold]
fn data_digest(data: &[u8]) -> u32 {
    !crc32fast::hash(data)
}
