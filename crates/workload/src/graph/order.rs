//! Puts a graph's calls in an order, or finds the reason that there is none.

use super::dry_run::{Arrival, CallShape, DryRun};
use super::{Graph, Problem, Program, Task};
use crate::collective::Collective;
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::Picos;

/// Even if 1024 ranks take turns, time cannot overflow.
const LONGEST: Picos = Picos::from_micros(4 * 3600 * 1_000_000);

/// The nodes that wait for `node`, in a sorted list of edges.
fn followers_in(edges: &[(u32, u32)], node: u32) -> impl Iterator<Item = u32> {
    let first = edges.partition_point(|edge| edge.0 < node);
    edges[first..].iter().take_while(move |edge| edge.0 == node).map(|edge| edge.1)
}

impl Program {
    pub(super) fn sort_edges(&mut self) {
        self.edges.sort_unstable();
        self.edges.dedup();
        self.guessed_edges.sort_unstable();
    }

    /// The guessed edges, or none unless they are `wanted`.
    fn guesses(&self, wanted: bool) -> &[(u32, u32)] {
        if wanted { &self.guessed_edges } else { &[] }
    }

    /// The nodes that wait for `node`. The edges must be sorted.
    pub(super) fn followers(&self, node: u32, with_guesses: bool) -> impl Iterator<Item = u32> {
        followers_in(&self.edges, node).chain(followers_in(self.guesses(with_guesses), node))
    }

    pub(super) fn guessed_followers(&self, node: u32) -> impl Iterator<Item = u32> {
        followers_in(&self.guessed_edges, node)
    }

    /// Counts the nodes that each node waits for.
    pub(super) fn leader_counts(&self, with_guesses: bool) -> Vec<u32> {
        let mut counts = vec![0; self.tasks.len()];
        for &(_, follower) in self.edges.iter().chain(self.guesses(with_guesses)) {
            counts[follower as usize] += 1;
        }
        counts
    }
}

impl Graph {
    /// Makes the collectives of each group run in turn, and returns the calls that move anything, in an order in which
    /// they can start. No rank's graph may have a cycle.
    ///
    /// The order is that of a dry run in which each call takes 1 ps, so that a processor turns to other work meanwhile
    /// as it will in the run. All ranks follow that one order, so taking turns cannot deadlock them, even where their
    /// files list collectives in an order in which they cannot start.
    pub(super) fn order(&mut self, warnings: &mut Vec<String>) -> Result<Vec<u32>, Problem> {
        self.check_matches()?;
        self.check_length()?;
        self.skip_idle_collectives();
        for program in &mut self.ranks {
            program.sort_edges();
        }
        let mut shapes = Vec::new();
        for spec in &self.calls {
            let members = self.members(spec.group).len() as u16;
            shapes.push(CallShape { members, is_send: spec.collective == Collective::Send, time: Picos(1) });
        }

        let mut order = Vec::new();
        // By group and member, the node of its latest collective.
        let mut latest: Vec<Vec<Option<u32>>> = self.groups.iter().map(|own| vec![None; own.members.len()]).collect();
        // By rank, an edge from each collective to the next of its group.
        let mut turns = vec![Vec::new(); self.ranks.len()];
        let mut dry_run = DryRun::new(&self.ranks, &shapes, true);
        dry_run.run(|call, arrivals| {
            order.push(call);
            if shapes[call as usize].is_send {
                return;
            }
            let latest = &mut latest[self.calls[call as usize].group as usize];
            for arrival in arrivals {
                if let Some(previous) = latest[usize::from(arrival.member)].replace(arrival.node) {
                    turns[usize::from(arrival.rank)].push((previous, arrival.node));
                }
            }
        });
        if let Some((call, arrivals)) = dry_run.stuck_call() {
            return Err(self.deadlock(call, arrivals));
        }

        let released = dry_run.released;
        if !released.is_empty() {
            let count = released.len();
            warnings.push(format!(
                "the waits that were guessed for {count} of the calls are left out, since the ranks would deadlock"
            ));
        }
        for ((rank, program), turns) in (0..).zip(&mut self.ranks).zip(turns) {
            program.guessed_edges.retain(|&(leader, _)| !released.contains(&(rank, leader)));
            program.edges.extend(turns);
            program.sort_edges();
        }
        Ok(order)
    }

    /// A collective with no bytes, or with one member, takes no time and waits for no other rank.
    fn skip_idle_collectives(&mut self) {
        let mut is_idle = Vec::new();
        for (call, spec) in (0..).zip(&self.calls) {
            let moves_nothing = self.members(spec.group).len() < 2 || self.has_no_bytes(call);
            is_idle.push(moves_nothing && spec.collective != Collective::Send);
        }
        for task in self.ranks.iter_mut().flat_map(|program| &mut program.tasks) {
            if matches!(*task, Task::Call(call, _) if is_idle[call as usize]) {
                *task = Task::Delay(Picos(0));
            }
        }
    }

    fn check_length(&self) -> Result<(), Problem> {
        for (rank, program) in (0..).zip(&self.ranks) {
            let mut sum = Picos(0);
            let too_long = program.tasks.iter().position(|&task| {
                sum = sum
                    + if let Task::Compute(time) | Task::Host(time) | Task::Delay(time) = task {
                        time
                    } else {
                        Picos(0)
                    };
                sum > LONGEST
            });
            if let Some(node) = too_long {
                let cause =
                    format!("with {}, that rank computes for more than four hours", self.name(rank, node as u32));
                return Err((cause, "check the unit of its times, and `workload.tflops`"));
            }
        }
        Ok(())
    }

    /// `arrivals` have come to `call`, and some member never does.
    fn deadlock(&self, call: u32, arrivals: &[Arrival]) -> Problem {
        let spec = self.calls[call as usize];
        let is_absent = |rank: &EndpointId| arrivals.iter().all(|arrival| arrival.rank != *rank);
        let absent = self.members(spec.group).iter().copied().find(is_absent).unwrap_or(0);
        let tasks = &self.ranks[usize::from(absent)].tasks;
        let late = tasks.iter().position(|task| matches!(task, Task::Call(other, _) if *other == call)).unwrap_or(0);
        let cause = format!(
            "the ranks deadlock: {} waits in {} for {}, which depends on communication that cannot end",
            self.name(arrivals[0].rank, arrivals[0].node),
            if spec.collective == Collective::Send { "a receive".into() } else { spec.collective.with_article() },
            self.name(absent, late as u32)
        );
        (cause, "the ranks must be able to reach their collectives and messages in one order")
    }
}
