//! Turns a program's calls into operations. Each method returns the label of its call, or the fault that kept the call
//! from starting.

use std::ops::Range;

use flitwise_base::transaction::{Access, Engine, Op, Operation, Operator};
use flitwise_base::units::{Picos, Time};

use super::Processor;
use crate::program::call::{Call, Operands, ReadyWhen, RemoteRange, WordCondition, WordWait};
use crate::program::element::AtomicUpdate;
use crate::program::fault::{CallSite, Fault, Status};
use crate::program::masked::masked_writes;
use crate::program::phase::Phase;
use crate::program::pointer::Pointer;
use crate::program::translation::Physical;

/// A copy within one accelerator moves this many bytes at a time.
const LOCAL_COPY_CHUNK: usize = 1 << 20;
/// The most bytes that one get reads. Memory is sparse, but what a get returns is not.
const MAX_GET_BYTES: u64 = 4 << 30;
/// A local read takes at least this long, so that a loop which polls local memory lets time pass.
const MIN_LOCAL_LATENCY: Picos = Picos::from_nanos(1);

type Started = Result<u32, Fault>;

/// The update of a word that tells its accelerator that a put or a copy has arrived.
pub struct SignalUpdate {
    pub word: Pointer<u8>,
    pub update: AtomicUpdate,
}

/// Where some bytes are.
enum Location {
    Local { system_address: u64 },
    Remote(RemoteRange),
}

fn operation(op: Op, phase: Phase, RemoteRange { target, offsets, .. }: &RemoteRange) -> Operation {
    let engine = if phase == Phase::Copy { Engine::Copy } else { Engine::Cores };
    Operation { phase: phase as u8, ..Operation::new(op, engine, *target, offsets.start, offsets.end - offsets.start) }
}

impl Processor {
    /// Registers a call, queues its operations, and returns its label.
    fn start(&mut self, mut call: Call, operations: impl IntoIterator<Item = Operation>) -> u32 {
        let label = self.next_label;
        self.next_label = label.wrapping_add(1);
        for operation in operations {
            call.unissued += 1;
            call.outstanding += 1;
            let is_synchronisation = operation.phase >= Phase::Fence as u8;
            if !is_synchronisation {
                self.in_flight.insert(label);
            }
            // The latency of an operation that follows another does not count its wait for that one.
            let due = if operation.follows { None } else { Some(self.now) };
            self.outbox.push_back(Operation { label, due, ..operation });
        }
        match call.ready_when {
            ReadyWhen::Time(time) if time > self.now => _ = self.timers.insert((time, label)),
            ReadyWhen::Word(wait) => self.word_waits.push((label, wait)),
            _ => {}
        }
        if let Some(remote) = call.remote.as_ref().filter(|remote| remote.is_write) {
            self.invalidate(&remote.network_addresses());
        }
        self.calls.insert(label, call);
        label
    }

    /// Starts a call that is over at once, perhaps with a fault.
    pub fn start_finished(&mut self, site: CallSite, fault: Option<Fault>) -> u32 {
        self.start(Call { fault, ..Call::new(site, ReadyWhen::Completed) }, [])
    }

    /// Starts a call that has found `data` in this accelerator's memory or cache, and only waits for the local latency.
    fn start_local_read(&mut self, call: Call, data: Vec<u8>) -> u32 {
        let ready_when = ReadyWhen::Time(self.now + self.pod.local_latency.max(MIN_LOCAL_LATENCY));
        self.start(Call { ready_when, data, ..call }, [])
    }

    /// Finds the first `len` bytes of an array.
    fn locate(&self, site: CallSite, array: Pointer<u8>, len: u64, is_write: bool) -> Result<Location, Fault> {
        if !array.is_in_bounds() {
            return Err(site.misuse("the index or the range is beyond the end of its array"));
        }
        if len > array.bytes {
            return Err(site.misuse(format!("{len} B do not fit in an array of {} B", array.bytes)));
        }
        match self.translation.translate(array.address, len).map_err(|cause| site.fault(Status::DecodeError, cause))? {
            // Nothing is sent for an empty access.
            Physical::Network { .. } if len == 0 => Ok(Location::Local { system_address: 0 }),
            Physical::Network { target, offset } => {
                Ok(Location::Remote(RemoteRange { target, offsets: offset..offset + len, is_write }))
            }
            Physical::System(system_address) => Ok(Location::Local { system_address }),
        }
    }

