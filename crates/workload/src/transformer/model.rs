//! A transformer's settings, and the sizes and times that follow from them.

use serde::{Deserialize, Serialize};

use crate::graph::MAX_NODES;
use crate::roofline::{Kernel, Roofline};
use crate::trace::check_ranks;
use crate::{Context, Settings};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{DataType, EndpointId, MAX_ACCELERATORS};
use flitwise_base::units::Bytes;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Training,
    Prefill,
    /// One new token for each sequence.
    Decode,
}

pub struct Model {
    pub mode: Mode,
    layers: u32,
    hidden: f64,
    /// The width of the keys, and of the values.
    kv_width: f64,
    /// How many ranks of a tensor group hold each head of the cache.
    kv_copies: f64,
    feed_forward: f64,
    vocabulary: f64,
    /// 1 in a dense model.
    pub experts: u32,
    top_k: u32,
    shared_experts: u32,
    sequence: f64,
    micro_batch: f64,
    pub micro_batches: u32,
    pub tensor: u32,
    pub stages: u32,
    pub data: u32,
    pub expert: u32,
    /// Bytes of a weight or an activation, and of an element that is dispatched to an expert.
    element: f64,
    dispatched: f64,
    roofline: Roofline,
}

/// As many as the settings call for, if they say.
pub fn ranks(given: &Settings) -> Option<u32> {
    let parts = [given.tensor_parallel, given.pipeline_parallel, given.data_parallel];
    let product = parts.iter().flatten().fold(1u32, |product, &part| product.saturating_mul(part));
    let least = if given.data_parallel.is_some() {
        product
    } else {
        let expert = given.expert_parallel.filter(|_| given.experts > Some(1));
        product.max(expert.unwrap_or(1).saturating_mul(given.pipeline_parallel.unwrap_or(1)))
    };
    Some(least.min(MAX_ACCELERATORS)).filter(|&ranks| ranks > 8 || given.data_parallel.is_some() && ranks > 1)
}

/// The most that a rank's tokens may exceed the mean rank's in a default layout, where arithmetic limits the experts.
const MAX_IMBALANCE: f64 = 1.25;

/// The tokens of the busiest rank of a group, over those of the mean rank. Every expert gets as many.
fn imbalance(experts: u32, group: u32) -> f64 {
    let most_experts = f64::from(experts.div_ceil(group));
    let fewest_copies = f64::from((group / experts).max(1));
    most_experts / fewest_copies * f64::from(group) / f64::from(experts)
}

/// The least group that leaves its fullest rank the fewest experts. Decode waits for the experts' weights and not for
/// arithmetic, so there an imbalance of tokens does little harm.
fn default_expert_group(experts: u32, ranks: u32, mode: Mode) -> u32 {
    let is_balanced = |group: u32| mode == Mode::Decode || imbalance(experts, group) <= MAX_IMBALANCE;
    let groups = (1..=ranks).filter(|&group| ranks.is_multiple_of(group) && is_balanced(group));
    groups.min_by_key(|&group| experts.div_ceil(group)).unwrap_or(1)
}

