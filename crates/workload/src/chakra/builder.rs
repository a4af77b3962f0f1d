//! Joins the files of a trace into one graph.

use std::collections::BTreeMap;

use super::Trace;
use super::file::{File, Wait};
use super::groups::Members;
use super::work::{Peer, Work, peer_attribute};
use crate::collective::Collective;
use crate::graph::{Graph, Problem, Task};
use crate::roofline::{Kernel, KernelTimes, Roofline};
use crate::trace::KEY;
use flitwise_base::support::Invalid;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

/// A group as a node names it.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct GroupReference {
    /// Its number in the names of the node's file.
    name: u32,
    /// A bit for each dimension that the node spans, if it leaves some out.
    dimensions: Option<u32>,
}

/// Two ranks mean the same communicator if they agree in all of this.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Communicator {
    name: String,
    members: Vec<EndpointId>,
}

pub struct Builder<'a> {
    trace: &'a Trace,
    pub graph: Graph,
    communicators: BTreeMap<Communicator, u32>,
    /// The graph's group for each reference of the rank that is being added.
    own_groups: BTreeMap<GroupReference, u32>,
    /// The number of collectives that have only one member.
    pub lone_collectives: u64,
    /// The times of all the compute nodes so far, by what limits them.
    kernels: KernelTimes,
    uses_roofline: bool,
    /// The bytes of one unit of a size.
    element: u64,
    roofline: Roofline,
    dimensions: Option<&'a [u32]>,
}

fn invalid((cause, remedy): Problem) -> Invalid {
    Invalid::new(KEY, cause, remedy)
}

impl<'a> Builder<'a> {
    pub fn new(trace: &'a Trace, ranks: u32, element: u64, roofline: Roofline, dimensions: Option<&'a [u32]>) -> Self {
        Self {
            trace,
            graph: Graph::new(ranks as usize),
            communicators: BTreeMap::new(),
            own_groups: BTreeMap::new(),
            lone_collectives: 0,
            kernels: KernelTimes::default(),
            uses_roofline: false,
            element,
            roofline,
            dimensions,
        }
    }

    pub fn group_count(&self) -> usize {
        self.communicators.len()
    }

    /// The share of the compute time that memory bandwidth limits, unless the trace has its own times.
    pub fn memory_bound_share(&self) -> Option<f64> {
        self.kernels.memory_bound_share().filter(|_| self.uses_roofline)
    }

