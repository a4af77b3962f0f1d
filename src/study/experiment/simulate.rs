//! Simulates an experiment at its fidelity.

use std::num::NonZeroUsize;
use std::sync::Arc;

use flitwise_base::transaction::Driver;
use flitwise_simulator::flow::FlowModel;
use flitwise_simulator::pod::{Drivers, Outcome};
use flitwise_simulator::simulation::Simulation;
use flitwise_workload::Workload;
use flitwise_workload::cluster::ClusterOutcome;

use super::cluster_run::ClusterRunner;
use super::folding::FoldedDrivers;
use super::ready::{Experiment, FoldingFigures};
use super::workloads::WorkloadInstance;
use crate::scenario::{Error, Fidelity};
use crate::study::options::{Options, cores};
use crate::study::sampling::SamplingPlan;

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
        let (outcome, folding) = match self.fidelity {
            Fidelity::Flow => self.simulate_at_flow(options),
            _ => {
                let drivers: Drivers = program.into_iter().chain(self.drivers()).collect();
                let simulation = Simulation::new(self.scenario.protocol.model, self.setup(), drivers);
                (self.finish(simulation, options), None)
            }
        };
        self.folding = folding;
        self.note_limits(&outcome);
        outcome
    }

    /// Runs the workloads on the model of a cluster, if the experiment has one.
    pub fn simulate_cluster(&mut self, options: &Options) -> Result<Option<ClusterOutcome>, Error> {
        self.apply_options(options);
        let Some(cluster) = &self.cluster else { return Ok(None) };
        let workloads = Vec::from_iter(self.workloads.iter().filter_map(WorkloadInstance::cluster_workload));
        let outcome =
            ClusterRunner::new(self).run(&cluster.network, &self.collectives.software, &workloads, options)?;
        for (workload, job) in self.workloads.iter_mut().zip(&outcome.jobs) {
            workload.cluster_report = Some(job.report.clone());
        }
        self.assumptions
            .extend(self.collectives.in_network_assumption().filter(|_| outcome.uses_in_network).map(String::from));
        self.assumptions.extend_from_slice(&outcome.assumptions);
        Ok(Some(outcome))
    }

    /// Simulates at `flow`, folded if the experiment has a single workload that allows it.
    fn simulate_at_flow(&self, options: &Options) -> (Outcome, Option<FoldingFigures>) {
        let mut model = FlowModel::new(self.scenario.protocol.model, self.setup());
        if let [only] = &self.workloads[..]
            && let Some(workload) = only.workload()
            && let Some(FoldedDrivers { drivers, simulated_accelerators }) = self.fold(&mut model, workload)
        {
            let outcome = self.finish(Simulation::new(&mut model, self.setup(), vec![drivers]), options);
            let reused_share = self.share_of_payload(workload.reused_payload());
            return (outcome, Some(FoldingFigures { simulated_accelerators, reused_share }));
        }
        (self.finish(Simulation::new(&mut model, self.setup(), self.drivers().collect()), options), None)
    }

    fn drivers(&self) -> impl Iterator<Item = Vec<Box<dyn Driver>>> {
        self.workloads.iter().filter_map(WorkloadInstance::drivers)
    }

    /// Runs a simulation to its end, and reports its progress. Work whose result has been reused counts as done.
    fn finish(&self, simulation: Simulation, options: &Options) -> Outcome {
        let share_done = |delivered: u64| {
            let workloads = self.workloads.iter().filter_map(WorkloadInstance::workload);
            self.share_of_payload(workloads.map(Workload::reused_payload).fold(delivered, u64::saturating_add))
        };
        simulation.finish(&mut options.observing(&self.stage, share_done, || self.quicker_way()))
    }

    /// Returns the share that some bytes are of the payload of all the workloads, or zero if that is not known.
    fn share_of_payload(&self, bytes: u64) -> f64 {
        let payload: Option<u64> = self.workloads.iter().map(|workload| Some(workload.info.payload?.0.max(1))).sum();
        payload.map_or(0.0, |payload| bytes as f64 / payload as f64)
    }

    /// Says in a clause what would make the run quicker.
    pub fn quicker_way(&self) -> String {
        let smaller = "a smaller pod or a shorter workload would be quicker";
        if self.fidelity == Fidelity::Flow || self.program.is_some() {
            return smaller.into();
        }
        if self.fidelity == Fidelity::Wire {
            return "`fidelity = \"flit\"` gives the same times sooner".into();
        }
        if self.auto.is_none() && SamplingPlan::at_flit(self, true).is_some() {
            return "`fidelity = \"auto\"` would not simulate all of this steady traffic".into();
        }
        match self.obstacle_to_flow() {
            Some(obstacle) => format!("`flow` cannot model {obstacle}, but {smaller}"),
            None if self.auto.as_ref().is_some_and(|auto| auto.is_large && auto.objection.is_none()) => {
                "`flow` cannot answer all the runs of this study, but would be far quicker for the large ones alone"
                    .into()
            }
            None => "`fidelity = \"flow\"` would be far quicker, but has no latencies".into(),
        }
    }
}
