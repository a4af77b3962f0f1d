//! What a result says of a job, as far as that is known before it runs.

use flitwise_base::config::Choice;

use super::architecture::Attention;
use super::job::Job;
use super::keys::{Overlap, Serving};
use crate::accelerator::Accelerator;
use crate::job::{CacheTransferFigures, JobFigures, JobPlan, LayoutFigures, MemoryParts, Mode, StepSplit};

impl Job {
    /// Returns the tokens of one step, over all replicas.
    pub fn tokens(&self) -> u64 {
        self.layout.batch() * u64::from(self.work.new_tokens())
    }

    pub fn describe(&self) -> String {
        let step = match self.work.mode {
            Mode::Training => "training step",
            Mode::Prefill => "prefill",
            Mode::Decode => "decode step",
        };
        let name = self.architecture.name.as_deref().unwrap_or("transformer");
        format!(
            "{name} {step} in {}: {}; {} x {} sequences of {} tokens a replica; {}",
            self.work.precision.name().to_uppercase(),
            self.describe_size(),
            self.layout.micro_batches,
            self.layout.micro_batch,
            self.work.sequence,
            self.describe_layout()
        )
    }

    pub fn describe_layout(&self) -> String {
        let layout = self.layout.describe(self.work.mode, self.experts.as_ref().map(|experts| experts.describe()));
        if self.overlaps(Overlap::Expert) { layout + ", two micro-batches overlapped" } else { layout }
    }

    fn describe_size(&self) -> String {
        match self.architecture.parameters() as f64 {
            parameters @ 1e9.. => format!("{:.1} B parameters", parameters / 1e9),
            parameters => format!("{:.1} M parameters", parameters / 1e6),
        }
    }

    /// Returns the plan of a job whose graph has been written.
    pub fn plan(&self, memory: MemoryParts, accelerator: &Accelerator) -> JobPlan {
        let Self { architecture, work, layout, experts, .. } = self;
        let transferred = self.transferred_requests();
        let request_bytes = |tokens: f64| {
            tokens * f64::from(architecture.layers) * self.transferred_cache_bytes() * f64::from(layout.tensor)
        };
        let figures = JobFigures {
            mode: work.mode,
            model: architecture.name.clone().unwrap_or_else(|| format!("a transformer of {}", self.describe_size())),
            accelerator: accelerator.model.clone(),
            precision: work.precision.name(),
            step_ns: 0.0,
            tokens: self.tokens(),
            tokens_per_s: 0.0,
            tokens_per_s_per_accelerator: 0.0,
            tflops_per_accelerator: 0.0,
            mfu: 0.0,
            parameters: architecture.parameters(),
            active_parameters: architecture.active_parameters(),
            memory_bytes: memory.total(),
            memory,
            layout: LayoutFigures {
                accelerators: layout.ranks(),
                tensor_parallel: layout.tensor,
                context_parallel: layout.context,
                pipeline_parallel: layout.stages,
                virtual_stages: layout.virtual_stages,
                data_parallel: layout.replicas,
                expert_parallel: experts.as_ref().map_or(1, |experts| experts.load.ranks),
                batch: layout.batch(),
                micro_batch: layout.micro_batch,
                description: self.describe_layout(),
            },
            step_split_ns: StepSplit::default(),
            expert_imbalance: experts.as_ref().map(|experts| experts.imbalance),
            cache_transfer: transferred.map(|(_, tokens)| CacheTransferFigures {
                bytes_per_request: request_bytes(tokens) as u64,
                gbytes_per_s_per_accelerator: 0.0,
            }),
            kernels: self.kernels.figures(),
        };

        // In decode, a micro-batch starts its next token as soon as it has left the pipeline and the first stage is free.
        let slots = layout.micro_batches + layout.stages - 1;
        let slots_of_step = if work.mode == Mode::Decode { layout.micro_batches.max(layout.stages) } else { slots };
        let all_bytes = transferred.map_or(0.0, |(requests, tokens)| requests * request_bytes(tokens));
        JobPlan {
            figures,
            operations: self.model_operations(),
            peak_tflops: accelerator.products(work.precision).map_or(0.0, |products| products.peak_tflops),
            step_share: f64::from(slots_of_step) / f64::from(slots),
            cache_transfer_bytes: all_bytes / f64::from(layout.ranks()),
            uses_kernel_rates: !self.kernels.is_plain_roofline(),
        }
    }

    /// Returns the number of requests whose caches a step transfers, and the tokens of each.
    pub fn transferred_requests(&self) -> Option<(f64, f64)> {
        let batch = self.layout.batch() as f64;
        match self.work.requests.filter(|requests| requests.serving == Serving::Disaggregated) {
            Some(requests) => Some((batch / requests.output, requests.prompt)),
            None => self.work.sends_cache.then_some((batch, self.work.sequence.into())),
        }
    }

    /// Returns the arithmetic that the model needs for the tokens of a step: two operations for each active weight, and
    /// attention to the tokens that a causal mask leaves. A backward pass needs twice as much again.
    fn model_operations(&self) -> f64 {
        let Self { architecture, work, layout, .. } = self;
        let table = f64::from(architecture.vocabulary) * f64::from(architecture.hidden);
        let tables = if architecture.ties_embeddings { 1.0 } else { 2.0 };
        let in_layers = architecture.active_parameters() as f64 - tables * table;
        let head_widths = match architecture.attention {
            Attention::Grouped { head_width, .. } => 2 * head_width,
            Attention::Latent { plain_width, rotary_width, value_width, .. } => {
                plain_width + rotary_width + value_width
            }
        };
        let attended = f64::from(work.sequence) * if work.mode == Mode::Decode { 1.0 } else { 0.5 };
        let attention =
            attended * f64::from(architecture.layers) * f64::from(architecture.heads) * f64::from(head_widths);

        let tokens = self.tokens() as f64;
        match work.mode {
            Mode::Training => 6.0 * tokens * (in_layers + attention + table),
            Mode::Prefill | Mode::Decode => 2.0 * (tokens * (in_layers + attention) + layout.batch() as f64 * table),
        }
    }
}
