//! The source's side of an accelerator: takes operations from its driver, cuts them into transactions,
//! spreads those over its stacks, and follows each to its response.

use std::collections::VecDeque;

use super::Plan;
use super::memory::pattern;
use super::statistics::{Phase, Timeline};
use super::wiring::Wiring;
use crate::engine::Progress;
use crate::protocol::Profile;
use crate::support::{mix, prefetch};
use crate::transaction::{Access, Data, Driver, Id, Op, Operation, Response, Signal, Status};
use crate::units::Time;

pub struct Originator {
    id: Id,
    wiring: Wiring,
    /// Stacks that lead to any one peer.
    choices: u64,
    block: u64,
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
    /// By stack, then tag: the operation and the bytes of each transaction in flight. A free tag has no bytes.
    tags: Vec<Pool<(u32, u16)>>,
    tag_limit: usize,
    /// When `poll` may next give a transaction.
    wake: Time,
    pub last_completion: Option<Time>,
}

/// Its `address` and `size` are those of what has not been issued yet.
#[derive(Clone, Copy)]
struct Pending {
    op: Op,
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

/// Items under small numbers, which are reused in turn so that memory is walked in order.
struct Pool<T> {
    items: Vec<T>,
    free: VecDeque<u32>,
}

impl<T> Pool<T> {
    fn new() -> Self {
        Self { items: Vec::new(), free: VecDeque::new() }
    }

    #[inline(always)]
    fn len(&self) -> usize {
        self.items.len() - self.free.len()
    }

    #[inline(always)]
    fn insert(&mut self, item: T) -> u32 {
        let Some(number) = self.free.pop_front() else {
            self.items.push(item);
            return self.items.len() as u32 - 1;
        };
        self.items[number as usize] = item;
        number
    }
}

impl Originator {
    pub fn new(id: Id, plan: &Plan, profile: &Profile, driver: Box<dyn Driver>) -> Self {
        Self {
            id,
            wiring: plan.wiring,
            choices: (plan.wiring.paths / profile.ports_per_stack) as u64,
            block: profile.block,
            with_values: plan.hardware.wire,
            concurrent: driver.concurrent(),
            watches_memory: driver.watches_memory(),
            driver,
            signals: Vec::new(),
            operations: Pool::new(),
            current: None,
            in_line: VecDeque::new(),
            tags: (0..plan.wiring.ports / profile.ports_per_stack).map(|_| Pool::new()).collect(),
            tag_limit: plan.hardware.outstanding as usize * profile.ports_per_stack,
            wake: Time::ZERO,
            last_completion: None,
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

    /// One block always takes the same stack, which keeps its accesses in order. Each run of as many
    /// blocks as there are stacks uses them all, from a start that is hashed so that no stride is unlucky.
    #[inline(always)]
    fn stack_for(&self, target: Id, address: u64) -> usize {
        let first = self.wiring.bundle(self.id, target) * self.choices as usize;
        if self.choices == 1 {
            return first;
        }
        let block = address >> self.block.trailing_zeros();
        let start = mix((block / self.choices) ^ (u64::from(target) << 54)) >> 32;
        first + ((block + start) % self.choices) as usize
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
            let Operation { op, target, address, size, due, phase, label } = self.driver.poll();
            let (due, departed, delivered) = (due.unwrap_or(Time::NEVER), Time::ZERO, Time::ZERO);
            let pending = Pending {
                op,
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
        let Pending { op, target, address, size, .. } = self.operations.items[number as usize];
        let stack = self.stack_for(target, address);
        if self.tags[stack].len() == self.tag_limit {
            self.wake = Time::NEVER;
            return None;
        }

        let len = size.min(self.block - (address & (self.block - 1)));
        let tag = self.tags[stack].insert((number, len as u16)) as u16;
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
            self.current = None;
        }
        let phase = &mut phases[usize::from(pending.phase)];
        (phase.transactions, phase.start) = (phase.transactions + 1, phase.start.min(pending.due));

        let access = Access { op, source: self.id, target, tag, vc: 0, address, len: len as u16 };
        Some((stack, access, (self.with_values && op.sends_data()).then(|| operand(now, &access))))
    }

    /// The tags of a stack's transactions in flight to `target`.
    pub fn tags_to(&self, stack: usize, target: Id) -> Vec<u16> {
        let to_target =
            |&(number, len): &(u32, u16)| len > 0 && self.operations.items[number as usize].target == target;
        (0..=u16::MAX).zip(&self.tags[stack].items).filter(|(_, item)| to_target(item)).map(|(tag, _)| tag).collect()
    }

    /// The response to a transaction that is in flight.
    #[inline(always)]
    pub fn complete(
        &mut self,
        now: Time,
        stack: usize,
        response: &Response,
        phases: &mut [Phase],
        progress: &mut Progress,
    ) {
        let (number, len) = std::mem::take(&mut self.tags[stack].items[usize::from(response.tag)]);
        self.tags[stack].free.push_back(response.tag.into());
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

        let Pending { due, departed, delivered, failed, label, .. } = *pending;
        if failed {
            phase.failed += 1;
        } else {
            phase.record(Timeline { due, departed, delivered, completed: now });
        }
        (phase.end, self.last_completion) = (phase.end.max(now), Some(now));
        self.operations.free.push_back(number);
        self.driver.on_completed(label, !failed, &mut self.signals);
    }
}

/// What a write or an atomic sends: bytes that no other transaction has.
#[cold]
fn operand(now: Time, access: &Access) -> Box<[u8]> {
    let mut bytes = vec![0; access.len.into()];
    pattern(mix(now.0) ^ access.address ^ u64::from(access.source) << 54, &mut bytes);
    bytes.into()
}
