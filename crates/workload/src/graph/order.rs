//! Puts the calls of a graph in an order in which they can start, or finds the reason that there is none.

use std::collections::BTreeSet;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::MAX_ACCELERATORS;
use flitwise_base::units::Picos;
use flitwise_cluster::Rank;

use super::builder::{Graph, RankProgram};
use super::classes::Classes;
use super::dry_run::{Arrival, ClassCall, ClassNode, DryRun};
use super::nodes::{Edge, NodeRef, Task};
use crate::keys::TFLOPS;

/// The longest that one rank may compute, which is four hours.
const MAX_RANK_TIME: Picos = Picos::from_micros(4 * 3600 * 1_000_000);
const _: () = assert!(
    MAX_RANK_TIME.0.checked_mul(MAX_ACCELERATORS as u64).is_some(),
    "time would overflow if all the ranks computed in turn"
);

/// What the dry run has found that the program of one class of ranks needs.
#[derive(Clone, Default)]
struct Changes {
    /// An edge from a collective to the next one of its group, wherever the program does not already imply it.
    serialising_edges: Vec<Edge>,
    /// The nodes whose guessed edges are left out.
    overruled_nodes: BTreeSet<u32>,
}

impl Graph {
    /// Makes the collectives of each group run one after another, and empties the nodes of the calls that move nothing.
    /// No rank's graph may have a cycle.
    ///
    /// The order is that of a dry run in which each call takes 1 ps, so that a processor turns to other work meanwhile,
    /// as it will in the real run. All ranks follow that one order, so serialising a group's collectives cannot
    /// deadlock them, even where their files list the collectives in an order in which they cannot start.
    pub(super) fn order_calls(&mut self, classes: &Classes, resolver: &mut Resolver) -> Result<(), Diagnostic> {
        for class in &classes.ranks {
            self.check_compute_time(class.representative, resolver)?;
        }
        let all_changes = self.find_changes(classes)?;

        let mut overruled = 0;
        for (ranks, changes) in classes.ranks_by_class().iter().zip(all_changes) {
            overruled += ranks.len() * changes.overruled_nodes.len();
            self.apply(ranks, changes);
        }
        if overruled > 0 {
            resolver.warn(format!(
                "the waits that were guessed for {overruled} of the calls are left out, since the ranks would deadlock"
            ));
        }
        Ok(())
    }

    /// Makes the dry run, and returns the changes for each class of ranks.
    fn find_changes(&self, classes: &Classes) -> Result<Vec<Changes>, Diagnostic> {
        let mut changes = vec![Changes::default(); classes.ranks.len()];
        // This holds the node of the latest collective of each member of each class of groups.
        let mut latest_nodes: Vec<Vec<Option<u32>>> =
            classes.groups.iter().map(|class| vec![None; class.members.len()]).collect();
        let mut dry_run = DryRun::new(self, classes, Some(&|_| Picos(1)), true);
        dry_run.run(|ClassCall { group_class, .. }, arrivals| {
            if self.groups[classes.groups[group_class as usize].example as usize].is_for_messages() {
                return;
            }
            for &Arrival { node: ClassNode { rank_class, node }, member } in arrivals {
                let program = &self.ranks[classes.ranks[rank_class as usize].representative as usize].program;
                if let Some(predecessor) = latest_nodes[group_class as usize][member as usize].replace(node)
                    && !program.is_known_to_wait(node, predecessor)
                {
                    changes[rank_class as usize].serialising_edges.push(Edge { predecessor, successor: node });
                }
            }
        });
        if let Some((call, arrivals)) = dry_run.waiting_calls().next() {
            return Err(self.deadlock(classes, call, arrivals));
        }
        for ClassNode { rank_class, node } in dry_run.overruled {
            changes[rank_class as usize].overruled_nodes.insert(node);
        }
        Ok(changes)
    }

    /// Changes the program of one class of ranks, unless it is already right.
    fn apply(&mut self, ranks: &[Rank], Changes { serialising_edges, overruled_nodes }: Changes) {
        let RankProgram { program, groups } = &self.ranks[ranks[0] as usize];
        let is_idle_call = |&node: &u32| match program.task(node) {
            Task::Call { communicator } => {
                self.groups[groups[communicator as usize] as usize].is_idle(program.position(node))
            }
            _ => false,
        };
        let idle_calls: Vec<u32> = (0..program.node_count()).filter(is_idle_call).collect();
        if idle_calls.is_empty() && serialising_edges.is_empty() && overruled_nodes.is_empty() {
            return;
        }
        self.edit_program(ranks, |draft| {
            for node in idle_calls {
                draft.tasks[node as usize] = Task::EMPTY;
            }
            draft.guessed_edges.retain(|edge| !overruled_nodes.contains(&edge.predecessor));
            draft.edges.extend(serialising_edges);
        });
    }

    fn check_compute_time(&self, rank: Rank, resolver: &Resolver) -> Result<(), Diagnostic> {
        let program = &self.ranks[rank as usize].program;
        let mut total = Picos(0);
        for node in 0..program.node_count() {
            total = total + program.task(node).time().unwrap_or_default();
            if total > MAX_RANK_TIME {
                let node = self.describe(NodeRef { rank, node });
                let cause = format!("by the end of {node}, that rank has computed for more than four hours");
                let remedy = format!("check the unit of its times, and `{}`", resolver.name(&TFLOPS));
                return Err(Diagnostic::new(cause, remedy));
            }
        }
        Ok(())
    }

    /// Explains a call that some nodes have arrived at, and that some member never reaches.
    fn deadlock(&self, classes: &Classes, call: ClassCall, arrivals: &[Arrival]) -> Diagnostic {
        let Arrival { node: ClassNode { rank_class, node }, member } = arrivals[0];
        let rank = classes.ranks[rank_class as usize].representative;
        let communicator = classes.groups[call.group_class as usize].members[member as usize].communicator;
        let group = &self.groups[self.ranks[rank as usize].groups[communicator as usize] as usize];
        let is_absent = |&(rank, communicator): &(Rank, u32)| {
            let place = classes.place(classes.class_of_rank[rank as usize], communicator);
            arrivals.iter().all(|arrival| arrival.member != place.member)
        };
        let (absent_rank, absent_communicator) = group.memberships().find(is_absent).unwrap_or((rank, communicator));
        let collective = group.calls.get(call.position).collective;
        let cause = format!(
            "the ranks deadlock: {} waits in {} for {}, which depends on communication that cannot end",
            self.describe(NodeRef { rank, node }),
            if group.is_for_messages() { "a receive".into() } else { collective.with_article() },
            self.describe_call(absent_rank, absent_communicator, call.position)
        );
        Diagnostic::new(cause, "the ranks must be able to reach their collectives and messages in one order")
    }
}
