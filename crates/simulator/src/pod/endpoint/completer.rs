//! The target's side of an accelerator: memory with a latency and a bandwidth, which serves in order of arrival.

use std::collections::{BTreeMap, VecDeque};

use flitwise_base::support::prefetch;
use flitwise_base::transaction::{Access, Data, EndpointId, Memory, Op, Request, Response, Status};
use flitwise_base::units::{BitRate, Bytes, Picos, Time};

use crate::engine::Progress;
use crate::pod::checker;

/// The fewest bytes that an access draws from memory: one sector.
pub const MIN_ACCESS_BYTES: u16 = 32;

/// The longest wait for memory of which the engine is not told. It is far shorter than any run's stall time-out.
const MAX_UNREPORTED_WAIT: Picos = Picos::from_micros(10);

/// The time to move a byte is a fraction of a picosecond, so it is kept in fixed point with this many fractional bits.
const FRACTION_BITS: u32 = 16;

pub struct CompleterConfig {
    /// The time from a request's arrival until its response is ready, unless it has to wait longer for memory.
    pub latency: Picos,
    pub memory_bandwidth: BitRate,
    /// Whether the completer holds values for the addresses that no driver owns, as it does at `wire`.
    pub has_memory: bool,
    /// Whether responses carry values.
    pub has_values: bool,
    /// The status with which the fabric answers an access that is not permitted.
    pub refusal_status: Status,
}

/// Serves the requests that reach one accelerator.
///
/// The accelerator passes each request to `accept`, and calls `finish_next` whenever `next_deadline` has come.
pub struct Completer {
    latency: Picos,
    /// The time to move one byte, in fixed point.
    byte_time: u64,
    /// The time when memory will have moved everything that has arrived.
    memory_free_at: Time,
    /// The fraction of a picosecond by which memory is busy beyond `memory_free_at`.
    memory_free_fraction: u64,
    memory_bytes: u64,
    /// The requests in service, in order of arrival and so also of completion.
    queue: VecDeque<QueuedRequest>,
    /// The time when the first request in `queue` is done.
    first_done: Time,
    /// The time when the latest request to arrive is, or was, done.
    last_done: Time,
    memory: Option<Memory>,
    has_values: bool,
    refusal_status: Status,
    posted_failures: PostedFailures,
}

struct QueuedRequest {
    done: Time,
    /// The stack by which the request came.
    stack: u32,
    request: Request,
}

impl Completer {
    /// Makes the completer of accelerator `id`.
    pub fn new(id: EndpointId, config: &CompleterConfig) -> Self {
        Self {
            latency: config.latency,
            byte_time: config.memory_bandwidth.time_to_send(Bytes(1 << FRACTION_BITS)).0,
            memory_free_at: Time::ZERO,
            memory_free_fraction: 0,
            memory_bytes: 0,
            queue: VecDeque::new(),
            first_done: Time::NEVER,
            last_done: Time::ZERO,
            memory: config.has_memory.then(|| Memory::patterned(id)),
            has_values: config.has_values,
            refusal_status: config.refusal_status,
            posted_failures: PostedFailures::default(),
        }
    }

    /// The bytes that requests have drawn from memory so far.
    pub fn memory_bytes(&self) -> u64 {
        self.memory_bytes
    }

    /// Starts to serve a request that has come by `stack`. The latency includes the time to move the request's bytes,
    /// and any short wait for memory.
    #[inline(always)]
    pub fn accept(&mut self, now: Time, stack: usize, request: Request, progress: &mut Progress) {
        let is_posted = request.access.posted;
        if request.access.op == Op::Flush {
            self.last_done = self.last_done.max(now);
        } else {
            let bytes = u64::from(request.access.len.max(MIN_ACCESS_BYTES));
            let busy = bytes * self.byte_time + self.memory_free_fraction;
            self.memory_bytes += bytes;
            self.memory_free_at = self.memory_free_at.max(now) + Picos(busy >> FRACTION_BITS);
            self.memory_free_fraction = busy & ((1 << FRACTION_BITS) - 1);
            self.last_done = self.memory_free_at.max(now + self.latency);
        }
        let done = self.last_done;
        let queued = self.queue.push_back_mut(QueuedRequest { done, stack: stack as u32, request });
        queued.request.sideband.delivered = now;
        self.first_done = self.first_done.min(done);
        prefetch::after(queued);
        // The issuer of such a request sees no progress for a long time, which must not be taken for a stall.
        if is_posted || done > now + self.latency + MAX_UNREPORTED_WAIT {
            progress.horizon = progress.horizon.max(done);
        }
    }

    /// Returns the time when the next request is done.
    #[inline(always)]
    pub fn next_deadline(&self) -> Time {
        self.first_done
    }

    /// Carries out the request that is done at `next_deadline`.
    ///
    /// `serve` is offered the request first, and returns `None` to leave it to the completer's own memory. Unless the
    /// request is posted, `respond` is then given the stack by which it came, its access and its response.
    #[inline(always)]
    pub fn finish_next(
        &mut self,
        serve: impl FnOnce(&Request) -> Option<Result<Data, Status>>,
        respond: impl FnOnce(usize, &Access, Response),
    ) {
        // The request is read in place and removed afterwards, which saves a copy.
        let Some(&QueuedRequest { stack, ref request, .. }) = self.queue.front() else { return };
        let access = &request.access;
        let sideband = request.sideband;
        let mut status = Status::Okay;
        let data = match serve(request) {
            None => {
                let operands = request.data.as_deref().unwrap_or_default();
                self.memory.as_mut().and_then(|memory| memory.execute(access, operands))
            }
            Some(Ok(data)) => data,
            Some(Err(failure)) => {
                status = if failure == Status::ProtectionViolation { self.refusal_status } else { failure };
                data_of_failure(access, self.has_values)
            }
        };
        if status != Status::Okay || !self.posted_failures.0.is_empty() {
            status = self.posted_failures.pass_on(stack, access, status);
        }
        if !access.posted {
            let mut response = Response { tag: access.tag, status, data, sideband };
            checker::seal(&mut response);
            respond(stack as usize, access, response);
        }
        self.queue.pop_front();
        self.first_done = match self.queue.front() {
            Some(next) => {
                prefetch::after(next);
                next.done
            }
            None => Time::NEVER,
        };
    }
}

/// The data of a response that reports a failure. A read that fails still returns its bytes, as all ones.
#[cold]
fn data_of_failure(access: &Access, has_values: bool) -> Data {
    (has_values && access.op.returns_data()).then(|| vec![0xFF; access.len.into()].into())
}

/// The first failure among the posted writes that no request has confirmed yet, keyed by stack, source and engine.
#[derive(Default)]
struct PostedFailures(BTreeMap<(u32, EndpointId, u8), Status>);

impl PostedFailures {
    /// Keeps the failure of a posted write, which has no response, for the request that confirms it. Returns the status
    /// that `access` must report.
    #[cold]
    fn pass_on(&mut self, stack: u32, access: &Access, status: Status) -> Status {
        let path = (stack, access.source, access.engine as u8);
        if access.posted && status != Status::Okay {
            self.0.entry(path).or_insert(status);
        } else if !access.posted && !access.op.returns_data() {
            return self.0.remove(&path).unwrap_or(status);
        }
        status
    }
}
