//! Runs a graph without a fabric: each call takes a time that is given beforehand, or ends when the caller says so.
//!
//! With calls that take next to no time, a dry run finds an order in which every rank can start them, or the deadlock
//! that prevents it. With the times that a real run measured, it finds how long the graph takes without its guessed
//! edges. On a cluster it is the real run, whose calls the cluster's engine times. It runs one rank of each class.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

use flitwise_base::units::{Picos, Time};

use super::builder::Graph;
use super::classes::{Classes, Place};
use super::coverage::Span;
use super::nodes::Task;
use super::processors::Processors;
use super::program::{Countdown, Program};

/// Names a node of a class of ranks.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassNode {
    pub rank_class: u32,
    pub node: u32,
}

/// Names a call of a class of groups.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct ClassCall {
    pub group_class: u32,
    pub position: u32,
}

/// A node that has reached its call.
#[derive(Clone, Copy)]
pub struct Arrival {
    pub node: ClassNode,
    /// The node's place among the members of the call's class of groups.
    pub member: u32,
}

/// What a run without given times tells its caller.
pub enum Happening {
    /// Compute or a delay has started.
    Timed(ClassNode, Span),
    /// A member has reached the call at a position.
    Arrived(Place, u32, Time),
    /// A call has started, and goes on until [`DryRun::end_call`].
    Started(ClassCall),
    /// A member has finished the call at a position.
    Left(ClassNode, Place, u32, Time),
}

/// An event of a dry run. At one instant, nodes finish first, then calls start in the order of their positions, and
/// then processors choose their next nodes.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Event {
    Finish(ClassNode),
    StartCall(ClassCall),
    Dispatch { rank_class: u32 },
}

/// A call that some of its members have reached, and that has not let them all go.
enum OpenCall {
    /// The call has not started. A send starts without its receiver, and any other call when its last member arrives.
    Waiting(Vec<Arrival>),
    /// The call has started, and its end is not known yet.
    Running(Vec<Arrival>),
    /// The call is a send that has started, and its receiver is yet to arrive.
    Sent { end: Time },
}

struct RankState<'a> {
    program: &'a Program,
    predecessors: Countdown,
    processors: Processors,
    /// The time at which the latest node finished.
    end: Time,
}

pub struct DryRun<'a> {
    graph: &'a Graph,
    classes: &'a Classes,
    time_of_call: Option<&'a dyn Fn(ClassCall) -> Picos>,
    follows_guesses: bool,
    ranks: Vec<RankState<'a>>,
    open_calls: BTreeMap<ClassCall, OpenCall>,
    events: BinaryHeap<Reverse<(Time, Event)>>,
    /// The nodes that finish at the present instant.
    finishing: Vec<ClassNode>,
    now: Time,
    /// The nodes whose guessed successors were let go early, because the ranks would otherwise have deadlocked.
    pub overruled: BTreeSet<ClassNode>,
    /// What has happened since the caller last emptied this. A run with given times leaves it empty.
    pub happenings: Vec<Happening>,
}

impl<'a> DryRun<'a> {
    /// Starts the nodes that wait for nothing.
    pub fn new(
        graph: &'a Graph,
        classes: &'a Classes,
        time_of_call: Option<&'a dyn Fn(ClassCall) -> Picos>,
        follows_guesses: bool,
    ) -> Self {
        let mut ranks = Vec::new();
        for class in &classes.ranks {
            let program = &graph.ranks[class.representative as usize].program;
            ranks.push(RankState {
                program,
                predecessors: Countdown::default(),
                processors: Processors::default(),
                end: Time::ZERO,
            });
        }
        let mut run = Self {
            graph,
            classes,
            time_of_call,
            follows_guesses,
            ranks,
            open_calls: BTreeMap::new(),
            events: BinaryHeap::new(),
            finishing: Vec::new(),
            now: Time::ZERO,
            overruled: BTreeSet::new(),
            happenings: Vec::new(),
        };
        for rank_class in 0..classes.ranks.len() as u32 {
            for node in run.program(rank_class).first_nodes(follows_guesses) {
                run.start(ClassNode { rank_class, node });
            }
        }
        run
    }

