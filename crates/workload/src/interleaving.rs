//! The order of Megatron-LM's schedule of one forward and one backward pass in turn (Narayanan et al., 2021).
//!
//! A stage has one or more *chunks* of layers. The micro-batches go through those chunks in groups of one for each
//! stage, and the last group takes any that are left over.

/// The dimensions of a pipeline.
#[derive(Clone, Copy)]
pub struct Interleaving {
    pub stages: usize,
    /// The number of chunks of each stage.
    pub chunks: usize,
    pub micro_batches: usize,
}

/// The visit of one micro-batch to one of a stage's chunks.
#[derive(Clone, Copy)]
pub struct Visit {
    pub micro_batch: usize,
    /// The number of that stage's chunks that the micro-batch has already passed in the same direction.
    pub earlier_chunks: usize,
}

impl Interleaving {
    /// Lists a stage's visits in one direction, in their order.
    pub fn visits(self) -> Vec<Visit> {
        let full_groups = (0..self.last_group_start()).step_by(self.stages).map(|first| first..first + self.stages);
        let last_group = self.last_group_start()..self.micro_batches;
        let mut visits = Vec::new();
        for group in full_groups.chain([last_group]) {
            for earlier_chunks in 0..self.chunks {
                visits.extend(group.clone().map(|micro_batch| Visit { micro_batch, earlier_chunks }));
            }
        }
        visits
    }

    /// Returns the number of forward visits that fill the pipeline before a stage alternates with backward ones. It may
    /// be more than there are. `pairs_passes` says that a forward and a backward pass run side by side.
    pub fn warm_up(self, stage: usize, pairs_passes: bool) -> usize {
        let later_stages = self.stages - 1 - stage;
        if self.chunks == 1 && !pairs_passes {
            return later_stages;
        }
        let last_group = self.micro_batches - self.last_group_start();
        2 * later_stages + (self.chunks - 1) * last_group + usize::from(pairs_passes)
    }

    fn last_group_start(self) -> usize {
        (self.micro_batches / self.stages).saturating_sub(1) * self.stages
    }
}
