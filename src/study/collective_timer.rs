//! Times single collectives on one pod or cluster, as nccl-tests does.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use flitwise_base::config::Resolver;
use flitwise_base::transaction::EndpointId;
use flitwise_cluster::Network;
use flitwise_simulator::flow::FlowModel;
use flitwise_simulator::pod::{Setup, WorkloadLayout};
use flitwise_simulator::simulation::Simulation;
use flitwise_workload::cluster::ClusterWorkload;
use flitwise_workload::keys::VIRTUAL_POD;
use flitwise_workload::{Built, CollectiveFigures, Software, WorkloadNodes, WorkloadReport, WorkloadSource};

use super::experiment::{ClusterRunner, Experiment, find_missing_route, missing_route, place};
use super::options::Options;
use super::problems;
use crate::scenario::{Error, Fidelity};

const STOPPED: &str = "the study was stopped, so it is partial";

/// Times one collective after another on the same pod.
///
/// Call [`time`](Self::time) for each collective, and then read the messages that have built up in the public fields.
/// At `flow`, all the collectives share one set of probes.
pub struct CollectiveTimer<'a> {
    /// An experiment on the pod. Its own workload may be any collective, and is not run.
    experiment: &'a Experiment,
    flow: FlowModel<'a>,
    cluster_runner: ClusterRunner<'a>,
    /// The efficiency of the NICs, if it is to differ from the experiment's.
    pub nic_efficiency: Option<f64>,
    /// The results so far, by the description of each collective's schedule. Most of the changes that a fit tries
    /// leave most schedules as they were.
    cache: BTreeMap<Option<Vec<String>>, Option<CollectiveFigures>>,
    pub assumptions: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
    pub problems: Vec<String>,
}

impl<'a> CollectiveTimer<'a> {
    pub fn new(experiment: &'a Experiment) -> Self {
        Self {
            experiment,
            flow: FlowModel::new(experiment.scenario.protocol.model, experiment.setup()),
            cluster_runner: ClusterRunner::new(experiment),
            nic_efficiency: None,
            cache: BTreeMap::new(),
            assumptions: experiment.assumptions.iter().cloned().collect(),
            warnings: experiment.warnings.iter().cloned().collect(),
            problems: Vec::new(),
        }
    }

    /// Simulates the collective that `keys` describe. Returns `None` if it stalled, failed or was stopped.
    pub fn time(
        &mut self,
        keys: Resolver,
        software: &Software,
        options: &Options,
    ) -> Result<Option<CollectiveFigures>, Error> {
        let Experiment { scenario, shape, collectives, pod, layout, run_options, cluster, .. } = self.experiment;
        if run_options.halt.load(Ordering::Relaxed) {
            if !self.problems.iter().any(|problem| problem == STOPPED) {
                self.problems.push(STOPPED.into());
            }
            return Ok(None);
        }
        let locate = |error| scenario.locate(error);
        let source =
            WorkloadSource::open(&scenario.registry.kinds, keys, &mut scenario.inputs.clone()).map_err(locate)?;
        let network = cluster.as_ref().map(|cluster| &cluster.network);
        let context = WorkloadNodes {
            accelerators: network.map_or(shape.accelerators, |network| network.pod_size as EndpointId),
            pods: network.map_or(1, |network| network.pods),
            memory_nodes: shape.nodes - shape.accelerators,
            seed: pod.seed,
        };
        if source.virtual_pod().is_some() {
            let cause = "collectives are timed on a whole pod";
            return Err(locate(VIRTUAL_POD.error(cause, "remove it, or use `run`")));
        }
        let nodes = Vec::from_iter(0..shape.nodes);
        let build = |network: Option<&Network>| {
            source.build(context, &collectives.platform(software, &nodes, &[], network)).map_err(locate)
        };
        let workload = match build(network)?.0 {
            Built::Pod(workload) => workload,
            Built::Cluster(workload) => return self.time_on_cluster(&*workload, software, options),
        };
        if let Some(pair) = find_missing_route(shape, &pod.wiring, &*workload) {
            if self.experiment.fidelity != Fidelity::Flow {
                return Err(locate(missing_route(pair)));
            }
            let Built::Cluster(workload) = build(Some(&self.network()))?.0 else {
                unreachable!("the platform has a network")
            };
            return self.time_on_cluster(&*workload, software, options);
        }
        let info = workload.info();
        if let Some(figures) = self.cache.get(&info.plans) {
            return Ok(figures.clone());
        }
        if info.groups.is_some()
            && let Some(assumption) = collectives.in_network_assumption()
        {
            self.assumptions.insert(assumption.into());
        }

        let layout = WorkloadLayout { placements: place([&info]).map_err(locate)?.each, ..layout.clone() };
        let setup = Setup { workloads: &layout, ..self.experiment.setup() };
        let payload = info.payload.map_or(f64::INFINITY, |payload| payload.0.max(1) as f64);
        let experiment = self.experiment;
        let share_done = |delivered| delivered as f64 / payload;
        let observe = &mut options.observing(&experiment.stage, share_done, || experiment.quicker_way());
        let outcome = match self.experiment.fidelity {
            Fidelity::Flow => {
                let folded = self.experiment.fold(&mut self.flow, &*workload);
                let drivers = folded.map_or_else(|| workload.drivers(), |folded| folded.drivers);
                Simulation::new(&mut self.flow, setup, vec![drivers]).finish(observe)
            }
            _ => Simulation::new(scenario.protocol.model, setup, vec![workload.drivers()]).finish(observe),
        };
        let mut report = workload.report().unwrap_or_default();
        if outcome.phases.iter().any(|phase| phase.failed() > 0) {
            report = WorkloadReport {
                problems: vec!["operations failed, so it has no time".into()],
                ..WorkloadReport::default()
            };
        }
        for problem in problems::of(&outcome).into_iter().chain(report.problems) {
            self.problems.push(format!("{}: {problem}", info.description));
        }
        self.warnings.extend(outcome.warnings);
        Ok(self.cache.entry(info.plans).or_insert(report.collectives.pop()).clone())
    }

    /// Returns the experiment's network, or that of a single pod in which accelerators forward.
    fn network(&self) -> Network {
        let Experiment { cluster, shape, .. } = self.experiment;
        let mut network = cluster
            .as_ref()
            .map_or_else(|| Network::of_one_pod(shape.accelerators.into()), |cluster| cluster.network.clone());
        network.nic_efficiency = self.nic_efficiency.unwrap_or(network.nic_efficiency);
        network
    }

    fn time_on_cluster(
        &mut self,
        workload: &dyn ClusterWorkload,
        software: &Software,
        options: &Options,
    ) -> Result<Option<CollectiveFigures>, Error> {
        let mut outcome = self.cluster_runner.run(&self.network(), software, &[workload], options)?;
        let assumption = self.experiment.collectives.in_network_assumption().filter(|_| outcome.uses_in_network);
        self.assumptions.extend(assumption.map(String::from));
        self.warnings.extend(outcome.warnings);
        if outcome.is_halted {
            self.problems.push(STOPPED.into());
        }
        Ok(outcome.jobs.pop().and_then(|mut job| job.report.collectives.pop()))
    }
}
