//! Runs workloads on the model of a cluster, and simulates for it what happens within one pod.

use std::collections::HashMap;
use std::sync::atomic::Ordering;

use flitwise_base::config::Diagnostic;
use flitwise_base::topology::NodeId;
use flitwise_base::units::Picos;
use flitwise_cluster::Network;
use flitwise_simulator::flow::FlowModel;
use flitwise_simulator::pod::{RunOptions, Setup, WorkloadLayout};
use flitwise_simulator::simulation::Simulation;
use flitwise_workload::cluster::{self, ClusterModel, ClusterOutcome, ClusterWorkload, PodSimulator};
use flitwise_workload::{Software, Workload};

use super::ready::Experiment;
use super::workloads::{find_pair, place};
use crate::scenario::Error;
use crate::study::options::Options;
use crate::study::problems;

/// Runs workloads on the cluster of one experiment. The runs share what has been simulated of a pod.
pub struct ClusterRunner<'a> {
    experiment: &'a Experiment,
    flow: FlowModel<'a>,
    times: HashMap<String, Option<Picos>>,
}

impl<'a> ClusterRunner<'a> {
    pub fn new(experiment: &'a Experiment) -> Self {
        Self {
            experiment,
            flow: FlowModel::new(experiment.scenario.protocol.model, experiment.setup()),
            times: HashMap::new(),
        }
    }

    /// Runs workloads together. The network and the software may differ from the experiment's in their costs.
    pub fn run(
        &mut self,
        network: &Network,
        software: &Software,
        workloads: &[&dyn ClusterWorkload],
        options: &Options,
    ) -> Result<ClusterOutcome, Error> {
        let Experiment { scenario, shape, collectives, run_options, stage, .. } = self.experiment;
        let nodes = Vec::from_iter(0..shape.nodes);
        let port_rates = Vec::from_iter((0..shape.accelerators).map(|id| shape.links.total_rate(NodeId::from(id))));
        let model = ClusterModel::new(network, collectives.platform(software, &nodes, &port_rates, None), self);
        let mut goes_on = |share_done| {
            options.report_progress(stage, share_done);
            !run_options.halt.load(Ordering::Relaxed)
        };
        cluster::run(model, workloads, &mut goes_on).map_err(|error| scenario.locate(error))
    }

    fn simulate(&mut self, workload: &dyn Workload) -> Result<Option<Picos>, Diagnostic> {
        let Experiment { shape, pod, faults, layout, .. } = self.experiment;
        let may_lack_routes = !pod.wiring.uniform || !faults.plan.faults.is_empty();
        let lacks_route = |from, to| from != to && !self.flow.reaches(from, to) && workload.talks(from, to);
        if may_lack_routes && find_pair(shape, lacks_route).is_some() {
            return Ok(None);
        }
        let info = workload.info();
        let placed = place([&info])?;
        let layout = WorkloadLayout { placements: placed.each, phases: placed.phases, ..layout.clone() };
        // These runs are short, so they need not heed the signal to stop, and a result is never that of half a run.
        let setup = Setup { workloads: &layout, options: &RunOptions::default(), ..self.experiment.setup() };
        let drivers =
            self.experiment.fold(&mut self.flow, workload).map_or_else(|| workload.drivers(), |folded| folded.drivers);
        let outcome = Simulation::new(&mut self.flow, setup, vec![drivers]).finish(&mut |_| {});
        let has_failures = outcome.phases.iter().any(|phase| phase.failed() > 0);
        if let Some(problem) =
            problems::of(&outcome).into_iter().next().or(has_failures.then(|| "operations failed".into()))
        {
            let cause = format!("the traffic within a pod could not be timed: {problem}");
            return Err(Diagnostic::new(cause, "run the same pod with `cluster.pods = 1` to see more"));
        }
        // A call ends when its last member has the data, which is before the last flags have been answered.
        let calls = workload.report().unwrap_or_default().collectives;
        Ok(Some(calls.first().map_or(outcome.end.since_start(), |call| Picos((1e3 * call.time_ns.max).round() as u64))))
    }
}

impl PodSimulator for ClusterRunner<'_> {
    fn time(&mut self, key: String, workload: &dyn Workload) -> Result<Option<Picos>, Diagnostic> {
        if let Some(&time) = self.times.get(&key) {
            return Ok(time);
        }
        let time = self.simulate(workload)?;
        self.times.insert(key, time);
        Ok(time)
    }
}
