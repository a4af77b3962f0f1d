//! Restores the order of a capture's kernels.
//!
//! Kernels of one stream run in launch order. Between streams, PyTorch makes a call's kernel wait for all that the
//! calling stream holds, and makes a stream wait for that kernel before it uses the result. The capture shows those
//! waits in its wait records and in the tensors that kernels share. Where it shows neither, a wait is guessed.

use std::collections::{BTreeMap, BTreeSet};

use super::calls::Calls;
use super::{Capture, Kernel, KernelKind, Role};
use crate::collective_kind::Collective;
use crate::formats::chakra::arguments::Tensor;
use crate::formats::chakra::file::{File, Wait};
use crate::formats::chakra::findings::{Finding, Findings};
use crate::formats::chakra::work::{Peer, Work};
use flitwise_base::units::Picos;

/// A search for a tensor's last use looks at this many uses of its storage on each stream. Only a buffer that holds
/// many tensors, such as all the gradients of a model, has more than a few that differ.
const MAX_USES_SEARCHED: usize = 4096;

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Stream {
    Numbered(i64),
    /// Where kernels name no stream, they get those that PyTorch uses by default: one for compute, one for the
    /// collectives of each group, and one for the messages with each peer.
    Compute,
    Collectives {
        group: u32,
    },
    Messages {
        group: u32,
        peer: Peer,
        sends: bool,
    },
}

impl Stream {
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
    stream: Stream,
    communicates: bool,
}

/// A kernel's use of a tensor.
#[derive(Clone, Copy)]
struct Use<'a> {
    launch: usize,
    tensor: &'a Tensor,
    writes: bool,
}

/// What is known of a kernel that communicates.
struct Communication {
    /// The stream from which the host made the call, and whether the call's tensors show that.
    caller: Option<Stream>,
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
    /// The place of the wait itself.
    Recorded,
}

struct Restorer<'a> {
    file: &'a mut File,
    is_sharded: bool,
    /// The stream that computes for the longest time.
    main_stream: Option<Stream>,
    launches: Vec<Launch<'a>>,
    /// The launch of each node.
    launch_of: BTreeMap<u32, usize>,
    /// The launches that each stream's next kernel waits for: the stream's latest, and those that it was told to wait for.
    frontiers: BTreeMap<Stream, Vec<usize>>,
    /// The uses of each storage on each stream, in launch order.
    uses: BTreeMap<i64, BTreeMap<Stream, Vec<Use<'a>>>>,
    /// The results of communication that nothing has been seen to need yet, keyed by storage and stream.
    unread: BTreeMap<i64, BTreeMap<Stream, Vec<Use<'a>>>>,
    /// The launches that communicate, keyed by their numbers.
    communications: BTreeMap<usize, Communication>,
}

