//! The dimensions and the parallel layout of a transformer, and the sizes and times that follow from them.

use flitwise_base::config::choices;
use flitwise_cluster::Rank;

use crate::roofline::{Kernel, Roofline};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Training,
    Prefill,
    /// Inference of one new token for each sequence.
    Decode,
}

choices!(Mode { Training = "training", Prefill = "prefill", Decode = "decode" });

/// A transformer on its ranks. The dimensions that only enter products are kept as floats.
pub struct Model {
    pub mode: Mode,
    pub layers: u32,
    pub hidden: f64,
    /// The width of the keys, which is also that of the values.
    pub kv_width: f64,
    /// The number of ranks of a tensor-parallel group that hold each head of the KV cache.
    pub kv_copies: f64,
    pub feed_forward: f64,
    pub vocabulary: f64,
    pub sequence: f64,
    /// The number of sequences in a micro-batch.
    pub micro_batch: f64,
    /// The number of micro-batches of each data-parallel replica.
    pub micro_batches: u32,
    pub tensor_parallel: u32,
    pub pipeline_parallel: u32,
    pub data_parallel: u32,
    pub experts: Experts,
    /// The size of a weight or of an activation.
    pub element_bytes: f64,
    pub roofline: Roofline,
}

/// The experts of a layer. A dense model counts as having one.
#[derive(Clone, Copy)]
pub struct Experts {
    pub routed: u32,
    /// The number of further experts, which every token uses.
    pub shared: u32,
    pub top_k: u32,
    /// The number of ranks that share the routed experts.
    pub group_size: u32,
    /// The size of an element that is dispatched to an expert.
    pub dispatch_element_bytes: f64,
}

/// The bytes of weights, or of their gradients, that one rank holds.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct WeightBytes {
    /// The bytes outside the routed experts.
    pub dense: u64,
    /// The bytes inside the routed experts.
    pub expert: u64,
}

/// The largest ratio of the busiest rank's tokens to the mean rank's that a default layout accepts, where arithmetic
/// limits the experts.
const MAX_IMBALANCE: f64 = 1.25;

/// Returns the ratio of the tokens of a group's busiest rank to those of its mean rank. Every expert gets equally many.
fn imbalance(experts: u32, group_size: u32) -> f64 {
    let most_experts = f64::from(experts.div_ceil(group_size));
    let fewest_copies = f64::from((group_size / experts).max(1));
    most_experts / fewest_copies * f64::from(group_size) / f64::from(experts)
}

/// Returns the smallest expert group that leaves its fullest rank the fewest experts. Decode waits for the experts'
/// weights and not for arithmetic, so there an imbalance of tokens does little harm.
pub fn default_expert_group_size(experts: u32, stage_ranks: u32, mode: Mode) -> u32 {
    let is_balanced = |size: u32| mode == Mode::Decode || imbalance(experts, size) <= MAX_IMBALANCE;
    let sizes = (1..=stage_ranks).filter(|&size| stage_ranks.is_multiple_of(size) && is_balanced(size));
    sizes.min_by_key(|&size| experts.div_ceil(size)).unwrap_or(1)
}

impl Experts {
    /// Returns the number of routed experts that a rank holds. If the experts do not divide among a group, its first
    /// ranks hold one more. In a group with more ranks than experts, the further ranks hold spare copies.
    fn held_by(&self, rank: Rank) -> u32 {
        let has_one_more = rank % self.group_size < self.routed % self.group_size;
        (self.routed / self.group_size + u32::from(has_one_more)).max(1)
    }

    /// Returns the ratio of the tokens that a rank's experts get to those that the mean rank's get. The copies of an
    /// expert share its tokens.
    fn relative_load(&self, rank: Rank) -> f64 {
        let Self { routed, group_size, .. } = *self;
        let first_expert = rank % group_size % routed;
        let copies = (group_size / routed + u32::from(first_expert < group_size % routed)).max(1);
        f64::from(self.held_by(rank) * group_size) / f64::from(routed * copies)
    }

    /// Describes the placement of the experts, as the end of a model's description.
    fn describe(&self) -> String {
        let Self { routed, group_size, .. } = *self;
        match routed / group_size {
            _ if routed == 1 => String::new(),
            0 => format!(", expert {group_size} with 1 on a rank and {} spare copies", group_size - routed),
            each if routed.is_multiple_of(group_size) => format!(", expert {group_size} with {each} on a rank"),
            fewest => format!(", expert {group_size} with {fewest} or {} on a rank", fewest + 1),
        }
    }
}

impl Model {
    pub fn is_dense(&self) -> bool {
        self.experts.routed == 1
    }

    /// Returns the number of ranks in one pipeline stage.
    pub fn stage_ranks(&self) -> u32 {
        self.tensor_parallel * self.data_parallel
    }

    /// Returns the number of layers in a stage. Layers that are left over go to the middle stages, since the first and
    /// the last stage have the embeddings.
    pub fn layers_of(&self, stage: u32) -> u32 {
        let stages = self.pipeline_parallel;
        let has_one_more = (stage + stages - 1) % stages < self.layers % stages;
        self.layers / stages + u32::from(has_one_more)
    }

    /// Returns whether each rank of a tensor-parallel group keeps only its share of the tokens between blocks.
    pub fn is_sequence_parallel(&self) -> bool {
        self.mode != Mode::Decode || !self.is_dense()
    }

    /// Returns the number of tokens in one micro-batch.
    fn tokens(&self) -> f64 {
        self.micro_batch * if self.mode == Mode::Decode { 1.0 } else { self.sequence }
    }

