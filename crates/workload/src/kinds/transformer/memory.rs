//! The memory that the fullest accelerator of a job needs.

use flitwise_base::support::text::list;

use super::job::Job;
use super::keys::Sharding;
use super::schedule::{PassKind, Turn};
use super::shares::{Share, Shares};
use crate::job::{MemoryParts, Mode};

/// The driver, the libraries and their buffers take about this much of any accelerator.
const RUNTIME_BYTES: u64 = 2 << 30;
/// Adam keeps the weight and its two moments in FP32.
const OPTIMIZER_BYTES: f64 = 12.0;
/// With full sharding, a rank holds the part that it computes and the next one in full.
const GATHERED_PARTS: f64 = 2.0;
/// A message leaves out the parts that would be rounded to nothing.
const MIN_LISTED_BYTES: u64 = (1 << 30) / 20;

impl Job {
    pub fn memory(&self) -> MemoryParts {
        let shares = Shares::new(self);
        let of_chunks = Vec::from_iter((0..self.layout.chunks()).map(|chunk| shares.of_chunk(chunk)));
        let of_stages = (0..self.layout.stages).map(|stage| self.memory_of(stage, &shares, &of_chunks));
        of_stages.max_by_key(MemoryParts::total).unwrap_or_default()
    }

    fn memory_of(&self, stage: u32, shares: &Shares, of_chunks: &[Share]) -> MemoryParts {
        let Self { work, layout, .. } = self;
        let chunks = layout.chunks_of(stage);
        let held: Share = chunks.iter().map(|&chunk| of_chunks[chunk as usize]).sum();
        let fixed = MemoryParts { runtime: RUNTIME_BYTES, capacity: self.memory_capacity, ..MemoryParts::default() };
        if work.mode != Mode::Training {
            // Decode keeps the cache of all its sequences. Prefill hands that of each micro-batch on.
            let micro_batches = if work.mode == Mode::Decode { layout.micro_batches } else { 1 };
            let sequences = f64::from(micro_batches) * f64::from(layout.micro_batch);
            let tokens = sequences * f64::from(work.sequence / layout.context);
            return MemoryParts {
                weights: held.weight_bytes as u64,
                activations: shares.working_bytes as u64,
                kv_cache: (tokens * layout.layers_of(stage).len() as f64 * self.cache_bytes()) as u64,
                ..fixed
            };
        }

        let own = shares.own_part(held);
        let mut weights = held.dense + held.expert;
        let mut gradients = weights;
        if layout.sharding == Sharding::Full {
            let parts = chunks.iter().flat_map(|&chunk| shares.parts_of(chunk)).map(|part| shares.of_part(part));
            let largest_part = parts.map(|part| part.dense + part.expert).fold(0.0, f64::max);
            weights = weights.min(own + GATHERED_PARTS * largest_part);
            gradients = gradients.min(own + largest_part);
        }
        MemoryParts {
            weights: (weights * work.element_bytes) as u64,
            gradients: (gradients * work.gradient_bytes) as u64,
            optimizer: (own * OPTIMIZER_BYTES) as u64,
            activations: (self.peak_kept_bytes(stage, of_chunks) + shares.working_bytes) as u64,
            ..fixed
        }
    }

    /// Returns the most bytes that a stage's forward passes have kept for backward passes that are yet to end.
    fn peak_kept_bytes(&self, stage: u32, of_chunks: &[Share]) -> f64 {
        let mut kept = 0.0;
        let mut peak = 0.0_f64;
        for pass in self.turns(stage, self.micro_batches_to_fill()).into_iter().flat_map(Turn::passes) {
            let bytes = of_chunks[pass.chunk as usize].kept_bytes;
            match pass.kind {
                PassKind::Forward => kept += bytes,
                PassKind::Backward | PassKind::WeightGradients => kept -= bytes,
                PassKind::InputGradients => {}
            }
            peak = peak.max(kept);
        }
        peak
    }
}

/// Says what the parts of a job need, if that is more than an accelerator has.
pub fn shortfall(memory: &MemoryParts) -> Option<String> {
    let parts = memory.parts().into_iter().filter(|&(_, bytes)| bytes >= MIN_LISTED_BYTES);
    (memory.total() > memory.capacity).then(|| {
        format!(
            "the fullest accelerator needs {} and has {}: {}",
            gibibytes(memory.total()),
            gibibytes(memory.capacity),
            list(parts.map(|(name, bytes)| format!("{} for the {name}", gibibytes(bytes))))
        )
    })
}

pub fn gibibytes(bytes: u64) -> String {
    format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30))
}
