//! Builds an experiment step by step.

use std::sync::Arc;

use flitwise_base::config::{Key, KeyValue, Resolver};
use flitwise_base::topology::{Shape, keys as pod_keys};
use flitwise_cluster::keys::PODS;
use flitwise_simulator::pod::{FaultConfig, PodConfig, RunOptions, Setup, WorkloadLayout};
use flitwise_workload::Wish;
use serde::Serialize;

use super::cluster::{self, Cluster};
use super::collectives::CollectiveSupport;
use super::configs::ConfigBuilder;
use super::costing::CostingBuilder;
use super::fidelity::{self, AutoChoice, FidelityChoice};
use super::flow_limits::{FlowCandidate, obstacle_to_flow};
use super::hardware::PerLinkDefault;
use super::irregularities::Irregularities;
use super::pod::WiredPod;
use super::sources::Sources;
use super::workloads::{self, WorkloadBuilder, WorkloadInstance};
use crate::cost::Costing;
use crate::program;
use crate::scenario::{Error, FOLDING, FabricScenario, Fidelity, SEED, title};

/// A scenario whose keys have all been read and checked, with the pod, the workloads and the fabric that they describe.
///
/// Make one with [`new`](Self::new), or with [`with`](Self::with) if several share their workloads' files. Then call
/// [`run`](Self::run). A study that needs the raw outcome calls [`simulate`](Self::simulate) instead.
pub struct Experiment {
    pub scenario: FabricScenario,
    /// The record of every key that the pod and the fabric use. Workloads and faults have records of their own.
    pub(super) record: Resolver,
    /// The fidelity of the run, which is never `auto`.
    pub fidelity: Fidelity,
    /// What `auto` found, if it has chosen the fidelity.
    pub auto: Option<AutoChoice>,
    /// The shape of the pod, or of each pod of a cluster.
    pub shape: Shape,
    /// This is present if the run is on the model of a cluster.
    pub cluster: Option<Cluster>,
    pub collectives: CollectiveSupport,
    pub irregularities: Irregularities,
    /// The workloads that run together. A program, if there is one, comes first.
    pub workloads: Vec<WorkloadInstance>,
    /// The settings of the program, if there is one.
    pub program: Option<program::Settings>,
    pub pod: PodConfig,
    pub per_link_defaults: Vec<PerLinkDefault>,
    pub faults: FaultConfig,
    pub layout: WorkloadLayout,
    pub run_options: RunOptions,
    pub costing: Costing,
    /// How much of the latest run was simulated, if that run was folded.
    pub folding: Option<FoldingFigures>,
    /// What the result takes for granted, beyond the values of its keys. Unlike a warning, it asks nothing of the user.
    pub assumptions: Vec<String>,
    pub warnings: Vec<String>,
    /// The name by which an observer of progress knows this experiment.
    pub stage: String,
}

/// How much of a folded run was simulated.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct FoldingFigures {
    pub simulated_accelerators: usize,
    /// The share of the payload that belongs to calls whose time was reused.
    pub reused_share: f64,
}

impl Experiment {
    pub fn new(scenario: FabricScenario) -> Result<Self, Error> {
        let sources = Sources::open(&scenario)?;
        Self::with(scenario, &sources)
    }

    /// Prepares to run a program. Any workloads of the scenario run beside it.
    pub fn for_program(scenario: FabricScenario) -> Result<Self, Error> {
        let sources = Sources::open_beside_program(&scenario)?;
        Self::with(scenario, &sources)
    }

    /// Makes the experiment of a scenario whose workloads' files have been read.
    pub fn with(scenario: FabricScenario, sources: &Sources) -> Result<Self, Error> {
        let is_one_sound_pod = scenario.faults().is_empty() && scenario.given(&PODS).is_none_or(|pods| pods == 1);
        match sources.times_calls_once() {
            Wish::Required => Self::configure(scenario, sources, true),
            // Whatever the model of a cluster refuses, such as `flit`, the pod's own simulators may still run.
            Wish::IfPossible if is_one_sound_pod => {
                Self::configure(scenario.clone(), sources, true).or_else(|_| Self::configure(scenario, sources, false))
            }
            Wish::IfPossible | Wish::No => Self::configure(scenario, sources, false),
        }
    }

