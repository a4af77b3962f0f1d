//! The keys of a transformer's job and of its layout. Those of its dimensions are with its architecture.

use flitwise_base::config::{choices, keys};
use flitwise_cluster::MAX_RANKS;

use crate::accelerator::Precision;
use crate::job::Mode;

const MAX_STAGES: u32 = 1024;
const MAX_TENSOR_PARALLEL: u32 = 1024;
const MAX_SEQUENCE: u32 = 1 << 24;
pub const MAX_MICRO_BATCH: u32 = 1 << 16;

keys! {
    /// These keys say what a `transformer` does in one step.
    pub static JOB = "workload";

    /// The step to simulate: a step of `training`, the `prefill` of whole sequences, or the `decode` of one token for
    /// each sequence.
    pub MODE: Mode = "mode" {
        default: Mode::Training,
        basis: Chosen,
        scope: Scenario,
    }

    /// The type of the weights and of the matrix products. With `bf16`, a weight is as wide as `workload.data_type`.
    /// The embedding, the output matrix and the routers always stay at that width, and training keeps a copy of every
    /// weight at it. With `fp4`, the matrices of latent attention are FP8.
    pub PRECISION: Precision = "precision" {
        default: Precision::Bf16,
        limits: "the accelerator must have it",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of tokens in a sequence. In `decode`, this is the mean number of tokens in a sequence's KV cache.
    pub SEQUENCE: u32 = "sequence" {
        derived: "8192; in `decode` with a `workload.prompt`, the prompt and half of `workload.output`",
        range: 1..=MAX_SEQUENCE,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of sequences in the whole step, over all replicas.
    pub BATCH: u64 = "batch" {
        derived: "one micro-batch for each stage of each replica, or two with `dualpipe`",
        range: 1..=1 << 31,
        limits: "a whole number of micro-batches for each replica",
        basis: Chosen,
        scope: Scenario,
    }

    /// The type in which training adds up and reduces the gradients.
    pub GRADIENT_TYPE: GradientType = "gradient_type" {
        derived: "`fp32`, as in Megatron-LM; `bf16` if `workload.sharding` is `full`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The type of the KV cache in `prefill` and `decode`. With `bf16`, an element is as wide as `workload.data_type`.
    pub CACHE_PRECISION: Precision = "cache_precision" {
        derived: "`fp8`; `bf16` if `workload.precision` is, and for latent attention on an accelerator without FP4, \
                  as in published deployments",
        basis: Chosen,
        scope: Scenario,
    }

    /// Where the other half of serving runs. With `disaggregated`, prefill and decode have separate accelerators, so
    /// the step also sends or receives KV caches. With `colocated`, a step of `decode` also prefills its share of the
    /// new requests.
    pub SERVING: Serving = "serving" {
        derived: "none, so the step runs alone; `disaggregated` in `decode` with a `workload.prompt`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of tokens in the prompt of a request, in `decode`.
    pub PROMPT: u32 = "prompt" {
        derived: "none; with a `workload.serving`, `workload.sequence` less half of `workload.output`",
        range: 1..=MAX_SEQUENCE,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of tokens that `decode` makes for a request, after which a new request takes its place. It applies
    /// only with a `workload.prompt` or a `workload.serving`.
    pub OUTPUT: u32 = "output" {
        default: 1024,
        range: 1..=MAX_SEQUENCE,
        basis: Chosen,
        scope: Scenario,
    }

    /// How unevenly tokens choose their experts: the standard deviation of the logarithm of an expert's popularity.
    /// With 0, every expert gets exactly as many tokens.
    pub EXPERT_SKEW: f64 = "expert_skew" {
        derived: "1.1 in `prefill` and `decode` of a model with at least 64 experts, which is fitted to DeepSeek-R1; \
                  otherwise 0",
        range: 0.0..=4.0,
        basis: Fitted,
        scope: Scenario,
    }

    /// Your own measurements of kernels, which take the place of our estimates. Each is the name of a kernel, as
    /// `job.kernels` of a result lists it, then a colon and a time.
    pub KERNEL_TIMES: Vec<String> = "kernel_times" {
        derived: "none",
        example: "[\"matmul bf16 1x8192x768x4096: 80us\"]",
        basis: Chosen,
        scope: Scenario,
    }

    /// Whether a single pod runs on the model of a cluster, which simulates each kind of call once and reuses its time.
    /// That is far quicker, but it has no latencies and no bytes on the wire. Several pods always run so.
    pub TIME_CALLS_ONCE: bool = "time_calls_once" {
        derived: "true with a `workload.model`, unless the scenario has a mix or a fault, or needs `flit` or `wire`",
        basis: Chosen,
        scope: Scenario,
    }
}

keys! {
    /// These keys divide a `transformer` among its accelerators. `flitwise search` chooses those that you leave out.
    pub static LAYOUT = "workload";

    /// The number of sequences in a micro-batch of one replica.
    pub MICRO_BATCH: u32 = "micro_batch" {
        derived: "1; in `decode` with a `workload.batch`, so many that each stage has one micro-batch",
        range: 1..=MAX_MICRO_BATCH,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of ranks in a tensor-parallel group. `workload.placement` says which ranks those are.
    pub TENSOR_PARALLEL: u32 = "tensor_parallel" {
        derived: "the largest power of two up to 8 that divides the heads and that a pod has room for; 1 with latent \
                  attention",
        range: 1..=MAX_TENSOR_PARALLEL,
        limits: "it divides `workload.heads`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of ranks that share each sequence, in `training` and `prefill`.
    pub CONTEXT_PARALLEL: u32 = "context_parallel" {
        default: 1,
        range: 1..=1 << 12,
        limits: "it divides `workload.sequence`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of stages of the pipeline.
    pub PIPELINE_PARALLEL: u32 = "pipeline_parallel" {
        default: 1,
        range: 1..=MAX_STAGES,
        limits: "at most `workload.layers`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of chunks of the model that each stage of a pipeline holds in `training`. With more than one, the
    /// schedule is interleaved.
    pub VIRTUAL_STAGES: u32 = "virtual_stages" {
        default: 1,
        range: 1..=MAX_STAGES,
        limits: "the chunks of all the stages are at most `workload.layers` + 2, since the embedding and the output \
                 can each have one to themselves",
        basis: Chosen,
        scope: Scenario,
    }

    /// The order of a stage's passes in `training`. `1f1b` runs one forward and one backward pass in turn.
    /// `zero-bubble` also puts off the gradients of the weights. `dualpipe` feeds the pipeline from both ends.
    pub SCHEDULE: Schedule = "schedule" {
        default: Schedule::OneForwardOneBackward,
        limits: "only `1f1b` takes `workload.virtual_stages`; `dualpipe` needs an even number of stages, and an even \
                 number of micro-batches that is at least twice as large",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of data-parallel replicas. If it is set, the pod takes its size from the product of the tensor,
    /// context, pipeline and data parallelism.
    pub DATA_PARALLEL: u32 = "data_parallel" {
        derived: "as many as the pods have room for",
        range: 1..=MAX_RANKS,
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of neighbouring ranks of a stage that share the experts. If it does not divide the experts, some
    /// ranks hold one more. Ranks beyond the number of experts hold spare copies. With 1, the tensor-parallel group
    /// splits each expert. It applies only to a model with experts.
    pub EXPERT_PARALLEL: u32 = "expert_parallel" {
        derived: "the fewest ranks that leave the fullest rank as few experts as possible; outside `decode`, no \
                  rank may get over 25% more tokens than the mean",
        range: 1..=MAX_RANKS,
        limits: "it divides the ranks of a stage",
        basis: Chosen,
        scope: Scenario,
    }

    /// The number of further copies of busy experts in each layer, in `prefill` and `decode`. With any, a balancer
    /// places the experts so that the ranks' loads are even.
    pub SPARE_EXPERTS: u32 = "spare_experts" {
        derived: "with a `workload.expert_skew` on more than 8 ranks, an eighth of the experts, rounded up so that \
                  all ranks hold equally many; otherwise 0",
        range: 0..=MAX_RANKS,
        basis: Chosen,
        scope: Scenario,
    }

    /// What the data-parallel replicas divide among them in `training`. `optimizer` divides the optimiser's state, as
    /// ZeRO 1 does. `full` also divides the weights and the gradients, as FSDP and ZeRO 3 do.
    pub SHARDING: Sharding = "sharding" {
        default: Sharding::Optimizer,
        basis: Chosen,
        scope: Scenario,
    }

    /// What a backward pass computes again, so that the forward pass need not keep it. `selective` recomputes the
    /// attention of queries to keys, and `full` recomputes each whole layer.
    pub RECOMPUTE: Recompute = "recompute" {
        default: Recompute::None,
        basis: Chosen,
        scope: Scenario,
    }

    /// The kinds of communication that overlap with compute. `expert` runs two micro-batches side by side: a forward
    /// and a backward one in `training`, and the two halves of one in `prefill` and `decode`. Even without `tensor`, a
    /// backward pass overlaps the calls that its next product does not need, as Megatron-LM does.
    pub OVERLAP: Vec<Overlap> = "overlap" {
        derived: "`context`; in `training` also `tensor` and `data`; and `expert` if an estimate finds that it gains, \
                  and the job still fits",
        example: "[\"tensor\", \"data\"]",
        basis: Chosen,
        scope: Scenario,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum GradientType {
    Fp32,
    Bf16,
}

choices!(GradientType { Fp32 = "fp32", Bf16 = "bf16" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Serving {
    Disaggregated,
    Colocated,
}

choices!(Serving { Disaggregated = "disaggregated", Colocated = "colocated" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Schedule {
    OneForwardOneBackward,
    ZeroBubble,
    DualPipe,
}

choices!(Schedule { OneForwardOneBackward = "1f1b", ZeroBubble = "zero-bubble", DualPipe = "dualpipe" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sharding {
    None,
    Optimizer,
    Full,
}

choices!(Sharding { None = "none", Optimizer = "optimizer", Full = "full" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Recompute {
    None,
    Selective,
    Full,
}

choices!(Recompute { None = "none", Selective = "selective", Full = "full" });

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Overlap {
    Tensor,
    Context,
    Expert,
    Data,
}

choices!(Overlap { Tensor = "tensor", Context = "context", Expert = "expert", Data = "data" });
