//! Matches the host's records of communication calls to their kernels. A call's kernel follows its records in launch
//! order.

use std::collections::BTreeMap;

use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;

use super::roles::{CallId, CallRecord, Kernel, KernelKind, NodeRole, OperatorLevel};
use crate::collective_kind::Collective;
use crate::formats::chakra::arguments::{Tensor, total_bytes};
use crate::formats::chakra::file::{MAX_DEPENDENCIES, RankFile, Wait, too_large};
use crate::formats::chakra::findings::{Finding, Findings};
use crate::formats::chakra::groups::UNNAMED;
use crate::formats::chakra::work::{MessagePeer, Work};

/// What the host's records say of the kernels that communicate.
#[derive(Default)]
pub struct Calls {
    /// The kernel that each wait node waits for.
    pub awaited: BTreeMap<u32, u32>,
    /// The sends and receives that each kernel carries out beside its first.
    batches: BTreeMap<u32, Vec<Work>>,
}

/// Walks through the nodes in launch order, and matches each kernel to the calls that are open.
struct Matcher<'a> {
    file: &'a mut RankFile,
    findings: &'a mut Findings,
    calls: Calls,
    /// The latest call, or all the sends and receives of the latest batch.
    open: Vec<CallRecord>,
    /// Whether the host has done nothing else since those calls, so that another send or receive joins them.
    can_batch: bool,
    /// The kernel of each call, if it has one.
    kernels: BTreeMap<CallId, Option<u32>>,
    latest_kernel: Option<u32>,
}

/// Gives each kernel that communicates the group, peer and tensors of its call. Afterwards the `inputs` of such a
/// kernel are what it reads, and its `outputs` what it is known to write.
pub(super) fn attach(roles: &mut [NodeRole], order: &[u32], file: &mut RankFile, findings: &mut Findings) -> Calls {
    let mut matcher = Matcher {
        file,
        findings,
        calls: Calls::default(),
        open: Vec::new(),
        can_batch: false,
        kernels: BTreeMap::new(),
        latest_kernel: None,
    };
    for &node in order {
        match &mut roles[node as usize] {
            NodeRole::Call(record) => matcher.add_record(node, std::mem::take(record)),
            NodeRole::Wait(id) => matcher.add_wait(node, id),
            NodeRole::Kernel(kernel) => matcher.add_kernel(node, kernel),
            NodeRole::TensorOperator | NodeRole::ScalarRead | NodeRole::WaitTensor(_) => matcher.can_batch = false,
            NodeRole::Other => {}
        }
    }
    matcher.close_calls();
    matcher.calls
}

