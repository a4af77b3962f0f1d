//! Builds a graph node by node, and matches the ranks' collectives, sends and receives into calls.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_base::transaction::EndpointId;

use super::nodes::{Edge, NodeRef, Origin, RankGraph, Task};
use crate::collective_kind::Collective;
use crate::keys::MAX_CALL_BYTES;

/// The largest number of nodes over all ranks. More would take gigabytes of memory.
pub const MAX_NODES: u64 = 32_000_000;

/// The places of the two ranks among the members of a message.
pub(super) const SENDER: u16 = 0;
const RECEIVER: u16 = 1;

/// A collective, or a send together with its receive.
#[derive(Clone, Copy)]
pub(super) struct CallSpec {
    pub collective: Collective,
    pub size: u64,
    pub group: u32,
    /// The first node that joined the call.
    pub first_node: NodeRef,
}

/// A set of ranks that stands for a communicator. Its collectives run one after another.
pub(super) struct Group {
    pub members: Arc<[EndpointId]>,
    name: String,
    /// The group's collectives, in order.
    calls: Vec<u32>,
    /// The number of those collectives that each member has joined.
    joined_counts: Vec<u32>,
}

/// What a send and its receive must have in common. Messages with one key match in the order in which they are added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageKey {
    pub from: EndpointId,
    pub to: EndpointId,
    pub tag: i64,
}

/// The nodes of all ranks, and the calls that join them.
///
/// [`add`](Self::add) adds a node to a rank. A node that communicates starts as [`Task::EMPTY`], and becomes part of a
/// call through [`join_collective`](Self::join_collective) or [`join_message`](Self::join_message). The diagnostics of
/// a graph have no location: its maker knows which key or file to blame.
#[derive(Default)]
pub struct Graph {
    pub(super) ranks: Vec<RankGraph>,
    pub(super) groups: Vec<Group>,
    pub(super) calls: Vec<CallSpec>,
    /// The group of each sender and receiver that have exchanged a message.
    pair_groups: BTreeMap<[EndpointId; 2], u32>,
    /// The messages that only one side has joined, keyed by the message and by that side.
    unmatched: BTreeMap<(MessageKey, u16), VecDeque<u32>>,
    /// The members' input sizes for each all-to-all in which they differ, keyed by its call.
    pub(super) uneven_inputs: BTreeMap<u32, Vec<u64>>,
}

impl Graph {
    pub fn new(ranks: usize) -> Self {
        Self { ranks: (0..ranks).map(|_| RankGraph::default()).collect(), ..Self::default() }
    }

    pub fn rank_count(&self) -> u32 {
        self.ranks.len() as u32
    }

    /// Records the file that a rank's nodes come from, so that messages can name them as the file does.
    pub fn set_origin(&mut self, rank: EndpointId, origin: Origin) {
        self.ranks[usize::from(rank)].origin = Some(origin);
    }

    /// Adds a node that waits for the nodes in `after`, and returns its number.
    pub fn add(&mut self, rank: EndpointId, task: Task, after: impl IntoIterator<Item = u32>) -> u32 {
        let RankGraph { tasks, edges, .. } = &mut self.ranks[usize::from(rank)];
        let node = tasks.len() as u32;
        tasks.push(task);
        edges.extend(after.into_iter().map(|predecessor| Edge { predecessor, successor: node }));
        node
    }

    /// Makes `successor` wait for `predecessor`.
    pub fn add_edge(&mut self, rank: EndpointId, predecessor: u32, successor: u32) {
        self.ranks[usize::from(rank)].edges.push(Edge { predecessor, successor });
    }

    /// Makes `successor` wait for `predecessor`, although the source of the graph does not say that it must.
    pub fn add_guessed_edge(&mut self, rank: EndpointId, predecessor: u32, successor: u32) {
        self.ranks[usize::from(rank)].guessed_edges.push(Edge { predecessor, successor });
    }

