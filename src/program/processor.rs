//! An accelerator as its program sees it: its memory, its translation, its cache, and the calls in progress.

mod calls;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ops::Range;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::task::{Poll, Waker};

pub use calls::Flag;

use super::Phase;
use super::cache::Cache;
use super::fault::Fault;
use super::job::{END_OF_TIME, Job, Operands, Remote, Until, Watch};
use super::spin::Spin;
use super::translation::{Addressing, Translation, network_address};
use flitwise_base::transaction::{Access, Data, EndpointId, Memory, Operation, Operator, Status};
use flitwise_base::units::{Picos, Time};

/// What a program must know of its pod.
#[derive(Clone, Copy)]
pub(crate) struct Surroundings {
    pub accelerators: EndpointId,
    /// Of a load from an accelerator's own memory, or from its cache.
    pub local_latency: Picos,
    /// As in the fabric's profile.
    pub enables: Option<u64>,
    pub cache: Option<(u64, usize)>,
    /// Whether stores are posted, and left to a fence to confirm.
    pub posts: bool,
    pub addressing: Addressing,
    pub spin_limit: u64,
}

/// Only one thread at a time runs an accelerator, so the lock is never contended.
#[derive(Clone)]
pub struct Shared(Arc<Mutex<Processor>>);

impl Shared {
    pub fn new(processor: Processor) -> Self {
        Self(Arc::new(Mutex::new(processor)))
    }

    pub fn lock(&self) -> MutexGuard<'_, Processor> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

pub struct Processor {
    pub id: EndpointId,
    pub pod: Surroundings,
    pub now: Time,
    memory: Memory,
    pub translation: Translation,
    pub cache: Option<Cache>,
    pub spin: Spin,
    /// The bytes of each allocation, and whether it is private; and the ends of the two heaps.
    pub allocations: Vec<(u64, bool)>,
    heap_ends: [u64; 2],
    pub barriers: u64,
    /// By label, which counts up.
    jobs: BTreeMap<u32, Job>,
    next_label: u32,
    pub outbox: VecDeque<Operation>,
    /// Jobs with operations in flight, but for fences and a barrier's flags.
    in_flight: BTreeSet<u32>,
    /// The label of the last fence, until the copy engine has been made to respect it.
    last_fence: Option<u32>,
    timers: BTreeSet<(Time, u32)>,
    watches: Vec<(u32, Watch)>,
    /// The first fault that the program has not been told of.
    pub untold: Option<Fault>,
    /// Something that the program waits for has happened.
    pub woken: bool,
}

impl Processor {
    pub fn new(id: EndpointId, pod: Surroundings, reaches: Vec<bool>) -> Self {
        let (now, memory, allocations, barriers, jobs, next_label) = Default::default();
        let (outbox, in_flight, last_fence, timers, watches, untold) = Default::default();
        Self {
            id,
            pod,
            now,
            memory,
            translation: Translation::new(id, pod.addressing, reaches),
            cache: pod.cache.map(Cache::new),
            spin: Spin::new(pod.spin_limit),
            allocations,
            heap_ends: calls::HEAP_STARTS,
            barriers,
            jobs,
            next_label,
            outbox,
            in_flight,
            last_fence,
            timers,
            watches,
            untold,
            woken: true,
        }
    }

    pub fn is_quiet(&self) -> bool {
        self.in_flight.is_empty()
    }

    pub fn next_timer(&self) -> Time {
        self.timers.first().map(|timer| timer.0).filter(|&time| time <= END_OF_TIME).unwrap_or(Time::NEVER)
    }

    pub fn set_time(&mut self, now: Time) {
        self.now = now;
        while let Some((_, label)) = self.timers.first().copied().filter(|timer| timer.0 <= now) {
            self.timers.pop_first();
            self.review(label);
        }
    }

