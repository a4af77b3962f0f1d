//! A schedule says how a collective is carried out: who sends which block to whom, and in what order.
//!
//! The buffer is divided into equal *blocks*. Each member has *channels* that run side by side, such as the two trees
//! of a double binary tree, and each channel has *steps* that run in order. Steps are generated on demand, since a
//! ring of 1024 members has two million of them.

use crate::collective_kind::Collective;

pub trait Schedule: Send + Sync {
    fn shape(&self) -> ScheduleShape;

    /// Returns the number of steps in one channel of one member.
    fn step_count(&self, _member: u32, _channel: u32) -> u32 {
        self.shape().steps
    }

    /// Writes the step with this `index` in its channel into `step`, which is empty.
    fn write_step(&self, member: u32, channel: u32, index: u32, step: &mut Step);

    /// Returns whether the steps of every member are those of member 0, with each peer moved on by the member's own
    /// number. They may differ in which blocks they move and in the slots of their messages, but not in how many.
    fn is_symmetric(&self) -> bool {
        false
    }

    /// Returns where a member's buffers lie. By default the input comes first, then the output, and then as much
    /// scratch space as there is input.
    fn buffers(&self, _member: u32) -> Buffers {
        let ScheduleShape { collective, members, blocks, .. } = self.shape();
        let input_blocks = collective.input_blocks(members, blocks);
        let output_blocks = collective.output_blocks(members, blocks);
        Buffers { input: 0, output: input_blocks, end: input_blocks + output_blocks + input_blocks }
    }
}

/// The dimensions of a schedule, from which a plan sizes its addresses and estimates its time.
#[derive(Clone, Copy, Debug)]
pub struct ScheduleShape {
    pub collective: Collective,
    pub members: u32,
    /// The number of blocks into which the collective's size is divided.
    pub blocks: u32,
    /// The largest number of channels that a member has.
    pub channels: u32,
    /// The largest number of steps in a channel.
    pub steps: u32,
    /// The largest number of messages that one step receives.
    pub messages_per_step: u32,
    /// The largest number of blocks in one message.
    pub blocks_per_message: u32,
    /// The number of members that data passes through in turn, as in a tree. It is 1 if each member's own steps
    /// already count those hops, as in a ring.
    pub depth: u32,
    /// The member that has the most to do.
    pub busiest_member: u32,
    /// Whether each channel is one thread block, as in an MSCCL file. Otherwise the channels share the thread blocks
    /// that `software.channels` gives the library.
    pub has_explicit_thread_blocks: bool,
    /// Whether each channel is a ring that has one transfer under way at a time, whatever the number of thread blocks.
    pub has_serial_rings: bool,
    /// Whether data keeps to the nearest of the ports that lead to a peer, and leaves the others to more distant peers.
    pub uses_nearest_ports: bool,
}

impl ScheduleShape {
    /// Returns the shape of a schedule that has one channel, and one block in each message.
    pub fn single_channel(collective: Collective, members: u32, blocks: u32, steps: u32) -> Self {
        Self {
            collective,
            members,
            blocks,
            channels: 1,
            steps,
            messages_per_step: 1,
            blocks_per_message: 1,
            depth: 1,
            busiest_member: 0,
            has_explicit_thread_blocks: false,
            has_serial_rings: false,
            uses_nearest_ports: false,
        }
    }
}

/// The places of a member's buffers. All of a member's blocks are numbered in one sequence.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    /// The first block of the input.
    pub input: u32,
    /// The first block of the output.
    pub output: u32,
    /// The number of blocks in all, scratch space included.
    pub end: u32,
}

/// Names one of a member's steps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct StepId {
    pub channel: u32,
    pub index: u32,
}

/// One step of a channel. The step waits for `after` and for all of its messages. It then stores those messages,
/// copies, loads and sends, in that order.
#[derive(Debug, Default)]
pub struct Step {
    /// A step in another channel of the same member, which must finish first.
    pub after: Option<StepId>,
    pub receives: Vec<ReceiveOp>,
    pub copies: Vec<CopyOp>,
    pub loads: Vec<LoadOp>,
    pub sends: Vec<SendOp>,
    /// The number of blocks that software must move in this step.
    pub blocks_moved: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Peer {
    Member(u32),
    /// All the members, the sender included, which the switch reaches by multicast.
    Group,
}

/// Stores a message of `count` blocks. A message of no blocks is only a flag.
#[derive(Clone, Copy, Debug)]
pub struct ReceiveOp {
    /// The message's place among those that the step receives.
    pub slot: u32,
    pub count: u32,
    /// The first of the local blocks with which the message is reduced, if it is.
    pub reduce_with: Option<u32>,
    pub into: u32,
}

/// Copies `count` blocks within a member.
#[derive(Clone, Copy, Debug)]
pub struct CopyOp {
    pub from: u32,
    pub count: u32,
    /// The first of the local blocks with which the copied ones are reduced, if they are.
    pub reduce_with: Option<u32>,
    pub into: u32,
}

/// Reads one block from a peer. A load from the group returns the reduction of that block over all members.
#[derive(Clone, Copy, Debug)]
pub struct LoadOp {
    pub peer: Peer,
    pub from: u32,
    /// The local block with which the loaded one is reduced, if it is.
    pub reduce_with: Option<u32>,
    pub into: u32,
}

/// Sends `count` blocks to a peer as one message.
#[derive(Clone, Copy, Debug)]
pub struct SendOp {
    pub peer: Peer,
    pub from: u32,
    pub count: u32,
    /// The peer's step that receives the message.
    pub to_step: StepId,
    /// The message's place among those that the peer's step receives.
    pub slot: u32,
}

impl Step {
    /// Replaces the contents with a step of `schedule`. The vectors keep their memory.
    #[inline]
    pub fn load(&mut self, schedule: &dyn Schedule, member: u32, channel: u32, index: u32) -> &Self {
        self.after = None;
        self.blocks_moved = 0;
        self.receives.clear();
        self.copies.clear();
        self.loads.clear();
        self.sends.clear();
        schedule.write_step(member, channel, index, self);
        self
    }

    /// Lists the peer of each send and of each load.
    pub fn peers(&self) -> impl Iterator<Item = Peer> {
        self.sends.iter().map(|send| send.peer).chain(self.loads.iter().map(|load| load.peer))
    }

    /// Adds the reception of one block to the step.
    #[inline]
    pub fn receive(&mut self, slot: u32, reduce_with: Option<u32>, into: u32) {
        self.receives.push(ReceiveOp { slot, count: 1, reduce_with, into });
    }

    /// Adds a local copy of one block.
    pub fn copy(&mut self, from: u32, into: u32) {
        self.copies.push(CopyOp { from, count: 1, reduce_with: None, into });
    }

    /// Adds a send of the block `from` to another member.
    #[inline]
    pub fn send(&mut self, to_member: u32, from: u32, to_step: StepId, slot: u32) {
        self.sends.push(SendOp { peer: Peer::Member(to_member), from, count: 1, to_step, slot });
    }
}

/// One slice's pass through a step, which is the unit that software is charged for.
#[derive(Clone, Copy)]
pub struct SliceStep<'a> {
    pub step: &'a Step,
    /// The number of bytes that the slice has of each block.
    pub bytes: u64,
    /// Whether this is the first step of the first slice.
    pub is_first: bool,
    /// Whether this is the last step of the last slice.
    pub is_last: bool,
}
