//! The time that an accelerator takes for each kernel of a transformer.
//!
//! A kernel has a time for its arithmetic and a time for its bytes. Attention takes the longer of the two. A matrix
//! product near the ridge of the roofline hides neither fully, so it takes the root of the sum of their squares. Each
//! kernel also takes a fixed time.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::iter::Sum;
use std::ops::{Add, Mul};

use flitwise_base::config::{Choice, Diagnostic, Resolver};
use flitwise_base::units::{BitRate, Picos};

use super::kernel_name::{KernelKind, KernelName, resolve_measured};
use super::keys::PRECISION;
use super::work::Work;
use crate::accelerator::{Accelerator, Precision};
use crate::job::{KernelFigures, Mode};
use crate::keys::{ROOFLINE_BANDWIDTH, TFLOPS};

/// The backward pass of fused attention computes the scores again, so it has five products where the forward has two.
const ATTENTION_BACKWARD_RATIO: f64 = 2.5;
/// The backward pass of an elementwise kernel also reads a gradient, and computes the kernel's output again.
const ELEMENTWISE_BACKWARD_RATIO: f64 = 2.0;

/// One kernel of a forward pass on one rank.
#[derive(Clone, Copy)]
pub enum Kernel {
    Product(Product),
    Attention(Attention),
    /// A norm, an activation function or a copy, which moves so many bytes.
    Elementwise(f64),
}

/// A product of some tokens and a matrix of weights. The experts of a rank have one each, in a single kernel.
#[derive(Clone, Copy)]
pub struct Product {
    /// The number of matrices that the rank holds, and the mean number of them that get any token.
    pub matrices: f64,
    pub used_matrices: f64,
    /// The tokens of all the matrices together.
    pub tokens: f64,
    pub inputs: f64,
    pub outputs: f64,
    pub precision: Precision,
}

impl Product {
    pub fn weights(&self) -> f64 {
        self.matrices * self.inputs * self.outputs
    }
}

/// The attention of some queries to their keys.
#[derive(Clone, Copy)]
pub struct Attention {
    pub sequences: f64,
    pub queries: f64,
    pub keys: f64,
    /// The share of the keys that the mean query attends to.
    pub attended_share: f64,
    pub heads: f64,
    pub key_width: f64,
    pub value_width: f64,
    /// The bytes of KV cache that it reads.
    pub cache_bytes: f64,
    pub precision: Precision,
}

impl Attention {
    pub fn operations(&self) -> f64 {
        let pairs = self.sequences * self.queries * self.keys * self.attended_share;
        2.0 * pairs * self.heads * (self.key_width + self.value_width)
    }
}

/// Some compute in picoseconds, and the part of it that memory bandwidth limits.
#[derive(Clone, Copy, Debug, Default)]
pub struct Compute {
    pub time: f64,
    pub memory_bound: f64,
}

impl Add for Compute {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { time: self.time + other.time, memory_bound: self.memory_bound + other.memory_bound }
    }
}

impl Mul<f64> for Compute {
    type Output = Self;

    fn mul(self, factor: f64) -> Self {
        Self { time: self.time * factor, memory_bound: self.memory_bound * factor }
    }
}

impl Sum for Compute {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.fold(Self::default(), Add::add)
    }
}

/// What one kernel does.
struct Demand {
    operations: f64,
    tflops: f64,
    /// The share of the usual rates, of both arithmetic and memory, that the kernel reaches.
    efficiency: f64,
    /// The bytes of weights or of the KV cache, which are all that a plain roofline counts.
    stored_bytes: f64,
    other_bytes: f64,
    /// This gives the kernel's time from those of its arithmetic and of its bytes.
    combine: fn(f64, f64) -> f64,
}

/// Gives kernels their times.
#[derive(Clone)]
pub struct Kernels {
    accelerator: Accelerator,
    work: Work,
    /// The rate of all arithmetic, if the user has asked for a plain roofline.
    plain_tflops: Option<f64>,
    /// The bytes that memory moves in a picosecond.
    bandwidth: f64,
    measured: BTreeMap<KernelName, Picos>,
    /// The kernels that have been timed so far, with their picoseconds.
    timed: RefCell<BTreeMap<KernelName, f64>>,
}

