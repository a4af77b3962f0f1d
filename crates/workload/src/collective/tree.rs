//! Algorithms whose depth grows with the logarithm of the number of members.

use super::schedule::{Schedule, ScheduleShape, Step, StepId};
use crate::collective_kind::Collective;

/// A double binary tree.
///
/// Member 0 is the root and has one child. The members below that child are arranged as a heap. The two binary trees
/// each carry half of the data in a channel of their own. They mirror one another, so that a member that is a leaf in
/// one tree forwards data in the other.
pub struct Tree {
    collective: Collective,
    members: u32,
}

/// The number of children of a member, which is also the number of trees.
const ARITY: u32 = 2;
/// The step of an all-reduce in which partial sums travel towards the root.
const UP_STEP: u32 = 0;
/// The step of an all-reduce in which the result travels towards the leaves.
const DOWN_STEP: u32 = 1;

impl Tree {
    /// Returns `None` if the collective has no such algorithm.
    pub fn new(collective: Collective, members: u32) -> Option<Self> {
        use Collective::*;
        matches!(collective, AllReduce | Broadcast | Reduce).then_some(Self { collective, members })
    }

    /// Converts a member to its position in a channel's tree. The mapping is its own inverse.
    fn mirror(&self, channel: u32, member: u32) -> u32 {
        if channel == 0 || member == 0 { member } else { self.members - member }
    }
}

impl Schedule for Tree {
    fn shape(&self) -> ScheduleShape {
        let Self { collective, members } = *self;
        ScheduleShape {
            channels: ARITY,
            messages_per_step: ARITY,
            depth: (members - 1).ilog2() + 1,
            busiest_member: 1,
            ..ScheduleShape::single_channel(collective, members, ARITY, 2)
        }
    }

    fn step_count(&self, _member: u32, _channel: u32) -> u32 {
        if self.collective == Collective::AllReduce { 2 } else { 1 }
    }

    fn write_step(&self, member: u32, channel: u32, index: u32, step: &mut Step) {
        let Self { collective, members } = *self;
        let position = self.mirror(channel, member);
        let input = channel;
        let output = ARITY + channel;
        let children = match position {
            0 => 1..2,
            _ => (position - 1) * ARITY + 2..members.min(position * ARITY + 2),
        };
        let send = |step: &mut Step, to_position: u32, slot: u32| {
            step.send(self.mirror(channel, to_position), output, StepId { channel, index }, slot);
        };

        step.blocks_moved = 1;
        if index == UP_STEP && collective != Collective::Broadcast {
            if children.is_empty() {
                step.copy(input, output);
            }
            for slot in 0..children.len() as u32 {
                let partial_sum = if slot == 0 { input } else { output };
                step.receive(slot, Some(partial_sum), output);
            }
            match position {
                0 => {}
                1 => send(step, 0, 0),
                _ => send(step, (position - 2) / ARITY + 1, (position - 2) % ARITY),
            }
            return;
        }
        match position {
            // The root of an all-reduce already holds the result.
            0 if index == DOWN_STEP => step.blocks_moved = 0,
            0 => step.copy(input, output),
            _ => step.receive(0, None, output),
        }
        for child in children {
            send(step, child, 0);
        }
    }
}

/// Bruck's all-gather, in which each member doubles the number of blocks that it holds at every step. Run backwards,
/// it is a reduce-scatter. With no data, it is the dissemination barrier.
pub struct Bruck {
    collective: Collective,
    members: u32,
}

/// One exchange of Bruck's algorithm.
struct Round {
    /// The distance between the members that send and receive.
    distance: u32,
    blocks: u32,
}

impl Bruck {
    /// Returns `None` if the collective has no such algorithm.
    pub fn new(collective: Collective, members: u32) -> Option<Self> {
        use Collective::*;
        matches!(collective, AllGather | ReduceScatter | Barrier).then_some(Self { collective, members })
    }

    fn rounds(&self) -> u32 {
        self.members.next_power_of_two().ilog2()
    }

    fn round(&self, index: u32) -> Round {
        let power = if self.collective == Collective::ReduceScatter { self.rounds() - 1 - index } else { index };
        let distance = 1 << power;
        let blocks =
            if self.collective == Collective::Barrier { 1 } else { u32::min(distance, self.members - distance) };
        Round { distance, blocks }
    }
}

impl Schedule for Bruck {
    fn shape(&self) -> ScheduleShape {
        ScheduleShape {
            messages_per_step: self.members / 2,
            ..ScheduleShape::single_channel(self.collective, self.members, self.members, self.rounds() + 1)
        }
    }

    fn is_symmetric(&self) -> bool {
        true
    }

    fn write_step(&self, member: u32, _channel: u32, index: u32, step: &mut Step) {
        let members = self.members;
        let gathers = self.collective != Collective::ReduceScatter;
        // An all-gather works in the output, and a reduce-scatter in the scratch space.
        let working_buffer = if gathers { 1 } else { members + 1 };
        // Gives the working block of the member that is `offset` places after this one.
        let working_block = |offset: u32| working_buffer + (member + offset) % members;

        if index > 0 {
            let Round { distance, blocks } = self.round(index - 1);
            for slot in 0..blocks {
                if gathers {
                    step.receive(slot, None, working_block(distance + slot));
                } else {
                    step.receive(slot, Some(working_block(slot)), working_block(slot));
                }
            }
        } else if gathers {
            step.copy(0, working_block(0));
        } else {
            for offset in 0..members {
                step.copy((member + offset) % members, working_block(offset));
            }
        }

        if index < self.rounds() {
            let Round { distance, blocks } = self.round(index);
            let peer = if gathers { (member + members - distance) % members } else { (member + distance) % members };
            let first_offset = if gathers { 0 } else { distance };
            for slot in 0..blocks {
                step.send(peer, working_block(first_offset + slot), StepId { channel: 0, index: index + 1 }, slot);
            }
        } else if !gathers {
            let output = members;
            step.copy(working_block(0), output);
        }
        step.blocks_moved = step.receives.len().max(step.sends.len()) as u32;
    }
}
