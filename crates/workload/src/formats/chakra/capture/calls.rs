//! The host's records of communication calls, and the kernels that they belong to.
//!
//! One call is up to three nested operators, such as `c10d::send`, `record_param_comms` and `nccl:send 0->1`. Between
//! them they name its group, its peer and its tensors. Its kernel follows them in launch order.

use std::collections::BTreeMap;

use super::{Kernel, KernelKind, Role};
use crate::collective_kind::Collective;
use crate::formats::chakra::arguments::{self, Literal, Tensor, total_bytes};
use crate::formats::chakra::file::{File, MAX_DEPENDENCIES, Wait, too_large};
use crate::formats::chakra::findings::{Finding, Findings};
use crate::formats::chakra::groups::UNNAMED;
use crate::formats::chakra::records::NodeText;
use crate::formats::chakra::work::{Peer, Work};
use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;

/// No job has this many ranks, and a damaged size must not take all memory.
const MAX_GROUP_SIZE: u32 = 1 << 18;

/// The operators of a call, from the outermost in.
#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
enum Level {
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
struct Spacing {
    first: u32,
    stride: u32,
    size: u32,
}

/// What one or more of a call's operators say of it.
#[derive(Default)]
pub struct CallRecord {
    level: Level,
    id: Option<CallId>,
    group: Option<String>,
    spacing: Option<Spacing>,
    /// Set for a send or a receive, with the peer's place in the group if that is recorded.
    sends: Option<bool>,
    peer: Option<u32>,
    inputs: Vec<Tensor>,
    outputs: Vec<Tensor>,
    /// The tensors of the dispatcher's operator, which does not tell inputs from outputs.
    operands: Vec<Tensor>,
    /// Whether the profiler timed the call, and whether a kernel was found for it.
    is_timed: bool,
    has_kernel: bool,
}

/// The role of a host operator that may be a part of a call, or a wait for one.
pub(super) fn role(name: &str, record: &[u8]) -> Role {
    if name.starts_with("record_param_comms") {
        return parameters_role(&NodeText::of(record)).unwrap_or(Role::Other);
    }
    let tensors = || arguments::tensors(&arguments::parse(&NodeText::of(record).inputs()));
    if let Some(operation) = name.strip_prefix("c10d::") {
        let call = CallRecord { sends: direction(operation), operands: tensors(), ..CallRecord::default() };
        return Role::Call(Box::new(call));
    }
    match name.strip_prefix("nccl:").or(name.strip_prefix("gloo:")) {
        None | Some("coalesced") => Role::Other,
        Some(operation) => {
            // The peer comes last, in `send 0->1` as in `recv 1<-0`.
            let ends = operation.split_once("->").or(operation.split_once("<-"));
            Role::Call(Box::new(CallRecord {
                level: Level::Backend,
                sends: direction(operation),
                peer: ends.and_then(|(_, peer)| peer.trim().parse().ok()),
                inputs: tensors(),
                ..CallRecord::default()
            }))
        }
    }
}

/// Whether an operation sends, if it is a send or a receive.
fn direction(operation: &str) -> Option<bool> {
    let sends = operation.starts_with("send");
    (sends || operation.starts_with("recv")).then_some(sends)
}

/// Reads the arguments of `record_param_comms`. They are the input tensors, if the operation has any, then the sequence
/// number, the group, a rank, the operation's name and two lists of split sizes. Newer versions of PyTorch add the
/// group's first rank, stride and size.
fn parameters_role(text: &NodeText) -> Option<Role> {
    use Literal::{Integer, List, Other, Text};
    let inputs = text.inputs();
    let arguments = arguments::parse(&inputs);
    let name_place = arguments.windows(2).position(|pair| matches!(pair, [Integer(_), Text(_)]))? + 1;
    let [tensors @ .., sequence, group, Integer(rank), Text(operation)] = &arguments[..=name_place] else {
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
    let (sequence, is_point_to_point) = match sequence {
        Integer(number) => (*number, false),
        List(pair) => match pair[..] {
            [Integer(number), ref flag] => (number, *flag == Other("True")),
            _ => return None,
        },
        _ => return None,
    };
    // Older versions have a number that stands for the group only within one process.
    let id = CallId { group: group_name.clone().unwrap_or_else(|| format!("{group:?}")), sequence, is_point_to_point };
    if *operation == "wait" {
        return Some(Role::Wait(Box::new(id)));
    }
    if tensors.is_empty() {
        return None;
    }
    let sends = direction(operation);
    Some(Role::Call(Box::new(CallRecord {
        level: Level::Parameters,
        id: Some(id),
        group: group_name,
        spacing: arguments.get(name_place + 3..).and_then(Spacing::of),
        sends,
        peer: sends.and(u32::try_from(*rank).ok()),
        inputs: arguments::tensors(tensors),
        outputs: arguments::tensors(&arguments::parse(&text.outputs())),
        ..CallRecord::default()
    })))
}

impl Spacing {
    fn of(arguments: &[Literal]) -> Option<Self> {
        let &[Literal::Integer(first), Literal::Integer(stride), Literal::Integer(size), ..] = arguments else {
            return None;
        };
        let stride = if first < 0 { 0 } else { stride.try_into().unwrap_or(0) };
        Some(Self { first: first.try_into().unwrap_or(0), stride, size: size.try_into().ok()? })
    }

    fn ranks(self) -> Option<Vec<u32>> {
        let ranks = (0..self.size).map(|place| self.first.saturating_add(place.saturating_mul(self.stride)));
        (self.stride > 0 && (1..=MAX_GROUP_SIZE).contains(&self.size)).then(|| ranks.collect())
    }
}

impl CallRecord {
    /// Adds what an operator inside this one says.
    fn merge(&mut self, inner: Self) {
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

/// What the host's records say of the kernels that communicate.
#[derive(Default)]
pub struct Calls {
    /// The kernel that each wait node waits for.
    pub awaited: BTreeMap<u32, u32>,
    /// The sends and receives that each kernel carries out beside its first.
    batches: BTreeMap<u32, Vec<Work>>,
}

struct Matcher<'a> {
    file: &'a mut File,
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
pub(super) fn attach(roles: &mut [Role], order: &[u32], file: &mut File, findings: &mut Findings) -> Calls {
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
            Role::Call(record) => matcher.add_record(node, std::mem::take(record)),
            Role::Wait(id) => matcher.add_wait(node, id),
            Role::Kernel(kernel) => matcher.add_kernel(node, kernel),
            Role::TensorOperator | Role::ScalarRead | Role::WaitTensor(_) => matcher.can_batch = false,
            Role::Other => {}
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
            return outer.merge(record);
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
            if !call.has_kernel && !is_alone && call.level > Level::Dispatch {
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

    /// The group that a kernel names, or else that of its call.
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
            let is_own_call = kernel.inputs.iter().all(|tensor| call.operands.contains(tensor));
            if call.outputs.is_empty() && !writes_input && is_own_call {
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
            kernel.inputs.extend_from_slice(if kernel.inputs.is_empty() { &call.operands } else { &[] });
            kernel.outputs.extend_from_slice(&kernel.inputs);
        }
        work
    }

    /// Makes a message of each send and receive that one kernel carries out, and returns the first.
    fn messages(&mut self, node: u32, written: Work, calls: &[CallRecord], kernel: &mut Kernel) -> Work {
        let (Work::Collective { size, group, .. } | Work::Message { size, group, .. }) = written else {
            return written;
        };
        if matches!(written, Work::Message { peer: Peer::Rank(_), .. }) && calls.len() == 1 {
            return self.single_call(written, &calls[0], kernel);
        }
        let mut messages = Vec::new();
        let own_tensors = std::mem::take(&mut kernel.inputs);
        kernel.outputs.clear();
        for call in calls {
            let sends = call.sends == Some(true);
            let tensors = [&call.inputs, &call.operands].into_iter().find(|tensors| !tensors.is_empty());
            let tensors = tensors.unwrap_or(&own_tensors);
            kernel.inputs.extend_from_slice(tensors);
            if !sends {
                kernel.outputs.extend_from_slice(tensors);
            }
            // The kernel's own size is that of only one message of a batch.
            let is_size_right = calls.len() == 1 && size > 0 || tensors.is_empty();
            messages.push(Work::Message {
                sends,
                peer: call.peer.map_or(Peer::Unnamed, Peer::Member),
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
    pub(super) fn add_batches(self, order: &[u32], file: &mut File) -> Result<(), Diagnostic> {
        let mut ids = file.ids.to_vec();
        let mut added = BTreeMap::new();
        for (kernel, messages) in self.batches {
            let first = file.nodes.len() as u32;
            let leaders = file.leaders.of(kernel).to_vec();
            for message in messages {
                file.nodes.push(message);
                file.leaders.push(leaders.iter().copied());
                ids.push(ids[kernel as usize]);
            }
            added.insert(kernel, first..file.nodes.len() as u32);
        }
        file.ids = ids.into();

        let with_batch = |node: u32| [node].into_iter().chain(added.get(&node).cloned().unwrap_or_default());
        for wait in std::mem::take(&mut file.waits) {
            for leader in with_batch(wait.leader) {
                file.waits.extend(with_batch(wait.follower).map(|follower| Wait { leader, follower, ..wait }));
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
