//! Runs a graph without a fabric: each call takes a time that is given beforehand.
//!
//! With calls that take next to no time, a dry run finds an order in which every rank can start them, or the deadlock
//! that prevents it. With the times that a real run measured, it finds how long the graph takes without its guessed
//! edges.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::processors::Processors;
use super::{Program, Task};
use flitwise_base::transaction::EndpointId;
use flitwise_base::units::{Picos, Time};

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
    pub rank: EndpointId,
    pub node: u32,
    pub member: u16,
}

/// An event of a dry run. At one instant, nodes finish first, then calls start in the order of their numbers, and
/// then processors choose their next nodes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Finish(EndpointId, u32),
    StartCall(u32),
    Dispatch(EndpointId),
}

pub struct DryRun<'a> {
    programs: &'a [Program],
    shapes: &'a [CallShape],
    follows_guesses: bool,
    /// The number of nodes that each node of each rank still waits for.
    leaders: Vec<Vec<u32>>,
    processors: Vec<Processors>,
    /// The nodes that wait for each call to start.
    waiting: Vec<Vec<Arrival>>,
    /// The time at which each call ends, once it has started.
    ends: Vec<Option<Time>>,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    /// The nodes that finish at the present instant.
    finished: Vec<(EndpointId, u32)>,
    now: Time,
    /// The ranks and nodes whose guessed followers were let go, because the ranks would have deadlocked.
    pub released: BTreeSet<(EndpointId, u32)>,
}

impl<'a> DryRun<'a> {
    /// The edges of the programs must be sorted.
    pub fn new(programs: &'a [Program], shapes: &'a [CallShape], follows_guesses: bool) -> Self {
        let mut run = Self {
            programs,
            shapes,
            follows_guesses,
            leaders: programs.iter().map(|program| program.leader_counts(follows_guesses)).collect(),
            processors: programs.iter().map(|_| Processors::default()).collect(),
            waiting: vec![Vec::new(); shapes.len()],
            ends: vec![None; shapes.len()],
            events: BinaryHeap::new(),
            finished: Vec::new(),
            now: Time::ZERO,
            released: BTreeSet::new(),
        };
        for (rank, program) in (0..).zip(programs) {
            for node in 0..program.tasks.len() as u32 {
                if run.leaders[usize::from(rank)][node as usize] == 0 {
                    run.begin(rank, node);
                }
            }
        }
        run
    }

    /// Runs as far as it can, and returns the time that it reached. `on_start` sees each call as it starts, with the
    /// nodes that have arrived at it.
    pub fn run(&mut self, mut on_start: impl FnMut(u32, &[Arrival])) -> Time {
        loop {
            while let Some((rank, node)) = self.finished.pop() {
                self.finish(rank, node);
            }
            if let Some(Reverse((time, event))) = self.events.pop() {
                self.now = time;
                match event {
                    Event::Finish(rank, node) => self.finish(rank, node),
                    Event::StartCall(call) => {
                        on_start(call, &self.waiting[call as usize]);
                        self.start_call(call);
                    }
                    Event::Dispatch(rank) => self.dispatch(rank),
                }
            } else if !self.release_guesses() {
                return self.now;
            }
        }
    }

    /// After a run, the first call that never started although some nodes reached it, with those nodes.
    pub fn stuck_call(&self) -> Option<(u32, &[Arrival])> {
        let call = self.waiting.iter().position(|arrivals| !arrivals.is_empty())?;
        Some((call as u32, &self.waiting[call]))
    }

    /// Starts a node whose leaders have all finished.
    fn begin(&mut self, rank: EndpointId, node: u32) {
        let program = &self.programs[usize::from(rank)];
        match program.tasks[node as usize] {
            Task::Compute(_) | Task::Host(_) => {
                self.processors[usize::from(rank)].enqueue(program, node);
                self.events.push(Reverse((self.now, Event::Dispatch(rank))));
            }
            Task::Delay(time) => self.finish_at(self.now + time, rank, node),
            Task::Call(call, member) => self.arrive(call, Arrival { rank, node, member }),
        }
    }

    fn arrive(&mut self, call: u32, arrival: Arrival) {
        if let Some(end) = self.ends[call as usize] {
            return self.finish_at(end, arrival.rank, arrival.node);
        }
        let shape = self.shapes[call as usize];
        let waiting = &mut self.waiting[call as usize];
        waiting.push(arrival);
        let can_start = if shape.is_send { arrival.member == 0 } else { waiting.len() == usize::from(shape.members) };
        if can_start {
            self.events.push(Reverse((self.now, Event::StartCall(call))));
        }
    }

    fn start_call(&mut self, call: u32) {
        let end = self.now + self.shapes[call as usize].time;
        self.ends[call as usize] = Some(end);
        for arrival in std::mem::take(&mut self.waiting[call as usize]) {
            self.finish_at(end, arrival.rank, arrival.node);
        }
    }

    fn dispatch(&mut self, rank: EndpointId) {
        while let Some((node, time)) = self.processors[usize::from(rank)].start_next() {
            self.finish_at(self.now + time, rank, node);
        }
    }

    fn finish_at(&mut self, time: Time, rank: EndpointId, node: u32) {
        if time <= self.now {
            self.finished.push((rank, node));
        } else {
            self.events.push(Reverse((time, Event::Finish(rank, node))));
        }
    }

    fn finish(&mut self, rank: EndpointId, node: u32) {
        let program = &self.programs[usize::from(rank)];
        let processors = &mut self.processors[usize::from(rank)];
        processors.release(program.tasks[node as usize]);
        if processors.can_start() {
            self.events.push(Reverse((self.now, Event::Dispatch(rank))));
        }
        let follows_guesses = self.follows_guesses && !self.released.contains(&(rank, node));
        for follower in program.followers(node, follows_guesses) {
            self.count_down(rank, follower);
        }
    }

    fn count_down(&mut self, rank: EndpointId, node: u32) {
        let leaders = &mut self.leaders[usize::from(rank)][node as usize];
        *leaders -= 1;
        if *leaders == 0 {
            self.begin(rank, node);
        }
    }

    /// When nothing can go on, lets go of the nodes that only a guess keeps behind a call that has not started.
    /// Returns whether there were any.
    fn release_guesses(&mut self) -> bool {
        if !self.follows_guesses {
            return false;
        }
        let programs = self.programs;
        let stuck: Vec<Arrival> = self.waiting.iter().flatten().copied().collect();
        let mut has_released = false;
        for Arrival { rank, node, .. } in stuck {
            let followers: Vec<u32> = programs[usize::from(rank)].guessed_followers(node).collect();
            if !followers.is_empty() && self.released.insert((rank, node)) {
                has_released = true;
                for follower in followers {
                    self.count_down(rank, follower);
                }
            }
        }
        has_released
    }
}
