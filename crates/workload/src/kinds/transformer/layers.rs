//! The operations of one layer in each kind of pass, with the calls that Megatron-LM makes.

use super::architecture::Attention;
use super::blocks::{Block, Blocks};
use super::job::Job;
use super::kernels::{Compute, Kernel};
use super::keys::{Overlap, Recompute};
use super::operations::{Call, Communicator, Operation, Operations, Order};
use super::work::Tokens;
use crate::collective_kind::Collective::{self, AllGather, AllReduce, ReduceScatter, SendRecv};
use crate::job::Mode;
use crate::token_exchange::Direction;

/// The operations of one kind of layer, or of the output of the model.
#[derive(Clone, Default)]
pub struct Layer {
    pub forward: Operations,
    /// The whole backward pass. The next two lists are the same work, divided into the gradients of the inputs and those
    /// of the weights.
    pub backward: Operations,
    pub input_gradients: Operations,
    pub weight_gradients: Operations,
}

/// Writes the layers of a job.
pub struct LayerWriter<'a> {
    job: &'a Job,
    blocks: Blocks<'a>,
    /// The tokens that the calls carry, which include any of a colocated prefill.
    carried_tokens: f64,
}

impl<'a> LayerWriter<'a> {
    pub fn new(job: &'a Job, tokens: Tokens) -> Self {
        Self { job, blocks: Blocks { job, tokens }, carried_tokens: job.carried_tokens(tokens) }
    }

    pub fn layer(&self, has_experts: bool) -> Layer {
        let blocks = self.blocks.layer(has_experts);
        let mut layer = Layer::default();
        if let Some((prompts, share)) = self.job.colocated_prefill(self.blocks.tokens) {
            for Block { before, inner, after, .. } in (Blocks { job: self.job, tokens: prompts }).layer(has_experts) {
                layer.forward.compute(self.forward_time(&[before, inner, after].concat()) * share);
            }
        }
        for block in &blocks {
            self.write_forward(block, &mut layer.forward);
        }
        if self.job.work.mode != Mode::Training {
            return layer;
        }
        if self.job.layout.recompute == Recompute::Full {
            layer.backward = layer.forward.clone();
            layer.input_gradients = layer.forward.clone();
        }
        for block in blocks.iter().rev() {
            self.write_backward(block, true, &mut layer.backward);
            self.write_backward(block, false, &mut layer.input_gradients);
            self.write_weight_gradients(block, &mut layer.weight_gradients);
        }
        layer
    }

    /// Returns the operations that make the logits. Inference needs them only for the last token of each sequence.
    pub fn output(&self) -> Layer {
        let Tokens { sequences, queries, .. } = self.blocks.tokens;
        let is_training = self.job.work.mode == Mode::Training;
        let kernels = self.blocks.output(if is_training { sequences * queries } else { sequences });
        let mut layer = Layer::default();
        layer.forward.compute(self.forward_time(&kernels));
        if is_training {
            layer.input_gradients.compute(self.backward_time(&kernels, false));
            layer.weight_gradients.compute(self.weight_time(&kernels));
            layer.backward.compute(self.backward_time(&kernels, true));
        }
        layer
    }

    fn write_forward(&self, block: &Block, operations: &mut Operations) {
        let kernels = &self.job.kernels;
        operations.compute(self.forward_time(&block.before));
        if block.exchanges_tokens {
            operations.push(self.exchange(Direction::Dispatch, true));
            operations.compute(self.forward_time(&block.inner));
            operations.push(self.exchange(Direction::Combine, false));
        } else if let [first, middle @ .., last] = &block.inner[..] {
            let is_split = self.job.is_sequence_parallel();
            let gather = self.tensor_call(AllGather).filter(|_| is_split);
            self.overlap_in_pieces(operations, gather, kernels.forward(*first), Order::CallFirst);
            for &kernel in middle {
                self.write_beside_context(operations, kernel, kernels.forward(kernel), 1.0);
            }
            let reduction = self.tensor_call(if is_split { ReduceScatter } else { AllReduce });
            self.overlap_in_pieces(operations, reduction, kernels.forward(*last), Order::ComputeFirst);
        }
        operations.compute(self.forward_time(&block.after));
    }

    /// Writes the gradients of a block's input, and those of its weights too if `has_weights`.
    fn write_backward(&self, block: &Block, has_weights: bool, operations: &mut Operations) {
        let kernels = &self.job.kernels;
        let recompute = self.job.layout.recompute;
        if recompute != Recompute::Full {
            operations.compute(self.forward_time(&block.recomputed));
        }
        operations.compute(self.backward_time(&block.after, has_weights));
        if block.exchanges_tokens {
            // Gradients travel at full precision in both directions.
            operations.push(self.exchange(Direction::Dispatch, false));
            operations.compute(self.backward_time(&block.inner, has_weights));
            operations.push(self.exchange(Direction::Combine, false));
        } else if let [first, middle @ .., last] = &block.inner[..] {
            self.overlap_in_pieces(operations, self.tensor_call(AllGather), kernels.backward(*last), Order::CallFirst);
            if has_weights {
                operations.compute(kernels.weight_gradient(*last));
            }
            for &kernel in middle.iter().rev() {
                if recompute == Recompute::Selective && matches!(kernel, Kernel::Attention(_)) {
                    self.write_beside_context(operations, kernel, kernels.forward(kernel), 1.0);
                }
                // The keys and the values go round the ring again, and so do their gradients.
                self.write_beside_context(operations, kernel, self.backward_time(&[kernel], has_weights), 2.0);
            }
            let reduction = self.tensor_call(ReduceScatter);
            if has_weights {
                // A rank has kept only its share of the block's input, which the weights' gradient needs in full.
                self.overlap_whole(operations, self.tensor_call(AllGather), kernels.backward(*first));
                self.overlap_whole(operations, reduction, kernels.weight_gradient(*first));
            } else {
                self.overlap_in_pieces(operations, reduction, kernels.backward(*first), Order::ComputeFirst);
            }
        }
        operations.compute(self.backward_time(&block.before, has_weights));
    }

