//! The kind `transformer`: one step of training or inference, made from a model's dimensions and its parallelism.

mod model;
mod step;

use flitwise_base::config::{Diagnostic, Key, Location, Resolver, keys};
use flitwise_base::topology::DEFAULT_ACCELERATORS;
use flitwise_base::transaction::DataType;
use flitwise_base::units::Bytes;
use flitwise_cluster::MAX_RANKS;

use self::model::{Experts, Mode, Model, default_expert_group_size};
use crate::graph::{CollectiveConfig, MAX_NODES, Placement};
use crate::keys::{self, DISPATCH_ELEMENT, Dimension, EXPERTS, HIDDEN, TOP_K};
use crate::kind::{Blueprint, Built, WorkloadKind};
use crate::platform::{Platform, WorkloadNodes};
use crate::roofline::{KernelTimes, Roofline};
use crate::workload::WorkloadInfo;

pub const KIND: WorkloadKind = WorkloadKind {
    name: "transformer",
    description: "The accelerators run one step of a transformer, with its compute and its collectives, laid out as \
                  Megatron-LM lays it out. The default dimensions are those of Llama 3 8B.",
    tables: &[&keys::EXPERTS_TABLE, &keys::COLLECTIVES, &keys::ROOFLINE, &keys::PARALLELISM, &TABLE],
    implied_by: &[],
    open: |resolver, _| Ok(Box::new(Transformer::of(resolver))),
};

