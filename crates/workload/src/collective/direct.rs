//! Direct algorithms, in which data goes straight to the member that needs it, and in-network algorithms, in which the
//! switch reduces and multicasts.
//!
//! Each algorithm is one or two *shots*, and each shot has two steps. To push, the members write their data, and then
//! wait for what the others wrote. To pull, they raise a flag to say that their data is ready, and then read. If the
//! last shot pulls, a further round of flags tells each member that the others have finished reading from it.

use super::schedule::{LoadOp, Peer, ReceiveOp, Schedule, ScheduleShape, SendOp, Step, StepId};
use crate::collective_kind::Collective;

pub struct Direct {
    collective: Collective,
    members: u32,
    blocks: u32,
    shots: Vec<Shot>,
    in_network: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shot {
    Push(Stage),
    Pull(Stage),
    /// The round of flags that follows a pull.
    Flags,
}

/// The part of a collective that one shot carries out.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Whole,
    /// The first half of a two-shot all-reduce.
    ReduceScatter,
    /// The second half of a two-shot all-reduce.
    AllGather,
}

/// A block that one member has for another.
#[derive(Clone, Copy)]
struct BlockMove {
    /// The block at the member that has it.
    from: u32,
    /// The block's place at the member that needs it.
    into: u32,
}

impl Shot {
    fn stage(self) -> Stage {
        match self {
            Self::Push(stage) | Self::Pull(stage) => stage,
            Self::Flags => Stage::Whole,
        }
    }
}

impl Direct {
    /// Returns the one-shot algorithm, which every collective has. It reads if it `pulls`, and writes otherwise.
    pub fn one_shot(collective: Collective, members: u32, pulls: bool) -> Self {
        let blocks = if collective.has_shares() { members } else { 1 };
        Self::with_stages(collective, members, blocks, &[Stage::Whole], pulls && collective != Collective::Barrier)
    }

    /// Returns the two-shot algorithm, which only an all-reduce has.
    pub fn two_shot(collective: Collective, members: u32, pulls: bool) -> Option<Self> {
        let stages = [Stage::ReduceScatter, Stage::AllGather];
        (collective == Collective::AllReduce).then(|| Self::with_stages(collective, members, members, &stages, pulls))
    }

    fn with_stages(collective: Collective, members: u32, blocks: u32, stages: &[Stage], pulls: bool) -> Self {
        let shot = if pulls { Shot::Pull } else { Shot::Push };
        let mut shots: Vec<Shot> = stages.iter().copied().map(shot).collect();
        if pulls {
            shots.push(Shot::Flags);
        }
        Self { collective, members, blocks, shots, in_network: false }
    }

    /// Returns the algorithm that pulls with load-reduces and pushes with multicast stores, if the collective has one.
    pub fn in_network(collective: Collective, members: u32) -> Option<Self> {
        let shots = match collective {
            Collective::AllReduce => vec![Shot::Pull(Stage::ReduceScatter), Shot::Push(Stage::AllGather)],
            Collective::ReduceScatter | Collective::Reduce => vec![Shot::Pull(Stage::Whole), Shot::Flags],
            Collective::AllGather | Collective::Broadcast | Collective::Barrier => vec![Shot::Push(Stage::Whole)],
            _ => return None,
        };
        let blocks = if collective == Collective::AllReduce || collective.has_shares() { members } else { 1 };
        Some(Self { collective, members, blocks, shots, in_network: true })
    }

    /// Divides an in-network all-reduce into `count` blocks, so that only the first `count` members load and multicast.
    pub fn with_reducers(self, count: u32) -> Self {
        if self.collective == Collective::AllReduce { Self { blocks: count, ..self } } else { self }
    }

    /// Returns the block that the member `source` has for the member `target` in one stage, if it has one.
    fn block_move(&self, stage: Stage, source: u32, target: u32) -> Option<BlockMove> {
        use Collective::*;
        let output = self.collective.input_blocks(self.members, self.blocks);
        let moved = |from: u32, output_block: u32| Some(BlockMove { from, into: output + output_block });
        match stage {
            Stage::ReduceScatter if target >= self.blocks => None,
            Stage::ReduceScatter => moved(target, target),
            Stage::AllGather if source >= self.blocks => None,
            Stage::AllGather => moved(output + source, source),
            Stage::Whole => match self.collective {
                Reduce | Gather if target != 0 => None,
                Broadcast | Scatter if source != 0 => None,
                Send if source != 0 || target != 1 => None,
                SendRecv if (source + 1) % self.members != target => None,
                AllGather | Gather | Barrier => moved(0, source),
                ReduceScatter | Scatter => moved(target, 0),
                AllToAll => moved(target, source),
                AllReduce | Reduce | Broadcast | SendRecv | Send => moved(0, 0),
            },
        }
    }