impl Kernels {
    pub fn resolve(resolver: &mut Resolver, accelerator: &Accelerator, work: &Work) -> Result<Self, Diagnostic> {
        let precision = work.precision.name();
        let Some(products) = accelerator.products(work.precision) else {
            let cause = format!("the accelerator `{}` has no matrix products in {precision}", accelerator.model);
            let remedy = format!("choose a wider type, or set `accelerator.{precision}_tflops`");
            return Err(PRECISION.error(cause, remedy));
        };
        let mut plain_tflops = None;
        let mut bandwidth = accelerator.memory_bandwidth * accelerator.memory_efficiency;
        if resolver.is_given(&TFLOPS) || resolver.is_given(&ROOFLINE_BANDWIDTH) {
            let peak_bandwidth = BitRate((accelerator.memory_bandwidth * 8e12).round() as u64);
            plain_tflops = Some(resolver.get_or(&TFLOPS, products.sustained_tflops().round().max(1.0))?);
            bandwidth = resolver.get_or(&ROOFLINE_BANDWIDTH, peak_bandwidth)?.0 as f64 / 8e12;
        }
        Ok(Self {
            accelerator: accelerator.clone(),
            work: *work,
            plain_tflops,
            bandwidth,
            measured: resolve_measured(resolver)?,
            timed: RefCell::default(),
        })
    }

    pub fn is_plain_roofline(&self) -> bool {
        self.plain_tflops.is_some()
    }

    pub fn forward(&self, kernel: Kernel) -> Compute {
        match kernel {
            Kernel::Product(product) => self.cast(product, product.inputs) + self.matmul(product),
            Kernel::Attention(attention) => self.attention(KernelKind::Attention, attention, 1.0),
            Kernel::Elementwise(bytes) => self.elementwise(bytes),
        }
    }

    /// Returns the time for the gradient of a kernel's input.
    pub fn backward(&self, kernel: Kernel) -> Compute {
        match kernel {
            Kernel::Product(product) => {
                let transposed = Product { inputs: product.outputs, outputs: product.inputs, ..product };
                self.cast(product, product.outputs) + self.matmul(transposed)
            }
            Kernel::Attention(attention) => {
                let ratio = if self.is_plain_roofline() { 2.0 } else { ATTENTION_BACKWARD_RATIO };
                self.attention(KernelKind::AttentionBackward, attention, ratio)
            }
            Kernel::Elementwise(bytes) => self.elementwise(ELEMENTWISE_BACKWARD_RATIO * bytes),
        }
    }

    /// Returns the time for the gradient of a kernel's weights, which is added to that of the earlier micro-batches.
    pub fn weight_gradient(&self, kernel: Kernel) -> Compute {
        let Kernel::Product(product) = kernel else { return Compute::default() };
        let Product { used_matrices, tokens, inputs, outputs, precision, .. } = product;
        let mut demand = self.demand_of(product);
        let operand_bytes = tokens * (inputs + outputs) * self.work.bytes_of(precision);
        let gradient_bytes = 2.0 * used_matrices * inputs * outputs * self.work.gradient_bytes;
        demand.other_bytes = operand_bytes + gradient_bytes - demand.stored_bytes;
        let shape = [used_matrices, outputs, inputs, tokens / used_matrices];
        self.named(KernelName::new(KernelKind::Matmul, precision, &shape), demand)
    }

    /// Returns the time of a kernel that only moves bytes. A plain roofline leaves such kernels out.
    pub fn elementwise(&self, bytes: f64) -> Compute {
        self.time(Demand {
            operations: 0.0,
            tflops: 1.0,
            efficiency: 1.0,
            stored_bytes: 0.0,
            other_bytes: bytes,
            combine: f64::max,
        })
    }