    /// Returns the system addresses of the first `len` bytes of an array, which must be this accelerator's.
    pub fn locate_local(&self, site: CallSite, array: Pointer<u8>, len: u64) -> Result<Range<u64>, Fault> {
        match self.locate(site, array, len, false)? {
            Location::Local { system_address } => Ok(system_address..system_address + len),
            Location::Remote(_) => Err(site.misuse("the array is not this accelerator's own")),
        }
    }

    /// Finds the word of an atomic, which must be aligned.
    fn locate_word(&self, site: CallSite, word: Pointer<u8>, len: usize) -> Result<Location, Fault> {
        let location = self.locate(site, word, len as u64, true)?;
        if !word.address.is_multiple_of(len as u64) {
            return Err(site.misuse(format!("an atomic of {len} B must be aligned to its size")));
        }
        Ok(location)
    }

    /// Starts a put. Any `mask` has 0xFF for each byte that is written. A masked put has no `signal`.
    pub fn put(
        &mut self,
        site: CallSite,
        to: Pointer<u8>,
        values: Vec<u8>,
        mask: Option<Vec<u8>>,
        signal: Option<SignalUpdate>,
    ) -> Started {
        debug_assert!(mask.is_none() || signal.is_none());
        let location = self.locate(site, to, values.len() as u64, true)?;
        self.check_signal(site, &location, signal.as_ref())?;
        self.spin.on_write();
        let remote = match location {
            Location::Remote(remote) => remote,
            Location::Local { system_address } => {
                self.put_locally(system_address, values, mask);
                return self.start_with_signal(Call::new(site, ReadyWhen::Completed), None, signal);
            }
        };
        let posted = self.pod.posts && signal.is_none();
        let whole = Operation { posted, ..operation(Op::Write, Phase::Store, &remote) };
        let call = Call { remote: Some(remote), ..Call::new(site, ReadyWhen::Issued) };
        let Some(mask) = mask else {
            return self.start_with_signal(Call { operands: Operands::Values(values), ..call }, Some(whole), signal);
        };
        let writes =
            masked_writes(whole.address, &mask, self.pod.byte_enable_block).into_iter().map(|write| Operation {
                operator: if write.has_holes { Operator::Masked } else { whole.operator },
                address: whole.address + write.bytes.start as u64,
                size: write.bytes.len() as u64,
                ..whole
            });
        Ok(self.start(Call { operands: Operands::Masked { values, mask }, ..call }, writes))
    }

    fn put_locally(&mut self, system_address: u64, values: Vec<u8>, mask: Option<Vec<u8>>) {
        let Some(mask) = mask else { return self.write_memory(system_address, &values) };
        let mut merged = self.memory.read(system_address, values.len());
        Operator::Masked.apply(&mut merged, &[values, mask].concat());
        self.write_memory(system_address, &merged);
    }

    /// Checks that a signal goes to the same accelerator as its remote data, since nothing else orders the two.
    fn check_signal(&self, site: CallSite, data: &Location, signal: Option<&SignalUpdate>) -> Result<(), Fault> {
        let Some(signal) = signal else { return Ok(()) };
        match (data, self.locate_word(site, signal.word, size_of::<u64>())?) {
            (Location::Local { .. }, _) => Ok(()),
            (Location::Remote(data), Location::Remote(word)) if data.is_write && data.target == word.target => Ok(()),
            _ => Err(site.misuse("the signal must be on the other accelerator that the data goes to")),
        }
    }