    /// Lists the other members, starting at the next one, so that the members do not all start with the same peer.
    fn peers(&self, member: u32) -> impl Iterator<Item = u32> {
        (member + 1..self.members).chain(0..member)
    }

    /// Writes the first step of a shot, which sends data or flags.
    fn write_sending_step(&self, shot: Shot, member: u32, index: u32, step: &mut Step) {
        let stage = shot.stage();
        let pushes = matches!(shot, Shot::Push(_));
        // Any shot but a push sends only flags, which are messages of no blocks.
        let count = u32::from(pushes);
        let to_step = StepId { channel: 0, index: index + 1 };
        let message = |peer, from| SendOp { peer, from, count, to_step, slot: member };
        let local_move = self.block_move(stage, member, member);

        if self.in_network {
            if !pushes {
                step.sends.push(message(Peer::Group, 0));
            } else if let Some(BlockMove { from, .. }) = local_move {
                step.sends.push(message(Peer::Group, from));
            }
        } else {
            for peer in self.peers(member) {
                // The closing flags go the other way: from each reader to the members that it has read from.
                let block_move = match shot {
                    Shot::Flags => self.block_move(stage, peer, member),
                    Shot::Push(_) | Shot::Pull(_) => self.block_move(stage, member, peer),
                };
                if let Some(BlockMove { from, .. }) = block_move {
                    step.sends.push(message(Peer::Member(peer), from));
                }
            }
            if let Some(BlockMove { from, into }) = local_move
                && from != into
                && shot != Shot::Flags
            {
                step.copy(from, into);
            }
        }
        step.blocks_moved = count * step.sends.len() as u32 + step.copies.len() as u32;
    }

    /// Writes the second step of a shot, which waits for the others' data or flags, and then loads if the shot pulls.
    fn write_receiving_step(&self, shot: Shot, member: u32, step: &mut Step) {
        let stage = shot.stage();
        let reduces = self.collective.reduces() && stage != Stage::AllGather;
        // A multicast also comes back to its sender.
        let senders = self.peers(member).chain(self.in_network.then_some(member));
        for peer in senders {
            let flag = ReceiveOp { slot: peer, count: 0, reduce_with: None, into: 0 };
            match shot {
                Shot::Push(_) => {
                    if let Some(BlockMove { into, .. }) = self.block_move(stage, peer, member) {
                        step.receive(peer, reduces.then_some(into), into);
                    }
                }
                _ if self.in_network => step.receives.push(flag),
                Shot::Flags => {
                    if self.block_move(stage, member, peer).is_some() {
                        step.receives.push(flag);
                    }
                }
                Shot::Pull(_) => {
                    if let Some(BlockMove { from, into }) = self.block_move(stage, peer, member) {
                        step.receives.push(flag);
                        let reduce_with = reduces.then_some(into);
                        step.loads.push(LoadOp { peer: Peer::Member(peer), from, reduce_with, into });
                    }
                }
            }
        }
        if self.in_network
            && matches!(shot, Shot::Pull(_))
            && let Some(BlockMove { from, into }) = self.block_move(stage, member, member)
        {
            step.loads.push(LoadOp { peer: Peer::Group, from, reduce_with: None, into });
        }
        step.blocks_moved = match shot {
            // A pushed block that is not reduced lands in its final place, so software need not touch it.
            Shot::Push(_) => step.receives.iter().filter(|receive| receive.reduce_with.is_some()).count() as u32,
            // A load-reduce is charged for all the copies that the switch reads.
            _ if self.in_network => step.loads.len() as u32 * self.blocks,
            _ => step.loads.len() as u32,
        };
    }
}

impl Schedule for Direct {
    fn shape(&self) -> ScheduleShape {
        let steps = 2 * self.shots.len() as u32;
        ScheduleShape {
            messages_per_step: self.members,
            ..ScheduleShape::single_channel(self.collective, self.members, self.blocks, steps)
        }
    }

    fn is_symmetric(&self) -> bool {
        use Collective::*;
        let all_reduce_a_share = self.blocks == self.members || self.shots[0].stage() == Stage::Whole;
        match self.collective {
            AllReduce => all_reduce_a_share,
            AllGather | ReduceScatter | AllToAll | SendRecv | Barrier => true,
            Broadcast | Reduce | Gather | Scatter | Send => false,
        }
    }

    fn write_step(&self, member: u32, _channel: u32, index: u32, step: &mut Step) {
        let shot = self.shots[index as usize / 2];
        if index.is_multiple_of(2) {
            self.write_sending_step(shot, member, index, step);
        } else {
            self.write_receiving_step(shot, member, step);
        }
    }
}
