//! A rank's share of the weights of each part of a model, and the activations that each part keeps.

use std::iter::Sum;
use std::ops::Add;

use super::blocks::{Block, Blocks};
use super::job::Job;
use super::keys::{Recompute, Sharding};
use super::operations::Communicator;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Part {
    Embedding,
    DenseLayer,
    ExpertLayer,
    Output,
}

/// What one rank holds of some parts of a model. Norms and biases are too small to count.
#[derive(Clone, Copy, Default)]
pub struct Share {
    /// The number of weights outside the routed experts, and the number inside them.
    pub dense: f64,
    pub expert: f64,
    /// The bytes of all those weights, at the precision of their products.
    pub weight_bytes: f64,
    /// The bytes that the forward pass of a micro-batch keeps for its backward pass.
    pub kept_bytes: f64,
}

impl Add for Share {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            dense: self.dense + other.dense,
            expert: self.expert + other.expert,
            weight_bytes: self.weight_bytes + other.weight_bytes,
            kept_bytes: self.kept_bytes + other.kept_bytes,
        }
    }
}

impl Sum for Share {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

pub struct Shares<'a> {
    job: &'a Job,
    dense_layer: Share,
    expert_layer: Share,
    /// The bytes of activations that the largest layer has at once, while it is being computed.
    pub working_bytes: f64,
}

impl<'a> Shares<'a> {
    pub fn new(job: &'a Job) -> Self {
        let blocks = Blocks { job, tokens: job.micro_batch() };
        let mut working_bytes = 0.0_f64;
        let mut share_of = |has_experts: bool| {
            let layer = blocks.layer(has_experts);
            let mut share: Share = layer.iter().map(share_of_block).sum();
            // The layer also has the outputs that it does not keep, or their gradients, which are about as large.
            if (0..job.architecture.layers).any(|layer| job.has_experts_in(layer) == has_experts) {
                working_bytes = working_bytes.max(2.0 * share.kept_bytes);
            }
            share.kept_bytes = match job.layout.recompute {
                Recompute::None => share.kept_bytes,
                Recompute::Selective => share.kept_bytes - layer[0].attention_output_bytes,
                Recompute::Full => blocks.input_bytes(),
            };
            share
        };
        let dense_layer = share_of(false);
        let expert_layer = share_of(true);
        Self { job, dense_layer, expert_layer, working_bytes }
    }

    pub fn parts_of(&self, chunk: u32) -> Vec<Part> {
        let kind_of = |layer| if self.job.has_experts_in(layer) { Part::ExpertLayer } else { Part::DenseLayer };
        let embedding = (chunk == 0).then_some(Part::Embedding);
        let output = (chunk + 1 == self.job.layout.chunks()).then_some(Part::Output);
        embedding.into_iter().chain(self.job.layout.layers_of(chunk).map(kind_of)).chain(output).collect()
    }

    pub fn of_part(&self, part: Part) -> Share {
        let Job { architecture, work, layout, .. } = self.job;
        let vocabulary = f64::from(architecture.vocabulary) / f64::from(layout.tensor);
        let table =
            |weights: f64| Share { dense: weights, weight_bytes: weights * work.element_bytes, ..Share::default() };
        let table_weights = vocabulary * f64::from(architecture.hidden);
        match part {
            Part::Embedding => table(table_weights),
            Part::DenseLayer => self.dense_layer,
            Part::ExpertLayer => self.expert_layer,
            Part::Output => {
                // A last stage that is not also the first has its own copy of a tied embedding.
                let is_shared = architecture.ties_embeddings && layout.stages == 1;
                let kept_bytes = self.job.micro_batch().count() * vocabulary * work.element_bytes;
                Share { kept_bytes, ..table(if is_shared { 0.0 } else { table_weights }) }
            }
        }
    }

    pub fn of_chunk(&self, chunk: u32) -> Share {
        self.parts_of(chunk).into_iter().map(|part| self.of_part(part)).sum()
    }

    /// Returns the number of a share's weights whose optimiser runs on this rank.
    pub fn own_part(&self, share: Share) -> f64 {
        if self.job.layout.sharding == Sharding::None {
            return share.dense + share.expert;
        }
        let replicas = |communicator| f64::from(self.job.members(communicator));
        share.dense / replicas(Communicator::DenseReplicas { is_late: false })
            + share.expert / replicas(Communicator::ExpertReplicas { is_late: false })
    }
}

fn share_of_block(block: &Block) -> Share {
    Share {
        dense: block.dense_weights.count,
        expert: block.expert_weights.count,
        weight_bytes: block.dense_weights.bytes + block.expert_weights.bytes,
        kept_bytes: block.kept_bytes,
    }
}
