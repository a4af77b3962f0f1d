//! The source's side of an accelerator: takes operations from its driver, cuts them into transactions,
//! spreads those over its stacks, and follows each to its response.

use std::collections::VecDeque;

use super::Plan;
use super::memory::pattern;
use super::paths::Paths;
use super::statistics::{Phase, Timeline};
use crate::engine::Progress;
use crate::protocol::{Cutting, Profile};
use crate::support::{PeerMap, Pool, mix, prefetch};
use crate::transaction::{
    Access, Data, Driver, ENGINES, Engine, IMMEDIATE, Id, Op, Operation, Response, Signal, Status,
};
use crate::units::{Picos, Time};

pub struct Originator {
    id: Id,
    paths: Paths,
    cutting: [Cutting; ENGINES],
    has_messages: bool,
    doorbell: u64,
    with_values: bool,
    driver: Box<dyn Driver>,
    concurrent: bool,
    watches_memory: bool,
    pub signals: Vec<Signal>,
    operations: Pool<Pending>,
    /// The operation whose transaction goes next, and the others that have some still to issue. They
    /// take turns, one transaction each.
    current: Option<u32>,
    in_line: VecDeque<u32>,
    stacks: Vec<Tags>,
    tags_per_stack: usize,
    /// The transactions and bytes that each stack, or each gang of them, may still send. The last may
    /// overdraw the bytes.
    room: Vec<(u32, i64)>,
    /// Posted writes that may wait on one stack for a write that asks for a response.
    most_unconfirmed: u32,
    /// When `poll` may next give a transaction.
    wake: Time,
    pub last_completion: Option<Time>,
    /// The shortest round trip of a transaction.
    pub fastest: Picos,
}

/// One stack's transactions in flight.
struct Tags {
    pieces: Pool<Piece>,
    /// Its place in `Originator::room`.
    gang: usize,
    /// By target: the latest posted write that no request for a response has followed yet.
    latest_posted: PeerMap<Option<u16>>,
    unconfirmed: u32,
}

/// A transaction in flight. A free tag has no bytes.
#[derive(Clone, Copy, Default)]
struct Piece {
    operation: u32,
    len: u16,
    /// The tag of the posted write before it, which is done when this is.
    after: Option<u16>,
}

/// Its `address` and `size` are those of what has not been issued yet.
#[derive(Clone, Copy)]
struct Pending {
    op: Op,
    engine: Engine,
    /// A message is to follow.
    notifies: bool,
    target: Id,
    phase: u8,
    failed: bool,
    label: u32,
    in_flight: u32,
    address: u64,
    size: u64,
    /// `Time::NEVER` until the endpoint has room, for an operation that is due then.
    due: Time,
    departed: Time,
    delivered: Time,
}

impl Originator {
    pub fn new(id: Id, plan: &Plan, profile: &Profile, driver: Box<dyn Driver>) -> Self {
        let stacks = plan.wiring.far_ends(id).len() / profile.ports_per_stack;
        let room = plan.hardware.outstanding * profile.ports_per_stack as u32;
        let bytes = plan.hardware.outstanding_bytes.0 * profile.ports_per_stack as u64;
        let tags = |stack: usize| Tags {
            pieces: Pool::new(),
            gang: stack / profile.gang,
            latest_posted: PeerMap::default(),
            unconfirmed: 0,
        };
        Self {
            id,
            paths: Paths::new(id, &plan.wiring, profile.ports_per_stack),
            cutting: profile.cutting,
            has_messages: profile.has_messages,
            doorbell: plan.doorbell,
            with_values: plan.hardware.pod.wire,
            concurrent: driver.concurrent(),
            watches_memory: driver.watches_memory(),
            driver,
            signals: Vec::new(),
            operations: Pool::new(),
            current: None,
            in_line: VecDeque::new(),
            stacks: (0..stacks).map(tags).collect(),
            tags_per_stack: profile.tags as usize,
            room: vec![(room, bytes as i64); stacks / profile.gang],
            // Few enough to leave most tags in use, and enough that responses take no room to speak of.
            most_unconfirmed: if profile.posts_writes {
                room.min((bytes / 256) as u32) / profile.gang as u32 / 8
            } else {
                0
            },
            wake: Time::ZERO,
            last_completion: None,
            fastest: Picos(u64::MAX),
        }
    }

