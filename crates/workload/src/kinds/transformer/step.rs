//! Writes one step of a transformer as a graph, laid out as Megatron-LM lays it out.
//!
//! A rank's *role* counts through the tensor-parallel group first, then through the data-parallel replicas, and then
//! through the stages of the pipeline. A [`Placement`] says which rank has which role.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_cluster::Rank;

use super::model::{Mode, Model, WeightBytes};
use crate::collective_kind::Collective::{self, AllGather, AllReduce, AllToAll, ReduceScatter};
use crate::graph::{CallSpec, Graph, MessageKey, Placement, Program, ProgramWriter, Task};
use crate::roofline::{Kernel, KernelTimes};

/// Returns the graph of one step, and adds the time of each of its kernels to `kernel_times`.
pub fn graph(model: &Model, placement: &Placement, kernel_times: &mut KernelTimes) -> Result<Graph, Diagnostic> {
    let stage_ranks = model.stage_ranks();
    let ranks = stage_ranks * model.pipeline_parallel;
    let mut graph = Graph::new(ranks as usize);
    let mut partition = |key: &dyn Fn(u32) -> (u32, u32)| graph.partition(|rank| key(placement.role_of(rank)));
    let tensor_groups = partition(&|role| (role / model.tensor_parallel, 0));
    let expert_groups = partition(&|role| (role / model.experts.group_size, 0));
    let dense_replicas = partition(&|role| (role / stage_ranks, role % model.tensor_parallel));
    let expert_replicas = partition(&|role| (role / stage_ranks, role % model.experts.group_size));

    let mut steps = BTreeMap::new();
    for rank in 0..ranks {
        let role = placement.role_of(rank);
        let share = RankShare::of(model, role);
        let step = steps.entry(share).or_insert_with(|| RankWriter::write(model, share, &mut graph));
        kernel_times.merge(step.kernel_times);

        // This gives the rank that has the same place as this one in another stage.
        let counterpart = |stage: u32| placement.rank_of(stage * stage_ranks + role % stage_ranks);
        let group_of = |&communicator: &Communicator| match communicator {
            Communicator::Tensor => tensor_groups[rank as usize],
            Communicator::Experts => expert_groups[rank as usize],
            Communicator::DenseReplicas => dense_replicas[rank as usize],
            Communicator::ExpertReplicas => expert_replicas[rank as usize],
            Communicator::ToStage(stage) => {
                graph.message_group(MessageKey { from: rank, to: counterpart(stage), tag: 0 })
            }
            Communicator::FromStage(stage) => {
                graph.message_group(MessageKey { from: counterpart(stage), to: rank, tag: 0 })
            }
        };
        let groups = step.communicators.iter().map(group_of).collect();
        graph.add_rank(&step.program, groups)?;
    }
    Ok(graph)
}

/// A rank's share of the model, which is all that its step depends on.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RankShare {
    stage: u32,
    layer_weights: WeightBytes,
    feed_forward_kernel: Kernel,
}

impl RankShare {
    fn of(model: &Model, rank: Rank) -> Self {
        Self {
            stage: rank / model.stage_ranks(),
            layer_weights: model.layer_weights(rank),
            feed_forward_kernel: model.feed_forward_kernel(rank),
        }
    }
}

/// The step of all the ranks that have one share.
struct RankStep {
    program: Arc<Program>,
    communicators: Vec<Communicator>,
    kernel_times: KernelTimes,
}

/// The groups that a rank communicates in.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Communicator {
    Tensor,
    Experts,
    /// The ranks that hold the same weights outside the routed experts.
    DenseReplicas,
    /// The ranks that hold the same routed experts.
    ExpertReplicas,
    /// The messages to another stage, which are sent and received in the order of their micro-batches.
    ToStage(u32),
    FromStage(u32),
}

