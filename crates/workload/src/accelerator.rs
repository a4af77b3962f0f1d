//! The arithmetic and the memory of an accelerator, and how much of them its kernels reach.

use flitwise_base::config::{Diagnostic, Key, KeyValue, Resolver, choices, keys};
use flitwise_base::units::{BitRate, Bytes, Picos};

/// The accelerator of a scenario that names none.
pub const DEFAULT_MODEL: &str = "h100";

keys! {
    /// These keys describe the accelerator on which a `transformer` computes. Their values come from the preset that
    /// `accelerator.model` names.
    pub static TABLE = "accelerator";

    /// The preset that gives the other keys of this table their values. Each preset of a pod names its own.
    pub MODEL: String = "model" {
        derived: "`h100`",
        basis: Chosen,
        scope: Scenario,
    }

    /// The peak rate of dense matrix products in BF16 or FP16, in TFLOP/s.
    pub BF16_TFLOPS: f64 = "bf16_tflops" {
        derived: "that of `accelerator.model`",
        range: 0.001..=1e9,
        basis: Published,
        scope: Scenario,
    }

    /// The peak rate of dense matrix products in FP8, in TFLOP/s.
    pub FP8_TFLOPS: f64 = "fp8_tflops" {
        derived: "that of `accelerator.model`, which may have none",
        range: 0.001..=1e9,
        basis: Published,
        scope: Scenario,
    }

    /// The peak rate of dense matrix products in FP4, in TFLOP/s.
    pub FP4_TFLOPS: f64 = "fp4_tflops" {
        derived: "that of `accelerator.model`, which may have none",
        range: 0.001..=1e9,
        basis: Published,
        scope: Scenario,
    }

    /// The size of the accelerator's memory. A job that needs more is refused.
    pub MEMORY: Bytes = "memory" {
        derived: "that of `accelerator.model`",
        range: Bytes(1 << 20)..=Bytes(1 << 52),
        basis: Published,
        scope: Scenario,
    }
}

keys! {
    /// These keys say how fast the kernels of a `transformer` run. They do not apply if `workload.tflops` and
    /// `workload.roofline_bandwidth` give the rates instead.
    pub static KERNELS = "accelerator";

    /// The peak bandwidth that the accelerator's memory offers to its kernels.
    pub MEMORY_BANDWIDTH: BitRate = "memory_bandwidth" {
        derived: "that of `accelerator.model`",
        range: BitRate::gbps(1)..=BitRate::gbps(10_000_000),
        basis: Published,
        scope: Scenario,
    }

    /// The share of `accelerator.bf16_tflops` that a large matrix product sustains.
    pub BF16_EFFICIENCY: f64 = "bf16_efficiency" {
        derived: "that of `accelerator.model`",
        range: 0.001..=1.0,
        basis: Fitted,
        scope: Scenario,
    }

    /// The share of `accelerator.fp8_tflops` that a large matrix product sustains.
    pub FP8_EFFICIENCY: f64 = "fp8_efficiency" {
        derived: "that of `accelerator.model`, or else `accelerator.bf16_efficiency`",
        range: 0.001..=1.0,
        basis: Fitted,
        scope: Scenario,
    }

    /// The share of `accelerator.fp4_tflops` that a large matrix product sustains.
    pub FP4_EFFICIENCY: f64 = "fp4_efficiency" {
        derived: "that of `accelerator.model`, or else `accelerator.bf16_efficiency`",
        range: 0.001..=1.0,
        basis: Assumed,
        scope: Scenario,
    }

    /// The speed of the grouped matrix product of a rank's experts, as a share of that of one product with as much
    /// arithmetic and as many bytes.
    pub GROUPED_EFFICIENCY: f64 = "grouped_efficiency" {
        derived: "that of `accelerator.model`",
        range: 0.001..=1.0,
        basis: Fitted,
        scope: Scenario,
    }

    /// The share of the peak that fused attention sustains. It computes in FP8 if it reads a narrow KV cache, and
    /// otherwise in BF16.
    pub ATTENTION_EFFICIENCY: f64 = "attention_efficiency" {
        derived: "that of `accelerator.model`",
        range: 0.001..=1.0,
        basis: Fitted,
        scope: Scenario,
    }

    /// The share of `accelerator.memory_bandwidth` that a kernel sustains.
    pub MEMORY_EFFICIENCY: f64 = "memory_efficiency" {
        derived: "that of `accelerator.model`",
        range: 0.001..=1.0,
        basis: Fitted,
        scope: Scenario,
    }

    /// The share of a tensor-parallel call that can hide behind a matrix product. The rest stands for the cores and the
    /// memory bandwidth that the call takes from the product.
    pub OVERLAP_EFFICIENCY: f64 = "overlap_efficiency" {
        derived: "that of `accelerator.model`",
        range: 0.0..=1.0,
        basis: Fitted,
        scope: Scenario,
    }

    /// The time that each kernel takes beyond its arithmetic and its bytes, to start and to drain.
    pub KERNEL_TIME: Picos = "kernel_time" {
        derived: "that of `accelerator.model`",
        range: Picos(0)..=Picos::from_micros(1_000_000),
        basis: Fitted,
        scope: Scenario,
    }
}

