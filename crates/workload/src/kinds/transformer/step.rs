//! Writes one step of a transformer as a graph, laid out as Megatron-LM lays it out.
//!
//! Ranks count through the tensor-parallel group first, then through the data-parallel replicas, and then through the
//! stages of the pipeline.

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::EndpointId;

use super::model::{Mode, Model, WeightBytes};
use crate::collective_kind::Collective::{self, AllGather, AllReduce, AllToAll, ReduceScatter};
use crate::graph::{Graph, MessageKey, NodeRef, Task};
use crate::roofline::{Kernel, KernelTimes};

/// Returns the graph of one step, and adds the time of each of its kernels to `kernel_times`.
pub fn graph(model: &Model, kernel_times: &mut KernelTimes) -> Result<Graph, Diagnostic> {
    let stage_ranks = model.stage_ranks();
    let ranks = stage_ranks * model.pipeline_parallel;
    let mut graph = Graph::new(ranks as usize);
    let tensor_groups = graph.partition(|rank| rank / model.tensor_parallel);
    let expert_groups = graph.partition(|rank| rank / model.experts.group_size);
    let dense_replicas = graph.partition(|rank| (rank / stage_ranks, rank % model.tensor_parallel));
    let expert_replicas = graph.partition(|rank| (rank / stage_ranks, rank % model.experts.group_size));
    for rank in 0..ranks as usize {
        let mut writer = RankWriter {
            model,
            graph: &mut graph,
            kernel_times,
            rank: rank as EndpointId,
            stage: rank as u32 / stage_ranks,
            tensor_group: tensor_groups[rank],
            expert_group: expert_groups[rank],
            dense_replicas: dense_replicas[rank],
            expert_replicas: expert_replicas[rank],
            last_node: None,
            gradient_reductions: Vec::new(),
        };
        if model.mode == Mode::Training {
            writer.write_training_step()?;
        } else {
            writer.write_inference_step()?;
        }
    }
    Ok(graph)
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

    /// Returns a tag that tells the messages of one micro-batch in this pass from all others.
    fn tag(self, micro_batch: u32) -> i64 {
        match self {
            Self::Forward => i64::from(micro_batch),
            Self::Backward => -1 - i64::from(micro_batch),
        }
    }
}

/// Writes the nodes of one rank. Each node waits for the one before it, unless a method says otherwise.
struct RankWriter<'a> {
    model: &'a Model,
    graph: &'a mut Graph,
    kernel_times: &'a mut KernelTimes,
    rank: EndpointId,
    stage: u32,
    tensor_group: u32,
    expert_group: u32,
    /// The group of the ranks that hold the same weights outside the routed experts.
    dense_replicas: u32,
    /// The group of the ranks that hold the same routed experts.
    expert_replicas: u32,
    /// The node that the next node waits for.
    last_node: Option<u32>,
    /// The reductions of gradients, which overlap the nodes that follow them.
    gradient_reductions: Vec<u32>,
}

