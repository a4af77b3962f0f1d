//! The names by which a result lists kernels, and by which a user gives their measured times.

use std::collections::BTreeMap;
use std::fmt;

use flitwise_base::config::{Choice, Diagnostic, KeyValue, Resolver, choices};
use flitwise_base::units::Picos;

use super::keys::KERNEL_TIMES;
use crate::accelerator::Precision;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum KernelKind {
    /// Its shape is the number of products, and then M, N and K of each.
    Matmul,
    /// Its shape is the sequences, the queries and the keys of each, the heads, and the width of a head.
    Attention,
    AttentionBackward,
}

choices!(KernelKind { Matmul = "matmul", Attention = "attention", AttentionBackward = "attention-backward" });

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KernelName {
    kind: KernelKind,
    precision: Precision,
    shape: Vec<u64>,
}

impl KernelName {
    /// Names a kernel. A size that is a mean over layers or experts is rounded.
    pub fn new(kind: KernelKind, precision: Precision, shape: &[f64]) -> Self {
        Self { kind, precision, shape: shape.iter().map(|size| size.round().max(1.0) as u64).collect() }
    }

    fn parse(text: &str) -> Option<Self> {
        let mut words = text.split_whitespace();
        let kind = KernelKind::from_value(&words.next()?.to_lowercase().into())?;
        let precision = Precision::from_value(&words.next()?.to_lowercase().into())?;
        let sizes = String::from_iter(words);
        let shape: Vec<u64> = sizes.split(['x', 'X', '×']).map(|size| size.parse().ok()).collect::<Option<_>>()?;
        let dimensions = if kind == KernelKind::Matmul { 4 } else { 5 };
        (shape.len() == dimensions).then_some(Self { kind, precision, shape })
    }
}

impl fmt::Display for KernelName {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let sizes = Vec::from_iter(self.shape.iter().map(u64::to_string));
        write!(f, "{} {} {}", self.kind.name(), self.precision.name(), sizes.join("x"))
    }
}

/// Reads `workload.kernel_times`.
pub fn resolve_measured(resolver: &mut Resolver) -> Result<BTreeMap<KernelName, Picos>, Diagnostic> {
    let mut measured = BTreeMap::new();
    for entry in resolver.get_optional(&KERNEL_TIMES)?.unwrap_or_default() {
        let refuse = |cause: &str| {
            let remedy = "write a name from `job.kernels` and a time, as in \"matmul bf16 1x8192x768x4096: 80us\"";
            KERNEL_TIMES.error(format!("{entry:?} {cause}"), remedy)
        };
        let (name, time) = entry.split_once(':').ok_or_else(|| refuse("has no colon before its time"))?;
        let name = KernelName::parse(name).ok_or_else(|| refuse("does not start with the name of a kernel"))?;
        let time = time.trim().parse::<Picos>().map_err(|_| refuse("does not end with a time and its unit"))?;
        if measured.insert(name, time).is_some() {
            return Err(refuse("names a kernel that the list already has"));
        }
    }
    Ok(measured)
}