/// The type of a model's weights and of its matrix products.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Precision {
    #[default]
    Bf16,
    Fp8,
    Fp4,
}

choices!(Precision { Bf16 = "bf16", Fp8 = "fp8", Fp4 = "fp4" });

impl Precision {
    #[must_use]
    pub fn wider_of(self, other: Self) -> Self {
        self.min(other)
    }
}

/// An accelerator. The default has no arithmetic and no memory.
#[derive(Clone, Debug, Default)]
pub struct Accelerator {
    pub model: String,
    /// The matrix products of each [`Precision`], if the accelerator has them.
    products: [Option<Products>; 3],
    pub memory: Bytes,
    /// The peak bandwidth of the memory, in bytes for each picosecond.
    pub memory_bandwidth: f64,
    pub grouped_efficiency: f64,
    pub attention_efficiency: f64,
    pub overlap_efficiency: f64,
    pub memory_efficiency: f64,
    pub kernel_time: Picos,
}

/// The rate of the matrix products of one precision.
#[derive(Clone, Copy, Debug)]
pub struct Products {
    pub peak_tflops: f64,
    pub efficiency: f64,
}

impl Products {
    pub fn sustained_tflops(self) -> f64 {
        self.peak_tflops * self.efficiency
    }
}

impl Accelerator {
    /// Reads `[accelerator]` from a resolver that has the values of a preset.
    pub fn resolve(resolver: &mut Resolver) -> Result<Self, Diagnostic> {
        let bf16 = Products {
            peak_tflops: require(resolver, &BF16_TFLOPS)?,
            efficiency: require(resolver, &BF16_EFFICIENCY)?,
        };
        let mut products_of = |peak: &Key<f64>, efficiency: &Key<f64>| -> Result<Option<Products>, Diagnostic> {
            let Some(peak_tflops) = resolver.get_optional(peak)? else { return Ok(None) };
            Ok(Some(Products { peak_tflops, efficiency: resolver.get_or(efficiency, bf16.efficiency)? }))
        };
        let fp8 = products_of(&FP8_TFLOPS, &FP8_EFFICIENCY)?;
        let fp4 = products_of(&FP4_TFLOPS, &FP4_EFFICIENCY)?;
        Ok(Self {
            model: require(resolver, &MODEL)?,
            products: [Some(bf16), fp8, fp4],
            memory: require(resolver, &MEMORY)?,
            memory_bandwidth: require(resolver, &MEMORY_BANDWIDTH)?.0 as f64 / 8e12,
            grouped_efficiency: require(resolver, &GROUPED_EFFICIENCY)?,
            overlap_efficiency: require(resolver, &OVERLAP_EFFICIENCY)?,
            attention_efficiency: require(resolver, &ATTENTION_EFFICIENCY)?,
            memory_efficiency: require(resolver, &MEMORY_EFFICIENCY)?,
            kernel_time: require(resolver, &KERNEL_TIME)?,
        })
    }

    /// Returns the products in which the accelerator multiplies elements of this precision, widening them if it must.
    pub fn nearest_products(&self, precision: Precision) -> Products {
        let narrowest = self.products[..=precision as usize].iter().rev().flatten().next();
        *narrowest.expect("every accelerator has products in BF16")
    }

    pub fn products(&self, precision: Precision) -> Option<Products> {
        self.products[precision as usize]
    }
}

/// Reads a key that every preset of an accelerator sets.
fn require<T: KeyValue>(resolver: &mut Resolver, key: &Key<T>) -> Result<T, Diagnostic> {
    resolver.get_optional(key)?.ok_or_else(|| key.error("the accelerator has no such value", "give it one"))
}
