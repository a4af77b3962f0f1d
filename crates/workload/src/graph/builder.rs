//! Builds a graph rank by rank, and matches the ranks' collectives, sends and receives into calls.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_cluster::Rank;

use super::nodes::{CallList, CallSpec, NodeRef, Origin};
use super::program::{Draft, Program};
use super::sequence::Sequence;
use crate::collective_kind::Collective;
use crate::job;
use crate::keys::MAX_CALL_BYTES;
use crate::token_exchange::{Direction, ExpertKernel, TokenExchange};

/// The largest number of nodes over all the programs that a reader or a model writes. A program that is written
/// once for several ranks counts once. Writing more would take gigabytes of memory.
pub const MAX_NODES: u64 = 32_000_000;

pub(super) struct RankProgram {
    pub program: Arc<Program>,
    /// The group that each of the program's communicators stands for.
    pub groups: Vec<u32>,
}

/// A set of ranks that run collectives one after another, or a sender and the receiver of its messages.
pub(super) struct Group {
    pub members: Arc<[Rank]>,
    /// The communicator by which each member knows the group, if that member has any calls in it.
    pub communicators: Vec<Option<u32>>,
    /// The longest list of calls that any member has.
    pub calls: Arc<CallList>,
    /// The kernel that carries out the group's all-to-alls, unless the library does.
    pub expert_kernel: Option<Arc<ExpertKernel>>,
    /// The members' input sizes for each all-to-all in which they differ, keyed by its position.
    pub uneven_inputs: BTreeMap<u32, Vec<u64>>,
    purpose: Purpose,
}

enum Purpose {
    Collectives { name: String },
    Messages(MessageKey),
}

/// What a send and its receive must have in common. Messages with one key match in the order in which they are added.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct MessageKey {
    pub from: Rank,
    pub to: Rank,
    pub tag: i64,
}

impl Group {
    pub fn is_for_messages(&self) -> bool {
        matches!(self.purpose, Purpose::Messages(_))
    }

    /// Returns whether the group is for messages that this rank sends.
    pub fn is_sender(&self, rank: Rank) -> bool {
        matches!(self.purpose, Purpose::Messages(key) if key.from == rank)
    }

    /// Returns the kernel that carries out one of the group's calls, unless the library does.
    pub fn kernel_of(&self, call: CallSpec) -> Option<ExpertKernel> {
        self.expert_kernel.as_deref().copied().filter(|_| call.collective == Collective::AllToAll)
    }

    /// Returns whether a call has no bytes, although it is of a kind that moves some.
    fn has_no_bytes(&self, position: u32) -> bool {
        let call = self.calls.get(position);
        call.size == 0 && call.collective != Collective::Barrier && !self.uneven_inputs.contains_key(&position)
    }

    /// Returns whether a call is a collective with no bytes or only one member. It takes no time, and waits for no
    /// other rank.
    pub fn is_idle(&self, position: u32) -> bool {
        !self.is_for_messages() && (self.members.len() < 2 || self.has_no_bytes(position))
    }

    /// Lists each member that has calls in the group, with its communicator.
    pub fn memberships(&self) -> impl Iterator<Item = (Rank, u32)> {
        self.members.iter().zip(&self.communicators).filter_map(|(&rank, &communicator)| Some((rank, communicator?)))
    }
}

/// The programs of all ranks, and the groups that join them.
///
/// Add the groups, and pass each program through [`share`](Self::share). Then call [`add_rank`](Self::add_rank) for
/// every rank in turn. The diagnostics of a graph have no location: its maker knows which key or file to blame.
#[derive(Default)]
pub struct Graph {
    /// The ranks that have been added so far.
    pub(super) ranks: Vec<RankProgram>,
    pub(super) groups: Vec<Group>,
    /// What each group communicates for, if the graph is a job's.
    pub(super) job_purposes: BTreeMap<u32, job::Purpose>,
    origins: Vec<Option<Origin>>,
    message_groups: BTreeMap<MessageKey, u32>,
    /// These hold one copy of each distinct program, and of each distinct list of calls.
    programs: BTreeSet<Arc<Program>>,
    call_lists: BTreeSet<Arc<CallList>>,
}