impl RankWriter<'_> {
    fn write_inference_step(&mut self) -> Result<(), Diagnostic> {
        for micro_batch in 0..self.model.micro_batches {
            self.write_forward_pass(micro_batch)?;
        }
        Ok(())
    }

    /// Writes the 1F1B schedule: enough forward passes to fill the pipeline, and then one forward and one backward pass
    /// in turn.
    fn write_training_step(&mut self) -> Result<(), Diagnostic> {
        let model = self.model;
        let warm_up_passes = (model.pipeline_parallel - 1 - self.stage).min(model.micro_batches);
        for turn in 0..model.micro_batches + warm_up_passes {
            if turn < model.micro_batches {
                self.write_forward_pass(turn)?;
            }
            if turn >= warm_up_passes {
                self.write_backward_pass(turn - warm_up_passes)?;
            }
        }

        // Once the gradients are reduced, each replica updates its share of the weights, and gathers the rest.
        let predecessors = self.gradient_reductions.drain(..).chain(self.last_node);
        self.last_node = Some(self.graph.add(self.rank, Task::EMPTY, predecessors));
        let weights = model.layer_weights(self.rank);
        let layers = u64::from(model.layers_of(self.stage));
        self.write_collective(
            self.dense_replicas,
            AllGather,
            layers * weights.dense + model.embedding_bytes(self.stage),
        )?;
        self.write_collective(self.expert_replicas, AllGather, layers * weights.expert)
    }

    fn previous_stage(&self) -> Option<u32> {
        self.stage.checked_sub(1)
    }

    fn next_stage(&self) -> Option<u32> {
        Some(self.stage + 1).filter(|&stage| stage < self.model.pipeline_parallel)
    }

    fn write_forward_pass(&mut self, micro_batch: u32) -> Result<(), Diagnostic> {
        let model = self.model;
        let tag = Pass::Forward.tag(micro_batch);
        if let Some(stage) = self.previous_stage() {
            self.write_receive(stage, tag)?;
        }
        for _ in 0..model.layers_of(self.stage) {
            self.write_tensor_parallel_block(model.attention_kernel())?;
            self.write_feed_forward(Pass::Forward)?;
        }
        match self.next_stage() {
            Some(stage) => self.write_send(stage, tag)?,
            None => self.write_compute(model.logits_kernel()),
        }
        Ok(())
    }

    fn write_backward_pass(&mut self, micro_batch: u32) -> Result<(), Diagnostic> {
        let model = self.model;
        let tag = Pass::Backward.tag(micro_batch);
        // Gradients accumulate locally until the last micro-batch.
        let reduces_gradients = micro_batch + 1 == model.micro_batches;
        match self.next_stage() {
            Some(stage) => self.write_receive(stage, tag)?,
            None => self.write_compute(Pass::Backward.kernel(model.logits_kernel())),
        }
        for _ in 0..model.layers_of(self.stage) {
            self.write_feed_forward(Pass::Backward)?;
            self.write_tensor_parallel_block(Pass::Backward.kernel(model.attention_kernel()))?;
            if reduces_gradients {
                self.write_gradient_reduction(model.layer_weights(self.rank))?;
            }
        }
        if reduces_gradients {
            self.write_gradient_reduction(WeightBytes { dense: model.embedding_bytes(self.stage), expert: 0 })?;
        }
        if let Some(stage) = self.previous_stage() {
            self.write_send(stage, tag)?;
        }
        Ok(())
    }

    /// Writes a block whose weights are split over the tensor-parallel group.
    fn write_tensor_parallel_block(&mut self, kernel: Kernel) -> Result<(), Diagnostic> {
        let size = self.model.activation_bytes();
        if self.model.is_sequence_parallel() {
            self.write_collective(self.tensor_group, AllGather, size)?;
            self.write_compute(kernel);
            self.write_collective(self.tensor_group, ReduceScatter, size)
        } else {
            self.write_compute(kernel);
            self.write_collective(self.tensor_group, AllReduce, size)
        }
    }

    fn write_feed_forward(&mut self, pass: Pass) -> Result<(), Diagnostic> {
        let model = self.model;
        let kernel = pass.kernel(model.feed_forward_kernel(self.rank));
        if model.is_dense() {
            return self.write_tensor_parallel_block(kernel);
        }
        // Gradients travel at full precision in both directions.
        let outbound_bytes = if pass == Pass::Forward { model.dispatch_bytes() } else { model.combine_bytes() };
        self.write_collective(self.expert_group, AllToAll, outbound_bytes)?;
        self.write_compute(kernel);
        self.write_collective(self.expert_group, AllToAll, model.combine_bytes())
    }

    /// Starts the reduction of some gradients. The next node does not wait for it.
    fn write_gradient_reduction(&mut self, sizes: WeightBytes) -> Result<(), Diagnostic> {
        for (group, size) in [(self.dense_replicas, sizes.dense), (self.expert_replicas, sizes.expert)] {
            if let Some(node) = self.add_collective(group, ReduceScatter, size)?.or(self.last_node) {
                self.gradient_reductions.push(node);
            }
        }
        Ok(())
    }

    fn write_compute(&mut self, kernel: Kernel) {
        self.kernel_times.add(kernel);
        self.last_node = Some(self.graph.add(self.rank, Task::Compute(kernel.time), self.last_node));
    }

    fn write_collective(&mut self, group: u32, collective: Collective, size: u64) -> Result<(), Diagnostic> {
        if let Some(node) = self.add_collective(group, collective, size)? {
            self.last_node = Some(node);
        }
        Ok(())
    }

    /// Adds a collective after the last node and returns its node, unless it would move nothing.
    fn add_collective(&mut self, group: u32, collective: Collective, size: u64) -> Result<Option<u32>, Diagnostic> {
        if size == 0 || self.graph.members(group).len() == 1 {
            return Ok(None);
        }
        self.graph.add_collective(self.rank, group, collective, size, self.last_node).map(Some)
    }

    fn write_receive(&mut self, stage: u32, tag: i64) -> Result<(), Diagnostic> {
        let node = self.add_message(MessageKey { from: self.counterpart(stage), to: self.rank, tag })?;
        self.last_node = Some(node);
        Ok(())
    }

    /// Starts a send to another stage. The next node does not wait for it.
    fn write_send(&mut self, stage: u32, tag: i64) -> Result<(), Diagnostic> {
        self.add_message(MessageKey { from: self.rank, to: self.counterpart(stage), tag })?;
        Ok(())
    }

    /// Returns the rank that has the same place as this one in another stage.
    fn counterpart(&self, stage: u32) -> EndpointId {
        let stage_ranks = self.model.stage_ranks();
        (stage * stage_ranks + u32::from(self.rank) % stage_ranks) as EndpointId
    }

    /// Adds this rank's end of a message that carries its share of the activations, and returns the node.
    fn add_message(&mut self, key: MessageKey) -> Result<u32, Diagnostic> {
        let shares = if self.model.is_sequence_parallel() { self.model.tensor_parallel } else { 1 };
        let size = self.model.activation_bytes().div_ceil(shares.into());
        let node = self.graph.add(self.rank, Task::EMPTY, self.last_node);
        self.graph.join_message(NodeRef { rank: self.rank, node }, key, size)?;
        Ok(node)
    }
}
