//! The target's side of an accelerator: memory with a latency and a bandwidth, which serves in order of arrival.

use std::collections::{BTreeMap, VecDeque};

use crate::pod::{Plan, checker};
use flitwise_base::support::prefetch;
use flitwise_base::transaction::{Access, Data, EndpointId, Memory, Op, Request, Response, Status};
use flitwise_base::units::{Bytes, Picos, Time};

/// The least that an access draws from memory.
const SECTOR: u16 = 32;

/// Far less than any run's patience, so a wait this long for memory cannot pass for a stall.
const SHORT_WAIT: Picos = Picos::from_micros(10);

pub struct Completer {
    latency: Picos,
    /// The time of 65,536 bytes.
    scaled_byte_time: u64,
    /// When memory has moved all that has arrived, and the 65,536ths of a picosecond beyond that.
    free_at: (Time, u64),
    /// What has been drawn from memory.
    pub bytes: u64,
    /// With when each is done, and the stack that it came by.
    serving: VecDeque<(Time, u32, Request)>,
    /// When the first of them is done, and the last.
    next: Time,
    last: Time,
    /// At `wire`, for addresses that no driver owns.
    memory: Option<Memory>,
    /// Whether responses carry values.
    has_values: bool,
    refusal: Status,
    failures: Failures,
}

impl Completer {
    pub fn new(id: EndpointId, Plan { hardware, capabilities, .. }: &Plan) -> Self {
        Self {
            latency: hardware.endpoint_latency,
            scaled_byte_time: hardware.memory_bandwidth.time_to_send(Bytes(1 << 16)).0,
            free_at: (Time::ZERO, 0),
            bytes: 0,
            serving: VecDeque::new(),
            next: Time::NEVER,
            last: Time::ZERO,
            memory: hardware.pod.wire.then(|| Memory::patterned(id)),
            has_values: hardware.pod.wire || hardware.pod.program,
            refusal: capabilities.refusal,
            failures: Failures::default(),
        }
    }

    /// Says when it will be done, if its issuer cannot tell meanwhile that the run is getting on: it is posted, or must
    /// wait long. The latency includes the time to move its bytes, and any short wait for that.
    #[inline(always)]
    pub fn accept(&mut self, now: Time, stack: usize, request: Request) -> Option<Time> {
        let posted = request.access.posted;
        if request.access.op == Op::Flush {
            self.last = self.last.max(now);
        } else {
            let bytes = u64::from(request.access.len.max(SECTOR));
            let scaled = bytes * self.scaled_byte_time + self.free_at.1;
            self.bytes += bytes;
            self.free_at = (self.free_at.0.max(now) + Picos(scaled >> 16), scaled & 0xFFFF);
            self.last = self.free_at.0.max(now + self.latency);
        }
        let entry = self.serving.push_back_mut((self.last, stack as u32, request));
        entry.2.sideband.delivered = now;
        self.next = self.next.min(self.last);
        prefetch::after(entry);
        (posted || self.last > now + self.latency + SHORT_WAIT).then_some(self.last)
    }

    #[inline(always)]
    pub fn next(&self) -> Time {
        self.next
    }

    /// Carries out the request that is done at `next`, unless `serve` does. `respond` is given the stack that it came
    /// by, and its response. A posted write has none.
    #[inline(always)]
    pub fn finish_next(
        &mut self,
        serve: impl FnOnce(&Request) -> Option<Result<Data, Status>>,
        respond: impl FnOnce(usize, &Access, Response),
    ) {
        // Read where it lies, which saves a copy.
        let Some(&(_, stack, ref request @ Request { ref access, ref data, sideband })) = self.serving.front() else {
            return;
        };
        let (mut status, data) = match serve(request) {
            None => {
                let operands = data.as_deref().unwrap_or_default();
                (Status::Okay, self.memory.as_mut().and_then(|memory| memory.execute(access, operands)))
            }
            Some(Ok(data)) => (Status::Okay, data),
            Some(Err(status)) => refuse(
                access,
                self.has_values,
                if status == Status::ProtectionViolation { self.refusal } else { status },
            ),
        };
        if status != Status::Okay || !self.failures.0.is_empty() {
            status = self.failures.pass_on(stack, access, status);
        }
        if !access.posted {
            let mut response = Response { tag: access.tag, status, data, sideband };
            checker::seal(&mut response);
            respond(stack as usize, access, response);
        }
        self.serving.pop_front();
        self.next = self.serving.front().inspect(|entry| prefetch::after(*entry)).map_or(Time::NEVER, |entry| entry.0);
    }
}

/// A read that fails still returns its bytes, as all ones.
#[cold]
fn refuse(access: &Access, has_values: bool, status: Status) -> (Status, Data) {
    (status, (has_values && access.op.returns_data()).then(|| vec![0xFF; access.len.into()].into()))
}

/// By stack, source and engine: how a posted write failed, which the request that confirms it must tell.
#[derive(Default)]
struct Failures(BTreeMap<(u32, EndpointId, u8), Status>);

impl Failures {
    #[cold]
    fn pass_on(&mut self, stack: u32, access: &Access, status: Status) -> Status {
        let way = (stack, access.source, access.engine as u8);
        if access.posted && status != Status::Okay {
            self.0.entry(way).or_insert(status);
        } else if !access.posted && !access.op.returns_data() {
            return self.0.remove(&way).unwrap_or(status);
        }
        status
    }
}
