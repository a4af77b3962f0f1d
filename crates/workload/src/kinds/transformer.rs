//! The kind `transformer`: one step of training or inference, made from a model's dimensions and its parallelism.
//!
//! The keys are read into a [`Job`]. From that, `blocks` gives the kernels of a layer, `kernels` their times, `layers`
//! and `stage` the operations of each pass, and `schedule` the order of the passes. `step` then writes the operations as
//! a graph, while `estimate` adds them up by a closed form.

pub mod architecture;
mod blocks;
mod call_estimate;
mod estimate;
mod expert_load;
mod experts;
mod groups;
mod job;
mod kernel_name;
mod kernels;
pub mod keys;
mod layers;
mod layout;
mod memory;
mod operations;
mod remedies;
mod schedule;
mod shares;
mod stage;
mod step;
mod summary;
mod work;

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Location, Resolver};
use flitwise_base::support::Inputs;
use flitwise_base::support::text::list;
use flitwise_base::topology::DEFAULT_ACCELERATORS;
use flitwise_base::transaction::DataType;
use flitwise_base::units::Picos;
use flitwise_cluster::MAX_RANKS;

use self::architecture::{Architecture, MODEL};
use self::expert_load::KnownImbalances;
use self::job::Job;
use self::keys::{
    CONTEXT_PARALLEL, DATA_PARALLEL, EXPERT_PARALLEL, KERNEL_TIMES, PIPELINE_PARALLEL, TENSOR_PARALLEL, TIME_CALLS_ONCE,
};
use self::remedies::Remedies;
use crate::collective_kind::Algorithm;
use crate::graph::CollectiveConfig;
use crate::job::Assessment;
use crate::keys::{COLLECTIVES, DATA_TYPE, EXPERTS_TABLE, PARALLELISM, ROOFLINE};
use crate::kind::{Blueprint, Built, Wish, WorkloadKind};
use crate::platform::{Platform, WorkloadNodes};
use crate::workload::WorkloadInfo;

pub const KIND: WorkloadKind = WorkloadKind {
    name: "transformer",
    description: "The accelerators run one step of a transformer, with its compute and its collectives, laid out as \
                  Megatron-LM lays it out. The default dimensions are those of Llama 3 8B.",
    tables: &[&EXPERTS_TABLE, &COLLECTIVES, &ROOFLINE, &PARALLELISM, &architecture::TABLE, &keys::JOB, &keys::LAYOUT],
    implied_by: &[&MODEL],
    open: |resolver, inputs| Ok(Box::new(Transformer::open(resolver, inputs)?)),
};

struct Transformer {
    architecture: Architecture,
    /// The number of ranks that the keys of parallelism call for.
    ranks: u32,
    /// Whether that number is only a lower bound, because the number of replicas is not given.
    is_lower_bound: bool,
    times_calls_once: Wish,
    imbalances: KnownImbalances,
}

impl Transformer {
    fn open(resolver: &mut Resolver, inputs: &mut Inputs) -> Result<Self, Diagnostic> {
        let architecture = Architecture::open(resolver, inputs)?;
        let degree = |key| resolver.peek(key).unwrap_or(1_u32);
        let group_ranks = degree(&TENSOR_PARALLEL).saturating_mul(degree(&CONTEXT_PARALLEL));
        let replicas = resolver.peek(&DATA_PARALLEL);
        let stage_ranks = match replicas {
            Some(replicas) => group_ranks.saturating_mul(replicas),
            None if architecture.experts.is_some() => group_ranks.max(degree(&EXPERT_PARALLEL)),
            None => group_ranks,
        };
        Ok(Self {
            architecture,
            ranks: stage_ranks.saturating_mul(degree(&PIPELINE_PARALLEL)).min(MAX_RANKS),
            is_lower_bound: replicas.is_none(),
            imbalances: KnownImbalances::default(),
            times_calls_once: match resolver.peek(&TIME_CALLS_ONCE) {
                Some(true) => Wish::Required,
                None if resolver.is_given(&MODEL) => Wish::IfPossible,
                Some(false) | None => Wish::No,
            },
        })
    }

