//! The roofline model, which gives a time to compute that nobody has measured.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::units::{BitRate, Picos};

use crate::keys::{ROOFLINE_BANDWIDTH, TFLOPS};

/// The limits of an accelerator's arithmetic and of its memory.
#[derive(Clone, Copy)]
pub struct Roofline {
    tflops: f64,
    memory_bandwidth: BitRate,
}

impl Roofline {
    pub fn resolve(resolver: &mut Resolver) -> Result<Self, Diagnostic> {
        Ok(Self { tflops: resolver.get(&TFLOPS)?, memory_bandwidth: resolver.get(&ROOFLINE_BANDWIDTH)? })
    }

    /// Returns a kernel that takes the longer of the times for its arithmetic and for its bytes.
    pub fn kernel(&self, operations: f64, bytes: f64) -> Kernel {
        // One TFLOP/s is one operation in a picosecond.
        let arithmetic_time = operations / self.tflops;
        let memory_time = bytes * 8e12 / self.memory_bandwidth.0 as f64;
        Kernel { time: Picos(arithmetic_time.max(memory_time) as u64), is_memory_bound: memory_time > arithmetic_time }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Kernel {
    pub time: Picos,
    pub is_memory_bound: bool,
}

/// The total time of a workload's kernels in picoseconds, and the part of it that memory bandwidth limits.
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

    /// Returns `None` if no kernel takes any time.
    pub fn memory_bound_share(self) -> Option<f64> {
        (self.all > 0).then(|| self.memory_bound as f64 / self.all as f64)
    }
}