    fn file(&self, rank: EndpointId) -> &'a File {
        &self.trace.files[usize::from(rank) % self.trace.files.len()]
    }

    pub fn add_rank(&mut self, rank: EndpointId) -> Result<(), Invalid> {
        let file = self.file(rank);
        self.own_groups.clear();
        self.graph.ranks[usize::from(rank)].origin = Some((file.name.clone(), file.ids.clone()));
        for (node, &work) in (0..).zip(&file.nodes) {
            let task = self.task(work);
            self.graph.add(rank, task, file.leaders.of(node).iter().copied());
            self.join_collective(rank, node, work)?;
        }
        for &Wait { leader, follower, is_guess } in &file.waits {
            if is_guess {
                self.graph.add_guessed_edge(rank, leader, follower);
            } else {
                self.graph.add_edge(rank, leader, follower);
            }
        }
        for &node in &file.messages {
            self.match_message(rank, node, file.nodes[node as usize])?;
        }
        Ok(())
    }

    /// A node that communicates takes no time until it is joined to its call.
    fn task(&mut self, work: Work) -> Task {
        match work {
            Work::Timed { time, on_host: true } => Task::Host(time),
            Work::Timed { time, on_host: false } => {
                self.kernels.add(Kernel { time, is_memory_bound: false });
                Task::Compute(time)
            }
            Work::Estimated { operations, size } => {
                let kernel = self.roofline.kernel(operations as f64, size as f64 * self.element as f64);
                self.kernels.add(kernel);
                self.uses_roofline = true;
                Task::Compute(kernel.time)
            }
            Work::Nothing | Work::Collective { .. } | Work::Message { .. } => Task::Delay(Picos(0)),
        }
    }

    fn join_collective(&mut self, rank: EndpointId, node: u32, work: Work) -> Result<(), Invalid> {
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
        self.graph.join((rank, node), group, collective, size.saturating_mul(self.element * inputs)).map_err(invalid)
    }

    fn match_message(&mut self, rank: EndpointId, node: u32, work: Work) -> Result<(), Invalid> {
        let Work::Message { sends, peer, mut tag, size, group } = work else { return Ok(()) };
        let peer = match peer {
            Peer::Rank(peer) => peer,
            Peer::Member(_) | Peer::Unnamed => {
                let group = self.group(rank, node, GroupReference { name: group, dimensions: None })?;
                // NCCL has no tags, and matches the messages of each communicator apart from those of the others.
                tag = tag.wrapping_add(i64::from(group) << 32);
                self.peer_in_group(rank, node, group, peer, sends)?.into()
            }
        };
        let ranks = self.graph.ranks.len();
        if peer == i64::from(rank) || !(0..ranks as i64).contains(&peer) {
            let name = self.graph.name(rank, node);
            let cause =
                format!("{name} has rank {peer} as its peer, which is not another of the trace's {ranks} ranks");
            return Err(Invalid::new(KEY, cause, "check that no rank's file is missing"));
        }
        let ends = if sends { (rank, peer as EndpointId) } else { (peer as EndpointId, rank) };
        self.graph.message((rank, node), ends, tag, size.saturating_mul(self.element)).map_err(invalid)
    }

    /// The peer of a message that names only its place in the group, or nothing at all.
    fn peer_in_group(
        &self,
        rank: EndpointId,
        node: u32,
        group: u32,
        peer: Peer,
        sends: bool,
    ) -> Result<EndpointId, Invalid> {
        let members = self.graph.members(group);
        let found = match (peer, members) {
            (Peer::Member(place), _) => members.get(place as usize).copied(),
            (_, &[first, second]) if first == rank => Some(second),
            (_, &[first, second]) if second == rank => Some(first),
            _ => None,
        };
        found.ok_or_else(|| {
            let name = self.graph.name(rank, node);
            let count = members.len();
            if let Peer::Member(place) = peer {
                let cause = format!("{name} has member {place} of its group as its peer, and the group has {count}");
                return Invalid::new(
                    KEY,
                    cause,
                    "check that no rank's file is missing, and that the groups are this trace's",
                );
            }
            let attribute = peer_attribute(sends);
            let cause =
                format!("{name} has no valid `{attribute}`, and its group of {count} ranks leaves the peer open");
            Invalid::new(KEY, cause, "add the peer where the trace is made, or capture with a PyTorch that records it")
        })
    }

    /// The graph's group for one that a node names.
    fn group(&mut self, rank: EndpointId, node: u32, reference: GroupReference) -> Result<u32, Invalid> {
        if let Some(&group) = self.own_groups.get(&reference) {
            return Ok(group);
        }
        let communicator = self.communicator(rank, node, reference)?;
        let group = *self.communicators.entry(communicator).or_insert_with_key(|communicator| {
            self.graph.group(communicator.name.clone(), communicator.members.clone())
        });
        self.own_groups.insert(reference, group);
        Ok(group)
    }

    fn communicator(&self, rank: EndpointId, node: u32, reference: GroupReference) -> Result<Communicator, Invalid> {
        let Trace { groups, files, .. } = self.trace;
        let ranks = self.graph.ranks.len() as u32;
        let name = self.file(rank).groups.name(reference.name);
        let user = self.graph.name(rank, node);
        let definition =
            groups.definition(name, rank, files).ok_or_else(|| groups.undefined(name, &user, self.file(rank)))?;
        let is_default = matches!(name, "" | "0");
        let (name, members) = match (definition, reference.dimensions) {
            (Members::Listed(listed), _) => (format!("group {name}"), groups.checked(name, listed, ranks, &user)?),
            (Members::All, _) if !is_default => (format!("group {name}"), (0..ranks as EndpointId).collect()),
            (Members::All, None) => ("the group of all ranks".into(), (0..ranks as EndpointId).collect()),
            (Members::All, Some(spanned)) => {
                let members = self.along_dimensions(rank, spanned, &user)?;
                (format!("the group along rank {}'s dimensions", members[0]), members)
            }
        };
        Ok(Communicator { name, members })
    }

    /// The ranks that differ from `rank` only in the `spanned` dimensions. The first dimension varies fastest.
    fn along_dimensions(&self, rank: EndpointId, spanned: u32, user: &str) -> Result<Vec<EndpointId>, Invalid> {
        let ranks = self.graph.ranks.len() as u32;
        let has_all_ranks = |sizes: &&[u32]| {
            sizes.len() <= 32 && sizes.iter().try_fold(1u32, |product, &size| product.checked_mul(size)) == Some(ranks)
        };
        let Some(sizes) = self.dimensions.filter(has_all_ranks) else {
            let cause = format!("{user} spans only some dimensions of the network (`involved_dim`)");
            let remedy = format!("list their sizes, whose product must be {ranks}, as ASTRA-sim's `npus_count` does");
            return Err(Invalid::new("workload.dimensions", cause, remedy));
        };
        let mut members: Vec<EndpointId> = (0..ranks as EndpointId).collect();
        let mut stride = 1;
        for (dimension, &size) in sizes.iter().enumerate() {
            if spanned >> dimension & 1 == 0 {
                let coordinate = |rank: EndpointId| u32::from(rank) / stride % size;
                members.retain(|&other| coordinate(other) == coordinate(rank));
            }
            stride *= size;
        }
        Ok(members)
    }
}
