//! Runs each accelerator's program whenever something that it waits for has happened.

use std::pin::Pin;
use std::sync::mpsc::{self, Receiver};
use std::task::{Context, Waker};

use flitwise_base::transaction::{
    Access, Data, Driver, DriverCapabilities, EndpointId, IssueMode, Issued, MemoryRole, Operation, Signal, Status,
};
use flitwise_base::units::Time;

use super::fault::{CallSite, Fault};
use super::heap::Allocation;
use super::pe::Pe;
use super::pointer::Pointer;
use super::processor::{Processor, ProgramEnvironment, SharedProcessor};
use super::translation::{AddressTranslation, Physical, network_address};

/// A program that runs on a whole pod. Make it with `new`, simulate the drivers that come with it, and then read what
/// the program has left behind.
pub(crate) struct ProgramRun<R> {
    processors: Vec<SharedProcessor>,
    results: Receiver<(EndpointId, Result<R, Fault>)>,
}

impl<R: Send + 'static> ProgramRun<R> {
    /// Starts `program` for each accelerator, and returns the driver of every node. A memory node has memory, but no
    /// program. `reaches[a][b]` says whether node `a` has a route to node `b`.
    pub fn new<F: Future<Output = Result<R, Fault>> + Send + 'static>(
        pod: ProgramEnvironment,
        reaches: Vec<Vec<bool>>,
        mut program: impl FnMut(Pe) -> F,
    ) -> (Self, Vec<Box<dyn Driver>>) {
        let (sender, results) = mpsc::channel();
        let mut processors = Vec::new();
        let mut drivers = Vec::new();
        for (id, reaches) in (0..).zip(reaches) {
            let processor = SharedProcessor::new(Processor::new(id, pod, reaches));
            let mut task: Option<Task> = None;
            if id < pod.accelerators {
                let pe = Pe::new(processor.clone());
                let running = program(pe.clone());
                let sender = sender.clone();
                task = Some(Box::pin(async move {
                    let result = running.await;
                    // A program ends with a quiet, so that no write is left behind and no failure goes unreported.
                    let drained = pe.drain(CallSite::here("the end of the program")).await;
                    // Sending fails only if nobody wants the results any more.
                    let _ = sender.send((id, result.and_then(|value| drained.map(|()| value))));
                }));
            }
            drivers.push(ProgramDriver::boxed(processor.clone(), task));
            processors.push(processor);
        }
        (Self { processors, results }, drivers)
    }

    /// Takes the results of the accelerators whose programs have ended, in the order of their ids.
    pub fn results(&self) -> Vec<(EndpointId, Result<R, Fault>)> {
        let mut results: Vec<_> = self.results.try_iter().collect();
        results.sort_by_key(|(id, _)| *id);
        results
    }

    /// Describes how each accelerator's allocations differ from those of the first accelerator that made the most. It
    /// is no difference to have stopped earlier.
    pub fn asymmetries(&self) -> Vec<(EndpointId, String)> {
        let all: Vec<Vec<Allocation>> =
            self.processors.iter().map(|processor| processor.lock().heaps.allocations.clone()).collect();
        let Some((reference_id, reference)) = all.iter().enumerate().rev().max_by_key(|(_, made)| made.len()) else {
            return Vec::new();
        };
        let mut asymmetries = Vec::new();
        for (id, made) in (0..).zip(&all) {
            if let Some(index) = made.iter().zip(reference).position(|(one, other)| one != other) {
                let difference = format!(
                    "allocation {} is {}, and on accelerator {reference_id} it is {}; all must be the same",
                    index + 1,
                    made[index],
                    reference[index]
                );
                asymmetries.push((id, difference));
            }
        }
        asymmetries
    }

    /// Returns the hits and the misses of all caches together, or `None` if the fabric has no caches.
    pub fn cache_counts(&self) -> Option<[u64; 2]> {
        let mut hits = 0;
        let mut misses = 0;
        for processor in &self.processors {
            let processor = processor.lock();
            let cache = processor.cache.as_ref()?;
            hits += cache.hits;
            misses += cache.misses;
        }
        Some([hits, misses])
    }

    /// Returns how the MMUs translate one accelerator's pointer to another's memory.
    pub fn translation(&self, source: EndpointId, pointer: Pointer<u8>) -> Option<AddressTranslation> {
        let physical = self.processors[usize::from(source)].lock().translation.translate(pointer.address, 1);
        let Ok(Physical::Network { target, offset }) = physical else { return None };
        let at_target = self.processors[usize::from(target)].lock();
        Some(AddressTranslation {
            virtual_address: pointer.address,
            network_address: network_address(target, offset),
            offset,
            system_address: at_target.translation.translate_incoming(source, offset, 1, false).ok()?,
        })
    }
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

