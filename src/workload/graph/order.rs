//! Runs a graph without time, to find an order for its calls or the reason that there is none.

use super::{Graph, Problem, Program, Task};
use crate::transaction::Id;
use crate::units::Picos;
use crate::workload::collective::Collective;

/// Even if 1024 ranks take turns, time cannot overflow.
const LONGEST: Picos = Picos::from_micros(4 * 3600 * 1_000_000);

impl Program {
    /// The nodes that wait for one. The edges must be sorted.
    pub(super) fn followers(&self, node: u32) -> impl Iterator<Item = u32> {
        let first = self.edges.partition_point(|edge| edge.0 < node);
        self.edges[first..].iter().take_while(move |edge| edge.0 == node).map(|edge| edge.1)
    }

    /// How many nodes each waits for.
    pub(super) fn leaders(&self) -> Vec<u32> {
        let mut counts = vec![0; self.tasks.len()];
        self.edges.iter().for_each(|edge| counts[edge.1 as usize] += 1);
        counts
    }
}

impl Graph {
    /// The calls that move anything, in an order in which they can start. No rank's graph may have a cycle.
    pub(super) fn order(&mut self) -> Result<Vec<u32>, Problem> {
        self.check_matches()?;
        self.check_length()?;
        self.ranks.iter_mut().for_each(|program| program.edges.sort_unstable());
        let mut leaders: Vec<Vec<u32>> = self.ranks.iter().map(Program::leaders).collect();
        let free = |(rank, counts): (Id, &Vec<u32>)| {
            Vec::from_iter((0..).zip(counts).filter(|(_, count)| **count == 0).map(|(node, _)| (rank, node)))
        };
        let mut ready: Vec<(Id, u32)> = (0..).zip(&leaders).flat_map(free).collect();
        // By call: the nodes that have come to it and wait, and whether it has started.
        let mut waiting: Vec<(Vec<(Id, u32)>, bool)> = vec![Default::default(); self.calls.len()];
        let (mut order, mut done) = (Vec::new(), Vec::new());
        while let Some((rank, node)) = ready.pop() {
            done.push((rank, node));
            if let Task::Call(call, member) = self.ranks[usize::from(rank)].tasks[node as usize] {
                let (spec, (nodes, started)) = (self.calls[call as usize], &mut waiting[call as usize]);
                nodes.append(&mut done);
                let starts = if spec.collective == Collective::Send {
                    member == 0
                } else {
                    nodes.len() == self.members(spec.group).len()
                };
                order.extend(starts.then_some(call));
                *started |= starts;
                if *started {
                    done = std::mem::take(nodes);
                }
            }
            for (rank, node) in done.drain(..) {
                for follower in self.ranks[usize::from(rank)].followers(node) {
                    let count = &mut leaders[usize::from(rank)][follower as usize];
                    *count -= 1;
                    ready.extend((*count == 0).then_some((rank, follower)));
                }
            }
        }
        match waiting.iter().position(|(nodes, _)| !nodes.is_empty()) {
            None => Ok(order),
            Some(call) => Err(self.deadlock(call as u32, &waiting[call].0)),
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

    /// `nodes` have come to `call`, and some member never does.
    fn deadlock(&self, call: u32, nodes: &[(Id, u32)]) -> Problem {
        let spec = self.calls[call as usize];
        let absent =
            self.members(spec.group).iter().copied().find(|&rank| nodes.iter().all(|node| node.0 != rank)).unwrap_or(0);
        let tasks = &self.ranks[usize::from(absent)].tasks;
        let late = tasks.iter().position(|task| matches!(task, Task::Call(other, _) if *other == call)).unwrap_or(0);
        let cause = format!(
            "the ranks deadlock: {} waits in {} for {}, which depends on communication that cannot end",
            self.name(nodes[0].0, nodes[0].1),
            if spec.collective == Collective::Send { "a receive".into() } else { spec.collective.with_article() },
            self.name(absent, late as u32)
        );
        (cause, "the ranks must be able to reach their collectives and messages in one order")
    }
}
