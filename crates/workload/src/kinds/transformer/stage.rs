//! The operations of a whole pass through a chunk, and those with which a stage starts and ends its step.

use super::job::Job;
use super::keys::{Overlap, Serving, Sharding};
use super::layers::{Layer, LayerWriter};
use super::operations::{Call, Communicator, Follower, Link, Operation, Operations, Walk};
use super::schedule::{Pass, PassKind};
use super::shares::{Part, Share, Shares};
use super::work::Tokens;
use crate::collective_kind::Collective::{self, AllGather, AllReduce, ReduceScatter, Send, SendRecv};
use crate::job::Mode;

/// Adam reads and writes the FP32 weight and its two moments.
const OPTIMIZER_BYTES: f64 = 24.0;
/// A step reads each gradient for its norm and for the update, and then clears it.
const PASSES_OVER_GRADIENTS: f64 = 3.0;

/// Where a pass stands among those through its chunk in a step.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Position {
    pub is_first: bool,
    pub is_last: bool,
}

/// Writes the operations of a job's stages.
pub struct StageWriter<'a> {
    job: &'a Job,
    pub shares: Shares<'a>,
    /// The tokens of a pass. They are half of a micro-batch if inference runs two halves side by side.
    tokens: Tokens,
    dense_layer: Layer,
    expert_layer: Layer,
    output: Layer,
}

impl<'a> StageWriter<'a> {
    pub fn new(job: &'a Job) -> Self {
        let mut tokens = job.micro_batch();
        if job.splits_micro_batches() && (tokens.reads_cache || job.layout.micro_batch.is_multiple_of(2)) {
            tokens.sequences /= 2.0;
        } else if job.splits_micro_batches() {
            tokens.queries /= 2.0;
        }
        let writer = LayerWriter::new(job, tokens);
        let layer = |has_experts: bool| {
            let is_used = (0..job.architecture.layers).any(|layer| job.has_experts_in(layer) == has_experts);
            if is_used { writer.layer(has_experts) } else { Layer::default() }
        };
        Self {
            job,
            shares: Shares::new(job),
            tokens,
            dense_layer: layer(false),
            expert_layer: layer(true),
            output: writer.output(),
        }
    }

    /// Runs one or two passes. Two run side by side if the job overlaps its exchanges, which then take some of the
    /// accelerator's cores.
    pub fn run<F: Follower>(&self, walk: &mut Walk<F>, passes: &[&Operations]) {
        let [forward, backward] = match *passes {
            [half] if self.job.splits_micro_batches() => [half, half],
            [forward, backward] if self.job.overlaps(Overlap::Expert) => [forward, backward],
            [forward, backward] => return walk.run(&Operations::in_one_turn([forward, backward]).0),
            _ => return walk.run(&passes[0].0),
        };
        // A backward pass starts with an exchange, which the forward pass's attention can hide.
        let [first, second] = [backward, forward].map(|pass| pass.slowed(self.job.slowdown_beside_exchanges()));
        walk.run_together([&first.0, &second.0]);
    }

    /// Returns what a stage does before its first pass. `chunks` are in the order in which it first uses them.
    pub fn prologue(&self, chunks: &[u32]) -> Operations {
        let mut operations = Operations::default();
        for &chunk in chunks {
            if self.prefetches_chunks() {
                operations.push(Operation::Prefetch(self.gathers(chunk, self.shares.of_chunk(chunk))));
            }
            if let Some(requests) = self.job.work.requests.filter(|requests| requests.serving == Serving::Disaggregated)
            {
                let sequences = f64::from(self.job.layout.micro_batch) * f64::from(self.job.layout.micro_batches);
                let layers = self.job.layout.layers_of(chunk).len() as f64;
                let tokens = sequences * requests.prompt / requests.output;
                operations.0.extend(self.cache_transfer(tokens * layers));
            }
        }
        operations
    }

    /// Returns what a stage does after its last pass: it finishes its reductions, and updates its weights.
    pub fn epilogue(&self, stage: u32) -> Operations {
        let Job { work, layout, kernels, .. } = self.job;
        let mut operations = Operations::default();
        let reduces_at_end = layout.sharding != Sharding::Full && !self.job.overlaps(Overlap::Data);
        let chunks = layout.chunks_of(stage);
        for &chunk in chunks.iter().filter(|_| work.mode == Mode::Training && reduces_at_end) {
            operations.0.extend(self.reductions(chunk, self.shares.of_chunk(chunk)).into_iter().map(Operation::Call));
        }
        operations.push(Operation::Join);
        if work.mode != Mode::Training {
            return operations;
        }
        let updated = chunks.iter().map(|&chunk| self.shares.own_part(self.shares.of_chunk(chunk))).sum::<f64>();
        let bytes_per_weight = OPTIMIZER_BYTES + work.element_bytes + PASSES_OVER_GRADIENTS * work.gradient_bytes;
        operations.compute(kernels.elementwise(updated * bytes_per_weight));
        for &chunk in chunks.iter().filter(|_| layout.sharding == Sharding::Optimizer && reduces_at_end) {
            operations.0.extend(self.gathers(chunk, self.shares.of_chunk(chunk)).into_iter().map(Operation::Call));
        }
        operations
    }

