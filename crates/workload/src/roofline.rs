//! The time of compute that nobody has measured.

use super::Settings;
use flitwise_base::support::Invalid;
use flitwise_base::units::{BitRate, Picos};

#[derive(Clone, Copy)]
pub struct Roofline {
    tflops: f64,
    memory: BitRate,
}

impl Roofline {
    /// The defaults are those that ASTRA-sim's examples give an H100.
    pub fn new(given: &Settings, used: &mut Settings) -> Result<Self, Invalid> {
        let tflops = *used.tflops.insert(given.tflops.unwrap_or(700.0));
        let memory = *used.roofline_bandwidth.insert(given.roofline_bandwidth.unwrap_or(BitRate::gbps(8 * 3350)));
        Ok(Self {
            tflops: Invalid::unless_within("workload.tflops", tflops, 0.001..=1e9)?,
            memory: Invalid::unless_within(
                "workload.roofline_bandwidth",
                memory,
                BitRate::gbps(1)..=BitRate::gbps(1_000_000),
            )?,
        })
    }

    /// A kernel takes the longer of the times for its arithmetic and for its bytes.
    pub fn kernel(&self, operations: f64, bytes: f64) -> Kernel {
        let arithmetic = operations / self.tflops;
        let memory = bytes * 8e12 / self.memory.0 as f64;
        Kernel { time: Picos(arithmetic.max(memory) as u64), is_memory_bound: memory > arithmetic }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Kernel {
    pub time: Picos,
    pub is_memory_bound: bool,
}

impl Kernel {
    /// The same kernel, run so many times in a row.
    #[must_use]
    pub fn repeated(self, times: u64) -> Self {
        Self { time: self.time * times, ..self }
    }
}

/// The time of all a workload's kernels, by what limits them.
#[derive(Clone, Copy, Debug, Default)]
pub struct KernelTimes {
    all: u128,
    memory_bound: u128,
}

impl KernelTimes {
    pub fn add(&mut self, kernel: Kernel) {
        self.all += u128::from(kernel.time.0);
        if kernel.is_memory_bound {
            self.memory_bound += u128::from(kernel.time.0);
        }
    }

    /// `None` if no kernel takes any time.
    pub fn memory_bound_share(self) -> Option<f64> {
        (self.all > 0).then(|| self.memory_bound as f64 / self.all as f64)
    }
}