impl Model {
    /// The defaults are Llama 3 8B.
    pub fn new(
        given: &Settings,
        used: &mut Settings,
        context: Context,
        data_type: DataType,
        warnings: &mut Vec<String>,
    ) -> Result<Self, Invalid> {
        macro_rules! take {
            ($key:ident, $usual:expr, $range:expr) => {
                Invalid::unless_within(
                    concat!("workload.", stringify!($key)),
                    *used.$key.insert(given.$key.unwrap_or($usual)),
                    $range,
                )?
            };
        }
        let divides = |key, part: u32, whole: u32, what: &str| match whole.is_multiple_of(part) {
            true => Ok(()),
            false => Err(Invalid::new(
                key,
                format!("{part} does not divide the {whole} {what}"),
                "choose a number that does",
            )),
        };
        let (mode, accelerators) =
            (*used.mode.insert(given.mode.unwrap_or(Mode::Training)), u32::from(context.accelerators));
        let (layers, hidden) = (take!(layers, 32, 1..=1024), take!(hidden, 4096, 1..=1 << 18));
        let heads = take!(heads, 32, 1..=1024);
        let kv_heads = take!(kv_heads, (1..=8).rfind(|&own| heads.is_multiple_of(own)).unwrap_or(1), 1..=heads);
        let (feed_forward, vocabulary) =
            (take!(feed_forward, 14_336, 1..=1 << 20), take!(vocabulary, 128_256, 1..=1 << 22));
        let (sequence, micro_batch) = (take!(sequence, 8192, 1..=1 << 24), take!(micro_batch, 1, 1..=1 << 16));

        let stages = take!(pipeline_parallel, 1, 1..=layers);
        let spare = (accelerators / stages / given.data_parallel.unwrap_or(1).max(1)).clamp(1, 8);
        let tensor = take!(tensor_parallel, 1 << spare.ilog2(), 1..=MAX_ACCELERATORS);
        divides("workload.tensor_parallel", tensor, heads, "heads")?;
        let data = take!(data_parallel, (accelerators / (tensor * stages)).max(1), 1..=MAX_ACCELERATORS);
        check_ranks("the transformer", tensor * stages * data, context, warnings)?;
        let per_round = u64::from(data * micro_batch);
        let batch = take!(batch, per_round * u64::from(stages), 1..=1 << 31) as u32;
        if !batch.is_multiple_of(data * micro_batch) {
            let cause = format!(
                "{batch} sequences are not whole micro-batches of {micro_batch} for {data} data-parallel replicas"
            );
            return Err(Invalid::new("workload.batch", cause, format!("choose a multiple of {per_round}")));
        }
        let micro_batches = batch / (data * micro_batch);
        if 12 * u64::from(micro_batches) * u64::from(layers) * u64::from(tensor * data) > MAX_NODES {
            let cause = format!("{micro_batches} micro-batches make more than {MAX_NODES} nodes");
            return Err(Invalid::new(
                "workload.batch",
                cause,
                "choose fewer sequences, or a larger `workload.micro_batch`",
            ));
        }

        let (experts, element) = (take!(experts, 1, 1..=1 << 12), data_type.width() as u64);
        let (mut top_k, mut shared_experts, mut expert, mut dispatched) = (1, 0, 1, element);
        if experts > 1 {
            (top_k, shared_experts) = (take!(top_k, 2, 1..=experts), take!(shared_experts, 0, 0..=64));
            expert = take!(expert_parallel, default_expert_group(experts, tensor * data, mode), 1..=MAX_ACCELERATORS);
            divides("workload.expert_parallel", expert, tensor * data, "ranks of a stage")?;
            if expert == 1 && tensor * data > 1 && given.expert_parallel.is_none() {
                warnings.push(format!(
                    "{experts} experts spread too unevenly over {} ranks, so each rank holds them all; set \
                     `workload.expert_parallel` to spread them anyway",
                    tensor * data
                ));
            }
            dispatched = take!(dispatch_element, Bytes(element), Bytes(1)..=Bytes(8)).0;
        }
        Ok(Self {
            mode,
            layers,
            hidden: hidden.into(),
            kv_width: f64::from(hidden) * f64::from(kv_heads) / f64::from(heads),
            kv_copies: (f64::from(tensor) / f64::from(kv_heads)).max(1.0),
            feed_forward: feed_forward.into(),
            vocabulary: vocabulary.into(),
            experts,
            top_k,
            shared_experts,
            sequence: sequence.into(),
            micro_batch: micro_batch.into(),
            micro_batches,
            tensor,
            stages,
            data,
            expert,
            element: element as f64,
            dispatched: dispatched as f64,
            roofline: Roofline::new(given, used)?,
        })
    }

    /// Any that are left over go to the middle stages, since the first and the last have the embeddings.
    pub fn layers_of(&self, stage: u32) -> u32 {
        self.layers / self.stages + u32::from((stage + self.stages - 1) % self.stages < self.layers % self.stages)
    }

    /// Whether each rank of a tensor group keeps only its share of the tokens between blocks.
    pub fn splits_sequences(&self) -> bool {
        self.mode != Mode::Decode || self.experts > 1
    }

    /// Of one micro-batch.
    fn tokens(&self) -> f64 {
        self.micro_batch * if self.mode == Mode::Decode { 1.0 } else { self.sequence }
    }

    pub fn activations(&self) -> u64 {
        (self.tokens() * self.hidden * self.element) as u64
    }

    /// If the experts do not divide among a group, its first ranks hold one more. In a group with more ranks than
    /// experts, the further ranks hold spare copies.
    fn experts_of(&self, rank: EndpointId) -> u32 {
        let has_one_more = u32::from(rank) % self.expert < self.experts % self.expert;
        (self.experts / self.expert + u32::from(has_one_more)).max(1)
    }

