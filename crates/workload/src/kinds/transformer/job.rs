//! A transformer with all its keys read: its model, its work, its layout and its accelerator.

use flitwise_base::config::{Diagnostic, Resolver};

use super::architecture::{Architecture, Attention};
use super::call_estimate::CallEstimate;
use super::expert_load::KnownImbalances;
use super::experts::ExpertLayout;
use super::kernels::Kernels;
use super::keys::{OVERLAP, Overlap, Schedule, Serving};
use super::layout::Layout;
use super::schedule::{self, Turn};
use super::work::{Tokens, Work};
use crate::accelerator::Precision;
use crate::job::Mode;
use crate::platform::{Platform, WorkloadNodes};

/// DeepSeek gives 20 of an H800's 132 multiprocessors to exchanges that overlap with compute. Those of decode need none.
const SHARE_OF_CORES_FOR_EXCHANGES: f64 = 20.0 / 132.0;

pub struct Job {
    pub architecture: Architecture,
    pub work: Work,
    pub layout: Layout,
    pub experts: Option<ExpertLayout>,
    pub kernels: Kernels,
    pub call_estimate: CallEstimate,
    pub memory_capacity: u64,
    /// The share of a tensor-parallel call that can hide behind a product.
    pub overlap_efficiency: f64,
    overlap: Vec<Overlap>,
}

impl Job {
    /// Reads the keys. `element_bytes` is the size of an activation.
    pub fn resolve(
        resolver: &mut Resolver,
        architecture: &Architecture,
        element_bytes: f64,
        nodes: WorkloadNodes,
        platform: &Platform,
        imbalances: &KnownImbalances,
    ) -> Result<Self, Diagnostic> {
        // The kernels of latent attention read an FP8 cache only on the accelerators that also have FP4.
        let is_latent = matches!(architecture.attention, Attention::Latent { .. });
        let needs_wide_cache = is_latent && platform.accelerator.products(Precision::Fp4).is_none();
        let narrowest_cache = if needs_wide_cache { Precision::Bf16 } else { Precision::Fp8 };
        let work = Work::resolve(resolver, element_bytes, narrowest_cache)?;
        let layout = Layout::resolve(resolver, architecture, work.mode, work.sequence, nodes)?;
        let resolve_experts = |dimensions| {
            ExpertLayout::resolve(resolver, dimensions, architecture.hidden, &work, &layout, platform, imbalances)
        };
        let experts = architecture.experts.map(resolve_experts).transpose()?;
        let kernels = Kernels::resolve(resolver, platform.accelerator, &work)?;
        let mut job = Self {
            architecture: architecture.clone(),
            work,
            layout,
            experts,
            overlap_efficiency: if kernels.is_plain_roofline() { 1.0 } else { platform.accelerator.overlap_efficiency },
            kernels,
            call_estimate: CallEstimate::new(platform),
            memory_capacity: platform.accelerator.memory.0,
            overlap: Vec::new(),
        };
        job.resolve_overlap(resolver)?;
        Ok(job)
    }

    fn resolve_overlap(&mut self, resolver: &mut Resolver) -> Result<(), Diagnostic> {
        let obstacle = self.obstacle_to_overlapped_exchanges();
        if let Some(given) = resolver.get_optional(&OVERLAP)? {
            self.overlap = given;
            return match obstacle.filter(|_| self.overlaps(Overlap::Expert)) {
                Some(cause) => Err(OVERLAP.error(cause, "take \"expert\" out of the list")),
                None => Ok(()),
            };
        }
        self.overlap = match self.work.mode {
            Mode::Training => vec![Overlap::Tensor, Overlap::Context, Overlap::Data],
            Mode::Prefill | Mode::Decode => vec![Overlap::Context],
        };
        if obstacle.is_none() {
            let time_without = self.estimate();
            self.overlap.push(Overlap::Expert);
            let memory = self.memory();
            let needs_more_memory = self.work.mode == Mode::Training && self.layout.schedule != Schedule::DualPipe;
            if self.estimate() >= time_without || needs_more_memory && memory.total() > memory.capacity {
                self.overlap.pop();
            }
        }
        resolver.record(&OVERLAP, self.overlap.clone());
        Ok(())
    }