    /// Returns the size of one micro-batch's activations.
    pub fn activation_bytes(&self) -> u64 {
        (self.tokens() * self.hidden * self.element_bytes) as u64
    }

    /// Returns the bytes that a rank sends to the experts.
    pub fn dispatch_bytes(&self) -> u64 {
        (self.exchanged_elements() * self.experts.dispatch_element_bytes).ceil() as u64
    }

    /// Returns the bytes that a rank gets back from the experts.
    pub fn combine_bytes(&self) -> u64 {
        (self.exchanged_elements() * self.element_bytes).ceil() as u64
    }

    /// Each rank's share of an exchange is padded to that of the fullest rank, whose ports decide the time.
    fn exchanged_elements(&self) -> f64 {
        let Experts { routed, top_k, group_size, .. } = self.experts;
        self.tokens() / f64::from(self.tensor_parallel) * f64::from(top_k) * self.hidden * imbalance(routed, group_size)
    }

    fn attention_parameters(&self) -> f64 {
        2.0 * self.hidden * (self.hidden + self.kv_width)
    }

    /// Returns the number of parameters of a gated feed-forward network, or of one expert.
    fn feed_forward_parameters(&self) -> f64 {
        3.0 * self.hidden * self.feed_forward
    }

    /// Returns a rank's share of the weights of one layer.
    pub fn layer_weights(&self, rank: Rank) -> WeightBytes {
        let dense_networks = if self.is_dense() { 1 } else { self.experts.shared };
        let routed_networks = if self.is_dense() { 0 } else { self.experts.held_by(rank) };
        let dense_parameters = self.attention_parameters() + f64::from(dense_networks) * self.feed_forward_parameters();
        let expert_parameters = f64::from(routed_networks) * self.feed_forward_parameters();
        WeightBytes {
            dense: (dense_parameters / f64::from(self.tensor_parallel) * self.element_bytes) as u64,
            expert: (expert_parameters * self.element_bytes) as u64,
        }
    }

    /// Returns a rank's share of the input and output embeddings, which the first and the last stage hold.
    pub fn embedding_bytes(&self, stage: u32) -> u64 {
        let tables = u64::from(stage == 0) + u64::from(stage + 1 == self.pipeline_parallel);
        tables * (self.hidden * self.vocabulary * self.element_bytes / f64::from(self.tensor_parallel)) as u64
    }

    /// Returns a rank's kernel for the forward pass through one layer's attention.
    pub fn attention_kernel(&self) -> Kernel {
        let is_decode = self.mode == Mode::Decode;
        // Under a causal mask, a token attends to half of its sequence on average. A decoded token attends to all of
        // it.
        let attended_share = if is_decode { 1.0 } else { 0.5 };
        let cached_sequences = if is_decode { self.micro_batch } else { 0.0 };
        let parameters = self.attention_parameters();
        let operations = self.tokens() * (2.0 * parameters + 4.0 * attended_share * self.sequence * self.hidden);
        let elements_read = parameters + cached_sequences * self.sequence * 2.0 * self.kv_width * self.kv_copies;
        self.rank_kernel(operations, elements_read)
    }

    /// Returns a rank's kernel for the forward pass through one layer's feed-forward network, or through its experts.
    pub fn feed_forward_kernel(&self, rank: Rank) -> Kernel {
        let experts = self.experts;
        let choices_per_token = f64::from(experts.top_k) * experts.relative_load(rank);
        let networks_per_token = choices_per_token + f64::from(experts.shared);
        // Only the experts that get a token are read.
        let routed_read =
            f64::from(experts.held_by(rank) * self.tensor_parallel).min(self.tokens() * choices_per_token);
        let networks_read = if self.is_dense() { 1.0 } else { routed_read + f64::from(experts.shared) };
        let parameters = self.feed_forward_parameters();
        self.rank_kernel(2.0 * self.tokens() * networks_per_token * parameters, networks_read * parameters)
    }

    /// Returns a rank's kernel for the logits. Inference needs them only for the last token of each sequence.
    pub fn logits_kernel(&self) -> Kernel {
        let tokens = if self.mode == Mode::Training { self.tokens() } else { self.micro_batch };
        self.rank_kernel(2.0 * tokens * self.hidden * self.vocabulary, self.hidden * self.vocabulary)
    }

    /// Returns one rank's share of the work that a tensor-parallel group does together.
    fn rank_kernel(&self, operations: f64, elements_read: f64) -> Kernel {
        let ranks = f64::from(self.tensor_parallel);
        self.roofline.kernel(operations / ranks, elements_read * self.element_bytes / ranks)
    }

    pub fn describe(&self) -> String {
        let Self { micro_batches, micro_batch, sequence, tensor_parallel, pipeline_parallel, data_parallel, .. } = self;
        let networks = f64::from(self.experts.routed + self.experts.shared);
        let layer_parameters = self.attention_parameters() + networks * self.feed_forward_parameters();
        let billions = (f64::from(self.layers) * layer_parameters + 2.0 * self.hidden * self.vocabulary) / 1e9;
        let step = match self.mode {
            Mode::Training => "training step",
            Mode::Prefill => "prefill",
            Mode::Decode => "decode step",
        };
        format!(
            "transformer {step}: {billions:.1} B parameters; {micro_batches} x {micro_batch} sequences of {sequence} \
             tokens a replica; tensor {tensor_parallel}, pipeline {pipeline_parallel}, data {data_parallel}{}",
            self.experts.describe()
        )
    }
}