    /// The tokens that a rank's experts get, over those that the mean rank's get. Copies of an expert share its tokens.
    fn relative_load(&self, rank: EndpointId) -> f64 {
        let first_expert = u32::from(rank) % self.expert % self.experts;
        let copies = (self.expert / self.experts + u32::from(first_expert < self.expert % self.experts)).max(1);
        f64::from(self.experts_of(rank) * self.expert) / f64::from(self.experts * copies)
    }

    /// What a rank sends to the experts, and gets back. Each share is padded to that of the fullest rank, whose ports
    /// decide the time.
    pub fn exchanges(&self) -> [u64; 2] {
        let elements = self.tokens() / f64::from(self.tensor)
            * f64::from(self.top_k)
            * self.hidden
            * imbalance(self.experts, self.expert);
        [self.dispatched, self.element].map(|element| (elements * element).ceil() as u64)
    }

    fn attention_parameters(&self) -> f64 {
        2.0 * self.hidden * (self.hidden + self.kv_width)
    }

    /// Of a gated feed-forward network, or of one expert.
    fn network_parameters(&self) -> f64 {
        3.0 * self.hidden * self.feed_forward
    }

    /// A rank's bytes of one layer: outside the routed experts, and inside them.
    pub fn layer_weights(&self, rank: EndpointId) -> [u64; 2] {
        let (common, routed) = if self.experts == 1 { (1, 0) } else { (self.shared_experts, self.experts_of(rank)) };
        let shared =
            (self.attention_parameters() + f64::from(common) * self.network_parameters()) / f64::from(self.tensor);
        [shared, f64::from(routed) * self.network_parameters()].map(|parameters| (parameters * self.element) as u64)
    }

    /// A rank's bytes of the embeddings of input and of output.
    pub fn embeddings(&self, stage: u32) -> u64 {
        let tables = u64::from(stage == 0) + u64::from(stage + 1 == self.stages);
        tables * (self.hidden * self.vocabulary * self.element / f64::from(self.tensor)) as u64
    }

    /// A rank's time for a forward pass through one layer's attention. Under a causal mask, a token sees half of its
    /// sequence on average.
    pub fn attention(&self) -> Kernel {
        let (seen, cached) = if self.mode == Mode::Decode { (1.0, self.micro_batch) } else { (0.5, 0.0) };
        let operations = self.tokens() * (2.0 * self.attention_parameters() + 4.0 * seen * self.sequence * self.hidden);
        let elements = self.attention_parameters() + cached * self.sequence * 2.0 * self.kv_width * self.kv_copies;
        self.share(operations, elements)
    }

    pub fn feed_forward(&self, rank: EndpointId) -> Kernel {
        let choices = f64::from(self.top_k) * self.relative_load(rank);
        let active = choices + f64::from(self.shared_experts);
        // Only the experts that get a token are read.
        let routed = f64::from(self.experts_of(rank) * self.tensor).min(self.tokens() * choices);
        let read = if self.experts == 1 { 1.0 } else { routed + f64::from(self.shared_experts) };
        self.share(2.0 * self.tokens() * active * self.network_parameters(), read * self.network_parameters())
    }

    /// Inference needs them only for the last token of each sequence.
    pub fn logits(&self) -> Kernel {
        let tokens = if self.mode == Mode::Training { self.tokens() } else { self.micro_batch };
        self.share(2.0 * tokens * self.hidden * self.vocabulary, self.hidden * self.vocabulary)
    }

    /// Of what a tensor group does together.
    fn share(&self, operations: f64, elements: f64) -> Kernel {
        self.roofline.kernel(operations / f64::from(self.tensor), elements * self.element / f64::from(self.tensor))
    }

    pub fn describe(&self) -> String {
        let Self { layers, tensor, stages, data, expert, micro_batches, micro_batch, sequence, .. } = self;
        let layer =
            self.attention_parameters() + f64::from(self.experts + self.shared_experts) * self.network_parameters();
        let billions = (f64::from(*layers) * layer + 2.0 * self.hidden * self.vocabulary) / 1e9;
        let mode = ["training step", "prefill", "decode step"][self.mode as usize];
        let experts = match self.experts / expert {
            _ if self.experts == 1 => String::new(),
            0 => format!(", expert {expert} with 1 on a rank and {} spare copies", expert - self.experts),
            each if self.experts.is_multiple_of(*expert) => format!(", expert {expert} with {each} on a rank"),
            fewest => format!(", expert {expert} with {fewest} or {} on a rank", fewest + 1),
        };
        format!(
            "transformer {mode}: {billions:.1} B parameters; {micro_batches} x {micro_batch} sequences of {sequence} tokens a replica; \
             tensor {tensor}, pipeline {stages}, data {data}{experts}"
        )
    }
}
