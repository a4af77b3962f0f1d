//! Proves the algorithms of a cluster on symbols.
//!
//! Each test writes an algorithm out step by step, from the same trees and phases that its plan uses, and proves that
//! schedule as those of a pod are proved. It then checks that the plan puts the schedule's bytes on the network.

use std::sync::Arc;

use flitwise_base::config::{Diagnostic, Resolver};
use flitwise_base::transaction::{ENGINES, Engine, Reduction};
use flitwise_base::units::{BitRate, Picos};
use flitwise_cluster::{Cause, Network};

use super::double_tree::{self, TREES};
use super::hierarchy::{Phase, along_level, phases};
use super::{CallPlanner, Groups};
use crate::cluster::{ClusterModel, PodSimulator};
use crate::collective::testing::{geometry_of, group_of, switched_pod};
use crate::collective::{
    Buffers, CollectiveChoices, CopyOp, Hierarchy, Peer, PlanRequest, ReceiveOp, Schedule, ScheduleError,
    ScheduleShape, Step, StepId, Transport, prove,
};
use crate::collective_kind::Algorithm;
use crate::collective_kind::Collective::{self, *};
use crate::graph::CallSpec;
use crate::keys::Phases;
use crate::platform::{Platform, PodLinks};
use crate::software::Software;
use crate::workload::Workload;

const BLOCK_BYTES: u64 = 1 << 20;

/// The accelerators of a pod and the number of pods, for all the clusters that are tried.
fn clusters() -> impl Iterator<Item = (u32, u32)> {
    [1, 2, 3, 4].into_iter().flat_map(|size| (2..=9).map(move |pods| (size, pods)))
}

/// One block of one member.
#[derive(Clone, Copy)]
struct Place {
    member: u32,
    block: u32,
}

enum Action {
    Send { to: u32, from: u32, to_step: u32 },
    Receive(ReceiveOp),
    Copy(CopyOp),
}

/// A schedule that is written move by move.
struct Script {
    shape: ScheduleShape,
    actions: Vec<Vec<Action>>,
    /// The first block that no member has used yet.
    free_block: u32,
}

impl Script {
    fn new(collective: Collective, members: u32, blocks: u32) -> Self {
        let free_block = collective.input_blocks(members, blocks) + collective.output_blocks(members, blocks);
        let shape = ScheduleShape::single_channel(collective, members, blocks, 0);
        Self { shape, actions: (0..members).map(|_| Vec::new()).collect(), free_block }
    }

    fn output(&self, member: u32, block: u32) -> Place {
        let ScheduleShape { collective, members, blocks, .. } = self.shape;
        Place { member, block: collective.input_blocks(members, blocks) + block }
    }

    fn scratch(&mut self, member: u32) -> Place {
        self.free_block += 1;
        Place { member, block: self.free_block - 1 }
    }

    fn transfer(&mut self, from: Place, to: Place, reduces: bool) {
        let reduce_with = reduces.then_some(to.block);
        let receiver = &mut self.actions[to.member as usize];
        if from.member == to.member {
            return receiver.push(Action::Copy(CopyOp { from: from.block, count: 1, reduce_with, into: to.block }));
        }
        let to_step = receiver.len() as u32;
        receiver.push(Action::Receive(ReceiveOp { slot: 0, count: 1, reduce_with, into: to.block }));
        self.actions[from.member as usize].push(Action::Send { to: to.member, from: from.block, to_step });
    }

    fn copy(&mut self, from: Place, to: Place) {
        self.transfer(from, to, false);
    }

    fn add(&mut self, from: Place, to: Place) {
        self.transfer(from, to, true);
    }

    /// Adds up one block of each pod along a tree, and copies the sum back to them all.
    fn all_reduce_on_tree(&mut self, tree: u32, of_each_pod: &[Place]) {
        let pods = of_each_pod.len() as u32;
        let parent = |pod| double_tree::parent(tree, pod, pods);
        let mut edges = Vec::from_iter((0..pods).filter_map(|pod| Some((pod, parent(pod)?))));
        edges.sort_by_key(|&(pod, _)| std::iter::successors(Some(pod), |&pod| parent(pod)).count());
        for &(child, parent) in edges.iter().rev() {
            self.add(of_each_pod[child as usize], of_each_pod[parent as usize]);
        }
        for &(child, parent) in &edges {
            self.copy(of_each_pod[parent as usize], of_each_pod[child as usize]);
        }
    }
}

