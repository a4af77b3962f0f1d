//! Writes one step of a transformer as a graph. All the ranks of a stage run one program.

use std::collections::BTreeMap;
use std::sync::Arc;

use flitwise_base::config::Diagnostic;
use flitwise_base::units::Picos;
use flitwise_cluster::Rank;

use super::job::Job;
use super::kernels::Compute;
use super::operations::{Call, Communicator, Follower, Link, Operations, Walk};
use super::schedule::{Pass, PassKind, Turn};
use super::stage::{Position, StageWriter};
use crate::graph::{Graph, MessageKey, Program, ProgramWriter, Task};
use crate::token_exchange::Direction;

/// Returns the graph of one step, and the compute of one rank of each stage together.
pub fn graph(job: &Job) -> Result<(Graph, Compute), Diagnostic> {
    let layout = &job.layout;
    let mut graph = Graph::new(layout.ranks() as usize);
    let writer = StageWriter::new(job);
    let mut compute = Compute::default();
    let mut stages: Vec<(Arc<Program>, Vec<Communicator>)> = Vec::new();
    for stage in 0..layout.stages {
        let nodes = write_stage(job, &writer, stage);
        compute = compute + nodes.compute;
        let (program, communicators) = nodes.writer.finish();
        stages.push((graph.share(program), communicators));
    }

    let mut groups = Groups { job, partitions: BTreeMap::new() };
    for rank in 0..layout.ranks() {
        let (program, communicators) = &stages[(layout.placement.role_of(rank) / layout.stage_ranks()) as usize];
        let of_rank = communicators.iter().map(|&communicator| groups.of(rank, communicator, &mut graph)).collect();
        graph.add_rank(program, of_rank)?;
    }
    Ok((graph, compute))
}

fn write_stage(job: &Job, writer: &StageWriter, stage: u32) -> Nodes {
    let turns = job.turns(stage, job.layout.micro_batches);
    let passes = Vec::from_iter(turns.iter().copied().flat_map(Turn::passes));
    let mut chunks = Vec::new();
    let mut positions = vec![Position::default(); passes.len()];
    let mut last_gradients = BTreeMap::new();
    for (index, pass) in passes.iter().enumerate() {
        if !chunks.contains(&pass.chunk) {
            chunks.push(pass.chunk);
            positions[index].is_first = true;
        }
        if matches!(pass.kind, PassKind::Backward | PassKind::WeightGradients) {
            last_gradients.insert(pass.chunk, index);
        }
    }
    for index in last_gradients.into_values() {
        positions[index].is_last = true;
    }

    let placed = Vec::from_iter(passes.into_iter().zip(positions));
    let mut operations = BTreeMap::<(Pass, Position), Operations>::new();
    for &(pass, position) in &placed {
        operations.entry((pass, position)).or_insert_with(|| writer.pass(pass, position));
    }

    let mut walk = Walk::new(Nodes { writer: ProgramWriter::new(), compute: Compute::default() }, Vec::new());
    walk.run(&writer.prologue(&chunks).0);
    let mut remaining = placed.iter().map(|key| &operations[key]);
    for turn in turns {
        writer.run(&mut walk, &Vec::from_iter(remaining.by_ref().take(turn.passes().count())));
    }
    walk.run(&writer.epilogue(stage).0);
    walk.follower
}

/// Follows operations by writing a node for each. An instant is the nodes that must have finished.
struct Nodes {
    writer: ProgramWriter<Communicator>,
    compute: Compute,
}

impl Follower for Nodes {
    type Instant = Vec<u32>;

    fn compute(&mut self, compute: Compute, after: &Vec<u32>) -> Vec<u32> {
        self.compute = self.compute + compute;
        vec![self.writer.add(Task::Compute(Picos(compute.time as u64)), after.iter().copied())]
    }

    fn call(&mut self, call: Call, after: &Vec<u32>) -> Vec<u32> {
        let node = self.writer.add(Task::EMPTY, after.iter().copied());
        self.writer.join_call(node, call.communicator, call.spec);
        vec![node]
    }

    fn later(&self, one: &Vec<u32>, other: &Vec<u32>) -> Vec<u32> {
        let mut both = [&one[..], &other[..]].concat();
        both.sort_unstable();
        both.dedup();
        both
    }
}

/// Adds a job's groups to its graph as they are needed.
struct Groups<'a> {
    job: &'a Job,
    /// The group of each rank, for each communicator of collectives.
    partitions: BTreeMap<Communicator, Vec<u32>>,
}

impl Groups<'_> {
    /// Returns the group that a communicator stands for on a rank.
    fn of(&mut self, rank: Rank, communicator: Communicator, graph: &mut Graph) -> u32 {
        let job = self.job;
        let placement = &job.layout.placement;
        let stage_ranks = job.layout.stage_ranks();
        // This gives the rank that has the same place as this one in another stage.
        let counterpart =
            |link: Link| placement.rank_of(link.stage * stage_ranks + placement.role_of(rank) % stage_ranks);
        let tag = |link: Link| 2 * i64::from(link.is_mirrored) + i64::from(link.is_backward);
        let group = match communicator {
            Communicator::To(link) => {
                graph.message_group(MessageKey { from: rank, to: counterpart(link), tag: tag(link) })
            }
            Communicator::From(link) => {
                graph.message_group(MessageKey { from: counterpart(link), to: rank, tag: tag(link) })
            }
            _ => self.partitions.entry(communicator).or_insert_with(|| partition(job, communicator, graph))
                [rank as usize],
        };
        graph.set_purpose(group, communicator.purpose());
        group
    }
}

/// Divides all the ranks into the groups of a communicator, and returns the group of each.
fn partition(job: &Job, communicator: Communicator, graph: &mut Graph) -> Vec<u32> {
    let mut groups = graph.partition(|rank| job.group_key(communicator, rank));
    let direction = match communicator {
        Communicator::Dispatch => Direction::Dispatch,
        Communicator::Combine => Direction::Combine,
        _ => return groups,
    };
    let of_ranks = groups.clone();
    groups.sort_unstable();
    groups.dedup();
    for exchange in job.experts.iter().filter_map(|experts| experts.exchange.as_ref()) {
        for &group in &groups {
            graph.set_exchange(group, &exchange.kernels, direction);
        }
    }
    of_ranks
}
