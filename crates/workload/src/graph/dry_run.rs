//! Runs a graph without a fabric: each call takes a time that is given beforehand.
//!
//! With calls that take next to no time, a dry run finds an order in which every rank can start them, or the deadlock
//! that prevents it. With the times that a real run measured, it finds how long the graph takes without its guessed
//! edges.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

use super::builder::SENDER;
use super::nodes::{NodeRef, RankGraph, Task};
use super::processors::Processors;

/// What a dry run must know of a call.
#[derive(Clone, Copy, Default)]
pub struct CallShape {
    pub members: u16,
    /// A send starts without its receiver. Any other call starts when its last member arrives.
    pub is_send: bool,
    pub time: Picos,
}

/// A node that has reached its call.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub node: NodeRef,
    pub member: u16,
}

/// An event of a dry run. At one instant, nodes finish first, then calls start in the order of their numbers, and
/// then processors choose their next nodes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Finish(NodeRef),
    StartCall(u32),
    Dispatch(EndpointId),
}

pub struct DryRun<'a> {
    ranks: &'a [RankGraph],
    shapes: &'a [CallShape],
    follows_guesses: bool,
    /// The number of nodes that each node of each rank still waits for.
    unfinished_predecessors: Vec<Vec<u32>>,
    processors: Vec<Processors>,
    /// The nodes that wait for each call to start.
    arrivals: Vec<Vec<Arrival>>,
    /// The time at which each call ends, once it has started.
    call_ends: Vec<Option<Time>>,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    /// The nodes that finish at the present instant.
    finishing: Vec<NodeRef>,
    now: Time,
    /// The nodes whose guessed successors were let go early, because the ranks would otherwise have deadlocked.
    pub overruled: BTreeSet<NodeRef>,
}

impl<'a> DryRun<'a> {
    /// Starts the nodes that wait for nothing. The edges of the `ranks` must be sorted.
    pub fn new(ranks: &'a [RankGraph], shapes: &'a [CallShape], follows_guesses: bool) -> Self {
        let mut run = Self {
            ranks,
            shapes,
            follows_guesses,
            unfinished_predecessors: ranks.iter().map(|rank| rank.predecessor_counts(follows_guesses)).collect(),
            processors: ranks.iter().map(|_| Processors::default()).collect(),
            arrivals: vec![Vec::new(); shapes.len()],
            call_ends: vec![None; shapes.len()],
            events: BinaryHeap::new(),
            finishing: Vec::new(),
            now: Time::ZERO,
            overruled: BTreeSet::new(),
        };
        for (rank, graph) in (0..).zip(ranks) {
            for node in 0..graph.tasks.len() as u32 {
                if run.unfinished_predecessors[usize::from(rank)][node as usize] == 0 {
                    run.start(NodeRef { rank, node });
                }
            }
        }
        run
    }

    /// Runs as far as possible, and returns the time that was reached. `on_start` sees each call as it starts, with the
    /// nodes that have arrived at it.
    pub fn run(&mut self, mut on_start: impl FnMut(u32, &[Arrival])) -> Time {
        loop {
            while let Some(node) = self.finishing.pop() {
                self.finish(node);
            }
            if let Some(Reverse((time, event))) = self.events.pop() {
                self.now = time;
                match event {
                    Event::Finish(node) => self.finish(node),
                    Event::StartCall(call) => {
                        on_start(call, self.arrivals(call));
                        self.start_call(call);
                    }
                    Event::Dispatch(rank) => self.dispatch(rank),
                }
            } else if !self.overrule_guesses() {
                return self.now;
            }
        }
    }

    /// Returns the first call that never started, although some nodes reached it during `run`.
    pub fn stuck_call(&self) -> Option<u32> {
        self.arrivals.iter().position(|arrivals| !arrivals.is_empty()).map(|call| call as u32)
    }

    /// Returns the nodes that wait for a call to start.
    pub fn arrivals(&self, call: u32) -> &[Arrival] {
        &self.arrivals[call as usize]
    }

    /// Starts a node whose predecessors have all finished.
    fn start(&mut self, node: NodeRef) {
        let graph = &self.ranks[usize::from(node.rank)];
        match graph.tasks[node.node as usize] {
            Task::Compute(_) | Task::Host(_) => {
                self.processors[usize::from(node.rank)].enqueue(graph, node.node);
                self.events.push(Reverse((self.now, Event::Dispatch(node.rank))));
            }
            Task::Delay(time) => self.finish_at(self.now + time, node),
            Task::Call { call, member } => self.arrive(call, Arrival { node, member }),
        }
    }

    fn arrive(&mut self, call: u32, arrival: Arrival) {
        if let Some(end) = self.call_ends[call as usize] {
            self.finish_at(end, arrival.node);
            return;
        }
        let shape = self.shapes[call as usize];
        let arrivals = &mut self.arrivals[call as usize];
        arrivals.push(arrival);
        let can_start =
            if shape.is_send { arrival.member == SENDER } else { arrivals.len() == usize::from(shape.members) };
        if can_start {
            self.events.push(Reverse((self.now, Event::StartCall(call))));
        }
    }

    fn start_call(&mut self, call: u32) {
        let end = self.now + self.shapes[call as usize].time;
        self.call_ends[call as usize] = Some(end);
        for arrival in std::mem::take(&mut self.arrivals[call as usize]) {
            self.finish_at(end, arrival.node);
        }
    }

    fn dispatch(&mut self, rank: EndpointId) {
        while let Some(next) = self.processors[usize::from(rank)].start_next() {
            self.finish_at(self.now + next.time, NodeRef { rank, node: next.node });
        }
    }

    fn finish_at(&mut self, time: Time, node: NodeRef) {
        if time <= self.now {
            self.finishing.push(node);
        } else {
            self.events.push(Reverse((time, Event::Finish(node))));
        }
    }

    fn finish(&mut self, finished: NodeRef) {
        let NodeRef { rank, node } = finished;
        let graph = &self.ranks[usize::from(rank)];
        let processors = &mut self.processors[usize::from(rank)];
        processors.release(graph.tasks[node as usize]);
        if processors.can_start() {
            self.events.push(Reverse((self.now, Event::Dispatch(rank))));
        }
        let follows_guesses = self.follows_guesses && !self.overruled.contains(&finished);
        for successor in graph.successors(node, follows_guesses) {
            self.count_down(NodeRef { rank, node: successor });
        }
    }

    /// Notes that a node has one predecessor fewer to wait for, and starts it if that was the last.
    fn count_down(&mut self, node: NodeRef) {
        let count = &mut self.unfinished_predecessors[usize::from(node.rank)][node.node as usize];
        *count -= 1;
        if *count == 0 {
            self.start(node);
        }
    }

    /// When nothing can go on, lets go of the nodes that only a guess keeps behind a call that has not started.
    /// Returns whether there were any.
    fn overrule_guesses(&mut self) -> bool {
        if !self.follows_guesses {
            return false;
        }
        let ranks = self.ranks;
        let stuck_nodes: Vec<NodeRef> = self.arrivals.iter().flatten().map(|arrival| arrival.node).collect();
        let mut has_overruled = false;
        for stuck in stuck_nodes {
            let successors: Vec<u32> = ranks[usize::from(stuck.rank)].guessed_successors(stuck.node).collect();
            if !successors.is_empty() && self.overruled.insert(stuck) {
                has_overruled = true;
                for node in successors {
                    self.count_down(NodeRef { rank: stuck.rank, node });
                }
            }
        }
        has_overruled
    }
}