    /// Says why two micro-batches cannot hide each other's exchanges.
    fn obstacle_to_overlapped_exchanges(&self) -> Option<&'static str> {
        if self.experts.as_ref().is_none_or(|experts| experts.exchange.is_none()) {
            Some("this job sends no tokens to experts, so it has no such exchange to overlap")
        } else if self.layout.schedule == Schedule::ZeroBubble {
            Some("`zero-bubble` runs no two passes side by side")
        } else if self.micro_batch().count() < 2.0 {
            Some("a micro-batch of one token has no two halves")
        } else {
            None
        }
    }

    pub fn overlaps(&self, overlap: Overlap) -> bool {
        self.overlap.contains(&overlap)
    }

    /// Says whether each micro-batch runs as two halves side by side.
    pub fn splits_micro_batches(&self) -> bool {
        self.work.mode != Mode::Training && self.overlaps(Overlap::Expert)
    }

    /// Returns how many times as long compute takes while exchanges run beside it.
    pub fn slowdown_beside_exchanges(&self) -> f64 {
        let is_free = self.work.mode == Mode::Decode || self.kernels.is_plain_roofline();
        if is_free { 1.0 } else { 1.0 / (1.0 - SHARE_OF_CORES_FOR_EXCHANGES) }
    }

    pub fn has_experts_in(&self, layer: u32) -> bool {
        self.architecture.experts.is_some_and(|experts| layer >= experts.dense_layers)
    }

    /// Returns whether each rank of a tensor-parallel group keeps only its share of the tokens between blocks.
    pub fn is_sequence_parallel(&self) -> bool {
        self.work.mode != Mode::Decode || self.experts.as_ref().is_some_and(|experts| experts.exchange.is_some())
    }

    /// Returns the tokens of a micro-batch that one tensor-parallel group has.
    pub fn micro_batch(&self) -> Tokens {
        Tokens {
            sequences: self.layout.micro_batch.into(),
            queries: (self.work.new_tokens() / self.layout.context).into(),
            keys: self.work.sequence.into(),
            reads_cache: self.work.mode == Mode::Decode,
        }
    }

    /// Returns the prompts that a colocated prefill takes in at once, and the share of the steps in which it does so.
    pub fn colocated_prefill(&self, decoded: Tokens) -> Option<(Tokens, f64)> {
        let requests = self.work.requests.filter(|requests| requests.serving == Serving::Colocated)?;
        let arrivals = decoded.sequences / requests.output;
        let sequences = arrivals.max(1.0);
        let prompts = Tokens { sequences, queries: requests.prompt, keys: requests.prompt, reads_cache: false };
        Some((prompts, arrivals / sequences))
    }

    /// Returns the tokens that the calls of a pass carry on average, which include those of a colocated prefill.
    pub fn carried_tokens(&self, tokens: Tokens) -> f64 {
        tokens.count() + self.colocated_prefill(tokens).map_or(0.0, |(prompts, share)| share * prompts.count())
    }

    /// Returns the elements of keys and values that one rank has for a token in a layer. A head is never split.
    pub fn cache_elements(&self) -> f64 {
        match self.architecture.attention {
            Attention::Grouped { kv_heads, head_width } => {
                2.0 * f64::from(kv_heads.div_ceil(self.layout.tensor)) * f64::from(head_width)
            }
            Attention::Latent { .. } => self.architecture.cache_elements() as f64,
        }
    }

    /// Returns the bytes of those elements in the KV cache.
    pub fn cache_bytes(&self) -> f64 {
        self.cache_elements() * self.work.bytes_of(self.work.cache_precision)
    }

    /// Returns the bytes that a rank transfers of those. Where several ranks have the same keys and values, each needs
    /// them for decode, but prefill sends them only once.
    pub fn transferred_cache_bytes(&self) -> f64 {
        let own_share = self.architecture.cache_elements() as f64 / f64::from(self.layout.tensor);
        let elements = if self.work.mode == Mode::Prefill { own_share } else { self.cache_elements() };
        elements * self.work.bytes_of(self.work.cache_precision)
    }

    /// Lists a stage's turns, if each replica has so many micro-batches.
    pub fn turns(&self, stage: u32, micro_batches: u32) -> Vec<Turn> {
        match self.work.mode {
            Mode::Training => schedule::training(&self.layout, stage, micro_batches, self.overlaps(Overlap::Expert)),
            Mode::Prefill | Mode::Decode => schedule::inference(stage, micro_batches),
        }
    }

    /// Returns enough of the job's micro-batches to bring every stage to its steady state.
    pub fn micro_batches_to_fill(&self) -> u32 {
        let Layout { stages, micro_batches, .. } = self.layout;
        micro_batches.min(4 * stages + micro_batches % stages)
    }
}