impl Schedule for Script {
    fn shape(&self) -> ScheduleShape {
        self.shape
    }

    fn step_count(&self, member: u32, _channel: u32) -> u32 {
        self.actions[member as usize].len() as u32
    }

    fn write_step(&self, member: u32, _channel: u32, index: u32, step: &mut Step) {
        match self.actions[member as usize][index as usize] {
            Action::Send { to, from, to_step } => step.send(to, from, StepId { channel: 0, index: to_step }, 0),
            Action::Receive(receive) => step.receives.push(receive),
            Action::Copy(copy) => step.copies.push(copy),
        }
    }

    fn buffers(&self, member: u32) -> Buffers {
        Buffers { input: 0, output: self.output(member, 0).block, end: self.free_block }
    }
}

/// Stands in for the pod, whose times do not matter here.
struct AnyPod;

impl PodSimulator for AnyPod {
    fn time(&mut self, _key: String, workload: &dyn Workload) -> Result<Option<Picos>, Diagnostic> {
        Ok(Some(Picos(1000 + workload.info().payload.unwrap().0)))
    }
}

/// Proves a schedule, and checks that the plan for these choices has its name and its traffic between pods.
fn check(schedule: &dyn Schedule, pod_size: u32, name: &str, algorithm: Algorithm, hierarchy: Hierarchy) {
    let ScheduleShape { collective, members, blocks, channels, .. } = schedule.shape();
    let pods = members / pod_size;
    let case = format!("{name} {collective:?} on {pods} pods of {pod_size}");
    assert_eq!(prove(schedule), Ok(()), "{case}");

    // This counts the blocks that each pod sends and receives.
    let mut crossing = vec![[0.0; 2]; pods as usize];
    let mut step = Step::default();
    for (member, channel) in (0..members).flat_map(|member| (0..channels).map(move |channel| (member, channel))) {
        for index in 0..schedule.step_count(member, channel) {
            for send in &step.load(schedule, member, channel, index).sends {
                let Peer::Member(peer) = send.peer else { continue };
                if peer / pod_size != member / pod_size {
                    crossing[(member / pod_size) as usize][0] += f64::from(send.count);
                    crossing[(peer / pod_size) as usize][1] += f64::from(send.count);
                }
            }
        }
    }

    // With one NIC in each pod, the fullest NIC has all the traffic of the busiest pod.
    let keys = &mut Resolver::default().with(&flitwise_cluster::keys::NICS, 1);
    let network = Network::configure(keys, pods, pod_size, 0).unwrap();
    let wired = pod_size.max(2);
    let links = PodLinks {
        geometry: geometry_of(&switched_pod(wired), 0..wired),
        transports: [Transport::IDEAL; ENGINES],
        ports: 1,
    };
    let platform = Platform {
        accelerator: &Default::default(),
        port_rates: &vec![BitRate::gbps(8000); wired as usize],
        links: &links,
        nodes: &Vec::from_iter(0..wired as u16),
        software: &Software::default(),
        in_network: Ok(()),
        wire: false,
        network: None,
    };
    let mut pod = AnyPod;
    let model = &mut ClusterModel::new(&network, platform, &mut pod);
    let choices =
        &CollectiveChoices { algorithm, hierarchy, refuses_fallback: true, ..CollectiveChoices::new(Engine::Cores) };
    let groups = &mut Groups::new(vec![(0..members).collect()], &network);
    let call = CallSpec { collective, size: u64::from(blocks) * BLOCK_BYTES };
    let plan = CallPlanner { model, choices }.plan_call(groups, call, None).unwrap();
    assert_eq!(plan.method.algorithm, name, "{case}");

    let mut planned = [0.0; 2];
    for traffic in plan.stages.iter().flat_map(|stage| &stage.traffic) {
        let pattern = model.links.pattern(traffic.pattern);
        planned[0] += traffic.units * pattern.network_bytes;
        planned[1] += traffic.units * pattern.peaks[Cause::Nics] / network.byte_time();
    }
    let total: f64 = crossing.iter().map(|[sent, _]| sent).sum();
    let busiest = crossing.iter().flatten().copied().fold(0.0, f64::max);
    assert!((planned[0] / BLOCK_BYTES as f64 - total).abs() < 1e-6, "{case}: {planned:?}, {total}");
    assert!((planned[1] / BLOCK_BYTES as f64 - busiest).abs() < 1e-6, "{case}: {planned:?}, {busiest}");
}

