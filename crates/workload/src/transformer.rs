//! One step of a transformer, from its dimensions and its parallelism, laid out as Megatron-LM lays it out.
//!
//! Ranks count through the tensor group first, then the data group, then the pipeline.

mod model;

use model::Model;
pub use model::{Mode, ranks};

use super::collective::Collective::{self, AllGather, AllReduce, AllToAll, ReduceScatter};
use super::graph::{Graph, Problem, Replay, Task, Tuning};
use super::roofline::{Kernel, KernelTimes};
use super::{Context, Platform, Settings, WorkloadInfo};
use flitwise_base::support::Invalid;
use flitwise_base::transaction::{DataType, EndpointId};
use flitwise_base::units::Picos;

/// Each rank's groups.
struct Groups {
    tensor: Vec<u32>,
    expert: Vec<u32>,
    /// Those that hold the same weights: outside the experts, and inside them.
    replicas: [Vec<u32>; 2],
}

pub fn build(
    given: &Settings,
    used: &mut Settings,
    context: Context,
    platform: &Platform,
    warnings: &mut Vec<String>,
) -> Result<Replay, Invalid> {
    let tuning = Tuning::new(given, used, platform, DataType::Bf16, true)?;
    let model = Model::new(given, used, context, tuning.planner.reduction.data_type, warnings)?;
    let (stage, mut graph) =
        (model.tensor * model.data, Graph::new((model.tensor * model.data * model.stages) as usize));
    let groups = Groups {
        tensor: graph.partition(|rank| rank / model.tensor),
        expert: graph.partition(|rank| rank / model.expert),
        replicas: [model.tensor, model.expert].map(|stride| graph.partition(|rank| (rank / stage, rank % stride))),
    };
    let mut kernels = KernelTimes::default();
    for rank in 0..graph.ranks.len() as EndpointId {
        let stage = u32::from(rank) / stage;
        let mut writer = Writer {
            model: &model,
            graph: &mut graph,
            groups: &groups,
            kernels: &mut kernels,
            rank,
            stage,
            last: None,
            gradients: Vec::new(),
        };
        writer.step().map_err(|(cause, remedy)| Invalid::new("workload.kind", cause, remedy))?;
    }
    Replay::new(
        graph,
        &tuning,
        WorkloadInfo {
            description: model.describe(),
            memory_bound_share: kernels.memory_bound_share(),
            ..WorkloadInfo::default()
        },
        "workload.kind",
        warnings,
    )
}

/// Writes one rank's nodes, one after another unless it says otherwise.
struct Writer<'a> {
    model: &'a Model,
    graph: &'a mut Graph,
    groups: &'a Groups,
    kernels: &'a mut KernelTimes,
    rank: EndpointId,
    stage: u32,
    last: Option<u32>,
    /// The reductions of gradients, which run beside what follows them.
    gradients: Vec<u32>,
}