    /// Returns the time to convert one operand of a product, which is so many elements wide, to its precision.
    /// Training also needs the transposed operand.
    fn cast(&self, product: Product, width: f64) -> Compute {
        if product.precision == Precision::Bf16 {
            return Compute::default();
        }
        let copies = if self.work.mode == Mode::Training { 2.0 } else { 1.0 };
        let element_bytes = self.work.element_bytes + copies * self.work.bytes_of(product.precision);
        self.elementwise(product.tokens * width * element_bytes)
    }

    fn matmul(&self, product: Product) -> Compute {
        let Product { used_matrices, tokens, inputs, outputs, precision, .. } = product;
        let shape = [used_matrices, tokens / used_matrices, outputs, inputs];
        self.named(KernelName::new(KernelKind::Matmul, precision, &shape), self.demand_of(product))
    }

    fn demand_of(&self, product: Product) -> Demand {
        let Product { matrices, used_matrices, tokens, inputs, outputs, precision } = product;
        let operand_bytes = self.work.bytes_of(precision);
        Demand {
            operations: 2.0 * tokens * inputs * outputs,
            tflops: self.accelerator.nearest_products(precision).sustained_tflops(),
            efficiency: if matrices > 1.0 { self.accelerator.grouped_efficiency } else { 1.0 },
            stored_bytes: used_matrices * inputs * outputs * operand_bytes,
            other_bytes: tokens * (inputs * operand_bytes + outputs * self.work.element_bytes),
            combine: libm::hypot,
        }
    }

    /// `ratio` is the work of this pass divided by that of the forward pass.
    fn attention(&self, kind: KernelKind, attention: Attention, ratio: f64) -> Compute {
        let Attention { sequences, queries, keys, heads, key_width, value_width, .. } = attention;
        let peak_tflops = self.accelerator.nearest_products(attention.precision.wider_of(Precision::Fp8)).peak_tflops;
        let demand = Demand {
            operations: ratio * attention.operations(),
            tflops: peak_tflops * self.accelerator.attention_efficiency,
            efficiency: 1.0,
            stored_bytes: attention.cache_bytes,
            other_bytes: ratio * sequences * queries * heads * (key_width + value_width) * self.work.element_bytes,
            combine: f64::max,
        };
        self.named(KernelName::new(kind, attention.precision, &[sequences, queries, keys, heads, key_width]), demand)
    }

    /// Times a kernel for which the user may have given a measurement.
    fn named(&self, name: KernelName, demand: Demand) -> Compute {
        let mut compute = self.time(demand);
        if let Some(measured) = self.measured.get(&name) {
            compute = compute * (measured.0 as f64 / compute.time);
        }
        self.timed.borrow_mut().insert(name, compute.time);
        compute
    }

    fn time(&self, Demand { operations, tflops, efficiency, stored_bytes, other_bytes, combine }: Demand) -> Compute {
        // One TFLOP/s is one operation in a picosecond.
        let arithmetic = operations / self.plain_tflops.unwrap_or(tflops);
        let (memory, time) = if self.is_plain_roofline() {
            let memory = stored_bytes / self.bandwidth;
            (memory, arithmetic.max(memory))
        } else {
            let memory = (stored_bytes + other_bytes) / self.bandwidth;
            (memory, combine(arithmetic, memory) / efficiency + self.accelerator.kernel_time.0 as f64)
        };
        Compute { time, memory_bound: if memory > arithmetic { time } else { 0.0 } }
    }

    /// Forgets which kernels have been timed.
    pub fn clear(&self) {
        self.timed.borrow_mut().clear();
    }

    /// Lists the products and the attention that have been timed.
    pub fn figures(&self) -> Vec<KernelFigures> {
        let figures = |(name, time): (&KernelName, &f64)| KernelFigures {
            name: name.to_string(),
            time_ns: time.round() / 1e3,
            measured: self.measured.contains_key(name),
        };
        self.timed.borrow().iter().map(figures).collect()
    }

    /// Lists the user's measurements of kernels that have not been timed.
    pub fn unused_measurements(&self) -> Vec<String> {
        let timed = self.timed.borrow();
        self.measured.keys().filter(|name| !timed.contains_key(name)).map(KernelName::to_string).collect()
    }
}
