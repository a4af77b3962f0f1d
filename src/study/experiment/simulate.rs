//! Simulates an experiment at its fidelity.

use std::num::NonZeroUsize;
use std::sync::Arc;

use flitwise_base::transaction::Driver;
use flitwise_simulator::flow::FlowModel;
use flitwise_simulator::pod::{Drivers, Outcome};
use flitwise_simulator::simulation::Simulation;

use super::ready::Experiment;
use super::workloads::WorkloadInstance;
use crate::scenario::Fidelity;
use crate::study::options::{Options, cores};

/// With fewer ports than this for each thread, threads spend more time waiting for one another than they save.
const MIN_PORTS_PER_THREAD: usize = 32;

/// The most operations that a timeline shows.
const MAX_TRACED_OPERATIONS: usize = 4096;

impl Experiment {
    /// Copies the threads, the timeline and the stop signal of `options` into those of the run.
    pub fn apply_options(&mut self, options: &Options) {
        if options.timeline && self.run_options.traced_operations.is_none() {
            self.run_options.traced_operations =
                Some((MAX_TRACED_OPERATIONS / usize::from(self.shape.accelerators)).max(4));
        }
        self.run_options.halt = Arc::clone(&options.stop.0);
        let useful_threads = (self.pod.wiring.ports() / MIN_PORTS_PER_THREAD).max(1);
        self.run_options.threads = options.threads.map_or_else(|| cores().min(useful_threads), NonZeroUsize::get);
    }

    /// Runs the simulation. `program` holds the program's drivers, if the experiment was made for a program.
    pub fn simulate(&mut self, program: Option<Vec<Box<dyn Driver>>>, options: &Options) -> Outcome {
        self.apply_options(options);
        let drivers: Drivers =
            program.into_iter().chain(self.workloads.iter().filter_map(WorkloadInstance::drivers)).collect();
        let payload: Option<u64> = self.workloads.iter().map(|workload| Some(workload.info.payload?.0.max(1))).sum();
        let share_done = |delivered| payload.map_or(0.0, |payload| delivered as f64 / payload as f64);
        let model = self.scenario.protocol.model;
        let outcome = {
            let observe = &mut options.observing(&self.stage, share_done);
            match self.fidelity {
                Fidelity::Flow => {
                    Simulation::new(&mut FlowModel::new(model, self.setup()), self.setup(), drivers).finish(observe)
                }
                _ => Simulation::new(model, self.setup(), drivers).finish(observe),
            }
        };
        self.note_limits(&outcome);
        outcome
    }
}
