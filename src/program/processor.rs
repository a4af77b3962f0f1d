//! An accelerator as its program sees it: its memory, its address translation, its cache, and its calls in progress.

mod start;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

use flitwise_base::transaction::{Access, Data, EndpointId, Memory, Operation, Operator, Status};
use flitwise_base::units::{Picos, Time};
use flitwise_protocol::CacheGeometry;

pub use self::start::SignalUpdate;
use super::cache::Cache;
use super::call::{Call, Operands, ReadyWhen, WordWait};
use super::fault::Fault;
use super::heap::Heaps;
use super::spin::SpinDetector;
use super::translation::{Addressing, Translation};

/// Timers after this time never fire, so that no arithmetic on time can overflow.
const MAX_TIMER: Time = Time(Picos::MAX.0);

/// The most calls that the description of a stalled program names.
const MAX_DESCRIBED_WAITS: usize = 4;

/// What a program must know of its pod.
#[derive(Clone, Copy)]
pub(crate) struct ProgramEnvironment {
    pub accelerators: EndpointId,
    /// The latency of a load from an accelerator's own memory, or from its cache.
    pub local_latency: Picos,
    /// The size of the aligned block that one set of byte enables covers, if the fabric has byte enables.
    pub byte_enable_block: Option<u64>,
    /// The cache of remote loads, if the fabric has one.
    pub cache: Option<CacheGeometry>,
    /// Whether stores are posted, and left to a fence to confirm.
    pub posts: bool,
    pub addressing: Addressing,
    /// The number of polls in a row that may find nothing new before further ones are no progress.
    pub spin_limit: u64,
}

/// A processor that its program and its driver share. Only one thread at a time runs an accelerator, so the lock is
/// never contended.
#[derive(Clone)]
pub struct SharedProcessor(Arc<Mutex<Processor>>);

