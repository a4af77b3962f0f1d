//! Joins the files of a trace into one graph.

use std::collections::BTreeMap;

use flitwise_base::config::{Diagnostic, Location};
use flitwise_cluster::Rank;

use super::file::{RankFile, Wait};
use super::group_file::GroupFile;
use super::groups::Members;
use super::work::{MessagePeer, Work, peer_attribute};
use crate::collective_kind::Collective;
use crate::graph::{CallSpec, Graph, MessageKey, NodeRef, Origin, ProgramWriter, Task};
use crate::keys::{DIMENSIONS, PATH};
use crate::roofline::{Kernel, KernelTimes, Roofline};

/// A group as a node names it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GroupReference {
    /// The number of the group's name in the node's file.
    name: u32,
    /// A bit for each dimension that the node spans, if it leaves some out.
    dimensions: Option<u32>,
}

/// Identifies a communicator. Two ranks mean the same one if they agree on both its name and its members.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Communicator {
    name: String,
    members: Vec<Rank>,
}

/// Adds the ranks to a graph one after another, through [`add_rank`](Self::add_rank).
pub struct GraphBuilder<'a> {
    files: &'a [RankFile],
    groups: &'a GroupFile,
    pub graph: Graph,
    /// The graph's group for each communicator.
    communicators: BTreeMap<Communicator, u32>,
    /// The graph's group for each reference of the rank that is being added.
    rank_groups: BTreeMap<GroupReference, u32>,
    /// The program of the rank that is being added. Its communicators are labelled with their groups.
    writer: ProgramWriter<u32>,
    /// The number of collectives that have only one member.
    pub lone_collectives: u64,
    /// The times of all the compute nodes so far.
    kernels: KernelTimes,
    /// The bytes of one unit of a size.
    element: u64,
    /// The roofline, if any node needs one for its time.
    roofline: Option<Roofline>,
    /// The size of each dimension of the network, from `workload.dimensions`.
    dimensions: Option<&'a [u32]>,
}

fn blame_path(error: Diagnostic) -> Diagnostic {
    error.at(Location::Key(PATH.name()))
}

impl<'a> GraphBuilder<'a> {
    pub fn new(
        files: &'a [RankFile],
        groups: &'a GroupFile,
        ranks: u32,
        element: u64,
        roofline: Option<Roofline>,
        dimensions: Option<&'a [u32]>,
    ) -> Self {
        Self {
            files,
            groups,
            graph: Graph::new(ranks as usize),
            communicators: BTreeMap::new(),
            rank_groups: BTreeMap::new(),
            writer: ProgramWriter::new(),
            lone_collectives: 0,
            kernels: KernelTimes::default(),
            element,
            roofline,
            dimensions,
        }
    }

    pub fn group_count(&self) -> usize {
        self.communicators.len()
    }

    /// Returns the share of the compute time that memory bandwidth limits, unless the trace has its own times.
    pub fn memory_bound_share(&self) -> Option<f64> {
        self.kernels.memory_bound_share().filter(|_| self.roofline.is_some())
    }

