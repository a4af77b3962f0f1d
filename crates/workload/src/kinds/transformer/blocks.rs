//! The kernels that one rank runs for the attention and the feed-forward network of a layer, with their shapes.

use super::architecture::Attention as AttentionKind;
use super::experts::ExpertLayout;
use super::job::Job;
use super::kernels::{Attention, Kernel, Product};
use super::work::Tokens;
use crate::accelerator::Precision;

/// Choosing experts takes a kernel each to score them, to pick the best, and to sort the tokens.
const ROUTING_KERNELS: usize = 3;
/// Scores are FP32.
const SCORE_BYTES: f64 = 4.0;

/// Half of a layer on one rank. Its inner kernels lie between two calls: those of the tensor-parallel group, or the
/// dispatch and the combine.
#[derive(Clone, Default)]
pub struct Block {
    pub before: Vec<Kernel>,
    /// The first and the last of these are products.
    pub inner: Vec<Kernel>,
    pub after: Vec<Kernel>,
    /// The kernels whose outputs are so large and so cheap that the backward pass always computes them again.
    pub recomputed: Vec<Kernel>,
    /// Whether the calls are a dispatch and a combine.
    pub exchanges_tokens: bool,
    /// The weights of the routed experts that the rank holds.
    pub expert_weights: Weights,
    pub dense_weights: Weights,
    /// The bytes that a forward pass keeps for the backward pass, and the part of them that attention's output takes.
    pub kept_bytes: f64,
    pub attention_output_bytes: f64,
}

/// A number of weights, and their bytes at the precision of their products.
#[derive(Clone, Copy, Default)]
pub struct Weights {
    pub count: f64,
    pub bytes: f64,
}

/// Makes the blocks of a job for some tokens.
pub struct Blocks<'a> {
    pub job: &'a Job,
    pub tokens: Tokens,
}