    /// Runs as far as possible, and returns the time that was reached. `on_start` sees each call as it starts, with the
    /// nodes that have arrived at it.
    pub fn run(&mut self, mut on_start: impl FnMut(ClassCall, &[Arrival])) -> Time {
        loop {
            self.run_until(Time::NEVER, &mut on_start);
            if !self.overrule_guesses() {
                return self.now;
            }
        }
    }

    /// Handles all the events up to and including the time `limit`.
    pub fn run_until(&mut self, limit: Time, mut on_start: impl FnMut(ClassCall, &[Arrival])) {
        loop {
            while let Some(node) = self.finishing.pop() {
                self.finish(node);
            }
            let Some(next) = self.events.peek_mut().filter(|next| next.0.0 <= limit) else { return };
            let Reverse((time, event)) = PeekMut::pop(next);
            self.now = time;
            match event {
                Event::Finish(node) => self.finish(node),
                Event::StartCall(call) => self.start_call(call, &mut on_start),
                Event::Dispatch { rank_class } => self.dispatch(rank_class),
            }
        }
    }

    /// Returns the time of the next event, or `Time::NEVER` if only the end of a call can bring one about.
    pub fn next_event(&self) -> Time {
        if !self.finishing.is_empty() {
            return self.now;
        }
        self.events.peek().map_or(Time::NEVER, |next| next.0.0)
    }

    /// Returns when the latest node of a class of ranks finished.
    pub fn end_of(&self, rank_class: u32) -> Time {
        self.ranks[rank_class as usize].end
    }

    /// Ends a call that has started, at a time that is not in the past.
    pub fn end_call(&mut self, call: ClassCall, end: Time) {
        let Some(OpenCall::Running(arrivals)) = self.open_calls.remove(&call) else { return };
        if arrivals.len() < self.classes.groups[call.group_class as usize].members.len() {
            self.open_calls.insert(call, OpenCall::Sent { end });
        }
        for arrival in arrivals {
            self.finish_at(end, arrival.node);
        }
    }

    /// Lists the calls that have not started, although some nodes have reached them, each with those nodes.
    pub fn waiting_calls(&self) -> impl Iterator<Item = (ClassCall, &[Arrival])> {
        self.open_calls.iter().filter_map(|(&call, open)| match open {
            OpenCall::Waiting(arrivals) => Some((call, arrivals.as_slice())),
            OpenCall::Running(_) | OpenCall::Sent { .. } => None,
        })
    }