#[test]
fn the_flat_algorithms_send_between_pods_what_their_schedules_do() {
    use Algorithm::{OneShot, Ring, Tree, TwoShot};
    let cases: [(Algorithm, &[Collective]); 4] = [
        (Ring, &[AllReduce, AllGather, ReduceScatter, Broadcast, Reduce, SendRecv]),
        (Tree, &[AllGather, ReduceScatter]),
        (OneShot, &[AllReduce, AllGather, ReduceScatter, AllToAll, Broadcast, Reduce, Gather, Scatter, SendRecv]),
        (TwoShot, &[AllReduce]),
    ];
    for (pod_size, pods) in clusters() {
        let members = pod_size * pods;
        let group = &group_of(&switched_pod(members), 0..members);
        for (algorithm, collectives) in cases {
            for &collective in collectives {
                let software = &Software::default();
                let reduction = Reduction::default();
                let request = PlanRequest {
                    collective,
                    members,
                    size: 0,
                    reduction,
                    pulls: false,
                    group,
                    in_network: false,
                    software,
                };
                let schedule: Arc<dyn Schedule> = request.schedule(algorithm).unwrap();
                check(&*schedule, pod_size, algorithm.name(), algorithm, Hierarchy::default());
            }
        }
    }
}

/// Writes the double tree. The chain of each block starts at another member, so that the blocks use all the NICs.
fn double_tree(pod_size: u32, pods: u32) -> Script {
    let mut script = Script::new(AllReduce, pod_size * pods, TREES * pod_size);
    for block in 0..TREES * pod_size {
        let chain_of = |pod| {
            Vec::from_iter(
                (0..pod_size).map(|hop| script.output(pod * pod_size + (block / TREES + hop) % pod_size, block)),
            )
        };
        let chains = Vec::from_iter((0..pods).map(chain_of));
        for chain in &chains {
            for &place in chain {
                script.copy(Place { block, ..place }, place);
            }
            for pair in chain.windows(2).rev() {
                script.add(pair[1], pair[0]);
            }
        }
        script.all_reduce_on_tree(block % TREES, &Vec::from_iter(chains.iter().map(|chain| chain[0])));
        for pair in chains.iter().flat_map(|chain| chain.windows(2)) {
            script.copy(pair[0], pair[1]);
        }
    }
    script
}

#[test]
fn the_double_tree_is_an_all_reduce() {
    for (pod_size, pods) in clusters() {
        check(&double_tree(pod_size, pods), pod_size, "tree", Algorithm::Tree, Hierarchy::default());
    }
}

#[test]
fn a_tree_that_adds_a_block_twice_fails_its_proof() {
    let mut script = double_tree(2, 3);
    script.add(Place { member: 5, block: 1 }, script.output(2, 1));
    assert_eq!(prove(&script), Err(ScheduleError::WrongResult { member: 2, block: 1 }));
}

#[test]
fn nvls_tree_is_an_all_reduce() {
    for (pod_size, pods) in clusters().filter(|&(pod_size, _)| pod_size > 1) {
        let mut script = Script::new(AllReduce, pod_size * pods, TREES * pod_size);
        for block in 0..TREES * pod_size {
            let heads = Vec::from_iter((0..pods).map(|pod| script.output(pod * pod_size + block / TREES, block)));
            let others = |head: Place| {
                (head.member - block / TREES..).take(pod_size as usize).filter(move |&member| member != head.member)
            };
            for &head in &heads {
                script.copy(Place { block, ..head }, head);
                others(head).for_each(|member| script.add(Place { member, block }, head));
            }
            script.all_reduce_on_tree(block % TREES, &heads);
            for &head in &heads {
                others(head).for_each(|member| script.copy(head, Place { member, ..head }));
            }
        }
        check(&script, pod_size, "nvls-tree", Algorithm::InNetwork, Hierarchy::default());
    }
}