impl Matcher<'_> {
    fn add_record(&mut self, node: u32, mut record: CallRecord) {
        record.is_timed = matches!(self.file.nodes[node as usize], Work::Timed { time: Picos(1..), .. });
        if let Some(id) = &record.id {
            self.kernels.insert(id.clone(), None);
        }
        if let (Some(group), Some(spacing)) = (&record.group, record.spacing) {
            self.file.definitions.add_recorded(group, || spacing.ranks());
        }
        if let Some(outer) = self.open.last_mut().filter(|outer| outer.level < record.level) {
            outer.merge(record);
            return;
        }
        let is_batch_open = self.open.last().is_some_and(|last| last.sends.is_some() && !last.has_kernel);
        if !(self.can_batch && is_batch_open && record.sends.is_some()) {
            self.close_calls();
        }
        self.open.push(record);
        self.can_batch = true;
    }

    /// Counts the open calls that should have had a kernel, and forgets them all.
    fn close_calls(&mut self) {
        for call in self.open.drain(..) {
            let is_alone = call.spacing.is_some_and(|spacing| spacing.size == 1);
            if !call.has_kernel && !is_alone && call.level > OperatorLevel::Dispatch {
                self.findings.add(if call.is_timed { Finding::CallWithoutKernel } else { Finding::UnprofiledCall }, 1);
            }
        }
    }

    fn add_wait(&mut self, node: u32, id: &CallId) {
        self.can_batch = false;
        // A wait that names no recorded call, as that for a batch may, is taken to be for the latest kernel.
        if let Some(kernel) = self.kernels.get(id).copied().unwrap_or(self.latest_kernel) {
            self.calls.awaited.insert(node, kernel);
        }
    }

    fn add_kernel(&mut self, node: u32, kernel: &mut Kernel) {
        let mut work = self.file.nodes[node as usize];
        if !work.communicates() && kernel.kind != KernelKind::MistypedCommunication {
            return;
        }
        let mut calls = std::mem::take(&mut self.open);
        calls.retain(|call| !call.has_kernel);
        if work.communicates() {
            self.latest_kernel = Some(node);
            for id in calls.iter().filter_map(|call| call.id.clone()) {
                self.kernels.insert(id, Some(node));
            }
            let may_be_messages = kernel.kind == KernelKind::SendReceive || matches!(work, Work::Message { .. });
            if may_be_messages && calls.first().is_some_and(|call| call.sends.is_some()) {
                work = self.messages(node, work, &calls, kernel);
            } else {
                work = self.single_call(work, calls.last().unwrap_or(&CallRecord::default()), kernel);
            }
            self.file.nodes[node as usize] = work;
        }
        // Inner operators of the call may yet follow its kernel.
        for call in &mut calls {
            call.has_kernel = true;
        }
        self.open = calls;
    }

    /// Returns the group that a kernel names, or else that of its call.
    fn group(&mut self, named: u32, call: &CallRecord) -> u32 {
        match &call.group {
            Some(name) if named == UNNAMED => self.file.groups.number(name),
            _ => named,
        }
    }

    /// Completes a kernel that is a collective, or a message of which the host has no record.
    fn single_call(&mut self, mut work: Work, call: &CallRecord, kernel: &mut Kernel) -> Work {
        if !call.inputs.is_empty() {
            kernel.inputs.clone_from(&call.inputs);
        }
        kernel.outputs.extend_from_slice(&call.outputs);
        let mut writes_input = matches!(work, Work::Message { sends: false, .. });
        if let Work::Collective { collective, size, group, .. } = &mut work {
            *group = self.group(*group, call);
            writes_input = matches!(collective, Collective::AllReduce | Collective::Broadcast | Collective::Reduce);
            // Older converters list a kernel before its call, so the open call may be that of an earlier kernel.
            let is_this_kernels_call = kernel.inputs.iter().all(|tensor| call.operands.contains(tensor));
            if call.outputs.is_empty() && !writes_input && is_this_kernels_call {
                let is_input = |tensor: &Tensor| kernel.inputs.contains(tensor);
                kernel.outputs.extend(call.operands.iter().filter(|tensor| !is_input(tensor)).cloned());
            }
            // The converter adds up all the tensors of whichever operator it links the kernel to.
            let input = total_bytes(&call.inputs);
            let counts_output = *size == input.saturating_add(total_bytes(&call.outputs));
            if input > 0 && *size != input && (*size == 0 || counts_output) {
                *size = input;
                self.findings.add(Finding::SizeFromTensors, 1);
            }
        }
        if writes_input {
            if kernel.inputs.is_empty() {
                kernel.inputs.clone_from(&call.operands);
            }
            kernel.outputs.extend_from_slice(&kernel.inputs);
        }
        work
    }

    /// Makes a message of each send and receive that one kernel carries out, and returns the first.
    fn messages(&mut self, node: u32, written: Work, calls: &[CallRecord], kernel: &mut Kernel) -> Work {
        let (Work::Collective { size, group, .. } | Work::Message { size, group, .. }) = written else {
            return written;
        };
        if matches!(written, Work::Message { peer: MessagePeer::Rank(_), .. }) && calls.len() == 1 {
            return self.single_call(written, &calls[0], kernel);
        }
        let mut messages = Vec::new();
        let kernel_tensors = std::mem::take(&mut kernel.inputs);
        kernel.outputs.clear();
        for call in calls {
            let sends = call.sends == Some(true);
            let tensors = [&call.inputs, &call.operands].into_iter().find(|tensors| !tensors.is_empty());
            let tensors = tensors.unwrap_or(&kernel_tensors);
            kernel.inputs.extend_from_slice(tensors);
            if !sends {
                kernel.outputs.extend_from_slice(tensors);
            }
            // The kernel's own size is that of only one message of a batch.
            let is_size_right = calls.len() == 1 && size > 0 || tensors.is_empty();
            messages.push(Work::Message {
                sends,
                peer: call.peer.map_or(MessagePeer::Unnamed, MessagePeer::Member),
                tag: 0,
                size: if is_size_right { size } else { total_bytes(tensors) },
                group: self.group(if call.group.is_some() { UNNAMED } else { group }, call),
            });
        }
        let first = messages.remove(0);
        if !messages.is_empty() {
            self.calls.batches.insert(node, messages);
        }
        first
    }
}

impl Calls {
    /// Adds a node for each further message of a batch, which waits and is waited for as the batch's kernel is. Lists
    /// all the file's messages in launch `order`.
    pub(super) fn add_batches(self, order: &[u32], file: &mut RankFile) -> Result<(), Diagnostic> {
        let mut ids = file.ids.to_vec();
        let mut added = BTreeMap::new();
        for (kernel, messages) in self.batches {
            let first = file.nodes.len() as u32;
            let predecessors = file.predecessors.of(kernel).to_vec();
            for message in messages {
                file.nodes.push(message);
                file.predecessors.push(predecessors.iter().copied());
                ids.push(ids[kernel as usize]);
            }
            added.insert(kernel, first..file.nodes.len() as u32);
        }
        file.ids = ids.into();

        let with_batch = |node: u32| [node].into_iter().chain(added.get(&node).cloned().unwrap_or_default());
        for wait in std::mem::take(&mut file.waits) {
            for predecessor in with_batch(wait.predecessor) {
                file.waits.extend(with_batch(wait.successor).map(|successor| Wait { predecessor, successor, ..wait }));
                if file.waits.len() > MAX_DEPENDENCIES {
                    return Err(too_large());
                }
            }
        }
        let is_message = |node: &u32| matches!(file.nodes[*node as usize], Work::Message { .. });
        file.messages = order.iter().copied().filter(is_message).flat_map(with_batch).collect();
        Ok(())
    }
}