    /// Starts a put or a copy, whose operation is `data` unless it is local, and then any signal as a call of its own.
    fn start_with_signal(&mut self, call: Call, data: Option<Operation>, signal: Option<SignalUpdate>) -> Started {
        let site = call.site;
        let label = self.start(call, data);
        let Some(SignalUpdate { word, update }) = signal else { return Ok(label) };
        // A signal that sets its word is sent as a plain store.
        let is_store = update.operator == Operator::Swap;
        let as_signal = |atomic: Operation| Operation {
            op: if is_store { Op::Write } else { atomic.op },
            operator: if is_store { Operator::default() } else { atomic.operator },
            engine: data.map_or(Engine::Cores, |data| data.engine),
            follows: data.is_some(),
            posted: false,
            phase: Phase::Flag as u8,
            ..atomic
        };
        let signal_label = self.start_atomic(site, word, update, false, as_signal)?;
        if self.calls.get(&signal_label).is_some_and(|call| call.outstanding > 0) {
            self.in_flight.insert(signal_label);
        }
        self.drop_handle(signal_label);
        Ok(label)
    }

    /// Starts a read of the first `len` bytes of an array.
    pub fn get(&mut self, site: CallSite, from: Pointer<u8>, len: u64) -> Started {
        if len > MAX_GET_BYTES {
            return Err(site.misuse("one get reads at most 4 GiB: take a slice, or use a copy"));
        }
        let mut call = Call::new(site, ReadyWhen::Completed);
        call.wanted = 0..len as usize;
        call.polled_address = Some(from.address);
        let mut remote = match self.locate(site, from, len, false)? {
            Location::Remote(remote) => remote,
            Location::Local { system_address } => {
                let data = self.memory.read(system_address, len as usize);
                return Ok(self.start_local_read(call, data.into()));
            }
        };
        if let Some(cache) = &mut self.cache {
            let lines = cache.lines_of(&remote.offsets);
            let skipped = (remote.offsets.start - lines.start) as usize;
            remote.offsets = lines;
            call.wanted = skipped..skipped + len as usize;
            call.fills_cache = true;
            if let Some(data) = cache.read(&remote.network_addresses()) {
                return Ok(self.start_local_read(call, data));
            }
        }
        let read = operation(Op::Read, Phase::Load, &remote);
        Ok(self.start(Call { data: vec![0; read.size as usize], remote: Some(remote), ..call }, [read]))
    }

    /// Starts an atomic, which with `fetches` returns the old value.
    pub fn atomic(&mut self, site: CallSite, word: Pointer<u8>, update: AtomicUpdate, fetches: bool) -> Started {
        self.start_atomic(site, word, update, fetches, |atomic| atomic)
    }

    /// Adds one to another accelerator's word of a barrier. It is not posted, so no fence is needed to confirm it.
    pub fn arrive_at_barrier(&mut self, site: CallSite, word: Pointer<u8>) -> Started {
        let increment = AtomicUpdate { operator: Operator::Add, operands: 1u64.to_le_bytes().into() };
        let as_flag = |atomic| Operation { posted: false, phase: Phase::Flag as u8, ..atomic };
        self.start_atomic(site, word, increment, false, as_flag)
    }

    /// Starts an atomic. If its word is remote, `adapt` may change the operation before it is queued.
    fn start_atomic(
        &mut self,
        site: CallSite,
        word: Pointer<u8>,
        update: AtomicUpdate,
        fetches: bool,
        adapt: impl Fn(Operation) -> Operation,
    ) -> Started {
        let len = update.word_len();
        let operator = update.operator;
        let op = if fetches { Op::Atomic } else { Op::AtomicNoReturn };
        let location = self.locate_word(site, word, len)?;
        let mut call = Call { operands: Operands::Atomic(update.clone()), ..Call::new(site, ReadyWhen::Issued) };
        if fetches {
            call.ready_when = ReadyWhen::Completed;
            call.data = vec![0; len];
            call.wanted = 0..len;
            call.polled_address = Some(word.address);
        } else {
            self.spin.on_write();
        }
        Ok(match location {
            Location::Local { system_address } => {
                let access = Access { operator, ..Access::new(op, self.id, self.id, 0, system_address, len as u16) };
                match self.execute(&access, &update.operands) {
                    Some(old) => self.start_local_read(call, old.into()),
                    None => self.start_finished(site, None),
                }
            }
            Location::Remote(remote) => {
                let atomic = Operation { operator, posted: self.pod.posts, ..operation(op, Phase::Atomic, &remote) };
                self.start(Call { remote: Some(remote), ..call }, [adapt(atomic)])
            }
        })
    }

