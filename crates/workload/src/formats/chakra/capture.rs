//! PyTorch captures, and what they record beyond the graph that Chakra's converter writes.
//!
//! The converter makes each kernel depend only on the host operator that launched it. It drops the waits between
//! streams, and the peers of sends and receives. Both can be restored from the operators' arguments.

mod calls;
mod roles;
mod waits;

use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;

use self::roles::{Kernel, KernelKind, NodeRole, Span};
use super::arguments;
use super::dependencies;
use super::file::RankFile;
use super::findings::Findings;
use super::records::{Node, NodeText};
use super::work::{Work, is_communication_kernel};

/// Collects what the nodes of a capture record while its file is read. Call [`add`](Self::add) for each node, and then
/// [`complete`](Self::complete).
#[derive(Default)]
pub struct Capture {
    /// The role of each node.
    roles: Vec<NodeRole>,
    /// The record of the latest host node, whose arguments stand in for those of a kernel that has none.
    latest_host_record: Vec<u8>,
    /// Whether the job uses fully sharded data parallelism (FSDP), which waits for its collectives on side streams.
    is_sharded: bool,
}

impl Capture {
    /// Takes the next node of the file.
    pub fn add(&mut self, node: &Node, work: Work, record: &[u8]) {
        let role = if work.is_on_device() {
            NodeRole::Kernel(Box::new(self.kernel(node, work, record)))
        } else if work.is_on_host() {
            record.clone_into(&mut self.latest_host_record);
            self.host_role(&node.name(), record)
        } else {
            NodeRole::Other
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

    fn host_role(&mut self, name: &str, record: &[u8]) -> NodeRole {
        if name.starts_with("aten::_local_scalar_dense") {
            return NodeRole::ScalarRead;
        }
        if name.starts_with("aten::") {
            return NodeRole::TensorOperator;
        }
        if name.contains("::wait_tensor") {
            return NodeRole::WaitTensor(arguments::tensors(&arguments::parse(&NodeText::of(record).inputs())).into());
        }
        self.is_sharded |= name.starts_with("FSDP::") || name.starts_with("FullyShardedDataParallel.");
        roles::communication_role(name, record)
    }

    /// Gives a file, whose nodes have all been added, what its converter dropped.
    pub fn complete(mut self, file: &mut RankFile, findings: &mut Findings) -> Result<(), Diagnostic> {
        let order = launch_order(file)?;
        let calls = calls::attach(&mut self.roles, &order, file, findings);
        waits::restore(&self.roles, self.is_sharded, &order, &calls, file, findings);
        calls.add_batches(&order, file)
    }
}

/// Returns the nodes in the order in which the host ran or launched them. That order agrees with the recorded
/// dependencies, so waits that follow it cannot close a cycle.
fn launch_order(file: &RankFile) -> Result<Vec<u32>, Diagnostic> {
    // Host operators are numbered as they start. Kernels get their IDs afterwards, so each follows its launcher.
    let key = |node: u32, _| {
        let id = file.ids[node as usize];
        let is_kernel = file.nodes[node as usize].is_on_device();
        let hosts = file
            .predecessors
            .of(node)
            .iter()
            .filter(|&&predecessor| is_kernel && file.nodes[predecessor as usize].is_on_host());
        let launcher = hosts.map(|&predecessor| file.ids[predecessor as usize]).max();
        (launcher.unwrap_or(id), is_kernel, id)
    };
    dependencies::sort(&file.predecessors, &file.ids, |_| Picos(0), key)
}