    /// Starts a job with its operations, and gives its label.
    fn start(&mut self, mut job: Job, operations: impl IntoIterator<Item = Operation>) -> u32 {
        let label = self.next_label;
        self.next_label = label.wrapping_add(1);
        for operation in operations {
            (job.unissued, job.open) = (job.unissued + 1, job.open + 1);
            if operation.phase < Phase::Fence as u8 {
                self.in_flight.insert(label);
            }
            self.outbox.push_back(Operation { label, due: (!operation.follows).then_some(self.now), ..operation });
        }
        match job.until {
            Until::Time(time) if time > self.now => _ = self.timers.insert((time, label)),
            Until::Word(watch) => self.watches.push((label, watch)),
            _ => {}
        }
        if let Some(remote) = job.remote.as_ref().filter(|remote| remote.writes) {
            self.invalidate(&network_range(remote));
        }
        self.jobs.insert(label, job);
        label
    }

    /// Drops what the cache has of some network addresses, or is about to have.
    pub fn invalidate(&mut self, addresses: &Range<u64>) {
        let Some(cache) = &mut self.cache else { return };
        cache.invalidate(addresses);
        for label in &self.in_flight {
            self.jobs.get_mut(label).into_iter().for_each(|job| job.fills &= !overlaps(job, addresses));
        }
    }

    /// After a change to a job: wakes the program if it waits for it, or forgets a job that is over.
    fn review(&mut self, label: u32) {
        let Some(job) = self.jobs.get_mut(&label) else { return };
        if !job.held && job.open == 0 {
            let fault = self.jobs.remove(&label).and_then(|job| job.fault);
            self.untold = self.untold.take().or(fault);
            self.watches.retain(|(watcher, _)| *watcher != label);
        } else if job.is_ready(self.now)
            && let Some(waker) = job.waker.take()
        {
            waker.wake();
            self.woken = true;
        }
    }

    /// What the program gets when it awaits a job. `parse` is shown the bytes that came back.
    pub fn poll<T>(&mut self, label: u32, waker: &Waker, parse: fn(&[u8]) -> T) -> Poll<Result<T, Fault>> {
        let Some(job) = self.jobs.get_mut(&label) else { return Poll::Pending };
        if !job.is_ready(self.now) {
            job.waker = Some(waker.clone());
            return Poll::Pending;
        }
        let untold = self.untold.take_if(|_| matches!(job.until, Until::Drained));
        if let Some(fault) = job.fault.take().or(untold) {
            return Poll::Ready(Err(fault));
        }
        match job.polls {
            Some(address) if job.changed_nothing() => self.spin.note(job.site, address, &job.data[job.wanted.clone()]),
            Some(_) => self.spin.reset(),
            None => {}
        }
        Poll::Ready(Ok(parse(&job.data[job.wanted.clone()])))
    }

    /// The program has dropped its hold on a job.
    pub fn release(&mut self, label: u32) {
        if let Some(job) = self.jobs.get_mut(&label) {
            job.held = false;
            if let Until::Time(time) = job.until {
                self.timers.remove(&(time, label));
            }
        }
        self.review(label);
    }

    /// Ends the waits that a change to memory, or their own start, has met.
    fn check_watches(&mut self, changed: Range<u64>) {
        let mut met = Vec::new();
        self.watches.retain(|&(label, Watch { system, len, parse, cmp, value, .. })| {
            let word =
                (system < changed.end && changed.start < system + len as u64).then(|| self.memory.read(system, len));
            word.filter(|word| cmp.holds(parse(word), value)).map(|word| met.push((label, word))).is_none()
        });
        for (label, word) in met {
            if let Some(job) = self.jobs.get_mut(&label) {
                (job.until, job.wanted, job.data) = (Until::Done, 0..word.len(), word.into());
            }
            self.review(label);
        }
    }

    fn write(&mut self, system: u64, bytes: &[u8]) {
        self.memory.write(system, bytes);
        self.check_watches(system..system + bytes.len() as u64);
    }

    /// `access` has a system address.
    fn execute(&mut self, access: &Access, operands: &[u8]) -> Data {
        let old = self.memory.execute(access, operands);
        self.check_watches(access.address..access.address + operands.len().min(access.len.into()) as u64);
        old
    }

