//! The kind `fence`: traffic that writes in batches, with a fence after each batch.

use flitwise_base::config::{Diagnostic, Resolver, keys};
use flitwise_base::support::Inputs;
use flitwise_base::transaction::Op;

use super::traffic::{self, Fence, Fencing, TrafficPreset};
use crate::keys;
use crate::kind::{Blueprint, WorkloadKind};

pub const KIND: WorkloadKind = WorkloadKind {
    name: "fence",
    description: "Each sender posts a batch of writes, and then waits at a fence. This is `traffic` with fences, and \
                  its operations must be writes or atomics that return nothing. `workload.load` and \
                  `workload.outstanding` do not apply.",
    tables: &[&traffic::TABLE, &keys::OPERATIONS, &TABLE],
    implied_by: &[],
    open,
};

keys! {
    /// These keys belong to the kind `fence`.
    static TABLE = "workload";

    /// The number of writes before each fence.
    FENCE_EVERY: u64 = "fence_every" {
        default: 8,
        range: 1..=1 << 32,
        basis: Chosen,
        scope: Scenario,
    }

    /// The fence that ends each batch. `quiet` waits until the whole batch is done. `order` waits only for the writes
    /// that a later write to the same target could overtake.
    FENCE: Fence = "fence" {
        default: Fence::Quiet,
        basis: Chosen,
        scope: Scenario,
    }
}

fn open(resolver: &mut Resolver, _: &mut Inputs) -> Result<Box<dyn Blueprint>, Diagnostic> {
    Ok(Box::new(TrafficPreset {
        allowed_ops: Some(&[Op::Write, Op::AtomicNoReturn]),
        count: 1000,
        fencing: Some(Fencing { batch: resolver.get(&FENCE_EVERY)?, fence: resolver.get(&FENCE)? }),
        ..TrafficPreset::PLAIN
    }))
}