/// Adds to `file.waits` the order of the kernels. `order` has all its nodes in launch order.
pub(super) fn restore(capture: &Capture, order: &[u32], calls: &Calls, file: &mut File, findings: &mut Findings) {
    restore_host_waits(&capture.roles, order, file, findings);
    let mut restorer = Restorer {
        is_sharded: capture.is_sharded,
        main_stream: main_stream(&capture.roles, &file.nodes),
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
        match &capture.roles[node as usize] {
            Role::Kernel(kernel) => restorer.launch(node, kernel),
            Role::WaitTensor(tensors) => restorer.wait_for_tensors(tensors),
            Role::Wait(_) => {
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
fn restore_host_waits(roles: &[Role], order: &[u32], file: &mut File, findings: &mut Findings) {
    let mut latest_host = None;
    let mut awaited_copy = None;
    for &node in order {
        if file.nodes[node as usize].is_on_host() {
            latest_host = Some(node as usize);
            if let Some(leader) = awaited_copy.take() {
                file.waits.push(Wait { leader, follower: node, is_guess: false });
            }
        } else if let (Role::Kernel(kernel), Some(launcher)) = (&roles[node as usize], latest_host)
            && let KernelKind::CopyToHost { is_pageable } = kernel.kind
            && (is_pageable || matches!(roles[launcher], Role::ScalarRead))
        {
            file.nodes[launcher] = Work::Timed { time: Picos(0), on_host: true };
            awaited_copy = Some(node);
            findings.add(Finding::HostWait, 1);
        }
    }
}

fn main_stream(roles: &[Role], nodes: &[Work]) -> Option<Stream> {
    let mut times = BTreeMap::<Stream, Picos>::new();
    for (role, &work) in roles.iter().zip(nodes) {
        if let (Role::Kernel(kernel), false) = (role, work.communicates()) {
            let total = times.entry(Stream::of(kernel, work)).or_default();
            *total = *total + if let Work::Timed { time, .. } = work { time } else { Picos(1) };
        }
    }
    times.into_iter().max_by_key(|&(_, time)| time).map(|(stream, _)| stream)
}

impl<'a> Restorer<'a> {
    fn add_wait(&mut self, leader: usize, follower: usize, is_guess: bool) {
        let leader = self.launches[leader].node;
        let follower = self.launches[follower].node;
        self.file.waits.push(Wait { leader, follower, is_guess });
    }

    /// A recorded wait replaces any other evidence, and a use counts only if it is the first.
    fn add_evidence(&mut self, launch: usize, evidence: Evidence) {
        if let Some(communication) = self.communications.get_mut(&launch)
            && (evidence == Evidence::Recorded || communication.evidence == Evidence::None)
        {
            communication.evidence = evidence;
        }
    }

    /// Some converters do record that a node waits for communication.
    fn note_recorded_waits(&mut self, node: u32) {
        if self.file.nodes[node as usize].communicates() {
            return;
        }
        for leader in self.file.leaders.of(node) {
            if self.file.nodes[*leader as usize].communicates()
                && let Some(communication) = self.communications.get_mut(&self.launch_of[leader])
            {
                communication.evidence = Evidence::Recorded;
            }
        }
    }

    fn launch(&mut self, node: u32, kernel: &'a Kernel) {
        let work = self.file.nodes[node as usize];
        let stream = Stream::of(kernel, work);
        let communicates = work.communicates();
        let launch = self.launches.len();
        self.launches.push(Launch { node, kernel, stream, communicates });
        self.launch_of.insert(node, launch);
        if communicates {
            self.add_communication(launch);
        }

        // An operator that returns no tensor, such as an optimiser's `_foreach_add_`, works in place.
        let writes_inputs = kernel.outputs.is_empty() && !communicates;
        let inputs = kernel.inputs.iter().map(|tensor| Use { launch, tensor, writes: writes_inputs });
        let outputs = kernel.outputs.iter().map(|tensor| Use { launch, tensor, writes: true });
        let uses: Vec<Use> = inputs.chain(outputs).collect();
        let mut leaders = BTreeSet::from_iter(self.frontiers.insert(stream, vec![launch]).unwrap_or_default());
        for own in &uses {
            leaders.extend(self.conflicts(own, stream));
            for writer in self.take_unread(own.tensor, communicates.then_some(stream)) {
                self.add_evidence(writer, Evidence::FirstUse(launch));
                leaders.insert(writer);
            }
        }
        for leader in leaders {
            self.add_wait(leader, launch, false);
        }
        for own in uses {
            if communicates && own.writes {
                self.unread.entry(own.tensor.storage).or_default().entry(stream).or_default().push(own);
            }
            self.uses.entry(own.tensor.storage).or_default().entry(stream).or_default().push(own);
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

    /// On each stream, the latest use of the memory of `tensor` that `is_wanted` accepts.
    fn latest_uses(&self, tensor: &Tensor, is_wanted: impl Fn(&Use) -> bool, except: Option<Stream>) -> Vec<usize> {
        let mut launches = Vec::new();
        for (&stream, uses) in self.uses.get(&tensor.storage).into_iter().flatten() {
            if Some(stream) != except {
                let mut recent = uses.iter().rev().take(MAX_USES_SEARCHED);
                let latest = recent.find(|other| other.tensor.overlaps(tensor) && is_wanted(other));
                launches.extend(latest.map(|other| other.launch));
            }
        }
        launches
    }

    /// The launches on other streams that must come before a use: those that write what it reads, or use what it writes.
    fn conflicts(&self, own: &Use, stream: Stream) -> Vec<usize> {
        self.latest_uses(own.tensor, |other| own.writes || other.writes, Some(stream))
    }

    /// The stream of the latest compute kernel that used any of these tensors.
    fn producing_stream(&self, tensors: &[Tensor]) -> Option<Stream> {
        let is_compute = |other: &Use| !self.launches[other.launch].communicates;
        let latest = tensors.iter().flat_map(|tensor| self.latest_uses(tensor, is_compute, None)).max()?;
        Some(self.launches[latest].stream)
    }

    /// The launches of communication whose result is in the memory of `tensor`, and is needed for the first time. Those
    /// of the stream `except` are left, since a call that follows another on one stream shows no wait of the program's.
    fn take_unread(&mut self, tensor: &Tensor, except: Option<Stream>) -> Vec<usize> {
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
            let is_result = |other: &Use| other.writes && self.launches[other.launch].communicates;
            for writer in self.latest_uses(tensor, is_result, None) {
                self.wait_for_call(writer);
            }
        }
    }

    /// Makes the stream from which a call was made wait for its kernel.
    fn wait_for_call(&mut self, launch: usize) {
        let Launch { node, kernel, .. } = self.launches[launch];
        // FSDP waits on a side stream that may have no kernel of its own, so only the tensors show who needs the result.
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

    /// A backward pass starts an all-reduce for each bucket of gradients, and uses none until it has started them all.
    /// The program may then wait for all at once or for each at its use, and tensors do not show which. The first is
    /// taken, as a guess, so that the run gives both times.
    fn join_gradient_waits(&mut self, findings: &mut Findings) {
        let mut guesses = Vec::new();
        // By stream, the first use of the earliest of its latest run of all-reduces.
        let mut shared_waits = BTreeMap::<Stream, usize>::new();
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
                    && !self.ran_beside(launch, wait)
            };
            match shared_waits.get(&stream).copied().filter(can_share) {
                Some(wait) => guesses.push((launch, wait)),
                None => _ = shared_waits.insert(stream, first_use),
            }
        }
        findings.add(Finding::SharedWait, guesses.len() as u64);
        for (leader, follower) in guesses {
            self.add_wait(leader, follower, true);
        }
    }

    /// Whether the capture shows that `later` started before `launch` ended. Times are whole microseconds.
    fn ran_beside(&self, launch: usize, later: usize) -> bool {
        match (self.launches[launch].kernel.span, self.launches[later].kernel.span) {
            (Some(own), Some(other)) => other.start.saturating_add(1) < own.end,
            _ => false,
        }
    }

    /// Makes each call wait for its calling stream, and guesses the waits for the calls that nothing is seen to wait for.
    fn finish(mut self, findings: &mut Findings) {
        let is_main_compute = |launch: &Launch| !launch.communicates && Some(launch.stream) == self.main_stream;
        let compute: Vec<usize> =
            (0..self.launches.len()).filter(|&own| is_main_compute(&self.launches[own])).collect();
        for (launch, communication) in std::mem::take(&mut self.communications) {
            let Communication { is_caller_known, evidence, ahead, .. } = communication;
            let is_awaited = evidence != Evidence::None;
            let is_leader_guess = !is_caller_known && !is_awaited;
            let leaders = self.leaders_of(launch, ahead, &compute);
            let followers = if is_awaited { Vec::new() } else { self.guess_followers(launch, &compute) };
            if is_leader_guess && !leaders.is_empty() || !followers.is_empty() {
                findings.add(Finding::GuessedWait, 1);
            } else if is_awaited {
                findings.add(Finding::RestoredWait, 1);
            }
            for leader in leaders {
                self.add_wait(leader, launch, is_leader_guess);
            }
            for follower in followers {
                self.add_wait(launch, follower, true);
            }
        }
    }

    /// The launches that a call waits for, of those that were `ahead` of it on the calling stream.
    fn leaders_of(&self, launch: usize, mut ahead: Vec<usize>, compute: &[usize]) -> Vec<usize> {
        let Launch { node, kernel, .. } = self.launches[launch];
        let is_compute_kernel = |work: Work| work.is_on_device() && !work.communicates();
        if self.file.leaders.of(node).iter().any(|&leader| is_compute_kernel(self.file.nodes[leader as usize])) {
            // The converter has recorded which kernel it waits for.
            return Vec::new();
        }
        // It did not wait for a kernel that ended after it started. Times are whole microseconds.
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

    /// The kernels that a call would block if it were waited for at once: the next on the main stream, and the next
    /// call. A kernel that the capture shows running beside it is passed over.
    fn guess_followers(&self, launch: usize, compute: &[usize]) -> Vec<usize> {
        let stream = self.launches[launch].stream;
        let ran_beside = |other: &usize| self.ran_beside(launch, *other);
        let later = &compute[compute.partition_point(|&other| other < launch)..];
        let next_compute = later.get(later.partition_point(ran_beside)).copied();
        let mut between = launch + 1..next_compute.unwrap_or(self.launches.len());
        let next_call = between.find(|&other| self.launches[other].communicates);
        let next_call = next_call.filter(|other| self.launches[*other].stream != stream && !ran_beside(other));
        next_compute.into_iter().chain(next_call).collect()
    }
}
