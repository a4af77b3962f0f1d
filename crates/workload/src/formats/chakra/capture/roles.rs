//! The roles that the nodes of a capture have in ordering its kernels, and the host's records of communication calls.
//!
//! One call is up to three nested operators, such as `c10d::send`, `record_param_comms` and `nccl:send 0->1`. Between
//! them they name the call's group, its peer and its tensors.

use crate::formats::chakra::arguments::{self, Literal, Tensor};
use crate::formats::chakra::records::NodeText;

/// What a node of a capture means for the order of kernels.
pub enum NodeRole {
    Other,
    /// An operator of PyTorch's tensor library.
    TensorOperator,
    /// The operator behind `Tensor.item()`, in which the host waits for the device.
    ScalarRead,
    /// One of the nested host operators that make a communication call.
    Call(Box<CallRecord>),
    /// `Work.wait()`, which makes the current stream wait for a call.
    Wait(Box<CallId>),
    /// A functional collective's `wait_tensor`, which makes the current stream wait for the call that writes these
    /// tensors.
    WaitTensor(Box<[Tensor]>),
    Kernel(Box<Kernel>),
}

/// What a capture records of a kernel.
pub struct Kernel {
    /// The number of its stream. It is `None` for the default stream, and where the converter writes none.
    pub stream: Option<i64>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// The time for which it ran in the captured job, if that is recorded.
    pub span: Option<Span>,
    pub kind: KernelKind,
}

/// A recorded stretch of time, in microseconds.
#[derive(Clone, Copy)]
pub struct Span {
    pub start: u64,
    pub end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum KernelKind {
    Other,
    /// A kernel that communicates, but which the converter typed as compute.
    MistypedCommunication,
    /// NCCL's kernel for sends, receives and all-to-alls.
    SendReceive,
    /// A copy to the host. The host waits for it if the host's memory is pageable.
    CopyToHost {
        is_pageable: bool,
    },
}

/// No job has this many ranks. The limit keeps a damaged size from taking all memory.
const MAX_GROUP_SIZE: u32 = 1 << 18;

/// The nested operators of a call, from the outermost to the innermost.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum OperatorLevel {
    /// `c10d::allreduce_` and its like.
    #[default]
    Dispatch,
    /// `record_param_comms`.
    Parameters,
    /// `nccl:all_reduce` and its like.
    Backend,
}

/// What a call and the wait for it have in common.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct CallId {
    group: String,
    sequence: i64,
    /// A group numbers its sends and receives apart from its collectives.
    is_point_to_point: bool,
}

/// The ranks of a group, as the record of a call gives them. The stride is 0 if they are not evenly spaced.
#[derive(Clone, Copy)]
pub struct RankSpacing {
    pub first: u32,
    pub stride: u32,
    pub size: u32,
}

/// What one or more of a call's operators say of it.
#[derive(Default)]
pub struct CallRecord {
    pub level: OperatorLevel,
    pub id: Option<CallId>,
    pub group: Option<String>,
    pub spacing: Option<RankSpacing>,
    /// Whether the call sends, if it is a send or a receive.
    pub sends: Option<bool>,
    /// The peer's place in the group, if that is recorded.
    pub peer: Option<u32>,
    pub inputs: Vec<Tensor>,
    pub outputs: Vec<Tensor>,
    /// The tensors of the dispatcher's operator, which does not tell inputs from outputs.
    pub operands: Vec<Tensor>,
    /// Whether the profiler timed the call.
    pub is_timed: bool,
    /// Whether a kernel has been found for the call.
    pub has_kernel: bool,
}

/// Returns the role of a host operator that may be a part of a call, or a wait for one.
pub fn communication_role(name: &str, record: &[u8]) -> NodeRole {
    if name.starts_with("record_param_comms") {
        return parameters_role(&NodeText::of(record)).unwrap_or(NodeRole::Other);
    }
    let tensors = || arguments::tensors(&arguments::parse(&NodeText::of(record).inputs()));
    if let Some(operation) = name.strip_prefix("c10d::") {
        let call = CallRecord { sends: direction(operation), operands: tensors(), ..CallRecord::default() };
        return NodeRole::Call(Box::new(call));
    }
    match name.strip_prefix("nccl:").or(name.strip_prefix("gloo:")) {
        None | Some("coalesced") => NodeRole::Other,
        Some(operation) => {
            // The peer comes last, in `send 0->1` as in `recv 1<-0`.
            let ends = operation.split_once("->").or(operation.split_once("<-"));
            NodeRole::Call(Box::new(CallRecord {
                level: OperatorLevel::Backend,
                sends: direction(operation),
                peer: ends.and_then(|(_, peer)| peer.trim().parse().ok()),
                inputs: tensors(),
                ..CallRecord::default()
            }))
        }
    }
}