    /// Adds a group, and returns its number. For a node to join its collectives, `members` must be in ascending order.
    pub fn add_group(&mut self, name: String, members: Vec<EndpointId>) -> u32 {
        let joined_counts = vec![0; members.len()];
        self.groups.push(Group { members: members.into(), name, calls: Vec::new(), joined_counts });
        self.groups.len() as u32 - 1
    }

    /// Divides the ranks into groups, each of which has the ranks that share a `key`. Returns the group of each rank.
    pub fn partition<K: Ord>(&mut self, key: impl Fn(u32) -> K) -> Vec<u32> {
        let mut members_by_key = BTreeMap::<K, Vec<EndpointId>>::new();
        for rank in 0..self.ranks.len() as EndpointId {
            members_by_key.entry(key(rank.into())).or_default().push(rank);
        }
        let mut group_of_rank = vec![0; self.ranks.len()];
        for members in members_by_key.into_values() {
            let group = self.add_group(format!("the group of rank {}", members[0]), members);
            for &rank in self.members(group) {
                group_of_rank[usize::from(rank)] = group;
            }
        }
        group_of_rank
    }

    pub fn members(&self, group: u32) -> &[EndpointId] {
        &self.groups[group as usize].members
    }

    /// Adds a node that waits for `after` and is the rank's next collective in a group. Returns the node's number.
    pub fn add_collective(
        &mut self,
        rank: EndpointId,
        group: u32,
        collective: Collective,
        size: u64,
        after: Option<u32>,
    ) -> Result<u32, Diagnostic> {
        let node = self.add(rank, Task::EMPTY, after);
        self.join_collective(NodeRef { rank, node }, group, collective, size)?;
        Ok(node)
    }

    /// Makes a node its rank's next collective in a group. The size is as nccl-tests counts it, and only in an
    /// all-to-all may it differ between the members. A collective with one member, or with no bytes, moves nothing.
    pub fn join_collective(
        &mut self,
        node: NodeRef,
        group: u32,
        collective: Collective,
        size: u64,
    ) -> Result<(), Diagnostic> {
        let Group { members, name, calls, joined_counts } = &mut self.groups[group as usize];
        let Ok(member) = members.binary_search(&node.rank) else {
            let group_name = name.clone();
            let cause = format!("{} names {group_name}, which rank {} is not in", self.describe(node), node.rank);
            return Err(Diagnostic::new(cause, "check the groups"));
        };
        let position = joined_counts[member] as usize;
        joined_counts[member] += 1;
        if position == calls.len() {
            calls.push(self.calls.len() as u32);
            self.calls.push(CallSpec { collective, size, group, first_node: node });
        }
        let call = calls[position];
        let spec = self.calls[call as usize];
        let are_all_to_alls = spec.collective == collective && collective == Collective::AllToAll;
        if are_all_to_alls && spec.size != size {
            let inputs = self.uneven_inputs.entry(call).or_insert_with(|| vec![spec.size; members.len()]);
            inputs[member] = size;
        } else if spec.collective != collective || spec.size != size {
            let cause = format!(
                "ranks disagree about collective {} of {}: {} has {} of {} B, and {} has {} of {size} B",
                position + 1,
                self.groups[group as usize].name,
                self.describe(spec.first_node),
                spec.collective.name(),
                spec.size,
                self.describe(node),
                collective.name()
            );
            let remedy = "the members of a group must list the same collectives in the same order";
            return Err(Diagnostic::new(cause, remedy));
        }
        self.check_size(node, size)?;
        self.set_task(node, Task::Call { call, member: member as u16 });
        Ok(())
    }