keys! {
    /// These keys belong to the kind `transformer`.
    static TABLE = "workload";

    /// The step to simulate: a step of `training`, the `prefill` of whole sequences, or the `decode` of one token for
    /// each sequence.
    MODE: Mode = "mode" {
        default: Mode::Training,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of layers. `workload.hidden` is their width.
    LAYERS: u32 = "layers" {
        default: 32,
        range: 1..=MAX_LAYERS,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of attention heads.
    HEADS: u32 = "heads" {
        default: 32,
        range: 1..=MAX_HEADS,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of heads of keys and values.
    KV_HEADS: u32 = "kv_heads" {
        derived: "the largest number up to 8 that divides `workload.heads`",
        range: 1..=MAX_HEADS,
        limits: "at most `workload.heads`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The width of the gated feed-forward network, or of one expert.
    FEED_FORWARD: u32 = "feed_forward" {
        default: 14_336,
        range: 1..=1 << 20,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of tokens in the vocabulary.
    VOCABULARY: u32 = "vocabulary" {
        default: 128_256,
        range: 1..=1 << 22,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of further experts that every token uses. It applies only if `workload.experts` is above 1.
    SHARED_EXPERTS: u32 = "shared_experts" {
        default: 0,
        range: 0..=64,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of tokens in a sequence. In `decode`, this is the number of tokens in the KV cache.
    SEQUENCE: u32 = "sequence" {
        default: 8192,
        range: 1..=1 << 24,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of sequences in the whole step, over all replicas.
    BATCH: u64 = "batch" {
        derived: "one micro-batch for each stage of each replica",
        range: 1..=1 << 31,
        limits: "a whole number of micro-batches for each replica",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of sequences in a micro-batch.
    MICRO_BATCH: u32 = "micro_batch" {
        default: 1,
        range: 1..=1 << 16,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of ranks in a tensor-parallel group. `workload.placement` says which ranks those are.
    TENSOR_PARALLEL: u32 = "tensor_parallel" {
        derived: "the largest power of two up to 8 that a pod has room for",
        range: 1..=MAX_HEADS,
        limits: "it divides `workload.heads`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of stages of the pipeline.
    PIPELINE_PARALLEL: u32 = "pipeline_parallel" {
        default: 1,
        range: 1..=MAX_LAYERS,
        limits: "at most `workload.layers`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of data-parallel replicas. If it is set, the pod takes its size from the product of the tensor,
    /// pipeline and data parallelism.
    DATA_PARALLEL: u32 = "data_parallel" {
        derived: "as many as the pods have room for",
        range: 1..=MAX_RANKS,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of neighbouring ranks of a stage that share the experts. If it does not divide the experts, the first
    /// ranks of a group hold one more. Ranks beyond the number of experts hold spare copies. It applies only if
    /// `workload.experts` is above 1.
    EXPERT_PARALLEL: u32 = "expert_parallel" {
        derived: "the fewest ranks that leave the fullest rank as few experts as possible; outside `decode`, no \
                  rank may get over 25% more tokens than the mean",
        range: 1..=MAX_RANKS,
        limits: "it divides the ranks of a stage",
        basis: Chosen,
        scope: Scenario,
    }
}

const MAX_LAYERS: u32 = 1024;
const MAX_HEADS: u32 = 1024;
/// The most nodes that one layer adds to a rank's graph for one micro-batch, over both passes.
const NODES_PER_LAYER: u64 = 12;
/// The ranks of a stage run one program, or two if the experts do not divide evenly among them.
const MAX_PROGRAMS_PER_STAGE: u64 = 2;

struct Transformer {
    /// The number of ranks that the keys of parallelism call for.
    ranks: u32,
    /// Whether that number is only a lower bound, because the number of replicas is not given.
    is_lower_bound: bool,
}

impl Transformer {
    fn of(resolver: &Resolver) -> Self {
        let stages = resolver.peek(&PIPELINE_PARALLEL).unwrap_or(1);
        let replica_ranks = resolver.peek(&TENSOR_PARALLEL).unwrap_or(1).saturating_mul(stages);
        if let Some(replicas) = resolver.peek(&DATA_PARALLEL) {
            return Self { ranks: replica_ranks.saturating_mul(replicas).min(MAX_RANKS), is_lower_bound: false };
        }
        let has_experts = resolver.peek(&EXPERTS).is_some_and(|experts| experts > 1);
        let expert_group_size = resolver.peek(&EXPERT_PARALLEL).filter(|_| has_experts).unwrap_or(1);
        Self { ranks: replica_ranks.max(expert_group_size.saturating_mul(stages)).min(MAX_RANKS), is_lower_bound: true }
    }
}

impl Blueprint for Transformer {
    /// A lower bound never shrinks the default pods.
    fn nodes(&self, pods: u32) -> Option<u32> {
        let min_ranks = if self.is_lower_bound { pods * DEFAULT_ACCELERATORS } else { 1 };
        (self.ranks > min_ranks).then_some(self.ranks)
    }

    fn build(&self, resolver: &mut Resolver, context: WorkloadNodes, platform: &Platform) -> Result<Built, Diagnostic> {
        let config = CollectiveConfig::resolve(resolver, platform, DataType::Bf16)?;
        let model = resolve_model(resolver, context, config.choices.reduction.data_type)?;
        let sizes = [
            (Dimension::Tensor, model.tensor_parallel),
            (Dimension::Data, model.data_parallel),
            (Dimension::Pipeline, model.pipeline_parallel),
        ];
        let placement = Placement::resolve(resolver, sizes)?;
        let mut kernel_times = KernelTimes::default();
        let graph = step::graph(&model, &placement, &mut kernel_times)
            .map_err(|error| error.at(Location::Key(keys::KIND.name())))?;
        let info = WorkloadInfo {
            description: model.describe(),
            memory_bound_share: kernel_times.memory_bound_share(),
            ..WorkloadInfo::default()
        };
        graph.build(&config, info, &keys::KIND, resolver)
    }
}

fn resolve_model(resolver: &mut Resolver, context: WorkloadNodes, data_type: DataType) -> Result<Model, Diagnostic> {
    let mode = resolver.get(&MODE)?;
    let layers = resolver.get(&LAYERS)?;
    let hidden = resolver.get_or(&HIDDEN, 4096)?;
    let heads = resolver.get(&HEADS)?;
    let default_kv_heads = (1..=8).rfind(|&kv_heads| heads.is_multiple_of(kv_heads)).unwrap_or(1);
    let kv_heads = resolver.get_within(&KV_HEADS, default_kv_heads, 1..=heads)?;
    let feed_forward = resolver.get(&FEED_FORWARD)?;
    let vocabulary = resolver.get(&VOCABULARY)?;
    let sequence = resolver.get(&SEQUENCE)?;
    let micro_batch = resolver.get(&MICRO_BATCH)?;

    let accelerators = context.ranks();
    let pipeline_parallel = resolver.get_within(&PIPELINE_PARALLEL, 1, 1..=layers)?;
    let given_replicas = resolver.peek(&DATA_PARALLEL).unwrap_or(1).max(1);
    let max_default_tensor_parallel =
        (accelerators / pipeline_parallel / given_replicas).clamp(1, 8).min(context.accelerators.into());
    let tensor_parallel = resolver.get_or(&TENSOR_PARALLEL, 1 << max_default_tensor_parallel.ilog2())?;
    check_divides(&TENSOR_PARALLEL, tensor_parallel, heads, "heads")?;
    let replica_ranks = tensor_parallel * pipeline_parallel;
    let data_parallel = resolver.get_or(&DATA_PARALLEL, (accelerators / replica_ranks).max(1))?;
    context.check_ranks("the transformer", replica_ranks.saturating_mul(data_parallel), resolver)?;
    let stage_ranks = tensor_parallel * data_parallel;

    // A round is one micro-batch on every replica.
    let round_sequences = u64::from(data_parallel) * u64::from(micro_batch);
    let batch = resolver.get_or(&BATCH, round_sequences * u64::from(pipeline_parallel))?;
    if !batch.is_multiple_of(round_sequences) {
        let cause = format!(
            "{batch} sequences are not whole micro-batches of {micro_batch} for {data_parallel} data-parallel replicas"
        );
        return Err(BATCH.error(cause, format!("choose a multiple of {round_sequences}")));
    }
    let micro_batches = batch / round_sequences;
    if NODES_PER_LAYER * micro_batches * u64::from(layers) * MAX_PROGRAMS_PER_STAGE > MAX_NODES {
        let cause = format!("{micro_batches} micro-batches make more than {MAX_NODES} nodes");
        let remedy = format!("choose fewer sequences, or a larger `{}`", resolver.name(&MICRO_BATCH));
        return Err(BATCH.error(cause, remedy));
    }

    let element = Bytes(data_type.width() as u64);
    Ok(Model {
        mode,
        layers,
        hidden: hidden.into(),
        kv_width: f64::from(hidden) * f64::from(kv_heads) / f64::from(heads),
        kv_copies: (f64::from(tensor_parallel) / f64::from(kv_heads)).max(1.0),
        feed_forward: feed_forward.into(),
        vocabulary: vocabulary.into(),
        sequence: sequence.into(),
        micro_batch: micro_batch.into(),
        micro_batches: micro_batches as u32,
        tensor_parallel,
        pipeline_parallel,
        data_parallel,
        experts: resolve_experts(resolver, mode, stage_ranks, element)?,
        element_bytes: element.0 as f64,
        roofline: Roofline::resolve(resolver)?,
    })
}

/// Reads the keys of the experts. `element` is the size of an activation.
fn resolve_experts(
    resolver: &mut Resolver,
    mode: Mode,
    stage_ranks: u32,
    element: Bytes,
) -> Result<Experts, Diagnostic> {
    let routed = resolver.get_or(&EXPERTS, 1)?;
    if routed == 1 {
        return Ok(Experts { routed, shared: 0, top_k: 1, group_size: 1, dispatch_element_bytes: element.0 as f64 });
    }
    let top_k = resolver.get_within(&TOP_K, 2, 1..=routed)?;
    let shared = resolver.get(&SHARED_EXPERTS)?;
    let group_size = resolver.get_or(&EXPERT_PARALLEL, default_expert_group_size(routed, stage_ranks, mode))?;
    check_divides(&EXPERT_PARALLEL, group_size, stage_ranks, "ranks of a stage")?;
    if group_size == 1 && stage_ranks > 1 && !resolver.is_given(&EXPERT_PARALLEL) {
        resolver.warn(format!(
            "{routed} experts spread too unevenly over {stage_ranks} ranks, so each rank holds them all; set `{}` to \
             spread them anyway",
            resolver.name(&EXPERT_PARALLEL)
        ));
    }
    let dispatch_element_bytes = resolver.get_or(&DISPATCH_ELEMENT, element)?.0 as f64;
    Ok(Experts { routed, shared, top_k, group_size, dispatch_element_bytes })
}

/// Checks that the `value` of `key` divides a `total` of things, whose plural name is `things`.
fn check_divides(key: &Key<u32>, value: u32, total: u32, things: &str) -> Result<(), Diagnostic> {
    if !total.is_multiple_of(value) {
        return Err(key.error(format!("{value} does not divide the {total} {things}"), "choose a number that does"));
    }
    Ok(())
}