    pub fn pass(&self, pass: Pass, position: Position) -> Operations {
        let layout = &self.job.layout;
        let is_forward = pass.kind == PassKind::Forward;
        let mut parts = self.shares.parts_of(pass.chunk);
        if !is_forward {
            parts.reverse();
        }
        let earlier_chunk = pass.chunk.checked_sub(1);
        let later_chunk = Some(pass.chunk + 1).filter(|&chunk| chunk < layout.chunks());
        let [source, target] = match pass.kind {
            PassKind::Forward => [earlier_chunk, later_chunk],
            PassKind::Backward | PassKind::InputGradients => [later_chunk, earlier_chunk],
            PassKind::WeightGradients => [None, None],
        };
        let is_fully_sharded = layout.sharding == Sharding::Full;
        let gathers_parts = is_fully_sharded && pass.kind != PassKind::WeightGradients;
        let overlaps_data = self.job.overlaps(Overlap::Data);
        let makes_gradients = matches!(pass.kind, PassKind::Backward | PassKind::WeightGradients);
        // Unless the gradients are sharded, they add up locally until the last micro-batch.
        let reduces = makes_gradients && (is_fully_sharded || position.is_last && overlaps_data);
        let gather = |part: Part| Operation::Prefetch(self.gathers(pass.chunk, self.shares.of_part(part)));

        let mut operations = Operations::default();
        if gathers_parts && overlaps_data {
            operations.0.extend(parts.first().copied().map(gather));
        }
        operations.0.extend(source.map(|chunk| Operation::Call(self.message(Communicator::From, pass, chunk))));
        for (index, &part) in parts.iter().enumerate() {
            let next_part = parts.get(index + 1).copied();
            if gathers_parts && overlaps_data {
                operations.push(Operation::Await);
                operations.0.extend(next_part.map(gather));
            } else if gathers_parts {
                operations.0.extend([gather(part), Operation::Await]);
            } else if is_forward && position.is_first && next_part.is_none() && self.prefetches_chunks() {
                // The weights arrive in the order of their use, so only the last part must wait for them all.
                operations.push(Operation::Await);
            }
            self.write_part(part, pass.kind, &mut operations);
            if next_part.is_none() {
                let send = target.map(|chunk| self.message(Communicator::To, pass, chunk));
                operations.0.extend(send.map(Operation::Background));
            }
            if reduces {
                let start = if overlaps_data { Operation::Background } else { Operation::Call };
                operations.0.extend(self.reductions_after(part, pass.chunk).into_iter().map(start));
            }
        }
        operations
    }

    fn write_part(&self, part: Part, kind: PassKind, operations: &mut Operations) {
        let layer = match part {
            Part::Embedding => return,
            Part::DenseLayer => &self.dense_layer,
            Part::ExpertLayer => &self.expert_layer,
            Part::Output => &self.output,
        };
        operations.append(match kind {
            PassKind::Forward => &layer.forward,
            PassKind::Backward => &layer.backward,
            PassKind::InputGradients => &layer.input_gradients,
            PassKind::WeightGradients => &layer.weight_gradients,
        });
        if part != Part::Output && self.job.work.sends_cache {
            operations.0.extend(self.cache_transfer(self.tokens.count()));
        }
    }

    /// Says whether a step starts by gathering the weights that the step before has updated.
    fn prefetches_chunks(&self) -> bool {
        self.job.layout.sharding == Sharding::Optimizer && self.job.overlaps(Overlap::Data)
    }

    /// Returns the reductions that can start once a part has its gradients. A chunk that has both the embedding and the
    /// output reduces them together, unless it must free the gradients of each part at once.
    fn reductions_after(&self, part: Part, chunk: u32) -> Vec<Call> {
        let joins_tables = self.job.layout.chunks() == 1 && self.job.layout.sharding != Sharding::Full;
        let share = match part {
            Part::Output if joins_tables => return Vec::new(),
            Part::Embedding if joins_tables => self.shares.of_part(part) + self.shares.of_part(Part::Output),
            _ => self.shares.of_part(part),
        };
        self.reductions(chunk, share)
    }

    fn reductions(&self, chunk: u32, share: Share) -> Vec<Call> {
        let collective = if self.job.layout.sharding == Sharding::None { AllReduce } else { ReduceScatter };
        self.replica_calls(chunk, collective, share, self.job.work.gradient_bytes)
    }

    fn gathers(&self, chunk: u32, share: Share) -> Vec<Call> {
        self.replica_calls(chunk, AllGather, share, self.job.work.element_bytes)
    }

    fn replica_calls(&self, chunk: u32, collective: Collective, share: Share, element_bytes: f64) -> Vec<Call> {
        let layout = &self.job.layout;
        let is_late = layout.chunk_copies() > 1 && chunk >= layout.stages / 2;
        let dense = self.job.call(Communicator::DenseReplicas { is_late }, collective, share.dense * element_bytes);
        let expert = self.job.call(Communicator::ExpertReplicas { is_late }, collective, share.expert * element_bytes);
        dense.into_iter().chain(expert).collect()
    }

    /// Returns the transfer of so many tokens' cache for one layer. The accelerators of the other half of serving are
    /// not simulated, so each rank sends as much to a like rank of this job.
    fn cache_transfer(&self, tokens: f64) -> Option<Operation> {
        let bytes = tokens * self.job.transferred_cache_bytes();
        self.job.call(Communicator::CacheTransfer, SendRecv, bytes).map(Operation::Background)
    }

    /// Returns this rank's `end` of the message between a pass and the stage that has another chunk.
    fn message(&self, end: fn(Link) -> Communicator, pass: Pass, chunk: u32) -> Call {
        let Job { architecture, work, layout, .. } = self.job;
        let stage = if pass.is_mirrored { layout.mirror(chunk) } else { chunk % layout.stages };
        let link = Link { stage, is_backward: pass.kind != PassKind::Forward, is_mirrored: pass.is_mirrored };
        let shares = if self.job.is_sequence_parallel() { layout.tensor } else { 1 };
        let bytes = self.tokens.count() * f64::from(architecture.hidden) * work.element_bytes / f64::from(shares);
        self.job.call(end(link), Send, bytes).expect("a message has two ends and some bytes")
    }
}