/// Returns the copy of `value` that a set holds, after adding it if the set has none.
fn intern<T: Ord>(set: &mut BTreeSet<Arc<T>>, value: Arc<T>) -> Arc<T> {
    if let Some(known) = set.get(&value) {
        return Arc::clone(known);
    }
    set.insert(Arc::clone(&value));
    value
}

impl Graph {
    pub fn new(ranks: usize) -> Self {
        Self { origins: (0..ranks).map(|_| None).collect(), ..Self::default() }
    }

    pub fn rank_count(&self) -> u32 {
        self.origins.len() as u32
    }

    /// Records the file that a rank's nodes come from, so that messages can name them as the file does.
    pub fn set_origin(&mut self, rank: Rank, origin: Origin) {
        self.origins[rank as usize] = Some(origin);
    }

    /// Adds a group for collectives, and returns its number. `members` must be in ascending order.
    pub fn add_group(&mut self, name: String, members: Vec<Rank>) -> u32 {
        self.push_group(Purpose::Collectives { name }, members)
    }

    /// Returns the group whose calls are the messages with this key. Those calls must be of `Collective::Send`.
    pub fn message_group(&mut self, key: MessageKey) -> u32 {
        if let Some(&group) = self.message_groups.get(&key) {
            return group;
        }
        let group = self.push_group(Purpose::Messages(key), vec![key.from, key.to]);
        self.message_groups.insert(key, group);
        group
    }

    fn push_group(&mut self, purpose: Purpose, members: Vec<Rank>) -> u32 {
        self.groups.push(Group {
            communicators: vec![None; members.len()],
            members: members.into(),
            expert_kernel: None,
            calls: intern(&mut self.call_lists, Arc::new(Sequence::from_iter([]))),
            uneven_inputs: BTreeMap::new(),
            purpose,
        });
        self.groups.len() as u32 - 1
    }

    /// Divides the ranks into groups, each of which has the ranks that share a `key`. Returns the group of each rank.
    pub fn partition<K: Ord>(&mut self, key: impl Fn(u32) -> K) -> Vec<u32> {
        let mut members_by_key = BTreeMap::<K, Vec<Rank>>::new();
        for rank in 0..self.rank_count() {
            members_by_key.entry(key(rank)).or_default().push(rank);
        }
        let mut group_of_rank = vec![0; self.rank_count() as usize];
        for members in members_by_key.into_values() {
            let group = self.add_group(format!("the group of rank {}", members[0]), members);
            for &rank in self.members(group) {
                group_of_rank[rank as usize] = group;
            }
        }
        group_of_rank
    }

    /// Makes a group's all-to-alls the dispatches or the combines of an exchange.
    pub fn set_exchange(&mut self, group: u32, exchange: &TokenExchange, direction: Direction) {
        self.groups[group as usize].expert_kernel = exchange.kernel(direction).map(Arc::new);
    }

    pub fn members(&self, group: u32) -> &[Rank] {
        &self.groups[group as usize].members
    }

    /// Returns the graph's one copy of a program.
    pub fn share(&mut self, mut program: Program) -> Arc<Program> {
        for calls in &mut program.calls {
            *calls = intern(&mut self.call_lists, Arc::clone(calls));
        }
        intern(&mut self.programs, Arc::new(program))
    }

    /// Changes the program of some ranks, which must all have the same one.
    pub(super) fn edit_program(&mut self, ranks: &[Rank], edit: impl FnOnce(&mut Draft)) {
        let original = Arc::clone(&self.ranks[ranks[0] as usize].program);
        let mut draft = original.to_draft();
        edit(&mut draft);
        let edited = self.share(draft.finish());
        for &rank in ranks {
            self.ranks[rank as usize].program = Arc::clone(&edited);
        }
        // If only this function and the set still hold the original, no rank runs it.
        if Arc::strong_count(&original) == 2 {
            self.programs.remove(&original);
        }
    }