    #[inline(always)]
    pub fn next(&self) -> Time {
        self.wake
    }

    pub fn is_finished(&self) -> bool {
        self.operations.len() == 0 && self.driver.exhausted()
    }

    pub fn waits_for(&self) -> Option<String> {
        self.driver.waits_for()
    }

    #[inline(always)]
    pub fn on_served(&mut self, now: Time, access: &Access) {
        if self.watches_memory {
            self.driver.on_served(now, access, &mut self.signals);
            self.wake = self.wake.min(now);
        }
    }

    pub fn on_signal(&mut self, now: Time, number: u32) {
        self.driver.on_signal(now, number);
        self.wake = self.wake.min(now);
    }

    /// The transaction for a message.
    fn message(&self, op: Op) -> Op {
        if self.has_messages { op } else { Op::Write }
    }

    /// The next transaction to issue now, and its stack. It waits, and all behind it, while that stack
    /// has no tag free.
    #[inline(always)]
    pub fn poll(&mut self, now: Time, phases: &mut [Phase], progress: &mut Progress) -> Option<(usize, Access, Data)> {
        while self.concurrent || self.current.is_none() {
            self.wake = self.driver.next_due();
            if self.wake > now {
                break;
            }
            let Operation { op, engine, target, address, size, due, phase, label } = self.driver.poll();
            let (due, departed, delivered) = (due.unwrap_or(Time::NEVER), Time::ZERO, Time::ZERO);
            let pending = Pending {
                op: match op {
                    Op::WriteImmediate => Op::Write,
                    Op::Message => self.message(op),
                    op => op,
                },
                engine,
                notifies: op == Op::WriteImmediate,
                target,
                phase,
                failed: false,
                label,
                in_flight: 0,
                address,
                size,
                due,
                departed,
                delivered,
            };
            let number = self.operations.insert(pending);
            if *self.current.get_or_insert(number) != number {
                self.in_line.push_back(number);
            }
            phases[usize::from(phase)].issued += 1;
            progress.horizon = progress.horizon.max(now);
        }
        let Some(number) = self.current else {
            if self.wake != Time::NEVER {
                progress.horizon = progress.horizon.max(self.wake);
            }
            return None;
        };
        let Pending { op, engine, target, address, size, .. } = self.operations.items[number as usize];
        let cutting = &self.cutting[engine as usize];
        let line_bits = cutting.line.map(u64::trailing_zeros);
        let choice = self.paths.choose(target, line_bits.map(|bits| address >> bits));
        let (stack, port) = (usize::from(choice.path.stack), choice.path.port);
        let tags = &mut self.stacks[stack];
        let (room, bytes) = &mut self.room[tags.gang];
        if *room == 0 || *bytes <= 0 || tags.pieces.len() == self.tags_per_stack {
            self.wake = Time::NEVER;
            return None;
        }
        if line_bits.is_none() {
            self.paths.next_turn(target);
        }
        let len = cutting.first(address, size);
        (*room, *bytes) = (*room - 1, *bytes - len as i64);

        let (mut piece, mut posted) = (Piece { operation: number, len: len as u16, after: None }, false);
        if self.most_unconfirmed > 0 && op == Op::Write {
            let bits = line_bits.unwrap_or(0);
            let more_follows =
                (address + len) >> bits == address >> bits || choice.next_line() << bits < address + size;
            posted = len < size && more_follows && tags.unconfirmed < self.most_unconfirmed;
            piece.after = tags.latest_posted.entry(target).take();
        }
        let tag = tags.pieces.insert(piece) as u16;
        if posted {
            (*tags.latest_posted.entry(target), tags.unconfirmed) = (Some(tag), tags.unconfirmed + 1);
        } else if piece.after.is_some() {
            let earlier = std::iter::successors(piece.after, |&tag| tags.pieces.items[usize::from(tag)].after);
            tags.unconfirmed -= earlier.count() as u32;
        }
        let pending = &mut self.operations.items[number as usize];
        (pending.address, pending.size, pending.due) = (address + len, size - len, pending.due.min(now));
        pending.in_flight += 1;
        if self.concurrent {
            match size == len {
                true => self.driver.on_issued(pending.label),
                false => self.in_line.push_back(number),
            }
            self.current = self.in_line.pop_front();
        } else if size == len {
            self.current = self.in_line.pop_front();
        }
        let phase = &mut phases[usize::from(pending.phase)];
        (phase.transactions, phase.start) = (phase.transactions + 1, phase.start.min(pending.due));

        let access = Access { engine, port, posted, ..Access::new(op, self.id, target, tag, address, len as u16) };
        Some((stack, access, (self.with_values && op.sends_data()).then(|| operand(now, &access))))
    }

