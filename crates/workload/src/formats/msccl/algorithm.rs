//! An MSCCL algorithm as a schedule. Each of MSCCL's thread blocks is a channel, and each of its chunks is a block.

use crate::collective::{Buffers, CopyOp, ReceiveOp, Schedule, ScheduleShape, SendOp, Step, StepId};
use crate::software::Framing;

pub struct MscclAlgorithm {
    pub shape: ScheduleShape,
    pub gpus: Vec<Gpu>,
    pub framing: Framing,
    /// The smallest size for which a library picks the algorithm.
    pub min_bytes: u64,
    /// The largest size for which a library picks the algorithm.
    pub max_bytes: u64,
    /// Whether the file names its collective.
    pub declares_collective: bool,
    /// Whether the file says if it works in place. The oldest files do not.
    pub declares_placement: bool,
}

/// One rank's part of an algorithm.
pub struct Gpu {
    pub buffers: Buffers,
    /// The line of its element in the file.
    pub line: usize,
    /// The instructions of each thread block.
    pub thread_blocks: Vec<Vec<Instruction>>,
}

/// The `type` of a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Opcode {
    Send,
    Receive,
    ReceiveCopySend,
    ReceiveReduceCopy,
    ReceiveReduceSend,
    ReceiveReduceCopySend,
    Copy,
    Reduce,
    Nop,
}

/// One step of a thread block.
pub struct Instruction {
    pub opcode: Opcode,
    /// The number of chunks that it moves.
    pub count: u32,
    /// The step of another thread block that it waits for.
    pub after: Option<StepId>,
    pub receive: Option<ReceiveOp>,
    pub copy: Option<CopyOp>,
    pub send: Option<SendOp>,
    /// The line of its element in the file.
    pub line: usize,
    /// The step's attribute `s`. The steps that carry out a rank's `<copy>` elements have none.
    pub number: Option<u32>,
    /// Whether it tells the other thread blocks when it has ended, which is its attribute `hasdep`.
    pub signals_end: bool,
}

impl Opcode {
    pub const ALL: [Self; 9] = [
        Self::Send,
        Self::Receive,
        Self::ReceiveCopySend,
        Self::ReceiveReduceCopy,
        Self::ReceiveReduceSend,
        Self::ReceiveReduceCopySend,
        Self::Copy,
        Self::Reduce,
        Self::Nop,
    ];

    /// Returns the name that a file uses.
    pub fn name(self) -> &'static str {
        match self {
            Self::Send => "s",
            Self::Receive => "r",
            Self::ReceiveCopySend => "rcs",
            Self::ReceiveReduceCopy => "rrc",
            Self::ReceiveReduceSend => "rrs",
            Self::ReceiveReduceCopySend => "rrcs",
            Self::Copy => "cpy",
            Self::Reduce => "re",
            Self::Nop => "nop",
        }
    }

    pub fn sends(self) -> bool {
        matches!(self, Self::Send | Self::ReceiveCopySend | Self::ReceiveReduceSend | Self::ReceiveReduceCopySend)
    }

    pub fn receives(self) -> bool {
        matches!(self, Self::Receive | Self::ReceiveCopySend) || self.reduces_what_it_receives()
    }

    pub fn reduces_what_it_receives(self) -> bool {
        matches!(self, Self::ReceiveReduceCopy | Self::ReceiveReduceSend | Self::ReceiveReduceCopySend)
    }
}

impl Instruction {
    /// Returns an instruction that has no operands yet, and no number in the file.
    pub fn new(opcode: Opcode, line: usize) -> Self {
        Self {
            opcode,
            count: 0,
            after: None,
            receive: None,
            copy: None,
            send: None,
            line,
            number: None,
            signals_end: true,
        }
    }
}

impl Gpu {
    pub fn instruction(&self, step: StepId) -> &Instruction {
        &self.thread_blocks[step.channel as usize][step.index as usize]
    }
}

impl Schedule for MscclAlgorithm {
    fn shape(&self) -> ScheduleShape {
        self.shape
    }

    fn step_count(&self, member: u32, channel: u32) -> u32 {
        let thread_block = self.gpus[member as usize].thread_blocks.get(channel as usize);
        thread_block.map_or(0, |instructions| instructions.len() as u32)
    }

    fn write_step(&self, member: u32, channel: u32, index: u32, step: &mut Step) {
        let instruction = self.gpus[member as usize].instruction(StepId { channel, index });
        step.after = instruction.after;
        step.blocks_moved = instruction.count;
        if let Some(receive) = instruction.receive {
            step.receives.push(receive);
        }
        if let Some(copy) = instruction.copy {
            step.copies.push(copy);
        }
        if let Some(send) = instruction.send {
            step.sends.push(send);
        }
    }

    fn buffers(&self, member: u32) -> Buffers {
        self.gpus[member as usize].buffers
    }
}
