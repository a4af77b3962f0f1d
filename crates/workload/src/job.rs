//! The figures of a whole job, such as its tokens a second. The serialised types are the field `job` of a result.

use flitwise_base::config::{Values, choices};
use flitwise_base::units::Picos;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Mode {
    Training,
    Prefill,
    /// Inference of one new token for each sequence.
    Decode,
}

choices!(Mode { Training = "training", Prefill = "prefill", Decode = "decode" });

/// What a group of ranks communicates for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    Tensor,
    Context,
    Expert,
    Pipeline,
    Data,
    CacheTransfer,
}

impl Purpose {
    pub const ALL: [Self; 6] =
        [Self::Tensor, Self::Context, Self::Expert, Self::Pipeline, Self::Data, Self::CacheTransfer];
}

/// The figures of one step of a transformer.
#[derive(Clone, Debug, Serialize)]
pub struct JobFigures {
    pub mode: Mode,
    /// The name of the model, or its size if it has no name.
    pub model: String,
    pub accelerator: String,
    pub precision: &'static str,
    /// The time of a step. In `decode`, this is the time for each output token.
    pub step_ns: f64,
    /// The tokens that a step trains on, reads or makes, over all its replicas.
    pub tokens: u64,
    pub tokens_per_s: f64,
    pub tokens_per_s_per_accelerator: f64,
    /// The rate of the arithmetic that the model needs, which leaves out recomputation.
    pub tflops_per_accelerator: f64,
    /// That rate as a share of the accelerator's peak at the job's precision.
    pub mfu: f64,
    pub parameters: u64,
    pub active_parameters: u64,
    /// The memory that the fullest accelerator needs.
    pub memory_bytes: u64,
    pub memory: MemoryParts,
    pub layout: LayoutFigures,
    pub step_split_ns: StepSplit,
    /// The tokens of the busiest rank's experts divided by those of the mean rank's, if the model has experts.
    pub expert_imbalance: Option<f64>,
    pub cache_transfer: Option<CacheTransferFigures>,
    /// The matrix products and the attention that a rank runs.
    pub kernels: Vec<KernelFigures>,
}

#[derive(Clone, Debug, Serialize)]
pub struct KernelFigures {
    /// The name under which `workload.kernel_times` takes a measurement of the kernel.
    pub name: String,
    pub time_ns: f64,
    /// Whether the time is such a measurement.
    pub measured: bool,
}

/// The bytes that the fullest accelerator needs for each part of a job, and the bytes that it has.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct MemoryParts {
    pub weights: u64,
    pub gradients: u64,
    pub optimizer: u64,
    pub activations: u64,
    pub kv_cache: u64,
    /// The memory of the driver, the libraries and their buffers.
    pub runtime: u64,
    pub capacity: u64,
}

impl MemoryParts {
    /// Lists each part with its name in words.
    pub fn parts(&self) -> [(&'static str, u64); 6] {
        [
            ("weights", self.weights),
            ("gradients", self.gradients),
            ("optimiser", self.optimizer),
            ("activations", self.activations),
            ("KV cache", self.kv_cache),
            ("runtime", self.runtime),
        ]
    }

    pub fn total(&self) -> u64 {
        self.parts().iter().fold(0, |total, &(_, bytes)| total.saturating_add(bytes))
    }
}

/// How a job is divided among its accelerators.
#[derive(Clone, Debug, Serialize)]
pub struct LayoutFigures {
    /// The number of accelerators that have a part in the job.
    pub accelerators: u32,
    pub tensor_parallel: u32,
    pub context_parallel: u32,
    pub pipeline_parallel: u32,
    pub virtual_stages: u32,
    pub data_parallel: u32,
    pub expert_parallel: u32,
    /// The sequences of the whole step, and those of one micro-batch.
    pub batch: u64,
    pub micro_batch: u32,
    /// The layout in a few words.
    pub description: String,
}

/// The parts of a step in nanoseconds, which add up to the step. A kind of communication counts for as long as it
/// lengthens the step.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct StepSplit {
    /// The compute of the mean rank.
    pub compute: f64,
    pub tensor: f64,
    pub context: f64,
    pub expert: f64,
    pub pipeline: f64,
    pub data: f64,
    pub cache_transfer: f64,
    /// The time for which the mean rank would be idle even if communication took no time.
    pub bubble: f64,
}

