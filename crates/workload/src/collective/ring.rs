//! Ring algorithms, in which every member passes one block to the next member at each step.

use super::schedule::{Schedule, ScheduleShape, Step, StepId};
use crate::collective_kind::Collective;

pub struct Ring {
    collective: Collective,
    members: u32,
    /// The distance to the next member in each channel. Where a pair of members is joined by only some of the ports,
    /// further rings with other strides use the rest.
    strides: Vec<u32>,
}

impl Ring {
    /// Returns `None` if the collective has no ring algorithm.
    pub fn new(collective: Collective, members: u32, strides: Vec<u32>) -> Option<Self> {
        use Collective::*;
        match collective {
            AllReduce | AllGather | ReduceScatter => Some(Self { collective, members, strides }),
            AllToAll | Barrier => Some(Self { collective, members, strides: vec![1] }),
            _ => None,
        }
    }

    fn steps(&self) -> u32 {
        if self.collective == Collective::AllReduce { 2 * self.members - 1 } else { self.members }
    }
}

impl Schedule for Ring {
    fn shape(&self) -> ScheduleShape {
        let channels = self.strides.len() as u32;
        let blocks = self.members * channels;
        ScheduleShape { channels, ..ScheduleShape::single_channel(self.collective, self.members, blocks, self.steps()) }
    }

    fn step_count(&self, _member: u32, _channel: u32) -> u32 {
        self.steps()
    }

    fn is_symmetric(&self) -> bool {
        true
    }

    fn write_step(&self, member: u32, channel: u32, index: u32, step: &mut Step) {
        let members = self.members;
        let channels = self.strides.len() as u32;
        let stride = self.strides[channel as usize];
        // Gives this channel's block in the share of the member that is `hops` back along the ring.
        let block_behind = |hops: u32| (member + hops * (members - stride)) % members * channels + channel;
        let gathers = matches!(self.collective, Collective::AllGather | Collective::Barrier);
        let output = if gathers { channels } else { members * channels };

        let mut next_member = (member + stride).checked_sub(members).unwrap_or(member + stride);
        let block_to_send = if self.collective == Collective::AllToAll {
            if index == 0 {
                step.copy(member, output + member);
            } else {
                step.receive(0, None, output + block_behind(index));
            }
            // An all-to-all gains nothing by forwarding blocks, so each step sends straight to another peer.
            next_member = (member + index + 1) % members;
            next_member
        } else if gathers && index == 0 {
            step.copy(channel, output + block_behind(0));
            channel
        } else if gathers {
            let into = output + block_behind(index);
            step.receive(0, None, into);
            into
        } else if index == 0 {
            block_behind(1)
        } else {
            // The first round of the ring reduces. An all-reduce has a second round, which only forwards.
            let block = block_behind(index + 1);
            let into = output + if self.collective == Collective::AllReduce { block } else { channel };
            step.receive(0, (index < members).then_some(block), into);
            into
        };
        step.blocks_moved = 1;
        if index + 1 < self.steps() {
            step.send(next_member, block_to_send, StepId { channel, index: index + 1 }, 0);
        }
    }
}
