//! How a transformer is divided among its ranks.
//!
//! A rank's *role* counts through the tensor-parallel group first, then through the context-parallel group, the
//! data-parallel replicas and the stages of the pipeline. A [`Placement`] says which rank has which role. The layers are
//! cut into *chunks*, which are numbered in the order of the layers.

use std::ops::Range;

use flitwise_base::config::{Choice, Diagnostic, Key, Resolver};

use super::architecture::{Architecture, Attention};
use super::keys::{
    BATCH, CONTEXT_PARALLEL, DATA_PARALLEL, MAX_MICRO_BATCH, MICRO_BATCH, PIPELINE_PARALLEL, RECOMPUTE, Recompute,
    SCHEDULE, SHARDING, Schedule, Sharding, TENSOR_PARALLEL, VIRTUAL_STAGES,
};
use crate::graph::{MAX_NODES, Placement};
use crate::job::Mode;
use crate::keys::Dimension;
use crate::platform::WorkloadNodes;

const MAX_DEFAULT_TENSOR_PARALLEL: u32 = 8;
/// The most nodes that one layer usually adds to a rank's graph for one micro-batch, over both passes.
const NODES_PER_LAYER: u64 = 24;

#[derive(Clone)]
pub struct Layout {
    pub tensor: u32,
    pub context: u32,
    pub stages: u32,
    pub virtual_stages: u32,
    pub replicas: u32,
    /// The number of sequences in a micro-batch.
    pub micro_batch: u32,
    /// The number of micro-batches of each replica.
    pub micro_batches: u32,
    pub schedule: Schedule,
    pub sharding: Sharding,
    pub recompute: Recompute,
    pub placement: Placement,
    layers: u32,
}

impl Layout {
    pub fn resolve(
        resolver: &mut Resolver,
        architecture: &Architecture,
        mode: Mode,
        sequence: u32,
        nodes: WorkloadNodes,
    ) -> Result<Self, Diagnostic> {
        let is_training = mode == Mode::Training;
        let layers = architecture.layers;
        let stages = resolver.get_within(&PIPELINE_PARALLEL, 1, 1..=layers)?;
        let context = match mode {
            Mode::Decode => read_only_one(resolver, &CONTEXT_PARALLEL, "`decode` does not divide a sequence")?,
            Mode::Training | Mode::Prefill => resolver.get(&CONTEXT_PARALLEL)?,
        };
        check_divides(&CONTEXT_PARALLEL, context, sequence, "tokens of a sequence")?;

        let given_replicas = resolver.peek(&DATA_PARALLEL).unwrap_or(1).max(1);
        let room = (nodes.ranks() / stages / context / given_replicas).min(nodes.accelerators.into());
        let tensor = resolver.get_or(&TENSOR_PARALLEL, default_tensor_parallel(architecture, room))?;
        check_divides(&TENSOR_PARALLEL, tensor, architecture.heads, "heads")?;
        let replica_ranks = (tensor * stages).saturating_mul(context);
        let replicas = resolver.get_or(&DATA_PARALLEL, (nodes.ranks() / replica_ranks).max(1))?;
        nodes.check_ranks("the transformer", replica_ranks.saturating_mul(replicas), resolver)?;

        let virtual_stages = match mode {
            Mode::Training if stages > 1 => resolver.get_within(&VIRTUAL_STAGES, 1, 1..=(layers + 2) / stages)?,
            Mode::Training => read_only_one(resolver, &VIRTUAL_STAGES, "only a pipeline of several stages has chunks")?,
            _ => read_only_one(resolver, &VIRTUAL_STAGES, "only `training` interleaves its stages")?,
        };
        let sizes = [(Dimension::Tensor, tensor), (Dimension::Data, context * replicas), (Dimension::Pipeline, stages)];
        let mut layout = Self {
            tensor,
            context,
            stages,
            virtual_stages,
            replicas,
            micro_batch: 1,
            micro_batches: 1,
            schedule: resolver.get_if(is_training, &SCHEDULE)?.unwrap_or(Schedule::OneForwardOneBackward),
            sharding: resolver.get_if(is_training, &SHARDING)?.unwrap_or(Sharding::None),
            recompute: resolver.get_if(is_training, &RECOMPUTE)?.unwrap_or(Recompute::None),
            placement: Placement::resolve(resolver, sizes)?,
            layers,
        };
        layout.resolve_batch(resolver, mode)?;
        layout.check_schedule(resolver)?;
        Ok(layout)
    }

