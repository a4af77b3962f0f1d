//! The target's side of an accelerator: memory with a latency and a bandwidth, which serves in order of arrival.

use std::collections::{BTreeMap, VecDeque};

use super::{Plan, checker};
use crate::support::prefetch;
use crate::transaction::{Access, Data, Id, Memory, Op, Request, Response, Status};
use crate::units::{Bytes, Picos, Time};

/// The least that an access draws from memory.
const SECTOR: u16 = 32;

pub struct Completer {
    latency: Picos,
    /// The time of 65,536 bytes.
    scaled_byte_time: u64,
    /// When memory has moved all that has arrived, and the 65,536ths of a picosecond beyond that.
    free_at: (Time, u64),
    /// With when each is done, and the stack that it came by.
    serving: VecDeque<(Time, u32, Request)>,
    /// When the first of them is done, and the last.
    next: Time,
    last: Time,
    /// At `wire`, for addresses that no driver owns.
    memory: Option<Memory>,
    refusal: Status,
    /// By stack, source and engine: how a posted write failed, which the request that confirms it must tell.
    failures: BTreeMap<(usize, Id, u8), Status>,
}

impl Completer {
    pub fn new(id: Id, Plan { hardware, profile, .. }: &Plan) -> Self {
        Self {
            latency: hardware.endpoint_latency,
            scaled_byte_time: hardware.memory_bandwidth.time_to_send(Bytes(1 << 16)).0,
            free_at: (Time::ZERO, 0),
            serving: VecDeque::new(),
            next: Time::NEVER,
            last: Time::ZERO,
            memory: hardware.pod.wire.then(|| Memory::patterned(id)),
            refusal: profile.refusal,
            failures: BTreeMap::new(),
        }
    }

    /// Says when it will be done. The latency includes the time to move its bytes, and any short wait for that.
    #[inline(always)]
    pub fn accept(&mut self, now: Time, stack: usize, request: Request) -> Time {
        if request.access.op == Op::Flush {
            self.last = self.last.max(now);
        } else {
            let scaled = u64::from(request.access.len.max(SECTOR)) * self.scaled_byte_time + self.free_at.1;
            self.free_at = (self.free_at.0.max(now) + Picos(scaled >> 16), scaled & 0xFFFF);
            self.last = self.free_at.0.max(now + self.latency);
        }
        let entry = self.serving.push_back_mut((self.last, stack as u32, request));
        entry.2.stamp.delivered = now;
        self.next = self.next.min(self.last);
        prefetch::after(entry);
        self.last
    }

    #[inline(always)]
    pub fn next(&self) -> Time {
        self.next
    }

    /// The next request whose time has come, and the stack that it came by.
    #[inline(always)]
    pub fn poll(&mut self, now: Time) -> Option<(usize, Request)> {
        if self.next > now {
            return None;
        }
        let (_, stack, request) = self.serving.pop_front()?;
        self.next = self.serving.front().inspect(|entry| prefetch::after(*entry)).map_or(Time::NEVER, |entry| entry.0);
        Some((stack as usize, request))
    }

    /// Carries out a request, unless a driver has given its `outcome`. A posted write has no response.
    #[inline(always)]
    pub fn answer(
        &mut self,
        stack: usize,
        Request { access, data, stamp }: &Request,
        outcome: Option<Result<Data, Status>>,
    ) -> Option<Response> {
        let (mut status, data) = match outcome {
            None => {
                let operands = data.as_deref().unwrap_or_default();
                (Status::Okay, self.memory.as_mut().and_then(|memory| memory.execute(access, operands)))
            }
            Some(Ok(data)) => (Status::Okay, data),
            Some(Err(status)) => self.refuse(access, status),
        };
        if status != Status::Okay || !self.failures.is_empty() {
            status = self.with_posted_failures(stack, access, status);
        }
        (!access.posted).then(|| {
            let mut response = Response { tag: access.tag, status, data, stamp: *stamp };
            checker::seal(&mut response);
            response
        })
    }

    /// A read that fails still returns its bytes, as all ones.
    #[cold]
    fn refuse(&self, access: &Access, status: Status) -> (Status, Data) {
        let status = if status == Status::ProtectionViolation { self.refusal } else { status };
        (status, access.op.returns_data().then(|| vec![0xFF; access.len.into()].into()))
    }

    #[cold]
    fn with_posted_failures(&mut self, stack: usize, access: &Access, status: Status) -> Status {
        let way = (stack, access.source, access.engine as u8);
        if access.posted && status != Status::Okay {
            self.failures.entry(way).or_insert(status);
        } else if !access.posted && !access.op.returns_data() {
            return self.failures.remove(&way).unwrap_or(status);
        }
        status
    }
}