    /// Reads the keys of the pod, then of the workloads, and then of the fabric. The defaults of each follow from those
    /// before it.
    fn configure(scenario: FabricScenario, sources: &Sources, times_calls_once: bool) -> Result<Self, Error> {
        let locate = |error| scenario.locate(error);
        let mut record = scenario.resolver();
        let resolver = &mut record;

        // The pod.
        let seed = resolver.get(&SEED).map_err(locate)?;
        let pods = cluster::read_pods(resolver).map_err(locate)?;
        let pod_size = cluster::default_pod_size(resolver, pods, sources.nodes(pods)).map_err(locate)?;
        let pod = WiredPod::new(&scenario, resolver, pods, pod_size, seed).map_err(locate)?;
        let mut irregularities = Irregularities::new(&scenario, resolver, &pod).map_err(locate)?;

        // The network.
        let mut cluster = Cluster::configure(&scenario, resolver, pods, pod.ranks.into(), seed)?;
        if cluster.is_none() && sources.has_dimensions() {
            let reason = "`hierarchical` collectives over `workload.dimensions`";
            cluster = Some(Cluster::of_one_pod(pod.ranks, reason.into()));
        }
        if cluster.is_none() && times_calls_once {
            cluster = Some(Cluster::of_one_pod(pod.ranks, "a job with `workload.time_calls_once`".into()));
        }
        let mut faulty_pod = 0;
        if let Some(cluster) = &cluster {
            fidelity::check_cluster(resolver, cluster, sources.has_program()).map_err(locate)?;
            faulty_pod = cluster.localise_faults(&scenario, &mut irregularities.faults)?;
        }
        let mut collectives =
            CollectiveSupport::new(&scenario, resolver, &pod, &irregularities, pods > 1).map_err(locate)?;

        // The workloads, and what depends on which of them run.
        let builder = WorkloadBuilder { pod: &pod, collectives: &collectives, irregularities: &irregularities, seed };
        let workloads = builder.build_with_routes(&scenario, sources, &mut cluster, resolver)?;
        let program =
            sources.has_program().then(|| program::Settings::resolve(resolver)).transpose().map_err(locate)?;
        collectives.review(resolver, workloads.iter().map(|workload| &workload.info));

        // The fabric on each link, and then what can go wrong with it.
        let builder = ConfigBuilder { scenario: &scenario, pod: &pod, workloads: &workloads, seed };
        let layout = builder.workload_layout().map_err(locate)?;
        let (pod_config, per_link_defaults) = builder.pod_config(resolver, &irregularities, &layout)?;
        let mut plan = builder.fault_plan(resolver, &mut irregularities, &pod_config)?;
        if let Some(cluster) = &cluster {
            cluster.restore_faults(&mut irregularities.faults, &mut plan, faulty_pod, resolver);
            cluster.check_memory(pod_config.main().hardware.memory_bandwidth).map_err(locate)?;
        }
        workloads::check_register_accesses(&scenario, &workloads, &pod_config.main().capabilities)?;

        // The fidelity, and what depends on it.
        let run_options = RunOptions::default();
        let mut faults = FaultConfig { plan: Arc::new(plan), timeout: None };
        let setup = Setup { pod: &pod_config, faults: &faults, workloads: &layout, options: &run_options };
        let candidate = FlowCandidate {
            setup,
            model: scenario.protocol.model,
            irregularities: &irregularities,
            workloads: &workloads,
            cluster: cluster.as_ref(),
        };
        let FidelityChoice { fidelity, auto } =
            fidelity::choose(resolver, candidate, scenario.preferred_fidelity).map_err(locate)?;
        faults.timeout = ConfigBuilder::timeout(resolver, &pod_config, &faults.plan, fidelity).map_err(locate)?;
        resolver
            .get_if(fidelity == Fidelity::Flow && (workloads.len() == 1 || cluster.is_some()), &FOLDING)
            .map_err(locate)?;

        // The price of it all.
        let builder = CostingBuilder { scenario: &scenario, shape: &pod.shape, cluster: cluster.as_ref() };
        let costing = builder.build(resolver, &pod_config, &workloads).map_err(locate)?;

        let mut experiment = Self {
            stage: title(&scenario.name).into(),
            assumptions: record.assumptions().to_vec(),
            warnings: record.warnings().to_vec(),
            scenario,
            record,
            fidelity,
            auto,
            shape: pod.shape,
            cluster,
            collectives,
            irregularities,
            workloads,
            program,
            pod: pod_config,
            per_link_defaults,
            faults,
            layout,
            run_options,
            costing,
            folding: None,
        };
        experiment.warnings.extend(experiment.ignored_key_warnings());
        Ok(experiment)
    }

    /// Returns the value that the run uses for a key of the pod or of the fabric, or `None` if it uses none.
    pub fn value<T: KeyValue>(&self, key: &Key<T>) -> Option<T> {
        self.record.recorded(key)
    }

    /// Returns the number of accelerators, in all the pods together.
    pub fn ranks(&self) -> u32 {
        self.cluster.as_ref().map_or(self.shape.accelerators.into(), |cluster| cluster.network.ranks())
    }

    /// Returns the name of the pod's preset, or else that of the fabric.
    pub fn system(&self) -> String {
        self.value(&pod_keys::PRESET).unwrap_or_else(|| self.scenario.name.clone())
    }

    /// Lists a sentence for each key whose default differs between the classes of link.
    pub fn per_link_notes(&self) -> Vec<String> {
        self.per_link_defaults.iter().map(|default| default.description.clone()).collect()
    }

    /// Names the first thing in the scenario that `flow` cannot model.
    pub fn obstacle_to_flow(&self) -> Option<String> {
        obstacle_to_flow(FlowCandidate {
            setup: self.setup(),
            model: self.scenario.protocol.model,
            irregularities: &self.irregularities,
            workloads: &self.workloads,
            cluster: self.cluster.as_ref(),
        })
    }

    pub fn setup(&self) -> Setup<'_> {
        Setup { pod: &self.pod, faults: &self.faults, workloads: &self.layout, options: &self.run_options }
    }
}
