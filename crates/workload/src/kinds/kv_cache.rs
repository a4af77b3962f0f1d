//! The kind `kv-cache`: traffic that reads pages of a key-value cache, scattered over the other nodes' memory.

use flitwise_base::transaction::{Engine, Op};
use flitwise_base::units::Bytes;

use super::traffic::{self, DefaultSpan, Pattern, TrafficPreset};
use crate::keys;
use crate::kind::WorkloadKind;

pub const KIND: WorkloadKind = WorkloadKind {
    name: "kv-cache",
    description: "The cores read pages of 16 KiB from random addresses of random peers, 32 at a time. This is \
                  `traffic` with other defaults, and its operations must be reads.",
    tables: &[&traffic::TABLE, &keys::OPERATIONS],
    implied_by: &[],
    open: |_, _| Ok(Box::new(PRESET)),
};

const PRESET: TrafficPreset = TrafficPreset {
    title: "KV-cache reads, ",
    pattern: Pattern::Uniform,
    op: Op::Read,
    allowed_ops: Some(&[Op::Read]),
    count: 1000,
    outstanding: Some(32),
    size: Some(Bytes::kib(16)),
    engine: Some(Engine::Cores),
    span: DefaultSpan::Fixed(Bytes(16 << 30)),
    ..TrafficPreset::PLAIN
};