    /// The tags of a stack's transactions in flight to `target`.
    pub fn tags_to(&self, stack: usize, target: Id) -> Vec<u16> {
        let to_target =
            |piece: &Piece| piece.len > 0 && self.operations.items[piece.operation as usize].target == target;
        let pieces = (0..=u16::MAX).zip(&self.stacks[stack].pieces.items);
        pieces.filter(|(_, piece)| to_target(piece)).map(|(tag, _)| tag).collect()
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
        if let Some(round_trip) = now.0.checked_sub(response.stamp.departed.0) {
            self.fastest = self.fastest.min(Picos(round_trip));
        }
        let mut next = Some(response.tag);
        while let Some(tag) = next {
            let Tags { pieces, gang, .. } = &mut self.stacks[stack];
            prefetch::after(&pieces.items[usize::from(tag)]);
            let piece = std::mem::take(&mut pieces.items[usize::from(tag)]);
            pieces.release(tag.into());
            let (room, bytes) = &mut self.room[*gang];
            (*room, *bytes) = (*room + 1, *bytes + i64::from(piece.len));
            self.complete_piece(now, piece, response, phases, progress);
            next = piece.after;
        }
    }

    #[inline(always)]
    fn complete_piece(
        &mut self,
        now: Time,
        Piece { operation: number, len, .. }: Piece,
        response: &Response,
        phases: &mut [Phase],
        progress: &mut Progress,
    ) {
        let pending = &mut self.operations.items[number as usize];
        prefetch::after(pending);
        let phase = &mut phases[usize::from(pending.phase)];
        pending.in_flight -= 1;
        pending.departed = pending.departed.max(response.stamp.departed);
        pending.delivered = pending.delivered.max(response.stamp.delivered);
        if response.status == Status::Okay {
            phase.payload += u64::from(len);
        } else {
            pending.failed = true;
        }
        (progress.work, progress.horizon) = (progress.work + u64::from(len), progress.horizon.max(now));
        self.wake = self.wake.min(now);
        if pending.in_flight > 0 || pending.size > 0 {
            return;
        }
        if pending.notifies && !pending.failed {
            return self.notify(number);
        }

        let Pending { due, departed, delivered, failed, label, .. } = *pending;
        if failed {
            phase.failed += 1;
        } else {
            phase.record(Timeline { due, departed, delivered, completed: now });
        }
        (phase.end, self.last_completion) = (phase.end.max(now), Some(now));
        self.operations.release(number);
        self.driver.on_completed(label, !failed, &mut self.signals);
    }

    /// The data of a write with immediate is in place, so its message cannot overtake it. It goes next.
    #[cold]
    fn notify(&mut self, number: u32) {
        let (op, engine, address) = (self.message(Op::WriteImmediate), Engine::Control, self.doorbell);
        let pending = &mut self.operations.items[number as usize];
        *pending = Pending { op, engine, notifies: false, address, size: IMMEDIATE, ..*pending };
        self.current.replace(number).into_iter().for_each(|current| self.in_line.push_front(current));
    }
}

/// What a write or an atomic sends: bytes that no other transaction has.
#[cold]
fn operand(now: Time, access: &Access) -> Box<[u8]> {
    let mut bytes = vec![0; access.len.into()];
    pattern(mix(now.0) ^ access.address ^ u64::from(access.source) << 54, &mut bytes);
    bytes.into()
}