impl Writer<'_> {
    /// In training: one forward, one backward, after enough forwards to fill the pipeline.
    fn step(&mut self) -> Result<(), Problem> {
        let Model { mode, stages, micro_batches, .. } = *self.model;
        if mode != Mode::Training {
            return (0..micro_batches).try_for_each(|batch| self.pass(batch, false));
        }
        let ahead = (stages - 1 - self.stage).min(micro_batches);
        for turn in 0..micro_batches + ahead {
            if turn < micro_batches {
                self.pass(turn, false)?;
            }
            if turn >= ahead {
                self.pass(turn - ahead, true)?;
            }
        }
        // Each replica has updated its share of the weights, and gathers the rest.
        self.last = Some(self.graph.add(self.rank, Task::Delay(Picos(0)), self.gradients.drain(..).chain(self.last)));
        let ([shared, own], layers) =
            (self.model.layer_weights(self.rank), u64::from(self.model.layers_of(self.stage)));
        self.call(&self.groups.replicas[0], AllGather, layers * shared + self.model.embeddings(self.stage))?;
        self.call(&self.groups.replicas[1], AllGather, layers * own)
    }

    /// One micro-batch through this stage.
    fn pass(&mut self, batch: u32, is_backward: bool) -> Result<(), Problem> {
        let (model, is_last) = (self.model, self.stage + 1 == self.model.stages);
        let [before, after] = [self.stage.checked_sub(1), Some(self.stage + 1).filter(|_| !is_last)];
        let (from, to, tag) =
            if is_backward { (after, before, -1 - i64::from(batch)) } else { (before, after, batch.into()) };
        let (factor, reduces) = (1 + u64::from(is_backward), is_backward && batch + 1 == model.micro_batches);
        self.last = self.message(from, false, tag)?.or(self.last);
        if is_last && is_backward {
            self.compute(model.logits().repeated(factor));
        }
        for _ in 0..model.layers_of(self.stage) {
            for is_attention in [!is_backward, is_backward] {
                match is_attention {
                    true => self.split_block(model.attention().repeated(factor))?,
                    false if model.experts == 1 => self.split_block(model.feed_forward(self.rank).repeated(factor))?,
                    false => self.experts(factor, is_backward)?,
                }
            }
            if reduces {
                self.reduce_gradients(model.layer_weights(self.rank))?;
            }
        }
        if is_last && !is_backward {
            self.compute(model.logits());
        }
        if reduces {
            self.reduce_gradients([model.embeddings(self.stage), 0])?;
        }
        self.message(to, true, tag).map(drop)
    }

    /// A block whose weights are split over the tensor group.
    fn split_block(&mut self, kernel: Kernel) -> Result<(), Problem> {
        let (size, group) = (self.model.activations(), &self.groups.tensor);
        if self.model.splits_sequences() {
            self.call(group, AllGather, size)?;
        }
        self.compute(kernel);
        self.call(group, if self.model.splits_sequences() { ReduceScatter } else { AllReduce }, size)
    }

    fn experts(&mut self, factor: u64, is_backward: bool) -> Result<(), Problem> {
        let [dispatch, combine] = self.model.exchanges();
        self.call(&self.groups.expert, AllToAll, if is_backward { combine } else { dispatch })?;
        self.compute(self.model.feed_forward(self.rank).repeated(factor));
        self.call(&self.groups.expert, AllToAll, combine)
    }

    fn reduce_gradients(&mut self, sizes: [u64; 2]) -> Result<(), Problem> {
        let last = self.last;
        for (group, size) in self.groups.replicas.iter().zip(sizes) {
            self.call(group, ReduceScatter, size)?;
            self.gradients.extend(std::mem::replace(&mut self.last, last));
        }
        Ok(())
    }

    fn compute(&mut self, kernel: Kernel) {
        self.kernels.add(kernel);
        self.last = Some(self.graph.add(self.rank, Task::Compute(kernel.time), self.last));
    }

    fn call(&mut self, groups: &[u32], collective: Collective, size: u64) -> Result<(), Problem> {
        let group = groups[usize::from(self.rank)];
        if size > 0 && self.graph.members(group).len() > 1 {
            self.last = Some(self.graph.add_collective(self.rank, group, (collective, size), self.last)?);
        }
        Ok(())
    }

    /// With the rank in the same place of another stage, if there is one. Each has its share of the activations.
    fn message(&mut self, stage: Option<u32>, sends: bool, tag: i64) -> Result<Option<u32>, Problem> {
        let (Some(stage), Model { tensor, data, .. }) = (stage, self.model) else { return Ok(None) };
        let peer = (u32::from(self.rank) % (tensor * data) + stage * tensor * data) as EndpointId;
        let node = self.graph.add(self.rank, Task::Delay(Picos(0)), self.last);
        let size = self.model.activations().div_ceil(if self.model.splits_sequences() { (*tensor).into() } else { 1 });
        let ends = if sends { (self.rank, peer) } else { (peer, self.rank) };
        self.graph.message((self.rank, node), ends, tag, size).map(|()| Some(node))
    }
}
