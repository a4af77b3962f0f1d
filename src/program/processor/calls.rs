//! A program's calls as jobs and operations. Each gives the label of its job, or the fault that stopped it from starting.

use std::ops::Range;

use super::{Processor, network_range};
use crate::program::Phase;
use crate::program::fault::{Fault, Site, Status};
use crate::program::job::{Job, Operands, Remote, Until, Watch, masked_writes};
use crate::program::pointer::Pointer;
use crate::program::translation::{BARRIER, HEAP, PAGE, Physical};
use flitwise_base::transaction::{Access, Engine, Op, Operation, Operator};
use flitwise_base::units::{Picos, Time};

pub(super) const HEAP_STARTS: [u64; 2] = [0, HEAP];
const HEAP_ENDS: [u64; 2] = [BARRIER, 2 * HEAP];
/// An array shares no line of any fabric with another.
const ALIGNMENT: u64 = 256;
/// A copy within an accelerator moves this much at a time.
const CHUNK: usize = 1 << 20;

type Started = Result<u32, Fault>;

/// An atomic that tells of a put or a copy.
pub struct Flag {
    pub word: Pointer<u8>,
    pub operator: Operator,
    pub operands: Vec<u8>,
}

fn operation(op: Op, phase: Phase, Remote { target, offsets, .. }: &Remote) -> Operation {
    let engine = if phase == Phase::Copy { Engine::Copy } else { Engine::Cores };
    Operation { phase: phase as u8, ..Operation::new(op, engine, *target, offsets.start, offsets.end - offsets.start) }
}

/// Where some bytes are.
enum Place {
    Local(u64),
    Remote(Remote),
}

impl Processor {
    /// Gives the offset.
    pub fn allocate(&mut self, site: Site, bytes: u64, private: bool) -> Result<u64, Fault> {
        let (heap, alignment) = if private { (1, PAGE) } else { (0, ALIGNMENT) };
        let offset = self.heap_ends[heap];
        if bytes > HEAP_ENDS[heap] - offset {
            return Err(site.fault(Status::Misuse, "the heap of 256 GiB has no room for it"));
        }
        self.heap_ends[heap] = (offset + bytes).next_multiple_of(alignment);
        self.allocations.push((bytes, private));
        Ok(offset)
    }

    /// The first `len` bytes of an array.
    fn locate(&self, site: Site, array: Pointer<u8>, len: u64, writes: bool) -> Result<Place, Fault> {
        if !array.is_in_bounds() {
            return Err(site.fault(Status::Misuse, "the index or the range is beyond the end of its array"));
        }
        if len > array.bytes {
            return Err(site.fault(Status::Misuse, format!("{len} B do not fit in an array of {} B", array.bytes)));
        }
        match self.translation.translate(array.address, len).map_err(|cause| site.fault(Status::DecodeError, cause))? {
            // Nothing is sent for no bytes.
            Physical::Network { .. } if len == 0 => Ok(Place::Local(0)),
            Physical::Network { target, offset } => {
                Ok(Place::Remote(Remote { target, offsets: offset..offset + len, writes }))
            }
            Physical::System(system) => Ok(Place::Local(system)),
        }
    }

    pub fn locate_own(&self, site: Site, array: Pointer<u8>, len: u64) -> Result<Range<u64>, Fault> {
        match self.locate(site, array, len, false)? {
            Place::Local(system) => Ok(system..system + len),
            Place::Remote(_) => Err(site.fault(Status::Misuse, "the array is not this accelerator's own")),
        }
    }

    /// A call that is over at once.
    pub fn settled(&mut self, site: Site, fault: Option<Fault>) -> u32 {
        self.start(Job { fault, ..Job::new(site, Until::Done) }, [])
    }

    /// A call that has found `data` here.
    fn found(&mut self, job: Job, data: Vec<u8>) -> u32 {
        let until = Until::Time(self.now + self.pod.local_latency.max(Picos::from_nanos(1)));
        self.start(Job { until, data, ..job }, [])
    }