#[test]
fn pxn_is_an_all_to_all() {
    for (pod_size, pods) in clusters().filter(|&(pod_size, _)| pod_size > 1) {
        let members = pod_size * pods;
        let mut script = Script::new(AllToAll, members, members);
        for (source, target) in (0..members).flat_map(|source| (0..members).map(move |target| (source, target))) {
            let on_rail = script.scratch(source - source % pod_size + target % pod_size);
            script.copy(Place { member: source, block: target }, on_rail);
            script.copy(on_rail, script.output(target, source));
        }
        check(&script, pod_size, "pxn", Algorithm::Hierarchical, Hierarchy::default());
    }
}

/// Writes a hierarchical collective. Each phase is written as its definition, which its own algorithms are proved to
/// meet.
fn hierarchical(collective: Collective, sizes: &[u32], style: Phases) -> Script {
    let members: u32 = sizes.iter().product();
    let mut script = Script::new(collective, members, members);
    let stride = |level: usize| sizes[..level].iter().product::<u32>();
    let digit = |rank: u32, level: usize| rank / stride(level) % sizes[level];
    // Lists the ranks in the order of their coordinates along these levels, with the first level outermost.
    let ranks_by = |levels: Vec<usize>| {
        let mut ranks = Vec::from_iter(0..members);
        ranks.sort_by_key(|&rank| Vec::from_iter(levels.iter().map(|&level| digit(rank, level))));
        ranks
    };
    let scattered_order = ranks_by((0..sizes.len()).collect());

    // This holds the blocks that make up each member's buffer. A member may list its own blocks in any order.
    let input = if collective == ReduceScatter {
        scattered_order.clone()
    } else {
        (0..collective.input_blocks(members, members)).collect()
    };
    let mut buffers = vec![input; members as usize];
    for Phase { level, collective: phase, divisor } in phases(collective, sizes, style).unwrap() {
        let blocks = members / divisor;
        let order = if phase == AllToAll { ranks_by(vec![level]) } else { (0..members).collect() };
        for group in along_level(&Vec::from_iter(0..members), stride(level) as usize, sizes[level] as usize) {
            let before = Vec::from_iter(group.iter().map(|&member| buffers[member as usize].clone()));
            for (place, &member) in (0..).zip(group.iter()) {
                let mut after = vec![0; phase.output_blocks(sizes[level], blocks) as usize];
                for block in 0..after.len() {
                    let sources = phase.sources(sizes[level], blocks, place, block as u32).unwrap();
                    let result = script.scratch(member);
                    for source in sources.members.clone() {
                        let from = Place {
                            member: group[source as usize],
                            block: before[source as usize][order[sources.block as usize] as usize],
                        };
                        script.transfer(from, result, source != sources.members.start);
                    }
                    after[order[block] as usize] = result.block;
                }
                buffers[member as usize] = after;
            }
        }
    }
    for (member, buffer) in (0..).zip(buffers) {
        for (position, block) in (0..).zip(buffer) {
            let output = if collective == AllGather { scattered_order[position as usize] } else { position };
            script.copy(Place { member, block }, script.output(member, output));
        }
    }
    script
}

#[test]
fn the_hierarchical_algorithms_are_right_in_two_to_four_dimensions() {
    let cases = [
        (AllReduce, Phases::Scattered),
        (AllReduce, Phases::Whole),
        (AllGather, Phases::Scattered),
        (ReduceScatter, Phases::Scattered),
        (AllToAll, Phases::Scattered),
    ];
    for sizes in [&[2, 2][..], &[4, 3], &[3, 5], &[2, 3, 4], &[3, 2, 2, 2]] {
        for (collective, style) in cases {
            let algorithms = Some(vec![Algorithm::OneShot; sizes.len()]);
            let hierarchy = Hierarchy { dimensions: Some(sizes.to_vec()), algorithms, phases: style, slices: Some(4) };
            check(
                &hierarchical(collective, sizes, style),
                sizes[0],
                "hierarchical",
                Algorithm::Hierarchical,
                hierarchy,
            );
        }
    }
}
