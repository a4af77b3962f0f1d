//! How a collective is carried out, in blocks: who sends which to whom, and in what order.
//!
//! Each member has *lanes* that run side by side, and each lane has steps that run in order. Steps are made on
//! demand, since a ring of 1024 has two million.

use super::Collective;

pub trait Schedule: std::marker::Send + Sync {
    fn layout(&self) -> Layout;

    /// The number of steps in a lane.
    fn length(&self, _member: u32, _lane: u32) -> u32 {
        self.layout().steps
    }

    /// Fills in an empty `step`.
    fn step(&self, member: u32, lane: u32, number: u32, step: &mut Step);

    /// By default, the input, then the output, then a block of scratch for each member.
    fn buffers(&self, _member: u32) -> Buffers {
        let Layout { collective, members, blocks, .. } = self.layout();
        let (input, output) = collective.lengths(members, blocks);
        Buffers { input: 0, output: input, end: input + output + input }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Layout {
    pub collective: Collective,
    pub members: u32,
    /// What the size of the collective is cut into.
    pub blocks: u32,
    /// The most of each: lanes, steps in a lane, messages to one step, and blocks in a message.
    pub lanes: u32,
    pub steps: u32,
    pub width: u32,
    pub longest: u32,
    /// How many members' steps data passes through in turn, where that is not in the steps of each.
    pub depth: u32,
    /// The member with the most to do.
    pub busiest: u32,
    /// Each lane is one channel. Otherwise they share the channels.
    pub lanes_are_channels: bool,
}

impl Layout {
    /// One lane, and messages of one block.
    pub fn plain(collective: Collective, members: u32, blocks: u32, steps: u32, width: u32) -> Self {
        let (lanes, longest, depth, busiest, lanes_are_channels) = (1, 1, 1, 0, false);
        Self { collective, members, blocks, lanes, steps, width, longest, depth, busiest, lanes_are_channels }
    }
}

/// A member's blocks are numbered in one run. These are the first of its input and of its output, and its end.
#[derive(Clone, Copy, Debug)]
pub struct Buffers {
    pub input: u32,
    pub output: u32,
    pub end: u32,
}

/// It waits for `after` and for its messages. Then it takes those in, copies, loads and sends, in that order.
#[derive(Debug, Default)]
pub struct Step {
    /// A lane of the same member, and a step of it.
    pub after: Option<(u32, u32)>,
    pub receives: Vec<Receive>,
    pub copies: Vec<Copy>,
    pub loads: Vec<Load>,
    pub sends: Vec<Send>,
    /// The blocks that software must move for it.
    pub work: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peer {
    Member(u32),
    /// Every member, the sender too, by way of the switch.
    Group,
}

/// `count` blocks are stored at `into`, after a reduction with those at `with`. A message of none is a flag.
#[derive(Clone, Copy, Debug)]
pub struct Receive {
    pub position: u32,
    pub count: u32,
    pub with: Option<u32>,
    pub into: u32,
}

#[derive(Clone, Copy, Debug)]
pub struct Copy {
    pub from: u32,
    pub count: u32,
    pub with: Option<u32>,
    pub into: u32,
}

/// Reads one of a peer's blocks. From the group, that is the reduction of all of theirs.
#[derive(Clone, Copy, Debug)]
pub struct Load {
    pub peer: Peer,
    pub from: u32,
    pub with: Option<u32>,
    pub into: u32,
}

/// For a lane and a step of the peer, and a position among that step's messages.
#[derive(Clone, Copy, Debug)]
pub struct Send {
    pub peer: Peer,
    pub from: u32,
    pub count: u32,
    pub lane: u32,
    pub step: u32,
    pub position: u32,
}

impl Step {
    /// Becomes a step of `schedule`, in the room that it has.
    #[inline]
    pub fn load(&mut self, schedule: &dyn Schedule, member: u32, lane: u32, number: u32) -> &Self {
        (self.after, self.work) = (None, 0);
        self.receives.clear();
        self.copies.clear();
        self.loads.clear();
        self.sends.clear();
        schedule.step(member, lane, number, self);
        self
    }

    /// One block.
    #[inline]
    pub fn receive(&mut self, position: u32, with: Option<u32>, into: u32) {
        self.receives.push(Receive { position, count: 1, with, into });
    }

    pub fn copy(&mut self, from: u32, into: u32) {
        self.copies.push(Copy { from, count: 1, with: None, into });
    }

    /// One block, for the first lane.
    #[inline]
    pub fn send(&mut self, to: u32, from: u32, step: u32, position: u32) {
        self.sends.push(Send { peer: Peer::Member(to), from, count: 1, lane: 0, step, position });
    }
}