    /// Starts a copy of all of `from` by the copy engine.
    pub fn copy(
        &mut self,
        site: CallSite,
        to: Pointer<u8>,
        from: Pointer<u8>,
        signal: Option<SignalUpdate>,
    ) -> Started {
        let source = self.locate(site, from, from.bytes, false)?;
        let destination = self.locate(site, to, from.bytes, true)?;
        let far_end = if let Location::Remote(_) = source { &source } else { &destination };
        self.check_signal(site, far_end, signal.as_ref())?;
        self.spin.on_write();
        let mut call = Call::new(site, ReadyWhen::Completed);
        let remote = match (source, destination) {
            (Location::Local { system_address }, Location::Remote(remote)) => {
                call.operands = Operands::Memory { system_address };
                remote
            }
            (Location::Remote(remote), Location::Local { system_address }) => {
                call.copy_to = Some(system_address);
                remote
            }
            (Location::Local { system_address: source }, Location::Local { system_address: destination }) => {
                self.copy_locally(destination, source, from.bytes);
                return self.start_with_signal(call, None, signal);
            }
            (Location::Remote(_), Location::Remote(_)) => {
                return Err(site.misuse("one end of a copy must be this accelerator's own memory"));
            }
        };
        self.fence_copy_engine(site);
        let copy = operation(if remote.is_write { Op::Write } else { Op::Read }, Phase::Copy, &remote);
        self.start_with_signal(Call { remote: Some(remote), ..call }, Some(copy), signal)
    }

    /// Copies between two ranges of system addresses, which may overlap.
    fn copy_locally(&mut self, destination: u64, source: u64, len: u64) {
        let mut starts: Vec<u64> = (0..len).step_by(LOCAL_COPY_CHUNK).collect();
        if destination > source {
            starts.reverse();
        }
        for start in starts {
            let chunk = self.memory.read(source + start, LOCAL_COPY_CHUNK.min((len - start) as usize));
            self.write_memory(destination + start, &chunk);
        }
    }

    /// Starts an `Op::Fence` or an `Op::Quiet`.
    pub fn fence(&mut self, site: CallSite, op: Op) -> u32 {
        let fence = Operation::fence(op, Engine::Cores, Phase::Fence as u8);
        let label = self.start(Call::new(site, ReadyWhen::FenceCompleted), [fence]);
        self.last_fence = Some(label);
        label
    }

    /// Repeats the latest fence for the copy engine, if that is needed. A fence of the cores does not wait for stores
    /// whose path keeps their order, but a copy could still overtake those stores.
    fn fence_copy_engine(&mut self, site: CallSite) {
        let Some(last_fence) = self.last_fence.take() else { return };
        let is_write = |label: &u32| self.calls.get(label).is_some_and(Call::is_remote_write);
        if self.in_flight.range(..last_fence).any(is_write) {
            let fence = Operation::fence(Op::Fence, Engine::Copy, Phase::Fence as u8);
            let label = self.start(Call::new(site, ReadyWhen::Completed), [fence]);
            self.drop_handle(label);
        }
    }

    /// Starts a wait for a word of this accelerator's memory to meet a condition, which it may do already.
    pub fn wait(&mut self, site: CallSite, word: Pointer<u8>, condition: WordCondition) -> Started {
        let addresses = self.locate_local(site, word, condition.len as u64)?;
        let wait = WordWait { system_address: addresses.start, condition };
        let label = self.start(Call::new(site, ReadyWhen::Word(wait)), []);
        self.check_word_waits(addresses);
        Ok(label)
    }

    pub fn sleep(&mut self, site: CallSite, until: Time) -> u32 {
        self.start(Call::new(site, ReadyWhen::Time(until)), [])
    }
}
