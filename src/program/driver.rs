//! Runs each accelerator's program, whenever something that it waits for has happened.

use std::pin::Pin;
use std::sync::mpsc::{self, Receiver};
use std::task::{Context, Waker};

use super::fault::{Fault, Site};
use super::pe::Pe;
use super::pointer::Pointer;
use super::processor::{Processor, Shared, Surroundings};
use super::translation::{Physical, Trail, network_address};
use flitwise_base::transaction::{
    Access, Data, Driver, DriverCapabilities, EndpointId, Issue, Issued, Operation, Role, Signal, Status,
};
use flitwise_base::units::Time;

/// A program on a whole pod.
pub(crate) struct Launch<R> {
    processors: Vec<Shared>,
    results: Receiver<(EndpointId, Result<R, Fault>)>,
}

impl<R: Send + 'static> Launch<R> {
    /// `reaches` has, for each node, whether it has a route to each other. Memory nodes have memory, and no program.
    pub fn new<F: Future<Output = Result<R, Fault>> + Send + 'static>(
        pod: Surroundings,
        reaches: Vec<Vec<bool>>,
        mut program: impl FnMut(Pe) -> F,
    ) -> (Self, Vec<Box<dyn Driver>>) {
        let (sender, results) = mpsc::channel();
        let processors: Vec<_> =
            (0..).zip(reaches).map(|(id, reaches)| Shared::new(Processor::new(id, pod, reaches))).collect();
        let runner = |(id, processor): (EndpointId, &Shared)| {
            let (pe, sender) = (Pe(processor.clone(), None), sender.clone());
            let task = (id < pod.accelerators).then(|| program(pe.clone())).map(|program| {
                Box::pin(async move {
                    // A program ends with a quiet, so that no write is left behind and no failure untold.
                    let (result, drained) = (program.await, pe.settle(Site::of("the end of the program")).await);
                    let _ = sender.send((id, result.and_then(|result| drained.map(|()| result))));
                }) as _
            });
            Runner::driver(processor.clone(), task)
        };
        let drivers = (0..).zip(&processors).map(runner).collect();
        (Self { processors, results }, drivers)
    }

    /// Of the accelerators whose programs have ended, in order.
    pub fn results(&self) -> Vec<(EndpointId, Result<R, Fault>)> {
        let mut results: Vec<_> = self.results.try_iter().collect();
        results.sort_by_key(|(id, _)| *id);
        results
    }

    /// The accelerators whose allocations differ from those of the one that made most, each with how. One may stop short.
    pub fn asymmetries(&self) -> Vec<(EndpointId, String)> {
        let all: Vec<_> = self.processors.iter().map(|processor| processor.lock().allocations.clone()).collect();
        let Some((model_id, model)) = all.iter().enumerate().rev().max_by_key(|(_, own)| own.len()) else {
            return Vec::new();
        };
        let words = |(bytes, private): (u64, bool)| format!("{bytes} B{}", if private { " (private)" } else { "" });
        let difference = |(id, own): (EndpointId, &Vec<(u64, bool)>)| {
            let index = own.iter().zip(model).position(|(own, model)| own != model)?;
            let (number, own, model) = (index + 1, words(own[index]), words(model[index]));
            Some((
                id,
                format!(
                    "allocation {number} is {own}, and on accelerator {model_id} it is {model}; all must be the same"
                ),
            ))
        };
        (0..).zip(&all).filter_map(difference).collect()
    }

    /// Hits and misses, if there are caches.
    pub fn cache_counts(&self) -> Option<[u64; 2]> {
        self.processors.iter().try_fold([0, 0], |[hits, misses], processor| {
            processor.lock().cache.as_ref().map(|cache| [hits + cache.hits, misses + cache.misses])
        })
    }

    /// How the MMUs translate one accelerator's pointer to another's memory.
    pub fn trail(&self, source: EndpointId, pointer: Pointer<u8>) -> Option<Trail> {
        let physical = self.processors[usize::from(source)].lock().translation.translate(pointer.address, 1);
        let Ok(Physical::Network { target, offset }) = physical else { return None };
        let system_address =
            self.processors[usize::from(target)].lock().translation.admit(source, offset, 1, false).ok()?;
        Some(Trail {
            virtual_address: pointer.address,
            network_address: network_address(target, offset),
            offset,
            system_address,
        })
    }
}

type Task = Pin<Box<dyn Future<Output = ()> + Send>>;

struct Runner {
    processor: Shared,
    task: Option<Task>,
    ended: Time,
    halted: bool,
}

impl Runner {
    fn driver(processor: Shared, task: Option<Task>) -> Box<dyn Driver> {
        Box::new(Self { processor, task, ended: Time::ZERO, halted: false })
    }

    fn can_run(&self) -> bool {
        self.task.is_some() && !self.halted
    }
}

impl Driver for Runner {
    fn capabilities(&self) -> DriverCapabilities {
        DriverCapabilities { issue: Issue::Queued, fences: true, role: Role::Owner, ..DriverCapabilities::default() }
    }

    fn next_due(&self) -> Time {
        let processor = self.processor.lock();
        match self.can_run() {
            _ if !processor.outbox.is_empty() => Time::ZERO,
            true if processor.woken => Time::ZERO,
            true => processor.next_timer(),
            false => Time::NEVER,
        }
    }

    fn poll(&mut self, now: Time) -> Option<Operation> {
        let mut processor = self.processor.lock();
        processor.set_time(now);
        if processor.outbox.is_empty() && std::mem::take(&mut processor.woken) && self.can_run() {
            drop(processor);
            let context = &mut Context::from_waker(Waker::noop());
            if self.task.take_if(|task| task.as_mut().poll(context).is_ready()).is_some() {
                self.ended = now;
            }
            processor = self.processor.lock();
        }
        processor.outbox.pop_front()
    }

    fn exhausted(&self) -> bool {
        self.task.is_none() && self.processor.lock().outbox.is_empty()
    }

    fn ended(&self) -> Time {
        self.ended
    }

    fn is_spinning(&self) -> bool {
        self.task.is_some() && self.processor.lock().spin.stuck.is_some()
    }

    fn halt(&mut self) {
        self.halted = true;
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