    fn resolve_batch(&mut self, resolver: &mut Resolver, mode: Mode) -> Result<(), Diagnostic> {
        let replicas = u64::from(self.replicas);
        let stages = u64::from(self.stages);
        let default_micro_batch = match resolver.peek(&BATCH) {
            Some(batch) if mode == Mode::Decode && batch.is_multiple_of(replicas) => {
                let of_replica = (batch / replicas).max(1);
                let micro_batches = (1..=stages).rfind(|&count| of_replica.is_multiple_of(count)).unwrap_or(1);
                (of_replica / micro_batches).min(MAX_MICRO_BATCH.into()) as u32
            }
            _ => 1,
        };
        self.micro_batch = resolver.get_or(&MICRO_BATCH, default_micro_batch)?;

        // A round is one micro-batch on every replica.
        let round_sequences = replicas * u64::from(self.micro_batch);
        let default_rounds = if self.schedule == Schedule::DualPipe { 2 * stages } else { stages };
        let batch = resolver.get_or(&BATCH, round_sequences * default_rounds)?;
        if !batch.is_multiple_of(round_sequences) {
            let cause = format!(
                "{batch} sequences are not whole micro-batches of {} for {replicas} data-parallel replicas",
                self.micro_batch
            );
            let remedy = format!(
                "choose a multiple of {round_sequences}, such as {}, or let `flitwise search` find a layout for this batch",
                batch.next_multiple_of(round_sequences)
            );
            return Err(BATCH.error(cause, remedy));
        }
        let micro_batches = batch / round_sequences;
        if NODES_PER_LAYER * micro_batches * u64::from(self.layers) > MAX_NODES {
            let cause = format!("{micro_batches} micro-batches make more than {MAX_NODES} nodes");
            let remedy = format!("choose fewer sequences, or a larger `{}`", resolver.name(&MICRO_BATCH));
            return Err(BATCH.error(cause, remedy));
        }
        self.micro_batches = micro_batches as u32;
        Ok(())
    }

    fn check_schedule(&self, resolver: &Resolver) -> Result<(), Diagnostic> {
        let Self { stages, micro_batches, schedule, .. } = *self;
        if schedule != Schedule::OneForwardOneBackward && self.virtual_stages > 1 {
            let cause = format!("`{}` does not interleave its stages", schedule.name());
            let remedy = format!("choose \"1f1b\", or remove `{}`", resolver.name(&VIRTUAL_STAGES));
            return Err(SCHEDULE.error(cause, remedy));
        }
        if schedule == Schedule::DualPipe && !stages.is_multiple_of(2) {
            let cause = format!("`dualpipe` pairs each stage with its mirror image, and {stages} is an odd number");
            return Err(SCHEDULE.error(cause, format!("make `{}` even", resolver.name(&PIPELINE_PARALLEL))));
        }
        if schedule == Schedule::DualPipe && (!micro_batches.is_multiple_of(2) || micro_batches < 2 * stages) {
            let cause = format!(
                "`dualpipe` needs an even number of at least {} micro-batches, and a replica has {micro_batches}",
                2 * stages
            );
            return Err(SCHEDULE.error(cause, format!("raise `{}`, or choose \"1f1b\"", resolver.name(&BATCH))));
        }
        Ok(())
    }

    /// Returns the number of ranks in one stage of the pipeline.
    pub fn stage_ranks(&self) -> u32 {
        self.tensor * self.context * self.replicas
    }

