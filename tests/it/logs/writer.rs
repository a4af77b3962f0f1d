//! Writes logs as nccl-tests does. The arithmetic follows its `doc/PERFORMANCE.md`, and shares no code with flitwise.

use std::fmt::{self, Display};

use super::MIB;

pub const H100: &str = "NVIDIA H100 80GB HBM3";

/// One run of one test, with a process for each GPU.
#[derive(Clone)]
pub struct Log {
    /// The name of the program, without `_perf`.
    pub test: &'static str,
    /// Whether the run prints that name, as versions from 2025 do.
    pub is_named: bool,
    /// Whether the run checks its results, which `-c 0` turns off.
    pub is_checked: bool,
    pub gpu: &'static str,
    pub hosts: u32,
    pub gpus_per_host: u32,
    /// The number of communicators that `NCCL_TESTS_SPLIT=MOD` makes.
    pub groups: u32,
    /// The messages that NCCL prints while it starts.
    pub messages: Vec<String>,
    pub data_type: &'static str,
    /// The size in bytes and the time in microseconds of each row.
    pub times: Vec<(u64, f64)>,
}

impl Log {
    /// Creates a run on the H100s of one host.
    pub fn new(test: &'static str, gpus: u32) -> Self {
        Self {
            test,
            is_named: true,
            is_checked: true,
            gpu: H100,
            hosts: 1,
            gpus_per_host: gpus,
            groups: 1,
            messages: Vec::new(),
            data_type: "float",
            times: vec![(256 * MIB, 1000.0), (1024 * MIB, 4000.0)],
        }
    }

    pub fn unnamed(self) -> Self {
        Self { is_named: false, ..self }
    }

    pub fn with_message(mut self, message: &str) -> Self {
        self.messages.push(message.into());
        self
    }

    /// Adds the message with which NCCL reports an environment variable.
    pub fn with_variable(self, name: &str, value: &str) -> Self {
        self.with_message(&format!("{name} set by environment to {value}"))
    }

    fn write_row(&self, size: u64, micros: f64, f: &mut fmt::Formatter) -> fmt::Result {
        let ranks = self.hosts * self.gpus_per_host / self.groups;
        let others = f64::from(ranks - 1) / f64::from(ranks);
        let (operator, root, factor, shares) = match self.test {
            "all_reduce" => ("sum", -1, 2.0 * others, 1),
            "reduce_scatter" => ("sum", -1, others, ranks),
            "all_gather" | "alltoall" | "alltoallv" => ("none", -1, others, ranks),
            "gather" | "scatter" => ("none", 0, others, ranks),
            "reduce" => ("sum", 0, 1.0, 1),
            "broadcast" => ("none", 0, 1.0, 1),
            "sendrecv" => ("sum", -1, 1.0, 1),
            other => panic!("no test {other}"),
        };
        let element = if self.data_type == "int8" { 1 } else { 4 };
        let count = size / element / u64::from(shares);
        write!(f, "{size:12}  {count:12}  {:>8}  {operator:>6}  {root:6}", self.data_type)?;
        // The in-place call is a little slower, so that a reader that takes the wrong columns is caught.
        let check = if self.is_checked { "0" } else { "N/A" };
        let in_place_check = if matches!(self.test, "alltoall" | "sendrecv") { "N/A" } else { check };
        for (micros, check) in [(micros, check), (micros + 7.0, in_place_check)] {
            let algbw = size as f64 / micros / 1e3;
            write!(f, "  {micros:7.1}  {algbw:6.2}  {:6.2}  {check:>6}", algbw * factor)?;
        }
        writeln!(f)
    }
}

impl Display for Log {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.is_named {
            writeln!(f, "# Collective test starting: {}_perf", self.test)?;
        }
        write!(f, "# nThread 1 nGpus 1 minBytes 8 maxBytes 1073741824 step: 2(factor) warmup iters: 5 iters: 20")?;
        writeln!(f, " agg iters: 1 validation: 1 graph: 0\n#\n# Using devices")?;
        for rank in 0..self.hosts * self.gpus_per_host {
            let host = rank / self.gpus_per_host;
            let device = rank % self.gpus_per_host;
            write!(f, "#  Rank {rank:2} Group {:2} Pid {:6} on     node-{host}", rank % self.groups, 700 + rank)?;
            writeln!(f, " device {device:2} [0000:{device}b:00] {}", self.gpu)?;
        }
        for message in &self.messages {
            writeln!(f, "node-0:700:700 [0] NCCL INFO {message}")?;
        }
        writeln!(f, "#\n#{:62}out-of-place                       in-place", "")?;
        write!(f, "#       size         count      type   redop    root")?;
        writeln!(f, "{}", "     time   algbw   busbw  #wrong".repeat(2))?;
        writeln!(f, "#        (B)    (elements){:26}{}", "", "     (us)  (GB/s)  (GB/s)        ".repeat(2))?;
        for &(size, micros) in &self.times {
            self.write_row(size, micros, f)?;
        }
        writeln!(f, "# Out of bounds values : 0 OK\n# Avg bus bandwidth    : 100\n#")
    }
}