    /// Adds the next rank. `groups` has the group that each of the program's communicators stands for on that rank.
    pub fn add_rank(&mut self, program: &Arc<Program>, groups: Vec<u32>) -> Result<(), Diagnostic> {
        let rank = self.ranks.len() as Rank;
        self.ranks.push(RankProgram { program: Arc::clone(program), groups });
        for communicator in 0..program.calls.len() as u32 {
            self.join_group(rank, communicator)?;
        }
        Ok(())
    }

    /// Matches the calls of one of a rank's communicators with those of the members that were added before it.
    fn join_group(&mut self, rank: Rank, communicator: u32) -> Result<(), Diagnostic> {
        let RankProgram { program, groups } = &self.ranks[rank as usize];
        let calls = Arc::clone(&program.calls[communicator as usize]);
        let number = groups[communicator as usize] as usize;
        let group = &self.groups[number];
        let member = match &group.purpose {
            Purpose::Messages(key) => usize::from(rank != key.from),
            Purpose::Collectives { name } => group.members.binary_search(&rank).map_err(|_| {
                let node = self.describe_call(rank, communicator, 0);
                Diagnostic::new(format!("{node} names {name}, which rank {rank} is not in"), "check the groups")
            })?,
        };

        if !Arc::ptr_eq(&calls, &group.calls) {
            for position in 0..calls.len().min(group.calls.len()) {
                let group = &mut self.groups[number];
                let expected = *group.calls.get(position);
                let call = *calls.get(position);
                if call == expected {
                    continue;
                }
                if [call.collective, expected.collective] != [Collective::AllToAll; 2] {
                    return Err(self.disagreement(&self.groups[number], rank, communicator, position));
                }
                let inputs = group.uneven_inputs.entry(position);
                inputs.or_insert_with(|| vec![expected.size; group.members.len()])[member] = call.size;
            }
        }
        self.check_sizes(rank, communicator, &calls)?;

        let group = &mut self.groups[number];
        group.communicators[member] = Some(communicator);
        if group.calls.len() == 0 {
            group.calls = calls;
        } else if calls.len() > group.calls.len() {
            let further_calls = calls.iter().skip(group.calls.len() as usize);
            group.calls = Arc::new(group.calls.iter().chain(further_calls).copied().collect());
        }
        Ok(())
    }

    /// Explains that a rank's call differs from the one that earlier members have at the same position.
    fn disagreement(&self, group: &Group, rank: Rank, communicator: u32, position: u32) -> Diagnostic {
        let expected = group.calls.get(position);
        let first_node = self.describe_first_node(group, position);
        let call = self.calls_of(rank, communicator).get(position);
        let node = self.describe_call(rank, communicator, position);
        let Purpose::Collectives { name } = &group.purpose else {
            let cause = format!(
                "a send and its receive disagree: {first_node} has {} B, and {node} has {} B",
                expected.size, call.size
            );
            let remedy = "give them the same size, or tags that tell them apart from the other messages";
            return Diagnostic::new(cause, remedy);
        };
        let cause = format!(
            "ranks disagree about collective {} of {name}: {first_node} has {} of {} B, and {node} has {} of {} B",
            position + 1,
            expected.collective.name(),
            expected.size,
            call.collective.name(),
            call.size
        );
        Diagnostic::new(cause, "the members of a group must list the same collectives in the same order")
    }

    fn check_sizes(&self, rank: Rank, communicator: u32, calls: &CallList) -> Result<(), Diagnostic> {
        let Some(too_large) = calls.distinct().iter().find(|call| call.size > MAX_CALL_BYTES) else { return Ok(()) };
        let position = calls.iter().position(|call| call == too_large).unwrap_or(0);
        let node = self.describe_call(rank, communicator, position as u32);
        Err(Diagnostic::new(format!("{node} moves {} B, which is more than 4 TiB", too_large.size), "check its size"))
    }

