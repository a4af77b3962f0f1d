//! Which ranks take part in each collective of a SimAI workload.

use flitwise_base::config::{Diagnostic, KeyNames};
use flitwise_base::support::text::counted;
use flitwise_base::topology::keys::ACCELERATORS;

use super::iteration::{Header, Iteration, Parallelism, Scope};
use super::order::Direction;
use crate::keys::{DIMENSIONS, Dimension, PATH};

/// A division of all the ranks into groups of `size`, whose members are `stride` apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Communicator {
    /// Groups of different scopes are separate communicators, even if they have the same members.
    scope: Scope,
    stride: u32,
    pub size: u32,
}

impl Communicator {
    /// Returns a value that two ranks share if they are in one group.
    pub fn group_of(self, rank: u32) -> (u32, u32) {
        (rank / (self.stride * self.size), rank % self.stride)
    }
}

/// Returns the number of ranks of a network with these dimensions.
pub fn product(dimensions: &[u32]) -> u32 {
    dimensions.iter().fold(1, |ranks, &size| ranks.saturating_mul(size))
}

impl Parallelism {
    /// Returns whether the network's first dimension decides the groups.
    pub(super) fn follows_dimensions(self) -> bool {
        matches!(self, Self::DataModel | Self::ModelData)
    }

    fn is_transformer(self) -> bool {
        matches!(self, Self::Transformer | Self::TransformerWithRecomputation)
    }
}

/// A workload's parallel sizes on a given number of ranks.
pub struct RankLayout<'a> {
    iteration: &'a Iteration,
    header: &'a Header,
    ranks: u32,
    /// The number of ranks in one pipeline stage.
    stage: u32,
    tensor: u32,
    expert: u32,
}

impl<'a> RankLayout<'a> {
    pub fn new(iteration: &'a Iteration, ranks: u32) -> Result<Self, Diagnostic> {
        let header = &iteration.header;
        let tensor = header.tensor.unwrap_or(1);
        let expert = header.expert.unwrap_or(1);
        let layout = Self { iteration, header, ranks, stage: ranks / header.stages, tensor, expert };
        layout.check_divides("tp x pp", tensor.saturating_mul(header.stages))?;
        if let Some(dimensions) = &iteration.dimensions
            && (dimensions.is_empty() || product(dimensions) != layout.stage)
        {
            let cause = format!("{dimensions:?} is not the shape of the {} ranks of {}", layout.stage, iteration.name);
            let remedy = format!("list sizes whose product is {}, as ASTRA-sim's `npus_count` does", layout.stage);
            return Err(DIMENSIONS.error(cause, remedy));
        }
        Ok(layout)
    }

    /// Returns the number of ranks along each parallel dimension.
    pub fn sizes(&self) -> [(Dimension, u32); 3] {
        let replicas = self.stage / self.tensor;
        [(Dimension::Tensor, self.tensor), (Dimension::Data, replicas), (Dimension::Pipeline, self.header.stages)]
    }

    pub fn stage_of(&self, role: u32) -> usize {
        (role / self.stage) as usize
    }

    /// Returns the role that has the same place in the next stage in a direction. The last stage leads to the first.
    pub fn neighbour(&self, role: u32, direction: Direction) -> u32 {
        match direction {
            Direction::Forward => (role + self.stage) % self.ranks,
            Direction::Backward => (role + self.ranks - self.stage) % self.ranks,
        }
    }

    /// Returns whether the ranks of several stages take part in one collective, as an inference workload's may.
    pub fn has_experts_across_stages(&self) -> bool {
        self.iteration.has_experts() && !self.stage.is_multiple_of(self.expert)
    }

    fn check_divides(&self, what: &str, size: u32) -> Result<(), Diagnostic> {
        if self.ranks.is_multiple_of(size) {
            return Ok(());
        }
        let cause = format!("{} has {what} = {size}, and {} ranks", self.iteration.name, self.ranks);
        let remedy = format!("use a multiple of {size} ranks");
        Err(if self.header.ranks.is_some() { PATH.error(cause, remedy) } else { ACCELERATORS.error(cause, remedy) })
    }