/// Returns whether an operation sends, if it is a send or a receive.
fn direction(operation: &str) -> Option<bool> {
    let sends = operation.starts_with("send");
    (sends || operation.starts_with("recv")).then_some(sends)
}

/// Reads the arguments of `record_param_comms`. They are the input tensors, if the operation has any, then the sequence
/// number, the group, a rank, the operation's name and two lists of split sizes. Newer versions of PyTorch add the
/// group's first rank, stride and size.
fn parameters_role(text: &NodeText) -> Option<NodeRole> {
    use Literal::{Integer, List, Other, Text};
    let inputs = text.inputs();
    let arguments = arguments::parse(&inputs);
    let name_index = arguments.windows(2).position(|pair| matches!(pair, [Integer(_), Text(_)]))? + 1;
    let [tensors @ .., sequence, group, Integer(rank), Text(operation)] = &arguments[..=name_index] else {
        return None;
    };
    let group_name = match group {
        List(name_and_description) => name_and_description.first(),
        name => Some(name),
    };
    let group_name = match group_name {
        Some(Text(name)) => Some((*name).to_owned()),
        _ => None,
    };
    // The sequence number stands alone, or in a pair with a flag that says whether the call is a send or a receive.
    let mut is_point_to_point = false;
    let sequence = match sequence {
        Integer(number) => *number,
        List(pair) => match pair[..] {
            [Integer(number), ref flag] => {
                is_point_to_point = *flag == Other("True");
                number
            }
            _ => return None,
        },
        _ => return None,
    };
    // Older versions have a number that stands for the group only within one process.
    let id = CallId { group: group_name.clone().unwrap_or_else(|| format!("{group:?}")), sequence, is_point_to_point };
    if *operation == "wait" {
        return Some(NodeRole::Wait(Box::new(id)));
    }
    if tensors.is_empty() {
        return None;
    }
    let sends = direction(operation);
    Some(NodeRole::Call(Box::new(CallRecord {
        level: OperatorLevel::Parameters,
        id: Some(id),
        group: group_name,
        spacing: arguments.get(name_index + 3..).and_then(RankSpacing::of),
        sends,
        peer: sends.and(u32::try_from(*rank).ok()),
        inputs: arguments::tensors(tensors),
        outputs: arguments::tensors(&arguments::parse(&text.outputs())),
        ..CallRecord::default()
    })))
}

impl RankSpacing {
    fn of(arguments: &[Literal]) -> Option<Self> {
        let &[Literal::Integer(first), Literal::Integer(stride), Literal::Integer(size), ..] = arguments else {
            return None;
        };
        let stride = if first < 0 { 0 } else { stride.try_into().unwrap_or(0) };
        Some(Self { first: first.try_into().unwrap_or(0), stride, size: size.try_into().ok()? })
    }

    /// Lists the ranks, if they are evenly spaced.
    pub fn ranks(self) -> Option<Vec<u32>> {
        let ranks = (0..self.size).map(|place| self.first.saturating_add(place.saturating_mul(self.stride)));
        (self.stride > 0 && (1..=MAX_GROUP_SIZE).contains(&self.size)).then(|| ranks.collect())
    }
}

impl CallRecord {
    /// Adds what an operator inside this one says.
    pub fn merge(&mut self, inner: Self) {
        self.level = inner.level;
        self.id = self.id.take().or(inner.id);
        self.group = self.group.take().or(inner.group);
        self.spacing = self.spacing.or(inner.spacing);
        self.sends = self.sends.or(inner.sends);
        self.peer = inner.peer.or(self.peer);
        self.outputs.extend(inner.outputs);
        self.is_timed |= inner.is_timed;
        if self.inputs.is_empty() {
            self.inputs = inner.inputs;
        }
    }
}
