//! PyTorch captures, and what they record beyond the graph that Chakra's converter writes.
//!
//! The converter makes each kernel depend only on the host operator that launched it. It drops the waits between
//! streams, and the peers of sends and receives. Both can be restored from the operators' arguments.

mod calls;
mod waits;

use calls::{CallId, CallRecord};

use super::arguments::{self, Tensor};
use super::dependencies;
use super::file::File;
use super::findings::Findings;
use super::records::{Node, NodeText};
use super::work::{Work, is_communication_kernel};
use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;

/// What a node of a capture means for the order of kernels.
enum Role {
    Other,
    /// An operator of PyTorch's tensor library.
    TensorOperator,
    /// The operator behind `Tensor.item()`, in which the host waits for the device.
    ScalarRead,
    /// One of the nested host operators that make a communication call.
    Call(Box<CallRecord>),
    /// `Work.wait()`, which makes the current stream wait for a call.
    Wait(Box<CallId>),
    /// A functional collective's `wait_tensor`, which makes it wait for the call that writes these tensors.
    WaitTensor(Box<[Tensor]>),
    Kernel(Box<Kernel>),
}

struct Kernel {
    /// `None` for the default stream, and where the converter writes none.
    stream: Option<i64>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// When it ran in the captured job, if that is recorded.
    span: Option<Span>,
    kind: KernelKind,
}

/// A recorded stretch of time, in microseconds.
#[derive(Clone, Copy)]
struct Span {
    start: u64,
    end: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum KernelKind {
    Other,
    /// A kernel that communicates, but which the converter typed as compute.
    MistypedCommunication,
    /// NCCL's kernel for sends, receives and all-to-alls.
    SendReceive,
    /// A copy to the host, which waits for it if its memory is pageable.
    CopyToHost {
        is_pageable: bool,
    },
}

#[derive(Default)]
pub struct Capture {
    /// The role of each node.
    roles: Vec<Role>,
    /// The record of the latest host node, whose arguments stand in for those of a kernel that has none.
    latest_host_record: Vec<u8>,
    /// Whether the job uses fully sharded data parallelism (FSDP), which waits for its collectives on side streams.
    is_sharded: bool,
}

impl Capture {
    /// Takes the next node of the file.
    pub fn add(&mut self, node: &Node, work: Work, record: &[u8]) {
        let role = if work.is_on_device() {
            Role::Kernel(Box::new(self.kernel(node, work, record)))
        } else if work.is_on_host() {
            record.clone_into(&mut self.latest_host_record);
            self.host_role(&node.name(), record)
        } else {
            Role::Other
        };
        self.roles.push(role);
    }

    fn kernel(&self, node: &Node, work: Work, record: &[u8]) -> Kernel {
        // The converter gives a kernel the arguments of the operator that launched it.
        let mut text = NodeText::of(record);
        if text.inputs().is_empty() && text.outputs().is_empty() {
            text = NodeText::of(&self.latest_host_record);
        }
        let name = node.name();
        let kind = if !work.communicates() && is_communication_kernel(&name) {
            KernelKind::MistypedCommunication
        } else if name.contains("SendRecv") {
            KernelKind::SendReceive
        } else if name.starts_with("Memcpy DtoH") {
            KernelKind::CopyToHost { is_pageable: name.contains("Pageable") }
        } else {
            KernelKind::Other
        };
        let start = node.start_time_micros;
        Kernel {
            stream: node.number("stream").filter(|&stream| stream != 0),
            inputs: arguments::tensors(&arguments::parse(&text.inputs())),
            outputs: arguments::tensors(&arguments::parse(&text.outputs())),
            span: (start > 0).then(|| Span { start, end: start.saturating_add(node.duration_micros) }),
            kind,
        }
    }

    fn host_role(&mut self, name: &str, record: &[u8]) -> Role {
        if name.starts_with("aten::_local_scalar_dense") {
            return Role::ScalarRead;
        }
        if name.starts_with("aten::") {
            return Role::TensorOperator;
        }
        if name.contains("::wait_tensor") {
            return Role::WaitTensor(arguments::tensors(&arguments::parse(&NodeText::of(record).inputs())).into());
        }
        self.is_sharded |= name.starts_with("FSDP::") || name.starts_with("FullyShardedDataParallel.");
        calls::role(name, record)
    }

    /// Gives a file, whose nodes have all been added, what its converter dropped.
    pub fn complete(mut self, file: &mut File, findings: &mut Findings) -> Result<(), Diagnostic> {
        let order = launch_order(file)?;
        let calls = calls::attach(&mut self.roles, &order, file, findings);
        waits::restore(&self, &order, &calls, file, findings);
        calls.add_batches(&order, file)
    }
}

/// The nodes in the order in which the host ran or launched them. It agrees with the recorded dependencies, so waits
/// that follow it cannot close a cycle.
fn launch_order(file: &File) -> Result<Vec<u32>, Diagnostic> {
    // Host operators are numbered as they start. Kernels get their IDs afterwards, so each follows its launcher.
    let key = |node: u32, _| {
        let id = file.ids[node as usize];
        let is_kernel = file.nodes[node as usize].is_on_device();
        let hosts =
            file.leaders.of(node).iter().filter(|&&leader| is_kernel && file.nodes[leader as usize].is_on_host());
        let launcher = hosts.map(|&leader| file.ids[leader as usize]).max();
        (launcher.unwrap_or(id), is_kernel, id)
    };
    dependencies::sort(&file.leaders, &file.ids, |_| Picos(0), key)
}
