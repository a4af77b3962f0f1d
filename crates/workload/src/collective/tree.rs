//! Trees, whose depth grows with the logarithm of the group, and the chain that stands for a rooted ring.

use super::{Collective, Layout, Peer, Schedule, Send, Step};

/// Member 0 has one child, and below that is a heap. Two binary trees each carry half of the data. They mirror one
/// another, so a member that is a leaf in one forwards in the other.
pub struct Tree {
    collective: Collective,
    members: u32,
    /// 1 for a chain, or 2. There are as many trees.
    arity: u32,
}

const UP: u32 = 0;
const DOWN: u32 = 1;

impl Tree {
    pub fn new(collective: Collective, members: u32, arity: u32) -> Option<Self> {
        use Collective::*;
        matches!(collective, AllReduce | Broadcast | Reduce).then_some(Self { collective, members, arity })
    }

    /// A member's place in a tree, or the member in a place.
    fn mirror(&self, lane: u32, number: u32) -> u32 {
        if lane == 0 || number == 0 { number } else { self.members - number }
    }
}

impl Schedule for Tree {
    fn layout(&self) -> Layout {
        let Self { collective, members, arity } = *self;
        let depth = if arity == 1 { members - 1 } else { (members - 1).ilog2() + 1 };
        Layout { lanes: arity, depth, busiest: 1, ..Layout::plain(collective, members, arity, 2, arity) }
    }

    fn length(&self, _member: u32, _lane: u32) -> u32 {
        if self.collective == Collective::AllReduce { 2 } else { 1 }
    }

    fn step(&self, member: u32, lane: u32, number: u32, step: &mut Step) {
        let (&Self { collective, members, arity }, place) = (self, self.mirror(lane, member));
        let (input, output) = (lane, arity + lane);
        let children = if place == 0 { 1..2 } else { (place - 1) * arity + 2..members.min(place * arity + 2) };
        let send = |step: &mut Step, to: u32, position: u32| {
            let peer = Peer::Member(self.mirror(lane, to));
            step.sends.push(Send { peer, from: output, count: 1, lane, step: number, position });
        };
        step.work = 1;
        if number == UP && collective != Collective::Broadcast {
            if children.is_empty() {
                step.copy(input, output);
            }
            (0..children.len() as u32)
                .for_each(|child| step.receive(child, Some(if child == 0 { input } else { output }), output));
            match place {
                0 => {}
                1 => send(step, 0, 0),
                _ => send(step, (place - 2) / arity + 1, (place - 2) % arity),
            }
            return;
        }
        match place {
            0 if number == DOWN => step.work = 0,
            0 => step.copy(input, output),
            _ => step.receive(0, None, output),
        }
        children.for_each(|child| send(step, child, 0));
    }
}

/// Bruck's all-gather, in which each member doubles what it holds at every step, and the same run backwards as a
/// reduce-scatter. With no data it is the dissemination barrier.
pub struct Doubling {
    collective: Collective,
    members: u32,
}

impl Doubling {
    pub fn new(collective: Collective, members: u32) -> Option<Self> {
        use Collective::*;
        matches!(collective, AllGather | ReduceScatter | Barrier).then_some(Self { collective, members })
    }

    fn rounds(&self) -> u32 {
        self.members.next_power_of_two().ilog2()
    }

    /// How far a round's blocks go, and how many they are.
    fn round(&self, number: u32) -> (u32, u32) {
        let distance =
            1 << if self.collective == Collective::ReduceScatter { self.rounds() - 1 - number } else { number };
        (distance, if self.collective == Collective::Barrier { 1 } else { distance.min(self.members - distance) })
    }
}

impl Schedule for Doubling {
    fn layout(&self) -> Layout {
        Layout::plain(self.collective, self.members, self.members, self.rounds() + 1, self.members / 2)
    }

    fn step(&self, member: u32, _lane: u32, number: u32, step: &mut Step) {
        let (n, gathers) = (self.members, self.collective != Collective::ReduceScatter);
        // The blocks in hand are in the output, or else in scratch.
        let held = |ahead: u32| (member + ahead) % n + if gathers { 1 } else { n + 1 };
        match number.checked_sub(1).map(|round| self.round(round)) {
            None if gathers => step.copy(0, held(0)),
            None => (0..n).for_each(|ahead| step.copy((member + ahead) % n, held(ahead))),
            Some((distance, count)) if gathers => (0..count).for_each(|at| step.receive(at, None, held(distance + at))),
            Some((_, count)) => (0..count).for_each(|at| step.receive(at, Some(held(at)), held(at))),
        }
        if number < self.rounds() {
            let (distance, count) = self.round(number);
            let (peer, first) =
                if gathers { ((member + n - distance) % n, 0) } else { ((member + distance) % n, distance) };
            (0..count).for_each(|at| step.send(peer, held(first + at), number + 1, at));
        } else if !gathers {
            step.copy(held(0), n);
        }
        step.work = step.receives.len().max(step.sends.len()) as u32;
    }
}