    /// `mask` is 0xFF for each byte that is written, if not all are.
    pub fn put(
        &mut self,
        site: Site,
        to: Pointer<u8>,
        mut values: Vec<u8>,
        mask: Option<Vec<u8>>,
        flag: Option<Flag>,
    ) -> Started {
        let place = self.locate(site, to, values.len() as u64, true)?;
        self.check_flag(site, &place, flag.as_ref())?;
        self.spin.reset();
        let remote = match place {
            Place::Remote(remote) => remote,
            Place::Local(system) => {
                if let Some(mask) = mask {
                    let operands = [values, mask].concat();
                    values = self.memory.read(system, operands.len() / 2).into();
                    Operator::Masked.apply(&mut values, &operands);
                }
                self.write(system, &values);
                return self.flagged(site, Job::new(site, Until::Done), None, flag);
            }
        };
        let whole =
            Operation { posted: self.pod.posts && flag.is_none(), ..operation(Op::Write, Phase::Store, &remote) };
        let job = Job { remote: Some(remote), ..Job::new(site, Until::Issued) };
        let Some(mask) = mask else {
            return self.flagged(site, Job { operands: Operands::Values(values), ..job }, Some(whole), flag);
        };
        let writes = masked_writes(whole.address, &mask, self.pod.enables).into_iter().map(|(part, holes)| Operation {
            operator: if holes { Operator::Masked } else { whole.operator },
            address: whole.address + part.start as u64,
            size: part.len() as u64,
            ..whole
        });
        Ok(self.start(Job { operands: Operands::Masked(values, mask), ..job }, writes))
    }

    /// A flag must be where its data goes, or nothing orders the two.
    fn check_flag(&self, site: Site, data: &Place, flag: Option<&Flag>) -> Result<(), Fault> {
        let Some(flag) = flag else { return Ok(()) };
        match (data, self.locate_word(site, flag.word, size_of::<u64>())?) {
            (Place::Local(_), _) => Ok(()),
            (Place::Remote(data), Place::Remote(flag)) if data.writes && data.target == flag.target => Ok(()),
            _ => Err(site.fault(Status::Misuse, "the signal must be on the other accelerator that the data goes to")),
        }
    }

    /// Starts a put or a copy, and then any flag.
    fn flagged(&mut self, site: Site, job: Job, data: Option<Operation>, flag: Option<Flag>) -> Started {
        let label = self.start(job, data);
        if let Some(Flag { word, operator, operands }) = flag {
            let (engine, follows) = (data.map_or(Engine::Cores, |data| data.engine), data.is_some());
            // To set a word is to store it.
            let (op, sent) = if operator == Operator::Swap {
                (Op::Write, Operator::default())
            } else {
                (Op::AtomicNoReturn, operator)
            };
            let adapt = |atomic| Operation {
                op,
                operator: sent,
                engine,
                follows,
                posted: false,
                phase: Phase::Flag as u8,
                ..atomic
            };
            let flag = self.atomic_as(site, word, (operator, operands), false, adapt)?;
            self.in_flight.extend(self.jobs.get(&flag).filter(|job| job.open > 0).map(|_| flag));
            self.release(flag);
        }
        Ok(label)
    }

    pub fn get(&mut self, site: Site, from: Pointer<u8>, len: u64) -> Started {
        // Memory is sparse, but what a get returns is not.
        if len > 4 << 30 {
            return Err(site.fault(Status::Misuse, "one get reads at most 4 GiB: take a slice, or use a copy"));
        }
        let mut job = Job { wanted: 0..len as usize, polls: Some(from.address), ..Job::new(site, Until::Done) };
        let mut remote = match self.locate(site, from, len, false)? {
            Place::Local(system) => return Ok(self.found(job, self.memory.read(system, len as usize).into())),
            Place::Remote(remote) => remote,
        };
        if let Some(cache) = &mut self.cache {
            let lines = cache.lines_of(&remote.offsets);
            let skipped = (remote.offsets.start - lines.start) as usize;
            (remote.offsets, job.wanted, job.fills) = (lines, skipped..skipped + len as usize, true);
            if let Some(data) = cache.read(&network_range(&remote)) {
                return Ok(self.found(job, data));
            }
        }
        let read = operation(Op::Read, Phase::Load, &remote);
        Ok(self.start(Job { data: vec![0; read.size as usize], remote: Some(remote), ..job }, [read]))
    }

    fn locate_word(&self, site: Site, word: Pointer<u8>, len: usize) -> Result<Place, Fault> {
        let place = self.locate(site, word, len as u64, true)?;
        match word.address.is_multiple_of(len as u64) {
            true => Ok(place),
            false => Err(site.fault(Status::Misuse, format!("an atomic of {len} B must be aligned to its size"))),
        }
    }

    pub fn atomic(&mut self, site: Site, word: Pointer<u8>, parts: (Operator, Vec<u8>), returns: bool) -> Started {
        self.atomic_as(site, word, parts, returns, |atomic| atomic)
    }