    /// Returns the groups of a collective in a row that has this parallelism.
    pub fn communicator(&self, parallelism: Parallelism, scope: Scope) -> Result<Communicator, Diagnostic> {
        let groups = |stride: u32, size: u32| Communicator { scope, stride, size };
        if scope.is_expert() {
            let stride = self.expert_stride()?;
            let span = stride.saturating_mul(self.expert);
            return Ok(match scope {
                Scope::Expert => groups(stride, self.expert),
                _ if self.stage.is_multiple_of(span) => groups(span, self.stage / span),
                // An expert group that spans the stages has no replica.
                _ => groups(1, 1),
            });
        }

        // A stage is divided into runs of neighbouring ranks. One scope communicates within a run, and the other
        // across the runs.
        let first_dimension = self.iteration.dimensions.as_ref().map(|dimensions| dimensions[0]);
        let (run, scope_within_run) = match parallelism {
            // The embedding table of a DLRM is spread over all ranks, and its MLPs are data-parallel.
            Parallelism::Dlrm | Parallelism::DlrmEnhanced => (self.stage, scope),
            Parallelism::Micro | Parallelism::Data | Parallelism::Customized => (self.stage, Scope::Data),
            Parallelism::Model | Parallelism::Inference => (self.header.tensor.unwrap_or(self.stage), Scope::Model),
            Parallelism::Transformer | Parallelism::TransformerWithRecomputation => match self.header.tensor {
                Some(tensor) => (tensor, Scope::Model),
                None => (self.stage, scope),
            },
            Parallelism::DataModel => (first_dimension.or(self.header.tensor).unwrap_or(self.stage), Scope::Model),
            Parallelism::ModelData => (first_dimension.unwrap_or(self.stage / self.tensor), Scope::Data),
        };
        Ok(if scope == scope_within_run { groups(1, run) } else { groups(run, self.stage / run) })
    }

    /// Returns whether `ep` is too large to divide the data-parallel ranks, as it does in training.
    fn has_wide_expert_groups(&self) -> bool {
        self.header.ranks.is_some() && !self.stage.is_multiple_of(self.tensor.saturating_mul(self.expert))
    }

    /// Returns how far apart the members of an expert group are. In training they hold the same tensor-parallel shard,
    /// and in inference `ep` counts every rank.
    fn expert_stride(&self) -> Result<u32, Diagnostic> {
        if self.header.is_inference {
            self.check_divides("ep", self.expert)?;
            return Ok(1);
        }
        if self.has_wide_expert_groups() && self.stage.is_multiple_of(self.expert) {
            return Ok(1);
        }
        self.check_divides("tp x pp x ep", self.tensor * self.header.stages * self.expert)?;
        Ok(self.tensor)
    }

    /// Describes what the file leaves open about its groups. `lone_scopes` has the scope of each collective whose
    /// groups have one rank.
    pub fn guesses(&self, lone_scopes: &[Scope], key_names: &KeyNames) -> Vec<String> {
        let Self { iteration, header, ranks, .. } = *self;
        let uses = |test: fn(Parallelism) -> bool| iteration.rows.iter().any(|row| test(row.parallelism));
        let has_experts = iteration.has_experts();
        let mut notes = Vec::new();
        if header.ranks.is_none() && (header.tensor.is_some() || has_experts) {
            notes.push(format!("the header has no `all_gpus`, so the workload runs on all {ranks} accelerators"));
        }
        if header.tensor.is_none() && uses(Parallelism::is_transformer) {
            notes.push("the header has no `model_parallel_NPU_group`, so every collective spans all ranks".into());
        }
        if has_experts && !header.is_inference && self.has_wide_expert_groups() {
            notes.push(format!(
                "`ep: {}` does not divide the {} data-parallel ranks, so each expert group is {0} neighbouring ranks, \
                 as in an inference workload",
                self.expert,
                self.stage / self.tensor
            ));
        }
        // AICB writes data-parallel collectives even for a job with one replica, and they are meant to move nothing.
        let is_meant = header.ranks.is_some() && !lone_scopes.contains(&Scope::Model);
        let lacks_shape =
            uses(Parallelism::follows_dimensions) && iteration.dimensions.is_none() && header.tensor.is_none();
        if !lone_scopes.is_empty() && (lacks_shape || !is_meant) {
            let collectives = counted(lone_scopes.len(), "collective");
            let mut note = format!("on {ranks} ranks it has {collectives} in groups of one, which move nothing");
            if lacks_shape {
                let key = key_names.of(&DIMENSIONS);
                note += &format!("; the pod is taken as one dimension, so give the network's shape in `{key}`");
            }
            notes.push(note);
        }
        notes
    }
}
