//! Work as a graph for each rank: compute, collectives, sends and receives, and what must come before what.
//! Traces and models of programs become one of these.

mod dry_run;
mod order;
mod processors;
mod rank;
mod replay;
mod report;
mod tuning;
mod uneven;

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

pub use replay::Replay;
pub use report::{Activity, Breakdown, CollectiveFigures, Report};
pub use tuning::Tuning;

use super::collective::Collective;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

/// More would take gigabytes.
pub const MAX_NODES: u64 = 32_000_000;
pub const MAX_CALL: u64 = 1 << 42;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Task {
    /// A rank runs one of these at a time, and one of the next.
    Compute(Picos),
    Host(Picos),
    Delay(Picos),
    /// A call, and the rank's place among its members.
    Call(u32, u16),
}

/// One rank's nodes.
#[derive(Default)]
pub struct Program {
    tasks: Vec<Task>,
    /// Each a node and one that waits for it. They are sorted when the graph is whole.
    edges: Vec<(u32, u32)>,
    /// Further edges, which a reader guessed. A run obeys them, and also reports its time without them.
    guessed_edges: Vec<(u32, u32)>,
    /// Where they come from a file: its name, and each node's ID there.
    pub origin: Option<(String, Arc<[u64]>)>,
}

/// A collective, or a send with its receive.
#[derive(Clone, Copy)]
pub struct CallSpec {
    collective: Collective,
    size: u64,
    group: u32,
    /// The first node that named it.
    first: (EndpointId, u32),
}

struct Group {
    members: Arc<[EndpointId]>,
    name: String,
    /// Its calls in order, and how many of them each member has named.
    calls: Vec<u32>,
    named: Vec<u32>,
}

