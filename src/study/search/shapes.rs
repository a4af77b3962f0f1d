//! Lists the ways to divide a system's accelerators among the kinds of parallelism.

use flitwise_workload::Mode;

use super::job::Job;
use super::layout::{CONTEXT, DATA, EXPERT, Layout, MICRO_BATCH, PIPELINE, POD_SHARE, TENSOR};
use super::numbers::{divisors, powers_of_two};

/// A tensor-parallel group is tried up to this size even if it then spans pods, since a model may not fit otherwise.
const MAX_TENSOR_ACROSS_PODS: u64 = 16;
/// Context parallelism leaves each rank at least this many tokens of a sequence.
const MIN_TOKENS_PER_CONTEXT_RANK: u64 = 1024;
/// Every stage adds to the time for a token, so decode tries no more stages than this.
const MAX_DECODE_STAGES: u64 = 16;
/// In decode, a group may have this many ranks for each expert. The further ranks hold spare copies.
const MAX_RANKS_PER_EXPERT: f64 = 1.25;
/// Outside decode, the fullest rank may hold this many times the mean number of experts.
const MAX_EXPERT_IMBALANCE: f64 = 1.25;

/// The accelerators that some layouts may use: the same number in each pod.
#[derive(Clone, Copy)]
pub struct Allocation {
    pub pods: u64,
    pub pod_share: u64,
}

impl Allocation {
    fn accelerators(self) -> u64 {
        self.pods * self.pod_share
    }

    /// Says whether groups of so many neighbouring ranks either lie within pods or are made of whole pods.
    fn suits(self, group: u64) -> bool {
        self.pods == 1 || self.pod_share.is_multiple_of(group) || group.is_multiple_of(self.pod_share)
    }
}

/// Lists the shapes that a job can have on some accelerators. `batch` is the job's batch, unless the search is free to
/// choose it. Whatever the user has fixed is kept even if it is not valid, so that the workload can say why.
pub fn shapes(job: &Job, allocation: Allocation, batch: Option<u64>) -> Vec<Layout> {
    let in_pods = Layout::default().with(POD_SHARE, allocation.pod_share);
    let mut shapes = Vec::new();
    for tensor in tensor_sizes(job, allocation) {
        for context in context_sizes(job, allocation, tensor) {
            let mut of_layer = in_pods.with(TENSOR, tensor);
            if job.mode != Mode::Decode {
                of_layer = of_layer.with(CONTEXT, context);
            }
            if job.experts == 1 {
                shapes.extend(fill(job, allocation, batch, &of_layer));
                continue;
            }
            for expert in expert_sizes(job, allocation) {
                shapes.extend(fill(job, allocation, batch, &of_layer.with(EXPERT, expert)));
            }
        }
    }
    shapes
}

fn tensor_sizes(job: &Job, allocation: Allocation) -> Vec<u64> {
    let max = allocation.pod_share.max(MAX_TENSOR_ACROSS_PODS).min(allocation.accelerators());
    job.counts(TENSOR, divisors(job.heads).into_iter().filter(|&size| size <= max && allocation.suits(size)))
}

fn context_sizes(job: &Job, allocation: Allocation, tensor: u64) -> Vec<u64> {
    let max = if job.mode == Mode::Decode { 1 } else { job.sequence / MIN_TOKENS_PER_CONTEXT_RANK };
    let max = max.min(allocation.accelerators() / tensor.max(1)).max(1);
    job.counts(CONTEXT, powers_of_two(max).filter(|&size| size == 1 || allocation.suits(size.saturating_mul(tensor))))
}

fn expert_sizes(job: &Job, allocation: Allocation) -> Vec<u64> {
    let mut sizes = divisors(allocation.accelerators());
    sizes.extend(divisors(job.experts));
    sizes.sort_unstable();
    sizes.dedup();
    let experts = job.experts as f64;
    let is_even_enough = |size: u64| match job.mode {
        Mode::Decode => size as f64 <= MAX_RANKS_PER_EXPERT * experts,
        Mode::Training | Mode::Prefill => (job.experts.div_ceil(size) * size) as f64 <= MAX_EXPERT_IMBALANCE * experts,
    };
    sizes.retain(|&size| size <= allocation.accelerators() && allocation.suits(size) && is_even_enough(size));
    job.counts(EXPERT, sizes)
}

/// Completes the shape of a layer with stages and replicas. Each number of stages gets as many replicas as there is
/// room for. A number of stages is left out if one more would have as many replicas, unless it divides the layers
/// evenly.
fn fill(job: &Job, allocation: Allocation, batch: Option<u64>, of_layer: &Layout) -> Vec<Layout> {
    let replica_ranks = of_layer.count(TENSOR).saturating_mul(of_layer.count(CONTEXT)).max(1);
    let room = allocation.accelerators() / replica_ranks;
    let replicas_beside = |stages: u64| {
        let max = room / stages.max(1);
        if let Some(given) = job.given_count(DATA) {
            return (given <= max || job.is_given(PIPELINE) || stages == 1).then_some(given);
        }
        let shares_batch = |replicas: u64| {
            let micro_batch = job.given_count(MICRO_BATCH).unwrap_or(1);
            batch.is_none_or(|batch| batch.is_multiple_of(replicas * micro_batch))
        };
        let holds_experts = |replicas: u64| (replicas * replica_ranks).is_multiple_of(of_layer.count(EXPERT));
        (1..=max).rfind(|&replicas| holds_experts(replicas) && shares_batch(replicas))
    };
    let max_stages = if job.mode == Mode::Decode { MAX_DECODE_STAGES.min(job.layers) } else { job.layers };
    let mut shapes = Vec::new();
    for stages in job.counts(PIPELINE, 1..=max_stages.min(room).max(1)) {
        let Some(replicas) = replicas_beside(stages) else { continue };
        let can_grow = !job.is_given(PIPELINE) && stages < max_stages && replicas_beside(stages + 1) == Some(replicas);
        if !can_grow || job.layers.is_multiple_of(stages) {
            shapes.push(of_layer.with(PIPELINE, stages).with(DATA, replicas));
        }
    }
    shapes
}
