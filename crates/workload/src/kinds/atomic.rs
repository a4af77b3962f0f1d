//! The kind `atomic`: traffic in which every accelerator contends for one address.

use flitwise_base::transaction::Op;

use super::traffic::{self, DefaultSpan, Pattern, TrafficPreset};
use crate::keys;
use crate::kind::WorkloadKind;

pub const KIND: WorkloadKind = WorkloadKind {
    name: "atomic",
    description: "All accelerators send atomics to one address of one node, 256 at a time. This is `traffic` with \
                  other defaults, and its operations must be atomics.",
    tables: &[&traffic::TABLE, &keys::OPERATIONS],
    implied_by: &[],
    open: |_, _| Ok(Box::new(PRESET)),
};

const PRESET: TrafficPreset = TrafficPreset {
    title: "atomic hot spot, ",
    pattern: Pattern::Incast,
    op: Op::Atomic,
    allowed_ops: Some(&[Op::Atomic, Op::AtomicNoReturn]),
    count: 1000,
    outstanding: Some(256),
    span: DefaultSpan::OneOperation,
    ..TrafficPreset::PLAIN
};