impl Communicator {
    fn members(self, model: &Model) -> u32 {
        match self {
            Self::Tensor => model.tensor_parallel,
            Self::Experts => model.experts.group_size,
            Self::DenseReplicas => model.data_parallel,
            Self::ExpertReplicas => model.stage_ranks() / model.experts.group_size,
            Self::ToStage(_) | Self::FromStage(_) => 2,
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Pass {
    Forward,
    Backward,
}

impl Pass {
    /// Returns this pass's kernel for a block. A backward pass does twice the work of a forward pass.
    fn kernel(self, forward_kernel: Kernel) -> Kernel {
        match self {
            Self::Forward => forward_kernel,
            Self::Backward => forward_kernel.repeated(2),
        }
    }
}

/// Writes the nodes of one rank. Each node waits for the one before it, unless a method says otherwise.
struct RankWriter<'a> {
    model: &'a Model,
    share: RankShare,
    writer: ProgramWriter<Communicator>,
    kernel_times: KernelTimes,
    /// The node that the next node waits for.
    last_node: Option<u32>,
    /// The reductions of gradients, which overlap the nodes that follow them.
    gradient_reductions: Vec<u32>,
}

impl RankWriter<'_> {
    fn write(model: &Model, share: RankShare, graph: &mut Graph) -> RankStep {
        let mut rank = RankWriter {
            model,
            share,
            writer: ProgramWriter::new(),
            kernel_times: KernelTimes::default(),
            last_node: None,
            gradient_reductions: Vec::new(),
        };
        if model.mode == Mode::Training {
            rank.write_training_step();
        } else {
            rank.write_inference_step();
        }
        let (program, communicators) = rank.writer.finish();
        RankStep { program: graph.share(program), communicators, kernel_times: rank.kernel_times }
    }

    fn write_inference_step(&mut self) {
        for _ in 0..self.model.micro_batches {
            self.write_forward_pass();
        }
    }

    /// Writes the 1F1B schedule: enough forward passes to fill the pipeline, and then one forward and one backward pass
    /// in turn.
    fn write_training_step(&mut self) {
        let model = self.model;
        let RankShare { stage, layer_weights, .. } = self.share;
        let warm_up_passes = (model.pipeline_parallel - 1 - stage).min(model.micro_batches);
        for turn in 0..model.micro_batches + warm_up_passes {
            if turn < model.micro_batches {
                self.write_forward_pass();
            }
            if turn >= warm_up_passes {
                self.write_backward_pass(turn - warm_up_passes);
            }
        }

        // Once the gradients are reduced, each replica updates its share of the weights, and gathers the rest.
        let predecessors = self.gradient_reductions.drain(..).chain(self.last_node);
        self.last_node = Some(self.writer.add(Task::EMPTY, predecessors));
        let layers = u64::from(model.layers_of(stage));
        let dense_bytes = layers * layer_weights.dense + model.embedding_bytes(stage);
        self.write_collective(Communicator::DenseReplicas, AllGather, dense_bytes);
        self.write_collective(Communicator::ExpertReplicas, AllGather, layers * layer_weights.expert);
    }

    fn previous_stage(&self) -> Option<u32> {
        self.share.stage.checked_sub(1)
    }

    fn next_stage(&self) -> Option<u32> {
        Some(self.share.stage + 1).filter(|&stage| stage < self.model.pipeline_parallel)
    }

    fn write_forward_pass(&mut self) {
        let model = self.model;
        if let Some(stage) = self.previous_stage() {
            self.write_receive(stage);
        }
        for _ in 0..model.layers_of(self.share.stage) {
            self.write_tensor_parallel_block(model.attention_kernel());
            self.write_feed_forward(Pass::Forward);
        }
        match self.next_stage() {
            Some(stage) => self.write_send(stage),
            None => self.write_compute(model.logits_kernel()),
        }
    }

    fn write_backward_pass(&mut self, micro_batch: u32) {
        let model = self.model;
        // Gradients accumulate locally until the last micro-batch.
        let reduces_gradients = micro_batch + 1 == model.micro_batches;
        match self.next_stage() {
            Some(stage) => self.write_receive(stage),
            None => self.write_compute(Pass::Backward.kernel(model.logits_kernel())),
        }
        for _ in 0..model.layers_of(self.share.stage) {
            self.write_feed_forward(Pass::Backward);
            self.write_tensor_parallel_block(Pass::Backward.kernel(model.attention_kernel()));
            if reduces_gradients {
                self.write_gradient_reduction(self.share.layer_weights);
            }
        }
        if reduces_gradients {
            self.write_gradient_reduction(WeightBytes { dense: model.embedding_bytes(self.share.stage), expert: 0 });
        }
        if let Some(stage) = self.previous_stage() {
            self.write_send(stage);
        }
    }

    /// Writes a block whose weights are split over the tensor-parallel group.
    fn write_tensor_parallel_block(&mut self, kernel: Kernel) {
        let size = self.model.activation_bytes();
        if self.model.is_sequence_parallel() {
            self.write_collective(Communicator::Tensor, AllGather, size);
            self.write_compute(kernel);
            self.write_collective(Communicator::Tensor, ReduceScatter, size);
        } else {
            self.write_compute(kernel);
            self.write_collective(Communicator::Tensor, AllReduce, size);
        }
    }

    fn write_feed_forward(&mut self, pass: Pass) {
        let model = self.model;
        let kernel = pass.kernel(self.share.feed_forward_kernel);
        if model.is_dense() {
            return self.write_tensor_parallel_block(kernel);
        }
        // Gradients travel at full precision in both directions.
        let outbound_bytes = if pass == Pass::Forward { model.dispatch_bytes() } else { model.combine_bytes() };
        self.write_collective(Communicator::Experts, AllToAll, outbound_bytes);
        self.write_compute(kernel);
        self.write_collective(Communicator::Experts, AllToAll, model.combine_bytes());
    }

    /// Starts the reduction of some gradients. The next node does not wait for it.
    fn write_gradient_reduction(&mut self, sizes: WeightBytes) {
        let reductions = [(Communicator::DenseReplicas, sizes.dense), (Communicator::ExpertReplicas, sizes.expert)];
        for (communicator, size) in reductions {
            if let Some(node) = self.add_collective(communicator, ReduceScatter, size).or(self.last_node) {
                self.gradient_reductions.push(node);
            }
        }
    }

    fn write_compute(&mut self, kernel: Kernel) {
        self.kernel_times.add(kernel);
        self.last_node = Some(self.writer.add(Task::Compute(kernel.time), self.last_node));
    }

    fn write_collective(&mut self, communicator: Communicator, collective: Collective, size: u64) {
        if let Some(node) = self.add_collective(communicator, collective, size) {
            self.last_node = Some(node);
        }
    }

    /// Adds a collective after the last node and returns its node, unless it would move nothing.
    fn add_collective(&mut self, communicator: Communicator, collective: Collective, size: u64) -> Option<u32> {
        if size == 0 || communicator.members(self.model) == 1 {
            return None;
        }
        Some(self.writer.add_call(communicator, CallSpec { collective, size }, self.last_node))
    }

    fn write_receive(&mut self, stage: u32) {
        self.last_node = Some(self.add_message(Communicator::FromStage(stage)));
    }

    /// Starts a send to another stage. The next node does not wait for it.
    fn write_send(&mut self, stage: u32) {
        self.add_message(Communicator::ToStage(stage));
    }

    /// Adds this rank's end of a message that carries its share of the activations, and returns the node.
    fn add_message(&mut self, communicator: Communicator) -> u32 {
        let shares = if self.model.is_sequence_parallel() { self.model.tensor_parallel } else { 1 };
        let size = self.model.activation_bytes().div_ceil(shares.into());
        self.writer.add_call(communicator, CallSpec { collective: Collective::Send, size }, self.last_node)
    }
}