    fn file(&self, rank: Rank) -> &'a RankFile {
        &self.files[rank as usize % self.files.len()]
    }

    pub fn add_rank(&mut self, rank: Rank) -> Result<(), Diagnostic> {
        let file = self.file(rank);
        self.rank_groups.clear();
        self.graph.set_origin(rank, Origin { file_name: file.name.clone(), ids: file.ids.clone() });
        for (node, &work) in (0..).zip(&file.nodes) {
            let task = self.task(work);
            self.writer.add(task, file.predecessors.of(node).iter().copied());
            self.join_collective(rank, node, work)?;
        }
        for &Wait { predecessor, successor, is_guess } in &file.waits {
            if is_guess {
                self.writer.add_guessed_edge(predecessor, successor);
            } else {
                self.writer.add_edge(predecessor, successor);
            }
        }
        for &node in &file.messages {
            self.match_message(rank, node, file.nodes[node as usize])?;
        }
        self.writer.prioritise_by(&file.ids);
        let (program, groups) = std::mem::replace(&mut self.writer, ProgramWriter::new()).finish();
        let program = self.graph.share(program);
        self.graph.add_rank(&program, groups).map_err(blame_path)
    }

    /// Returns the task of a node. One that communicates is empty until it joins its call.
    fn task(&mut self, work: Work) -> Task {
        match work {
            Work::Timed { time, on_host: true } => Task::Host(time),
            Work::Timed { time, on_host: false } => {
                self.kernels.add(Kernel { time, is_memory_bound: false });
                Task::Compute(time)
            }
            Work::Estimated { operations, size } => {
                let roofline = self.roofline.expect("a trace with estimated nodes has a roofline");
                let kernel = roofline.kernel(operations as f64, size as f64 * self.element as f64);
                self.kernels.add(kernel);
                Task::Compute(kernel.time)
            }
            Work::Nothing | Work::Collective { .. } | Work::Message { .. } => Task::EMPTY,
        }
    }

    fn join_collective(&mut self, rank: Rank, node: u32, work: Work) -> Result<(), Diagnostic> {
        let Work::Collective { collective, size, group, dimensions } = work else { return Ok(()) };
        let group = self.group(rank, node, GroupReference { name: group, dimensions })?;
        let members = self.graph.members(group).len() as u64;
        if members == 1 {
            self.lone_collectives += 1;
        }
        // A trace gives one rank's input, and the graph takes the whole buffer.
        let inputs = match collective {
            Collective::AllGather | Collective::Gather => members,
            Collective::Barrier => 0,
            _ => 1,
        };
        let size = size.saturating_mul(self.element * inputs);
        self.writer.join_call(node, group, CallSpec { collective, size });
        Ok(())
    }

    fn match_message(&mut self, rank: Rank, node: u32, work: Work) -> Result<(), Diagnostic> {
        let Work::Message { sends, peer, mut tag, size, group } = work else { return Ok(()) };
        let peer = match peer {
            MessagePeer::Rank(peer) => peer,
            MessagePeer::Member(_) | MessagePeer::Unnamed => {
                let group = self.group(rank, node, GroupReference { name: group, dimensions: None })?;
                // NCCL has no tags, and matches the messages of each communicator apart from those of the others.
                tag = tag.wrapping_add(i64::from(group) << 32);
                self.peer_in_group(rank, node, group, peer, sends)?.into()
            }
        };
        let ranks = self.graph.rank_count();
        if peer == i64::from(rank) || !(0..i64::from(ranks)).contains(&peer) {
            let name = self.graph.describe(NodeRef { rank, node });
            let cause =
                format!("{name} has rank {peer} as its peer, which is not another of the trace's {ranks} ranks");
            return Err(PATH.error(cause, "check that no rank's file is missing"));
        }
        let peer = peer as Rank;
        let key =
            if sends { MessageKey { from: rank, to: peer, tag } } else { MessageKey { from: peer, to: rank, tag } };
        let call = CallSpec { collective: Collective::Send, size: size.saturating_mul(self.element) };
        self.writer.join_call(node, self.graph.message_group(key), call);
        Ok(())
    }

    /// Finds the peer of a message that names only its place in the group, or nothing at all.
    fn peer_in_group(
        &self,
        rank: Rank,
        node: u32,
        group: u32,
        peer: MessagePeer,
        sends: bool,
    ) -> Result<Rank, Diagnostic> {
        let members = self.graph.members(group);
        let found = match (peer, members) {
            (MessagePeer::Member(place), _) => members.get(place as usize).copied(),
            // In a group of two, the peer can only be the other member.
            (_, &[first, second]) if first == rank => Some(second),
            (_, &[first, second]) if second == rank => Some(first),
            _ => None,
        };
        found.ok_or_else(|| {
            let name = self.graph.describe(NodeRef { rank, node });
            let count = members.len();
            if let MessagePeer::Member(place) = peer {
                let cause = format!("{name} has member {place} of its group as its peer, and the group has {count}");
                return PATH.error(cause, "check that no rank's file is missing, and that the groups are this trace's");
            }
            let attribute = peer_attribute(sends);
            let cause =
                format!("{name} has no valid `{attribute}`, and its group of {count} ranks leaves the peer open");
            PATH.error(cause, "add the peer where the trace is made, or capture with a PyTorch that records it")
        })
    }

    /// Returns the graph's group for a group that a node names, and adds it if it is new.
    fn group(&mut self, rank: Rank, node: u32, reference: GroupReference) -> Result<u32, Diagnostic> {
        if let Some(&group) = self.rank_groups.get(&reference) {
            return Ok(group);
        }
        let communicator = self.communicator(rank, node, reference)?;
        let group = *self.communicators.entry(communicator).or_insert_with_key(|communicator| {
            self.graph.add_group(communicator.name.clone(), communicator.members.clone())
        });
        self.rank_groups.insert(reference, group);
        Ok(group)
    }

    fn communicator(&self, rank: Rank, node: u32, reference: GroupReference) -> Result<Communicator, Diagnostic> {
        let Self { groups, files, .. } = *self;
        let ranks = self.graph.rank_count();
        let name = self.file(rank).groups.name(reference.name);
        let node_name = self.graph.describe(NodeRef { rank, node });
        let definition =
            groups.definition(name, rank, files).ok_or_else(|| groups.undefined(name, &node_name, self.file(rank)))?;
        let is_default = matches!(name, "" | "0");
        let all_ranks = || (0..ranks).collect();
        Ok(match (definition, reference.dimensions) {
            (Members::Listed(listed), _) => Communicator {
                name: format!("group {name}"),
                members: groups.checked(name, listed, ranks, &node_name)?,
            },
            (Members::All, _) if !is_default => Communicator { name: format!("group {name}"), members: all_ranks() },
            (Members::All, None) => Communicator { name: "the group of all ranks".into(), members: all_ranks() },
            (Members::All, Some(spanned)) => {
                let members = self.along_dimensions(rank, spanned, &node_name)?;
                Communicator { name: format!("the group along rank {}'s dimensions", members[0]), members }
            }
        })
    }

    /// Returns the ranks that differ from `rank` only in the `spanned` dimensions. The first dimension varies fastest.
    fn along_dimensions(&self, rank: Rank, spanned: u32, node_name: &str) -> Result<Vec<Rank>, Diagnostic> {
        let ranks = self.graph.rank_count();
        let has_all_ranks = |sizes: &&[u32]| {
            sizes.len() <= 32 && sizes.iter().try_fold(1u32, |product, &size| product.checked_mul(size)) == Some(ranks)
        };
        let Some(sizes) = self.dimensions.filter(has_all_ranks) else {
            let cause = format!("{node_name} spans only some dimensions of the network (`involved_dim`)");
            let remedy = format!("list their sizes, whose product must be {ranks}, as ASTRA-sim's `npus_count` does");
            return Err(DIMENSIONS.error(cause, remedy));
        };
        let mut members: Vec<Rank> = (0..ranks).collect();
        let mut stride = 1;
        for (dimension, &size) in sizes.iter().enumerate() {
            if spanned >> dimension & 1 == 0 {
                let coordinate = |rank: Rank| rank / stride % size;
                members.retain(|&other| coordinate(other) == coordinate(rank));
            }
            stride *= size;
        }
        Ok(members)
    }
}
