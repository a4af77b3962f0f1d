//! What an originator must know of its accelerator, its fabric and the run's workloads.

use std::sync::Arc;

use flitwise_base::transaction::{ENGINES, EndpointId, Engine, Op, Operation, Operator};
use flitwise_protocol::{Confirm, Segmentation};

use super::stream::WorkloadRange;
use crate::pod::endpoint::outstanding::OutstandingConfig;
use crate::pod::observe::split::SplitterConfig;
use crate::pod::wiring::Wiring;

pub struct OriginatorConfig {
    pub id: EndpointId,
    pub wiring: Arc<Wiring>,
    pub ports_per_stack: usize,
    pub workloads: Vec<WorkloadRange>,
    /// How the operations of each engine become transactions.
    pub routes: [EngineRoute; ENGINES],
    pub supported_ops: SupportedOps,
    /// How posted writes are confirmed, if the fabric has them.
    pub posting: Option<Confirm>,
    /// Whether the run can lose transactions.
    pub may_lose: bool,
    /// The address to which the message of a write with immediate goes.
    pub doorbell: u64,
    /// Whether every write and atomic carries values, as at `wire`.
    pub has_values: bool,
    /// A bit for each operator of an atomic that this accelerator's memory cannot carry out.
    pub unsupported_atomics: u16,
    pub outstanding: OutstandingConfig,
    pub splitter: SplitterConfig,
}

/// How one engine's operations leave the accelerator.
#[derive(Clone, Copy)]
pub struct EngineRoute {
    pub segmentation: Segmentation,
    /// The engine that the fabric is told. With QoS turned off, copies pass for the cores' accesses.
    pub engine: Engine,
    /// The traffic class whose budget the transactions draw on. With QoS, copies have their own.
    pub class: u8,
}

/// The kinds of transaction in which fabrics differ.
#[derive(Clone, Copy)]
pub struct SupportedOps {
    /// Whether the fabric has messages. Without them, a message is a write.
    pub has_messages: bool,
    /// Whether a swap, with or without a comparison, always returns the old value.
    pub swaps_return: bool,
}

impl SupportedOps {
    /// The kind of transaction that carries a message of the kind `op`.
    pub fn message_op(self, op: Op) -> Op {
        if self.has_messages { op } else { Op::Write }
    }

    /// The kind of an operation's first transaction.
    pub fn first_op_of(self, operation: &Operation) -> Op {
        let is_swap = matches!(operation.operator, Operator::Swap | Operator::CompareSwap);
        match operation.op {
            Op::WriteImmediate => Op::Write,
            Op::Message => self.message_op(Op::Message),
            Op::AtomicNoReturn if is_swap && self.swaps_return => Op::Atomic,
            op => op,
        }
    }
}