/// The driver of one node, which is also the executor of that node's program.
struct ProgramDriver {
    processor: SharedProcessor,
    /// The program, until it has returned.
    task: Option<Task>,
    ended: Time,
    is_halted: bool,
}

impl ProgramDriver {
    fn boxed(processor: SharedProcessor, task: Option<Task>) -> Box<dyn Driver> {
        Box::new(Self { processor, task, ended: Time::ZERO, is_halted: false })
    }

    fn can_run(&self) -> bool {
        self.task.is_some() && !self.is_halted
    }

    /// Runs the program until it next waits. The processor must not be locked, since the program's calls lock it.
    fn resume(&mut self, now: Time) {
        let Some(task) = &mut self.task else { return };
        // The processor's `is_woken` says when to resume, so the waker has nothing to do.
        if task.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready() {
            self.task = None;
            self.ended = now;
        }
    }
}

impl Driver for ProgramDriver {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities {
            issue: IssueMode::Queued,
            fences: true,
            role: MemoryRole::Owner,
            ..DriverCapabilities::default()
        }
    }

    fn next_deadline(&self) -> Time {
        let processor = self.processor.lock();
        if !processor.outbox.is_empty() {
            Time::ZERO
        } else if !self.can_run() {
            Time::NEVER
        } else if processor.is_woken {
            Time::ZERO
        } else {
            processor.next_deadline()
        }
    }

    fn poll(&mut self, now: Time) -> Option<Operation> {
        let mut processor = self.processor.lock();
        processor.set_time(now);
        if let Some(operation) = processor.outbox.pop_front() {
            return Some(operation);
        }
        let was_woken = std::mem::take(&mut processor.is_woken);
        drop(processor);
        if !was_woken || !self.can_run() {
            return None;
        }
        self.resume(now);
        self.processor.lock().outbox.pop_front()
    }

    fn is_exhausted(&self) -> bool {
        self.task.is_none() && self.processor.lock().outbox.is_empty()
    }

    fn ended_at(&self) -> Time {
        self.ended
    }

    fn is_spinning(&self) -> bool {
        self.task.is_some() && self.processor.lock().spin.is_spinning()
    }

    fn halt(&mut self) {
        self.is_halted = true;
    }

    fn on_issued(&mut self, _now: Time, label: u32, _how: Issued) {
        self.processor.lock().on_issued(label);
    }

    fn on_completed(&mut self, _now: Time, label: u32, status: Status, _signals: &mut Vec<Signal>) {
        self.processor.lock().on_completed(label, status);
    }

    fn serve(&mut self, access: &Access, operands: &[u8]) -> Result<Data, Status> {
        self.processor.lock().serve(access, operands)
    }

    fn operands(&mut self, label: u32, access: &Access) -> Data {
        self.processor.lock().operands(label, access)
    }

    fn on_data(&mut self, label: u32, address: u64, data: &[u8]) {
        self.processor.lock().on_data(label, address, data);
    }

    fn waits_for(&self) -> Option<String> {
        self.task.as_ref().map(|_| self.processor.lock().waits_for())
    }
}