    fn program(&self, rank_class: u32) -> &'a Program {
        self.ranks[rank_class as usize].program
    }

    fn tell(&mut self, happening: Happening) {
        if self.time_of_call.is_none() {
            self.happenings.push(happening);
        }
    }

    fn start_timed_node(&mut self, node: ClassNode, time: Picos) {
        self.tell(Happening::Timed(node, Span { start: self.now, end: self.now + time }));
        self.finish_at(self.now + time, node);
    }

    /// Starts a node whose predecessors have all finished.
    fn start(&mut self, started: ClassNode) {
        let ClassNode { rank_class, node } = started;
        let program = self.program(rank_class);
        match program.task(node) {
            Task::Compute(_) | Task::Host(_) => {
                self.ranks[rank_class as usize].processors.enqueue(program, node);
                self.events.push(Reverse((self.now, Event::Dispatch { rank_class })));
            }
            Task::Delay(time) => self.start_timed_node(started, time),
            Task::Call { communicator } => {
                let place = self.classes.place(rank_class, communicator);
                let call = ClassCall { group_class: place.group_class, position: program.position(node) };
                self.tell(Happening::Arrived(place, call.position, self.now));
                self.arrive(call, Arrival { node: started, member: place.member });
            }
        }
    }

    fn arrive(&mut self, call: ClassCall, arrival: Arrival) {
        let class = &self.classes.groups[call.group_class as usize];
        if self.graph.groups[class.example as usize].is_idle(call.position) {
            self.finish_at(self.now, arrival.node);
            return;
        }
        match self.open_calls.entry(call).or_insert(OpenCall::Waiting(Vec::new())) {
            OpenCall::Waiting(arrivals) => {
                arrivals.push(arrival);
                let is_send = self.graph.groups[class.example as usize].is_for_messages();
                let is_sender = class.members[arrival.member as usize].is_sender;
                let can_start = if is_send { is_sender } else { arrivals.len() == class.members.len() };
                if can_start {
                    self.events.push(Reverse((self.now, Event::StartCall(call))));
                }
            }
            OpenCall::Running(arrivals) => arrivals.push(arrival),
            &mut OpenCall::Sent { end } => {
                self.open_calls.remove(&call);
                self.finish_at(end, arrival.node);
            }
        }
    }

    fn start_call(&mut self, call: ClassCall, on_start: &mut impl FnMut(ClassCall, &[Arrival])) {
        let Some(OpenCall::Waiting(arrivals)) = self.open_calls.remove(&call) else { return };
        on_start(call, &arrivals);
        self.open_calls.insert(call, OpenCall::Running(arrivals));
        match self.time_of_call {
            Some(time_of_call) => self.end_call(call, self.now + time_of_call(call)),
            None => self.happenings.push(Happening::Started(call)),
        }
    }

    fn dispatch(&mut self, rank_class: u32) {
        while let Some(next) = self.ranks[rank_class as usize].processors.start_next() {
            self.start_timed_node(ClassNode { rank_class, node: next.node }, next.time);
        }
    }

    fn finish_at(&mut self, time: Time, node: ClassNode) {
        if time <= self.now {
            self.finishing.push(node);
        } else {
            self.events.push(Reverse((time, Event::Finish(node))));
        }
    }

    fn finish(&mut self, finished: ClassNode) {
        let ClassNode { rank_class, node } = finished;
        let program = self.program(rank_class);
        if let Task::Call { communicator } = program.task(node) {
            let place = self.classes.place(rank_class, communicator);
            self.tell(Happening::Left(finished, place, program.position(node), self.now));
        }
        let RankState { processors, end, .. } = &mut self.ranks[rank_class as usize];
        *end = self.now;
        processors.release(program.task(node));
        if processors.can_start() {
            self.events.push(Reverse((self.now, Event::Dispatch { rank_class })));
        }
        let follows_guesses = self.follows_guesses && !self.overruled.contains(&finished);
        for successor in program.successors(node, follows_guesses) {
            self.count_down(ClassNode { rank_class, node: successor });
        }
    }

    /// Notes that a node has one predecessor fewer to wait for, and starts it if that was the last.
    fn count_down(&mut self, waiting: ClassNode) {
        let RankState { program, predecessors, .. } = &mut self.ranks[waiting.rank_class as usize];
        if predecessors.count(waiting.node, program.predecessor_count(waiting.node, self.follows_guesses)) {
            self.start(waiting);
        }
    }

    /// When nothing can go on, lets go of the nodes that only a guess keeps behind a call that has not started.
    /// Returns whether there were any.
    fn overrule_guesses(&mut self) -> bool {
        if !self.follows_guesses {
            return false;
        }
        let arrivals = self.waiting_calls().flat_map(|(_, arrivals)| arrivals);
        let stuck_nodes: Vec<ClassNode> = arrivals.map(|arrival| arrival.node).collect();
        let mut has_overruled = false;
        for stuck in stuck_nodes {
            let successors: Vec<u32> = self.program(stuck.rank_class).guessed_successors(stuck.node).collect();
            if !successors.is_empty() && self.overruled.insert(stuck) {
                has_overruled = true;
                for node in successors {
                    self.count_down(ClassNode { node, ..stuck });
                }
            }
        }
        has_overruled
    }
}