    fn write_weight_gradients(&self, block: &Block, operations: &mut Operations) {
        let Some((first, others)) = block.inner.split_first() else { return };
        let gather = self.tensor_call(AllGather).filter(|_| !block.exchanges_tokens);
        self.overlap_whole(operations, gather, self.weight_time(others) + self.weight_time(&block.before));
        operations.compute(self.job.kernels.weight_gradient(*first));
    }

    /// Writes a product and a call that depend on each other. With overlap, both are cut into a piece for each rank,
    /// and all pieces of the product but one can run beside the call.
    fn overlap_in_pieces(&self, operations: &mut Operations, call: Option<Call>, compute: Compute, order: Order) {
        let share =
            if self.job.overlaps(Overlap::Tensor) { 1.0 - 1.0 / f64::from(self.job.layout.tensor) } else { 0.0 };
        operations.overlap(call, compute, self.hidden_time(call).min(share * compute.time), order);
    }

    /// Writes a product and a call that do not depend on each other.
    fn overlap_whole(&self, operations: &mut Operations, call: Option<Call>, compute: Compute) {
        operations.overlap(call, compute, self.hidden_time(call), Order::CallFirst);
    }

    /// Returns how much of a tensor-parallel call can hide. It takes cores and memory from the product beside it.
    fn hidden_time(&self, call: Option<Call>) -> f64 {
        call.map_or(0.0, |call| call.estimate * self.job.overlap_efficiency)
    }

    /// Writes a kernel. If that is attention, the keys and values go round the context-parallel ring so many `times`.
    fn write_beside_context(&self, operations: &mut Operations, kernel: Kernel, compute: Compute, times: f64) {
        let Kernel::Attention(attention) = kernel else { return operations.compute(compute) };
        let elements = match self.job.architecture.attention {
            Attention::Grouped { .. } => self.job.cache_elements(),
            Attention::Latent { .. } => attention.heads * (attention.key_width + attention.value_width),
        };
        let of_others = 1.0 - 1.0 / f64::from(self.job.layout.context);
        let bytes = times * of_others * attention.sequences * attention.keys * elements * self.job.work.element_bytes;
        // Each hop hides behind the attention to the keys before it, so the last keys hide nothing.
        let hidden = if self.job.overlaps(Overlap::Context) { of_others * compute.time } else { 0.0 };
        operations.overlap(self.job.call(Communicator::Context, SendRecv, bytes), compute, hidden, Order::CallFirst);
    }

    fn tensor_call(&self, collective: Collective) -> Option<Call> {
        let bytes = self.carried_tokens * f64::from(self.job.architecture.hidden) * self.job.work.element_bytes;
        self.job.call(Communicator::Tensor, collective, bytes)
    }

    /// Returns a dispatch or a combine. Each rank's share is padded to that of the busiest, whose ports decide the time.
    fn exchange(&self, direction: Direction, is_narrow: bool) -> Operation {
        let experts = self.job.experts.as_ref().expect("only experts exchange tokens");
        let exchange = experts.exchange.as_ref().expect("a block that exchanges tokens has an exchange");
        let tokens = self.carried_tokens / f64::from(self.job.layout.tensor) * experts.imbalance;
        let token_bytes = if is_narrow { exchange.dispatched_bytes } else { exchange.combined_bytes };
        Operation::Exchange(Call {
            communicator: if direction == Direction::Dispatch { Communicator::Dispatch } else { Communicator::Combine },
            spec: exchange.kernels.call(tokens, token_bytes),
            estimate: exchange.kernels.estimate(direction, tokens, token_bytes),
        })
    }

    fn forward_time(&self, kernels: &[Kernel]) -> Compute {
        kernels.iter().map(|&kernel| self.job.kernels.forward(kernel)).sum()
    }

    fn backward_time(&self, kernels: &[Kernel], has_weights: bool) -> Compute {
        let of_inputs: Compute = kernels.iter().map(|&kernel| self.job.kernels.backward(kernel)).sum();
        if has_weights { of_inputs + self.weight_time(kernels) } else { of_inputs }
    }

    fn weight_time(&self, kernels: &[Kernel]) -> Compute {
        kernels.iter().map(|&kernel| self.job.kernels.weight_gradient(kernel)).sum()
    }
}