    /// Adds one to another's word of a barrier. No fence is needed to confirm it.
    pub fn arrive(&mut self, site: Site, word: Pointer<u8>) -> Started {
        let adapt = |atomic| Operation { posted: false, phase: Phase::Flag as u8, ..atomic };
        self.atomic_as(site, word, (Operator::Add, 1u64.to_le_bytes().into()), false, adapt)
    }

    fn atomic_as(
        &mut self,
        site: Site,
        word: Pointer<u8>,
        (operator, operands): (Operator, Vec<u8>),
        returns: bool,
        adapt: impl Fn(Operation) -> Operation,
    ) -> Started {
        let (len, op) = (operands.len() / operator.operands(), if returns { Op::Atomic } else { Op::AtomicNoReturn });
        let place = self.locate_word(site, word, len)?;
        let mut job = Job { operands: Operands::Atomic(operator, operands.clone()), ..Job::new(site, Until::Issued) };
        match returns {
            true => {
                (job.until, job.data, job.wanted, job.polls) = (Until::Done, vec![0; len], 0..len, Some(word.address))
            }
            false => self.spin.reset(),
        }
        Ok(match place {
            Place::Local(system) => {
                let access = Access { operator, ..Access::new(op, self.id, self.id, 0, system, len as u16) };
                match self.execute(&access, &operands) {
                    Some(old) => self.found(job, old.into()),
                    None => self.settled(site, None),
                }
            }
            Place::Remote(remote) => {
                let atomic = Operation { operator, posted: self.pod.posts, ..operation(op, Phase::Atomic, &remote) };
                self.start(Job { remote: Some(remote), ..job }, [adapt(atomic)])
            }
        })
    }

    pub fn copy(&mut self, site: Site, to: Pointer<u8>, from: Pointer<u8>, flag: Option<Flag>) -> Started {
        let (source, target) = (self.locate(site, from, from.bytes, false)?, self.locate(site, to, from.bytes, true)?);
        self.check_flag(site, if let Place::Remote(_) = source { &source } else { &target }, flag.as_ref())?;
        self.spin.reset();
        let mut job = Job::new(site, Until::Done);
        let (op, remote) = match (source, target) {
            (Place::Local(system), Place::Remote(remote)) => {
                job.operands = Operands::Memory(system);
                (Op::Write, remote)
            }
            (Place::Remote(remote), Place::Local(system)) => {
                job.copy_to = Some(system);
                (Op::Read, remote)
            }
            (Place::Local(source), Place::Local(target)) => {
                let mut starts: Vec<u64> = (0..from.bytes).step_by(CHUNK).collect();
                // The two may overlap.
                if target > source {
                    starts.reverse();
                }
                for start in starts {
                    self.write(
                        target + start,
                        &self.memory.read(source + start, CHUNK.min((from.bytes - start) as usize)),
                    );
                }
                return self.flagged(site, job, None, flag);
            }
            _ => return Err(site.fault(Status::Misuse, "one end of a copy must be this accelerator's own memory")),
        };
        self.respect_last_fence(site);
        let copy = operation(op, Phase::Copy, &remote);
        self.flagged(site, Job { remote: Some(remote), ..job }, Some(copy), flag)
    }

    /// `op` is `Fence` or `Quiet`.
    pub fn fence(&mut self, site: Site, op: Op) -> u32 {
        let label =
            self.start(Job::new(site, Until::Drained), [Operation::fence(op, Engine::Cores, Phase::Fence as u8)]);
        self.last_fence = Some(label);
        label
    }

    /// A fence need not wait for stores whose path keeps their order, but a copy could still pass those.
    fn respect_last_fence(&mut self, site: Site) {
        let writes =
            |label: &u32| self.jobs.get(label).and_then(|job| job.remote.as_ref()).is_some_and(|remote| remote.writes);
        if self.last_fence.take().is_some_and(|fence| self.in_flight.range(..fence).any(writes)) {
            let label = self
                .start(Job::new(site, Until::Done), [Operation::fence(Op::Fence, Engine::Copy, Phase::Fence as u8)]);
            self.release(label);
        }
    }

    /// `watch` lacks its address.
    pub fn wait(&mut self, site: Site, word: Pointer<u8>, watch: Watch) -> Started {
        let system = self.locate_own(site, word, watch.len as u64)?;
        let label = self.start(Job::new(site, Until::Word(Watch { system: system.start, ..watch })), []);
        self.check_watches(system);
        Ok(label)
    }

    pub fn sleep(&mut self, site: Site, until: Time) -> u32 {
        self.start(Job::new(site, Until::Time(until)), [])
    }
}
