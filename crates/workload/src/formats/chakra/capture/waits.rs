//! Restores the order of a capture's kernels.
//!
//! Kernels of one stream run in launch order. Between streams, PyTorch makes a call's kernel wait for all that the
//! calling stream holds, and makes a stream wait for that kernel before it uses the result. The capture shows those
//! waits in its wait records and in the tensors that kernels share. Where it shows neither, a wait is guessed.

use std::collections::{BTreeMap, BTreeSet};

use flitwise_base::units::Picos;

use super::calls::Calls;
use super::roles::{Kernel, KernelKind, NodeRole};
use crate::collective_kind::Collective;
use crate::formats::chakra::arguments::Tensor;
use crate::formats::chakra::file::{RankFile, Wait};
use crate::formats::chakra::findings::{Finding, Findings};
use crate::formats::chakra::work::{MessagePeer, Work};

/// A search for a tensor's last use looks at this many uses of its storage on each stream. Only a buffer that holds
/// many tensors, such as all the gradients of a model, has more than a few that differ.
const MAX_USES_SEARCHED: usize = 4096;

/// A CUDA stream. Where kernels name no stream, they get those that PyTorch uses by default: one for compute, one for
/// the collectives of each group, and one for the messages with each peer.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum CudaStream {
    Numbered(i64),
    Compute,
    Collectives { group: u32 },
    Messages { group: u32, peer: MessagePeer, sends: bool },
}

impl CudaStream {
    fn of(kernel: &Kernel, work: Work) -> Self {
        match (kernel.stream, work) {
            (Some(number), _) => Self::Numbered(number),
            (None, Work::Collective { group, .. }) => Self::Collectives { group },
            (None, Work::Message { group, peer, sends, .. }) => Self::Messages { group, peer, sends },
            (None, _) => Self::Compute,
        }
    }
}

/// A kernel, in the list of all kernels in launch order. Its index there is its *launch*.
struct Launch<'a> {
    node: u32,
    kernel: &'a Kernel,
    stream: CudaStream,
    communicates: bool,
}

/// A kernel's use of a tensor.
#[derive(Clone, Copy)]
struct TensorUse<'a> {
    launch: usize,
    tensor: &'a Tensor,
    writes: bool,
}

/// What is known of a kernel that communicates.
struct Communication {
    /// The stream from which the host made the call.
    caller: Option<CudaStream>,
    /// Whether the call's tensors show that stream. Otherwise it is taken to be the main one.
    is_caller_known: bool,
    /// The launches that the calling stream held at the time.
    ahead: Vec<usize>,
    evidence: Evidence,
}

/// What the capture shows of the wait for a kernel that communicates.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Evidence {
    None,
    /// The launch that first uses its result. The wait came no later than that.
    FirstUse(usize),
    /// The capture records the wait itself.
    Recorded,
}

/// Walks through the nodes in launch order, and adds the waits that it finds to the file.
struct Restorer<'a> {
    file: &'a mut RankFile,
    is_sharded: bool,
    /// The stream that computes for the longest time.
    main_stream: Option<CudaStream>,
    launches: Vec<Launch<'a>>,
    /// The launch of each node.
    launch_of: BTreeMap<u32, usize>,
    /// The launches that each stream's next kernel waits for: the stream's latest, and those that it was told to wait
    /// for.
    frontiers: BTreeMap<CudaStream, Vec<usize>>,
    /// The uses of each storage on each stream, in launch order.
    uses: BTreeMap<i64, BTreeMap<CudaStream, Vec<TensorUse<'a>>>>,
    /// The results of communication that nothing has been seen to need yet, keyed by storage and stream.
    unread: BTreeMap<i64, BTreeMap<CudaStream, Vec<TensorUse<'a>>>>,
    /// What is known of each launch that communicates.
    communications: BTreeMap<usize, Communication>,
}

/// Adds to `file.waits` the order of the kernels. `order` has all its nodes in launch order.
pub(super) fn restore(
    roles: &[NodeRole],
    is_sharded: bool,
    order: &[u32],
    calls: &Calls,
    file: &mut RankFile,
    findings: &mut Findings,
) {
    restore_host_waits(roles, order, file, findings);
    let mut restorer = Restorer {
        is_sharded,
        main_stream: main_stream(roles, &file.nodes),
        file,
        launches: Vec::new(),
        launch_of: BTreeMap::new(),
        frontiers: BTreeMap::new(),
        uses: BTreeMap::new(),
        unread: BTreeMap::new(),
        communications: BTreeMap::new(),
    };
    for &node in order {
        restorer.note_recorded_waits(node);
        match &roles[node as usize] {
            NodeRole::Kernel(kernel) => restorer.launch(node, kernel),
            NodeRole::WaitTensor(tensors) => restorer.wait_for_tensors(tensors),
            NodeRole::Wait(_) => {
                if let Some(kernel) = calls.awaited.get(&node) {
                    restorer.wait_for_call(restorer.launch_of[kernel]);
                }
            }
            _ => {}
        }
    }
    restorer.join_gradient_waits(findings);
    restorer.finish(findings);
}

