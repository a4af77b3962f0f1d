//! The keys that a search chooses for a transformer, and one choice of them.

use flitwise_base::config::{Value, Values};
use flitwise_workload::{job_keys, keys};

pub const TENSOR: &str = job_keys::TENSOR_PARALLEL.name();
pub const CONTEXT: &str = job_keys::CONTEXT_PARALLEL.name();
pub const PIPELINE: &str = job_keys::PIPELINE_PARALLEL.name();
pub const DATA: &str = job_keys::DATA_PARALLEL.name();
pub const EXPERT: &str = job_keys::EXPERT_PARALLEL.name();
pub const VIRTUAL_STAGES: &str = job_keys::VIRTUAL_STAGES.name();
pub const SCHEDULE: &str = job_keys::SCHEDULE.name();
pub const SHARDING: &str = job_keys::SHARDING.name();
pub const RECOMPUTE: &str = job_keys::RECOMPUTE.name();
pub const PLACEMENT: &str = keys::PLACEMENT.name();
pub const MICRO_BATCH: &str = job_keys::MICRO_BATCH.name();
pub const BATCH: &str = job_keys::BATCH.name();
/// The number of each pod's accelerators that a layout uses.
pub const POD_SHARE: &str = flitwise_base::topology::keys::ACCELERATORS.name();

/// The keys that say which ranks work together. Their values are a layout's *shape*.
const SHAPE_KEYS: [&str; 6] = [POD_SHARE, TENSOR, CONTEXT, PIPELINE, DATA, EXPERT];

/// The other keys that a search chooses.
const OPTION_KEYS: [&str; 6] = [VIRTUAL_STAGES, SCHEDULE, SHARDING, RECOMPUTE, PLACEMENT, MICRO_BATCH];

/// Says whether a key says how a job is done, and not which job it is.
pub fn is_layout_key(name: &str) -> bool {
    name == PLACEMENT || job_keys::LAYOUT.keys.iter().any(|key| key.name() == name)
}

/// Values for some of the keys above. A key that it lacks keeps the user's value, or its default.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Layout(pub Values);

impl Layout {
    #[must_use]
    pub fn with(&self, key: &'static str, value: impl Into<Value>) -> Self {
        let mut values = self.0.clone();
        values.insert(key, value.into());
        Self(values)
    }

    /// Returns the value of a key that counts something, or 1 if the layout lacks the key.
    pub fn count(&self, key: &str) -> u64 {
        self.0.get(key).and_then(Value::as_u64).unwrap_or(1)
    }

    /// Counts what a layout has beyond plain data parallelism: first the ways in which it divides a replica, and then
    /// its other techniques.
    pub fn complexity(&self) -> (usize, usize) {
        let divisions = [TENSOR, CONTEXT, PIPELINE].into_iter().filter(|key| self.count(key) > 1).count();
        let is_not = |key: &str, plain: &str| self.0.get(key).is_some_and(|value| value != plain);
        let techniques = [
            self.count(VIRTUAL_STAGES) > 1,
            is_not(SCHEDULE, "1f1b"),
            is_not(SHARDING, "optimizer"),
            is_not(RECOMPUTE, "none"),
            self.0.contains_key(PLACEMENT),
        ];
        (divisions, techniques.into_iter().filter(|&is_used| is_used).count())
    }

    pub fn has_shape_of(&self, other: &Self) -> bool {
        SHAPE_KEYS.iter().all(|key| self.0.get(key) == other.0.get(key))
    }

    /// Says whether two layouts use the same part of each pod, and agree in whether they shard the weights. Otherwise
    /// their traffic differs so much that the error of one's estimate says nothing of the other's.
    pub fn has_family_of(&self, other: &Self) -> bool {
        let shards_weights = |layout: &Self| layout.0.get(SHARDING).is_some_and(|sharding| sharding == "full");
        self.count(POD_SHARE) == other.count(POD_SHARE) && shards_weights(self) == shards_weights(other)
    }

    /// Counts the keys in which two layouts differ, apart from the `ignored` ones.
    pub fn differences(&self, other: &Self, ignored: &[&str]) -> usize {
        let keys = SHAPE_KEYS.iter().chain(&OPTION_KEYS).filter(|key| !ignored.contains(key));
        keys.filter(|&key| self.0.get(key) != other.0.get(key)).count()
    }
}