    pub fn ranks(&self) -> u32 {
        self.stage_ranks() * self.stages
    }

    /// Returns the number of sequences in the whole step.
    pub fn batch(&self) -> u64 {
        u64::from(self.replicas) * u64::from(self.micro_batch) * u64::from(self.micro_batches)
    }

    pub fn chunks(&self) -> u32 {
        self.stages * self.virtual_stages
    }

    /// Returns the number of stages that hold each chunk.
    pub fn chunk_copies(&self) -> u32 {
        if self.schedule == Schedule::DualPipe { 2 } else { 1 }
    }

    /// Returns the stage that is as far from the last as this one is from the first.
    pub fn mirror(&self, stage: u32) -> u32 {
        self.stages - 1 - stage
    }

    /// Lists the chunks that a stage holds.
    pub fn chunks_of(&self, stage: u32) -> Vec<u32> {
        match self.schedule {
            Schedule::DualPipe => vec![stage.min(self.mirror(stage)), stage.max(self.mirror(stage))],
            _ => (stage..self.chunks()).step_by(self.stages as usize).collect(),
        }
    }

    /// Returns the layers of a chunk. Layers that are left over go to the middle chunks, and then to the first, since
    /// that also has the embedding and the last has the output.
    pub fn layers_of(&self, chunk: u32) -> Range<u32> {
        let each = self.layers / self.chunks();
        let left_over = self.layers % self.chunks();
        let first_with_more = u32::from(left_over + 1 < self.chunks());
        let first_layer = |chunk: u32| chunk * each + chunk.saturating_sub(first_with_more).min(left_over);
        first_layer(chunk)..first_layer(chunk + 1)
    }

    /// Describes the layout. `experts` is the part about the experts, if there are any.
    pub fn describe(&self, mode: Mode, experts: Option<String>) -> String {
        let mut parts = vec![format!("tensor {}", self.tensor)];
        if self.context > 1 {
            parts.push(format!("context {}", self.context));
        }
        parts.push(match (self.schedule, self.virtual_stages) {
            (Schedule::OneForwardOneBackward, 1) => format!("pipeline {}", self.stages),
            (Schedule::OneForwardOneBackward, chunks) => format!("pipeline {} with {chunks} chunks each", self.stages),
            (schedule, _) => format!("pipeline {} as {}", self.stages, schedule.name()),
        });
        parts.push(match (mode, self.sharding) {
            (Mode::Training, Sharding::None) => format!("data {} unsharded", self.replicas),
            (Mode::Training, Sharding::Full) => format!("data {} fully sharded", self.replicas),
            _ => format!("data {}", self.replicas),
        });
        parts.extend(experts);
        if self.recompute != Recompute::None {
            parts.push(format!("{} recomputation", self.recompute.name()));
        }
        parts.join(", ")
    }
}

/// `room` is the most ranks that the group can have. The cache of latent attention cannot be split among them.
fn default_tensor_parallel(architecture: &Architecture, room: u32) -> u32 {
    match architecture.attention {
        Attention::Latent { .. } => 1,
        Attention::Grouped { .. } => {
            1 << room.clamp(1, MAX_DEFAULT_TENSOR_PARALLEL).ilog2().min(architecture.heads.trailing_zeros())
        }
    }
}

/// Reads a degree of parallelism that must be 1, for the `reason` given.
fn read_only_one(resolver: &mut Resolver, key: &Key<u32>, reason: &str) -> Result<u32, Diagnostic> {
    match resolver.get_optional(key)? {
        None | Some(1) => Ok(1),
        Some(_) => Err(key.error(reason, "remove it, or choose 1")),
    }
}

/// Checks that the `value` of `key` divides a `total` of things, whose plural name is `things`.
pub fn check_divides(key: &Key<u32>, value: u32, total: u32, things: &str) -> Result<(), Diagnostic> {
    if !total.is_multiple_of(value) {
        return Err(key.error(format!("{value} does not divide the {total} {things}"), "choose a number that does"));
    }
    Ok(())
}
