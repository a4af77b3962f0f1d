//! Puts the calls of a graph in an order in which they can start, or finds the reason that there is none.

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::{EndpointId, MAX_ACCELERATORS};
use flitwise_base::units::Picos;

use super::builder::Graph;
use super::dry_run::{Arrival, CallShape, DryRun};
use super::nodes::{Edge, NodeRef, Task};
use crate::collective_kind::Collective;
use crate::keys::TFLOPS;

/// The longest that one rank may compute, which is four hours.
const MAX_RANK_TIME: Picos = Picos::from_micros(4 * 3600 * 1_000_000);
const _: () = assert!(
    MAX_RANK_TIME.0.checked_mul(MAX_ACCELERATORS as u64).is_some(),
    "time would overflow if all the ranks computed in turn"
);

impl Graph {
    /// Makes the collectives of each group run one after another, and returns the calls that move anything, in an order
    /// in which they can start. No rank's graph may have a cycle.
    ///
    /// The order is that of a dry run in which each call takes 1 ps, so that a processor turns to other work meanwhile,
    /// as it will in the real run. All ranks follow that one order, so serialising a group's collectives cannot
    /// deadlock them, even where their files list the collectives in an order in which they cannot start.
    pub(super) fn order_calls(&mut self, resolver: &mut Resolver) -> Result<Vec<u32>, Diagnostic> {
        self.check_messages_match()?;
        self.check_collectives_match()?;
        self.check_compute_time(resolver)?;
        self.skip_idle_collectives();
        for rank in &mut self.ranks {
            rank.sort_edges();
        }
        let mut shapes = Vec::new();
        for spec in &self.calls {
            let members = self.members(spec.group).len() as u16;
            shapes.push(CallShape { members, is_send: spec.collective == Collective::Send, time: Picos(1) });
        }

        let mut order = Vec::new();
        // This holds the node of the latest collective of each member of each group.
        let mut latest_nodes: Vec<Vec<Option<u32>>> =
            self.groups.iter().map(|group| vec![None; group.members.len()]).collect();
        // This holds, for each rank, an edge from each collective to the next one of its group.
        let mut serialising_edges = vec![Vec::new(); self.ranks.len()];
        let mut dry_run = DryRun::new(&self.ranks, &shapes, true);
        dry_run.run(|call, arrivals| {
            order.push(call);
            if shapes[call as usize].is_send {
                return;
            }
            let latest_nodes = &mut latest_nodes[self.calls[call as usize].group as usize];
            for &Arrival { node: NodeRef { rank, node }, member } in arrivals {
                if let Some(predecessor) = latest_nodes[usize::from(member)].replace(node) {
                    serialising_edges[usize::from(rank)].push(Edge { predecessor, successor: node });
                }
            }
        });
        if let Some(call) = dry_run.stuck_call() {
            return Err(self.deadlock(call, dry_run.arrivals(call)));
        }

        let overruled = dry_run.overruled;
        if !overruled.is_empty() {
            let count = overruled.len();
            resolver.warn(format!(
                "the waits that were guessed for {count} of the calls are left out, since the ranks would deadlock"
            ));
        }
        for ((rank, rank_graph), edges) in (0..).zip(&mut self.ranks).zip(serialising_edges) {
            rank_graph.guessed_edges.retain(|edge| !overruled.contains(&NodeRef { rank, node: edge.predecessor }));
            rank_graph.edges.extend(edges);
            rank_graph.sort_edges();
        }
        Ok(order)
    }

    /// Empties each collective that has no bytes or only one member. It takes no time, and waits for no other rank.
    fn skip_idle_collectives(&mut self) {
        let mut is_idle = Vec::new();
        for (call, spec) in (0..).zip(&self.calls) {
            let moves_nothing = self.members(spec.group).len() < 2 || self.has_no_bytes(call);
            is_idle.push(moves_nothing && spec.collective != Collective::Send);
        }
        for task in self.ranks.iter_mut().flat_map(|rank| &mut rank.tasks) {
            if matches!(*task, Task::Call { call, .. } if is_idle[call as usize]) {
                *task = Task::EMPTY;
            }
        }
    }

    fn check_compute_time(&self, resolver: &Resolver) -> Result<(), Diagnostic> {
        for (rank, rank_graph) in (0..).zip(&self.ranks) {
            let mut total = Picos(0);
            for (node, &task) in (0..).zip(&rank_graph.tasks) {
                if let Task::Compute(time) | Task::Host(time) | Task::Delay(time) = task {
                    total = total + time;
                }
                if total > MAX_RANK_TIME {
                    let node = self.describe(NodeRef { rank, node });
                    let cause = format!("by the end of {node}, that rank has computed for more than four hours");
                    let remedy = format!("check the unit of its times, and `{}`", resolver.name(&TFLOPS));
                    return Err(Diagnostic::new(cause, remedy));
                }
            }
        }
        Ok(())
    }

    /// Explains a call that some nodes have arrived at, and that some member never reaches.
    fn deadlock(&self, call: u32, arrivals: &[Arrival]) -> Diagnostic {
        let spec = self.calls[call as usize];
        let is_absent = |rank: &EndpointId| arrivals.iter().all(|arrival| arrival.node.rank != *rank);
        let absent_rank = self.members(spec.group).iter().copied().find(is_absent).unwrap_or(0);
        let is_this_call = |task: &Task| matches!(*task, Task::Call { call: other, .. } if other == call);
        let absent_node = self.ranks[usize::from(absent_rank)].tasks.iter().position(is_this_call).unwrap_or(0);
        let cause = format!(
            "the ranks deadlock: {} waits in {} for {}, which depends on communication that cannot end",
            self.describe(arrivals[0].node),
            if spec.collective == Collective::Send { "a receive".into() } else { spec.collective.with_article() },
            self.describe(NodeRef { rank: absent_rank, node: absent_node as u32 })
        );
        Diagnostic::new(cause, "the ranks must be able to reach their collectives and messages in one order")
    }
}