    /// Makes a node the send or the receive of a message, according to its rank.
    pub fn join_message(&mut self, node: NodeRef, key: MessageKey, size: u64) -> Result<(), Diagnostic> {
        self.check_size(node, size)?;
        let side = if node.rank == key.to { RECEIVER } else { SENDER };
        let other_side = if side == SENDER { RECEIVER } else { SENDER };
        let call = match self.unmatched.get_mut(&(key, other_side)).and_then(VecDeque::pop_front) {
            Some(call) => call,
            None => {
                let call = self.calls.len() as u32;
                let group = self.pair_group([key.from, key.to]);
                self.calls.push(CallSpec { collective: Collective::Send, size, group, first_node: node });
                self.unmatched.entry((key, side)).or_default().push_back(call);
                call
            }
        };
        let spec = self.calls[call as usize];
        if spec.size != size {
            let cause = format!(
                "a send and its receive disagree: {} has {} B, and {} has {size} B",
                self.describe(spec.first_node),
                spec.size,
                self.describe(node)
            );
            return Err(Diagnostic::new(
                cause,
                "give them the same size, or tags that tell them apart from the other messages",
            ));
        }
        self.set_task(node, Task::Call { call, member: side });
        Ok(())
    }

    fn pair_group(&mut self, pair: [EndpointId; 2]) -> u32 {
        if let Some(&group) = self.pair_groups.get(&pair) {
            return group;
        }
        let group = self.add_group(String::new(), pair.to_vec());
        self.pair_groups.insert(pair, group);
        group
    }

    fn set_task(&mut self, NodeRef { rank, node }: NodeRef, task: Task) {
        self.ranks[usize::from(rank)].tasks[node as usize] = task;
    }

    fn check_size(&self, node: NodeRef, size: u64) -> Result<(), Diagnostic> {
        if size > MAX_CALL_BYTES {
            let cause = format!("{} moves {size} B, which is more than 4 TiB", self.describe(node));
            return Err(Diagnostic::new(cause, "check its size"));
        }
        Ok(())
    }

    /// Lists the collective of every call, in the order of the calls' numbers.
    pub fn collectives(&self) -> impl Iterator<Item = Collective> {
        self.calls.iter().map(|spec| spec.collective)
    }

    /// Returns whether a call has no bytes, although it is of a kind that moves some.
    pub fn has_no_bytes(&self, call: u32) -> bool {
        let spec = self.calls[call as usize];
        spec.size == 0 && spec.collective != Collective::Barrier && !self.uneven_inputs.contains_key(&call)
    }

    /// Names a node for a message to the user.
    pub fn describe(&self, NodeRef { rank, node }: NodeRef) -> String {
        match &self.ranks[usize::from(rank)].origin {
            Some(Origin { file_name, ids }) => format!("node {} of rank {rank} ({file_name})", ids[node as usize]),
            None => format!("node {node} of rank {rank}"),
        }
    }

    /// Checks that every message has both its send and its receive.
    pub(super) fn check_messages_match(&self) -> Result<(), Diagnostic> {
        for (&(MessageKey { from, to, tag }, side), calls) in &self.unmatched {
            let Some(&call) = calls.front() else { continue };
            let node = self.describe(self.calls[call as usize].first_node);
            let cause = if side == SENDER {
                format!("{node} sends to rank {to} with tag {tag}, and nobody receives it")
            } else {
                format!("{node} receives from rank {from} with tag {tag}, and nobody sends it")
            };
            return Err(Diagnostic::new(cause, "every send needs a receive with the same source, destination and tag"));
        }
        Ok(())
    }

    /// Checks that every collective has all its members.
    pub(super) fn check_collectives_match(&self) -> Result<(), Diagnostic> {
        for Group { members, name, calls, joined_counts } in &self.groups {
            for (&rank, &joined) in members.iter().zip(joined_counts) {
                let Some(&missed_call) = calls.get(joined as usize) else { continue };
                let spec = self.calls[missed_call as usize];
                let origin = self.ranks[usize::from(rank)].origin.as_ref();
                let file = origin.map_or(String::new(), |origin| format!(" ({})", origin.file_name));
                let cause = format!(
                    "ranks disagree about {name}: {} is its collective {}, {}, and rank {rank}{file} has only {joined}",
                    self.describe(spec.first_node),
                    joined + 1,
                    spec.collective.with_article(),
                );
                let remedy =
                    "check that the files are complete and come from one run, and that the groups belong to that run";
                return Err(Diagnostic::new(cause, remedy));
            }
        }
        Ok(())
    }
}