/// What is wrong with a graph, and what to do about it.
pub type Problem = (String, &'static str);

#[derive(Default)]
pub struct Graph {
    pub ranks: Vec<Program>,
    groups: Vec<Group>,
    calls: Vec<CallSpec>,
    /// By source and target: the group of the two.
    pairs: BTreeMap<(EndpointId, EndpointId), u32>,
    /// By source, target, tag and end, the calls that only that end has named.
    unmatched: BTreeMap<(EndpointId, EndpointId, i64, u16), VecDeque<u32>>,
    /// The members' input sizes for each all-to-all in which they differ, keyed by its call.
    uneven_inputs: BTreeMap<u32, Vec<u64>>,
}

impl Graph {
    pub fn new(ranks: usize) -> Self {
        Self { ranks: (0..ranks).map(|_| Program::default()).collect(), ..Self::default() }
    }

    /// A node that waits for those in `after`.
    pub fn add(&mut self, rank: EndpointId, task: Task, after: impl IntoIterator<Item = u32>) -> u32 {
        let Program { tasks, edges, .. } = &mut self.ranks[usize::from(rank)];
        let node = tasks.len() as u32;
        tasks.push(task);
        edges.extend(after.into_iter().map(|earlier| (earlier, node)));
        node
    }

    /// Makes `follower` wait for `leader`.
    pub fn add_edge(&mut self, rank: EndpointId, leader: u32, follower: u32) {
        self.ranks[usize::from(rank)].edges.push((leader, follower));
    }

    /// Makes `follower` wait for `leader`, although the source of the graph does not say that it must.
    pub fn add_guessed_edge(&mut self, rank: EndpointId, leader: u32, follower: u32) {
        self.ranks[usize::from(rank)].guessed_edges.push((leader, follower));
    }

    /// Makes a group, which stands for a communicator: its collectives run in turn. For any node to join it, `members`
    /// must be in ascending order.
    pub fn group(&mut self, name: String, members: Vec<EndpointId>) -> u32 {
        self.groups.push(Group { named: vec![0; members.len()], members: members.into(), name, calls: Vec::new() });
        self.groups.len() as u32 - 1
    }

    /// Makes a group of the ranks that share each key, and gives each rank's.
    pub fn partition<K: Ord>(&mut self, key: impl Fn(u32) -> K) -> Vec<u32> {
        let (mut parts, mut groups) = (BTreeMap::<K, Vec<EndpointId>>::new(), vec![0; self.ranks.len()]);
        (0..self.ranks.len() as EndpointId).for_each(|rank| parts.entry(key(rank.into())).or_default().push(rank));
        for members in parts.into_values() {
            members.iter().for_each(|&rank| groups[usize::from(rank)] = self.groups.len() as u32);
            self.group(format!("the group of rank {}", members[0]), members);
        }
        groups
    }

    pub fn members(&self, group: u32) -> &[EndpointId] {
        &self.groups[group as usize].members
    }

    /// Makes a node the rank's next collective in a group. Its size is as nccl-tests counts it. Among fewer than two,
    /// or with no bytes, it moves nothing. Only in an all-to-all may the members' sizes differ.
    pub fn join(
        &mut self,
        (rank, node): (EndpointId, u32),
        group: u32,
        collective: Collective,
        size: u64,
    ) -> Result<(), Problem> {
        let Group { members, name, calls, named } = &mut self.groups[group as usize];
        let Ok(member) = members.binary_search(&rank) else {
            let name = name.clone();
            return Err((
                format!("{} names {name}, which rank {rank} is not in", self.name(rank, node)),
                "check the groups",
            ));
        };
        let turn = named[member] as usize;
        named[member] += 1;
        if turn == calls.len() {
            calls.push(self.calls.len() as u32);
            self.calls.push(CallSpec { collective, size, group, first: (rank, node) });
        }
        let call = calls[turn];
        let spec = self.calls[call as usize];
        let are_all_to_alls = spec.collective == collective && collective == Collective::AllToAll;
        if are_all_to_alls && spec.size != size {
            self.uneven_inputs.entry(call).or_insert_with(|| vec![spec.size; members.len()])[member] = size;
        } else if (spec.collective, spec.size) != (collective, size) {
            let cause = format!(
                "ranks disagree about collective {} of {}: {} has {} of {} B, and {} has {} of {size} B",
                turn + 1,
                self.groups[group as usize].name,
                self.name(spec.first.0, spec.first.1),
                spec.collective.name(),
                spec.size,
                self.name(rank, node),
                collective.name()
            );
            return Err((cause, "the members of a group must list the same collectives in the same order"));
        }
        self.check_size(rank, node, size)?;
        self.ranks[usize::from(rank)].tasks[node as usize] = Task::Call(call, member as u16);
        Ok(())
    }

    /// The kind of each collective and message, and whether it has no bytes although its kind moves some.
    pub fn call_kinds(&self) -> impl Iterator<Item = (Collective, bool)> {
        (0..).zip(&self.calls).map(|(call, spec)| (spec.collective, self.has_no_bytes(call)))
    }

    fn has_no_bytes(&self, call: u32) -> bool {
        let spec = self.calls[call as usize];
        spec.size == 0 && spec.collective != Collective::Barrier && !self.uneven_inputs.contains_key(&call)
    }

    /// A node that waits for those in `after`, and is the next collective in a group of one program's ranks.
    pub fn add_collective(
        &mut self,
        rank: EndpointId,
        group: u32,
        (collective, size): (Collective, u64),
        after: Option<u32>,
    ) -> Result<u32, Problem> {
        let node = self.add(rank, Task::Delay(Picos(0)), after);
        self.join((rank, node), group, collective, size).map(|()| node)
    }

    /// Makes a node one end of a message. Those with the same ends and tag match in the order in which they are named.
    pub fn message(
        &mut self,
        (rank, node): (EndpointId, u32),
        (from, to): (EndpointId, EndpointId),
        tag: i64,
        size: u64,
    ) -> Result<(), Problem> {
        self.check_size(rank, node, size)?;
        let end = u16::from(rank == to);
        let call = match self.unmatched.get_mut(&(from, to, tag, 1 - end)).and_then(VecDeque::pop_front) {
            Some(call) => call,
            None => {
                let known = self.pairs.get(&(from, to)).copied();
                let group = known.unwrap_or_else(|| self.group(String::new(), vec![from, to]));
                self.pairs.insert((from, to), group);
                self.unmatched.entry((from, to, tag, end)).or_default().push_back(self.calls.len() as u32);
                self.calls.push(CallSpec { collective: Collective::Send, size, group, first: (rank, node) });
                self.calls.len() as u32 - 1
            }
        };
        let CallSpec { size: known, first, .. } = self.calls[call as usize];
        if known != size {
            let (first, second) = (self.name(first.0, first.1), self.name(rank, node));
            let cause = format!("a send and its receive disagree: {first} has {known} B, and {second} has {size} B");
            return Err((cause, "give them the same size, or tags that tell them from the others"));
        }
        self.ranks[usize::from(rank)].tasks[node as usize] = Task::Call(call, end);
        Ok(())
    }

    fn check_size(&self, rank: EndpointId, node: u32, size: u64) -> Result<(), Problem> {
        match size {
            ..=MAX_CALL => Ok(()),
            _ => Err((format!("{} moves {size} B, which is more than 4 TiB", self.name(rank, node)), "check its size")),
        }
    }

    /// A node, for a message.
    pub fn name(&self, rank: EndpointId, node: u32) -> String {
        match &self.ranks[usize::from(rank)].origin {
            Some((file, ids)) => format!("node {} of rank {rank} ({file})", ids[node as usize]),
            None => format!("node {node} of rank {rank}"),
        }
    }

    /// Every collective must have all its members, and every message both its ends.
    fn check_matches(&self) -> Result<(), Problem> {
        if let Some((&(from, to, tag, end), calls)) = self.unmatched.iter().find(|(_, calls)| !calls.is_empty()) {
            let (rank, node) = self.calls[calls[0] as usize].first;
            let cause = match end {
                0 => format!("{} sends to rank {to} with tag {tag}, and nobody receives it", self.name(rank, node)),
                _ => format!("{} receives from rank {from} with tag {tag}, and nobody sends it", self.name(rank, node)),
            };
            return Err((cause, "every send needs a receive with the same source, destination and tag"));
        }
        for Group { members, name, calls, named } in &self.groups {
            if let Some(short) = named.iter().position(|&named| (named as usize) < calls.len()) {
                let (CallSpec { collective, first, .. }, rank) =
                    (self.calls[calls[named[short] as usize] as usize], members[short]);
                let file = self.ranks[usize::from(rank)]
                    .origin
                    .as_ref()
                    .map_or(String::new(), |(file, _)| format!(" ({file})"));
                let cause = format!(
                    "ranks disagree about {name}: {} is its collective {}, {}, and rank {rank}{file} has only {}",
                    self.name(first.0, first.1),
                    named[short] + 1,
                    collective.with_article(),
                    named[short]
                );
                return Err((cause, "check that the files are whole and of one run, and that the groups are theirs"));
            }
        }
        Ok(())
    }
}