impl SharedProcessor {
    pub fn new(processor: Processor) -> Self {
        Self(Arc::new(Mutex::new(processor)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Processor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// The state of one node on which a program runs.
///
/// The program starts a call with a method such as `put` or `get`, which returns the call's label and leaves its
/// operations in `outbox`. The driver takes them from there, and reports back by that label with `operands`,
/// `on_issued`, `on_data` and `on_completed`. The program asks for the result with `poll`, and ends with `drop_handle`.
/// A call is forgotten once it has both completed and lost its handle.
pub struct Processor {
    pub id: EndpointId,
    pub pod: ProgramEnvironment,
    pub now: Time,
    memory: Memory,
    pub translation: Translation,
    pub cache: Option<Cache>,
    pub spin: SpinDetector,
    pub heaps: Heaps,
    /// The number of barriers that the program has entered.
    pub barriers: u64,
    /// The calls in progress, by label. Labels count up.
    calls: BTreeMap<u32, Call>,
    next_label: u32,
    /// The operations that the driver has not taken yet.
    pub outbox: VecDeque<Operation>,
    /// The calls that have outstanding operations, other than fences and the atomics of a barrier.
    in_flight: BTreeSet<u32>,
    /// The label of the latest fence, until the copy engine has been made to respect it.
    last_fence: Option<u32>,
    /// The deadline and the label of each call that waits for a time.
    timers: BTreeSet<(Time, u32)>,
    /// The calls that wait for a word of memory, by label.
    word_waits: Vec<(u32, WordWait)>,
    /// The first fault that the program has not been told of.
    pub unreported_fault: Option<Fault>,
    /// Whether something that the program waits for has happened, so that it should be resumed.
    pub is_woken: bool,
}

impl Processor {
    /// `reaches` says for each node whether there is a route to it.
    pub fn new(id: EndpointId, pod: ProgramEnvironment, reaches: Vec<bool>) -> Self {
        Self {
            id,
            pod,
            now: Time::ZERO,
            memory: Memory::default(),
            translation: Translation::new(id, pod.addressing, reaches),
            cache: pod.cache.map(|cache| Cache::new(cache.line_bytes, cache.lines)),
            spin: SpinDetector::new(pod.spin_limit),
            heaps: Heaps::new(),
            barriers: 0,
            calls: BTreeMap::new(),
            next_label: 0,
            outbox: VecDeque::new(),
            in_flight: BTreeSet::new(),
            last_fence: None,
            timers: BTreeSet::new(),
            word_waits: Vec::new(),
            unreported_fault: None,
            is_woken: true,
        }
    }

    /// Returns whether a quiet would have nothing to wait for.
    pub fn is_quiet(&self) -> bool {
        self.in_flight.is_empty()
    }

    /// Returns when the next timer fires, or `Time::NEVER`.
    pub fn next_deadline(&self) -> Time {
        match self.timers.first() {
            Some(&(time, _)) if time <= MAX_TIMER => time,
            _ => Time::NEVER,
        }
    }

    /// Moves the clock on, and fires the timers that are due.
    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        while let Some(&(time, label)) = self.timers.first()
            && time <= now
        {
            self.timers.pop_first();
            self.on_call_changed(label);
        }
    }

    /// Drops these network addresses from the cache, and keeps the loads that are in flight from bringing them back.
    pub fn invalidate(&mut self, addresses: &Range<u64>) {
        let Some(cache) = &mut self.cache else { return };
        cache.invalidate(addresses);
        for label in &self.in_flight {
            if let Some(call) = self.calls.get_mut(label)
                && call.overlaps(addresses)
            {
                call.fills_cache = false;
            }
        }
    }

    /// Forgets a call that is over, or wakes the program if it awaits a call that has become ready.
    fn on_call_changed(&mut self, label: u32) {
        let Some(call) = self.calls.get_mut(&label) else { return };
        if !call.has_handle && call.outstanding == 0 {
            if self.unreported_fault.is_none() {
                self.unreported_fault = call.fault.take();
            }
            self.calls.remove(&label);
            self.word_waits.retain(|&(waiting, _)| waiting != label);
        } else if call.is_ready(self.now)
            && let Some(waker) = call.waker.take()
        {
            waker.wake();
            self.is_woken = true;
        }
    }

    /// Returns the result of a call that the program awaits. `parse` turns the bytes that came back into its value.
    pub fn poll<T>(&mut self, label: u32, waker: &Waker, parse: fn(&[u8]) -> T) -> Poll<Result<T, Fault>> {
        let Some(call) = self.calls.get_mut(&label) else { return Poll::Pending };
        if !call.is_ready(self.now) {
            call.waker = Some(waker.clone());
            return Poll::Pending;
        }
        let is_fence = matches!(call.ready_when, ReadyWhen::FenceCompleted);
        let earlier_fault = if is_fence { self.unreported_fault.take() } else { None };
        if let Some(fault) = call.fault.take().or(earlier_fault) {
            return Poll::Ready(Err(fault));
        }
        match call.polled_address {
            Some(address) if call.changed_nothing() => self.spin.on_poll(call.site, address, call.result()),
            Some(_) => self.spin.on_write(),
            None => {}
        }
        Poll::Ready(Ok(parse(call.result())))
    }

    /// Records that nobody will ask for the result of a call. Its operations go on.
    pub fn drop_handle(&mut self, label: u32) {
        if let Some(call) = self.calls.get_mut(&label) {
            call.has_handle = false;
            if let ReadyWhen::Time(time) = call.ready_when {
                self.timers.remove(&(time, label));
            }
        }
        self.on_call_changed(label);
    }

    /// Ends the waits for words within `changed` whose conditions are met.
    fn check_word_waits(&mut self, changed: Range<u64>) {
        let mut ended = Vec::new();
        self.word_waits.retain(|&(label, WordWait { system_address, condition })| {
            if system_address >= changed.end || system_address + condition.len as u64 <= changed.start {
                return true;
            }
            let word = self.memory.read(system_address, condition.len);
            let is_met = condition.cmp.holds((condition.parse)(&word), condition.value);
            if is_met {
                ended.push((label, word));
            }
            !is_met
        });
        for (label, word) in ended {
            if let Some(call) = self.calls.get_mut(&label) {
                call.ready_when = ReadyWhen::Completed;
                call.wanted = 0..word.len();
                call.data = word.into();
            }
            self.on_call_changed(label);
        }
    }

    fn write_memory(&mut self, system_address: u64, bytes: &[u8]) {
        self.memory.write(system_address, bytes);
        self.check_word_waits(system_address..system_address + bytes.len() as u64);
    }

    /// Carries out an access whose address is a system address.
    fn execute(&mut self, access: &Access, operands: &[u8]) -> Data {
        let old = self.memory.execute(access, operands);
        let written = operands.len().min(access.len.into());
        self.check_word_waits(access.address..access.address + written as u64);
        old
    }

    /// Checks and carries out another accelerator's access.
    pub fn serve(&mut self, access: &Access, operands: &[u8]) -> Result<Data, Status> {
        let is_write = access.op.sends_data();
        let address =
            self.translation.translate_incoming(access.source, access.address, access.len.into(), is_write)?;
        Ok(self.execute(&Access { address, ..*access }, operands))
    }

    /// Returns the data that one transaction of a call sends.
    pub fn operands(&self, label: u32, access: &Access) -> Data {
        let call = self.calls.get(&label)?;
        let start = (access.address - call.remote.as_ref()?.offsets.start) as usize;
        let part = start..start + usize::from(access.len);
        Some(match &call.operands {
            Operands::None => return None,
            Operands::Masked { values, mask } if access.operator == Operator::Masked => {
                [&values[part.clone()], &mask[part]].concat().into()
            }
            Operands::Values(values) | Operands::Masked { values, .. } => values[part].into(),
            Operands::Atomic(update) => update.operands[..].into(),
            Operands::Memory { system_address } => self.memory.read(system_address + start as u64, part.len()),
        })
    }

    /// Stores the data that a call's transaction to `offset` has returned.
    pub fn on_data(&mut self, label: u32, offset: u64, data: &[u8]) {
        let Some(call) = self.calls.get_mut(&label) else { return };
        let Some(remote) = &call.remote else { return };
        let start = offset - remote.offsets.start;
        if let Some(system_address) = call.copy_to {
            self.write_memory(system_address + start, data);
        } else if let Some(part) = call.data.get_mut(start as usize..start as usize + data.len()) {
            // There is no such part if the fabric has returned a value that nobody asked for.
            part.copy_from_slice(data);
        }
    }

    pub fn on_issued(&mut self, label: u32) {
        if let Some(call) = self.calls.get_mut(&label) {
            call.unissued -= 1;
        }
        self.on_call_changed(label);
    }

    pub fn on_completed(&mut self, label: u32, status: Status) {
        let Some(call) = self.calls.get_mut(&label) else { return };
        call.outstanding -= 1;
        if let Some(remote) = &call.remote
            && status != Status::Okay
            && call.fault.is_none()
        {
            call.fault = Some(call.site.fault_from_response(status, remote.target, self.pod.posts && remote.is_write));
        }
        if call.outstanding == 0 {
            self.on_all_completed(label);
        }
        self.on_call_changed(label);
    }

    /// Handles the completion of a call's last operation.
    fn on_all_completed(&mut self, label: u32) {
        self.in_flight.remove(&label);
        let Some(call) = self.calls.get_mut(&label) else { return };
        // The program has gone on since such a call was issued, so it is the next fence that reports a fault.
        if let ReadyWhen::Issued = call.ready_when {
            let fault = call.fault.take();
            self.unreported_fault = self.unreported_fault.take().or(fault);
        }
        let Some(remote) = &call.remote else { return };
        let addresses = remote.network_addresses();
        if remote.is_write {
            // A load that ran beside the write may have cached the old value.
            self.invalidate(&addresses);
        } else if let Some(cache) = &mut self.cache
            && call.fills_cache
            && call.fault.is_none()
        {
            cache.fill(addresses.start, &call.data);
        }
    }

    /// Describes what the program is waiting for.
    pub fn waits_for(&self) -> String {
        if let Some(spinning) = self.spin.waits_for() {
            let hint = if self.cache.is_some() { ", and a cached line changes only after `invalidate`" } else { "" };
            return format!("{spinning}{hint}");
        }
        let awaited = self.calls.values().filter(|call| call.waker.is_some()).take(MAX_DESCRIBED_WAITS);
        let waits: Vec<String> =
            awaited.map(|call| format!("{}, in {}", self.describe_wait(call), call.site)).collect();
        if waits.is_empty() { "a future that is not the simulation's".into() } else { waits.join("; and for ") }
    }

    fn describe_wait(&self, call: &Call) -> String {
        match call.ready_when {
            ReadyWhen::Word(WordWait { system_address, condition }) => match condition.writer {
                Some(writer) => format!("accelerator {writer}"),
                None => {
                    let word = (condition.parse)(&self.memory.read(system_address, condition.len));
                    format!("a word that is {word} to be {} {}", condition.cmp.symbol(), condition.value)
                }
            },
            ReadyWhen::Time(_) => format!("a time after {} s, where simulation ends", MAX_TIMER.0 / 1_000_000_000_000),
            _ => "the fabric".into(),
        }
    }
}