impl Blocks<'_> {
    /// Returns the two blocks of a layer.
    pub fn layer(&self, has_experts: bool) -> [Block; 2] {
        let experts = self.job.experts.as_ref().filter(|_| has_experts);
        [self.attention(), experts.map_or_else(|| self.dense_network(), |experts| self.experts(experts))]
    }

    fn attention(&self) -> Block {
        let mut block = self.start_block();
        let heads = f64::from(self.job.architecture.heads) / self.tensor();
        let (output_width, precision) = match self.job.architecture.attention {
            AttentionKind::Grouped { head_width, .. } => {
                let width = f64::from(head_width);
                let projected = heads * width + self.job.cache_elements();
                let projection = self.dense(&mut block, self.product(self.tokens.count(), self.hidden(), projected));
                // One kernel rotates the queries and the keys, and another stores the keys and the values.
                let rotated = heads * width + self.job.cache_elements() / 2.0;
                block.inner.extend([projection, self.pass_over(2.0 * rotated)]);
                block.inner.push(self.pass_over(2.0 * self.job.cache_elements()));
                block.kept_bytes += self.activation_bytes(self.tokens.count() * projected);
                block.inner.push(self.attention_kernel(heads, width, width));
                (heads * width, self.job.work.precision)
            }
            AttentionKind::Latent { value_width, .. } => {
                let precision = self.job.work.precision.wider_of(Precision::Fp8);
                self.add_latent_attention(&mut block, heads, precision);
                (heads * f64::from(value_width), precision)
            }
        };
        let output = Product { precision, ..self.product(self.tokens.count(), output_width, self.hidden()) };
        let output = self.dense(&mut block, output);
        block.inner.push(output);
        block.attention_output_bytes = self.activation_bytes(self.tokens.count() * output_width);
        block.kept_bytes += block.attention_output_bytes;
        block
    }

    /// Adds the kernels of latent attention, up to the product that makes its output.
    ///
    /// Whole sequences expand their keys and values. Decode multiplies its queries and its output by those matrices
    /// instead, and so attends to the compressed cache.
    fn add_latent_attention(&self, block: &mut Block, heads: f64, precision: Precision) {
        let AttentionKind::Latent { query_rank, kv_rank, plain_width, rotary_width, value_width } =
            self.job.architecture.attention
        else {
            unreachable!("only latent attention has these projections")
        };
        let [kv_rank, plain, rotary, value] = [kv_rank, plain_width, rotary_width, value_width].map(f64::from);
        let tokens = self.tokens.count();
        let product = |tokens, inputs, outputs| Product { precision, ..self.product(tokens, inputs, outputs) };

        let compressed = query_rank.map_or(0.0, f64::from) + kv_rank + rotary;
        let compression = self.dense(block, product(self.own_tokens(), self.hidden(), compressed));
        let norm = Kernel::Elementwise(self.activation_bytes(self.own_tokens() * compressed));
        block.before.extend([compression, norm, norm]);
        block.kept_bytes += self.activation_bytes(self.own_tokens() * compressed);

        let query_inputs = query_rank.map_or(self.hidden(), f64::from);
        let queries = self.dense(block, product(tokens, query_inputs, heads * (plain + rotary)));
        block.inner.push(queries);
        if self.tokens.reads_cache {
            let of_each_head =
                |width| Product { precision: Precision::Bf16, ..product(tokens, kv_rank, heads * width) };
            let into_cache = self.dense(block, of_each_head(plain));
            let out_of_cache = self.dense(block, of_each_head(value));
            block.inner.extend([into_cache, self.pass_over(2.0 * heads * rotary)]);
            block.inner.push(self.pass_over(2.0 * (kv_rank + rotary)));
            block.inner.extend([self.attention_kernel(heads, kv_rank + rotary, kv_rank), out_of_cache]);
            return;
        }
        let keys_and_values = self.dense(block, product(tokens, kv_rank, heads * (plain + value)));
        // Each head's queries and keys are put together from their plain and their rotary parts.
        let assembly = self.pass_over(4.0 * heads * (plain + rotary));
        block.inner.extend([keys_and_values, assembly, self.attention_kernel(heads, plain + rotary, value)]);
        block.recomputed.extend([queries, keys_and_values]);
    }

    fn attention_kernel(&self, heads: f64, key_width: f64, value_width: f64) -> Kernel {
        let Tokens { sequences, queries, keys, reads_cache } = self.tokens;
        let precision = if reads_cache { self.job.work.cache_precision } else { Precision::Bf16 };
        let cached_tokens = if reads_cache { sequences * keys } else { 0.0 };
        Kernel::Attention(Attention {
            sequences,
            queries,
            keys,
            attended_share: if reads_cache { 1.0 } else { 0.5 },
            heads,
            key_width,
            value_width,
            cache_bytes: cached_tokens * self.job.cache_elements() * self.job.work.bytes_of(precision),
            precision,
        })
    }

    fn dense_network(&self) -> Block {
        let mut block = self.start_block();
        let width = f64::from(self.job.architecture.feed_forward) / self.tensor();
        block.inner = self.network(&mut block, self.product(self.tokens.count(), self.hidden(), width), false).into();
        block
    }

    fn experts(&self, experts: &ExpertLayout) -> Block {
        let mut block = self.start_block();
        block.exchanges_tokens = experts.exchange.is_some();
        let routed = f64::from(experts.dimensions.routed);
        let top_k = f64::from(experts.dimensions.top_k);
        let width = f64::from(experts.dimensions.feed_forward);
        // Without an exchange, every rank of the tensor-parallel group sees all the group's tokens.
        let seen_tokens = if block.exchanges_tokens { self.own_tokens() } else { self.tokens.count() };

        let router = Product { precision: Precision::Bf16, ..self.product(self.own_tokens(), self.hidden(), routed) };
        let router = self.dense(&mut block, router);
        block.before.push(router);
        block.before.extend([Kernel::Elementwise(self.own_tokens() * routed * SCORE_BYTES); ROUTING_KERNELS]);
        if experts.dimensions.shared > 0 {
            let split = if block.exchanges_tokens { 1.0 } else { self.tensor() };
            let shared_width = f64::from(experts.dimensions.shared) * width / split;
            let shared = self.network(&mut block, self.product(seen_tokens, self.hidden(), shared_width), false);
            block.before.extend(shared);
        }

        let ranks = f64::from(experts.load.ranks);
        let group_tokens = if block.exchanges_tokens { seen_tokens * ranks } else { seen_tokens };
        let tokens = group_tokens * top_k / ranks * experts.imbalance;
        let matrices = f64::from(experts.load.held());
        // An expert is read if any token chooses it.
        let chance = (tokens / group_tokens / matrices).min(1.0);
        let used_matrices = (matrices * experts.load.share_used(chance, group_tokens)).max(1.0);
        let first = self.product(tokens, self.hidden(), width / f64::from(experts.split));
        let [first, activation, last] = self.network(&mut block, Product { matrices, used_matrices, ..first }, true);

        // The tokens are copied into the order of their experts, and the results are weighted and added up.
        let operand_bytes = self.job.work.bytes_of(self.job.work.precision);
        let sort = Kernel::Elementwise(2.0 * tokens * self.hidden() * operand_bytes);
        let add_up = Kernel::Elementwise(self.activation_bytes((tokens + seen_tokens) * self.hidden()));
        // They come between the products here, because those are the kernels that a call can overlap.
        block.inner = vec![first, sort, activation, add_up, last];
        block.after.push(Kernel::Elementwise(self.activation_bytes(3.0 * self.own_tokens() * self.hidden())));
        block.kept_bytes += tokens * self.hidden() * operand_bytes;
        block
    }

    /// Returns the kernels that make the logits of so many tokens, and then the loss or the next token.
    pub fn output(&self, tokens: f64) -> [Kernel; 2] {
        let vocabulary = f64::from(self.job.architecture.vocabulary) / self.tensor();
        let logits = Product { precision: Precision::Bf16, ..self.product(tokens, self.hidden(), vocabulary) };
        [Kernel::Product(logits), Kernel::Elementwise(2.0 * tokens * vocabulary * SCORE_BYTES)]
    }

    /// Returns the kernels of a feed-forward network. `first` is its first product, as if it had no gate.
    fn network(&self, block: &mut Block, first: Product, is_routed: bool) -> [Kernel; 3] {
        let width = first.outputs;
        let inner_width = if self.job.architecture.is_gated { 2.0 * width } else { width };
        let products =
            [Product { outputs: inner_width, ..first }, Product { inputs: width, outputs: first.inputs, ..first }];
        for product in products {
            self.count_weights(if is_routed { &mut block.expert_weights } else { &mut block.dense_weights }, product);
        }
        // With narrow products, the input of the activation function is kept in FP8.
        block.kept_bytes +=
            first.tokens * inner_width * self.job.work.bytes_of(first.precision.wider_of(Precision::Fp8));
        let activation = Kernel::Elementwise(self.activation_bytes(first.tokens * (inner_width + width)));
        [Kernel::Product(products[0]), activation, Kernel::Product(products[1])]
    }

    /// Returns the bytes of a block's input on one rank.
    pub fn input_bytes(&self) -> f64 {
        self.activation_bytes(self.own_tokens() * self.hidden())
    }

    /// Starts a block with the kernel that adds the last block's output to the residual, and takes the norm.
    fn start_block(&self) -> Block {
        let input_bytes = self.input_bytes();
        Block { before: vec![Kernel::Elementwise(4.0 * input_bytes)], kept_bytes: input_bytes, ..Block::default() }
    }

    fn product(&self, tokens: f64, inputs: f64, outputs: f64) -> Product {
        Product { matrices: 1.0, used_matrices: 1.0, tokens, inputs, outputs, precision: self.job.work.precision }
    }

    /// Counts the weights of a product outside the routed experts, and returns its kernel.
    fn dense(&self, block: &mut Block, product: Product) -> Kernel {
        self.count_weights(&mut block.dense_weights, product);
        Kernel::Product(product)
    }

    fn count_weights(&self, weights: &mut Weights, product: Product) {
        weights.count += product.weights();
        weights.bytes += product.weights() * self.job.work.bytes_of(product.precision);
    }

    /// Returns a kernel that reads or writes so many elements for each of the group's tokens.
    fn pass_over(&self, elements: f64) -> Kernel {
        Kernel::Elementwise(self.activation_bytes(self.tokens.count() * elements))
    }

    /// Returns the tokens that one rank has between blocks.
    fn own_tokens(&self) -> f64 {
        self.tokens.count() / if self.job.is_sequence_parallel() { self.tensor() } else { 1.0 }
    }

    fn activation_bytes(&self, elements: f64) -> f64 {
        elements * self.job.work.element_bytes
    }

    fn hidden(&self) -> f64 {
        self.job.architecture.hidden.into()
    }

    fn tensor(&self) -> f64 {
        self.job.layout.tensor.into()
    }
}