    /// Another accelerator's access.
    pub fn serve(&mut self, access: &Access, operands: &[u8]) -> Result<Data, Status> {
        let address =
            self.translation.admit(access.source, access.address, access.len.into(), access.op.sends_data())?;
        Ok(self.execute(&Access { address, ..*access }, operands))
    }

    pub fn operands(&self, label: u32, access: &Access) -> Data {
        let job = self.jobs.get(&label)?;
        let start = (access.address - job.remote.as_ref()?.offsets.start) as usize;
        let part = start..start + usize::from(access.len);
        Some(match &job.operands {
            Operands::None => return None,
            Operands::Masked(values, mask) if access.operator == Operator::Masked => {
                [&values[part.clone()], &mask[part]].concat().into()
            }
            Operands::Values(values) | Operands::Masked(values, _) => values[part].into(),
            Operands::Atomic(_, operands) => operands[..].into(),
            Operands::Memory(system) => self.memory.read(system + start as u64, part.len()),
        })
    }

    pub fn on_data(&mut self, label: u32, offset: u64, data: &[u8]) {
        let Some(Job { remote: Some(remote), copy_to, data: gathered, .. }) = self.jobs.get_mut(&label) else { return };
        let start = offset - remote.offsets.start;
        match (*copy_to, gathered.get_mut(start as usize..start as usize + data.len())) {
            (Some(system), _) => self.write(system + start, data),
            (None, Some(place)) => place.copy_from_slice(data),
            // The fabric returned a value that nobody asked for.
            (None, None) => {}
        }
    }

    pub fn on_issued(&mut self, label: u32) {
        self.jobs.get_mut(&label).into_iter().for_each(|job| job.unissued -= 1);
        self.review(label);
    }

    pub fn on_completed(&mut self, label: u32, status: Status) {
        let Some(job) = self.jobs.get_mut(&label) else { return };
        job.open -= 1;
        if let Some(remote) = job.remote.as_ref().filter(|_| status != Status::Okay) {
            job.fault.get_or_insert(job.site.answered(status, remote.target, self.pod.posts && remote.writes));
        }
        if job.open == 0 {
            self.in_flight.remove(&label);
            if let Until::Issued = job.until {
                self.untold = self.untold.take().or(job.fault.take());
            }
            match (job.remote.clone(), &mut self.cache) {
                // A load that ran beside it may have brought the old value.
                (Some(remote), _) if remote.writes => self.invalidate(&network_range(&remote)),
                (Some(remote), Some(cache)) if job.fills && job.fault.is_none() => {
                    cache.fill(network_range(&remote).start, &job.data);
                }
                _ => {}
            }
        }
        self.review(label);
    }

    /// What the program is waiting for.
    pub fn waits_for(&self) -> String {
        let describe = |job: &Job| {
            let what = match job.until {
                Until::Word(Watch { from: Some(peer), .. }) => format!("accelerator {peer}"),
                Until::Word(Watch { system, len, parse, cmp, value, .. }) => {
                    format!("a word that is {} to be {} {value}", parse(&self.memory.read(system, len)), cmp.sign())
                }
                Until::Time(_) => {
                    format!("a time after {} s, where simulation ends", END_OF_TIME.0 / 1_000_000_000_000)
                }
                _ => "the fabric".into(),
            };
            format!("{what}, in {}", job.site)
        };
        let waits: Vec<String> = self.jobs.values().filter(|job| job.waker.is_some()).map(describe).take(4).collect();
        match self.spin.waits_for() {
            Some(spinning) if self.cache.is_some() => {
                format!("{spinning}, and a cached line changes only after `invalidate`")
            }
            Some(spinning) => spinning,
            None if waits.is_empty() => "a future that is not the simulation's".into(),
            None => waits.join("; and for "),
        }
    }
}

fn network_range(Remote { target, offsets, .. }: &Remote) -> Range<u64> {
    network_address(*target, offsets.start)..network_address(*target, offsets.end)
}

fn overlaps(job: &Job, addresses: &Range<u64>) -> bool {
    job.remote.as_ref().map(network_range).is_some_and(|own| own.start < addresses.end && addresses.start < own.end)
}