/// Makes the host wait for the copies that it reads at once. The time that was recorded for such an operator is mostly
/// its wait in the captured job, so it is dropped.
fn restore_host_waits(roles: &[NodeRole], order: &[u32], file: &mut RankFile, findings: &mut Findings) {
    let mut latest_host = None;
    let mut awaited_copy = None;
    for &node in order {
        if file.nodes[node as usize].is_on_host() {
            latest_host = Some(node as usize);
            if let Some(predecessor) = awaited_copy.take() {
                file.waits.push(Wait { predecessor, successor: node, is_guess: false });
            }
        } else if let (NodeRole::Kernel(kernel), Some(launcher)) = (&roles[node as usize], latest_host)
            && let KernelKind::CopyToHost { is_pageable } = kernel.kind
            && (is_pageable || matches!(roles[launcher], NodeRole::ScalarRead))
        {
            file.nodes[launcher] = Work::Timed { time: Picos(0), on_host: true };
            awaited_copy = Some(node);
            findings.add(Finding::HostWait, 1);
        }
    }
}

fn main_stream(roles: &[NodeRole], nodes: &[Work]) -> Option<CudaStream> {
    let mut times = BTreeMap::<CudaStream, Picos>::new();
    for (role, &work) in roles.iter().zip(nodes) {
        if let NodeRole::Kernel(kernel) = role
            && !work.communicates()
        {
            let total = times.entry(CudaStream::of(kernel, work)).or_default();
            *total = *total + if let Work::Timed { time, .. } = work { time } else { Picos(1) };
        }
    }
    times.into_iter().max_by_key(|&(_, time)| time).map(|(stream, _)| stream)
}

impl<'a> Restorer<'a> {
    fn add_wait(&mut self, predecessor: usize, successor: usize, is_guess: bool) {
        let predecessor = self.launches[predecessor].node;
        let successor = self.launches[successor].node;
        self.file.waits.push(Wait { predecessor, successor, is_guess });
    }

    /// Notes evidence of the wait for a launch. A recorded wait replaces any other evidence, and a use counts only if
    /// it is the first.
    fn add_evidence(&mut self, launch: usize, evidence: Evidence) {
        if let Some(communication) = self.communications.get_mut(&launch)
            && (evidence == Evidence::Recorded || communication.evidence == Evidence::None)
        {
            communication.evidence = evidence;
        }
    }

    /// Notes the communication that a node depends on in the file itself, as some converters record.
    fn note_recorded_waits(&mut self, node: u32) {
        if self.file.nodes[node as usize].communicates() {
            return;
        }
        for predecessor in self.file.predecessors.of(node) {
            if self.file.nodes[*predecessor as usize].communicates()
                && let Some(communication) = self.communications.get_mut(&self.launch_of[predecessor])
            {
                communication.evidence = Evidence::Recorded;
            }
        }
    }

    fn launch(&mut self, node: u32, kernel: &'a Kernel) {
        let work = self.file.nodes[node as usize];
        let stream = CudaStream::of(kernel, work);
        let communicates = work.communicates();
        let launch = self.launches.len();
        self.launches.push(Launch { node, kernel, stream, communicates });
        self.launch_of.insert(node, launch);
        if communicates {
            self.add_communication(launch);
        }

        // An operator that returns no tensor, such as an optimiser's `_foreach_add_`, works in place.
        let writes_inputs = kernel.outputs.is_empty() && !communicates;
        let inputs = kernel.inputs.iter().map(|tensor| TensorUse { launch, tensor, writes: writes_inputs });
        let outputs = kernel.outputs.iter().map(|tensor| TensorUse { launch, tensor, writes: true });
        let uses: Vec<TensorUse> = inputs.chain(outputs).collect();
        let mut predecessors = BTreeSet::from_iter(self.frontiers.insert(stream, vec![launch]).unwrap_or_default());
        for tensor_use in &uses {
            predecessors.extend(self.conflicts(tensor_use, stream));
            for writer in self.take_unread(tensor_use.tensor, communicates.then_some(stream)) {
                self.add_evidence(writer, Evidence::FirstUse(launch));
                predecessors.insert(writer);
            }
        }
        for predecessor in predecessors {
            self.add_wait(predecessor, launch, false);
        }
        for tensor_use in uses {
            if communicates && tensor_use.writes {
                self.unread.entry(tensor_use.tensor.storage).or_default().entry(stream).or_default().push(tensor_use);
            }
            self.uses.entry(tensor_use.tensor.storage).or_default().entry(stream).or_default().push(tensor_use);
        }
    }

