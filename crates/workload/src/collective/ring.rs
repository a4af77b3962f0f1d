//! Ring algorithms, in which every member passes one block to the next member at each step, and the chain, which is
//! the ring algorithm of a collective that has a root.

use super::ring_order::RingOrder;
use super::schedule::{Schedule, ScheduleShape, Step, StepId};
use crate::collective_kind::Collective;

/// The rings of a schedule, of which each channel has one. Where one ring leaves links idle, the others use those.
#[derive(Clone)]
pub struct RingSet {
    pub orders: Vec<RingOrder>,
    /// Whether each hop keeps to the nearest of the ports that lead to the next member.
    pub uses_nearest_ports: bool,
    /// Whether each ring sends one block at a time. Where hops differ, a member can have its next block before it has
    /// passed on the last one, and both would be late if they shared the links.
    pub are_serial: bool,
}

impl RingSet {
    /// Returns the one ring that visits the members in their own order.
    pub fn plain(members: u32) -> Self {
        Self { orders: vec![RingOrder::with_stride(members, 1)], uses_nearest_ports: false, are_serial: false }
    }

    /// Returns at most `count` of the rings.
    #[must_use]
    pub fn first(&self, count: usize) -> Self {
        Self { orders: self.orders.iter().take(count).cloned().collect(), ..*self }
    }

    fn count(&self) -> u32 {
        self.orders.len() as u32
    }

    /// Gives the shape of a schedule one channel for each ring.
    fn with_channels(&self, shape: ScheduleShape) -> ScheduleShape {
        ScheduleShape {
            channels: self.count(),
            blocks: shape.blocks * self.count(),
            has_serial_rings: self.are_serial,
            uses_nearest_ports: self.uses_nearest_ports,
            ..shape
        }
    }
}

pub struct Ring {
    collective: Collective,
    members: u32,
    rings: RingSet,
}

impl Ring {
    /// Returns `None` if the collective has no ring algorithm.
    pub fn new(collective: Collective, members: u32, rings: &RingSet) -> Option<Self> {
        use Collective::*;
        let rings = match collective {
            AllReduce | AllGather | ReduceScatter => rings.clone(),
            Barrier => rings.first(1),
            AllToAll => RingSet::plain(members),
            _ => return None,
        };
        Some(Self { collective, members, rings })
    }

    fn steps(&self) -> u32 {
        if self.collective == Collective::AllReduce { 2 * self.members - 1 } else { self.members }
    }
}

impl Schedule for Ring {
    fn shape(&self) -> ScheduleShape {
        self.rings.with_channels(ScheduleShape::single_channel(
            self.collective,
            self.members,
            self.members,
            self.steps(),
        ))
    }

    fn step_count(&self, _member: u32, _channel: u32) -> u32 {
        self.steps()
    }

    fn is_symmetric(&self) -> bool {
        self.rings.orders.iter().all(|order| matches!(order, RingOrder::Stride { .. }))
    }

    fn write_step(&self, member: u32, channel: u32, index: u32, step: &mut Step) {
        let members = self.members;
        let channels = self.rings.count();
        let order = &self.rings.orders[channel as usize];
        // Gives this channel's block in the share of the member that is `hops` back along the ring.
        let block_behind = |hops: u32| order.behind(member, hops) * channels + channel;
        let gathers = matches!(self.collective, Collective::AllGather | Collective::Barrier);
        let output = if gathers { channels } else { members * channels };

        let mut next_member = order.next(member);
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

/// A ring that is cut open at its root, which is member 0. A broadcast travels away from the root, and a reduce travels
/// towards it. Each channel carries one block along a ring of its own.
pub struct Chain {
    collective: Collective,
    members: u32,
    rings: RingSet,
}

impl Chain {
    /// Returns `None` if the collective has no such algorithm.
    pub fn new(collective: Collective, members: u32, rings: &RingSet) -> Option<Self> {
        let has_chain = matches!(collective, Collective::Broadcast | Collective::Reduce);
        has_chain.then(|| Self { collective, members, rings: rings.clone() })
    }
}

impl Schedule for Chain {
    fn shape(&self) -> ScheduleShape {
        self.rings.with_channels(ScheduleShape {
            depth: self.members - 1,
            busiest_member: self.rings.orders[0].next(0),
            ..ScheduleShape::single_channel(self.collective, self.members, 1, 2)
        })
    }

    fn step_count(&self, _member: u32, _channel: u32) -> u32 {
        1
    }

    fn write_step(&self, member: u32, channel: u32, index: u32, step: &mut Step) {
        let order = &self.rings.orders[channel as usize];
        let input = channel;
        let output = self.rings.count() + channel;
        let is_root = member == 0;
        let is_far_end = order.next(member) == 0;
        let reduces = self.collective == Collective::Reduce;

        let is_first = if reduces { is_far_end } else { is_root };
        if is_first {
            step.copy(input, output);
        } else {
            step.receive(0, reduces.then_some(input), output);
        }
        let is_last = if reduces { is_root } else { is_far_end };
        if !is_last {
            let next_member = if reduces { order.behind(member, 1) } else { order.next(member) };
            step.send(next_member, output, StepId { channel, index }, 0);
        }
        step.blocks_moved = 1;
    }
}