    fn job(&self, resolver: &mut Resolver, nodes: WorkloadNodes, platform: &Platform) -> Result<Job, Diagnostic> {
        let element_bytes = resolver.get_or(&DATA_TYPE, DataType::Bf16)?.width() as f64;
        Job::resolve(resolver, &self.architecture, element_bytes, nodes, platform, &self.imbalances)
    }
}

impl Blueprint for Transformer {
    /// A lower bound never shrinks the default pods.
    fn nodes(&self, pods: u32) -> Option<u32> {
        let min_ranks = if self.is_lower_bound { pods * DEFAULT_ACCELERATORS } else { 1 };
        (self.ranks > min_ranks).then_some(self.ranks)
    }

    fn times_calls_once(&self) -> Wish {
        self.times_calls_once
    }

    fn assess(
        &self,
        resolver: &mut Resolver,
        nodes: WorkloadNodes,
        platform: &Platform,
    ) -> Option<Result<Assessment, Diagnostic>> {
        Some(self.job(resolver, nodes, platform).map(|job| {
            let memory = job.memory();
            Assessment {
                step: Picos(job.estimate() as u64),
                tokens: job.tokens(),
                accelerators: job.layout.ranks(),
                memory_bytes: memory.total(),
                shortfall: memory::shortfall(&memory),
                description: job.describe_layout(),
                values: resolver.recorded_values().clone(),
            }
        }))
    }

    fn build(&self, resolver: &mut Resolver, nodes: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        let mut config = CollectiveConfig::resolve(resolver, platform, DataType::Bf16)?;
        let unread = resolver.clone();
        let job = self.job(resolver, nodes, platform)?;
        let memory = job.memory();
        if let Some(shortfall) = memory::shortfall(&memory) {
            let resolve = |resolver: &mut Resolver, factor: u32| {
                self.job(resolver, WorkloadNodes { pods: nodes.pods * factor, ..nodes }, platform)
            };
            let remedy =
                Remedies { job: &job, resolver: &unread, pods: nodes.pods, resolve: &resolve }.describe(&memory);
            return Err(Diagnostic::new(format!("the job does not fit in memory, since {shortfall}"), remedy));
        }

        if config.choices.algorithm == Algorithm::Auto && platform.software.is_nccl() && job.bypasses_nccl() {
            config.choices.algorithm = Algorithm::Direct;
        }
        job.kernels.clear();
        let (graph, compute) = step::graph(&job).map_err(|error| error.at(Location::Key(crate::keys::KIND.name())))?;
        add_notes(&job, resolver, nodes, platform);
        let info = WorkloadInfo {
            description: job.describe(),
            memory_bound_share: (compute.time > 0.0).then(|| compute.memory_bound / compute.time),
            job: Some(Arc::new(job.plan(memory, platform.accelerator))),
            ..WorkloadInfo::default()
        };
        graph.build(&config, info, &crate::keys::KIND, resolver)
    }
}

/// Records how the calls of a job are timed, and notes what its result takes for granted or has ignored.
fn add_notes(job: &Job, resolver: &mut Resolver, nodes: WorkloadNodes, platform: &Platform) {
    let given = resolver.peek(&TIME_CALLS_ONCE);
    let is_timed_once = platform.network.is_some();
    if given.map_or(nodes.pods == 1 && resolver.is_given(&MODEL), |given| given == is_timed_once) {
        resolver.record(&TIME_CALLS_ONCE, is_timed_once);
    }
    let unused = job.kernels.unused_measurements();
    if !unused.is_empty() {
        resolver.warn(format!(
            "`{}`: this layout has no kernel {}; `job.kernels` of the JSON result lists those that it has",
            resolver.name(&KERNEL_TIMES),
            list(unused.iter().map(|name| format!("{name:?}")))
        ));
    }
    if job.transferred_requests().is_some() {
        resolver.assume(match job.layout.stage_ranks() {
            1 => "a stage has only one rank, so the transfer of its KV cache is counted and takes no time",
            _ if job.transfers_cache_between_pods() => {
                "the KV caches cross the network, and each NIC carries them in both directions"
            }
            _ => "a stage lies within one pod, so its KV caches are taken to cross that pod's fabric, and no NIC",
        });
    }
}