    fn add_communication(&mut self, launch: usize) {
        let Launch { kernel, stream, .. } = self.launches[launch];
        // A call that is not asynchronous may run on the calling stream itself.
        let is_on_main_stream = Some(stream) == self.main_stream;
        let producer = if is_on_main_stream { Some(stream) } else { self.producing_stream(&kernel.inputs) };
        let caller = producer.or(self.main_stream);
        let frontier = caller.filter(|&caller| caller != stream).and_then(|caller| self.frontiers.get(&caller));
        let communication = Communication {
            caller,
            is_caller_known: producer.is_some(),
            ahead: frontier.cloned().unwrap_or_default(),
            evidence: if is_on_main_stream { Evidence::Recorded } else { Evidence::None },
        };
        self.communications.insert(launch, communication);
    }

    /// Returns, for each stream, the launch of the latest use of the memory of `tensor` that `is_wanted` accepts.
    fn latest_uses(
        &self,
        tensor: &Tensor,
        is_wanted: impl Fn(&TensorUse) -> bool,
        except: Option<CudaStream>,
    ) -> Vec<usize> {
        let mut launches = Vec::new();
        for (&stream, uses) in self.uses.get(&tensor.storage).into_iter().flatten() {
            if Some(stream) != except {
                let mut recent = uses.iter().rev().take(MAX_USES_SEARCHED);
                let latest = recent.find(|other| other.tensor.overlaps(tensor) && is_wanted(other));
                if let Some(latest) = latest {
                    launches.push(latest.launch);
                }
            }
        }
        launches
    }

    /// Returns the launches on other streams that must come before a use: those that write what it reads, or use what
    /// it writes.
    fn conflicts(&self, tensor_use: &TensorUse, stream: CudaStream) -> Vec<usize> {
        self.latest_uses(tensor_use.tensor, |other| tensor_use.writes || other.writes, Some(stream))
    }

    /// Returns the stream of the latest compute kernel that used any of these tensors.
    fn producing_stream(&self, tensors: &[Tensor]) -> Option<CudaStream> {
        let is_compute = |other: &TensorUse| !self.launches[other.launch].communicates;
        let latest = tensors.iter().flat_map(|tensor| self.latest_uses(tensor, is_compute, None)).max()?;
        Some(self.launches[latest].stream)
    }

    /// Returns the launches of communication whose result is in the memory of `tensor`, and is needed for the first
    /// time. Those of the stream `except` are left, since a call that follows another on one stream shows no wait of
    /// the program's.
    fn take_unread(&mut self, tensor: &Tensor, except: Option<CudaStream>) -> Vec<usize> {
        let mut launches = Vec::new();
        for (&stream, results) in self.unread.get_mut(&tensor.storage).into_iter().flatten() {
            if Some(stream) != except {
                let needed = results.extract_if(.., |result| result.tensor.overlaps(tensor));
                launches.extend(needed.map(|result| result.launch));
            }
        }
        launches
    }

    /// Waits for the latest calls that write these tensors.
    fn wait_for_tensors(&mut self, tensors: &[Tensor]) {
        for tensor in tensors {
            let is_result = |other: &TensorUse| other.writes && self.launches[other.launch].communicates;
            for writer in self.latest_uses(tensor, is_result, None) {
                self.wait_for_call(writer);
            }
        }
    }

    /// Makes the stream from which a call was made wait for its kernel.
    fn wait_for_call(&mut self, launch: usize) {
        let Launch { node, kernel, .. } = self.launches[launch];
        // FSDP waits on a side stream that may have no kernel of its own, so only the tensors show who needs the
        // result.
        let is_shard_traffic = matches!(
            self.file.nodes[node as usize],
            Work::Collective { collective: Collective::AllGather | Collective::ReduceScatter, .. }
        );
        if self.is_sharded && is_shard_traffic && !kernel.outputs.is_empty() {
            return;
        }
        self.add_evidence(launch, Evidence::Recorded);
        if let Some(caller) = self.communications[&launch].caller {
            self.frontiers.entry(caller).or_default().push(launch);
        }
    }