impl StepSplit {
    /// Lists each part with its name in words.
    pub fn parts(&self) -> [(&'static str, f64); 8] {
        [
            ("compute", self.compute),
            ("tensor-parallel communication", self.tensor),
            ("context-parallel communication", self.context),
            ("expert-parallel communication", self.expert),
            ("pipeline communication", self.pipeline),
            ("data-parallel communication", self.data),
            ("KV cache transfer", self.cache_transfer),
            ("pipeline bubble", self.bubble),
        ]
    }

    pub(crate) fn exposed_mut(&mut self, purpose: Purpose) -> &mut f64 {
        match purpose {
            Purpose::Tensor => &mut self.tensor,
            Purpose::Context => &mut self.context,
            Purpose::Expert => &mut self.expert,
            Purpose::Pipeline => &mut self.pipeline,
            Purpose::Data => &mut self.data,
            Purpose::CacheTransfer => &mut self.cache_transfer,
        }
    }
}

/// The KV cache that goes from the accelerators of prefill to those of decode.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct CacheTransferFigures {
    /// The bytes of one request, over all the ranks of a replica.
    pub bytes_per_request: u64,
    /// The mean rate at which each accelerator sends or receives them.
    pub gbytes_per_s_per_accelerator: f64,
}

/// All that is known of a job before it runs.
#[derive(Clone, Debug)]
pub struct JobPlan {
    /// The figures of the job. Those that depend on the time of a step are zero.
    pub(crate) figures: JobFigures,
    /// The arithmetic that the model needs in one step.
    pub(crate) operations: f64,
    pub(crate) peak_tflops: f64,
    /// The share of the run that is a step. It is below 1 where successive steps overlap in a pipeline.
    pub(crate) step_share: f64,
    /// The bytes of KV cache that the mean accelerator sends or receives in a step.
    pub(crate) cache_transfer_bytes: f64,
    /// Whether the rates of the accelerator's kernels apply, and not those of a plain roofline.
    pub uses_kernel_rates: bool,
}

impl JobPlan {
    /// Returns the figures of a run whose time divides as `split` says.
    pub fn figures(&self, mut split: StepSplit) -> JobFigures {
        // The next step fills a part of this one's bubble, and the calls in that part with it.
        split.bubble = (self.step_share * (split.compute + split.bubble) - split.compute).max(0.0);
        for purpose in Purpose::ALL {
            *split.exposed_mut(purpose) *= self.step_share;
        }
        let step_ns: f64 = split.parts().iter().map(|&(_, nanos)| nanos).sum();

        let accelerators = f64::from(self.figures.layout.accelerators);
        let tokens_per_s = self.figures.tokens as f64 / step_ns * 1e9;
        let tflops_per_accelerator = self.operations / accelerators / step_ns / 1e3;
        let cache_transfer = self.figures.cache_transfer.map(|transfer| CacheTransferFigures {
            gbytes_per_s_per_accelerator: self.cache_transfer_bytes / step_ns,
            ..transfer
        });
        JobFigures {
            step_ns,
            tokens_per_s,
            tokens_per_s_per_accelerator: tokens_per_s / accelerators,
            tflops_per_accelerator,
            mfu: tflops_per_accelerator / self.peak_tflops,
            step_split_ns: split,
            cache_transfer,
            ..self.figures.clone()
        }
    }
}

/// What a closed form says of one layout of a job.
#[derive(Clone, Debug)]
pub struct Assessment {
    /// An estimate of the step's time.
    pub step: Picos,
    pub tokens: u64,
    pub accelerators: u32,
    pub memory_bytes: u64,
    /// Why the layout does not fit in memory, if it does not.
    pub shortfall: Option<String>,
    /// The layout in a few words.
    pub description: String,
    /// The values of all the workload's keys, with their defaults filled in.
    pub values: Values,
}
