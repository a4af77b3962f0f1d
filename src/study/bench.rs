//! Times single collectives on one pod, as nccl-tests does. At `flow`, all of them share its probes.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::Ordering;

use super::experiment::{Experiment, place};
use super::problems;
use crate::scenario::{Error, Fidelity};
use flitwise_base::support::Invalid;
use flitwise_simulator::flow::FlowModel;
use flitwise_simulator::pod::Plan;
use flitwise_workload::{self as workload, CollectiveFigures, Context, Report, Software, Source};

pub struct Bench<'a> {
    /// Of any collective on that pod.
    experiment: &'a Experiment,
    flow: FlowModel<'a>,
    /// By plan. Most changes that a fit tries leave most plans as they were.
    known: BTreeMap<Option<Vec<String>>, Option<CollectiveFigures>>,
    pub assumptions: BTreeSet<String>,
    pub warnings: BTreeSet<String>,
    pub problems: Vec<String>,
}

const STOPPED: &str = "the study was stopped, so it is partial";

impl<'a> Bench<'a> {
    pub fn new(experiment: &'a Experiment) -> Self {
        let (flow, warnings) =
            (FlowModel::new(&experiment.fabric, &experiment.plan), experiment.warnings.iter().cloned().collect());
        let assumptions = experiment.assumptions.iter().cloned().collect();
        Self { experiment, flow, known: BTreeMap::new(), assumptions, warnings, problems: Vec::new() }
    }

    /// `None` if it stalled, or was stopped.
    pub fn time(
        &mut self,
        settings: &workload::Settings,
        software: &Software,
    ) -> Result<Option<CollectiveFigures>, Error> {
        let Experiment { scenario, shape, ground, fabric, plan, .. } = self.experiment;
        if plan.halt.load(Ordering::Relaxed) {
            self.problems.extend((!self.problems.contains(&STOPPED.into())).then(|| STOPPED.into()));
            return Ok(None);
        }
        let source =
            Source::open(settings, &mut scenario.inputs.clone()).map_err(|error| scenario.locate_in(None, error))?;
        let context = Context {
            accelerators: shape.accelerators,
            memory_nodes: shape.nodes - shape.accelerators,
            seed: plan.seed,
        };
        let locate = |error: Invalid| scenario.locate(error);
        if source.virtual_pod().is_some() {
            return Err(locate(Invalid::new(
                "workload.virtual_pod",
                "collectives are timed on a whole pod",
                "remove it, or use `run`",
            )));
        }
        let built = ground.platform(software, (&plan.wiring, &Vec::from_iter(0..shape.nodes)), |platform| {
            source.build(context, &[], platform, &mut Vec::new())
        });
        let (workload, _) = built.map_err(locate)?;
        super::experiment::check_routes(shape, &plan.wiring, &*workload).map_err(locate)?;
        let info = workload.info();
        if let Some(figures) = self.known.get(&info.plans) {
            return Ok(figures.clone());
        }
        self.assumptions.extend(ground.label().filter(|_| info.groups.is_some()));

        let (workloads, drivers) = (place([&info]).map_err(locate)?.0, vec![workload.drivers()]);
        let outcome = match self.experiment.settings.fidelity {
            Fidelity::Flow => self.flow.simulate(&workloads, drivers, &mut |_| {}),
            _ => fabric.simulate(&Plan { workloads, ..plan.clone() }, drivers, &mut |_| {}),
        };
        let mut report = workload.report().unwrap_or_default();
        if outcome.phases.iter().any(|phase| phase.failed() > 0) {
            report = Report { problems: vec!["operations failed, so it has no time".into()], ..Report::default() };
        }
        let found = problems::of(&outcome).into_iter().chain(report.problems);
        self.problems.extend(found.map(|problem| format!("{}: {problem}", info.description)));
        self.warnings.extend(outcome.warnings);
        Ok(self.known.entry(info.plans).or_insert(report.collectives.pop()).clone())
    }
}
