//! What one node of a trace does.

use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;

use super::findings::{Finding, Findings};
use super::groups::GroupNames;
use super::records::{self, Node, Value, Writer, damaged};
use crate::collective_kind::Collective::{self, *};

// These are the values of a node's `type`, under the names that Chakra's schema gives them.
const INVALID_NODE: u64 = 0;
const METADATA_NODE: u64 = 1;
const MEM_LOAD_NODE: u64 = 2;
const MEM_STORE_NODE: u64 = 3;
const COMP_NODE: u64 = 4;
const COMM_SEND_NODE: u64 = 5;
const COMM_RECV_NODE: u64 = 6;
const COMM_COLL_NODE: u64 = 7;

/// The collective that each value of Chakra's `comm_type` stands for.
const COLLECTIVES: [Collective; 10] =
    [AllReduce, Reduce, AllGather, Gather, Scatter, Broadcast, AllToAll, ReduceScatter, ReduceScatter, Barrier];

/// Parts of the names of kernels that communicate: those of NCCL, RCCL, MSCCL, vLLM's all-reduce and DeepEP.
const COMMUNICATION_KERNELS: [&str; 8] = [
    "ncclKernel",
    "ncclDevKernel",
    "ncclSym",
    "rccl_main_kernel",
    "rcclGenericKernel",
    "mscclKernel",
    "cross_device_reduce",
    "deep_ep::",
];

/// What a node does. Each `group` is a number in the file's [`GroupNames`].
#[derive(Clone, Copy)]
pub enum Work {
    Nothing,
    /// Compute whose time the trace records.
    Timed {
        time: Picos,
        on_host: bool,
    },
    /// Compute that the roofline gives a time.
    Estimated {
        operations: u64,
        size: u64,
    },
    Collective {
        collective: Collective,
        size: u64,
        group: u32,
        /// A bit for each dimension of the network that the collective spans, if it leaves some out.
        dimensions: Option<u32>,
    },
    Message {
        sends: bool,
        peer: MessagePeer,
        tag: i64,
        size: u64,
        group: u32,
    },
}

/// The other end of a message.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum MessagePeer {
    Rank(i64),
    /// The peer's place in the message's group, which is how PyTorch names it.
    Member(u32),
    Unnamed,
}

impl Work {
    pub fn is_on_host(self) -> bool {
        matches!(self, Self::Timed { on_host: true, .. })
    }

    pub fn communicates(self) -> bool {
        matches!(self, Self::Collective { .. } | Self::Message { .. })
    }

    pub fn is_on_device(self) -> bool {
        !self.is_on_host() && !matches!(self, Self::Nothing)
    }

    /// Reads a node. The cause in a diagnostic continues a sentence that starts with the name of the node.
    pub fn of(
        node: &Node,
        writer: Writer,
        groups: &mut GroupNames,
        findings: &mut Findings,
    ) -> Result<Self, Diagnostic> {
        let time = Picos(node.duration_micros.saturating_mul(1_000_000));
        let on_host = node.number("is_cpu_op").is_some_and(|flag| flag != 0);
        if node.number("comm_priority").is_some_and(|priority| priority != 0) {
            findings.add(Finding::Priority, 1);
        }
        match node.kind.unwrap_or(INVALID_NODE) {
            INVALID_NODE | METADATA_NODE => Ok(Self::Nothing),
            MEM_LOAD_NODE | MEM_STORE_NODE => {
                findings.add(Finding::RemoteMemory, 1);
                Ok(Self::Estimated { operations: 0, size: node.amount("tensor_size").unwrap_or(0) })
            }
            COMP_NODE => Ok(Self::compute(node, time, on_host, writer, findings)),
            // Older captures give the host's call the type of the kernel that it launches.
            COMM_SEND_NODE | COMM_RECV_NODE | COMM_COLL_NODE if on_host && node.value("comm_size").is_none() => {
                Ok(Self::Timed { time, on_host })
            }
            COMM_SEND_NODE => Self::message(node, true, groups),
            COMM_RECV_NODE => Self::message(node, false, groups),
            COMM_COLL_NODE => Self::collective(node, groups),
            kind => Err(damaged(format!("has type {kind}, which schema 0.0.4 lacks"))),
        }
    }

    fn compute(node: &Node, time: Picos, on_host: bool, writer: Writer, findings: &mut Findings) -> Self {
        let name = node.name();
        if is_communication_kernel(&name) {
            findings.add_mistyped_kernel(&name, time);
        }
        let mut operations = node.amount("num_ops").unwrap_or(0);
        let size = node.amount("tensor_size").unwrap_or(0);
        if on_host || time.0 > 0 || operations == 0 && size == 0 {
            return Self::Timed { time, on_host };
        }
        // STAGE counts the multiply-adds of a matrix product, each of which is two operations. Its older versions
        // write no `op_type`. Their other operators are bound by memory, so doubling those too does no harm.
        let op_type = node.value("op_type").map(Value::text);
        if writer == Writer::Stage && op_type.as_deref().is_none_or(|op_type| op_type == "M") {
            operations = operations.saturating_mul(2);
            findings.add(Finding::UntypedOperations, op_type.is_none().into());
        }
        Self::Estimated { operations, size }
    }

    fn message(node: &Node, sends: bool, groups: &mut GroupNames) -> Result<Self, Diagnostic> {
        Ok(Self::Message {
            sends,
            peer: node.number(peer_attribute(sends)).map_or(MessagePeer::Unnamed, MessagePeer::Rank),
            tag: node.number("comm_tag").unwrap_or(0),
            size: node.amount("comm_size").ok_or_else(|| lacks("comm_size"))?,
            group: group(node, groups),
        })
    }

    fn collective(node: &Node, groups: &mut GroupNames) -> Result<Self, Diagnostic> {
        let collective = node.amount("comm_type").and_then(|kind| COLLECTIVES.get(kind as usize));
        let collective = *collective.ok_or_else(|| lacks("comm_type"))?;
        let size = match node.amount("comm_size") {
            Some(size) => size,
            None if collective == Barrier => 0,
            None => return Err(lacks("comm_size")),
        };
        let dimensions = match node.value("involved_dim") {
            Some(Value::Bools(records::Bools { values })) if values.contains(&false) => {
                Some(values.iter().take(32).rev().fold(0, |bits, &spans| bits << 1 | u32::from(spans)))
            }
            _ => None,
        };
        Ok(Self::Collective { collective, size, group: group(node, groups), dimensions })
    }
}

pub fn is_communication_kernel(name: &str) -> bool {
    COMMUNICATION_KERNELS.iter().any(|part| name.contains(part))
}

/// Returns the attribute that names the other end of a send or of a receive.
pub fn peer_attribute(sends: bool) -> &'static str {
    if sends { "comm_dst" } else { "comm_src" }
}

fn group(node: &Node, groups: &mut GroupNames) -> u32 {
    groups.number(&node.value("pg_name").or(node.value("comm_group")).map(Value::text).unwrap_or_default())
}

fn lacks(attribute: &str) -> Diagnostic {
    Diagnostic::new(
        format!("has no valid `{attribute}`"),
        "without it, its traffic cannot be replayed; add it where the trace is made",
    )
}