    fn calls_of(&self, rank: Rank, communicator: u32) -> &CallList {
        &self.ranks[rank as usize].program.calls[communicator as usize]
    }

    /// Lists the collective of every call, and whether the call has no bytes although it is of a kind that moves some.
    pub fn collectives(&self) -> impl Iterator<Item = (Collective, bool)> {
        self.groups.iter().flat_map(|group| {
            let calls = (0..).zip(group.calls.iter());
            calls.map(|(position, &CallSpec { collective, .. })| (collective, group.has_no_bytes(position)))
        })
    }

    /// Returns the number of all-to-alls whose members have inputs of different sizes.
    pub fn uneven_calls(&self) -> u64 {
        self.groups.iter().map(|group| group.uneven_inputs.len() as u64).sum()
    }

    /// Names a node for a message to the user.
    pub fn describe(&self, NodeRef { rank, node }: NodeRef) -> String {
        match &self.origins[rank as usize] {
            Some(Origin { file_name, ids }) => format!("node {} of rank {rank} ({file_name})", ids[node as usize]),
            None => format!("node {node} of rank {rank}"),
        }
    }

    /// Names a rank's node for a call.
    pub(super) fn describe_call(&self, rank: Rank, communicator: u32, position: u32) -> String {
        let node = self.ranks[rank as usize].program.node_of_call(communicator, position);
        self.describe(NodeRef { rank, node })
    }

    /// Names the node of the first member that has a call at this position.
    fn describe_first_node(&self, group: &Group, position: u32) -> String {
        let has_call = |&(rank, communicator): &(Rank, u32)| position < self.calls_of(rank, communicator).len();
        let (rank, communicator) = group.memberships().find(has_call).expect("a group's calls come from its members");
        self.describe_call(rank, communicator, position)
    }

    /// Checks that every message has both its send and its receive, and then that every collective has all its members.
    pub(super) fn check_calls_match(&self) -> Result<(), Diagnostic> {
        let message_groups = self.message_groups.values().map(|&group| &self.groups[group as usize]);
        let other_groups = self.groups.iter().filter(|group| !group.is_for_messages());
        for group in message_groups.chain(other_groups) {
            for (&rank, communicator) in group.members.iter().zip(&group.communicators) {
                let joined = communicator.map_or(0, |communicator| self.calls_of(rank, communicator).len());
                if joined < group.calls.len() {
                    return Err(self.missed_call(group, rank, joined));
                }
            }
        }
        Ok(())
    }

    /// Explains that a rank lacks the call at this position of a group.
    fn missed_call(&self, group: &Group, rank: Rank, position: u32) -> Diagnostic {
        let node = self.describe_first_node(group, position);
        match &group.purpose {
            Purpose::Messages(MessageKey { from, to, tag }) => {
                let cause = if rank == *to {
                    format!("{node} sends to rank {to} with tag {tag}, and nobody receives it")
                } else {
                    format!("{node} receives from rank {from} with tag {tag}, and nobody sends it")
                };
                Diagnostic::new(cause, "every send needs a receive with the same source, destination and tag")
            }
            Purpose::Collectives { name } => {
                let origin = self.origins[rank as usize].as_ref();
                let file = origin.map_or(String::new(), |origin| format!(" ({})", origin.file_name));
                let cause = format!(
                    "ranks disagree about {name}: {node} is its collective {}, {}, and rank {rank}{file} has only \
                     {position}",
                    position + 1,
                    group.calls.get(position).collective.with_article(),
                );
                let remedy =
                    "check that the files are complete and come from one run, and that the groups belong to that run";
                Diagnostic::new(cause, remedy)
            }
        }
    }
}