    /// Guesses that a run of all-reduces is waited for all at once.
    ///
    /// A backward pass starts an all-reduce for each bucket of gradients, and uses none until it has started them all.
    /// The program may then wait for all at once or for each at its use, and tensors do not show which. The first is
    /// taken, as a guess, so that the run gives both times.
    fn join_gradient_waits(&mut self, findings: &mut Findings) {
        let mut guesses = Vec::new();
        // For each stream, this holds the first use of the first all-reduce in its latest run of all-reduces.
        let mut shared_waits = BTreeMap::<CudaStream, usize>::new();
        for (&launch, communication) in &self.communications {
            let Launch { node, stream, .. } = self.launches[launch];
            let work = self.file.nodes[node as usize];
            let (Evidence::FirstUse(first_use), Work::Collective { collective: Collective::AllReduce, .. }) =
                (communication.evidence, work)
            else {
                continue;
            };
            let can_share = |&wait: &usize| {
                (launch..first_use).contains(&wait)
                    && self.launches[wait].stream == self.launches[first_use].stream
                    && self.communications.range(wait..first_use).next().is_none()
                    && !self.overlapped(launch, wait)
            };
            match shared_waits.get(&stream).copied().filter(can_share) {
                Some(wait) => guesses.push((launch, wait)),
                None => {
                    shared_waits.insert(stream, first_use);
                }
            }
        }
        findings.add(Finding::SharedWait, guesses.len() as u64);
        for (predecessor, successor) in guesses {
            self.add_wait(predecessor, successor, true);
        }
    }

    /// Returns whether the capture shows that `later` started before `launch` ended. Times are whole microseconds.
    fn overlapped(&self, launch: usize, later: usize) -> bool {
        match (self.launches[launch].kernel.span, self.launches[later].kernel.span) {
            (Some(span), Some(later_span)) => later_span.start.saturating_add(1) < span.end,
            _ => false,
        }
    }

    /// Makes each call wait for its calling stream, and guesses the waits for the calls that nothing is seen to wait
    /// for.
    fn finish(mut self, findings: &mut Findings) {
        let is_main_compute = |launch: &Launch| !launch.communicates && Some(launch.stream) == self.main_stream;
        let compute: Vec<usize> =
            (0..self.launches.len()).filter(|&launch| is_main_compute(&self.launches[launch])).collect();
        for (launch, communication) in std::mem::take(&mut self.communications) {
            let Communication { is_caller_known, evidence, ahead, .. } = communication;
            let is_awaited = evidence != Evidence::None;
            let is_predecessor_guess = !is_caller_known && !is_awaited;
            let predecessors = self.predecessors_of(launch, ahead, &compute);
            let successors = if is_awaited { Vec::new() } else { self.guess_successors(launch, &compute) };
            if is_predecessor_guess && !predecessors.is_empty() || !successors.is_empty() {
                findings.add(Finding::GuessedWait, 1);
            } else if is_awaited {
                findings.add(Finding::RestoredWait, 1);
            }
            for predecessor in predecessors {
                self.add_wait(predecessor, launch, is_predecessor_guess);
            }
            for successor in successors {
                self.add_wait(launch, successor, true);
            }
        }
    }

    /// Returns the launches that a call waits for, among those that were `ahead` of it on the calling stream.
    fn predecessors_of(&self, launch: usize, mut ahead: Vec<usize>, compute: &[usize]) -> Vec<usize> {
        let Launch { node, kernel, .. } = self.launches[launch];
        let is_compute_kernel = |work: Work| work.is_on_device() && !work.communicates();
        if self
            .file
            .predecessors
            .of(node)
            .iter()
            .any(|&predecessor| is_compute_kernel(self.file.nodes[predecessor as usize]))
        {
            // The converter has recorded which kernel it waits for.
            return Vec::new();
        }
        // The call did not wait for a kernel that ended after the call started. Times are whole microseconds.
        let Some(span) = kernel.span else { return ahead };
        let has_ended = |other: &usize| {
            self.launches[*other].kernel.span.is_none_or(|other| other.end <= span.start.saturating_add(1))
        };
        if !ahead.iter().all(has_ended) {
            ahead.retain(has_ended);
            let earlier = &compute[..compute.partition_point(|&other| other < launch)];
            ahead.extend(earlier[..earlier.partition_point(has_ended)].last());
        }
        ahead
    }

    /// Returns the kernels that a call would block if it were waited for at once: the next on the main stream, and the
    /// next call. A kernel that the capture shows overlapping the call is passed over.
    fn guess_successors(&self, launch: usize, compute: &[usize]) -> Vec<usize> {
        let stream = self.launches[launch].stream;
        let overlapped = |other: &usize| self.overlapped(launch, *other);
        let later = &compute[compute.partition_point(|&other| other < launch)..];
        let next_compute = later.get(later.partition_point(overlapped)).copied();
        let mut between = launch + 1..next_compute.unwrap_or(self.launches.len());
        let next_call = between.find(|&other| self.launches[other].communicates);
        let next_call = next_call.filter(|other| self.launches[*other].stream != stream && !overlapped(other));
        next_compute.into_iter().chain(next_call).collect()
    }
}
