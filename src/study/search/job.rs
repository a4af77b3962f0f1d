//! What a search needs to know of a transformer's job, and the batch that it chooses if the user gives none.

use flitwise_base::config::{Diagnostic, KeyValue, Resolver, Value, Values};
use flitwise_workload::job_keys::{self, MODE, OVERLAP, SEQUENCE};
use flitwise_workload::keys::EXPERTS;
use flitwise_workload::{HEADS, LAYERS, Mode};

use super::layout::{BATCH, CONTEXT, DATA, EXPERT, Layout, MICRO_BATCH, PIPELINE, SCHEDULE, TENSOR, VIRTUAL_STAGES};
use super::numbers::greatest_common_divisor;
use crate::scenario::{Error, FabricScenario};
use crate::study::experiment::{Assessor, Sources};

/// The tokens of a step of training for each accelerator, and the limits of their total. Published runs of large models
/// have batches of 4 to 16 million tokens.
const TRAINING_TOKENS_PER_ACCELERATOR: u64 = 8192;
const MIN_TRAINING_TOKENS: u64 = 4 << 20;
const MAX_TRAINING_TOKENS: u64 = 16 << 20;
/// The tokens of a step of prefill for each accelerator, as DeepSeek and SGLang run it.
const PREFILL_TOKENS_PER_ACCELERATOR: u64 = 16_384;
/// The most batches among which the default is chosen.
const MAX_BATCHES: usize = 1 << 16;

/// A transformer's job, apart from its layout.
#[derive(Clone, Debug)]
pub struct Job {
    pub mode: Mode,
    pub layers: u64,
    pub heads: u64,
    pub experts: u64,
    pub sequence: u64,
    /// The values that the user has given to keys.
    given: Values,
}

impl Job {
    /// Reads the job of a scenario. It returns `None` unless the scenario's only workload is a transformer.
    pub fn of(scenario: &FabricScenario, sources: &Sources) -> Result<Option<Self>, Error> {
        if !sources.is_one_transformer() {
            return Ok(None);
        }
        check_counts(&mut scenario.resolver()).map_err(|error| scenario.locate(error))?;
        // One rank with one sequence is a valid layout of any valid model, whether or not it fits.
        let counts = [TENSOR, CONTEXT, PIPELINE, DATA, EXPERT, VIRTUAL_STAGES, MICRO_BATCH, BATCH];
        let one_rank = Layout(counts.map(|key| (key, 1.into())).into()).with(SCHEDULE, "1f1b");
        let one_rank = one_rank.with(OVERLAP.name(), Value::Array(Vec::new()));
        let assessment = Assessor::new(scenario, sources)?.assess(&one_rank.0);
        let read = Layout(assessment.map_err(|error| scenario.locate(error))?.values);
        let mode = read.0.get(MODE.name()).and_then(Mode::from_value).unwrap_or(Mode::Training);
        Ok(Some(Self {
            mode,
            layers: read.count(LAYERS.name()),
            heads: read.count(HEADS.name()),
            experts: read.count(EXPERTS.name()),
            sequence: read.count(SEQUENCE.name()),
            given: scenario.resolver().given_values().clone(),
        }))
    }

    pub fn is_given(&self, key: &str) -> bool {
        self.given.contains_key(key)
    }

    pub fn is_given_as(&self, key: &str, value: &Value) -> bool {
        self.given.get(key) == Some(value)
    }

    pub fn has_given_replicas(&self) -> bool {
        self.is_given(DATA)
    }

    pub fn given_count(&self, key: &str) -> Option<u64> {
        self.given.get(key)?.as_u64()
    }

    /// Returns the user's value of a key that counts something, or else all of `free`.
    pub fn counts(&self, key: &str, free: impl IntoIterator<Item = u64>) -> Vec<u64> {
        self.given_count(key).map_or_else(|| free.into_iter().collect(), |given| vec![given])
    }

    /// Returns a layout for each of the `free` values of a key, or only for the user's value if there is one.
    pub fn vary<T: Into<Value>>(
        &self,
        layout: &Layout,
        key: &'static str,
        free: impl IntoIterator<Item = T>,
    ) -> Vec<Layout> {
        match self.given.get(key) {
            Some(given) => vec![layout.with(key, given.clone())],
            None => free.into_iter().map(|value| layout.with(key, value)).collect(),
        }
    }

    /// Chooses the sequences of a step of training or prefill, for systems with these numbers of accelerators. Among
    /// the batches of about the usual size, it takes the one that their accelerators can share in the most ways.
    pub fn default_batch(&self, systems: &[u32]) -> u64 {
        let largest = u64::from(systems.iter().copied().max().unwrap_or(1));
        let tokens = match self.mode {
            Mode::Training => {
                (largest * TRAINING_TOKENS_PER_ACCELERATOR).clamp(MIN_TRAINING_TOKENS, MAX_TRAINING_TOKENS)
            }
            Mode::Prefill | Mode::Decode => largest * PREFILL_TOKENS_PER_ACCELERATOR,
        };
        let micro_batch = self.given_count(MICRO_BATCH).unwrap_or(1).max(1);
        let replicas = self.given_count(DATA).unwrap_or(1).max(1);
        let usual = tokens as f64 / self.sequence as f64 / micro_batch as f64;
        // This range of numbers of micro-batches always holds a power of two.
        let first = replicas.max((0.7 * usual) as u64).next_multiple_of(replicas);
        let last = first.max((1.42 * usual) as u64);
        let ways_to_share = |&micro_batches: &u64| {
            let shared = systems.iter().map(|&size| greatest_common_divisor(micro_batches, size.into()) as f64);
            (shared.product::<f64>() as u128, micro_batches.trailing_zeros())
        };
        let choices = (first..=last).step_by(replicas as usize).take(MAX_BATCHES);
        choices.max_by_key(ways_to_share).unwrap_or(first).saturating_mul(micro_batch)
    }
}

/// Refuses a count that is out of its range, before the search divides by it or lists its divisors.
fn check_counts(resolver: &mut Resolver) -> Result<(), Diagnostic> {
    resolver.get_optional(&job_keys::BATCH)?;
    for key in [
        &job_keys::MICRO_BATCH,
        &job_keys::TENSOR_PARALLEL,
        &job_keys::CONTEXT_PARALLEL,
        &job_keys::PIPELINE_PARALLEL,
        &job_keys::VIRTUAL_STAGES,
        &job_keys::DATA_PARALLEL,
        &job_keys::EXPERT_PARALLEL,
    ] {
        resolver.get_optional(key)?;
    }
    Ok(())
}
