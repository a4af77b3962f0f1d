//! Finds changes to a job that would make it fit in memory.

use flitwise_base::config::{Diagnostic, Key, KeyValue, Resolver};
use flitwise_base::support::text::list;
use flitwise_cluster::keys::PODS;

use super::job::Job;
use super::keys::{
    BATCH, CACHE_PRECISION, CONTEXT_PARALLEL, DATA_PARALLEL, EXPERT_PARALLEL, MICRO_BATCH, PIPELINE_PARALLEL,
    PRECISION, RECOMPUTE, Recompute, SHARDING, Sharding, TENSOR_PARALLEL,
};
use super::memory::{gibibytes, shortfall};
use crate::accelerator::{MEMORY, Precision};
use crate::job::{MemoryParts, Mode};

/// No degree of parallelism is doubled more often than this.
const MAX_DOUBLINGS: u32 = 7;

/// Tries changes to the keys of a job that does not fit.
pub struct Remedies<'a> {
    pub job: &'a Job,
    /// The workload's keys, before the job was read from them.
    pub resolver: &'a Resolver,
    pub pods: u32,
    /// This reads a job from such keys, on so many times the pods.
    pub resolve: &'a dyn Fn(&mut Resolver, u32) -> Result<Job, Diagnostic>,
}

impl Remedies<'_> {
    /// Says what would make the job fit.
    pub fn describe(&self, memory: &MemoryParts) -> String {
        let changes = self.single_changes();
        let advice = if changes.is_empty() {
            self.larger_change().unwrap_or_else(|| "it needs a far larger system".into())
        } else {
            format!("it would fit with {}", changes.join(", or "))
        };
        format!(
            "{advice}; `flitwise search` finds the best layout that fits; to run this one anyway, set `{} = \"{}GiB\"`",
            MEMORY.name(),
            memory.total().div_ceil(1 << 30)
        )
    }

    /// Finds the fewest accelerators on which the job fits with more replicas or more stages, if training also shards
    /// and recomputes all that it can.
    fn larger_change(&self) -> Option<String> {
        let Job { layout, work, .. } = self.job;
        // The default of the tensor parallelism would follow the other keys, so it is held where it is.
        let mut lean = self.resolver.clone().with(&TENSOR_PARALLEL, layout.tensor);
        let mut settings = vec![self.setting(&TENSOR_PARALLEL, layout.tensor)];
        if work.mode == Mode::Training {
            settings.extend([self.setting(&SHARDING, Sharding::Full), self.setting(&RECOMPUTE, Recompute::Full)]);
            lean = lean.with(&SHARDING, Sharding::Full).with(&RECOMPUTE, Recompute::Full);
        }
        for factor in (0..=MAX_DOUBLINGS).map(|times| 1 << times) {
            for (key, degree) in [(&DATA_PARALLEL, layout.replicas), (&PIPELINE_PARALLEL, layout.stages)] {
                let Some(job) = self.fitting_job(lean.clone().with(key, degree * factor), factor) else { continue };
                if factor > 1 {
                    settings.extend([self.setting(key, degree * factor), self.setting(&PODS, self.pods * factor)]);
                }
                return Some(format!("it would fit on {} accelerators with {}", job.layout.ranks(), list(settings)));
            }
        }
        None
    }

    /// Lists the least change to each key that alone makes the job fit.
    fn single_changes(&self) -> Vec<String> {
        let Job { layout, work, experts, .. } = self.job;
        let doubled = |value: u32| (1..=MAX_DOUBLINGS).map(move |times| value << times);
        let halved = |value: u32| (1..=value.ilog2()).map(move |times| value >> times);
        let mut changes = vec![
            self.first_that_fits(&TENSOR_PARALLEL, doubled(layout.tensor)),
            self.first_that_fits(&PIPELINE_PARALLEL, doubled(layout.stages)),
            self.first_that_fits(&CONTEXT_PARALLEL, doubled(layout.context)),
        ];
        if let Some(experts) = experts {
            changes.push(self.first_that_fits(&EXPERT_PARALLEL, doubled(experts.load.ranks)));
        }
        if work.mode == Mode::Decode && self.resolver.is_given(&BATCH) {
            let batch = layout.batch();
            changes.push(self.first_that_fits(&BATCH, (1..=batch.ilog2()).map(|times| batch >> times)));
        } else {
            changes.push(self.first_that_fits(&MICRO_BATCH, halved(layout.micro_batch)));
        }
        if work.mode == Mode::Training {
            changes.push(self.first_that_fits(&RECOMPUTE, [Recompute::Selective, Recompute::Full]));
            changes.push(self.first_that_fits(&SHARDING, [Sharding::Optimizer, Sharding::Full]));
        } else {
            changes.push(self.first_that_fits(&CACHE_PRECISION, [Precision::Fp8]));
            changes.push(self.first_that_fits(&PRECISION, [Precision::Fp8, Precision::Fp4]));
        }
        changes.into_iter().flatten().collect()
    }

    /// Describes the first of some values of a key with which the job fits on no more accelerators.
    fn first_that_fits<T: KeyValue>(&self, key: &Key<T>, values: impl IntoIterator<Item = T>) -> Option<String> {
        values.into_iter().find_map(|value| {
            let job = self.fitting_job(self.resolver.clone().with(key, value.clone()), 1)?;
            Some(format!("{} ({})", self.setting(key, value), gibibytes(job.memory().total())))
        })
    }

    /// Returns the job of some keys on `factor` times the pods, if it is valid and fits.
    fn fitting_job(&self, mut keys: Resolver, factor: u32) -> Option<Job> {
        (self.resolve)(&mut keys, factor).ok().filter(|job| shortfall(&job.memory()).is_none())
    }

    fn setting<T: KeyValue>(&self, key: &Key<T>, value: T) -> String {
        format!("`{} = {}`", self.resolver.name(key), value.to_value())
    }
}
