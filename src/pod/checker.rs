//! Watches both ends of every transaction: each must arrive once, unchanged, and in the order that its
//! fabric promises. It knows nothing of any protocol, and keeps its own books.

use std::collections::BTreeMap;
use std::ops::AddAssign;

use serde::Serialize;

use crate::protocol::{Cutting, Order};
use crate::support::{PeerMap, prefetch};
use crate::transaction::{Access, Data, ENGINES, Id, Request, Response, Stamp};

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

/// The books of one stack.
pub struct Checker {
    id: Id,
    /// By engine: the order promised, and the size of a line.
    promises: [(Order, u64); ENGINES],
    outbound: PeerMap<Outbound>,
    inbound: PeerMap<Inbound>,
    /// By tag.
    open: Vec<Option<Open>>,
    found: Integrity,
    /// Posted writes issued, less those that arrived. Over the whole pod it must come to nothing.
    pub missing_posted: i64,
}

/// The bit of a stamp's digest that marks a posted write.
const POSTED: u32 = 1;

#[derive(Default)]
struct Outbound {
    issued: u32,
    /// One more than the latest serial answered without data, and with.
    answered: [u32; 2],
}

#[derive(Default)]
struct Inbound {
    /// Every serial below this has arrived.
    next: u64,
    /// Later ones that have arrived already, each with what it must keep its order with.
    early: BTreeMap<u64, (u8, u64)>,
}

#[derive(Clone, Copy)]
struct Open {
    serial: u32,
    digest: u32,
    target: Id,
    returns_data: bool,
    in_order: bool,
}

impl Checker {
    pub fn new(id: Id, cutting: &[Cutting; ENGINES]) -> Self {
        let promises = cutting.map(|cutting| (cutting.order, cutting.line.unwrap_or(cutting.block)));
        let (outbound, inbound, open, found) = Default::default();
        Self { id, promises, outbound, inbound, open, found, missing_posted: 0 }
    }

    /// Opens a transaction, and gives the stamp to send with it.
    #[inline(always)]
    pub fn issue(&mut self, access: &Access, data: &Data) -> Stamp {
        let issued = &mut self.outbound.entry(access.target).issued;
        let (serial, digest, tag) = (*issued, request_digest(access, data), usize::from(access.tag));
        *issued = serial.wrapping_add(1);
        if access.posted {
            self.missing_posted += 1;
            return Stamp { serial, digest: digest | POSTED, ..Stamp::BLANK };
        }
        if tag >= self.open.len() {
            self.open.resize(tag + 1, None);
        }
        let in_order = self.promises[access.engine as usize].0 == Order::Strict;
        let open = Open { serial, digest, target: access.target, returns_data: access.op.returns_data(), in_order };
        self.found.lost += u64::from(self.open[tag].replace(open).is_some());
        Stamp { serial, digest, ..Stamp::BLANK }
    }

    /// A request has reached this accelerator. False if it has before.
    #[inline(always)]
    pub fn arrive(&mut self, Request { access, data, stamp }: &Request) -> bool {
        let Inbound { next, early } = self.inbound.entry(access.source);
        let ahead = stamp.serial.wrapping_sub(*next as u32) as i32;
        if ahead == 0 && early.is_empty() {
            *next += 1;
        } else {
            std::hint::cold_path();
            let (order, line) = self.promises[access.engine as usize];
            let apart = order == Order::SameLineAndKind && access.op.sends_data();
            let stream = (2 * access.engine as u8 + u8::from(apart), access.address / line);
            let serial = next.wrapping_add_signed(ahead.into());
            if ahead < 0 || early.insert(serial, stream).is_some() {
                self.found.duplicated += 1;
                return false;
            }
            let mut overtakers = early.range(serial + 1..);
            self.found.misordered += u64::from(match order {
                Order::Strict => overtakers.next().is_some(),
                Order::SameLine | Order::SameLineAndKind => overtakers.any(|(_, &other)| other == stream),
                Order::None => false,
            });
            while early.remove(next).is_some() {
                *next += 1;
            }
        }
        self.missing_posted -= i64::from(stamp.digest & POSTED);
        let digest = request_digest(&Access { target: self.id, ..*access }, data);
        self.found.corrupted += u64::from(digest != stamp.digest & !POSTED);
        true
    }

    /// A response has come back. False if no open transaction is waiting for it.
    #[inline(always)]
    pub fn complete(&mut self, response: &Response) -> bool {
        let slot = self.open.get_mut(usize::from(response.tag)).inspect(|slot| prefetch::after(*slot));
        let Some(open) = slot.and_then(|slot| slot.take_if(|open| open.serial == response.stamp.serial)) else {
            self.found.duplicated += 1;
            return false;
        };
        self.found.corrupted += u64::from(response_digest(open.digest, response) != response.stamp.digest);
        if open.in_order {
            let answered = &mut self.outbound.entry(open.target).answered[usize::from(open.returns_data)];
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
        self.open[usize::from(tag)] = None;
    }

    /// The targets of the transactions that are still open.
    pub fn unanswered(&self) -> impl Iterator<Item = Id> {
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
    response.stamp.digest = response_digest(response.stamp.digest, response);
}

/// Not every fabric sends the tag. A wrong one shows when the response finds no transaction open.
#[inline(always)]
fn request_digest(access: &Access, data: &Data) -> u32 {
    let Access { op, source, target, address, len, .. } = *access;
    let ids = u64::from(source) << 54 | u64::from(target) << 44;
    digest(spread(address) ^ (ids | (op as u64) << 32 | u64::from(len)), data) & !POSTED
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
